"""A finished recording, which is decoded in whole windows and reported in the same events as a live stream.

    samples -> WindowPacker -> windows of speech -> WindowReader -> pieces -> _SentenceWriter -> events

Each sentence is a `SpeechStart`, a `Commit` and a `Segment`. There is no latency to measure, so an event's
`audio_time` is simply its place in the recording.

Speakers are best told apart with the whole recording in view, so with `speakers` all events wait for its end.
With `early_speakers` they come window by window instead, and `final_speakers` has the corrected labels.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ced.audio.arrays import Input
from ced.audio.downmix import mixer
from ced.audio.resample import Resampler
from ced.audio.units import FRAME_SAMPLES, FRAMES_PER_SECOND, Samples
from ced.audio.windows import Speech, WindowPacker
from ced.decoding.language import LanguageTracker
from ced.decoding.passages import Encoded, Passage, PassageReader, Task, phrases
from ced.decoding.records import CommittedPiece
from ced.decoding.window import Memory
from ced.engine.batching import Job, Passes
from ced.engine.protocol import ChunkRequest, States
from ced.engine.speaker_model import SpeakerModel
from ced.errors import SettingsError
from ced.events import (
    MAX_DONE_CHARACTERS,
    Commit,
    Configured,
    Done,
    Event,
    Segment,
    SegmentReason,
    SpeechStart,
    Translation,
    Word,
)
from ced.settings import StreamSettings, check_changes
from ced.speakers.diarization import Diarizer
from ced.speakers.labeller import Sound, SpeakerChange, with_speakers
from ced.speakers.saved_voices import save_voices
from ced.speakers.voices import Voices
from ced.streaming.merge import on_channel
from ced.streaming.writer import ATTENTION_LAG_FRAMES, timed_words
from ced.text.rewriting.stage import Rewriter, check_tables
from ced.text.scripts import end_of, ends_sentence, spaced_after
from ced.text.transcript import DoneTexts

_PAUSE_SECONDS = 1.0  # a gap this long between two words closes a segment, even in mid-sentence
# These two are gaps in the voice detector's output, which are shorter than the real pauses.
_SOUND_PAUSE_FRAMES = 30  # a sound between such gaps is checked for being a noise
_PHRASE_PAUSE_FRAMES = 4  # the language may change at such a gap


class _Ready(NamedTuple):
    """Events that `decode` will give, and where the recording stands after them."""

    events: list[Event]
    committed_seconds: float
    voices: str | None


class RecordingState:
    """A finished recording, with the interface of a `StreamState`, so that the same scheduler can run it.

    The stages do other work here. `encode` runs the voice detector, and packs the speech into windows.
    `revise`, which is the scheduler's stage for long steps, encodes and decodes a window. `decode` only hands
    out the events.
    """

    awaits_revisions = awaits_last_revisions = False
    missing_seconds = 0.0

    def __init__(
        self,
        reader: PassageReader,
        speaker_model: SpeakerModel,
        settings: StreamSettings,
        early_speakers: bool = False,
    ) -> None:
        check_tables(settings)
        self.engine, self.settings = reader.engine, settings
        self._reader, self._speaker_model, self._early_speakers = reader, speaker_model, early_speakers
        self._earlier_voices = Voices(settings.max_speakers)
        self.why_closed: str | None = None
        self._input = Input(settings.channels)
        self._mixer = mixer(settings.sample_rate, settings.channels_apart)
        self._blocks: deque[Samples | None] = deque()  # each [samples, channels], and None at the end
        self._received = self._packed = 0  # counts of samples
        self._ready: deque[_Ready] = deque()
        self._texts = DoneTexts(MAX_DONE_CHARACTERS)
        self._is_packed = False  # the input has ended, and all of it is in windows
        self._has_work = False  # for `revise`: a window is waiting, or the recording must be finished
        self.committed_seconds = 0.0  # no word that is yet to come starts before this
        self.voices: str | None = None
        self.final_speakers: list[SpeakerChange] | None = None

    @cached_property
    def _channels(self) -> list["_Channel"]:
        """These are made at the first audio, since the settings and the voices may change until then."""
        settings = self.settings
        if settings.multichannel:
            return [_Channel(self._reader, settings, number) for number in range(settings.channels)]
        diarizer = Diarizer(self._speaker_model.embed, self._earlier_voices) if settings.speakers else None
        return [_Channel(self._reader, settings, None, diarizer, self._early_speakers)]

    def changed_settings(self, earlier: StreamSettings, /, **changes: Any) -> StreamSettings:
        checked = check_changes(**changes)
        if "language" in checked:  # the language has already decided which checkpoint runs
            raise SettingsError("a finished recording's language cannot change: give it in the query")
        check_tables(settings := replace(earlier, **checked))
        return settings

    def put_configure(self, **changes: Any) -> None:
        """Call this before any audio."""
        settings = self.settings = self.changed_settings(self.settings, **changes)
        answer = Configured(settings.chunk_ms, settings.look_ahead_ms, 0.0)
        numbers = reversed(range(settings.channels)) if settings.multichannel else [None]
        self._ready.append(_Ready([replace(answer, channel=each) for each in numbers], 0.0, self.voices))

    def start_from(self, voices: Voices) -> None:
        """Call this before any audio."""
        self._earlier_voices = voices

    def put_audio(self, samples: Any) -> None:
        if len(block := self._mixer.mix(self._input.frames(samples))):
            self._blocks.append(block.reshape(len(block), -1).copy())  # the caller may use its array again
            self._received += len(block)

    def put_end(self) -> None:
        self._blocks.append(None)

    @property
    def received_seconds(self) -> float:
        return self._received / self.settings.sample_rate

    @property
    def settled_seconds(self) -> float:
        return self._packed / self.settings.sample_rate

    decoded_seconds = settled_seconds

    @property
    def can_encode(self) -> bool:
        """This stage and `revise` take turns, so that only one thread at a time uses the channels."""
        return bool(self._blocks) and not self._has_work

    def encode(self, max_chunks: int) -> Job[ChunkRequest, States, list[Event]]:
        yield from ()  # the scheduler expects a generator, though the engine has nothing to do
        block = self._blocks.popleft()
        for at, channel in enumerate(self._channels):
            channel.take(None if block is None else block[:, at])
        self._packed += 0 if block is None else len(block)
        self._is_packed = block is None
        self._has_work = self._is_packed or any(channel.windows for channel in self._channels)
        return []

    @property
    def can_revise(self) -> bool:
        return self._has_work

    def revise(self) -> list[Event]:
        """Decodes the earliest window. An event is ready once no channel can give an earlier one."""
        channels, duration = self._channels, self.settled_seconds
        if waiting := [channel for channel in channels if channel.windows]:
            min(waiting, key=lambda channel: channel.open_seconds).read_window(duration)
        is_waiting = any(channel.windows for channel in channels)
        is_over = self._is_packed and not is_waiting
        if is_over:
            for channel in channels:
                self.final_speakers = channel.finish(duration)
        diarizer = channels[0].diarizer
        if is_over or not diarizer or self._early_speakers:
            until = math.inf if is_over else min(channel.open_seconds for channel in channels)
            # At equal times channel 0 goes last, as in a live stream.
            events = [event for channel in reversed(channels) for event in channel.release(until)]
            events.sort(key=lambda event: (event.audio_time, isinstance(event, Done)))
            voices = save_voices(diarizer.voices, self._speaker_model) if diarizer else None
            self._ready.append(_Ready(events, min(until, duration), voices))
        else:  # without an empty decoder step, the scheduler would think that this stream is starved
            self._ready.append(_Ready([], 0.0, None))
        self._has_work = is_waiting
        return []

    @property
    def can_decode(self) -> bool:
        return bool(self._ready)

    def decode(self) -> Passes[list[Event]]:
        yield from ()
        events, self.committed_seconds, self.voices = self._ready.popleft()
        return self._texts.follow(events)


@dataclass(frozen=True)
class Reading:
    """The text of some speech in one language. Frames count from the start of that speech."""

    speech: Speech
    language: str
    pieces: list[CommittedPiece]
    english: list[CommittedPiece] = field(default_factory=list)  # if a translation was asked for


class WindowReader:
    """Decodes one channel's windows. It keeps the language scores and the prompt from one to the next."""

    def __init__(self, reader: PassageReader, settings: StreamSettings) -> None:
        self._reader, self._settings = reader, settings
        self._tracker = LanguageTracker(settings)
        self._memory, self._english_memory = Memory(), Memory()

    def read(self, window: Speech) -> Iterator[Reading]:
        if len(speech := self._without_noises(window)):
            yield from self._read_each_language(speech)

    def _read_each_language(self, speech: Speech) -> Iterator[Reading]:
        """Splits the speech where its language changes, or Whisper would translate or skip some of it."""
        encoded = self._reader.encode(_passage(speech))
        if changes := self._language_changes(encoded):
            for start, stop in pairwise([0, *changes, len(speech)]):
                yield from self._read_each_language(speech[start:stop])
        elif reading := self._read(speech, encoded):
            yield reading

    def _read(self, speech: Speech, encoded: Encoded) -> Reading | None:
        settings, language = self._settings, self._language(encoded)
        if not (pieces := self._reader.read(encoded, Task(language, settings, self._memory))):
            return None
        self._tracker.add(encoded.start, encoded.passage.context().voiced_frames)
        self._memory = self._memory.followed_by(pieces, language)
        if not settings.translate or language == "en":
            return Reading(speech, language, pieces, pieces if settings.translate else [])
        task = Task(language, settings.for_translation, self._english_memory, translate=True)
        english = self._reader.read(encoded, task)
        self._english_memory = self._english_memory.followed_by(english, language)
        return Reading(speech, language, pieces, english)

    def _language(self, encoded: Encoded) -> str:
        voiced_frames = encoded.passage.context().voiced_frames
        return self._settings.fixed_language or self._tracker.judge(encoded.start, voiced_frames)[0]

    def _without_noises(self, window: Speech) -> Speech:
        """Drops each doubtful sound that gives no words alone. Next to speech, it would get some."""
        passage, is_kept = _passage(window), np.ones(len(window), bool)
        if len(sounds := phrases(passage.context(), _SOUND_PAUSE_FRAMES)) == 1:
            return window  # it is about to be decoded alone anyway
        for sound in sounds:
            if not (own := passage.audio(sound.start, sound.stop)).context().is_certain_speech:
                encoded = self._reader.encode(own)
                task = Task(self._language(encoded), self._settings)
                is_kept[sound] = bool(self._reader.read(encoded, task, rereadings=0))
        return window[is_kept]

    def _language_changes(self, encoded: Encoded) -> list[int]:
        """The frames at which the language changes."""
        context = encoded.passage.context()
        spans = phrases(context, _PHRASE_PAUSE_FRAMES)
        if self._settings.fixed_language or len(spans) == 1 or len(encoded.start.languages) == 1:
            return []
        starts = self._reader.start_tokens(encoded.audio, spans)
        path = self._tracker.path(starts, [context.voiced_between(span.start, span.stop) for span in spans])
        return [
            span.start
            for span, (before, after) in zip(spans[1:], pairwise(path), strict=True)
            if before != after
        ]


def _passage(speech: Speech) -> Passage:
    return Passage(speech.samples.ravel(), speech.probabilities * speech.voiced)


class _Channel:
    def __init__(
        self,
        reader: PassageReader,
        settings: StreamSettings,
        number: int | None,
        diarizer: Diarizer | None = None,
        early_speakers: bool = False,
    ) -> None:
        """`number` is None unless the recording is multichannel."""
        self._settings, self._number = settings, number
        self._resampler, self._packer = Resampler(settings.sample_rate), WindowPacker(settings.vad_threshold)
        self.windows: deque[Speech] = deque()
        self._reader, self._writer = WindowReader(reader, settings), _SentenceWriter()
        self._rewriter = Rewriter(settings, reader.tokenizer, live=False)
        self.diarizer, self._early_speakers = diarizer, early_speakers
        self._events: deque[Event] = deque()

    def take(self, samples: Samples | None) -> None:
        """Packs more audio into windows. None marks the end of the recording."""
        if samples is None:
            self.windows += self._packer.take(self._resampler.drain()) + self._packer.finish()
        else:
            self.windows += self._packer.take(self._resampler.push(samples))

    @property
    def open_seconds(self) -> float:
        """No word that is yet to be decoded starts before this time."""
        frame = int(self.windows[0].origins[0]) if self.windows else self._packer.open_frame
        return frame / FRAMES_PER_SECOND

    def read_window(self, duration: float) -> None:
        events: list[Event] = []
        for reading in self._reader.read(self.windows.popleft()):
            events += (own := self._writer.write(reading, duration))
            for event in own:
                if self.diarizer and isinstance(event, Commit):
                    self.diarizer.hear([event], _sound(reading.speech, event.words))
        if self.diarizer and self._early_speakers:
            events = list(_labelled(events, self.diarizer.label_latest()))
        self._events += events
        if self._number is not None:  # the other channels' events must not wait for this one's next word
            self._events += self._writer.close("pause")

    def finish(self, duration: float) -> list[SpeakerChange] | None:
        """Adds the last events. If the commits have gone out with early speakers, returns the final ones."""
        self._events += self._writer.close("end")
        self._events.append(Done("", duration, translated_text="" if self._settings.translate else None))
        if not self.diarizer:
            return None
        commits = self.diarizer.finish()
        if self._early_speakers:
            return _speaker_changes(commits)
        self._events = deque(_labelled(self._events, commits))
        return None

    def release(self, until: float) -> Iterator[Event]:
        number, is_speaker = self._number, self._settings.speakers
        while self._events and self._events[0].audio_time <= until:
            for event in self._rewriter.follow([self._events.popleft()]):
                yield event if number is None else on_channel(event, number, is_speaker)


class _SentenceWriter:
    def __init__(self) -> None:
        self._transcript = self._translation = ""  # their last characters, for spacing what follows
        self._last: Commit | None = None  # its segment waits for the next word, which tells why it closed
        self._english: deque[Translation] = deque()  # each waits for the transcript to reach it
        self._time = self._english_time = 0.0  # the end of each text's last word

    def write(self, reading: Reading, duration: float) -> list[Event]:
        for text, words in _sentences(reading.english, reading.speech, self._english_time, duration):
            text = spaced_after(self._translation, text)
            self._translation, self._english_time = end_of(self._translation + text), words[-1].end
            self._english.append(Translation(text, words[0].start, words))
        events: list[Event] = []
        for text, words in _sentences(reading.pieces, reading.speech, self._time, duration):
            has_paused = words[0].start - self._time >= _PAUSE_SECONDS
            events += self.close("pause" if has_paused else "length")
            text = spaced_after(self._transcript, text)
            self._transcript, self._time = end_of(self._transcript + text), words[-1].end
            self._last = Commit(text, words, self._time, reading.language)
            events += [SpeechStart(words[0].start, words[0].start), self._last, *self._translated(self._time)]
        return events + self._translated(math.inf)

    def close(self, reason: SegmentReason) -> list[Event]:
        last, self._last = self._last, None
        if last is None:
            return []
        return [
            Segment(last.text.strip(), last.words[0].start, self._time, last.language, reason, self._time)
        ]

    def _translated(self, until: float) -> list[Event]:
        events: list[Event] = []
        while self._english and self._english[0].audio_time < until:
            events.append(replace(self._english.popleft(), audio_time=self._time))
        return events


def _sentences(
    pieces: Sequence[CommittedPiece], speech: Speech, since: float, duration: float
) -> Iterator[tuple[str, tuple[Word, ...]]]:
    """Yields each sentence's text, and its words with their times in the recording, from `since` on."""

    def seconds(frame: int) -> float:
        origin = int(speech.origins[min(max(frame, 0), len(speech) - 1)])
        return min(round(origin / FRAMES_PER_SECOND, 3), duration)

    # A window is made of phrases that have been joined together, with the pauses between them cut out.
    joins = (np.flatnonzero(np.diff(speech.origins) > 1) + 1).tolist()
    phrases = [each for each in pairwise([0, *joins, len(speech)]) if speech.voiced[slice(*each)].any()]
    words = timed_words([_within_phrase(piece, phrases, speech) for piece in pieces], seconds, since)
    firsts = [at for at, piece in enumerate(pieces) if piece.is_word]
    cuts = [
        at
        for at in range(1, len(words))
        if ends_sentence(words[at - 1].text, words[at].text)
        or words[at].start - words[at - 1].end >= _PAUSE_SECONDS
    ]
    edges = [0, *firsts[1:], len(pieces)]  # where each word's pieces start, with its punctuation after it
    for first, stop in pairwise([0, *cuts, len(words)] if words else []):
        yield "".join(piece.text for piece in pieces[edges[first] : edges[stop]]), words[first:stop]


def _within_phrase(
    piece: CommittedPiece, phrases: Sequence[tuple[int, int]], speech: Speech
) -> CommittedPiece:
    """Keeps a piece within one phrase.

    Attention may reach across a pause that was cut out, which would stretch the word over all of that pause.
    """
    first, last = piece.first_frame, piece.last_frame

    def share(phrase: tuple[int, int]) -> tuple[int, int]:
        """How many voiced frames the phrase shares with the piece, and then how many frames of any kind."""
        start, stop = max(first, phrase[0]), min(last + 1, phrase[1])
        return int(speech.voiced[start:stop].sum()), stop - start

    start, stop = max(phrases, key=share)
    # `timed_words` moves a word's start back and its end forwards, and both must stay inside the phrase.
    start, stop = start + ATTENTION_LAG_FRAMES if start else 0, stop - 2
    first = max(min(first, stop), start)
    return replace(piece, first_frame=first, last_frame=min(max(last, first), stop))


def _sound(speech: Speech, words: Sequence[Word]) -> Sound:
    """The audio around these words, with silence put back where the pauses were cut out."""
    first = max(round((words[0].start - _PAUSE_SECONDS) * FRAMES_PER_SECOND), 0)
    frames = round((words[-1].end + _PAUSE_SECONDS) * FRAMES_PER_SECOND) - first
    own = speech[(speech.origins >= first) & (speech.origins < first + frames)]
    samples, voiced = np.zeros((frames, FRAME_SAMPLES), np.float32), np.zeros(frames, bool)
    samples[own.origins - first], voiced[own.origins - first] = own.samples, own.voiced
    return Sound(first / FRAMES_PER_SECOND, samples.ravel(), voiced)


def _speaker_changes(commits: Sequence[Commit]) -> list[SpeakerChange]:
    words = [(word.start, word.speaker or 0) for commit in commits for word in commit.words]
    return words[:1] + [after for before, after in pairwise(words) if before[1] != after[1]]


def _labelled(events: Sequence[Event], commits: Sequence[Commit]) -> Iterator[Event]:
    """The events, with these labelled `commits` in place of their own."""
    labelled, changes = iter(commits), _speaker_changes(commits)
    for event in events:
        if isinstance(event, Translation):
            yield replace(event, words=with_speakers(event.words, changes))
        else:
            yield next(labelled) if isinstance(event, Commit) else event
