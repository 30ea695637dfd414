"""Whether a sound is speech."""

import math

import pytest
from scripted import audio_context, step

from ced.decoding.heads import SpeechHead
from ced.decoding.language import StartTokenProbs


def start(no_speech, english=0.3):
    others = dict.fromkeys(("de", "fr", "es", "it"), (1 - english) / 4)
    return StartTokenProbs(no_speech=no_speech, languages={"en": english, **others})


def judged(start, *, log_probability, rows, voiced, certainty, steadiness):
    steps = [step(math.exp(log_probability))] * rows
    return SpeechHead.shipped().accepts(start, steps, audio_context(200, voiced, certainty, steadiness))


ENGLISH_ONLY = StartTokenProbs(no_speech=0.2, languages={"en": 1.0})


@pytest.mark.parametrize("start", [start(0.2, english=0.9), ENGLISH_ONLY])
def test_a_short_word_passes_and_a_bark_of_the_same_length_does_not(start):
    short = {"rows": 3, "voiced": 14}
    assert judged(start, **short, log_probability=-0.5, certainty=0.97, steadiness=0.95)
    assert not judged(start, **short, log_probability=-2.5, certainty=0.7, steadiness=0.55)


@pytest.mark.parametrize("start", [start(0.01), start(0.5), start(0.5, english=0.99), ENGLISH_ONLY])
@pytest.mark.parametrize("log_probability", [-0.1, -1.5, -3])
@pytest.mark.parametrize("rows", [8, 400])
def test_seconds_of_certain_voice_pass_however_badly_whisper_reads_them(start, log_probability, rows):
    assert judged(start, log_probability=log_probability, rows=rows, voiced=200, certainty=1, steadiness=1)


def test_probabilities_of_zero_are_no_error():
    steps = [step(0.0)] * 7
    assert not SpeechHead.shipped().accepts(start(1.0, english=0.0), steps, audio_context(200, 0, 0.0, 0.0))
