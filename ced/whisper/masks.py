"""What each of the three attentions may see.

Live, a mask over audio is the part of a cache that is read: `visible_slots`. In training, which runs a whole
segment in one pass, it is a matrix: `encoder_mask` and `cross_mask`. Text has `text_mask` in both.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the native engine asks for `visible_slots`, and does without PyTorch
    from torch import Tensor

    from ced.whisper.silence import Memory


def visible_slots(memory_frames: range, length: int) -> slice:
    """Of [silence memory | positions]: the first `length` positions, and the silence that lies beyond them.

    The encoder's `length` is the end of its look-ahead. The decoder's is the count of committed frames.
    """
    return slice(bisect_left(memory_frames, length), len(memory_frames) + length)


def text_mask(position: int, rows: int, like: Tensor) -> Tensor | None:
    """Added to the scores of `rows` tokens from `position` on: each sees itself and those before it."""
    if rows == 1:
        return None
    return like.new_full((rows, position + rows), -inf).triu_(position + 1)


@dataclass(frozen=True)
class ChunkPlan:
    frames: Tensor  # [rows]: the frame that each row computes
    committed: Tensor  # [rows]: False for a look-ahead copy
    mask: Tensor  # [rows, memory slots + rows]: True where attention is allowed


def encoder_mask(steps: Sequence[tuple[int, int]], memory: Memory) -> ChunkPlan:
    """A step sees its own rows, the committed rows of earlier steps, and the silence beyond its look-ahead.

    Each step's look-ahead frames are copied in behind its chunk, so that they are computed as they would be
    live: without the audio that later steps bring. Each of `steps` has the ends of its chunk and look-ahead.
    """
    import torch

    commits, stops = torch.tensor(steps).T
    starts = [0, *commits.tolist()]
    spans = [torch.arange(start, stop) for start, (_, stop) in zip(starts, steps, strict=False)]
    frame = torch.cat(spans)
    step = torch.cat([torch.full_like(span, index) for index, span in enumerate(spans)])
    committed, heard = frame < commits[step], stops[step]
    sees_rows = (step[:, None] == step) | ((step[:, None] > step) & committed)
    mask = torch.cat([torch.tensor(memory.frames) >= heard[:, None], sees_rows], dim=1)
    device = memory.keys_values.device
    return ChunkPlan(frame.to(device), committed.to(device), mask.to(device))


def cross_mask(committed: Tensor, frames: int, memory: Memory) -> Tensor:
    """[rows, memory slots + frames]: a row sees its count of `committed` frames, and the silence beyond."""
    import torch

    seen, device = committed[:, None], committed.device
    sees_silence = torch.tensor(memory.frames, device=device) >= seen
    return torch.cat([sees_silence, torch.arange(frames, device=device) < seen], dim=1)
