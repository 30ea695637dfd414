"""The Wyoming protocol, for Home Assistant, on a TCP port of its own. It needs the `wyoming` extra.

A client sends `transcribe` with its hints, then `audio-start`, `audio-chunk`s and `audio-stop`. It gets the
text so far as `transcript-chunk`s, and then the whole `transcript`. Wyoming calls every message an event.
"""

import asyncio
import io
import json
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from pydantic import BaseModel, NonNegativeInt
from wyoming.asr import Transcribe, Transcript, TranscriptChunk, TranscriptStart, TranscriptStop
from wyoming.audio import AudioChunk, AudioChunkConverter
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_write_event, write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info
from wyoming.ping import Pong

from ced import __version__
from ced.errors import ServingError
from ced.events import Commit, Partial, Segment
from ced.serving.connections import GOODBYE_SECONDS, Address, accepted
from ced.serving.hints import leading_keyterms
from ced.serving.limits import CommandLimiter, Limits
from ced.serving.service import Service
from ced.serving.session import Session
from ced.serving.sockets import check_size
from ced.support.environment import is_loopback

# The deadline for each event can be short, because Home Assistant connects afresh for each utterance and
# sends its audio as it is recorded.
EVENT_SECONDS = 20.0
# After an error, the connection stays open for this long. Closing it while the client is still sending would
# reset it, and the client might never read the error.
LINGER_SECONDS = 2.0
MAX_CHUNK_CHARACTERS = 100_000  # each transcript-chunk repeats the text so far, so its length needs a limit
# These limit the connections that have no utterance under way.
WAITING_PER_STREAM = 4
MAX_WAITING = 64

_COUNTED_BY_SERVICE = ("busy", "bad_settings", "shutting_down")  # `Service.open` has already reported these
_SHAPE = "a Wyoming event must be a line of JSON with a type, an object as its data, and lengths of 0 or more"


Connections = dict["Connection", asyncio.Task[None]]

log = logging.getLogger("ced.serving")


@asynccontextmanager
async def listen(address: Address, service: Service) -> AsyncIterator[None]:
    connections: Connections = {}
    accepting = asyncio.create_task(_accept(address.socket, service, connections))
    log.info("Wyoming at %s port %d", *address.socket.getsockname()[:2])
    if not is_loopback(address.host):
        log.warning("Wyoming has no keys: anyone who can reach its port can use this server")
    try:
        yield
    finally:
        accepting.cancel()
        await asyncio.wait([accepting])
        address.socket.close()
        if replies := [each.reply for each in connections if each.reply]:
            await asyncio.wait(replies, timeout=GOODBYE_SECONDS)
        for connection in connections:
            connection.hang_up()
        if connections:
            await asyncio.wait(connections.values(), timeout=GOODBYE_SECONDS)


async def _accept(listener: socket.socket, service: Service, connections: Connections) -> None:
    max_waiting = min(WAITING_PER_STREAM * service.limits.max_streams, MAX_WAITING)
    async for peer in accepted(listener):
        try:
            connection = Connection(service, *await asyncio.open_connection(sock=peer))
        except OSError:  # the client has already gone
            continue
        waiting = [each for each in connections if each.is_waiting]
        if len(waiting) >= max_waiting:  # refusing the new one would let silent clients lock everyone out
            min(waiting, key=lambda each: each.last_event_at).evict()
        _start(connection, connections)


def _start(connection: "Connection", connections: Connections) -> None:
    connections[connection] = asyncio.create_task(connection.run())
    connections[connection].add_done_callback(lambda _: connections.pop(connection))


class Connection:
    """One client. It may send several utterances in turn, and each gets its own session."""

    def __init__(self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reply: asyncio.Task[None] | None = None  # sends the current utterance's text
        self.last_event_at = time.monotonic()
        self._service, self._reader, self._writer = service, reader, writer
        self._deadline_seconds = min(EVENT_SECONDS, service.limits.idle_seconds)
        self._request = Transcribe()
        self._limiter = CommandLimiter()
        self._session: Session | None = None
        self._format: tuple[int, int] | None = None  # the current utterance's rate and channels
        self._is_over = False  # no more events are handled or sent
        # A write then returns only once the kernel has all its bytes, so `hang_up` cannot drop them.
        writer.transport.set_write_buffer_limits(0)

    @property
    def is_waiting(self) -> bool:
        return not self._writer.is_closing() and (self.reply is None or self.reply.done())

    async def run(self) -> None:
        try:
            with suppress(OSError):
                await self._read_events()
                while await self._reader.read(2**16):  # after an error, discard input until the client closes
                    pass
        finally:
            if self._session:
                self._session.close()
            if self.reply:
                self.reply.cancel()
            self.hang_up()

    def evict(self) -> None:
        """Make room for a newer connection. Close at once, without waiting for the client to read why."""
        if not self._is_over:
            error = self._service.refusal("busy", "a silent Wyoming connection gave way to a newer one")
            last_event = io.BytesIO()
            write_event(Error(error.message, error.code).event(), last_event)
            self._writer.write(last_event.getvalue())
        self.hang_up()

    def hang_up(self) -> None:
        self._is_over = True
        self._writer.transport.abort()

    async def _read_events(self) -> None:
        reader, limits = self._reader, self._service.limits
        try:
            while (event := await _read_event(reader, limits, self._deadline_seconds)) and not self._is_over:
                self.last_event_at = time.monotonic()
                await self._handle(event)
        except ServingError as error:
            await self._refuse(error)

    async def _handle(self, event: Event) -> None:
        match event.type:  # the protocol says that a server ignores types that it does not know
            case "describe":
                await self._send(_describe(self._service))
            case "ping":
                try:
                    await self._send(Pong(event.data.get("text")))
                except UnicodeError:
                    raise ServingError("bad_message", "a ping's text must be valid Unicode") from None
            case "transcribe":
                self._request = _checked_request(event)
                if self._session:  # some clients start the audio first
                    await self._session.put_configure(**self._hints())
            case "audio-start":
                await self._finish()
                self._open(_checked_audio(event))
            case "audio-chunk":
                chunk = _checked_audio(event)
                session = self._session or self._open(chunk)
                if (chunk.rate, chunk.channels) != self._format:
                    raise ServingError("bad_audio", "the rate or the channels changed before audio-stop")
                await session.put_audio(AudioChunkConverter(width=2).convert(chunk).audio)
            case "audio-stop":
                if self._session is None:
                    self._open(AudioChunk(rate=16_000, width=2, channels=1, audio=b""))
                await self._finish()

    def _hints(self) -> dict[str, Any]:
        request = self._request
        # Names come first, since the protocol ranks them above terms and the list may be cut.
        terms = [*(request.transcript_names or ()), *(request.transcript_terms or ())]
        return {"language": request.language, "keyterms": leading_keyterms(terms)}

    def _open(self, audio: AudioChunk) -> Session:
        hints, self._request = self._hints(), Transcribe()
        self._session = self._service.open(
            "wyoming", limiter=self._limiter, sample_rate=audio.rate, channels=audio.channels, **hints
        )
        self._format = (audio.rate, audio.channels)
        self.reply = asyncio.create_task(self._send_transcript(self._session))
        return self._session

    async def _finish(self) -> None:
        if self._session and self.reply:
            self._session.put_end()
            await self.reply
        self._session = self.reply = None

    async def _refuse(self, error: ServingError) -> None:
        if self._session:
            self._session.fail(error)  # the client gets the utterance's words, and then the error
            await self._finish()
        if not self._is_over:
            if error.code not in _COUNTED_BY_SERVICE:
                error = self._service.refusal(error.code, error.message)
            await self._end_with(error)

    async def _end_with(self, error: ServingError) -> None:
        await self._send(Error(error.message, error.code))
        self._is_over = True
        asyncio.get_running_loop().call_later(LINGER_SECONDS, self.hang_up)
        with suppress(OSError):
            self._writer.write_eof()

    async def _send_transcript(self, session: Session) -> None:
        """Each transcript-chunk has the whole text so far, and replaces the one before."""
        language, committed, shown = session.settings.fixed_language, "", ""
        await self._send(TranscriptStart(language=language))
        try:
            async for item in session.events():
                if isinstance(item, Segment) and item.text:
                    language = item.language
                if isinstance(item, Commit):
                    committed += item.text
                if isinstance(item, Commit | Partial | Segment):
                    partial = item.text if isinstance(item, Partial) else ""
                    text = (committed[-MAX_CHUNK_CHARACTERS:] + partial).strip()
                    if text != shown:
                        shown = text
                        await self._send(TranscriptChunk(text))
                if self._writer.is_closing():
                    session.close()
        except ServingError as error:
            await self._end_with(error)
            return
        await self._send(Transcript(committed.strip(), language=language))
        await self._send(TranscriptStop())
        if session.interrupted:  # without an error, half an utterance would pass for the whole
            message = "the server shut down before the utterance was over"
            await self._end_with(self._service.refusal("shutting_down", message))

    async def _send(self, message: Eventable) -> None:
        """This does nothing once the client has gone, and hangs up on a client that has stopped reading."""
        if self._is_over or self._writer.is_closing():
            return
        try:
            async with asyncio.timeout(self._deadline_seconds):
                await async_write_event(message.event(), self._writer)
        except TimeoutError:
            reason = f"a Wyoming client read nothing for {self._deadline_seconds:g} s"
            self._service.metrics.report(ServingError("slow_reader", reason))
            self.hang_up()
        except OSError:
            self.hang_up()


def _describe(service: Service) -> Info:
    about: dict[str, Any] = {
        "attribution": Attribution("OpenAI Whisper", "https://github.com/openai/whisper"),
        "installed": True,
        "version": __version__,
    }
    name = service.model.name
    model = AsrModel(name=name, description=name, languages=list(service.model.languages), **about)
    description = "Live speech recognition"
    program = AsrProgram(
        "ced", description=description, models=[model], supports_transcript_streaming=True, **about
    )
    return Info(asr=[program])


class _Header(BaseModel, strict=True):
    type: str
    data: dict[str, Any] = {}
    data_length: NonNegativeInt | None = None  # of more data, which follows the line
    payload_length: NonNegativeInt | None = None


async def _read_event(reader: asyncio.StreamReader, limits: Limits, deadline_seconds: float) -> Event | None:
    """The next event, or None once the client has gone. The deadline is for the whole event.

    The `wyoming` package's reader is not used, since it accepts any length that an event declares, and
    mistakes bad JSON for the end of the input.
    """
    try:
        async with asyncio.timeout(deadline_seconds):
            if not (line := await _read_line(reader)):
                return None
            header = _Header.model_validate(json.loads(line))
            more = await _read_bytes(reader, header.data_length or 0, limits)
            data = header.data | json.loads(more or "{}")
            return Event(header.type, data, await _read_bytes(reader, header.payload_length or 0, limits))
    except TimeoutError:
        message = f"no whole Wyoming event came for {deadline_seconds:g} s"
        raise ServingError("idle_timeout", message) from None
    except asyncio.IncompleteReadError:
        raise ServingError("bad_message", "an event is shorter than the length that it declares") from None
    except (ValueError, TypeError, RecursionError):
        raise ServingError("bad_message", _SHAPE) from None


async def _read_line(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readline()
    except ValueError:  # asyncio's limit
        raise ServingError("too_large", "an event's first line is over the limit of 64 KiB") from None


async def _read_bytes(reader: asyncio.StreamReader, size: int, limits: Limits) -> bytes:
    check_size(size, limits)
    return await reader.readexactly(size)


def _checked_audio(event: Event) -> AudioChunk:
    rate, width, channels = (event.data.get(name) for name in ("rate", "width", "channels"))
    if not all(type(number) is int for number in (rate, width, channels)):
        message = f"{event.type} needs a rate, a width and channels, as whole numbers"
        raise ServingError("bad_message", message)
    chunk = AudioChunk.from_event(event)
    if chunk.width not in (2, 3, 4) or (chunk.width != 2 and len(chunk.audio) % chunk.width):
        raise ServingError("bad_audio", "audio must be whole samples with a width of 2, 3 or 4 bytes")
    return chunk


def _checked_request(event: Event) -> Transcribe:
    request = Transcribe.from_event(event)
    lists = (request.transcript_names or [], request.transcript_terms or [])
    all_text = all(isinstance(each, list) and all(isinstance(term, str) for term in each) for each in lists)
    if not (all_text and isinstance(request.language, str | None)):
        raise ServingError("bad_message", "transcribe takes its language, names and terms as text")
    return request
