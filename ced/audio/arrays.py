"""Arrays of samples: checking and scaling them, and delivering them in real time or in large blocks."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ced.audio.downmix import MAX_CHANNELS
from ced.audio.units import Samples
from ced.errors import AudioError, UntilError

# Float samples above this are refused. Speech is still recognised at 200 times full scale, but is garbled at
# 300 and lost at 1000.
MAX_LEVEL = 256.0

_SCALE_SECONDS = 30

_INTEGER_SCALES = (2**15, 2**23, 2**31)
_OVERSHOOT = 2  # resampling can push integer audio past its full scale
_STRAY_SAMPLES = 16  # a file is rescaled only if more samples than this exceed MAX_LEVEL

BLOCK_SECONDS = 0.04
LARGE_BLOCK_SECONDS = 3  # long enough for the encoder to take several chunks at once


class Input:
    """Converts a caller's audio to float32 [samples, channels].

    It takes arrays, or bytes of 16-bit little-endian PCM, which may be cut anywhere.
    """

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
    """Converts floats or int16, shaped [samples] or [samples, channels], to float32 [samples, channels]."""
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


def why_too_loud(peak: float) -> str:
    return (
        f"float samples that reach {peak:.6g}, far outside -1 to 1: "
        "if they are scaled like integers, divide them by that full scale (32768 for int16)"
    )


def rescaled(blocks: Iterable[Samples], sample_rate: int) -> Iterator[Samples]:
    """Scales floats that have the range of integers down to -1 to 1. The first `_SCALE_SECONDS` decide."""
    blocks, held, count = iter(blocks), [], 0
    try:
        while count < _SCALE_SECONDS * sample_rate and (block := next(blocks, None)) is not None:
            held.append(block)
            count += len(block)
    finally:  # if the source fails, the blocks read so far still come out
        scale = _full_scale(held)
        yield from (block / scale for block in held)
    yield from (block / scale for block in blocks)


def _full_scale(blocks: list[Samples]) -> np.float32:
    """Returns the smallest integer full scale that fits these samples, or 1 if they need no scaling."""
    levels = np.abs(np.concatenate([np.zeros(0, np.float32), *map(np.ravel, blocks)]))
    loud = levels[np.isfinite(levels) & (levels > MAX_LEVEL)]
    fitting = [scale for scale in _INTEGER_SCALES if loud.max(initial=0) <= _OVERSHOOT * scale]
    return np.float32(fitting[0] if fitting and len(loud) > _STRAY_SAMPLES else 1)


def in_real_time(blocks: Iterable[Samples], sample_rate: int) -> Iterator[Samples]:
    """Yields short blocks at the times that a microphone would. A consumer that falls behind can catch up."""
    step = round(BLOCK_SECONDS * sample_rate)
    due: float | None = None
    for block in blocks:
        for start in range(0, len(block), step):
            piece = block[start : start + step]
            due = (time.monotonic() if due is None else due) + len(piece) / sample_rate
            time.sleep(max(0.0, due - time.monotonic()))
            yield piece


def in_large_blocks(blocks: Iterable[Samples], sample_rate: int) -> Iterator[Samples]:
    """Joins blocks into ones of a few seconds. If the source fails, its audio comes out before the error."""
    held: list[Samples] = []
    count, source = 0, UntilError(blocks)
    for block in source:
        held.append(block)
        count += len(block)
        if count >= LARGE_BLOCK_SECONDS * sample_rate:
            yield np.concatenate(held)
            held, count = [], 0
    if held:
        yield np.concatenate(held)
    source.raise_error()
