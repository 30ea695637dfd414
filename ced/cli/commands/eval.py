"""`ced eval`: accuracy against latency."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ced.cli import options
from ced.cli.messages import printable
from ced.errors import CedError, SettingsError
from ced.settings import SETTINGS
from ced.support.environment import usable_cores

MAX_WORKERS = 256
MAX_FAILURES_PRINTED = 10

SWEEP = "Sweep: every combination of these lists, such as 0,160,320"
SYSTEMS, CLIPS, RUNNING = "What to score", "Clips", "Running"
_DATA_HELP = "Manifests, tables, folders or archives, or librispeech:SET. Several are pooled."


def _option(flag: str, text: str, panel: str, metavar: str | None = None, **extra: Any) -> Any:
    return typer.Option(flag, help=text, metavar=metavar, rich_help_panel=panel, show_default=False, **extra)


Lists = list[str] | None  # the flag may be repeated, and each value may be a list with commas


@options.with_flags(
    fixed=options.recognition_flags(
        leave_out=("language", "latency", "chunk_ms", "look_ahead_ms", "multichannel")
    )
)
def command(
    *,
    data: Annotated[list[str], typer.Argument(help=_DATA_HELP, metavar="CORPUS")],
    out: Annotated[Path, typer.Option(help="The folder for the results and the report.", metavar="DIR")],
    model: Annotated[
        Lists, _option("--model", "Sizes such as tiny, hub ids or folders. Default: base.", SWEEP, "NAMES")
    ] = None,
    adapter: Annotated[
        Lists, _option("--adapter", "Adapter files, none, or default for the shipped one.", SWEEP, "PATHS")
    ] = None,
    precision: Annotated[Lists, _option("--precision", "int8, fp16 or fp32.", SWEEP, "TYPES")] = None,
    latency: Annotated[Lists, _option("--latency", "low, balanced or accurate.", SWEEP, "PRESETS")] = None,
    chunk_ms: Annotated[Lists, _option("--chunk-ms", "Chunk sizes, from 160 to 1280.", SWEEP, "MS")] = None,
    look_ahead_ms: Annotated[
        Lists, _option("--look-ahead-ms", "Look-aheads, from 0 to 1280.", SWEEP, "MS")
    ] = None,
    events: Annotated[
        list[Path] | None,
        _option("--events", "Also score another recogniser's saved events. Repeatable.", SYSTEMS, "FILE"),
    ] = None,
    streaming: Annotated[
        bool, _option("--streaming/--no-streaming", "Score the live streams of the sweep.", SYSTEMS)
    ] = True,
    offline: Annotated[
        bool, _option("--offline/--no-offline", "Score offline Whisper as a baseline.", SYSTEMS)
    ] = True,
    finished: Annotated[
        bool, _option("--finished", "Also score the text that ced transcribe gives for a file.", SYSTEMS)
    ] = False,
    beam_size: Annotated[
        int, _option("--beam-size", "The baseline's beam size. Default: 1.", SYSTEMS, "N", min=1, max=16)
    ] = 1,
    limit: Annotated[
        int | None,
        _option("--limit", "Use only this many evenly spaced clips of each corpus.", CLIPS, "N", min=1),
    ] = None,
    language: Annotated[
        str | None,
        _option(
            "--language",
            "The language of all clips, or auto or de,fr to test detection. Default: each clip's own.",
            CLIPS,
            "CODE",
        ),
    ] = None,
    gain_db: Annotated[
        float, _option("--gain-db", "Add this gain to the audio, such as -30.", CLIPS, "DB")
    ] = 0.0,
    resample: Annotated[
        int | None, _option("--resample", "Resample the audio to this rate first.", CLIPS, "HZ")
    ] = None,
    pad_ms: Annotated[int, _option("--pad-ms", "Add silence after each clip.", CLIPS, "MS")] = 0,
    shifts: Annotated[
        int, _option("--shifts", "Average over 1 to 10 runs with different leading silences.", CLIPS, "N")
    ] = 1,
    withhold_keyterms: Annotated[
        bool, _option("--withhold-keyterms", "Score key terms without giving them to ced.", CLIPS)
    ] = False,
    equivalences: Annotated[
        Path | None,
        _option("--equivalences", "A file of spellings to treat as equal, like wifi = wi-fi.", CLIPS, "FILE"),
    ] = None,
    fixed: options.Values,
    reviser: options.Reviser = None,
    speaker_model: options.SpeakerModel = None,
    device: options.Device = None,
    threads: options.Threads = None,
    workers: Annotated[
        int,
        _option(
            "--workers",
            "Worker processes, each with its own model. Default: 1.",
            RUNNING,
            "N",
            min=1,
            max=MAX_WORKERS,
        ),
    ] = 1,
    cache: Annotated[
        Path | None,
        _option(
            "--cache",
            "A cache of each clip's events, which runs can share. Default: OUT/cache.",
            RUNNING,
            "DIR",
        ),
    ] = None,
    refresh: Annotated[
        bool, _option("--refresh", "Ignore the cache, as after a change to the code.", RUNNING)
    ] = False,
) -> None:
    """Measure word error rate against latency on a corpus."""
    from ced.cli.destinations import check_writable
    from ced.data.corpora import load_corpus
    from ced.data.manifests import timed_turns
    from ced.evaluation.evaluate import evaluate
    from ced.evaluation.results import list_entries
    from ced.evaluation.runner import Run, plan_jobs
    from ced.evaluation.systems import Conditions, Sweep
    from ced.evaluation.tables import build_tables, print_tables
    from ced.evaluation.text import NO_EQUIVALENCES, Equivalences
    from ced.evaluation.traces import SavedRun, TraceCache
    from ced.evaluation.verdict import summarise

    keyterms = SETTINGS["keyterms"].check(fixed.pop("keyterms") or ())
    sweep = Sweep(
        models=_split("model", model) or [options.DEFAULT_MODEL],
        adapters=_split("adapter", adapter),
        precisions=_split("precision", precision),
        latencies=_split("latency", latency),
        chunks_ms=_numbers("chunk-ms", chunk_ms),
        look_aheads_ms=_numbers("look-ahead-ms", look_ahead_ms),
        fixed=fixed | {"revise": options.revises(fixed["revise"], reviser)},
        reviser=reviser,
        speaker_model=speaker_model,
    )
    systems = sweep.streaming_systems() if streaming else []
    systems += sweep.finished_systems() if finished else []
    systems += sweep.baselines(beam_size) if offline else []
    if not systems and not events:
        raise SettingsError("nothing to score: --no-streaming with --no-offline needs --finished or --events")
    conditions = Conditions(language, gain_db, resample, pad_ms, withhold_keyterms, shifts)
    if threads is None and workers > 1:
        threads = max(usable_cores() // workers, 1)
    jobs = plan_jobs(systems, conditions, TraceCache(cache or out / "cache", refresh), device, threads)
    spellings = Equivalences.read(equivalences) if equivalences else NO_EQUIVALENCES
    saved = [SavedRun.read(path) for path in events or ()]
    for run in saved:
        for kind, line in list(run.unscored.items())[:MAX_FAILURES_PRINTED]:
            remark = f"events of type {kind!r} are not scored: final text is a 'commit'"
            print(printable(f"{run.path}, line {line}: {remark}"), file=sys.stderr)
    entries = list_entries([load_corpus(source) for source in data], limit, language, keyterms)

    # These steps can fail, so they come before the long run.
    clips = [entry.clip for entry in entries]
    if fixed["speakers"] or fixed["max_speakers"]:
        for clip in clips:
            timed_turns(clip)
    saved_runs = [Run.from_saved(run, clips) for run in saved]
    for folder in {out, *(job.cache.folder for job in jobs)}:
        check_writable(folder)

    settings = {**asdict(conditions), "limit": limit, "workers": workers, "threads": threads}
    settings["keyterms"] = keyterms
    results = evaluate(entries, jobs, saved_runs, out, workers, spellings, settings)

    print_tables(build_tables(results), summary=summarise(results))
    _print_remarks(results, out)
    if empty := [system for system in results["systems"] if not system["clips"]]:
        raise CedError(f"no clip could be scored for {empty[0]['name']}: {empty[0]['failures'][0]['reason']}")


def _split(flag: str, values: Lists) -> list[str]:
    """All the items of a sweep's flag. If the flag was not given, they come from its CED_* variable."""
    values = values or [os.environ.get("CED_" + flag.upper().replace("-", "_"), "")]
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _numbers(flag: str, values: Lists) -> list[int]:
    try:
        return [int(part) for part in _split(flag, values)]
    except ValueError:
        given = ",".join(_split(flag, values))
        raise SettingsError(f"--{flag} takes whole numbers such as 160,320, not {given!r}") from None


def _print_remarks(results: dict[str, Any], out: Path) -> None:
    failures = [failure for system in results["systems"] for failure in system["failures"]]
    lines = list(dict.fromkeys(f"Failed: {failure['clip']}: {failure['reason']}" for failure in failures))
    if len(lines) > MAX_FAILURES_PRINTED:
        lines[MAX_FAILURES_PRINTED:] = [f"Failed: {len(lines) - MAX_FAILURES_PRINTED} more, in results.json"]
    if cached := sum(system["cached_clips"] for system in results["systems"]):
        lines.append(f"Results from the cache: {cached}. If you changed ced's code, run with --refresh.")
    for line in [*lines, *results["notes"], f"Wrote {out / 'report.html'}, results.json and wer-latency.svg"]:
        print(printable(line), file=sys.stderr)
