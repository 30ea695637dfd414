"""Mixing several channels down to one without losing the speech.

The plain mean fails in two cases. Stereo channels of opposite polarity cancel each other. And in a film's
surround sound, the music in the other channels can bury the speech in the centre.
"""

from collections import deque
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ced.audio.resample import Resampler
from ced.audio.units import Samples
from ced.audio.vad import VAD_SAMPLES, VoiceDetector
from ced.errors import AudioError

MAX_CHANNELS = 64

_BLOCKS_PER_SECOND = 50
# Thresholds on the energy of the channels' sum divided by the sum of their energies. That ratio is 1 for
# unrelated channels, and 0 for channels of opposite polarity.
_CANCELLING, _NO_LONGER_CANCELLING = 0.1, 0.6
_FAINTEST_ENERGY = 1e-8  # -80 dB: below this is dither
# Audio with this many channels is taken to be surround sound, since raw samples and many files name no
# layout. Every layout from 5.0 to 7.1 starts with left, right and centre.
SURROUND_CHANNELS = range(5, 9)
_CENTRE = 2
_LOOK_AHEAD_BLOCKS = 25  # the voice detector and the gain need half a second to react

_SPEECH = 0.8  # the least probability that counts as speech. Music often exceeds the usual 0.5
_LOWEST_GAIN = 0.01
_TRAILING_WINDOWS = 8  # the detector's probability drops before a word has faded out
# Every 32 ms, the gain of the other channels is multiplied by one of these. The key says whether there is
# speech in (the centre, the other channels).
_GAIN_STEPS = {
    (True, False): 0.4,
    (False, True): 4.0,
    # The gain recovers in 1 s. A second talker lasts that long, but a false alarm on music does not.
    (True, True): 1.15,
    (False, False): 1.02,  # it recovers in 7 s, so that music does not bury the word after a pause
}


class SeparateChannels:
    """Used instead of a `Downmix` to keep each channel. Channels that the audio lacks are silent."""

    def __init__(self, channels: int) -> None:
        self._channels = channels

    def mix(self, frames: NDArray[np.float32]) -> Samples:
        if (found := frames.shape[1]) > self._channels:
            raise AudioError(
                f"the audio has {found} channels, but {self._channels} were expected: set channels"
            )
        return np.pad(frames, ((0, 0), (0, self._channels - found)))


def mixer(sample_rate: int, separate_channels: int | None) -> "Downmix | SeparateChannels":
    """`separate_channels` is the number of channels if they are to stay unmixed, and otherwise None."""
    return SeparateChannels(separate_channels) if separate_channels else Downmix(sample_rate)


class Downmix:
    """The mean of the channels, except while that would bury the speech.

    If the channels cancel each other, only the loudest is used. If only the centre of surround sound has
    speech, the other channels are turned down. The choice for each 20 ms depends only on earlier audio, so it
    adds no delay and does not depend on the sizes of the blocks.
    """

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._start(channels=1)

    def _start(self, channels: int) -> None:
        self._block = np.zeros((max(self._sample_rate // _BLOCKS_PER_SECOND, 1), channels), np.float32)
        self._filled = 0
        # A row for each block of the last second. The columns are each channel, and then their sum.
        self._energies = np.zeros((0, channels + 1))
        self._only_channel: int | None = None  # set while the channels cancel each other
        self._rest_gain = 1.0  # "the rest" is every channel but the centre
        if channels in SURROUND_CHANNELS:
            self._ducking = Ducking(self._sample_rate)

    def mix(self, frames: NDArray[np.float32]) -> Samples:
        """Takes the next [samples, channels], and returns them as mono."""
        if frames.shape[1] == 1:
            return frames[:, 0]
        if frames.shape[1] != self._block.shape[1] and len(frames):
            self._start(frames.shape[1])
        mono, start = np.empty(len(frames), np.float32), 0
        while start < len(frames):
            count = min(len(frames) - start, len(self._block) - self._filled)
            piece = self._block[self._filled : self._filled + count]
            piece[:] = frames[start : start + count]
            mono[start : start + count] = self._mixed(piece)
            start, self._filled = start + count, (self._filled + count) % len(self._block)
            if not self._filled:
                self._choose_mix()
        return mono

    def _mixed(self, frames: NDArray[np.float32]) -> Samples:
        if self._rest_gain < 1:
            return _ducked(frames, self._rest_gain)
        return frames.mean(axis=1) if self._only_channel is None else frames[:, self._only_channel]

    def _choose_mix(self) -> None:
        channels = np.array(self._block.T, np.float64, order="C")
        # Variance ignores DC offsets, which could make two silent channels seem to cancel.
        energy = np.vstack([channels, channels.sum(axis=0)]).var(axis=1)
        self._energies = np.vstack([self._energies[1 - _BLOCKS_PER_SECOND :], energy])
        recent = self._energies.mean(axis=0)
        sum_of_energies, energy_of_sum = recent[:-1].sum(), recent[-1]
        are_cancelling = sum_of_energies > _FAINTEST_ENERGY and energy_of_sum < _CANCELLING * sum_of_energies
        if energy_of_sum > _NO_LONGER_CANCELLING * sum_of_energies:
            self._only_channel = None
        elif self._only_channel is None and are_cancelling:
            self._only_channel = int(recent[:-1].argmax())
        if len(channels) in SURROUND_CHANNELS:
            only = self._only_channel
            rest = np.delete(channels, _CENTRE, axis=0).mean(axis=0) if only is None else channels[only]
            self._rest_gain = self._ducking.next_gain(channels[_CENTRE], rest)


def _ducked(frames: NDArray[np.float32], rest_gain: float) -> Samples:
    centre = frames[:, _CENTRE] / frames.shape[1]  # as loud as it is in the mean, so its level never jumps
    return centre + np.float32(rest_gain) * (frames.mean(axis=1) - centre)


@dataclass
class _HeldBlock:
    frames: NDArray[np.float32]
    mono: Samples
    rest_gain: float
    rest_speaks: bool


class LookAheadDownmix(Downmix):
    """A downmix for finished recordings. It looks ahead, so music is turned down before a word starts.

    Surround sound is therefore delayed: `mix` may return fewer samples than it takes, and `drain` returns the
    rest.
    """

    def _start(self, channels: int) -> None:
        super()._start(channels)
        self._held: deque[_HeldBlock] = deque()

    def mix(self, frames: NDArray[np.float32]) -> Samples:
        """If the number of channels is about to change, call `drain` first."""
        mono = super().mix(frames)
        return self._release(_LOOK_AHEAD_BLOCKS) if frames.shape[1] in SURROUND_CHANNELS else mono

    def drain(self) -> Samples:
        if self._block.shape[1] not in SURROUND_CHANNELS:
            return np.zeros(0, np.float32)
        unfinished, self._filled = self._block[: self._filled], 0
        return np.concatenate([self._release(0), self._mixed(unfinished)])

    def _release(self, kept: int) -> Samples:
        blocks = [self._held.popleft().mono for _ in range(len(self._held) - kept)]
        return np.concatenate([np.zeros(0, np.float32), *blocks])

    def _choose_mix(self) -> None:
        if self._block.shape[1] not in SURROUND_CHANNELS:
            super()._choose_mix()
            return
        frames = self._block.copy()
        self._held.append(_HeldBlock(frames, self._mixed(frames), self._rest_gain, self._ducking.rest_speaks))
        super()._choose_mix()
        # If the gain has just fallen, apply it to the held blocks too.
        for block in islice(reversed(self._held), _LOOK_AHEAD_BLOCKS):
            if block.rest_speaks:  # do not turn down the end of a word in another channel
                break
            if self._rest_gain < block.rest_gain:
                block.mono, block.rest_gain = _ducked(block.frames, self._rest_gain), self._rest_gain


class Ducking:
    """Turns down the other channels of surround sound while only the centre has speech."""

    def __init__(self, sample_rate: int) -> None:
        self._resamplers = Resampler(sample_rate), Resampler(sample_rate)
        self._detectors = VoiceDetector(), VoiceDetector()
        self._pending = np.zeros((2, 0), np.float32)
        self._gain = 1.0
        self._windows_since_rest_spoke = _TRAILING_WINDOWS

    @property
    def rest_speaks(self) -> bool:
        return self._windows_since_rest_spoke < _TRAILING_WINDOWS

    def next_gain(self, centre: NDArray[np.float64], rest: NDArray[np.float64]) -> float:
        """Returns the gain of the other channels after this block. It stays 1 until the centre has speech."""
        # A file's floats are not checked or scaled yet, and a NaN would stay in the detector's state.
        parts = np.nan_to_num([centre, rest])
        parts = (parts / np.abs(parts).max(axis=1, keepdims=True, initial=1)).astype(np.float32)
        resampled = list(map(Resampler.push, self._resamplers, parts))
        self._pending = np.hstack([self._pending, resampled])
        while self._pending.shape[1] >= VAD_SAMPLES:
            windows, self._pending = np.hsplit(self._pending, [VAD_SAMPLES])
            [in_centre], [in_rest] = map(VoiceDetector.probabilities, self._detectors, windows)
            self._windows_since_rest_spoke = 0 if in_rest > _SPEECH else self._windows_since_rest_spoke + 1
            step = _GAIN_STEPS[in_centre > _SPEECH, in_rest > _SPEECH]
            self._gain = min(max(self._gain * step, _LOWEST_GAIN), 1.0)
        return self._gain
