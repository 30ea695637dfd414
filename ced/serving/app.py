"""The ASGI app with every protocol's routes, the probes and the page, and the uvicorn server that runs it."""

import asyncio
import logging
import mimetypes
import signal
import socket
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from types import FrameType
from typing import Any

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.websockets import WebSocket
from uvicorn.protocols.http.h11_impl import H11Protocol

from ced.errors import ServingError
from ced.serving import native, sockets
from ced.serving.connections import GOODBYE_SECONDS, Address, Connections
from ced.serving.deepgram import calls, flux, listen
from ced.serving.openai import files, realtime
from ced.serving.page import captions, decoding, subtitles
from ced.serving.service import Service
from ced.serving.uploads import error_response
from ced.support.environment import frontend_dir

# Each module has a function `routes(service)`. Tokens open only the websockets in `auth.STREAM_PATHS`.
PROTOCOLS = (native, listen, flux, calls, realtime, files, subtitles, decoding, captions)

PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; media-src 'self' data: blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

Listener = Callable[[Service], AbstractAsyncContextManager]  # serves another port, as for Wyoming

# uvicorn drops a message of this many times the limit without reading it. Below that, the client is told why.
TRANSPORT_SLACK = 4

log = logging.getLogger("ced.serving")


def create_app(service: Service) -> Starlette:
    # Some Windows registries call .js plain text, and browsers then refuse the page's modules.
    mimetypes.add_type("text/javascript", ".js")
    routes = [route for protocol in PROTOCOLS for route in protocol.routes(service)]
    page = Mount("/", _Page(directory=frontend_dir(), html=True, check_dir=False))
    routes += [*_probes(service), WebSocketRoute("/{path:path}", partial(_unknown_socket, service)), page]
    handlers: dict[Any, Any] = {ServingError: _refusal, ClientDisconnect: lambda request, error: Response()}
    return Starlette(routes=routes, exception_handlers=handlers, lifespan=lambda app: service.running())


async def _refusal(request: Request, error: ServingError) -> Response:
    return error_response({"code": error.code, "message": error.message}, error)


class _Page(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(PAGE_HEADERS)
        return response


async def _unknown_socket(service: Service, websocket: WebSocket) -> None:
    error = service.refusal("bad_settings", "there is no websocket at this path: use /v1/stream")
    error.http_status = 404
    await sockets.deny(websocket, error, {"message": error.message})


def _probes(service: Service) -> list[BaseRoute]:
    async def healthz(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readyz(request: Request) -> Response:
        status = service.status()
        return JSONResponse({"status": status}, 200 if status == "ready" else 503)

    async def metrics(request: Request) -> Response:
        service.authorize(request)
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return [Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)]


def serve(service: Service, address: Address, listeners: Iterable[Listener] = ()) -> None:
    """Returns after SIGTERM or Ctrl-C and the drain."""
    Server(service, address, listeners).run([address.socket])


class Server(uvicorn.Server):
    """uvicorn, with deadlines on connections and a shutdown that lets open streams finish."""

    def __init__(self, service: Service, address: Address, listeners: Iterable[Listener] = ()) -> None:
        self._connections = Connections(create_app(service), partial(service.refusal, "idle_timeout"))
        config = uvicorn.Config(
            self._connections,
            # By default, uvicorn would use uvloop and httptools if another package had installed them.
            loop="asyncio",
            http="h11",
            workers=1,  # by default, uvicorn would read WEB_CONCURRENCY
            lifespan="off",  # `startup` runs the service, so that the probes answer while it warms
            ws="websockets-sansio",
            ws_max_size=TRANSPORT_SLACK * service.limits.max_message_bytes,
            ws_per_message_deflate=False,
            # Pings keep proxies from closing the socket. A pong may queue behind minutes of a fast sender's
            # audio, so it has no deadline.
            ws_ping_timeout=None,
            # At lower levels uvicorn logs query strings and frames, which hold keys, prompts and words.
            log_level="warning",
            access_log=False,
            log_config=None,
            server_header=False,
            ssl_certfile=address.tls_cert,
            ssl_keyfile=str(address.tls_key) if address.tls_key else None,
            timeout_graceful_shutdown=GOODBYE_SECONDS,
        )
        super().__init__(config)
        self._service, self._address, self._listeners = service, address, listeners
        self._running = AsyncExitStack()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])  # no listening sockets: `Connections` accepts, and hands each one over
        self._accepting = asyncio.create_task(
            self._connections.serve(self._address.socket, self.config.ssl, self._make_protocol)
        )
        await self._running.enter_async_context(self._service.running())
        for listener in self._listeners:
            await self._running.enter_async_context(listener(self._service))
        log.info("ready at %s", self._address.url)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("shutting down; streams to finish: %d", len(self._service.sessions))
        drain = asyncio.create_task(self._service.drain())
        while not (drain.done() or self.force_exit):
            await asyncio.wait([drain], timeout=0.1)
        drain.cancel()
        await self._running.aclose()
        # uvicorn closes websockets at once, so their handlers must have written everything by then.
        if self.server_state.tasks and not self.force_exit:
            await asyncio.wait(self.server_state.tasks, timeout=GOODBYE_SECONDS)
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown(sockets)

    def _make_protocol(self, state: dict[str, Any]) -> asyncio.Protocol:
        return H11Protocol(config=self.config, server_state=self.server_state, app_state=state)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn would raise the signal again afterwards, and a clean stop should exit with 0.
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
