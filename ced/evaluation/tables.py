"""The results as tables of plain text cells, and those tables in Markdown and on a terminal."""

import io
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from ced.evaluation.figures import Figures

Column = tuple[str, Callable[[Figures], str]]  # a heading, and a function that gives the cell's text

GAP = 2
UNLIMITED_WIDTH = 1000  # for a file or a pipe

# XML forbids most control characters even when they are escaped, and no font draws a lone surrogate.
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int  # how many of the first columns hold names instead of figures


def _cell(*fields: str, form: str = ".0f", scale: float = 1, interval: str = "") -> Callable[[Figures], str]:
    """Shows the fields as "1 / 2", followed by the field named `interval` in brackets."""

    def show(figures: Figures) -> str:
        if figures.get(fields[0]) is None:
            return ""
        text = " / ".join(format(scale * figures[field], form) for field in fields)
        if interval in figures:
            low, high = (format(scale * bound, form) for bound in figures[interval])
            text += f" [{low}, {high}]"
        return text

    return show


def _percentiles(name: str, *ranks: int) -> Callable[[Figures], str]:
    return _cell(*(f"{name}_p{rank}_ms" for rank in ranks))


def _counts(*fields: str) -> Callable[[Figures], str]:
    """Shows counts, with a decimal only where a mean over shifts is not whole."""
    return lambda figures: " / ".join(
        f"{figures[name]:.1f}".removesuffix(".0") for name in fields if name in figures
    )


def _shift_range(figures: Figures) -> str:
    rates = figures.get("wer_by_shift")
    return f"{100 * min(rates):.2f} to {100 * max(rates):.2f}" if rates else ""


def _cer_of_a_mixture(figures: Figures) -> str:
    return _cell("cer", form=".2f", scale=100)(figures) if figures.get("unit") == "mixed" else ""


_DIFFERENCE = _cell("wer_difference", form="+.2f", scale=100, interval="wer_difference_ci95")
WER: Column = ("WER %", _cell("wer", form=".2f", scale=100, interval="wer_ci95"))
RATIO: Column = ("Ratio to offline", _cell("wer_ratio", form=".2f", interval="wer_ratio_ci95"))
COMMIT: Column = ("Commit p50 / p90, ms", _percentiles("latency", 50, 90))
INSERTED: Column = ("Words on non-speech", _counts("inserted_words"))
LANGUAGE: Column = ("Language right %", _cell("language_accuracy", form=".1f", scale=100))
FAILED: Column = ("Failed clips", lambda figures: str(figures["failed"] or ""))
SUMMARY = [WER, ("Over shifts", _shift_range), RATIO, COMMIT, INSERTED, LANGUAGE, FAILED]
WITHOUT_BLANKS: list[Column] = [
    ("Clips left out", _cell("clips_left_out")),
    WER,
    ("Offline WER %", _cell("baseline_wer", form=".2f", scale=100)),
    RATIO,
]
ERRORS: list[Column] = [
    ("Reference length", _cell("reference_length")),
    ("Sub / Del / Ins", _counts("substitutions", "deletions", "insertions")),
    ("CER %", _cer_of_a_mixture),
    ("By character %", _cell("character_error_rate", form=".2f", scale=100)),
    ("Points above offline", _DIFFERENCE),
    ("Hallucinated / blank clips", _counts("runaway_clips", "blank_clips")),
    ("Skipped words", _counts("skipped_words")),
    ("Punctuation F1 %", _cell("punctuation_f1", form=".1f", scale=100)),
    ("Capitals F1 %", _cell("capitals_f1", form=".1f", scale=100)),
]
TERMS: list[Column] = [
    ("Said", _cell("terms_said")),
    ("Recall %", _cell("term_recall", form=".1f", scale=100)),
    ("False alarms", _counts("term_false_alarms")),
]
SPEAKERS: list[Column] = [
    ("Words recognised", _cell("speaker_words")),
    (
        "Wrong speaker %",
        _cell("wrong_speaker_share", form=".1f", scale=100, interval="wrong_speaker_share_ci95"),
    ),
    ("DER %", _cell("der", form=".1f", scale=100)),
    ("Count right %", _cell("speaker_count_accuracy", scale=100)),
]
TRANSLATION: list[Column] = [
    ("chrF", _cell("chrf", form=".1f")),
    ("Ratio to offline", _cell("chrf_ratio", form=".2f")),
    ("Behind p50 / p90, ms", _percentiles("translation_lag", 50, 90)),
]
PAIRED: list[Column] = [("Points above it", _DIFFERENCE), ("Ratio", RATIO[1])]
LATENCY: list[Column] = [
    ("Commit p50 / p90 / p99", _percentiles("latency", 50, 90, 99)),
    ("First display p50 / p90 / p99", _percentiles("first_display", 50, 90, 99)),
    ("First text p50 / p90", _percentiles("first_text", 50, 90)),
    ("Last word p50 / p90", _percentiles("last_word", 50, 90)),
    ("Finalise p50 / p90", _percentiles("finalise", 50, 90)),
    ("LAAL", _cell("laal_ms")),
    ("Matched %", _cell("matched_share", form=".1f", scale=100)),
    ("Flicker", _cell("flicker", form=".2f")),
]
COMPUTE: list[Column] = [
    ("Commit p50 / p90 / p99", _percentiles("latency_with_compute", 50, 90, 99)),
    ("First display p50 / p90", _percentiles("first_display_with_compute", 50, 90)),
    ("Finalise p50", _percentiles("finalise_with_compute", 50)),
    ("Real-time factor", _cell("real_time_factor", form=".2f")),
    ("CPU s per s", _cell("cpu_per_audio_second", form=".2f")),
    ("Peak MB", _cell("peak_memory_mb")),
]


def build_tables(results: Figures) -> list[Table]:
    systems = results["systems"]
    pooled = [([system["name"]], system) for system in systems]
    pairs = [([pair["system"], pair["against"]], pair) for pair in results["comparisons"]]
    without_blanks = [(names, system.get("without_baseline_blanks", {})) for names, system in pooled]
    tables = [
        _table("Accuracy and latency, with 95% intervals", ["System"], pooled, SUMMARY),
        _table("Without the clips that offline left blank", ["System"], without_blanks, WITHOUT_BLANKS),
        _table("Errors", ["System"], pooled, ERRORS),
        _table("Key terms", ["System"], pooled, TERMS),
        _table("Speakers", ["System"], pooled, SPEAKERS),
        _table("Translation", ["System"], pooled, TRANSLATION),
        _table("Paired differences, with 95% intervals", ["System", "Against"], pairs, PAIRED),
        _table("Latency without compute time, ms", ["System"], pooled, LATENCY),
        _table("Latency with compute time, ms, and cost", ["System"], pooled, COMPUTE),
    ]
    for key, label in (("corpora", "Corpus"), ("languages", "Language")):
        names = list(systems[0][key])
        rows = [([name, system["name"]], system[key][name]) for name in names for system in systems]
        if len(names) > 1:
            tables.append(_table(f"By {label.lower()}", [label, "System"], rows, [*SUMMARY, ("Unit", _unit)]))
    return [table for table in tables if table.rows]


def error_rate_name(systems: Sequence[Figures]) -> str:
    return "CER" if {system["unit"] for system in systems if "unit" in system} == {"character"} else "WER"


def _unit(figures: Figures) -> str:
    return "" if figures.get("unit") == "word" else figures.get("unit", "")


def _table(
    title: str, labels: list[str], rows: Sequence[tuple[list[str], Figures]], columns: Sequence[Column]
) -> Table:
    """Builds a table, leaving out the columns and rows that are empty."""
    columns = [(name, show) for name, show in columns if any(show(figures) for _, figures in rows)]
    cells = [(names, [show(figures) for _, show in columns]) for names, figures in rows]
    rate = error_rate_name([figures for _, figures in rows])
    header = labels + [name.replace("WER", rate) for name, _ in columns]
    return Table(title, header, [names + values for names, values in cells if any(values)], len(labels))


def to_markdown(summary: Sequence[str], tables: Sequence[Table]) -> str:
    parts = ["## Verdict\n\n" + "".join(f"- {_escape(line)}\n" for line in summary)] if summary else []
    for table in tables:
        rule = ["---"] * table.labels + ["---:"] * (len(table.header) - table.labels)
        rows = [[*map(_escape, row[: table.labels]), *row[table.labels :]] for row in table.rows]
        lines = "".join(f"| {' | '.join(row)} |\n" for row in [table.header, rule, *rows])
        parts.append(f"## {table.title}\n\n{lines}")
    return "\n".join(parts)


def _escape(name: str) -> str:
    return re.sub(r"[\\|<>\[\]*_`&]", r"\\\g<0>", legible(" ".join(name.split())))


def print_tables(tables: Sequence[Table], width: int | None = None, summary: Sequence[str] = ()) -> None:
    """A table that is too wide is split into several, so that no figure is broken over lines."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal's encoding may lack a name's characters
    console = Console(width=width or (None if sys.stdout.isatty() else UNLIMITED_WIDTH))
    if summary:
        console.print(Text("Verdict", style="bold cyan"))
        for line in summary:
            console.print(Text("- " + "".join(filter(str.isprintable, line))))
        console.print()
    for table in tables:
        console.print(Text(table.title, style="bold cyan"))
        widths = [_width(table, column, console.width) for column in range(len(table.header))]
        for columns in _column_groups(widths, table.labels, console.width):
            shown = RichTable(
                box=box.SIMPLE_HEAD, padding=(0, GAP - 1, 0, 0), pad_edge=False, show_edge=False
            )
            for column in columns:
                side: JustifyMethod = "left" if column < table.labels else "right"
                shown.add_column(table.header[column], justify=side, width=widths[column], overflow="fold")
            for row in table.rows:
                shown.add_row(*(Text("".join(filter(str.isprintable, row[column]))) for column in columns))
            console.print(shown, "")


def _width(table: Table, column: int, available: int) -> int:
    """The width of the column's widest cell. Headings wrap, and so do names wider than half the line."""
    width = max(map(cell_len, [*table.header[column].split(), *(row[column] for row in table.rows)]))
    return min(width, available // 2) if column < table.labels else width


def _column_groups(widths: Sequence[int], labels: int, available: int) -> Iterator[list[int]]:
    """Splits the columns into groups that fit the line. Each group repeats the label columns."""
    columns = list(range(labels))
    for column in range(labels, len(widths)):
        needed = sum(widths[shown] + GAP for shown in columns) + widths[column]
        if len(columns) > labels and needed > available:
            yield columns
            columns = list(range(labels))
        columns.append(column)
    yield columns


def legible(value: Any) -> Any:
    """Replaces each character that a report cannot hold by U+FFFD, in a text or throughout a JSON value."""
    if isinstance(value, dict):
        return {name: legible(item) for name, item in value.items()}
    if isinstance(value, list):
        return [legible(item) for item in value]
    return _FORBIDDEN.sub("\ufffd", value) if isinstance(value, str) else value
