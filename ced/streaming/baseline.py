"""The offline baseline's transcript, told in the same events as a stream's."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from ced.audio.units import FRAMES_PER_SECOND, SAMPLE_RATE, Samples
from ced.decoding.keyterms.trie import key_terms
from ced.decoding.offline.longform import LongForm
from ced.decoding.offline.phrases import Phrase
from ced.engine.protocol import Engine
from ced.events import MAX_DONE_CHARACTERS, Commit, Done, Event, Segment, SegmentReason
from ced.settings import BEAM_SIZE, StreamSettings
from ced.support.faults import UntilFault
from ced.text.scripts import spaced_after
from ced.text.tokenizer import Tokenizer

_PAUSE_SECONDS = 1.0  # room enough for a subtitle to linger


def baseline_events(
    engine: Engine, tokenizer: Tokenizer, blocks: Iterable[Samples], settings: StreamSettings, beam_size: int
) -> Iterator[Event]:
    """A `Commit` and a `Segment` for each phrase, then `Done`.

    If `blocks` raises, the audio so far is transcribed, and that error takes the place of `Done`.
    """
    beam_size, terms = BEAM_SIZE.check(beam_size), key_terms(tokenizer, settings.keyterms)
    reader = LongForm(
        engine, tokenizer, settings.language, settings.prompt, beam_size, terms, settings.numerals
    )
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
            paused = round(phrase.words[0].start - last.words[-1].end, 3) >= _PAUSE_SECONDS
            yield _segment(last, "pause" if paused else "length", audio_time)
        commit = Commit(spaced_after(transcript, phrase.text), phrase.words, audio_time, phrase.language)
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


def _segment(phrase: Phrase, reason: SegmentReason, audio_time: float) -> Segment:
    words = phrase.words
    return Segment(phrase.text.strip(), words[0].start, words[-1].end, phrase.language, reason, audio_time)
