"""A client's events, read under the server's limits and checked."""

import asyncio
from typing import cast

from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk
from wyoming.event import Event, async_read_event

from ced.client.faults import ServingError


class EventReader:
    """Wyoming's own reader takes any length that an event declares, and bad JSON for the end of the input."""

    def __init__(self, reader: asyncio.StreamReader, max_bytes: int, deadline_seconds: float) -> None:
        self._reader, self._max_bytes, self._deadline_seconds = reader, max_bytes, deadline_seconds
        self._ended = False

    async def read_event(self) -> Event | None:
        """None once the client has gone. The deadline is for the whole event, so a trickle misses it."""
        try:
            async with asyncio.timeout(self._deadline_seconds):
                event = await async_read_event(cast(asyncio.StreamReader, self))
        except TimeoutError:
            raise ServingError(
                "idle_timeout", f"no whole Wyoming event came for {self._deadline_seconds:g} s"
            ) from None
        except asyncio.IncompleteReadError:
            raise ServingError(
                "bad_message", "an event is shorter than the length that it declares"
            ) from None
        except (KeyError, TypeError, AttributeError, RecursionError):
            event = None
        if self._ended:
            return None
        if event is None or not isinstance(event.type, str) or not isinstance(event.data, dict):
            raise ServingError(
                "bad_message", "a Wyoming event must be a line of JSON with a type, and an object as its data"
            )
        return event

    async def readline(self) -> bytes:
        try:
            line = await self._reader.readline()
        except ValueError:  # asyncio's limit
            raise ServingError("too_large", "an event's first line is over the limit of 64 KiB") from None
        self._ended = not line
        return line

    async def readexactly(self, size: int) -> bytes:
        if size > self._max_bytes:
            raise ServingError("too_large", f"a message has {size} bytes: the limit is {self._max_bytes}")
        return await self._reader.readexactly(size)


def checked_audio(event: Event) -> AudioChunk:
    rate, width, channels = (event.data.get(name) for name in ("rate", "width", "channels"))
    if not all(type(number) is int for number in (rate, width, channels)):
        raise ServingError(
            "bad_message", f"{event.type} needs a rate, a width and channels, as whole numbers"
        )
    chunk = AudioChunk.from_event(event)
    if chunk.width not in (2, 3, 4) or (chunk.width != 2 and len(chunk.audio) % chunk.width):
        raise ServingError("bad_audio", "audio must be whole samples with a width of 2, 3 or 4 bytes")
    return chunk


def checked_request(event: Event) -> Transcribe:
    request = Transcribe.from_event(event)
    lists = (request.transcript_names or [], request.transcript_terms or [])
    all_text = all(isinstance(each, list) and all(isinstance(term, str) for term in each) for each in lists)
    if not (all_text and isinstance(request.language, str | None)):
        raise ServingError("bad_message", "transcribe takes its language, names and terms as text")
    return request
