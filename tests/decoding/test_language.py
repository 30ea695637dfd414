"""Choosing a stream's language, and keeping to it."""

from dataclasses import replace

import numpy as np
import pytest
from scripted import TOKEN, TOKENIZER, heard, logits_of

from ced.decoding.language import LanguageTracker, StartTokenProbs
from ced.decoding.language_checks import LanguageChecks, new_phrase


def german(share):
    return StartTokenProbs({"de": share, "nl": 1 - share}, 0.0)


def in_dutch():
    tracker = LanguageTracker(None)
    tracker.confirm("nl", german(0.01), 60)
    return tracker


def test_languages_share_among_themselves_and_no_speech_among_all_tokens():
    logits = logits_of({TOKEN["<|en|>"]: 0.1, TOKEN["<|de|>"]: 0.3, TOKEN["<|nospeech|>"]: 0.6})
    start = StartTokenProbs.from_logits(logits, TOKENIZER)
    assert start.languages == pytest.approx({"en": 0.25, "de": 0.75})
    assert (start.language, start.no_speech) == ("de", pytest.approx(0.6))


def test_language_waits_for_evidence_and_then_sticks():
    tracker = LanguageTracker(None)
    assert tracker.judge(german(0.55), 60, final=False) == ("de", False)
    assert tracker.judge(german(0.55), 150, final=False) == ("de", True)
    assert tracker.judge(german(0.99), 60, final=False) == ("de", True)
    tracker.confirm("de", german(0.99), 60)
    assert tracker.judge(german(0.02), 20, final=True) == ("de", True)
    assert tracker.judge(german(0.02), 100, final=False) == ("nl", True)


@pytest.mark.parametrize(
    ("share", "voiced_frames", "is_sure"),
    [
        *[(0.97, 25, True), (0.969, 25, False), (0.97, 24, False)],
        *[(0.95, 50, True), (0.949, 50, False), (0.95, 49, False)],
        *[(0.55, 150, True), (0.55, 149, False)],
    ],
)
def test_the_clearer_a_first_language_the_sooner_it_is_sure(share, voiced_frames, is_sure):
    tracker = LanguageTracker(None)
    assert tracker.judge(german(share), voiced_frames, final=False) == ("de", is_sure)
    assert tracker.judge(german(share), voiced_frames, final=True) == ("de", True)


@pytest.mark.parametrize(
    ("share", "voiced_frames", "final", "verdict"),
    [
        *[(0.7, 10, False, ("nl", True)), (0.71, 10, False, ("nl", False))],
        *[
            (0.95, 60, False, ("de", True)),
            (0.949, 60, False, ("nl", False)),
            (0.99, 59, False, ("nl", False)),
        ],
        *[(0.71, 60, True, ("de", True)), (0.99, 59, True, ("nl", True))],
        *[(0.71, 150, False, ("de", True)), (0.71, 149, False, ("nl", False))],
    ],
)
def test_switching_takes_more_evidence_than_keeping(share, voiced_frames, final, verdict):
    assert in_dutch().judge(german(share), voiced_frames, final) == verdict


@pytest.mark.parametrize(("share", "language"), [(0.7, "de"), (0.69, "nl")])
def test_with_no_more_time_only_a_clear_rival_takes_over(share, language):
    start = StartTokenProbs({"de": share, "nl": 0.01, "en": 0.99 - share}, 0.0)
    assert in_dutch().judge(start, 60, final=True) == (language, True)


@pytest.mark.parametrize(("share", "binds"), [(0.7, True), (0.69, False)])
def test_a_weak_guess_does_not_bind_later_segments(share, binds):
    tracker = LanguageTracker(None)
    tracker.confirm("de", german(share), 60)
    assert tracker.trusts("de") == binds
    assert not tracker.trusts("nl")


def test_a_given_language_is_never_doubted():
    tracker = LanguageTracker("nl")
    tracker.confirm("de", german(1.0), 60)
    assert tracker.judge(german(1.0), 0, final=False) == ("nl", True)
    assert tracker.trusts("nl") and not tracker.trusts("de")


def test_a_short_word_settles_nothing_but_several_do():
    tracker = LanguageTracker(None)
    tracker.confirm("de", german(0.99), 25)
    assert tracker.judge(german(0.4), 30, final=True) == ("nl", True)
    tracker.confirm("de", german(0.99), 35)
    assert tracker.judge(german(0.4), 30, final=True) == ("de", True)


def test_a_stream_that_keeps_changing_takes_an_unclear_rival_too():
    tracker, unclear = in_dutch(), StartTokenProbs({"de": 0.5, "nl": 0.1, "en": 0.4}, 0.0)
    for language in ("de", "nl", "de", "nl"):
        assert tracker.judge(unclear, 30, final=True)[0] == ("de" if tracker.trusts("de") else "nl")
        tracker.confirm(language, german(float(language == "de")), 60)
    assert tracker.judge(unclear, 30, final=True) == ("de", True)


def test_only_the_named_languages_are_detected():
    start = StartTokenProbs({"de": 0.1, "nl": 0.899, "en": 0.001}, 0.0)
    assert LanguageTracker("de,en").judge(start, 25, final=False) == ("de", True)


def test_a_brief_phrase_ends_no_language():
    assert in_dutch().has_ended("nl", german(0.99), 25)
    assert not in_dutch().has_ended("nl", german(0.99), 24)
    assert not in_dutch().has_ended("nl", german(0.6), 50)


@pytest.mark.parametrize(
    ("gap", "spoken", "phrase"), [(15, 10, 57), (15, 9, None), (15, 70, None), (3, 20, None)]
)
def test_a_phrase_is_checked_in_its_first_second_after_a_pause(gap, spoken, phrase):
    voiced = np.repeat([True, False, True], [50, gap, spoken])
    assert new_phrase(replace(heard(len(voiced)), voiced=voiced)) == phrase


class TwoHearings(LanguageChecks):
    def _start_token(self, *_):
        yield from ()
        return self.live

    def _heard_alone(self, mel):
        yield from ()
        return german(0.01)


@pytest.mark.parametrize(
    ("tracker", "share", "final", "language"),
    [
        (LanguageTracker(None), 0.89, True, "nl"),
        (LanguageTracker(None), 0.89, False, "de"),
        (LanguageTracker(None), 0.91, True, "de"),
        (LanguageTracker("de"), 0.5, True, "de"),
    ],
    ids=["in doubt", "it can wait", "plain", "given"],
)
def test_a_doubtful_first_language_is_heard_alone_too(tracker, share, final, language):
    checks = TwoHearings(None, None, None, tracker)
    checks.live = german(share)
    with pytest.raises(StopIteration) as end:
        next(checks.judge(None, heard(40), final, np.zeros((80, 81))))
    assert end.value.value[:2] == (checks.live, language)
