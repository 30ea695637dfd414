"""One call into the C: its working memory, and the threads that help with it."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes import CDLL
from functools import reduce
from typing import Any

import numpy as np

from ced.engine.native import library as c
from ced.engine.native.packing import Packed, pack_linear, pad
from ced.engine.native.structs import Structs
from ced.whisper.weights import Floats


class Caller:
    """Any number of threads may call at once. They then share the helpers."""

    def __init__(self, threads: int = 1, library: CDLL | None = None) -> None:
        self.library, self.threads = library or c.load(c.chosen_path()), threads
        self.seconds: dict[str, float] | None = None  # a benchmark sets this, to learn where the time goes
        # By process, since a fork has none of these threads.
        self._helpers: dict[int, ThreadPoolExecutor] = {}

    def call(self, name: str, *arguments: Any, rows: int, width: int, inner: int) -> None:
        """It may have `rows` of states that are `width` wide, and at most `inner` wide within a layer."""
        arrays = (
            np.empty((rows, width), np.float32),
            np.empty((rows, inner), np.float32),
            np.zeros((rows, width), np.float32),  # attention does not write the padding
            np.empty((rows, inner), np.int8),
            np.empty((rows, inner // c.RUN, 2), np.uint16),
            np.empty((rows, 2), np.float32),
        )
        work = c.Work(c.Team(self.threads), *(array.ctypes.data for array in arrays))
        started = time.perf_counter()
        try:
            if self.threads > 1:
                self._summon_helpers(work)
            getattr(self.library, name)(work, *arguments)
        finally:
            work.team.is_over = True
        if self.seconds is not None and work.all_ticks:
            tick = (time.perf_counter() - started) / work.all_ticks
            self.seconds["multiplying"] += work.multiplying_ticks * tick
            self.seconds["attending"] += work.attending_ticks * tick

    def linear(self, layer: Any, x: Floats) -> Floats:
        """`x` and the result are padded."""
        if x.shape[1:] != (layer.inputs,) or x.dtype != np.float32 or not x.flags.c_contiguous:
            raise ValueError(f"a layer with {layer.inputs} inputs cannot take {x.dtype} {x.shape}")
        out = np.empty((len(x), layer.outputs), np.float32)
        self.call(
            "ced_linear",
            layer,
            x.ctypes.data,
            len(x),
            out.ctypes.data,
            rows=len(x),
            width=0,
            inner=layer.inputs,
        )
        return out

    def _summon_helpers(self, work: Any) -> None:
        if (process := os.getpid()) not in self._helpers:
            self._helpers[process] = ThreadPoolExecutor(self.threads - 1, "ced-helper")
        with suppress(RuntimeError):  # none can start once the main thread has ended, and the call needs none
            for _ in range(self.threads - 1):
                self._helpers[process].submit(self.library.ced_help, work)


class Int8Linear:
    """One layer by itself, for training and for benchmarks."""

    def __init__(self, weight: Floats, caller: Caller) -> None:
        self._caller, self._outputs, self._parts = caller, len(weight), []
        for start in range(0, weight.shape[1], c.MAX_WIDTH):  # a wider layer is a sum of several
            own = weight[:, (inputs := slice(start, start + c.MAX_WIDTH))]
            structs = Structs(Packed({f"layer.{name}": array for name, array in pack_linear(own).items()}))
            self._parts.append((inputs, structs.linear("layer", own.shape[1], len(own)), structs))

    def __call__(self, x: Floats) -> Floats:
        results = (self._caller.linear(layer, pad(x[:, inputs], 1)) for inputs, layer, _ in self._parts)
        return reduce(np.add, results)[:, : self._outputs]
