"""The offline baseline's transcript, told in the same events as a stream's."""

from collections.abc import Iterable, Iterator
from numbers import Integral

import numpy as np
import soxr

from ced.audio.units import FRAMES_PER_SECOND, SAMPLE_RATE, Samples
from ced.decoding.offline.longform import LongForm
from ced.decoding.offline.phrases import Phrase
from ced.engine.eager import AlignmentHeads
from ced.errors import AudioError, SettingsError
from ced.events import MAX_DONE_CHARACTERS, Commit, Done, Event, Segment, SegmentReason, Word
from ced.text.scripts import continues_word
from ced.text.tokenizer import Tokenizer
from ced.whisper.network import Network

MAX_BEAM_SIZE = 16
_PAUSE_FRAMES = FRAMES_PER_SECOND  # room enough for a subtitle to linger


def baseline_events(
    network: Network,
    tokenizer: Tokenizer,
    heads: AlignmentHeads,
    blocks: Iterable[Samples],
    *,
    sample_rate: int,
    language: str | None,
    prompt: str | None,
    beam_size: int,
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
    reader = LongForm(network, tokenizer, heads, language=language, prompt=prompt or "", beam_size=beam_size)
    return _events(reader, _Input(blocks, sample_rate))


class _Input:
    """Blocks as 16 kHz pieces of about a second at most. A fault ends them, and waits in `error`."""

    def __init__(self, blocks: Iterable[Samples], sample_rate: int) -> None:
        self._blocks, self._sample_rate = blocks, sample_rate
        self._received = 0
        self.error: Exception | None = None

    @property
    def seconds(self) -> float:
        return self._received / self._sample_rate

    def __iter__(self) -> Iterator[Samples]:
        if self._sample_rate == SAMPLE_RATE:
            yield from self._pieces()
            return
        resampler = soxr.ResampleStream(self._sample_rate, SAMPLE_RATE, 1, "float32")
        yield from map(resampler.resample_chunk, self._pieces())
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def _pieces(self) -> Iterator[Samples]:
        try:
            for block in self._blocks:
                for start in range(0, len(block), self._sample_rate):
                    piece = np.ascontiguousarray(block[start : start + self._sample_rate], np.float32)
                    if not np.isfinite(piece).all():
                        raise AudioError(f"the audio has NaN or infinite samples after {self.seconds:.1f} s")
                    self._received += len(piece)
                    yield piece
        except Exception as error:
            self.error = error


def _events(reader: LongForm, audio: _Input) -> Iterator[Event]:
    transcript = ""
    last: Phrase | None = None  # its segment waits for the next phrase, which tells why it closed
    for phrase in _phrases(reader, audio):
        audio_time = min(phrase.heard_frames / FRAMES_PER_SECOND, audio.seconds)
        if last:
            paused = phrase.words[0].start_frame - last.words[-1].stop_frame >= _PAUSE_FRAMES
            yield _segment(last, "pause" if paused else "length", audio_time)
        commit = Commit(_joined(last, phrase), _words(phrase), audio_time, phrase.language)
        transcript = (transcript + commit.text)[-MAX_DONE_CHARACTERS:]
        last = phrase
        yield commit
    if last:
        yield _segment(last, "end", audio.seconds)
    if audio.error:
        raise audio.error
    yield Done(transcript, audio.seconds)


def _phrases(reader: LongForm, audio: _Input) -> Iterator[Phrase]:
    for samples in audio:
        yield from reader.feed(samples)
    yield from reader.finish()


def _joined(last: Phrase | None, phrase: Phrase) -> str:
    """The phrase's text, with the space that it needs to follow `last`."""
    if last is None:
        return phrase.text.lstrip()
    letter = next(character for character in reversed(last.text) if character.isalnum())
    return " " + phrase.text if continues_word(letter, phrase.text) else phrase.text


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
