"""The interface of an engine, which runs the network for many streams at once.

A stream has three caches of keys and values, one for each kind of attention. A step uses them like this:

    [states] = engine.encode([ChunkRequest(encoder_cache, mel, start, commit, stop)])
    engine.commit(states, audio_cache, start)
    [result] = engine.decode([TokenRequest(text_cache, audio_cache, commit, tokens, position)])

`encode` and `commit` are separate so that the encoder can run ahead of the decoder, while the decoder still
sees no later audio.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ced.audio.mel import Mel
from ced.whisper.dimensions import Dimensions

# Only the engine that made these may look inside them. The exception is `States.hidden`, for training.
Cache = Any
States = Any


@dataclass(frozen=True)
class ChunkRequest:
    """Asks to encode frames `start` to `stop`: a chunk that ends at `commit`, and then its look-ahead."""

    cache: Cache  # from `encoder_cache`. With None, the frames see only each other, as in stock Whisper
    mel: Mel  # the features of the segment so far
    start: int
    commit: int
    stop: int

    def columns(self) -> NDArray[np.float32]:
        """Returns the log-mel columns that the convolutions read for these frames: [2 * frames + 3, mels].

        Columns before the start of the segment or after its end are zeros.
        """
        first = 2 * self.start - 2
        available = self.mel[:, max(first, 0) : 2 * self.stop + 1].T
        columns = np.zeros((2 * self.stop + 1 - first, len(self.mel)), np.float32)
        columns[max(-first, 0) :][: len(available)] = available
        return columns


@dataclass(frozen=True)
class TokenRequest:
    """Asks for one decoder pass over `tokens`, whose keys and values go into `text` from `position` on."""

    text: Cache  # from `text_cache`. It must already hold the tokens before `position`
    audio: Cache  # from `audio_cache`
    frames: int  # cross-attention sees this many frames of `audio`
    tokens: Sequence[int]
    position: int
    scored_rows: int = 1  # how many of the last tokens get logits and attention in the result
    skipped: range = range(0)  # frames to hide from cross-attention, although they are committed
    wanted: NDArray[np.int32] | None = None  # tokens whose logits are needed, however unlikely they are


@dataclass(frozen=True)
class TokenResult:
    """The result of a decoder pass. The caller may modify its arrays.

    An engine with a shortlist does not score unlikely text tokens, unless they were `wanted`. Their logits
    are minus infinity.
    """

    logits: NDArray[np.float32]  # [scored_rows, vocabulary]
    attention: NDArray[np.float32]  # [scored_rows, frames]: the mean of the alignment heads
    unscored: Sequence[float] = ()  # `unscored_logit` for each row, or empty if every token was scored

    def unscored_logit(self, row: int) -> float:
        """Estimates one logit for all the unscored tokens together, so that a softmax can include them."""
        return self.unscored[row] if self.unscored else -math.inf


class Engine(Protocol):
    """An engine holds the weights. All the state of a stream is in that stream's caches.

    A request says at which positions of its caches it writes, so running it twice does no harm. Its result
    does not depend on the other requests in its batch, apart from the rounding of floats.
    """

    dimensions: Dimensions

    def encoder_cache(self, frames: int) -> Cache:
        """Makes a cache for the encoder's self-attention, which also sees any silence memory."""

    def audio_cache(self, frames: int) -> Cache:
        """Makes a cache for the decoder's cross-attention, which also sees any silence memory."""

    def text_cache(self, positions: int) -> Cache:
        """Makes a cache for the decoder's self-attention."""

    def copy_text(self, source: Cache, target: Cache, positions: int) -> None:
        """Copies the first `positions` of a text cache, for when a beam search forks."""

    def encode(self, requests: Sequence[ChunkRequest]) -> list[States]:
        """Returns the states of each request's chunk. Requests that share a cache run in order."""

    def commit(self, states: States, audio: Cache, start: int) -> None:
        """Stores the cross-attention keys and values of these states in `audio`, from frame `start` on."""

    def decode(self, requests: Sequence[TokenRequest]) -> list[TokenResult]:
        """Runs one decoder pass for each request."""
