"""Rewriting the text in one channel's events. Segments and turns are rebuilt from the rewritten commits."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ced.errors import SettingsError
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
from ced.settings import StreamSettings
from ced.text.rewriting.editor import Editor, Piece
from ced.text.rewriting.phrases import LANGUAGES, phrases_by_language
from ced.text.tokenizer import Tokenizer
from ced.text.transcript import TurnText, spelled_words

_MAX_UNREVISED_CHANGES = 16


def check_tables(settings: StreamSettings) -> None:
    """Refuses a setting that needs a table which the stream's language lacks."""
    if not settings.language or set(settings.language.split(",")) & set(LANGUAGES):
        return
    known = f"for {', '.join(LANGUAGES)}, and none for {settings.language}"
    if settings.profanity_filter:
        raise SettingsError(f"profanity_filter has tables {known}: use replace")
    if settings.dictation and not settings.dictation_commands:
        raise SettingsError(f"dictation has tables {known}: give your own dictation_commands")


def rewritten(events: Iterable[Event], settings: StreamSettings, tokenizer: Tokenizer) -> Iterator[Event]:
    """Rewrites a finished recording's events. A `DoneTexts` must fill in the texts of `Done` afterwards."""
    rewriter = Rewriter(settings, tokenizer, live=False)
    return (each for event in events for each in rewriter.follow([event]))


class Rewriter:
    """Rewrites events. They pass through unchanged until a setting asks for rewriting.

    If it is `live`, a pause releases all held text. Otherwise a segment waits for the next word, so that a
    mark which is dictated after a pause still replaces Whisper's.

    Commits, revisions and translations each have their own `Editor`. One thread may therefore pass in the
    revisions while another passes in the other events.
    """

    def __init__(self, settings: StreamSettings, tokenizer: Tokenizer, live: bool = True) -> None:
        check_tables(settings)
        self._live, self._is_on = live, settings.rewrites
        self._commits, self._revisions, self._translations = (
            Editor(phrases_by_language(settings), partial(_is_common, tokenizer)) for _ in range(3)
        )
        # Revisions lag behind the commits, so each change of settings waits here for them to reach its time.
        self._unrevised_changes: deque[tuple[float, StreamSettings]] = deque(maxlen=_MAX_UNREVISED_CHANGES)
        self._revisions_are_on = self._is_on
        self._language = settings.fixed_language  # the language of the latest words
        self._written_language: str | None = None
        self._time = 0.0
        self._partial = self._shown_partial = ""
        self._segments = 0  # how many segments have come in
        self._closing: Segment | None = None  # a segment that waits for its final punctuation
        self._segment_text = ""
        self._segment_span: tuple[float, float] | None = None
        self._turn = TurnText()

    def adopt(self, settings: StreamSettings, audio_time: float) -> None:
        self._is_on |= settings.rewrites
        self._commits.phrases = self._translations.phrases = phrases_by_language(settings)
        self._language = settings.fixed_language or self._language
        if settings.revise:
            self._unrevised_changes.append((audio_time, settings))

    def follow(self, events: Sequence[Event], revised_until: float = 0.0) -> list[Event]:
        """Rewrites events. All the events of one step must come in one call.

        Held words that start before `revised_until` are released, because their revision is about to follow.
        """
        if events and isinstance(events[0], Revision):
            return [self._revise(event) if isinstance(event, Revision) else event for event in events]
        if not self._is_on:
            for event in events:
                self._track(event)
            return list(events)
        written: list[Event] = []
        for at, event in enumerate(events):
            self._time = event.audio_time
            written += self._take(event, _text_after(events[at + 1 :]))
        if (since := self._commits.held_since) is not None and since < revised_until:
            written += self._write(self._commits.release())
        if self._live and events and not isinstance(events[-1], Done):
            written += self._new_partial(self._commits.preview(self._partial, self._language))
        return written

    def _take(self, event: Event, next_text: str) -> list[Event]:
        """Rewrites one event. `next_text` is the text that follows it in the same step."""
        match event:
            case Commit():
                self._partial, self._language = "", event.language or self._language
                self._commits.add(event.text, event.words, self._language, self._segments)
                return self._write(self._commits.take(next_text))
            case Partial():
                self._partial = event.text
                return self._write(self._commits.take(event.text))
            case Translation():
                self._translations.add(event.text, event.words, "en")
                # A recording is translated in whole sentences, whose final marks must not wait for the next.
                editor = self._translations
                return self._translate(editor.take() if self._live else editor.release())
            case Segment():
                following = "" if event.reason == "length" else " "  # a space shows that the word is complete
                written = self._write(self._commits.take(following)) + self._close_segment()
                self._closing, self._segments, self._partial = event, self._segments + 1, ""
                goes_on = event.reason == "length" or (event.reason == "pause" and not self._live)
                return written if goes_on else written + self._release(is_last=event.reason != "pause")
            case TurnEnd():
                written, text = self._release(is_last=False), self._turn.take()
                return [*written, replace(event, text=text, end=self._turn.end)] if text else written
            case Flushed() | Done():
                return [*self._release(is_last=True), event]
            case SpeechStart():
                self._turn.take()
        return [event]

    def _track(self, event: Event) -> None:
        """Tracks text that is not rewritten, since `adopt` may turn rewriting on at any point."""
        match event:
            case Commit():
                self._commits.skip(event.text)
                self._record(event)
                self._partial, self._language = "", event.language or self._language
            case Partial():
                self._partial = self._shown_partial = event.text
            case Translation():
                self._translations.skip(event.text)
            case Segment():
                self._segment_text, self._segment_span = "", None
            case TurnEnd() | SpeechStart():
                self._turn.take()

    def _release(self, is_last: bool) -> list[Event]:
        written = self._write(self._commits.release(is_last))
        if self._live or is_last:
            written += self._translate(self._translations.release(is_last))
        return written + self._new_partial("") + self._close_segment()

    def _write(self, pieces: Sequence[Piece]) -> list[Event]:
        """Turns the editor's output into commits. A word of the next segment first closes the waiting one."""
        written: list[Event] = []
        for run in _runs(pieces):
            if run[0].word:
                if self._closing and run[0].segment == self._segments:
                    written += self._close_segment()
                self._written_language = run[0].language
            text, words = _text_and_words(run)
            written.append(commit := Commit(text, words, self._time, self._written_language))
            self._record(commit)
        return written

    def _record(self, commit: Commit) -> None:
        self._shown_partial = ""
        self._segment_text += commit.text
        self._turn.add(commit)
        if commit.words:
            start = self._segment_span[0] if self._segment_span else commit.words[0].start
            self._segment_span = start, commit.words[-1].end

    def _close_segment(self) -> list[Event]:
        segment, self._closing = self._closing, None
        if not segment:
            return []
        text, (start, end) = self._segment_text.strip(" "), self._segment_span or (segment.start, segment.end)
        self._segment_text, self._segment_span = "", None
        return [replace(segment, text=text, start=start, end=end, audio_time=self._time)]

    def _new_partial(self, text: str) -> list[Event]:
        shown, self._shown_partial = self._shown_partial, text
        return [] if text == shown else [Partial(text, self._time)]

    def _translate(self, pieces: Sequence[Piece]) -> list[Event]:
        return [Translation(text, self._time, words) for text, words in map(_text_and_words, _runs(pieces))]

    def _revise(self, revision: Revision) -> Revision:
        editor, changes = self._revisions, self._unrevised_changes
        while changes and changes[0][0] < revision.audio_time:
            settings = changes.popleft()[1]
            editor.phrases = phrases_by_language(settings)
            self._revisions_are_on |= settings.rewrites
        if not self._revisions_are_on:
            editor.skip(revision.text)
            return revision
        editor.add(revision.text, revision.words, revision.language)
        parts = [_text_and_words(run) for run in _runs(editor.release())]
        words = tuple(word for _, part_words in parts for word in part_words)
        return replace(revision, text="".join(text for text, _ in parts), words=words)


def _is_common(tokenizer: Tokenizer, word: str) -> bool:
    """Whether a word is usually written in lower case.

    Whisper's tokens are numbered by frequency, so the more common spelling has fewer tokens or lower ones.
    """
    small, capital = (tokenizer.encode(" " + each) for each in (word.lower(), word))
    return (len(small), small[0]) < (len(capital), capital[0])


def _text_after(events: Sequence[Event]) -> str:
    """Returns the text that follows in the same step, whether it is committed or partial."""
    return next((event.text for event in events if isinstance(event, Commit | Partial)), "")


def _runs(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Groups pieces into commits. Marks that close an earlier commit's word get a commit of their own."""
    run: list[Piece] = []
    for piece in pieces:
        if run and piece.word and (not run[0].word or piece.segment != run[0].segment):
            yield run
            run = []
        run.append(piece)
    if run:
        yield run


def _text_and_words(run: Sequence[Piece]) -> tuple[str, tuple[Word, ...]]:
    text, start, last = "", 0, None
    words: list[Word] = []
    for piece in run:
        text += piece.lead + piece.text
        if piece.word:
            if piece.word is last:  # one word can have several pieces, as in Chinese
                words.pop()
            else:
                start, last = len(text) - len(piece.text), piece.word
            words.append(replace(piece.word, text=text[start:]))
    return text, spelled_words([Commit(text, tuple(words), 0.0)])
