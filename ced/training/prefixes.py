"""Decoder rows that imitate live decoding, in which a token sees only the audio that is committed so far.

The rows form a tree, so that one masked pass scores many prefixes of the audio. The trunk is the teacher's
whole text, in which each word sees the audio up to about its own end. A branch replays one live step: the
last few tokens before a chunk's edge, with only the audio up to that edge. From the branches the student
learns how sure it may be of a half-heard word, and to predict end-of-text when the next word has not begun.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAMES_PER_SECOND
from ced.text.tokenizer import Tokenizer
from ced.text.words import Piece, split_pieces
from ced.training.masked import TRUNK
from ced.training.teacher import PseudoLabel
from ced.training.windows import Window

_BRANCHES_PER_SECOND = 1.4
_BRANCH_ROWS = 5
_SCORED_BRANCH_ROWS = 3
_LANGUAGE_STEPS = 3  # a stream detects its language in its first steps
_MAX_MARGIN_FRAMES = 12  # how far past its end a word of the trunk may see, before rounding up to a chunk
_ONSET_DOUBT_FRAMES = 1.5  # the uncertainty of a word's start, as read from the teacher's attention
_SKIPPED_FRAMES = 25  # this much speech between two tokens means that the teacher skipped some


@dataclass(frozen=True)
class DecoderRows:
    """The student's decoder rows for one window, and which of them are scored.

    `text`, `edge` and `start` are [2, scored rows], one for each loss of that name. A column holds the index
    of a student's row, and the index of the teacher's row that it should match (see `Targets`).
    """

    rows: NDArray[np.int64]  # [5, rows]: token, position, visible frames, branch, and the branch's fork
    text: NDArray[np.int64]  # rows of the trunk
    edge: NDArray[np.int64]  # rows of the branches
    start: NDArray[np.int64]  # rows of the start token alone, which predict the language
    waits: NDArray[np.float32]  # for each of `edge`, the share of its target that goes to end-of-text


def plan_rows(
    window: Window, label: PseudoLabel, tokenizer: Tokenizer, random: np.random.Generator
) -> DecoderRows:
    count, spans = len(label.tokens), label.spans
    commits = np.array([commit for commit, _ in window.steps])
    words = [piece for piece in split_pieces(tokenizer, label.tokens) if piece.is_word]
    sequence = label.prefix + label.tokens if count else []
    # The row at position `first + n` predicts text token n. Token `count` is end-of-text.
    first = len(label.prefix) - 1
    # Whisper may skip a whole turn. The student must not learn that, so the next token is not scored.
    skips = _follows_skipped_speech(window, label)

    visible = _visible_frames(window, label, words, random)
    rows = [(token, at, visible[max(at - first, 0)], TRUNK, 0) for at, token in enumerate(sequence)]
    text = [(at, 1 + at - first) for at in range(first, len(sequence)) if not skips[at - first]]

    edge_rows, frames_ahead = [], []
    onsets = {word.start: int(spans[word.start, 0]) for word in words}  # by the word's first token
    edges = commits[:-1] if words else np.zeros(0, int)
    branches = min(len(edges), round(window.frames / FRAMES_PER_SECOND * _BRANCHES_PER_SECOND))
    for branch, edge in enumerate(random.choice(edges, branches, replace=False).tolist(), start=TRUNK + 1):
        # A branch ends by predicting the first word that starts after the edge. If several tokens before
        # that word also start after the edge, it ends by predicting the first of those instead.
        next_word = next((start for start, onset in onsets.items() if onset >= edge), count)
        next_token = int(np.searchsorted(spans[:, 0], edge))
        last = next_word if next_word - next_token <= 1 else next_token
        fork = max(first + last + 1 - _BRANCH_ROWS, 0)
        for position in range(fork, first + last + 1):
            predicted = position - first
            if predicted >= max(last + 1 - _SCORED_BRANCH_ROWS, 0) and not skips[predicted]:
                edge_rows.append((len(rows), 1 + predicted))
                # After the last token the decoder always waits, and inside a word it never does.
                onset = window.frames + edge if predicted == count else onsets.get(predicted, -np.inf)
                frames_ahead.append(onset + 0.5 - edge)
            rows.append((sequence[position], position, edge, branch, fork))
    # The logistic function of how far the predicted word starts past the edge.
    waits = (1 + np.tanh(np.array(frames_ahead, np.float32) / (2 * _ONSET_DOUBT_FRAMES))) / 2

    start = []
    for branch, edge in enumerate(commits[:_LANGUAGE_STEPS], start=TRUNK + 1 + branches):
        start.append((len(rows), 0))
        rows.append((tokenizer.start_of_transcript, 0, edge, branch, 0))
    return DecoderRows(
        np.array(rows, np.int64).T, _columns(text), _columns(edge_rows), _columns(start), waits
    )


def _visible_frames(
    window: Window, label: PseudoLabel, words: list[Piece], random: np.random.Generator
) -> NDArray[np.int64]:
    """How many frames the trunk sees as it predicts each token, and then end-of-text.

    A word sees up to the first chunk's edge after its own end, give or take a random margin. Punctuation sees
    as far as the next word does, and end-of-text sees everything.
    """
    # The margin may be negative: committed states have seen their look-ahead, so a word is often known before
    # its end is committed. In a fifth of the windows, every token sees all the audio.
    earliest = -(max(stop - commit for commit, stop in window.steps) // 3)
    margin = random.integers(earliest, _MAX_MARGIN_FRAMES) if random.random() < 0.8 else window.frames
    needed = np.full(len(label.tokens) + 1, window.frames)
    for word in reversed(words):
        onset, end = label.spans[word.stop - 1]
        needed[: word.stop] = max(end + margin, onset + 2)
    commits = np.array([commit for commit, _ in window.steps])
    return np.append(commits, window.frames)[commits.searchsorted(needed, "right")]


def _follows_skipped_speech(window: Window, label: PseudoLabel) -> NDArray[np.bool_]:
    """For each token, and then end-of-text, whether much speech lies between it and the previous token."""
    voiced_before = np.append(0, window.voiced.cumsum())
    starts, previous_ends = np.append(label.spans[:, 0], window.frames), np.append(0, label.spans[:, 1])
    return voiced_before[starts] - voiced_before[previous_ends] >= _SKIPPED_FRAMES


def _columns(pairs: list[tuple[int, int]]) -> NDArray[np.int64]:
    return np.array(pairs, np.int64).reshape(-1, 2).T
