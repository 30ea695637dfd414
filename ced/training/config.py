"""What a training run is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from ced.errors import CedError


class TrainingError(CedError):
    """A run that cannot start or go on."""


@dataclass(frozen=True)
class TrainingConfig:
    data: tuple[str, ...]
    out: Path
    model: str = "base"
    dev: tuple[str, ...] = ()
    noise: tuple[str, ...] = ()
    minutes: float = 60.0
    steps: int | None = None  # replaces `minutes`, so that the run does not depend on the machine's speed
    batch_seconds: float | None = None  # the audio in each process's batch
    rank: int = 32
    learning_rate: float = 5e-4
    seed: int = 0
    save_minutes: float = 5.0
    calibration_minutes: float = 20.0  # the audio on which the commit head is fitted
    device: str | None = None
    threads: int | None = None
    init: Path | None = None  # an adapter to start from
    audio_cache: Path | None = None  # a folder for decoded audio
