"""The audio that a benchmark plays: some recordings, joined and looped."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ced.audio.files import read_audio
from ced.audio.units import SAMPLE_RATE, Samples
from ced.audio.wire import to_s16le
from ced.errors import AudioError
from ced.support.environment import samples_dir

BLOCK_SECONDS = 0.02
BLOCK_SAMPLES = round(BLOCK_SECONDS * SAMPLE_RATE)


class Speech:
    def __init__(self, files: Sequence[Path]) -> None:
        self.files = list(files) or [samples_dir() / "demo.wav"]
        self._samples = np.concatenate([read_audio(file) for file in self.files])
        if not len(self._samples):
            raise AudioError("the recordings hold no audio")
        self._length = len(self._samples)
        self.seconds = self._length / SAMPLE_RATE
        self._samples = np.resize(self._samples, self._length + BLOCK_SAMPLES)  # so a block can wrap around
        self._pcm = to_s16le(self._samples)

    def blocks(self, seconds: float, start_share: float = 0.0) -> Iterator[Samples]:
        """Yields `seconds` of audio in 20 ms blocks. `start_share`, from 0 to 1, is where they start."""
        return (self._samples[start : start + BLOCK_SAMPLES] for start in self._starts(seconds, start_share))

    def messages(self, seconds: float, start_share: float) -> Iterator[bytes]:
        """The same blocks as 16-bit PCM, for a socket."""
        return (self._pcm[2 * at : 2 * (at + BLOCK_SAMPLES)] for at in self._starts(seconds, start_share))

    def _starts(self, seconds: float, start_share: float) -> Iterator[int]:
        first = round(start_share * self._length)
        return (at % self._length for at in range(first, first + round(seconds * SAMPLE_RATE), BLOCK_SAMPLES))
