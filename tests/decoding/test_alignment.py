"""Every word needs voiced audio of its own, and the text goes on while speech lies past it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import CAT, DOG, END, FRAMES, SAT, THE, TOKEN, TOKENIZER, audio_context, logits_of, step

from ced.decoding.alignment import (
    REACH_FRAMES,
    WORD_FRAMES,
    Alignment,
    LooseAlignment,
    ends_in_loop,
    most_tokens,
)
from ced.decoding.greedy import Row
from ced.decoding.records import Hypothesis

WORDS = (THE, CAT, SAT, DOG)


def aligned(committed, audio, final=True, kind=Alignment):
    return kind(TOKENIZER, [token for token, _ in committed], [at for _, at in committed], audio, final=final)


def read(alignment, trail, audio, probability=0.99):
    steps = [step(probability, peak, token) for token, peak in trail]
    count = next(
        (at for at, each in enumerate(steps) if alignment.stops(each, steps[:at], audio)), len(steps)
    )
    return alignment.trimmed(Hypothesis(steps[:count], [*steps, step(token=END)][count])).tokens


def taken(trail, audio, committed=(), probability=0.99, **how):
    """How many of `trail` pass. It and `committed` are (token, the frame where it is heard)."""
    return len(read(aligned(committed, audio, **how), trail, audio, probability))


def may_end(committed, audio, best=END, **how):
    logits = logits_of({best: 0.9})
    row = Row([token for token, _ in committed], [at for _, at in committed], 0, audio)
    aligned(committed, audio, **how).guard(logits, row)
    return logits[END] > -np.inf


def test_a_second_of_audio_holds_thirty_tokens_and_none_a_few():
    assert [most_tokens(frames) for frames in (0, 50, 100)] == [8, 38, 68]


def test_fast_speech_passes():
    order = [3 * index // 4 + index // 9 for index in range(0, 76, 2)]
    trail = [(WORDS[word % 4], 5 * index) for index, word in enumerate(order)]  # ten words a second
    assert taken(trail, audio_context()) == len(trail)


@given(
    st.integers(0, 60),
    st.lists(st.tuples(st.sampled_from(WORDS), st.integers(0, 70)), min_size=20, max_size=40),
)
def test_no_text_outruns_the_voice_however_it_is_split_into_commits(voiced, trail):
    audio, committed = audio_context(voiced=voiced), []
    for word in sorted(trail, key=lambda word: word[1]):
        committed += [word] * taken([word], audio, committed)
    assert len(committed) * WORD_FRAMES <= voiced


def test_words_that_all_look_at_one_place_soon_stop():
    assert taken([(token, 100) for token in WORDS] + [(TOKEN[" 8"], 100)], audio_context()) == 5
    far_behind = 100 - 3 * REACH_FRAMES
    assert taken([(DOG, far_behind)], audio_context(), committed=[(CAT, 100)]) == 0


@pytest.mark.parametrize(("peak", "count"), [(104, 0), (105, 1)])
def test_a_word_is_not_written_twice_from_one_place(peak, count):
    assert taken([(TOKEN[" Cat"], peak)], audio_context(), committed=[(CAT, 100)]) == count


def test_a_word_that_has_begun_is_finished_and_gets_its_full_stop():
    trail = [(CAT, 2), (TOKEN["s"], 3), (TOKEN["."], 150), (DOG, 4)]
    assert taken(trail, audio_context(voiced=4)) == 3


def test_the_rest_of_a_word_may_look_back_at_a_pause():
    assert taken([(CAT, 100), (TOKEN["s"], 8)], audio_context()) == 2
    assert taken([(TOKEN["s"], 8)], audio_context(), committed=[(CAT, 100)]) == 1
    assert taken([(CAT, 100)] + [(TOKEN["s"], 8)] * 9, audio_context()) == 4


def test_a_character_is_a_word_and_may_not(tiny):
    tokenizer = tiny.recogniser.tokenizer
    [character] = tokenizer.encode("山")
    alignment = Alignment(tokenizer, [character], [100], audio_context(), final=True)
    assert alignment.stops(step(0.99, 8, character), [], audio_context())


def test_the_voice_of_an_earlier_segment_is_used_up():
    audio = audio_context(voiced=100)
    assert taken([(CAT, FRAMES - 1)], audio) == 1
    assert taken([(CAT, FRAMES - 1)], replace(audio, first_frame=100)) == 0


def test_a_phrase_is_written_again_only_from_new_audio():
    said = [(THE, 20), (CAT, 30), (SAT, 40)]
    assert taken(said, audio_context(), committed=said) == 0
    assert taken([(token, at + 40) for token, at in said], audio_context(), committed=said) == 3


def test_each_digit_of_a_number_needs_audio_of_its_own():
    assert (
        taken([(TOKEN[" 8"], 20), (TOKEN["7"], 40), (TOKEN["7"], 60), (TOKEN["7"], 62)], audio_context()) == 3
    )


@pytest.mark.parametrize("copy", [[CAT], [CAT, TOKEN[","]], [THE, CAT, SAT]])
def test_decoding_stops_after_three_copies_though_attention_moves_on(copy):
    alignment = aligned([], audio_context())
    assert (
        read(alignment, [(token, 10 * at) for at, token in enumerate(copy * 5)], audio_context()) == copy * 3
    )
    assert alignment.stopped_at_loop
    assert (
        read(alignment, [(token, 10 * at) for at, token in enumerate([*copy * 3, DOG])], audio_context())[-1]
        == DOG
    )
    assert not alignment.stopped_at_loop


@pytest.mark.parametrize(("peak", "probability", "count"), [(192, 0.49, 0), (191, 0.49, 1), (192, 0.5, 1)])
def test_a_doubtful_token_at_the_edge_waits(peak, probability, count):
    assert taken([(CAT, peak)], audio_context(200), probability=probability, final=False) == count
    assert taken([(CAT, peak)], audio_context(200), probability=probability) == 1


@pytest.mark.parametrize(("word", "mark", "count"), [(185, 169, 1), (185, 170, 2), (184, 100, 2)])
def test_a_look_back_from_the_edge_waits(word, mark, count):
    assert taken([(CAT, word), (TOKEN["."], mark)], audio_context(200), final=False) == count


@pytest.mark.parametrize(
    ("frames", "voiced", "goes_on"),
    [
        (200, None, True),
        (200, 0, False),
        (200, 160, True),
        (200, 159, False),
        (160, None, True),
        (159, None, False),
    ],
)
def test_the_text_may_end_before_silence_but_not_before_more_speech(frames, voiced, goes_on):
    assert may_end([(CAT, 100)], audio_context(frames, voiced)) != goes_on


def test_a_full_stop_that_looks_at_the_next_word_has_not_read_it():
    assert not may_end([(CAT, 100), (TOKEN["."], 190)], audio_context(200))


def test_an_end_is_left_alone_with_no_text_for_a_doubtful_voice_or_when_it_is_not_the_best():
    assert may_end([], replace(audio_context(200), voice_certainty=0.5))
    assert not may_end([], audio_context(200))
    assert may_end([(CAT, 100)], audio_context(200), best=SAT)


def test_a_translation_may_look_back_but_loses_a_run_that_it_has_written_from_the_same_audio():
    said = list(zip([THE, CAT, SAT, DOG, TOKEN["s"], TOKEN["."]], [100, 20, 90, 30, 30, 110], strict=True))
    assert taken(said, audio_context(), kind=LooseAlignment) == 6
    assert taken(said * 2, audio_context(), kind=LooseAlignment) == 6
    assert taken([(token, at + 40) for token, at in said], audio_context(), said, kind=LooseAlignment) == 6


@pytest.mark.parametrize("period", [1, 2, 16])
def test_a_loop_is_three_whole_copies(period):
    text = [-1, *list(range(period)) * 3]
    assert ends_in_loop(text) and ends_in_loop([*text, 0], more=1)
    assert not ends_in_loop(text[:-1]) and not ends_in_loop(text, more=1)
