"""A stream's third stage, the second pass. It gathers audio and commits into stretches, and revises each one.

A stretch ends at a pause, at a change of language, or when it is long. It is encoded whole, after the states
of the stretches before it. Its commits are the draft for speculative decoding.

With a whole stretch in view, Whisper may skip a sentence and give that time to the next word. This leaves no
gap for `passages.py` to find. So each revision is compared with its commits, and gets back what it omitted.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import pairwise

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.passages import Encoded, Passage, PassageReader, Task
from ced.decoding.window import Memory, is_misleading
from ced.events import Commit, Done, Event, Revision, Word
from ced.settings import StreamSettings
from ced.speakers.labeller import SpeakerChange, with_speakers
from ced.streaming.steps import Change, Chunk, Reset, Step
from ced.streaming.writer import timed_words
from ced.text.scripts import continues_word, end_of, ends_sentence, is_unspaced, spaced_after
from ced.text.transcript import find_words, spelled_words

_LONGEST_FRAMES = 22 * FRAMES_PER_SECOND  # a stretch is cut here, which leaves room for some past
_PASSAGE_FRAMES = 29 * FRAMES_PER_SECOND  # the most that a stretch and its past may have together
_KEPT_FRAMES = 12 * FRAMES_PER_SECOND  # how much of the past is kept when there is no room for it all
MAX_WAITING_SECONDS = 60  # with more speech than this to revise, live decoding waits for the second pass

# A revision has omitted words if it replaces them with text that is shorter by this many letters. On read
# speech, a correction takes away at most 6 letters, and a skipped sentence 56 or more.
_OMITTED_LETTERS = 8
_OMITTED_SHARE = 1 / 3  # it must also lose this share, since a long garbled phrase may well get a bit shorter
_SYLLABLE_LETTERS = 3  # a digit or a Chinese character counts as this many letters


@dataclass(frozen=True)
class _Stretch:
    audio: Passage
    start: float  # the time of the audio's start in the stream
    commits: list[Commit]
    audio_time: float  # that of its last chunk
    settings: StreamSettings  # as they were at its end
    speakers: Sequence[SpeakerChange] | None = None
    resets: int = 0  # how many resets of the stream came before it

    @property
    def end(self) -> float:
        return self.start + self.audio.frames / FRAMES_PER_SECOND


class Reviser:
    """The decoder stage calls `observe`, while another thread may be in `revise`."""

    def __init__(self, reader: PassageReader, settings: StreamSettings) -> None:
        self._reader = reader
        # `observe` gathers the open stretch, and queues it once it closes. `Done` is queued last.
        self._open = _Stretch(Passage.empty(), 0.0, [], 0.0, settings)
        self.waiting: deque[_Stretch | Done] = deque()
        self.has_ended = False
        # `revise` keeps this context from one stretch to the next.
        self._past: Encoded | None = None  # the states and the revised text of the latest stretches
        self._memory = Memory()  # the text before those
        self._past_key: tuple[str | None, int] = (None, 0)  # their language and `resets`
        self._last_end = 0.0  # the end of the last revision's words
        self._tail = ""  # the last characters of the revised text, for spacing what follows

    @property
    def is_full(self) -> bool:
        frames = sum(each.audio.frames for each in list(self.waiting) if isinstance(each, _Stretch))
        return frames > MAX_WAITING_SECONDS * FRAMES_PER_SECOND

    @property
    def open_since(self) -> float:
        """The start of the open stretch's first word. Every earlier word is revised, or is about to be."""
        words = (word for commit in self._open.commits for word in commit.words)
        return next((word.start for word in words), math.inf)

    def observe(
        self, step: Step, events: list[Event], speakers: Sequence[SpeakerChange] | None = None
    ) -> list[Event]:
        """Gathers a step's audio and commits. Returns its events, but holds `Done` back for `revise`."""
        if events and isinstance(events[-1], Done):
            self.waiting.append(events[-1])
            self.has_ended = True
            return events[:-1]
        if isinstance(step, Change):
            self._open = replace(self._open, settings=step.settings)
        if isinstance(step, Reset):
            self._open = replace(self._open, resets=self._open.resets + 1)
        if not isinstance(step, Chunk) or step.new_audio is None:
            return events
        stretch = self._open
        self._open = replace(
            stretch,
            audio=stretch.audio + step.new_audio,
            start=step.origin_seconds if step.opens else stretch.start,
            commits=stretch.commits + [event for event in events if isinstance(event, Commit)],
            audio_time=step.audio_time,
            speakers=speakers,
        )
        if change := _language_change(self._open):  # Whisper would translate one language into the other
            self._close(*change)
        if step.is_final:
            self._close(len(self._open.commits), self._open.audio.frames)
        elif self._open.audio.frames >= _LONGEST_FRAMES:
            self._close(*_best_cut(self._open))
        return events

    def _close(self, commits: int, frames: int) -> None:
        """Queues that many of the open stretch's commits and frames. The rest stays open."""
        stretch = self._open
        closed = replace(stretch, audio=stretch.audio.audio(0, frames), commits=stretch.commits[:commits])
        if any(commit.words for commit in closed.commits):
            self.waiting.append(closed)
        self._open = replace(
            stretch, audio=stretch.audio.audio(frames), start=closed.end, commits=stretch.commits[commits:]
        )

    def revise(self) -> list[Event]:
        oldest = self.waiting[0]
        event = replace(oldest, revised_text="") if isinstance(oldest, Done) else self._revise(oldest)
        self.waiting.popleft()
        return [event]

    def _encode(self, audio: Passage) -> Encoded:
        """Encodes the audio after the past. If they do not fit together, the past's end is encoded again."""
        past = self._past.passage if self._past else Passage.empty()
        if past.frames + audio.frames <= _PASSAGE_FRAMES:
            return self._reader.encode(past + audio, self._past)
        kept = past.ending(min(_KEPT_FRAMES, _PASSAGE_FRAMES - audio.frames))
        leaving = past.pieces[: len(past.pieces) - len(kept.pieces)]
        self._memory = self._memory.followed_by(leaving, self._past_key[0])
        return self._reader.encode(kept + audio)

    def _revise(self, stretch: _Stretch) -> Revision:
        live_text, live_words = "".join(each.text for each in stretch.commits), spelled_words(stretch.commits)
        language = next(commit.language for commit in reversed(stretch.commits) if commit.words)
        if self._past_key != (language, stretch.resets):
            self._past, self._memory, self._past_key = None, Memory(), (language, stretch.resets)
        text, words = self._read(stretch, language, live_text, live_words) or (live_text, live_words)
        words = words if stretch.speakers is None else with_speakers(words, stretch.speakers)
        text = spaced_after(self._tail, text)
        self._tail = end_of(self._tail + text)
        start = max(min(live_words[0].start, words[0].start), self._last_end)
        self._last_end = max(live_words[-1].end, words[-1].end)
        return Revision(text, words, start, self._last_end, stretch.audio_time, language)

    def _read(
        self, stretch: _Stretch, language: str | None, live_text: str, live_words: tuple[Word, ...]
    ) -> tuple[str, tuple[Word, ...]] | None:
        """Returns the revised text and words, or None if the commits are to stand."""
        if not (language and stretch.audio.frames and language in self._reader.tokenizer.languages):
            return None
        encoded = self._encode(stretch.audio)
        first_frame = encoded.passage.frames - stretch.audio.frames
        task = Task(language, stretch.settings, self._memory, draft=_with_leading_space(live_text))
        pieces = self._reader.read(encoded, task, first_frame)
        self._past, self._memory = None, Memory()  # they are restored below, if this text is safe as context
        if not pieces:
            return None

        def seconds(frame: int) -> float:
            at = stretch.start + max(frame - first_frame, 0) / FRAMES_PER_SECOND
            return min(round(at, 3), stretch.audio_time)

        text = "".join(piece.text for piece in pieces)
        words = spelled_words([Commit(text, timed_words(pieces, seconds, 0.0), 0.0)])
        if mended := with_omissions(Commit(text, words, 0.0), Commit(live_text, live_words, 0.0)):
            # This stretch cannot be the past, or the next revision would write its omitted words again.
            return mended.text, mended.words
        if not is_misleading(pieces, language):
            known = replace(encoded.passage, pieces=[*encoded.passage.pieces, *pieces])
            self._past, self._memory = replace(encoded, passage=known), task.memory
        return text, words


def _language_change(stretch: _Stretch) -> tuple[int, int] | None:
    """Returns how many commits and frames come before a change of language, if there is one."""
    worded = [(index, commit) for index, commit in enumerate(stretch.commits) if commit.words]
    for (_, before), (index, after) in pairwise(worded):
        if before.language != after.language:
            seconds = (before.words[-1].end + after.words[0].start) / 2
            return index, max(round((seconds - stretch.start) * FRAMES_PER_SECOND), 1)
    return None


def _best_cut(stretch: _Stretch) -> tuple[int, int]:
    """Returns how many commits and frames come before the longest gap in the stretch's second half."""
    middle = (stretch.start + stretch.end) / 2
    worded = [(index, commit.words) for index, commit in enumerate(stretch.commits) if commit.words]
    gaps = [
        (after[0].start - before[-1].end, before[-1].end, index)
        for (_, before), (index, after) in pairwise(worded)
        if middle <= before[-1].end < after[0].end
        and not continues_word(stretch.commits[index - 1].text, stretch.commits[index].text)
    ]
    if gaps:
        length, start, commits = max(gaps)
        seconds = start + length / 2
    else:
        commits, seconds = len(stretch.commits), max([middle, *(words[-1].end for _, words in worded)])
    return commits, round((seconds - stretch.start) * FRAMES_PER_SECOND)


def with_omissions(revised: Commit, live: Commit) -> Commit | None:
    """Returns the revised text with the live words that it omitted put back, or None if it omitted none.

    In both arguments, the words must spell the whole text, as those of `spelled_words` do.
    """
    old, new = _spaced_words(live), _spaced_words(revised)
    blocks = SequenceMatcher(None, _keys(old), _keys(new), autojunk=False).get_opcodes()
    words: list[Word] = []
    has_omission = False
    for kind, first, stop, new_first, new_stop in blocks:
        removed, added = old[first:stop], new[new_first:new_stop]
        # A skip displaces the revision's times, so all words take theirs from the commits.
        if kind == "equal":
            words += [replace(b, start=a.start, end=a.end) for a, b in zip(removed, added, strict=True)]
        elif _is_omitted(removed, added, opens_sentence=not first or ends_sentence(old[first - 1].text)):
            words, has_omission = words + removed, True
        else:
            start = removed[0].start if removed else words[-1].end if words else 0.0
            words += _within(added, start, old[stop].start if stop < len(old) else math.inf)
    if not has_omission:
        return None
    text = "".join(word.text for word in words)
    return replace(revised, text=text, words=tuple(replace(word, text=word.text.lstrip()) for word in words))


def _is_omitted(live: Sequence[Word], revised: Sequence[Word], opens_sentence: bool) -> bool:
    if not revised and opens_sentence and ends_sentence(live[-1].text):
        return True  # a whole sentence counts however short it is, since it may be the answer "No."
    return _letters(live) - _letters(revised) >= max(_OMITTED_LETTERS, _OMITTED_SHARE * _letters(live))


def _with_leading_space(text: str) -> str:
    """The text as it would be written after another word."""
    return spaced_after("a", text)


def _spaced_words(commit: Commit) -> list[Word]:
    """The words, each with the space before it. Even the first has one, since others may be put before it."""
    placed, _ = find_words([replace(commit, text=_with_leading_space(commit.text))])
    return [replace(word, text=(space or "") + word.text) for space, word in placed]


def _keys(words: Sequence[Word]) -> list[str]:
    return ["".join(filter(str.isalnum, word.text)).casefold() for word in words]


def _letters(words: Sequence[Word]) -> int:
    return sum(
        _SYLLABLE_LETTERS if each.isdigit() or is_unspaced(each) else 1 for each in "".join(_keys(words))
    )


def _within(words: Sequence[Word], start: float, end: float) -> list[Word]:
    return [
        replace(word, start=min(max(word.start, start), end), end=min(max(word.end, start), end))
        for word in words
    ]
