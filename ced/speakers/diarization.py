"""Gives each word of a finished recording a speaker, using all the speech in that recording.

The words are cut into pieces that most likely have one speaker each, and are long enough to tell a voice by.
Each piece gets an embedding, and then all the embeddings are clustered together.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ced.audio.units import FRAMES_PER_SECOND, SAMPLE_RATE, Samples
from ced.events import Commit, Word
from ced.speakers.labeller import Sound
from ced.speakers.separation import LEAST_SECONDS, Vector, point
from ced.speakers.voices import Embedding, Voices
from ced.text.scripts import end_of, ends_sentence, is_ending
from ced.text.transcript import find_words

_LONGEST_SECONDS = 2.0
_MARGIN_SECONDS = 0.15  # a word's times may be wrong by this much
_PAUSE_SECONDS = 0.2
_LOOSE_GAP_SECONDS = 0.25  # the gap that word times may show where there is no pause
_SECONDS_PER_BYTE = 0.11  # how long slow speech takes for each UTF-8 byte of its text, in any script
_COMMAS = frozenset(",;:-–—，、；：،")
# The cost of a change of speaker before a word, as minus the logarithm of its odds.
_IN_PHRASE, _AT_COMMA, _AT_SENTENCE = 6.0, 4.5, 2.0
_PAUSE_WORTH = 2.0  # taken off that cost for each `_PAUSE_SECONDS`, at most twice
_LEAST_COST = 0.5
_CUT_COST = 4.0  # a new piece starts wherever a change costs no more than this
_OFF_CENTRE_COST = 6  # times a cut's distance from the phrase's middle, as a share of the phrase's length


@dataclass(frozen=True)
class _Piece:
    """A run of words that most likely has one speaker, and gets one embedding."""

    start: float
    stop: float
    words: int
    change_cost: float  # of a new speaker at its start
    # It counts as no more speech than this, since a drawn-out or repeated word shows few of a voice's sounds.
    most_seconds: float


@dataclass(frozen=True)
class _Gap:
    time: float
    change_cost: float


class _PieceCutter:
    """Cuts the commits into pieces, at the gaps where a change of speaker is likeliest."""

    def __init__(self) -> None:
        self._tail = "."  # the last characters of the text so far
        self._last: Word | None = None

    def cut(self, commits: Sequence[Commit], sound: Sound) -> Iterator[_Piece]:
        placed, rest = find_words(commits)
        words, gaps = [word for _, word in placed], []
        for between, word in placed:
            gaps.append(self._gap(between, word, sound))
            self._tail, self._last = word.text, word
        self._tail = end_of(self._tail + rest)
        if not words:
            return
        gaps.append(_Gap(math.inf, 0))
        opens = [0, *(at for at in range(1, len(gaps)) if gaps[at].change_cost <= _CUT_COST)]
        for phrase in pairwise(opens):
            for first, stop in _halved(words, gaps, *phrase):
                distinct_words = "".join({word.text.lower() for word in words[first:stop]})
                yield _Piece(
                    max(words[first].start - _MARGIN_SECONDS, gaps[first].time),
                    min(words[stop - 1].end + _MARGIN_SECONDS, gaps[stop].time),
                    stop - first,
                    gaps[first].change_cost,
                    _SECONDS_PER_BYTE * len(distinct_words.encode()),
                )

    def _gap(self, between: str | None, word: Word, sound: Sound) -> _Gap:
        """The gap before this word. `between` is the text since the last word."""
        time, pause = -math.inf, 2 * _PAUSE_SECONDS
        if last := self._last:
            first, stop = (sound.frame((each.start + each.end) / 2) for each in (last, word))
            quiet = np.flatnonzero(~sound.voiced[first:stop])
            pause = max(len(quiet) / FRAMES_PER_SECOND, word.start - last.end - _LOOSE_GAP_SECONDS)
            time = (last.end + word.start) / 2
            if len(quiet):
                time = sound.start + (first + int(quiet[len(quiet) // 2])) / FRAMES_PER_SECOND
        if between is not None and is_ending(self._tail, between, word.text):
            return _Gap(time, math.inf)  # this is the rest of the last word, so it has the same speaker
        before = (self._tail + (between or "")).rstrip()
        cost = _AT_COMMA if before[-1:] in _COMMAS else _IN_PHRASE
        cost = _AT_SENTENCE if ends_sentence(before, word.text) else cost
        return _Gap(time, max(cost - _PAUSE_WORTH * min(pause / _PAUSE_SECONDS, 2), _LEAST_COST))


def _halved(words: Sequence[Word], gaps: Sequence[_Gap], first: int, stop: int) -> Iterator[tuple[int, int]]:
    """Halves a phrase until its parts are short, at the gaps near the middle where a change costs least."""
    start, end = words[first].start, words[stop - 1].end
    costs = {
        at: gaps[at].change_cost + _OFF_CENTRE_COST * abs((gaps[at].time - start) / (end - start) - 0.5)
        for at in range(first + 1, stop)
        if end - start > _LONGEST_SECONDS and math.isfinite(gaps[at].change_cost)
    }
    if not costs:
        yield first, stop
        return
    middle = min(costs, key=costs.__getitem__)
    yield from _halved(words, gaps, first, middle)
    yield from _halved(words, gaps, middle, stop)


class Diarizer:
    """Keeps a recording's commits and an embedding of each piece, but none of its audio."""

    def __init__(self, embed: Callable[[Samples], Vector], voices: Voices) -> None:
        """`voices` are those that are known before this recording, if any."""
        self._embed, self._cutter = embed, _PieceCutter()
        self._earlier, self.voices = voices, deepcopy(voices)  # `finish` starts again from the earlier ones
        self._commits: list[Commit] = []
        self._pieces: list[tuple[_Piece, Embedding]] = []
        self._commits_labelled = self._pieces_labelled = 0

    def hear(self, commits: Sequence[Commit], sound: Sound) -> None:
        """Takes the next commits, with a stretch of the recording that covers their words."""
        self._commits += commits
        for piece in self._cutter.cut(commits, sound):
            speech, embedding = sound.speech(piece.start, piece.stop), Embedding(np.zeros(0), 0.0)
            if (seconds := len(speech) / SAMPLE_RATE) >= LEAST_SECONDS and self.voices.most > 1:
                seconds = max(min(seconds, piece.most_seconds), LEAST_SECONDS)
                embedding = Embedding(point(self._embed(speech), seconds).astype(np.float16), seconds)
            self._pieces.append((piece, embedding))

    def label_latest(self) -> list[Commit]:
        """Returns the commits since the last call, with the best speakers that are known so far."""
        commits, pieces = self._commits[self._commits_labelled :], self._pieces[self._pieces_labelled :]
        self._commits_labelled, self._pieces_labelled = len(self._commits), len(self._pieces)
        numbers = self.voices.assign_together(
            [embedding for _, embedding in pieces], [piece.change_cost for piece, _ in pieces]
        )
        speakers = (
            number for (piece, _), number in zip(pieces, numbers, strict=True) for _ in range(piece.words)
        )
        return [
            replace(commit, words=tuple(replace(word, speaker=next(speakers)) for word in commit.words))
            for commit in commits
        ]

    def finish(self) -> list[Commit]:
        """Returns every commit, with speakers from one clustering of the whole recording.

        A speaker who already has a number keeps it. The others are numbered in the order that they speak.
        """
        self.voices = replace(self._earlier, numbers_given=self.voices.numbers_given)
        self._commits_labelled = self._pieces_labelled = 0
        return self.label_latest()
