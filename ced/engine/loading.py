"""From a checkpoint and an adapter to an engine. With its graphs on disk, int8 does without PyTorch."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ced.engine.devices import Hardware
from ced.engine.fused.bundle import Bundle
from ced.engine.fused.engine import FusedEngine
from ced.engine.fused.runtime import has_exact_products, session_options
from ced.engine.fused.store import stored_bundle
from ced.engine.protocol import Engine
from ced.errors import ModelError
from ced.support.machine import usable_cores
from ced.support.resources import models_dir
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.dimensions import AlignmentHeads
from ced.whisper.hub import pinned_name, weight_files

if TYPE_CHECKING:
    from ced.whisper.adapted import Adapted

_WIDEST_ON_ONE_THREAD = 512  # up to whisper-base, a step's operations are too small to share
_MAX_DEFAULT_THREADS = 4
_HEAD = "commit_head."


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    commit_head: dict[str, NDArray[np.float32]]  # empty without one
    checkpoint_fingerprint: str
    fingerprint: str
    adapter_name: str | None


def load_live(checkpoint: Checkpoint, adapter: str | Path | None, hardware: Hardware) -> Loaded:
    """`adapter` is a file, "none", or None for the one shipped for these weights."""
    heads = checkpoint.alignment_heads()
    if hardware.precision != "int8":
        from ced.engine.eager import EagerEngine
        from ced.engine.pooled import PooledEngine

        adapted = prepare_live(checkpoint, adapter, hardware)
        kind = PooledEngine if hardware.device.startswith("cuda") else EagerEngine
        engine = kind(adapted.network, heads, adapted.silence)
        return Loaded(engine, adapted.commit_head, **adapted.names(hardware.precision))

    def build(full_range: bool) -> Bundle:
        from ced.engine.fused.building import build_bundle

        adapted = prepare_live(checkpoint, adapter, hardware)
        bundle = build_bundle(adapted.network, heads, adapted.silence, full_range)
        bundle.arrays.update({_HEAD + name: array for name, array in adapted.commit_head.items()})
        bundle.facts["names"] = adapted.names(hardware.precision)
        return bundle

    adapters = (adapter is None, [(path.stem, _digest(path)) for path in _adapter_paths(checkpoint, adapter)])
    fused = load_fused(checkpoint, heads, hardware, adapters, build)
    arrays = fused.bundle.arrays
    head = {name.removeprefix(_HEAD): arrays[name] for name in arrays if name.startswith(_HEAD)}
    return Loaded(fused, head, **fused.bundle.facts["names"])


def prepare_live(checkpoint: Checkpoint, adapter: str | Path | None, hardware: Hardware) -> "Adapted":
    """The network in PyTorch, on its device."""
    import torch

    from ced.whisper.adapted import adapt

    if hardware.precision != "int8":
        torch.set_num_threads(_threads(checkpoint, hardware))
    adapted = adapt(checkpoint, _adapter_paths(checkpoint, adapter), adapter is not None, hardware.device)
    if adapter is None and not adapted.adapter_path and (name := pinned_name(checkpoint.folder)):
        raise ModelError(
            f"the weights of {name} are not those that its adapter was trained for: delete"
            f" {checkpoint.folder.parents[1]} to download them again, or give the adapter as 'none'"
        )
    adapted.network.to(hardware.device, torch.float16 if hardware.precision == "fp16" else torch.float32)
    return adapted


def load_stock(checkpoint: Checkpoint, hardware: Hardware) -> Engine:
    """For the offline baseline: the published weights, with no silence memory."""
    heads = checkpoint.alignment_heads()

    def build(full_range: bool) -> Bundle:
        from ced.engine.fused.building import build_bundle

        return build_bundle(checkpoint.load_network(), heads, None, full_range)

    if hardware.offline_precision == "int8":
        return load_fused(checkpoint, heads, hardware, "stock", build)

    import torch

    from ced.engine.eager import EagerEngine

    torch.set_num_threads(_threads(checkpoint, hardware))
    return EagerEngine(checkpoint.load_network().to(hardware.device), heads)


def load_fused(
    checkpoint: Checkpoint,
    heads: AlignmentHeads,
    hardware: Hardware,
    changes: object,
    build: Callable[[bool], Bundle],
) -> FusedEngine:
    """`changes` stands for all that `build` adds to the checkpoint. It is told whether to use full range."""
    files = [path.resolve() for path in weight_files(checkpoint.folder)]
    weights = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    full_range = has_exact_products()
    source = (weights, checkpoint.dimensions, heads, changes, full_range)
    bundle = stored_bundle(source, lambda: build(full_range))
    return FusedEngine(checkpoint.dimensions, bundle, session_options(_threads(checkpoint, hardware)))


def _threads(checkpoint: Checkpoint, hardware: Hardware) -> int:
    is_small = checkpoint.dimensions.encoder.width <= _WIDEST_ON_ONE_THREAD
    return hardware.threads or (1 if is_small else min(usable_cores(), _MAX_DEFAULT_THREADS))


def _adapter_paths(checkpoint: Checkpoint, adapter: str | Path | None) -> list[Path]:
    if adapter is None:
        return sorted(models_dir().glob(f"{pinned_name(checkpoint.folder) or '*'}.safetensors"))
    return [] if isinstance(adapter, str) and adapter.lower() == "none" else [Path(adapter).expanduser()]


def _digest(adapter: Path) -> str | None:
    """None for a file that cannot be read, whose fault is then named as the bundle is built."""
    try:
        return hashlib.sha256(adapter.read_bytes()).hexdigest() if adapter.is_file() else None
    except OSError:
        return None
