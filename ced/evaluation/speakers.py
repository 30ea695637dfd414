"""Wrongly attributed words and the diarisation error rate, under the best mapping of speakers."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from ced.data.manifests import spoken_turns, timed_turns
from ced.evaluation.scoring import ClipScore
from ced.evaluation.text import align, matches
from ced.events import Commit
from ced.text.formats import RTTM_PAUSE_SECONDS
from ced.text.prose import speaker_runs

COLLAR_SECONDS = 0.25  # this much on each side of a reference boundary is not scored
_TICKS_PER_SECOND = 100
_COMMITS = TypeAdapter(list[Commit])

Span = tuple[Hashable, float, float]  # a speaker, a start and an end


class SpeakerCounts(NamedTuple):
    words: int  # the correctly recognised words
    wrong_words: int  # those of them that were given to the wrong speaker
    speech_seconds: float
    wrong_seconds: float
    is_count_right: bool


def count_speakers(score: ClipScore) -> SpeakerCounts | None:
    """Returns None if the reference has no speakers, or if the system wrote words without speakers."""
    try:
        commits = _COMMITS.validate_python([each for each in score.trace.events if each["type"] == "commit"])
    except ValidationError:  # another system's events need have no words
        return None
    runs = speaker_runs(commits, RTTM_PAUSE_SECONDS)
    if any(run.speaker is None for run in runs):
        return None
    turns, timed, duration = spoken_turns(score.clip), timed_turns(score.clip), score.trace.duration
    names = {turn.speaker for turn in turns}
    names = names or {name for name, start, end in timed if end > 0 and start < duration}
    if not names:
        return None
    said = [(token.text, turn.speaker) for turn in turns for token in score.tokenise(turn.text)]
    heard = [(token.text, run.speaker) for run in runs for token in score.tokenise(run.text)]
    edits = align([text for text, _ in said], [text for text, _ in heard]) if said else []
    pairs = Counter((said[at][1], heard[other][1]) for at, other in matches(edits))
    numbers = {run.speaker for run in runs}
    confusion = np.array([[pairs[name, number] for number in numbers] for name in names])
    spans = [(run.speaker, run.start, run.end) for run in runs]
    seconds = diarisation_errors(timed, spans, duration)
    wrong_words = pairs.total() - _best_total(confusion)
    return SpeakerCounts(pairs.total(), wrong_words, *seconds, len(names) == len(numbers))


def diarisation_errors(
    reference: Sequence[Span], found: Sequence[Span], duration: float
) -> tuple[float, float]:
    """The seconds of reference speech, and of misses, false alarms and confusions. Overlaps are scored."""
    if not reference:
        return 0.0, 0.0
    collars = [(0, at - COLLAR_SECONDS, at + COLLAR_SECONDS) for _, *bounds in reference for at in bounds]
    scored = ~_activity(collars, duration)[0]
    wanted, given = (_activity(spans, duration)[:, scored].astype(int) for spans in (reference, found))
    errors = np.maximum(wanted.sum(axis=0), given.sum(axis=0)).sum() - _best_total(wanted @ given.T)
    return float(wanted.sum()) / _TICKS_PER_SECOND, float(errors) / _TICKS_PER_SECOND


def _activity(spans: Sequence[Span], duration: float) -> NDArray[np.bool_]:
    """[speakers, ticks]: whether each speaker talks in each tick."""
    names = list(dict.fromkeys(name for name, _, _ in spans))
    active = np.zeros((len(names), round(duration * _TICKS_PER_SECOND)), bool)
    for name, *bounds in spans:
        active[names.index(name), slice(*(max(round(at * _TICKS_PER_SECOND), 0) for at in bounds))] = True
    return active


def _best_total(table: NDArray[np.int64]) -> int:
    """The largest sum of cells of which no two share a row or a column.

    This is the Hungarian method, in the form that adds one row at a time along a shortest augmenting path.
    SciPy has it too, but would add 140 MB to an install.
    """
    gains = table if len(table) <= table.shape[1] else table.T
    rows, columns = gains.shape
    spare = columns  # an added column, from which each search starts
    owners = np.full(columns + 1, -1)  # the row that is assigned to each column
    row_prices, prices = np.zeros(rows), np.zeros(columns + 1)  # the dual variables
    for row in range(rows):
        owners[spare], column = row, spare
        slack = np.full(columns + 1, np.inf)
        before, seen = np.zeros(columns + 1, int), np.zeros(columns + 1, bool)
        while (owner := owners[column]) >= 0:  # until the path reaches a free column
            seen[column] = True
            costs = np.append(-gains[owner], np.inf) - row_prices[owner] - prices
            is_nearer = ~seen & (costs < slack)
            slack[is_nearer], before[is_nearer] = costs[is_nearer], column
            column = int(np.where(seen, np.inf, slack).argmin())
            step = slack[column]
            row_prices[owners[seen]] += step
            prices[seen] -= step
            slack[~seen] -= step
        while column != spare:  # each row on the path moves to the next column
            owners[column], column = owners[before[column]], before[column]
    return sum(int(gains[owner, column]) for column, owner in enumerate(owners[:-1]) if owner >= 0)
