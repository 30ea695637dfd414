"""Score one system's events on one clip."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

from ced.data.clips import Clip, TimedWord
from ced.evaluation.metrics.equivalences import NO_EQUIVALENCES, Equivalences
from ced.evaluation.metrics.latency import Emission, Moment, follow, length_adaptive_average_lagging
from ced.evaluation.metrics.text import Edit, Rules, Token, align, choose_rules, matches, normalise, tokenise
from ced.evaluation.metrics.writing import Style, paired_styles
from ced.evaluation.run.traces import Trace

# The end of a clip flushes its last words early, which would flatter every system.
END_MARGIN_SECONDS = 1.5
SKIPPED_PASSAGE_WORDS = 10
_RUNAWAY_FACTOR, _RUNAWAY_SPARE = 1.5, 5


@dataclass(frozen=True)
class WordTiming:
    """A reference word with known times. Its moments are None unless it was recognised."""

    spoken: TimedWord
    counted: bool  # it ends far enough from the end of the clip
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
        """Words that were deleted in long runs, from a text that is not empty."""
        runs = (len(edit.reference) for edit in self.edits if edit.kind == "delete" and self.emission.tokens)
        return sum(length for length in runs if length >= SKIPPED_PASSAGE_WORDS)

    @property
    def ran_away(self) -> bool:
        return len(self.emission.tokens) > _RUNAWAY_FACTOR * len(self.reference) + _RUNAWAY_SPARE

    @property
    def styles(self) -> list[tuple[Style, Style]]:
        """The reference's and the system's."""
        text, said = self.clip.text or "", self.emission
        return paired_styles(text, self.tokenise(text), said.text, said.tokens, self.edits)

    def delays(self, of: str, clock: str) -> list[float]:
        """Seconds from each counted right word's end until it was `shown` or `committed`, by either clock."""
        moments = [(getattr(timing, of), timing.spoken.end) for timing in self.timings if timing.counted]
        times = [(getattr(moment, clock), end) for moment, end in moments if moment]
        return [time - end for time, end in times if time is not None]

    def finalisation(self, clock: str) -> float | None:
        time = getattr(self.emission.closed, clock)
        if time is None or not self.clip.words or not self.emission.tokens:
            return None
        return time - max(word.end for word in self.clip.words)

    @property
    def first_text_delay(self) -> float | None:
        """From the start of the first word until any text is shown."""
        shown = (each for each in self.trace.events if each["type"] in ("partial", "commit") and each["text"])
        first = next(shown, None)
        return first["audio_time"] - self.clip.words[0].start if first and self.clip.words else None

    @property
    def last_word_delay(self) -> float | None:
        """Until it is committed, if it is right and the stream goes on long enough after it."""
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
    emission = follow(trace.events, rules, equivalences)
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
    """Times by position in the reference. The timed words may be spelled otherwise, or leave some out."""
    tokens = tokenise(" ".join(word.text for word in clip.words), rules, equivalences)
    limits = list(accumulate(len(word.text) + 1 for word in clip.words))
    times = {}
    for index, position in matches(align(reference, [token.text for token in tokens])):
        token = tokens[position]
        first, last = (
            clip.words[bisect_right(limits, token.start)],
            clip.words[bisect_left(limits, token.end)],
        )
        times[index] = TimedWord(token.text, first.start, last.end)
    return times
