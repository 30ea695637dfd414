"""Clustering and windows, on voices whose vectors are written by hand."""

import numpy as np

from ced import Commit, Word
from ced.speakers.labeller import Sound, SpeakerLabeller, with_speakers
from ced.speakers.voices import Voices

WIDTH = 192


def vector(voice, random):
    noisy = np.eye(WIDTH)[voice] + random.normal(0, 0.7 / np.sqrt(WIDTH), WIDTH)
    return noisy / np.linalg.norm(noisy)


def numbers(turns, most=32, voices=None):
    """The number at the end of each turn, which has four windows."""
    voices, random = voices or Voices(most), np.random.default_rng(0)
    return [
        [voices.assign(vector(voice, random), 1.5, 0.75, not at) for at in range(4)][-1] for voice in turns
    ]


def test_speakers_are_numbered_as_they_come_and_keep_their_numbers():
    assert numbers([7, 3, 7, 9, 3, 9]) == [0, 1, 0, 2, 1, 2]
    assert numbers([*range(10)] * 3) == [*range(10)] * 3


def test_the_cap_holds_and_so_does_memory():
    voices = Voices(3)
    assert set(numbers(range(100), voices=voices)) == {0, 1, 2}
    assert len(voices._voices) <= 8


def test_a_moment_of_another_sound_is_no_speaker():
    voices, random = Voices(32), np.random.default_rng(0)
    numbers([0], voices=voices)
    assert voices.assign(vector(5, random), 0.3, 0.3, True) == 0


def test_a_window_stays_within_its_sentence_and_skips_silence():
    heard = []

    def embed(samples):
        heard.append(set(samples.tolist()))
        return np.eye(WIDTH)[int(samples[0])]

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
