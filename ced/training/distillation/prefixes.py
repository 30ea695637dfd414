"""Decoder rows that rehearse live decoding, where each token sees only the audio committed by its time.

The trunk is the teacher's whole text, each word seeing up to about its end. A branch replays one live
step: the last few tokens before a chunk's edge, with only the audio up to that edge. There the student
learns how sure it may be of a half-heard word, and to answer end-of-text for one that has not begun.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ced.audio.units import FRAMES_PER_SECOND
from ced.text.tokenizer import Tokenizer
from ced.text.words import split_pieces
from ced.training.distillation.teacher import TeacherTargets

_BRANCHES_PER_SECOND = 1.4
_BRANCH_ROWS = 5
_SCORED_BRANCH_ROWS = 3
_MAX_MARGIN_FRAMES = 12
_ONSET_DOUBT_FRAMES = 1.5  # how inexact a word's start is, as the teacher's attention gives it


@dataclass(frozen=True)
class DecoderRows:
    tokens: Tensor  # [rows]
    positions: Tensor  # [rows]
    frames: Tensor  # [rows]: how many committed frames each row sees
    mask: Tensor  # [rows, rows]
    trunk: Tensor  # the rows that predict the teacher's rows, in order
    branch: Tensor  # the scored rows of all branches
    branch_targets: Tensor  # for each, a row of the teacher's logits
    branch_waits: Tensor  # for each, the share of its target that goes to end-of-text


def plan_rows(teacher: TeacherTargets, tokenizer: Tokenizer, random: np.random.Generator) -> DecoderRows:
    total, count = len(teacher.states), len(teacher.tokens)
    commits = np.array([commit for commit, _ in teacher.example.steps(total)])
    sequence = teacher.prefix + teacher.tokens
    first = len(teacher.prefix) - 1  # the row that predicts the first text token
    words = [piece for piece in split_pieces(tokenizer, teacher.tokens) if piece.is_word]

    # Punctuation is settled with the word after it, and what follows the last word with the whole segment.
    needed = np.full(count + 1, total)
    # Committed states know of their look-ahead, so a live word is often settled before the edge passes it.
    earliest = -(teacher.example.look_ahead // 3)
    margin = random.integers(earliest, _MAX_MARGIN_FRAMES) if random.random() < 0.8 else total
    for word in reversed(words):
        onset, end = teacher.spans[word.stop - 1]
        needed[: word.stop] = max(end + margin, onset + 2)
    seen = np.append(commits, total)[commits.searchsorted(needed, "right")]
    frames = [int(seen[max(row - first, 0)]) for row in range(len(sequence))]
    positions = list(range(len(sequence)))
    forks = [0] * len(sequence)  # a row sees the trunk before its fork, and its own group's earlier rows
    groups = [0] * len(sequence)
    branch, targets, waits = [], [], []
    onsets = {word.start: int(teacher.spans[word.start, 0]) for word in words}

    edges = commits[:-1] if words else np.zeros(0, int)
    wanted = min(len(edges), round(total / FRAMES_PER_SECOND * _BRANCHES_PER_SECOND))
    for group, edge in enumerate(random.choice(edges, wanted, replace=False), start=1):
        unheard = next((word.start for word in words if teacher.spans[word.start, 0] >= edge), count)
        begun = int(np.searchsorted(teacher.spans[:, 0], edge))
        last = unheard if unheard - begun <= 1 else begun
        fork = max(first + last + 1 - _BRANCH_ROWS, 0) if last >= _BRANCH_ROWS else 0
        for position in range(fork, first + last + 1):
            predicted = position - first
            if predicted >= max(last + 1 - _SCORED_BRANCH_ROWS, 0):
                branch.append(len(positions))
                targets.append(predicted)
                onset = total + edge if predicted == count else onsets.get(predicted, -np.inf)
                waits.append(onset + 0.5 - edge)
            positions.append(position)
            frames.append(int(edge))
            forks.append(fork)
            groups.append(group)

    position_of, group_of, fork_of = torch.tensor(positions), torch.tensor(groups), torch.tensor(forks)
    own = (group_of[:, None] == group_of) & (position_of[:, None] >= position_of)
    shared = (group_of == 0) & (fork_of[:, None] > position_of)
    trunk = torch.arange(first, len(sequence)) if count else torch.zeros(0, dtype=torch.long)
    columns = (torch.tensor(sequence)[position_of], position_of, torch.tensor(frames), own | shared, trunk)
    shares = (torch.tensor(waits, dtype=torch.float32) / _ONSET_DOUBT_FRAMES).sigmoid()
    scored = (torch.tensor(branch, dtype=torch.long), torch.tensor(targets, dtype=torch.long), shares)
    return DecoderRows(*(column.to(teacher.states.device) for column in (*columns, *scored)))
