"""A hypothesis as words that could be committed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ced.decoding.records import AudioContext, CommittedPiece, Hypothesis, TokenStep
from ced.decoding.timing import token_spans
from ced.decoding.wording import PLAIN, Wording
from ced.text.scripts import continues_word, spaced_after
from ced.text.tokenizer import Tokenizer
from ced.text.words import Piece, split_pieces

_CONTEXT_PIECES = 4
_OVERLAP_FRAMES = 4  # a word may begin this far inside the committed one before it


@dataclass(frozen=True)
class Candidate:
    """A word that could be committed, if all before it are."""

    text: str
    steps: list[TokenStep]
    follower: TokenStep  # the row after the word
    first_frame: int
    last_frame: int
    words_before: int  # in the segment
    words_after: int
    steps_unchanged: int
    earlier_probability: float  # of the same word in the step before, else 0

    @property
    def probability(self) -> float:
        return float(np.prod([step.probability for step in self.steps]))


class CommitPolicy(Protocol):
    def settle(
        self, words: Sequence[Candidate], heard: AudioContext, risk: float, final: bool
    ) -> list[float]:
        """The confidence of each leading word to commit now: of all of them if the step is `final`."""


def splits_word(earlier: Sequence[CommittedPiece], pieces: Sequence[Piece | CommittedPiece]) -> bool:
    """Whether a segment's first pieces go on with the last word of the segments before, as "'m" after "I".

    That word is closed, so the decoder has been misled by its context and must read again without it.
    """
    before = "".join(piece.text for piece in earlier[-_CONTEXT_PIECES:])
    text = "".join(piece.text for piece in pieces)
    return bool(before) and spaced_after(before, text) != text


class Proposal:
    """What would follow the `committed` text. `earlier` are the words that the step before left pending."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        hypothesis: Hypothesis,
        committed: Sequence[CommittedPiece],
        earlier: Sequence[Candidate],
        first_frame: int = 0,
        wording: Wording = PLAIN,
    ) -> None:
        self.hypothesis, self.committed, self.wording = hypothesis, committed, wording
        before = "".join(piece.text for piece in committed[-_CONTEXT_PIECES:])
        pieces = _pieces(tokenizer, hypothesis, committed)
        # The ending of a committed word is no term or number by itself, as in "some" and "one".
        ending = [piece for piece in pieces[:1] if continues_word(before, piece.text)]
        written, self.terms = wording.rewrite(pieces[len(ending) :], before)
        self.pieces = ending + written
        self.words = [piece for piece in self.pieces if piece.is_word]
        self._spans = _spans(hypothesis, committed, first_frame)
        self.candidates = [self._candidate(index, earlier) for index in range(len(self.words))]

    def take(self, tokens: int, confidences: Sequence[float]) -> list[CommittedPiece]:
        """The pieces within the first `tokens`, whose words have these confidences."""
        scores = iter(confidences)
        return [
            CommittedPiece(
                piece.text,
                self.hypothesis.tokens[piece.start : piece.stop],
                *self._frames(piece),
                next(scores) if piece.is_word else None,
            )
            for piece in self.pieces
            if piece.stop <= tokens
        ]

    def _frames(self, piece: Piece) -> tuple[int, int]:
        return int(self._spans[piece.start, 0]), int(self._spans[piece.stop - 1, 1])

    def _candidate(self, index: int, earlier: Sequence[Candidate]) -> Candidate:
        word, rows = self.words[index], self.hypothesis.rows
        text = word.text.strip().lower()
        same = earlier[index] if index < len(earlier) and earlier[index].text == text else None
        return Candidate(
            text,
            rows[word.start : word.stop],
            rows[word.stop],
            *self._frames(word),
            words_before=sum(piece.is_word for piece in self.committed) + index,
            words_after=len(self.words) - index - 1,
            steps_unchanged=same.steps_unchanged + 1 if same else 0,
            earlier_probability=same.probability if same else 0.0,
        )


def _pieces(tokenizer: Tokenizer, hypothesis: Hypothesis, committed: Sequence[CommittedPiece]) -> list[Piece]:
    pieces = split_pieces(tokenizer, hypothesis.tokens)
    # A closed segment cannot get more punctuation. The decoder still reads it, or it would lose its place.
    if pieces and not committed and not pieces[0].is_word and not pieces[0].text[:1].isspace():
        pieces[0] = replace(pieces[0], text="")
    return pieces


def _spans(
    hypothesis: Hypothesis, committed: Sequence[CommittedPiece], first_frame: int
) -> NDArray[np.int64]:
    attention = np.stack([row.attention for row in hypothesis.rows])
    floor = max(committed[-1].last_frame - _OVERLAP_FRAMES if committed else 0, first_frame)
    floor = min(floor, attention.shape[1] - 1)
    return token_spans(attention[:, floor:]) + floor
