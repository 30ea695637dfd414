"""Whisper's fixed rates and sizes, and the limits on the audio that ced accepts."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    Samples = np.typing.NDArray[np.float32]  # mono, nominally within [-1, 1]
else:  # `ced --help` reads these limits, and should not wait for NumPy
    Samples = Any

SAMPLE_RATE = 16_000
FFT_SAMPLES = 400
HOP_SAMPLES = 160  # one log-mel column, 10 ms
FRAME_SAMPLES = 2 * HOP_SAMPLES  # one encoder frame, since the second convolution has a stride of 2
FRAMES_PER_SECOND = SAMPLE_RATE // FRAME_SAMPLES
FRAME_MS = 1000 // FRAMES_PER_SECOND
WINDOW_SECONDS = 30
WINDOW_FRAMES = WINDOW_SECONDS * FRAMES_PER_SECOND
WINDOW_SAMPLES = WINDOW_SECONDS * SAMPLE_RATE

MIN_SAMPLE_RATE = 4_000
MAX_SAMPLE_RATE = 384_000
MAX_STREAM_CHANNELS = 8
