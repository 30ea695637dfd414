"""A run's recordings, split by speaker into those to learn from and those to validate on."""

import hashlib
import io
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ced.audio.files import AudioReader
from ced.audio.units import SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.data.corpora import load_corpus
from ced.errors import AudioError, SettingsError
from ced.support.storage import write_atomically
from ced.text.languages import resolve_language
from ced.training.config import TrainingConfig, TrainingError

MAX_READ_SECONDS = 30.0
_HELD_OUT_PERCENT = 4


@dataclass(frozen=True)
class Recording:
    """A clip to train on. Its audio is read only when an example needs it."""

    path: Path
    seconds: float
    language: str | None = None
    speaker: str | None = None
    offset: float = 0.0
    word_ends: tuple[float, ...] = ()  # in seconds
    cache: Path | None = None  # a folder for decoded audio

    def read(self, random: np.random.Generator) -> Samples:
        """The recording, or a random stretch of a long one. A broken file gives a warning and silence."""
        start = random.uniform(0, max(self.seconds - MAX_READ_SECONDS, 0))
        try:
            if self.cache and (whole := self._cached(self.cache)) is not None:
                stretch = whole[int(start * SAMPLE_RATE) :][: int(MAX_READ_SECONDS * SAMPLE_RATE)]
                samples = stretch.astype(np.float32)
            else:
                samples = self._decode(start, min(self.seconds, MAX_READ_SECONDS))
        except AudioError as error:
            warnings.warn(f"skipped: {error}", stacklevel=2)
            samples = np.zeros(0, np.float32)
        return np.pad(samples, (0, max(SAMPLE_RATE // 2 - len(samples), 0)))

    def _decode(self, start: float, seconds: float) -> Samples:
        return Clip("", self.path, offset=self.offset + start, duration=seconds).read(SAMPLE_RATE)[0]

    def _cached(self, cache: Path) -> NDArray[np.float16] | None:
        """The whole recording, which is added to the cache if it is not there yet.

        Returns None for a damaged file, so that the caller can still decode its good parts.
        """
        modified = self.path.exists() and self.path.stat().st_mtime_ns
        identity = repr((str(self.path.absolute()), modified, self.offset, self.seconds))
        path = cache / f"{hashlib.sha256(identity.encode()).hexdigest()}.npy"
        with suppress(FileNotFoundError, ValueError, EOFError):
            return np.load(path, mmap_mode="r")
        try:
            samples = self._decode(0, self.seconds).astype(np.float16)
        except AudioError:
            return None
        np.save(content := io.BytesIO(), samples)
        write_atomically({path: content.getvalue()})
        return samples


@dataclass(frozen=True)
class Data:
    speech: list[Recording]
    noise: list[Recording]
    validation: dict[str, list[Recording]]  # by the name under which its losses are logged


def load_data(config: TrainingConfig, languages: Sequence[str]) -> Data:
    dev = _recordings(config.dev, languages, config.audio_cache)
    dev_speakers = {recording.speaker for recording in dev} - {None}
    speech = _recordings(config.data, languages, config.audio_cache)
    if not speech:
        raise TrainingError(f"no usable audio in {', '.join(config.data)}")
    if others := [recording for recording in speech if recording.speaker not in dev_speakers]:
        speech = others
    else:
        warnings.warn(
            "every speaker is also in --dev, so they are trained on, and its figures flatter the adapter",
            stacklevel=2,
        )
    held_out = [recording for recording in speech if is_held_out(recording.speaker, recording.path)]
    kept = [recording for recording in speech if not is_held_out(recording.speaker, recording.path)]
    validation = {"dev": dev, "held_out": held_out if kept else []}
    validation = {name: recordings for name, recordings in validation.items() if recordings}
    return Data(kept or speech, _recordings(config.noise, languages, config.audio_cache), validation)


def is_held_out(speaker: str | None, path: Path) -> bool:
    """Whether a speaker is kept for validation. A hash decides, so every run makes the same choice."""
    return zlib.crc32((speaker or path.name).encode()) % 100 < _HELD_OUT_PERCENT


def _recordings(sources: Iterable[str], languages: Sequence[str], cache: Path | None) -> list[Recording]:
    recordings, left_out = [], defaultdict(list)
    for source in sources:
        for clip in load_corpus(source).clips:
            try:
                language, seconds = resolve_language(clip.language, languages), _seconds(clip)
            except (AudioError, SettingsError) as error:
                left_out[str(error)].append(clip.audio)
                continue
            if language and "," in language:  # a list means that it is unknown, so the teacher detects it
                language = None
            offset, ends = clip.offset or 0.0, tuple(word.end for word in clip.words)
            recordings.append(Recording(clip.audio, seconds, language, clip.speaker, offset, ends, cache))
    for cause, (first, *others) in left_out.items():
        more = f" and {len(others)} more" if others else ""
        warnings.warn(f"left out {first}{more}: {cause}", stacklevel=2)
    return recordings


def _seconds(clip: Clip) -> float:
    if clip.duration and clip.audio.is_file():
        return clip.duration
    with AudioReader(clip.audio) as reader:
        return reader.duration or sum(map(len, reader)) / reader.sample_rate
