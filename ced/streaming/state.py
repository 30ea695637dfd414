"""The state of one live stream, and the three stages that the scheduler runs on it.

    put_audio -> inbox -> encode() -> encoded steps -> decode() -> events
                          segmenter,                   transcriber, then the reviser,
                          then the encoder             then the rewriter

Data flows one way, except for the decoder's `Feedback`, which tells the segmenter where to cut the audio.
The third stage, `revise`, is the optional second pass.

`encode` and `decode` are generators. They yield their requests to the scheduler, which batches them with
other streams' requests and runs the engine. One thread may put input while each stage runs on another.

`_Channel` is the pipeline above. A `StreamState` has one, or one for each channel of a multichannel stream.
"""

import threading
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ced.audio.arrays import Input
from ced.audio.downmix import mixer
from ced.audio.units import Samples
from ced.decoding.live import Recogniser
from ced.decoding.passages import PassageReader
from ced.decoding.records import Work
from ced.engine.batching import Job, together
from ced.engine.protocol import Cache, ChunkRequest, States
from ced.errors import StreamClosedError
from ced.events import MAX_DONE_CHARACTERS, Done, Event, Segment
from ced.settings import StreamSettings, check_changes
from ced.speakers.saved_voices import save_voices
from ced.speakers.voices import Voices
from ced.streaming.merge import AT_ONCE, Merge, Place
from ced.streaming.reviser import Reviser
from ced.streaming.segmenter import MAX_WINDOW_FRAMES, Segmenter
from ced.streaming.steps import Change, Chunk, Command, Configure, Feedback, Flush, Preview, Step
from ced.streaming.transcriber import Transcriber, empty_window_safe_frames
from ced.text.languages import chinese_script
from ced.text.rewriting.stage import Rewriter, check_tables
from ced.text.transcript import DoneTexts

MAX_STEPS_AHEAD = 4  # the encoder stage waits while this many steps are yet to be decoded
_MAX_TAKES_PER_STEP = 60  # silence gives no steps, so this bounds the work of one call of `encode`


class Inbox:
    """A queue of one channel's samples and commands, in the order in which they came.

    One thread puts while another takes. No lock is needed, because each counter has only one writer.
    """

    def __init__(self) -> None:
        self._items: deque[Samples | Command] = deque()
        self.received_samples = self._samples_taken = 0
        self._commands_put = self.commands_taken = 0

    @property
    def held_samples(self) -> int:
        return self.received_samples - self._samples_taken

    def has(self, samples: int) -> bool:
        """Whether `take` may be called: the inbox holds that many samples, or a command."""
        return self.held_samples >= samples or self._commands_put > self.commands_taken

    def put_audio(self, samples: Samples) -> None:
        self._items.append(samples.copy())  # the caller may use its array again
        self.received_samples += len(samples)

    def put_command(self, command: Command) -> None:
        self._items.append(command)
        self._commands_put += 1

    def take(self, samples: int) -> Samples | Command:
        """Returns that many samples, or fewer if a command follows them, or the command if it is next."""
        parts = []
        while samples and isinstance(item := self._items[0], np.ndarray):
            parts.append(item[:samples])
            if len(item) > samples:
                self._items[0] = item[samples:]
            else:
                self._items.popleft()
            samples -= len(parts[-1])
        if not parts:
            self.commands_taken += 1
            return self._items.popleft()
        joined = np.concatenate(parts)
        self._samples_taken += len(joined)
        return joined


@dataclass(frozen=True)
class _EncodedStep:
    step: Step
    states: States | None  # None if the step has no audio, as for a flush
    since_seconds: float  # the input before this time belongs to earlier steps
    place: Place  # for merging the events of several channels


class _Channel:
    def __init__(
        self, recogniser: Recogniser, settings: StreamSettings, second_pass: PassageReader | None
    ) -> None:
        self._engine, self._speaker_model = recogniser.engine, recogniser.speaker_model
        self.inbox = Inbox()

        # The encoder stage.
        safe_frames = empty_window_safe_frames(recogniser, settings)
        self.segmenter = Segmenter(settings, self._engine.dimensions.mels, safe_frames)
        self._encoder_cache: Cache | None = None  # allocated at the first speech
        self._wanted_samples = self.segmenter.wanted_samples()  # a copy that other threads may read
        self._idle_until = 0.0  # likewise, of the segmenter's `idle_until`
        self.is_encoding = False
        self.planned_seconds = 0.0  # every step before this time has been encoded

        # Between the stages: steps go forwards, and feedback goes back.
        self.encoded: deque[_EncodedStep] = deque()
        self._feedback: Feedback | None = None

        # The decoder stage.
        self.transcriber = Transcriber(recogniser, settings)
        self.reviser = Reviser(second_pass, settings) if second_pass else None
        self._rewriter = Rewriter(settings, recogniser.tokenizer)
        self._texts = DoneTexts(MAX_DONE_CHARACTERS)
        self.saved_voices: str | None = None
        self._saved_speakers = 0

    @property
    def oldest_step(self) -> _EncodedStep | None:
        # Another thread may empty the queue at any moment, even just after a test that it is not empty.
        try:
            return self.encoded[0]
        except IndexError:
            return None

    @property
    def settled_seconds(self) -> float:
        # `encode` queues its steps before it advances this time. Reading in the other order misses no step.
        idle_until = self._idle_until
        return oldest.since_seconds if (oldest := self.oldest_step) else idle_until

    @property
    def missing_samples(self) -> int:
        return self._wanted_samples - self.inbox.held_samples

    @property
    def can_encode(self) -> bool:
        if len(self.encoded) >= MAX_STEPS_AHEAD:
            return False
        if self.segmenter.awaits_feedback:
            return self._feedback is not None
        return self.inbox.has(self._wanted_samples)

    def encode(self, max_chunks: int) -> Job[ChunkRequest, States, None]:
        """The encoder stage: plans the next steps, encodes their audio and queues them.

        If much audio is waiting, up to `max_chunks` chunks of one segment share a batch. Each of them still
        sees only what it would see alone.
        """
        since = self._idle_until
        planned = latest = self._plan_steps()
        while latest and len(planned) < max_chunks and _is_mid_segment(latest[-1][0]):
            latest = self._plan_steps()
            planned = planned + latest
        requests = [self._request(step) for step, _ in planned if isinstance(step, Chunk | Preview)]
        results = iter((yield requests) if requests else ())
        for step, place in planned:
            states = next(results) if isinstance(step, Chunk | Preview) else None
            # A command can make a step due before the time that the segmenter was waiting for.
            self.encoded.append(_EncodedStep(step, states, min(since, step.audio_time), place))
            since = step.audio_time
        self._idle_until = self.segmenter.idle_until()

    def _plan_steps(self) -> list[tuple[Step, Place]]:
        """Gives the segmenter feedback or input until it has steps, and takes them all."""
        segmenter = self.segmenter
        for _ in range(_MAX_TAKES_PER_STEP):
            if segmenter.steps or not self.can_encode:
                break
            if (feedback := self._feedback) is not None:
                self._feedback = None
                segmenter.resume(feedback)
            else:
                segmenter.take(self.inbox.take(self._wanted_samples))
            self._wanted_samples = segmenter.wanted_samples()
        planned = [(step, (step.audio_time, self.inbox.commands_taken)) for step in segmenter.steps]
        segmenter.steps.clear()
        return planned

    def _request(self, step: Chunk | Preview) -> ChunkRequest:
        frames = step.context.frames
        if isinstance(step, Preview):  # its states are not kept, so it gets a cache of its own
            return ChunkRequest(self._engine.encoder_cache(frames), step.mel, 0, frames, frames)
        if self._encoder_cache is None:
            self._encoder_cache = self._engine.encoder_cache(MAX_WINDOW_FRAMES)
        return ChunkRequest(self._encoder_cache, step.mel, step.start, frames, step.stop)

    @property
    def can_decode(self) -> bool:
        return bool(self.encoded) and not (self.reviser and self.reviser.is_full)

    def decode(self) -> Work[list[Event]]:
        """The decoder stage: returns the events of the oldest encoded step."""
        step = self.encoded[0].step
        events = yield from self.transcriber.take(step, self.encoded[0].states)
        if isinstance(step, Chunk) and step.awaits_feedback:
            self._feedback = self.transcriber.feedback
        self.encoded.popleft()
        if speakers := self.transcriber.speakers:
            has_new_speaker = speakers.voices.numbers_given > self._saved_speakers
            if has_new_speaker or any(isinstance(event, Segment | Done) for event in events):
                self._save_voices(speakers.voices)
        if self.reviser:
            events = self.reviser.observe(step, events, tuple(speakers.changes) if speakers else None)
        if isinstance(step, Change):
            self._rewriter.adopt(step.settings, step.audio_time)
        return self.rewritten(events, self.reviser.open_since if self.reviser else 0.0)

    def rewritten(self, events: list[Event], revised_until: float = 0.0) -> list[Event]:
        """Applies dictation and replacements to the events, and fills in the texts of `Done`."""
        return self._texts.follow(self._rewriter.follow(events, revised_until))

    def start_from(self, voices: Voices) -> None:
        assert self.transcriber.speakers
        self.transcriber.speakers.voices = voices
        self._save_voices(voices)

    def _save_voices(self, voices: Voices) -> None:
        self.saved_voices = save_voices(voices, self._speaker_model)
        self._saved_speakers = voices.numbers_given


def _is_mid_segment(step: Step) -> bool:
    return isinstance(step, Chunk) and not step.closes


class StreamState:
    """A live stream, as the scheduler sees it.

    The caller gives input with the `put_` methods, which only queue it. The scheduler calls `encode`,
    `decode` or `revise` whenever the matching `can_` property is true.
    """

    def __init__(
        self, recogniser: Recogniser, settings: StreamSettings, second_pass: PassageReader | None = None
    ) -> None:
        self._recogniser, self.engine = recogniser, recogniser.engine
        self.settings = settings  # as of the latest input. The stages adopt a change when they reach it
        self.why_closed: str | None = None  # once this is set, more input is an error that quotes it
        self._input = Input(settings.channels)
        self._mixer = mixer(settings.sample_rate, settings.channels_apart)
        mono, count = _channel_settings(settings), settings.channels_apart or 1
        self._channels = [_Channel(recogniser, mono, second_pass) for _ in range(count)]
        self._merge = Merge(settings.channels, settings.speakers) if settings.multichannel else None
        # Guards the merge, which must never see an input that has reached only some of the channels.
        self._lock = threading.RLock()

    def put_audio(self, samples: Any) -> None:
        self._check_open()
        if len(mixed := self._mixer.mix(self._input.frames(samples))):
            with self._lock:
                for channel, mono in zip(self._channels, mixed.T if self._merge else [mixed], strict=True):
                    channel.inbox.put_audio(mono)

    def put_flush(self, resets: bool = False) -> None:
        self._put_command(Flush(resets=resets))

    def changed_settings(self, earlier: StreamSettings, /, **changes: Any) -> StreamSettings:
        """Returns `earlier` with the changes of a `configure` applied. Raises if they are not valid."""
        checked = check_changes(**changes)
        if "language" in checked:
            checked["script"] = chinese_script(checked["language"])
            checked["language"] = self._recogniser.tokenizer.choose_language(checked["language"])
        check_tables(settings := replace(earlier, **checked))
        return settings

    def put_configure(self, **changes: Any) -> None:
        settings = self.changed_settings(self.settings, **changes)
        safe_frames = empty_window_safe_frames(self._recogniser, settings)
        self._put_command(Configure(_channel_settings(settings), safe_frames))
        self.settings = settings

    def put_end(self) -> None:
        self._put_command(Flush(ends_stream=True))
        self.why_closed = "has finished"

    def start_from(self, voices: Voices) -> None:
        """Restores an earlier stream's speakers. Call this before any audio, and only if `uses_voices`."""
        self._channels[0].start_from(voices)

    def _put_command(self, command: Command) -> None:
        self._check_open()
        with self._lock:
            for channel in self._channels:
                channel.inbox.put_command(command)

    def _check_open(self) -> None:
        if self.why_closed:
            raise StreamClosedError(f"this stream {self.why_closed}: start another with model.stream()")

    @property
    def voices(self) -> str | None:
        """The speakers' voices, for a later stream. They are saved at each segment's end and new speaker."""
        return self._channels[0].saved_voices

    @property
    def received_seconds(self) -> float:
        return self._channels[0].inbox.received_samples / self.settings.sample_rate

    @property
    def committed_seconds(self) -> float:
        """The time up to which the decoder has the audio's states: the edge."""
        return max(channel.transcriber.committed_seconds for channel in self._channels)

    @property
    def settled_seconds(self) -> float:
        """The time up to which the input needs no more work.

        This is later than `received_seconds` while the next step is waiting for its audio.
        """
        with self._lock:
            settled = min(channel.settled_seconds for channel in self._channels)
            return min(settled, self._merge.held_since) if self._merge else settled

    @property
    def decoded_seconds(self) -> float:
        return min(self.settled_seconds, self.received_seconds)

    @property
    def missing_seconds(self) -> float:
        return min(channel.missing_samples for channel in self._channels) / self.settings.sample_rate

    @property
    def can_encode(self) -> bool:
        return any(channel.can_encode for channel in self._channels)

    def encode(self, max_chunks: int) -> Job[ChunkRequest, States, list[Event]]:
        """Every stage returns a list of events, but the encoder stage's is always empty."""
        with self._lock:
            ready = [channel for channel in self._channels if channel.can_encode]
            for channel in ready:
                channel.is_encoding = True
        yield from together([channel.encode(max_chunks) for channel in ready])
        with self._lock:
            for channel in ready:
                channel.is_encoding, channel.planned_seconds = False, channel.segmenter.audio_time
        return []

    @property
    def can_decode(self) -> bool:
        with self._lock:
            can_release = self._merge is not None and self._merge.next_channel(self._has_passed) is not None
        return can_release or any(channel.can_decode for channel in self._channels)

    def decode(self) -> Work[list[Event]]:
        if self._merge is None:
            return (yield from self._channels[0].decode())
        places = {at: each.encoded[0].place for at, each in enumerate(self._channels) if each.can_decode}
        results = yield from together([self._channels[at].decode() for at in places])
        with self._lock:
            for (at, place), events in zip(places.items(), results, strict=True):
                self._merge.hold(at, place, events)
            return self._merge.release(self._has_passed)

    def _has_passed(self, number: int, place: Place) -> bool:
        channel = self._channels[number]
        if (oldest := channel.oldest_step) is not None:
            return oldest.place > place
        return not (channel.is_encoding or channel.can_encode) or channel.planned_seconds > place[0]

    @property
    def can_revise(self) -> bool:
        return any(channel.reviser and channel.reviser.waiting for channel in self._channels)

    @property
    def awaits_revisions(self) -> bool:
        """Whether decoding has stopped until the second pass catches up."""
        return any(channel.reviser and channel.reviser.is_full for channel in self._channels)

    @property
    def awaits_last_revisions(self) -> bool:
        """Whether the input has ended, so that `Done` waits only for the second pass."""
        return any(channel.reviser and channel.reviser.has_ended for channel in self._channels)

    def revise(self) -> list[Event]:
        """Runs the second pass on one stretch of speech. That is too much work to gain from a batch."""
        revisers = {at: each.reviser for at, each in enumerate(self._channels) if each.reviser}
        # A channel whose decoding has stopped for its revisions goes first.
        at = max((at for at in revisers if revisers[at].waiting), key=lambda at: revisers[at].is_full)
        events = self._channels[at].rewritten(revisers[at].revise())
        if self._merge is None:
            return events
        with self._lock:  # `decode` will release these events, after the commits that they revise
            self._merge.hold(at, AT_ONCE, events)
        return []


def _channel_settings(settings: StreamSettings) -> StreamSettings:
    """The settings of one `_Channel`. In a multichannel stream it is one speaker, and needs no labeller."""
    return replace(settings, multichannel=False, channels=1, speakers=settings.uses_voices)
