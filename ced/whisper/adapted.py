"""A checkpoint made ready to stream: with its adapter merged in, or else with the stock silence memory."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ced.errors import ModelError
from ced.whisper.adapter import Adapter, identifying_bytes, read_metadata
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.network import Network
from ced.whisper.shortening import short_silence
from ced.whisper.silence import Silence
from ced.whisper.weights import fingerprint


@dataclass(frozen=True)
class Adapted:
    network: Network  # in float32
    silence: Silence
    commit_head: dict[str, NDArray[np.float32]]  # empty without one
    checkpoint_fingerprint: str
    adapter_path: Path | None

    def names(self, precision: str) -> dict[str, Any]:
        """What a model says that it is."""
        path = self.adapter_path
        identity = f"{self.checkpoint_fingerprint} {precision}".encode() + (
            identifying_bytes(path) if path else b""
        )
        return {
            "checkpoint_fingerprint": self.checkpoint_fingerprint,
            "fingerprint": hashlib.sha256(identity).hexdigest()[:32],
            "adapter_name": path.stem if path else None,
        }


def adapt(checkpoint: Checkpoint, adapters: list[Path], is_required: bool, device: str) -> Adapted:
    """With the first of `adapters` that was trained for these weights."""
    network = checkpoint.load_network()
    identity = fingerprint(network)
    # Weights that are the same once rounded to bfloat16 are copies of one checkpoint.
    known_as = {identity, fingerprint(network, torch.bfloat16)}
    for path in adapters:
        if fits(path, known_as):
            changes = Adapter.read(path)
            changes.merge_into(network)
            head = {name: tensor.numpy() for name, tensor in changes.commit_head.items()}
            return Adapted(network, changes.silence, head, identity, path)
        if is_required:
            trained_for = Adapter.read(path).checkpoint_name
            raise ModelError(f"adapter {path} was trained for '{trained_for}', not for these weights")
    return Adapted(network, short_silence(network.to(device)), {}, identity, None)


def fits(adapter: Path, known_as: set[str]) -> bool:
    metadata = read_metadata(adapter)
    return any(metadata.get(f"checkpoint_fingerprint{suffix}") in known_as for suffix in ("", "_bf16"))
