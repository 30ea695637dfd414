"""One uploaded file: its form, read under the server's limits."""

from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ced.serving.limits import Limits
from ced.serving.protocols.bodies import limited_body
from ced.serving.protocols.hints import endpoint_from, keyterms_from, language_from, prompt_from
from ced.serving.protocols.openai.errors import RequestError, invalid

MAX_FIELDS = 1_256  # the most key terms, and room for the rest
MAX_FIELD_BYTES = 65_536

_LISTS = ("timestamp_granularities", "languages", "keywords")


class Fields(BaseModel, extra="forbid"):
    model: str | None = None
    language: str | None = None
    languages: list[str] = []
    prompt: str | None = None
    keywords: list[str] = []
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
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
        try:
            fields = cls.model_validate(given)
        except ValidationError as error:
            raise invalid(error) from None
        if fields.stream and fields.response_format not in ("json", "text", "diarized_json"):
            raise RequestError("stream=true needs the response_format json, text or diarized_json", "stream")
        return fields

    @property
    def is_diarized(self) -> bool:
        return self.response_format == "diarized_json"

    def stream_settings(self) -> dict[str, Any]:
        return {
            "language": language_from(self.language, self.languages),
            "prompt": prompt_from(self.prompt),
            "keyterms": keyterms_from(self.keywords),
            "endpoint_ms": endpoint_from(self.silence_duration_ms),
            "speakers": self.is_diarized,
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
