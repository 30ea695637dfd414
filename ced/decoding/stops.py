"""When live decoding stops short of end-of-text, because more passes would only make things up."""

from collections.abc import Sequence

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.greedy import TOKEN_FRAMES
from ced.decoding.records import AudioContext, TokenStep

MAX_TOKENS_PER_SECOND = 30  # scripts that take several tokens a character come near this
_SPARE_TOKENS = 8
_EDGE_FRAMES = 8
_LIKELY = 0.5


def most_tokens(frames: int) -> int:
    """That this much unread audio could hold."""
    return _SPARE_TOKENS + frames * MAX_TOKENS_PER_SECOND // FRAMES_PER_SECOND


def doubts_the_edge(step: TokenStep, before: Sequence[TokenStep], heard: AudioContext) -> bool:
    """A doubtful guess at audio that has barely begun."""
    return heard.frames - step.peak <= _EDGE_FRAMES and step.probability < _LIKELY


def ran_out_of_audio(step: TokenStep, before: Sequence[TokenStep], heard: AudioContext) -> bool:
    """The last two tokens reached the edge, and this one looks back."""
    reached = max((earlier.peak for earlier in before[-2:]), default=0)
    return heard.frames - reached <= TOKEN_FRAMES and step.peak < reached - TOKEN_FRAMES
