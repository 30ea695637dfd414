"""What clients may use: the limits that an operator sets, and the rate limit on a connection's commands."""

import math
import time
from asyncio import sleep
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from ced.errors import SettingsError

MIB = 2**20

# A command's price is in seconds of credit. At these prices, a client that sends the costliest commands as
# fast as it may takes about as much CPU as one more stream.
MAX_CREDIT_SECONDS = 30.0  # this is more than the price of the longest list of key terms
COMMAND_SECONDS = 0.05
TERM_CHARACTERS_PER_SECOND = 5_000
PAIR_CHARACTERS_PER_SECOND = 20_000
SHORT_FLUSH_MS = 200  # a flush of less audio than this costs a whole step of the model, for under a word
SHORT_FLUSH_SECONDS = 2.0


def _limit(default: float, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class Limits:
    """Each field is also a flag of `ced serve` and an argument for Ray Serve."""

    max_streams: int = _limit(16, "The most streams at once. More are refused.")
    # The rest of the time is a reserve, because a stream costs more once its segments have grown long.
    max_load: float = _limit(0.8, "The share of the threads' time that live streams may take.")
    max_uploads: int = _limit(4, "The most uploaded files at once. More are refused.")
    max_message_bytes: int = _limit(4 * MIB, "The largest websocket message.")
    # The default is over four minutes of 16-bit audio at 16 kHz.
    max_buffered_bytes: int = _limit(8 * MIB, "The most audio that may wait to be recognised, per stream.")
    max_unread_events: int = _limit(10_000, "The most messages that may wait for a client to read them.")
    idle_seconds: float = _limit(60.0, "A stream that sends nothing for this long is ended.")
    drain_seconds: float = _limit(20.0, "How long open streams get to commit their last words at shutdown.")
    max_upload_bytes: int = _limit(100 * MIB, "The largest upload.")
    max_upload_seconds: float = _limit(7200.0, "The longest upload.")

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < math.inf:
                raise SettingsError(f"{name} must be a number above 0, not {value}")


class CommandLimiter:
    """A token bucket for the commands of one connection, which may have several streams in turn.

    The bucket starts full and gains a second of credit each second. A client that has too little credit is
    made to wait and is not refused, so a stream's events do not depend on how fast its commands came.
    """

    def __init__(self) -> None:
        self._full_at = -math.inf  # the time at which the bucket will be full again
        self._last_terms: object = None

    async def pay_for_change(self, terms: object = None, pair_lists: Iterable[object] = ()) -> None:
        """The lists are not yet validated. A repeat of the last key terms is cached, so it costs no extra."""
        characters = 0
        if isinstance(terms, list | tuple) and terms and tuple(terms) != self._last_terms:
            self._last_terms = tuple(terms)
            characters = sum(len(term) + 1 for term in terms if isinstance(term, str))
        pair_seconds = sum(len(str(each)) for each in pair_lists if each) / PAIR_CHARACTERS_PER_SECOND
        await self._pay(COMMAND_SECONDS + characters / TERM_CHARACTERS_PER_SECOND + pair_seconds)

    async def pay_for_flush(self, audio_seconds: float) -> None:
        """`audio_seconds` came since the last flush. A flush of enough audio is free at any rate."""
        if (audio_ms := round(audio_seconds * 1000)) < SHORT_FLUSH_MS:
            await self._pay(SHORT_FLUSH_SECONDS if audio_ms > 0 else COMMAND_SECONDS)

    async def _pay(self, price_seconds: float) -> None:
        now = time.monotonic()
        self._full_at = max(self._full_at, now) + min(price_seconds, MAX_CREDIT_SECONDS)
        if (wait_seconds := self._full_at - now - MAX_CREDIT_SECONDS) > 0:
            await sleep(wait_seconds)
