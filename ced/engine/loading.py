"""Building an engine from a checkpoint and an adapter. The int8 engine does not need PyTorch."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ced.engine.devices import Hardware
from ced.engine.native.engine import Caller, NativeEngine
from ced.engine.native.packing import Packed, pack
from ced.engine.native.store import stored
from ced.engine.protocol import Engine
from ced.errors import ModelError
from ced.support.environment import models_dir, usable_cores
from ced.whisper.adapter import Adapted, adapt
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.dimensions import Dimensions
from ced.whisper.hub import pinned_name, weight_files
from ced.whisper.shortlist import Shortlist
from ced.whisper.weights import Floats, Weights

if TYPE_CHECKING:
    from ced.whisper.network import Network

_WIDEST_ON_ONE_THREAD = 512  # up to the width of whisper-base, a step is too small to gain from more threads
_MAX_DEFAULT_THREADS = 4
_MAX_WINDOW_THREADS = 16
_HEAD = "commit_head."


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    commit_head: dict[str, Floats]  # empty if the adapter has none
    checkpoint_fingerprint: str
    fingerprint: str
    adapter_name: str | None


def load_live(checkpoint: Checkpoint, adapter: str | Path | None, hardware: Hardware) -> Loaded:
    """Loads the engine for streaming. `adapter` is a file, "none", or None for the shipped one that fits."""
    if hardware.precision != "int8":
        from ced.engine.eager import EagerEngine
        from ced.engine.pooled import PooledEngine

        adapted = load_adapted(checkpoint, checkpoint.load_weights(), adapter)
        engine_class = PooledEngine if hardware.device.startswith("cuda") else EagerEngine
        network = on_device(adapted.weights, hardware)
        engine = engine_class(network, checkpoint.alignment_heads(), adapted.silence)
        return Loaded(engine, adapted.commit_head, **adapted.names(hardware.precision))

    def pack_live(stock: Weights) -> Packed:
        adapted = load_adapted(checkpoint, stock, adapter)
        packed = pack(adapted.weights, adapted.silence, Shortlist.shipped(stock))
        packed.arrays.update({_HEAD + name: array for name, array in adapted.commit_head.items()})
        packed.facts["names"] = adapted.names(hardware.precision)
        return packed

    adapters = (adapter is None, [(path.stem, _digest(path)) for path in _adapter_paths(checkpoint, adapter)])
    native = _load_native(checkpoint, hardware, adapters, pack_live)
    arrays = native.packed.arrays
    head = {name.removeprefix(_HEAD): arrays[name] for name in arrays if name.startswith(_HEAD)}
    return Loaded(native, head, **native.packed.facts["names"])


def on_all_cores(engine: Engine, hardware: Hardware) -> Engine:
    """Returns an engine on the same weights that uses all cores, unless the user set `threads`.

    It is for whole windows, whose steps are large enough to gain from more threads.
    """
    if hardware.threads or not isinstance(engine, NativeEngine):
        return engine
    caller = Caller(min(usable_cores(), _MAX_WINDOW_THREADS), engine.caller.library)
    return NativeEngine(engine.dimensions, engine.heads, engine.packed, caller)


def load_stock(checkpoint: Checkpoint, hardware: Hardware) -> Engine:
    """Loads stock Whisper for the offline baseline. In PyTorch it is always float32."""
    if hardware.precision == "int8":
        return _load_native(
            checkpoint, hardware, "stock", lambda stock: pack(stock, None, Shortlist.shipped(stock))
        )

    from ced.engine.eager import EagerEngine

    network = on_device(checkpoint.load_weights(), replace(hardware, precision="fp32"))
    return EagerEngine(network, checkpoint.alignment_heads())


def load_adapted(checkpoint: Checkpoint, stock: Weights, adapter: str | Path | None) -> Adapted:
    """Applies `adapter`. Weights of a pinned revision that do not fit their shipped adapter are refused."""
    adapted = adapt(stock, _adapter_paths(checkpoint, adapter), is_required=adapter is not None)
    if adapter is None and not adapted.adapter_path and (name := pinned_name(checkpoint.folder)):
        raise ModelError(
            f"the weights of {name} are not those that its adapter was trained for: delete"
            f" {checkpoint.folder.parents[1]} to download them again, or give the adapter as 'none'"
        )
    return adapted


def _load_native(
    checkpoint: Checkpoint, hardware: Hardware, variant: object, pack_weights: Callable[[Weights], Packed]
) -> NativeEngine:
    """Loads packed weights from the disk cache, and calls `pack_weights` only if they are not there.

    `variant` is part of the cache's key, so it must identify whatever `pack_weights` adds to the checkpoint.
    """
    # Helper threads spin while they wait, so more threads than cores would only slow the others down.
    caller = Caller(min(_threads(checkpoint.dimensions, hardware), usable_cores()))
    files = [path.resolve() for path in weight_files(checkpoint.folder)]
    weights = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    shortlists = [_digest(path) for path in Shortlist.shipped_files()]
    source = (weights, checkpoint.dimensions, variant, shortlists)
    packed = stored(source, lambda: pack_weights(checkpoint.load_weights()))
    return NativeEngine(checkpoint.dimensions, checkpoint.alignment_heads(), packed, caller)


def on_device(weights: Weights, hardware: Hardware) -> "Network":
    """Returns the PyTorch network on the chosen device, and sets PyTorch's number of threads."""
    import torch

    torch.set_num_threads(_threads(weights.dimensions, hardware))
    return weights.network().to(
        hardware.device, torch.float16 if hardware.precision == "fp16" else torch.float32
    )


def _threads(dimensions: Dimensions, hardware: Hardware) -> int:
    is_small = dimensions.encoder.width <= _WIDEST_ON_ONE_THREAD
    return hardware.threads or (1 if is_small else min(usable_cores(), _MAX_DEFAULT_THREADS))


def _adapter_paths(checkpoint: Checkpoint, adapter: str | Path | None) -> list[Path]:
    if adapter is None:
        return sorted(models_dir().glob(f"{pinned_name(checkpoint.folder) or '*'}.safetensors"))
    return [] if isinstance(adapter, str) and adapter.lower() == "none" else [Path(adapter).expanduser()]


def _digest(adapter: Path) -> str | None:
    """Returns None for an unreadable file. Its error is reported later, when the weights are packed."""
    try:
        return hashlib.sha256(adapter.read_bytes()).hexdigest() if adapter.is_file() else None
    except OSError:
        return None
