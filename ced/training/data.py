"""A run's recordings, split by speaker into those to learn from and those to validate on."""

import warnings
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ced.audio.io.files import AudioReader
from ced.data.corpora import Clip, load_corpus
from ced.errors import AudioError, SettingsError
from ced.text.languages import resolve_language
from ced.training.config import TrainingConfig, TrainingError
from ced.training.examples import Recording

_HELD_OUT_PERCENT = 4


@dataclass(frozen=True)
class Data:
    speech: list[Recording]
    noise: list[Recording]
    validation: dict[str, list[Recording]]  # by the name under which its losses are logged


def load_data(config: TrainingConfig, languages: Sequence[str]) -> Data:
    dev = _recordings(config.dev, languages)
    dev_speakers = {recording.speaker for recording in dev} - {None}
    speech = _recordings(config.data, languages)
    speech = [recording for recording in speech if recording.speaker not in dev_speakers] or speech
    if not speech:
        raise TrainingError(f"no usable audio in {', '.join(config.data)}")
    held_out = [recording for recording in speech if _is_held_out(recording)]
    kept = [recording for recording in speech if not _is_held_out(recording)]
    validation = {"dev": dev, "held_out": held_out if kept else []}
    validation = {name: recordings for name, recordings in validation.items() if recordings}
    return Data(kept or speech, _recordings(config.noise, languages), validation)


def _is_held_out(recording: Recording) -> bool:
    return zlib.crc32((recording.speaker or recording.path.name).encode()) % 100 < _HELD_OUT_PERCENT


def _recordings(sources: Iterable[str], languages: Sequence[str]) -> list[Recording]:
    recordings = []
    for source in sources:
        for clip in load_corpus(source).clips:
            try:
                language = resolve_language(clip.language, languages)
                recordings.append(
                    Recording(clip.audio, _seconds(clip), language, clip.speaker, clip.offset or 0.0)
                )
            except (AudioError, SettingsError) as error:
                warnings.warn(f"left out {clip.audio}: {error}", stacklevel=2)
    return recordings


def _seconds(clip: Clip) -> float:
    if clip.duration and clip.audio.is_file():
        return clip.duration
    with AudioReader(clip.audio) as reader:
        return reader.duration or sum(map(len, reader)) / reader.sample_rate
