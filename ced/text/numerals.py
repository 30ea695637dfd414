"""Writing spoken numbers and spelled letters in one standard form, however Whisper wrote them.

There are three passes:

 1. `_read_numbers` turns number words into digits, with the text2num library: "twenty five" gives 25.
 2. `_join_groups` joins the *groups* of digits in a long number: "555, 01 23" gives 5550123.
 3. `_join_letters` joins letters that were said one by one: "S-M-I-T-H" gives SMITH.

Joining the wrong things gives a number that nobody said. So text that may be a list, a range, a date or an
ordinary word stays as it is.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile

from text_to_num import Occurence, Token, find_numbers

from ced.text.scripts import ends_sentence, is_spoken_symbol
from ced.text.words import Piece

# Counts of digits.
_PHONE_DIGITS = range(7, 20)  # from a local number to a bank card's
_UNFINISHED_DIGITS = (*range(2, 10), 12)  # fewer than a phone number's ten, or three of a card's four groups
_COMPLETE_DIGITS = (7, 10, 11)  # a phone number of this length is not continued past a full stop
_PHONE_GROUPINGS = ([3, 4], [3, 2, 2], [3, 3, 4], [1, 3, 3, 4], [3, 3, 2, 2], [3, 2, 2, 2], [4, 6, 5])
_MIN_DICTATED_DIGITS, _MAX_OTHER_WORDS = 5, 2  # see `dictated_digits`

_MAX_WAITING_WORDS = 8  # a commit waits for at most this many words to complete a number
_MIN_ORDINAL = 3  # "first" and "second" are seldom numbers
_CENTURIES = range(15, 21)  # "nineteen ninety" is a year, but "ten thirty" may be a time or a price
_SEPARATORS = ("", ",", ".", "-", "...", "…")
_DIGIT_GROUPS = re.compile(r"\d+(?:-\d+)*")
_DOTTED_DIGITS = re.compile(r"\d{3}([.,])\d{3}\1\d{4}|\d([.,])\d(?:\2\d){3,}")  # 412.555.0123 or 6.5.5.8.7
_DAY, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:1[5-9]|20)\d\d"
_DATE = re.compile(rf"{_YEAR}-{_DAY}-{_DAY}|{_DAY}-{_DAY}-{_YEAR}")
_YEARS_OR_ZIP_CODE = re.compile(rf"{_YEAR}-{_YEAR}|\d{{5}}-\d{{4}}")
_ROUND_NUMBER = re.compile(r"5|[1-9][05]|[1-9]\d0|[1-9]\d+[05]0")
_IP_ADDRESS = re.compile(r"\d+(?:\.[12]\d\d){3}")
_AMOUNT = re.compile(r"[$€£¥%]")

_ONE_LETTER_WORDS = frozenset("aeioy")  # in any of the languages
_MAX_INITIALS, _SURNAME = 3, re.compile(r"\. [A-Z][a-z]")


@dataclass(frozen=True)
class _Vocabulary:
    """The lower-case words of one language that help to decide whether the words near them are a number."""

    list_ends: Collection[str]  # "and" and "or"
    # Number words that also have an ordinary meaning, and so stay words inside a sentence. The word for "one"
    # is treated in this way in every language, and is not listed.
    homographs: Collection[str] = ()
    labels: Collection[str] = ()  # after these, a homograph is a number
    units: Collection[str] = ()  # before these, a number is an amount, and not a year or a code
    multipliers: Collection[str] = ()  # these cannot open a number: "a few hundred", "miles de personas"
    idioms: Collection[str] = ()  # words, or pairs of words, that look like numbers but are not
    zeros: Collection[str] = ()  # other words for the digit 0
    repeats: dict[str, int] = field(default_factory=dict)  # as in "double five"
    months: Collection[str] = ()  # only for languages that put the month before the day
    misheard_digits: Collection[str] = ()  # what Whisper may write for a first digit until more follow


def _split(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VOCABULARIES = {
    "da": _Vocabulary(("og", "eller"), multipliers=("hundreder", "tusinder")),
    "de": _Vocabulary(
        ("und", "oder"), multipliers=("hunderte", "tausende"), idioms=("paar hundert", "paar tausend")
    ),
    "en": _Vocabulary(
        ("and", "or"),
        labels=_split("number option press enter dial line room floor gate page chapter step level version"),
        units=_split(
            "seconds minutes hours days weeks months year years times people percent per degrees "
            "dollars bucks cents pounds euros feet miles metres meters kilometres kilometers kilos grams"
        ),
        multipliers=("hundred", "thousand", "million", "billion"),
        zeros=("oh", "o"),
        repeats={"double": 2, "triple": 3},
        months=_split(
            "january february march april may june july august september october november december"
        ),
        misheard_digits=("for", "to", "too"),
    ),
    "es": _Vocabulary(
        ("y", "o"),
        homographs=("cuarto", "cuarta"),
        multipliers=("cientos", "miles"),
        idioms=("unos", "unas", "por ciento", "por cien", "por mil"),
    ),
    "fr": _Vocabulary(
        ("et", "ou"),
        homographs=("neuf",),
        units=_split("secondes minutes heures jours semaines ans euros personnes"),
        multipliers=("cents", "milles"),
        idioms=("uns", "unes", "pour cent", "pour mille"),
    ),
    "it": _Vocabulary(
        ("e", "o"),
        homographs=("sei", "quarto"),
        units=_split("secondi minuti ore giorni settimane mesi anni persone"),
        multipliers=("mila",),
        idioms=("per cento", "per mille", "grazie mille"),
    ),
    "nl": _Vocabulary(
        ("en", "of"), multipliers=("honderden", "duizenden"), idioms=("paar honderd", "paar duizend")
    ),
    "pt": _Vocabulary(
        ("e", "ou"), homographs=("quarto", "quarta", "quinta", "sexta"), idioms=("uns", "umas", "por cento")
    ),
}


@dataclass
class _Word(Token):
    """A token in the form that text2num reads. `opens_number` keeps it apart from the number before."""

    written: str
    opens_number: bool = False

    def text(self) -> str:
        return self.written

    def nt_separated(self, previous: Token) -> bool:
        return self.opens_number


def with_numerals(
    pieces: Sequence[Piece], language: str, kept: Collection[int] = (), before: str = ""
) -> list[Piece]:
    """Rewrites `pieces` so that each number or spelled word is one piece in the standard form.

    Pieces that start at one of the `kept` tokens stay as they are. `before` is the committed text that comes
    before the pieces, whose last words are read as context.
    """
    if language not in _VOCABULARIES:
        return list(pieces)
    texts = re.findall(r"\s*(?:\w+|\S)", before)[-2:]
    context = [Piece(text, at, at + 1) for at, text in enumerate(texts, -len(texts))]
    said, kept = [*context, *pieces], {*kept, *(piece.start for piece in context)}
    read, doubtful = _read_numbers(said, language, kept)
    numbers = [
        piece if piece.start in kept else _without_thousands_marks(piece, language)
        for piece in _join_groups(read, language, kept)
    ]
    return [doubtful.get(piece, piece) for piece in _join_letters(numbers, language, kept)[len(context) :]]


def may_be_number(piece: Piece, language: str) -> bool:
    word, vocabulary = _bare(piece), _VOCABULARIES.get(language)
    return vocabulary is not None and (
        word[:1].isdigit() or word in (*vocabulary.zeros, *vocabulary.repeats) or bool(_read(word, language))
    )


def may_go_on(words: Sequence[Piece], language: str) -> bool:
    """Whether the first of `words`, which run to the end of the text, could be joined with words to come."""
    if language not in _VOCABULARIES or len(words) > _MAX_WAITING_WORDS:
        return False

    def is_part(word: Piece) -> bool:
        is_misheard = word.text.istitle() and _bare(word) in _VOCABULARIES[language].misheard_digits
        is_spelled = word.text.isupper() or bool(_letters(word) or _groups(_bare(word), language))
        return is_misheard or _bare(word)[:1] in "(+" or is_spelled or may_be_number(word, language)

    # One other word may lie inside a number, as "and" does in "a hundred and five".
    gaps = [at for at, word in enumerate(words) if not is_part(word)]
    return not gaps or (gaps == [len(words) - 1] and len(words) > 1 and may_be_number(words[-2], language))


def dictated_digits(pieces: Sequence[Piece], language: str) -> str:
    """Returns the digits of a text that is mostly one long number, such as a phone number, or else ""."""
    written = with_numerals(pieces, language)
    text = "".join(piece.text for piece in written)
    digits = "".join(filter(str.isdecimal, text))
    others = sum(not any(map(str.isdecimal, word.text)) for word in _words(written))
    is_dictated = len(digits) >= _MIN_DICTATED_DIGITS and others <= _MAX_OTHER_WORDS
    return digits if is_dictated and not _AMOUNT.search(text) else ""


def is_lone_digit(pieces: Sequence[Piece], language: str) -> bool:
    words = [_bare(word) for word in _words(with_numerals(pieces, language))]
    return len(words) == 1 and len(words[0]) == 1 and words[0].isdecimal()


def ends_in_open_number(pieces: Sequence[Piece], language: str) -> bool:
    """Whether the text ends in spelled letters, or in a few digits that may begin a longer number."""
    if not (words := _words(with_numerals(pieces, language))):
        return False
    said = [piece for piece in _words(pieces) if piece.start >= words[-1].start]
    if language in _VOCABULARIES and len("".join(map(_letters, said))) > 1:
        return True
    groups = list(takewhile(lambda word: _DIGIT_GROUPS.fullmatch(_bare(word)), reversed(words)))
    digits = "".join(filter(str.isdigit, "".join(group.text for group in reversed(groups))))
    if language in _VOCABULARIES and len(digits) == 2 and len(groups) == 1 and "-" not in groups[0].text:
        # "Twenty five" is a complete number, but "four one" and "06" are probably the start of one.
        return digits[0] == "0" or sum(len(_digit(_bare(word), language)) == 1 for word in said) == 2
    return len(digits) in _UNFINISHED_DIGITS


def _read(word: str, language: str) -> Occurence | None:
    # text2num ignores an English plural's "s", and would read "the little ones" as "the little 1".
    if word in _VOCABULARIES[language].idioms or (language == "en" and word.endswith("s")):
        return None
    return next(iter(find_numbers([_Word(word)], language, 0)), None)


def _value(word: str, language: str) -> float | None:
    """Returns the value of a cardinal number in digits or in letters, or None for any other word."""
    if word.isdecimal() or word in _VOCABULARIES[language].zeros:
        return float(word) if word.isdecimal() else 0
    number = _read(word, language)
    return number.value if number and not number.is_ordinal else None


def _for_text2num(pieces: Sequence[Piece], at: int, language: str) -> _Word:
    """Returns the piece at index `at` for text2num, or "_" to hide a word that it would misread."""
    vocabulary = _VOCABULARIES[language]
    third, second, previous, word, following = (
        _bare(pieces[place]) if 0 <= place < len(pieces) else "" for place in range(at - 3, at + 2)
    )
    if word in vocabulary.idioms or f"{previous} {word}" in vocabulary.idioms or _is_spelled_o(pieces, at):
        return _Word("_")
    if language != "en":
        return _Word(word)
    if word == "oh" and "point" in (third, second, previous):
        return _Word("o")
    if word.endswith("s") or (word == "and" and previous not in vocabulary.multipliers):
        return _Word("_")  # "between twenty and five"
    if word in vocabulary.multipliers and second in ("or", "to"):
        low, high = _value(third, language), _value(previous, language)
        return _Word("_" if low and high and low < high else word)  # "two or three hundred"
    # "Eight hundred five five five" is 800 555, and not 805 55.
    is_digit = previous == "hundred" and (_value(word, language) or 10) < 10
    return _Word(word, is_digit and _value(following, language) in range(100))


def _read_numbers(
    pieces: Sequence[Piece], language: str, kept: Collection[int]
) -> tuple[list[Piece], dict[Piece, Piece]]:
    """Replaces number words with digits.

    It also maps each doubtful digit to its original word, such as "one". That word is put back later if
    nothing has been joined to the digit.
    """
    words = [
        _Word("_") if piece.start in kept else _for_text2num(pieces, at, language)
        for at, piece in enumerate(pieces)
    ]
    read, doubtful = list(pieces), {}
    for number in reversed(find_numbers(words, language, 0)):
        before, span, after = pieces[: number.start], pieces[number.start : number.end], pieces[number.end :]
        has_article = _has_article(before, span, language) and before[-1].start not in kept
        if not _is_number(number, before, span, after, language, has_article):
            continue
        start = number.start - has_article
        read[start : number.end] = [digits := _merged(pieces[start : number.end], number.text)]
        is_homograph = number.value == 1 or _bare(span[0]) in _VOCABULARIES[language].homographs
        if len(span) == 1 and is_homograph and _may_be_pronoun(before, after, language):
            doubtful[digits] = span[0]
    return read, doubtful


def _has_article(before: Sequence[Piece], span: Sequence[Piece], language: str) -> bool:
    """Whether "a" comes first and means "one", as in "a hundred and five" but not in "half a million"."""
    lead = [_bare(piece) for piece in before[-2:]]
    is_multiplier = language == "en" and _bare(span[0]) in _VOCABULARIES[language].multipliers
    return is_multiplier and lead[-1:] == ["a"] and lead[0] not in ("half", "quarter")


def _is_number(
    number: Occurence,
    before: Sequence[Piece],
    span: Sequence[Piece],
    after: Sequence[Piece],
    language: str,
    has_article: bool,
) -> bool:
    """Whether text2num's reading of the pieces in `span` can be trusted."""
    vocabulary, following = _VOCABULARIES[language], _next_word(after)
    previous = _bare(before[-1]) if before else ""
    if all(_bare(word) in vocabulary.zeros for word in span):
        return False
    if _is_multiplier(_bare(span[0]), language) and not has_article:
        return False  # "a few thousand"
    if previous[-1:].isdigit() and number.value >= 100 and len(span) == 1:
        return False  # "5 mil"
    if number.value >= 100 and len(span) > 1 and _is_multiplier(following, language):
        return False  # "two hundred and three hundred" holds no 203
    if not number.is_ordinal:
        return True
    is_fraction = (previous, language) == ("a", "en") or _value(previous, language) == 1
    is_duration = _bare(span[-1]).endswith("second") and following not in ("", "of")  # "thirty second delay"
    return number.value >= _MIN_ORDINAL and not is_fraction and not is_duration


def _is_multiplier(word: str, language: str) -> bool:
    is_huge = word.startswith(("mil", "bil")) and (_value(word, language) or 0) >= 10**6
    return is_huge or word in _VOCABULARIES[language].multipliers


def _may_be_pronoun(before: Sequence[Piece], after: Sequence[Piece], language: str) -> bool:
    """Whether the word between `before` and `after` may be an article or a pronoun, as in "this one"."""
    previous, following = _next_word(before[-1:]), _next_word(after)
    if previous in _VOCABULARIES[language].labels or _opens_with_unit(after, language):
        return False
    if neighbour := following or previous:  # beside another number, it is a number too
        return _value(neighbour, language) is None and not _groups(neighbour, language)
    if any(may_be_number(word, language) for word in [*_words(before)[-1:], *_words(after)[:1]]):
        return False
    # It may be a pronoun unless it is a whole sentence by itself.
    sides = (before[::-1], after)
    return any(_words(list(takewhile(lambda piece: not ends_sentence(piece.text), side))) for side in sides)


def _join_groups(pieces: list[Piece], language: str, kept: Collection[int]) -> list[Piece]:
    joined: list[Piece] = []
    while pieces:
        ends_spelling = _is_spelled_o([*joined[-2:], pieces[0]], len(joined[-2:]))
        count, groups = (0, []) if ends_spelling else _leading_groups(_until_kept(pieces, kept), language)
        follows_month = bool(joined) and _bare(joined[-1]) in _VOCABULARIES[language].months
        if follows_month and len(groups) > 2 and int(groups[1]) in _CENTURIES:
            count, groups = 1, []  # the day, in "June five nineteen ninety"
        if _is_one_number(groups, pieces[:count], pieces[count:], language):
            joined.append(_merged(pieces[:count], "+" * _bare(pieces[0]).startswith("+") + "".join(groups)))
        else:
            joined += pieces[: max(count, 1)]
        pieces = pieces[max(count, 1) :]
    return joined


def _leading_groups(pieces: Sequence[Piece], language: str) -> tuple[int, list[str]]:
    """Reads the groups of digits at the start of `pieces`. Returns the count of pieces, and the groups."""
    vocabulary = _VOCABULARIES[language]
    count, copies, has_digit = 0, 1, False  # `copies` is 2 after "double". "Oh oh" alone has no digit
    in_sentence = 0  # digits since the last full stop
    groups: list[str] = []
    for at, piece in enumerate(pieces):
        word, following = _bare(piece), _bare(pieces[at + 1]) if at + 1 < len(pieces) else ""
        is_bracketed = word.startswith("(") and following == ")"
        if new_groups := _groups(word[is_bracketed or (not at and word.startswith("+")) :], language):
            if not groups and word == "oh" and following and not pieces[at + 1].is_word:
                break  # "Oh, five."
            if not groups and copies > 1 and len(new_groups[0]) > 1 and new_groups[0][0] != "0":
                break  # "double 500"
            if groups and _is_another_number(groups, new_groups, pieces[0], pieces[at + 1 :], language):
                break
            new_groups = [new_groups[0][0]] * (copies - 1) + new_groups
            groups, in_sentence = groups + new_groups, in_sentence + len("".join(new_groups))
            count, copies, has_digit = at + 1, 1, has_digit or word not in vocabulary.zeros
        elif word in vocabulary.repeats:
            copies = vocabulary.repeats[word]
        elif word == ")" and at and _bare(pieces[at - 1]).startswith("("):
            count = at + 1
        elif not groups or word not in _SEPARATORS:
            break
        elif word in (".", ","):
            if in_sentence in _COMPLETE_DIGITS and (word == "." or len(groups[-1]) > 1):
                break
            in_sentence = in_sentence if word == "," else 0
    return count, groups if has_digit else []


def _is_another_number(
    groups: list[str], new_groups: list[str], first: Piece, after: Sequence[Piece], language: str
) -> bool:
    """Whether a word's `new_groups` begin a new number. `groups` is the number so far, from `first` on."""
    earlier, digits = "".join(groups), "".join(new_groups)
    if len(earlier) >= _PHONE_DIGITS.start and _opens_with_unit(after, language):
        return True  # "555-0123 24 hours a day"
    if _bare(first).startswith(("+", "0")):
        return False  # after a dialling prefix, a number may have any length
    if len(digits) >= _PHONE_DIGITS.start:  # only an area code may come before a whole phone number
        return len((earlier + digits).removeprefix("1")) != 10
    return [len(group) for group in groups] in ([3, 3, 4], [1, 3, 3, 4])


def _groups(word: str, language: str) -> list[str]:
    """Returns the groups of digits in a word such as "555-0123" or "six-5-5".

    A date, a range, a score or a decimal has none.
    """
    if word in _VOCABULARIES[language].zeros:
        return ["0"]
    if _DOTTED_DIGITS.fullmatch(word) or (language == "en" and re.fullmatch(r"\d{3},\d{4}", word)):
        return re.split("[.,]", word)
    parts = word.split("-")
    groups = [_digit(part, language) for part in parts] if len(parts) > 2 else parts
    if not all(group.isdecimal() for group in groups) or _DATE.fullmatch(word):
        return []
    lengths = [len(group) for group in groups]
    if len(groups) == 2:
        low, high = map(int, groups)
        is_range = lengths[0] == lengths[1] and word[0] != "0" and low < high < 2 * low
        is_other = is_range or _is_series(groups) or _YEARS_OR_ZIP_CODE.fullmatch(word)
        return groups if sum(lengths) >= _PHONE_DIGITS.start and not is_other else []
    return groups if len(groups) != 3 or max(lengths) == 1 or sum(lengths) >= _PHONE_DIGITS.start else []


def _digit(word: str, language: str) -> str:
    """Returns the digit that a word names, or else the word itself."""
    value = None if word.isdecimal() else _value(word, language)
    return f"{value:.0f}" if value in range(10) else word


def _is_one_number(groups: list[str], span: Sequence[Piece], after: Sequence[Piece], language: str) -> bool:
    """Whether the `groups` of digits in the pieces of `span` make one number, and not a list or a date."""
    if len(groups) < 2 or _is_series(groups) or _DATE.fullmatch("-".join(groups)):
        return False
    if len(span) == 1 or _bare(span[0]).startswith(("+", "(")):
        return len(groups) > 2 or len("".join(groups)) >= _PHONE_DIGITS.start
    marks = {_bare(piece) for piece in span if not piece.is_word}
    lengths = [len(group) for group in groups]
    if len(groups) == 2:
        # If a word follows at once, the second group may be counting it: "two five dollar bills".
        if lengths in ([3, 4], [3, 7]) or (groups[0][0] == "0" and sum(lengths) >= _PHONE_DIGITS.start):
            return "." not in marks and not (marks and _next_word(after))
        is_year = language == "en" and lengths == [2, 2] and int(groups[0]) in _CENTURIES
        is_code = (lengths == [1, 1] and not _next_word(after)) or (lengths[1] > 1 and groups[1][0] == "0")
        return not marks and (is_code or (is_year and not _opens_with_unit(after, language)))
    if not marks:
        return True
    is_short, is_rising = sum(lengths) < _PHONE_DIGITS.start, _is_rising(groups)
    if _opens_with_unit(after, language) or ((is_short or is_rising) and _opens_list(span, after, language)):
        return False
    if max(lengths) == 1:
        return not (len(groups) == 3 and is_rising and _next_word(after))  # "2, 3, 4 Tage"
    return sum(lengths) in _PHONE_DIGITS and _looks_dialled(groups, span, language)


def _looks_dialled(groups: list[str], span: Sequence[Piece], language: str) -> bool:
    """Whether groups that are separated by commas or full stops look more like one number than a list."""
    words = [_groups(_bare(piece), language) if piece.is_word else [","] for piece in span]
    grouping = [len(part) for part in "".join(map("".join, words)).split(",") if part]
    has_hyphens = any(len(word) > 1 for word in words)
    has_leading_zero = groups[0] == "0" or any(len(group) > 1 and group[0] == "0" for group in groups)
    has_single_digits = sum(len(group) == 1 for group in groups) >= 3
    is_dictated = (has_single_digits or grouping == [4] * 4) and not _is_rising(groups)
    return has_hyphens or has_leading_zero or is_dictated or grouping in _PHONE_GROUPINGS


def _is_rising(groups: list[str]) -> bool:
    return all(int(first) < int(second) for first, second in pairwise(groups))


def _is_series(groups: list[str]) -> bool:
    """Whether these are rising round numbers, as in 750-1250, or counting that goes beyond single digits."""
    steps = {int(second) - int(first) for first, second in pairwise(groups)}
    is_count = len(groups) > 2 and steps in ({1}, {-1}) and max(map(int, groups)) > 9
    return is_count or (all(map(_ROUND_NUMBER.fullmatch, groups)) and _is_rising(groups))


def _without_thousands_marks(piece: Piece, language: str) -> Piece:
    mark, word = "," if language == "en" else ".", _bare(piece)
    is_marked = re.fullmatch(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:(?![{mark}])[.,]\d+)?", word)
    if not is_marked or _IP_ADDRESS.fullmatch(word):
        return piece
    return replace(piece, text=piece.text.replace(mark, ""))


def _join_letters(pieces: list[Piece], language: str, kept: Collection[int]) -> list[Piece]:
    joined: list[Piece] = []
    while pieces:
        count, parts = _leading_letters(_until_kept(pieces, kept), language)
        span, after = pieces[:count], pieces[count:]
        marks = {_bare(piece) for piece in span if not piece.is_word}
        letters = list(filter(str.isalpha, "".join(parts)))
        following = "".join(piece.text for piece in after[:2])
        is_pair = len(letters) == 2 and not marks and _ONE_LETTER_WORDS.isdisjoint("".join(letters).lower())
        are_initials = "." in marks and len(letters) <= _MAX_INITIALS and _SURNAME.match(following)
        is_stammer = set("".join(parts)) == {"I"}
        if (len(letters) > 2 or is_pair) and not (
            are_initials or is_stammer or _opens_list(span, after, language)
        ):
            # The last full stop of "U.S.A. is" ends no sentence.
            is_dotted = any("." in piece.text for piece in span)
            count += is_dotted and following.startswith(". ") and following[2:3].islower()
            joined.append(_merged(pieces[:count], "".join(parts)))
        else:
            joined += pieces[: max(count, 1)]
        pieces = pieces[max(count, 1) :]
    return joined


def _leading_letters(pieces: Sequence[Piece], language: str) -> tuple[int, list[str]]:
    """Reads the spelled letters, and any digits among them, that `pieces` begin with.

    Returns the count of pieces used, and the characters of each.
    """
    repeats = _VOCABULARIES[language].repeats
    count, copies = 0, 1
    parts: list[str] = []
    for at, piece in enumerate(pieces):
        word, after = _bare(piece), pieces[at + 1 : at + 2]
        previous = _bare(pieces[at - 1]) if at else "."
        may_be_word = (word in _ONE_LETTER_WORDS and previous == ".") or (word, language) == ("i", "en")
        if may_be_word and _next_word(after) not in ("", *repeats) and after[0].text.strip()[0].islower():
            break  # "I think"
        if letters := _letters(piece):
            parts.append(letters[0] * (copies - 1) + letters)
            count, copies = at + 1, 1
        elif parts and word.isdecimal() and len(word) < _PHONE_DIGITS.start:
            opens_phrase = previous == "," and _next_word(after) and not _letters(after[0])
            if previous == "." or opens_phrase or _opens_with_unit(after, language):
                break  # "S-M-I-T-H, 42 Main Street"
            parts.append(word)
            count = at + 1
        elif parts and word in repeats:
            copies = repeats[word]
        elif not parts or word not in _SEPARATORS or (word == "." and len(parts[-1]) > 1):
            break
    return count, parts


def _letters(piece: Piece) -> str:
    """Returns the letters of a lone capital, or of a word such as "S-M-I-TH" or "B-T-2-4", or else ""."""
    text = piece.text.strip()
    parts = re.split(r"[-.,]", text)
    singles = sum(len(part) == 1 and part.isalpha() for part in parts)
    if len(parts) == 1:
        return text if singles and text.isupper() else ""
    is_spelled = singles == len(parts) or (singles > 1 and text.isupper() and all(map(str.isalnum, parts)))
    is_pair = text.isupper() and "." not in text  # unlike "U.S."
    return "".join(parts).upper() if is_spelled and (len(parts) > 2 or is_pair) else ""


def _is_spelled_o(pieces: Sequence[Piece], at: int) -> bool:
    """Whether this piece is an O that follows a spelled letter, and so does not mean zero."""
    return _bare(pieces[at]) == "o" and any(map(_letters, _words(pieces[max(at - 2, 0) : at])[-1:]))


def _opens_list(span: Sequence[Piece], after: Sequence[Piece], language: str) -> bool:
    """Whether the pieces of `span` begin a list that "and" or "or" ends, such as "1, 2, 3 or 4"."""
    has_commas = any(_bare(piece) == "," for piece in span)
    return has_commas and _next_word(_words(after[:2])) in _VOCABULARIES[language].list_ends


def _opens_with_unit(pieces: Sequence[Piece], language: str) -> bool:
    word = _bare(pieces[0]) if pieces else ""
    return word in _VOCABULARIES[language].units or (not _next_word(pieces) and is_spoken_symbol(word[:1]))


def _next_word(pieces: Sequence[Piece]) -> str:
    """Returns the first piece in lower case, or "" if it is punctuation."""
    return _bare(pieces[0]) if pieces and pieces[0].is_word else ""


def _until_kept(pieces: Sequence[Piece], kept: Collection[int]) -> Sequence[Piece]:
    return list(takewhile(lambda piece: piece.start not in kept, pieces)) if kept else pieces


def _words(pieces: Sequence[Piece]) -> list[Piece]:
    return [piece for piece in pieces if piece.is_word]


def _bare(piece: Piece) -> str:
    return piece.text.strip().lower()


def _merged(pieces: Sequence[Piece], text: str) -> Piece:
    return Piece(" " * pieces[0].text[:1].isspace() + text, pieces[0].start, pieces[-1].stop)
