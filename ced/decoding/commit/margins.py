"""The commit policy for a checkpoint that has no trained head."""

from collections.abc import Sequence

from ced.decoding.commit.candidates import Candidate
from ced.decoding.records import AudioContext

_MARGINS = ((0.8, 18), (0.5, 30), (-1, 45))  # above this sureness, this many frames behind the edge
_USUAL_RISK = 0.03  # at which the margins hold as they stand
_CAUTION_POWER = 0.3
_FEWEST_FRAMES = 32  # a segment's first guesses are its worst


class MarginRule:
    """The less sure the decoder, the further behind the edge a word must lie."""

    def settle(
        self, words: Sequence[Candidate], heard: AudioContext, risk: float, final: bool
    ) -> list[float]:
        caution = (_USUAL_RISK / risk) ** _CAUTION_POWER
        count = 0
        while count < len(words) and (final or self._is_safe(words[count], heard, caution)):
            count += 1
        return [word.probability for word in words[:count]]

    @staticmethod
    def _is_safe(word: Candidate, heard: AudioContext, caution: float) -> bool:
        sureness = min(step.probability for step in word.steps) * (1 - word.follower.continuing)
        margin = next(frames for least, frames in _MARGINS if sureness > least)
        return heard.frames >= _FEWEST_FRAMES and heard.frames - word.last_frame > margin * caution
