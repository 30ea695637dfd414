"""The one driver of streams. Each stage takes the streams that are ready as one batch.

In the server, each of several threads runs whichever stage is due. The library, training and the benchmark
run the stages by turns.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from ced.engine.batching import run_jobs
from ced.events import Event, is_last
from ced.streaming.channels import AnyState
from ced.streaming.lanes import STAGES, Lane, Update, choose_batch, choose_chunks, choose_stage
from ced.streaming.state import MAX_STEPS_AHEAD

UPLOAD_CHUNKS = MAX_STEPS_AHEAD // 2  # more would fill the queue, and the threads would wait for each other

OnStep = Callable[[str, int, float], None]  # after every step: its stage, batch size and seconds


def run_until_idle(
    streams: Sequence[AnyState], on_step: OnStep | None = None, max_chunks: int = MAX_STEPS_AHEAD
) -> Iterator[Event]:
    """Do all waiting work on this thread. A fault comes after the events before it, and closes its stream."""
    scheduler = Scheduler(on_step=on_step, max_chunks=max(max_chunks // max(len(streams), 1), 1))
    updates: deque[Update] = deque()
    for stream in streams:
        scheduler.add(Lane(stream, updates.append, background=True))
    try:
        while scheduler.step():
            while updates:
                update = updates.popleft()
                yield from update.events
                if update.fault:
                    raise update.fault
    except BaseException as error:  # Ctrl-C too leaves a step half done
        for stream in streams:
            stream.why_closed = f"was broken by {type(error).__name__}"
        raise


class Scheduler:
    def __init__(
        self, threads: int = 1, on_step: OnStep | None = None, max_chunks: int = UPLOAD_CHUNKS
    ) -> None:
        self._on_step, self._max_chunks = on_step, max_chunks
        self._lanes: list[Lane] = []
        self._changed = threading.Condition()
        self._stopping = False
        self._thread_count = self._idle_threads = threads
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        """Run the stages on threads until `stop`."""
        self._threads = [
            threading.Thread(target=self._work, name=f"ced-step-{index}", daemon=True)
            for index in range(self._thread_count)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Wait for the steps in progress. Queued work is left undone."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        for thread in self._threads:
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
        """Call this when input has made a stream ready."""
        with self._changed:
            self._changed.notify()

    def _work(self) -> None:
        # One call for each step, so that an idle thread keeps no finished stream's caches alive.
        while self.step(wait=True):
            pass

    def step(self, stage: str | None = None, *, wait: bool = False) -> bool:
        """Run one batch, if there is one, through this stage or else the one that is due."""
        stage, batch, chunks = self._take(stage, wait)
        if not batch:
            return False
        started = time.perf_counter()
        engine = batch[0].stream.engine
        if stage == "encode":
            outcomes = run_jobs(engine.encode, [lane.stream.encode(chunks) for lane in batch])
        elif stage == "decode":
            outcomes = run_jobs(engine.decode, [lane.stream.decode() for lane in batch])
        else:
            outcomes = [_revise(lane.stream) for lane in batch]
        seconds = time.perf_counter() - started
        if self._on_step:
            self._on_step(stage, len(batch), seconds)
        with self._changed:
            self._idle_threads += 1
            for lane, outcome in zip(batch, outcomes, strict=True):
                lane.running.remove(stage)
                lane.busy_seconds += seconds / len(batch)
                lane.served_at[stage] = lane.stepped_at = time.monotonic()
                if stage == "decode":
                    lane.spoke_at = lane.stepped_at
                self._report(lane, outcome)
        return True

    def _take(self, only: str | None, wait: bool) -> tuple[str, list[Lane], int]:
        with self._changed:
            while not self._stopping:
                now = time.monotonic()
                stage = only or choose_stage(self._lanes, self._thread_count, now)
                if batch := choose_batch(self._lanes, stage, self._thread_count, self._idle_threads, now):
                    self._idle_threads -= 1
                    for lane in batch:
                        lane.running.add(stage)
                    if self._idle_threads and any(
                        lane.is_ready(each) for lane in self._lanes for each in STAGES
                    ):
                        self._changed.notify()
                    return stage, batch, choose_chunks(self._lanes, batch, now, self._max_chunks)
                if not wait:
                    break
                self._changed.wait()
            return "", [], 0

    def _report(self, lane: Lane, outcome: list[Event] | Exception) -> None:
        events, fault = ([], outcome) if isinstance(outcome, Exception) else (outcome, None)
        if lane not in self._lanes:
            return
        update = Update(events, lane.stream.committed_seconds, lane.stream.settled_seconds, fault)
        if "decode" in lane.running:  # the positions may be ahead of its events, so that step reports them
            if not events and fault is None:
                return
            update = lane.told._replace(events=events, fault=fault)
        if fault is not None or (events and is_last(events[-1])):
            update = update._replace(is_last=True)
            self._lanes.remove(lane)
        lane.told = update
        lane.deliver(update)


def _revise(stream: AnyState) -> list[Event] | Exception:
    try:
        return stream.revise()
    except Exception as error:
        return error
