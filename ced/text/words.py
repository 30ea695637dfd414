"""Grouping tokens into words, and converting Chinese to simplified or traditional characters."""

import codecs
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from opencc import OpenCC

from ced.text.scripts import continues_word, is_unspaced
from ced.text.tokenizer import Tokenizer

_converter = cache(OpenCC)


@dataclass(frozen=True)
class Piece:
    """The text of tokens `start` to `stop`.

    It is either a word with any space and opening marks before it, or the punctuation after a word.
    """

    text: str
    start: int
    stop: int

    @property
    def is_word(self) -> bool:
        return any(character.isalnum() for character in self.text)


def split_pieces(tokenizer: Tokenizer, tokens: Sequence[int]) -> list[Piece]:
    """Splits `tokens` into pieces. An incomplete character at the end is left out."""
    pieces: list[Piece] = []
    for atom in _atoms(tokenizer, tokens):
        joined = _pieces_to_join(pieces, atom)
        parts = [*pieces[len(pieces) - joined :], atom]
        pieces[len(pieces) - joined :] = [
            Piece("".join(part.text for part in parts), parts[0].start, atom.stop)
        ]
    return pieces


def _pieces_to_join(pieces: list[Piece], atom: Piece) -> int:
    """Returns how many of the last `pieces` must be joined with `atom` into one piece: 0, 1 or 2."""
    if not pieces or atom.text[:1].isspace():
        return 0
    last = pieces[-1]
    if not atom.text or not last.text.strip() or unicodedata.category(atom.text[0])[0] == "M":
        return 1
    if not atom.is_word:
        return 0 if last.is_word else 1
    if last.is_word:
        return 0 if is_unspaced(last.text[-1]) or is_unspaced(atom.text[0]) else 1
    if last.text[0].isspace():  # an opening quote, a currency sign
        return 1
    # Punctuation inside a word: well-known, 3.5, o'clock.
    inside = len(pieces) > 1 and len(last.text) == 1 and continues_word(pieces[-2].text, atom.text)
    return 2 if inside else 0


def _atoms(tokenizer: Tokenizer, tokens: Sequence[int]) -> list[Piece]:
    """Groups tokens into the shortest runs that hold whole characters. Invalid bytes give no text."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    atoms, text, start = [], "", 0
    for index, token in enumerate(tokens):
        text += decoder.decode(tokenizer.token_bytes(token))
        if not decoder.getstate()[0]:
            atoms.append(Piece(text.replace("\ufffd", ""), start, index + 1))
            text, start = "", index + 1
    return atoms


def in_script(pieces: Sequence[Piece], script: str, before: str = "") -> list[Piece]:
    """Converts pieces to simplified (Hans) or traditional (Hant) characters.

    A character such as 发 has several traditional forms. `before` is the earlier text, which helps to choose.
    """
    text = "".join(piece.text for piece in pieces)
    if script == "Hans":
        converted = _converter("t2s").convert(text)
    else:
        converted = _converter("s2tw").convert(_converter("t2s").convert(before) + text)[len(before) :]
    if len(converted) != len(text):  # a control character can cut the library's text short
        return list(pieces)
    written = []
    for piece in pieces:
        written.append(replace(piece, text=converted[: len(piece.text)]))
        converted = converted[len(piece.text) :]
    return written
