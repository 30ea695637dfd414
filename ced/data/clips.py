"""A clip, which is a recording with its transcript and other labels, and a corpus of clips."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soxr

from ced.audio.files import AudioReader
from ced.audio.units import Samples
from ced.errors import AudioError, CedError


class CorpusError(CedError, ValueError):
    """A corpus, or a file of saved events, that cannot be read."""


class TimedWord(NamedTuple):
    text: str
    start: float
    end: float


@dataclass(frozen=True)
class Clip:
    """`text` is None without a transcript, and empty where nothing is said.

    With an `offset`, the clip is the `duration` seconds of the file that start there. Word times count from
    the start of the clip.
    """

    id: str
    audio: Path
    text: str | None = None
    language: str | None = None
    speaker: str | None = None
    duration: float | None = None
    offset: float | None = None
    words: tuple[TimedWord, ...] = ()
    keyterms: tuple[str, ...] = ()  # for contextual biasing. They need not be in the text
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False)  # its manifest's other fields

    def read(self, sample_rate: int | None = None) -> tuple[Samples, int]:
        """The samples and their rate, which is the file's own unless one is given."""
        blocks = [np.zeros(0, dtype=np.float32)]
        with AudioReader(self.audio) as reader:
            rate = reader.sample_rate
            first = round((self.offset or 0) * rate)
            wanted = round(self.duration * rate) if self.offset is not None and self.duration else None
            position = 0
            for block in reader:
                if position + len(block) > first:
                    blocks.append(block[max(first - position, 0) :])
                position += len(block)
                if wanted is not None and position >= first + wanted:
                    break
        samples = np.concatenate(blocks)[:wanted]
        if not len(samples):
            raise AudioError(f"{self.audio}: no audio after {self.offset or 0:g} s")
        if sample_rate in (None, rate):
            return samples, rate
        return soxr.resample(samples, rate, sample_rate), sample_rate or rate


@dataclass(frozen=True)
class Corpus:
    name: str
    clips: tuple[Clip, ...]

    @property
    def has_text(self) -> bool:
        return any(clip.text for clip in self.clips)

    def sample(self, limit: int | None) -> "Corpus":
        """At most `limit` evenly spaced clips. The first few of a corpus often have only one speaker."""
        total = len(self.clips)
        count = min(limit or total, total)
        return Corpus(self.name, tuple(self.clips[index * total // count] for index in range(count)))
