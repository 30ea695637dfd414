"""The async client of /v1/stream: `connect` and `stream_events`. It loads no model.

`RemoteStream.send` only adds audio to a buffer. A task sends it from there, a little ahead of the progress
that the server reports. If the connection is lost, that task opens another with dialing.py, and sends some
of the buffer again. resuming.py joins the events of all the connections into one stream.
"""

import asyncio
import json
import random
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from ssl import SSLContext
from typing import Any

from numpy.typing import NDArray
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ced.audio.arrays import Input
from ced.audio.downmix import mixer
from ced.audio.units import SAMPLE_RATE
from ced.audio.wire import to_s16le
from ced.errors import ServingError, StreamClosedError
from ced.events import Done, Event, answers_command, event_from_dict, is_last
from ced.serving.client.dialing import dial, error_from_dict
from ced.serving.client.resuming import ResendBuffer, Splicer
from ced.settings import StreamSettings, check_changes
from ced.text.languages import resolve_language

# The client sends this far ahead of the server's progress. That keeps a GPU busy, but does not fill the
# server's buffer, which would hold up pings.
IN_FLIGHT_SECONDS = 20
MAX_AHEAD_SECONDS = 120  # `send` buffers this much before it waits, so a microphone can outlast an outage
MESSAGE_BYTES = 32_768
MAX_BACKOFF_SECONDS = 2.0
LAST_READ_SECONDS = 1.0  # how long a cancelled `feed` waits for a read of its source to return

_RETRIED = ("connection", "busy", "shutting_down")
_VOICES_REFUSED = ("bad_voices", "too_large")


class RemoteStream:
    """A stream on a server, which `connect` opens. Iterate over it for the events, up to `Done`."""

    def __init__(
        self,
        open_connection: Callable[[dict[str, Any]], Any],
        settings: dict[str, Any],
        reconnect_seconds: float,
        on_notice: Callable[[dict[str, Any]], None] | None,
        channels: int,
    ) -> None:
        self.ready: dict[str, Any] = {}
        self._open_connection, self._settings = open_connection, settings
        self._reconnect_seconds = reconnect_seconds
        self._notify = on_notice or (lambda notice: None)
        self._rate = settings["sample_rate"]
        sent_channels = settings["channels"]
        self._input = Input(channels)
        self._downmix = mixer(self._rate, sent_channels if settings.get("multichannel") else None)
        self._buffer = ResendBuffer(sent_channels)
        self._splicers = [
            Splicer(bool(settings.get("revise")), bool(settings.get("translate")))
            for _ in range(sent_channels)
        ]
        self._events: asyncio.Queue[Event | Exception] = asyncio.Queue()
        self._changed = asyncio.Event()
        self._offset_samples = 0  # where in the stream the current connection's audio starts
        self._decoded_samples = 0  # how far into the stream the server has got
        self._is_ended = False
        self._is_over = False  # the last event or an error is in the queue

    @property
    def voices(self) -> str | None:
        """The speakers' voices so far. A later stream that is given them keeps their numbers."""
        return self._settings.get("voices")

    async def send(self, samples: NDArray | bytes) -> None:
        """This waits while the server is far behind. If the stream has failed, iterating raises the cause."""
        self._check_open()
        data = to_s16le(self._downmix.mix(self._input.frames(samples)))
        max_ahead_samples = MAX_AHEAD_SECONDS * self._rate
        while not self._is_over and self._buffer.total - self._decoded_samples > max_ahead_samples:
            await self._wait_for_change()
        if not self._is_over:
            self._buffer.add_audio(data)
            self._changed.set()
        await asyncio.sleep(0)

    async def flush(self) -> None:
        self._command({"type": "flush"})

    async def reset(self) -> None:
        self._command({"type": "reset"})

    async def configure(self, **changes: Any) -> None:
        changes = check_changes(**changes)
        # Check here what the server would refuse, since a refused command would never get its answer.
        StreamSettings.resolve(turns=changes.get("turns"), vad=self.ready["vad"])
        if "language" in changes:
            resolve_language(changes["language"], self.ready["languages"])
        self._command({"type": "configure", **changes})

    async def end(self) -> None:
        if not self._is_ended:
            self._command({"type": "end"})
            self._is_ended = True

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not (self._is_over and self._events.empty()):
            item = await self._events.get()
            if isinstance(item, Exception):
                raise item
            yield item

    def _check_open(self) -> None:
        if self._is_ended:
            raise StreamClosedError("the stream has ended, and takes no more input")

    def _command(self, command: dict[str, Any]) -> None:
        self._check_open()
        self._buffer.add_command(command)
        self._changed.set()

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _open(self) -> ClientConnection:
        connection, self.ready = await self._open_connection(self._settings)
        return connection

    async def _run(self, connection: ClientConnection) -> None:
        try:
            await self._run_connections(connection)
        except Exception as error:
            self._events.put_nowait(error)
        self._is_over = True
        self._changed.set()

    async def _run_connections(self, connection: ClientConnection) -> None:
        deadline, furthest = 0.0, -1
        while True:
            last_words: list[Event] = []
            opened_at = time.monotonic()
            try:
                return await self._run_connection(connection, last_words)
            except ServingError as error:
                lost = error
            # Only a connection that made progress or lasted long renews the deadline. Otherwise, audio that
            # brings down every server would be sent for ever.
            if self._decoded_samples > furthest or time.monotonic() - opened_at > self._reconnect_seconds:
                deadline = time.monotonic() + self._reconnect_seconds
                furthest = max(furthest, self._decoded_samples)
            try:
                connection = await self._reconnect(lost, deadline)
            except ServingError:
                for event in last_words:
                    self._deliver(event)
                raise

    async def _reconnect(self, lost: ServingError, deadline: float) -> ClientConnection:
        if lost.code not in _RETRIED or time.monotonic() >= deadline:
            raise lost
        self._notify({"type": "reconnecting", "reason": lost.message})
        wait_seconds = 0.1
        while time.monotonic() < deadline:
            await asyncio.sleep(random.uniform(0.5, 1) * wait_seconds)  # jitter spreads the clients out
            wait_seconds = min(2 * wait_seconds, MAX_BACKOFF_SECONDS)
            try:
                connection = await self._open()
            except ServingError as error:
                if error.code in _VOICES_REFUSED and self.voices:  # go on without them
                    self._settings["voices"] = None
                    notice = {"type": "error", "code": "bad_voices", "message": str(error), "fatal": False}
                    self._notify(notice)
                elif error.code not in _RETRIED:
                    raise
                continue
            self._rewind()
            self._notify({"type": "reconnected", "resent_from": self._offset_seconds})
            return connection
        message = f"{lost.message}, and no server took over in {self._reconnect_seconds:g} s"
        raise ServingError(lost.code, message)

    def _rewind(self) -> None:
        """Go back to the oldest audio in the buffer, where the new connection will start."""
        self._buffer.rewind()
        self._offset_samples = self._decoded_samples = self._buffer.sent
        for channel, splicer in enumerate(self._splicers):
            self._buffer.mute(channel, round(splicer.resume_seconds * self._rate))
            splicer.restart(self._offset_seconds)

    @property
    def _offset_seconds(self) -> float:
        return self._offset_samples / self._rate

    async def _run_connection(self, connection: ClientConnection, last_words: list[Event]) -> None:
        """Send and receive on one connection. Return at `Done`, or raise if the connection is lost.

        A server that shuts down may cut a word in half. So its `last_words` are set aside, and are used only
        if no other server takes over.
        """
        sender = asyncio.create_task(self._send_all(connection))
        lost = ServingError("connection", "the connection to the server was lost")
        try:
            async for message in connection:
                record = json.loads(message)
                if record.get("type") == "error" and record.get("fatal", True):
                    raise error_from_dict(record)
                if record.get("type") == "closing":
                    lost = ServingError("shutting_down", "the server shut down")
                event = event_from_dict(record)
                if event is None:
                    self._take_notice(record, closing=lost.code == "shutting_down")
                elif lost.code == "shutting_down":
                    if not isinstance(event, Done):
                        last_words.append(event)
                else:
                    self._deliver(event)
                    if is_last(event):
                        self._is_over = True  # set now, as the user's task may run while the socket closes
                        return
        except ConnectionClosed:
            pass
        finally:
            sender.cancel()
            await connection.close()
        raise lost

    def _take_notice(self, record: dict[str, Any], closing: bool) -> None:
        if record.get("type") == "progress" and not closing:
            self._decoded_samples = self._offset_samples + round(record["decoded"] * self._rate)
            # A finished recording's audio is `decoded` once it is in a window, long before its words come.
            settled = record["committed" if self._settings.get("finished") else "decoded"]
            for splicer in self._splicers:
                splicer.decoded(self._offset_seconds + settled)
            self._forget_audio()
            self._changed.set()
        elif record.get("type") == "voices":
            self._settings["voices"] = record["state"]
            return
        elif record.get("type") == "speakers":
            for turn in record["turns"]:
                turn["start"] = round(turn["start"] + self._offset_seconds, 3)
        self._notify(record)

    def _deliver(self, event: Event) -> None:
        if answers_command(event):  # a new connection must start with the settings as they now are
            command = self._buffer.answered()
            self._settings.update({name: value for name, value in command.items() if name != "type"})
        for each in self._splicers[event.channel or 0].take(event):
            self._events.put_nowait(each)
        self._forget_audio()

    def _forget_audio(self) -> None:
        needed_from = min(splicer.resume_seconds for splicer in self._splicers)
        self._buffer.forget_before(round(needed_from * self._rate))

    async def _send_all(self, connection: ClientConnection) -> None:
        limits = self.ready["limits"]
        message_samples = min(MESSAGE_BYTES, limits["max_message_bytes"]) // self._buffer.frame_bytes
        with suppress(ConnectionClosed):
            while True:
                furthest = self._decoded_samples + IN_FLIGHT_SECONDS * self._rate
                stop = min(self._buffer.sent + message_samples, furthest)
                if (message := self._buffer.next_message(stop)) is not None:
                    await connection.send(message)
                    continue
                try:
                    async with asyncio.timeout(limits["idle_seconds"] / 3):
                        await self._wait_for_change()
                except TimeoutError:
                    await connection.send('{"type": "keep_alive"}')


@asynccontextmanager
async def connect(
    url: str,
    *,
    sample_rate: int = SAMPLE_RATE,
    api_key: str | None = None,
    reconnect_seconds: float = 30.0,
    on_notice: Callable[[dict[str, Any]], None] | None = None,
    ssl: SSLContext | None = None,
    **settings: Any,
) -> AsyncIterator[RemoteStream]:
    """Open a stream. `settings` are those of `Model.stream`, and None leaves one to the server."""
    open_connection = partial(dial, url, api_key=api_key, ssl=ssl)
    shape = StreamSettings.resolve(**{name: settings.get(name) for name in ("multichannel", "channels")})
    wire = {"sample_rate": sample_rate, "encoding": "s16le", "channels": shape.channels_apart or 1}
    query = {**settings, **check_changes(language=settings.get("language")), **wire, "progress": True}
    if query.get("voices") and query.get("speakers") is None:
        query["speakers"] = True
    stream = RemoteStream(open_connection, query, reconnect_seconds, on_notice, shape.channels)
    task = asyncio.create_task(stream._run(await stream._open()))
    try:
        await asyncio.sleep(0)  # let the task start, so that it closes the connection even if cancelled
        yield stream
    finally:
        if not stream._is_over:
            task.cancel()
        await asyncio.wait([task])


async def stream_events(
    url: str, blocks: Iterable[NDArray] | AsyncIterable[NDArray], **options: Any
) -> AsyncIterator[Event]:
    """The events for a whole source. If reading it fails, its words so far come first, and then the error."""
    async with connect(url, **options) as stream:
        feeder = asyncio.create_task(feed(blocks, stream.send, stream.end))
        try:
            async for event in stream:
                if isinstance(event, Done):
                    await feeder
                yield event
        finally:
            feeder.cancel()
            await asyncio.gather(feeder, return_exceptions=True)


async def feed(
    blocks: Iterable[NDArray] | AsyncIterable[NDArray],
    send: Callable[[NDArray], Awaitable[None]],
    end: Callable[[], Awaitable[None]],
) -> None:
    """Send a source that may block, as a microphone or a pipe does, without stopping the event loop."""
    try:
        async for block in blocks if isinstance(blocks, AsyncIterable) else _read_in_threads(iter(blocks)):
            await send(block)
    finally:
        await end()


async def _read_in_threads(blocks: Iterator[NDArray]) -> AsyncIterator[NDArray]:
    def read(result: Future) -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(next(blocks, None))
            except Exception as error:
                result.set_exception(error)

    while True:
        # Not an executor: Python joins its threads at exit, and would hang on a read of a silent pipe.
        result: Future[NDArray | None] = Future()
        thread = threading.Thread(target=read, args=(result,), daemon=True)
        thread.start()
        try:
            block = await asyncio.wrap_future(result)
        except asyncio.CancelledError:
            await asyncio.to_thread(thread.join, LAST_READ_SECONDS)  # the caller is about to close the source
            raise
        if block is None:
            return
        yield block
