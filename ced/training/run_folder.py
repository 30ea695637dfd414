"""What a run keeps on disk. Files are replaced atomically, so a kill loses only the work since a save."""

import io
import json
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from ced.support.storage import write_atomically
from ced.training.config import TrainingConfig, TrainingError
from ced.whisper.adapter import Adapter

FORMAT_VERSION = 1

_PANELS = {
    "states": "Encoder states (mean squared error)",
    "hidden": "Decoder states (root mean squared error)",
    "text": "Tokens (KL divergence)",
    "edge": "Tokens at a chunk's edge (KL divergence)",
}


@dataclass
class TrainingLog:
    """How far a run has come, and its losses. A checkpoint holds it under the key "tally"."""

    step: int = 0
    seconds: float = 0.0
    audio_seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)

    def progress(self, config: TrainingConfig) -> float:
        """The share of the budget that is spent."""
        return self.step / config.steps if config.steps else self.seconds / (60 * config.minutes)

    def add(self, split: str, losses: dict[str, float]) -> None:
        when = {"step": self.step, "seconds": self.seconds, "audio_seconds": self.audio_seconds}
        self.history.append({"split": split, **when, **losses})


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def adapter(self) -> Path:
        return self.path / "adapter.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    def read_checkpoint(self) -> dict[str, Any] | None:
        if not self.checkpoint.exists():
            return None
        try:
            state = torch.load(self.checkpoint, "cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
            raise TrainingError(f"{self.checkpoint} is not a readable training checkpoint") from error
        if (version := state.get("format_version")) != FORMAT_VERSION:
            raise TrainingError(f"{self.checkpoint} has format version {version}, not {FORMAT_VERSION}")
        return state

    def save(self, adapter: Adapter, state: dict[str, Any]) -> None:
        checkpoint = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, **state}, checkpoint)
        history = state["tally"]["history"]
        # The adapter is replaced first, so that a finished checkpoint never sits beside an older adapter.
        write_atomically(
            {
                self.adapter: adapter.to_bytes(),
                self.checkpoint: checkpoint.getvalue(),
                self.path / "losses.jsonl": "".join(json.dumps(row) + "\n" for row in history).encode(),
                self.path / "losses.png": _plot_losses(history),
            }
        )


def _plot_losses(history: list[dict[str, Any]]) -> bytes:
    figure = Figure(figsize=(16, 3.6))
    # Fixed margins take half the time of a constrained layout, and this runs at every save.
    figure.subplots_adjust(left=0.045, right=0.99, bottom=0.14, top=0.91, wspace=0.22)
    for axes, (loss, title) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        for split in dict.fromkeys(row["split"] for row in history):
            rows = [row for row in history if row["split"] == split]
            # The history of a run that an earlier release began lacks some of the losses.
            points = np.array([(row["audio_seconds"] / 3600, row.get(loss, np.nan)) for row in rows])
            if split == "train":  # single steps are noisy, so they are averaged into at most 50 points
                points = np.array([part.mean(0) for part in np.array_split(points, min(len(points), 50))])
            axes.plot(*points.T, marker="" if split == "train" else "o", markersize=3, label=split)
        axes.set(title=title, xlabel="Hours of audio", ylim=(0, None))
        axes.grid(alpha=0.3)
        if history:
            axes.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
