"""The Prometheus metrics of one server, and its log of refusals. Neither holds a client's own text."""

import logging
import re

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ced.errors import CODES, ServingError
from ced.settings import SETTINGS

_STEP_SECONDS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_LAG_SECONDS = (0.1, 0.2, 0.3, 0.5, 1, 2, 5, 10, 30, 120)
_BATCH_SIZES = (1, 2, 3, 4, 6, 8, 12, 16)

# Errors with these codes quote the client, which may have sent a key or part of a prompt by mistake. So the
# log gets a fixed reason, and at most the name of a known setting.
_FIXED_REASONS = {
    "bad_settings": "a setting is wrong or not supported",
    "bad_message": "a message is malformed or of no known type",
}
_SETTING_NAMES = re.compile(
    rf"\b({'|'.join(SETTINGS)}|encoding|progress|finished"
    r"|model|file|form|path|response_format|translation|diarisation|diarize|redact|profanity_filter|callback)\b"
)

log = logging.getLogger("ced.serving")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.streams_open = Gauge("ced_streams_open", "Streams open now", registry=registry)
        self.streams_limit = Gauge("ced_streams_limit", "The most streams admitted", registry=registry)
        self.uploads_open = Gauge("ced_uploads_open", "Uploads in progress", registry=registry)
        self.streams = Counter("ced_streams", "Streams and uploads admitted", ["protocol"], registry=registry)
        self.errors = Counter("ced_errors", "Refusals and errors", ["code"], registry=registry)
        for code in CODES:  # start each at 0, or Prometheus's rate() would miss the first error
            self.errors.labels(code)
        self.live_load = Gauge("ced_live_load", "Live streams' share of the threads' time", registry=registry)
        self.audio_seconds = Counter("ced_audio_seconds", "Audio dealt with", registry=registry)
        self.buffered_bytes = Gauge("ced_buffered_bytes", "Audio that waits to be decoded", registry=registry)
        self.worst_lag_seconds = Gauge("ced_worst_lag_seconds", "The largest lag now", registry=registry)
        self.lag_seconds = Histogram(
            "ced_lag_seconds", "A stream's lag after each step", buckets=_LAG_SECONDS, registry=registry
        )
        self._stage_seconds = Histogram(
            "ced_stage_seconds", "Wall time of a step", ["stage"], buckets=_STEP_SECONDS, registry=registry
        )
        self._batch_size = Histogram(
            "ced_batch_size", "Streams in a step", ["stage"], buckets=_BATCH_SIZES, registry=registry
        )

    def record_step(self, stage: str, batch_size: int, seconds: float) -> None:
        self._stage_seconds.labels(stage).observe(seconds)
        self._batch_size.labels(stage).observe(batch_size)

    def report(self, error: ServingError, *, logged: bool = True) -> None:
        self.errors.labels(error.code).inc()
        if logged:
            log.warning("refused (%s): %s", error.code, _reason(error))


def _reason(error: ServingError) -> str:
    if error.code not in _FIXED_REASONS:
        return error.message.encode("unicode_escape").decode()  # an Origin may hold control characters
    # Search only before the first colon or quote. After it comes the client's text or a list of choices.
    named = _SETTING_NAMES.search(re.split(r"""[:"]|(?<!\w)'""", error.message)[0])
    return _FIXED_REASONS[error.code] + (f": {named[0]}" if named else "")
