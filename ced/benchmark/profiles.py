"""The time that an engine spends in matrix multiplications and in attention."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ced.engine.native.calls import Caller
from ced.engine.native.engine import NativeEngine
from ced.engine.protocol import Engine

STAGES = {"encode": "encode", "commit": "decode", "decode": "decode"}  # in which each method is called
_PRODUCTS = {"aten::linear", "aten::conv1d"}
_ATTENTION = {"aten::scaled_dot_product_attention", "aten::baddbmm", "aten::bmm"}


class Profiled:
    """An `Engine` that runs another, and keeps these seconds for each stage."""

    def __init__(self, engine: Engine) -> None:
        if isinstance(engine, NativeEngine):  # a twin, whose calls alone are counted
            engine = NativeEngine(
                engine.dimensions, engine.heads, engine.packed, Caller(engine.caller.threads)
            )
        self._engine = engine
        self.products: dict[str, float] = defaultdict(float)
        self.attention: dict[str, float] = defaultdict(float)
        self.overhead: dict[str, float] = defaultdict(float)  # the profiler's own

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._engine, name)
        if name not in STAGES:
            return method
        profile = self._natively if isinstance(self._engine, NativeEngine) else self._in_pytorch
        return lambda *arguments: profile(STAGES[name], lambda: method(*arguments))

    def _natively(self, stage: str, run: Callable[[], Any]) -> Any:
        assert isinstance(self._engine, NativeEngine)
        seconds = self._engine.caller.seconds = defaultdict(float)
        result = run()
        self.products[stage] += seconds["multiplying"]
        self.attention[stage] += seconds["attending"]
        return result

    def _in_pytorch(self, stage: str, run: Callable[[], Any]) -> Any:
        import torch

        entered = time.perf_counter()
        with torch.profiler.profile() as profiler:
            started = time.perf_counter()
            result = run()
            seconds = time.perf_counter() - started
        for kernel in profiler.key_averages():
            own = (kernel.device_time_total or kernel.cpu_time_total) / 1e6
            self.products[stage] += own * (kernel.key in _PRODUCTS)
            self.attention[stage] += own * (kernel.key in _ATTENTION)
        self.overhead[stage] += time.perf_counter() - entered - seconds
        return result
