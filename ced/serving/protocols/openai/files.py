"""POST /v1/audio/transcriptions, and /v1/models."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NoReturn

from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from ced.audio.io.files import AudioReader
from ced.client.faults import ServingError
from ced.errors import AudioError
from ced.serving.protocols.bodies import error_response
from ced.serving.protocols.openai import replies, upload
from ced.serving.protocols.openai.errors import RequestError, error_body, unsupported
from ced.serving.service import Service
from ced.serving.sessions.session import Session
from ced.text.revisions import apply_revisions


def routes(service: Service) -> list[BaseRoute]:
    record = {"id": service.model.name, "object": "model", "created": int(time.time()), "owned_by": "ced"}

    def translations() -> NoReturn:
        with service.reporting():
            raise unsupported("file", "translation")

    async def guarded(answer: Callable[[], Any], request: Request) -> Response:
        try:
            service.authorize(request)
            return JSONResponse(answer())
        except ServingError as error:
            return error_response(error_body(error), error)

    return [
        Route("/v1/audio/transcriptions", _Transcriptions(service), methods=["POST"]),
        Route("/v1/audio/translations", partial(guarded, translations), methods=["POST"]),
        Route("/v1/models", partial(guarded, lambda: {"object": "list", "data": [record]})),
        Route("/v1/models/{name:path}", partial(guarded, lambda: record)),
    ]


class _Transcriptions:
    """A bare ASGI app, since the file and the session must stay open until a streamed reply is over."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            async with AsyncExitStack() as held:
                try:
                    response = await self._respond(Request(scope, receive), held)
                except ServingError as error:
                    await held.aclose()
                    response = error_response(error_body(error), error)
                await response(scope, receive, send)

    async def _respond(self, request: Request, held: AsyncExitStack) -> Response:
        self._service.authorize(request)
        held.enter_context(self._service.upload_place())
        with self._service.reporting():
            fields, reader = await self._receive(request, held)
        settings = {"sample_rate": reader.sample_rate, **fields.stream_settings()}
        if fields.stream:  # its deltas cannot be taken back
            settings["revise"] = False
        session = self._service.open("openai_files", encoding="f32le", background=True, **settings)
        held.push_async_callback(_finish, session, asyncio.create_task(upload.feed(reader, session)))
        held.callback(asyncio.create_task(_close_when_gone(request, session)).cancel)
        if fields.stream:
            frames = replies.server_sent_events(session.events())
            return StreamingResponse(
                frames, media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
            )
        events = [item async for item in session.events() if isinstance(item, replies.KEPT_EVENTS)]
        return await asyncio.to_thread(replies.whole_reply, list(apply_revisions(events)), fields)

    async def _receive(self, request: Request, held: AsyncExitStack) -> tuple[upload.Fields, AudioReader]:
        limits = self._service.limits
        form = await upload.read_form(request, limits)
        held.push_async_callback(form.close)
        fields, file = upload.Fields.from_form(form), form.get("file")
        if not isinstance(file, UploadFile):
            raise RequestError("the form needs the audio itself in `file`", "file")
        try:
            # The decoder gets the bytes alone, never the name that the client gave them.
            reader = held.enter_context(await asyncio.to_thread(AudioReader, file.file, name="the upload"))
        except AudioError as error:
            raise ServingError("bad_audio", str(error)) from None
        upload.check_duration(reader.duration or 0.0, limits)
        return fields, reader


async def _close_when_gone(request: Request, session: Session) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    session.close()


async def _finish(session: Session, feeder: asyncio.Task[None]) -> None:
    """The feeder is awaited, not cancelled: the file must not close under its thread."""
    session.close()
    await feeder
