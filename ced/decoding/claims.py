"""Every token claims voiced audio of its own: after the last token's, and near where it was heard.

Text therefore cannot run away, whatever it says. Claims are counted in voiced frames, so pauses take no room.
"""

from collections.abc import Sequence

import numpy as np

from ced.decoding.records import AudioContext, TokenStep
from ced.text.scripts import is_unspaced
from ced.text.tokenizer import Tokenizer

# What a word's first token claims, a later one, and punctuation or part of a character.
WORD_FRAMES, TOKEN_FRAMES, MARK_FRAMES = 4.0, 1.5, 0.5
REACH_FRAMES = 15  # how far from its attention's peak a token's claim may start
_FINISHING_FRAMES = 10  # by which a word that has begun may overdraw, since half a word helps no one
_LIKELY = 0.5
_RECENT_TOKENS, _WORD_TOKENS = 16, 4
_LATE_PEAK_FRAMES = 3
_SAME_PLACE_FRAMES = 8  # no one says a word twice in this time
_PEAK_TO_END_FRAMES = 4


class OutOfVoice:
    """A `Stop` at the first token with nothing to claim. The committed `tokens` ended at `frames`."""

    def __init__(
        self, tokenizer: Tokenizer, tokens: Sequence[int], frames: Sequence[int], heard: AudioContext
    ) -> None:
        self._tokenizer = tokenizer
        self._voiced: list[int] = np.append(0, heard.voiced.cumsum()).tolist()  # before each frame
        ends = list(zip(tokens, frames, strict=True))[-_RECENT_TOKENS:]
        self._written = [(token, end - _PEAK_TO_END_FRAMES) for token, end in ends]
        claimed = 0.0
        for token, frame in zip(tokens, frames, strict=True):
            claimed = self._claim(claimed, self._need(token), frame)
        self._claimed = [max(claimed, self._voiced[heard.first_frame])]  # before each new token

    def __call__(self, step: TokenStep, before: Sequence[TokenStep], heard: AudioContext) -> bool:
        claimed, need, voiced = self._claimed[len(before)], self._need(step.token), self._voiced
        self._claimed[len(before) + 1 :] = [end := self._claim(claimed, need, step.peak)]
        if need == MARK_FRAMES:
            return claimed > voiced[-1] + _FINISHING_FRAMES
        if need == TOKEN_FRAMES:
            place = voiced[min(self._word_peak(step, before), len(voiced) - 1)]
            return max(claimed - place - REACH_FRAMES, end - voiced[-1]) > _FINISHING_FRAMES
        overdraft = max(claimed - voiced[step.peak] - REACH_FRAMES, end - voiced[-1])
        # A guess that looks past the last voice would take the end of the word before it.
        is_past_voice = voiced[max(step.peak - _LATE_PEAK_FRAMES, 0)] == voiced[-1]
        follows_word = claimed > voiced[heard.first_frame]
        is_invented = step.probability < _LIKELY and is_past_voice and follows_word
        return (
            overdraft > 0 or is_invented or self._is_written(step, before) or self._rereads_last(step, heard)
        )

    def _word_peak(self, step: TokenStep, before: Sequence[TokenStep]) -> int:
        """The rest of a word may need no audio, and its attention then rests on some earlier pause."""
        if any(map(is_unspaced, self._tokenizer.decode([step.token]))):
            return step.peak  # a word of its own
        peaks = [frame for _, frame in self._written] + [each.peak for each in before[-_WORD_TOKENS:]]
        return max([*peaks, step.peak][-_WORD_TOKENS:])

    def _is_written(self, step: TokenStep, before: Sequence[TokenStep]) -> bool:
        """The same word has claimed this very place. Earlier repeats make the decoder sure of one more."""
        spell, earlier = self._tokenizer.token_bytes, [(each.token, each.peak) for each in before]
        return any(
            abs(frame - step.peak) <= _SAME_PLACE_FRAMES and spell(token).lower() == spell(step.token).lower()
            for token, frame in self._written + earlier[-_RECENT_TOKENS:]
        )

    def _rereads_last(self, step: TokenStep, heard: AudioContext) -> bool:
        """An earlier segment's last word again, from that segment's voice. Its own time may be wrong."""
        is_earlier = step.peak < heard.first_frame and heard.voiced[step.peak]
        return is_earlier and any(token == step.token for token, _ in self._written[-2:])

    def _need(self, token: int) -> float:
        if self._tokenizer.token_bytes(token).startswith(b" "):
            return WORD_FRAMES
        return TOKEN_FRAMES if any(map(str.isalnum, self._tokenizer.decode([token]))) else MARK_FRAMES

    def _claim(self, claimed: float, need: float, frame: int) -> float:
        if need == MARK_FRAMES:  # its attention lies anywhere
            return claimed + need
        return max(claimed, self._voiced[min(frame, len(self._voiced) - 1)] - REACH_FRAMES) + need
