"""The records that decoding is given and that it returns.

Text goes through three forms. `greedy` gives a `Hypothesis` of tokens. `commit.py` groups those into words
and punctuation, which are called pieces. The pieces that the commit rule accepts become `CommittedPiece`s.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ced.engine.batching import Job

T = TypeVar("T")
# A generator of the decoder stage that returns a `T`. It yields a list of requests and is sent their results.
# These are `TokenRequest`s, or a `ChunkRequest` when some audio must be encoded again.
Work = Job[Any, Any, T]

CERTAIN_VOICE = 0.975  # from this `voice_certainty` up, the voice detector is certain of speech
_LEAST_STEADINESS = 0.6  # words that the detector is certain of stay above this, but a cry does not
_DETECTOR_LAG_FRAMES = 6  # a word may begin this long before its first voiced frame


@dataclass(frozen=True)
class AudioContext:
    """What a decoder step knows of the window's audio, apart from its states."""

    frames: int  # how many frames have committed states. The edge is at their end
    chunk: int  # the stream's chunk size, in frames
    look_ahead: int  # how many frames past the edge the encoder saw at this step
    voiced: NDArray[np.bool_]  # whether each frame is speech to the voice detector, with the look-ahead's
    voice_certainty: float  # the highest probability that 0.1 s of this segment reached in the detector
    first_frame: int = 0  # where this segment starts. The frames before it belong to earlier segments
    is_at_pause: bool = False  # this is an early step, which came because the speaker has paused
    # The detector's median probability over this segment's voiced audio. A word holds the probability high,
    # whereas a noise only makes it peak.
    voice_steadiness: float = 1.0

    @classmethod
    def whole(cls, frames: int) -> "AudioContext":
        """Describes audio that was encoded at once, with no voice detector."""
        return cls(frames, frames, 0, np.ones(frames, bool), 1.0)

    @property
    def voiced_frames(self) -> int:
        """How many of this segment's committed frames are voiced."""
        return self.voiced_between(self.first_frame)

    @property
    def is_certain_speech(self) -> bool:
        """Whether the voice detector alone shows that this is speech."""
        return self.voice_certainty >= CERTAIN_VOICE and self.voice_steadiness >= _LEAST_STEADINESS

    @property
    def earliest_word_frame(self) -> int:
        """The earliest frame at which this segment's first word can start.

        Word times need this bound, because attention may rest on the silence after an earlier segment.
        """
        voiced = np.flatnonzero(self.voiced[self.first_frame :])
        silent = int(voiced[0]) - _DETECTOR_LAG_FRAMES if self.first_frame and len(voiced) else 0
        return self.first_frame + max(silent, 0)

    def until(self, frame: int) -> "AudioContext":
        return replace(self, frames=frame, voiced=self.voiced[:frame], is_at_pause=False)

    def voiced_between(self, start: int, stop: int | None = None) -> int:
        return int(self.voiced[max(start, 0) : self.frames if stop is None else stop].sum())


@dataclass(frozen=True)
class TokenStep:
    """The decoder's choice at one position of the text.

    The commit heads were fitted on these probabilities, so their meaning must not change.
    """

    token: int
    best_text_token: int  # the same, unless `token` is end-of-text. Then it is the best other token
    probability: float
    runner_up: float  # the probability of the best other token
    ending: float  # the probability of end-of-text
    continuing: float  # the total probability of the tokens that would lengthen the previous word
    attention: NDArray[np.float32]  # for each committed frame. The rest went to the silence memory
    peak: int


@dataclass(frozen=True)
class Hypothesis:
    """The decoder's guess at the tokens that follow the committed text."""

    steps: list[TokenStep]
    ending: TokenStep  # the choice at which decoding stopped, which is usually end-of-text
    # If biasing has forced the start of a key term that is not yet complete: the index of the forced step.
    unfinished_term: int | None = None

    @property
    def rows(self) -> list[TokenStep]:
        return [*self.steps, self.ending]

    @property
    def tokens(self) -> list[int]:
        return [step.token for step in self.steps]

    def draft(self, start: int) -> list[int]:
        """The next step's draft for speculative decoding, if the first `start` tokens are committed.

        The draft ends with a guess at one more token, which saves a pass if it is right.
        """
        return [*self.tokens[start:], self.ending.best_text_token]


@dataclass(frozen=True)
class CommittedPiece:
    text: str  # as it is written, with any space before it
    tokens: list[int]  # as they were decoded. Key terms and numerals change only the `text`
    first_frame: int
    last_frame: int
    confidence: float | None  # None for punctuation

    @property
    def is_word(self) -> bool:
        return self.confidence is not None


def tokens_and_frames(pieces: Sequence[CommittedPiece]) -> tuple[list[int], list[int]]:
    """Returns the pieces' tokens, and for each token the last frame of its piece."""
    tokens = [token for piece in pieces for token in piece.tokens]
    return tokens, [piece.last_frame for piece in pieces for _ in piece.tokens]


def shifted(pieces: Sequence[CommittedPiece], frames: int) -> list[CommittedPiece]:
    return [
        replace(piece, first_frame=piece.first_frame + frames, last_frame=piece.last_frame + frames)
        for piece in pieces
    ]
