"""`ced bench`: what a stream costs on this machine, and how many a server holds."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from ced.cli import options
from ced.cli.commands.serve import Workers
from ced.errors import SettingsError

Parts = Annotated[
    list[str] | None,
    typer.Argument(
        help="Any of startup, memory, flush, paced, capacity, overload, cost, matrix. Default: all.",
        metavar="PART",
    ),
]
Audio = Annotated[
    list[Path] | None,
    typer.Option(
        "--audio", help="A recording to play. Repeatable. Default: a synthetic sample.", metavar="FILE"
    ),
]
Seconds = Annotated[
    float | None,
    typer.Option(
        "--seconds",
        help="Audio for each stream of each part. Default: up to 30.",
        min=1,
        max=86_400,
        metavar="S",
    ),
]
Streams = Annotated[
    int | None,
    typer.Option(
        "--streams",
        help="Streams for paced and memory; where capacity starts; the capacity that overload triples.",
        min=1,
        max=512,
        metavar="N",
    ),
]
Json = Annotated[Path | None, typer.Option("--json", help="Also write the results here.", metavar="FILE")]


def command(
    parts: Parts = None,
    audio: Audio = None,
    seconds: Seconds = None,
    streams: Streams = None,
    json_file: Json = None,
    model: options.Model = options.DEFAULT_MODEL,
    adapter: options.Adapter = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = 1,
    workers: Workers = None,
    language: options.Language = None,
    latency: options.Latency = None,
    chunk_ms: options.ChunkMs = None,
    look_ahead_ms: options.LookAheadMs = None,
) -> None:
    """Measure CPU, memory and delay, partly against a server that this starts on loopback."""
    from ced.benchmark.speech import Speech
    from ced.benchmark.suite import PARTS, Suite
    from ced.benchmark.summary import describe, describe_trial
    from ced.cli.destinations import open_report
    from ced.settings import StreamSettings

    if unknown := [part for part in parts or () if part not in PARTS]:
        raise SettingsError(f"unknown part {unknown[0]!r}: choose from {', '.join(PARTS)}")
    used = StreamSettings.resolve(
        language=language, latency=latency, chunk_ms=chunk_ms, look_ahead_ms=look_ahead_ms
    )
    suite = Suite(
        speech=Speech(audio or []),
        model=model,
        model_options={"adapter": adapter, "device": device, "precision": precision, "threads": threads},
        settings={name: getattr(used, name) for name in ("language", "latency", "chunk_ms", "look_ahead_ms")},
        workers=workers,
        streams=streams,
        seconds=seconds,
        on_trial=lambda trial: print(f"{'trial':9}{describe_trial(trial)}", flush=True),
    )
    report = suite.describe()
    machine = report["machine"]
    with open_report(json_file) as save:
        save(json.dumps(report, indent=2))  # a path that cannot be written fails now
        print(f"Measuring {model} on {machine['cores']} cores of {machine['processor']}.", file=sys.stderr)
        for part, result in suite.run(parts or PARTS):
            report[part] = result
            save(json.dumps(report, indent=2))
            print(f"{part:9}" + f"\n{'':9}".join(describe(part, result)), flush=True)
