"""What the encoder stage holds of the open segment, and of those that it joins on to."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ced.audio.mel import Mel, StreamingMel
from ced.audio.units import FRAME_SAMPLES, SAMPLE_RATE, Samples
from ced.decoding.revision import Passage
from ced.decoding.speakers.labeller import Sound


@dataclass(frozen=True)
class Past:
    """The earlier segments that the encoder's cache still holds, end to end."""

    mel: Mel
    voiced: NDArray[np.bool_]

    @property
    def frames(self) -> int:
        return len(self.voiced)

    def since(self, frame: int) -> "Past":
        return Past(self.mel[:, 2 * frame :], self.voiced[frame:])


@dataclass
class OpenSegment:
    """Frames count from the start of its past."""

    origin: int  # in samples
    onset: int
    past: Past
    mel: StreamingMel
    limit: int  # the frame at which it is too long
    committed: int
    carried: int  # frames that the first chunk takes in beyond its size
    opens: bool = True
    is_previewed: bool = False
    heard_out: int = -1  # the end of speech that last had a step of its own
    closing_pause: int | None = None  # in samples, as the decoder judged at that step

    def sound(self, samples: Samples, voiced: NDArray[np.bool_]) -> Sound:
        """Its own audio, for as many frames as `voiced` has beyond its past."""
        own = voiced[self.past.frames :]
        return Sound(self.origin / SAMPLE_RATE, samples[: len(own) * FRAME_SAMPLES].copy(), own)

    def fresh_audio(self, samples: Samples, voiced: NDArray[np.bool_], since: int, commit: int) -> Passage:
        """From the stream's sample `since`, unless it opens, up to the frame `commit`."""
        known = 0 if self.opens else (since - self.origin) // FRAME_SAMPLES
        view = Passage(samples, voiced[self.past.frames :]).audio(known, commit - self.past.frames)
        return Passage(view.samples.copy(), view.voiced)
