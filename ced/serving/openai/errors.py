"""Errors in OpenAI's format, and warnings about parameters that do not work here as they do at OpenAI.

Stock clients send several such parameters by default, and LiveKit gives up when a request is refused. So the
server accepts those parameters, and warns the client.
"""

import json
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from pydantic import ValidationError

from ced.audio.units import FRAME_MS
from ced.errors import ServingError
from ced.serving.hints import endpoint_from
from ced.settings import SETTINGS
from ced.streaming.segmenter import LEAD_IN_FRAMES
from ced.support.validation import plain_cause
from ced.text.languages import language_code

PREFIX_PADDING_MS = LEAD_IN_FRAMES * FRAME_MS
WARNINGS_HEADER = "Ced-Warnings"

log = logging.getLogger("ced.serving")


class RequestError(ServingError):
    """An error in one request or event. `param` names the parameter that caused it."""

    def __init__(self, message: str, param: str | None = None, openai_code: str = "invalid_value") -> None:
        super().__init__("bad_settings", message, fatal=False)
        self.param = param
        self.openai_code = openai_code
        self.event_id: str | None = None


def unsupported(param: str, what: str | None = None) -> RequestError:
    return RequestError(f"{what or param} is not supported by this server", param, "unsupported_parameter")


def invalid(error: ValidationError, *within: str) -> RequestError:
    first = error.errors()[0]
    param = ".".join([*within, *(part for part in first["loc"] if isinstance(part, str))])
    if first["type"] == "extra_forbidden":
        return unsupported(param)
    return RequestError(f"{param}: {plain_cause(error)}", param)


def check_model(name: str | None, param: str) -> None:
    """Any name means the served model. A diarising model is refused, as Realtime has no speaker labels."""
    if name and name.endswith("-diarize"):
        raise unsupported(param, "diarisation outside /v1/audio/transcriptions")


def check_languages(language: object, languages: object, param: str) -> None:
    if language and languages and languages != [language]:
        raise RequestError("give language or languages, not both", param)


def error_body(error: ServingError) -> dict[str, Any]:
    detail = {
        "message": error.message,
        "type": "server_error" if error.http_status >= 500 else "invalid_request_error",
        "code": "invalid_api_key" if error.code == "unauthorized" else error.code,
        "param": None,
    }
    if isinstance(error, RequestError):
        detail.update(code=error.openai_code, param=error.param)
        if error.event_id is not None:
            detail["event_id"] = error.event_id
    return {"error": detail}


class ParameterWarning(NamedTuple):
    param: str  # never the client's own text, since it is logged
    message: str


def query_warnings(names: Iterable[str], known: Collection[str] = ()) -> Iterator[ParameterWarning]:
    if unknown := [name for name in names if name not in (*known, "api_key")]:
        yield ParameterWarning("query", f"these parameters of the URL have no effect: {_listed(unknown)}")


def hint_warnings(
    prompt: str | None, languages: Sequence[str] | None, known: Collection[str]
) -> Iterator[ParameterWarning]:
    if len((prompt or "").rstrip()) > (limit := SETTINGS["prompt"].max_characters):
        yield ParameterWarning("prompt", f"the prompt has over {limit} characters, and only its end is read")
    if unknown := [name for name in languages or () if language_code(name) not in (*known, None)]:
        yield ParameterWarning(
            "languages", f"the model lacks these, so they are left out: {_listed(unknown)}"
        )


def detection_warnings(silence_ms: int | None, padding_ms: int | None) -> Iterator[ParameterWarning]:
    if (nearest_ms := endpoint_from(silence_ms)) != silence_ms:
        message = f"the nearest pause that is possible, {nearest_ms} ms, is used"
        yield ParameterWarning("silence_duration_ms", message)
    if padding_ms not in (None, PREFIX_PADDING_MS):
        yield ParameterWarning(
            "prefix_padding_ms", f"the model always hears {PREFIX_PADDING_MS} ms before speech"
        )


def warnings_field(warnings: Sequence[ParameterWarning]) -> dict[str, Any]:
    """A field to add to a JSON reply. The warnings are logged too, since frameworks drop unknown fields."""
    for each in warnings:
        _log_once(each.param)
    return {"warnings": [each._asdict() for each in warnings]} if warnings else {}


def warnings_header(warnings: Sequence[ParameterWarning]) -> dict[str, str]:
    """The same as a header, for replies that may not be JSON."""
    return {WARNINGS_HEADER: json.dumps(warnings_field(warnings)["warnings"])} if warnings else {}


@cache
def _log_once(param: str) -> None:
    message = "warning: an OpenAI client's %s does not act as it was sent: see docs/compatibility.md"
    log.warning(message, param)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!a:.40}" for name in names[:5]) + (" and more" if len(names) > 5 else "")
