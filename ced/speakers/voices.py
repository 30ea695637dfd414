"""What a stream remembers of its speakers, so that a speaker's number keeps its meaning.

The latest embeddings are clustered afresh at every step, so that an early mistake does not last. Each
embedding then votes for the number that it had, which gives the new clusters their numbers. Older embeddings
are averaged into one for each number.

A live stream adds one window of audio at a time, with `assign`. A finished recording adds many pieces at
once, with `assign_together`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ced.speakers.clustering import cluster
from ced.speakers.separation import (
    SAME,
    SEED_SECONDS,
    USUAL_NOISE,
    Floats,
    Vector,
    merged,
    noise_about,
    point,
    separations,
    voices_of,
)

RECENT_WINDOWS = 32  # how many embeddings are kept one by one
_OVERLAP_SECONDS = 0.25  # the most audio that two kept windows may share
_STAYING = 0.1  # within a phrase, the previous word's speaker counts as this much nearer
# A voice gets a number once it has this much speech, and is this far from every numbered voice. With little
# speech it must be further still, by the last figure divided by its seconds.
_PROOF_SECONDS, _PROOF_SEPARATION, _PROOF_DOUBT = 0.8, 0.55, 0.7
_EARLIER_CHANGE_COST = 0.5  # remembered embeddings are not neighbours, so any may be of another speaker
# Two embeddings are of the same audio if their squared distance is below this share of the usual one within a
# voice. The same audio gives about 0.1, and other speech 0.9.
_REPEAT = 0.5


@dataclass(eq=False)
class Embedding:
    """The embedding of one stretch of speech, or the mean of many."""

    point: Floats  # scaled by `separation.point`
    seconds: float
    number: int | None = None  # its speaker, if its voice has a number
    is_restored: bool = False  # it comes from an earlier stream


@dataclass
class Voices:
    most: int  # the setting `max_speakers`
    settled: dict[int, Embedding] = field(default_factory=dict)  # the mean of each number's older speech
    recent: list[Embedding] = field(default_factory=list)
    # How much of the latest window's speech is in no earlier one of `recent`. 0 if that window was not kept.
    fresh_seconds: float = 0.0
    noise: float = USUAL_NOISE
    numbers_given: int = 0
    speaker: int = 0  # the number of the one who spoke last

    def assign(self, vector: Vector, seconds: float, new_seconds: float, opens_phrase: bool) -> int:
        """Returns the speaker of a window with `seconds` of speech. `new_seconds` were in no earlier one."""
        window = Embedding(point(vector, seconds), seconds)
        is_kept = self._keep(window, new_seconds)
        if not self.recent:
            return self.speaker
        voice_of, means, totals = self._cluster()
        numbers = _numbers(voice_of)

        def from_numbered(mean: Floats, seconds: float) -> Floats:
            apart = separations(mean[None], np.array([seconds]), means, totals, self.noise)
            return apart[0, list(numbers)]

        if is_kept:
            voice = voice_of[window]
            apart = from_numbered(means[voice], totals[voice]) - _PROOF_DOUBT / totals[voice]
            is_proven = totals[voice] >= _PROOF_SECONDS and (apart >= _PROOF_SEPARATION).all()
            if voice not in numbers and (is_proven or not numbers):
                self._give_number(voice, voice_of, numbers)
            window.number = numbers.get(voice, window.number)
        if known := list(numbers.values()):
            staying = [_STAYING * (number == self.speaker and not opens_phrase) for number in known]
            self.speaker = known[(from_numbered(window.point, seconds) - staying).argmin()]
        if len(self.recent) > RECENT_WINDOWS:
            self._settle(oldest := self.recent.pop(0), numbers.get(voice_of[oldest]))
        return self.speaker

    def assign_together(self, pieces: Sequence[Embedding], change_costs: Sequence[float]) -> list[int]:
        """Returns the speakers of consecutive pieces, which are clustered with all that is remembered.

        A piece of 0 seconds has no embedding. A `number` that a piece already has is a vote for that number.
        """
        if not any(piece.seconds for piece in pieces):
            return [self.speaker] * len(pieces)
        for piece in pieces:
            self._drop_repeated(piece)
        held = [*self.settled.values(), *self.recent, *pieces]
        points = np.zeros((len(held), max(len(piece.point) for piece in pieces)), np.float32)
        for row, each in zip(points, held, strict=True):
            row[: len(each.point)] = each.point
        seconds = np.array([each.seconds for each in held], np.float32)
        costs = np.append(np.full(len(held) - len(pieces), _EARLIER_CHANGE_COST), change_costs)
        labels = cluster(points, seconds, costs, self.most)
        self.noise = noise_about(points, seconds, *voices_of(points, seconds, labels)[:2])

        voice_of = dict(zip(held, labels.tolist(), strict=True))
        numbers = _numbers(voice_of)
        for piece in pieces:
            if voice_of[piece] not in numbers:
                self._give_number(voice_of[piece], voice_of, numbers)
        for each in [*self.recent, *pieces]:
            each.number = numbers.get(voice_of[each], each.number)
        for piece in pieces:
            self._remember(piece)
        self.speaker = numbers[voice_of[pieces[-1]]]
        return [numbers[voice_of[piece]] for piece in pieces]

    def _remember(self, piece: Embedding) -> None:
        """Adds a piece to `recent`. A short piece is added only if its speaker has said nothing else."""
        is_known = piece.number in self.settled or any(each.number == piece.number for each in self.recent)
        if piece.seconds >= SEED_SECONDS or (piece.seconds and not is_known):
            self.recent.append(Embedding(piece.point.astype(np.float32), piece.seconds, piece.number))
        if len(self.recent) > RECENT_WINDOWS:
            self._settle(oldest := self.recent.pop(0), oldest.number)

    def _keep(self, window: Embedding, new_seconds: float) -> bool:
        """Adds a window to `recent` unless it is too short, and returns whether it did.

        Windows overlap, but speech must count only once. So this window replaces the previous one, if it
        covers the speech that was new in that one.
        """
        if window.seconds < SEED_SECONDS:
            self.fresh_seconds = 0.0
            return False
        goes_on = self.fresh_seconds > 0 and new_seconds < window.seconds
        if goes_on and self.fresh_seconds + new_seconds <= window.seconds + _OVERLAP_SECONDS:
            window.number = self.recent.pop().number
            self.fresh_seconds += new_seconds
        else:
            self.fresh_seconds = new_seconds
        self._drop_repeated(window)
        self.recent.append(window)
        return True

    def _drop_repeated(self, new: Embedding) -> None:
        """Drops any restored embedding of the same audio, which a client sends again after reconnecting.

        Two nearly equal embeddings would make the noise seem small, and every phrase seem a new speaker.
        """
        for old in [each for each in self.recent if each.is_restored and new.seconds]:
            usual = self.noise * (1 / old.seconds + 1 / new.seconds)
            if np.square(old.point - new.point).sum() < _REPEAT * usual:
                self.recent.remove(old)
                new.number = old.number if new.number is None else new.number

    def _cluster(self) -> tuple[dict[Embedding, int], Floats, Floats]:
        """Returns the voice of each embedding, and each voice's mean and seconds."""
        held = [*self.settled.values(), *self.recent]
        points, seconds = np.stack([each.point for each in held]), np.array([each.seconds for each in held])
        labels, means, totals = voices_of(points, seconds, merged(points, seconds, self.noise, SAME))
        self.noise = noise_about(points, seconds, labels, means)
        return dict(zip(held, labels.tolist(), strict=True)), means, totals

    def _give_number(self, voice: int, voice_of: dict[Embedding, int], numbers: dict[int, int]) -> None:
        if self.numbers_given < self.most:
            numbers[voice], self.numbers_given = self.numbers_given, self.numbers_given + 1
        elif free := set(range(self.most)) - set(numbers.values()):
            # Every number has been given, but one is free again, since its voice has merged with another.
            numbers[voice] = min(free)
            self.settled.pop(numbers[voice], None)
        for each in self.recent:
            if voice_of[each] == voice:
                each.number = numbers.get(voice)

    def _settle(self, window: Embedding, number: int | None) -> None:
        """Adds a window that has left `recent` to its speaker's mean."""
        if number is not None:
            own = self.settled.setdefault(number, Embedding(window.point, 0.0, number))
            own.seconds += window.seconds
            own.point = own.point + (window.point - own.point) * np.float32(window.seconds / own.seconds)


def _numbers(voice_of: dict[Embedding, int]) -> dict[int, int]:
    """Maps voices to numbers. Each number goes to the voice that has the most speech with that number."""
    votes: defaultdict[tuple[int, int], float] = defaultdict(float)
    for each, voice in voice_of.items():
        if each.number is not None:
            votes[voice, each.number] += each.seconds
    numbers: dict[int, int] = {}
    for voice, number in sorted(votes, key=votes.__getitem__, reverse=True):
        if voice not in numbers and number not in numbers.values():
            numbers[voice] = number
    return numbers
