"""How far to turn down the rest of surround sound while only its centre speaks."""

import numpy as np
from numpy.typing import NDArray

from ced.audio.resample import Resampler
from ced.audio.vad import VAD_SAMPLES, VoiceDetector

_SPEECH = 0.8  # music often passes 0.5
_LOWEST_GAIN = 0.01
_TRAILING_WINDOWS = 8  # the detector lets go of a word before its faint end
# What each 32 ms multiplies the gain by, according to whether (the centre, the rest) speaks.
_GAIN_STEPS = {
    (True, False): 0.4,
    (False, True): 4.0,
    (True, True): 1.15,  # a second to the mean: two talkers last that long, and music taken for one does not
    (False, False): 1.02,  # 7 s, so that music does not bury the first word after a pause
}


class Ducking:
    def __init__(self, sample_rate: int) -> None:
        self._resamplers = Resampler(sample_rate), Resampler(sample_rate)
        self._detectors = VoiceDetector(), VoiceDetector()
        self._unheard = np.zeros((2, 0), np.float32)
        self._gain = 1.0
        self._windows_since_rest_spoke = _TRAILING_WINDOWS

    @property
    def rest_speaks(self) -> bool:
        return self._windows_since_rest_spoke < _TRAILING_WINDOWS

    def next_gain(self, centre: NDArray[np.float64], rest: NDArray[np.float64]) -> float:
        """The gain of the rest after this block. It is 1 until the centre speaks."""
        # Stored floats come before they are checked or scaled, and a NaN would stay in the detector's state.
        parts = np.nan_to_num([centre, rest])
        parts = (parts / np.abs(parts).max(axis=1, keepdims=True, initial=1)).astype(np.float32)
        resampled = list(map(Resampler.push, self._resamplers, parts))
        self._unheard = np.hstack([self._unheard, resampled])
        while self._unheard.shape[1] >= VAD_SAMPLES:
            windows, self._unheard = np.hsplit(self._unheard, [VAD_SAMPLES])
            [in_centre], [in_rest] = map(VoiceDetector.probabilities, self._detectors, windows)
            self._windows_since_rest_spoke = 0 if in_rest > _SPEECH else self._windows_since_rest_spoke + 1
            step = _GAIN_STEPS[in_centre > _SPEECH, in_rest > _SPEECH]
            self._gain = min(max(self._gain * step, _LOWEST_GAIN), 1.0)
        return self._gain
