"""The segmenter turns samples into steps. It decides where segments open and close, and when a chunk is due.

The voice detector opens a segment. The segment then gets these steps:

1. A preview, which gives an early partial.
2. A chunk each time that `chunk_ms` more audio and its look-ahead have come. The first chunk is longer.
3. An early step when the speaker pauses. It commits the states of all the audio so far, since a full
   look-ahead would hold only silence.
4. A closing chunk, when the pause has lasted long enough or a flush comes.

Silence between segments is never encoded. After a short pause, the next segment follows straight on from the
last one in the same context window.

Positions in samples count from the start of the stream, at 16 kHz. Frames count from the window's start.
"""

from collections import deque
from dataclasses import dataclass, replace
from itertools import compress
from statistics import median

import numpy as np
from numpy.typing import NDArray

from ced.audio.mel import CONTEXT_SAMPLES, Mel, StreamingMel, samples_needed
from ced.audio.resample import Resampler
from ced.audio.units import FRAME_MS, FRAME_SAMPLES, FRAMES_PER_SECOND, SAMPLE_RATE, WINDOW_SAMPLES, Samples
from ced.audio.vad import VAD_SAMPLES, VoiceDetector, is_speaking
from ced.decoding.language import new_phrase
from ced.decoding.passages import Passage
from ced.decoding.records import AudioContext
from ced.events import Flushed, SegmentReason, SpeechStart
from ced.settings import SETTINGS, StreamSettings
from ced.speakers.labeller import Sound
from ced.streaming.steps import Change, Chunk, Command, Configure, End, Feedback, Flush, Preview, Reset, Step

# The voice detector gives a probability for each `VAD_SAMPLES` (32 ms) of audio, which is called a hop here.
_CERTAINTY_HOPS = 3  # a segment's certainty is the highest probability that this many hops reach
_CLEAR_HOPS, _CLEAR_PROBABILITY = 2, 0.95  # this many hops in a row, this likely, are clearly speech

_BLOCKS_PER_SECOND = 100  # input is taken in whole blocks, so that steps do not depend on message sizes
_FULL_FRAMES = 16 * FRAMES_PER_SECOND  # a window this long rolls over, and a segment this long closes
_KEPT_PAUSE_SAMPLES = 4 * SAMPLE_RATE  # after a longer pause, the next segment starts an empty window
QUIET_SAMPLES = 8 * VAD_SAMPLES  # a pause of this length gets an early step
ONSET_FRAMES = 4  # a word may begin this long before the voice detector hears it
LEAD_IN_FRAMES, LEAD_OUT_FRAMES = 18, 15  # the silence that a segment keeps before and after its speech
_PREVIEW_FRAMES = 24  # a preview covers this much audio after the onset
_PREVIEW_GAIN_SAMPLES = 10 * FRAME_SAMPLES  # a preview must come at least this long before the first chunk
# Whisper cannot tell how to write a Japanese phrase's first word until it has heard the next few.
_LONGER_OPENING_FRAMES = {"ja": 50}
_LONGEST_STEP_MS = SETTINGS["chunk_ms"].limits[1] + SETTINGS["look_ahead_ms"].limits[1]
# The size of the caches. A window that is not quite full can still get one more step and a lead-out.
MAX_WINDOW_FRAMES = _FULL_FRAMES + _LONGEST_STEP_MS // FRAME_MS + 2 * LEAD_OUT_FRAMES


class AudioBuffer:
    def __init__(self, threshold: float = StreamSettings.vad_threshold) -> None:
        self._threshold = threshold
        self._detector = VoiceDetector()
        self._samples = np.empty(WINDOW_SAMPLES, np.float32)
        self._start = self.end = 0  # the positions of the samples that are held
        self._probabilities: list[float] = []  # of speech. Both lists have an item for each hop from `_start`
        self._voiced: list[bool] = []
        self.speaking = False
        self.speech_end = 0  # the end of the latest hop that counts as speech

    @property
    def judged(self) -> int:
        """The position up to which the voice detector has run."""
        return self._start + len(self._voiced) * VAD_SAMPLES

    @property
    def is_clearly_speech(self) -> bool:
        """A stricter test than `speaking`, which half of all noises pass. Under a tenth pass this one."""
        last = self._probabilities[-_CLEAR_HOPS:]
        return len(last) == _CLEAR_HOPS and min(last) >= _CLEAR_PROBABILITY

    def append(self, samples: Samples) -> None:
        self._samples[self.end - self._start :][: len(samples)] = samples
        self.end += len(samples)
        if not (hops := (self.end - self.judged) // VAD_SAMPLES):
            return
        for probability in self._detector.probabilities(self.since(self.judged)[: hops * VAD_SAMPLES]):
            self.speaking = is_speaking(probability, self.speaking, self._threshold)
            self._voiced.append(self.speaking)
            self._probabilities.append(probability)
            if self.speaking:
                self.speech_end = self.judged

    def since(self, position: int) -> Samples:
        return self._samples[position - self._start : self.end - self._start]

    def context(self, origin: int, frames: int) -> AudioContext:
        """Describes that many frames from the position `origin` on, as one chunk with no past.

        Frames that the voice detector has not reached count as silent.
        """
        hops = (origin - self._start + np.arange(frames) * FRAME_SAMPLES) // VAD_SAMPLES
        voiced = np.array([*self._voiced, False])[hops.clip(max=len(self._voiced))]
        first = (origin - self._start) // VAD_SAMPLES
        probabilities = self._probabilities[first:]
        certainty = sorted(probabilities)[-_CERTAINTY_HOPS] if len(probabilities) >= _CERTAINTY_HOPS else 0.0
        steadiness = median(list(compress(probabilities, self._voiced[first:])) or [0.0])
        return AudioContext(frames, frames, 0, voiced, certainty, voice_steadiness=steadiness)

    def forget_before(self, position: int) -> None:
        hops = (min(position, self.judged) - self._start) // VAD_SAMPLES
        if hops > 0:
            kept = self.since(self._start + hops * VAD_SAMPLES)
            self._samples[: len(kept)] = kept
            self._start += hops * VAD_SAMPLES
            del self._voiced[:hops], self._probabilities[:hops]


@dataclass(frozen=True)
class Past:
    """The earlier segments that are still in the context window, end to end."""

    mel: Mel  # two columns for each frame
    voiced: NDArray[np.bool_]

    @property
    def frames(self) -> int:
        return len(self.voiced)

    def since(self, frame: int) -> "Past":
        return Past(self.mel[:, 2 * frame :], self.voiced[frame:])


@dataclass
class OpenSegment:
    """The segment that is being spoken. In the window, its first frame comes just after its `past`."""

    origin: int  # the position of its first sample, which is the start of its lead-in
    onset: int  # the position at which the voice detector heard it begin
    past: Past
    mel: StreamingMel  # the features of its own audio, from `origin` on
    limit: int  # the frame at which it closes for its length
    committed: int  # the frame up to which the window's states are committed
    # How much longer than `chunk_ms` the next chunk is. That is so for the first chunk, and for the one after
    # a rollover, which encodes the kept frames again.
    extra_frames: int
    has_chunk: bool = False
    has_preview: bool = False
    stepped_pause: int = -1  # the position at which the latest pause with an early step began
    closing_pause: int | None = None  # the length in samples that the decoder stage then chose for that pause

    def sound(self, samples: Samples, voiced: NDArray[np.bool_]) -> Sound:
        """The segment's audio, for speaker labels. `voiced` covers the window, and `samples` the segment."""
        own = voiced[self.past.frames :]
        return Sound(self.origin / SAMPLE_RATE, samples[: len(own) * FRAME_SAMPLES].copy(), own)

    def new_audio(self, samples: Samples, voiced: NDArray[np.bool_], since: int, commit: int) -> Passage:
        """The audio from the position `since` up to the frame `commit`, for the second pass."""
        first = (since - self.origin) // FRAME_SAMPLES if self.has_chunk else 0
        whole = Passage(samples, voiced[self.past.frames :].astype(np.float32))
        part = whole.audio(first, commit - self.past.frames)
        return Passage(part.samples.copy(), part.voice)  # the buffer will overwrite its samples


def opening_frames(lead_in: int, chunk: int) -> int:
    """How much longer than the others a segment's first chunk is. First words have no past to help them."""
    return lead_in + chunk // 2


def _frames_before_next_word(samples: Samples) -> int:
    """For a segment that ends in a pause: how many of its frames are sure to hold none of the next word."""
    return (len(samples) - CONTEXT_SAMPLES) // FRAME_SAMPLES - ONSET_FRAMES


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


class Segmenter:
    """Give it input with `take`, and collect its `steps`. While it `awaits_feedback`, call only `resume`."""

    def __init__(self, settings: StreamSettings, mels: int, safe_frames: int) -> None:
        """`safe_frames` is as in `Feedback`, for an empty window."""
        self.steps: deque[Step] = deque()
        self.awaits_feedback = False
        self._mels = mels
        self._adopt(settings)

        self._taken = 0  # the samples of input so far, at the input's own rate
        self._block_samples = settings.sample_rate // _BLOCKS_PER_SECOND
        self._resampler = Resampler(settings.sample_rate)
        self._buffer = AudioBuffer(settings.vad_threshold)

        self._segment: OpenSegment | None = None
        self._is_announced = False  # the open segment has had its `SpeechStart`
        self._past = Past(np.zeros((mels, 0), np.float32), np.zeros(0, bool))  # for the next segment
        self._last_segment_end = 0  # a position, before which the next segment cannot start
        self._committed_until = 0  # the position at which the latest chunk ended

        self._safe_frames = self._empty_safe_frames = safe_frames  # for this window, and for an empty one
        self._has_new_prompt = False  # then `_safe_frames` is out of date, so the next chunk needs feedback

        self._last_language: str | None = None  # of the latest segment that had words
        # A reset or a new `language` clears `_last_language`. This flag then stops the feedback on the
        # segment that was open, which comes later, from setting it again.
        self._ignores_language = False

    def _adopt(self, settings: StreamSettings) -> None:
        self._settings = settings
        self._chunk, self._look_ahead = settings.chunk_ms // FRAME_MS, settings.look_ahead_ms // FRAME_MS
        self._endpoint_samples = settings.endpoint_ms * SAMPLE_RATE // 1000

    @property
    def audio_time(self) -> float:
        return self._taken / self._settings.sample_rate

    def wanted_samples(self) -> int:
        """The least input that could make a step due, in whole blocks. Nothing need run until it comes.

        Taking no more than this gives each step the same `audio_time` however the input was split.
        """
        segment, buffer = self._segment, self._buffer
        if segment is None or not self._is_announced:  # any hop may open or announce a segment
            due = buffer.judged + VAD_SAMPLES if self._settings.vad else 0
        else:
            due = segment.origin + (self._preview_due(segment) or self._chunk_due(segment))
            if self._settings.vad:  # a pause is noticed only at the end of a hop
                due = min(due, buffer.speech_end + _round_up(self._pause_due(segment), VAD_SAMPLES))
        # Converted to the input's rate, and rounded down so that it is never too much.
        missing = (due - 1) * self._settings.sample_rate // SAMPLE_RATE - self._taken
        return _round_up(max(missing, 1), self._block_samples)

    def idle_until(self) -> float:
        """The time in the stream before which there is nothing more to do."""
        spare = 0 if self.steps or self.awaits_feedback else self.wanted_samples() - self._block_samples
        return (self._taken + spare) / self._settings.sample_rate

    def take(self, item: Samples | Command) -> None:
        """Takes a command, or at most `wanted_samples` of audio."""
        if isinstance(item, Flush):
            self._flush(item)
        elif isinstance(item, Configure):
            self._configure(item)
        else:
            self._taken += len(item)
            self._append(self._resampler.push(item))
        self._plan_steps()

    def resume(self, feedback: Feedback) -> None:
        self.awaits_feedback = False
        if (segment := self._segment) is None:  # that chunk closed its segment
            if feedback.language and not self._ignores_language:
                self._last_language = feedback.language
            if feedback.drops_past:
                self._forget_past()
            elif self._past.frames:  # a flush may have dropped the past already
                self._safe_frames = feedback.safe_frames
            return
        self._safe_frames, self._has_new_prompt = feedback.safe_frames, False
        if feedback.restart_frame is not None:
            self._restart_window(segment, feedback.restart_frame, feedback.closes_segment)
            if self._settings.judges_pauses and feedback.pause_ms is None:
                segment.stepped_pause = -1  # if the speaker has paused, that pause must still be judged
        if feedback.pause_ms is not None:
            segment.closing_pause = feedback.pause_ms * SAMPLE_RATE // 1000
        self._plan_steps()

    def _append(self, samples: Samples) -> None:
        self._buffer.append(samples)
        if self._segment is None:
            self._open_if_due()
        # A bark must not interrupt a voice agent, so only clear speech is announced.
        is_speech = self._buffer.is_clearly_speech or not self._settings.vad
        if self._segment and is_speech and not self._is_announced:
            self._is_announced = True
            self.steps.append(SpeechStart(self._segment.onset / SAMPLE_RATE, self.audio_time))

    def _flush(self, flush: Flush) -> None:
        self._append(self._resampler.drain())
        if self._segment:
            self._close(self._segment, "end" if flush.ends_stream else "flush")
        # A flush outside a known pause may have cut a word in two, which would mislead the next segment.
        if flush.resets or self._buffer.speaking or not self._settings.vad:
            self._forget_past()
        if flush.resets:
            self._last_language, self._ignores_language = None, True
        kind = End if flush.ends_stream else Reset if flush.resets else Flushed
        self.steps.append(kind(self.audio_time))

    def _configure(self, command: Configure) -> None:
        if command.settings.language != self._settings.language:
            self._last_language, self._ignores_language = None, True
        self._adopt(command.settings)
        self._has_new_prompt |= command.safe_frames != self._empty_safe_frames
        self._empty_safe_frames = command.safe_frames
        self.steps.append(Change(command.settings, self.audio_time))

    def _forget_past(self) -> None:
        self._past, self._safe_frames = self._past.since(self._past.frames), self._empty_safe_frames

    def _restart_window(self, segment: OpenSegment, frame: int, closes_segment: bool) -> None:
        """Drops the audio before that frame. The next chunk encodes the rest again, from frame 0."""
        if (own_frames := frame - segment.past.frames) > 0:  # some of the segment's own audio goes too
            segment.origin = segment.onset = segment.origin + own_frames * FRAME_SAMPLES
            segment.mel = StreamingMel(self._mels)
            self._buffer.forget_before(segment.origin)
        segment.past = segment.past.since(frame)
        segment.limit = segment.past.frames + _FULL_FRAMES if closes_segment else segment.limit - frame
        segment.committed, segment.extra_frames = 0, segment.committed - frame

    def _open_if_due(self) -> None:
        buffer, earliest = self._buffer, self._last_segment_end
        if self._settings.vad:
            onset = max(buffer.judged - VAD_SAMPLES, earliest)
            is_due = buffer.speaking and buffer.judged > earliest
        else:
            onset, is_due = earliest, buffer.end > earliest
        origin = max(onset - LEAD_IN_FRAMES * FRAME_SAMPLES, earliest)
        buffer.forget_before(origin)
        if not is_due:
            return
        extra_frames = opening_frames((onset - origin) // FRAME_SAMPLES, self._chunk)
        extra_frames += _LONGER_OPENING_FRAMES.get(self._expected_language(), 0)
        # Only the first chunk need fit after the past, since the window can roll over from then on.
        has_room = self._past.frames + extra_frames + self._chunk <= min(_FULL_FRAMES, self._safe_frames)
        if onset - earliest > _KEPT_PAUSE_SAMPLES or not has_room:
            self._forget_past()
        first = self._past.frames
        self._segment = OpenSegment(
            origin, onset, self._past, StreamingMel(self._mels), first + _FULL_FRAMES, first, extra_frames
        )
        self._is_announced = self._ignores_language = False

    def _expected_language(self) -> str:
        settings = self._settings
        likely = (settings.likely_language or settings.language or "").split(",")[0]
        return settings.fixed_language or self._last_language or likely

    def _plan_steps(self) -> None:
        while (segment := self._segment) and not self.awaits_feedback:
            buffer = self._buffer
            samples = buffer.since(segment.origin)
            is_paused = self._settings.vad and buffer.judged - buffer.speech_end >= self._pause_due(segment)
            early_commit = segment.past.frames + _frames_before_next_word(samples)
            if is_paused and not self._has_early_step(segment):
                self._close(segment, "pause")
            elif len(samples) >= self._chunk_due(segment):
                self._add_chunk(segment, samples, self._next_commit(segment), self._look_ahead)
            elif is_paused and early_commit > segment.committed:
                segment.stepped_pause, segment.closing_pause = buffer.speech_end, None
                self._add_chunk(segment, samples, early_commit, ONSET_FRAMES, is_at_pause=True)
            elif len(samples) >= (due := self._preview_due(segment)) > 0:
                self._add_preview(segment, samples[:due])
            else:
                return

    def _next_commit(self, segment: OpenSegment) -> int:
        return segment.committed + segment.extra_frames + self._chunk

    def _chunk_due(self, segment: OpenSegment) -> int:
        """The segment's length in samples at which its next chunk and that chunk's look-ahead are whole."""
        return samples_needed(self._next_commit(segment) + self._look_ahead - segment.past.frames)

    def _preview_due(self, segment: OpenSegment) -> int:
        """The segment's length in samples at which it gets a preview, or 0 if it gets none."""
        if segment.has_chunk or segment.has_preview or not (self._settings.vad and self._is_announced):
            return 0
        due = samples_needed((segment.onset - segment.origin) // FRAME_SAMPLES + _PREVIEW_FRAMES)
        return due if due + _PREVIEW_GAIN_SAMPLES <= self._chunk_due(segment) else 0

    def _has_early_step(self, segment: OpenSegment) -> bool:
        """Whether the current pause still has its early step to come.

        A pause gets one if it would come well before the closing chunk, or if the decoder stage must judge
        how long the pause may last.
        """
        is_sooner = self._is_announced and self._endpoint_samples > QUIET_SAMPLES + VAD_SAMPLES
        is_wanted = is_sooner or self._settings.judges_pauses
        return is_wanted and segment.stepped_pause != self._buffer.speech_end

    def _pause_due(self, segment: OpenSegment) -> int:
        """The length in samples at which the current pause gets its early step, or closes the segment."""
        if self._has_early_step(segment):
            return QUIET_SAMPLES if self._settings.turns else min(QUIET_SAMPLES, self._endpoint_samples)
        if self._settings.judges_pauses and segment.closing_pause is not None:
            return segment.closing_pause
        return self._endpoint_samples

    def _add_preview(self, segment: OpenSegment, samples: Samples) -> None:
        context = self._buffer.context(segment.origin, (len(samples) - CONTEXT_SAMPLES) // FRAME_SAMPLES)
        self.steps.append(Preview(StreamingMel(self._mels).extend(samples), context, self.audio_time))
        segment.has_preview = True

    def _close(self, segment: OpenSegment, reason: SegmentReason) -> None:
        """Adds the closing chunk, which has a lead-out of silence and no look-ahead."""
        samples, first = self._buffer.since(segment.origin), segment.past.frames
        if reason == "pause":
            # The end of the pause is left to the next segment, whose first word may have begun in it.
            speech = (self._buffer.speech_end - segment.origin) // FRAME_SAMPLES
            frames = min(speech + LEAD_OUT_FRAMES, _frames_before_next_word(samples))
            # The closing chunk must end at least one frame after the chunk before it.
            decoded = segment.committed + segment.extra_frames - first if segment.has_chunk else 0
            frames = max(frames, decoded + 1)
        else:
            frames = len(samples) // FRAME_SAMPLES + LEAD_OUT_FRAMES
        padded = np.pad(samples, (0, max(samples_needed(frames) - len(samples), 0)))
        chunk = self._add_chunk(segment, padded, first + frames, 0, closes=reason)
        self._past = Past(chunk.mel[:, : 2 * chunk.stop], chunk.context.voiced)
        self._last_segment_end = min(segment.origin + frames * FRAME_SAMPLES, self._buffer.end)
        self._segment = None

    def _add_chunk(
        self,
        segment: OpenSegment,
        samples: Samples,
        commit: int,
        look_ahead: int,
        closes: SegmentReason | None = None,
        is_at_pause: bool = False,
    ) -> Chunk:
        """Adds the chunk that ends at the frame `commit`. `samples` are the segment's, from its origin."""
        settings, past = self._settings, segment.past
        own_frames = commit + look_ahead - past.frames
        alone = self._buffer.context(segment.origin, own_frames)
        voiced = np.append(past.voiced, alone.voiced)
        context = replace(
            alone,
            frames=commit,
            chunk=self._chunk,
            look_ahead=look_ahead,
            voiced=voiced,
            first_frame=past.frames,
            is_at_pause=is_at_pause,
        )
        new_frames = self._chunk if segment.has_chunk else commit - past.frames
        phrase_frame = None if closes or settings.fixed_language else new_phrase(context, new_frames)
        if closes:  # the decoder stage says whether the next segment may follow on from this one
            self.awaits_feedback = closes != "end"
        else:
            may_roll_over = commit >= min(_FULL_FRAMES, segment.limit, self._safe_frames)
            is_judged = phrase_frame is not None or (is_at_pause and settings.judges_pauses)
            self.awaits_feedback = may_roll_over or self._has_new_prompt or is_judged
        since = self._committed_until
        chunk = Chunk(
            origin_seconds=segment.origin / SAMPLE_RATE,
            onset_seconds=segment.onset / SAMPLE_RATE,
            mel=np.hstack([past.mel, segment.mel.extend(samples[: samples_needed(own_frames)])]),
            start=segment.committed,
            stop=commit + look_ahead,
            context=context,
            audio_time=self.audio_time,
            new_audio=segment.new_audio(samples, voiced, since, commit) if settings.revise else None,
            sound=segment.sound(samples, voiced | (not settings.vad)) if settings.speakers else None,
            phrase_frame=phrase_frame,
            opens=not segment.has_chunk,
            closes=closes or ("length" if commit >= segment.limit else None),
            is_full=commit >= _FULL_FRAMES,
            awaits_feedback=self.awaits_feedback,
        )
        self.steps.append(chunk)
        self._committed_until = segment.origin + (commit - past.frames) * FRAME_SAMPLES
        segment.committed, segment.extra_frames, segment.has_chunk = commit, 0, True
        return chunk
