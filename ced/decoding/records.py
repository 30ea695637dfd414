"""The records that pass from decoding to the commit policy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Heard:
    """What a step knows of its segment's audio."""

    frames: int  # committed; the last of them is the edge
    chunk: int
    look_ahead: int
    voiced: NDArray[np.bool_]  # for each committed frame, and each of the look-ahead
    voice_certainty: float  # the voice detector's, that the segment holds speech

    def voiced_between(self, start: int, stop: int | None = None) -> int:
        return int(self.voiced[max(start, 0) : self.frames if stop is None else stop].sum())


@dataclass(frozen=True)
class Guess:
    """One decoder row's choice."""

    token: int
    best_text_token: int  # the choice if end-of-text were ruled out
    probability: float
    runner_up: float
    ending: float  # the probability of end-of-text
    continuing: float  # the probability of lengthening the word before
    attention: NDArray[np.float32]  # over committed frames; the rest went to the silence memory
    peak: int


@dataclass(frozen=True)
class Candidate:
    """A word that could be committed, if all before it are."""

    text: str
    guesses: list[Guess]
    follower: Guess  # the row after the word
    first_frame: int
    last_frame: int
    words_before: int  # in the segment
    words_after: int
    steps_unchanged: int
    earlier_probability: float  # of the same word in the step before, else 0

    @property
    def probability(self) -> float:
        return float(np.prod([guess.probability for guess in self.guesses]))
