"""The offline baseline's transcript, reported in the same events as a stream's."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from ced.audio.units import FRAME_SAMPLES, FRAMES_PER_SECOND, SAMPLE_RATE, WINDOW_SAMPLES, Samples
from ced.decoding.offline import LongForm, Phrase, Windows
from ced.engine.protocol import Engine
from ced.engine.speaker_model import SpeakerModel
from ced.errors import UntilError
from ced.events import Commit, Done, Event, Segment, SegmentReason, Translation
from ced.settings import BEAM_SIZE, StreamSettings
from ced.speakers.labeller import Sound, SpeakerLabeller, with_speakers
from ced.text.rewriting.stage import rewritten
from ced.text.scripts import end_of, spaced_after
from ced.text.tokenizer import Tokenizer
from ced.text.transcript import DoneTexts

_PAUSE_SECONDS = 1.0  # a segment closes for a `pause` after this gap, which lets a subtitle linger
_KEPT_SAMPLES = WINDOW_SAMPLES + SAMPLE_RATE  # for speaker labels, which need the last window's audio


def baseline_events(
    engine: Engine,
    tokenizer: Tokenizer,
    blocks: Iterable[Samples],
    settings: StreamSettings,
    beam_size: int,
    speaker_model: SpeakerModel | None = None,
) -> Iterator[Event]:
    """Yields a `Commit` and a `Segment` for each phrase, any `Translation`s, and then `Done`.

    If `blocks` raises, the audio so far is transcribed, and that error takes the place of `Done`.
    """
    windows, beam_size = Windows(engine, tokenizer), BEAM_SIZE.check(beam_size)
    reader = LongForm(windows, settings, beam_size)
    translator = speakers = None
    if settings.translate:
        translator = LongForm(windows, settings.for_translation, beam_size, translate=True)
    if settings.speakers and speaker_model:
        speakers = SpeakerLabeller(speaker_model.embed, settings.max_speakers)
    events = _PhraseWriter(_Input(blocks, settings.sample_rate), speakers).events(reader, translator)
    return map(DoneTexts().take, rewritten(events, settings, tokenizer))


class _Input:
    """Iterates over the audio at 16 kHz, in pieces of about a second at most."""

    def __init__(self, blocks: Iterable[Samples], sample_rate: int) -> None:
        self._sample_rate, self._received = sample_rate, 0
        self.pieces = UntilError(self._cut(blocks), Exception)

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


class _PhraseWriter:
    def __init__(self, audio: _Input, speakers: SpeakerLabeller | None) -> None:
        self._audio, self._speakers = audio, speakers
        self._recent, self._fed_samples = np.zeros(0, np.float32), 0
        self._transcript = self._translation = ""  # their last characters, for spacing what follows
        self._last: Phrase | None = None  # its segment waits for the next phrase, which tells why it closed
        self._english: deque[Phrase] = deque()  # these wait for the transcript, to get their speakers from it
        self._audio_time = 0.0

    def events(self, reader: LongForm, translator: LongForm | None) -> Iterator[Event]:
        for samples in self._audio:
            if self._speakers:
                self._recent = np.append(self._recent[-_KEPT_SAMPLES:], samples)
                self._fed_samples += len(samples)
            yield from self._write(reader.feed(samples))
            self._english += translator.feed(samples) if translator else ()
            yield from self._translate(self._last.words[-1].end if self._last else 0.0)
        yield from self._write(reader.finish())
        self._english += translator.finish() if translator else ()
        self._audio_time = self._audio.seconds
        yield from self._translate(math.inf)
        if self._last:
            yield _segment(self._last, "end", self._audio_time)
        self._audio.pieces.raise_error()
        yield Done("", self._audio_time, translated_text="" if translator else None)

    def _write(self, phrases: Iterable[Phrase]) -> Iterator[Event]:
        for phrase in phrases:
            time = self._time_of(phrase)
            if last := self._last:
                paused = round(phrase.words[0].start - last.words[-1].end, 3) >= _PAUSE_SECONDS
                yield _segment(last, "pause" if paused else "length", time)
            commit = Commit(spaced_after(self._transcript, phrase.text), phrase.words, time, phrase.language)
            self._transcript, self._last = end_of(self._transcript + commit.text), phrase
            yield self._speakers.label(commit, self._sound()) if self._speakers else commit

    def _translate(self, until: float) -> Iterator[Event]:
        while self._english and self._english[0].words[-1].start <= until:
            phrase = self._english.popleft()
            text = spaced_after(self._translation, phrase.text)
            self._translation = end_of(self._translation + text)
            words = with_speakers(phrase.words, self._speakers.changes) if self._speakers else phrase.words
            yield Translation(text, self._time_of(phrase), words)

    def _time_of(self, phrase: Phrase) -> float:
        """The `audio_time` of a phrase is the end of its window, since it depends on all that audio."""
        window_end = min(phrase.window_end / FRAMES_PER_SECOND, self._audio.seconds)
        self._audio_time = max(self._audio_time, window_end)
        return self._audio_time

    def _sound(self) -> Sound:
        start = (self._fed_samples - len(self._recent)) / SAMPLE_RATE
        return Sound(start, self._recent, np.ones(len(self._recent) // FRAME_SAMPLES, bool))


def _segment(phrase: Phrase, reason: SegmentReason, audio_time: float) -> Segment:
    words = phrase.words
    return Segment(phrase.text.strip(), words[0].start, words[-1].end, phrase.language, reason, audio_time)
