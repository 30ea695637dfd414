"""Score every run, and assemble the content of results.json."""

import os
import platform
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ced
from ced.data.clips import Clip, Corpus
from ced.evaluation.metrics import figures
from ced.evaluation.metrics.equivalences import Equivalences
from ced.evaluation.metrics.figures import Figures
from ced.evaluation.metrics.scoring import ClipScore, score_clip
from ced.evaluation.metrics.text import ASIDES
from ced.evaluation.metrics.translation import translated_text
from ced.evaluation.run.runner import Run
from ced.evaluation.run.systems import System
from ced.evaluation.run.traces import Failure, Trace
from ced.text.languages import language_code

RESULTS_VERSION = 1
SCORING_VERSION = 2  # raised when the same texts get other error counts


@dataclass(frozen=True)
class Entry:
    """A clip's place in the evaluation. Entries, outcomes and scores are all in one order."""

    corpus: str
    clip: Clip
    transcribed: bool  # whether its corpus has any text; one that has none is non-speech

    @property
    def lacks_text(self) -> bool:
        return self.transcribed and self.clip.text is None


@dataclass(frozen=True)
class ScoredRun:
    system: System
    model: dict[str, Any]
    scores: list[ClipScore | Failure]

    @classmethod
    def of(cls, run: Run, entries: Sequence[Entry], equivalences: Equivalences) -> "ScoredRun":
        scores: list[ClipScore | Failure] = []
        for entry, outcome in zip(entries, run.outcomes, strict=True):
            outcome = Failure("it has no transcript") if entry.lacks_text else outcome
            scores.append(
                score_clip(entry.clip, outcome, equivalences) if isinstance(outcome, Trace) else outcome
            )
        return cls(run.system, run.model, scores)


def list_entries(
    corpora: Sequence[Corpus], limit: int | None, language: str | None, keyterms: Sequence[str] = ()
) -> list[Entry]:
    """A clip whose language is unknown is taken to be in `language`. Each gets `keyterms` beside its own."""
    entries = []
    for name, corpus in zip(distinct([corpus.name for corpus in corpora]), corpora, strict=True):
        transcribed = corpus.has_text
        for clip in corpus.sample(limit).clips:
            named = None if "," in (language or "") else language_code(language)
            spoken, terms = clip.language or named, (*keyterms, *clip.keyterms)
            entries.append(Entry(name, replace(clip, language=spoken, keyterms=terms), transcribed))
    return entries


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each repeat."""
    taken: list[str] = []
    for name in names:
        candidates = (name if number == 1 else f"{name} ({number})" for number in range(1, len(names) + 2))
        taken.append(next(candidate for candidate in candidates if candidate not in taken))
    return taken


def build_results(runs: Sequence[ScoredRun], entries: Sequence[Entry], settings: dict[str, Any]) -> Figures:
    corpora = _group(entries, lambda entry: entry.corpus)
    return {
        "version": RESULTS_VERSION,
        "scoring_version": SCORING_VERSION,
        "ced_version": ced.__version__,
        "machine": {"platform": platform.system(), "processor": platform.machine(), "cores": os.cpu_count()},
        "settings": settings,
        "corpora": [{"name": name, "clips": len(indices)} for name, indices in corpora.items()],
        "systems": [_describe(run, _baseline(run, runs), entries) for run in runs],
        "comparisons": _comparisons(runs, entries),
        "notes": _notes(entries, settings),
    }


def _baseline(run: ScoredRun, runs: Sequence[ScoredRun]) -> ScoredRun | None:
    """ced offline with the same model. A saved run that names no model gets the first."""
    baselines = [other for other in runs if other.system.offline and other.system.weights]
    baseline = next((other for other in baselines if run.system.model in (None, other.system.model)), None)
    return None if baseline is run else baseline


def _comparisons(runs: Sequence[ScoredRun], entries: Sequence[Entry]) -> list[Figures]:
    """Each system against the first and against the one before it, but for those paired with a baseline."""
    speech = [index for index, entry in enumerate(entries) if entry.transcribed]
    return [
        {"system": run.system.name, "against": other.system.name, **_applicable(compared)}
        for at, run in enumerate(runs[1:], 1)
        for other in (runs[earlier] for earlier in sorted({0, at - 1}))
        if other is not _baseline(run, runs) and run is not _baseline(other, runs)
        if (compared := _compare(run, other, speech))
    ]


def _compare(run: ScoredRun, other: ScoredRun, group: Iterable[int]) -> Figures:
    pairs = ((run.scores[index], other.scores[index]) for index in group)
    return figures.compare(
        [(a, b) for a, b in pairs if isinstance(a, ClipScore) and isinstance(b, ClipScore)]
    )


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
            for entry, score in zip(entries, run.scores, strict=True)
            if isinstance(score, Failure)
        ],
    }


def _pool(
    run: ScoredRun, baseline: ScoredRun | None, entries: Sequence[Entry], group: Sequence[int]
) -> Figures:
    scored = {index: score for index in group if isinstance(score := run.scores[index], ClipScore)}
    speech = {index: score for index, score in scored.items() if entries[index].transcribed}
    everything = list(scored.values())
    pooled = {"clips": len(scored), "failed": len(group) - len(scored)}
    accuracy = figures.accuracy(list(speech.values())) | figures.writing(list(speech.values()))
    if baseline:
        accuracy |= _compare(run, baseline, speech)
    rest = {} if run.system.offline else figures.latency(list(speech.values()))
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
    asides = (aside for entry in entries for aside in ASIDES.findall(entry.clip.text or ""))
    if marks := [aside for aside in asides if aside[0] != "(" and aside.lower() not in listed]:
        notes.append(
            f"Words in brackets count as spoken, and the references have some, such as {marks[0][:40]}. "
            f"To leave it out, give --equivalences a file with the line: {marks[0][:40]} ="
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
    records = []
    for entry, score in zip(entries, run.scores, strict=True):
        record: dict[str, Any] = {"system": run.system.name, "corpus": entry.corpus, "clip": entry.clip.id}
        if isinstance(score, Failure):
            records.append(record | {"failure": score.reason})
            continue
        delays = [] if run.system.offline else score.delays("committed", "audio")
        record |= {
            "reference": entry.clip.text,
            "text": score.emission.text,
            "language": score.spoken_language,
        }
        record |= _applicable({"translation": translated_text(score)})
        record |= {"reference_length": len(score.reference), "substitutions": score.count("substitute")}
        record |= {"deletions": score.count("delete"), "insertions": score.count("insert")}
        records.append(record | {"latencies_ms": [round(1000 * delay) for delay in delays]})
    return records
