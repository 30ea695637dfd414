"""The numbers from which a pause is judged: what the decoder would write after the last word."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ced.decoding.commit.candidates import Proposal
from ced.decoding.greedy import Prefix
from ced.decoding.records import AudioContext
from ced.engine.batching import Passes
from ced.engine.protocol import TokenRequest, TokenResult
from ced.text.tokenizer import Tokenizer

_MARKS = (
    (".", "!", "。", '."', '!"'),
    ("?", '?"'),
    (",", "、", ";", ":", ',"', "،"),
    ("...", "-", "--", "…", "—", " --"),
)


@dataclass(frozen=True)
class LastWord:
    """The last one before a pause, whether or not it is committed."""

    prefix: Prefix  # up to its last token
    tokens: int
    frames: range
    probability: float
    words_before: int


def last_word(prefix: Prefix, proposal: Proposal) -> LastWord | None:
    """`prefix` is what the decoder had read before the `proposal`."""
    stop = proposal.words[-1].stop if proposal.words else 0
    proposed = proposal.take(stop, [candidate.probability for candidate in proposal.candidates])
    pieces = [*proposal.committed, *proposed]
    if not (words := [at for at, piece in enumerate(pieces) if piece.is_word]):
        return None
    word, marks = pieces[words[-1]], sum(len(piece.tokens) for piece in pieces[words[-1] + 1 :])
    tokens = [*prefix.tokens, *proposal.hypothesis.tokens[:stop]]
    return LastWord(
        replace(prefix, tokens=tokens[: len(tokens) - marks]),
        len(word.tokens),
        range(word.first_frame, word.last_frame + 1),
        word.confidence or 0.0,
        len(words) - 1,
    )


def turn_features(tokenizer: Tokenizer, word: LastWord, heard: AudioContext) -> Passes[NDArray[np.float32]]:
    prefix = word.prefix
    [result] = yield [
        TokenRequest(
            prefix.text, prefix.audio, heard.frames, prefix.tokens[-1:], len(prefix) - 1, 1, prefix.skipped
        )
    ]
    features = [
        *_follower_odds(tokenizer, result),
        math.log(1 + prefix.tokens[-word.tokens]),  # tokens are numbered by frequency
        min(word.tokens, 4),
        math.log(1 + len(word.frames)),
        math.log(max(word.probability, 1e-3)),
        math.log(1 + min(word.words_before, 12)),
        math.log(3 + min(heard.frames - word.frames[-1], 100)),
    ]
    return np.array(features, np.float32)


def _follower_odds(tokenizer: Tokenizer, result: TokenResult) -> list[float]:
    """Log-probabilities: of each kind of mark, of end-of-text, of more text, and of the best token."""
    text = result.logits[0, : tokenizer.end_of_text + 1]
    weights = np.exp((text - text.max()).clip(min=-30))
    shares = [weights[tokens].sum() for tokens in (*_mark_tokens(tokenizer), [-1])]
    total = weights.sum() + math.exp(result.unscored_logit(0) - text.max())
    return [math.log(max(share / total, 1e-5)) for share in (*shares, total - sum(shares), 1.0)]


@lru_cache(maxsize=4)
def _mark_tokens(tokenizer: Tokenizer) -> list[list[int]]:
    return [[own[0] for own in map(tokenizer.encode, marks) if len(own) == 1] for marks in _MARKS]
