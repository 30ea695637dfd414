"""What one server and one client may use."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ced.errors import SettingsError

MIB = 2**20


def _limit(default: float, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class Limits:
    """Each is also a flag of `ced serve` and an argument for Ray Serve."""

    max_streams: int = _limit(16, "Streams at once. More are refused.")
    # The rest is kept in hand, since a stream costs more once its segments have grown long.
    max_load: float = _limit(0.8, "The share of the threads' time that live streams may take.")
    max_uploads: int = _limit(4, "Uploaded files at once. More are refused.")
    max_message_bytes: int = _limit(4 * MIB, "The largest websocket message.")
    max_buffered_bytes: int = _limit(
        8 * MIB, "Audio held for one stream."
    )  # over 4 minutes of s16le at 16 kHz
    max_unread_events: int = _limit(10_000, "Messages held for one client.")
    idle_seconds: float = _limit(60.0, "Ends a stream that sends nothing.")
    drain_seconds: float = _limit(20.0, "Time for last words at shutdown.")
    max_upload_bytes: int = _limit(100 * MIB, "The largest upload.")
    max_upload_seconds: float = _limit(7200.0, "The longest upload.")

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < float("inf"):
                raise SettingsError(f"{name} must be a number above 0, not {value}")
