"""The audio that a benchmark plays: some recordings, end to end and round again."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ced.audio.io.files import read_audio
from ced.audio.units import SAMPLE_RATE, Samples
from ced.errors import AudioError
from ced.support.resources import samples_dir

BLOCK_SECONDS = 0.04
BLOCK_SAMPLES = round(BLOCK_SECONDS * SAMPLE_RATE)


class Speech:
    def __init__(self, files: Sequence[Path]) -> None:
        self.files = list(files) or [samples_dir() / "demo.wav"]
        self._samples = np.concatenate([read_audio(file) for file in self.files])
        if not len(self._samples):
            raise AudioError("the recordings hold no audio")
        self.seconds = len(self._samples) / SAMPLE_RATE

    def blocks(self, seconds: float, start_share: float = 0.0) -> Iterator[Samples]:
        """`seconds` of audio in a microphone's blocks, from `start_share` of the way through."""
        first = round(start_share * len(self._samples))
        for start in range(first, first + round(seconds * SAMPLE_RATE), BLOCK_SAMPLES):
            yield self._samples.take(np.arange(start, start + BLOCK_SAMPLES), mode="wrap")
