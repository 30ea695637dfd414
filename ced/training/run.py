"""A whole training run: distil the adapter, fit its commit head, and score it on `--dev`."""

import hashlib
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ced.audio.units import FRAMES_PER_SECOND, SAMPLE_RATE
from ced.data.clips import Clip
from ced.data.corpora import load_corpus
from ced.engine.devices import choose_device
from ced.errors import AudioError, SettingsError
from ced.evaluation.scoring import ClipScore, score_clip
from ced.evaluation.traces import Trace
from ced.model import Model, load
from ced.support.environment import usable_cores
from ced.support.storage import write_atomically
from ced.training.calibration import MIN_MISTAKES, collect_guesses, fit_head
from ced.training.config import TrainingConfig, TrainingError
from ced.training.data import Data, load_data
from ced.training.examples import ExampleSource
from ced.training.run_folder import RunFolder, TrainingLog
from ced.training.teacher import Targets
from ced.training.trainer import ProcessGroup, Trainer, join_processes
from ced.training.windows import Window, draw_batch
from ced.whisper.adapter import Adapter
from ced.whisper.checkpoint import Checkpoint, load_tokenizer
from ced.whisper.dimensions import Dimensions

Report = Callable[[str, float, str], None]  # phase, share done, detail

_BATCH_SECONDS = {"cpu": 28.0, "mps": 30.0, "cuda": 240.0}
_MAX_LOADER_WORKERS = 6
_BATCHES_AHEAD = 4  # batches that each loader worker prepares in advance
# The memory that the teacher's cross-attention keys and values may take: in bytes, or as a share of a GPU's.
_TEACHER_CACHE_BYTES = 2**28
_TEACHER_CACHE_SHARE = 1 / 24
_VALIDATION_BATCHES = 4
_VALIDATION_STEP = (20, 20)  # chunk and look-ahead, in frames
_MAX_SCORED_CLIPS = 100


@contextmanager
def _fast_floats() -> Iterator[None]:
    """Trades a little precision for speed. PyTorch's switches are global, so they are restored afterwards."""
    did_flush = sys.float_info.min / 2 == 0  # PyTorch has no getter for this
    did_allow_tf32 = torch.backends.cuda.matmul.allow_tf32
    torch.set_flush_denormal(True)
    torch.backends.cuda.matmul.allow_tf32 = True  # for the output layer
    try:
        yield
    finally:
        torch.set_flush_denormal(did_flush)
        torch.backends.cuda.matmul.allow_tf32 = did_allow_tf32


@_fast_floats()
def train(config: TrainingConfig, report: Report) -> Path | None:
    """Runs the phases that are not finished yet. Returns the adapter's path, but only in the main process."""
    if config.threads:
        torch.set_num_threads(config.threads)
    device = torch.device(choose_device(config.device))
    data = load_data(config, load_tokenizer(Checkpoint.open(config.model)).languages)
    with join_processes(device) as group:
        _distil(config, Trainer(config, group), data, group, report)
    if not group.is_main:
        return None
    path = RunFolder(config.out).adapter
    if config.calibration_minutes and not Adapter.read(path).commit_head:
        _add_commit_head(path, data, group.device, config, report)
    return path


def _distil(
    config: TrainingConfig, trainer: Trainer, data: Data, group: ProcessGroup, report: Report
) -> None:
    """Trains until the budget is spent, resuming from the run folder's checkpoint if there is one."""
    folder = RunFolder(config.out)
    identity = {"checkpoint": trainer.fingerprint, "rank": config.rank, "seed": config.seed}
    if config.init:
        identity["--init"] = hashlib.sha256(config.init.read_bytes()).hexdigest()
    log = _resume(folder, identity, trainer, group)
    if group.broadcast(log.progress(config) >= 1 and folder.adapter.exists()):
        return
    seconds = config.batch_seconds or _BATCH_SECONDS[group.device.type]
    validation = _validation_batches(trainer, data, seconds) if group.is_main else {}

    def save() -> None:
        if group.is_main:
            for split, batches in validation.items():
                log.add(split, trainer.validate(batches))
            adapter = trainer.student.adapter(config.model, trainer.fingerprint)
            adapter = replace(adapter, checkpoint_fingerprint_bf16=trainer.fingerprint_bf16)
            folder.save(adapter, {"identity": identity, "tally": asdict(log), **trainer.state()})

    if not log.step:
        save()
    saved_at, clock = log.seconds, time.monotonic()
    source = ExampleSource(data.speech, data.noise)
    dataset = _Batches(source, trainer.dimensions.mels, seconds, (config.seed, group.rank))
    batches = _training_batches(dataset, log.step, trainer, group.device, config.threads)
    while (progress := group.broadcast(log.progress(config))) < 1:
        if log.seconds - saved_at >= 60 * config.save_minutes:
            save()
            saved_at = log.seconds
        batch = next(batches)
        random = np.random.default_rng([config.seed, group.rank, log.step, 1])
        losses = trainer.learn(batch, log.step, progress, random).as_floats()
        now = time.monotonic()
        log.step += 1
        log.audio_seconds += group.size * sum(window.frames for window in batch.windows) / FRAMES_PER_SECOND
        log.seconds, clock = log.seconds + now - clock, now
        log.add("train", losses)
        detail = f"step {log.step}, {log.audio_seconds / 60:.0f} min of audio, loss {losses['total']:.3f}"
        report("Training", min(log.progress(config), 1), detail)
    if validation:
        strength = trainer.choose_strength([batch for split in validation.values() for batch in split])
        report("Training", 1, f"step {log.step}, encoder's LoRA at {strength:.0%}")
    save()


def _resume(
    folder: RunFolder, identity: dict[str, Any], trainer: Trainer, group: ProcessGroup
) -> TrainingLog:
    if group.broadcast(folder.adapter.exists() and not folder.checkpoint.exists()):
        raise TrainingError(
            f"{folder.path} holds an adapter but no checkpoint to go on from: choose a new --out"
        )
    saved = group.broadcast(folder.read_checkpoint() if group.is_main else None)
    if saved is None:
        return TrainingLog()
    if changed := [name for name, value in identity.items() if saved["identity"].get(name) != value]:
        raise TrainingError(
            f"{folder.path} holds a run with another {' and '.join(changed)}: choose a new --out"
        )
    trainer.restore(saved)
    return TrainingLog(**saved["tally"])


@dataclass(frozen=True)
class _Batches(Dataset[list[Window]]):
    """A batch depends only on the seed, the process and the step, so a resumed run draws the same ones."""

    source: ExampleSource
    mels: int
    seconds: float
    seed: tuple[int, int]

    def __getitem__(self, step: int) -> list[Window]:
        return draw_batch(self.source, self.mels, self.seconds, np.random.default_rng([*self.seed, step, 0]))


def _training_batches(
    dataset: _Batches, first_step: int, trainer: Trainer, device: torch.device, threads: int | None
) -> Iterator[Targets]:
    """Yields each batch's targets. When a GPU trains, worker processes read and splice the audio."""
    cores = threads or usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    workers = 0 if device.type == "cpu" else max(min(cores - 1, _MAX_LOADER_WORKERS), 0)
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=count(first_step),
        num_workers=workers,
        prefetch_factor=_BATCHES_AHEAD if workers else None,
    )
    most_windows, waiting = _teacher_batch_size(trainer.dimensions, device), []
    for batch in loader:
        waiting.append(batch)
        if sum(map(len, waiting)) >= most_windows:
            yield from trainer.teach(waiting)
            waiting = []


def _teacher_batch_size(dimensions: Dimensions, device: torch.device) -> float:
    """How many windows the teacher decodes together."""
    # The number of cross-attention keys and values for one window. They are float32, or bfloat16 on CUDA.
    values = 2 * dimensions.decoder.layers * dimensions.encoder.positions * dimensions.decoder.width
    if device.type != "cuda":
        return min(_TEACHER_CACHE_BYTES / (4 * values), 8)
    memory = torch.cuda.get_device_properties(device).total_memory
    return min(_TEACHER_CACHE_SHARE * memory / (2 * values), 256)


def _validation_batches(trainer: Trainer, data: Data, seconds: float) -> dict[str, list[Targets]]:
    """The same windows every time, at one chunk and look-ahead, so that their losses can be compared."""
    random, mels = np.random.default_rng(0), trainer.dimensions.mels
    sources = {split: ExampleSource(recordings) for split, recordings in data.validation.items()}
    return {
        split: trainer.teach(
            [draw_batch(source, mels, seconds, random, _VALIDATION_STEP) for _ in range(_VALIDATION_BATCHES)]
        )
        for split, source in sources.items()
    }


def _add_commit_head(
    path: Path, data: Data, device: torch.device, config: TrainingConfig, report: Report
) -> None:
    model = load(config.model, device=str(device), adapter=path, threads=torch.get_num_threads())
    features, survived = collect_guesses(
        model.recogniser,
        ExampleSource(data.speech, data.noise),
        60 * config.calibration_minutes,
        config.seed,
        lambda share: report("Commit head", share, f"{share * config.calibration_minutes:.1f} min of audio"),
    )
    if (mistakes := int((survived == 0).sum())) < MIN_MISTAKES:
        warnings.warn(
            f"the adapter keeps the general commit head: its own needs {MIN_MISTAKES} changed guesses, and"
            f" there were {mistakes}; run again with more --calibration-minutes",
            stacklevel=2,
        )
        return
    adapter = replace(Adapter.read(path), commit_head=fit_head(features, survived, config.seed))
    write_atomically({path: adapter.to_bytes()})


def before_and_after(config: TrainingConfig, adapter: Path, report: Report) -> list[str]:
    """Two lines with the WER and commit latency on `--dev`, or none if it has no transcripts."""
    clips = [clip for source in config.dev for clip in load_corpus(source).clips if clip.text]
    if not clips:
        return []
    clips = clips[:: math.ceil(len(clips) / _MAX_SCORED_CLIPS)]
    lines = []
    for name, weights in (("Before", config.init or "none"), ("After", adapter)):
        model = load(config.model, adapter=weights, device=config.device, threads=config.threads)
        scores = []
        for score in _score(model, clips):
            scores.append(score)
            report(name, len(scores) / len(clips), f"{len(scores)} clips of --dev")
        if words := sum(len(score.reference) for score in scores):
            errors = sum(score.errors for score in scores)
            line = f"{name}: WER {errors / words:.1%} on {words} words of --dev"
            if delays := [delay for score in scores for delay in score.delays("committed", "audio")]:
                p50, p90 = 1000 * np.percentile(delays, [50, 90])
                line += f", commit p50 / p90 {p50:.0f} / {p90:.0f} ms"
            lines.append(line)
    return lines


def _score(model: Model, clips: Sequence[Clip]) -> Iterator[ClipScore]:
    for clip in clips:
        try:
            samples, _ = clip.read(SAMPLE_RATE)
            events = [event.to_dict() for event in model.events(samples, language=clip.language)]
        except (AudioError, SettingsError):  # training has already warned about this clip
            continue
        yield score_clip(clip, Trace(events, len(samples) / SAMPLE_RATE))
