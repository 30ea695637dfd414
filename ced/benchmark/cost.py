"""What one stream costs in this process, by stage."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from ced.audio.units import Samples
from ced.benchmark.speech import Speech
from ced.model import Model
from ced.streaming.channels import AnyState
from ced.streaming.scheduler import STAGES, run_until_idle


class StagedRun:
    """One stream on this thread, a chunk at a time as if live, with a clock for each stage."""

    def __init__(self, stream: AnyState) -> None:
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
    run = StagedRun(model.stream_state(**settings))
    run.play(speech.blocks(seconds))
    audio_seconds = run.finish()
    return {
        "audio_seconds": round(audio_seconds, 2),
        "cpu_per_audio_second": round(sum(run.cpu_seconds.values()) / audio_seconds, 4),
        "wall_per_audio_second": round(sum(run.wall_seconds.values()) / audio_seconds, 4),
        "cpu_by_stage": {stage: round(cpu / audio_seconds, 4) for stage, cpu in run.cpu_seconds.items()},
    }
