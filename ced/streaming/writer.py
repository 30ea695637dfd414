"""Turns committed pieces into events: spaces their text, times their words, and ends segments and turns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.records import CommittedPiece
from ced.events import Commit, Event, Partial, Segment, SegmentReason, SpeechStart, TurnEnd, Word
from ced.settings import StreamSettings
from ced.streaming.steps import Chunk, Preview
from ced.text.scripts import continues_word, end_of, spaced_after
from ced.text.transcript import TurnText

ATTENTION_LAG_FRAMES = 3  # the decoder's attention reaches a word this long after the word begins
_JOINED_WORDS_FRAMES = 8  # after a shorter gap, a word is taken to start where the last one ended
_TURN_GRACE_MS = 500  # the voice detector hears a pause late, so a turn is overdue only after this much more


class EventWriter:
    def __init__(self) -> None:
        self._tail = ""  # the last characters of the transcript, for spacing what follows
        self._last_word_end = 0.0
        self._partial = ""  # the partial text that the client is showing
        self._is_announced = False  # this stretch of speech has had its `SpeechStart`

        self._segment_text = ""
        self._segment_start: float | None = None  # None until the segment has a word
        self._segment_language: str | None = None
        self._closes_at_next_word = False

        self._turn = TurnText()  # kept even while `turns` is off, since a `configure` may switch that on
        self.turn_probability = 0.0  # that the latest pause ends the turn. The transcriber sets this

    def announce(self, start: SpeechStart) -> list[Event]:
        """Speech gets one `SpeechStart`: when the voice detector is sure, or else with its first text."""
        was_announced, self._is_announced = self._is_announced, True
        return [] if was_announced else [start]

    def commit(
        self, chunk: Chunk, pieces: list[CommittedPiece], language: str | None, has_partial: bool
    ) -> list[Event]:
        events: list[Event] = []
        if pieces or has_partial:
            events += self.announce(SpeechStart(chunk.onset_seconds, chunk.audio_time))
        # The pieces may begin with the ending or the punctuation of an earlier commit's word. Those get a
        # commit of their own, since the segment may have to close before the new words.
        endings = 1 if pieces and continues_word(self._segment_text, pieces[0].text) else 0
        first_word = next((at for at in range(endings, len(pieces)) if pieces[at].is_word), len(pieces))
        events += self._commit(chunk, pieces[:first_word])
        if words := pieces[first_word:]:
            if self._closes_at_next_word or self._segment_language not in (None, language):
                events += self._segment(chunk, "length", chunk.context.frames)
            self._segment_language = language
            events += self._commit(chunk, words)
        return events

    def partial(self, step: Chunk | Preview, text: str) -> list[Event]:
        shown, self._partial = self._partial, self._spaced(text)
        return [] if self._partial == shown else [Partial(self._partial, step.audio_time)]

    def close(self, chunk: Chunk, last_frame: int) -> list[Event]:
        """Ends the segment. A segment that was never announced was a noise, and gets no event.

        A segment's times are those of its words. If it has no words, it reaches to `last_frame`.
        """
        assert chunk.closes
        events = self._segment(chunk, chunk.closes, last_frame) if self._is_announced else []
        if chunk.is_final:
            self._is_announced = False
        return events

    def close_at_next_word(self) -> None:
        """Ends a segment that is too long, but only once it has its last word's punctuation."""
        self._closes_at_next_word = True

    def end_turn(self, chunk: Chunk, events: Sequence[Event], settings: StreamSettings) -> list[Event]:
        """Ends the turn if the chunk's `events` close a segment for any reason but its length.

        A noise can keep the voice detector on, so a long time without words ends the turn too.
        """
        reasons = {event.reason for event in events if isinstance(event, Segment)} - {"length"}
        wordless_ms = 1000 * (chunk.seconds(chunk.context.frames) - self._turn.end)
        is_overdue = not self._partial and wordless_ms >= settings.turn_wait_ms + _TURN_GRACE_MS
        if not (reasons or is_overdue):
            return []
        # A flush or the end of the stream leaves no doubt. An overdue turn has not been judged at all.
        probability = self.turn_probability if "pause" in reasons else 0.0 if is_overdue else 1.0
        text, self.turn_probability = self._turn.take(), 0.0
        if not (text and settings.turns):
            return []
        return [TurnEnd(text, self._turn.end, round(probability, 3), chunk.audio_time)]

    def _commit(self, chunk: Chunk, pieces: list[CommittedPiece]) -> list[Event]:
        text = self._spaced("".join(piece.text for piece in pieces))
        if not text:
            return []
        self._partial = ""  # a client drops its partial at each commit
        self._segment_text += text
        self._tail = end_of(self._tail + text)
        words = timed_words(pieces, chunk.seconds, self._last_word_end)
        if words:
            self._last_word_end = words[-1].end
            if self._segment_start is None:
                self._segment_start = words[0].start
        commit = Commit(text, words, chunk.audio_time, self._segment_language)
        self._turn.add(commit)
        return [commit]

    def _segment(self, chunk: Chunk, reason: SegmentReason, last_frame: int) -> list[Event]:
        start, end = self._segment_start, self._last_word_end
        if start is None:
            start = max(chunk.seconds(0), self._last_word_end)
            end = max(chunk.seconds(last_frame), start)
        text, language = self._segment_text.strip(), self._segment_language
        self._segment_text, self._segment_start, self._segment_language = "", None, None
        self._closes_at_next_word = False
        return [*self.partial(chunk, ""), Segment(text, start, end, language, reason, chunk.audio_time)]

    def _spaced(self, text: str) -> str:
        """Within a segment the decoder writes the spaces. A segment's first text may lack one."""
        return text if self._segment_text else spaced_after(self._tail, text)


def timed_words(
    pieces: Iterable[CommittedPiece], seconds: Callable[[int], float], last_end: float
) -> tuple[Word, ...]:
    """Makes words of the pieces, and adds punctuation to the word before it.

    `seconds` gives a frame's time, and `last_end` is the end of the word before these pieces.
    """
    words: list[Word] = []
    for piece in pieces:
        if piece.confidence is None:
            if words:
                words[-1] = replace(words[-1], text=(words[-1].text + piece.text).strip())
            continue
        start = seconds(piece.first_frame - ATTENTION_LAG_FRAMES)
        if start - last_end < _JOINED_WORDS_FRAMES / FRAMES_PER_SECOND:
            start = last_end
        last_end = max(seconds(piece.last_frame + 1), start)
        words.append(Word(piece.text.strip(), start, last_end, round(piece.confidence, 3)))
    return tuple(words)
