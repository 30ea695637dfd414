"""The rules about which token may come next. A filter changes one row of logits in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ced.decoding.records import AudioContext
from ced.decoding.speech import CERTAIN_VOICE
from ced.text.scripts import is_unspaced
from ced.text.tokenizer import Tokenizer

Logits = NDArray[np.float32]

TOKEN_FRAMES = 15  # how long a token may go on after its attention's peak
_STEADY_TOKENS = 3  # one token's attention may stray, so the furthest of this many says where the text is
_STOPS = frozenset(".,?!。、")


@dataclass(frozen=True)
class Row:
    """What is known as a token is chosen."""

    tokens: Sequence[int]  # the text so far, committed or not
    frames: Sequence[int]  # where each of them was heard
    peak: int  # where this row's attention is
    heard: AudioContext
    unscored_logit: float = -np.inf  # of the text tokens that the engine passed over, together

    @property
    def reached_frame(self) -> int:
        return max([self.heard.first_frame, *self.frames[-_STEADY_TOKENS:]])


Filter = Callable[[Logits, Row], None]


@dataclass(frozen=True)
class NoSymbols:
    """Whisper would describe sounds and speakers with these."""

    tokenizer: Tokenizer

    def __call__(self, logits: Logits, row: Row) -> None:
        logits[self.tokenizer.suppressed] = -np.inf


@dataclass(frozen=True)
class TextOnly:
    """Every special token but end-of-text belongs in the prefix."""

    end_of_text: int

    def __call__(self, logits: Logits, row: Row) -> None:
        logits[self.end_of_text + 1 :] = -np.inf


@dataclass(frozen=True)
class NoRereading:
    """Out of new audio, attention may go back to where this same token was written. The text ends there.

    Punctuation is exempt, since its attention often rests on an earlier pause. Not so in scripts without
    spaces, where it is what ends a loop.
    """

    tokenizer: Tokenizer
    reach_frames: int = 2 * TOKEN_FRAMES

    def __call__(self, logits: Logits, row: Row) -> None:
        if row.peak >= row.reached_frame - self.reach_frames:
            return
        best = int(logits.argmax())
        is_spaced = not any(map(is_unspaced, self.tokenizer.decode(row.tokens[-3:])))
        if is_spaced and self.tokenizer.decode([best]) in _STOPS and row.tokens[-1:] != [best]:
            return
        places = (frame for token, frame in zip(row.tokens, row.frames, strict=True) if token == best)
        if any(abs(row.peak - frame) <= self.reach_frames for frame in places):
            logits[best], logits[self.tokenizer.end_of_text] = -np.inf, np.inf


@dataclass(frozen=True)
class NoEarlyEnd:
    """Whisper may end the text at a full stop, or before a word, though speech goes on."""

    tokenizer: Tokenizer
    unread_frames: int = 45  # of voice
    unread_frames_at_pause: int = 18  # no word is then half said

    def __call__(self, logits: Logits, row: Row) -> None:
        is_speech, most = row.tokens or row.heard.voice_certainty >= CERTAIN_VOICE, self.unread_frames
        if row.heard.is_at_pause:
            most = self.unread_frames_at_pause
            if self.tokenizer.decode(row.tokens[-1:]) in _STOPS:  # it looks at the word after it
                row = replace(row, frames=row.frames[:-1])
        is_behind = row.heard.voiced_between(row.reached_frame + TOKEN_FRAMES) >= most
        if is_speech and is_behind and logits.argmax() == self.tokenizer.end_of_text:
            logits[self.tokenizer.end_of_text] = -np.inf


@dataclass(frozen=True)
class NoMuteSegment:
    """Whisper may pass over a short answer. A certain voice has said something."""

    end_of_text: int

    def __call__(self, logits: Logits, row: Row) -> None:
        has_text = row.tokens and max(row.frames[-_STEADY_TOKENS:]) >= row.heard.first_frame
        is_remnant = row.heard.voiced[0] and not row.heard.first_frame  # of a word that a flush has cut
        if not (has_text or is_remnant) and row.heard.voice_certainty >= CERTAIN_VOICE:
            logits[self.end_of_text] = -np.inf


@dataclass(frozen=True)
class NoLoops:
    """The same tokens again and again, while attention stays put. Speech that repeats moves it on."""

    copies: int = 3
    longest_period: int = 16
    frames_a_token: int = 2  # no speech is faster

    def __call__(self, logits: Logits, row: Row) -> None:
        best, recent = int(logits.argmax()), self.copies * self.longest_period - 1
        tokens, frames = [*row.tokens[-recent:], best], [*row.frames[-recent:], row.peak]
        for period in range(1, len(tokens) // self.copies + 1):
            if tokens[-self.copies * period :] == tokens[-period:] * self.copies:
                advance = np.median(np.subtract(frames[-period:], frames[-2 * period : -period]))
                if advance < self.frames_a_token * period:
                    logits[best] = -np.inf
                return
