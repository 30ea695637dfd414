"""Whisper's log-mel features, for a whole window or causally for a segment that is still growing.

Whisper clips its spectrum at 80 dB below the loudest point of the window, so each of its columns depends on
later audio. The causal features clip at 80 dB below the loudest point so far, and are otherwise the same.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ced.audio.units import FFT_SAMPLES, FRAME_SAMPLES, HOP_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES, Samples

Mel = NDArray[np.float32]  # [mels, columns]; a column is 10 ms, so an encoder frame is two

# An encoder frame depends on this much audio after its end. The convolutions read one column beyond the
# frame, and that column's FFT window is centred on the frame's end.
CONTEXT_SAMPLES = FFT_SAMPLES // 2
_DYNAMIC_RANGE = 8.0  # 80 dB, as a difference of log10(power)
_MIN_POWER = 1e-10
_HANN = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)


def window_mel(samples: Samples, mels: int) -> Mel:
    """Stock Whisper's features. The audio is padded to 30 s, and the floor follows the window's maximum."""
    padded = np.pad(samples[:WINDOW_SAMPLES], (0, max(0, WINDOW_SAMPLES - len(samples))))
    power = _log_power(np.pad(padded, CONTEXT_SAMPLES, mode="reflect"), mels)[:, :-1]
    return _scale(power, power.max())


def segment_mel(samples: Samples, mels: int, *, causal: bool = True) -> Mel:
    """Returns every column whose FFT window ends within `samples`.

    If `causal`, the floor follows the maximum so far. Otherwise it follows the maximum of all the columns.
    """
    power = _log_power(np.pad(samples, (CONTEXT_SAMPLES, 0), mode="reflect"), mels)
    return _scale(power, np.maximum.accumulate(power.max(axis=0)) if causal else power.max())


def as_window_mel(mel: Mel) -> Mel:
    """Converts causal columns into what `window_mel` would give for the same audio."""
    silence = _scale(np.log10(np.float32(_MIN_POWER)), np.float32(-np.inf))
    floor = max(mel.max() - _DYNAMIC_RANGE / 4, silence)  # `_scale` has divided the range by 4
    padding = WINDOW_SAMPLES // HOP_SAMPLES - mel.shape[1]
    return np.pad(np.maximum(mel, floor), ((0, 0), (0, padding)), constant_values=floor)


def samples_needed(frames: int) -> int:
    """How much audio the first `frames` encoder frames depend on."""
    return frames * FRAME_SAMPLES + CONTEXT_SAMPLES


class StreamingMel:
    """Computes the causal `segment_mel` of a growing segment, without computing any column twice."""

    def __init__(self, mels: int) -> None:
        self.columns: Mel = np.zeros((mels, 0), np.float32)
        self._peak = np.float32(-np.inf)

    def extend(self, segment: Samples) -> Mel:
        """Takes all the segment's audio so far, and returns all its columns so far."""
        mels, known = self.columns.shape
        first = known * HOP_SAMPLES - CONTEXT_SAMPLES  # where the next column's FFT window starts
        fresh = segment[first:] if first >= 0 else np.pad(segment, (-first, 0), mode="reflect")
        if len(fresh) >= FFT_SAMPLES:
            power = _log_power(fresh, mels)
            peaks = np.maximum(np.maximum.accumulate(power.max(axis=0)), self._peak)
            self._peak = peaks[-1]
            self.columns = np.concatenate([self.columns, _scale(power, peaks)], axis=1)
        return self.columns


def _log_power(padded: Samples, mels: int) -> Mel:
    spectrum = np.fft.rfft(sliding_window_view(padded, FFT_SAMPLES)[::HOP_SAMPLES] * _HANN)
    power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
    # einsum runs on this thread. `@` would wake NumPy's BLAS threads for a few microseconds of work.
    return np.log10(np.maximum(np.einsum("mf,cf->mc", _filters(mels), power), _MIN_POWER))


def _scale(power: Mel, peak: Mel | np.floating) -> Mel:
    """Clips log power at `_DYNAMIC_RANGE` below `peak`, and maps it to about -1 to 1 as Whisper does."""
    return (np.maximum(power, peak - _DYNAMIC_RANGE) + 4) / 4


@cache
def _filters(mels: int) -> NDArray[np.float32]:
    """Returns the mel filter bank, [mels, frequencies].

    The filters are triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels) and
    logarithmic above that.
    """
    log_step = np.log(6.4) / 27
    scale = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, mels + 2)
    edges = np.where(scale < 15, scale * 200 / 3, 1000 * np.exp((scale - 15) * log_step))[:, None]
    hertz = np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE)
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    triangles = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clip(min=0)
    return (triangles * 2 / (high - low)).astype(np.float32)
