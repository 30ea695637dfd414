"""Key terms that were said, found and made up."""

from collections.abc import Sequence
from typing import NamedTuple

from ced.evaluation.metrics.scoring import ClipScore
from ced.evaluation.metrics.text import normalise


class TermCounts(NamedTuple):
    said: int
    found: int
    false_alarms: int


def count_terms(score: ClipScore) -> TermCounts:
    """A term is found as often as both texts have it, after normalisation. Any more are false alarms."""
    terms = {normalise(term, score.rules, score.equivalences) for term in score.clip.keyterms} - {()}
    written = tuple(score.hypothesis)
    counts = [(_occurrences(term, score.reference), _occurrences(term, written)) for term in terms]
    found = sum(map(min, counts))
    return TermCounts(sum(said for said, _ in counts), found, sum(given for _, given in counts) - found)


def _occurrences(term: tuple[str, ...], words: Sequence[str]) -> int:
    return sum(words[at : at + len(term)] == term for at, word in enumerate(words) if word == term[0])
