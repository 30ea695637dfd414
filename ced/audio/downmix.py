"""Several channels to one, without losing the speech."""

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import Samples

MAX_CHANNELS = 64

_BLOCKS_PER_SECOND = 50
_HISTORY_BLOCKS = 5 * _BLOCKS_PER_SECOND
# The energy of the channels' sum, over the sum of their energies: 1 if they are unrelated, 0 if opposed.
_CANCELLING, _NO_LONGER_CANCELLING = 0.1, 0.6
_CANCELLING_BLOCKS = _BLOCKS_PER_SECOND
_FAINTEST_ENERGY = 1e-8  # -80 dB: below this is dither
# Every surround layout from 5.0 to 7.1 starts left, right, centre. Raw samples and many files name no layout.
_SURROUND_CHANNELS = range(5, 9)
_CENTRE = 2
_CENTRE_SHARE = np.float32(0.95)
_UNUSED_CENTRE = 10 ** (-26 / 10)
_ABOVE_HISS = 10 ** (10 / 10)
_BREATH_BLOCKS = 15
_HOLDING_BLOCKS = 25  # a sentence holds the centre through a pause, and a cough does not
_NEW_SOUND = 10 ** (15 / 10)


class Downmix:
    """The mean of the channels, except while that would bury the speech.

    Channels that cancel give way to the loudest of them, and surround sound favours its centre. The choice
    for each 20 ms rests on the audio before it, so nothing is delayed and no cut into pieces matters.
    """

    def __init__(self, sample_rate: int) -> None:
        self._block_samples = max(sample_rate // _BLOCKS_PER_SECOND, 1)
        self._start(channels=1)

    def _start(self, channels: int) -> None:
        self._block = np.zeros((self._block_samples, channels), np.float32)
        self._filled = 0
        self._energies = np.zeros((0, channels + 1))  # [blocks, each channel and then their sum]
        self._lone_channel: int | None = None
        self._favours_centre = False

    def mix(self, frames: NDArray[np.float32]) -> Samples:
        """Take the next [samples, channels]."""
        if frames.shape[1] == 1:
            return frames[:, 0]
        if frames.shape[1] != self._block.shape[1] and len(frames):
            self._start(frames.shape[1])
        mono, start = np.empty(len(frames), np.float32), 0
        while start < len(frames):
            count = min(len(frames) - start, self._block_samples - self._filled)
            piece = self._block[self._filled : self._filled + count]
            piece[:] = frames[start : start + count]
            mono[start : start + count] = self._mixed(piece)
            start, self._filled = start + count, (self._filled + count) % self._block_samples
            if not self._filled:
                self._choose()
        return mono

    def _mixed(self, frames: NDArray[np.float32]) -> Samples:
        if self._lone_channel is not None:
            return frames[:, self._lone_channel]
        mean = frames.mean(axis=1)
        return mean + _CENTRE_SHARE * (frames[:, _CENTRE] - mean) if self._favours_centre else mean

    def _choose(self) -> None:
        channels = np.array(self._block.T, np.float64, order="C")
        # Variances, since the offsets of two silent channels may be opposed.
        energy = np.vstack([channels, channels.sum(axis=0)]).var(axis=1)
        self._energies = np.vstack([self._energies[1 - _HISTORY_BLOCKS :], energy])
        self._favours_centre = len(channels) in _SURROUND_CHANNELS and self._centre_has_the_speech()
        recent = self._energies[-_CANCELLING_BLOCKS:].mean(axis=0)
        apart, together = recent[:-1].sum(), recent[-1]
        if self._favours_centre or together > _NO_LONGER_CANCELLING * apart:
            self._lone_channel = None
        elif self._lone_channel is None and apart > _FAINTEST_ENERGY and together < _CANCELLING * apart:
            self._lone_channel = int(recent[:-1].argmax())

    def _centre_has_the_speech(self) -> bool:
        """Not if it is unused, as for stereo in a 5.1 track, nor once another channel's talker begins."""
        centre = self._energies[:, _CENTRE]
        others = np.delete(self._energies[:, :-1], _CENTRE, axis=1).max(axis=1)
        sounding = centre > max(_UNUSED_CENTRE * others.max(), _ABOVE_HISS * centre.min())
        if not sounding[-_BREATH_BLOCKS:].any() and sounding.sum() < _HOLDING_BLOCKS:
            return False
        return bool(
            others[-_BREATH_BLOCKS:].mean() <= _NEW_SOUND * np.average(others, weights=centre * sounding)
        )
