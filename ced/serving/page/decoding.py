"""The websocket /page/decode, which decodes a file for the page while the file stays in the browser.

FFmpeg runs here, and asks the page for each range of bytes as it needs it. So nothing is uploaded first or
stored, a file may have any length, and an MP4's index may stand at its end. The server waits for an answer to
each message. The page answers `read` with the bytes, and `opened` or a block of samples with any message.
"""

import asyncio
import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, BinaryIO, cast

from pydantic import BaseModel, Field, ValidationError
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket

from ced.audio.arrays import in_large_blocks
from ced.audio.resample import Resampler
from ced.audio.units import SAMPLE_RATE, Samples
from ced.errors import AudioError, ServingError
from ced.serving import native, sockets
from ced.serving.service import Service

READ_BYTES = 262_144
MAX_FILE_BYTES = 2**40

_NAME = "the file"

Ask = Callable[[dict[str, Any] | bytes], bytes | str]  # sends a message, and returns the page's answer


class _Query(BaseModel):
    size: int = Field(ge=0, le=MAX_FILE_BYTES)
    start: float = Field(0.0, ge=0, le=1e9)  # in seconds


def routes(service: Service) -> list[BaseRoute]:
    return [WebSocketRoute("/page/decode", partial(_serve, service))]


async def _serve(service: Service, websocket: WebSocket) -> None:
    try:
        service.authorize(websocket)
        with service.upload_slot():
            await sockets.accept(websocket)
            with service.reporting():
                await _decode_for(websocket, _read_query(websocket), service)
    except ServingError as error:
        await native.refuse(websocket, error)
    except ConnectionError:
        return
    else:
        await sockets.send(websocket, [{"type": "done"}])
        await sockets.close(websocket)


def _read_query(websocket: WebSocket) -> _Query:
    try:
        return _Query.model_validate(dict(websocket.query_params))
    except ValidationError:
        message = f"give a size of at most {MAX_FILE_BYTES} bytes, and a start in seconds"
        raise ServingError("bad_settings", message) from None


async def _decode_for(websocket: WebSocket, query: _Query, service: Service) -> None:
    loop, limits = asyncio.get_running_loop(), service.limits
    answers = sockets.messages(websocket, limits)

    async def exchange(message: dict[str, Any] | bytes) -> bytes | str:
        try:
            async with asyncio.timeout(limits.idle_seconds):
                await sockets.send(websocket, [message])
                return await anext(answers)
        except StopAsyncIteration:
            raise ConnectionError from None
        except TimeoutError:
            cause = f"the page sent nothing for {limits.idle_seconds:g} s"
            raise ServingError("idle_timeout", cause) from None

    def ask(message: dict[str, Any] | bytes) -> bytes | str:
        answer = asyncio.run_coroutine_threadsafe(exchange(message), loop)
        return answer.result(2 * limits.idle_seconds)  # the timeout is for an event loop that has closed

    # Decoding gets its own thread, since it waits for the page and the event loop has few threads to share.
    thread = ThreadPoolExecutor(1, "ced-page-decoder")
    try:
        await loop.run_in_executor(thread, _decode, ask, query, min(READ_BYTES, limits.max_message_bytes))
    finally:
        thread.shutdown(wait=False)


def _decode(ask: Ask, query: _Query, read_bytes: int) -> None:
    from ced.audio.files import AudioReader

    file = _RemoteFile(ask, query.size, read_bytes)
    try:
        with AudioReader(cast(BinaryIO, file), name=_NAME) as reader:
            file.raise_if_broken()
            ask({"type": "opened", "duration": reader.duration})
            to_skip = round(query.start * SAMPLE_RATE)
            for block in _resampled(reader, reader.sample_rate):
                file.raise_if_broken()
                if len(block) > to_skip:
                    ask(block[to_skip:].astype("<f4").tobytes())
                to_skip = max(0, to_skip - len(block))
    except AudioError as error:
        file.raise_if_broken()
        raise ServingError("bad_audio", str(error).removeprefix(f"{_NAME}: ")) from None
    file.raise_if_broken()


def _resampled(blocks: Iterable[Samples], sample_rate: int) -> Iterator[Samples]:
    resampler = Resampler(sample_rate)
    yield from map(resampler.push, in_large_blocks(blocks, sample_rate))
    yield resampler.drain()


class _RemoteFile:
    """A file object for FFmpeg that fetches its bytes from the page.

    An exception cannot pass through FFmpeg. So a failed read looks like the end of the file, and its error is
    kept for `raise_if_broken`.
    """

    def __init__(self, ask: Ask, size: int, read_bytes: int) -> None:
        self._ask, self._size, self._read_bytes = ask, size, read_bytes
        self._position = self._held_from = 0
        self._held = b""
        self._error: Exception | None = None

    def raise_if_broken(self) -> None:
        if self._error:
            raise self._error

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise io.UnsupportedOperation("before the start of the file")
        self._position = position
        return position

    def read(self, size: int) -> bytes:
        if not 0 <= self._position - self._held_from < len(self._held):
            self._held_from, self._held = self._position, self._fetch()
        start = self._position - self._held_from
        data = self._held[start : start + size]
        self._position += len(data)
        return data

    def _fetch(self) -> bytes:
        length = min(self._read_bytes, self._size - self._position)
        if length <= 0 or self._error:
            return b""
        try:
            data = self._ask({"type": "read", "offset": self._position, "length": length})
            if isinstance(data, bytes) and len(data) == length:
                return data
            raise ServingError("bad_message", f"a read of {length} bytes must be answered with that many")
        except (ServingError, ConnectionError) as error:
            self._error = error
            return b""
