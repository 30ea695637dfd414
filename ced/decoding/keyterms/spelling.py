"""Key terms as text: the ways Whisper may write one, and putting the user's way in their place."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import regex

from ced.text.scripts import continues_word
from ced.text.words import Piece

_JOINT = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\w)[-_](?=\w)")
_POSSESSIVE = regex.compile(r"['’]s\b")
_DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGITS = {str(digit): word for digit, word in enumerate(_DIGIT_WORDS)}
_DIGITS |= {word: digit for digit, word in _DIGITS.items()}


def spellings(term: str) -> set[str]:
    """With and without capitals, with the parts of "ComfyUI" or "follow-up" as words, and "7" as "seven"."""
    return {
        cased
        for form in (term, _JOINT.sub(" ", term), _DIGITS.get(term.lower(), term))
        for cased in (form, form.lower(), form.capitalize(), form.title(), form[0].upper() + form[1:])
    }


def ends_term(term: str, after: str) -> bool:
    """Whether the text `after` it leaves a term whole."""
    return not continues_word(term, after) or bool(_POSSESSIVE.match(after))


class Speller:
    def __init__(self, terms: Sequence[str]) -> None:
        forms = {_folded(form): term for term in reversed(terms) for form in spellings(term)}
        self._terms = forms | {_folded(term): term for term in reversed(terms)}
        self._forms = sorted(self._terms)

    def respell(self, pieces: Sequence[Piece]) -> tuple[list[Piece], list[range]]:
        """The pieces with each term as it was given, and the tokens that each term covers."""
        written: list[Piece] = []
        spans = []
        rest = list(pieces)
        while rest:
            count, said, term = max(self._matches(rest), default=(1, "", ""), key=lambda each: len(each[1]))
            found, rest = rest[:count], rest[count:]
            written += _rewritten(found, said, term) if term else found
            spans += [range(found[0].start, found[-1].stop)] if term else []
        return written, spans

    def may_go_on(self, pieces: Iterable[Piece]) -> bool:
        """Whether these are the first whole words of a longer term."""
        text = _folded("".join(piece.text for piece in pieces).strip())
        for form in self._forms[bisect_right(self._forms, text) :]:
            if not form.startswith(text):
                break
            if not continues_word(text, form[len(text) :]):
                return True
        return False

    def _matches(self, pieces: Sequence[Piece]) -> Iterator[tuple[int, str, str]]:
        """Of each term that starts with the first piece: its count of pieces, its text, and the term."""
        text = ""
        for count, piece in enumerate(pieces, 1):
            if not pieces[0].is_word:
                return
            known, text = len(text), (text + piece.text).lstrip()
            for stop in range(known + 1, len(text) + 1):
                if (term := self._terms.get(_folded(text[:stop]))) and ends_term(text[:stop], text[stop:]):
                    yield count, text[:stop], term
            later = bisect_right(self._forms, _folded(text))
            if later == len(self._forms) or not self._forms[later].startswith(_folded(text)):
                return


def _folded(text: str) -> str:
    return text.casefold().replace("’", "'")


def _rewritten(pieces: list[Piece], said: str, term: str) -> list[Piece]:
    """Pieces keep their bounds, and so their times, unless the term has other words than were written."""
    text = "".join(piece.text for piece in pieces).replace(said, term, 1)
    if list(map(len, said.split())) != list(map(len, term.split())):
        return [Piece(text, pieces[0].start, pieces[-1].stop)]
    written = []
    for piece in pieces:
        written.append(replace(piece, text=text[: len(piece.text)]))
        text = text[len(piece.text) :]
    return written
