"""Live speech recognition with a causal Whisper. Start with `ced.load`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ced.errors import AudioError, CedError, ModelError, SettingsError, StreamClosedError

if TYPE_CHECKING:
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
    from ced.model import Model, load
    from ced.text.transcript import Transcript

# ONNX Runtime sends usage data to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.4.0"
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

_HOMES = {"Model": "ced.model", "load": "ced.model", "Transcript": "ced.text.transcript"}


def __getattr__(name: str) -> Any:
    # These names are imported at first use. `ced --help` and the websocket client need no model, and the
    # command cannot handle Ctrl-C until this module has been imported.
    if name not in __all__:
        raise AttributeError(f"module 'ced' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "ced.events")), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
