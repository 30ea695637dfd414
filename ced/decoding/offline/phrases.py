"""From a window's tokens to phrases of timed words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.offline.search import Attempt
from ced.decoding.timing import SINK_FRAMES, token_spans
from ced.decoding.wording import PLAIN, Wording
from ced.events import Word
from ced.text.tokenizer import Tokenizer
from ced.text.words import Piece, split_pieces

_ONSET_FRAMES = 5  # attention reaches a word about 100 ms after it begins


@dataclass(frozen=True)
class Phrase:
    """The text between two timestamps. It has at least one word. Times count from the audio's start."""

    text: str
    words: tuple[Word, ...]
    language: str
    heard_frames: int  # where its window ends


def settled_part(tokenizer: Tokenizer, tokens: Sequence[int], frames: int) -> tuple[int, int]:
    """How many of the tokens, and of the window's `frames`, are dealt with. The next window has the rest."""
    ended = tokens[-1] == tokenizer.end_of_text
    length = len(tokens) - ended
    closings = [index for index, token in enumerate(tokens) if token >= tokenizer.first_timestamp][1::2]
    if not closings or (ended and closings[-1] == length - 1):
        return length, frames
    return closings[-1] + 1, min(tokens[closings[-1]] - tokenizer.first_timestamp, frames)


def timed_phrases(
    tokenizer: Tokenizer, attempt: Attempt, length: int, frames: range, wording: Wording = PLAIN
) -> Iterator[tuple[str, tuple[Word, ...]]]:
    """The text and words of each phrase in the first `length` tokens, which were spoken within `frames`."""
    tokens = attempt.tokens[:length]
    rows = [row for row, token in enumerate(tokens) if token < tokenizer.end_of_text]
    if not rows:
        return
    attention = np.stack([attempt.attention[row][: len(frames)] for row in rows])
    attention[:, :SINK_FRAMES] = 0
    spans = np.zeros((length, 2), np.int64)
    spans[rows] = _with_onsets(token_spans(attention)) + frames.start
    for is_text, group in groupby(range(length), lambda row: tokens[row] < tokenizer.end_of_text):
        run = list(group)
        own = slice(run[0], run[-1] + 1)
        pieces, _ = wording.rewrite(split_pieces(tokenizer, tokens[own]) if is_text else [])
        if words := _words(pieces, spans[own], attempt.log_probs[own]):
            yield "".join(piece.text for piece in pieces).rstrip(), words


def _with_onsets(spans: NDArray[np.int64]) -> NDArray[np.int64]:
    starts = np.maximum(spans[:, 0] - _ONSET_FRAMES, [0, *spans[:-1, 1]])
    return np.stack([starts, spans[:, 1]], axis=1)


def _words(pieces: list[Piece], spans: NDArray[np.int64], log_probs: Sequence[float]) -> tuple[Word, ...]:
    words: list[Word] = []
    for before, piece in zip([None, *pieces], pieces, strict=False):
        if piece.is_word:
            start, stop = (spans[[piece.start, piece.stop - 1], [0, 1]] / FRAMES_PER_SECOND).tolist()
            confidence = round(math.exp(sum(log_probs[piece.start : piece.stop])), 3)
            words.append(Word(piece.text.strip(), start, stop, confidence))
        elif before and before.is_word and not piece.text[:1].isspace():
            words[-1] = replace(words[-1], text=words[-1].text + piece.text.rstrip())
    return tuple(words)
