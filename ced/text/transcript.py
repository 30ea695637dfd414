"""Collecting events into a transcript, and into the texts that `Done` and `TurnEnd` carry."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from io import StringIO

from ced.events import MAX_DONE_CHARACTERS, Commit, Done, Event, Revision, Segment, Translation, Word
from ced.text.revisions import apply_revisions
from ced.text.scripts import is_ending

_PASSAGE_PAUSE_SECONDS = 1.0

_FIELDS: dict[type, str] = {Commit: "text", Revision: "revised_text", Translation: "translated_text"}


@dataclass(frozen=True)
class Transcript:
    """A whole recording's text, with any revisions applied. `language` is that of most of the text.

    With `multichannel`, `channels` has a transcript for each channel. The other fields then combine all the
    channels, in order of time.
    """

    text: str
    words: tuple[Word, ...]
    segments: tuple[Segment, ...]
    language: str | None
    duration: float
    channels: tuple["Transcript", ...] = ()
    translation: str | None = None  # if it was asked for

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> "Transcript":
        by_channel: defaultdict[int | None, list[Event]] = defaultdict(list)
        for event in apply_revisions(events):
            by_channel[event.channel].append(event)
        if not (numbers := [number for number in by_channel if number is not None]):
            return cls._of_channel(by_channel[None])
        channels = tuple(cls._of_channel(by_channel[number]) for number in range(max(numbers) + 1))
        passages = sorted(each for number in numbers for each in _translated_passages(by_channel[number]))
        segments = sorted((each for one in channels for each in one.segments), key=lambda each: each.start)
        words = sorted((word for one in channels for word in one.words), key=lambda word: word.start)
        return cls(
            text=" ".join(segment.text for segment in segments),
            words=tuple(words),
            segments=tuple(segments),
            language=_main_language(segments),
            duration=max(channel.duration for channel in channels),
            channels=channels,
            translation=None if channels[0].translation is None else " ".join(text for _, text in passages),
        )

    @classmethod
    def _of_channel(cls, events: Sequence[Event]) -> "Transcript":
        commits: list[Commit] = []
        segments: list[Segment] = []
        duration = 0.0
        for event in events:
            duration = max(duration, event.audio_time)
            if isinstance(event, Commit):
                commits.append(event)
            elif isinstance(event, Segment) and event.text:
                segments.append(event)
        return cls(
            text="".join(commit.text for commit in commits),
            words=spelled_words(commits),
            segments=tuple(segments),
            language=_main_language(segments),
            duration=duration,
            translation=_translation(events),
        )


def _translation(events: Sequence[Event]) -> str | None:
    texts = [event.text for event in events if isinstance(event, Translation)]
    is_asked = any(isinstance(event, Done) and event.translated_text is not None for event in events)
    return "".join(texts).lstrip() if texts or is_asked else None


def _translated_passages(events: Iterable[Event]) -> list[tuple[float, str]]:
    """Splits a translation at pauses into (start, text), so that channels merge in whole passages."""
    passages: list[list[Translation]] = []
    last_end = -math.inf
    for event in (each for each in events if isinstance(each, Translation)):
        if event.words and event.words[0].start - last_end >= _PASSAGE_PAUSE_SECONDS:
            passages.append([])
        if passages:
            passages[-1].append(event)
        last_end = event.words[-1].end if event.words else last_end
    return [(run[0].words[0].start, "".join(event.text for event in run).strip()) for run in passages]


def _main_language(segments: Iterable[Segment]) -> str | None:
    characters: Counter[str | None] = Counter()
    for segment in segments:
        characters[segment.language] += len(segment.text)
    return max(characters, key=characters.__getitem__, default=None)


def find_words(commits: Iterable[Commit]) -> tuple[list[tuple[str | None, Word]], str]:
    """Locates each word in its commit's text. Returns (gap, word) pairs, and the text after the last word.

    A gap is the text between a word and the one before. It is None if the commit's text lacks the word.
    """
    placed: list[tuple[str | None, Word]] = []
    between = ""
    for commit in commits:
        rest = commit.text
        for word in commit.words:
            before, found, after = rest.partition(word.text) if word.text else ("", "", rest)
            placed.append((between + before if found else None, word))
            if found:
                between, rest = "", after
        between += rest
    return placed, between


def spelled_words(commits: Iterable[Commit]) -> tuple[Word, ...]:
    """Returns whole words with their punctuation, even where a suffix or a mark came in a later commit."""
    words: list[Word] = []
    placed, rest = find_words(commits)
    for between, word in placed:
        _append(words, between or "", word)
    if words:
        words[-1] = replace(words[-1], text=(words[-1].text + rest).rstrip())
    return tuple(words)


def _append(words: list[Word], between: str, word: Word) -> None:
    if not words:
        words.append(replace(word, text=between.lstrip() + word.text))
        return
    last = words[-1]
    if is_ending(last.text, between, word.text):
        confidence = min(last.confidence, word.confidence)
        words[-1] = replace(last, text=last.text + between + word.text, end=word.end, confidence=confidence)
        return
    opening = re.search(r"(?<=\s)\S*$", between)
    split = opening.start() if opening else len(between)
    words[-1] = replace(last, text=(last.text + between[:split]).rstrip())
    words.append(replace(word, text=between[split:] + word.text))


class DoneTexts:
    """Collects a stream's text, and puts it into the `Done` event.

    With `limit`, it keeps only that many characters from the end of each text.
    """

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._texts: defaultdict[tuple[int | None, str], StringIO] = defaultdict(StringIO)  # by channel

    def follow(self, events: Iterable[Event]) -> list[Event]:
        return list(map(self.take, events))

    def take(self, event: Event) -> Event:
        """Records an event and returns it. `Done` comes back with its texts filled in."""
        if isinstance(event, Commit | Revision | Translation):
            self._add((event.channel, _FIELDS[type(event)]), event.text)
        return self._filled(event) if isinstance(event, Done) else event

    def _add(self, key: tuple[int | None, str], text: str) -> None:
        self._texts[key].write(text)
        if self._limit and self._texts[key].tell() > 2 * self._limit:
            # One extra character is kept, so that `_filled` can tell that the text was truncated.
            end = self._texts.pop(key).getvalue()[-self._limit - 1 :]
            self._texts[key].write(end)

    def _filled(self, done: Done) -> Done:
        asked = [field for field in _FIELDS.values() if getattr(done, field) is not None]
        texts = {field: self._texts[done.channel, field].getvalue() for field in asked}
        kept = {field: text[-self._limit :] if self._limit else text for field, text in texts.items()}
        return replace(done, truncated=kept != texts, **kept)  # type: ignore[arg-type]


class TurnText:
    """Collects the text of the current turn, for its `TurnEnd`."""

    def __init__(self) -> None:
        self._text = ""
        self.end = 0.0  # when the last word ended

    def add(self, commit: Commit) -> None:
        """Adds a commit, unless it is only punctuation that arrives after its turn has ended."""
        if commit.words or self._text:
            self._text = (self._text + commit.text)[-MAX_DONE_CHARACTERS:]
        if commit.words:
            self.end = commit.words[-1].end

    def take(self) -> str:
        text, self._text = self._text.strip(), ""
        return text
