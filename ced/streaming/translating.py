"""A stream's translation as events. English speech is its own translation, and costs nothing."""

from collections.abc import Sequence

from ced.decoding.records import CommittedPiece
from ced.decoding.speakers.labeller import SpeakerChange, with_speakers
from ced.decoding.translation import Translator
from ced.engine.batching import Passes
from ced.events import Commit, Event, Translation, Word
from ced.streaming.steps import Chunk
from ced.streaming.writer import timed_words
from ced.text.scripts import end_of, spaced_after


class Translating:
    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        self._text = ""  # its end
        self._last_word_end = 0.0
        self._opens = True

    def follow(
        self,
        chunk: Chunk,
        events: Sequence[Event],
        language: str | None,
        final: bool,
        restart: int | None,
        speakers: Sequence[SpeakerChange] | None,
    ) -> Passes[list[Event]]:
        """`events` are the transcript's for this chunk, in `language`. A cut has a `restart` frame."""
        found: list[Event] = []
        if language and language != "en":
            pieces = yield from self._translate(chunk, language, final, restart)
            words = timed_words(pieces, chunk.seconds, self._last_word_end)
            words = words if speakers is None else with_speakers(words, speakers)
            found = self._write("".join(piece.text for piece in pieces), words, chunk)
        else:
            for commit in (event for event in events if isinstance(event, Commit)):
                found += self._write(commit.text, commit.words, chunk)
            if final or restart is not None:
                self.translator.start_afresh(chunk.heard.frames if final else 0)
        self._opens |= final
        return found

    def _translate(
        self, chunk: Chunk, language: str, final: bool, restart: int | None
    ) -> Passes[list[CommittedPiece]]:
        if final:
            return self.translator.finish(chunk.heard, language)
        if restart is not None:
            return self.translator.cut(chunk.heard, language, restart)
        return self.translator.step(chunk.heard, language)

    def _write(self, text: str, words: tuple[Word, ...], chunk: Chunk) -> list[Event]:
        if not (text := spaced_after(self._text, text) if self._opens else text):
            return []
        self._text, self._opens = end_of(self._text + text), False
        self._last_word_end = words[-1].end if words else self._last_word_end
        return [Translation(text, chunk.audio_time, words)]
