"""Everything that live decoding shares between streams."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ced.decoding.commit.head import CommitPolicy
from ced.engine.eager import AlignmentHeads, TokenRequest, TokenResult
from ced.text.scripts import continues_word
from ced.text.tokenizer import Tokenizer
from ced.whisper.network import Network
from ced.whisper.silence import Silence

# The first bytes of letters in scripts with spaces, such as Devanagari and Hangul, which take several tokens.
_SPACED_LEAD_BYTES = {*range(0xC3, 0xE2), *range(0xEA, 0xEE)}

T = TypeVar("T")
# Decoding code yields the passes that it needs, so that a driver can batch those of many streams.
Passes = Generator[TokenRequest, TokenResult, T]


@dataclass(frozen=True)
class Recogniser:
    network: Network
    silence: Silence
    tokenizer: Tokenizer
    heads: AlignmentHeads
    policy: CommitPolicy

    @cached_property
    def text_bias(self) -> NDArray[np.float32]:
        """Added to the logits up to end-of-text, to rule out the suppressed tokens."""
        bias = np.zeros(self.tokenizer.end_of_text + 1, np.float32)
        bias[self.tokenizer.suppressed[self.tokenizer.suppressed < self.tokenizer.end_of_text]] = -np.inf
        return bias

    @cached_property
    def continuing(self) -> NDArray[np.float32]:
        """1 for each token that would lengthen the word before it."""
        pieces = map(self.tokenizer.token_bytes, range(self.tokenizer.end_of_text + 1))
        return np.array([_continues(piece) for piece in pieces], np.float32)


def _continues(piece: bytes) -> bool:
    if not piece or piece[:1] == b" ":
        return False
    text = piece.decode(errors="ignore")
    return continues_word("a", text) if text else piece[0] in _SPACED_LEAD_BYTES
