"""The configuration of a Realtime transcription session, and the stream's settings that it stands for."""

from collections.abc import Collection, Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from ced.errors import SettingsError
from ced.serving.hints import endpoint_from, keyterms_from, language_from, prompt_from
from ced.serving.openai.errors import (
    PREFIX_PADDING_MS,
    ParameterWarning,
    RequestError,
    check_languages,
    check_model,
    detection_warnings,
    hint_warnings,
    invalid,
    unsupported,
)
from ced.serving.service import Service
from ced.settings import StreamSettings

PRESET_OF_DELAY = {
    "minimal": "low",
    "low": "low",
    "medium": "balanced",
    "high": "accurate",
    "xhigh": "accurate",
}
WAIT_MS_OF_EAGERNESS = {"low": 8000, "medium": 4000, "high": 2000, "auto": 4000}  # OpenAI's own limits
# At OpenAI these models have no turn detection. So their clients commit each turn without turning it off.
MODELS_WITHOUT_DETECTION = ("gpt-live-transcribe", "gpt-realtime-whisper")
G711_ENCODINGS = {"audio/pcmu": "mulaw", "audio/pcma": "alaw"}
G711_RATE = 8000


class _Part(BaseModel, extra="forbid"):
    pass


class Format(_Part):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int = 24_000


class Transcription(_Part):
    model: str | None = None
    language: str | None = None
    languages: list[str] | None = None
    prompt: str | None = None
    keywords: list[str] | None = None
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None


class TurnDetection(_Part):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    silence_duration_ms: int | None = Field(default=None, ge=0)
    threshold: float | None = Field(default=None, ge=0, le=1)
    prefix_padding_ms: int | None = None
    # These concern spoken replies, which no transcription session has.
    create_response: bool | None = None
    interrupt_response: bool | None = None
    idle_timeout_ms: None = None


class NoiseReduction(_Part):
    type: str | None = None
    strength: float | None = Field(None, allow_inf_nan=False)


class Input(_Part):
    format: Format = Format()
    transcription: Transcription | None = None
    turn_detection: TurnDetection | None = TurnDetection()
    noise_reduction: NoiseReduction | None = None


class Audio(_Part):
    input: Input = Input()


class Options(_Part):
    type: Literal["transcription"] = "transcription"
    audio: Audio = Audio()
    include: list[str] | None = None

    def updated(self, changes: Any) -> "Options":
        """Apply a `session.update`. An option that it leaves out stays as it is, and null turns one off."""
        if not isinstance(changes, dict):
            raise RequestError("session must be an object", "session")
        if changes.get("type") == "realtime":
            raise unsupported("session.type", "a session of any type but 'transcription'")
        # Clients may send back the session that they were given.
        changes = {name: value for name, value in changes.items() if name not in ("id", "object")}
        try:
            given = Options.model_validate(changes).audio.input
            options = Options.model_validate(
                _merged(self._without_reset_options(given).model_dump(), changes)
            )
        except ValidationError as error:
            raise invalid(error, "session") from None
        if options.include:
            raise unsupported("session.include", "logprobs")
        if hints := given.transcription:
            check_model(hints.model, "session.audio.input.transcription.model")
            check_languages(hints.language, hints.languages, "session.audio.input.transcription.languages")
        wire = options.audio.input.format
        if wire.type in G711_ENCODINGS and "rate" in given.format.model_fields_set and wire.rate != G711_RATE:
            raise RequestError(f"{wire.type} always has a rate of {G711_RATE}", "session.audio.input.format")
        return options

    def _without_reset_options(self, given: Input) -> "Options":
        """A copy without the options that an update resets implicitly, as `language` resets `languages`."""
        options = self.model_copy(deep=True)
        kept, hints = options.audio.input, given.transcription or Transcription()
        earlier = kept.transcription or Transcription()
        if hints.language or hints.languages:
            earlier.language = earlier.languages = None
        lacks_detection = (hints.model or "").startswith(MODELS_WITHOUT_DETECTION)
        if (
            lacks_detection
            and hints.model != earlier.model
            and "turn_detection" not in given.model_fields_set
        ):
            kept.turn_detection = None
        if _has_other_type(given.turn_detection, kept.turn_detection):
            kept.turn_detection = None
        if _has_other_type(given.format, kept.format):
            kept.format = Format()
        return options

    def in_force(self, known_languages: Collection[str]) -> tuple["Options", list[ParameterWarning]]:
        """The options as the server applies them, and a warning for each one that had to change."""
        options = self.model_copy(deep=True)
        return options, list(_adjust(options.audio.input, known_languages))

    def resolved(self, service: Service) -> StreamSettings:
        """The settings of a stream with these options. Options that no stream can have raise an error."""
        try:
            return service.resolve(**self.stream_settings())
        except SettingsError as error:
            raise RequestError(str(error), "session.audio.input") from None

    @property
    def detects_turns(self) -> bool:
        return self.audio.input.turn_detection is not None

    @property
    def bytes_per_second(self) -> int:
        wire = self.audio.input.format
        return G711_RATE if wire.type in G711_ENCODINGS else 2 * wire.rate

    @property
    def encoding(self) -> str:
        return G711_ENCODINGS.get(self.audio.input.format.type, "s16le")

    def stream_settings(self) -> dict[str, Any]:
        """Keywords for `Model.stream`. The voice detector is always on, to skip silence."""
        wire = self.audio.input.format
        hints = self.audio.input.transcription or Transcription()
        turns = self.audio.input.turn_detection or TurnDetection()
        is_semantic = turns.type == "semantic_vad"
        return {
            "sample_rate": G711_RATE if wire.type in G711_ENCODINGS else wire.rate,
            "language": language_from(hints.language, hints.languages),
            "prompt": prompt_from(hints.prompt),
            "keyterms": keyterms_from(hints.keywords),
            "latency": PRESET_OF_DELAY.get(hints.delay or ""),
            "endpoint_ms": endpoint_from(turns.silence_duration_ms),
            "turns": is_semantic,
            "turn_wait_ms": WAIT_MS_OF_EAGERNESS[turns.eagerness or "auto"] if is_semantic else None,
            "vad": True,
            "vad_threshold": turns.threshold,
        }

    def describe(self, session_id: str) -> dict[str, Any]:
        record = {"id": session_id, "object": "realtime.transcription_session", **self.model_dump()}
        if self.audio.input.format.type in G711_ENCODINGS:
            del record["audio"]["input"]["format"]["rate"]
        return record


def _adjust(given: Input, known_languages: Collection[str]) -> Iterator[ParameterWarning]:
    """Set each option in `given` to the value that takes effect, and warn of those that change."""
    if hints := given.transcription:
        yield from hint_warnings(hints.prompt, hints.languages, known_languages)
        hints.prompt = hints.prompt and prompt_from(hints.prompt)
    if turns := given.turn_detection:
        unused = "silence_duration_ms" if turns.type == "semantic_vad" else "eagerness"
        if getattr(turns, unused) is not None:
            yield ParameterWarning(unused, f"it has no effect with {turns.type}")
            setattr(turns, unused, None)
        yield from detection_warnings(turns.silence_duration_ms, turns.prefix_padding_ms)
        turns.silence_duration_ms = endpoint_from(turns.silence_duration_ms)
        turns.prefix_padding_ms = None if turns.prefix_padding_ms is None else PREFIX_PADDING_MS
    if given.noise_reduction:
        yield ParameterWarning("noise_reduction", "this server has none: the model hears the audio as it is")
        given.noise_reduction = None


def _has_other_type(given: Format | TurnDetection | None, kept: Format | TurnDetection | None) -> bool:
    return bool(given and kept and "type" in given.model_fields_set and given.type != kept.type)


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {name: _merged(old.get(name), value) for name, value in new.items()}
