"""Keys and values that one stream keeps, in float16, laid out as `attention.h` reads them."""

import mmap
from typing import Any

import numpy as np

from ced.engine.native import library as c
from ced.engine.native.packing import padded
from ced.whisper.dimensions import TransformerConfig
from ced.whisper.masks import visible_slots


class SlotCache:
    """The silence memory is not in it, since all streams read the engine's one copy."""

    def __init__(self, stack: TransformerConfig, capacity: int, *, shares_layers: bool = False) -> None:
        """With `shares_layers`, each layer overwrites the one before, which serves a pass with no past."""
        if capacity < 0:
            raise ValueError(f"a cache cannot hold {capacity} positions")
        self.stack, self.capacity = stack, capacity
        slots, size = padded(max(capacity, 1), c.LANES), padded(stack.width // stack.heads, c.LANES)
        layers, layer_size = 1 if shares_layers else stack.layers, stack.heads * 2 * slots * size
        # NumPy would ask for huge pages. Small ones cost nothing until they are written.
        pages = mmap.mmap(-1, 2 * layers * layer_size, access=mmap.ACCESS_COPY)
        array = np.frombuffer(pages, np.float16).reshape(layers * stack.heads, 2, -1)
        self._keys = array[:, 0].reshape(len(array), -1, size, c.LANES)
        self._values = array[:, 1].reshape(len(array), -1, slots, c.LANES)
        self.struct = c.Cache(array.ctypes.data, slots, size, 0 if shares_layers else layer_size)

    def check(self, stack: TransformerConfig, start: int, stop: int) -> None:
        """That `stack` may use these positions."""
        if stack != self.stack:
            raise ValueError("the cache was made for another network")
        if not 0 <= start <= stop <= min(self.capacity, c.MAX_SLOTS // 2):
            raise ValueError(f"positions {start} to {stop} are beyond a cache of {self.capacity}")

    def view(self, length: int, memory_frames: range = range(0), skipped: range = range(0)) -> Any:
        """The first `length` positions but for the `skipped`, and the silence that lies beyond them."""
        first_silent = visible_slots(memory_frames, length).start
        return c.View(
            self.struct,
            length,
            min(max(skipped.start, 0), length),
            max(min(skipped.stop, length), 0),
            first_silent,
        )

    def copy_from(self, other: "SlotCache", length: int) -> None:
        panels, rest = divmod(length, c.LANES)
        self._keys[:, :panels] = other._keys[:, :panels]
        if rest:
            self._keys[:, panels, :, :rest] = other._keys[:, panels, :, :rest]
        self._values[:, :, :length] = other._values[:, :, :length]
