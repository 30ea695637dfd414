"""Committed text, and what later segments remember of it."""

from dataclasses import dataclass

_RECALLED_TOKENS = 36


@dataclass(frozen=True)
class Settled:
    """A committed piece of text. `confidence` is None for punctuation."""

    text: str
    tokens: list[int]
    first_frame: int
    last_frame: int
    confidence: float | None


@dataclass(frozen=True)
class Recollection:
    """The end of the earlier segments' text, which a segment in the same language is prompted with."""

    language: str | None = None
    pieces: tuple[Settled, ...] = ()

    def extended(self, language: str | None, fresh: list[Settled]) -> "Recollection":
        if not fresh:
            return self
        pieces = [*(self.pieces if language == self.language else ()), *fresh]
        while sum(len(piece.tokens) for piece in pieces) > _RECALLED_TOKENS:
            del pieces[0]
        return Recollection(language, tuple(pieces))

    def tokens(self, language: str) -> list[int]:
        return [token for piece in self.pieces for token in piece.tokens] if language == self.language else []
