"""The scheduler runs the stages of every stream. One step runs one stage, for a batch of ready streams.

In the server, each of several threads runs whichever stage is most urgent. The library, training and the
benchmark run the stages by turns on the caller's thread.

A stream is *live* if someone is waiting for its next word. Other streams are called files here: they are
finished recordings, or have sent much audio at once. Live streams go first, and files get the time left.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ced.engine.batching import run_jobs
from ced.engine.protocol import ChunkRequest, Engine, TokenRequest
from ced.events import Event, is_last
from ced.streaming.recording import RecordingState
from ced.streaming.state import MAX_STEPS_AHEAD, StreamState

Scheduled = StreamState | RecordingState

STAGES = ("encode", "decode", "revise")
MAX_BATCH = 16
WHOLE_BATCH = 4  # a batch this large has most of the gain on a CPU, so none of it is left for a busy thread
LIVE_BACKLOG_SECONDS = 3.0  # a stream with more audio than this waiting counts as a file
STARVED_SECONDS = 2.0  # a stream that has been passed over for this long joins the next batch
ACTIVE_SECONDS = 3.0  # a stream is silent after this long with no decoder step, and idle with no step at all
BATCH_BESIDE_SILENCE = 4  # the most files in a step while a silent live stream may start to speak


class Update(NamedTuple):
    """What a step gave for one stream, and that stream's properties of the same names after the step."""

    events: list[Event]
    committed_seconds: float
    settled_seconds: float
    error: Exception | None = None
    is_last: bool = False  # the stream has ended or failed, and has left the scheduler
    voices: str | None = None


@dataclass(eq=False)
class StreamRequest:
    """A stream's place in the scheduler. `deliver` is called on a stage's thread, and must not block."""

    stream: Scheduled
    deliver: Callable[[Update], None]
    background: bool = False  # it is a finished recording, and so is never live
    upstream_seconds: float = 0.0  # audio that the producer holds and has not yet put into the stream
    is_real_time: bool = False  # its audio comes no faster than speech, so it is live whatever its backlog

    # The scheduler keeps the rest up to date.
    running: set[str] = field(default_factory=set)  # the stages that threads are running for it now
    # When each stage last ran, when any stage last ran, and when the decoder stage last ran.
    served_at: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, time.monotonic()))
    stepped_at: float = -math.inf
    spoke_at: float = -math.inf
    last_update: Update = field(default_factory=lambda: Update([], 0.0, 0.0))
    busy_seconds: float = 0.0  # its share of the time of the steps that it was in

    @property
    def received_seconds(self) -> float:
        return self.upstream_seconds + self.stream.received_seconds

    @property
    def backlog_seconds(self) -> float:
        return max(self.received_seconds - self.stream.settled_seconds, 0.0)

    @property
    def live(self) -> bool:
        return not self.background and (self.is_real_time or self.backlog_seconds <= LIVE_BACKLOG_SECONDS)

    def needs_revision(self, now: float) -> bool:
        """Whether `revise` is urgent: decoding has stopped for it, or the next event has waited too long."""
        is_held_up = self.background or self.stream.awaits_last_revisions
        is_starved = now - self.served_at["decode"] > STARVED_SECONDS
        return self.stream.awaits_revisions or (is_held_up and is_starved)

    def is_ready(self, stage: str) -> bool:
        if stage in self.running:
            return False
        if stage == "encode":
            return self.stream.can_encode
        if stage == "revise":  # a revision must not be delivered before the commits that it revises
            return self.stream.can_revise and "decode" not in self.running
        # In the background, decoding waits for each revision, which fixes its place among the events.
        return self.stream.can_decode and not (self.background and self.stream.can_revise)


def choose_stage(requests: list[StreamRequest], threads: int, now: float) -> str:
    """Prefers a stage that a live or starved stream waits for. Ties go to the later stage."""

    def urgency(stage: str) -> tuple[bool, bool, int]:
        ready = _ready(requests, stage, threads)
        if stage == "revise":
            return bool(ready), any(request.needs_revision(now) for request in ready), 2
        is_urgent = any(request.live or now - request.served_at[stage] > STARVED_SECONDS for request in ready)
        return bool(ready), is_urgent, stage == "decode"

    return max(STAGES, key=urgency)


def _ready(requests: list[StreamRequest], stage: str, threads: int) -> list[StreamRequest]:
    """The streams that may run this stage. A revision can take seconds, so one thread is kept from those."""
    if stage == "revise" and sum(stage in request.running for request in requests) >= max(threads - 1, 1):
        return []
    return [request for request in requests if request.is_ready(stage)]


def choose_batch(
    requests: list[StreamRequest], stage: str, threads: int, idle_threads: int, now: float
) -> list[StreamRequest]:
    """Live streams go first and together. The others get the time that is left, and are never starved."""
    ready = sorted(_ready(requests, stage, threads), key=lambda request: request.served_at[stage])
    if stage == "revise":
        return sorted(ready, key=lambda request: not request.needs_revision(now))[:1]
    live = [request for request in ready if request.live]
    files = [request for request in ready if request not in live]
    starved = [request for request in files if now - request.served_at[stage] > STARVED_SECONDS][:1]

    def share(candidates: list[StreamRequest]) -> list[StreamRequest]:
        """This thread's part of the candidates. The rest is left for the other threads, busy or idle."""
        own = max(math.ceil(len(candidates) / threads), WHOLE_BATCH)
        return candidates[: min(math.ceil(len(candidates) / idle_threads), own, MAX_BATCH)]

    if live:
        return share(live) + starved
    if any(request.live and now - request.spoke_at < ACTIVE_SECONDS for request in requests):
        # Someone is speaking and will need this thread at any moment, so keep the step short. The smallest
        # backlog goes first, so that a client which has resent some audio catches up ahead of any recording.
        return starved or sorted(files, key=lambda request: (request.background, request.backlog_seconds))[:1]
    if any(request.live and now - request.stepped_at < ACTIVE_SECONDS for request in requests):
        return share(files)[:BATCH_BESIDE_SILENCE]
    return share(files)


OnStep = Callable[[str, int, float], None]  # called after each step with its stage, batch size and seconds


def run_until_idle(
    streams: Sequence[Scheduled], on_step: OnStep | None = None, max_chunks: int = MAX_STEPS_AHEAD
) -> Iterator[Event]:
    """Does all the waiting work on this thread. If a step fails, the earlier events are yielded first."""
    scheduler = Scheduler(on_step=on_step, max_chunks=max(max_chunks // max(len(streams), 1), 1))
    updates: deque[Update] = deque()
    for stream in streams:
        scheduler.add(StreamRequest(stream, updates.append, background=True))
    try:
        while scheduler.step():
            while updates:
                update = updates.popleft()
                yield from update.events
                if update.error:
                    raise update.error
    except BaseException as error:  # Ctrl-C too leaves a step half done
        for stream in streams:
            stream.why_closed = f"was broken by {type(error).__name__}"
        raise


class Scheduler:
    def __init__(self, threads: int = 1, on_step: OnStep | None = None, max_chunks: int = 1) -> None:
        """`max_chunks` is how many chunks of one stream may be encoded in one step."""
        self._on_step, self._max_chunks = on_step, max_chunks
        self._requests: list[StreamRequest] = []
        self._changed = threading.Condition()
        self._stopping = False
        self._thread_count = self._idle_threads = threads
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        self._threads = [
            threading.Thread(target=self._work, name=f"ced-step-{index}", daemon=True)
            for index in range(self._thread_count)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Waits for the steps in progress. Queued work is left undone."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def add(self, request: StreamRequest) -> None:
        with self._changed:
            self._requests.append(request)
            self._changed.notify_all()

    def remove(self, request: StreamRequest) -> None:
        """Nothing is delivered to the request once this returns."""
        with self._changed:
            if request in self._requests:
                self._requests.remove(request)

    def wake(self) -> None:
        """Call this when input has made a stream ready."""
        with self._changed:
            self._changed.notify()

    def _work(self) -> None:
        # Each step is a call of its own, so that a waiting thread holds no reference to a finished stream.
        while self.step(wait=True):
            pass

    def step(self, stage: str | None = None, *, wait: bool = False) -> bool:
        """Runs one batch through this stage, or through the most urgent. Returns False if none was ready."""
        stage, batch = self._take(stage, wait)
        if not batch:
            return False
        started = time.perf_counter()
        engine = batch[0].stream.engine
        if stage == "encode":
            outcomes = run_jobs(engine.encode, [request.stream.encode(self._max_chunks) for request in batch])
        elif stage == "decode":
            jobs = [request.stream.decode() for request in batch]
            outcomes = run_jobs(partial(_encode_or_decode, engine), jobs)
        else:
            outcomes = [_revise(request.stream) for request in batch]
        seconds = time.perf_counter() - started
        if self._on_step:
            self._on_step(stage, len(batch), seconds)
        with self._changed:
            self._idle_threads += 1
            for request, outcome in zip(batch, outcomes, strict=True):
                request.running.remove(stage)
                request.busy_seconds += seconds / len(batch)
                request.served_at[stage] = request.stepped_at = time.monotonic()
                if stage == "decode":
                    request.spoke_at = request.stepped_at
                self._report(request, outcome)
        return True

    def _take(self, only: str | None, wait: bool) -> tuple[str, list[StreamRequest]]:
        with self._changed:
            while not self._stopping:
                now = time.monotonic()
                stage = only or choose_stage(self._requests, self._thread_count, now)
                if batch := choose_batch(self._requests, stage, self._thread_count, self._idle_threads, now):
                    self._idle_threads -= 1
                    for request in batch:
                        request.running.add(stage)
                    if self._idle_threads and any(
                        request.is_ready(each) for request in self._requests for each in STAGES
                    ):
                        self._changed.notify()
                    return stage, batch
                if not wait:
                    break
                self._changed.wait()
            return "", []

    def _report(self, request: StreamRequest, outcome: list[Event] | Exception) -> None:
        events, error = ([], outcome) if isinstance(outcome, Exception) else (outcome, None)
        if request not in self._requests:
            return
        stream = request.stream
        update = Update(events, stream.committed_seconds, stream.settled_seconds, error, voices=stream.voices)
        # If a decoder step is running, these times may be ahead of its events. That step will report them.
        if "decode" in request.running:
            if not events and error is None:
                return
            update = request.last_update._replace(events=events, error=error)
        if error is not None or (events and is_last(events[-1])):
            update = update._replace(is_last=True)
            self._requests.remove(request)
        request.last_update = update
        request.deliver(update)


def _encode_or_decode(engine: Engine, batch: list[ChunkRequest | TokenRequest]) -> list[Any]:
    """Runs the decoder stage's requests. A few are for the encoder, to check a language or to recover."""
    chunks = [each for each in batch if isinstance(each, ChunkRequest)]
    rows = [each for each in batch if isinstance(each, TokenRequest)]
    states, results = iter(engine.encode(chunks) if chunks else ()), iter(engine.decode(rows) if rows else ())
    return [next(states if isinstance(each, ChunkRequest) else results) for each in batch]


def _revise(stream: Scheduled) -> list[Event] | Exception:
    try:
        return stream.revise()
    except Exception as error:
        return error
