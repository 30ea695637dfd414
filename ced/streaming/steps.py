"""The records that pass between a stream's stages.

The caller gives the segmenter samples and `Command`s. The segmenter gives the later stages `Step`s. The
decoder stage gives `Feedback` to the segmenter.

Frames count from the start of the context window. Times count from the start of the stream, and a step's
`audio_time` is how much input had come when the step became due.
"""

from dataclasses import dataclass

from ced.audio.mel import Mel
from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.passages import Passage
from ced.decoding.records import AudioContext
from ced.events import Flushed, SegmentReason, SpeechStart
from ced.settings import StreamSettings
from ced.speakers.labeller import Sound


@dataclass(frozen=True)
class Flush:
    """Closes the open segment, which commits all its words."""

    ends_stream: bool = False
    resets: bool = False  # the earlier audio, its text and its language are forgotten too


@dataclass(frozen=True)
class Configure:
    settings: StreamSettings
    safe_frames: int  # as in `Feedback`, for an empty window. It depends on the length of the prompt


Command = Flush | Configure


@dataclass(frozen=True)
class Chunk:
    """The usual step: encode some frames, decode, and commit words.

        0                  context.first_frame     start         context.frames     stop
        | earlier segments | this segment so far   | the chunk   | its look-ahead   |

    The encoder runs on the frames from `start` to `stop`, and has the earlier ones in its cache. After a
    rollover, `start` is 0, since the frames that were kept must be encoded again.
    """

    origin_seconds: float  # the time of `context.first_frame`
    onset_seconds: float  # the time at which the voice detector first heard the segment's sound
    mel: Mel  # the features of the whole window, up to `stop`
    start: int
    stop: int
    context: AudioContext
    audio_time: float
    new_audio: Passage | None = None  # for the second pass: the audio that no earlier chunk committed
    sound: Sound | None = None  # for speaker labels: the segment's audio, up to `stop`
    phrase_frame: int | None = None  # the first frame of a new phrase whose language must be checked
    opens: bool = False
    is_full: bool = False  # the window has no room for another chunk, and must roll over
    closes: SegmentReason | None = None  # why the segment ends with this chunk, if it does
    awaits_feedback: bool = False  # the segmenter plans no more steps until this chunk is decoded

    @property
    def starts_window(self) -> bool:
        """Whether the chunk opens a segment that has no earlier audio as its context."""
        return self.opens and not self.context.first_frame

    @property
    def is_final(self) -> bool:
        """Whether the speech ends here. It goes on if the segment closes only for its length."""
        return self.closes not in (None, "length")

    def seconds(self, frame: int) -> float:
        """A frame's time in the stream. Silence that pads a closing chunk gets the real audio's end."""
        seconds = self.origin_seconds + max(frame - self.context.first_frame, 0) / FRAMES_PER_SECOND
        return min(round(min(seconds, self.audio_time), 3), self.audio_time)


@dataclass(frozen=True)
class Preview:
    """A segment's first half second, encoded by itself to give an early partial. Its states are not kept."""

    mel: Mel
    context: AudioContext
    audio_time: float


@dataclass(frozen=True)
class Change:
    """New settings take effect at this step."""

    settings: StreamSettings
    audio_time: float


@dataclass(frozen=True)
class Reset:
    """Nothing before this step is context for what comes after it."""

    audio_time: float


@dataclass(frozen=True)
class End:
    audio_time: float


# `SpeechStart` and `Flushed` are events already. They pass through the stages to keep their place in line.
Step = Chunk | Preview | Change | Reset | End | SpeechStart | Flushed


@dataclass(frozen=True)
class Feedback:
    """What the decoder stage tells the segmenter after a chunk.

    Only the decoder knows how many text positions are left, and where a cut would not split a word. Waiting
    for feedback stops the two stages from overlapping, so the segmenter waits only where it must.
    """

    # Up to this frame, the text is sure to fit into the decoder's positions. Later chunks need feedback.
    safe_frames: int
    # After a rollover or a change of language, this frame of the old window becomes frame 0 of the new one.
    restart_frame: int | None = None
    # The restart has also closed the segment, so the length of the next one counts from there.
    closes_segment: bool = False
    # After a chunk at a pause: how long that pause must last to close the segment.
    pause_ms: int | None = None
    # After a final chunk: the segment's language, and whether the next segment must do without its audio.
    language: str | None = None
    drops_past: bool = False
