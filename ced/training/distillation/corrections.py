"""The teacher's text, with the words that a transcript shows it misheard or left out.

A transcript cannot stand in for it: most have no punctuation, and examples start and end in mid-clip.
"""

from difflib import SequenceMatcher

import regex

from ced.evaluation.metrics.text import ASIDES, normalise

_LONGEST_SLIP_WORDS = 3  # in a longer run, the transcript may be of audio that the example lacks
_EDGES = regex.compile(r"(\W*)(.*?)(\W*)", regex.DOTALL)


def corrected(heard: str, transcript: str) -> str:
    """Only between words that the two share. Numerals and other spellings of the same words stay."""
    words, said = heard.split(), ASIDES.sub(" ", transcript).split()
    matcher = SequenceMatcher(None, list(map(_letters, words)), list(map(_letters, said)), autojunk=False)
    for kind, start, stop, first, last in reversed(matcher.get_opcodes()[1:-1]):
        wrong, right = " ".join(words[start:stop]), " ".join(said[first:last])
        is_slip = kind in ("replace", "insert") and max(stop - start, last - first) <= _LONGEST_SLIP_WORDS
        if is_slip and not _is_same(wrong, right) and not regex.search(r"\d", wrong):
            words[start:stop] = [_written_like(wrong, right)]
    return heard if words == heard.split() else " " + " ".join(words)


def _is_same(first: str, second: str) -> bool:
    """The normaliser knows abbreviations, such as that of mister."""
    return _letters(first) == _letters(second) or normalise(first, "english") == normalise(second, "english")


def _letters(text: str) -> str:
    return regex.sub(r"\W", "", text.casefold())


def _written_like(wrong: str, right: str) -> str:
    before, old, after = _parts(wrong)
    _, new, _ = _parts(right)
    new = regex.sub(r"\bi\b", "I", new)
    return before + (new[:1].upper() + new[1:] if old[:1].isupper() else new) + after


def _parts(text: str) -> tuple[str, ...]:
    match = _EDGES.fullmatch(text)
    assert match
    return match.groups()
