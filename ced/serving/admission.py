"""Admission control: whether the server has time for one more live stream.

A stream that has been admitted is never dropped, so the server must predict its load. Lag is no guide, since
it appears only when the threads are already saturated. Instead, the server keeps measuring the *cost* of live
audio, which is the seconds of a thread's time that one second of audio takes. Files are left out, because
they only get spare time. A new stream has not been measured yet, so it counts as at least the cost of speech
that was measured at start-up.
"""

import math
import time
import wave
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ced.audio.units import SAMPLE_RATE
from ced.streaming.scheduler import StreamRequest, run_until_idle
from ced.streaming.state import StreamState
from ced.support.environment import samples_dir

FILE_LEAD_SECONDS = 3.0  # a stream whose audio is this far ahead of the clock is a file, and not a speaker
STALL_SECONDS = 10.0  # the network may delay this much of a speaker's audio, and then deliver it all at once
DRAINED_SECONDS = 0.5  # a file whose backlog is under this can count as a speaker again

BEHIND_SECONDS = 1.0  # the state `behind` starts when a speaker is this late, and ends below the next limit
CAUGHT_UP_SECONDS = 0.5
# The cost is the larger of two moving averages. The short one reacts to a rise, and the long ignores a lull.
AVERAGING_SECONDS = (5.0, 30.0)
UNCOUNTED_SECONDS = 1.0  # a stream's first audio only waits for a chunk to fill, so it would look too cheap
MEASURED_SECONDS = 2.0  # after a stream has sent audio for this long, the averages include its cost
SILENT_SECONDS = 2.0  # a stream that has sent nothing for this long adds no load

SPEECH_SECONDS = 2  # the audio that is timed at start-up. It gives nearly the same cost as 25 s do
_SERVED_FACTOR = 1.25  # a stream that arrives by a socket, 20 ms at a time, costs about this much more


@dataclass
class Pace:
    """Whether a stream is a speaker or a file, and how late it is, judged by when its audio arrives."""

    observed_at: float
    is_file: bool = False
    late_seconds: float = 0.0  # the backlog, not counting audio that arrived ahead of real time
    first_audio_at: float = math.inf
    last_audio_at: float = -math.inf
    _received_seconds: float = 0.0
    _unplayed_seconds: float = 0.0  # audio that would still be queued if it were played as it arrives
    _lead_seconds: float = 0.0  # how far the audio is ahead of the clock. A stall makes it negative

    def observe(self, now: float, received_seconds: float, backlog_seconds: float) -> None:
        fresh_seconds = received_seconds - self._received_seconds
        gain_seconds = fresh_seconds - (now - self.observed_at if self._received_seconds else 0.0)
        self.observed_at, self._received_seconds = now, received_seconds
        if fresh_seconds > 0:
            self.first_audio_at, self.last_audio_at = min(self.first_audio_at, now), now
        # The lead is capped by the backlog, so a client that has resent some audio becomes live again.
        self._lead_seconds = min(max(self._lead_seconds + gain_seconds, -STALL_SECONDS), backlog_seconds)
        self._unplayed_seconds = min(max(self._unplayed_seconds + gain_seconds, 0.0), backlog_seconds)
        # Back-pressure slows a file's sender down, so a file stays a file until its backlog has drained.
        still_waits = self.is_file and backlog_seconds > DRAINED_SECONDS
        self.is_file = still_waits or self._lead_seconds > FILE_LEAD_SECONDS
        self.late_seconds = 0.0 if self.is_file else backlog_seconds - self._unplayed_seconds


@dataclass
class _Work:
    audio_seconds: float = 0.0
    busy_seconds: float = 0.0

    def add(self, other: "_Work", weight: float) -> None:
        self.audio_seconds += weight * other.audio_seconds
        self.busy_seconds += weight * other.busy_seconds

    @property
    def cost(self) -> float:
        """Seconds of a thread for each second of audio."""
        return self.busy_seconds / max(self.audio_seconds, UNCOUNTED_SECONDS)


@dataclass
class _Tracked:
    pace: Pace
    opened_at: float
    work: _Work = field(default_factory=_Work)

    def is_sending(self, now: float) -> bool:
        """A stream that has just opened is taken for a speaker until it shows otherwise."""
        return not self.pace.is_file and now - max(self.pace.last_audio_at, self.opened_at) < SILENT_SECONDS

    def has_sent_for(self, seconds: float, now: float) -> bool:
        return self.is_sending(now) and self.pace.last_audio_at - self.pace.first_audio_at >= seconds


class Admission:
    def __init__(self, threads: int, max_load: float) -> None:
        self._threads, self._max_load = threads, max_load
        self.speech_cost = 0.0  # seconds of a thread for each second of one channel's speech
        self._tracked: dict[StreamRequest, _Tracked] = {}
        self._observed_at = -math.inf
        self._recent = {seconds: _Work() for seconds in AVERAGING_SECONDS}
        self.state: Literal["ready", "full", "behind"] = "ready"
        self.load = 0.0  # the share of the threads' time that live streams take

    def observe(self, now: float, requests: Iterable[StreamRequest]) -> None:
        """Update `state`, `load` and each request's `is_real_time`.

        Call this several times a second, with every stream but the finished recordings.
        """
        for seconds, recent in self._recent.items():
            recent.add(recent, math.expm1((self._observed_at - now) / seconds))  # exponential decay
        self._observed_at = now
        self._tracked = {
            request: self._tracked.get(request) or _Tracked(Pace(now), now) for request in requests
        }
        for request, tracked in self._tracked.items():
            self._measure(now, request, tracked)
        self._set_state(now)

    def _measure(self, now: float, request: StreamRequest, tracked: _Tracked) -> None:
        tracked.pace.observe(now, request.received_seconds, request.backlog_seconds)
        request.is_real_time = not tracked.pace.is_file
        before = tracked.work
        tracked.work = _Work(request.received_seconds - request.backlog_seconds, request.busy_seconds)
        if tracked.has_sent_for(UNCOUNTED_SECONDS, now):
            for recent in self._recent.values():
                recent.add(tracked.work, 1)
                recent.add(before, -1)

    def _set_state(self, now: float) -> None:
        sending = {request: each for request, each in self._tracked.items() if each.is_sending(now)}
        newcomers = [
            request for request, each in sending.items() if not each.has_sent_for(MEASURED_SECONDS, now)
        ]
        measured = len(sending) - len(newcomers)
        cost = max(recent.cost for recent in self._recent.values()) if measured else 0.0
        expected = sum(
            max(cost, self.speech_cost * (request.stream.settings.channels_apart or 1))
            for request in newcomers
        )
        self.load = (cost * measured + expected) / self._threads
        load_with_another = self.load + max(cost, self.speech_cost) / self._threads
        worst_seconds = max((each.pace.late_seconds for each in self._tracked.values()), default=0.0)
        if worst_seconds > (CAUGHT_UP_SECONDS if self.state == "behind" else BEHIND_SECONDS):
            self.state = "behind"
        else:  # an idle server takes a stream however slow its model is
            self.state = "full" if sending and load_with_another > self._max_load else "ready"


def measure_speech_cost(stream: StreamState) -> float:
    """Seconds of a thread for each second of speech, with a chunk at a time as in a live stream.

    This is CPU time, so other processes that start at the same moment do not inflate it.
    """
    with wave.open(str(samples_dir() / "demo.wav")) as sample:  # FFmpeg would add 20 MB to an idle server
        stream.put_audio(sample.readframes(SPEECH_SECONDS * SAMPLE_RATE))
    stream.put_end()
    started = time.thread_time()
    list(run_until_idle([stream], max_chunks=1))
    return _SERVED_FACTOR * (time.thread_time() - started) / SPEECH_SECONDS
