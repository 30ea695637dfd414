"""The training loop: budget, batches, validation, checkpoints and resuming."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from ced.audio.units import FRAMES_PER_SECOND
from ced.training.batches import training_batches, validation_batches
from ced.training.config import TrainingConfig, TrainingError
from ced.training.data import Data
from ced.training.distillation.teacher import Targets
from ced.training.distillation.trainer import Trainer
from ced.training.run_folder import RunFolder
from ced.training.team import Team

Report = Callable[[str, float, str], None]  # phase, share done, detail

_STRENGTHS = (1.0, 0.85, 0.7, 0.55)


@dataclass
class Tally:
    step: int = 0
    seconds: float = 0.0
    audio_seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)

    def progress(self, config: TrainingConfig) -> float:
        return self.step / config.steps if config.steps else self.seconds / (60 * config.minutes)

    def log(self, split: str, losses: dict[str, float]) -> None:
        where = {
            "split": split,
            "step": self.step,
            "seconds": self.seconds,
            "audio_seconds": self.audio_seconds,
        }
        self.history.append(where | losses)


def distil_adapter(config: TrainingConfig, trainer: Trainer, data: Data, team: Team, report: Report) -> None:
    """Train until the budget is spent, going on from the run folder's checkpoint if there is one."""
    folder = RunFolder(config.out)
    identity = {"checkpoint": trainer.fingerprint, "rank": config.rank, "seed": config.seed}
    if config.init:
        identity["--init"] = hashlib.sha256(config.init.read_bytes()).hexdigest()
    if team.leaders(folder.adapter.exists() and not folder.checkpoint.exists()):
        raise TrainingError(
            f"{folder.path} holds an adapter but no checkpoint to go on from: choose a new --out"
        )
    tally = _resume(team.leaders(folder.read_checkpoint() if team.leads else None), identity, trainer, folder)
    if team.leaders(tally.progress(config) >= 1 and folder.adapter.exists()):
        return
    validation = validation_batches(config, trainer, data, team) if team.leads else {}

    def save() -> None:
        if team.leads:
            for split, batches in validation.items():
                tally.log(split, trainer.validate(batches))
            adapter = trainer.student.adapter(config.model, trainer.fingerprint)
            adapter = replace(adapter, checkpoint_fingerprint_bf16=trainer.fingerprint_bf16)
            folder.save(adapter, {"identity": identity, "tally": asdict(tally), **trainer.state()})

    if not tally.step:
        save()
    saved_at, clock = tally.seconds, time.monotonic()
    batches = training_batches(config, trainer, data, team, tally.step)
    while (progress := team.leaders(tally.progress(config))) < 1:
        if tally.seconds - saved_at >= 60 * config.save_minutes:
            save()
            saved_at = tally.seconds
        taught = next(batches)
        random = np.random.default_rng([config.seed, team.rank, tally.step, 1])
        losses = trainer.learn(taught, tally.step, progress, random).as_floats()
        tally.step += 1
        tally.audio_seconds += team.size * sum(window.frames for window in taught.windows) / FRAMES_PER_SECOND
        tally.seconds -= clock - (clock := time.monotonic())
        tally.log("train", losses)
        detail = f"step {tally.step}, {tally.audio_seconds / 60:.0f} min of audio, loss {losses['total']:.3f}"
        report("Training", min(tally.progress(config), 1), detail)
    if validation:
        strength = _choose_strength(trainer, [batch for split in validation.values() for batch in split])
        report("Training", 1, f"step {tally.step}, encoder's changes at {strength:.0%}")
    save()


def _choose_strength(trainer: Trainer, batches: list[Targets]) -> float:
    """Noisy steps leave noise in the weights, so part of the encoder's change may do better than all."""
    best, lowest = 1.0, np.inf
    for strength in _STRENGTHS:
        trainer.student.set_strength(strength)
        if (loss := trainer.validate(batches)["total"]) >= lowest:
            break
        best, lowest = strength, loss
    trainer.student.set_strength(best)
    return best


def _resume(
    saved: dict[str, Any] | None, identity: dict[str, Any], trainer: Trainer, folder: RunFolder
) -> Tally:
    if saved is None:
        return Tally()
    if changed := [name for name, value in identity.items() if saved["identity"].get(name) != value]:
        raise TrainingError(
            f"{folder.path} holds a run with another {' and '.join(changed)}: choose a new --out"
        )
    trainer.restore(saved)
    return Tally(**saved["tally"])
