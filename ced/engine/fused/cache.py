"""Keys and values that one stream keeps, in float16, in memory that the graphs read and write in place."""

import math
import mmap
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from onnxruntime import OrtValue

from ced.engine.fused.runtime import Call
from ced.whisper.dimensions import TransformerConfig
from ced.whisper.masks import visible_slots

_HIDDEN = -10_000  # as a bias: finite, since a block of scores that are all infinite would give NaN


def head_size(stack: TransformerConfig) -> int:
    """As the graphs have it: rounded up to a multiple of 8."""
    return math.ceil(stack.width / stack.heads / 8) * 8


@dataclass(frozen=True)
class SlotMemory:
    """A silence `Memory` as an array."""

    keys_values: NDArray[np.float16]  # [layers, 2, heads, slots, size]
    frames: range
    bias: float


class SlotCache:
    """Laid out as [memory slots | written positions], so what is visible is always one run of slots."""

    def __init__(self, stack: TransformerConfig, capacity: int, memory: SlotMemory | None = None) -> None:
        self._memory_frames, self._bias = (memory.frames, memory.bias) if memory else (range(0), 0.0)
        self._origin, self._capacity = len(self._memory_frames), capacity
        shape = (stack.layers, 2, stack.heads, self._origin + capacity, head_size(stack))
        # NumPy would ask for huge pages. Small ones cost nothing until they are written.
        size = math.prod(shape)
        pages = mmap.mmap(-1, 2 * (size + self._origin * shape[-1]), access=mmap.ACCESS_COPY)
        self._values = np.frombuffer(pages, np.float16)
        self._slots = self._values[:size].reshape(shape)
        self.positions = self._slots[:, :, :, self._origin :]  # [layers, 2, heads, capacity, size]
        if memory:
            self._slots[:, :, :, : self._origin] = memory.keys_values
        self._view: tuple[int, list[OrtValue]] = (-1, [])

    def bind(
        self, call: Call, name: str, length: int, bias_rows: int = 0, skipped: range = range(0)
    ) -> tuple[int, slice]:
        """Show a graph `length` positions and the memory beyond. Gives the slots' count, and theirs."""
        if max(length, bias_rows) > self._capacity:
            raise ValueError(f"position {length} is beyond the cache")
        visible = visible_slots(self._memory_frames, length)
        silent, used = self._origin - visible.start, visible.stop - visible.start
        slots = max(used, bias_rows)  # the operator takes no more rows than slots
        call.give(f"{name}.slots", np.array([slots], np.int32))
        for index, part in enumerate(self._parts_from(visible.start)):
            call.share(f"{name}.{index}", f"{name}.{index}.written", part)
        if bias_rows:
            bias = np.zeros((1, 1, bias_rows, slots), np.float16)
            bias[..., :silent], bias[..., used:] = self._bias, _HIDDEN
            bias[..., silent + skipped.start : silent + skipped.stop] = _HIDDEN
            call.give(f"{name}.bias", bias)
        return slots, slice(silent, used)

    def _parts_from(self, slot: int) -> list[OrtValue]:
        """Each layer's keys and then its values, [1, heads, slots, size], moved so that `slot` comes first.

        Each head then ends in the start of the next, where nothing is read or written.
        """
        if (view := self._view)[0] != slot:
            moved = self._values[slot * self._slots.shape[-1] :][: self._slots.size]
            parts = moved.reshape(-1, 1, *self._slots.shape[2:])
            view = self._view = slot, list(map(OrtValue.ortvalue_from_numpy, parts))
        return view[1]
