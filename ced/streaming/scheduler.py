"""Many streams through two stages at once: threads that encode, and threads that decode.

Each stage takes the streams that are ready as one batch. The queue between the stages is each stream's
own, and bounded. The pipeline chooses only when a step runs, never what it sees.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ced.engine.batching import MAX_STEPS_AHEAD, StageError, decode_step, encode_step
from ced.events import Event
from ced.streaming.stream import Stream

STAGES = ("encode", "decode")
MAX_BATCH = 16
UPLOAD_CHUNKS = MAX_STEPS_AHEAD // 2  # more would fill the queue, and the stages would wait for each other
LIVE_BACKLOG_SECONDS = 3.0  # a stream with more audio than this waiting is a file, unless it is `paced`
STARVED_SECONDS = 2.0  # a stream that has been passed over for this long joins the next batch
ACTIVE_SECONDS = 3.0  # a stream with no decoder step for this long is silent, and with no step at all idle
BATCH_BESIDE_SILENCE = 4  # files in a step while a live stream sends silence, which may end at any moment


class Update(NamedTuple):
    """What a step gave, and where the stream stood after it."""

    events: list[Event]
    committed_seconds: float
    decoded_seconds: float
    fault: Exception | None = None


@dataclass(eq=False)
class Lane:
    """A stream's place in the pipeline. `deliver` is called on a stage's thread, and must not block."""

    stream: Stream
    deliver: Callable[[Update], None]
    background: bool = False
    upstream_seconds: float = 0.0  # audio that the producer holds and has not yet put into the stream
    paced: bool = False  # its audio comes no faster than speech, so any backlog is the server's doing
    running: set[str] = field(default_factory=set)
    served_at: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, time.monotonic()))
    stepped_at: float = -math.inf
    spoke_at: float = -math.inf
    busy_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))  # its shares

    @property
    def received_seconds(self) -> float:
        return self.upstream_seconds + self.stream.received_seconds

    @property
    def backlog_seconds(self) -> float:
        return self.received_seconds - self.stream.decoded_seconds

    @property
    def live(self) -> bool:
        return not self.background and (self.paced or self.backlog_seconds <= LIVE_BACKLOG_SECONDS)

    def is_ready(self, stage: str) -> bool:
        if stage in self.running:
            return False
        return self.stream.can_encode if stage == "encode" else self.stream.can_decode


def choose_batch(lanes: list[Lane], stage: str, idle_workers: int, now: float) -> list[Lane]:
    """Live streams go first and together. The others get the time that is left, and are never starved."""
    ready = sorted((lane for lane in lanes if lane.is_ready(stage)), key=lambda lane: lane.served_at[stage])
    live = [lane for lane in ready if lane.live]
    behind = [lane for lane in ready if lane not in live]
    starved = [lane for lane in behind if now - lane.served_at[stage] > STARVED_SECONDS][:1]

    def share(candidates: list[Lane]) -> list[Lane]:
        return candidates[: min(MAX_BATCH, math.ceil(len(candidates) / idle_workers))]

    if live:
        return share(live) + starved
    if _has_speaker(lanes, now):
        # The speaker will need this worker at any moment, so keep the step short. Taking the smallest
        # backlog first lets a client that has resent some audio catch up ahead of any file.
        return starved or sorted(behind, key=lambda lane: (lane.background, lane.backlog_seconds))[:1]
    if any(lane.live and now - lane.stepped_at < ACTIVE_SECONDS for lane in lanes):
        return share(behind)[:BATCH_BESIDE_SILENCE]
    return share(behind)


def choose_chunks(lanes: list[Lane], batch: list[Lane], now: float) -> int:
    """Chunks of each stream to encode at once. Only uploads, which show no progress, take several."""
    if _has_speaker(lanes, now) or not all(lane.background for lane in batch):
        return 1
    return UPLOAD_CHUNKS


def _has_speaker(lanes: list[Lane], now: float) -> bool:
    return any(lane.live and now - lane.spoke_at < ACTIVE_SECONDS for lane in lanes)


class Pipeline:
    """`on_step(stage, batch_size, seconds)` is called after every step, on the stage's thread."""

    def __init__(self, workers: int = 1, on_step: Callable[[str, int, float], None] | None = None) -> None:
        self._on_step = on_step
        self._lanes: list[Lane] = []
        self._changed = threading.Condition()
        self._stopping = False
        self._idle_workers = dict.fromkeys(STAGES, workers)
        self._threads = [
            threading.Thread(target=self._work, args=(stage,), name=f"ced-{stage}-{index}", daemon=True)
            for stage in STAGES
            for index in range(workers)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Wait for the steps in progress. Queued work is left undone."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()

    def add(self, lane: Lane) -> None:
        with self._changed:
            self._lanes.append(lane)
            self._changed.notify_all()

    def remove(self, lane: Lane) -> None:
        """Nothing is delivered to the lane once this returns."""
        with self._changed:
            if lane in self._lanes:
                self._lanes.remove(lane)

    def wake(self) -> None:
        """Call this after putting anything into a stream."""
        with self._changed:
            self._changed.notify_all()

    def _work(self, stage: str) -> None:
        # One call for each step, so that an idle thread keeps no finished stream's caches alive.
        while self._step(stage):
            pass

    def _step(self, stage: str) -> bool:
        batch, chunks = self._take(stage)
        if not batch:
            return False
        started = time.perf_counter()
        events, faults = _run(stage, [lane.stream for lane in batch], chunks)
        seconds = time.perf_counter() - started
        if self._on_step:
            self._on_step(stage, len(batch), seconds)
        with self._changed:
            self._idle_workers[stage] += 1
            for lane in batch:
                lane.running.remove(stage)
                lane.busy_seconds[stage] += seconds / len(batch)
                lane.served_at[stage] = lane.stepped_at = time.monotonic()
                if stage == "decode":
                    lane.spoke_at = lane.stepped_at
                self._report(lane, events.get(lane.stream, []), faults.get(lane.stream))
            self._changed.notify_all()
        return True

    def _take(self, stage: str) -> tuple[list[Lane], int]:
        with self._changed:
            while not self._stopping:
                now = time.monotonic()
                if batch := choose_batch(self._lanes, stage, self._idle_workers[stage], now):
                    self._idle_workers[stage] -= 1
                    for lane in batch:
                        lane.running.add(stage)
                    return batch, choose_chunks(self._lanes, batch, now)
                self._changed.wait()
            return [], 0

    def _report(self, lane: Lane, events: list[Event], fault: Exception | None) -> None:
        # While a decode runs, the stream's positions may be ahead of its delivered events: that step reports.
        if lane not in self._lanes or ("decode" in lane.running and fault is None):
            return
        stream = lane.stream
        if fault is not None or stream.finished:
            self._lanes.remove(lane)
        lane.deliver(Update(events, stream.committed_seconds, stream.decoded_seconds, fault))


def _run(
    stage: str, streams: list[Stream], chunks: int
) -> tuple[dict[Stream, list[Event]], dict[Stream, Exception]]:
    try:
        if stage == "encode":
            encode_step(streams, chunks)
            return {}, {}
        return dict(zip(streams, decode_step(streams), strict=True)), {}
    except StageError as error:
        return dict(zip(streams, error.events, strict=True)), error.faults
    except Exception as error:  # no stream of this batch can be trusted, but the thread must go on
        return {}, dict.fromkeys(streams, error)
