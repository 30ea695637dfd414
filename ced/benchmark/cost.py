"""The parts `cost` and `matrix`, which run one stream in this process.

`cost` is its CPU time. `matrix` is a roofline analysis: it compares each stage's rate of arithmetic and of
reading weights with what this machine can do.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ced.audio.units import Samples
from ced.benchmark.speech import Speech
from ced.engine.native.engine import Caller, Int8Linear, NativeEngine
from ced.engine.protocol import ChunkRequest, Engine, TokenRequest
from ced.model import Model
from ced.streaming.scheduler import STAGES, run_until_idle
from ced.streaming.state import StreamState
from ced.whisper.dimensions import TransformerConfig

_STAGE_OF = {"encode": "encode", "commit": "decode", "decode": "decode"}  # the stage that calls each method
_MATMULS = {"aten::linear", "aten::conv1d"}
_ATTENTION = {"aten::scaled_dot_product_attention", "aten::baddbmm", "aten::bmm"}

ROW_COUNTS = (1, 8, 32, 256)
_SECONDS_FOR_EACH_RATE = 0.3
_UNCACHED_WEIGHTS = 64_000_000  # more than a processor's cache holds
_BLOCKS_PER_TURN = 50  # the two streams of `measure_matrix` take turns of this many blocks
_WEIGHT_BYTES = {"int8": 1, "fp16": 2, "fp32": 4}


class _StagedRun:
    """Runs one stream on this thread, a chunk at a time as if it were live, and times each stage."""

    def __init__(self, stream: StreamState) -> None:
        self._stream = stream
        self._cpu = 0.0
        stages = [stage for stage in STAGES if stage != "revise" or stream.settings.revise]
        self.wall_seconds = dict.fromkeys(stages, 0.0)
        self.cpu_seconds = dict.fromkeys(stages, 0.0)

    def play(self, blocks: Iterable[Samples]) -> None:
        for block in blocks:
            self._stream.put_audio(block)
            if self._stream.can_encode:
                self._work()

    def finish(self) -> float:
        self._stream.put_end()
        self._work()
        return self._stream.received_seconds

    def _work(self) -> None:
        self._cpu = time.process_time()
        list(run_until_idle([self._stream], self._count, max_chunks=1))

    def _count(self, stage: str, _batch_size: int, seconds: float) -> None:
        before, self._cpu = self._cpu, time.process_time()
        self.wall_seconds[stage] += seconds
        self.cpu_seconds[stage] += self._cpu - before


def measure_cost(model: Model, speech: Speech, settings: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    run = _StagedRun(model.stream_state(**settings))
    run.play(speech.blocks(seconds))
    audio_seconds = run.finish()
    return {
        "audio_seconds": round(audio_seconds, 2),
        "cpu_per_audio_second": round(sum(run.cpu_seconds.values()) / audio_seconds, 4),
        "wall_per_audio_second": round(sum(run.wall_seconds.values()) / audio_seconds, 4),
        "cpu_by_stage": {stage: round(cpu / audio_seconds, 4) for stage, cpu in run.cpu_seconds.items()},
    }


class _Profiled:
    """Wraps an engine, and times its matrix multiplications and its attention in each stage."""

    def __init__(self, engine: Engine) -> None:
        if isinstance(engine, NativeEngine):  # a copy, so that other streams' calls are not timed
            engine = NativeEngine(
                engine.dimensions, engine.heads, engine.packed, Caller(engine.caller.threads)
            )
        self._engine = engine
        self.matmuls: dict[str, float] = defaultdict(float)
        self.attention: dict[str, float] = defaultdict(float)
        self.overhead: dict[str, float] = defaultdict(float)  # the time that the profiler itself takes

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._engine, name)
        if name not in _STAGE_OF:
            return method
        profile = self._in_native_engine if isinstance(self._engine, NativeEngine) else self._in_pytorch
        return lambda *arguments: profile(_STAGE_OF[name], lambda: method(*arguments))

    def _in_native_engine(self, stage: str, run: Callable[[], Any]) -> Any:
        assert isinstance(self._engine, NativeEngine)
        seconds = self._engine.caller.seconds = defaultdict(float)
        result = run()
        self.matmuls[stage] += seconds["multiplying"]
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
            self.matmuls[stage] += own * (kernel.key in _MATMULS)
            self.attention[stage] += own * (kernel.key in _ATTENTION)
        self.overhead[stage] += time.perf_counter() - entered - seconds
        return result


class _Counted:
    """Wraps an engine, and counts its linear layers' operations and the weights read in each stage."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.operations: Counter[str] = Counter()
        self.weights: Counter[str] = Counter()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def encode(self, requests: Sequence[ChunkRequest]) -> list[Any]:
        encoder = self.dimensions.encoder
        # In the last layer, look-ahead rows need only their keys and values, so they skip these weights.
        last_outputs = encoder.width * (encoder.width + 2 * encoder.hidden)
        convolution = 3 * encoder.width**2
        rows = sum(each.stop - each.start for each in requests)
        self._count("encode", rows, _block_weights(encoder, 4) - last_outputs + convolution)
        committed = sum(each.commit - each.start for each in requests)
        self._count("encode", committed, last_outputs)
        return self._engine.encode(requests)

    def commit(self, states: Any, audio: Any, start: int) -> None:
        decoder = self.dimensions.decoder
        # The native engine computes the cross-attention keys and values now. The others did so in `encode`.
        stage = "decode" if isinstance(self._engine, NativeEngine) else "encode"
        self._count(stage, len(states.hidden), 2 * decoder.layers * decoder.width**2)
        self._engine.commit(states, audio, start)

    def decode(self, requests: Sequence[TokenRequest]) -> list[Any]:
        decoder, scored = self.dimensions.decoder, sum(each.scored_rows for each in requests)
        self._count("decode", sum(len(each.tokens) for each in requests), _block_weights(decoder, 6))
        whole = decoder.width * self.dimensions.vocabulary
        read = self._engine.output_weights if isinstance(self._engine, NativeEngine) else whole
        self._count("decode", scored, read)
        return self._engine.decode(requests)

    def _count(self, stage: str, rows: int, weights: int) -> None:
        self.operations[stage] += 2 * rows * weights
        self.weights[stage] += weights


def measure_matrix(
    model: Model, speech: Speech, settings: Mapping[str, Any], seconds: float, threads: int
) -> dict[str, Any]:
    """Runs two streams. One gives the rates, and the profiled one the time shares."""
    counted, profile = _Counted(model.recogniser.engine), _Profiled(model.recogniser.engine)
    resolved = replace(model.stream(**settings).settings, revise=False)
    blocks = speech.blocks(seconds)
    engines: list[Any] = [counted, profile]
    runs = [_StagedRun(StreamState(replace(model.recogniser, engine=each), resolved)) for each in engines]
    while turn := list(islice(blocks, _BLOCKS_PER_TURN)):
        for run in runs:
            run.play(turn)
    audio_seconds, _ = (run.finish() for run in runs)
    rates, stages = _matmul_rates(model, threads), {}
    for stage, stage_seconds in runs[0].wall_seconds.items():
        gflops = counted.operations[stage] / stage_seconds / 1e9
        profiled_seconds = runs[1].wall_seconds[stage] - profile.overhead[stage]
        stages[stage] = {
            "gflop_per_audio_second": round(counted.operations[stage] / audio_seconds / 1e9, 2),
            "gflops": round(gflops, 1),
            "share_of_best_rate": round(gflops / max(rates.values()), 3),
            "weights_gb_per_second": round(
                counted.weights[stage] * _WEIGHT_BYTES[model.precision] / stage_seconds / 1e9, 1
            ),
            "share_of_time_in_products": round(profile.matmuls[stage] / profiled_seconds, 3),
            "share_of_time_in_attention": round(profile.attention[stage] / profiled_seconds, 3),
        }
    memory = _for_model(np.ones(_UNCACHED_WEIGHTS, np.float32), model)
    return {
        "gflops_by_rows": {str(rows): round(rate, 1) for rows, rate in rates.items()},
        "memory_gb_per_second": round(memory.nbytes / _best_seconds(lambda: float(memory.max())) / 1e9, 1),
        "stages": stages,
    }


def _block_weights(stack: TransformerConfig, projections: int) -> int:
    """The weights of all blocks, each with an MLP and this many square attention projections."""
    return stack.layers * stack.width * (projections * stack.width + 2 * stack.hidden)


def _matmul_rates(model: Model, threads: int) -> dict[int, float]:
    """GFLOP/s of bare matrix multiplications like the model's, with weights that do not stay in cache."""
    stack = model.recogniser.engine.dimensions.encoder
    random = np.random.default_rng(0)
    count = math.ceil(_UNCACHED_WEIGHTS / (stack.hidden * stack.width))
    weight = random.standard_normal((stack.hidden, stack.width), np.float32)
    layers: list[Callable[[Any], Any]]
    if model.precision == "int8":
        caller = Caller(threads)
        layers = [Int8Linear(weight, caller) for _ in range(count)]
    else:
        layers = [_for_model(weight.copy(), model).T.__rmatmul__ for _ in range(count)]

    def rate(rows: int) -> float:
        x = _for_model(random.standard_normal((rows, stack.width), np.float32), model)
        seconds = _best_seconds(lambda: float(sum(layer(x)[0, 0] for layer in layers)))
        return 2 * rows * count * weight.size / seconds / 1e9

    return {rows: rate(rows) for rows in ROW_COUNTS}


def _for_model(array: np.ndarray, model: Model) -> Any:
    """The array in the type and on the device that the model's engine uses."""
    if model.precision == "int8":
        return array
    import torch

    dtype = torch.float16 if model.precision == "fp16" else torch.float32
    return torch.from_numpy(array).to(model.device, dtype)


def _best_seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < _SECONDS_FOR_EACH_RATE:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
