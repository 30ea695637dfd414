"""Chinese in one script, where Whisper mixes simplified and traditional characters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from opencc import OpenCC

from ced.text.words import Piece

_converter = cache(OpenCC)


def in_script(pieces: Sequence[Piece], script: str, before: str = "") -> list[Piece]:
    """The text `before` them settles a character that has several traditional forms, such as 发."""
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
