"""Whether a sound is speech."""

import math

import pytest
from scripted import heard, step

from ced.decoding.language import StartTokenProbs
from ced.decoding.speech import is_speech, is_vetoed


def start(no_speech, english=0.3):
    others = dict.fromkeys(("de", "fr", "es", "it"), (1 - english) / 4)
    return StartTokenProbs(no_speech=no_speech, languages={"en": english, **others})


def judged(
    no_speech=0.3, log_probability=-0.1, rows=7, voiced=30, certainty=0.8, english=0.3, steadiness=0.6
):
    steps = [step(math.exp(log_probability))] * rows
    return is_speech(start(no_speech, english), steps, heard(200, voiced, certainty, steadiness))


def test_a_short_faint_word_passes_if_it_is_plainly_in_one_language():
    word = {"no_speech": 0.6, "log_probability": -0.5, "rows": 3, "voiced": 12}
    assert judged(**word, english=0.95)
    assert not judged(**word, english=0.6)
    assert not is_vetoed(start(0.6, english=0.95), heard(certainty=0.8))


def test_a_clipped_word_passes_if_its_voice_is_steady():
    word = {"no_speech": 0.55, "log_probability": -2.3, "rows": 3, "voiced": 8, "english": 0.7}
    assert judged(**word, certainty=0.96, steadiness=0.96)
    assert not judged(**word, certainty=0.96, steadiness=0.7)
    assert not is_vetoed(start(0.55, english=0.7), heard(certainty=0.96, steadiness=0.96))


def test_with_one_language_a_short_word_must_be_long_enough():
    english_only = StartTokenProbs(no_speech=0.3, languages={"en": 1.0})
    assert is_speech(english_only, [step(0.7)] * 3, heard(200, 15, 0.93))
    assert not is_speech(english_only, [step(0.7)] * 3, heard(200, 6, 0.93))


def test_a_short_halting_text_needs_a_certain_and_steady_voice():
    assert judged(log_probability=-1.2, rows=3, certainty=0.975)
    assert not judged(log_probability=-1.2, rows=3, certainty=0.974)
    assert not judged(log_probability=-1.2, rows=3, certainty=0.975, steadiness=0.59)


@pytest.mark.parametrize(("certainty", "limit"), [(0.99, 0.65), (0.8, 0.5)])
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
    assert not is_speech(start(0.0), [step(0.0)] * 7, heard(certainty=0.8))


@pytest.mark.parametrize("certainty", [0.99, 0.8])
@pytest.mark.parametrize("no_speech", [0.49, 0.5, 0.64, 0.65])
def test_decoding_is_skipped_just_where_the_best_of_texts_would_be_refused(no_speech, certainty):
    is_refused = not judged(no_speech, log_probability=0, rows=50, voiced=200, certainty=certainty)
    assert is_vetoed(start(no_speech), heard(certainty=certainty)) == is_refused
