"""Training audio: clips spliced and degraded into what a live stream's segments look like."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from ced.audio.units import SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.errors import AudioError

SECONDS_RANGE = (3.0, 18.0)
_MAX_READ_SECONDS = 30.0
# In frames, each with its share of examples. The presets' own settings get the most.
_CHUNKS = {8: 0.06, 12: 0.16, 16: 0.16, 20: 0.3, 24: 0.12, 32: 0.15, 64: 0.05}
_LOOK_AHEADS = {0: 0.04, 4: 0.03, 8: 0.07, 12: 0.16, 16: 0.15, 20: 0.22, 24: 0.2, 36: 0.11, 64: 0.02}
_MAX_LOOK_AHEAD_CHUNKS = 1.25  # beyond this the copies cost more than they teach


@dataclass(frozen=True)
class Recording:
    path: Path
    seconds: float
    language: str | None = None
    speaker: str | None = None
    offset: float = 0.0

    def read(self, random: np.random.Generator) -> Samples:
        """The recording, or a random stretch of a long one. A broken file gives a warning and silence."""
        start = self.offset + random.uniform(0, max(self.seconds - _MAX_READ_SECONDS, 0))
        try:
            stretch = Clip("", self.path, offset=start, duration=min(self.seconds, _MAX_READ_SECONDS))
            samples, _ = stretch.read(SAMPLE_RATE)
        except AudioError as error:
            warnings.warn(f"skipped: {error}", stacklevel=2)
            samples = np.zeros(0, np.float32)
        return np.pad(samples, (0, max(SAMPLE_RATE // 2 - len(samples), 0)))


@dataclass(frozen=True)
class Example:
    samples: Samples
    language: str | None
    chunk: int
    look_ahead: int
    has_speech: bool = True


class ExampleSource:
    """Draws depend only on the generator passed in, so a seed and a step number reproduce a batch."""

    def __init__(self, speech: Sequence[Recording], noise: Sequence[Recording] = ()) -> None:
        self._speech, self._noise = speech, noise
        self._weights = _balanced_weights(speech)
        self._languages = np.array([recording.language or "" for recording in speech])

    def draw(self, random: np.random.Generator) -> Example:
        chunk = _pick(_CHUNKS, random)
        look_ahead = min(_pick(_LOOK_AHEADS, random), int(_MAX_LOOK_AHEAD_CHUNKS * chunk))
        if self._noise and random.random() < 0.03:
            noise = self._noise_of(3 * SAMPLE_RATE, random)
            return Example(noise, None, chunk, look_ahead, has_speech=False)
        samples, language = self._splice(random)
        return Example(self._degrade(samples, random), language, chunk, look_ahead)

    def _splice(self, random: np.random.Generator) -> tuple[Samples, str | None]:
        shortest, longest = (int(seconds * SAMPLE_RATE) for seconds in SECONDS_RANGE)
        first = self._speech[random.choice(len(self._speech), p=self._weights)]
        samples = _trim(first.read(random), random)
        if len(samples) > longest or random.random() < 0.2:  # start in mid-speech
            samples = samples[random.integers(max(len(samples) // 2, len(samples) - longest, 1)) :]
        wanted = random.integers(shortest, longest) if random.random() < 0.3 else shortest
        while len(samples) < wanted:
            # Clips of unknown language might not share one, so such a clip stands alone.
            weights = self._weights * (self._languages == first.language)
            if not weights.any():
                break
            following = self._speech[random.choice(len(weights), p=weights / weights.sum())]
            pause = np.zeros(int(random.uniform(0, 0.6) * SAMPLE_RATE), np.float32)
            samples = np.concatenate([samples, pause, _trim(following.read(random), random)])
        if len(samples) > shortest and random.random() < 0.2:  # end in mid-speech, as a flush may
            samples = samples[: random.integers(shortest, len(samples))]
        ending = np.zeros(int(random.uniform(0.05, 0.3) * SAMPLE_RATE), np.float32)
        return np.concatenate([samples[:longest], ending]), first.language

    def _degrade(self, samples: Samples, random: np.random.Generator) -> Samples:
        if self._noise and random.random() < 0.3:
            noise = self._noise_of(len(samples), random)
            level = samples.std() / (noise.std() + 1e-6) * 10 ** (-random.uniform(8, 30) / 20)
            samples = samples + level * noise
        if random.random() < 0.12:  # telephone band
            samples = soxr.resample(soxr.resample(samples, SAMPLE_RATE, 8000), 8000, SAMPLE_RATE)
        gain_db = random.uniform(-35, 0) if random.random() < 0.15 else random.uniform(-8, 6)
        return (samples * 10 ** (gain_db / 20)).clip(-1, 1).astype(np.float32)

    def _noise_of(self, length: int, random: np.random.Generator) -> Samples:
        noise = self._noise[int(random.integers(len(self._noise)))].read(random)
        return np.resize(np.roll(noise, random.integers(len(noise) + 1)), length)


def _trim(samples: Samples, random: np.random.Generator) -> Samples:
    """Cut leading and trailing silence down to what voice activity detection would leave."""
    loud = np.flatnonzero(np.abs(samples) >= 0.08 * np.abs(samples).max(initial=0))
    if not len(loud):
        return samples
    before, after = (int(random.uniform(0.25, 0.7) * SAMPLE_RATE) for _ in range(2))
    return samples[max(loud[0] - before, 0) : loud[-1] + after]


def _balanced_weights(speech: Sequence[Recording]) -> np.ndarray:
    """Lean towards rare languages and speakers, so that the common ones do not crowd them out."""
    languages: Counter[str | None] = Counter()
    speakers: Counter[str | Path] = Counter()
    for recording in speech:
        languages[recording.language] += max(round(recording.seconds), 1)
        speakers[recording.speaker or recording.path] += max(round(recording.seconds), 1)
    weights = np.array(
        [
            max(recording.seconds, 0.1)
            * languages[recording.language] ** -0.08
            * speakers[recording.speaker or recording.path] ** -0.08
            for recording in speech
        ]
    )
    return weights / weights.sum()


def _pick(shares: dict[int, float], random: np.random.Generator) -> int:
    return int(random.choice(list(shares), p=list(shares.values())))
