"""Turns Deepgram's query parameters into a stream's settings, and refuses or warns of the others."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import QueryParams

from ced.errors import SettingsError
from ced.serving.hints import endpoint_from, keyterms_from, language_from
from ced.settings import SETTINGS, StreamSettings, split_pair
from ced.support.validation import plain_cause

RAW_ENCODINGS = {"linear16": "s16le", "linear32": "f32le", "mulaw": "mulaw", "alaw": "alaw"}
CONTAINER_ENCODINGS = ("flac", "opus", "ogg-opus")

_TEXT_OPTIONS = ("search", "custom_topic", "custom_intent")  # for these, "no" is a word and does not mean off
# Ignoring one of these options would mislead: the client would trust that text was removed, that nothing was
# found, or that results went elsewhere. So each is refused, unless the client turns it off.
UNSUPPORTED = (
    *("callback", "redact", "detect_entities", "summarize", "topics", "detect_topics"),
    *("sentiment", "intents", *_TEXT_OPTIONS),
)
# These are ignored without a warning. They choose among Deepgram's models, concern its accounts, or only
# qualify an unsupported option.
WITHOUT_EFFECT = (
    *("model", "version", "tier", "diarize_version", "mip_opt_out", "no_delay", "api_key"),
    *("callback_method", "custom_topic_mode", "custom_intent_mode"),
)
DEFAULT_UTTERANCE_END_MS = 1000
_SWITCHES = ("", "true", "false", "1", "0", "yes", "no", "on", "off")
_OFF = ("", "false", "0", "no", "off")
_LISTS = ("keyterm", "keywords", "language_hint", "replace", "tag", "extra")
# The replacements that `measurements` turns on, such as "kilograms" to "kg".
_UNITS = {
    prefix + unit + plural: short + symbol
    for prefix, short in {"milli": "m", "centi": "c", "": "", "kilo": "k"}.items()
    for unit, symbol in {"gram": "g", "liter": "l", "litre": "l", "meter": "m", "metre": "m"}.items()
    for plural in ("", "s")
    if prefix + unit + plural != "meter"  # that word more often means a device
}

Milliseconds = Annotated[int, Field(ge=0, le=3_600_000)]


class CommonOptions(BaseModel, extra="allow"):
    encoding: str | None = None
    sample_rate: int | None = None
    channels: int | None = None
    language_hint: list[str] = []
    keyterm: list[str] = []
    numerals: bool | None = None
    profanity_filter: bool | None = None
    tag: list[str] = []

    @classmethod
    def from_query(cls, query: QueryParams) -> Self:
        refuse_unsupported(query.multi_items())
        try:
            return cls.model_validate(cls._given(query))
        except ValidationError as error:
            raise SettingsError(f"{error.errors()[0]['loc'][0]} is wrong: {plain_cause(error)}") from None

    @classmethod
    def _given(cls, query: QueryParams) -> dict[str, Any]:
        given = {name: value for name, value in query.multi_items() if value}
        return given | {name: list(filter(None, query.getlist(name))) for name in _LISTS if name in given}

    def ignored(self) -> Iterator[tuple[str, str]]:
        """The name of each parameter that is ignored, and the warning about it."""
        for name in self.model_extra or ():
            if name not in (*UNSUPPORTED, *WITHOUT_EFFECT):
                yield name, f"{name} is not an option of this endpoint, and was ignored"

    def stream_settings(self, server: StreamSettings) -> dict[str, Any]:
        """Keywords for `Service.open`. `server` holds the server's default settings."""
        return {
            **self._wire_format(),
            "numerals": self.numerals,
            "profanity_filter": self.profanity_filter,
            "keyterms": keyterms_from(self.keyterm),
            "vad": True,
            "multichannel": False,
        }

    def _wire_format(self) -> dict[str, Any]:
        if self.encoding is None or self.encoding in CONTAINER_ENCODINGS:
            return {"encoding": "auto", "channels": self.channels or 1}
        if self.encoding not in RAW_ENCODINGS:
            known = ", ".join([*RAW_ENCODINGS, *CONTAINER_ENCODINGS])
            raise SettingsError(f"encoding {self.encoding!r} is not supported by this server: choose {known}")
        if self.sample_rate is None:
            raise SettingsError(f"encoding {self.encoding} needs a sample_rate")
        encoding = RAW_ENCODINGS[self.encoding]
        return {"encoding": encoding, "sample_rate": self.sample_rate, "channels": self.channels or 1}


class Options(CommonOptions):
    """The options of /v1/listen, both live and pre-recorded."""

    multichannel: bool = False
    detect_language: bool = False  # the query may instead repeat it with languages to detect among
    diarize: bool = False
    diarize_model: str | None = None  # any model's name turns speakers on
    alternatives: int = Field(1, ge=1, le=1)
    language: str | None = None
    punctuate: bool = False
    smart_format: bool = False
    dictation: bool | None = None
    filler_words: bool | None = None
    measurements: bool = False
    replace: list[str] = []  # each is "from:to", or "from" alone to remove it
    keywords: list[str] = []
    extra: list[str] = []

    @classmethod
    def _given(cls, query: QueryParams) -> dict[str, Any]:
        given = super()._given(query)
        if languages := [each for each in query.getlist("detect_language") if each.lower() not in _SWITCHES]:
            # Adding "multi" makes even one language a list of candidates, so it is detected and not fixed.
            given |= {"detect_language": "true", "language_hint": [*languages, "multi"]}
        return given

    @property
    def is_punctuated(self) -> bool:
        return self.punctuate or self.smart_format or bool(self.dictation)

    @property
    def _detects_language(self) -> bool:
        return self.language == "multi" or self.detect_language

    def ignored(self) -> Iterator[tuple[str, str]]:
        yield from super().ignored()
        if self.language_hint and not self._detects_language:
            yield "language_hint", "language_hint needs language=multi, and was ignored"
        if suppressed := [word for word, boost in _boosts(self.keywords).items() if boost < 0]:
            yield "keywords", f"this server cannot suppress a word, so it ignored {', '.join(suppressed)}"

    def stream_settings(self, server: StreamSettings) -> dict[str, Any]:
        if self._detects_language:
            language = language_from(None, self.language_hint) or "auto"
        else:
            language = self.language or default_language(server)
        keywords = [word for word, boost in _boosts(self.keywords).items() if boost >= 0]
        replacements = dict(each.partition(":")[::2] for each in self.replace)
        replacements = replacements or dict(map(split_pair, server.replace))
        return super().stream_settings(server) | {
            "language": language,
            "numerals": self.smart_format or self.numerals,  # LiveKit sends numerals=false with smart_format
            "dictation": self.dictation,
            "fillers": bool(server.fillers) if self.filler_words is None else self.filler_words,
            "replace": _UNITS | replacements if self.measurements else replacements,
            "keyterms": keyterms_from([*self.keyterm, *keywords]),
            "speakers": self.diarize or (self.diarize_model or "").lower() not in _OFF,
            "multichannel": self.multichannel,
        }


class LiveOptions(Options):
    interim_results: bool = False
    endpointing: Milliseconds | bool = Field(True, union_mode="left_to_right")
    utterance_end_ms: Milliseconds | None = None
    vad_events: bool = False

    @property
    def utterance_gap_ms(self) -> int | None:
        """Without endpointing, only an UtteranceEnd can follow a SpeechStarted, so the gap gets a default."""
        if self.utterance_end_ms is None and self.vad_events and self.endpointing is False:
            return DEFAULT_UTTERANCE_END_MS
        return self.utterance_end_ms

    def stream_settings(self, server: StreamSettings) -> dict[str, Any]:
        settings = super().stream_settings(server)
        if isinstance(self.endpointing, bool):
            return settings
        # Pauses as short as LiveKit's 25 ms occur inside words, so use the turn detector instead.
        if self.endpointing < SETTINGS["endpoint_ms"].limits[0]:
            return settings | {"turns": True}
        return settings | {"endpoint_ms": endpoint_from(self.endpointing)}


class FileOptions(Options):
    utterances: bool = False
    utt_split: float = Field(0.8, gt=0, le=3600)
    paragraphs: bool = False

    @property
    def is_punctuated(self) -> bool:
        return super().is_punctuated or self.paragraphs


def default_language(server: StreamSettings) -> str:
    """Deepgram's clients expect English by default, and not detection."""
    return server.language_tag or "en"


def refuse_unsupported(options: Iterable[tuple[str, Any]]) -> None:
    """`options` are names and values, from a query or from JSON."""
    for name, value in options:
        off = ("", "false") if name in _TEXT_OPTIONS else _OFF
        if name in UNSUPPORTED and str(value or "").lower() not in off:
            raise SettingsError(f"{name} is not supported by this server: leave it out")


def _boosts(keywords: list[str]) -> dict[str, float]:
    """The boost of each keyword, given as "word" or "word:boost". A negative one asks for suppression."""
    matches = ((keyword, re.fullmatch(r"(.*):(-?(?:\d+\.?\d*|\.\d+))", keyword)) for keyword in keywords)
    return dict((match[1], float(match[2])) if match else (keyword, 1.0) for keyword, match in matches)
