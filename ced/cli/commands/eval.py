"""`ced eval`: accuracy against latency."""

import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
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

_DATA_HELP = "Manifests, tables, folders or archives, or librispeech:SET. Several are pooled."
_LANGUAGE_HELP = "The language of all clips, or auto or de,fr to test detection. Default: each clip's own."

Lists = list[str] | None  # the flag may be repeated, and each value may be a list with commas


def _panel(title: str) -> Callable[..., Any]:
    return partial(options.option, rich_help_panel=title, show_default=False)


_sweep = _panel("Sweep: every combination of these lists, such as 0,160,320")
_systems, _clips, _running = _panel("What to score"), _panel("Clips"), _panel("Running")


@options.with_flags(
    fixed=options.recognition_flags(
        leave_out=("language", "latency", "chunk_ms", "look_ahead_ms", "multichannel")
    )
)
def command(
    *,
    data: Annotated[list[str], typer.Argument(help=_DATA_HELP, metavar="CORPUS")],
    out: Annotated[Path, typer.Option(help="The folder for the results and the report.", metavar="DIR")],
    model: Annotated[Lists, _sweep("Sizes such as tiny, hub ids or folders. Default: base.", "NAMES")] = None,
    adapter: Annotated[Lists, _sweep("Adapter files, none, or default for the shipped one.", "PATHS")] = None,
    precision: Annotated[Lists, _sweep("int8, fp16 or fp32.", "TYPES")] = None,
    latency: Annotated[Lists, _sweep("low, balanced or accurate.", "PRESETS")] = None,
    chunk_ms: Annotated[Lists, _sweep("Chunk sizes, from 160 to 1280.", "MS")] = None,
    look_ahead_ms: Annotated[Lists, _sweep("Look-aheads, from 0 to 1280.", "MS")] = None,
    events: Annotated[
        list[Path] | None, _systems("Also score another recogniser's saved events. Repeatable.", "FILE")
    ] = None,
    streaming: Annotated[bool, _systems("Score the live streams of the sweep.")] = True,
    offline: Annotated[bool, _systems("Score offline Whisper as a baseline.")] = True,
    finished: Annotated[
        bool, _systems("Also score the text that ced transcribe gives for a file.", None, "--finished")
    ] = False,
    beam_size: Annotated[int, _systems("The baseline's beam size. Default: 1.", "N", min=1, max=16)] = 1,
    limit: Annotated[int | None, _clips("Use this many evenly spaced clips per corpus.", "N", min=1)] = None,
    language: Annotated[str | None, _clips(_LANGUAGE_HELP, "CODE")] = None,
    gain_db: Annotated[float, _clips("Add this gain to the audio, such as -30.", "DB")] = 0.0,
    resample: Annotated[int | None, _clips("Resample the audio to this rate first.", "HZ")] = None,
    pad_ms: Annotated[int, _clips("Add silence after each clip.", "MS")] = 0,
    shifts: Annotated[int, _clips("Average over 1 to 10 runs with different leading silences.", "N")] = 1,
    withhold_keyterms: Annotated[
        bool, _clips("Score key terms without giving them to ced.", None, "--withhold-keyterms")
    ] = False,
    equivalences: Annotated[
        Path | None, _clips("A file of spellings to treat as equal, such as wifi = wi-fi.", "FILE")
    ] = None,
    fixed: options.Values,
    reviser: options.Reviser = None,
    speaker_model: options.SpeakerModel = None,
    device: options.Device = None,
    threads: options.Threads = None,
    workers: Annotated[
        int, _running("Worker processes, each with its own model. Default: 1.", "N", min=1, max=MAX_WORKERS)
    ] = 1,
    cache: Annotated[
        Path | None, _running("A cache of clips' events, which runs can share. Default: OUT/cache.", "DIR")
    ] = None,
    refresh: Annotated[
        bool, _running("Ignore the cache, as after a code change.", None, "--refresh")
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
