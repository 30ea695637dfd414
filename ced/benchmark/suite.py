"""Runs the parts of `ced bench` one at a time, in a fixed order, and describes their results as text."""

import asyncio
import platform
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import ced
from ced.benchmark.cost import measure_cost, measure_matrix
from ced.benchmark.load import HELD_P95_MS, Load, child_server, help_seconds, search_capacity
from ced.benchmark.speech import Speech
from ced.engine.native.library import chosen_path
from ced.streaming.scheduler import MAX_BATCH
from ced.support.environment import require_torch, usable_cores

JSON_VERSION = 1
MAX_STREAMS = 512
NO_LOAD_LIMIT = 1e6  # as --max-load, it turns admission control off, so a trial finds the true capacity
DEFAULT_SECONDS, SHORT_SECONDS = 30.0, 10.0
SERVER_PARTS = ("startup", "memory", "flush", "paced", "capacity", "overload")
USUAL_PARTS = (*SERVER_PARTS, "cost", "matrix")
PARTS = (*USUAL_PARTS, "gpu")


@dataclass(frozen=True)
class Suite:
    speech: Speech
    model: str
    model_options: Mapping[str, Any]  # keywords of `ced.load`
    settings: Mapping[str, Any]  # keywords of `Model.stream`
    workers: int | None
    streams: int | None
    seconds: float | None
    on_trial: Callable[[dict[str, Any]], None]

    def describe(self) -> dict[str, Any]:
        return {
            "version": JSON_VERSION,
            "ced": ced.__version__,
            "machine": _machine(),
            "model": {"name": self.model, **self.model_options, "workers": self.workers},
            "settings": dict(self.settings),
            "audio": {
                "files": [file.name for file in self.speech.files],
                "seconds": round(self.speech.seconds, 1),
            },
        }

    def run(self, parts: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        results: dict[str, dict[str, Any]] = {}
        if server_parts := [part for part in SERVER_PARTS if part in parts and part != "overload"]:
            with self._serving(NO_LOAD_LIMIT) as load:
                for part in server_parts:
                    results[part] = asyncio.run(self._run_on(load, part))
                    yield part, results[part]
        if "overload" in parts:
            yield "overload", self._overload(results.get("capacity"))
        if "cost" in parts or "matrix" in parts:
            yield from self._run_in_process(parts)
        if "gpu" in parts:
            require_torch("ced bench gpu")
            from ced.benchmark.gpu import check_gpu

            audio = self.speech, self.settings, self._seconds("gpu")
            yield "gpu", check_gpu(self.model, self.model_options, *audio, self.streams or MAX_BATCH)

    @contextmanager
    def _serving(self, max_load: float | None = None) -> Iterator[Load]:
        flags = {"model": self.model, **self.model_options, "workers": self.workers, "max_load": max_load}
        # The part `memory` leaves streams idle while it fills the others, and they must not time out.
        with child_server({**flags, "max_streams": MAX_STREAMS + 1, "idle_seconds": 3600}) as server:
            yield Load(server, self.speech, self.settings)

    def _overload(self, capacity: Mapping[str, Any] | None) -> dict[str, Any]:
        """This part measures admission, so it has a server of its own with the default --max-load."""
        if capacity is None and not self.streams:
            with self._serving(NO_LOAD_LIMIT) as load:
                capacity = asyncio.run(self._capacity(load))
        streams = capacity["streams_held"] if capacity else self.streams
        with self._serving() as load:
            return asyncio.run(load.overload(streams or 1, self._seconds("overload")))

    def _run_in_process(self, parts: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        model = ced.load(self.model, **self.model_options)
        model.warm_up()
        about = {"device": str(model.device), "precision": model.precision}
        if model.precision == "int8":
            about["vectors"] = chosen_path()
        if "cost" in parts:
            yield "cost", about | measure_cost(model, self.speech, self.settings, self._seconds("cost"))
        if "matrix" in parts:
            audio = self.speech, self.settings, self._seconds("matrix")
            yield "matrix", about | measure_matrix(model, *audio, self.model_options["threads"])

    def _seconds(self, part: str) -> float:
        return self.seconds or (SHORT_SECONDS if part in ("matrix", "gpu") else DEFAULT_SECONDS)

    async def _run_on(self, load: Load, part: str) -> dict[str, Any]:
        match part:
            case "startup":
                return {"ready_seconds": load.server.ready_seconds, "help_seconds": help_seconds()}
            case "memory":
                return await load.memory(self.streams or 4, self._seconds(part))
            case "flush":
                return await load.flush(self._seconds(part))
            case "paced":
                return await load.paced(self.streams or 1, self._seconds(part))
        return await self._capacity(load)

    async def _capacity(self, load: Load) -> dict[str, Any]:
        trials = []

        async def holds(streams: int) -> bool:
            trials.append(await load.paced(streams, self._seconds("capacity")))
            self.on_trial(trials[-1])
            return trials[-1]["held"]

        most = await search_capacity(holds, self.streams or 4, MAX_STREAMS)
        return {"streams_held": most, "p95_limit_ms": HELD_P95_MS, "trials": trials}


def _machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "processor": name[1] if name else platform.processor(),
        "cores": usable_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def describe_part(part: str, result: dict[str, Any]) -> list[str]:
    match part:
        case "startup":
            return [f"ready in {result['ready_seconds']} s; --help in {result['help_seconds']} s"]
        case "memory" if result["idle_mb"] is None:
            return ["measured only on Linux"]
        case "memory":
            sizes = f"{result['idle_mb']:.0f} MB idle, {result['one_stream_mb']:.0f} MB with one stream"
            return [f"{sizes}, {result['mb_per_stream']} MB for each of {result['further_streams']} more"]
        case "flush":
            return [_delays(result, "flushes")]
        case "paced":
            return [describe_trial(result), *map(_timeline_row, result["timeline"])]
        case "capacity":
            return [f"{result['streams_held']} held, with 95% of commits within {result['p95_limit_ms']} ms"]
        case "overload":
            counts = f"{result['streams'] - result['refused']} of {result['streams']} admitted"
            return [f"{counts}, {_outcome(result)}", *map(_timeline_row, result["timeline"])]
        case "cost":
            stages = ", ".join(f"{stage} {cost:.3f}" for stage, cost in result["cpu_by_stage"].items())
            wall = f"{result['wall_per_audio_second']:.3f} s of wall time"
            return [f"{result['cpu_per_audio_second']:.3f} CPU s per audio s ({stages}); {wall}"]
        case "gpu":
            return [
                f"{result['device']} in {result['precision']}",
                *starmap(_engine, result["engines"].items()),
            ]
    rates = ", ".join(f"{rate:.0f} at {rows}" for rows, rate in result["gflops_by_rows"].items())
    limits = f"{result['precision']} GFLOP/s by rows: {rates}; memory {result['memory_gb_per_second']} GB/s"
    return [limits, *starmap(_stage, result["stages"].items())]


def _stage(name: str, stage: dict[str, Any]) -> str:
    return (
        f"{name}: {stage['gflops']} GFLOP/s, {stage['share_of_best_rate']:.0%} of the best rate; "
        f"{stage['weights_gb_per_second']} GB/s of weights; {stage['share_of_time_in_products']:.0%} of "
        f"its time is in matrix multiplications and {stage['share_of_time_in_attention']:.0%} in attention"
    )


def _engine(name: str, check: dict[str, Any]) -> str:
    if "fault" in check:
        return f"{name}: FAILED: {check['fault']}"
    speeds = check["audio_seconds_per_second_by_streams"].items()
    return (
        f"{name}: {'passed' if check['passed'] else 'FAILED'}, with probabilities within "
        f"{check['probability_error']} and {check['same_words']:.0%} of the words the same; audio s per s by "
        f"streams: {', '.join(f'{speed} at {streams}' for streams, speed in speeds)}"
    )


def describe_trial(trial: dict[str, Any]) -> str:
    return f"{trial['streams']} at once, {_outcome(trial)}"


def _outcome(trial: dict[str, Any]) -> str:
    verdict = "held" if trial["held"] else "not held" if trial["finished"] else "fell behind and was stopped"
    cost = trial["cpu_per_audio_second"]
    work = "" if cost is None else f"; {cost} CPU s per audio s"
    return f"{verdict}: {_delays(trial['commit_delay'], 'commits')}{work}"


def _delays(delays: dict[str, Any], what: str) -> str:
    if not delays["count"]:
        return f"no {what}"
    return f"p50 {delays['p50_ms']} ms, p95 {delays['p95_ms']} ms over {delays['count']} {what}"


def _timeline_row(row: dict[str, Any]) -> str:
    p50, p95, memory = (
        "-" if row[name] is None else round(row[name]) for name in ("p50_ms", "p95_ms", "resident_mb")
    )
    lag = row["worst_lag_seconds"]
    return (
        f"to {row['until_seconds']:4} s: p50 {p50:>4} ms, p95 {p95:>4} ms, worst lag {lag:.2f} s, {memory} MB"
    )
