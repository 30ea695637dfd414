"""Training audio: clips spliced and degraded into what a live stream's segments look like."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from ced.audio.units import FRAME_MS, FRAME_SAMPLES, SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.errors import AudioError
from ced.settings import PRESETS
from ced.streaming.segmenter import LEAD_IN_FRAMES, opening_frames
from ced.training.acoustics import in_room, over_telephone, with_noise

SECONDS_RANGE = (3.0, 18.0)
_MAX_READ_SECONDS = 30.0
_PRESET_SHARE = 0.6  # of examples. The others draw from these, in frames, each with its share.
_CHUNKS = {8: 0.15, 12: 0.15, 16: 0.2, 20: 0.15, 24: 0.15, 32: 0.1, 64: 0.1}
_LOOK_AHEADS = {0: 0.1, 4: 0.08, 8: 0.15, 12: 0.15, 16: 0.15, 20: 0.1, 24: 0.12, 36: 0.1, 64: 0.05}
_MAX_LOOK_AHEAD_CHUNKS = 1.25  # beyond this the copies cost more than they teach


@dataclass(frozen=True)
class Recording:
    path: Path
    seconds: float
    language: str | None = None
    speaker: str | None = None
    offset: float = 0.0
    text: str = ""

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
    pauses: tuple[int, ...] = ()  # the frames at which one segment ends and the next opens
    text: str = ""  # the transcripts of its clips, which may lack some of its words and have others

    def steps(self, frames: int) -> list[tuple[int, int]]:
        """Where each live step's chunk and look-ahead would end."""
        steps = []
        for start, end in pairwise([0, *(pause for pause in self.pauses if pause < frames), frames]):
            first = start + opening_frames(LEAD_IN_FRAMES, self.chunk) + self.chunk
            commits = range(first, end - self.look_ahead, self.chunk)
            steps += [*((commit, commit + self.look_ahead) for commit in commits), (end, end)]
        return steps


class ExampleSource:
    """Draws depend only on the generator passed in, so a seed and a step number reproduce a batch."""

    def __init__(self, speech: Sequence[Recording], noise: Sequence[Recording] = ()) -> None:
        self._speech, self._noise = speech, noise
        self._weights = _balanced_weights(speech)
        self._languages = np.array([recording.language or "" for recording in speech])

    def draw(self, random: np.random.Generator) -> Example:
        chunk, look_ahead = _step_sizes(random)
        if self._noise and random.random() < 0.03:
            noise = self._noise_of(3 * SAMPLE_RATE, random)
            return Example(noise, None, chunk, look_ahead, has_speech=False)
        samples, clips, pauses = self._splice(random)
        samples, text = self._degrade(samples, random), " ".join(clip.text for clip in clips)
        return Example(samples, clips[0].language, chunk, look_ahead, pauses=tuple(pauses), text=text)

    def _splice(self, random: np.random.Generator) -> tuple[Samples, list[Recording], list[int]]:
        shortest, longest = (int(seconds * SAMPLE_RATE) for seconds in SECONDS_RANGE)
        first = self._speech[random.choice(len(self._speech), p=self._weights)]
        samples = _trim(first.read(random), random)
        if len(samples) > longest or random.random() < 0.2:  # start in mid-speech
            samples = samples[random.integers(max(len(samples) // 2, len(samples) - longest, 1)) :]
        wanted = random.integers(shortest, longest) if random.random() < 0.5 else shortest
        clips, pauses = [first], []
        while len(samples) < wanted:
            # Clips of unknown language might not share one, so such a clip stands alone.
            weights = self._weights * (self._languages == first.language)
            if not weights.any():
                break
            following = self._speech[random.choice(len(weights), p=weights / weights.sum())]
            clips.append(following)
            turn = _trim(following.read(random), random)
            if random.random() < 0.25:  # someone far from the microphone
                turn = turn * 10 ** (random.uniform(-24, -6) / 20)
            overlap = 0
            if random.random() < 0.5:
                pauses.append(len(samples) // FRAME_SAMPLES)
            else:  # a quick answer. The silence at the two ends lasts up to 1.4 s
                overlap = min(int(random.uniform(0.3, 1.4) * SAMPLE_RATE), len(samples) // 2, len(turn) // 2)
            samples = np.pad(samples, (0, len(turn) - overlap))
            samples[-len(turn) :] += turn
        if len(samples) > shortest and random.random() < 0.2:  # end in mid-speech, as a flush may
            samples = samples[: random.integers(shortest, len(samples))]
        ending = np.zeros(int(random.uniform(0.05, 0.3) * SAMPLE_RATE), np.float32)
        return np.concatenate([samples[:longest], ending]), clips, pauses

    def _degrade(self, samples: Samples, random: np.random.Generator) -> Samples:
        if random.random() < 0.25:
            samples = in_room(samples, random)
        if self._noise and random.random() < 0.3:
            samples = with_noise(samples, self._noise_of(len(samples), random), random.uniform(8, 30))
        if random.random() < 0.12:
            samples = over_telephone(samples)
        gain_db = random.uniform(-35, 0) if random.random() < 0.15 else random.uniform(-8, 6)
        return (samples * 10 ** (gain_db / 20)).clip(-1, 1).astype(np.float32)

    def _noise_of(self, length: int, random: np.random.Generator) -> Samples:
        noise = self._noise[int(random.integers(len(self._noise)))].read(random)
        return np.resize(np.roll(noise, random.integers(len(noise) + 1)), length)


def _step_sizes(random: np.random.Generator) -> tuple[int, int]:
    if random.random() < _PRESET_SHARE:
        preset = list(PRESETS.values())[random.integers(len(PRESETS))]
        return preset.chunk_ms // FRAME_MS, preset.look_ahead_ms // FRAME_MS
    chunk = _pick(_CHUNKS, random)
    return chunk, min(_pick(_LOOK_AHEADS, random), int(_MAX_LOOK_AHEAD_CHUNKS * chunk))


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
