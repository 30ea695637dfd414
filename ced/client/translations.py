"""One translation out of several connections. Its words come back changed, so time must tell a repeat."""

from dataclasses import replace

from ced.events import Event, Translation, Word
from ced.text.scripts import end_of, spaced_after


class TranslationSplicer:
    def __init__(self) -> None:
        self.text = ""  # its end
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
        is_last_again = word.start < self.until and self.text.rstrip(".,?!").endswith(
            word.text.rstrip(".,?!")
        )
        return is_last_again or (word.start + word.end) / 2 < self.until
