"""A Realtime transcription session's configuration, as a stream's settings."""

from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from ced.serving.protocols.hints import endpoint_from, keyterms_from, language_from, prompt_from
from ced.serving.protocols.openai.errors import RequestError, check_model, invalid, unsupported

PRESET_OF_DELAY = {
    "minimal": "low",
    "low": "low",
    "medium": "balanced",
    "high": "accurate",
    "xhigh": "accurate",
}
WAIT_MS_OF_EAGERNESS = {"low": 8000, "medium": 4000, "high": 2000}  # OpenAI's own limits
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
    # The rest tune OpenAI's own detector, or concern spoken replies. They are taken and have no effect.
    threshold: float | None = Field(default=None, ge=0, le=1)
    prefix_padding_ms: int | None = None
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
        """What an update leaves out stays as it is, and null turns a thing off."""
        if not isinstance(changes, dict):
            raise RequestError("session must be an object", "session")
        if changes.get("type") == "realtime":
            raise unsupported("session.type", "a session of any type but 'transcription'")
        # Clients may send back the session that they were given.
        changes = {name: value for name, value in changes.items() if name not in ("id", "object")}
        try:
            options = Options.model_validate(_merged(self.model_dump(), changes))
        except ValidationError as error:
            raise invalid(error, "session") from None
        if options.include:
            raise unsupported("session.include", "logprobs")
        if options.audio.input.transcription:
            check_model(options.audio.input.transcription.model, "session.audio.input.transcription.model")
        return options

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
        wire, turns = self.audio.input.format, self.audio.input.turn_detection
        hints = self.audio.input.transcription or Transcription()
        silence_ms = turns.silence_duration_ms if turns else None
        return {
            "sample_rate": G711_RATE if wire.type in G711_ENCODINGS else wire.rate,
            "language": language_from(hints.language, hints.languages),
            "prompt": prompt_from(hints.prompt),
            "keyterms": keyterms_from(hints.keywords),
            "latency": PRESET_OF_DELAY.get(hints.delay or ""),
            "endpoint_ms": endpoint_from(silence_ms),
            "turns": bool(turns and turns.type == "semantic_vad"),
            "turn_wait_ms": WAIT_MS_OF_EAGERNESS.get(turns.eagerness or "") if turns else None,
            "vad": True,
        }

    def describe(self) -> dict[str, Any]:
        record = self.model_dump()
        if self.audio.input.format.type in G711_ENCODINGS:
            del record["audio"]["input"]["format"]["rate"]
        return record


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {name: _merged(old.get(name), value) for name, value in new.items()}
