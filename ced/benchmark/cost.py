"""What one stream costs in this process, by stage, and how near that is to the machine's matrix rate."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ced.audio.units import Samples
from ced.benchmark.speech import Speech
from ced.engine.eager import EagerEngine
from ced.model import Model
from ced.streaming.lanes import STAGES
from ced.streaming.scheduler import run_until_idle
from ced.whisper.dimensions import TransformerConfig
from ced.whisper.network import Network

ROW_COUNTS = (1, 8, 32, 256)
SECONDS_FOR_EACH_RATE = 0.3


class _StagedRun:
    """One stream on this thread, a chunk at a time as if live, with a clock for each stage."""

    def __init__(self, model: Model, settings: Mapping[str, Any]) -> None:
        self._stream = model.stream_state(**settings)
        self._cpu = 0.0
        self.wall_seconds = dict.fromkeys(STAGES, 0.0)
        self.cpu_seconds = dict.fromkeys(STAGES, 0.0)

    @property
    def stage(self) -> str:
        """Of the step in progress."""
        return "decode" if self._stream.can_decode else "encode"

    def play(self, blocks: Iterable[Samples]) -> float:
        for block in blocks:
            self._stream.put_audio(block)
            self._work()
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
    run = _StagedRun(model, settings)
    audio_seconds = run.play(speech.blocks(seconds))
    return {
        "audio_seconds": round(audio_seconds, 2),
        "cpu_per_audio_second": round(sum(run.cpu_seconds.values()) / audio_seconds, 4),
        "wall_per_audio_second": round(sum(run.wall_seconds.values()) / audio_seconds, 4),
        "cpu_by_stage": {stage: round(run.cpu_seconds[stage] / audio_seconds, 4) for stage in STAGES},
    }


def measure_matrix(
    model: Model, speech: Speech, settings: Mapping[str, Any], seconds: float
) -> dict[str, Any]:
    """Rates are of the model's own linear layers, in its precision. Attention's products are not counted."""
    run = _StagedRun(model, settings)
    assert isinstance(engine := model.recogniser.engine, EagerEngine)
    network = engine.network
    with _counting_products(network, run) as (operations, product_seconds):
        audio_seconds = run.play(speech.blocks(seconds))
    rates = {rows: _rate(network, rows) for rows in ROW_COUNTS}
    stages = {}
    for stage, stage_seconds in run.wall_seconds.items():
        gflops = operations[stage] / stage_seconds / 1e9
        stages[stage] = {
            "gflop_per_audio_second": round(operations[stage] / audio_seconds / 1e9, 2),
            "gflops": round(gflops, 1),
            "share_of_best_rate": round(gflops / max(rates.values()), 3),
            "share_of_time_in_products": round(product_seconds[stage] / stage_seconds, 3),
        }
    return {"gflops_by_rows": {str(rows): round(rate, 1) for rows, rate in rates.items()}, "stages": stages}


def _block_weights(stack: TransformerConfig, attentions: int) -> int:
    """In the products of all of a stack's blocks. Quantised layers do not show their sizes."""
    squares = 4 + 2 * (attentions - 1)  # cross-attention's keys and values are projected elsewhere
    return stack.layers * stack.width * (squares * stack.width + 2 * stack.hidden)


@contextmanager
def _counting_products(network: Network, run: _StagedRun) -> Iterator[tuple[Counter[str], dict[str, float]]]:
    operations: Counter[str] = Counter()
    seconds = dict.fromkeys(STAGES, 0.0)

    def timed(sign: int, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        started = _clock(network)
        result = function(*arguments)
        seconds[run.stage] += sign * (_clock(network) - started)
        return result

    class Counted(nn.Module):
        def __init__(self, layer: nn.Module, weights: int) -> None:
            super().__init__()
            self.layer, self.weights = layer, weights

        def forward(self, x: Tensor, *attentions: Callable[..., Tensor]) -> Tensor:
            operations[run.stage] += 2 * len(x) * self.weights
            return timed(1, self.layer, x, *(partial(timed, -1, attend) for attend in attentions))

    sizes = network.dimensions
    products = {
        "decoder.logits": sizes.decoder.width * sizes.vocabulary,
        "decoder.audio_key_value": 2 * sizes.decoder.layers * sizes.decoder.width**2,
    }
    stacks = {"encoder": _block_weights(sizes.encoder, 1), "decoder": _block_weights(sizes.decoder, 2)}
    for side, weights in stacks.items():
        count = len(list(network.get_submodule(f"{side}.blocks").children()))
        products |= {f"{side}.blocks.{index}": weights // count for index in range(count)}
    with ExitStack() as restore:
        for path, weights in products.items():
            layer = network.get_submodule(path)
            restore.callback(network.set_submodule, path, layer)
            network.set_submodule(path, Counted(layer, weights))
        yield operations, seconds


@torch.inference_mode()
def _rate(network: Network, rows: int) -> float:
    """GFLOP/s of the encoder's best pass with its attention left out. Its weights do not stay in cache."""
    stack = network.dimensions.encoder
    x = torch.randn(rows, stack.width, device=network.device, dtype=network.dtype)
    passes: list[float] = []
    while len(passes) < 2 or sum(passes) < SECONDS_FOR_EACH_RATE:
        started = _clock(network)
        network.encoder(x, lambda _layer, queries, _keys_values: queries)
        passes.append(_clock(network) - started)
    return 2 * rows * _block_weights(stack, 1) / min(passes) / 1e9


def _clock(network: Network) -> float:
    """Wall time once the device has done its queued work."""
    if network.device.type != "cpu":
        torch.accelerator.synchronize(network.device)
    return time.perf_counter()
