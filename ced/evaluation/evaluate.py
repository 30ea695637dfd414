"""One evaluation from start to end: it runs the jobs with progress, scores them, and writes the results."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ced.evaluation.figures import Figures
from ced.evaluation.report import plot_svg, report_html
from ced.evaluation.results import Entry, ScoredRun, build_results, clip_records, distinct
from ced.evaluation.runner import Job, Run, run_job
from ced.evaluation.tables import build_tables, legible, to_markdown
from ced.evaluation.text import Equivalences
from ced.evaluation.verdict import summarise
from ced.support.storage import write_atomically

LOG_EVERY_SECONDS = 15


def evaluate(
    entries: Sequence[Entry],
    jobs: Sequence[Job],
    saved_runs: list[Run],
    out: Path,
    workers: int,
    equivalences: Equivalences,
    settings: dict[str, Any],
) -> Figures:
    """Writes the results into `out`, and returns the content of results.json."""
    clips = [entry.clip for entry in entries]
    runs: list[Run] = []
    with clip_progress([(_title(job), len(clips) * job.conditions.shifts) for job in jobs]) as counters:
        for job, counter in zip(jobs, counters, strict=True):
            runs += run_job(job, clips, workers, counter)
    runs = sorted(runs, key=lambda run: run.system.is_revised) + saved_runs
    for run, name in zip(runs, distinct([run.system.name for run in runs]), strict=True):
        if name != run.system.name:
            run.system = replace(run.system, name=name, series=name)

    scored = [ScoredRun.of(run, entries, equivalences) for run in runs]
    results = build_results(scored, entries, settings | {"equivalences": equivalences.groups})
    _write(out, results, scored, entries)
    return results


def _title(job: Job) -> str:
    others = len(job.systems) - 1
    return job.systems[0].name + (f" and {others} more" if others else "")


def _write(out: Path, results: Figures, runs: Sequence[ScoredRun], entries: Sequence[Entry]) -> None:
    plot = plot_svg(results)
    records = (record for run in runs for record in clip_records(run, entries))
    files = {
        "results.json": json.dumps(results, indent=1, ensure_ascii=False, allow_nan=False) + "\n",
        "results.md": to_markdown(summarise(results), build_tables(results)),
        "clips.jsonl": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records),
        "wer-latency.svg": plot,
        "report.html": report_html(results, runs, plot),
    }
    write_atomically({out / name: content.encode(errors="replace") for name, content in files.items()})


def progress_bars() -> Progress:
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    return Progress(
        *columns, TimeRemainingColumn(), console=console, transient=True, disable=not console.is_terminal
    )


@contextmanager
def clip_progress(jobs: Sequence[tuple[str, int]]) -> Iterator[Iterable[Callable[[], None]]]:
    """Takes each job's title and number of clips. Yields, for each job, a function to call after each clip.

    The functions come from a lazy iterator, and a job's clock starts when its function is taken. A terminal
    shows bars, and a log gets a line now and then.
    """
    with progress_bars() as bars:
        tasks = [bars.add_task(title, total=total, start=False) for title, total in jobs]

        def start(index: int) -> Callable[[], None]:
            title, total = jobs[index]
            if bars.disable:
                return _Log(f"[{index + 1}/{len(jobs)}] {legible(title)}", total).advance
            bars.start_task(tasks[index])
            return partial(bars.advance, tasks[index])

        yield map(start, range(len(jobs)))


class _Log:
    def __init__(self, title: str, total: int) -> None:
        self._title, self._total, self._done = title, total, 0
        self._started = self._written = time.monotonic()

    def advance(self) -> None:
        self._done += 1
        now = time.monotonic()
        if self._done in (1, self._total) or now - self._written >= LOG_EVERY_SECONDS:
            self._written, elapsed = now, timedelta(seconds=round(now - self._started))
            line = f"{self._title}: {self._done} of {self._total} clips in {elapsed}"
            print(line, file=sys.stderr, flush=True)
