"""A stream's input, in order, handed on in the sizes that are asked for, however it was cut."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from ced.audio.arrays import Input
from ced.audio.downmix import Downmix
from ced.audio.units import Samples
from ced.settings import StreamSettings


@dataclass(frozen=True)
class Flush:
    ends_stream: bool = False
    resets: bool = False  # the context is forgotten too


@dataclass(frozen=True)
class Configure:
    settings: StreamSettings
    safe_frames: int  # for a new segment, whose room depends on the prompt


Command = Flush | Configure


class Inbox:
    """One thread may put while another takes, so each count has one writer."""

    def __init__(self, sample_rate: int, channels: int = 1) -> None:
        self._input, self._downmix = Input(channels), Downmix(sample_rate)
        self._items: deque[Samples | Command] = deque()
        self._commands_put = self.commands_taken = self._samples_taken = 0
        self.received_samples = 0

    @property
    def held_samples(self) -> int:
        return self.received_samples - self._samples_taken

    def has(self, samples: int) -> bool:
        """That many samples, or a command."""
        return self.held_samples >= samples or self._commands_put > self.commands_taken

    def put_audio(self, samples: Any) -> None:
        if len(mono := self._downmix.mix(self._input.frames(samples))):
            self._items.append(mono.copy())  # the caller may use its array again
            self.received_samples += len(mono)

    def put_command(self, command: Command) -> None:
        self._items.append(command)
        self._commands_put += 1

    def take(self, samples: int) -> Samples | Command:
        """That many samples, or those before the next command, or else that command."""
        parts = []
        while samples and isinstance(item := self._items[0], np.ndarray):
            parts.append(item[:samples])
            if len(item) > samples:
                self._items[0] = item[samples:]
            else:
                self._items.popleft()
            samples -= len(parts[-1])
        if not parts:
            self.commands_taken += 1
            return self._items.popleft()
        joined = np.concatenate(parts)
        self._samples_taken += len(joined)
        return joined
