"""Whether a sound is speech."""

import math

import pytest
from scripted import heard, step

from ced.decoding.speech import is_speech, is_vetoed


def judged(no_speech=0.3, log_probability=-0.1, rows=7, voiced=30, certainty=0.8):
    return is_speech(no_speech, [step(math.exp(log_probability))] * rows, heard(200, voiced, certainty))


def test_a_short_halting_text_needs_a_certain_voice():
    assert judged(log_probability=-1.2, rows=3, certainty=0.975)
    assert not judged(log_probability=-1.2, rows=3, certainty=0.974)


@pytest.mark.parametrize(("certainty", "limit"), [(0.99, 0.8), (0.8, 0.5)])
def test_whisper_needs_more_doubt_to_overrule_a_certain_voice(certainty, limit):
    assert judged(no_speech=limit - 0.01, certainty=certainty)
    assert not judged(no_speech=limit, certainty=certainty)


@pytest.mark.parametrize(("voiced", "limit"), [(99, -0.6), (100, -1.0)])
def test_text_must_be_fluent_or_after_two_seconds_passable(voiced, limit):
    assert judged(log_probability=limit + 0.01, voiced=voiced)
    assert not judged(log_probability=limit - 0.01, voiced=voiced)


@pytest.mark.parametrize(("voiced", "fewest"), [(24, 7), (25, 4)])
def test_a_brief_sound_needs_more_tokens(voiced, fewest):
    assert judged(rows=fewest, voiced=voiced)
    assert not judged(rows=fewest - 1, voiced=voiced)


def test_a_token_with_no_chance_is_no_fault():
    assert not is_speech(0.0, [step(0.0)] * 7, heard(certainty=0.8))


@pytest.mark.parametrize("certainty", [0.99, 0.8])
@pytest.mark.parametrize("no_speech", [0.49, 0.5, 0.79, 0.8])
def test_decoding_is_skipped_just_where_the_best_of_texts_would_be_refused(no_speech, certainty):
    is_refused = not judged(no_speech, log_probability=0, rows=50, voiced=200, certainty=certainty)
    assert is_vetoed(no_speech, heard(certainty=certainty)) == is_refused
