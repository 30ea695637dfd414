"""Which streams go into the next batch. This chooses only when a step runs, never what it sees."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ced.events import Event
from ced.streaming.channels import AnyState

STAGES = ("encode", "decode", "revise")
MAX_BATCH = 16
WHOLE_BATCH = 4  # has most of what sharing gains on a CPU
LIVE_BACKLOG_SECONDS = 3.0  # a stream with more audio than this waiting is a file, unless it is `paced`
STARVED_SECONDS = 2.0  # a stream that has been passed over for this long joins the next batch
ACTIVE_SECONDS = 3.0  # a stream with no decoder step for this long is silent, and with no step at all idle
BATCH_BESIDE_SILENCE = 4  # files in a step while a live stream sends silence, which may end at any moment


class Update(NamedTuple):
    """What a step gave, and where the stream stood after it."""

    events: list[Event]
    committed_seconds: float
    settled_seconds: float
    fault: Exception | None = None
    is_last: bool = False


@dataclass(eq=False)
class Lane:
    """A stream's place in the scheduler. `deliver` is called on a stage's thread, and must not block."""

    stream: AnyState
    deliver: Callable[[Update], None]
    background: bool = False
    upstream_seconds: float = 0.0  # audio that the producer holds and has not yet put into the stream
    paced: bool = False  # its audio comes no faster than speech, so any backlog is the server's doing
    running: set[str] = field(default_factory=set)
    served_at: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, time.monotonic()))
    stepped_at: float = -math.inf
    spoke_at: float = -math.inf
    told: Update = field(default_factory=lambda: Update([], 0.0, 0.0))  # the last that was delivered
    busy_seconds: float = 0.0  # its share of the steps that it was in

    @property
    def received_seconds(self) -> float:
        return self.upstream_seconds + self.stream.received_seconds

    @property
    def backlog_seconds(self) -> float:
        return max(self.received_seconds - self.stream.settled_seconds, 0.0)

    @property
    def live(self) -> bool:
        return not self.background and (self.paced or self.backlog_seconds <= LIVE_BACKLOG_SECONDS)

    def needs_revision(self, now: float) -> bool:
        """It can go no further without one: at once for a speaker, and else before it starves."""
        is_held_up = self.background or self.stream.awaits_last_revisions
        is_starved = now - self.served_at["decode"] > STARVED_SECONDS
        return self.stream.awaits_revisions or (is_held_up and is_starved)

    def is_ready(self, stage: str) -> bool:
        if stage in self.running:
            return False
        if stage == "encode":
            return self.stream.can_encode
        if stage == "revise":  # the commits that it stands for must have been delivered
            return self.stream.can_revise and "decode" not in self.running
        # A file's revisions keep their place among its events.
        return self.stream.can_decode and not (self.background and self.stream.can_revise)


def choose_stage(lanes: list[Lane], threads: int, now: float) -> str:
    """The one that a live or starved stream waits for. Decoding goes first, since it ends a step's delay."""

    def urgency(stage: str) -> tuple[bool, bool, int]:
        ready = _ready(lanes, stage, threads)
        if stage == "revise":
            return bool(ready), any(lane.needs_revision(now) for lane in ready), 2
        is_urgent = any(lane.live or now - lane.served_at[stage] > STARVED_SECONDS for lane in ready)
        return bool(ready), is_urgent, stage == "decode"

    return max(STAGES, key=urgency)


def _ready(lanes: list[Lane], stage: str, threads: int) -> list[Lane]:
    """A revision may take seconds, so one thread is kept from them."""
    if stage == "revise" and sum(stage in lane.running for lane in lanes) >= max(threads - 1, 1):
        return []
    return [lane for lane in lanes if lane.is_ready(stage)]


def choose_batch(lanes: list[Lane], stage: str, threads: int, idle_threads: int, now: float) -> list[Lane]:
    """Live streams go first and together. The others get the time that is left, and are never starved."""
    ready = sorted(_ready(lanes, stage, threads), key=lambda lane: lane.served_at[stage])
    if stage == "revise":
        return sorted(ready, key=lambda lane: not lane.needs_revision(now))[:1]
    live = [lane for lane in ready if lane.live]
    behind = [lane for lane in ready if lane not in live]
    starved = [lane for lane in behind if now - lane.served_at[stage] > STARVED_SECONDS][:1]

    def share(candidates: list[Lane]) -> list[Lane]:
        """A thread that is busy now must find work when it is done, so part of a large batch is left."""
        own = max(math.ceil(len(candidates) / threads), WHOLE_BATCH)
        return candidates[: min(math.ceil(len(candidates) / idle_threads), own, MAX_BATCH)]

    if live:
        return share(live) + starved
    if _has_speaker(lanes, now):
        # The speaker will need this worker at any moment, so keep the step short. Taking the smallest
        # backlog first lets a client that has resent some audio catch up ahead of any file.
        return starved or sorted(behind, key=lambda lane: (lane.background, lane.backlog_seconds))[:1]
    if any(lane.live and now - lane.stepped_at < ACTIVE_SECONDS for lane in lanes):
        return share(behind)[:BATCH_BESIDE_SILENCE]
    return share(behind)


def choose_chunks(lanes: list[Lane], batch: list[Lane], now: float, most: int) -> int:
    """Chunks of each stream to encode at once. Only uploads and library calls take several."""
    if _has_speaker(lanes, now) or not all(lane.background for lane in batch):
        return 1
    return most


def _has_speaker(lanes: list[Lane], now: float) -> bool:
    return any(lane.live and now - lane.spoke_at < ACTIVE_SECONDS for lane in lanes)
