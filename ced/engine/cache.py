"""Keys and values that one stream keeps, allocated once and written at explicit positions."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ced.whisper.dimensions import TransformerConfig
from ced.whisper.masks import visible_slots
from ced.whisper.silence import Memory


class _View(NamedTuple):
    length: int
    skipped: range
    parts: Sequence[Tensor]  # each layer's keys and then its values, [1, heads, slots, size]
    bias: Tensor | None


class KVCache:
    """Laid out as [memory slots | written positions], so what is visible is always one uncopied slice.

    Every layer of a pass asks for the same slots, so their views are taken together and kept.
    """

    def __init__(
        self, stack: TransformerConfig, capacity: int, like: Tensor, memory: Memory | None = None
    ) -> None:
        self._memory_frames = memory.frames if memory else range(0)
        self._origin = len(self._memory_frames)
        slots = self._origin + capacity
        # Slots that are skipped may never be written, and a mask does not hide a NaN.
        self._keys_values = like.new_zeros(stack.layers, 2, stack.heads, slots, stack.width // stack.heads)
        self._bias = like.new_zeros(1, slots)
        if memory:
            self._keys_values[:, :, :, : self._origin] = memory.keys_values
            self._bias[:, : self._origin] = memory.bias
        self._view: _View | None = None

    def write(self, layer: int | slice, position: int, keys_values: Tensor) -> None:
        """Store [2, heads, rows, size], or that for each layer when `layer` is a slice."""
        self._keys_values[layer].narrow(-2, self._origin + position, keys_values.shape[-2]).copy_(keys_values)

    def copy_from(self, other: "KVCache", length: int) -> None:
        stop = self._origin + length
        self._keys_values[:, :, :, :stop] = other._keys_values[:, :, :, :stop]

    def attend(
        self, layer: int, queries: Tensor, length: int, mask: Tensor | None = None, skipped: range = range(0)
    ) -> Tensor:
        """Attend to the first `length` positions and the memory beyond them. `mask` needs no memory."""
        keys, values, bias = self._visible(layer, length, skipped)
        return scaled_dot_product_attention(queries[None], keys, values, mask if bias is None else bias)[0]

    def attend_with_weights(
        self, layer: int, queries: Tensor, length: int, skipped: range
    ) -> tuple[Tensor, Tensor]:
        """`attend`, and the weights [heads, rows, length] that fell on written positions."""
        keys, values, bias = self._visible(layer, length, skipped)
        bias = queries.new_zeros(1) if bias is None else bias
        weights = bias.baddbmm(queries, keys[0].mT, alpha=queries.shape[-1] ** -0.5).softmax(-1)
        return weights.bmm(values[0]), weights.narrow(2, weights.shape[2] - length, length)

    def _visible(self, layer: int, length: int, skipped: range) -> tuple[Tensor, Tensor, Tensor | None]:
        view = self._view
        if view is None or (view.length, view.skipped) != (length, skipped):
            slots = visible_slots(self._memory_frames, length)
            parts = self._keys_values.flatten(0, 1)[:, :, slots].split(1)
            bias = None
            if self._origin or skipped:
                # A copy, since CUDA's attention kernels need the bias to start at an aligned address.
                bias = self._bias[:, slots].clone()
                bias[:, bias.shape[1] - length :][:, skipped.start : skipped.stop] = -inf
            view = self._view = _View(length, skipped, parts, bias)
        return view.parts[2 * layer], view.parts[2 * layer + 1], view.bias
