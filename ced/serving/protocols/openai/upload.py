"""One uploaded file: its form, read under the server's limits, and its events."""

import asyncio
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ced.audio.io.files import AudioReader
from ced.audio.units import Samples
from ced.client.faults import ServingError
from ced.serving.limits import Limits
from ced.serving.protocols.bodies import limited_body
from ced.serving.protocols.hints import endpoint_from, language_from, prompt_from
from ced.serving.protocols.openai.errors import RequestError, check_model, invalid, unsupported
from ced.serving.sessions.session import Session
from ced.support.faults import UntilFault

MAX_FIELDS = 256
MAX_FIELD_BYTES = 65_536

_LISTS = ("timestamp_granularities", "languages", "keywords")


class Fields(BaseModel, extra="forbid"):
    model: str | None = None
    language: str | None = None
    languages: list[str] = []
    prompt: str | None = None
    keywords: list[str] = []
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = ["segment"]
    stream: bool = False
    silence_duration_ms: int | None = Field(None, alias="chunking_strategy[silence_duration_ms]")
    temperature: float = 0.0  # decoding is greedy, which is a likely sample at any temperature

    @classmethod
    def from_form(cls, form: FormData) -> "Fields":
        given: dict[str, Any] = {}
        for key, value in form.multi_items():
            name = key.removesuffix("[]")
            chunking = name.startswith("chunking_strategy") and "silence_duration_ms" not in name
            if name in _LISTS:
                given.setdefault(name, []).append(value)
            elif name != "file" and not chunking and value != "":
                given[name] = value
        if given.get("response_format") == "diarized_json":
            raise unsupported("response_format", "diarisation")
        try:
            fields = cls.model_validate(given)
        except ValidationError as error:
            raise invalid(error) from None
        check_model(fields.model, "model")
        if fields.stream and fields.response_format not in ("json", "text"):
            raise RequestError("stream=true needs the response_format json or text", "stream")
        return fields

    def stream_settings(self) -> dict[str, Any]:
        return {
            "language": language_from(self.language, self.languages),
            "prompt": prompt_from(self.prompt, self.keywords),
            "endpoint_ms": endpoint_from(self.silence_duration_ms),
            "latency": "accurate",  # nobody is waiting for the next word of a file
        }


async def read_form(request: Request, limits: Limits) -> FormData:
    """The file goes to a temporary one. The caller closes the form."""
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


def check_duration(seconds: float, limits: Limits) -> None:
    if seconds > limits.max_upload_seconds:
        raise ServingError("too_large", f"the audio is over the limit of {limits.max_upload_seconds:g} s")


async def feed(reader: AudioReader, session: Session) -> None:
    """Decode off the event loop, no faster than the session takes the audio."""
    source = UntilFault(reader)
    blocks, total_samples = iter(source), 0
    try:
        while not session.released.is_set():
            samples = await asyncio.to_thread(_next_second, blocks, reader.sample_rate)
            total_samples += len(samples)
            check_duration(total_samples / reader.sample_rate, session.limits)  # a header may understate it
            await session.put_audio(samples.astype("<f4").tobytes())
            if source.fault:
                raise ServingError("bad_audio", str(source.fault))
            if len(samples) < reader.sample_rate:
                break
    except ServingError as error:
        session.fail(error)
    session.put_end()


def _next_second(blocks: Iterator[Samples], sample_rate: int) -> Samples:
    """A second or more, unless the file is over."""
    samples = np.zeros(0, np.float32)
    while len(samples) < sample_rate and (block := next(blocks, None)) is not None:
        samples = np.concatenate([samples, block])
    return samples
