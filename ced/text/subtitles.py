"""Cutting committed words into cues that can be read in the time that they are shown."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ced.events import Commit, Done, Event, Segment
from ced.text.scripts import continues_word
from ced.text.transcript import find_words

MAX_LINE_COLUMNS = 42  # a Chinese or Japanese character takes two
MAX_CUE_SECONDS = 7.0
MIN_CUE_SECONDS = 1.0
LINGER_SECONDS = 0.3
CUE_BREAK_PAUSE_SECONDS = 1.0

_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMrs)(?<!\bMs)(?<!\bDr)(?<!\bSt)[.!?…。！？؟।][\"'”’»」』)）]*$")
_CLAUSE_END = re.compile(r"[,;:—，、；：،][\"'”’»」』)）]*$")
_NEVER_ENDS_LINE = "¿¡([{“‘«「『（《"
_CLOSING = re.compile(rf"[^\s{re.escape(_NEVER_ENDS_LINE)}]*")
_NEVER_STARTS_LINE = "、。，．！？：；」』）》ーぁぃぅぇぉっゃゅょァィゥェォッャュョ々"


@dataclass(frozen=True)
class Cue:
    start_ms: int
    end_ms: int
    lines: tuple[str, ...]
    channel: int | None = None


@dataclass
class _Piece:
    """Text that is never split, with its leading space if it has one."""

    text: str
    start: float
    end: float


class CueCutter:
    """Events in, cues out, a segment at a time. Cues are in order, and never overlap or lose text."""

    def __init__(self) -> None:
        self._commits: list[Commit] = []
        self._shown_until_ms = 0
        self._audio_time = 0.0

    def feed(self, event: Event) -> list[Cue]:
        self._audio_time = event.audio_time
        if isinstance(event, Commit):
            self._commits.append(event)
        elif isinstance(event, Segment):
            # Speech goes straight on after a cut for length, so the last cue must not linger.
            return self._cut(event.end if event.reason == "length" else event.audio_time)
        elif isinstance(event, Done):
            return self.drain()
        return []

    def drain(self) -> list[Cue]:
        return self._cut(self._audio_time)

    def _cut(self, latest_end: float) -> list[Cue]:
        whole, self._commits = _pieces(self._commits, self._audio_time), []
        pieces = [part for piece in whole for part in _within_line(piece) if part.text.strip()]
        runs = list(_split(pieces)) if pieces else []
        limits = [run[0].start for run in runs[1:]] + [latest_end]
        return [self._cue(run, limit) for run, limit in zip(runs, limits, strict=False)]

    def _cue(self, run: Sequence[_Piece], latest_end: float) -> Cue:
        start, spoken_until = run[0].start, run[-1].end
        end = max(spoken_until, min(latest_end, max(spoken_until + LINGER_SECONDS, start + MIN_CUE_SECONDS)))
        start_ms = max(round(start * 1000), self._shown_until_ms)
        self._shown_until_ms = max(round(end * 1000), start_ms + 1)
        return Cue(start_ms, self._shown_until_ms, _lines(run) or (_text(run),))


def columns(text: str) -> int:
    return sum(_character_columns(character) for character in text)


def _character_columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _tidy(text: str) -> str:
    # A line break inside a cue could end it, and start a forged one.
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)


def _pieces(commits: Sequence[Commit], audio_time: float) -> list[_Piece]:
    """Punctuation joins the word before it, unless a space or its kind ties it to the next."""
    pieces: list[_Piece] = []
    placed, rest = find_words(commits)
    for between, word in [*placed, (rest, None)]:
        if between is None:
            continue
        if pieces and (closing := _CLOSING.match(between)):
            pieces[-1].text += closing[0]
            between = between[closing.end() :]
        if word is None and not between.strip():
            break
        at = pieces[-1].end if pieces else audio_time
        text, start, end = (between + word.text, word.start, word.end) if word else (between, at, at)
        if pieces and _is_tied(pieces[-1].text, _tidy(text)):
            text, start = pieces[-1].text + text, pieces.pop().start
        pieces.append(_Piece(text, start, end))
    return pieces


def _is_tied(previous: str, text: str) -> bool:
    return (
        previous[-1] in _NEVER_ENDS_LINE
        or text[0] in _NEVER_STARTS_LINE
        or unicodedata.category(text[0]).startswith("M")
        or continues_word(previous, text.lstrip("([{"))  # f(x) too
    )


def _within_line(piece: _Piece) -> Iterator[_Piece]:
    """The piece, or parts of it that share its time if it is wider than a line."""
    parts = [""]
    for character in _tidy(piece.text):
        if columns((parts[-1] + character).strip()) > MAX_LINE_COLUMNS:
            parts.append("")
        parts[-1] += character
    seconds = (piece.end - piece.start) / len(parts)
    for index, part in enumerate(parts):
        yield _Piece(part, piece.start + index * seconds, piece.start + (index + 1) * seconds)


def _text(run: Sequence[_Piece]) -> str:
    return " ".join("".join(piece.text for piece in run).split())


def _split(run: Sequence[_Piece]) -> Iterator[Sequence[_Piece]]:
    """Halve at the most natural place until each part makes a cue, which leaves no stray last word."""
    pauses = [at for at in range(1, len(run)) if run[at].start - run[at - 1].end >= CUE_BREAK_PAUSE_SECONDS]
    if len(run) == 1 or (not pauses and run[-1].end - run[0].start <= MAX_CUE_SECONDS and _lines(run)):
        yield run
        return
    at = _best_break(run, pauses or range(1, len(run)))
    yield from _split(run[:at])
    yield from _split(run[at:])


def _lines(run: Sequence[_Piece]) -> tuple[str, ...] | None:
    """One line or two, or None if the run does not fit."""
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


def _best_break(run: Sequence[_Piece], places: Sequence[int]) -> int:
    columns_before = [0, *accumulate(columns(piece.text) for piece in run)]

    def score(at: int) -> float:
        previous = run[at - 1]
        punctuation = (
            0.8 if _SENTENCE_END.search(previous.text) else 0.5 * bool(_CLAUSE_END.search(previous.text))
        )
        pause = min(0.5, max(0.0, run[at].start - previous.end))
        imbalance = abs(2 * columns_before[at] / max(1, columns_before[-1]) - 1)  # 0 midway, 1 at an end
        return punctuation + pause - imbalance

    return max(places, key=score)
