"""One live stream, as a Python caller has it: audio in, events out, on the caller's thread."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ced.audio.io.pacing import LARGE_BLOCK_SECONDS
from ced.errors import AudioError
from ced.events import Done, Event
from ced.settings import StreamSettings
from ced.streaming.channels import AnyState
from ced.streaming.scheduler import run_until_idle
from ced.support.faults import UntilFault
from ced.text.done import DoneTexts


class Stream:
    """Made by `Model.stream`. The state's memory is bounded, so the whole transcript is kept here."""

    def __init__(self, state: AnyState) -> None:
        self._state, self._texts = state, DoneTexts()

    @property
    def settings(self) -> StreamSettings:
        return self._state.settings

    def feed(self, samples: Any) -> list[Event]:
        """Take float or int16 [samples] or [samples, channels], or PCM bytes. Bad ones change nothing."""
        self._state.put_audio(samples)
        return self._run() if self._state.can_encode else []

    def flush(self) -> list[Event]:
        """Close the segment now, and carry on."""
        self._state.put_flush()
        return self._run()

    def reset(self) -> list[Event]:
        """A flush that also forgets the context: the earlier audio, its text and its detected language."""
        self._state.put_flush(resets=True)
        return self._run()

    def configure(
        self, look_ahead_ms: int | None = None, chunk_ms: int | None = None, **others: Any
    ) -> list[Event]:
        """Change any of `ced.settings.CHANGEABLE` from this point in the audio on."""
        self._state.put_configure(look_ahead_ms=look_ahead_ms, chunk_ms=chunk_ms, **others)
        return self._run()

    def finish(self) -> list[Event]:
        """Commit the last words, and end with `Done`."""
        self._state.put_end()
        return self._run()

    def _run(self) -> list[Event]:
        return self._texts.follow(run_until_idle([self._state]))


def live_events(state: AnyState, blocks: Iterable[np.ndarray]) -> Iterator[Event]:
    """The events of a whole source. If it breaks off, its error takes the place of `Done`."""
    step, texts = LARGE_BLOCK_SECONDS * state.settings.sample_rate, DoneTexts()

    def play() -> Iterator[Event]:
        for block in blocks:
            if not isinstance(block, np.ndarray) or not block.ndim:
                raise AudioError(
                    "audio must be a path, a binary file, a NumPy array or an iterable of arrays"
                )
            for start in range(0, len(block), step):
                state.put_audio(block[start : start + step])
                yield from run_until_idle([state])

    yield from map(texts.take, played := UntilFault(play()))
    state.put_end()
    for event in run_until_idle([state]):
        if isinstance(event, Done):
            played.raise_fault()
        yield texts.take(event)
