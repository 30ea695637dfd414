"""Plays clips to models in worker processes, through the interface that users have, and records traces."""

import hashlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

import ced
from ced.audio.units import SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.errors import CedError, show_warnings_plainly
from ced.evaluation.systems import Conditions, System, Weights
from ced.evaluation.traces import Failure, Outcome, SavedRun, Trace, TraceCache
from ced.settings import SETTINGS
from ced.text.languages import chinese_script

PIECE_MS = 20  # audio is fed in pieces of this length, as a microphone would deliver it


@dataclass(frozen=True)
class Job:
    """Systems that share one loaded model, and how to run them."""

    weights: Weights
    systems: list[System]
    conditions: Conditions
    cache: TraceCache
    device: str | None
    threads: int | None


class Recorder:
    """Loads a job's model, and records the traces of the job's systems. Each worker process has one."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.is_baseline = job.systems[0].is_baseline
        name, adapter, precision, reviser, speaker_model = job.weights
        self.model = ced.load(
            name,
            device=job.device,
            adapter=adapter,
            precision=precision,
            threads=job.threads,
            reviser=reviser,
            speaker_model=speaker_model,
        )
        self._choose_language = self.model.recogniser.tokenizer.choose_language
        # A language or a feature that the model lacks should stop the run here, instead of failing each clip.
        self._choose_language(job.conditions.language)
        wanted = job.systems[0].arguments
        self.model.stream(**{name: wanted.get(name) for name in ("speakers", "max_speakers", "translate")})
        self.warm = False

    def describe_model(self) -> dict[str, Any]:
        return {
            "adapter": self.model.adapter_name,
            "precision": self.model.precision,
            "device": str(self.model.device),
            "fingerprint": self.model.checkpoint_fingerprint if self.is_baseline else self.model.fingerprint,
            "code_version": ced.__version__,
        }

    def record(self, clip: Clip, shift_ms: int = 0) -> list[Outcome]:
        """An outcome for each of the job's systems."""
        try:
            samples, rate, duration = self.job.conditions.load(clip, shift_ms)
            named = self.job.conditions.language or clip.language
            language = self._choose_language(named) or "auto"
            if named and chinese_script(named):  # the plain code would lose the script of zh-TW
                language = named
            keyterms = SETTINGS["keyterms"].check(clip.keyterms)
        except CedError as error:
            return [Failure(str(error))] * len(self.job.systems)
        audio = {"sha256": hashlib.sha256(samples.tobytes()).hexdigest(), "rate": rate, "duration": duration}
        outcomes: list[Outcome] = []
        for system in self.job.systems:
            arguments = {**system.arguments, "sample_rate": rate, "language": language}
            if not (self.is_baseline or self.job.conditions.withhold_keyterms):
                arguments["keyterms"] = keyterms
            identity = self._cache_identity(system, arguments, audio)
            outcome: Outcome | None = self.job.cache.get(identity)
            if outcome is None:
                outcome = self._run(system, samples, duration, arguments)
                if isinstance(outcome, Trace):
                    self.job.cache.put(identity, outcome)
            if isinstance(outcome, Trace) and system.is_revised:
                outcome = outcome.second_pass()
            outcomes.append(outcome.without_shift(shift_ms) if isinstance(outcome, Trace) else outcome)
        return outcomes

    def _cache_identity(
        self, system: System, arguments: dict[str, Any], audio: dict[str, Any]
    ) -> dict[str, Any]:
        identity = self.describe_model()
        del identity["adapter"]  # its content is in the fingerprint, and its name does not matter
        identity["audio"] = audio
        settings = arguments if self.is_baseline else asdict(self.model.stream(**arguments).settings)
        identity["settings"] = settings
        if system.is_finished:
            identity["finished"] = True
        identity["reviser"] = self.model.reviser_fingerprint
        identity["speaker_model"] = self.model.recogniser.speaker_model.fingerprint
        return identity

    def _run(self, system: System, samples: Samples, duration: float, arguments: dict[str, Any]) -> Outcome:
        self._warm_up()
        cpu_start, start = time.process_time(), time.perf_counter()
        try:
            if system.is_finished:
                events = [event.to_dict() for event in self.model.recording_events(samples, **arguments)]
            elif system.offline:
                events = [event.to_dict() for event in self.model.events(samples, offline=True, **arguments)]
            else:
                events = play(self.model.stream(**arguments), samples, arguments["sample_rate"])
        except Exception as error:  # one clip's error must not cost the rest of a long sweep
            return Failure(str(error) if isinstance(error, CedError) else f"{type(error).__name__}: {error}")
        return Trace(
            events,
            duration,
            compute_seconds=time.perf_counter() - start,
            cpu_seconds=time.process_time() - cpu_start,
            peak_memory_mb=_peak_memory_mb(),
            language_detected=arguments["language"] == "auto" or "," in arguments["language"],
        )

    def _warm_up(self) -> None:
        """Keeps one-off costs out of the first clip's time."""
        if self.warm:
            return
        if self.is_baseline:
            noise = np.random.default_rng(0).normal(0, 0.01, SAMPLE_RATE // 2).astype(np.float32)
            self.model.transcribe(noise, offline=True, language=self.model.languages[0])
        else:
            self.model.warm_up()
        self.warm = True


def play(stream: Any, samples: Samples, sample_rate: int) -> list[dict[str, Any]]:
    """The stream's events, each with the `wall_time` at which it would appear if the audio came live.

    The clock is simulated. Work on a piece starts when it would have arrived, or when the work on the
    previous piece ends, whichever is later.
    """
    events: list[dict[str, Any]] = []
    piece = sample_rate * PIECE_MS // 1000
    clock = 0.0
    for first in [*range(0, len(samples), piece), len(samples)]:
        arrival = min(first + piece, len(samples)) / sample_rate
        start = time.perf_counter()
        new = stream.feed(samples[first : first + piece]) if first < len(samples) else stream.finish()
        clock = max(clock, arrival) + time.perf_counter() - start
        events += [{**event.to_dict(), "wall_time": round(clock, 4)} for event in new]
    return events


def _peak_memory_mb() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, KiB elsewhere
    return round(peak * (1 if sys.platform == "darwin" else 1024) / 1e6)


@dataclass
class Run:
    """One system's outcomes on all the clips."""

    system: System
    outcomes: list[list[Outcome]]  # [clip][shift]
    model: dict[str, Any] = field(default_factory=dict)  # from `Recorder.describe_model`

    @classmethod
    def from_saved(cls, saved: SavedRun, clips: Sequence[Clip]) -> "Run":
        header, name = saved.header, saved.header.name or saved.path.stem
        description = {"events": saved.path.name, "chunk_ms": header.chunk_ms}
        system = System(name, bool(header.offline), header.model, series=name, description=description)
        return cls(system, [[outcome] for outcome in saved.outcomes_for(clips)])


def plan_jobs(
    systems: Sequence[System],
    conditions: Conditions,
    cache: TraceCache,
    device: str | None,
    threads: int | None,
) -> list[Job]:
    """Groups the systems by their weights, so that each model is loaded once."""
    groups: dict[tuple[Weights, bool], list[System]] = {}
    for system in systems:
        if system.weights:
            groups.setdefault((system.weights, system.is_baseline), []).append(system)
    return [Job(weights, group, conditions, cache, device, threads) for (weights, _), group in groups.items()]


def run_job(job: Job, clips: Sequence[Clip], workers: int, on_clip: Callable[[], None]) -> list[Run]:
    """Runs the job in new worker processes, so that their peak memory is that of this model alone."""
    context = multiprocessing.get_context("spawn")
    others = set(multiprocessing.active_children())
    workers = min(workers, len(clips) * job.conditions.shifts)
    pool = ProcessPoolExecutor(workers, context, _start_worker, (job,))
    try:
        with _ctrl_c_blocked():
            described = pool.submit(_describe_model)
        model = described.result()  # one worker goes first, so a download or an error happens only once
        with _ctrl_c_blocked():
            futures = [[pool.submit(_record, clip, ms) for ms in job.conditions.shifts_ms] for clip in clips]
        for future in as_completed(chain(*futures)):
            future.result()
            on_clip()
    except BaseException as error:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        if isinstance(error, BrokenProcessPool):
            raise CedError("a worker died, perhaps for lack of memory: run again to resume") from error
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    return [
        Run(system, [[shift.result()[index] for shift in shifts] for shifts in futures], model)
        for index, system in enumerate(job.systems)
    ]


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """Blocks SIGINT. A worker that starts here inherits that, so Ctrl-C cannot interrupt its imports."""
    if os.name != "posix":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


# The rest runs in the workers.
_job: Job


def _start_worker(job: Job) -> None:
    global _job
    _job = job
    show_warnings_plainly()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and ends its workers
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@cache
def _recorder() -> Recorder:
    return Recorder(_job)


def _describe_model() -> dict[str, Any]:
    return _recorder().describe_model()


def _record(clip: Clip, shift_ms: int) -> list[Outcome]:
    return _recorder().record(clip, shift_ms)
