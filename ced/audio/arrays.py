"""Checking the audio that programs give."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ced.audio.downmix import MAX_CHANNELS
from ced.audio.levels import MAX_LEVEL, why_too_loud
from ced.errors import AudioError


class Input:
    """Takes arrays as `as_frames` does, and bytes of 16-bit little-endian PCM, which may be cut anywhere."""

    def __init__(self, channels: int = 1) -> None:
        self._channels, self._rest = channels, b""

    def frames(self, audio: Any) -> NDArray[np.float32]:
        if not isinstance(audio, bytes | bytearray):
            return as_frames(audio)
        data = self._rest + audio
        whole = len(data) - len(data) % (2 * self._channels)
        self._rest = data[whole:]
        return as_frames(np.frombuffer(data[:whole], "<i2").reshape(-1, self._channels))


def as_frames(samples: Any) -> NDArray[np.float32]:
    """Floats or int16, as [samples] or [samples, channels], to float32 as [samples, channels]."""
    array = np.asarray(samples)
    if array.dtype.kind != "f" and (array.dtype.kind, array.dtype.itemsize) != ("i", 2):
        raise AudioError(f"samples must be an array of floats or int16, not {array.dtype.name}")
    if array.ndim != 1 and (array.ndim != 2 or not 1 <= array.shape[1] <= MAX_CHANNELS):
        raise AudioError(f"samples must have the shape [samples] or [samples, channels], not {array.shape}")
    scaled = array / np.float32(32768) if array.dtype.kind == "i" else array
    if not math.isfinite(peak := np.abs(scaled).max(initial=0).item()):
        raise AudioError("the audio has NaN or infinite samples")
    if peak > MAX_LEVEL:
        raise AudioError(f"the audio has {why_too_loud(peak)}")
    return (scaled[:, None] if array.ndim == 1 else scaled).astype(np.float32, copy=False)
