"""Which tokens may come next in a transcript with timestamps.

Such a transcript is a run of phrases, each `<start> text <end>`. A last `<start>` with nothing behind it says
that a phrase begins there and runs past the window.
"""

from dataclasses import dataclass

import numpy as np

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.filters import Logits, Row
from ced.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class TimestampPairs:
    """Timestamps rise, and stand at both ends of each phrase."""

    tokenizer: Tokenizer
    latest_first_frame: int = FRAMES_PER_SECOND  # left free, the model sometimes jumps over the opening words

    def __call__(self, logits: Logits, row: Row) -> None:
        zero, end_of_text = self.tokenizer.first_timestamp, self.tokenizer.end_of_text
        logits[end_of_text + 1 : zero] = -np.inf
        timestamps = [token for token in row.tokens if token >= zero]
        if not row.tokens:
            logits[:zero] = logits[zero + self.latest_first_frame + 1 :] = -np.inf
        elif row.tokens[-1] < zero:  # inside a phrase, which must last at least a frame
            logits[zero : timestamps[-1] + 1] = -np.inf
        elif len(timestamps) % 2:  # a phrase has just opened
            logits[zero:] = -np.inf
        else:  # a phrase has just closed
            logits[:end_of_text] = logits[zero : timestamps[-1]] = -np.inf


@dataclass(frozen=True)
class TimestampsAsOne:
    """The chance of a timestamp is spread over neighbouring frames, so they compete with text together."""

    first_timestamp: int

    def __call__(self, logits: Logits, row: Row) -> None:
        text, timestamps = np.split(logits, [self.first_timestamp])
        if np.logaddexp.reduce(timestamps, dtype=np.float64) > text.max():
            text[:] = -np.inf


@dataclass(frozen=True)
class Sample:
    """With Gumbel noise added, the best token is a draw from the distribution at this temperature."""

    temperature: float
    random: np.random.Generator

    def __call__(self, logits: Logits, row: Row) -> None:
        logits += self.temperature * self.random.gumbel(size=len(logits))
