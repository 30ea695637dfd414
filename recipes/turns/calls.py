"""Splices calls of at least ten turns, as a voice agent hears them. The same clips give the same calls."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from text_to_num import alpha2digit

from ced.audio.units import SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.training.acoustics import over_telephone

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
TURNS = 10
_VALUES = {word: str(value) for value, word in enumerate(DIGITS)} | {"oh": "0"}
# The silence while the agent would speak. The range includes pauses that drop the context and pauses that
# keep it.
_AGENT_SECONDS = (2.6, 5.0)
_DIGIT_GAP_SECONDS, _GROUP_GAP_SECONDS = (0.03, 0.2), (0.3, 0.8)
_GROUPINGS = ((3, 4), (3, 3, 4))
_LEVEL, _HISS = 0.05, 0.0003
_HOP = SAMPLE_RATE // 100
_LOUD = 0.05  # a hop is loud if it has this share of the loudest hop's level
_MARGIN_HOPS = 10
# A digit that is cut from a sentence must last this long, and each digit gets at most this many takes.
_SLOW_WORD_SECONDS, _TAKES = 0.3, 8


@dataclass(frozen=True)
class Utterance:
    samples: Samples
    kind: str
    text: str  # as `numerals` should write it, for all kinds but "other"
    source: str


@dataclass(frozen=True)
class Turn:
    said: Utterance
    start: float
    end: float  # where its sound ends


@dataclass(frozen=True)
class Call:
    samples: Samples
    turns: list[Turn]


def an4_calls(clips: Sequence[Clip], others: float, random: Generator) -> Iterator[Call]:
    """Calls from all of AN4's short answers and phone numbers, and the share `others` of its other clips."""
    said = [_utterance(clip) for clip in sorted(clips, key=lambda clip: clip.speaker or "")]
    said = [each for each in said if each.kind in ("answer", "phone") or random.random() < others]
    for index, places in enumerate(np.array_split(np.arange(len(said)), len(said) // TURNS)):
        yield _call([said[at] for at in random.permutation(places)], index % 2 == 1, random)


def digit_calls(
    clips: Sequence[Clip], answers: Sequence[Clip], count: int, random: Generator
) -> Iterator[Call]:
    """Each call has four phone numbers spliced from digits, four single digits, and two of yes or no."""
    voices = _digit_voices(clips)
    replies = [_utterance(clip) for clip in answers if clip.text in ("yes", "no")]
    for index in range(count):
        takes = voices[index % len(voices)]
        said = [_spliced_number(takes, _GROUPINGS[at % 2], random) for at in range(4)]
        said += [takes[at] for at in random.choice(len(takes), 4, replace=False)]
        said += [replies[at] for at in random.choice(len(replies), 2)]
        yield _call([said[at] for at in random.permutation(len(said))], True, random)


def _utterance(clip: Clip) -> Utterance:
    words, samples = (clip.text or "").split(), clip.read(SAMPLE_RATE)[0]
    if len(words) in (7, 10) and all(word in _VALUES for word in words):
        kind, text = "phone", "".join(_VALUES[word] for word in words)
    elif len(words) > 2 and all(len(word) == 1 for word in words):
        kind, text = "letters", "".join(words)
    elif len(words) == 1:
        kind, text = "answer", alpha2digit(words[0], "en", 0)
    else:
        kind, text = "other", " ".join(words)
    loud = _loud_hops(samples)
    samples = samples[max(loud[0] - _MARGIN_HOPS, 0) * _HOP : (loud[-1] + _MARGIN_HOPS) * _HOP]
    return Utterance(samples * (_LEVEL / samples.std()), kind, text, clip.audio.stem)


def _digit_voices(clips: Sequence[Clip]) -> list[list[Utterance]]:
    """Each speaker's clips of one digit. Without any, digits are cut from sentences and pooled."""
    voices = defaultdict(list)
    for clip in clips:
        if clip.text in DIGITS:
            voices[clip.speaker].append(_digit(clip, clip.text, clip.read(SAMPLE_RATE)[0]))
    if voices:
        return list(voices.values())
    places = defaultdict(list)
    for clip in clips:
        for word in clip.words:
            if word.text.lower() in DIGITS and word.end - word.start >= _SLOW_WORD_SECONDS:
                span = slice(round(word.start * SAMPLE_RATE), round(word.end * SAMPLE_RATE))
                places[word.text.lower()].append((clip, span))
    cut = [(name, clip, span) for name, own in places.items() for clip, span in own[:_TAKES]]
    return [[_digit(clip, name, clip.read(SAMPLE_RATE)[0][span]) for name, clip, span in cut]]


def _digit(clip: Clip, name: str, samples: Samples) -> Utterance:
    return Utterance(samples * (_LEVEL / samples.std()), "digit", _VALUES[name], clip.audio.stem)


def _spliced_number(takes: Sequence[Utterance], grouping: Sequence[int], random: Generator) -> Utterance:
    digits = [takes[at] for at in random.choice(len(takes), sum(grouping), replace=False)]
    parts = []
    for count, digit in enumerate(digits, 1):
        gap = random.uniform(*_GROUP_GAP_SECONDS if count in np.cumsum(grouping) else _DIGIT_GAP_SECONDS)
        parts += [digit.samples, np.zeros(round(gap * SAMPLE_RATE), np.float32)]
    text = "".join(digit.text for digit in digits)
    return Utterance(np.concatenate(parts[:-1]), "spliced phone", text, digits[0].source)


def _call(said: Sequence[Utterance], is_narrow: bool, random: Generator) -> Call:
    parts, turns = [np.zeros(SAMPLE_RATE, np.float32)], []
    for each in said:
        start = sum(map(len, parts)) / SAMPLE_RATE
        turns.append(Turn(each, start, start + (_loud_hops(each.samples)[-1] + 1) * _HOP / SAMPLE_RATE))
        parts += [each.samples, np.zeros(round(random.uniform(*_AGENT_SECONDS) * SAMPLE_RATE), np.float32)]
    samples = np.concatenate(parts)
    samples += _HISS * random.standard_normal(len(samples), dtype=np.float32)
    return Call(over_telephone(samples) if is_narrow else samples, turns)


def _loud_hops(samples: Samples) -> np.ndarray:
    levels = samples[: len(samples) // _HOP * _HOP].reshape(-1, _HOP).std(1)
    floor = np.percentile(levels, 5) if len(levels) > 60 else 0.0  # a trimmed word has no background
    return np.flatnonzero(levels >= max(_LOUD * levels.max(), min(3 * floor, 0.3 * levels.max())))
