"""Whether a stream is a speaker or a file, and how late it is, from when its audio arrives."""

import math
from dataclasses import dataclass

FILE_LEAD_SECONDS = 3.0  # nobody speaks this far ahead of the clock
STALL_SECONDS = 10.0  # of a speaker's audio may be held up on the way, and then arrive at once
DRAINED_SECONDS = 0.5


@dataclass
class Pace:
    observed_at: float
    is_file: bool = False
    late_seconds: float = 0.0  # how far the server trails a player that plays the audio as it arrives
    first_heard_at: float = math.inf
    last_heard_at: float = -math.inf
    _received_seconds: float = 0.0
    _unplayed_seconds: float = 0.0
    _lead_seconds: float = 0.0

    def observe(self, now: float, received_seconds: float, backlog_seconds: float) -> None:
        fresh_seconds = received_seconds - self._received_seconds
        gain_seconds = fresh_seconds - (now - self.observed_at if self._received_seconds else 0.0)
        self.observed_at, self._received_seconds = now, received_seconds
        if fresh_seconds > 0:
            self.first_heard_at, self.last_heard_at = min(self.first_heard_at, now), now
        # Audio that is dealt with is no lead, so a client that resends and then speaks on is live again.
        self._lead_seconds = min(max(self._lead_seconds + gain_seconds, -STALL_SECONDS), backlog_seconds)
        self._unplayed_seconds = min(max(self._unplayed_seconds + gain_seconds, 0.0), backlog_seconds)
        # A file stays one while it waits, since its sender is then held to the server's own speed.
        still_waits = self.is_file and backlog_seconds > DRAINED_SECONDS
        self.is_file = still_waits or self._lead_seconds > FILE_LEAD_SECONDS
        self.late_seconds = 0.0 if self.is_file else backlog_seconds - self._unplayed_seconds
