"""What a server says about a stream. Unlike events, these depend on timing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lag:
    """This much audio has arrived and is not yet dealt with."""

    seconds: float


@dataclass(frozen=True)
class Progress:
    """Seconds of audio that have arrived, are committed in the encoder, and are fully dealt with."""

    received: float
    committed: float
    decoded: float


@dataclass(frozen=True)
class Closing:
    """The server takes no more audio. The last words and `Done` follow."""

    reason: str
