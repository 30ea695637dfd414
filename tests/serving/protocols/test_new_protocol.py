"""A protocol can be added in the way that CONTRIBUTING.md describes. This one answers with bare text."""

from functools import partial
from types import SimpleNamespace

from live_server import running_server
from starlette.routing import WebSocketRoute

from ced.events import Commit
from ced.serving import app, sockets


async def stream(service, websocket):
    service.authorize(websocket)
    with service.open("plain", language="en") as session:

        async def handle(message):
            if isinstance(message, bytes):
                await session.put_audio(message)
            else:
                session.put_end()

        def render(event):
            return [event.text] if isinstance(event, Commit) else []

        await sockets.accept(websocket)
        await sockets.run_session(websocket, session, handle, render)


def test_a_new_protocol_needs_only_its_routes(tiny, clips, monkeypatch):
    plain = SimpleNamespace(routes=lambda service: [WebSocketRoute("/plain", partial(stream, service))])
    monkeypatch.setattr(app, "PROTOCOLS", (*app.PROTOCOLS, plain))
    samples = (clips["weather"].samples * 32767).astype("<i2")
    with running_server(tiny) as server, server.socket("/plain") as socket:
        socket.send(samples.tobytes())
        socket.send("end")
        text = "".join(socket)
    assert "weather" in text and text == tiny.transcribe(samples, language="en", live=True).text
