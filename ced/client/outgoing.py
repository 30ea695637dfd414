"""What a client has to send, kept until the server can no longer need it again."""

import json
from collections import deque
from typing import Any

import numpy as np

SAMPLE_BYTES = 2


class Outgoing:
    """Positions count samples from the start of the stream."""

    def __init__(self, channels: int = 1) -> None:
        self._channels, self.frame_bytes = channels, channels * SAMPLE_BYTES
        self._audio = bytearray()
        self._first = 0
        self._commands: deque[tuple[int, dict[str, Any]]] = deque()  # not yet answered
        self._commands_sent = 0
        self.sent = 0

    @property
    def total(self) -> int:
        return self._first + len(self._audio) // self.frame_bytes

    def add_audio(self, data: bytes) -> None:
        self._audio += data

    def add_command(self, command: dict[str, Any]) -> None:
        self._commands.append((self.total, command))

    def answered(self) -> dict[str, Any]:
        """Gives the command."""
        self._commands_sent -= 1
        return self._commands.popleft()[1]

    def forget_before(self, position: int) -> None:
        count = max(0, min(position, self.sent) - self._first)
        del self._audio[: count * self.frame_bytes]
        self._first += count

    def rewind(self) -> None:
        self.sent, self._commands_sent = self._first, 0

    def mute(self, channel: int, before: int) -> None:
        """For a channel that needs less sent again than another does."""
        frames = np.frombuffer(self._audio, "<i2").reshape(-1, self._channels)
        frames[: max(before - self._first, 0), channel] = 0

    def next_message(self, stop: int) -> bytes | str | None:
        """The next command, or the audio up to it and no further than `stop`."""
        if self._commands_sent < len(self._commands):
            position, command = self._commands[self._commands_sent]
            if position <= self.sent:
                self._commands_sent += 1
                return json.dumps(command)
            stop = min(stop, position)
        start, self.sent = self.sent, max(self.sent, min(stop, self.total))
        begin, end = ((position - self._first) * self.frame_bytes for position in (start, self.sent))
        return bytes(self._audio[begin:end]) or None
