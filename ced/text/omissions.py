"""Committed words that a second reading of the same audio has passed over.

Hearing a stretch whole, Whisper may skip a sentence and give its time to the next word. The rest then
reads smoothly and leaves no gap, so only a comparison of the two texts shows the loss.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from ced.events import Commit, Word
from ced.text.scripts import ends_sentence, is_unspaced, spaced_after
from ced.text.transcript import find_words

# On read speech a correction takes away at most 6 letters, and a skipped sentence 56 or more.
_OMITTED_LETTERS = 8
_OMITTED_SHARE = 1 / 3  # of the letters that are replaced. A garbled phrase may well get a little shorter
_SYLLABLE_LETTERS = 3  # what a digit or a Chinese character counts for


def with_omissions(revised: Commit, live: Commit) -> Commit | None:
    """The revised text with the live words that it lacks, or None if it accounts for them all.

    The words of each must spell its text.
    """
    old, new = _spaced_words(live), _spaced_words(revised)
    blocks = SequenceMatcher(None, _keys(old), _keys(new), autojunk=False).get_opcodes()
    words: list[Word] = []
    has_omission = False
    for kind, first, stop, new_first, new_stop in blocks:
        said, read = old[first:stop], new[new_first:new_stop]
        # A skip displaces the revision's times, so all words take theirs from the commits.
        if kind == "equal":
            words += [replace(b, start=a.start, end=a.end) for a, b in zip(said, read, strict=True)]
        elif _is_omitted(said, read, opens_sentence=not first or ends_sentence(old[first - 1].text)):
            words, has_omission = words + said, True
        else:
            start = said[0].start if said else words[-1].end if words else 0.0
            words += _within(read, start, old[stop].start if stop < len(old) else math.inf)
    if not has_omission:
        return None
    text = "".join(word.text for word in words)
    return replace(revised, text=text, words=tuple(replace(word, text=word.text.lstrip()) for word in words))


def _is_omitted(said: Sequence[Word], read: Sequence[Word], opens_sentence: bool) -> bool:
    """A whole sentence counts however short it is, since it may be the answer "No."."""
    if not read and opens_sentence and ends_sentence(said[-1].text):
        return True
    return _letters(said) - _letters(read) >= max(_OMITTED_LETTERS, _OMITTED_SHARE * _letters(said))


def _spaced_words(commit: Commit) -> list[Word]:
    """Each one's text has the space before it, which the first may need once it follows another."""
    placed, _ = find_words([replace(commit, text=spaced_after("a", commit.text))])
    return [replace(word, text=(space or "") + word.text) for space, word in placed]


def _keys(words: Sequence[Word]) -> list[str]:
    return ["".join(filter(str.isalnum, word.text)).casefold() for word in words]


def _letters(words: Sequence[Word]) -> int:
    return sum(
        _SYLLABLE_LETTERS if each.isdigit() or is_unspaced(each) else 1 for each in "".join(_keys(words))
    )


def _within(words: Sequence[Word], start: float, end: float) -> list[Word]:
    return [
        replace(word, start=min(max(word.start, start), end), end=min(max(word.end, start), end))
        for word in words
    ]
