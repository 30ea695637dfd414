"""Relays a page's newest lines of text to its captions views, which may be in other browsers.

The page connects with an API key and a secret of its own, and writes to a *room* whose name is a hash of that
secret. A view needs only the room's name. So a view's link lets anyone read the captions, but not write them.
"""

import asyncio
import hashlib
from dataclasses import dataclass, field
from typing import Any

from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket

from ced.errors import ServingError
from ced.serving import auth, native, sockets
from ced.serving.service import Service

MAX_PAGES = 64
MAX_VIEWS = 32  # for each room
MAX_CHARACTERS = 16_384
MIN_SECRET_CHARACTERS = 32


@dataclass
class _Room:
    pages: int = 0  # several tabs of one browser have the same secret
    lines: dict[str, Any] = field(default_factory=dict)
    views: set[asyncio.Event] = field(default_factory=set)  # one for each view, set when the lines change

    def wake_views(self) -> None:
        for changed in self.views:
            changed.set()


def routes(service: Service) -> list[BaseRoute]:
    relay = _Relay(service)
    return [
        WebSocketRoute("/page/captions", relay.write),
        WebSocketRoute("/page/captions/{room}", relay.read),
    ]


class _Relay:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._rooms: dict[str, _Room] = {}

    async def write(self, websocket: WebSocket) -> None:
        try:
            self._service.authorize(websocket)
            with self._service.reporting():
                await self._hold_room(websocket, self._admit(websocket.query_params.get("secret", "")))
        except ServingError as error:
            await native.refuse(websocket, error)

    async def read(self, websocket: WebSocket) -> None:
        config, room = self._service.config, self._rooms.get(websocket.path_params["room"])
        try:
            with self._service.reporting():
                auth.check_origin(websocket, config.allowed_origins, bool(config.api_keys))
                if room and len(room.views) >= MAX_VIEWS:
                    raise ServingError("busy", f"these captions are at their limit of {MAX_VIEWS} views")
        except ServingError as error:
            await native.refuse(websocket, error)
            return
        if room:
            await _show(websocket, room)
        else:  # this is not logged as a refusal, since a view keeps trying until its page is open
            await sockets.accept(websocket)
        await sockets.close(websocket)

    def _admit(self, secret: str) -> str:
        """The name of the room that a page with this secret writes to."""
        if len(secret) < MIN_SECRET_CHARACTERS:
            message = f"a secret must have {MIN_SECRET_CHARACTERS} characters or more"
            raise ServingError("bad_settings", message)
        if sum(room.pages for room in self._rooms.values()) >= MAX_PAGES:
            raise ServingError("busy", f"the server is at its limit of {MAX_PAGES} pages that share captions")
        return hashlib.sha256(secret.encode()).hexdigest()[:32]

    async def _hold_room(self, websocket: WebSocket, name: str) -> None:
        room = self._rooms.setdefault(name, _Room())
        room.pages += 1
        try:
            await sockets.accept(websocket)
            await sockets.send(websocket, [{"type": "room", "name": name}])
            async for message in sockets.messages(websocket, self._service.limits):
                if isinstance(message, bytes) or len(message) > MAX_CHARACTERS:
                    raise ServingError("too_large", f"captions are text of up to {MAX_CHARACTERS} characters")
                room.lines = sockets.parse_json(message)
                room.wake_views()
        finally:
            room.pages -= 1
            if not room.pages:
                del self._rooms[name]
                room.wake_views()


async def _show(websocket: WebSocket, room: _Room) -> None:
    """Send the newest lines whenever they change. A slow view skips stale lines, and delays nobody else."""
    changed = asyncio.Event()
    room.views.add(changed)
    try:
        await sockets.accept(websocket)
        leaving = asyncio.create_task(websocket.receive())  # a view sends nothing until it disconnects
        leaving.add_done_callback(lambda _: changed.set())
        while room.pages and not leaving.done():
            await sockets.send(websocket, [{"type": "lines", "lines": room.lines}])
            await changed.wait()
            changed.clear()
        leaving.cancel()
    finally:
        room.views.discard(changed)
