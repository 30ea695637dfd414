"""One HTML page with everything in it: no script, and nothing to fetch."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

from ced.evaluation.metrics.figures import Figures
from ced.evaluation.metrics.scoring import ClipScore
from ced.evaluation.report.tables import Table, build_tables
from ced.evaluation.report.timeline import timeline_end, timeline_svg
from ced.evaluation.results import Entry, ScoredRun

WORST_CLIPS = 5
MAX_FAILURES_SHOWN = 50
TIMELINE_WORDS = 20  # the timeline shows the clip that is nearest to this length

DEFINITIONS = {
    "WER": "Errors in the committed text over the length of the reference, after Whisper's normalisation. "
    "Scripts without spaces count characters. Intervals come from resampling clips.",
    "Commit": "From a word's end in the audio until it is committed, over the right words that end at least "
    "1.5 s before their clip does. Matched is the share of such reference words that were right.",
    "First display": "From a word's end until it first stands in its final place, as partial text or not.",
    "Finalise": "From the end of the clip's last word until its segment closes.",
    "LAAL": "Length-adaptive average lagging, which needs no word times.",
    "Flicker": "Words erased from the screen for each word of the transcript.",
}


def report_html(results: Figures, runs: Sequence[ScoredRun], entries: Sequence[Entry], plot: str) -> str:
    corpora = escape(" + ".join(corpus["name"] for corpus in results["corpora"]))
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    terms = "".join(f"<dt>{term}</dt><dd>{meaning}</dd>" for term, meaning in DEFINITIONS.items())
    machine = results["machine"]
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>ced eval: {corpora}</title>
<style>{style}</style>
</head>
<body>
<h1>Accuracy against latency</h1>
<p class="quiet">{corpora} · {len(entries)} clips{escape(_conditions(results["settings"]))} ·
ced {results["ced_version"]} on {escape(machine["processor"])} with {machine["cores"]} cores</p>
{"".join(f'<p class="note">{escape(note)}</p>' for note in results["notes"])}
<figure>{plot[plot.index("<svg") :]}</figure>
{"".join(map(_table, build_tables(results)))}
{_failures(results)}
{_timelines(runs, entries)}
<h2>Worst clips</h2>
<p class="quiet">Normalised text, with <del>what was spoken and missed</del> and <ins>what was written
instead</ins>.</p>
{"".join(_worst_clips(run, is_open=run is runs[0]) for run in runs)}
<h2>Definitions</h2>
<dl>{terms}</dl>
</body>
</html>
"""


def _conditions(settings: Figures) -> str:
    forms = {"language": "language {}", "gain_db": "gain {:+g} dB", "resample": "resampled to {} Hz"}
    forms["pad_ms"] = "{} ms of silence added"
    return "".join(f" · {form.format(settings[name])}" for name, form in forms.items() if settings.get(name))


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = ["name" if index < table.labels else "figure" for index in range(len(cells))]
        marked = (
            f'<{tag} class="{kind}">{escape(cell) if kind == "name" else _figure(cell)}</{tag}>'
            for kind, cell in zip(kinds, cells, strict=True)
        )
        return f"<tr>{''.join(marked)}</tr>\n"

    rows = row("th", table.header) + "".join(row("td", cells) for cells in table.rows)
    return f'<h2>{escape(table.title)}</h2>\n<div class="wide"><table>{rows}</table></div>\n'


def _figure(cell: str) -> str:
    """Intervals are dim, and a heading's percentiles go on a line of their own."""
    dimmed = re.sub(r"\[.*\]", r'<span class="quiet">\g<0></span>', escape(cell))
    return dimmed.replace(" p50", "<br>p50")


def _failures(results: Figures) -> str:
    rows = [
        [system["name"], failure["clip"], failure["reason"]]
        for system in results["systems"]
        for failure in system["failures"]
    ]
    if not rows:
        return ""
    title = f"Failed clips: {len(rows)}"
    if len(rows) > MAX_FAILURES_SHOWN:
        title += f", of which results.json lists all and this table {MAX_FAILURES_SHOWN}"
    return _table(Table(title, ["System", "Clip", "Reason"], rows[:MAX_FAILURES_SHOWN], labels=3))


def _timelines(runs: Sequence[ScoredRun], entries: Sequence[Entry]) -> str:
    """The same clip for each live system."""
    timed = [
        {run.system.name: score for run in runs if not run.system.offline and (score := _timed(run, index))}
        for index in range(len(entries))
    ]
    scores = min(
        timed,
        key=lambda by_name: (-len(by_name), [abs(len(s.timings) - TIMELINE_WORDS) for s in by_name.values()]),
    )
    if not scores:
        return ""
    first = next(iter(scores.values()))
    end = max(timeline_end(score.timings) for score in scores.values())
    drawings = (
        _fold(name, f'<div class="wide">{timeline_svg(score.timings, end)}</div>', is_open=score is first)
        for name, score in scores.items()
    )
    return f"""<h2>Spoken and committed</h2>
<p class="quiet">{escape(first.clip.id)}, without compute time. <span class="key spoken">▬</span> spoken
<span class="key">○</span> first shown <span class="key">●</span> committed
<span class="key missed">▬</span> not recognised</p>
{"".join(drawings)}"""


def _timed(run: ScoredRun, index: int) -> ClipScore | None:
    score = run.scores[index]
    return score if isinstance(score, ClipScore) and score.timings else None


def _worst_clips(run: ScoredRun, is_open: bool) -> str:
    wrong = [score for score in run.scores if isinstance(score, ClipScore) and score.errors]
    wrong.sort(key=lambda score: -score.errors)
    diffs = "".join(
        f'<p class="diff"><span class="quiet">{escape(score.clip.id)} · {score.errors} wrong of '
        f'{len(score.reference)}</span><span dir="auto">{_diff(score)}</span></p>\n'
        for score in wrong[:WORST_CLIPS]
    )
    return _fold(run.system.name, diffs or "<p>No errors.</p>", is_open)


def _diff(score: ClipScore) -> str:
    space = "" if score.rules == "characters" else " "
    hypothesis = score.hypothesis
    parts: list[str] = []
    for kind, old, new in score.edits:
        spoken = escape(space.join(score.reference[old.start : old.stop]))
        written = escape(space.join(hypothesis[new.start : new.stop]))
        changes = [spoken and f"<del>{spoken}</del>", written and f"<ins>{written}</ins>"]
        parts += [spoken] if kind == "equal" else filter(None, changes)
    return space.join(parts)


def _fold(title: str, content: str, is_open: bool) -> str:
    return f"<details{' open' if is_open else ''}><summary>{escape(title)}</summary>{content}</details>\n"
