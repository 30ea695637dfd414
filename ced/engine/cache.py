"""Keys and values that one stream keeps, allocated once and written at explicit positions."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ced.whisper.network import Stack


@dataclass(frozen=True)
class Memory:
    """Constant slots that stand in for audio yet to come. A slot vanishes once audio reaches its frame."""

    keys_values: Tensor  # [layers, 2, heads, slots, size]
    stride: int = 1  # how many frames each slot stands for

    @property
    def frames(self) -> range:
        return range(self.stride // 2, self.keys_values.shape[3] * self.stride, self.stride)

    @property
    def bias(self) -> float:
        """Added to a slot's attention score, so that it draws the attention of all the frames it replaces."""
        return math.log(self.stride)

    def to(self, device: torch.device, dtype: torch.dtype) -> "Memory":
        return Memory(self.keys_values.to(device, dtype), self.stride)


class _View(NamedTuple):
    length: int
    parts: Sequence[Tensor]  # each layer's keys and then its values, [1, heads, slots, size]
    bias: Tensor | None


class Cache:
    """Laid out as [memory slots | written positions], so what is visible is always one uncopied slice.

    Every layer of a pass asks for the same slots, so their views are taken together and kept.
    """

    def __init__(self, stack: Stack, capacity: int, like: Tensor, memory: Memory | None = None) -> None:
        self._memory_frames = memory.frames if memory else range(0)
        self._origin = len(self._memory_frames)
        slots = self._origin + capacity
        self._keys_values = like.new_empty(stack.layers, 2, stack.heads, slots, stack.width // stack.heads)
        self._bias = None
        if memory:
            self._keys_values[:, :, :, : self._origin] = memory.keys_values
            self._bias = like.new_zeros(1, slots)
            self._bias[:, : self._origin] = memory.bias
        self._view: _View | None = None

    def write(self, layer: int | slice, position: int, keys_values: Tensor) -> None:
        """Store [2, heads, rows, size], or that for each layer when `layer` is a slice."""
        self._keys_values[layer].narrow(-2, self._origin + position, keys_values.shape[-2]).copy_(keys_values)

    def copy_from(self, other: "Cache", length: int) -> None:
        stop = self._origin + length
        self._keys_values[:, :, :, :stop] = other._keys_values[:, :, :, :stop]

    def attend(self, layer: int, queries: Tensor, length: int, mask: Tensor | None = None) -> Tensor:
        """Attend to the first `length` positions and the memory beyond them. `mask` needs no memory."""
        keys, values, bias = self._visible(layer, length)
        return scaled_dot_product_attention(queries[None], keys, values, mask if bias is None else bias)[0]

    def attend_with_weights(self, layer: int, queries: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """`attend`, and the weights [heads, rows, length] that fell on written positions."""
        keys, values, bias = self._visible(layer, length)
        bias = queries.new_zeros(1) if bias is None else bias
        weights = bias.baddbmm(queries, keys[0].mT, alpha=queries.shape[-1] ** -0.5).softmax(-1)
        return weights.bmm(values[0]), weights.narrow(2, weights.shape[2] - length, length)

    def _visible(self, layer: int, length: int) -> tuple[Tensor, Tensor, Tensor | None]:
        view = self._view
        if view is None or view.length != length:
            slots = slice(bisect_left(self._memory_frames, length), self._origin + length)
            parts = self._keys_values.flatten(0, 1)[:, :, slots].split(1)
            # A copy, since CUDA's attention kernels need the bias to start at an aligned address.
            bias = None if self._bias is None else self._bias[:, slots].clone()
            view = self._view = _View(length, parts, bias)
        return view.parts[2 * layer], view.parts[2 * layer + 1], view.bias
