"""Merges the events of a multichannel stream into one sequence, whose order does not depend on timing.

Channels are recognised separately, and one may get ahead of another. So each event is held back until no
other channel can still give an earlier one.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from ced.events import Commit, Configured, Done, Event, Flushed, Revision, Translation

# Where a step stands in the stream's input: its audio time, and the number of commands before it.
Place = tuple[float, int]
AT_ONCE: Place = (-math.inf, 0)  # for an event that need not wait for the other channels

# Tells whether a channel has already given all its events up to and including a place.
HasPassed = Callable[[int, Place], bool]

# Events are sorted by place. At one place the answers to commands go last, and channel 0 goes last.
_Rank = tuple[Place, bool, int]


def on_channel(event: Event, channel: int, is_speaker: bool) -> Event:
    """Marks an event with its channel. If the channel `is_speaker`, its words get that speaker too."""
    if is_speaker and isinstance(event, Commit | Revision | Translation):
        event = replace(event, words=tuple(replace(word, speaker=channel) for word in event.words))
    return replace(event, channel=channel)


class Merge:
    def __init__(self, channels: int, are_speakers: bool) -> None:
        self._are_speakers = are_speakers
        self._held: list[deque[tuple[_Rank, Event]]] = [deque() for _ in range(channels)]
        self._dones: list[Event] = []  # they are released together, once every channel has ended

    @property
    def held_since(self) -> float:
        return min((event.audio_time for queue in self._held for _, event in queue), default=math.inf)

    def hold(self, channel: int, place: Place, events: Iterable[Event]) -> None:
        for event in events:
            is_answer = isinstance(event, Flushed | Configured | Done)
            self._held[channel].append(((place, is_answer, -channel), event))

    def next_channel(self, has_passed: HasPassed) -> int | None:
        """The channel whose oldest event may be released now, if there is one."""
        if not (oldest := [(queue[0][0], channel) for channel, queue in enumerate(self._held) if queue]):
            return None
        (place, *_), channel = min(oldest)
        empty = (other for other, queue in enumerate(self._held) if not queue)
        return channel if all(has_passed(other, place) for other in empty) else None

    def release(self, has_passed: HasPassed) -> list[Event]:
        events: list[Event] = []
        while (channel := self.next_channel(has_passed)) is not None:
            event = on_channel(self._held[channel].popleft()[1], channel, self._are_speakers)
            (self._dones if isinstance(event, Done) else events).append(event)
        if len(self._dones) == len(self._held):
            events += sorted(self._dones, key=lambda done: -(done.channel or 0))
            self._dones = []
        return events
