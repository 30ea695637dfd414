"""Scores one system's events on one clip: its errors, and when each word was shown and committed."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from sacrebleu.metrics import CHRF

from ced.data.clips import Clip, TimedWord
from ced.evaluation.text import (
    NO_EQUIVALENCES,
    Edit,
    Equivalences,
    Rules,
    Token,
    align,
    choose_rules,
    matches,
    normalise,
    tokenise,
)
from ced.evaluation.traces import Trace

Events = Sequence[Mapping[str, Any]]

END_TOLERANCE_SECONDS = 0.002  # times in events are rounded

# Whether a sentence ends in "!" or a clause in ";" is a matter of taste, so marks are compared by kind.
_KINDS = {"comma": ",;:、，；：،؛", "stop": ".!…。！।۔", "question": "?？؟"}  # noqa: RUF001
_KIND_OF = {mark: kind for kind, marks in _KINDS.items() for mark in marks}
_TO_NEXT_WORD = re.compile(r"\W*")

# Words this near the end of a clip have no latency, because the end of the audio commits them early.
END_MARGIN_SECONDS = 1.5
SKIPPED_PASSAGE_WORDS = 10
_HALLUCINATION_FACTOR, _HALLUCINATION_SPARE_WORDS = 1.5, 5


class Moment(NamedTuple):
    """When an event came, in seconds on two clocks."""

    audio: float
    wall: float | None  # with compute time, where that is known

    @classmethod
    def of(cls, event: Mapping[str, Any]) -> "Moment":
        return cls(event["audio_time"], event.get("wall_time"))


@dataclass(frozen=True)
class Emission:
    """The committed text as tokens, with the moments at which each was committed and first shown."""

    text: str
    tokens: list[Token]
    committed: list[Moment]
    shown: list[Moment]
    erased: int  # tokens that were shown and then taken off the screen
    closed: Moment  # the first segment or done after the last commit


def replay(events: Events, rules: Rules, equivalences: Equivalences) -> Emission:
    """Replays the events as a user would see them: the committed text, followed by the latest partial."""
    commits = [event for event in events if event["type"] == "commit"]
    text = "".join(commit["text"] for commit in commits)
    tokens = tokenise(text, rules, equivalences)
    lengths = list(accumulate(len(commit["text"]) for commit in commits))
    committed = [Moment.of(commits[bisect_left(lengths, token.end)]) for token in tokens]

    final = [token.text for token in tokens]
    ends = [token.end for token in tokens]
    shown = list(committed)
    erased = stable_before = 0
    unstable_before: Sequence[str] = ()
    for moment, length, partial in _screens(events):
        # The screen starts with `stable` tokens that are wholly committed. The rest may still change.
        stable = bisect_right(ends, length)
        rest = text[ends[stable - 1] if stable else 0 : length] + partial
        unstable = normalise(rest, rules, equivalences)
        for index, word in enumerate(unstable[: len(final) - stable], stable):
            if word == final[index] and moment.audio < shown[index].audio:
                shown[index] = moment
        kept = _common_prefix(unstable_before, [*final[stable_before:stable], *unstable])
        erased += len(unstable_before) - kept
        stable_before, unstable_before = stable, unstable

    last_commit = max((index for index, event in enumerate(events) if event["type"] == "commit"), default=0)
    closing = next(event for event in events[last_commit:] if event["type"] in ("segment", "done"))
    return Emission(text, tokens, committed, shown, erased, Moment.of(closing))


def _screens(events: Events) -> Iterator[tuple[Moment, int, str]]:
    """Yields each state of the screen: its moment, the committed text's length, and the partial text.

    Events with the same audio time count as one change.
    """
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


@dataclass(frozen=True)
class Style:
    """A word's punctuation and case, which WER ignores."""

    mark: str | None  # the kind of punctuation that follows it
    is_capital: bool | None  # None for a word that has no case


def has_punctuation(text: str) -> bool:
    return any(character in _KIND_OF for character in text)


def has_both_cases(text: str) -> bool:
    return text not in (text.lower(), text.upper())


def _style(text: str, token: Token) -> Style:
    after = _TO_NEXT_WORD.match(text, token.end)
    kinds = (_KIND_OF[mark] for mark in (after[0] if after else "") if mark in _KIND_OF)
    letters = (letter for letter in text[token.start : token.end] if letter.lower() != letter.upper())
    return Style(next(kinds, None), next((letter.isupper() for letter in letters), None))


@dataclass(frozen=True)
class WordTiming:
    """A reference word with known times. Its moments are None unless it was recognised."""

    spoken: TimedWord
    counted: bool  # whether it counts towards latency: see END_MARGIN_SECONDS
    shown: Moment | None
    committed: Moment | None


@dataclass(frozen=True)
class ClipScore:
    clip: Clip
    trace: Trace
    rules: Rules
    equivalences: Equivalences
    reference: tuple[str, ...]
    emission: Emission
    edits: list[Edit]
    timings: list[WordTiming]

    @property
    def hypothesis(self) -> list[str]:
        return [token.text for token in self.emission.tokens]

    def tokenise(self, text: str) -> list[Token]:
        return tokenise(text, self.rules, self.equivalences)

    def count(self, kind: str) -> int:
        return sum(max(len(edit.reference), len(edit.hypothesis)) for edit in self.edits if edit.kind == kind)

    @property
    def errors(self) -> int:
        return self.count("substitute") + self.count("delete") + self.count("insert")

    @property
    def skipped(self) -> int:
        """The reference words that are missing in long runs. An empty text counts as blank instead."""
        runs = (len(edit.reference) for edit in self.edits if edit.kind == "delete" and self.emission.tokens)
        return sum(length for length in runs if length >= SKIPPED_PASSAGE_WORDS)

    @property
    def is_hallucination(self) -> bool:
        most_words = _HALLUCINATION_FACTOR * len(self.reference) + _HALLUCINATION_SPARE_WORDS
        return len(self.emission.tokens) > most_words

    @property
    def styles(self) -> list[tuple[Style, Style]]:
        """Each correct word's style in the reference and in the system's text. "won't" counts once."""
        reference, said = self.clip.text or "", self.emission
        wanted = self.tokenise(reference)
        pairs = {
            wanted[left].start: (wanted[left], said.tokens[right]) for left, right in matches(self.edits)
        }
        return [(_style(reference, left), _style(said.text, right)) for left, right in pairs.values()]

    def delays(self, of: str, clock: str) -> list[float]:
        """Each correct word's latency. `of` is "shown" or "committed", and `clock` is "audio" or "wall"."""
        moments = [(getattr(timing, of), timing.spoken.end) for timing in self.timings if timing.counted]
        times = [(getattr(moment, clock), end) for moment, end in moments if moment]
        return [time - end for time, end in times if time is not None]

    def finalisation(self, clock: str) -> float | None:
        """Seconds from the end of the last word until its segment closed."""
        time = getattr(self.emission.closed, clock)
        if time is None or not self.clip.words or not self.emission.tokens:
            return None
        return time - max(word.end for word in self.clip.words)

    @property
    def first_text_delay(self) -> float | None:
        """Seconds from the start of the first word until any text is shown."""
        shown = (each for each in self.trace.events if each["type"] in ("partial", "commit") and each["text"])
        first = next(shown, None)
        return first["audio_time"] - self.clip.words[0].start if first and self.clip.words else None

    @property
    def last_word_delay(self) -> float | None:
        """The last word's commit latency, if it is right and the stream goes on long enough after it."""
        if not self.timings or not (last := self.timings[-1]).committed:
            return None
        is_flushed = self.trace.events[-1]["audio_time"] - last.spoken.end < END_MARGIN_SECONDS
        return None if is_flushed else last.committed.audio - last.spoken.end

    @property
    def laal(self) -> float | None:
        if not self.reference or not self.emission.tokens:
            return None
        times = [moment.audio for moment in self.emission.committed]
        return length_adaptive_average_lagging(times, len(self.reference), self.trace.duration)

    @property
    def spoken_language(self) -> str | None:
        """The language that the system gave to most of its text."""
        characters: Counter[str | None] = Counter()
        for event in self.trace.events:
            if event["type"] == "segment" and isinstance(event.get("language"), str):
                characters[event["language"]] += len(event.get("text", ""))
        return max(characters, key=characters.__getitem__, default=None)


def score_clip(clip: Clip, trace: Trace, equivalences: Equivalences = NO_EQUIVALENCES) -> ClipScore:
    rules = choose_rules(clip.language, clip.text or "")
    reference = normalise(clip.text or "", rules, equivalences)
    emission = replay(trace.events, rules, equivalences)
    edits = align(reference, [token.text for token in emission.tokens])
    said_at = dict(matches(edits))
    timings = []
    for index, word in _reference_times(clip, reference, rules, equivalences).items():
        said = said_at.get(index)
        moments = (None, None) if said is None else (emission.shown[said], emission.committed[said])
        timings.append(WordTiming(word, round(trace.duration - word.end, 6) >= END_MARGIN_SECONDS, *moments))
    return ClipScore(clip, trace, rules, equivalences, reference, emission, edits, timings)


def _reference_times(
    clip: Clip, reference: tuple[str, ...], rules: Rules, equivalences: Equivalences
) -> dict[int, TimedWord]:
    """Maps positions in the normalised reference to their times.

    The clip's timed words are aligned with the reference, because they may differ from it or omit words.
    """
    tokens = tokenise(" ".join(word.text for word in clip.words), rules, equivalences)
    limits = list(accumulate(len(word.text) + 1 for word in clip.words))
    times = {}
    for index, position in matches(align(reference, [token.text for token in tokens])):
        token = tokens[position]
        first = clip.words[bisect_right(limits, token.start)]
        last = clip.words[bisect_left(limits, token.end)]
        times[index] = TimedWord(token.text, first.start, last.end)
    return times


class TermCounts(NamedTuple):
    said: int
    found: int
    false_alarms: int


def count_terms(score: ClipScore) -> TermCounts:
    """Counts key terms after normalisation. Copies beyond those in the reference are false alarms."""
    terms = {normalise(term, score.rules, score.equivalences) for term in score.clip.keyterms} - {()}
    written = tuple(score.hypothesis)
    counts = [(_occurrences(term, score.reference), _occurrences(term, written)) for term in terms]
    found = sum(map(min, counts))
    return TermCounts(sum(said for said, _ in counts), found, sum(given for _, given in counts) - found)


def _occurrences(term: tuple[str, ...], words: Sequence[str]) -> int:
    return sum(words[at : at + len(term)] == term for at, word in enumerate(words) if word == term[0])


def translated_text(score: ClipScore) -> str | None:
    """The English translation, or None if the system was not asked for one."""
    text = score.trace.events[-1].get("translated_text")
    return text if isinstance(text, str) else None


def chrf(scores: Sequence[ClipScore]) -> float | None:
    """The corpus-level chrF of the translations, from 0 to 100, against each clip's `translation`."""
    pairs = [
        (text, str(reference))
        for score in scores
        if (text := translated_text(score)) is not None and (reference := score.clip.extra.get("translation"))
    ]
    if not pairs:
        return None
    texts, references = zip(*pairs, strict=True)
    return CHRF().corpus_score(texts, [references]).score


def translation_lags(score: ClipScore) -> list[float]:
    """Each translated word's lag behind its source word.

    Words are paired by relative position, so the middle word of one text goes with that of the other.
    """
    events = score.trace.events
    times = [each["audio_time"] for each in events if each["type"] == "translation" for _ in each["words"]]
    if not times:
        return []
    ends = [word["end"] for each in events if each["type"] == "commit" for word in each["words"]]
    return [time - ends[at * len(ends) // len(times)] for at, time in enumerate(times)] if ends else []
