"""From input to steps: where segments open and close, and when a chunk has all the audio it needs."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ced.audio.mel import CONTEXT_SAMPLES, Mel, StreamingMel, samples_needed
from ced.audio.resample import Resampler
from ced.audio.units import FRAME_MS, FRAME_SAMPLES, FRAMES_PER_SECOND, SAMPLE_RATE, Samples
from ced.audio.vad import VAD_SAMPLES
from ced.decoding.records import AudioContext
from ced.decoding.revision import Passage
from ced.events import Configured, Flushed, SegmentReason, SpeechStart
from ced.settings import SETTINGS, StreamSettings
from ced.streaming.audio_buffer import AudioBuffer
from ced.streaming.inbox import Command, Configure, Flush
from ced.streaming.steps import Chunk, End, Step, Verdict

_BLOCKS_PER_SECOND = 100  # steps fall due at the ends of these, counted from the last command
_CUT_FRAMES = 16 * FRAMES_PER_SECOND
KEPT_PAUSE_SECONDS = 4  # after a longer one, the next segment has no past
_KEPT_PAUSE_SAMPLES = KEPT_PAUSE_SECONDS * SAMPLE_RATE
_LEAST_ROOM_FRAMES = 5 * FRAMES_PER_SECOND  # nor if its past would leave it less than this before a cut
LEAD_IN_FRAMES = 18
_LEAD_OUT_FRAMES = 15
_LONGEST_STEP_MS = SETTINGS["chunk_ms"].limits[1] + SETTINGS["look_ahead_ms"].limits[1]
# No segment's caches need more positions than this.
MAX_SEGMENT_FRAMES = _CUT_FRAMES + _LONGEST_STEP_MS // FRAME_MS + 2 * _LEAD_OUT_FRAMES


def opening_frames(lead_in: int, chunk: int) -> int:
    """What a segment's first chunk takes in beyond its size. First words need more of their future."""
    return lead_in + chunk // 2


@dataclass(frozen=True)
class _Past:
    """The earlier segments that the encoder's cache still holds, end to end."""

    mel: Mel
    voiced: NDArray[np.bool_]

    @property
    def frames(self) -> int:
        return len(self.voiced)

    def since(self, frame: int) -> "_Past":
        return _Past(self.mel[:, 2 * frame :], self.voiced[frame:])


@dataclass
class _Segment:
    """Frames count from the start of its past."""

    origin: int  # in samples
    onset: int
    past: _Past
    mel: StreamingMel
    limit: int  # the frame at which it is too long
    committed: int
    carried: int  # frames that the first chunk takes in beyond its size
    opens: bool = True


class Segmenter:
    def __init__(self, settings: StreamSettings, mels: int, safe_frames: int) -> None:
        """A new segment's text fits the decoder's positions for `safe_frames`, however dense it is."""
        self._settings, self._mels = settings, mels
        self._first_safe_frames = self._safe_frames = safe_frames
        self._past = _Past(np.zeros((mels, 0), np.float32), np.zeros(0, bool))
        self._chunk = settings.chunk_ms // FRAME_MS
        self._look_ahead = settings.look_ahead_ms // FRAME_MS
        self._resampler = Resampler(settings.sample_rate)
        self._buffer = AudioBuffer()
        self._segment: _Segment | None = None
        self._free_from = 0  # where the last segment ended, in samples
        self._committed_until = 0
        self._taken = 0
        self._block_samples = settings.sample_rate // _BLOCKS_PER_SECOND
        self._endpoint_samples = settings.endpoint_ms * SAMPLE_RATE // 1000
        self.steps: deque[Step] = deque()
        self._is_announced = False
        self.awaits_verdict = False

    @property
    def audio_time(self) -> float:
        return self._taken / self._settings.sample_rate

    def wanted_samples(self) -> int:
        """Of input, in whole blocks. No fewer can make a step due, so nothing need run till they come."""
        segment, buffer = self._segment, self._buffer
        if segment is None or not self._is_announced:
            due = buffer.judged + VAD_SAMPLES if self._settings.vad else 0
        else:
            due = segment.origin + self._samples_due(segment)
            if self._settings.vad:  # speech ends where a window does, and a pause is whole windows
                due = min(due, buffer.speech_end - -self._endpoint_samples // VAD_SAMPLES * VAD_SAMPLES)
        missing = (due - 1) * self._settings.sample_rate // SAMPLE_RATE - self._taken  # rounded down
        return max(-(-missing // self._block_samples), 1) * self._block_samples

    def idle_until(self) -> float:
        """The time in the stream before which there is nothing more to do."""
        spare = 0 if self.steps or self.awaits_verdict else self.wanted_samples() - self._block_samples
        return (self._taken + spare) / self._settings.sample_rate

    def take(self, item: Samples | Command) -> None:
        """At most `wanted_samples`."""
        if isinstance(item, Flush):
            self._buffer.append(self._resampler.drain())
            self._open_if_due()
            self._announce_if_due()
            self._close("end" if item.ends_stream else "flush")
            if self._buffer.speaking or not self._settings.vad:  # half a word misleads more than a past helps
                self._forget_past()
            self.steps.append(End(self.audio_time) if item.ends_stream else Flushed(self.audio_time))
            return
        if isinstance(item, Configure):
            self._chunk, self._look_ahead = item.chunk_ms // FRAME_MS, item.look_ahead_ms // FRAME_MS
            self.steps.append(Configured(item.chunk_ms, item.look_ahead_ms, self.audio_time))
        else:
            self._taken += len(item)
            self._buffer.append(self._resampler.push(item))
            self._open_if_due()
            self._announce_if_due()
        if self._settings.vad and self._buffer.judged - self._buffer.speech_end >= self._endpoint_samples:
            self._close("pause")
        self._plan_chunks()

    def resume(self, verdict: Verdict) -> None:
        segment = self._segment
        assert segment is not None
        self._safe_frames = verdict.safe_frames
        if (frame := verdict.restart_frame) is not None:
            if (own := frame - segment.past.frames) > 0:
                segment.origin = segment.onset = segment.origin + own * FRAME_SAMPLES
                segment.mel = StreamingMel(self._mels)
                self._buffer.forget_before(segment.origin)
            segment.past = segment.past.since(frame)
            segment.limit = segment.past.frames + _CUT_FRAMES if verdict.closed else segment.limit - frame
            segment.committed, segment.carried = 0, segment.committed - frame
        self.awaits_verdict = False
        self._plan_chunks()

    def _open_if_due(self) -> None:
        if self._segment is not None:
            return
        buffer = self._buffer
        if self._settings.vad:
            onset = max(buffer.judged - VAD_SAMPLES, self._free_from)
            due = buffer.speaking and buffer.judged > self._free_from
        else:
            onset, due = self._free_from, buffer.end > self._free_from
        origin = max(onset - LEAD_IN_FRAMES * FRAME_SAMPLES, self._free_from)
        buffer.forget_before(origin)
        if due:
            is_stale = onset - self._free_from > _KEPT_PAUSE_SAMPLES
            if is_stale or self._past.frames > min(_CUT_FRAMES, self._safe_frames) - _LEAST_ROOM_FRAMES:
                self._forget_past()
            carried, first = opening_frames((onset - origin) // FRAME_SAMPLES, self._chunk), self._past.frames
            self._segment = _Segment(
                origin, onset, self._past, StreamingMel(self._mels), first + _CUT_FRAMES, first, carried
            )
            self._is_announced = False

    def _forget_past(self) -> None:
        self._past, self._safe_frames = self._past.since(self._past.frames), self._first_safe_frames

    def _announce_if_due(self) -> None:
        """A faint word must open a segment, but a bark must not interrupt a voice agent."""
        if (
            self._segment
            and not self._is_announced
            and (self._buffer.is_clearly_speech or not self._settings.vad)
        ):
            self._is_announced = True
            self.steps.append(SpeechStart(self._segment.onset / SAMPLE_RATE, self.audio_time))

    def _next_commit(self, segment: _Segment) -> int:
        return segment.committed + segment.carried + self._chunk

    def _samples_due(self, segment: _Segment) -> int:
        return samples_needed(self._next_commit(segment) + self._look_ahead - segment.past.frames)

    def _plan_chunks(self) -> None:
        while (segment := self._segment) and not self.awaits_verdict:
            samples = self._buffer.since(segment.origin)
            if len(samples) < self._samples_due(segment):
                return
            commit = self._next_commit(segment)
            self.awaits_verdict = commit >= min(_CUT_FRAMES, segment.limit, self._safe_frames)
            self._add_chunk(segment, samples, commit, self._look_ahead)

    def _close(self, reason: SegmentReason) -> None:
        if (segment := self._segment) is None:
            return
        samples, first = self._buffer.since(segment.origin), segment.past.frames
        if reason == "pause":
            # The end of the pause is left to the next segment, whose first word may have begun in it.
            speech = (self._buffer.speech_end - segment.origin) // FRAME_SAMPLES
            frames = max(speech + _LEAD_OUT_FRAMES, segment.committed + segment.carried + 1 - first)
        else:
            frames = len(samples) // FRAME_SAMPLES + _LEAD_OUT_FRAMES
        padded = np.pad(samples, (0, max(frames * FRAME_SAMPLES + CONTEXT_SAMPLES - len(samples), 0)))
        chunk = self._add_chunk(segment, padded, first + frames, 0, reason)
        self._past = _Past(chunk.mel[:, : 2 * chunk.stop], chunk.heard.voiced)
        self._free_from = min(segment.origin + frames * FRAME_SAMPLES, self._buffer.end)
        self._segment = None

    def _add_chunk(
        self,
        segment: _Segment,
        samples: Samples,
        commit: int,
        look_ahead: int,
        closes: SegmentReason | None = None,
    ) -> Chunk:
        past, own = segment.past, commit + look_ahead - segment.past.frames
        voiced = np.append(past.voiced, self._buffer.voiced_frames(segment.origin, own))
        certainty = self._buffer.certainty(segment.origin)
        fresh = None
        if self._settings.revise:
            known = 0 if segment.opens else (self._committed_until - segment.origin) // FRAME_SAMPLES
            view = Passage(samples, voiced[past.frames :]).audio(known, commit - past.frames)
            fresh = Passage(view.samples.copy(), view.voiced)
        self._committed_until = segment.origin + (commit - past.frames) * FRAME_SAMPLES
        chunk = Chunk(
            origin_seconds=segment.origin / SAMPLE_RATE,
            onset_seconds=segment.onset / SAMPLE_RATE,
            mel=np.hstack([past.mel, segment.mel.extend(samples[: samples_needed(own)])]),
            start=segment.committed,
            stop=commit + look_ahead,
            heard=AudioContext(commit, self._chunk, look_ahead, voiced, certainty, past.frames),
            audio_time=self.audio_time,
            fresh=fresh,
            opens=segment.opens,
            closes=closes or ("length" if commit >= segment.limit else None),
            is_full=commit >= _CUT_FRAMES,
            awaits_verdict=self.awaits_verdict,
        )
        self.steps.append(chunk)
        segment.committed, segment.carried, segment.opens = commit, 0, False
        return chunk
