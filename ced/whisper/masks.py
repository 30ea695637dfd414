"""The three attention masks that make Whisper causal.

    Encoder self-attention  A frame sees its own chunk, that chunk's look-ahead and all earlier chunks.
    Decoder self-attention  A token sees itself and the tokens before it, as in stock Whisper.
    Cross-attention         A token sees the committed frames, and never the look-ahead.

Both attentions over audio also see the silence memory, at the frames that are hidden from them.

A live stream needs no mask matrix over audio, because the future is not in its cache yet. It reads the slice
of the cache that `visible_slots` gives. Training runs a whole segment in one pass, so it hides the future
with the matrices `encoder_mask` and `cross_mask`.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # the native engine imports this module, and must not need PyTorch
    from torch import Tensor

    from ced.whisper.silence import Memory


def visible_slots(memory_frames: range, length: int) -> slice:
    """Returns the visible slice of a cache that is laid out as [silence memory | audio].

    The slice holds the first `length` frames of audio, and the silence slots that stand for later frames. For
    example, with silence slots for frames 2, 6 and 10, and a `length` of 3:

        slot     s2  s6  s10 | 0  1  2  3  4 ...
        visible      s6  s10   0  1  2

    For the encoder, `length` is the end of the look-ahead. For the decoder, it is the number of committed
    frames.
    """
    return slice(bisect_left(memory_frames, length), len(memory_frames) + length)


def text_mask(position: int, rows: int, like: Tensor) -> Tensor | None:
    """Returns the causal mask to add to the scores of `rows` tokens that start at `position`.

    It is [rows, position + rows], with the type and device of `like`. A single token needs no mask.
    """
    if rows == 1:
        return None
    return like.new_full((rows, position + rows), -inf).triu_(position + 1)


def chunk_rows(steps: Sequence[tuple[int, int]]) -> NDArray[np.int64]:
    """Lays out a stream's steps as the rows of one training pass.

    Each of `steps` is (end of the chunk, end of the look-ahead). A step gets a row for each frame of both, so
    a look-ahead frame appears twice: once as look-ahead, and again in a later chunk. That is what happens
    live. The result is [4, rows]. For the steps (2, 3) and (4, 5), it is:

        frame                  0  1  2  2  3  4
        step, from 1           1  1  1  2  2  2
        end of the chunk       2  2  2  4  4  4
        end of the look-ahead  3  3  3  5  5  5
    """
    commits, stops = np.array(steps).T
    spans = [np.arange(start, stop) for start, stop in zip([0, *commits], stops, strict=False)]
    step = np.repeat(np.arange(len(steps)), [len(span) for span in spans])
    return np.stack([np.concatenate(spans), step + 1, commits[step], stops[step]])


def encoder_mask(rows: Tensor, memory: Memory) -> Tensor:
    """Returns [..., rows, memory slots + rows], which is true where a row may attend.

    `rows` comes from `chunk_rows`. A batch may pad it with zeros, and no real row attends to that padding.
    """
    import torch

    frame, step, commit, stop = rows[..., None].unbind(-3)
    # Each of these is a column that describes the queries. Its transpose, `.mT`, describes the keys.
    sees_silence = torch.tensor(memory.frames, device=rows.device) >= stop
    sees_own_step = step == step.mT
    sees_earlier_chunks = (step > step.mT) & (frame < commit).mT  # but not their look-ahead
    return torch.cat([sees_silence, sees_own_step | sees_earlier_chunks], dim=-1)


def cross_mask(committed: Tensor, frames: int, memory: Memory) -> Tensor:
    """Returns [..., tokens, memory slots + frames], which is true where a token may attend.

    `committed` is [..., tokens]. A token sees that many frames of audio, and the silence after them.
    """
    import torch

    seen, device = committed[..., None], committed.device
    sees_silence = torch.tensor(memory.frames, device=device) >= seen
    return torch.cat([sees_silence, torch.arange(frames, device=device) < seen], dim=-1)
