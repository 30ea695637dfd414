"""Tables on a terminal. One that is too wide goes on below, so that no figure is broken over lines."""

import io
import sys
from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from ced.evaluation.report.tables import Table

GAP = 2
UNLIMITED_WIDTH = 1000  # for a file or a pipe


def print_tables(tables: Sequence[Table], width: int | None = None, summary: Sequence[str] = ()) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # names may be beyond the terminal's encoding
    console = Console(width=width or (None if sys.stdout.isatty() else UNLIMITED_WIDTH))
    if summary:
        console.print(Text("Verdict", style="bold cyan"))
        for line in summary:
            console.print(Text("- " + "".join(filter(str.isprintable, line))))
        console.print()
    for table in tables:
        console.print(Text(table.title, style="bold cyan"))
        widths = [_width(table, column, console.width) for column in range(len(table.header))]
        for columns in _parts(widths, table.labels, console.width):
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
    """Of the widest cell. Headings wrap, and so do names that would take over half of the line."""
    width = max(map(cell_len, [*table.header[column].split(), *(row[column] for row in table.rows)]))
    return min(width, available // 2) if column < table.labels else width


def _parts(widths: Sequence[int], labels: int, available: int) -> Iterator[list[int]]:
    """Groups of columns that fit the line, each with the labels."""
    columns = list(range(labels))
    for column in range(labels, len(widths)):
        if (
            len(columns) > labels
            and sum(widths[shown] + GAP for shown in columns) + widths[column] > available
        ):
            yield columns
            columns = list(range(labels))
        columns.append(column)
    yield columns
