"""A stream's input, in order, handed on in blocks that do not depend on how it was cut."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from ced.audio.arrays import as_frames
from ced.audio.downmix import Downmix
from ced.audio.units import Samples

_BLOCKS_PER_SECOND = 100


@dataclass(frozen=True)
class Flush:
    ends_stream: bool = False


@dataclass(frozen=True)
class Configure:
    chunk_ms: int
    look_ahead_ms: int


Command = Flush | Configure


class Inbox:
    """One thread may put while another takes."""

    def __init__(self, sample_rate: int) -> None:
        self._block_samples = sample_rate // _BLOCKS_PER_SECOND
        self._downmix = Downmix(sample_rate)
        self._items: deque[Samples | Command] = deque()
        self._remainder = np.zeros(0, np.float32)
        self.received_samples = 0

    def __bool__(self) -> bool:
        return bool(self._items)

    def put_audio(self, samples: Any) -> None:
        mono = self._downmix.mix(as_frames(samples))
        self.received_samples += len(mono)
        joined = np.concatenate([self._remainder, mono])
        whole = len(joined) - len(joined) % self._block_samples
        self._remainder = joined[whole:].copy()
        if whole:
            self._items.append(joined[:whole])

    def put_command(self, command: Command) -> None:
        if len(self._remainder):
            self._items.append(self._remainder)
            self._remainder = np.zeros(0, np.float32)
        self._items.append(command)

    def take(self) -> Samples | Command:
        item = self._items[0]
        if isinstance(item, np.ndarray) and len(item) > self._block_samples:
            self._items[0] = item[self._block_samples :]
            return item[: self._block_samples]
        return self._items.popleft()
