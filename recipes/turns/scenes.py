"""A scene is speech with pauses of two kinds: those inside a sentence, and those that end one.

Both are cut and filled in the same way, so that the splice itself gives no hint of the kind.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ced.audio.units import SAMPLE_RATE, Samples

LAST_PAUSE_SECONDS = 3.0
_FADE = np.linspace(1, 0, SAMPLE_RATE // 100, dtype=np.float32)
_QUIET_SAMPLES = SAMPLE_RATE // 10


@dataclass(frozen=True)
class Word:
    end: float
    ends_turn: bool | None  # None if it is not known


@dataclass(frozen=True)
class Scene:
    samples: Samples
    words: list[Word]
    language: str | None

    def word_before(self, seconds: float) -> Word | None:
        return next((word for word in reversed(self.words) if word.end <= seconds), None)


def with_pauses(scene: Scene, pauses: Sequence[tuple[float, float]], room_tone: bool) -> Scene:
    """Inserts pauses, each given as a time and a length. `room_tone` fills them with background noise."""
    samples, parts, taken = scene.samples, [], 0
    for at, seconds in sorted(pauses):
        stop, length = round(at * SAMPLE_RATE), round(seconds * SAMPLE_RATE)
        parts += [_faded(samples[taken:stop]), _background(samples, length) * room_tone]
        taken = stop
    words = [
        Word(word.end + sum(seconds for at, seconds in pauses if at < word.end), word.ends_turn)
        for word in scene.words
    ]
    return Scene(np.concatenate([*parts, _faded(samples[taken:])]), words, scene.language)


def _faded(samples: Samples) -> Samples:
    samples = samples.copy()
    if len(samples) > 2 * len(_FADE):
        samples[: len(_FADE)] *= _FADE[::-1]
        samples[-len(_FADE) :] *= _FADE
    return samples


def _background(samples: Samples, length: int) -> Samples:
    """Noise with the spectrum of the quietest tenth of a second."""
    windows = samples[: len(samples) // _QUIET_SAMPLES * _QUIET_SAMPLES].reshape(-1, _QUIET_SAMPLES)
    quietest = windows[windows.std(1).argmin()]
    noise = np.random.default_rng(length).standard_normal(length)
    shaped = np.fft.irfft(np.fft.rfft(noise) * np.fft.rfft(quietest - quietest.mean(), length), length)
    return (shaped / np.sqrt(_QUIET_SAMPLES)).astype(np.float32)
