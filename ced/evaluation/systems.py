"""What an evaluation compares, and the conditions under which the clips are played.

A system is one model with one choice of settings. A sweep makes a system of each combination of its values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import soxr

from ced.audio.units import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.errors import SettingsError
from ced.settings import SETTINGS, StreamSettings, needs_stream

MAX_SYSTEMS = 500
PRECISIONS = ("int8", "fp16", "fp32")
PER_CLIP = ("sample_rate", "language", "keyterms", "channels", "multichannel")  # not part of a system
_BASELINE_SETTINGS = ("speakers", "max_speakers", "translate")  # the baseline takes these, and the prompt
DEFAULT = "default"  # in a list of adapters or precisions, it stands for the choice of `ced.load`
_LATENCY, _CHUNK, _LOOK_AHEAD = 3, 4, 5  # their places among the axes of a sweep

GAIN_DB_RANGE = (-100, 60)
PAD_MS_RANGE = (0, 60_000)
SHIFTS_RANGE = (1, 10)
# Multiples of this step are spread well over the chunk of each preset. The step does not depend on the number
# of shifts, so a run with more shifts finds the earlier ones in the cache.
SHIFT_STEP_MS = 142


class Weights(NamedTuple):
    """Arguments for `ced.load`."""

    model: str
    adapter: str | None
    precision: str | None
    reviser: str | None = None
    speaker_model: str | None = None


@dataclass(frozen=True)
class System:
    name: str
    offline: bool
    model: str | None
    series: str  # systems of the same series are joined by a line in the plot
    point: str = ""  # the label of its point on that line
    weights: Weights | None = None  # None for a saved run
    arguments: dict[str, Any] = field(default_factory=dict)  # for `Model.stream` or `Model.events`
    description: dict[str, Any] = field(default_factory=dict)  # for results.json
    is_finished: bool = False  # it transcribes each clip as a finished recording. Such a system is `offline`

    @property
    def is_baseline(self) -> bool:
        return self.offline and self.weights is not None and not self.is_finished

    @property
    def is_revised(self) -> bool:
        """Whether the revisions of its second pass are scored, instead of its commits."""
        return bool(self.arguments.get("revise"))


@dataclass(frozen=True)
class Sweep:
    """Every combination of the listed values is a system. An empty list leaves a setting at its default."""

    models: Sequence[str]
    adapters: Sequence[str] = ()
    precisions: Sequence[str] = ()
    latencies: Sequence[str] = ()
    chunks_ms: Sequence[int] = ()
    look_aheads_ms: Sequence[int] = ()
    fixed: Mapping[str, Any] = field(default_factory=dict)  # the other keywords of `Model.stream`
    reviser: str | None = None
    speaker_model: str | None = None

    def _axes(self) -> list[list[Any]]:
        for precision in self.precisions:
            if precision not in (*PRECISIONS, DEFAULT):
                raise SettingsError(f"unknown precision {precision!r}: choose {', '.join(PRECISIONS)}")
        weights = self.models, self.adapters, self.precisions
        timing = self.latencies, self.chunks_ms, self.look_aheads_ms
        axes: list[list[Any]] = [list(dict.fromkeys(axis)) or [None] for axis in (*weights, *timing)]
        if (count := prod(map(len, axes))) > MAX_SYSTEMS:
            raise SettingsError(f"this sweep has {count} combinations: the limit is {MAX_SYSTEMS}")
        return axes

    def streaming_systems(self) -> list[System]:
        axes = self._axes()
        # The plot draws a line along the last of these axes that has several values.
        along = max((axis for axis in (_LATENCY, _CHUNK, _LOOK_AHEAD) if len(axes[axis]) > 1), default=None)
        # The commits are scored in a separate run, so that their cost does not include the second pass.
        passes = (False, True) if self.fixed.get("revise") else (False,)
        return [self._system(values, along, revise) for revise in passes for values in product(*axes)]

    def baselines(self, beam_size: int = 1) -> list[System]:
        """Baselines run in int8, as streams do, unless the sweep has only other precisions."""
        systems = []
        precision = "fp32" if self.precisions and not {"int8", DEFAULT} & set(self.precisions) else None
        for model in dict.fromkeys(self.models):
            name = f"{model} offline" + (f", beam {beam_size}" if beam_size > 1 else "")
            arguments = {"beam_size": beam_size, "prompt": self.fixed.get("prompt")}
            arguments |= {name: self.fixed[name] for name in _BASELINE_SETTINGS if self.fixed.get(name)}
            weights = Weights(model, "none", precision, speaker_model=self.speaker_model)
            systems.append(_offline_system(name, weights, arguments, description={"beam_size": beam_size}))
        return systems

    def finished_systems(self) -> list[System]:
        """A system for each set of weights in the sweep, which transcribes clips as finished recordings."""
        arguments = {name: value for name, value in self.fixed.items() if not needs_stream({name: value})}
        systems = []
        for model, adapter, precision in product(*self._axes()[:_LATENCY]):
            name = _join([*_weights_names(model, adapter, precision), "finished"])
            weights = self._weights(model, adapter, precision, self.reviser)
            systems.append(_offline_system(name, weights, arguments, is_finished=True))
        return systems

    def _weights(
        self, model: str, adapter: str | None, precision: str | None, reviser: str | None
    ) -> Weights:
        adapter, precision = (None if value == DEFAULT else value for value in (adapter, precision))
        return Weights(model, adapter, precision, reviser, self.speaker_model)

    def _system(self, values: tuple[Any, ...], along: int | None, revise: bool) -> System:
        model, adapter, precision, latency, chunk_ms, look_ahead_ms = values
        arguments = {"latency": latency, "chunk_ms": chunk_ms, "look_ahead_ms": look_ahead_ms, **self.fixed}
        arguments["revise"] = revise
        settings = StreamSettings.resolve(**arguments)
        parts = [
            *_weights_names(model, adapter, precision),
            latency or (settings.latency if chunk_ms is None and look_ahead_ms is None else None),
            None if chunk_ms is None else f"chunk {chunk_ms}",
            None if look_ahead_ms is None else f"look-ahead {look_ahead_ms}",
        ]
        series = _join([part for index, part in enumerate(parts) if index != along])
        if along in (_CHUNK, _LOOK_AHEAD):
            series += ", by chunk (ms)" if along == _CHUNK else ", by look-ahead (ms)"
        reviser = self.reviser if revise else None
        suffix = f", revised by {reviser}" if reviser else ", revised" if revise else ""
        return System(
            name=_join(parts) + suffix,
            offline=False,
            model=model,
            series=f"ced {series}{suffix}",
            point="" if along is None else str(values[along]),
            weights=self._weights(model, adapter, precision, reviser),
            arguments=arguments,
            description=_describe(settings),
        )


def _offline_system(name: str, weights: Weights, arguments: dict[str, Any], **rest: Any) -> System:
    return System(
        name, offline=True, model=weights.model, series=name, weights=weights, arguments=arguments, **rest
    )


def _weights_names(model: str, adapter: str | None, precision: str | None) -> list[str | None]:
    return [
        model,
        adapter and ("no adapter" if adapter == "none" else f"adapter {adapter}"),
        precision and (f"{DEFAULT} precision" if precision == DEFAULT else precision),
    ]


def _describe(settings: StreamSettings) -> dict[str, Any]:
    values = {name: getattr(settings, name) for name in SETTINGS if name not in PER_CLIP}
    return {"preset": values.pop("latency")} | {
        name: value for name, value in values.items() if value not in ("", ())
    }


def _join(parts: Sequence[str | None]) -> str:
    model, *settings = filter(None, parts)
    return f"{model} {', '.join(settings)}".strip()


@dataclass(frozen=True)
class Conditions:
    """How the clips are played, which is the same for every system."""

    language: str | None = None  # None for each clip's own, and "auto" to detect
    gain_db: float = 0.0
    resample: int | None = None
    pad_ms: int = 0
    withhold_keyterms: bool = False
    shifts: int = 1

    def __post_init__(self) -> None:
        limits = {
            "gain_db": GAIN_DB_RANGE,
            "resample": (MIN_SAMPLE_RATE, MAX_SAMPLE_RATE),
            "pad_ms": PAD_MS_RANGE,
            "shifts": SHIFTS_RANGE,
        }
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise SettingsError(f"{name} must be from {low} to {high}, not {value}")

    @property
    def shifts_ms(self) -> range:
        """The length of the silence before a clip, for each time that it is played."""
        return range(0, self.shifts * SHIFT_STEP_MS, SHIFT_STEP_MS)

    def load(self, clip: Clip, shift_ms: int = 0) -> tuple[Samples, int, float]:
        """The samples, their rate, and the clip's duration before padding."""
        samples, rate = clip.read()
        duration = len(samples) / rate
        if self.gain_db:
            samples = np.clip(samples * np.float32(10 ** (self.gain_db / 20)), -1, 1)
        if self.resample:
            samples, rate = soxr.resample(samples, rate, self.resample), self.resample
        return np.pad(samples, (shift_ms * rate // 1000, self.pad_ms * rate // 1000)), rate, duration
