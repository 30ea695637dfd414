"""A monotonic alignment of the text to the voiced audio, which decides where decoding stops.

Each token uses up a little voiced audio. That audio must follow the previous token's, and must lie near the
peak of this token's cross-attention. Two rules follow:

1. Decoding stops at a token for which no audio is left. In mid-segment this means "wait for more audio".
2. End-of-text is ruled out while much speech lies past the last word.

Lengths here mostly count voiced frames, so a pause makes no room for text.

`Alignment` is for a live transcript. `WholeAlignment` and `LooseAlignment` relax it for a whole passage and
for a translation. None of them gives word times: those are found afterwards, by `token_spans`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.greedy import Filter, Logits, NoSymbols, Row, Rules, TextOnly
from ced.decoding.records import CERTAIN_VOICE, AudioContext, Hypothesis, TokenStep
from ced.text.scripts import is_unspaced
from ced.text.tokenizer import Tokenizer

MAX_TOKENS_PER_SECOND = 30  # scripts that take several tokens for each character come near this
_SPARE_TOKENS = 8  # allowed on top of that rate, however short the audio is

# How many voiced frames a token uses up.
DIGIT_FRAMES = 6.0  # a single digit
WORD_FRAMES = 4.0  # a word's first token
TOKEN_FRAMES = 1.5  # a later token of a word
MARK_FRAMES = 0.5  # punctuation, or part of a character

REACH_FRAMES = 15  # how far a token's audio may lie from the peak of its attention
_FINISHING_FRAMES = 10  # a word that has begun may use this much more audio than there is, to be finished
_WORD_TOKENS = 3  # a word's later token counts as being as far on in the audio as this many before it
_UNALIGNED_FRAMES, _UNALIGNED_FRAMES_AT_PAUSE = 45, 18  # this much speech past the text rules out its end
_SAME_PLACE_FRAMES = 5  # nobody says a word again this soon, so the copy would be from the same audio
_COPIES, _LONGEST_COPY = 3, 16  # a loop is this many copies in a row, each of at most that many tokens
_EDGE_FRAMES, _LIKELY_PROBABILITY = 8, 0.5  # a token this near the edge waits, unless it is this likely

_WHOLE_RUN_TOKENS = 3  # in a whole passage, it takes this many tokens to show a repeat
# A translation changes the order of words, so its attention says less about each word, and it gets more room.
_TRANSLATION_EDGE_FRAMES, _TRANSLATION_UNALIGNED_FRAMES = 55, 60
_TRANSLATION_RUN_TOKENS, _TRANSLATION_SAME_PLACE_FRAMES = 6, 40

_SPAN_QUANTILES = np.array([0.1, 0.9])  # these quantiles of a token's attention are its start and its end


def most_tokens(frames: int) -> int:
    """The most tokens that so many frames of speech could hold."""
    return _SPARE_TOKENS + frames * MAX_TOKENS_PER_SECOND // FRAMES_PER_SECOND


class _Kind(NamedTuple):
    spelling: bytes  # in lower case
    need: float  # how many voiced frames it uses up
    is_spoken: bool  # False for punctuation, whose attention says little about how far the text has got
    is_character: bool  # it is in a script without spaces, where each character counts as a word


@lru_cache(maxsize=8192)
def _kind(tokenizer: Tokenizer, token: int) -> _Kind:
    spelling, text = tokenizer.token_bytes(token).lower(), tokenizer.decode([token])
    if len(spelling.strip()) == 1 and spelling.strip().isdigit():
        need = DIGIT_FRAMES
    elif spelling.startswith(b" "):
        need = WORD_FRAMES
    else:
        need = TOKEN_FRAMES if any(map(str.isalnum, text)) else MARK_FRAMES
    is_part_of_character = not text
    return _Kind(spelling, need, need != MARK_FRAMES or is_part_of_character, any(map(is_unspaced, text)))


class _Place(NamedTuple):
    kind: _Kind
    frame: int  # the peak of its attention
    used: float  # how many of the window's voiced frames are used up, by this token and all before it
    reached: int  # the furthest `frame` of any spoken token so far


class Alignment:
    """The alignment of one hypothesis. `greedy` consults it at each token, through its `rules`.

    The hypothesis continues the committed `tokens`, which were said at `frames`. Unless it is `final`, it
    will be decoded again with more audio.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        tokens: Sequence[int],
        frames: Sequence[int],
        context: AudioContext,
        *,
        final: bool,
    ) -> None:
        self._tokenizer, self._context, self._final = tokenizer, context, final
        self._voiced_counts: list[int] = np.append(0, context.voiced.cumsum()).tolist()  # before each frame
        # The first place stands for the start of the text. Each token then has one.
        self._places = [_Place(_Kind(b"", WORD_FRAMES, False, False), 0, 0.0, 0)]
        for token, frame in zip(tokens, frames, strict=True):
            self._places.append(self._place(token, frame))
        self._committed = len(tokens)
        # The audio of earlier segments is used up, whatever text it got.
        last, first = self._places[-1], context.first_frame
        self._places[-1] = last._replace(
            used=max(last.used, self._voiced_before(first)), reached=max(last.reached, first)
        )
        # Why decoding has stopped, if it was for a repeat or a loop.
        self._repeated_tokens = 0
        self.stopped_at_loop = False

    @property
    def rules(self) -> Rules:
        filters: list[Filter] = [NoSymbols(self._tokenizer), TextOnly(self._tokenizer.end_of_text)]
        return Rules(self._tokenizer, filters, guards=[self.guard], stops=[self.stops])

    def guard(self, logits: Logits, row: Row) -> None:
        """Rules out end-of-text while speech goes on. Whisper is apt to end early, as at a full stop."""
        self._follow(len(row.tokens), (row.tokens[-1], row.frames[-1]) if row.tokens else None)
        if self._has_unaligned_speech() and logits.argmax() == self._tokenizer.end_of_text:
            logits[self._tokenizer.end_of_text] = -np.inf

    def stops(self, step: TokenStep, before: Sequence[TokenStep], context: AudioContext) -> bool:
        """Whether decoding must stop before this token. `before` are the hypothesis's tokens so far."""
        self._follow(self._committed + len(before), (before[-1].token, before[-1].peak) if before else None)
        place = self._place(step.token, step.peak)
        if not self._final and self._is_early(step):
            return True
        self._repeated_tokens = self._reread_tokens(place)
        return bool(self._repeated_tokens) or self._is_out_of_voice(place)

    def trimmed(self, found: Hypothesis) -> Hypothesis:
        """Returns the hypothesis without the start of a repeat, and without a hyphen that led into one.

        A repeat of several tokens shows only at its last token, so the others were already taken.
        """
        count = max(len(found.steps) - max(self._repeated_tokens - 1, 0), 0)
        is_repeat = self._repeated_tokens or self.stopped_at_loop
        if is_repeat and count and self._tokenizer.token_bytes(found.steps[count - 1].token) == b"-":
            count -= 1
        return replace(found, steps=found.steps[:count], ending=found.rows[count])

    def _voiced_before(self, frame: int) -> int:
        return self._voiced_counts[min(max(frame, 0), len(self._voiced_counts) - 1)]

    def _place(self, token: int, frame: int) -> _Place:
        kind, last = _kind(self._tokenizer, token), self._places[-1]
        used = last.used
        if kind.need != MARK_FRAMES:  # audio that the token has skipped is used up too
            used = max(used, self._voiced_before(frame) - REACH_FRAMES)
        reached = max(last.reached, frame) if kind.is_spoken else last.reached
        return _Place(kind, frame, used + kind.need, reached)

    def _follow(self, length: int, last: tuple[int, int] | None) -> None:
        """Brings the places up to date with a text of `length` tokens, whose `last` is (token, frame).

        The text has usually grown by one token, but biasing towards key terms can also take tokens back.
        """
        del self._places[max(length, self._committed + 1) :]
        if last and length > self._committed:
            self._places.append(self._place(*last))
        self._repeated_tokens, self.stopped_at_loop = 0, False

    @property
    def _unaligned_frames(self) -> int:
        """How many voiced frames lie between the reach of the text and the edge."""
        reach = self._places[-1].reached + REACH_FRAMES
        return self._voiced_before(self._context.frames) - self._voiced_before(reach)

    def _has_unaligned_speech(self) -> bool:
        # A sound with no text so far may be a noise, unless the voice detector is certain.
        is_speech = len(self._places) > 1 or self._context.voice_certainty >= CERTAIN_VOICE
        most = _UNALIGNED_FRAMES_AT_PAUSE if self._context.is_at_pause else _UNALIGNED_FRAMES
        return is_speech and self._unaligned_frames >= most

    def _is_early(self, step: TokenStep) -> bool:
        """Whether the token seems to be a guess at audio that has not come yet.

        Such a token is unlikely and attends to the edge, or its attention jumps back from the edge.
        """
        edge, hypothesis = self._context.frames, self._places[self._committed + 1 :]
        latest = max((place.frame for place in hypothesis[-2:]), default=0)
        jumps_back = edge - latest <= REACH_FRAMES and step.peak < latest - REACH_FRAMES
        return jumps_back or (edge - step.peak <= _EDGE_FRAMES and step.probability < _LIKELY_PROBABILITY)

    def _reread_tokens(self, place: _Place) -> int:
        """If this token ends a run that repeats text from the same audio, the run's length. Otherwise 0.

        A word's first token is a run by itself. Smaller tokens recur within ordinary words, so it takes as
        many of them as use up a word's worth of audio.
        """
        run = [place]
        for earlier in reversed(self._places):
            if _need(run) >= WORD_FRAMES or earlier.kind.need >= WORD_FRAMES:
                break
            run.insert(0, earlier)
        before = self._places[: len(self._places) + 1 - len(run)]
        return len(run) if _need(run) >= WORD_FRAMES and _repeats(run, before, _SAME_PLACE_FRAMES) else 0

    def _is_out_of_voice(self, place: _Place) -> bool:
        """Whether no voiced audio is left for this token, or it would go on with a loop."""
        kind = place.kind
        starts_word = kind.spelling.startswith(b" ")
        slack = 0 if starts_word else _FINISHING_FRAMES
        # The rest of a word may need no audio, and its attention then rests on some earlier pause.
        word = [] if starts_word or kind.is_character else self._places[-_WORD_TOKENS:]
        frame = max(each.frame for each in [*word, place])
        frames_behind = self._places[-1].used - self._voiced_before(frame)
        attends_to_used_audio = kind.need != MARK_FRAMES and frames_behind > REACH_FRAMES + slack
        is_past_all_audio = place.used - self._voiced_counts[-1] > slack
        return attends_to_used_audio or is_past_all_audio or self._stops_at_loop(place)

    def _stops_at_loop(self, place: _Place) -> bool:
        """Whether the token begins a fourth copy of the same tokens. Whisper loses count after three."""
        spellings = [each.kind.spelling for each in [*self._places[-_COPIES * _LONGEST_COPY :], place]]
        self.stopped_at_loop = place.kind.is_spoken and ends_in_loop(spellings, more=1)
        return self.stopped_at_loop


class WholeAlignment(Alignment):
    """For a passage that is decoded with all its audio in view, where one token's attention may be far off.

    So a token's place does not bind the next token, and it takes several tokens to show a repeat.
    """

    def _reread_tokens(self, place: _Place) -> int:
        run = [*self._places[1 - _WHOLE_RUN_TOKENS :], place]
        return len(run) if _repeats(run, self._places, _SAME_PLACE_FRAMES) else 0

    def _is_out_of_voice(self, place: _Place) -> bool:
        needed = _need([*self._places[self._committed + 1 :], place])
        return self._stops_at_loop(place) or needed > self._context.voiced_frames + _FINISHING_FRAMES


class LooseAlignment(Alignment):
    """For a translation. Its tokens use up no audio, it stops far from the edge, and repeats must be long."""

    def _has_unaligned_speech(self) -> bool:
        held_back = 0 if self._final else _TRANSLATION_EDGE_FRAMES
        return self._unaligned_frames >= _TRANSLATION_UNALIGNED_FRAMES + held_back

    def _is_early(self, step: TokenStep) -> bool:
        return self._context.frames - step.peak < _TRANSLATION_EDGE_FRAMES

    def _reread_tokens(self, place: _Place) -> int:
        run = [*self._places[1 - _TRANSLATION_RUN_TOKENS :], place]
        return len(run) if _repeats(run, self._places, _TRANSLATION_SAME_PLACE_FRAMES) else 0

    def _is_out_of_voice(self, place: _Place) -> bool:
        return False


def _need(places: Sequence[_Place]) -> float:
    return sum(place.kind.need for place in places)


def _repeats(run: Sequence[_Place], text: Sequence[_Place], within_frames: int) -> bool:
    """Whether the text has a copy of the run, since which attention has advanced by under so many frames."""
    spellings = [place.kind.spelling for place in run]
    for stop, last in enumerate(text, 1):
        if last.kind.spelling == spellings[-1] and stop >= len(run):
            copy = text[stop - len(run) : stop]
            advances = [new.frame - old.frame for new, old in zip(run, copy, strict=True)]
            if [place.kind.spelling for place in copy] == spellings and median(advances) < within_frames:
                return True
    return False


def ends_in_loop(text: Sequence[object], more: int = 0) -> bool:
    """Whether the text ends in three copies of the same items, and then `more` items of a fourth copy."""
    # A stretch is periodic if it equals itself shifted by one period.
    return any(
        text[-(_COPIES - 1) * period - more :] == text[-_COPIES * period - more : -period]
        for period in range(1, _LONGEST_COPY + 1)
        if len(text) >= _COPIES * period + more and text[-1] == text[-1 - period]
    )


def monotonic_starts(scores: NDArray[np.floating]) -> NDArray[np.int64]:
    """Gives each row of `scores` [rows, frames] a run of frames, in order, for the highest total score.

    This is a form of dynamic time warping. Returns each run's first frame. A run may be empty, and the first
    one starts at 0.
    """
    rows, frames = scores.shape
    totals = np.pad(scores.cumsum(axis=1, dtype=np.float64), ((0, 0), (1, 0)))  # each row's sum before t
    gains = np.zeros((rows, frames + 1))  # gains[row, t]: what starting that row at frame t is worth
    best = totals[0]  # best[t]: the highest score of the rows so far, on the frames before t
    for row in range(1, rows):
        gains[row] = best - totals[row]
        best = totals[row] + np.maximum.accumulate(gains[row])
    starts = np.zeros(rows, np.int64)
    stop = frames
    for row in range(rows - 1, 0, -1):
        starts[row] = stop = int(gains[row, : stop + 1].argmax())
    return starts


def token_spans(attention: NDArray[np.floating]) -> NDArray[np.int64]:
    """Returns each token's first and last frame [tokens, 2], from its attention [tokens, frames].

    A token's run of frames includes any pause beside it. So its span is only the part of that run where
    most of its attention lies.
    """
    starts = monotonic_starts(attention)
    last_frame = attention.shape[1] - 1
    spans = np.empty((len(starts), 2), np.int64)
    for row, (start, stop) in enumerate(zip(starts, [*starts[1:], last_frame + 1], strict=True)):
        mass = (attention[row, start:stop] ** 2).cumsum()
        spans[row] = start + (mass.searchsorted(mass[-1] * _SPAN_QUANTILES) if len(mass) else 0)
    return spans.clip(max=last_frame)
