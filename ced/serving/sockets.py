"""What every websocket protocol shares: the handshake, sending and receiving, and `run_session`.

A protocol supplies two functions to `run_session`. One handles each message from the client by calling the
session. The other renders each of the session's events as messages for the client.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from starlette.responses import JSONResponse
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from ced.errors import ServingError
from ced.serving.auth import KEY_SCHEMES
from ced.serving.limits import Limits
from ced.serving.session import Session

Message = dict[str, Any]
Handle = Callable[[bytes | str], Awaitable[None]]
Render = Callable[[Any], Iterable[Message | str | bytes]]

LAST_READ_SECONDS = 30.0  # how long a client has to read the last messages of a stream that has ended
RESTART_CLOSE_CODE = 1012

_QUEUED_SECONDS = 0.005  # a message that is received within this time was already in the queue
_SUBPROTOCOLS = ("realtime", *KEY_SCHEMES)
_RECOVERABLE = ("bad_message", "bad_settings", "bad_voices")


async def accept(websocket: WebSocket) -> None:
    """A browser needs the server to choose one of the subprotocols that it offers. Never choose its key."""
    offered = websocket.scope.get("subprotocols", ())
    await websocket.accept(next((name for name in offered if name.lower() in _SUBPROTOCOLS), None))


async def deny(websocket: WebSocket, error: ServingError, body: Message) -> None:
    """Refuse the handshake with an HTTP status."""
    if "websocket.http.response" in websocket.scope.get("extensions", {}):
        await websocket.send_denial_response(JSONResponse(body, error.http_status))
    else:
        await websocket.close(error.close_code)


async def send(websocket: WebSocket, records: Iterable[Message | str | bytes]) -> None:
    """Send dictionaries as JSON, and text or bytes as they are, unless the client has gone."""
    for record in records:
        if _is_open(websocket):
            with suppress(WebSocketDisconnect, RuntimeError):
                if isinstance(record, bytes):
                    await websocket.send_bytes(record)
                    continue
                text = record if isinstance(record, str) else _to_json(record)
                # An error may quote half of a surrogate pair from the client, which UTF-8 cannot carry.
                await websocket.send_text(text.encode(errors="replace").decode())


def _to_json(record: Message) -> str:
    return json.dumps(record, ensure_ascii=False, separators=(",", ":"))


async def close(websocket: WebSocket, code: int = 1000, reason: str = "") -> None:
    if _is_open(websocket):
        with suppress(WebSocketDisconnect, RuntimeError):
            await websocket.close(code, reason)


async def messages(websocket: WebSocket, limits: Limits) -> AsyncIterator[bytes | str]:
    """The client's messages, until it disconnects. A message that is too large raises ServingError."""
    asked_at = time.monotonic()
    while (message := await websocket.receive())["type"] == "websocket.receive":
        was_queued = time.monotonic() - asked_at < _QUEUED_SECONDS
        data = message["text"] if message.get("bytes") is None else message["bytes"]
        check_size(len(data.encode() if isinstance(data, str) else data), limits)
        yield data
        # Receiving a queued message does not yield to the event loop, so a fast client could starve others.
        if was_queued:
            await asyncio.sleep(0)
        asked_at = time.monotonic()


def check_size(size_bytes: int, limits: Limits) -> None:
    if size_bytes > limits.max_message_bytes:
        message = f"a message has {size_bytes} bytes: the limit is {limits.max_message_bytes}"
        raise ServingError("too_large", message)


def parse_json(text: str) -> Message:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ServingError("bad_message", f"a text message is not JSON ({error})") from None
    if not isinstance(record, dict):
        raise ServingError("bad_message", "a text message must be a JSON object")
    return record


def unknown_type(given: object, known: str) -> ServingError:
    return ServingError("bad_message", f"a message's type must be {known}, not {given!r}")


async def run_session(websocket: WebSocket, session: Session, handle: Handle, render: Render) -> None:
    """Connect a session to an accepted websocket until either ends. The caller then closes the session."""
    tasks = [
        asyncio.create_task(_read(websocket, session, handle)),
        asyncio.create_task(_write(websocket, session, render)),
        asyncio.create_task(_time_out_after_end(session)),
    ]
    try:
        finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in finished:
            task.result()
    finally:
        for task in tasks:
            task.cancel()


async def _read(websocket: WebSocket, session: Session, handle: Handle) -> None:
    while True:  # keep reading even after a fatal error, to notice when the client disconnects
        try:
            async for message in messages(websocket, session.limits):
                await handle(message)
            return
        except ServingError as error:
            if error.code in _RECOVERABLE:
                session.post(ServingError(error.code, error.message, fatal=False))
            else:
                session.fail(error)
            await asyncio.sleep(0)


async def _write(websocket: WebSocket, session: Session, render: Render) -> None:
    try:
        async for item in session.events():
            await send(websocket, render(item))
            if not _is_open(websocket):
                return
    except ServingError as error:
        await send(websocket, render(error))
        await close(websocket, error.close_code, error.code)
    else:
        await close(websocket, RESTART_CLOSE_CODE if session.interrupted else 1000)


async def _time_out_after_end(session: Session) -> None:
    """Return if the client has not read its last messages in time, since `_write` would wait for ever."""
    await session.released.wait()
    await asyncio.sleep(LAST_READ_SECONDS)


def _is_open(websocket: WebSocket) -> bool:
    return websocket.application_state == websocket.client_state == WebSocketState.CONNECTED
