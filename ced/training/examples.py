"""Training audio: recordings cut into phrases, spliced into a dialogue, and degraded."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAME_SAMPLES, FRAMES_PER_SECOND, SAMPLE_RATE, Samples
from ced.training import acoustics
from ced.training.data import MAX_READ_SECONDS, Recording

T = TypeVar("T")
Voiced = NDArray[np.bool_]  # for each frame, whether someone speaks

_NOISE_SECONDS = 3
_PLAIN_SHARE = 0.35  # the share of examples that join whole recordings, and cut none into phrases
_MARGIN_FRAMES = 10  # how much of a recording's own silence is kept at each end
_BREAK_FRAMES = 6  # a shorter silence may be the closure of a consonant
_WORD_BREAK_SHARE = 0.25  # scales the cuts at word ends, which are about four times as frequent as silences
_REPEATED_FRAMES = 35  # the longest phrase that a speaker may say twice
_STEADY_RATIO = 1.5  # a recording whose level varies by less than this holds no speech
_FADE = np.linspace(0, 1, SAMPLE_RATE // 200, dtype=np.float32)
# Ranges of seconds between two turns: an overlap, a quick answer and a pause. They exclude the margins.
_GAPS = ((-0.7, -0.2), (-0.2, 0.3), (0.3, 1.0))


@dataclass(frozen=True)
class Example:
    samples: Samples
    voiced: Voiced
    language: str | None


@dataclass(frozen=True)
class _Phrase:
    samples: Samples
    voiced: Voiced


class ExampleSource:
    """Draws examples. It keeps no random state of its own, so a seed and a step number reproduce a batch."""

    def __init__(self, speech: Sequence[Recording], noise: Sequence[Recording] = ()) -> None:
        self._speech, self._noise = speech, noise
        self._weights = _balanced_weights(speech)
        self._languages = np.array([recording.language or "" for recording in speech])

    def draw(self, random: np.random.Generator, seconds: float) -> Example:
        """Returns `seconds` of audio. An example of pure noise, or of an unknown language, may be shorter."""
        if self._noise and random.random() < 0.03:
            noise = self._noise_of(_NOISE_SECONDS * SAMPLE_RATE, random)
            return Example(noise, np.zeros(_NOISE_SECONDS * FRAMES_PER_SECOND, bool), None)
        first = self._speech[random.choice(len(self._speech), p=self._weights)]
        samples, voiced = self._splice(first, round(seconds * FRAMES_PER_SECOND), random)
        gain_db = random.uniform(-35, 0) if random.random() < 0.15 else random.uniform(-8, 6)
        samples = (self._degrade(samples, random) * 10 ** (gain_db / 20)).clip(-1, 1).astype(np.float32)
        return Example(samples, voiced, first.language)

    def _splice(self, first: Recording, frames: int, random: np.random.Generator) -> tuple[Samples, Voiced]:
        """Up to three speakers take turns. Each says the phrases of a recording in their order."""
        break_share = 0 if random.random() < _PLAIN_SHARE else random.uniform(0.2, 1)
        # A speaker is the queue of phrases that they have yet to say. An empty one gets a new recording.
        speakers: list[deque[_Phrase]] = [deque() for _ in range(random.integers(1, 4) if break_share else 1)]
        speaker = speakers[0]
        speaker += _phrases(first, break_share, random)
        # Later recordings must have the first one's language. If that is unknown, all the weights are zero,
        # and the first recording stands alone.
        weights = self._weights * (self._languages == first.language)
        samples, voiced = np.zeros(frames * FRAME_SAMPLES, np.float32), np.zeros(frames, bool)
        # `start` is the frame of the next phrase, and `end` is where the speech so far ends.
        start = end = min(FRAMES_PER_SECOND // 3, frames // 2)
        while start < frames:
            phrase = speaker.popleft()
            if break_share and len(phrase.voiced) < _REPEATED_FRAMES and random.random() < 0.08:
                speaker.appendleft(phrase)  # the speaker will repeat it
            rest = samples[start * FRAME_SAMPLES :]
            rest[: len(phrase.samples)] += phrase.samples[: len(rest)]
            voiced[start:][: len(phrase.voiced)] |= phrase.voiced[: frames - start]
            end = max(end, start + len(phrase.voiced))
            following = pick(speakers, random) if weights.any() else speaker
            if following is speaker and speaker:  # the recording goes on, fluently or after a hesitation
                gap = random.choice([0, random.uniform(0, 0.4), random.uniform(0.4, 1.2)])
            else:
                gap = random.uniform(*_GAPS[random.choice(len(_GAPS), p=(0.2, 0.4, 0.4))])
            earliest = start + len(phrase.voiced) * 2 // 3 + 1  # an overlap covers at most the last third
            speaker, start = following, max(end + round(gap * FRAMES_PER_SECOND), earliest)
            if not speaker and start < frames:
                if not weights.any():
                    break
                recording = self._speech[random.choice(len(weights), p=weights / weights.sum())]
                speaker += _phrases(recording, break_share, random)
        end += FRAMES_PER_SECOND // 3
        return samples[: end * FRAME_SAMPLES], voiced[:end]

    def _degrade(self, samples: Samples, random: np.random.Generator) -> Samples:
        if random.random() < 0.8:  # a room is never silent between turns
            hiss = random.standard_normal(len(samples), np.float32)
            samples = acoustics.with_noise(samples, hiss, random.uniform(30, 60))
        if random.random() < 0.5:
            samples = acoustics.through_microphone(samples, random)
        if random.random() < 0.3:
            samples = acoustics.in_room(samples, random)
        if self._noise and random.random() < 0.3:
            noise = self._noise_of(len(samples), random)
            samples = acoustics.with_noise(samples, noise, random.uniform(8, 30))
        if random.random() < 0.15:
            samples = acoustics.over_telephone(samples)
        if random.random() < 0.1:
            samples = acoustics.through_gate(samples, random.uniform(22, 35))
        return samples

    def _noise_of(self, length: int, random: np.random.Generator) -> Samples:
        noise = pick(self._noise, random).read(random)
        return np.resize(np.roll(noise, random.integers(len(noise) + 1)), length)


def pick(choices: Sequence[T], random: np.random.Generator) -> T:
    return choices[int(random.integers(len(choices)))]


def runs(flags: Voiced) -> list[tuple[int, int]]:
    """The start and stop of each run of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _phrases(recording: Recording, break_share: float, random: np.random.Generator) -> list[_Phrase]:
    """The recording at a random speed, cut into phrases at `break_share` of its silences."""
    speed = random.uniform(0.85, 1.18) if random.random() < 0.6 else 1.0
    samples = acoustics.at_speed(recording.read(random), speed)
    if random.random() < 0.2:  # someone far from the microphone
        samples = samples * np.float32(10 ** (random.uniform(-24, -6) / 20))
    voiced = _voiced(samples)
    if not len(spoken := np.flatnonzero(voiced)):
        voiced = voiced[: _NOISE_SECONDS * FRAMES_PER_SECOND]
        return [_Phrase(samples[: len(voiced) * FRAME_SAMPLES], voiced)]
    first, last = max(spoken[0] - _MARGIN_FRAMES, 0), min(spoken[-1] + _MARGIN_FRAMES, len(voiced))
    if recording.word_ends and recording.seconds <= MAX_READ_SECONDS:
        breaks = [round(end / speed * FRAMES_PER_SECOND) for end in recording.word_ends[:-1]]
        break_share *= _WORD_BREAK_SHARE
    else:
        breaks = [(start + stop) // 2 for start, stop in runs(~voiced) if stop - start >= _BREAK_FRAMES]
    chosen = {frame for frame in breaks if spoken[0] < frame < spoken[-1] and random.random() < break_share}
    phrases = []
    for start, stop in pairwise([first, *sorted(chosen), last]):
        own = samples[start * FRAME_SAMPLES : stop * FRAME_SAMPLES].copy()
        own[: len(_FADE)] *= _FADE
        own[-len(_FADE) :] *= _FADE[::-1]
        phrases.append(_Phrase(own, voiced[start:stop]))
    # A recording starts with a sentence, but a stream's window often starts in the middle of one.
    skipped = random.integers(len(phrases)) if random.random() < 0.3 else 0
    return phrases[skipped:]


def _voiced(samples: Samples) -> Voiced:
    """Finds speech by its level. That is enough for clean audio, and far cheaper than the voice detector."""
    levels = acoustics.frame_levels(samples)
    floor, peak = np.percentile(levels, [10, 98])
    if peak <= _STEADY_RATIO * floor:  # silence, hiss or hum, for which Whisper would invent a word
        return np.zeros(len(levels), bool)
    return levels >= np.clip(3 * floor, 0.025 * peak, 0.12 * peak)


def _balanced_weights(speech: Sequence[Recording]) -> np.ndarray:
    """Each recording's chance of being drawn: its length, with a boost for rare languages and speakers."""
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
