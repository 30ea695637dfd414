"""The test cases: scenes with pauses, each of which is known to end a turn or not."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from scenes import LAST_PAUSE_SECONDS, Scene, with_pauses

from ced.audio.units import SAMPLE_RATE
from ced.data.clips import Clip

PAUSE_SECONDS = 0.8
_REAL_PAUSE_SECONDS = (0.3, 2.0)
_CONTEXT_SECONDS = 10


@dataclass(frozen=True)
class Pause:
    start: float  # the end of the last word
    stop: float
    ends_turn: bool


Case = tuple[Scene, list[Pause]]


def sentence_cases(clip: Clip, random: np.random.Generator) -> Iterator[Case]:
    """The sentence with a pause inserted between two random words, and a long pause at its true end."""
    if len(clip.words) < 2:
        return
    samples = clip.read(SAMPLE_RATE)[0]
    at = random.integers(len(clip.words) - 1)
    before, after = clip.words[at : at + 2]
    added = max(PAUSE_SECONDS - (after.start - before.end), 0.01)
    pauses = [((before.end + after.start) / 2, added), (len(samples) / SAMPLE_RATE, LAST_PAUSE_SECONDS)]
    scene = with_pauses(Scene(samples, [], clip.language), pauses, room_tone=random.random() < 0.5)
    end = clip.words[-1].end + added
    yield scene, [Pause(before.end, after.start + added, False), Pause(end, end + LAST_PAUSE_SECONDS, True)]


def meeting_cases(clip: Clip) -> Iterator[Case]:
    """The real silences of a meeting. A silence ends a turn if a different speaker follows it.

    After such an end, background noise replaces the next speaker, as if an agent were due to answer.
    """
    samples = clip.read(SAMPLE_RATE)[0]
    words = sorted(_spoken_by(clip))
    latest = accumulate(words, lambda last, word: max(last, word, key=lambda each: each[1]))
    pauses = []
    for (_, end, speaker), (start, _, following) in zip(latest, words[1:], strict=False):
        if start - end < _REAL_PAUSE_SECONDS[0]:
            continue
        if speaker != following:
            first = max(end - _CONTEXT_SECONDS, 0)
            heard = samples[round(first * SAMPLE_RATE) : round((end + 0.2) * SAMPLE_RATE)]
            last = [(len(heard) / SAMPLE_RATE, LAST_PAUSE_SECONDS)]
            scene = with_pauses(Scene(heard, [], clip.language), last, room_tone=True)
            yield scene, [Pause(end - first, end - first + LAST_PAUSE_SECONDS, True)]
        elif start - end <= _REAL_PAUSE_SECONDS[1]:
            pauses.append(Pause(end, start, False))
    if pauses:
        yield Scene(samples, [], clip.language), pauses


def _spoken_by(clip: Clip) -> Iterator[tuple[float, float, str]]:
    """Each word's start, end and speaker. A clip lists its words in the order of its turns."""
    words = iter(clip.words)
    for turn in clip.extra["turns"] if clip.words else ():
        for _, word in zip(turn["text"].split(), words, strict=False):
            yield word.start, word.end, turn["speaker"]
