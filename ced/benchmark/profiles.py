"""The time that an engine spends in its kernels, by the profiler of the library that runs them."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ced.engine.fused.engine import FusedEngine
from ced.engine.fused.runtime import session_options
from ced.engine.protocol import Engine

_PRODUCTS = {"MatMul", "MatMulIntegerToFloat", "aten::linear", "aten::conv1d"}
_ATTENTION = {"GroupQueryAttention", "aten::scaled_dot_product_attention", "aten::baddbmm", "aten::bmm"}
_STAGES = {"encoder": "encode", "decoder": "decode", "logits": "decode"}


@dataclass
class Profile:
    """Seconds by stage."""

    products: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    attention: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    # Between the kernels of a graph, or around the profiled call. It is mostly the profiler's own.
    overhead: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, stage: str, kernel: str, microseconds: float) -> None:
        self.products[stage] += microseconds / 1e6 * (kernel in _PRODUCTS)
        self.attention[stage] += microseconds / 1e6 * (kernel in _ATTENTION)


@contextmanager
def profiled(engine: Engine, profile: Profile) -> Iterator[Any]:
    """An engine like this one. `profile` is whole when the block has ended."""
    if not isinstance(engine, FusedEngine):
        yield _InPyTorch(engine, profile)
        return
    with TemporaryDirectory() as folder:
        options = session_options(engine.options.intra_op_num_threads)
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        yield (twin := FusedEngine(engine.dimensions, engine.bundle, options))
        for (side, _), session in twin.sessions.items():
            for event in json.loads(Path(session.end_profiling()).read_bytes()):
                if event["cat"] == "Node":
                    profile.add(_STAGES[side], event["args"]["op_name"], event["dur"])
                    profile.overhead[_STAGES[side]] -= event["dur"] / 1e6
                elif event["name"] == "model_run":
                    profile.overhead[_STAGES[side]] += event["dur"] / 1e6


class _InPyTorch:
    def __init__(self, engine: Engine, profile: Profile) -> None:
        self._engine, self._profile = engine, profile

    def __getattr__(self, name: str) -> Any:
        if name not in _STAGES.values():
            return getattr(self._engine, name)

        def run(requests: Sequence[Any]) -> Any:
            entered = time.perf_counter()
            with torch.profiler.profile() as profiler:
                started = time.perf_counter()
                results = getattr(self._engine, name)(requests)
                seconds = time.perf_counter() - started
            for kernel in profiler.key_averages():
                self._profile.add(name, kernel.key, kernel.device_time_total or kernel.cpu_time_total)
            self._profile.overhead[name] += time.perf_counter() - entered - seconds
            return results

        return run
