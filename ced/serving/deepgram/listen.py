"""Deepgram's live protocol at the websocket /v1/listen. results.py makes the server's messages."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from pydantic import BaseModel, StrictBool, ValidationError
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from ced.errors import ServingError, SettingsError
from ced.events import Event
from ced.serving import sockets
from ced.serving.deepgram.calls import Call, admit, put_media
from ced.serving.deepgram.options import UNSUPPORTED, LiveOptions, refuse_unsupported
from ced.serving.deepgram.prerecorded import Prerecorded
from ced.serving.deepgram.results import Results
from ced.serving.service import Service
from ced.serving.session import Session
from ced.serving.sockets import Message
from ced.support.validation import plain_cause

# Deepgram's name for each feature that a Configure can change, and the stream's setting for it.
_FEATURES = {"numerals": "numerals", "profanity_filter": "profanity_filter", "filler_words": "fillers"}
_CHANGEABLE = f"keyterms, prompt, language, endpoint_ms and the features {', '.join(_FEATURES)}"


def routes(service: Service) -> list[BaseRoute]:
    live = WebSocketRoute("/v1/listen", partial(_listen, service))
    return [live, Route("/v1/listen", Prerecorded(service), methods=["POST"])]


async def _listen(service: Service, websocket: WebSocket) -> None:
    call = Call(service.model)
    if not (admitted := await admit(service, websocket, call, "deepgram", LiveOptions)):
        return
    session, options = admitted
    with session:
        call.describe(options)
        call.channels = session.settings.channels_apart or 1
        results = [
            Results(options, call, session.settings.fixed_language, each) for each in range(call.channels)
        ]
        await sockets.accept(websocket)
        handle = partial(_handle, session, call, options)
        await sockets.run_session(websocket, session, handle, partial(_render, results))


async def _handle(session: Session, call: Call, options: LiveOptions, message: bytes | str) -> None:
    if isinstance(message, bytes):
        call.audio_digest.update(message)
        await put_media(session, options, message)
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
            session.post(await _configure(session, command, call.request_id))
        case other:
            raise sockets.unknown_type(other, "KeepAlive, Finalize, Configure or CloseStream")


def _render(results: list[Results], item: Any) -> Iterable[Message]:
    if isinstance(item, ServingError):
        variant = "SchemaError" if item.code == "bad_message" else item.code
        return [{"type": "Error", "variant": variant, "description": item.message}]
    if isinstance(item, dict):  # the reply to a Configure
        return [item]
    channels = [results[item.channel or 0]] if isinstance(item, Event) else results
    return [message for each in channels for message in each.render(item)]


class _Configure(BaseModel, extra="allow"):
    type: str
    keyterms: list[str] | None = None
    features: dict[str, StrictBool] | None = None
    # These are ced's additions to Deepgram's message.
    prompt: str | None = None
    language: str | None = None
    endpoint_ms: int | None = None


async def _configure(session: Session, message: dict[str, Any], request_id: str) -> Message:
    """Apply a Configure, and return the reply. If any part of it is refused, nothing changes."""
    try:
        asked = _Configure.model_validate(message)
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise ServingError("bad_message", f"Configure's {name} is wrong: {plain_cause(error)}") from None
    features, others = dict(asked.features or {}), asked.model_extra or {}
    changes = asked.model_dump(exclude={"type", "features", *others})
    changes |= {setting: features.pop(name, None) for name, setting in _FEATURES.items()}
    try:
        refuse_unsupported(unknown := [*others.items(), *features.items()])
        if unchangeable := [name for name, value in unknown if value is not None and name not in UNSUPPORTED]:
            raise SettingsError(f"{unchangeable[0]:.40} cannot be changed: Configure takes {_CHANGEABLE}")
        if all(value is None for value in changes.values()):
            raise SettingsError(f"Configure changes nothing: it takes {_CHANGEABLE}")
        settings = await session.put_configure(**changes)
    except (SettingsError, ServingError) as error:
        code = "KEYTERM_LIMIT_EXCEEDED" if asked.keyterms and "keyterms" in str(error) else "INTERNAL_ERROR"
        failure = {"code": f"CONFIGURE_{code}", "description": str(error)}
        return {"type": "ConfigureFailure", "request_id": request_id, **failure}
    terms = {} if asked.keyterms is None else {"keyterms": list(settings.keyterms)}
    return {"type": "ConfigureSuccess", "request_id": request_id, **terms}
