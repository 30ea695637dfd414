"""The plot of error rate against latency, and the HTML page around it, whose markup is in `templates`."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ced.evaluation.figures import Figures
from ced.evaluation.results import ScoredRun
from ced.evaluation.scoring import ClipScore, WordTiming
from ced.evaluation.tables import Table, build_tables, error_rate_name, legible
from ced.evaluation.verdict import latency_field, summarise

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P")
DASHES: tuple[Any, ...] = ((0, (6, 3)), (0, (1, 2)), (0, (6, 2, 1, 2)), (0, (3, 3)))
INK = "#444444"
STYLE: Any = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "font.size": 10,
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.12,
    "text.parse_math": False,  # names are users' text
    "svg.fonttype": "none",
    "svg.hashsalt": "ced",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": INK,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
}

WORST_CLIPS = 5
MAX_FAILURES_SHOWN = 50
TIMELINE_WORDS = 20  # the preferred length of the clip that the timeline shows
MAX_TIMELINE_WORDS = 30

_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


def plot_svg(results: Figures) -> str:
    results = legible(results)
    systems = [system for system in results["systems"] if system["wer"] is not None]
    live = [system for system in systems if not system["offline"]]
    field = latency_field(live)
    by_commit = field == "latency_p50_ms" or not live
    series: dict[str, list[Figures]] = {}
    for system in live:
        if field in system:
            series.setdefault(system["series"], []).append(system)
    baselines = [system for system in systems if system["offline"]]

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text
        figure = Figure(figsize=(8, 4.8 + 0.11 * (len(series) + len(baselines))), layout="constrained")
        axes = figure.subplots()
        axes.margins(y=0.08)
        handles = [
            _draw_series(axes, points, field, colour, marker)
            for points, colour, marker in zip(series.values(), cycle(COLOURS), cycle(MARKERS))
        ]
        handles += [
            _draw_baseline(axes, system, dashes, band=system is baselines[0])
            for system, dashes in zip(baselines, cycle(DASHES))
        ]
        _label(axes, results, systems, by_commit)
        if handles:
            names = [*series, *(_baseline_label(system) for system in baselines)]
            names = [textwrap.fill(name, 46) for name in names]
            figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
        else:
            axes.text(
                0.5, 0.5, "No transcripts were scored", ha="center", color=INK, transform=axes.transAxes
            )
        svg = io.StringIO()
        figure.savefig(svg, format="svg", facecolor="white", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _draw_series(axes: Axes, points: Sequence[Figures], field: str, colour: str, marker: str) -> Any:
    points = sorted(points, key=lambda point: point[field])
    faint: Any = {"color": colour, "alpha": 0.4, "linewidth": 1}
    for index, point in enumerate(points):
        x, y = point[field], 100 * point["wer"]
        if "wer_ci95" in point:
            axes.plot([x, x], [100 * bound for bound in point["wer_ci95"]], marker="_", markersize=6, **faint)
        if field == "latency_p50_ms":
            axes.plot([x, point["latency_p90_ms"]], [y, y], marker="|", markevery=[1], markersize=6, **faint)
        if "point" in point:
            # Of two close neighbours, the lower one has its label below.
            neighbours = [*points[max(index - 1, 0) : index], *points[index + 1 : index + 2]]
            close = [other for other in neighbours if abs(other[field] - x) < 0.12 * abs(points[-1][field])]
            below = any(0 <= other["wer"] - point["wer"] < 0.01 for other in close[:1]) and index > 0
            offset, edge = ((5, -5), "top") if below else ((5, 4), "bottom")
            axes.annotate(
                point["point"], (x, y), offset, textcoords="offset points", va=edge, color=colour, size=9
            )
    (line,) = axes.plot(
        [point[field] for point in points],
        [100 * point["wer"] for point in points],
        color=colour,
        marker=marker,
        markersize=7.5,
        markeredgecolor="white",
        linewidth=2 if len(points) > 1 else 0,
        zorder=3,
    )
    return line


def _draw_baseline(axes: Axes, system: Figures, dashes: Any, band: bool) -> Any:
    line = axes.axhline(100 * system["wer"], color=INK, linestyle=dashes, linewidth=1.2)
    if not band or "wer_ci95" not in system:
        return line
    low, high = system["wer_ci95"]
    return axes.axhspan(100 * low, 100 * high, color=INK, alpha=0.07, linewidth=0), line


def _baseline_label(system: Figures) -> str:
    name = system["name"] if "events" in system else f"ced {system['name']}"
    return f"{name}{'' if 'offline' in name else ', offline'}: {100 * system['wer']:.1f}%"


def _label(axes: Axes, results: Figures, systems: Sequence[Figures], by_commit: bool) -> None:
    units = {system["unit"] for system in systems}
    unit = "word" if units <= {"word"} else "character" if units == {"character"} else "word or character"
    counted = "words and characters" if unit == "word or character" else f"{unit}s"
    size = f", {max(system['reference_length'] for system in systems):,} {counted}" if systems else ""
    corpora = textwrap.shorten(
        " + ".join(corpus["name"] for corpus in results["corpora"]), 60, placeholder=" …"
    )
    axes.set_title(f"{error_rate_name(systems)} against latency", loc="left", weight="bold", size=12, pad=22)
    subtitle = f"{corpora}{size}. Vertical bars and band: 95% intervals."
    axes.annotate(subtitle, (0, 1), (0, 8), "axes fraction", "offset points", color=INK, size=9)
    axes.set_ylabel(f"{unit.capitalize()} error rate (%)")
    axes.set_xlabel(
        "Commit latency without compute time (ms): median, with a tail to the 90th percentile"
        if by_commit
        else "Length-adaptive average lagging without compute time (ms)"
    )
    has_points = any(not system["offline"] for system in systems)
    left, right = axes.get_xlim()
    axes.set_xlim((min(left, 0), 1.03 * right) if has_points else (0, 1000))
    low, high = axes.get_ylim()
    axes.set_ylim(max(low - 0.25, 0), high + 0.25)
    axes.grid(True)


def report_html(results: Figures, runs: Sequence[ScoredRun], plot: str) -> str:
    """A self-contained page, which has no script and loads no other file."""
    timed = _timeline_clip(runs)
    timelines = {name: score.timings[:MAX_TIMELINE_WORDS] for name, score in timed.items()}
    page = _TEMPLATES.get_template("report.html").render(
        results,
        summary=summarise(results),
        plot=plot[plot.index("<svg") :],
        tables=[*build_tables(results), _failures(results)],
        timeline_clip=next((score.clip for score in timed.values()), None),
        timelines=timelines,
        timeline_seconds=max([1, *(_end(timing) for timings in timelines.values() for timing in timings)]),
        worst_clips={run.system.name: _worst_clips(run) for run in runs},
    )
    return legible(page)


def _failures(results: Figures) -> Table:
    rows = [
        [system["name"], failure["clip"], failure["reason"]]
        for system in results["systems"]
        for failure in system["failures"]
    ]
    title = f"Failed clips: {len(rows)}"
    if len(rows) > MAX_FAILURES_SHOWN:
        title += f", of which results.json lists all and this table {MAX_FAILURES_SHOWN}"
    return Table(title, ["System", "Clip", "Reason"], rows[:MAX_FAILURES_SHOWN], labels=3)


def _timeline_clip(runs: Sequence[ScoredRun]) -> dict[str, ClipScore]:
    """Chooses the clip for the timeline, and returns each live system's score on it.

    Among the clips that the most systems have word timings for, it is the nearest to `TIMELINE_WORDS` words.
    """
    by_clip: list[dict[str, ClipScore]] = [{} for _ in runs[0].clips]
    for run in runs:
        for scores, shifts in zip(by_clip, run.clips, strict=True):
            if not run.system.offline and isinstance(shifts, list) and shifts[0].timings:
                scores[run.system.name] = shifts[0]

    def rank(scores: dict[str, ClipScore]) -> tuple[int, list[int]]:
        return -len(scores), [abs(len(score.timings) - TIMELINE_WORDS) for score in scores.values()]

    return min(by_clip, key=rank)


def _end(timing: WordTiming) -> float:
    return max(timing.spoken.end, timing.committed.audio if timing.committed else 0)


def _worst_clips(run: ScoredRun) -> list[ClipScore]:
    """The clips with the most errors, each at its worst shift."""
    worst = (max(shifts, key=lambda score: score.errors) for shifts in run.clips if isinstance(shifts, list))
    wrong = [score for score in worst if score.errors]
    return sorted(wrong, key=lambda score: -score.errors)[:WORST_CLIPS]
