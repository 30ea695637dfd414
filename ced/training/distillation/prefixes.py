"""Decoder rows that rehearse live decoding, where each token sees only the audio committed by its time.

The trunk is the teacher's whole text, each word seeing up to about its end. A branch replays one live
step: the last few tokens before a chunk's edge, with only the audio up to that edge. There the student
learns how sure it may be of a half-heard word, and to answer end-of-text for one that has not begun.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAMES_PER_SECOND
from ced.text.tokenizer import Tokenizer
from ced.text.words import split_pieces
from ced.training.distillation.teacher import Reading
from ced.training.windows import Window

_BRANCHES_PER_SECOND = 1.4
_BRANCH_ROWS = 5
_SCORED_BRANCH_ROWS = 3
_LANGUAGE_STEPS = 3  # the first ones, at which a stream detects its language
_MAX_MARGIN_FRAMES = 12
_ONSET_DOUBT_FRAMES = 1.5  # how inexact a word's start is, as the teacher's attention gives it
_SKIPPED_FRAMES = 25  # of voice between two tokens
_TRUNK = 1  # 0 is for padding


@dataclass(frozen=True)
class DecoderRows:
    """`text`, `edge` and `start` are [2, scored rows]: one of these rows, and the teacher's row for it."""

    rows: NDArray[np.int64]  # [5, rows]: token, position, committed frames, branch, and the branch's fork
    text: NDArray[np.int64]  # the trunk's
    edge: NDArray[np.int64]  # the branches'
    start: NDArray[np.int64]  # the start token's, with no prompt
    waits: NDArray[np.float32]  # for each of `edge`, the share of its target that goes to end-of-text


def plan_rows(
    window: Window, reading: Reading, tokenizer: Tokenizer, random: np.random.Generator
) -> DecoderRows:
    total, count, spans = window.frames, len(reading.tokens), reading.spans
    commits = np.array([commit for commit, _ in window.steps])
    sequence = reading.prefix + reading.tokens if count else []
    first = len(reading.prefix) - 1  # the row that predicts the first text token
    words = [piece for piece in split_pieces(tokenizer, reading.tokens) if piece.is_word]

    # Punctuation is settled with the word after it, and what follows the last word with the whole window.
    needed = np.full(count + 1, total)
    # Committed states know of their look-ahead, so a live word is often settled before the edge passes it.
    earliest = -(max(stop - commit for commit, stop in window.steps) // 3)
    margin = random.integers(earliest, _MAX_MARGIN_FRAMES) if random.random() < 0.8 else total
    for word in reversed(words):
        onset, end = spans[word.stop - 1]
        needed[: word.stop] = max(end + margin, onset + 2)
    seen = np.append(commits, total)[commits.searchsorted(needed, "right")]
    rows = [(token, at, seen[max(at - first, 0)], _TRUNK, 0) for at, token in enumerate(sequence)]
    # Whisper may pass over a whole turn. The student must not learn that, so the row that does is not scored.
    voice = np.append(0, window.voiced.cumsum())
    skips = voice[np.append(spans[:, 0], total)] - voice[np.append(0, spans[:, 1])] >= _SKIPPED_FRAMES
    text = [(at, 1 + at - first) for at in range(first, len(sequence)) if not skips[at - first]]

    edge_rows, waits = [], []
    onsets = {word.start: int(spans[word.start, 0]) for word in words}
    edges = commits[:-1] if words else np.zeros(0, int)
    wanted = min(len(edges), round(total / FRAMES_PER_SECOND * _BRANCHES_PER_SECOND))
    for branch, edge in enumerate(random.choice(edges, wanted, replace=False).tolist(), start=_TRUNK + 1):
        unheard = next((start for start, onset in onsets.items() if onset >= edge), count)
        begun = int(np.searchsorted(spans[:, 0], edge))
        last = unheard if unheard - begun <= 1 else begun
        fork = max(first + last + 1 - _BRANCH_ROWS, 0)
        for position in range(fork, first + last + 1):
            predicted = position - first
            if predicted >= max(last + 1 - _SCORED_BRANCH_ROWS, 0) and not skips[predicted]:
                edge_rows.append((len(rows), 1 + predicted))
                onset = total + edge if predicted == count else onsets.get(predicted, -np.inf)
                waits.append(onset + 0.5 - edge)
            rows.append((sequence[position], position, edge, branch, fork))

    start = []
    for branch, edge in enumerate(commits[:_LANGUAGE_STEPS], start=_TRUNK + 1 + wanted):
        start.append((len(rows), 0))
        rows.append((tokenizer.start_of_transcript, 0, edge, branch, 0))
    shares = (
        1 + np.tanh(np.array(waits, np.float32) / (2 * _ONSET_DOUBT_FRAMES))
    ) / 2  # the logistic function
    text_pairs, edge_pairs, start_pairs = (
        np.array(pairs, np.int64).reshape(-1, 2).T for pairs in (text, edge_rows, start)
    )
    return DecoderRows(np.array(rows, np.int64).T, text_pairs, edge_pairs, start_pairs, shares)
