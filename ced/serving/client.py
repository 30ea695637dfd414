"""The public name of the websocket client."""

from ced.client.connection import RemoteStream, connect, stream_events
from ced.client.faults import ServingError

__all__ = ["RemoteStream", "ServingError", "connect", "stream_events"]
