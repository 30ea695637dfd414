"""Text normalisation for scoring: Whisper's rules, ced's additions and the user's equivalences.

Each normalised word keeps its place in the raw text, so that its latency can still be measured.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import jiwer
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from ced.data.clips import CorpusError
from ced.data.textfiles import errors_at, read_text
from ced.text.languages import language_code
from ced.text.scripts import is_unspaced

MAX_FILE_BYTES = 1 << 20
MAX_FORM_CHARACTERS = 100

Rules = Literal["english", "words", "characters"]  # which normaliser applies, and which unit is counted
Words = tuple[str, ...]

UNSPACED_LANGUAGES = frozenset({"bo", "ja", "km", "lo", "my", "th", "yue", "zh"})
BRACKETED = re.compile(r"[<\[][^>\]]*[>\]]|\([^)]+\)")  # Whisper's normalisers would drop such text
_BRACKETS = str.maketrans("()[]<>", " " * 6)
_SPELLINGS = {
    r"\bok\b|(?<!\w\.)\bo\.k\b(?!\.\w)": "okay",
    r"\balright\b": "all right",
    r"\be[-\u2010\u2011 ]mail": "email",
}
# The English rules read a group of digits as a number, which would turn 555-0123 into 555 123.
_LEADING_ZEROS = re.compile(r"(?<![\d.$£€])0+(?=\d|[\s,.-]+0)")
_DIGIT_COMMAS = re.compile(r"(?<=\d),(?=\d)")
_DIGITS = re.compile(r"\d+|\d+(\.\d+){2,}")


@dataclass(frozen=True, eq=False)  # hashed by identity, since it keys the cache of each normalised word
class Equivalences:
    """Groups of spellings that score as the same. A group of one form removes that form from both texts."""

    groups: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Equivalences":
        """Reads lines such as `wifi = wi-fi`, and `[noise] =` for a form to leave out."""
        groups = []
        for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
            if (line := line.strip()) and not line.startswith("#"):
                with errors_at(path, number):
                    groups.append(_group(line))
        if not groups:
            raise CorpusError(f"{path}: no equivalences in it; write lines such as 'wifi = wi-fi'")
        return cls(tuple(groups))


NO_EQUIVALENCES = Equivalences()


def _group(line: str) -> tuple[str, ...]:
    forms = [form.strip() for form in line.split("=")]
    if len(forms) == 1:
        raise ValueError(f"{line[:40]!r} has no '=': write 'wifi = wi-fi', or start a comment with #")
    if len(forms) == 2 and not forms[1]:
        forms.pop()
    for form in forms:
        if not any(map(str.isalnum, form)):
            raise ValueError(f"each form needs a letter or a digit, and {form[:40]!r} has none")
        if len(form) > MAX_FORM_CHARACTERS:
            raise ValueError(f"a form may have {MAX_FORM_CHARACTERS} characters, and one has {len(form)}")
        if "#" in form.split():
            raise ValueError("a comment needs a line of its own")
    return tuple(forms)


@dataclass(frozen=True)
class Token:
    """A normalised word or character. `start:end` is its span in the raw text, without final punctuation."""

    text: str
    start: int
    end: int


class Edit(NamedTuple):
    kind: str  # equal, substitute, delete or insert
    reference: range
    hypothesis: range


def choose_rules(language: str | None, reference: str) -> Rules:
    """Chooses by the language, or else by the reference's letters, so every system gets the same rules."""
    if code := language_code(language):
        return "english" if code == "en" else "characters" if code in UNSPACED_LANGUAGES else "words"
    letters = [character for character in reference if character.isalpha()]
    if 2 * sum(map(is_unspaced, letters)) > len(letters):
        return "characters"
    return "english" if all(letter.isascii() for letter in letters) else "words"


@lru_cache(maxsize=20_000)
def normalise(text: str, rules: Rules, equivalences: Equivalences = NO_EQUIVALENCES) -> Words:
    if equivalences.groups:
        words = normalise(_without_tags(text, equivalences), rules)
        return tuple(_replace(words, *_replacements(equivalences, rules)))
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").translate(_BRACKETS)
    if rules == "english":
        for pattern, spelling in _SPELLINGS.items():
            text = re.sub(pattern, spelling, text, flags=re.IGNORECASE)
        text = _LEADING_ZEROS.sub(lambda zeros: " zero " * len(zeros[0]), _DIGIT_COMMAS.sub("", text))
        return tuple(_join_digits(_english_normaliser()(text).split(), one="one"))
    # Without `preserve_marks`, it would break words at the vowel signs of scripts such as Hindi and Thai.
    spaced = BasicTextNormalizer(preserve_marks=True)(text).split()
    return tuple("".join(spaced) if rules == "characters" else _join_digits(spaced))


def _join_digits(words: Sequence[str], one: str = "1") -> Iterator[str]:
    """Joins neighbouring groups of digits into one word, as the English normaliser does with spoken digits.

    `one` is how the normaliser writes a lone 1.
    """
    for is_number, run in groupby(words, lambda word: word == one or bool(_DIGITS.fullmatch(word))):
        group = list(run)
        if is_number and group != [one]:
            yield "".join(group).replace(one, "1").replace(".", "")
        else:
            yield from group


def _is_tag(group: Words) -> bool:
    """Whether the group removes a bracketed tag such as [noise].

    Tags are removed before normalisation drops their brackets, so that the word "noise" still counts.
    """
    return len(group) == 1 and bool(BRACKETED.fullmatch(group[0]))


@lru_cache(maxsize=8)
def _tags(equivalences: Equivalences) -> frozenset[str]:
    return frozenset(group[0].lower() for group in equivalences.groups if _is_tag(group))


def _without_tags(text: str, equivalences: Equivalences) -> str:
    """Replaces the listed tags by spaces, so that the other words keep their places."""
    tags = _tags(equivalences)
    return BRACKETED.sub(lambda found: " " * len(found[0]) if found[0].lower() in tags else found[0], text)


@lru_cache(maxsize=8)
def _replacements(equivalences: Equivalences, rules: Rules) -> tuple[dict[Words, Words], int]:
    """Returns the replacement for each normalised form, and the number of words in the longest form.

    Groups that share a form are merged by union-find. A form to leave out becomes ().
    """
    parents: dict[Words, Words] = {}

    def root(form: Words) -> Words:
        while (parent := parents.setdefault(form, form)) != form:
            parents[form] = parents[parent]
            form = parent
        return form

    for group in equivalences.groups:
        if not _is_tag(group):
            forms = [normalise(form, rules) for form in group]
            roots = list(map(root, forms if len(forms) > 1 else [*forms, ()]))
            parents.update(dict.fromkeys(roots, roots[0] if all(roots) else ()))
    return {form: root(form) for form in parents if form}, max(map(len, parents), default=0)


def _replace(words: Words, replacements: dict[Words, Words], longest: int) -> Iterator[str]:
    """Replaces forms from left to right. The longest match wins."""
    at = 0
    while at < len(words):
        candidates = (words[at : at + length] for length in range(longest, 0, -1))
        form = next(filter(replacements.__contains__, candidates), words[at : at + 1])
        yield from replacements.get(form, form)
        at += len(form)


@cache
def _english_normaliser() -> EnglishTextNormalizer:
    normaliser = EnglishTextNormalizer()
    for word in ("cause", "dunno", "kinda", "sorta"):  # the package's additions to Whisper's rules
        normaliser.replacers.pop(rf"\b{word}\b", None)
    return normaliser


def tokenise(text: str, rules: Rules, equivalences: Equivalences = NO_EQUIVALENCES) -> list[Token]:
    """The words of `normalise`, each with its span in `text`.

    Normalisation can join words, as in "twenty five", so the text must be normalised whole, which loses the
    spans. To recover them, each word is also normalised alone, and the two results are aligned. The parts of
    a split word share its span, and a merged word covers the spans of its parts.
    """
    whole = normalise(text, rules, equivalences)
    visible = _without_tags(text, equivalences).translate(_BRACKETS)
    pieces = [
        Token(piece, source.start(), source.start() + _spoken_length(source[0]))
        for source in re.finditer(r"\S" if rules == "characters" else r"\S+", visible)
        for piece in normalise(source[0], rules, equivalences)
    ]
    tokens: list[Token] = []
    for same, old, new in _runs(align([piece.text for piece in pieces], whole)):
        if same:
            tokens += pieces[old.start : old.stop]
        else:
            # A word with no counterpart among the pieces borrows the span of a neighbour.
            sources = pieces[old.start : old.stop] or tokens[-1:] or pieces[:1] or [Token("", 0, len(text))]
            tokens += _locate_rewritten(visible, sources, whole[new.start : new.stop], rules, equivalences)
    return tokens


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Edit]:
    """The fewest edits that turn the reference into the hypothesis."""
    chunks = jiwer.process_words(" ".join(reference), " ".join(hypothesis)).alignments[0]
    return [
        Edit(
            chunk.type,
            range(chunk.ref_start_idx, chunk.ref_end_idx),
            range(chunk.hyp_start_idx, chunk.hyp_end_idx),
        )
        for chunk in chunks
    ]


def characters(words: Sequence[str]) -> str:
    """Normalised words without spaces, so that "A B one" and "AB1" are the same.

    The English normaliser keeps a lone "one" as a word, and reads a lone letter O as a zero. Both are
    therefore written as digits here.
    """
    joined = "".join("1" if word == "one" else word for word in words)
    return "".join(filter(str.isalnum, joined)).replace("o", "0")


def character_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    edits = align(characters(reference), characters(hypothesis))
    return sum(max(len(edit.reference), len(edit.hypothesis)) for edit in edits if edit.kind != "equal")


def matches(edits: Sequence[Edit]) -> Iterator[tuple[int, int]]:
    """The reference and hypothesis positions of each token that both have."""
    for edit in edits:
        if edit.kind == "equal":
            yield from zip(edit.reference, edit.hypothesis, strict=True)


def _spoken_length(word: str) -> int:
    spoken = [index for index, character in enumerate(word) if unicodedata.category(character)[0] != "P"]
    return spoken[-1] + 1 if spoken else len(word)


def _runs(edits: Sequence[Edit]) -> list[tuple[bool, range, range]]:
    """Joins neighbouring edits into runs: whether the two sides are equal, and the range on each side."""
    runs: list[tuple[bool, range, range]] = []
    for kind, old, new in edits:
        if kind != "equal" and runs and not runs[-1][0]:
            _, old_before, new_before = runs.pop()
            old, new = range(old_before.start, old.stop), range(new_before.start, new.stop)
        runs.append((kind == "equal", old, new))
    return runs


def _locate_rewritten(
    text: str, sources: list[Token], words: Words, rules: Rules, equivalences: Equivalences
) -> Iterator[Token]:
    """Finds the span of each of `words`, which normalisation made from `sources`.

    A word ends with the shortest prefix of `sources` whose normalisation gives all the words up to that one.
    """
    first = 0
    for count, word in enumerate(words, 1):
        last = len(sources) - 1
        for index in range(first, last if count < len(words) else first):
            so_far = normalise(text[sources[0].start : sources[index].end], rules, equivalences)
            if so_far[:count] == words[:count]:
                last = index
                break
        yield Token(word, sources[first].start, sources[last].end)
        first = min(last + 1, len(sources) - 1)
