"""The Wyoming protocol, for Home Assistant, on a TCP port of its own. It needs the `wyoming` extra."""

from ced.serving.protocols.wyoming.port import listen

__all__ = ["listen"]
