"""The library's streams. `Stream` runs on the caller's thread, and `LocalStream` is for asyncio."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import numpy as np

from ced.audio.arrays import LARGE_BLOCK_SECONDS
from ced.errors import AudioError, UntilError
from ced.events import Done, Event
from ced.settings import StreamSettings
from ced.streaming.recording import RecordingState
from ced.streaming.scheduler import Scheduler, StreamRequest, Update, run_until_idle
from ced.streaming.state import StreamState
from ced.text.transcript import DoneTexts

MAX_AHEAD_SECONDS = 30  # `LocalStream.send` waits while more audio than this is not yet decoded
_THREADS = 2  # so that one stream's encoder and decoder overlap


class Stream:
    """A live stream, made by `Model.stream`. Each method does all the due work, and returns its events."""

    def __init__(self, state: StreamState) -> None:
        self._state = state
        self._texts = DoneTexts()  # the state keeps only the end of a long transcript, and this keeps it all

    @property
    def settings(self) -> StreamSettings:
        return self._state.settings

    @property
    def voices(self) -> str | None:
        """The speakers' voices so far. A later stream that is given them keeps their numbers."""
        return self._state.voices

    def feed(self, samples: Any) -> list[Event]:
        """Take floats or int16, as [samples] or [samples, channels], or bytes of 16-bit PCM."""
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

    def configure(self, **changes: Any) -> list[Event]:
        """Change any of `ced.settings.CHANGEABLE` from this point in the audio on."""
        self._state.put_configure(**changes)
        return self._run()

    def finish(self) -> list[Event]:
        """Commit the last words, and end with `Done`."""
        self._state.put_end()
        return self._run()

    def _run(self) -> list[Event]:
        return self._texts.follow(run_until_idle([self._state]))


def source_events(state: StreamState | RecordingState, blocks: Iterable[np.ndarray]) -> Iterator[Event]:
    """Yields the events of a whole source. If it breaks off, its error is raised in place of `Done`."""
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

    yield from map(texts.take, played := UntilError(play()))
    state.put_end()
    for event in run_until_idle([state]):
        if isinstance(event, Done):
            played.raise_error()
        yield texts.take(event)


class LocalStream:
    """Made by `Model.connect`. Iterate over it for the events, up to `Done`."""

    def __init__(self, state: StreamState, wake: Callable[[], None]) -> None:
        self._state, self._wake = state, wake
        self._events: asyncio.Queue[Event | Exception | None] = asyncio.Queue()  # None comes last
        self._stepped = asyncio.Event()  # wakes a `send` that is waiting for the model
        self._texts = DoneTexts()
        self._is_input_closed = False  # the caller has ended the stream, or left its `async with`
        self._is_over = False  # no more events will come

    @property
    def voices(self) -> str | None:
        return self._state.voices

    async def send(self, samples: Any) -> None:
        """Adds audio, and waits if the model is far behind. Iterating raises any error of the model."""
        state = self._state
        while not self._is_over and state.received_seconds - state.decoded_seconds > MAX_AHEAD_SECONDS:
            self._stepped.clear()
            await self._stepped.wait()
        if self._is_input_closed or not self._is_over:
            state.put_audio(samples)  # this raises if the input is closed
            self._wake()
        await asyncio.sleep(0)

    async def flush(self) -> None:
        self._state.put_flush()
        self._wake()

    async def reset(self) -> None:
        self._state.put_flush(resets=True)
        self._wake()

    async def configure(self, **changes: Any) -> None:
        self._state.put_configure(**changes)
        self._wake()

    async def end(self) -> None:
        if not self._is_input_closed:
            self._is_input_closed = True
            self._state.put_end()
            self._wake()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not (self._is_over and self._events.empty()) and (item := await self._events.get()):
            if isinstance(item, Exception):
                raise item
            yield item

    def _take(self, update: Update) -> None:
        for item in filter(None, [*self._texts.follow(update.events), update.error]):
            self._events.put_nowait(item)
        self._stepped.set()
        if update.is_last:
            self._stop()

    def _stop(self) -> None:
        self._is_over = True
        self._events.put_nowait(None)
        self._stepped.set()


class SharedScheduler:
    """One scheduler for all of a model's asyncio streams. Its threads run only while a stream is open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._scheduler: Scheduler | None = None
        self._streams = 0

    @asynccontextmanager
    async def open(self, state: StreamState) -> AsyncIterator[LocalStream]:
        loop, scheduler = asyncio.get_running_loop(), self._acquire()
        stream = LocalStream(state, scheduler.wake)

        def deliver(update: Update) -> None:
            with suppress(RuntimeError):  # a closed event loop must not stop threads that others share
                loop.call_soon_threadsafe(stream._take, update)

        scheduler.add(request := StreamRequest(state, deliver))
        try:
            yield stream
        finally:
            scheduler.remove(request)
            state.why_closed, stream._is_input_closed = state.why_closed or "was closed", True
            stream._stop()
            if self._release():
                await asyncio.shield(asyncio.to_thread(scheduler.stop))

    def _acquire(self) -> Scheduler:
        with self._lock:
            if self._scheduler is None:
                self._scheduler = Scheduler(_THREADS)
                self._scheduler.start()
            self._streams += 1
            return self._scheduler

    def _release(self) -> bool:
        """Counts a stream as closed, and returns whether it was the last."""
        with self._lock:
            self._streams -= 1
            self._scheduler = self._scheduler if self._streams else None
            return not self._streams
