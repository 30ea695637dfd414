"""Resumes a stream after a lost connection, so that the user sees no word twice and loses none.

The client cannot resume just after the last committed word, because word times are too rough to cut the audio
at, and the model needs the start of the sentence. So it sends the whole open segment again, from the
`ResendBuffer`. The new server then commits some words that the user already has, which the `Splicer` drops.
"""

import json
import re
from collections import deque
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from ced.events import (
    Commit,
    Done,
    Event,
    Flushed,
    Partial,
    Revision,
    Segment,
    SpeechStart,
    Translation,
    TurnEnd,
    Word,
)
from ced.text.revisions import RevisionApplier
from ced.text.scripts import end_of, is_unspaced, spaced_after
from ced.text.transcript import DoneTexts, TurnText

SAMPLE_BYTES = 2

LEAD_IN_SECONDS = 2.0  # silence to keep, since the server may later find that speech started in it
OVERLAP_WORDS = 4  # after a segment that was cut for length, this many of its words are sent again
CLEARLY_PAST_SECONDS = 1.0  # a word that starts this long after the last committed word is not a repeat
EDITS_PER_SECOND = 6  # a second of difference in time counts as this many wrong letters

_WIDE_PUNCTUATION = re.compile("[\u3000-\u303f\u30fb\uff00-\uffef]")  # such a mark needs no space beside it


class ResendBuffer:
    """Audio and commands, kept until no new connection could need them. Positions count samples."""

    def __init__(self, channels: int = 1) -> None:
        self._channels, self.frame_bytes = channels, channels * SAMPLE_BYTES
        self._audio = bytearray()
        self._first_sample = 0
        self._commands: deque[tuple[int, dict[str, Any]]] = deque()  # unanswered, with their positions
        self._commands_sent = 0
        self.sent = 0

    @property
    def total(self) -> int:
        return self._first_sample + len(self._audio) // self.frame_bytes

    def add_audio(self, data: bytes) -> None:
        self._audio += data

    def add_command(self, command: dict[str, Any]) -> None:
        self._commands.append((self.total, command))

    def answered(self) -> dict[str, Any]:
        """Forget the oldest command, which the server has answered, and return it."""
        self._commands_sent -= 1
        return self._commands.popleft()[1]

    def forget_before(self, position: int) -> None:
        count = max(0, min(position, self.sent) - self._first_sample)
        del self._audio[: count * self.frame_bytes]
        self._first_sample += count

    def rewind(self) -> None:
        self.sent, self._commands_sent = self._first_sample, 0

    def mute(self, channel: int, before: int) -> None:
        """Silence a channel up to `before`, if it resumes later than the other channels do."""
        frames = np.frombuffer(self._audio, "<i2").reshape(-1, self._channels)
        frames[: max(before - self._first_sample, 0), channel] = 0

    def next_message(self, stop: int) -> bytes | str | None:
        """The next command, or the audio before it but not beyond `stop`. None if there is neither."""
        if self._commands_sent < len(self._commands):
            position, command = self._commands[self._commands_sent]
            if position <= self.sent:
                self._commands_sent += 1
                return json.dumps(command)
            stop = min(stop, position)
        start, self.sent = self.sent, max(self.sent, min(stop, self.total))
        begin, end = ((position - self._first_sample) * self.frame_bytes for position in (start, self.sent))
        return bytes(self._audio[begin:end]) or None


class Splicer:
    """Joins one channel's events from several connections into those of one stream."""

    def __init__(self, revised: bool = False, translated: bool = False) -> None:
        self.resume_seconds = 0.0  # audio before this is never needed again
        self._offset = 0.0  # where the current connection's audio starts
        self._has_reconnected = False
        self._audio_time = 0.0
        self._text = ""  # the last characters of the transcript
        self._texts = DoneTexts()  # a server's `Done` has at most the text of its own connection
        self._revised_texts: list[str] = []  # the revisions, and the commits that none replaced
        self._segment_text = ""
        self._turn = TurnText()
        self._speech_start: float | None = None
        self._unbroken = False  # the last segment was cut for length, and the speech goes on
        self._words: list[Word] = []  # the committed words whose audio would be sent again
        # After a reconnection, new commits are held here until they have got past `_words`.
        self._held_commits: list[Commit] | None = None
        self._needs_space = False
        self._repeats_break = False  # a dictated line break that was already committed is about to come again
        self._revisions: RevisionApplier | None = RevisionApplier() if revised else None
        self._closed_seconds = 0.0  # the end of the last segment or revision
        self._revisable_from = 0.0  # `_closed_seconds` when the current connection began
        self._translations = TranslationSplicer() if translated else None

    def restart(self, offset_seconds: float) -> None:
        """A new connection begins, with the audio from `offset_seconds`."""
        self._offset = offset_seconds
        self._has_reconnected = self._needs_space = True
        self._held_commits = [] if self._words else None
        self._revisable_from = self._closed_seconds
        if self._translations:
            self._translations.restart()

    def decoded(self, seconds: float) -> None:
        """The server has finished this much of the stream. If no speech is open, that can be dropped."""
        if self._speech_start is None and not self._unbroken and self._held_commits is None:
            self._resume_at(seconds - LEAD_IN_SECONDS)

    def take(self, event: Event) -> list[Event]:
        """Take an event of the current connection, and return the events that the user should get for it."""
        event = _shifted(event, self._offset) if self._has_reconnected else event
        if self._translations and isinstance(event, Translation):
            event = replace(event, audio_time=max(event.audio_time, self._audio_time))
            return self._texts.follow(self._translations.take(event))
        if self._translations and isinstance(event, Done):
            event = replace(event, translated_text="")
        if isinstance(event, Revision):
            # A revision that starts in audio that was sent again would repeat words, so it is dropped.
            events: list[Event] = [event] if event.start >= self._revisable_from else []
        else:
            events = self._drop_repeats(event) if self._has_reconnected else [event]
            events = [self._record(each) for each in events if not self._is_second_start(each)]
            events = [each for each in events if not isinstance(each, TurnEnd) or each.text]
        return [self._follow_revisions(each) for each in self._texts.follow(events)]

    def _follow_revisions(self, event: Event) -> Event:
        """Keep track of the revised text over all connections, and put it into `Done`."""
        if (revisions := self._revisions) is None:
            return event
        if isinstance(event, Revision | Segment) and event.text:
            self._closed_seconds = max(self._closed_seconds, event.end)
        if isinstance(event, Revision):
            event = replace(event, text=spaced_after(revisions.text, event.text))
        self._revised_texts += [each.text for each in revisions.feed(event) if isinstance(each, Commit)]
        return replace(event, revised_text="".join(self._revised_texts)) if isinstance(event, Done) else event

    def _is_second_start(self, event: Event) -> bool:
        return self._has_reconnected and isinstance(event, SpeechStart) and self._speech_start is not None

    def _drop_repeats(self, event: Event) -> list[Event]:
        """Hold back a new connection's commits until it is clear which of their words are repeats."""
        held = self._held_commits
        if held is None:
            self._repeats_break &= not isinstance(event, Segment)
            return self._without_repeated_break(event) if isinstance(event, Commit) else [event]
        committed_until = self._words[-1].end
        if isinstance(event, Commit):
            held.append(event)
            words = [word for commit in held for word in commit.words]
            same = list(map(_letters, words[: len(self._words)])) == list(map(_letters, self._words))
            past = bool(words) and words[-1].start > committed_until + CLEARLY_PAST_SECONDS
            return self._release(held) if same or past else []
        is_old_segment = isinstance(event, Segment) and event.audio_time < committed_until
        if is_old_segment or isinstance(event, Partial | TurnEnd):
            return []
        if isinstance(event, Segment | Flushed | Done):
            return [*self._release(held), event]
        return [event]

    def _release(self, held: list[Commit]) -> list[Event]:
        """Join the held commits into one, without the words that the user already has."""
        self._held_commits = None
        words = [word for commit in held for word in commit.words]
        repeats = _count_repeats(self._words, words)
        text = "".join(commit.text for commit in held)
        for word in words[:repeats]:
            text = text.partition(word.text)[2]
        if not self._text[-1:].isalnum():  # the last word's punctuation was committed too
            text = re.sub(r"^[^\w\s]+", "", text)
        self._repeats_break = bool(repeats) and self._text.endswith("\n")
        self._needs_space = not repeats
        return self._without_repeated_break(replace(held[-1], text=text, words=tuple(words[repeats:])))

    def _without_repeated_break(self, commit: Commit) -> list[Event]:
        if self._repeats_break:
            commit = replace(commit, text=commit.text.lstrip() if commit.words else "")
            self._repeats_break = not commit.words
        return [commit] if commit.text else []

    def _record(self, event: Event) -> Event:
        """Note what the user is about to get, which decides where a new connection would resume."""
        if self._has_reconnected:
            event = self._fit_to_earlier(event)
        self._audio_time = event.audio_time
        match event:
            case SpeechStart():
                self._speech_start = event.start
                self._turn.take()  # drop any text from before `turns` was turned on
            case Commit():
                self._text = end_of(self._text + event.text)
                self._segment_text += event.text
                self._words += event.words
                self._turn.add(event)
            case TurnEnd():
                event = replace(event, text=self._turn.take())
            case Segment():
                self._close_segment(event)
            case Flushed():
                self._resume_at(event.audio_time)
                self._words = []
        return event

    def _fit_to_earlier(self, event: Event) -> Event:
        """Keep `audio_time` from going back, add a space at the join, and give a segment all its text."""
        event = replace(event, audio_time=max(event.audio_time, self._audio_time))
        if isinstance(event, Commit | Partial) and self._needs_space and event.text:
            self._needs_space = isinstance(event, Partial)
            edge = self._text[-1:] + event.text[0]
            needs_none = any(map(is_unspaced, edge)) or _WIDE_PUNCTUATION.search(edge)
            if self._text and not any(map(str.isspace, edge)) and not needs_none:
                return replace(event, text=" " + event.text)
        if isinstance(event, Segment):
            start = event.start if self._speech_start is None else min(event.start, self._speech_start)
            return replace(event, text=self._segment_text.strip(), start=start)
        return event

    def _close_segment(self, segment: Segment) -> None:
        self._speech_start, self._segment_text = None, ""
        self._unbroken = segment.reason == "length"
        translated_until = self._translations.until if self._translations else segment.end
        overlap = max(OVERLAP_WORDS, sum(word.end > translated_until for word in self._words))
        self._words = self._words[-overlap:] if self._unbroken and segment.text else []
        if self._unbroken:
            self._resume_at(self._words[0].start if self._words else segment.end)
        else:  # the middle of a pause is far from the words on both sides
            pause = segment.reason == "pause"
            self._resume_at((segment.end + segment.audio_time) / 2 if pause else segment.audio_time)

    def _resume_at(self, seconds: float) -> None:
        self.resume_seconds = max(self.resume_seconds, seconds)


def _count_repeats(committed: list[Word], again: list[Word]) -> int:
    """How many of the first words of `again` repeat `committed`.

    It is the count with the least cost, which is the edit distance plus a penalty for ending at another time.
    """
    letters = "".join(map(_letters, again))  # letters, because "ice cream" may come back as "icecream"
    edits = list(range(len(letters) + 1))  # a row of the edit distances, to each prefix of `letters`
    for letter in "".join(map(_letters, committed)):
        above, edits = edits, [edits[0] + 1]
        for index, other in enumerate(letters):
            edits.append(min(above[index] + (letter != other), above[index + 1] + 1, edits[-1] + 1))
    lengths = [0, *accumulate(len(_letters(word)) for word in again)]

    def cost(count: int) -> float:
        seconds_off = abs(again[count - 1].end - committed[-1].end) if count else CLEARLY_PAST_SECONDS
        return edits[lengths[count]] + EDITS_PER_SECOND * seconds_off

    return min(range(len(lengths)), key=cost)


def _letters(word: Word) -> str:
    return re.sub(r"\W", "", word.text).casefold()


def _shifted(event: Event, seconds: float) -> Event:
    def later(record: Event | Word) -> dict:
        names = [name for name in ("start", "end", "audio_time") if hasattr(record, name)]
        return {name: round(getattr(record, name) + seconds, 3) for name in names}

    if isinstance(event, Commit | Revision | Translation):
        event = replace(event, words=tuple(replace(word, **later(word)) for word in event.words))
    return replace(event, **later(event))


class TranslationSplicer:
    """Drops repeats from a translation. They are found by time, since they may come back in other words."""

    def __init__(self) -> None:
        self.text = ""  # the last characters of the translation
        self.until = 0.0  # the end of its last word
        self._is_repeating = False

    def restart(self) -> None:
        self._is_repeating = bool(self.text)

    def take(self, event: Translation) -> list[Event]:
        if self._is_repeating:
            text, words = event.text, list(event.words)
            while words and self._is_repeat(words[0]):
                text = text.partition(words.pop(0).text)[2]
            if not words and (event.words or not self.text[-1].isalnum()):
                return []
            event = replace(event, text=spaced_after(self.text, text), words=tuple(words))
            self._is_repeating = not words
        self.text = end_of(self.text + event.text)
        self.until = event.words[-1].end if event.words else self.until
        return [event]

    def _is_repeat(self, word: Word) -> bool:
        is_same_as_last = self.text.rstrip(".,?!").endswith(word.text.rstrip(".,?!"))
        return (is_same_as_last and word.start < self.until) or (word.start + word.end) / 2 < self.until
