"""What the commit rule makes of a policy's trust. The edge is at frame 200."""

from dataclasses import dataclass, replace

import pytest
from scripted import audio_context, piece, proposal

from ced.decoding.commit import CommitRule, is_unfinished, joined_to

PAUSED = 185  # the voice ends here, just long enough ago
SENTENCE = [(" the", 20), (" cat", 40), ("s", 50), (",", 60), (" sat", 80), (".", 100)]


@dataclass
class Trusting:
    words: int

    def settle(self, words, context, risk, final):
        return [1 - risk] * (len(words) if final else min(self.words, len(words)))


def committed(tokens, trusted, voiced=None, before=(), is_sure=True, final=False, rolls_over=False):
    offered = proposal(*tokens, committed=before)
    rule = CommitRule(Trusting(trusted), 0.25)
    count, confidences = rule.decide(
        offered, audio_context(200, voiced), is_sure=is_sure, final=final, rolls_over=rolls_over
    )
    pieces = offered.take(count, confidences)
    assert confidences == [0.75] * sum(each.is_word for each in pieces)
    return "".join(each.text for each in pieces)


@pytest.mark.parametrize(("trusted", "text"), [(0, ""), (1, " the"), (2, " the cats"), (3, " the cats, sat")])
@pytest.mark.parametrize("voiced", [None, PAUSED])
def test_whole_words_are_committed_and_punctuation_waits_for_the_word_after_it(trusted, text, voiced):
    assert committed(SENTENCE, trusted, voiced) == text


def test_no_word_is_committed_until_the_language_is_sure():
    assert committed(SENTENCE, 3, is_sure=False) == ""


def test_a_final_step_commits_all():
    assert committed(SENTENCE, 0, final=True) == " the cats, sat."
    assert committed([(" 8", 190), (" 8", 195)], 0, final=True) == " 8 8"


@pytest.mark.parametrize("how", [{"final": True}, {"rolls_over": True, "voiced": PAUSED}])
def test_punctuation_alone_needs_a_word_before_it(how):
    assert committed([(".", 100)], 0, before=[piece(" sat", 70, 80)], **how) == "."
    assert committed([(".", 100)], 0, **how) == ""


@pytest.mark.parametrize(
    ("trusted", "voiced", "text"),
    [
        (0, None, ""),
        (2, None, " the cats,"),
        (3, PAUSED + 1, " the cats, sat"),
        (3, PAUSED, " the cats, sat."),
    ],
)
def test_a_cut_takes_the_punctuation_that_a_word_or_a_pause_follows(trusted, voiced, text):
    assert committed(SENTENCE, trusted, voiced, rolls_over=True) == text


@pytest.mark.parametrize(
    ("word", "frame", "risk"), [(" cat", 180, 1.0), (" cat", 165, 1.0), (" sat", 180, 0.2)]
)
def test_a_repeat_before_a_pause_does_not_wait_to_be_merged_with_the_next(word, frame, risk):
    offered = proposal((word, frame), committed=[piece(" Cat", 100, 110)])
    paused = replace(audio_context(200, PAUSED), is_at_pause=True)
    rule = CommitRule(Trusting(1), 0.02)
    assert rule.decide(offered, paused, is_sure=True, final=False, rolls_over=False) == (1, [1 - risk])


@pytest.mark.parametrize(
    ("tokens", "voiced", "waits"),
    [
        ([" 8", "%"], 0, True),
        ([" cat", "%", " sat"], 0, True),
        ([" 8", "."], None, True),
        ([" 8", "."], PAUSED + 1, True),
        ([" 8", "."], PAUSED, False),
        ([" 8", " cat", "s"], None, False),
        ([" cat", "s"], None, False),
    ],
)
def test_a_number_waits_for_the_rest_of_itself(tokens, voiced, waits):
    offered = proposal(*((text, 20 + 20 * index) for index, text in enumerate(tokens)))
    assert is_unfinished(offered, 0, audio_context(200, voiced)) == waits


@pytest.mark.parametrize(("trusted", "text"), [(2, " the"), (3, " the"), (4, " the 8% 8% sat")])
def test_a_sign_and_its_word_are_committed_with_the_word_after_them(trusted, text):
    tokens = [(" the", 20), (" 8", 40), ("%", 50), (" 8", 80), ("%", 90), (" sat", 110)]
    assert committed(tokens, trusted) == text


@pytest.mark.parametrize(("word", "ending"), [(" cat", "s"), (" 8", "7")])
def test_a_committed_word_gets_its_ending_once_that_is_trusted(word, ending):
    tokens, before = [(ending, 50), (" sat", 80)], [piece(word, 30, 40)]
    assert [committed(tokens, trusted, before=before) for trusted in range(3)] == [
        "",
        ending,
        ending + " sat",
    ]


@pytest.mark.parametrize(
    ("before", "word", "written"),
    [
        (" four, four,", " Four", " four"),
        (" and then", " It's", " it's"),
        (" and then", "we", " we"),
        (" It ended.", " we", " We"),
        (" and then", " I'm", " I'm"),
        (" we saw", " London", " London"),
        (" we saw", " Deryck", " Deryck"),
        (" we saw", " NASA", " NASA"),
        (" we saw Mr.", " Brown", " Brown"),
        ("山", "山", "山"),
    ],
)
def test_a_word_that_was_read_without_the_text_before_it_is_fitted_to_that_text(tiny, before, word, written):
    assert joined_to(before, tiny.recogniser.tokenizer, word) == written
