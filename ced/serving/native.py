"""ced's own protocol: the websocket /v1/stream, and /v1/info. docs/protocol.md describes the messages."""

from dataclasses import asdict
from functools import partial
from typing import Any

from pydantic import ValidationError, create_model
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketState

from ced import __version__
from ced.audio.units import FRAME_MS
from ced.errors import ServingError, SettingsError
from ced.serving import sockets
from ced.serving.service import Service
from ced.serving.session import Closing, FinalSpeakers, Lag, Progress, SavedVoices, Session
from ced.serving.sockets import Message
from ced.settings import EXTRAS, LIST_SETTINGS, PRESETS, SETTINGS, StreamSettings

PROTOCOL_VERSION = 1

# The query's parameters, as pydantic's (type, default). Most are the stream's settings.
_PARAMETERS: dict[str, Any] = {
    name: (list[str] if each.max_items else each.kind | None, None) for name, each in SETTINGS.items()
}
_PARAMETERS |= dict.fromkeys(EXTRAS, (list[str], None))
_PARAMETERS |= {"encoding": (str, "s16le")}
_PARAMETERS |= dict.fromkeys(("progress", "voices", "finished", "early_speakers"), (bool, False))
# An unknown name is refused. If a misspelt `sample_rate` were ignored, the only sign would be bad text.
_Query = create_model("Query", __config__={"extra": "forbid"}, **_PARAMETERS)
_EXPECTED = {"bool_parsing": "true or false", "float_parsing": "a number"}
_NOTICE_TYPES = {
    Progress: "progress",
    Lag: "lag",
    Closing: "closing",
    SavedVoices: "voices",
    FinalSpeakers: "speakers",
}


def routes(service: Service) -> list[BaseRoute]:
    return [
        WebSocketRoute("/v1/stream", partial(_stream, service)),
        Route("/v1/info", partial(_info, service)),
    ]


async def _stream(service: Service, websocket: WebSocket) -> None:
    try:
        service.authorize(websocket)
        with service.reporting():
            query = _with_extras(_read_query(websocket), service.default_settings)
            await service.prepare(query)
        with_progress, with_voices = query.pop("progress"), query.pop("voices")
        session = service.open("ced", **query)
    except ServingError as error:
        await refuse(websocket, error)
        return
    with session:
        session.sends_voices = with_voices
        await sockets.accept(websocket)
        in_force = query | _settings(session.settings) | {"voices": with_voices}
        await sockets.send(websocket, [{"type": "ready", **in_force, **_about(service)}])
        handle = partial(_handle, session, service.default_settings)
        await sockets.run_session(websocket, session, handle, partial(_render, with_progress))


async def _handle(session: Session, defaults: StreamSettings, message: bytes | str) -> None:
    if isinstance(message, bytes):
        await session.put_audio(message)
        return
    command = sockets.parse_json(message)
    match command.pop("type", None):
        case "flush":
            await session.put_flush()
        case "reset":
            await session.put_flush(resets=True)
        case "configure":
            try:
                changes = _with_extras(command, defaults)
            except SettingsError as error:
                await session.pay_for_change(command.get("extra_keyterms"))  # a refusal takes time too
                raise ServingError("bad_settings", str(error)) from None
            await session.put_configure(**changes)
        case "keep_alive":
            session.keep_alive()
        case "end":
            session.put_end()
        case other:
            raise sockets.unknown_type(other, "flush, reset, configure, keep_alive or end")


def _render(with_progress: bool, item: Any) -> list[Message]:
    match item:
        case ServingError():
            return [_error(item)]
        case Progress() if not with_progress:
            return []
        case _ if type(item) in _NOTICE_TYPES:
            return [{"type": _NOTICE_TYPES[type(item)], **asdict(item)}]
        case _:
            return [item.to_dict()]


def _error(error: ServingError) -> Message:
    return {"type": "error", "code": error.code, "message": error.message, "fatal": error.fatal}


async def refuse(websocket: WebSocket, error: ServingError) -> None:
    """Send the error as a message and close, because a page cannot read the status of a failed handshake."""
    if error.code == "forbidden_origin":  # a page of another site gets no websocket at all
        await sockets.deny(websocket, error, _error(error))
        return
    if websocket.application_state == WebSocketState.CONNECTING:
        await sockets.accept(websocket)
    await sockets.send(websocket, [_error(error)])
    await sockets.close(websocket, error.close_code, error.code)


def _read_query(websocket: WebSocket) -> dict[str, Any]:
    parameters = websocket.query_params
    given = {name: value for name, value in parameters.items() if value and name != "api_key"}
    lists = {name: parameters.getlist(name) for name in given if name in (*LIST_SETTINGS, *EXTRAS)}
    try:
        query = _Query.model_validate(given | lists).model_dump()
    except ValidationError as error:
        first = error.errors()[0]
        name = first["loc"][0]
        if first["type"] == "extra_forbidden":
            message = f"unknown setting {name!r}: choose from {', '.join(_PARAMETERS)}"
        else:
            kind = _EXPECTED.get(first["type"], "a whole number")
            message = f"{name} must be {kind}, not {first['input']!r}"
        raise SettingsError(message) from None
    if query["finished"] and (query["turns"] or query["revise"] or query["vad"] is False):
        message = "finished does not go with turns, revise or vad=false, which are for live streams"
        raise SettingsError(message)
    return query


def _with_extras(given: dict[str, Any], defaults: StreamSettings) -> dict[str, Any]:
    """Append each extra list, such as `extra_keyterms`, to the client's own list or else the server's."""
    settings = {name: value for name, value in given.items() if name not in EXTRAS}
    for extra, name in EXTRAS.items():
        if given.get(extra) is not None:
            base = getattr(defaults, name) if given.get(name) is None else SETTINGS[name].check(given[name])
            added = SETTINGS[name].check(given[extra])
            # An item in both lists keeps its later place, because the last replacement of a phrase wins.
            repeated = set(added)
            settings[name] = [*(item for item in base if item not in repeated), *added]
    return settings


async def _info(service: Service, request: Request) -> JSONResponse:
    presets = {
        name: {"chunk_ms": p.chunk_ms, "look_ahead_ms": p.look_ahead_ms} for name, p in PRESETS.items()
    }
    # This route needs no key, so it hides the operator's free text, such as a prompt, which may hold names.
    hidden = {name: setting.default for name, setting in SETTINGS.items() if setting.max_characters}
    only_on_request = {"revise": False, "turns": False}  # as in `Service.open`
    settings = _settings(service.default_settings) | hidden | only_on_request
    about = {"version": __version__, "needs_key": bool(service.config.api_keys), **_about(service)}
    about["translates"] = service.model.recogniser.translates
    return JSONResponse({**about, "settings": settings, "presets": presets})


def _settings(settings: StreamSettings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in SETTINGS}


def _about(service: Service) -> dict[str, Any]:
    limits = {
        "max_message_bytes": service.limits.max_message_bytes,
        "max_buffered_bytes": service.limits.max_buffered_bytes,
        "idle_seconds": service.limits.idle_seconds,
        "max_prompt_characters": SETTINGS["prompt"].max_characters,
        "max_keyterms": SETTINGS["keyterms"].max_items,
        "max_keyterm_characters": SETTINGS["keyterms"].max_characters,
        "chunk_ms": SETTINGS["chunk_ms"].limits,
        "look_ahead_ms": SETTINGS["look_ahead_ms"].limits,
        "step_ms": FRAME_MS,
    }
    model = service.model
    return {"protocol": PROTOCOL_VERSION, "model": model.name, "languages": model.languages, "limits": limits}
