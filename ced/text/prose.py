"""Dividing committed text for reading: into speakers' runs, paragraphs and sentences."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from ced.events import Commit, Done, Event, Segment, Word, is_last
from ced.text.scripts import continues_word, end_of, ends_sentence
from ced.text.transcript import find_words, spelled_words

OPENING_MARKS = "¿¡([{“‘«「『（《"
_CLOSING = re.compile(rf"[^\s{re.escape(OPENING_MARKS)}]*")

# How long output waits in case another channel has earlier text. It is twice the longest segment.
CHANNEL_WAIT_SECONDS = 60


@dataclass(frozen=True)
class SpeakerRun:
    speaker: int | None
    text: str
    words: tuple[Word, ...]

    @property
    def start(self) -> float:
        return self.words[0].start

    @property
    def end(self) -> float:
        return self.words[-1].end


class RunCutter:
    """Cuts commits into runs. A run is what one speaker says without a pause of `pause_seconds` or more."""

    def __init__(self, pause_seconds: float = math.inf) -> None:
        self._pause_seconds = pause_seconds
        self._last: Word | None = None
        self._since_last = ""  # the text after that word, such as its full stop
        self._run_start = 0.0

    def cut(self, commit: Commit) -> Iterator[tuple[bool, Commit]]:
        """Splits a commit where runs begin. Each part comes with whether it opens a new run."""
        opens, part = False, replace(commit, text="", words=())
        placed, rest = find_words([commit])
        for between, word in placed:
            text = "" if between is None else between + word.text
            last, marks = self._last, closing_marks(self._since_last + (between or ""))
            self._last, self._since_last = word, ""
            if not last or (self._opens_run(last, marks, word) and not continues_word(last.text, text)):
                self._run_start = word.start
                closing = closing_marks(between or "") if last else ""  # these marks end the old run
                if part.text + closing or part.words:
                    yield opens, replace(part, text=part.text + closing)
                opens, part, text = True, replace(part, text="", words=()), text[len(closing) :]
            part = replace(part, text=part.text + text, words=(*part.words, word))
        self._since_last = end_of(self._since_last + rest)
        yield opens, replace(part, text=part.text + rest)

    def _opens_run(self, last: Word, marks: str, word: Word) -> bool:
        """Whether `word` opens a new run. `marks` is the punctuation after the `last` word."""
        return last.speaker != word.speaker or word.start - last.end >= self._pause_seconds


def closing_marks(between: str) -> str:
    """Returns the marks at the start of a gap between words, which belong to the word before it."""
    return match[0] if (match := _CLOSING.match(between)) else ""


def speaker_runs(commits: Iterable[Commit], pause_seconds: float = math.inf) -> list[SpeakerRun]:
    return cut_runs(commits, RunCutter(pause_seconds))


def cut_runs(commits: Iterable[Commit], cutter: RunCutter) -> list[SpeakerRun]:
    groups: list[list[Commit]] = []
    for opens, part in (each for commit in commits for each in cutter.cut(commit)):
        if opens:
            groups.append([])
        if groups:
            groups[-1].append(part)
    return [
        SpeakerRun(parts[0].words[0].speaker, "".join(part.text for part in parts).strip(), words)
        for parts in groups
        if (words := spelled_words(parts))
    ]


@dataclass(frozen=True)
class Break:
    """How long a pause must be to end a run.

    It is `pause_seconds` until the run is half of `max_seconds` long, and then shrinks steadily to nothing.
    """

    pause_seconds: float
    max_seconds: float

    def is_due(self, pause_seconds: float, length_seconds: float) -> bool:
        share = 2 * (1 - length_seconds / self.max_seconds)
        return max(0.0, pause_seconds) >= self.pause_seconds * min(1.0, share)


@dataclass(frozen=True)
class Breaks:
    after_sentence: Break
    in_sentence: Break


PARAGRAPHS = Breaks(after_sentence=Break(2.0, 60.0), in_sentence=Break(5.0, 120.0))
SENTENCES = Breaks(after_sentence=Break(0.0, math.inf), in_sentence=Break(2.0, 30.0))


class ProseCutter(RunCutter):
    """Cuts at `breaks` and at each change of speaker. Speakers with the same name count as one."""

    def __init__(self, breaks: Breaks, speaker_names: Mapping[int, str] = {}) -> None:
        super().__init__()
        self._breaks, self._names = breaks, speaker_names

    def _opens_run(self, last: Word, marks: str, word: Word) -> bool:
        is_sentence = ends_sentence(last.text + marks, word.text)
        rule = self._breaks.after_sentence if is_sentence else self._breaks.in_sentence
        is_due = rule.is_due(word.start - last.end, last.end - self._run_start)
        return is_due or self._person(last) != self._person(word)

    def _person(self, word: Word) -> str | int | None:
        return None if word.speaker is None else self._names.get(word.speaker, word.speaker)


@dataclass
class Sentence:
    text: str
    words: list[Word]
    start: float
    end: float
    channel: int | None


class Sentences:
    """Turns events into the sentences of all channels, in order of their starts.

    If it is `live`, a pause also ends a sentence, and sentences do not wait for other channels.
    """

    def __init__(self, live: bool) -> None:
        self._live = live
        self._cutters: defaultdict[int | None, RunCutter] = defaultdict(lambda: ProseCutter(SENTENCES))
        self._open: dict[int | None, Sentence] = {}  # by channel
        self._closed: list[Sentence] = []

    def feed(self, event: Event) -> list[Sentence]:
        if isinstance(event, Commit):
            self._take(event)
        elif isinstance(event, Done) or (isinstance(event, Segment) and self._ends_sentence(event)):
            self._close(event.channel)
        if is_last(event):
            return self.drain()
        if self._live or event.channel is None:
            return self._release(math.inf)
        starts = [sentence.start for sentence in self._open.values()]
        return self._release(min([event.audio_time - CHANNEL_WAIT_SECONDS, *starts]))

    def drain(self) -> list[Sentence]:
        for channel in list(self._open):
            self._close(channel)
        return self._release(math.inf)

    def _ends_sentence(self, segment: Segment) -> bool:
        return segment.reason != "length" and (self._live or ends_sentence(segment.text))

    def _take(self, commit: Commit) -> None:
        channel = commit.channel
        for opens, part in self._cutters[channel].cut(commit):
            if opens:
                self._close(channel)
            start = part.words[0].start if part.words else commit.audio_time
            if channel not in self._open and (part.words or any(map(str.isalnum, part.text))):
                self._open[channel] = Sentence("", [], start, start, channel)
            if sentence := self._open.get(channel):
                sentence.text += part.text
                sentence.words += part.words
                sentence.end = max([sentence.end, *(word.end for word in part.words)])

    def _close(self, channel: int | None) -> None:
        if sentence := self._open.pop(channel, None):
            self._closed.append(sentence)

    def _release(self, started_before: float) -> list[Sentence]:
        due = [sentence for sentence in self._closed if sentence.start < started_before]
        self._closed = [sentence for sentence in self._closed if sentence.start >= started_before]
        return due if None in self._cutters else sorted(due, key=lambda each: (each.start, each.channel))
