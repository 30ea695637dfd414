"""The offline baseline's transcript, told in the same events as a stream's."""

from collections.abc import Iterable, Iterator
from numbers import Integral

import numpy as np
import soxr

from ced.audio.units import FRAMES_PER_SECOND, SAMPLE_RATE, Samples
from ced.decoding.offline.longform import LongForm
from ced.decoding.offline.phrases import Phrase
from ced.engine.protocol import Engine
from ced.errors import SettingsError
from ced.events import MAX_DONE_CHARACTERS, Commit, Done, Event, Segment, SegmentReason, Word
from ced.settings import StreamSettings
from ced.support.faults import UntilFault
from ced.text.scripts import spaced_after
from ced.text.tokenizer import Tokenizer

MAX_BEAM_SIZE = 16
_PAUSE_FRAMES = FRAMES_PER_SECOND  # room enough for a subtitle to linger


def baseline_events(
    engine: Engine, tokenizer: Tokenizer, blocks: Iterable[Samples], settings: StreamSettings, beam_size: int
) -> Iterator[Event]:
    """A `Commit` and a `Segment` for each phrase, then `Done`.

    If `blocks` raises, the audio so far is transcribed, and that error takes the place of `Done`.
    """
    if (
        isinstance(beam_size, bool)
        or not isinstance(beam_size, Integral)
        or not 1 <= beam_size <= MAX_BEAM_SIZE
    ):
        raise SettingsError(f"beam_size must be a whole number from 1 to {MAX_BEAM_SIZE}, not {beam_size!r}")
    reader = LongForm(engine, tokenizer, settings.language, settings.prompt, beam_size)
    return _events(reader, _Input(blocks, settings.sample_rate))


class _Input:
    """Blocks as 16 kHz pieces of about a second at most."""

    def __init__(self, blocks: Iterable[Samples], sample_rate: int) -> None:
        self._sample_rate, self._received = sample_rate, 0
        self.pieces = UntilFault(self._cut(blocks), Exception)

    @property
    def seconds(self) -> float:
        return self._received / self._sample_rate

    def __iter__(self) -> Iterator[Samples]:
        if self._sample_rate == SAMPLE_RATE:
            yield from self.pieces
            return
        resampler = soxr.ResampleStream(self._sample_rate, SAMPLE_RATE, 1, "float32")
        yield from map(resampler.resample_chunk, self.pieces)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def _cut(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        for block in blocks:
            for start in range(0, len(block), self._sample_rate):
                piece = np.ascontiguousarray(block[start : start + self._sample_rate], np.float32)
                self._received += len(piece)
                yield piece


def _events(reader: LongForm, audio: _Input) -> Iterator[Event]:
    transcript = ""
    last: Phrase | None = None  # its segment waits for the next phrase, which tells why it closed
    for phrase in _phrases(reader, audio):
        audio_time = min(phrase.heard_frames / FRAMES_PER_SECOND, audio.seconds)
        if last:
            paused = phrase.words[0].start_frame - last.words[-1].stop_frame >= _PAUSE_FRAMES
            yield _segment(last, "pause" if paused else "length", audio_time)
        commit = Commit(spaced_after(transcript, phrase.text), _words(phrase), audio_time, phrase.language)
        transcript = (transcript + commit.text)[-MAX_DONE_CHARACTERS:]
        last = phrase
        yield commit
    if last:
        yield _segment(last, "end", audio.seconds)
    audio.pieces.raise_fault()
    yield Done(transcript, audio.seconds)


def _phrases(reader: LongForm, audio: _Input) -> Iterator[Phrase]:
    for samples in audio:
        yield from reader.feed(samples)
    yield from reader.finish()


def _words(phrase: Phrase) -> tuple[Word, ...]:
    return tuple(
        Word(
            word.text,
            word.start_frame / FRAMES_PER_SECOND,
            word.stop_frame / FRAMES_PER_SECOND,
            round(word.confidence, 3),
        )
        for word in phrase.words
    )


def _segment(phrase: Phrase, reason: SegmentReason, audio_time: float) -> Segment:
    words = _words(phrase)
    return Segment(phrase.text.strip(), words[0].start, words[-1].end, phrase.language, reason, audio_time)
