"""The websocket /v1/listen."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from ced.client.faults import ServingError
from ced.events import Event
from ced.serving.protocols import sockets
from ced.serving.protocols.deepgram.configure import configure
from ced.serving.protocols.deepgram.options import RAW_ENCODINGS, Options
from ced.serving.protocols.deepgram.prerecorded import Prerecorded
from ced.serving.protocols.deepgram.records import Call, Message
from ced.serving.protocols.deepgram.results import Results
from ced.serving.service import Service
from ced.serving.sessions.session import Session


def routes(service: Service) -> list[BaseRoute]:
    live = WebSocketRoute("/v1/listen", partial(_listen, service))
    return [live, Route("/v1/listen", Prerecorded(service), methods=["POST"])]


async def _listen(service: Service, websocket: WebSocket) -> None:
    call = Call(service.model)
    try:
        service.authorize(websocket)
        with service.reporting():
            options = Options.from_query(websocket.query_params)
            settings = options.stream_settings(service.default_settings.language_tag)
            await service.prepare(settings)
        session = service.open("deepgram", **settings)
    except ServingError as error:
        await sockets.deny(websocket, error, call.refusal(error))
        return
    with session:
        call.channels = session.settings.channels_apart or 1
        results = [
            Results(options, call, session.settings.fixed_language, each) for each in range(call.channels)
        ]
        await sockets.accept(websocket)
        obey = partial(_obey, session, call, options.encoding in RAW_ENCODINGS)
        await sockets.converse(websocket, session, obey, partial(_render, results))


async def _obey(session: Session, call: Call, raw: bool, message: bytes | str) -> None:
    if message == b"":  # how Deepgram's older clients close
        session.put_end()
        return
    if isinstance(message, bytes):
        call.audio_digest.update(message)
        await session.put_audio(_past_wav_header(message) if raw else message)
        return
    command = sockets.parse_json(message)
    match command.get("type"):
        case "KeepAlive":
            session.keep_alive()
        case "Finalize":
            await session.put_flush()
        case "CloseStream":
            session.put_end()
        case "Configure":
            session.tell(await configure(session, command, call.request_id))
        case other:
            known = "KeepAlive, Finalize, Configure or CloseStream"
            raise ServingError("bad_message", f"a message's type must be {known}, not {other!r}")


def _past_wav_header(audio: bytes) -> bytes:
    """Deepgram lets a client declare raw samples and then send a WAV file of them, and many do."""
    if audio[:4] == b"RIFF" and audio[8:12] == b"WAVE" and (at := audio.find(b"data", 12)) > 0:
        return audio[at + 8 :]
    return audio


def _render(results: list[Results], item: Any) -> Iterable[Message]:
    if isinstance(item, ServingError):
        variant = "SchemaError" if item.code == "bad_message" else item.code
        return [{"type": "Error", "variant": variant, "description": item.message}]
    if isinstance(item, dict):
        return [item]
    concerned = [results[item.channel or 0]] if isinstance(item, Event) else results
    return [message for each in concerned for message in each.render(item)]
