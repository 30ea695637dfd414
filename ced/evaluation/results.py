"""Scores every run, and assembles the content of results.json and clips.jsonl."""

import os
import platform
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import ced
from ced.data.clips import Clip, Corpus
from ced.evaluation import figures
from ced.evaluation.figures import Figures
from ced.evaluation.runner import Run
from ced.evaluation.scoring import ClipScore, score_clip, translated_text
from ced.evaluation.systems import System
from ced.evaluation.text import BRACKETED, Equivalences
from ced.evaluation.traces import Failure, Trace
from ced.evaluation.verdict import judge
from ced.text.languages import language_code

RESULTS_VERSION = 1
SCORING_VERSION = 2  # raise it when a change gives the same texts different error counts


@dataclass(frozen=True)
class Entry:
    """A clip with the name of its corpus. The lists of entries, outcomes and scores have the same order."""

    corpus: str
    clip: Clip
    transcribed: bool  # whether its corpus has any text. A corpus without text counts as non-speech

    @property
    def lacks_text(self) -> bool:
        return self.transcribed and self.clip.text is None


@dataclass(frozen=True)
class ScoredRun:
    system: System
    model: dict[str, Any]
    clips: list[list[ClipScore] | Failure]  # for each clip, a score for each shift

    @classmethod
    def of(cls, run: Run, entries: Sequence[Entry], equivalences: Equivalences) -> "ScoredRun":
        """A clip that fails at one shift is left out altogether, so every shift has the same clips."""
        clips: list[list[ClipScore] | Failure] = []
        for entry, outcomes in zip(entries, run.outcomes, strict=True):
            failures = (outcome for outcome in outcomes if isinstance(outcome, Failure))
            failure = Failure("it has no transcript") if entry.lacks_text else next(failures, None)
            traces = (outcome for outcome in outcomes if isinstance(outcome, Trace))
            clips.append(failure or [score_clip(entry.clip, trace, equivalences) for trace in traces])
        return cls(run.system, run.model, clips)

    def has(self, index: int) -> bool:
        return not isinstance(self.clips[index], Failure)

    def scores(self, indices: Iterable[int]) -> list[ClipScore]:
        """The scores of these clips at every shift, leaving out the clips that failed."""
        clips = (self.clips[index] for index in indices)
        return [score for clip in clips if not isinstance(clip, Failure) for score in clip]


def list_entries(
    corpora: Sequence[Corpus], limit: int | None, language: str | None, keyterms: Sequence[str] = ()
) -> list[Entry]:
    """Lists the clips to score. `keyterms` are added to each, and `language` fills in an unknown language."""
    entries = []
    fallback = None if "," in (language or "") else language_code(language)
    for name, corpus in zip(distinct([corpus.name for corpus in corpora]), corpora, strict=True):
        transcribed = corpus.has_text
        for clip in corpus.sample(limit).clips:
            spoken, terms = clip.language or fallback, (*keyterms, *clip.keyterms)
            entries.append(Entry(name, replace(clip, language=spoken, keyterms=terms), transcribed))
    return entries


def distinct(names: Sequence[str]) -> list[str]:
    """Makes the names unique, by numbering repeats as in "base (2)"."""
    taken: list[str] = []
    for name in names:
        candidates = (name if number == 1 else f"{name} ({number})" for number in range(1, len(names) + 2))
        taken.append(next(candidate for candidate in candidates if candidate not in taken))
    return taken


def build_results(runs: Sequence[ScoredRun], entries: Sequence[Entry], settings: dict[str, Any]) -> Figures:
    corpora = _group(entries, lambda entry: entry.corpus)
    systems = [_describe(run, _baseline(run, runs), entries) for run in runs]
    speech = [index for index, entry in enumerate(entries) if entry.transcribed]
    named = {run.system.name: run for run in runs}

    @cache
    def compare(system: str, against: str) -> Figures:
        return _applicable(figures.compare(*_paired(named[system], named[against], speech)))

    return {
        "version": RESULTS_VERSION,
        "scoring_version": SCORING_VERSION,
        "ced_version": ced.__version__,
        "machine": {"platform": platform.system(), "processor": platform.machine(), "cores": os.cpu_count()},
        "settings": settings,
        "corpora": [{"name": name, "clips": len(indices)} for name, indices in corpora.items()],
        "verdict": judge(systems, compare),
        "systems": systems,
        "comparisons": _comparisons(runs, compare),
        "notes": _notes(entries, settings),
    }


def _baseline(run: ScoredRun, runs: Sequence[ScoredRun]) -> ScoredRun | None:
    """The offline run of the same model. A saved run that names no model gets the first baseline."""
    baselines = [other for other in runs if other.system.is_baseline]
    baseline = next((other for other in baselines if run.system.model in (None, other.system.model)), None)
    return None if baseline is run else baseline


def _comparisons(runs: Sequence[ScoredRun], compare: Callable[[str, str], Figures]) -> list[Figures]:
    """Compares each system with the first one and with the previous one.

    A system and its own baseline are left out, because `_pool` already compares them.
    """
    comparisons = []
    for index, run in enumerate(runs[1:], 1):
        for other in (runs[earlier] for earlier in sorted({0, index - 1})):
            if other is _baseline(run, runs) or run is _baseline(other, runs):
                continue
            if compared := compare(run.system.name, other.system.name):
                comparisons.append({"system": run.system.name, "against": other.system.name, **compared})
    return comparisons


def _paired(
    run: ScoredRun, other: ScoredRun, group: Iterable[int]
) -> tuple[list[ClipScore], list[ClipScore]]:
    shared = [index for index in group if run.has(index) and other.has(index)]
    return run.scores(shared), other.scores(shared)


def _describe(run: ScoredRun, baseline: ScoredRun | None, entries: Sequence[Entry]) -> Figures:
    def pool(indices: Sequence[int]) -> Figures:
        return _pool(run, baseline, entries, indices)

    system = run.system
    pooled = pool(range(len(entries)))
    corpora = _group(entries, lambda entry: entry.corpus)
    languages = _group(entries, lambda entry: language_code(entry.clip.language))
    identity = {"name": system.name, "offline": system.offline, "model": system.model, **run.model}
    identity |= {"series": system.series, "point": system.point or None, **system.description}
    return {
        **_applicable(identity | {"baseline": baseline and baseline.system.name}),
        **pooled,
        "corpora": {name: pool(group) if len(corpora) > 1 else pooled for name, group in corpora.items()},
        "languages": {code: pool(group) for code, group in sorted(languages.items()) if len(languages) > 1},
        "failures": [
            {"corpus": entry.corpus, "clip": entry.clip.id, "reason": score.reason}
            for entry, score in zip(entries, run.clips, strict=True)
            if isinstance(score, Failure)
        ],
        "blanks": [
            {"corpus": entry.corpus, "clip": entry.clip.id}
            for index, entry in enumerate(entries)
            if any(map(figures.is_blank, run.scores([index])))
        ],
    }


def _pool(
    run: ScoredRun, baseline: ScoredRun | None, entries: Sequence[Entry], group: Sequence[int]
) -> Figures:
    transcribed = [index for index in group if entries[index].transcribed]
    everything, speech = run.scores(group), run.scores(transcribed)
    clips = sum(map(run.has, group))
    pooled = {"clips": clips, "failed": len(group) - clips}
    accuracy = figures.accuracy(speech) | figures.writing(speech)
    if baseline:
        pair = _paired(run, baseline, transcribed)
        accuracy |= figures.compare(*pair) | {"without_baseline_blanks": figures.without_blanks(*pair)}
    rest = {} if run.system.offline else figures.latency(speech)
    rest |= figures.non_speech(everything) | figures.language_detection(everything) | figures.cost(everything)
    rest |= figures.key_terms(everything) | figures.speakers(everything)
    return pooled | {"wer": None} | _applicable((accuracy if speech else {}) | rest)


def _applicable(values: Figures) -> Figures:
    return {name: value for name, value in values.items() if value is not None}


def _group(entries: Sequence[Entry], key: Callable[[Entry], str | None]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for index, entry in enumerate(entries):
        if name := key(entry):
            groups.setdefault(name, []).append(index)
    return groups


def _notes(entries: Sequence[Entry], settings: dict[str, Any]) -> list[str]:
    notes = []
    listed = {form.lower() for group in settings["equivalences"] for form in group}
    bracketed = (text for entry in entries for text in BRACKETED.findall(entry.clip.text or ""))
    if tags := [text for text in bracketed if text[0] != "(" and text.lower() not in listed]:
        notes.append(
            f"Words in brackets count as spoken, and the references have some, such as {tags[0][:40]}. "
            f"To leave it out, give --equivalences a file with the line: {tags[0][:40]} ="
        )
    for name, group in _group(entries, lambda entry: entry.corpus).items():
        clips = [entries[index].clip for index in group]
        if not entries[group[0]].transcribed:
            notes.append(
                f"{name} has no transcripts, so it counts as non-speech: inserted words, and no WER."
            )
        elif untimed := sum(bool(clip.text) and not clip.words for clip in clips):
            notes.append(
                f"{untimed} of {len(clips)} clips of {name} have no word times, so no commit latency. "
                "Add the times with: ced align CORPUS --out timed.jsonl"
            )
    return notes


def clip_records(run: ScoredRun, entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """The lines of clips.jsonl."""
    records: list[dict[str, Any]] = []
    for entry, scores in zip(entries, run.clips, strict=True):
        names = {"system": run.system.name, "corpus": entry.corpus, "clip": entry.clip.id}
        if isinstance(scores, Failure):
            records.append(names | {"failure": scores.reason})
        else:
            records += [names | _record(score, run.system.offline) for score in scores]
    return records


def _record(score: ClipScore, offline: bool) -> dict[str, Any]:
    delays = [] if offline else score.delays("committed", "audio")
    return {
        "shift_ms": score.trace.shift_ms,
        "reference": score.clip.text,
        "text": score.emission.text,
        "language": score.spoken_language,
        **_applicable({"translation": translated_text(score)}),
        "reference_length": len(score.reference),
        "substitutions": score.count("substitute"),
        "deletions": score.count("delete"),
        "insertions": score.count("insert"),
        "latencies_ms": [round(1000 * delay) for delay in delays],
    }
