"""Deepgram's query parameters, as a stream's settings."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import QueryParams

from ced.errors import SettingsError
from ced.serving.protocols.hints import endpoint_from, keyterms_from, language_from
from ced.support.validation import plain_cause

RAW_ENCODINGS = {"linear16": "s16le", "linear32": "f32le", "mulaw": "mulaw", "alaw": "alaw"}
CONTAINED_ENCODINGS = ("flac", "opus", "ogg-opus")

# Ignoring one of these would mislead: the client would trust that text was removed, that nothing was found,
# or that results went elsewhere. Turned off, each is welcome. Options that only change wording, such as
# filler_words, are not here, since agent frameworks send them by default.
UNSUPPORTED = ("callback", "detect_entities", "profanity_filter", "redact", "replace", "search")
UNASKED_UTTERANCE_END_MS = 1000
_SWITCHES = ("", "true", "false", "1", "0", "yes", "no", "on", "off")
_OFF = ("", "false", "0", "no", "off")
_TAKE_WORDS = ("replace", "search")  # for which "no" is a word, and no switch
_LISTS = ("keyterm", "keywords", "language_hint")

Milliseconds = Annotated[int, Field(ge=0, le=3_600_000)]


class Options(BaseModel, extra="ignore"):
    encoding: str | None = None
    sample_rate: int | None = None
    channels: int | None = None
    multichannel: bool = False
    detect_language: bool = False  # or, repeated, the languages to detect among
    diarize: bool = False
    diarize_model: str | None = None  # any asks for speakers
    utterances: bool = False
    alternatives: int = 1
    language: str | None = None
    language_hint: list[str] = []
    interim_results: bool = False
    endpointing: Milliseconds | bool = Field(True, union_mode="left_to_right")
    utterance_end_ms: Milliseconds | None = None
    vad_events: bool = False
    punctuate: bool = False
    smart_format: bool = False
    numerals: bool | None = None
    keyterm: list[str] = []
    keywords: list[str] = []

    @classmethod
    def from_query(cls, query: QueryParams) -> "Options":
        refuse_unsupported(query.multi_items())
        given = {
            name: query.getlist(name) if name in _LISTS else value for name, value in query.items() if value
        }
        if languages := [each for each in query.getlist("detect_language") if each.lower() not in _SWITCHES]:
            given |= {
                "detect_language": "true",
                "language_hint": [*languages, "multi"],
            }  # a list, so only hints
        try:
            options = cls.model_validate(given)
        except ValidationError as error:
            raise SettingsError(f"{error.errors()[0]['loc'][0]} is wrong: {plain_cause(error)}") from None
        if options.alternatives != 1:
            raise SettingsError("alternatives is not supported by this server: leave it out")
        return options

    @property
    def is_punctuated(self) -> bool:
        return self.punctuate or self.smart_format

    @property
    def utterance_gap_ms(self) -> int | None:
        """Without endpointing, only an UtteranceEnd can close a SpeechStarted."""
        if self.utterance_end_ms is None and self.vad_events and self.endpointing is False:
            return UNASKED_UTTERANCE_END_MS
        return self.utterance_end_ms

    def stream_settings(self, server_language: str | None) -> dict[str, Any]:
        """Keywords for `Service.open`."""
        if self.language == "multi" or self.detect_language:
            language = language_from(None, self.language_hint) or "auto"
        else:
            language = self.language or server_language or "en"  # Deepgram's clients count on English
        return {
            **self._wire_format(),
            "language": language,
            "numerals": self.numerals,
            "keyterms": keyterms_from([*self.keyterm, *_by_boost(self.keywords)]),
            "endpoint_ms": None if isinstance(self.endpointing, bool) else endpoint_from(self.endpointing),
            "speakers": self.diarize or (self.diarize_model or "").lower() not in ("", "false", "0"),
            "vad": True,
            "multichannel": self.multichannel,
        }

    def _wire_format(self) -> dict[str, Any]:
        if self.encoding is None or self.encoding in CONTAINED_ENCODINGS:
            return {"encoding": "auto", "channels": self.channels or 1}
        if self.encoding not in RAW_ENCODINGS:
            known = ", ".join([*RAW_ENCODINGS, *CONTAINED_ENCODINGS])
            raise SettingsError(f"encoding {self.encoding!r} is not supported by this server: choose {known}")
        if self.sample_rate is None:
            raise SettingsError(f"encoding {self.encoding} needs a sample_rate")
        encoding = RAW_ENCODINGS[self.encoding]
        return {"encoding": encoding, "sample_rate": self.sample_rate, "channels": self.channels or 1}


def refuse_unsupported(options: Iterable[tuple[str, Any]]) -> None:
    """`options` are names and values, from a query or from JSON."""
    for name, value in options:
        off = ("", "false") if name in _TAKE_WORDS else _OFF
        if name in UNSUPPORTED and str(value or "").lower() not in off:
            raise SettingsError(f"{name} is not supported by this server: leave it out")


def _by_boost(keywords: list[str]) -> list[str]:
    """The words of "word:boost", strongest first. A negative boost suppresses a word, so it is left out."""
    matches = ((keyword, re.fullmatch(r"(.*):(-?(?:\d+\.?\d*|\.\d+))", keyword)) for keyword in keywords)
    boosts = dict((match[1], float(match[2])) if match else (keyword, 1.0) for keyword, match in matches)
    return sorted((word for word in boosts if boosts[word] >= 0), key=lambda word: -boosts[word])
