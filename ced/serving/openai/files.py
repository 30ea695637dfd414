"""POST /v1/audio/transcriptions and /v1/audio/translations: the form, the routes and the replies."""

import asyncio
import json
import math
import time
import zlib
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from statistics import fmean
from string import ascii_uppercase
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from ced.errors import ServingError
from ced.events import Commit, Done, Event, Segment, Translation, Word
from ced.serving.hints import keyterms_from, language_from, prompt_from
from ced.serving.limits import Limits
from ced.serving.openai.errors import (
    ParameterWarning,
    RequestError,
    check_languages,
    error_body,
    hint_warnings,
    invalid,
    query_warnings,
    warnings_header,
)
from ced.serving.service import Service
from ced.serving.uploads import UploadRoute, error_response, limited_body
from ced.text.formats import render
from ced.text.languages import language_name
from ced.text.prose import speaker_runs
from ced.text.revisions import in_english
from ced.text.transcript import Transcript

MAX_FIELDS = 1_256  # 1,000 key terms, and room for the other fields
MAX_FIELD_BYTES = 65_536

_LISTS = ("timestamp_granularities", "languages", "keywords")
_SEGMENT_PAUSE_SECONDS = 1.0  # a pause this long ends a segment of `diarized_json`
_KEPT_EVENTS = (Commit, Segment, Translation, Done)


class Chunking(BaseModel, extra="forbid"):
    type: Literal["server_vad", "auto"] = "auto"
    silence_duration_ms: int | None = Field(default=None, ge=0)
    threshold: float | None = Field(default=None, ge=0, le=1)
    prefix_padding_ms: int | None = None


class Fields(BaseModel, extra="forbid"):
    model: str | None = None
    language: str | None = None
    languages: list[str] = []
    prompt: str | None = None
    keywords: list[str] = []
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = ["segment"]
    stream: bool = False
    chunking_strategy: Chunking = Chunking()
    temperature: float = Field(0.0, ge=0, allow_inf_nan=False)

    @classmethod
    def from_form(cls, form: FormData) -> "Fields":
        given: dict[str, Any] = {}
        for key, value in form.multi_items():
            name = key.removesuffix("[]")
            if name == "file" or value == "":
                continue
            if name in _LISTS:
                given.setdefault(name, []).append(value)
            elif name.startswith("chunking_strategy"):
                given.setdefault("chunking_strategy", {}).update(_chunking(name, value))
            else:
                given[name] = value
        try:
            fields = cls.model_validate(given)
        except ValidationError as error:
            raise invalid(error) from None
        if fields.stream and fields.response_format not in ("json", "text", "diarized_json"):
            raise RequestError("stream=true needs the response_format json, text or diarized_json", "stream")
        check_languages(fields.language, fields.languages, "languages")
        return fields

    def warnings(self, known_languages: Collection[str], translates: bool) -> Iterator[ParameterWarning]:
        yield from hint_warnings(self.prompt, self.languages, known_languages)
        for name in ("silence_duration_ms", "prefix_padding_ms"):
            if getattr(self.chunking_strategy, name) is not None:
                yield ParameterWarning(name, "a file is heard in whole windows, and not cut at each pause")
        if self.temperature:
            yield ParameterWarning("temperature", "this server decodes as for a temperature of 0")
        if "timestamp_granularities" in self.model_fields_set and self.response_format != "verbose_json":
            yield ParameterWarning("timestamp_granularities", "it needs the response_format verbose_json")
        for name in ("prompt", "keywords") if translates else ():
            if getattr(self, name):
                yield ParameterWarning(name, "it does not guide a translation")

    @property
    def is_diarized(self) -> bool:
        return self.response_format == "diarized_json"

    def stream_settings(self) -> dict[str, Any]:
        return {
            "language": language_from(self.language, self.languages),
            "prompt": prompt_from(self.prompt),
            "keyterms": keyterms_from(self.keywords),
            "vad_threshold": self.chunking_strategy.threshold,
            "speakers": self.is_diarized,
        }


def _chunking(name: str, value: object) -> dict[str, Any]:
    """The SDKs send `chunking_strategy[type]` and so on. Other clients send one field of JSON, or `auto`."""
    if part := name.removeprefix("chunking_strategy"):
        return {part.strip("[]."): value}
    with suppress(ValueError, TypeError, RecursionError):
        value = json.loads(value)  # type: ignore[arg-type]
    return value if isinstance(value, dict) else {"type": value or "auto"}


async def _read_form(request: Request, limits: Limits) -> FormData:
    """The upload is stored in a temporary file, so the caller must close the form."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise RequestError("the request must be multipart/form-data, with the audio in `file`")
    body = limited_body(request, limits.max_upload_bytes, limits.idle_seconds)
    parser = MultiPartParser(
        request.headers, body, max_files=1, max_fields=MAX_FIELDS, max_part_size=MAX_FIELD_BYTES
    )
    try:
        return await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise RequestError(f"the form cannot be read: {error}") from None


def routes(service: Service) -> list[BaseRoute]:
    record = {"id": service.model.name, "object": "model", "created": int(time.time()), "owned_by": "ced"}

    async def authorized(answer: Callable[[], Any], request: Request) -> Response:
        try:
            service.authorize(request)
            return JSONResponse(answer())
        except ServingError as error:
            return error_response(error_body(error), error)

    return [
        Route("/v1/audio/transcriptions", _Transcriptions(service), methods=["POST"]),
        Route("/v1/audio/translations", _Translations(service), methods=["POST"]),
        Route("/v1/models", partial(authorized, lambda: {"object": "list", "data": [record]})),
        Route("/v1/models/{name:path}", partial(authorized, lambda: record)),
    ]


class _Transcriptions(UploadRoute):
    translates = False

    def refusal(self, error: ServingError) -> dict[str, Any]:
        return error_body(error)

    async def respond(self, request: Request, held: AsyncExitStack) -> Response:
        with self.service.reporting():
            form = await _read_form(request, self.service.limits)
            held.push_async_callback(form.close)
            fields = Fields.from_form(form)
        response = await self._transcribe(form.get("file"), fields, request, held)
        warnings = fields.warnings(self.service.model.languages, self.translates)
        response.headers.update(warnings_header([*warnings, *query_warnings(request.query_params)]))
        return response

    async def _transcribe(
        self, file: object, fields: Fields, request: Request, held: AsyncExitStack
    ) -> Response:
        with self.service.reporting():
            if not isinstance(file, UploadFile):
                raise RequestError("the form needs the audio itself in `file`", "file")
            if self.translates and (fields.stream or fields.is_diarized):
                raise RequestError("a translation is neither streamed nor diarized_json")
            settings = fields.stream_settings() | {"translate": self.translates}
            await self.service.prepare(settings)
            reader = await self.open_audio(file.file, held)
        if self.translates:  # a file to translate is unlikely to be in the server's default language
            settings["language"] = settings["language"] or "auto"
        session = self.recognise("openai_files", reader, settings, request, held)
        if fields.stream:
            frames = _server_sent_events(session.events(), fields.is_diarized)
            headers = {"Cache-Control": "no-cache"}
            return StreamingResponse(frames, media_type="text/event-stream", headers=headers)
        events = [item async for item in session.events() if isinstance(item, _KEPT_EVENTS)]
        return await asyncio.to_thread(_translated_reply if self.translates else _whole_reply, events, fields)


class _Translations(_Transcriptions):
    translates = True


def _translated_reply(events: Sequence[Event], fields: Fields) -> Response:
    """The usual reply, with the translations in place of the commits and of each segment's text."""
    english: list[Event] = []
    open_commits: list[Commit] = []
    for event in map(in_english, events):
        if isinstance(event, Commit):
            open_commits.append(event)
        elif isinstance(event, Segment):
            text, open_commits = "".join(commit.text for commit in open_commits).strip(), []
            event = replace(event, text=text, language="en")
        english.append(event)
    return _whole_reply(english, fields, "translate")


def _whole_reply(events: Sequence[Event], fields: Fields, task: str = "transcribe") -> Response:
    if fields.response_format in ("text", "srt", "vtt"):
        return PlainTextResponse(render(events, fields.response_format) or "\n")
    transcript = Transcript.from_events(events)
    if fields.response_format == "json":
        return JSONResponse(_summary(transcript) | _usage(transcript))
    record: dict[str, Any] = {
        "task": task,
        "language": language_name("en" if task == "translate" else transcript.language or ""),
        "duration": transcript.duration,
        "text": transcript.text,
    }
    if fields.is_diarized:
        return JSONResponse(record | {"segments": _diarized(events, 0)} | _usage(transcript))
    if "segment" in fields.timestamp_granularities:
        record["segments"] = _segments(events)
    if "word" in fields.timestamp_granularities:
        record["words"] = [
            {"word": word.text, "start": word.start, "end": word.end} for word in transcript.words
        ]
    return JSONResponse(record | _usage(transcript))


async def _server_sent_events(items: AsyncIterator[Any], is_diarized: bool) -> AsyncIterator[str]:
    events: list[Event] = []
    events_sent = segments_sent = 0
    try:
        async for item in items:
            if isinstance(item, _KEPT_EVENTS):
                events.append(item)
            if isinstance(item, Commit) and not is_diarized:
                yield _frame({"type": "transcript.text.delta", "delta": item.text})
            elif isinstance(item, Segment) and is_diarized:
                segments = _diarized(events[events_sent:], segments_sent)
                events_sent, segments_sent = len(events), segments_sent + len(segments)
                for segment in segments:
                    yield _frame(segment)
    except ServingError as error:
        yield _frame({"type": "error", **error_body(error)})
        return
    yield _frame({"type": "transcript.text.done", **_summary(Transcript.from_events(events))})
    yield "data: [DONE]\n\n"


def _frame(record: dict[str, Any]) -> str:
    return f"data: {json.dumps(record)}\n\n"


def _summary(transcript: Transcript) -> dict[str, Any]:
    codes = dict.fromkeys(segment.language for segment in transcript.segments if segment.language)
    return {"text": transcript.text, "languages": [{"code": code} for code in codes]}


def _usage(transcript: Transcript) -> dict[str, Any]:
    return {"usage": {"type": "duration", "seconds": transcript.duration}}


def _diarized(events: Sequence[Event], first_id: int) -> list[dict[str, Any]]:
    runs = speaker_runs((event for event in events if isinstance(event, Commit)), _SEGMENT_PAUSE_SECONDS)
    return [
        {"type": "transcript.text.segment", "id": f"seg_{number}", "speaker": _letters(run.speaker or 0)}
        | {"start": run.start, "end": run.end, "text": run.text}
        for number, run in enumerate(runs, first_id)
    ]


def _letters(speaker: int) -> str:
    """OpenAI's label for a speaker: A to Z, then AA, AB and so on."""
    rounds, letter = divmod(speaker, len(ascii_uppercase))
    return "A" * rounds + ascii_uppercase[letter]


def _segments(events: Sequence[Event]) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    words: list[Word] = []
    for event in events:
        if isinstance(event, Commit):
            words += event.words
        elif isinstance(event, Segment) and event.text:
            records.append(_segment(len(records), event, words))
            words = []
    return records


def _segment(number: int, segment: Segment, words: Sequence[Word]) -> dict[str, Any]:
    text = segment.text.encode()
    return {
        "id": number,
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "avg_logprob": fmean([math.log(max(word.confidence, 1e-6)) for word in words] or [0.0]),
        "compression_ratio": len(text) / len(zlib.compress(text)),
        # OpenAI's types require these fields, but ced has no values for them.
        "seek": 0,
        "tokens": [],
        "temperature": 0.0,
        "no_speech_prob": 0.0,
    }
