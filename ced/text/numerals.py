"""Spoken numbers as digits. text2num reads each number; this joins those that are read in groups."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from text_to_num import Token, find_numbers

from ced.text.words import Piece

LANGUAGES = ("da", "de", "en", "es", "fr", "it", "nl", "pt")

_PHONE_DIGITS = range(7, 20)  # from a local number to a bank card's
_OPEN_DIGITS = (*range(2, 10), 12)  # less than a phone number, or three groups of a card's
_CENTURIES = range(15, 21)  # another pair of groups, as in "ten thirty", may be a time or a price
_DIGIT_GROUPS = re.compile(r"\d+(?:-\d+)*")
_SEPARATORS = ("", ",", ".", "-", "...", "…")
_ZEROS = {"en": ("oh", "o")}
_REPEATS = {"en": {"double": 2, "triple": 3}}
_SCALES = ("hundred", "thousand", "million", "billion")
_LIST_ENDS = {"en": ("and", "or")}
_LEAST_ORDINAL = 3  # "first" and "second" are seldom numbers


@dataclass
class _Word(Token):
    written: str

    def text(self) -> str:
        return self.written


def with_numerals(pieces: Sequence[Piece], language: str, kept: Collection[int] = ()) -> list[Piece]:
    """Each number is one piece. Pieces that start at the `kept` tokens stay as they are."""
    if language not in LANGUAGES:
        return list(pieces)
    return _join_groups(_read_numbers(pieces, language, kept), language)


def may_be_number(piece: Piece, language: str) -> bool:
    word = _bare(piece)
    return language in LANGUAGES and (
        word[:1].isdigit()
        or word in (*_ZEROS.get(language, ()), *_REPEATS.get(language, ()))
        or bool(find_numbers([_Word(word)], language, 0))
    )


def ends_in_open_number(pieces: Sequence[Piece], language: str) -> bool:
    """Whether the last words are a few digits, such as the first group of a phone number."""
    digits = ""
    for piece in reversed(with_numerals(pieces, language)):
        if piece.is_word and not _DIGIT_GROUPS.fullmatch(_bare(piece)):
            break
        digits += "".join(filter(str.isdigit, piece.text))
    return len(digits) in _OPEN_DIGITS


def _read_numbers(pieces: Sequence[Piece], language: str, kept: Collection[int]) -> list[Piece]:
    words = [_Word("_" if piece.start in kept else _bare(piece)) for piece in pieces]
    found = find_numbers(words, language, 0)
    places = {at for number in found for at in range(number.start, number.end)}
    numeric = [at in places or may_be_number(piece, language) for at, piece in enumerate(pieces)]
    worded = [at for at, piece in enumerate(pieces) if piece.is_word]
    read = list(pieces)
    for number in reversed(found):
        before = [at for at in worded if at < number.start][-1:]
        after = [at for at in worded if at >= number.end][:1]
        is_in_prose = bool(before + after) and not any(numeric[at] for at in before + after)
        is_pronoun = number.value == 1 and is_in_prose  # or an article
        earlier = words[before[0]].written if before else ""
        opens_with_scale = words[number.start].written in _SCALES
        has_article = opens_with_scale and earlier == "a" and before == [number.start - 1]
        # As in "5 million" or "a few thousand".
        is_scale = (number.value >= 1000 and earlier[-1:].isdigit()) or (opens_with_scale and not has_article)
        is_letter = all(word.written in _ZEROS.get(language, ()) for word in words[number.start : number.end])
        if is_pronoun or is_scale or is_letter or (number.is_ordinal and number.value < _LEAST_ORDINAL):
            continue
        start = number.start - has_article
        read[start : number.end] = [_merged(pieces[start : number.end], number.text)]
    return read


def _join_groups(pieces: list[Piece], language: str) -> list[Piece]:
    joined: list[Piece] = []
    while pieces:
        count, groups = _leading_groups(pieces, language)
        marks = {_bare(piece) for piece in pieces[:count] if not piece.is_word}
        following = next((_bare(piece) for piece in pieces[count:] if piece.is_word), "")
        is_short = len("".join(groups)) < _PHONE_DIGITS.start
        is_choice = is_short and "," in marks and following in _LIST_ENDS.get(language, ())  # 1, 2, 3 or 4
        is_one = _is_one_number(groups, marks) and not is_choice
        joined += [_merged(pieces[:count], "".join(groups))] if is_one else pieces[: max(count, 1)]
        pieces = pieces[max(count, 1) :]
    return joined


def _leading_groups(pieces: Sequence[Piece], language: str) -> tuple[int, list[str]]:
    """The count of pieces that are groups of digits, and those groups."""
    count, copies, has_digit = 0, 1, False
    groups: list[str] = []
    for at, piece in enumerate(pieces):
        word = _bare(piece)
        if word in _ZEROS.get(language, ()) or _DIGIT_GROUPS.fullmatch(word):
            own = word.split("-") if word[0].isdigit() else ["0"]
            if not groups and word == "oh" and at + 1 < len(pieces) and not pieces[at + 1].is_word:
                break  # "Oh, five."
            groups += own[:1] * (copies - 1) + own
            count, copies, has_digit = at + 1, 1, has_digit or word[0].isdigit()
        elif word in _REPEATS.get(language, ()):
            copies = _REPEATS[language][word]
        elif not groups or word not in _SEPARATORS:
            break
    # A date, a range or a score, perhaps.
    is_written = count == 1 and (len(groups) == 2 or any(len(group) > 1 for group in groups))
    return count, groups if has_digit and not is_written else []


def _is_one_number(groups: list[str], marks: set[str]) -> bool:
    """`marks` stand between the groups."""
    lengths = [len(group) for group in groups]
    if len(groups) < 2:
        return False
    if len(groups) == 2:
        is_year = lengths == [2, 2] and int(groups[0]) in _CENTURIES
        return (not marks and (is_year or lengths == [1, 1])) or (lengths == [3, 4] and "." not in marks)
    if not marks or max(lengths) == 1:
        return True
    is_card = lengths == [4] * 4 and groups != sorted(groups)
    is_list = len(set(lengths)) == 1 and not (is_card or groups[0].startswith("0"))  # 95, 87, 92, 78
    return sum(lengths) in _PHONE_DIGITS and not is_list


def _bare(piece: Piece) -> str:
    return piece.text.strip().lower()


def _merged(pieces: Sequence[Piece], text: str) -> Piece:
    return Piece(" " * pieces[0].text[:1].isspace() + text, pieces[0].start, pieces[-1].stop)
