"""Binding the server's address, accepting connections, and closing those that keep the server waiting.

uvicorn puts no deadline on a request's headers, and asyncio's own server accepts connections until the
process runs out of file descriptors. So silent connections could lock every client out. Here, a connection is
*waiting* while the server waits for it to send a request or to read a reply. A waiting connection has a
deadline, and if too many are waiting, the oldest is closed.
"""

import asyncio
import errno
import os
import socket
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ced.errors import SettingsError

DEAD_PEER_MS = 120_000  # the kernel closes a connection whose peer acknowledges nothing for this long
BACKLOG = 2048

REQUEST_SECONDS = 20.0  # the deadline for TLS and a request's headers, and for reading each piece of a reply
REPLY_PIECE_BYTES = 65_536
MAX_WAITING = 1024
SWEEP_SECONDS = 0.25
GOODBYE_SECONDS = 3  # at shutdown, how long clients have to read their last messages

# Makes uvicorn's protocol for one connection. The argument becomes `state` in that connection's ASGI scopes.
MakeProtocol = Callable[[dict[str, Any]], asyncio.Protocol]


@dataclass(frozen=True)
class Address:
    socket: socket.socket
    tls_cert: Path | None = None
    tls_key: Path | None = None

    @property
    def host(self) -> str:
        return self.socket.getsockname()[0]

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{self.socket.getsockname()[1]}"


def bind(host: str, port: int, tls_cert: Path | None = None, tls_key: Path | None = None) -> Address:
    """Port 0 takes any free port. Connections wait in the backlog until the server starts."""
    _check_certificate(tls_cert, tls_key)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=BACKLOG
        )
    except OSError as error:
        is_in_use = error.errno == errno.EADDRINUSE
        cause = "it is in use, so choose another --port" if is_in_use else error.strerror
        raise SettingsError(f"cannot listen on {host}:{port}: {cause}") from None
    # Accepted connections inherit these options. Without TCP_NODELAY, a commit would wait until the partial
    # before it was acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, DEAD_PEER_MS)
    return Address(listener, tls_cert, tls_key)


def _check_certificate(cert: Path | None, key: Path | None) -> None:
    if cert is None:
        if key is not None:
            raise SettingsError("--tls-key needs --tls-cert")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise SettingsError(
            f"{cert} and {key or cert} are not a PEM certificate and its unencrypted key"
        ) from None
    except OSError as error:
        raise SettingsError(f"cannot read {cert} or {key or cert}: {error.strerror}") from None


class Connections:
    """An accept loop, and ASGI middleware that notes when each connection is waiting.

    `on_drop` is called with the reason whenever a connection is closed here.
    """

    def __init__(self, app: ASGIApp, on_drop: Callable[[str], object]) -> None:
        self._app, self._on_drop = app, on_drop
        self._waiting_since: dict[socket.socket, float] = {}  # oldest first
        # Requests under way on each connection. The next may start before the last handler has returned.
        self._requests: Counter[socket.socket] = Counter()
        self._max_waiting = _max_waiting()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = scope["state"]["connection"]
        if scope["type"] == "http":  # a websocket's session has limits of its own
            send = partial(self._reply, connection, send)
        self._waiting_since.pop(connection, None)
        self._requests[connection] += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._requests[connection] -= 1
            if not self._requests[connection]:
                del self._requests[connection]
                self._start_waiting(connection)

    async def serve(
        self, listener: socket.socket, tls: ssl.SSLContext | None, make_protocol: MakeProtocol
    ) -> None:
        loop = asyncio.get_running_loop()

        async def start(connection: socket.socket) -> None:
            with suppress(OSError):  # the TLS handshake failed, and asyncio has closed the connection
                protocol = partial(make_protocol, {"connection": connection})
                await loop.connect_accepted_socket(protocol, connection, ssl=tls)

        # Not a task group, in which one connection's failure would cancel all the others.
        tasks = {asyncio.create_task(self._sweep())}
        try:
            async for connection in accepted(listener, on_no_files=self._drop_half):
                self._make_room(self._max_waiting - 1)
                self._start_waiting(connection)
                task = asyncio.create_task(start(connection))
                tasks.add(task)
                task.add_done_callback(tasks.discard)
        finally:
            for task in tasks:
                task.cancel()

    async def _reply(self, connection: socket.socket, send: Send, message: Message) -> None:
        """Send a body in pieces, each with its own deadline, so that a slow reader is not cut off."""
        body, more = message.get("body", b""), message.get("more_body", False)
        for start in range(0, len(body) or 1, REPLY_PIECE_BYTES):
            stop = start + REPLY_PIECE_BYTES
            piece = {"body": body[start:stop], "more_body": more or stop < len(body)} if body else {}
            self._start_waiting(connection)
            await send({**message, **piece})
            self._waiting_since.pop(connection, None)

    def _start_waiting(self, connection: socket.socket) -> None:
        self._waiting_since.setdefault(connection, time.monotonic())

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self._forget_closed()
            for connection, since in list(self._waiting_since.items()):
                if time.monotonic() - since > REQUEST_SECONDS:
                    self._drop(connection, f"a connection kept the server waiting for {REQUEST_SECONDS:g} s")

    def _make_room(self, kept: int) -> None:
        if len(self._waiting_since) > kept:
            self._forget_closed()
        while len(self._waiting_since) > kept:
            self._drop(next(iter(self._waiting_since)), "a silent connection gave way to a newer one")

    def _drop_half(self) -> None:
        self._make_room(len(self._waiting_since) // 2)

    def _forget_closed(self) -> None:
        self._waiting_since = {
            each: since for each, since in self._waiting_since.items() if each.fileno() >= 0
        }

    def _drop(self, connection: socket.socket, reason: str) -> None:
        del self._waiting_since[connection]
        with suppress(OSError):  # asyncio's transport then sees the end of the input, and closes the socket
            connection.shutdown(socket.SHUT_RDWR)
        self._on_drop(reason)


async def accepted(
    listener: socket.socket, on_no_files: Callable[[], None] = lambda: None
) -> AsyncIterator[socket.socket]:
    """Accept one connection at a time. asyncio's own server takes hundreds before any handler can run."""
    listener.setblocking(False)
    while True:
        try:
            yield (await asyncio.get_running_loop().sock_accept(listener))[0]
            await asyncio.sleep(0)  # accepting does not yield to the event loop while more are queued
        except ConnectionError:  # the client has already gone
            continue
        except OSError:  # there are no file descriptors left, so new clients wait in the backlog
            on_no_files()
            await asyncio.sleep(SWEEP_SECONDS)


def _max_waiting() -> int:
    """Most of the process's file descriptors are kept for streams, uploads and other ports."""
    files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return min(files // 4, MAX_WAITING) if files > 0 else MAX_WAITING
