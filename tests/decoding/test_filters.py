"""Each live filter, on both sides of its thresholds."""

from dataclasses import replace

import numpy as np
import pytest
from scripted import CAT, DOG, END, SAT, THE, TOKEN, TOKENIZER, VOCABULARY, heard, logits_of

from ced.decoding.greedy import NoEarlyEnd, NoLoops, NoMuteSegment, NoRereading, NoSymbols, Row, TextOnly


def row(trail, peak=0, audio=None):
    """`trail` is the text so far, as (token, frame)."""
    return Row([token for token, _ in trail], [frame for _, frame in trail], peak, audio or heard())


def changes(apply, best, row):
    """The logits that the filter changed, by token."""
    before = logits_of({best: 0.9})
    apply(after := before.copy(), row)
    return {int(token): after[token] for token in np.flatnonzero(after != before)}


def test_symbols_for_sounds_are_ruled_out():
    assert changes(NoSymbols(TOKENIZER), CAT, row([])) == {TOKEN["["]: -np.inf}


def test_of_the_special_tokens_only_end_of_text_is_left():
    assert changes(TextOnly(END), CAT, row([])) == dict.fromkeys(range(END + 1, VOCABULARY), -np.inf)


@pytest.mark.parametrize(("frames", "reached"), [([], 0), ([90, 20, 30], 90), ([90, 20, 30, 25], 30)])
def test_the_text_has_reached_the_furthest_of_its_last_three_tokens(frames, reached):
    assert row([(CAT, frame) for frame in frames]).reached_frame == reached


@pytest.mark.parametrize(
    ("written_at", "peak", "is_reread"),
    [
        (20, 22, True),
        (20, 130, False),
        *[(80, 89, True), (80, 90, False)],  # how far behind the text attention must be
        *[(20, 50, True), (20, 51, False), (40, 10, True), (40, 9, False)],  # and how near the token
    ],
)
def test_a_token_is_not_written_again_from_the_same_audio(written_at, peak, is_reread):
    trail = [(CAT, written_at), (SAT, 100), (THE, 120)]
    expected = {CAT: -np.inf, END: np.inf} if is_reread else {}
    assert changes(NoRereading(TOKENIZER), CAT, row(trail, peak)) == expected


def test_another_token_may_come_from_earlier_audio():
    stop = TOKEN["."]
    assert not changes(NoRereading(TOKENIZER), stop, row([(stop, 20), (SAT, 60), (THE, 120)], peak=22))
    assert not changes(NoRereading(TOKENIZER), DOG, row([(CAT, 20), (SAT, 60), (THE, 120)], peak=22))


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
    expected = {END: -np.inf} if goes_on else {}
    assert changes(NoEarlyEnd(TOKENIZER), END, row([(CAT, 100)], audio=heard(frames, voiced))) == expected


def test_an_end_is_left_alone_with_no_text_for_a_doubtful_voice_or_when_it_is_not_the_best():
    assert not changes(NoEarlyEnd(TOKENIZER), END, row([], audio=replace(heard(200), voice_certainty=0.5)))
    assert changes(NoEarlyEnd(TOKENIZER), END, row([]))
    assert not changes(NoEarlyEnd(TOKENIZER), SAT, row([(CAT, 100)]))


def repeats(period, copies, frames_a_copy):
    return [(token, 50 + copy * frames_a_copy) for copy in range(copies) for token in range(period)]


@pytest.mark.parametrize(
    ("trail", "is_loop"),
    [
        ([(CAT, 50), (SAT, 55)] * 3, True),
        ([((CAT, SAT)[index % 2], 50 + 10 * index) for index in range(10)], False),
        *[(repeats(2, 3, 0), True), (repeats(2, 2, 0), False), (repeats(2, 3, 0)[1:], False)],
        *[(repeats(1, 3, 1), True), (repeats(1, 3, 2), False)],
        *[(repeats(4, 3, 7), True), (repeats(4, 3, 8), False)],
        *[(repeats(16, 3, 0), True), (repeats(17, 3, 0), False)],
        ([*repeats(3, 3, 0)[:-1], (2, 190)], True),  # one token's attention strays
        ([(DOG, 50), *repeats(2, 3, 0)[1:]], False),
    ],
)
def test_repeats_are_a_loop_only_if_attention_stays_put(trail, is_loop):
    *before, (best, peak) = trail
    assert changes(NoLoops(), best, row(before, peak)) == ({best: -np.inf} if is_loop else {})


@pytest.mark.parametrize(
    ("last_frame", "certainty", "must_speak"), [(90, 0.99, True), (110, 0.99, False), (90, 0.9, False)]
)
def test_a_certain_voice_after_earlier_text_must_give_some_of_its_own(last_frame, certainty, must_speak):
    audio = replace(heard(certainty=certainty), first_frame=100)
    assert bool(changes(NoMuteSegment(END), END, row([(CAT, last_frame)], audio=audio))) == must_speak
