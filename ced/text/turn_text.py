"""The commits of the turn in hand."""

from ced.events import MAX_DONE_CHARACTERS, Commit


class TurnText:
    def __init__(self) -> None:
        self._text = ""
        self.end = 0.0  # of the last word

    def add(self, commit: Commit) -> None:
        """Punctuation that comes after its turn has ended opens no other."""
        if commit.words or self._text:
            self._text = (self._text + commit.text)[-MAX_DONE_CHARACTERS:]
        if commit.words:
            self.end = commit.words[-1].end

    def take(self) -> str:
        text, self._text = self._text.strip(), ""
        return text
