"""Punctuation and capitals, which WER cannot see. They are judged on the words that were recognised."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ced.evaluation.metrics.text import Edit, Token, matches

# Whether a sentence ends in "!" or a clause in ";" is a matter of taste, so marks are compared by kind.
_KINDS = {"comma": ",;:、，；：،؛", "stop": ".!…。！।۔", "question": "?？؟"}  # noqa: RUF001
_KIND_OF = {mark: kind for kind, marks in _KINDS.items() for mark in marks}
_TO_NEXT_WORD = re.compile(r"\W*")


@dataclass(frozen=True)
class Style:
    mark: str | None  # the kind that follows a word
    is_capital: bool | None  # None for a word that has no case


def paired_styles(
    reference: str, wanted: Sequence[Token], text: str, written: Sequence[Token], edits: Sequence[Edit]
) -> list[tuple[Style, Style]]:
    """Of each word that both have. One that is normalised to several, as "won't" is, counts once."""
    pairs = {wanted[left].start: (wanted[left], written[right]) for left, right in matches(edits)}
    return [(_style(reference, left), _style(text, right)) for left, right in pairs.values()]


def has_punctuation(text: str) -> bool:
    return any(character in _KIND_OF for character in text)


def has_both_cases(text: str) -> bool:
    return text not in (text.lower(), text.upper())


def _style(text: str, token: Token) -> Style:
    after = _TO_NEXT_WORD.match(text, token.end)
    kinds = (_KIND_OF[mark] for mark in (after[0] if after else "") if mark in _KIND_OF)
    letters = (letter for letter in text[token.start : token.end] if letter.lower() != letter.upper())
    return Style(next(kinds, None), next((letter.isupper() for letter in letters), None))
