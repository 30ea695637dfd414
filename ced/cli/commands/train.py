"""`ced train`: adapt a Whisper checkpoint to streaming, from audio alone."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ced.cli import options
from ced.training.config import TrainingConfig as Defaults

_LOG_SECONDS = 30


def _option(text: str, metavar: str, **limits: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, **limits)


def command(
    data: Annotated[
        list[str], typer.Argument(help="Manifests or folders of audio. Transcripts are not used.")
    ],
    out: Annotated[Path, _option("The run's folder. The same command resumes it.", "DIR")],
    model: options.Model = options.DEFAULT_MODEL,
    dev: Annotated[list[str] | None, _option("Audio to validate on. Repeatable.", "DATA")] = None,
    noise: Annotated[list[str] | None, _option("Noise and music to mix in. Repeatable.", "DATA")] = None,
    minutes: Annotated[float, _option("The time budget.", "N", min=0.01)] = Defaults.minutes,
    steps: Annotated[int | None, _option("A budget in steps, in place of --minutes.", "N", min=1)] = None,
    batch_seconds: Annotated[
        float | None,
        _option("Audio for each step and process. Default: 28, or 240 on CUDA.", "S", min=1, max=3600),
    ] = None,
    rank: Annotated[int, _option("The encoder's rank. The decoder gets a quarter.", "N", min=1, max=256)] = (
        Defaults.rank
    ),
    learning_rate: Annotated[float, _option("Its peak.", "RATE", min=0, max=1)] = Defaults.learning_rate,
    seed: Annotated[int, _option("For the weights and the examples.", "N", min=0, max=2**32)] = Defaults.seed,
    save_minutes: Annotated[
        float, _option("How often to validate and save.", "N", min=0)
    ] = Defaults.save_minutes,
    calibration_minutes: Annotated[
        float, _option("Audio to fit the commit head on, after training. 0 fits none.", "N", min=0)
    ] = Defaults.calibration_minutes,
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Train an adapter that makes a Whisper checkpoint stream more accurately."""
    from ced.training.run import train

    config = Defaults(
        data=tuple(data),
        out=out,
        model=model,
        dev=tuple(dev or ()),
        noise=tuple(noise or ()),
        minutes=minutes,
        steps=steps,
        batch_seconds=batch_seconds,
        rank=rank,
        learning_rate=learning_rate,
        seed=seed,
        save_minutes=save_minutes,
        calibration_minutes=calibration_minutes,
        device=device,
        threads=threads,
    )
    with _progress() as report:
        adapter = train(config, report)
    if adapter:
        print(f"Wrote {adapter}. Use it with: --model {model} --adapter {adapter}")


@contextmanager
def _progress() -> Iterator[Callable[[str, float, str], None]]:
    """A bar for each phase on a terminal, and else a line now and then."""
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
