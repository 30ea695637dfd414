"""Packing the speech of a finished recording into windows, each of which Whisper decodes whole.

Silence is left out, except for a margin around the speech. A window that grows too long is cut at a pause.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAME_SAMPLES, FRAMES_PER_SECOND, Samples
from ced.audio.vad import VAD_SAMPLES, VoiceDetector, is_speaking

MARGIN_FRAMES = 16  # the silence that is kept on each side of speech
LONGEST_FRAMES = 18 * FRAMES_PER_SECOND  # in a longer window Whisper skips more, and attention costs more
_CLOSING_FRAMES = 30 * FRAMES_PER_SECOND  # this much silence closes a window
_BLOCK_SAMPLES = 30 * VAD_SAMPLES  # a whole number of both the detector's windows and frames


@dataclass(frozen=True)
class Speech:
    """Frames of a recording, in order but not always adjacent."""

    samples: Samples  # [frames, FRAME_SAMPLES]
    probabilities: NDArray[np.float32]  # of speech, from the voice detector
    voiced: NDArray[np.bool_]
    origins: NDArray[np.int64]  # each frame's number in the recording

    @classmethod
    def empty(cls) -> "Speech":
        none = np.zeros(0, np.float32)
        return cls(none.reshape(0, FRAME_SAMPLES), none, none.astype(bool), none.astype(np.int64))

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, frames: slice | NDArray[np.bool_]) -> "Speech":
        return Speech(*(getattr(self, each.name)[frames] for each in fields(self)))

    def __add__(self, later: "Speech") -> "Speech":
        names = (each.name for each in fields(self))
        return Speech(*(np.concatenate([getattr(self, name), getattr(later, name)]) for name in names))


class WindowPacker:
    """Cuts a recording into windows. It works in fixed blocks, so the input's block sizes do not matter."""

    def __init__(self, threshold: float) -> None:
        self._detector, self._threshold, self._is_speaking = VoiceDetector(), threshold, False
        self._pending = np.zeros(0, np.float32)
        self._frames_seen = 0
        self._recent_silence = Speech.empty()  # it becomes a margin if speech follows
        self._window = Speech.empty()
        self._last_voice = -MARGIN_FRAMES - 1

    @property
    def open_frame(self) -> int:
        """The earliest frame that any later window can contain."""
        if len(self._window):
            return int(self._window.origins[0])
        return self._frames_seen - len(self._recent_silence)

    def take(self, samples: Samples) -> list[Speech]:
        """Takes audio at 16 kHz, and returns the windows that it completes."""
        audio = np.append(self._pending, samples)
        *blocks, self._pending = np.split(audio, range(_BLOCK_SAMPLES, len(audio) + 1, _BLOCK_SAMPLES))
        return [window for block in blocks for window in self._take_block(block)]

    def finish(self) -> list[Speech]:
        """Returns the remaining windows. Silence is added first, so that the last word has its margin."""
        padding = MARGIN_FRAMES * FRAME_SAMPLES
        padding += -(len(self._pending) + padding) % _BLOCK_SAMPLES
        return self.take(np.zeros(padding, np.float32)) + self._cut(len(self._window))

    def _take_block(self, samples: Samples) -> list[Speech]:
        speech = self._recent_silence + self._detect_voice(samples)
        voice = np.append(self._last_voice, speech.origins[speech.voiced])
        self._last_voice = int(voice[-1])
        is_kept = np.abs(speech.origins[:, None] - voice).min(axis=1) <= MARGIN_FRAMES
        self._recent_silence = speech[~is_kept & (speech.origins >= self._frames_seen - MARGIN_FRAMES)]
        if is_kept.any():
            self._window += speech[is_kept]
        if len(self._window) > LONGEST_FRAMES:
            return self._cut(_best_cut(self._window[:LONGEST_FRAMES]))
        if self._frames_seen - self._last_voice > _CLOSING_FRAMES:
            return self._cut(len(self._window))
        return []

    def _detect_voice(self, samples: Samples) -> Speech:
        probabilities, voiced = self._detector.probabilities(samples), []
        for probability in probabilities:
            self._is_speaking = is_speaking(probability, self._is_speaking, self._threshold)
            voiced.append(self._is_speaking)
        frames = np.arange(len(samples) // FRAME_SAMPLES)
        vad_windows, origins = frames * FRAME_SAMPLES // VAD_SAMPLES, frames + self._frames_seen
        self._frames_seen += len(frames)
        return Speech(
            samples.reshape(-1, FRAME_SAMPLES),
            np.array(probabilities, np.float32)[vad_windows],
            np.array(voiced)[vad_windows],
            origins,
        )

    def _cut(self, frames: int) -> list[Speech]:
        window, self._window = self._window[:frames], self._window[frames:]
        return [window] if window.voiced.any() else []


def _best_cut(window: Speech) -> int:
    """Returns the frame in the window's second half that has the least speech around it.

    That is the middle of a long pause if there is one. Loudness breaks ties within speech, and a small bonus
    favours later cuts.
    """
    half, kernel = len(window) // 2, np.bartlett(2 * MARGIN_FRAMES + 1)
    level = window.samples.std(axis=1)
    voice = window.probabilities + 0.1 * level / (level.max() + 1e-9)
    nearby = np.convolve(np.pad(voice, MARGIN_FRAMES, constant_values=1), kernel / kernel.sum(), "valid")
    return half + int((nearby[half:] + np.linspace(0.05, 0, len(window) - half)).argmin())
