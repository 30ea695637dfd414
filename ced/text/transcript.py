"""A transcript's words, spelled as its text is. A commit may give a word's punctuation after the word."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from ced.decoding.scripts import continues_word

if TYPE_CHECKING:
    from ced.streaming.events import Commit, Word


def spelled_words(commits: Iterable["Commit"]) -> tuple["Word", ...]:
    """Every character of the text, but the spaces between words, belongs to one word."""
    words: list[Word] = []
    between = ""  # the text since the last word
    for commit in commits:
        rest = commit.text
        for word in commit.words:
            before, found, after = rest.partition(word.text) if word.text else ("", "", rest)
            if found:
                _append(words, between + before, word)
                between, rest = "", after
            else:
                words.append(word)
        between += rest
    if words:
        words[-1] = replace(words[-1], text=(words[-1].text + between).rstrip())
    return tuple(words)


def _append(words: list["Word"], between: str, word: "Word") -> None:
    if not words:
        words.append(replace(word, text=between.lstrip() + word.text))
        return
    last = words[-1]
    if (
        len(between) == 1 and not between.isspace() and continues_word(last.text, word.text)
    ):  # 3.5, well-known
        confidence = min(last.confidence, word.confidence)
        words[-1] = replace(last, text=last.text + between + word.text, end=word.end, confidence=confidence)
        return
    opening = re.search(r"(?<=\s)\S*$", between)
    split = opening.start() if opening else len(between)
    words[-1] = replace(last, text=(last.text + between[:split]).rstrip())
    words.append(replace(word, text=between[split:] + word.text))
