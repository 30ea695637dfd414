"""The recent past of a stream at 16 kHz, with the voice detector's verdict on it."""

from itertools import compress
from statistics import median

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAME_SAMPLES, WINDOW_SAMPLES, Samples
from ced.audio.vad import VAD_SAMPLES, VoiceDetector

_SPEECH_BEGINS = 0.5
_SPEECH_ENDS = 0.3
_CERTAIN_WINDOWS = 3
_CLEAR_VOICE = 0.95
_CLEAR_WINDOWS = 2


class AudioBuffer:
    """Positions count samples from the start of the stream."""

    def __init__(self) -> None:
        self._samples = np.empty(WINDOW_SAMPLES, np.float32)
        self._voiced: list[bool] = []  # for each whole detector window from `_start` on
        self._probabilities: list[float] = []
        self._detector = VoiceDetector()
        self._start = 0
        self.end = 0
        self.speaking = False
        self.speech_end = 0  # of the last voiced window

    @property
    def judged(self) -> int:
        return self._start + len(self._voiced) * VAD_SAMPLES

    @property
    def is_clearly_speech(self) -> bool:
        """Of the last windows. Half of all noises pass for `speaking`, and fewer than a tenth for this."""
        last = self._probabilities[-_CLEAR_WINDOWS:]
        return len(last) == _CLEAR_WINDOWS and min(last) >= _CLEAR_VOICE

    def append(self, samples: Samples) -> None:
        self._samples[self.end - self._start :][: len(samples)] = samples
        self.end += len(samples)
        if not (whole := (self.end - self.judged) // VAD_SAMPLES * VAD_SAMPLES):
            return
        for probability in self._detector.probabilities(self.since(self.judged)[:whole]):
            self.speaking = probability >= (_SPEECH_ENDS if self.speaking else _SPEECH_BEGINS)
            self._voiced.append(self.speaking)
            self._probabilities.append(probability)
            if self.speaking:
                self.speech_end = self.judged

    def since(self, position: int) -> Samples:
        return self._samples[position - self._start : self.end - self._start]

    def voiced_frames(self, origin: int, frames: int) -> NDArray[np.bool_]:
        """Frames that the detector has yet to judge count as silent."""
        windows = (origin - self._start + np.arange(frames) * FRAME_SAMPLES) // VAD_SAMPLES
        return np.array([*self._voiced, False])[windows.clip(max=len(self._voiced))]

    def certainty(self, origin: int) -> float:
        """The probability of speech that the detector reached for at least 0.1 s since `origin`."""
        highest = sorted(self._probabilities[(origin - self._start) // VAD_SAMPLES :])[-_CERTAIN_WINDOWS:]
        return highest[0] if len(highest) == _CERTAIN_WINDOWS else 0.0

    def steadiness(self, origin: int) -> float:
        """The voice's median probability since `origin`. A word holds it high, and a noise only peaks."""
        first = (origin - self._start) // VAD_SAMPLES
        return median(list(compress(self._probabilities[first:], self._voiced[first:])) or [0.0])

    def forget_before(self, position: int) -> None:
        windows = (min(position, self.judged) - self._start) // VAD_SAMPLES
        if windows > 0:
            kept = self.since(self._start + windows * VAD_SAMPLES)
            self._samples[: len(kept)] = kept
            self._start += windows * VAD_SAMPLES
            del self._voiced[:windows], self._probabilities[:windows]
