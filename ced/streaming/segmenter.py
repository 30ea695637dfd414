"""From input to steps: where segments open and close, and when a chunk has all the audio it needs."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ced.audio.mel import CONTEXT_SAMPLES, StreamingMel, samples_needed
from ced.audio.resample import Resampler
from ced.audio.units import FRAME_MS, FRAME_SAMPLES, FRAMES_PER_SECOND, SAMPLE_RATE, Samples
from ced.audio.vad import VAD_SAMPLES
from ced.decoding.records import AudioContext
from ced.events import Configured, Flushed, SegmentReason, SpeechStart
from ced.settings import SETTINGS, StreamSettings
from ced.streaming.audio_buffer import AudioBuffer
from ced.streaming.inbox import Command, Configure, Flush
from ced.streaming.steps import Chunk, End, Step, Verdict

_BLOCKS_PER_SECOND = 100  # steps fall due at the ends of these, counted from the last command
_CUT_FRAMES = 16 * FRAMES_PER_SECOND
_LEAD_IN_SAMPLES = 18 * FRAME_SAMPLES
_LEAD_OUT_FRAMES = 15
_LONGEST_STEP_MS = SETTINGS["chunk_ms"].limits[1] + SETTINGS["look_ahead_ms"].limits[1]
# No segment's caches need more positions than this.
MAX_SEGMENT_FRAMES = _CUT_FRAMES + _LONGEST_STEP_MS // FRAME_MS + 2 * _LEAD_OUT_FRAMES


@dataclass
class _Segment:
    origin: int  # in samples
    onset: int
    mel: StreamingMel
    safe_frames: int
    committed: int = 0
    carried: int = 0  # frames that the first chunk takes in beyond its size


class Segmenter:
    def __init__(self, settings: StreamSettings, mels: int, safe_frames: int) -> None:
        """A new segment's text fits the decoder's positions for `safe_frames`, however dense it is."""
        self._settings, self._mels, self._safe_frames = settings, mels, safe_frames
        self._chunk = settings.chunk_ms // FRAME_MS
        self._look_ahead = settings.look_ahead_ms // FRAME_MS
        self._resampler = Resampler(settings.sample_rate)
        self._buffer = AudioBuffer()
        self._segment: _Segment | None = None
        self._free_from = 0  # where the last segment ended, in samples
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
            due = segment.origin + samples_needed(self._next_commit(segment) + self._look_ahead)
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
        segment.safe_frames = verdict.safe_frames
        if (frame := verdict.restart_frame) is not None:
            origin, mel = segment.origin + frame * FRAME_SAMPLES, StreamingMel(self._mels)
            self._segment = _Segment(
                origin, origin, mel, verdict.safe_frames, carried=segment.committed - frame
            )
            self._buffer.forget_before(origin)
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
        origin = max(onset - _LEAD_IN_SAMPLES, self._free_from)
        buffer.forget_before(origin)
        if due:
            # First words have no past to lean on, so they are encoded with more of their future.
            carried = (onset - origin) // FRAME_SAMPLES + self._chunk // 2
            self._segment = _Segment(
                origin, onset, StreamingMel(self._mels), self._safe_frames, carried=carried
            )
            self._is_announced = False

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

    def _plan_chunks(self) -> None:
        while (segment := self._segment) and not self.awaits_verdict:
            commit = self._next_commit(segment)
            samples = self._buffer.since(segment.origin)
            if len(samples) < samples_needed(commit + self._look_ahead):
                return
            self.awaits_verdict = commit >= min(_CUT_FRAMES, segment.safe_frames)
            self._add_chunk(
                segment, samples, commit, self._look_ahead, "length" if commit >= _CUT_FRAMES else None
            )

    def _close(self, reason: SegmentReason) -> None:
        if (segment := self._segment) is None:
            return
        samples = self._buffer.since(segment.origin)
        if reason == "pause":
            # The end of the pause is left to the next segment, whose first word may have begun in it.
            speech = (self._buffer.speech_end - segment.origin) // FRAME_SAMPLES
            frames = max(speech + _LEAD_OUT_FRAMES, segment.committed + segment.carried + 1)
        else:
            frames = len(samples) // FRAME_SAMPLES + _LEAD_OUT_FRAMES
        padded = np.pad(samples, (0, max(frames * FRAME_SAMPLES + CONTEXT_SAMPLES - len(samples), 0)))
        self._add_chunk(segment, padded, frames, 0, reason)
        self._free_from = min(segment.origin + frames * FRAME_SAMPLES, self._buffer.end)
        self._segment = None

    def _add_chunk(
        self, segment: _Segment, samples: Samples, commit: int, look_ahead: int, closes: SegmentReason | None
    ) -> None:
        stop = commit + look_ahead
        voiced = self._buffer.voiced_frames(segment.origin, stop)
        chunk = Chunk(
            origin_seconds=segment.origin / SAMPLE_RATE,
            onset_seconds=segment.onset / SAMPLE_RATE,
            mel=segment.mel.extend(samples[: samples_needed(stop)]),
            start=segment.committed,
            stop=stop,
            heard=AudioContext(
                commit, self._chunk, look_ahead, voiced, self._buffer.certainty(segment.origin)
            ),
            audio_time=self.audio_time,
            closes=closes,
            awaits_verdict=self.awaits_verdict,
        )
        self.steps.append(chunk)
        segment.committed, segment.carried = commit, 0
