"""POST /v1/audio/transcriptions, and /v1/models."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NoReturn

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from ced.client.faults import ServingError
from ced.serving.protocols.bodies import error_response
from ced.serving.protocols.openai import replies, upload
from ced.serving.protocols.openai.errors import RequestError, error_body, unsupported
from ced.serving.protocols.uploads import UploadRoute
from ced.serving.service import Service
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


class _Transcriptions(UploadRoute):
    def refusal(self, error: ServingError) -> dict[str, Any]:
        return error_body(error)

    async def respond(self, request: Request, held: AsyncExitStack) -> Response:
        with self.service.reporting():
            form = await upload.read_form(request, self.service.limits)
            held.push_async_callback(form.close)
            fields, file = upload.Fields.from_form(form), form.get("file")
            if not isinstance(file, UploadFile):
                raise RequestError("the form needs the audio itself in `file`", "file")
            reader = await self.open_audio(file.file, held)
        settings = fields.stream_settings()
        if fields.stream:  # its deltas cannot be taken back
            settings["revise"] = False
        session = self.recognise("openai_files", reader, settings, request, held)
        if fields.stream:
            frames = replies.server_sent_events(session.events())
            return StreamingResponse(
                frames, media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
            )
        events = [item async for item in session.events() if isinstance(item, replies.KEPT_EVENTS)]
        return await asyncio.to_thread(replies.whole_reply, list(apply_revisions(events)), fields)
