"""Voice activity detection with Silero VAD."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ced.audio.units import SAMPLE_RATE, Samples

VAD_SAMPLES = 512  # Silero gives one probability for each window of 32 ms
_HYSTERESIS = 0.6  # speech ends below this fraction of the threshold at which it starts
_CONTEXT_SAMPLES = 64  # Silero also reads this much of the window before
_INITIAL_STATE = dict.fromkeys("hc", np.zeros((1, 1, 128), np.float32))
# Silero misses faint speech, so its input is amplified towards a usual peak level.
_TARGET_PEAK = 0.25
_MAX_GAIN = 30.0
_PEAK_DECAY = 10 ** (-3 / 20 * VAD_SAMPLES / SAMPLE_RATE)  # 3 dB a second
# Silero is recurrent, and over minutes its state drifts until it misses short words. So the state is reset in
# each pause, after `_RESET_WINDOWS` windows with a probability below `_QUIET`.
_QUIET = 0.3
_RESET_WINDOWS = 20
# Silero's probability also fades when a word is repeated. So if speech has reached `_CLEAR` since the last
# pause, a burst that peaks below `_FADED` resets the state too.
_CLEAR, _FADED = 0.95, 0.85


def is_speaking(probability: float, was_speaking: bool, threshold: float) -> bool:
    return probability >= threshold * (_HYSTERESIS if was_speaking else 1)


class VoiceDetector:
    def __init__(self) -> None:
        self._state = _INITIAL_STATE
        self._context = np.zeros(_CONTEXT_SAMPLES, np.float32)
        self._peak = 0.0
        self._quiet_windows = 0
        self._burst_peak = 0.0  # the highest probability since the last quiet window
        self._follows_speech = False

    def probabilities(self, samples: Samples) -> list[float]:
        """Returns the probability of speech in each window. `samples` must be a whole number of windows."""
        windows = samples.reshape(-1, VAD_SAMPLES)
        inputs = np.empty((len(windows), _CONTEXT_SAMPLES + VAD_SAMPLES), np.float32)
        inputs[0, :_CONTEXT_SAMPLES] = self._context
        inputs[1:, :_CONTEXT_SAMPLES] = windows[:-1, -_CONTEXT_SAMPLES:]
        inputs[:, _CONTEXT_SAMPLES:] = windows
        self._context = samples[-_CONTEXT_SAMPLES:].copy()
        for row, peak in zip(inputs, np.abs(windows).max(axis=1).tolist(), strict=True):
            self._peak = max(peak, self._peak * _PEAK_DECAY, _TARGET_PEAK / _MAX_GAIN)
            row *= np.float32(max(_TARGET_PEAK / self._peak, 1))
        # Many windows at once are cheaper, but the work after a reset is wasted. So each run stops where a
        # pause could next cause a reset.
        found: list[float] = []
        while len(found) < len(inputs):
            until_reset = max(_RESET_WINDOWS - self._quiet_windows, 0) or _RESET_WINDOWS
            found += self._run(inputs[len(found) :][:until_reset])
        return found

    def _run(self, inputs: Samples) -> list[float]:
        """Returns the probabilities up to the first reset. The caller runs the later windows again."""
        output, hidden, cell = _session().run(None, {"input": inputs, **self._state})
        self._state = {"h": hidden, "c": cell}
        for count, probability in enumerate(found := output.tolist(), 1):
            if self._should_reset(probability):
                self._state = _INITIAL_STATE
                return found[:count]
        return found

    def _should_reset(self, probability: float) -> bool:
        if probability >= _QUIET:
            self._quiet_windows, self._burst_peak = 0, max(self._burst_peak, probability)
            self._follows_speech |= probability >= _CLEAR
            return False
        has_faded = self._follows_speech and 0 < self._burst_peak < _FADED
        self._quiet_windows, self._burst_peak = self._quiet_windows + 1, 0.0
        self._follows_speech &= self._quiet_windows < _RESET_WINDOWS
        return has_faded or self._quiet_windows == _RESET_WINDOWS


@cache
def _session() -> Any:
    import onnxruntime  # imported late, since the client reads audio but seldom needs the detector

    path = Path(__file__).with_name("silero") / "silero_vad_16k_sequence.onnx"  # hatch_build.py puts it there
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
