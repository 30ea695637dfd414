"""Keys and values of many streams in one tensor, so that one call attends for a whole batch."""

import weakref

import torch
from torch import Tensor

from ced.whisper.dimensions import TransformerConfig
from ced.whisper.masks import visible_slots
from ced.whisper.silence import Memory

SPARE_PLACE = 0  # for what pads a batch, as a place's last slot is for what pads its rows
_FIRST_PLACES = 2
_MOST_NEW_PLACES = 4  # at a time, since one place of a large checkpoint takes over 100 MB
_WINDOW_SLOTS = 256


class Place:
    """A stream's cache. It goes back to its pool when nothing refers to it."""

    def __init__(self, pool: "Pool", index: int) -> None:
        self.pool, self.index = pool, index

    @property
    def positions(self) -> Tensor:
        """[layers, 2, heads, capacity, size]"""
        return self.pool.keys_values[:, :, self.index, :, self.pool.origin : self.pool.spare_slot]


class Pool:
    """Each place is [memory slots | positions | a spare slot]. The pool grows when all are taken."""

    def __init__(self, stack: TransformerConfig, capacity: int, like: Tensor, memory: Memory | None) -> None:
        self._memory = memory
        self.origin = len(memory.frames) if memory else 0
        self.spare_slot = self.origin + capacity
        size = stack.width // stack.heads
        self.keys_values = like.new_zeros(
            stack.layers, 2, _FIRST_PLACES, stack.heads, self.spare_slot + 1, size
        )
        self._bias = like.new_zeros(self.spare_slot + 1)
        self._bias[: self.origin] = memory.bias if memory else 0
        self._free = list(range(SPARE_PLACE + 1, _FIRST_PLACES))

    def take(self) -> Place:
        if not self._free:
            count = self.keys_values.shape[2]
            more = torch.zeros_like(self.keys_values[:, :, : min(count - 1, _MOST_NEW_PLACES)])
            self.keys_values = torch.cat([self.keys_values, more], dim=2)
            self._free += range(count, self.keys_values.shape[2])
        place = Place(self, self._free.pop())
        weakref.finalize(place, self._free.append, place.index)
        place.positions.zero_()  # a hidden slot has a weight of 0, which would not cancel an overflow
        if self._memory:
            self.keys_values[:, :, place.index, :, : self.origin] = self._memory.keys_values
        return place

    def visible(self, length: int) -> tuple[int, int]:
        """The first slot that `length` positions leave in view, and the one past the last."""
        if self.origin + length > self.spare_slot:
            raise ValueError(f"position {length} is beyond the cache")
        slots = visible_slots(self._memory.frames if self._memory else range(0), length)
        return slots.start, slots.stop

    def window(self, length: int) -> int:
        """One of a few counts of slots, which holds `length` positions."""
        return min(-(-(self.origin + length) // _WINDOW_SLOTS) * _WINDOW_SLOTS, self.spare_slot)

    def mask(self, first: Tensor, stop: Tensor, window: int) -> Tensor:
        """[batch, 1, rows or 1, window], to add to the scores. The bounds are [batch, rows or 1]."""
        slot = torch.arange(window, device=first.device)
        is_hidden = (slot < first[..., None]) | (slot >= stop[..., None])
        return torch.where(is_hidden, -torch.inf, self._bias[:window])[:, None]

    def write(self, layer: int, places: Tensor, slots: Tensor, keys_values: Tensor) -> None:
        """`slots` is [batch, rows], and `keys_values` [2, heads, batch * rows, size]."""
        rows = keys_values.permute(2, 0, 1, 3).unflatten(0, slots.shape)
        self.keys_values[layer, :, places[:, None], :, slots] = rows

    def read(self, layer: int, places: Tensor, window: int) -> Tensor:
        """[2, batch, heads, window, size]"""
        return self.keys_values[layer, :, :, :, :window].index_select(1, places)
