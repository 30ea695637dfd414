"""Cutting committed words into subtitle cues that can be read in the time for which they are shown."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile

from ced.events import Commit, Done, Event, Partial, Segment, SpeechStart, Word, is_last
from ced.text.prose import OPENING_MARKS, closing_marks
from ced.text.scripts import continues_word, ends_in_abbreviation, ends_sentence, is_spoken_symbol
from ced.text.transcript import find_words

MAX_LINE_COLUMNS = 42  # a Chinese or Japanese character takes two
MAX_CUE_SECONDS = 7.0
MIN_CUE_SECONDS = 1.0  # unless the next cue starts sooner
SHORTEST_CUE_SECONDS = 0.5  # a cue lasts this long even if the next must then start late
LINGER_SECONDS = 0.3  # a cue stays this long after its last word
CUE_BREAK_PAUSE_SECONDS = 1.0
MAX_DELAY_SECONDS = 1.5  # a live cue is written at most this long after its last word was committed

_SPARE_SECONDS = 0.2  # a cue is due this much early, since the next tick may come that much later
_MAX_HELD_CHARACTERS = 500  # limits a piece, and the text between two pieces
_CLOSING_MARKS = re.compile(r"[^\w\s]+(?!\S)")
_MAX_HELD_WORDS = 100  # text without full stops is cut after this many
_CLAUSE_END = re.compile(r"[,;:—，、；：،][\"'”’»」』)）]*$")
_NEVER_STARTS_LINE = "、。，．！？：；」』）》ーぁぃぅぇぉっゃゅょァィゥェォッャュョ々"

_LEAD_SECONDS = 2.0  # speech may turn out to have started this long before its first event


@dataclass(frozen=True)
class Cue:
    start_ms: int
    end_ms: int
    lines: tuple[str, ...]
    channel: int | None = None
    speaker: int | None = None


@dataclass
class _Piece:
    """Text that is kept on one line, usually a word with its punctuation and its leading space."""

    text: str
    start: float
    end: float
    committed_at: float
    speaker: int | None = None


class CueCutter:
    """Turns one channel's events into cues, a sentence at a time. Cues never overlap or lose a word.

    A cue has up to two lines. If it needs the label of a channel or a new speaker, it has only one line of
    text. A `live` cutter must write each cue within `MAX_DELAY_SECONDS`, so it cannot always wait for the
    best break.
    """

    def __init__(self, live: bool = True) -> None:
        self._live = live
        self._pieces: list[_Piece] = []
        self._between = ""  # the text since the last word
        self._partial = ""
        self._shown_until_ms = 0
        self._audio_time = 0.0
        self._has_channel = False
        self._speaker: int | None = None  # of the last cue

    @property
    def open_since(self) -> float | None:
        """The start of the first word that is in no cue yet."""
        return self._pieces[0].start if self._pieces else None

    def feed(self, event: Event) -> list[Cue]:
        self._audio_time, self._has_channel = event.audio_time, event.channel is not None
        if isinstance(event, Commit | Partial):
            self._partial = event.text if isinstance(event, Partial) else ""
        if isinstance(event, Commit):
            return self._take(event)
        if isinstance(event, Done):
            return self.drain()
        if isinstance(event, Segment) and event.reason != "length":
            tail = (self._pieces[-1].text if self._pieces else "") + self._between
            return self.drain() if self._live or event.reason != "pause" or ends_sentence(tail) else []
        return self.tick(event.audio_time)

    def tick(self, audio_time: float) -> list[Cue]:
        """Returns the cues that are due now that the stream has reached `audio_time`."""
        self._audio_time = max(self._audio_time, audio_time)
        if not self._live or not self._pieces:
            return []
        if self._age(self._pieces[-1]) < MAX_DELAY_SECONDS - _SPARE_SECONDS:
            return []
        if not self._between and (guess := _CLOSING_MARKS.match(self._partial)):
            self._between = guess[0]  # take the mark from the partial, as its commit would be too late
        self._close_last()
        return self._cut(len(self._pieces), self._pieces[-1].end)  # it does not linger, as speech may go on

    def drain(self) -> list[Cue]:
        self._close_last()
        if self._pieces:
            self._pieces[-1].text += self._between.rstrip()
        elif any(map(str.isalnum, self._between)):  # text that came without words
            now = self._audio_time
            self._pieces.append(_Piece(self._between, now, now, now))
        self._between = ""
        return self._cut(len(self._pieces), self._audio_time)

    def _take(self, commit: Commit) -> list[Cue]:
        cues: list[Cue] = []
        placed, rest = find_words([commit])
        for between, word in placed:
            if between is not None:
                self._between += between
                self._add(word)
                cues += self._cut_if_due()
        self._between += rest
        return cues + (self.drain() if len(self._between) > _MAX_HELD_CHARACTERS else [])

    def _close_last(self) -> None:
        """Attaches pending punctuation to the last word, up to the first space or opening mark."""
        closing = closing_marks(self._between)
        if self._pieces:
            self._pieces[-1].text += closing
        elif not self._shown_until_ms or any(each.isalnum() or is_spoken_symbol(each) for each in closing):
            return
        # A mark is dropped if its word's cue was already written.
        self._between = self._between[len(closing) :]

    def _add(self, word: Word) -> None:
        # If the cue that ends in "3" was already written, `_close_last` would drop the point of "3.5".
        is_inside_number = len(self._between.strip()) == len(self._between) == 1 and word.text[:1].isdigit()
        if self._pieces or not is_inside_number:
            self._close_last()
        text, start, self._between = self._between + word.text, word.start, ""
        last = self._pieces[-1].text if self._pieces else ""
        if 0 < len(last) < _MAX_HELD_CHARACTERS and _must_stay_together(last, _tidy(text)):
            text, start = last + text, self._pieces.pop().start
        self._pieces.append(_Piece(text, start, word.end, self._audio_time, word.speaker))

    def _cut_if_due(self) -> list[Cue]:
        *head, word = pieces = self._pieces
        if not head:
            return []
        last, count = head[-1], 0
        is_sentence = ends_sentence(last.text, word.text) and word.start - head[0].start >= MIN_CUE_SECONDS
        if is_sentence or word.speaker != last.speaker or word.start - last.end >= CUE_BREAK_PAUSE_SECONDS:
            count = len(head)
        elif not self._live:
            count = _best_break(pieces, range(1, len(pieces))) if len(pieces) > _MAX_HELD_WORDS else 0
        elif not self._fits(pieces):
            count = _best_break(pieces, self._allowed_breaks(pieces))
        elif _CLAUSE_END.search(last.text) and columns(_text(head)) > MAX_LINE_COLUMNS:
            count = len(head)  # the whole sentence is unlikely to fit, and a later cut here would be too late
        return self._cut(count, pieces[count].start)

    def _age(self, piece: _Piece) -> float:
        return self._audio_time - piece.committed_at

    def _is_labelled(self, run: Sequence[_Piece]) -> bool:
        """Whether the run would need a speaker's or a channel's label if it became the next cue."""
        return self._has_channel or run[0].speaker not in (None, self._speaker)

    def _fits(self, run: Sequence[_Piece]) -> bool:
        lines = _lines(run) if run[-1].end - run[0].start <= MAX_CUE_SECONDS else None
        return lines is not None and len(lines) + self._is_labelled(run) <= 2

    def _allowed_breaks(self, run: Sequence[_Piece]) -> Sequence[int]:
        """Returns the indices at which the run may break. If live, the part before must not be overdue."""
        breaks: Sequence[int] = range(1, len(run))
        if self._is_labelled(run):  # a labelled cue has one line, so only breaks that fit it are offered
            breaks = list(takewhile(lambda at: self._fits(run[:at]), breaks)) or breaks
        if not self._live:
            return breaks
        return [at for at in breaks if self._age(run[at - 1]) <= MAX_DELAY_SECONDS] or breaks[-1:]

    def _split(self, run: Sequence[_Piece]) -> Iterator[Sequence[_Piece]]:
        """Splits near the middle, at the most natural place, until each part fits a cue.

        Unlike filling each cue in turn, this leaves no lone word at the end.
        """
        pauses = [
            at for at in range(1, len(run)) if run[at].start - run[at - 1].end >= CUE_BREAK_PAUSE_SECONDS
        ]
        if len(run) == 1 or (not pauses and self._fits(run)):
            self._speaker = run[0].speaker
            yield run
            return
        at = _best_break(run, pauses or self._allowed_breaks(run))
        yield from self._split(run[:at])
        yield from self._split(run[at:])

    def _cut(self, count: int, latest_end: float) -> list[Cue]:
        """Turns the first `count` pieces into cues. The last cue may linger until `latest_end`."""
        whole, self._pieces = self._pieces[:count], self._pieces[count:]
        pieces = [part for piece in whole for part in _within_line(piece) if part.text.strip()]
        runs = list(self._split(pieces)) if pieces else []
        limits = [run[0].start for run in runs[1:]] + [latest_end]
        return [self._cue(run, limit) for run, limit in zip(runs, limits, strict=False)]

    def _cue(self, run: Sequence[_Piece], latest_end: float) -> Cue:
        start, spoken_until = run[0].start, run[-1].end
        end = max(spoken_until, min(latest_end, max(spoken_until + LINGER_SECONDS, start + MIN_CUE_SECONDS)))
        start_ms = max(round(start * 1000), self._shown_until_ms)
        self._shown_until_ms = max(round(end * 1000), start_ms + round(SHORTEST_CUE_SECONDS * 1000))
        return Cue(start_ms, self._shown_until_ms, _lines(run) or (_text(run),), speaker=run[0].speaker)


def columns(text: str) -> int:
    """Returns the width of the text on screen, in which a Latin letter takes one column."""
    return sum(_character_columns(character) for character in text)


def _character_columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _tidy(text: str) -> str:
    # A blank line inside a cue would end it, and the text after it could pass for another cue.
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)


def _must_stay_together(previous: str, text: str) -> bool:
    return (
        previous[-1] in OPENING_MARKS
        or text[0] in _NEVER_STARTS_LINE
        or unicodedata.category(text[0]).startswith("M")
        or continues_word(previous.removesuffix("."), text.lstrip("([{"))  # 3.5, U.S. and f(x) too
    )


def _within_line(piece: _Piece) -> Iterator[_Piece]:
    """Yields the piece. One that is wider than a line is split into parts that divide its time."""
    parts = [""]
    for character in _tidy(piece.text):
        if columns((parts[-1] + character).strip()) > MAX_LINE_COLUMNS:
            parts.append("")
        parts[-1] += character
    seconds = (piece.end - piece.start) / len(parts)
    for index, part in enumerate(parts):
        yield replace(
            piece, text=part, start=piece.start + index * seconds, end=piece.start + (index + 1) * seconds
        )


def _text(run: Sequence[_Piece]) -> str:
    return " ".join("".join(piece.text for piece in run).split())


def _lines(run: Sequence[_Piece]) -> tuple[str, ...] | None:
    """Returns the run as one line or two, or None if it does not fit."""
    width = columns(_text(run))
    if width <= MAX_LINE_COLUMNS:
        return (_text(run),)
    if width > 2 * MAX_LINE_COLUMNS + 1:
        return None
    fitting = [
        at
        for at in range(1, len(run))
        if max(columns(_text(run[:at])), columns(_text(run[at:]))) <= MAX_LINE_COLUMNS
    ]
    if not fitting:
        return None
    at = _best_break(run, fitting)
    return _text(run[:at]), _text(run[at:])


def _best_break(run: Sequence[_Piece], breaks: Sequence[int]) -> int:
    columns_before = [0, *accumulate(columns(piece.text) for piece in run)]

    def score(at: int) -> float:
        previous = run[at - 1]
        punctuation = _punctuation_score(previous.text, run[at].text)
        pause = min(0.5, max(0.0, run[at].start - previous.end))
        imbalance = abs(2 * columns_before[at] / max(1, columns_before[-1]) - 1)  # 0 midway, 1 at an end
        return punctuation + pause - imbalance

    return max(breaks, key=score)


def _punctuation_score(before: str, after: str) -> float:
    if ends_in_abbreviation(before):  # a title or an initial stays with its name
        return -1.0
    if ends_sentence(before, after):
        return 0.8
    return 0.5 if _CLAUSE_END.search(before) or ends_sentence(before) else 0.0


class ChannelCues:
    """Runs a `CueCutter` for each channel, and merges their cues in the order of their starts."""

    def __init__(self, live: bool = True) -> None:
        self._live = live
        self._cutters: defaultdict[int | None, CueCutter] = defaultdict(lambda: CueCutter(live))
        self._open_since: dict[int, float] = {}
        self._held: list[Cue] = []
        self._shown_from_ms = 0

    def feed(self, event: Event) -> list[Cue]:
        cues = self._cutters[event.channel].feed(event)
        if event.channel is None:
            return cues
        self._held += [replace(cue, channel=event.channel) for cue in cues]
        if self._live:  # waiting for another channel's earlier cue would make this one late
            return self._release(math.inf)
        if isinstance(event, SpeechStart):
            self._open_since.setdefault(event.channel, event.start)
        elif isinstance(event, Commit) and event.words:
            self._open_since.setdefault(event.channel, event.words[0].start)
        elif isinstance(event, Segment):
            self._open_since.pop(event.channel, None)
            if event.reason == "length":  # the speech goes on
                self._open_since[event.channel] = event.end
        # A cue is released once no channel can still make an earlier one.
        uncut = [start for cutter in self._cutters.values() if (start := cutter.open_since) is not None]
        horizon = min([event.audio_time, *self._open_since.values(), *uncut]) - _LEAD_SECONDS
        return self._release(math.inf if is_last(event) else horizon)

    def tick(self, audio_time: float) -> list[Cue]:
        for channel, cutter in self._cutters.items():
            self._held += [replace(cue, channel=channel) for cue in cutter.tick(audio_time)]
        return self._release(math.inf) if self._live else []

    def drain(self) -> list[Cue]:
        for channel, cutter in self._cutters.items():
            self._held += [replace(cue, channel=channel) for cue in cutter.drain()]
        return self._release(math.inf)

    def _release(self, before_seconds: float) -> list[Cue]:
        self._held.sort(key=lambda cue: cue.start_ms)
        cues = []
        while self._held and self._held[0].start_ms < before_seconds * 1000:
            cue = self._held.pop(0)
            start_ms = self._shown_from_ms = max(cue.start_ms, self._shown_from_ms)
            cues.append(replace(cue, start_ms=start_ms, end_ms=cue.end_ms + start_ms - cue.start_ms))
        return cues
