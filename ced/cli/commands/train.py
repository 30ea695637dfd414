"""`ced train`: adapt a Whisper checkpoint to streaming."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ced.cli import options
from ced.cli.options import option
from ced.support.environment import require_torch
from ced.training.config import TrainingConfig

_LOG_SECONDS = 30

_SCHEDULE = {
    "minutes": option("How long to train.", "N", min=0.01),
    "steps": option("Train for this many steps instead of --minutes.", "N", min=1),
    "batch_seconds": option(
        "The audio in each process's batch. Default: 28, or 240 on CUDA.", "SECONDS", min=1, max=3600
    ),
    "rank": option("The encoder's LoRA rank. The decoder's is a quarter of it.", "N", min=1, max=256),
    "learning_rate": option("The peak learning rate.", "RATE", min=0, max=1),
    "seed": option("The random seed for the initial weights and the examples.", "N", min=0, max=2**32),
    "save_minutes": option("How often to validate and save.", "N", min=0),
    "calibration_minutes": option(
        "Audio for fitting the commit head, which decides when a word is final. 0 keeps the general one.",
        "N",
        min=0,
    ),
}


@options.with_flags(schedule=options.field_flags(TrainingConfig, _SCHEDULE))
def command(
    *,
    data: Annotated[
        list[str],
        typer.Argument(help="Manifests or folders of audio. They need no transcripts.", metavar="DATA"),
    ],
    out: Annotated[Path, option("The folder for the adapter. Repeat the command to resume a run.", "DIR")],
    model: options.Model = options.DEFAULT_MODEL,
    init: Annotated[Path | None, option("An adapter to start from.", "PATH")] = None,
    dev: Annotated[list[str] | None, option("Audio to validate on. Repeatable.", "DATA")] = None,
    noise: Annotated[list[str] | None, option("Noise and music to mix in. Repeatable.", "DATA")] = None,
    audio_cache: Annotated[
        Path | None, option("Cache decoded audio here, at 115 MB an hour, to keep a GPU busy.", "DIR")
    ] = None,
    # A released version had this flag, so it is still accepted. Training never reads transcripts.
    transcripts: Annotated[bool, typer.Option(hidden=True)] = True,
    schedule: options.Values,
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Train an adapter that makes a Whisper checkpoint stream more accurately."""
    require_torch("ced train")
    from ced.training.run import before_and_after, train

    config = TrainingConfig(
        data=tuple(data),
        out=out,
        model=model,
        init=init,
        dev=tuple(dev or ()),
        noise=tuple(noise or ()),
        audio_cache=audio_cache,
        device=device,
        threads=threads,
        **schedule,
    )
    with _progress() as report:
        adapter = train(config, report)
        scores = before_and_after(config, adapter, report) if adapter else []
    if adapter:
        print(*scores, f"Wrote {adapter}. Use it with: --model {model} --adapter {adapter}", sep="\n")


@contextmanager
def _progress() -> Iterator[Callable[[str, float, str], None]]:
    """Yields a function that shows progress: a bar for each phase on a terminal, or lines in a log."""
    from rich.console import Console
    from rich.progress import Progress, TaskID, TextColumn

    console = Console(stderr=True, quiet=os.environ.get("RANK", "0") != "0")
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[detail]}"))
    tasks: dict[str, TaskID] = {}
    logged_at = -float("inf")

    def report(phase: str, share: float, detail: str) -> None:
        nonlocal logged_at
        if phase not in tasks:
            tasks[phase] = bars.add_task(phase, total=1, detail=detail)
        bars.update(tasks[phase], completed=share, detail=detail)
        if not console.is_terminal and time.monotonic() - logged_at >= _LOG_SECONDS:
            logged_at = time.monotonic()
            console.print(f"{phase}: {share:.0%}, {detail}", highlight=False)

    with Progress(
        *columns, console=console, disable=not console.is_terminal, speed_estimate_period=300
    ) as bars:
        yield report
