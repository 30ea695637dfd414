"""What the HTTP routes share: reading a body under limits, issuing tokens, and recognising an upload."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from typing import IO, TYPE_CHECKING, Any, BinaryIO, cast

import numpy as np
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ced.audio.units import Samples
from ced.errors import AudioError, ServingError, UntilError
from ced.serving.limits import Limits
from ced.serving.service import Service
from ced.serving.session import Session

if TYPE_CHECKING:
    from ced.audio.files import AudioReader

# An upload holds one of a few slots, so it must send this many bytes in each such period, which is 13 kbit/s.
STRIDE_BYTES = 32_768
STRIDE_SECONDS = 20.0
MAX_JSON_BYTES = 2**18

Issue = Callable[[str, dict[str, Any]], dict[str, Any]]  # from the client's key and JSON body to the reply
Refusal = Callable[[ServingError], dict[str, Any]]  # an error in the protocol's own shape

log = logging.getLogger("ced.serving")


async def limited_body(request: Request, max_bytes: int, idle_seconds: float) -> AsyncGenerator[bytes, None]:
    """The pieces of a request's body. A body that is too large or too slow raises ServingError."""

    def check(size_bytes: int) -> None:
        if size_bytes > max_bytes:
            raise ServingError("too_large", f"the upload is over the limit of {max_bytes} bytes")

    if (declared := request.headers.get("content-length", "")).isdecimal():
        check(int(declared))
    seconds, clock = min(idle_seconds, STRIDE_SECONDS), asyncio.get_running_loop().time
    pieces, total_bytes, due_bytes, deadline = request.stream(), 0, 0, 0.0
    while True:
        if total_bytes >= due_bytes:
            due_bytes, deadline = total_bytes + STRIDE_BYTES, clock() + seconds
        try:
            async with asyncio.timeout_at(deadline):
                piece = await anext(pieces)
        except StopAsyncIteration:
            return
        except TimeoutError:
            message = f"the upload stalled: under {STRIDE_BYTES} bytes came in {seconds:g} s"
            raise ServingError("idle_timeout", message) from None
        total_bytes += len(piece)
        check(total_bytes)
        yield piece


def token_route(service: Service, path: str, issue: Issue, refusal: Refusal) -> Route:
    """A route that exchanges an API key for a short-lived token."""

    async def endpoint(request: Request) -> Response:
        try:
            caller = service.authorize(request)
            with service.reporting():
                record = issue(caller.key, await _json_body(request, service.limits.idle_seconds))
        except ServingError as error:
            return error_response(refusal(error), error)
        return JSONResponse(record, headers={"Cache-Control": "no-store"})

    return Route(path, endpoint, methods=["POST"])


async def _json_body(request: Request, idle_seconds: float) -> dict[str, Any]:
    """An empty body counts as an empty object."""
    body = b"".join([piece async for piece in limited_body(request, MAX_JSON_BYTES, idle_seconds)])
    try:
        record = json.loads(body.strip() or b"{}")
        json.dumps(record, ensure_ascii=False).encode()  # no reply could hold half a surrogate pair
    except (ValueError, RecursionError) as error:
        raise ServingError("bad_message", f"the body is not JSON ({error})") from None
    if not isinstance(record, dict):
        raise ServingError("bad_message", "the body must be a JSON object")
    return record


def error_response(record: dict[str, Any], error: ServingError) -> JSONResponse:
    # Keeping the connection open would mean waiting for the rest of a body that has stalled.
    headers = {"Connection": "close"} if error.code == "idle_timeout" else None
    return JSONResponse(record, error.http_status, headers)


class UploadRoute:
    """The base of the routes that recognise an uploaded file.

    A subclass's `respond` stores the file, and calls `open_audio` and `recognise`. Whatever it puts on `held`
    stays open until the reply has been sent. That is why this is an ASGI app and not an ordinary endpoint,
    which returns before a streamed reply begins.
    """

    def __init__(self, service: Service) -> None:
        self.service = service

    async def respond(self, request: Request, held: AsyncExitStack) -> Response:
        raise NotImplementedError

    def refusal(self, error: ServingError) -> dict[str, Any]:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            async with AsyncExitStack() as held:
                try:
                    response = await self._admit_and_respond(request, held)
                except ServingError as error:
                    response = error_response(self.refusal(error), error)
                await response(scope, receive, send)

    async def _admit_and_respond(self, request: Request, held: AsyncExitStack) -> Response:
        """Any failure frees the slot and the file, and is then raised as a `ServingError` and counted."""
        try:
            # On a full disk, closing the file raises too, so it must be closed inside the `try`.
            async with AsyncExitStack() as opened:
                self.service.authorize(request)
                opened.enter_context(self.service.upload_slot())
                response = await self.respond(request, opened)
                held.push_async_exit(opened.pop_all())
                return response
        except (ServingError, ClientDisconnect):
            raise
        except OSError as error:  # its own message may name the server's paths
            cause = os.strerror(error.errno or 0)
            message = f"the server cannot store the upload in its temporary folder: {cause}"
            raise self.service.refusal("busy", message) from None
        except Exception:
            log.exception("an upload failed")
            message = "this upload failed inside the server, whose log has the cause"
            raise self.service.refusal("internal", message) from None

    async def open_audio(
        self, file: IO[bytes], held: AsyncExitStack, multichannel: bool = False
    ) -> "AudioReader":
        def open_reader() -> "AudioReader":
            from ced.audio.files import AudioReader  # importing FFmpeg would stall the event loop

            # The decoder gets the bytes alone, never the name that the client gave them.
            return AudioReader(cast(BinaryIO, file), name="the upload", multichannel=multichannel)

        try:
            reader = await asyncio.to_thread(open_reader)
        except AudioError as error:
            raise ServingError("bad_audio", str(error)) from None
        held.enter_context(reader)
        _check_duration(reader.duration or 0.0, self.service.limits)
        return reader

    def recognise(
        self,
        protocol: str,
        reader: "AudioReader",
        settings: dict[str, Any],
        request: Request,
        held: AsyncExitStack,
    ) -> Session:
        shape: dict[str, Any] = {
            "encoding": "f32le",
            "sample_rate": reader.sample_rate,
            "channels": reader.channels,
        }
        session = self.service.open(protocol, is_upload=True, **settings | shape)
        held.push_async_callback(_finish, session, asyncio.create_task(_feed(reader, session)))
        held.callback(asyncio.create_task(_close_when_gone(request, session)).cancel)
        return session


async def _close_when_gone(request: Request, session: Session) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    session.close()


async def _finish(session: Session, feeder: asyncio.Task[None]) -> None:
    """Wait for the feeder without cancelling it, so that the file is not closed while a thread reads it."""
    session.close()
    await feeder


def _check_duration(seconds: float, limits: Limits) -> None:
    if seconds > limits.max_upload_seconds:
        raise ServingError("too_large", f"the audio is over the limit of {limits.max_upload_seconds:g} s")


async def _feed(reader: "AudioReader", session: Session) -> None:
    """Decode off the event loop, no faster than the session takes the audio."""
    source = UntilError(reader)
    blocks, total_samples = iter(source), 0
    try:
        while not session.released.is_set():
            samples = await asyncio.to_thread(_next_second, blocks, reader.sample_rate)
            total_samples += len(samples)
            _check_duration(total_samples / reader.sample_rate, session.limits)  # a header may understate it
            await session.put_audio(samples.astype("<f4").tobytes())
            if source.error:
                raise ServingError("bad_audio", str(source.error))
            if len(samples) < reader.sample_rate:
                break
    except ServingError as error:
        session.fail(error)
    session.put_end()


def _next_second(blocks: Iterator[Samples], sample_rate: int) -> Samples:
    """At least a second of samples, or fewer at the end of the file."""
    taken: list[Samples] = []
    while sum(map(len, taken)) < sample_rate and (block := next(blocks, None)) is not None:
        taken.append(block)
    return np.concatenate(taken) if taken else np.zeros(0, np.float32)
