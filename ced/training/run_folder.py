"""What a run keeps on disk. Every file is replaced atomically, so a kill loses minutes at most."""

import io
import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ced.support.storage import write_atomically
from ced.training.config import TrainingError
from ced.training.curves import draw_curves
from ced.whisper.adapter import Adapter

FORMAT_VERSION = 1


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
        # The adapter is first, so that a checkpoint that says "finished" never stands beside an older one.
        write_atomically(
            {
                self.adapter: adapter.to_bytes(),
                self.checkpoint: checkpoint.getvalue(),
                self.path / "losses.jsonl": "".join(json.dumps(row) + "\n" for row in history).encode(),
                self.path / "losses.png": draw_curves(history),
            }
        )
