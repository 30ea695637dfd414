"""The phrases that are rewritten. They come from a language's table and from a stream's settings.

A file in tables/ has these keys:

    commands     Maps each mark to the phrases that write it. Any spaces around the mark are written too.
    articles     After one of these, a command is an ordinary noun, as in "a comma".
    nouns_after  Maps a command to more words that have that effect on it alone, as in "trial period".
    kept         Phrases that are left alone, although they begin with a command or a filler.
    fillers      Words such as "um", which can be dropped.
    profanity    The words that the profanity filter masks.
"""

import tomllib
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

import regex

from ced.settings import StreamSettings, split_pair
from ced.text.scripts import UNSPACED_SCRIPTS

_TABLES = Path(__file__).with_name("tables")
LANGUAGES = tuple(sorted(path.stem for path in _TABLES.glob("*.toml")))
_MAX_TRIED_RULES = 16  # a word that begins this many phrases is held back without checking each of them
STOPS = ".,;:!?…。、，；：！？،؟।"

_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}\p{{S}}%‰#&@]--[{UNSPACED_SCRIPTS}]]"
_INNER_MARK = r"[-‐‑'’.,:/_*]"  # well-known, o'clock, 3.5
# A word, or one character of a script without spaces.
WORD = regex.compile(rf"{_LETTER}+(?:{_INNER_MARK}{_LETTER}+)*|[{UNSPACED_SCRIPTS}]\p{{M}}*", regex.V1)
ENDING = regex.compile(rf"(?:{_INNER_MARK}?{_LETTER}+)+", regex.V1)
_HYPHENS = regex.compile("[-‐‑]")
OPENING = "([{¿¡«„「『（《"

Key = str  # a phrase's normalised words, each followed by a space


def key_of(text: str) -> Key:
    """Normalises text for matching. Case is ignored, and a hyphen counts as a space."""
    text = unicodedata.normalize("NFC", text).casefold().replace("’", "'")
    return " ".join([*WORD.findall(_HYPHENS.sub(" ", text)), ""])


@dataclass(frozen=True)
class Rule:
    kind: Literal["command", "replace", "filler", "mask", "keep"]
    text: str = ""  # what a command or a replacement writes
    inner_marks: str = ""  # the marks that may stand between the phrase's words
    not_after: frozenset[Key] = frozenset()  # the rule does not apply after these words
    first_marks: str = ""  # the phrase begins with these, as ".net" does
    last_marks: str = ""  # and ends with these, as "Dr." does

    def fits(self, word_before: Key, marks: str) -> bool:
        return word_before not in self.not_after and all(mark in self.inner_marks for mark in marks)


class _Index:
    def __init__(self, rules: Iterable[tuple[str, Rule]]) -> None:
        """If a phrase has two rules, the later one wins."""
        self.rules = {key_of(phrase): rule for phrase, rule in rules}
        self._keys = sorted(self.rules)

    def longer(self, key: Key) -> list[Rule]:
        """Returns the first few rules whose phrases start with `key` and are longer."""
        at = bisect_right(self._keys, key)
        later = takewhile(lambda each: each.startswith(key), self._keys[at : at + _MAX_TRIED_RULES])
        return [self.rules[each] for each in later]


class Phrases:
    """A stream's own phrases and those of a language's table. The stream's own take priority."""

    def __init__(self, own: _Index, table: _Index) -> None:
        self._own, self._table = own, table

    def rule(self, key: Key, word_before: Key, marks: str) -> Rule | None:
        rule = self._own.rules.get(key) or self._table.rules.get(key)
        return rule if rule and rule.fits(word_before, marks) else None

    def may_go_on(self, key: Key, word_before: Key, marks: str) -> bool:
        rules = self._own.longer(key) + self._table.longer(key)
        return len(rules) >= _MAX_TRIED_RULES or any(rule.fits(word_before, marks) for rule in rules)


class _OwnPhrases:
    """A stream's own phrases. A long list is slow to index, so that is done at the first word."""

    def __init__(self, commands: tuple[str, ...], replacements: tuple[str, ...]) -> None:
        self._commands, self._replacements = commands, replacements

    @cached_property
    def index(self) -> _Index:
        rules = [
            (phrase, Rule("command", _spaced(mark.replace(r"\n", "\n").replace(r"\s", " ")), ","))
            for phrase, mark in map(split_pair, self._commands)
        ]
        for phrase, text in map(split_pair, self._replacements):
            first, *inner, last = WORD.split(phrase) if WORD.search(phrase) else ["", ""]
            rules.append((phrase, Rule("replace", text, "".join(inner), first_marks=first, last_marks=last)))
        return _Index(rules)


# Streams with the same lists share one index, which also survives a change of other settings.
_IN_USE: WeakValueDictionary[tuple[tuple[str, ...], ...], _OwnPhrases] = WeakValueDictionary()


def phrases_by_language(settings: StreamSettings) -> Callable[[str | None], Phrases]:
    lists = settings.dictation_commands, settings.replace
    own = _IN_USE.setdefault(lists, _OwnPhrases(*lists))
    switches = settings.dictation, settings.drops_fillers, settings.profanity_filter
    return lambda language: Phrases(own.index, _table_index(language, *switches))


def opens(mark: str) -> bool:
    """Whether a command's mark belongs to the word after it, as an opening bracket does."""
    return mark.strip(" ") in OPENING or (mark.startswith(" ") and not mark.endswith(" "))


@cache
def _table_index(language: str | None, dictation: bool, drops_fillers: bool, masks: bool) -> _Index:
    table = _table(language or "en")
    rules: list[tuple[str, Rule]] = []
    if dictation or drops_fillers:
        rules += ((phrase, Rule("keep")) for phrase in table.get("kept", ()))
    if drops_fillers:
        rules += ((phrase, Rule("filler")) for phrase in table.get("fillers", ()))
    if masks:
        # A partial may come before the language is known.
        for each in [table] if language else map(_table, LANGUAGES):
            rules += ((phrase, Rule("mask")) for phrase in each.get("profanity", ()))
    for mark, phrases in table.get("commands", {}).items() if dictation else ():
        for phrase in phrases:
            words = [*table["articles"], *table["nouns_after"].get(phrase, ())]
            rules.append((phrase, Rule("command", _spaced(mark), ",", frozenset(map(key_of, words)))))
    return _Index(rules)


@cache
def _table(language: str) -> dict[str, Any]:
    if language not in LANGUAGES:
        return {}
    return tomllib.loads((_TABLES / f"{language}.toml").read_text(encoding="utf-8"))


def _spaced(mark: str) -> str:
    """Adds the spaces that this kind of mark usually has, unless it already has spaces around it."""
    if not mark or mark != mark.strip(" ") or unicodedata.east_asian_width(mark[-1]) in "WF":
        return mark
    if mark in OPENING:
        return " " + mark
    return mark + " " if mark[-1] in STOPS or unicodedata.category(mark[-1]) in ("Pe", "Pf") else mark
