"""A stream's settings, their limits and the latency presets."""

from dataclasses import dataclass
from numbers import Integral

from ced.audio.units import FRAME_MS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, SAMPLE_RATE
from ced.errors import SettingsError

CHUNK_MS_RANGE = (160, 1280)
LOOK_AHEAD_MS_RANGE = (0, 1280)
ENDPOINT_MS_RANGE = (100, 10_000)
MAX_PROMPT_CHARACTERS = 1000
DEFAULT_LATENCY = "balanced"
DEFAULT_ENDPOINT_MS = 600


@dataclass(frozen=True)
class Preset:
    chunk_ms: int
    look_ahead_ms: int
    commit_risk: float  # the chance that a word would still change, below which it is committed


PRESETS = {
    "low": Preset(chunk_ms=240, look_ahead_ms=280, commit_risk=0.03),
    "balanced": Preset(chunk_ms=400, look_ahead_ms=400, commit_risk=0.02),
    "accurate": Preset(chunk_ms=640, look_ahead_ms=680, commit_risk=0.008),
}


@dataclass(frozen=True)
class StreamSettings:
    """The settings in force. Build one with `resolve`, which applies the preset and checks the limits."""

    sample_rate: int
    language: str | None
    latency: str
    chunk_ms: int
    look_ahead_ms: int
    commit_risk: float
    prompt: str
    endpoint_ms: int
    vad: bool

    @classmethod
    def resolve(
        cls,
        *,
        sample_rate: int = SAMPLE_RATE,
        language: str | None = None,
        latency: str | None = None,
        chunk_ms: int | None = None,
        look_ahead_ms: int | None = None,
        prompt: str | None = None,
        endpoint_ms: int | None = None,
        vad: bool = True,
    ) -> "StreamSettings":
        latency = DEFAULT_LATENCY if latency is None else latency
        if latency not in PRESETS:
            raise SettingsError(f"unknown latency {latency!r}: choose {', '.join(PRESETS)}")
        if prompt and len(prompt) > MAX_PROMPT_CHARACTERS:
            raise SettingsError(f"prompt has {len(prompt)} characters: the limit is {MAX_PROMPT_CHARACTERS}")
        preset = PRESETS[latency]
        endpoint_ms = DEFAULT_ENDPOINT_MS if endpoint_ms is None else endpoint_ms
        return cls(
            sample_rate=_within("sample_rate", sample_rate, (MIN_SAMPLE_RATE, MAX_SAMPLE_RATE)),
            language=language,
            latency=latency,
            chunk_ms=check_chunk_ms(preset.chunk_ms if chunk_ms is None else chunk_ms),
            look_ahead_ms=check_look_ahead_ms(
                preset.look_ahead_ms if look_ahead_ms is None else look_ahead_ms
            ),
            commit_risk=preset.commit_risk,
            prompt=prompt or "",
            endpoint_ms=_within("endpoint_ms", endpoint_ms, ENDPOINT_MS_RANGE),
            vad=vad,
        )


def check_chunk_ms(value: int) -> int:
    return _whole_frames("chunk_ms", _within("chunk_ms", value, CHUNK_MS_RANGE))


def check_look_ahead_ms(value: int) -> int:
    return _whole_frames("look_ahead_ms", _within("look_ahead_ms", value, LOOK_AHEAD_MS_RANGE))


def _within(name: str, value: int, limits: tuple[int, int]) -> int:
    low, high = limits
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        raise SettingsError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return int(value)


def _whole_frames(name: str, value: int) -> int:
    if value % FRAME_MS:
        raise SettingsError(f"{name} must be a multiple of {FRAME_MS}, not {value}")
    return value
