"""The websocket /v1/listen."""

import uuid
from collections.abc import Iterable
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from ced.client.faults import ServingError
from ced.serving.protocols import sockets
from ced.serving.protocols.deepgram.options import RAW_ENCODINGS, Options
from ced.serving.protocols.deepgram.results import Message, Results
from ced.serving.service import Service
from ced.serving.sessions.session import Session


def routes(service: Service) -> list[BaseRoute]:
    async def prerecorded(request: Request) -> JSONResponse:
        message = "this server has only Deepgram's live websocket: post files to /v1/audio/transcriptions"
        error = service.refusal("bad_settings", message)
        return JSONResponse(_refusal(error, str(uuid.uuid4())), error.http_status)

    live = WebSocketRoute("/v1/listen", partial(_listen, service))
    return [live, Route("/v1/listen", prerecorded, methods=["POST"])]


async def _listen(service: Service, websocket: WebSocket) -> None:
    request_id = str(uuid.uuid4())
    try:
        service.authorize(websocket)
        with service.reporting():
            options = Options.from_query(websocket.query_params)
            settings = options.stream_settings(service.default_settings.language)
        session = service.open("deepgram", **settings)
    except ServingError as error:
        await sockets.deny(websocket, error, _refusal(error, request_id))
        return
    with session:
        results = Results(options, service.model, request_id, session.settings.language)
        await sockets.accept(websocket)
        obey = partial(_obey, session, results, options.encoding in RAW_ENCODINGS)
        await sockets.converse(websocket, session, obey, partial(_render, results))


async def _obey(session: Session, results: Results, raw: bool, message: bytes | str) -> None:
    if message == b"":  # how Deepgram's older clients close
        session.put_end()
        return
    if isinstance(message, bytes):
        results.audio_digest.update(message)
        await session.put_audio(_past_wav_header(message) if raw else message)
        return
    match sockets.parse_json(message).get("type"):
        case "KeepAlive":
            session.keep_alive()
        case "Finalize":
            await session.put_flush()
        case "CloseStream":
            session.put_end()
        case "Configure":
            failure = {
                "type": "ConfigureFailure",
                "request_id": results.request_id,
                "code": "CONFIGURE_KEYTERMS_NOT_SUPPORTED",
                "description": "this server takes a stream's options only when it connects",
            }
            session.tell(failure)
        case other:
            known = "KeepAlive, Finalize or CloseStream"
            raise ServingError("bad_message", f"a message's type must be {known}, not {other!r}")


def _past_wav_header(audio: bytes) -> bytes:
    """Deepgram lets a client declare raw samples and then send a WAV file of them, and many do."""
    if audio[:4] == b"RIFF" and audio[8:12] == b"WAVE" and (at := audio.find(b"data", 12)) > 0:
        return audio[at + 8 :]
    return audio


def _render(results: Results, item: Any) -> Iterable[Message]:
    if isinstance(item, ServingError):
        variant = "SchemaError" if item.code == "bad_message" else item.code
        return [{"type": "Error", "variant": variant, "description": item.message}]
    return [item] if isinstance(item, dict) else results.render(item)


def _refusal(error: ServingError, request_id: str) -> Message:
    code = "INVALID_AUTH" if error.code == "unauthorized" else error.code.upper()
    return {"err_code": code, "err_msg": error.message, "request_id": request_id}
