"""The page's own route: its events in, and the subtitles that a command would write for them out."""

import asyncio
from functools import partial

from pydantic import BaseModel, TypeAdapter
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from ced.client.faults import ServingError
from ced.events import Commit, Done, Event, Segment
from ced.serving.limits import MIB
from ced.serving.protocols.bodies import limited_body
from ced.serving.service import Service
from ced.text.formats import render

MAX_BYTES = 16 * MIB
# Both are more than Whisper's 448 tokens give. The work on a segment grows faster than its length.
MAX_SEGMENT_WORDS = 500
MAX_SEGMENT_CHARACTERS = 5000


class _Part(BaseModel):
    commits: list[Commit]
    segment: Segment | None = None  # None if the stream broke off


_PARTS = TypeAdapter(list[_Part])


def routes(service: Service) -> list[BaseRoute]:
    endpoint = partial(_subtitles, service)
    return [
        Route(f"/page/subtitles.{name}", partial(endpoint, name), methods=["POST"]) for name in ("srt", "vtt")
    ]


async def _subtitles(service: Service, name: str, request: Request) -> Response:
    service.authorize(request)
    with service.upload_place(), service.reporting():
        pieces = [piece async for piece in limited_body(request, MAX_BYTES, service.limits.idle_seconds)]
        try:
            return PlainTextResponse(await asyncio.to_thread(_render, b"".join(pieces), name))
        except (ValueError, OverflowError):  # the second is from a time that no clock shows
            raise ServingError("bad_message", "the body must list segments and their commits") from None


def _render(body: bytes, name: str) -> str:
    events: list[Event] = []
    for part in _PARTS.validate_json(body):
        words = sum(len(commit.words) for commit in part.commits)
        characters = sum(len(commit.text) for commit in part.commits)
        if words > MAX_SEGMENT_WORDS or characters > MAX_SEGMENT_CHARACTERS:
            limit = f"{MAX_SEGMENT_WORDS} words and {MAX_SEGMENT_CHARACTERS} characters"
            raise ServingError("too_large", f"a segment is over the limit of {limit}")
        if any(event and event.channel is not None for event in (*part.commits, part.segment)):
            raise ValueError("the page has one channel")
        if part.commits:
            events += [*part.commits, part.segment or Done("", part.commits[-1].audio_time)]
    return render([*events, Done("", 0.0)], name)
