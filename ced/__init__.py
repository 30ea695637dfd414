"""Live speech recognition with a causal Whisper. Start with `ced.load`."""

import os
from typing import TYPE_CHECKING, Any

from ced.errors import AudioError, CedError, ModelError, SettingsError, StreamClosedError
from ced.events import (
    Commit,
    Configured,
    Done,
    Event,
    Flushed,
    Partial,
    Revision,
    Segment,
    SpeechStart,
    Translation,
    TurnEnd,
    Word,
)
from ced.text.transcript import Transcript

if TYPE_CHECKING:
    from ced.model import Model, load

# ONNX Runtime sends usage data to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.3.0"
__all__ = [
    "AudioError",
    "CedError",
    "Commit",
    "Configured",
    "Done",
    "Event",
    "Flushed",
    "Model",
    "ModelError",
    "Partial",
    "Revision",
    "Segment",
    "SettingsError",
    "SpeechStart",
    "StreamClosedError",
    "Transcript",
    "Translation",
    "TurnEnd",
    "Word",
    "load",
]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `ced --help` and the websocket client should not pay.
    if name in ("Model", "load"):
        from ced import model

        return getattr(model, name)
    raise AttributeError(f"module 'ced' has no attribute {name!r}")
