"""The systems of an evaluation: each point of a sweep, the offline baselines and saved runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from ced.errors import SettingsError
from ced.evaluation.run.traces import SavedRun
from ced.settings import StreamSettings

MAX_SYSTEMS = 500
PRECISIONS = ("int8", "fp16", "fp32")
DEFAULT = "default"  # in a sweep of adapters or precisions, what `ced.load` would choose


@dataclass(frozen=True)
class Weights:
    """Arguments for `ced.load`."""

    model: str
    adapter: str | None
    precision: str | None


@dataclass(frozen=True)
class System:
    name: str
    offline: bool
    model: str | None
    series: str  # systems that share one are joined by a line in the plot
    point: str = ""  # what sets it apart within its series
    weights: Weights | None = None  # None for a saved run
    arguments: dict[str, Any] = field(default_factory=dict)  # for `Model.stream` or `Model.events`
    description: dict[str, Any] = field(default_factory=dict)  # for results.json

    @classmethod
    def from_saved(cls, run: SavedRun) -> "System":
        name, header = run.header.get("name") or run.path.stem, run.header
        description = {"events": run.path.name, "chunk_ms": header.get("chunk_ms")}
        return cls(name, bool(header.get("offline")), header.get("model"), name, description=description)


@dataclass(frozen=True)
class Sweep:
    """Every combination of the listed values is a system. An empty list leaves a setting at its default."""

    models: Sequence[str]
    adapters: Sequence[str] = ()
    precisions: Sequence[str] = ()
    latencies: Sequence[str] = ()
    chunks_ms: Sequence[int] = ()
    look_aheads_ms: Sequence[int] = ()
    prompt: str | None = None
    endpoint_ms: int | None = None
    vad: bool = True

    def streaming_systems(self) -> list[System]:
        for precision in self.precisions:
            if precision not in (*PRECISIONS, DEFAULT):
                raise SettingsError(f"unknown precision {precision!r}: choose {', '.join(PRECISIONS)}")
        given: list[Sequence[Any]] = [self.models, self.adapters, self.precisions, self.latencies]
        axes = [list(dict.fromkeys(axis)) or [None] for axis in [*given, self.chunks_ms, self.look_aheads_ms]]
        if (count := prod(map(len, axes))) > MAX_SYSTEMS:
            raise SettingsError(f"this sweep has {count} combinations: the limit is {MAX_SYSTEMS}")
        # A curve runs along the last of preset, chunk and look-ahead that takes several values.
        along = max((index for index in (3, 4, 5) if len(axes[index]) > 1), default=None)
        return [self._system(values, along) for values in product(*axes)]

    def baselines(self, beam_size: int = 1) -> list[System]:
        systems = []
        for model in dict.fromkeys(self.models):
            name = f"{model} offline" + (f", beam {beam_size}" if beam_size > 1 else "")
            arguments = {"beam_size": beam_size, "prompt": self.prompt}
            weights = Weights(model, "none", "fp32")
            systems.append(System(name, True, model, name, "", weights, arguments, {"beam_size": beam_size}))
        return systems

    def _system(self, values: tuple[Any, ...], along: int | None) -> System:
        model, adapter, precision, latency, chunk_ms, look_ahead_ms = values
        arguments = {"latency": latency, "chunk_ms": chunk_ms, "look_ahead_ms": look_ahead_ms}
        arguments |= {"prompt": self.prompt, "endpoint_ms": self.endpoint_ms, "vad": self.vad}
        settings = StreamSettings.resolve(**arguments)
        parts = [
            model,
            adapter and ("no adapter" if adapter == "none" else f"adapter {adapter}"),
            precision and (f"{DEFAULT} precision" if precision == DEFAULT else precision),
            latency or (settings.latency if chunk_ms is None and look_ahead_ms is None else None),
            None if chunk_ms is None else f"chunk {chunk_ms}",
            None if look_ahead_ms is None else f"look-ahead {look_ahead_ms}",
        ]
        series = _join([part for index, part in enumerate(parts) if index != along])
        if along in (4, 5):
            series += ", by chunk (ms)" if along == 4 else ", by look-ahead (ms)"
        return System(
            name=_join(parts),
            offline=False,
            model=model,
            series=f"ced {series}",
            point="" if along is None else str(values[along]),
            weights=Weights(model, *(None if value == DEFAULT else value for value in (adapter, precision))),
            arguments=arguments,
            description={
                "preset": settings.latency,
                "chunk_ms": settings.chunk_ms,
                "look_ahead_ms": settings.look_ahead_ms,
                "endpoint_ms": settings.endpoint_ms,
                "vad": settings.vad,
                "prompt": settings.prompt or None,
            },
        )


def _join(parts: Sequence[str | None]) -> str:
    model, *settings = filter(None, parts)
    return f"{model} {', '.join(settings)}".strip()
