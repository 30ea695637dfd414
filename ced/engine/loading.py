"""From a checkpoint and an adapter to an engine."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ced.engine.devices import choose_device, choose_precision
from ced.engine.eager import EagerEngine
from ced.engine.int8 import Int8Engine
from ced.engine.protocol import Engine
from ced.errors import ModelError, SettingsError
from ced.support.resources import models_dir
from ced.whisper.adapter import Adapter, read_metadata
from ced.whisper.checkpoint import Checkpoint, fingerprint
from ced.whisper.silence import encode_silence

_WIDEST_ON_ONE_THREAD = 512  # up to whisper-base, a step's operations are too small to share
_MAX_DEFAULT_THREADS = 4


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    threads: int | None

    @classmethod
    def choose(cls, device: str | None, precision: str | None, threads: int | None) -> "Hardware":
        if threads is not None and threads < 1:
            raise SettingsError(f"threads must be at least 1, not {threads}")
        chosen = choose_device(device)
        return cls(str(chosen), choose_precision(precision, chosen), threads)


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    commit_head: dict[str, NDArray[np.float32]]  # empty without one
    checkpoint_fingerprint: str
    adapter_path: Path | None


def load_live(checkpoint: Checkpoint, adapter: str | Path | None, hardware: Hardware) -> Loaded:
    """`adapter` is a file, "none", or None for the one shipped for these weights."""
    is_small = checkpoint.dimensions.encoder.width <= _WIDEST_ON_ONE_THREAD
    threads = hardware.threads or (1 if is_small else min(os.cpu_count() or 1, _MAX_DEFAULT_THREADS))
    torch.set_num_threads(threads)
    network = checkpoint.load_network()
    identity = fingerprint(network)
    # Weights that are the same once rounded to bfloat16 are copies of one checkpoint.
    known_as = {identity, fingerprint(network, torch.bfloat16)}
    path = _adapter_path(adapter, known_as)
    if path is None:
        silence, head = encode_silence(network.to(hardware.device)).shortened(), {}
    else:
        changes = Adapter.read(path)
        if not _fits(path, known_as):
            raise ModelError(
                f"adapter {path} was trained for '{changes.checkpoint_name}', not for these weights"
            )
        changes.merge_into(network)
        silence, head = changes.silence, {name: each.numpy() for name, each in changes.commit_head.items()}
    engine: Engine
    if hardware.precision == "int8":
        engine = Int8Engine(network, checkpoint.alignment_heads(), silence, threads)
    else:
        network.to(hardware.device, torch.float16 if hardware.precision == "fp16" else torch.float32)
        engine = EagerEngine(network, checkpoint.alignment_heads(), silence)
    return Loaded(engine, head, identity, path)


def load_stock(checkpoint: Checkpoint, device: str = "cpu") -> Engine:
    """For the offline baseline: the published weights in float32, with no silence memory."""
    return EagerEngine(checkpoint.load_network().to(device), checkpoint.alignment_heads())


def _fits(adapter: Path, known_as: set[str]) -> bool:
    metadata = read_metadata(adapter)
    return any(metadata.get(f"checkpoint_fingerprint{suffix}") in known_as for suffix in ("", "_bf16"))


def _adapter_path(adapter: str | Path | None, known_as: set[str]) -> Path | None:
    if adapter is None:
        shipped = sorted(models_dir().glob("*.safetensors"))
        return next((path for path in shipped if _fits(path, known_as)), None)
    return None if isinstance(adapter, str) and adapter.lower() == "none" else Path(adapter).expanduser()
