"""OpenAI's Realtime protocol at the websocket /v1/realtime, for transcription, and its client secrets.

This module handles the client's events. realtime_options.py reads the session's configuration, and turns.py
makes the server's events. A client may change even the audio format in mid-session, which a stream cannot do.
So one connection may run several streams in turn, which `SessionChain` joins.
"""

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, Self, cast

from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from ced.errors import ServingError
from ced.events import Done
from ced.serving import sockets
from ced.serving.auth import CLIENT_SECRET_PREFIX, Token
from ced.serving.limits import CommandLimiter
from ced.serving.openai.errors import (
    ParameterWarning,
    RequestError,
    error_body,
    invalid,
    query_warnings,
    unsupported,
    warnings_field,
)
from ced.serving.openai.realtime_options import Options
from ced.serving.openai.turns import Turns, message, new_id
from ced.serving.service import Service
from ced.serving.session import Closing, Session
from ced.serving.sockets import Message
from ced.serving.uploads import error_response, token_route
from ced.settings import CHANGEABLE, StreamSettings

MIN_COMMIT_SECONDS = 0.1
MAX_EVENT_ID_CHARACTERS = 512
# LiveKit gives up for good at an `error` event, but reconnects after a close. A client should reconnect after
# these errors, so only the close frame names them.
RETRYABLE_ERRORS = ("idle_timeout", "busy", "shutting_down", "slow_reader", "internal")

_BETA = "this path of the beta API is not supported by this server: use /v1/realtime/client_secrets"
# Other paths under /v1/realtime that OpenAI's browser clients try. Each gets an error that says what to use.
_NOT_SERVED = {
    "calls": "WebRTC is not supported by this server: use the websocket /v1/realtime",
    "sessions": _BETA,
    "transcription_sessions": _BETA,
}


def routes(service: Service) -> list[BaseRoute]:
    secrets = token_route(
        service, "/v1/realtime/client_secrets", partial(_client_secret, service), error_body
    )
    others = [
        Route(f"/v1/realtime/{name}", partial(_refuse, service, cause), methods=["POST"])
        for name, cause in _NOT_SERVED.items()
    ]
    return [WebSocketRoute("/v1/realtime", partial(_realtime, service)), secrets, *others]


async def _realtime(service: Service, websocket: WebSocket) -> None:
    try:
        caller = service.authorize(websocket)
        with service.reporting():
            asked = _first_options(websocket.query_params, caller.token)
            options, warnings = asked.in_force(service.model.languages)
            settings = options.resolved(service)
        await service.prepare({"speakers": False})
        conversation = _Conversation(service, options, settings)
    except ServingError as error:
        await sockets.deny(websocket, error, error_body(error))
        return
    with conversation.chain as chain:
        await sockets.accept(websocket)
        warnings += query_warnings(websocket.query_params, ("intent", "model"))
        await sockets.send(websocket, [conversation.describe("session.created", options, warnings)])
        await sockets.run_session(websocket, cast(Session, chain), conversation.handle, conversation.render)


def _first_options(query: QueryParams, token: Token | None) -> Options:
    """A client secret's settings outrank the URL's model, which the JavaScript SDK always sends."""
    if query.get("intent", "transcription") != "transcription":
        raise unsupported("intent", "any intent but 'transcription'")
    if "call_id" in query:
        raise unsupported("call_id")
    if token and token.session:
        try:
            return Options.model_validate_json(token.session)
        except ValidationError as error:  # a newer version of the server may have made the token
            raise invalid(error, "session") from None
    model = query.get("model")
    return Options().updated({"audio": {"input": {"transcription": {"model": model}}}} if model else {})


class _Updated(NamedTuple):
    """A `session.update` on its way through the outbox, so that its reply follows the earlier events."""

    options: Options
    warnings: list[ParameterWarning]


class _Conversation:
    """One connection, which the Realtime protocol calls a session."""

    def __init__(self, service: Service, options: Options, settings: StreamSettings) -> None:
        self.options = options
        self._fixed = _fixed_settings(options, settings)
        self._service = service
        self._id = new_id("sess")
        self._turns = Turns(options.detects_turns)
        self._buffered_seconds = 0.0  # appended since the client's last commit or clear
        self._closing = False
        self._limiter = CommandLimiter()
        self.chain = SessionChain(self._open())

    def describe(self, kind: str, options: Options, warnings: list[ParameterWarning]) -> Message:
        return message(kind, session=options.describe(self._id), **warnings_field(warnings))

    async def handle(self, data: bytes | str) -> None:
        if isinstance(data, bytes):
            advice = "send audio as base64 in input_audio_buffer.append, not as binary"
            raise ServingError("bad_message", advice)
        event = sockets.parse_json(data)
        self.chain.current.keep_alive()
        try:
            await self._handle_event(event)
        except RequestError as error:
            if isinstance(event_id := event.get("event_id"), str):
                error.event_id = event_id[:MAX_EVENT_ID_CHARACTERS]
            self.chain.post(error.with_traceback(None))  # a traceback would keep the whole message in memory

    def render(self, item: Any) -> Iterator[Message]:
        match item:
            case ServingError():
                if item.fatal:
                    yield from self._turns.last_words()
                if item.code not in RETRYABLE_ERRORS:
                    yield message("error", **error_body(item))
            case _Updated(options, warnings):
                self._turns.detects_turns = options.detects_turns
                yield self.describe("session.updated", options, warnings)
            case dict():
                yield item
            case Closing():
                self._closing = True
            case Done() if self._closing:
                yield from self._turns.last_words()
            case _:
                yield from self._turns.render(item)

    async def _handle_event(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "input_audio_buffer.append":
                audio = _decode(event.get("audio"))
                self._buffered_seconds += len(audio) / self.options.bytes_per_second
                await self.chain.current.put_audio(audio)
            case "input_audio_buffer.commit" if self._buffered_seconds < MIN_COMMIT_SECONDS - 1e-9:
                held_ms = self._buffered_seconds * 1000
                text = f"the buffer holds {held_ms:.0f} ms of audio: a commit needs 100 ms"
                raise RequestError(text, openai_code="input_audio_buffer_commit_empty")
            case "input_audio_buffer.commit":
                await self._flush("commit")
            case "input_audio_buffer.clear" if not self._buffered_seconds:
                self.chain.post(message("input_audio_buffer.cleared"))
            case "input_audio_buffer.clear":
                await self._flush("clear")
            case "session.update":
                await self.chain.current.pay_for_change()  # even an update that is refused takes time
                await self._update(self.options.updated(event.get("session")))
            case other:
                known = "session.update or input_audio_buffer.append, .commit or .clear"
                raise RequestError(f"this server only transcribes: send {known}, not {other!r}", "type")

    async def _flush(self, purpose: Literal["commit", "clear"]) -> None:
        self._turns.flushes.append(purpose)
        self._buffered_seconds = 0.0
        await self.chain.current.put_flush()

    async def _update(self, asked: Options) -> None:
        options, warnings = asked.in_force(self._service.model.languages)
        settings = options.resolved(self._service)  # this raises before the old stream is given up
        before, self.options = self.options, options
        if (fixed := _fixed_settings(options, settings)) != self._fixed:
            self._fixed = fixed
            await self.chain.replace(partial(self._open, admitted=True))
        elif before.stream_settings() != options.stream_settings():
            changes = {
                name: getattr(settings, name) for name in options.stream_settings() if name in CHANGEABLE
            }
            await self.chain.current.put_configure(**changes | {"language": settings.language_tag or "auto"})
        self.chain.post(_Updated(options, warnings))

    def _open(self, *, admitted: bool = False) -> Session:
        options = self.options
        return self._service.open(
            "openai_realtime",
            encoding=options.encoding,
            admitted=admitted,
            limiter=self._limiter,
            **options.stream_settings(),
        )


def _fixed_settings(options: Options, settings: StreamSettings) -> tuple[object, ...]:
    """The settings that a running stream cannot change. If they change, a new stream must start."""
    fixed = {name: getattr(settings, name) for name in options.stream_settings() if name not in CHANGEABLE}
    return options.encoding, options.detects_turns, fixed


def _decode(audio: Any) -> bytes:
    try:
        return base64.b64decode(audio, validate=True)
    except (TypeError, ValueError):
        raise RequestError("audio must be a base64 string", "audio") from None


class SessionChain:
    """Several sessions in turn, which look like one `Session` to `sockets.run_session`.

    Input goes to `current`. `events` may still be reading the session before it.
    """

    def __init__(self, first: Session) -> None:
        self.current = self._reading = first
        self.limits = first.limits
        self.released = asyncio.Event()
        self._error: ServingError | None = None
        self._not_replacing = asyncio.Event()
        self._not_replacing.set()
        self._caught_up = asyncio.Event()  # `events` has reached `current`
        self._watcher = asyncio.create_task(self._watch())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._watcher.cancel()
        self.current.close()

    @property
    def interrupted(self) -> bool:
        return self.current.interrupted

    def post(self, item: Any) -> None:
        self.current.post(item)

    def fail(self, error: ServingError) -> None:
        self.current.fail(error)

    async def replace(self, open_next: Callable[[], Session]) -> None:
        """Finish the current session's audio, and go on in a new one."""
        self._not_replacing.clear()
        self._caught_up.clear()
        if self.current.received_seconds:
            self.current.put_end()
            await self.current.released.wait()
        self.current.close()
        try:
            self.current = open_next()
        except ServingError as error:
            self._error = error
        self._not_replacing.set()
        await self._caught_up.wait()  # otherwise a client that never reads could pile up sessions

    async def events(self) -> AsyncIterator[Any]:
        while True:
            async for item in self._reading.events():
                yield item
            await self._not_replacing.wait()
            if self._error:
                raise self._error
            if self._reading is self.current:
                return
            self._reading = self.current
            self._caught_up.set()

    async def _watch(self) -> None:
        """Set `released` once a session has ended and no other has replaced it."""
        while not self.current.released.is_set():
            await self.current.released.wait()
            await self._not_replacing.wait()
        self.released.set()


class _Expiry(BaseModel, extra="forbid", strict=True):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class _SecretRequest(BaseModel, extra="forbid"):
    expires_after: _Expiry | None = None
    session: dict[str, Any] | None = None


def _client_secret(service: Service, key: str, body: dict[str, Any]) -> dict[str, Any]:
    """A short-lived token that carries a session's settings."""
    try:
        asked = _SecretRequest.model_validate(body)
    except ValidationError as error:
        raise invalid(error) from None
    options, warnings = Options().updated(asked.session or {}).in_force(service.model.languages)
    options.resolved(service)  # check now, so that the backend gets any error and not the browser
    expires_at = int(time.time()) + (asked.expires_after or _Expiry()).seconds
    session = options.model_dump_json(exclude_defaults=True).encode() if asked.session else b""
    return {
        "value": CLIENT_SECRET_PREFIX + service.signer.mint(key, Token(expires_at, session)),
        "expires_at": expires_at,
        "session": options.describe(new_id("sess")),
        **warnings_field(warnings),
    }


async def _refuse(service: Service, cause: str, request: Request) -> Response:
    error = service.refusal("bad_settings", cause)
    error.http_status = 404
    return error_response(error_body(error), error)
