"""One live stream: audio in, events out."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ced.decoding.recogniser import Passes, Recogniser
from ced.engine.batching import MAX_STEPS_AHEAD, StageError, run_until_idle
from ced.engine.cache import Cache
from ced.engine.eager import ChunkRequest
from ced.errors import StreamClosedError
from ced.events import Done, Event
from ced.settings import StreamSettings, check_chunk_ms, check_look_ahead_ms
from ced.streaming.inbox import Configure, Flush, Inbox
from ced.streaming.segmenter import MAX_SEGMENT_FRAMES, Segmenter
from ced.streaming.steps import Chunk, Step, Verdict
from ced.streaming.transcriber import Transcriber

_MAX_BLOCKS_PER_STEP = 200  # bounds one step's work in a long silence


@dataclass(frozen=True)
class _Encoded:
    step: Step
    audio_keys_values: Tensor | None
    since_seconds: float  # all input before this was dealt with by earlier steps


class Stream:
    """Made by `Model.stream`. Its interface is `feed`, `flush`, `configure`, `finish` and `settings`.

    The other members let the pipeline run the two stages on separate threads, and may change.
    """

    def __init__(self, recogniser: Recogniser, settings: StreamSettings) -> None:
        self.recogniser = recogniser
        self.settings = settings
        self._inbox = Inbox(settings.sample_rate)
        self._why_closed: str | None = None
        # The decoder stage's state.
        self._transcriber = Transcriber(recogniser, settings)
        self.finished = False
        # The encoder stage's state.
        self._segmenter = Segmenter(
            settings, recogniser.network.dimensions.mels, self._transcriber.safe_frames
        )
        self._encoder_cache: Cache | None = None
        self.encoded_seconds = 0.0
        # Between the stages.
        self._encoded: deque[_Encoded] = deque()
        self._verdicts: deque[Verdict] = deque()

    def feed(self, samples: Any) -> list[Event]:
        """Take float or int16 samples, as [samples] or [samples, channels]. Bad ones change nothing."""
        self.put_audio(samples)
        return self._run()

    def flush(self) -> list[Event]:
        """Close the segment now, and carry on."""
        self.put_flush()
        return self._run()

    def configure(self, look_ahead_ms: int | None = None, chunk_ms: int | None = None) -> list[Event]:
        """Change settings from this point in the audio on."""
        self.put_configure(look_ahead_ms, chunk_ms)
        return self._run()

    def finish(self) -> list[Event]:
        """Commit the last words, and end with `Done`."""
        self.put_end()
        return self._run()

    def _run(self) -> list[Event]:
        try:
            return run_until_idle([self])[0]
        except BaseException as error:  # Ctrl-C too leaves a step half done
            cause = error.faults[self] if isinstance(error, StageError) else error
            self._why_closed = f"was broken by {type(cause).__name__}"
            raise cause from cause.__cause__

    def put_audio(self, samples: Any) -> None:
        self._open_inbox().put_audio(samples)

    def put_flush(self) -> None:
        self._open_inbox().put_command(Flush())

    def put_configure(self, look_ahead_ms: int | None = None, chunk_ms: int | None = None) -> None:
        chunk_ms = self.settings.chunk_ms if chunk_ms is None else check_chunk_ms(chunk_ms)
        look_ahead_ms = (
            self.settings.look_ahead_ms if look_ahead_ms is None else check_look_ahead_ms(look_ahead_ms)
        )
        self._open_inbox().put_command(Configure(chunk_ms, look_ahead_ms))
        self.settings = replace(self.settings, chunk_ms=chunk_ms, look_ahead_ms=look_ahead_ms)

    def put_end(self) -> None:
        self._open_inbox().put_command(Flush(ends_stream=True))
        self._why_closed = "has finished"

    def _open_inbox(self) -> Inbox:
        if self._why_closed:
            raise StreamClosedError(f"this stream {self._why_closed}: start another with model.stream()")
        return self._inbox

    @property
    def can_encode(self) -> bool:
        has_input = self._verdicts if self._segmenter.awaits_verdict else self._inbox
        return len(self._encoded) < MAX_STEPS_AHEAD and bool(self._segmenter.steps or has_input)

    @property
    def can_decode(self) -> bool:
        return bool(self._encoded)

    @property
    def received_seconds(self) -> float:
        return self._inbox.received_samples / self.settings.sample_rate

    @property
    def decoded_seconds(self) -> float:
        encoded = self.encoded_seconds
        try:
            return self._encoded[0].since_seconds
        except IndexError:
            return encoded

    @property
    def committed_seconds(self) -> float:
        return self._transcriber.committed_seconds

    def plan_step(self) -> Step | None:
        """Encoder stage: read input until a step is due."""
        segmenter = self._segmenter
        for _ in range(_MAX_BLOCKS_PER_STEP):
            if segmenter.steps or not self.can_encode:
                break
            if segmenter.awaits_verdict:
                segmenter.resume(self._verdicts.popleft())
            else:
                segmenter.take(self._inbox.take())
        return segmenter.steps.popleft() if segmenter.steps else None

    def chunk_request(self, chunk: Chunk) -> ChunkRequest:
        if self._encoder_cache is None:
            network, memory = self.recogniser.network, self.recogniser.silence.encoder
            stack, like = network.dimensions.encoder, network.encoder.positions
            self._encoder_cache = Cache(stack, MAX_SEGMENT_FRAMES, like, memory)
        mel = torch.from_numpy(chunk.mel)
        return ChunkRequest(self._encoder_cache, mel, chunk.start, chunk.heard.frames, chunk.stop)

    def hand_over(self, step: Step | None, audio_keys_values: Tensor | None) -> None:
        """Encoder stage: queue a step. Only the decoder stage writes the cache that it attends to."""
        if step is not None:
            self._encoded.append(_Encoded(step, audio_keys_values, self.encoded_seconds))
        self.encoded_seconds = self._segmenter.audio_time

    def decode_next(self) -> Passes[list[Event]]:
        """Decoder stage: the events of the oldest queued step."""
        if not self._encoded:
            return []
        encoded = self._encoded[0]
        events = yield from self._transcriber.take(encoded.step, encoded.audio_keys_values)
        if isinstance(encoded.step, Chunk) and encoded.step.awaits_verdict:
            self._verdicts.append(self._transcriber.verdict)
        self.finished = bool(events) and isinstance(events[-1], Done)
        self._encoded.popleft()
        return events
