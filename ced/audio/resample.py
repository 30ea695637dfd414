"""Resampling a live stream to 16 kHz."""

from typing import TYPE_CHECKING

import numpy as np

from ced.audio.units import SAMPLE_RATE, Samples

if TYPE_CHECKING:
    import av


class Resampler:
    """Uses FFmpeg's filter, whose delay is about 2 ms. That of soxr is up to 40 ms, or 115 ms from 8 kHz."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._filter: av.AudioResampler | None = None
        self._taken = self._given = 0

    def push(self, block: Samples) -> Samples:
        if self._sample_rate == SAMPLE_RATE or not len(block):
            return block
        import av

        if self._filter is None:
            self._filter = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block[None]), "flt", "mono")
        frame.sample_rate = self._sample_rate
        samples = _joined(self._filter.resample(frame))
        self._taken += len(block)
        self._given += len(samples)
        return samples

    def drain(self) -> Samples:
        """Returns the samples still in the filter. They are cut or padded to keep the total length exact."""
        held = _joined(self._filter.resample(None) if self._filter else [])
        self._filter = None
        owed = max(self._taken * SAMPLE_RATE // self._sample_rate - self._given, 0)
        self._given += owed
        return np.pad(held[:owed], (0, max(owed - len(held), 0)))


def _joined(frames: list["av.AudioFrame"]) -> Samples:
    return np.concatenate(
        [np.zeros(0, np.float32), *(frame.to_ndarray()[0] for frame in frames)], dtype=np.float32
    )
