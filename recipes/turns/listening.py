"""Plays scenes to a model with `turns` on, and records each pause that its turn head judges."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scenes import Scene

import ced
from ced.decoding.heads import TurnPolicy
from ced.settings import StreamSettings
from ced.streaming.scheduler import Scheduler, StreamRequest, Update
from ced.streaming.state import StreamState

_STREAMS = 16  # in one batch


@dataclass(frozen=True)
class Asked:
    """One pause that the turn head judged, and its probability that the turn has ended."""

    audio_time: float
    features: NDArray[np.float32]
    ending: float


@dataclass
class Listener:
    """Stands in for the turn head. Without a `policy`, it gives every pause the longest wait."""

    policy: TurnPolicy | None
    stream: StreamState = field(init=False)
    asked: list[Asked] = field(default_factory=list)
    turns: list[ced.TurnEnd] = field(default_factory=list)

    @property
    def turn_ends(self) -> list[float]:
        return [turn.audio_time for turn in self.turns]

    def ending(self, features: NDArray[np.float32]) -> float:
        ending = self.policy.ending(features) if self.policy else 0.0
        step = self.stream._channels[0].encoded[0].step  # the step that is being decoded
        self.asked.append(Asked(step.audio_time, features, ending))
        return ending

    def deliver(self, update: Update) -> None:
        if update.error:
            raise update.error
        self.turns += [event for event in update.events if isinstance(event, ced.TurnEnd)]


def listen(
    model: ced.Model, scenes: Sequence[Scene], policy: TurnPolicy | None, **more: Any
) -> list[Listener]:
    listeners = [Listener(policy) for _ in scenes]
    for first in range(0, len(scenes), _STREAMS):
        scheduler = Scheduler()
        for scene, listener in zip(scenes[first : first + _STREAMS], listeners[first:], strict=False):
            settings = StreamSettings.resolve(language=scene.language, turns=True, **more)
            listener.stream = StreamState(replace(model.recogniser, turn_policy=listener), settings)
            listener.stream.put_audio(scene.samples)
            listener.stream.put_end()
            scheduler.add(StreamRequest(listener.stream, listener.deliver, background=True))
        while scheduler.step():
            pass
        for listener in listeners[first : first + _STREAMS]:
            del listener.stream  # frees its caches
    return listeners
