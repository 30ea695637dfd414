"""When each word of a transcript was first shown and when it was committed, and figures made of that."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from ced.evaluation.metrics.equivalences import Equivalences
from ced.evaluation.metrics.text import Rules, Token, normalise, tokenise

Events = Sequence[Mapping[str, Any]]

END_TOLERANCE_SECONDS = 0.002  # times in events are rounded


class Moment(NamedTuple):
    audio: float
    wall: float | None  # with compute time, where that is known

    @classmethod
    def of(cls, event: Mapping[str, Any]) -> "Moment":
        return cls(event["audio_time"], event.get("wall_time"))


@dataclass(frozen=True)
class Emission:
    """The committed text as tokens, with two moments for each."""

    text: str
    tokens: list[Token]
    committed: list[Moment]
    shown: list[Moment]
    erased: int  # tokens that were shown and then taken off the screen
    closed: Moment  # the first segment or done after the last commit


def follow(events: Events, rules: Rules, equivalences: Equivalences) -> Emission:
    commits = [event for event in events if event["type"] == "commit"]
    text = "".join(commit["text"] for commit in commits)
    tokens = tokenise(text, rules, equivalences)
    lengths = list(accumulate(len(commit["text"]) for commit in commits))
    committed = [Moment.of(commits[bisect_left(lengths, token.end)]) for token in tokens]

    final = [token.text for token in tokens]
    ends = [token.end for token in tokens]
    shown = list(committed)
    erased = fixed_before = 0
    loose_before: Sequence[str] = ()
    for moment, length, partial in _screens(events):
        # The screen holds `fixed` final tokens, and then loose ones that may yet change.
        fixed = bisect_right(ends, length)
        loose = normalise(text[ends[fixed - 1] if fixed else 0 : length] + partial, rules, equivalences)
        for index, word in enumerate(loose[: len(final) - fixed], fixed):
            if word == final[index] and moment.audio < shown[index].audio:
                shown[index] = moment
        erased += len(loose_before) - _common_prefix(loose_before, [*final[fixed_before:fixed], *loose])
        fixed_before, loose_before = fixed, loose

    last_commit = max((index for index, event in enumerate(events) if event["type"] == "commit"), default=0)
    closing = next(event for event in events[last_commit:] if event["type"] in ("segment", "done"))
    return Emission(text, tokens, committed, shown, erased, Moment.of(closing))


def _screens(events: Events) -> Iterator[tuple[Moment, int, str]]:
    """The committed length and the partial text. Events of one audio time are one change of the screen."""
    length, partial = 0, ""
    changes = (event for event in events if event["type"] in ("commit", "partial", "done"))
    for _, group in groupby(changes, key=lambda event: event["audio_time"]):
        for event in group:
            length += len(event["text"]) if event["type"] == "commit" else 0
            partial = event["text"] if event["type"] == "partial" else ""
        yield Moment.of(event), length, partial


def _common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))


def length_adaptive_average_lagging(times: Sequence[float], reference_length: int, duration: float) -> float:
    """LAAL (Papi et al., 2022): the mean lag behind a writer who spreads the words evenly over the clip."""
    pace = duration / max(len(times), reference_length)
    count = min(bisect_left(times, duration - END_TOLERANCE_SECONDS) + 1, len(times))
    return sum(time - index * pace for index, time in enumerate(times[:count])) / count
