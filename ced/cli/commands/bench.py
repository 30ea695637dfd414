"""`ced bench`: what a stream costs on this machine, and how many a server holds."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from ced.cli import options
from ced.cli.options import option
from ced.errors import ModelError, SettingsError
from ced.settings import StreamSettings

Parts = Annotated[
    list[str] | None,
    typer.Argument(
        help="What to measure: startup, memory, flush (the time to answer a flush), paced (commit delay in"
        " real time), capacity (the most real-time streams), overload, cost (CPU time), matrix (speed against"
        " the machine's limits) or gpu. Default: all but gpu.",
        metavar="PART",
    ),
]
Audio = Annotated[
    list[Path] | None, option("A recording to play. Repeatable. Default: a synthetic sample.", "FILE")
]
Seconds = Annotated[
    float | None,
    option("The length of each stream. Default: 30, or 10 for matrix and gpu.", "SECONDS", min=1, max=86_400),
]
_STREAMS_HELP = (
    "The number of streams for paced, memory and gpu. The search for capacity starts here. Without that"
    " search, overload opens three times as many."
)
Streams = Annotated[int | None, option(_STREAMS_HELP, "N", min=1, max=512)]
Json = Annotated[Path | None, option("Also write the results to this JSON file.", "FILE", "--json")]
_NO_FLAG = ("prompt", "endpoint_ms", "vad", "vad_threshold", "turn_wait_ms", "turn_threshold", "multichannel")


@options.with_flags(
    loading=options.model_flags(threads=1), settings=options.recognition_flags(leave_out=_NO_FLAG)
)
def command(
    *,
    parts: Parts = None,
    audio: Audio = None,
    seconds: Seconds = None,
    streams: Streams = None,
    json_file: Json = None,
    loading: options.Values,
    workers: options.Workers = None,
    settings: options.Values,
) -> None:
    """Measure CPU time, memory and delay on this machine. Most parts start a local server to test."""
    from ced.benchmark.speech import Speech
    from ced.benchmark.suite import PARTS, USUAL_PARTS, Suite, describe_part, describe_trial
    from ced.cli.destinations import open_report

    if unknown := [part for part in parts or () if part not in PARTS]:
        raise SettingsError(f"unknown part {unknown[0]!r}: choose from {', '.join(PARTS)}")
    used = StreamSettings.resolve(**settings)
    model = loading.pop("model")
    suite = Suite(
        speech=Speech(audio or []),
        model=model,
        model_options=loading,
        settings={name: getattr(used, name) for name in settings},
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
        for part, result in suite.run(parts or USUAL_PARTS):
            report[part] = result
            save(json.dumps(report, indent=2))
            print(f"{part:9}" + f"\n{'':9}".join(describe_part(part, result)), flush=True)
    if "gpu" in report and not report["gpu"]["passed"]:
        raise ModelError("an engine did not agree with the reference")
