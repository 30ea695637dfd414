"""The work that passes from a stream's encoder stage to its decoder stage."""

from dataclasses import dataclass

from ced.audio.mel import Mel
from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.records import AudioContext
from ced.decoding.revision import Passage
from ced.decoding.speakers.labeller import Sound
from ced.events import Flushed, SegmentReason, SpeechStart
from ced.settings import StreamSettings


@dataclass(frozen=True)
class Chunk:
    """Encode frames `start` to `stop` of a segment, and commit those before `heard.frames`."""

    origin_seconds: float  # where `heard.first_frame` lies in the stream
    onset_seconds: float  # where its sound began
    mel: Mel
    start: int
    stop: int
    heard: AudioContext
    audio_time: float
    fresh: Passage | None = None  # for a second pass: the audio that no earlier chunk committed
    sound: Sound | None = None  # for speakers: the segment's audio, up to `stop`
    phrase: int | None = None  # the first frame of one whose language is to be checked
    opens: bool = False
    is_full: bool = False  # the caches have no room for another chunk
    closes: SegmentReason | None = None
    awaits_verdict: bool = False  # the encoder stage waits for a `Verdict` on this chunk

    def seconds(self, frame: int) -> float:
        """A frame's time in the stream. A closing chunk is padded with silence past the real audio."""
        seconds = min(
            self.origin_seconds + max(frame - self.heard.first_frame, 0) / FRAMES_PER_SECOND, self.audio_time
        )
        return min(round(seconds, 3), self.audio_time)


@dataclass(frozen=True)
class Preview:
    """The start of a segment, as a short one of its own. It gives an early partial, and is then forgotten."""

    mel: Mel
    heard: AudioContext
    audio_time: float


@dataclass(frozen=True)
class Verdict:
    """Only the decoder knows how much room is left, where a cut may fall, and which past is of use."""

    restart_frame: int | None  # where the next segment starts, if this one was cut
    safe_frames: int  # the segment that goes on needs no other verdict before it is this long
    closed: bool = False
    drops_past: bool = False  # the segment has closed, and the next must not join on to it
    pause_ms: int | None = None  # that closes the segment, if it is in a pause now


@dataclass(frozen=True)
class Change:
    settings: StreamSettings
    audio_time: float


@dataclass(frozen=True)
class Reset:
    """Follows the flush's last chunk. Nothing before it is context for what comes after."""

    audio_time: float


@dataclass(frozen=True)
class End:
    audio_time: float


Step = Chunk | Preview | End | SpeechStart | Flushed | Reset | Change
