"""The streaming network as one masked pass over a batch of windows.

A live stream runs step by step, with caches. Training gets the same states all at once, from attention masks
that show each row only what it would have seen live.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ced.audio.mel import Mel
from ced.whisper.masks import chunk_rows, cross_mask, encoder_mask
from ced.whisper.network import Network
from ced.whisper.silence import Memory

TRUNK = 1  # the branch number of the trunk, in the tree of decoder rows. Padding has 0
_CPU_BLOCK_ROWS = 160


def encode_masked(
    network: Network, memory: Memory, mels: Sequence[Mel], steps: Sequence[Sequence[tuple[int, int]]]
) -> Tensor:
    """The committed states, [batch, frames, width]. Frames past a window's end are padding."""
    plans = [chunk_rows(own) for own in steps]
    rows = padded(plans, network.device)
    committed = padded([np.flatnonzero(frame < commit) for frame, _, commit, _ in plans], network.device)
    window = torch.arange(len(plans), device=network.device)[:, None]
    x = network.encoder.embed(padded(mels, network.device), 0, committed.shape[1])[window, rows[:, 0]]
    states = network.encoder(x.flatten(0, 1), MaskedAttention(encoder_mask(rows, memory), memory))
    return states.view_as(x)[window, committed]


def decode_masked(network: Network, memory: Memory, states: Tensor, rows: Tensor) -> Tensor:
    """The last hidden states, [batch * rows, width]. `rows` is [batch, 5, rows]: see `DecoderRows`."""
    tokens, positions, frames, _, _ = rows.unbind(1)
    audio = network.decoder.project_audio(states.flatten(0, 1)).unbind()
    attend_audio = MaskedAttention(cross_mask(frames, states.shape[1], memory), memory)
    return network.decoder(
        tokens.flatten(),
        positions.flatten(),
        MaskedAttention(tree_mask(rows)),
        lambda layer, queries: attend_audio(layer, queries, audio[layer]),
    )


def tree_mask(rows: Tensor) -> Tensor:
    """A decoder row sees the earlier rows of its own branch, and those of the trunk before its fork."""
    _, position, _, branch, fork = rows[..., None].unbind(-3)  # each is [..., rows, 1]
    own_branch = (branch == branch.mT) & (position >= position.mT)
    trunk = (branch.mT == TRUNK) & (fork > position.mT)
    return own_branch | trunk


def padded(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Stacks the arrays into one tensor, padding their last axis with zeros."""
    longest = max(array.shape[-1] for array in arrays)
    batch = np.zeros((len(arrays), *arrays[0].shape[:-1], longest), arrays[0].dtype)
    for row, array in zip(batch, arrays, strict=True):
        row[..., : array.shape[-1]] = array
    return torch.from_numpy(batch).to(device, non_blocking=device.type == "cuda")


def by_window(heads: Tensor, windows: int) -> Tensor:
    """[..., heads, windows * rows, size] -> [..., windows, heads, rows, size]"""
    return heads.unflatten(-2, (windows, -1)).transpose(-3, -4)


def as_rows(heads: Tensor) -> Tensor:
    """The inverse of `by_window`."""
    return heads.transpose(0, 1).flatten(1, 2)


class MaskedAttention:
    """Attends to [memory slots | keys] where `mask`, [batch, rows, slots + keys], allows.

    Most of the mask is False, so on a CPU each block of rows gathers only the columns that it can see.
    """

    def __init__(self, mask: Tensor, memory: Memory | None = None) -> None:
        self._memory, self._windows, kind = memory, len(mask), mask.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        bias = mask.new_zeros(mask.shape[2], dtype=dtype)
        if memory:
            bias[: len(memory.frames)] = memory.bias
        self._block_rows = _CPU_BLOCK_ROWS if kind == "cpu" else mask.shape[1]
        self._blocks = []
        for allowed in mask.split(self._block_rows, 1):
            columns = allowed.flatten(0, 1).any(0).nonzero()[:, 0] if kind == "cpu" else slice(None)
            block_bias = torch.where(allowed[:, None, :, columns], bias[columns], -torch.inf)
            self._blocks.append((columns, block_bias))

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        slots = by_window(keys_values, self._windows)
        if self._memory:
            memory = self._memory.keys_values[layer, :, None].to(slots.dtype)
            slots = torch.cat([memory.expand(-1, self._windows, -1, -1, -1), slots], dim=3)
        keys, values = slots
        blocks = by_window(queries, self._windows).split(self._block_rows, 2)
        outputs = [
            scaled_dot_product_attention(block, keys[:, :, columns], values[:, :, columns], bias)
            for block, (columns, bias) in zip(blocks, self._blocks, strict=True)
        ]
        return as_rows(torch.cat(outputs, dim=2))
