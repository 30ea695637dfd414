"""POST /page/subtitles.srt and .vtt, which cut the page's words into subtitles as `ced transcribe` would."""

import asyncio
import textwrap
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from ced.errors import ServingError
from ced.events import Commit, Done, Event, Segment, SegmentReason, Word
from ced.serving.limits import MIB
from ced.serving.service import Service
from ced.serving.uploads import limited_body
from ced.text.formats import render_cues
from ced.text.subtitles import MAX_LINE_COLUMNS, Cue, CueCutter

MAX_BYTES = 16 * MIB
MAX_WORD_CHARACTERS = 5000  # more than Whisper's 448 tokens give
MAX_NAME_CHARACTERS = 40


class _Word(BaseModel):
    text: Annotated[str, Field(max_length=MAX_WORD_CHARACTERS)]  # with the space before it, if it has one
    start: FiniteFloat
    end: FiniteFloat
    speaker: int | None = None
    closes: tuple[SegmentReason, FiniteFloat] | None = None  # why and when a segment closed after it


class _PageText(BaseModel):
    words: list[_Word]
    seconds: FiniteFloat
    beneath: list[_Word] = []  # a translation, to show under each cue
    names: dict[int, Annotated[str, Field(max_length=MAX_NAME_CHARACTERS)]] = {}


def routes(service: Service) -> list[BaseRoute]:
    endpoint = partial(_subtitles, service)
    return [
        Route(f"/page/subtitles.{name}", partial(endpoint, name), methods=["POST"]) for name in ("srt", "vtt")
    ]


async def _subtitles(service: Service, name: str, request: Request) -> Response:
    service.authorize(request)
    with service.upload_slot(), service.reporting():
        pieces = [piece async for piece in limited_body(request, MAX_BYTES, service.limits.idle_seconds)]
        try:
            return PlainTextResponse(await asyncio.to_thread(_render, b"".join(pieces), name))
        except (ValueError, OverflowError):  # an absurdly large time overflows
            raise ServingError("bad_message", "the body must list words and their times") from None


def _render(body: bytes, name: str) -> str:
    page_text, cutter = _PageText.model_validate_json(body), CueCutter(live=False)
    cues = [cue for event in _events(page_text) for cue in cutter.feed(event)]
    return render_cues(_with_lines_beneath(cues, page_text.beneath), name, page_text.names)


def _events(page_text: _PageText) -> Iterator[Event]:
    for word in page_text.words:
        yield Commit(word.text, (Word(word.text.strip(), word.start, word.end, 1.0, word.speaker),), word.end)
        if word.closes:
            yield Segment("", word.start, word.end, None, *word.closes)
    yield Done("", page_text.seconds)


def _with_lines_beneath(cues: Sequence[Cue], words: Sequence[_Word]) -> list[Cue]:
    """Add each word of a translation to the cue that is nearest in time, keeping the words in order."""
    borders = [(cue.end_ms + later.start_ms) / 2000 for cue, later in pairwise(cues)]
    texts, index = [""] * len(cues), 0
    for word in words if cues else ():
        index = max(index, bisect_right(borders, (word.start + word.end) / 2))
        texts[index] += word.text
    return [
        replace(cue, lines=(*cue.lines, *textwrap.wrap(" ".join(text.split()), MAX_LINE_COLUMNS)))
        for cue, text in zip(cues, texts, strict=True)
    ]
