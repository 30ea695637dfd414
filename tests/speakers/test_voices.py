"""Clustering and windows, on voices whose vectors are made up."""

from dataclasses import replace

import numpy as np
import pytest
from made_up_voices import WIDTH, vector

from ced import Commit, Word
from ced.errors import VoicesError
from ced.speakers.labeller import Sound, SpeakerLabeller, with_speakers
from ced.speakers.saved_voices import MAX_CHARACTERS, load_voices, save_voices
from ced.speakers.separation import point
from ced.speakers.voices import Embedding, Voices

VOICES = np.eye(WIDTH)


def numbers(turns, most=32, voices=None, channel=0.0):
    """The number at the end of each turn, which has four windows."""
    voices, random = voices or Voices(most), np.random.default_rng(0)
    return [
        [
            voices.assign(vector(VOICES[voice], 1.5, random, channel), 1.5, 0.75 if at else 1.5, not at)
            for at in range(4)
        ][-1]
        for voice in turns
    ]


@pytest.mark.parametrize("channel", [0, 1.5], ids=["wide-band", "telephone"])
def test_speakers_are_numbered_as_they_come_and_keep_their_numbers(channel):
    assert numbers([7, 3, 7, 9, 3, 9], channel=channel) == [0, 1, 0, 2, 1, 2]
    assert numbers([*range(10)] * 3, channel=channel) == [*range(10)] * 3


def test_a_voice_is_known_again_after_its_windows_have_gone():
    assert numbers([1, *[2] * 20, 1]) == [0, *[1] * 20, 0]


@pytest.mark.parametrize("together", [False, True], ids=["live", "early labels of a recording"])
def test_two_long_heard_voices_that_are_alike_do_not_merge_everyone_else(together):
    """Their means merge. If the gap between them counted as noise, no two voices would seem far apart."""
    heard = [VOICES[0], VOICES[0] + 0.6 * VOICES[9], VOICES[1], VOICES[2], VOICES[3]]
    settled = {number: Embedding(mean, 600.0, number) for number, mean in enumerate(heard)}
    voices, random, turns = Voices(32, settled, numbers_given=5), np.random.default_rng(0), [1, 2, 3, 1, 2, 3]
    if together:
        pieces = [Embedding(point(vector(VOICES[voice], 1.5, random), 1.5), 1.5) for voice in turns]
        found = voices.assign_together(pieces, [0.5] * len(pieces))
    else:
        found = numbers(turns, voices=voices)
    assert found == [2, 3, 4, 2, 3, 4]


def test_the_cap_holds_and_so_does_memory():
    voices = Voices(3)
    assert set(numbers(range(40), voices=voices)) == {0, 1, 2}
    assert len(voices.settled) <= 3 and len(voices.recent) <= 32


def test_a_moment_of_another_sound_is_no_speaker():
    voices, random = Voices(32), np.random.default_rng(0)
    numbers([0], voices=voices)
    assert voices.assign(vector(VOICES[5], 0.3, random), 0.3, 0.3, True) == 0


class Model:
    def __init__(self, fingerprint="0123456789abcdef"):
        self.fingerprint, self.open, self.embed = fingerprint, lambda: None, lambda samples: VOICES[0]


def saved(turns, **changes):
    numbers(turns, voices=(voices := Voices(32)), channel=1.5)
    return save_voices(replace(voices, **changes), Model())


def test_saved_voices_keep_their_numbers_and_count_towards_the_cap():
    state = saved([1, *[2] * 20])
    assert numbers([3, 2, 1], voices=load_voices(state, Model(), 32), channel=1.5) == [2, 1, 0]
    for cap in (1, 2):
        found = numbers([2, 1, 3], voices=load_voices(state, Model(), cap), channel=1.5)
        assert found[:2] == [1, 0] and found[2] in (0, 1)
    assert len(saved([*range(40)] * 2)) < 34_000
    assert load_voices(saved([]), Model(), 32).recent == []


def test_audio_that_is_sent_again_makes_no_new_speakers():
    voices, random = Voices(32), np.random.default_rng(0)
    phrases = [vector(VOICES[voice], 1.5, random) for voice in (1, 1, 2, 2, 2, 1)]
    for _ in range(3):
        assert [voices.assign(each, 1.5, 1.5, True) for each in phrases] == [0, 0, 1, 1, 1, 0]
        voices = load_voices(save_voices(voices, Model()), Model(), 32)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda state: 7, "must be the string"),
        (lambda state: state[1:], "must be the string"),
        (lambda state: state + "A" * MAX_CHARACTERS, "the limit is"),
        (lambda state: state.replace("-1.", "-2.", 1), "another version"),
        (lambda state: state.replace(".0123", ".9123", 1), "another speaker model"),
        (lambda state: state[:20], "damaged"),
        (lambda state: state[:-9], "damaged"),
        (lambda state: state[:-20] + state[-20:].swapcase(), "damaged"),
        (lambda state: state + "é", "damaged"),
        (lambda state: saved([1, 2], noise=np.nan), "damaged"),
        (lambda state: saved([1, 2], numbers_given=1), "damaged"),
        (lambda state: saved([1, 2], numbers_given=33), "damaged"),
        (lambda state: saved([1], recent=[Embedding(VOICES[0], 1.0)] * 33), "damaged"),
        (lambda state: saved([1], recent=[Embedding(VOICES[0], 0.0)]), "damaged"),
        (lambda state: saved([1], recent=[Embedding(VOICES[0] + np.inf, 1.0)]), "damaged"),
    ],
)
def test_bad_voices_are_refused_with_their_cause(spoil, cause):
    with pytest.raises(VoicesError, match=cause):
        load_voices(spoil(saved([1, 2])), Model(), 32)


def test_a_window_stays_within_its_sentence_and_skips_silence():
    heard = []

    def embed(samples):
        heard.append(set(samples.tolist()))
        return VOICES[int(samples[0])]

    frames = np.repeat([1, 0, 1, 2], [50, 5, 45, 150])  # each frame's voice
    sound = Sound(10.0, np.repeat(frames, 320).astype(np.float32), frames > 0)
    words = (
        Word("Are", 10, 11, 1),
        Word("you?", 11.1, 12, 1),
        Word("Yes", 12, 13, 1),
        Word("sir", 13, 14, 1),
    )
    labeller = SpeakerLabeller(embed, 32)
    labelled = labeller.label(Commit("Are you? Yes sir", words, 15), sound)
    assert [word.speaker for word in labelled.words] == [0, 0, 1, 1]
    assert all(voices in ({1}, {2}) for voices in heard)
    assert with_speakers(words, list(labeller.changes)) == labelled.words
