"""From a checkpoint and an adapter to the weights that streams run on."""

from dataclasses import dataclass
from pathlib import Path

import torch

from ced.decoding.commit.head import CommitHead, MarginRule
from ced.decoding.recogniser import Recogniser
from ced.engine.int8 import quantise
from ced.errors import ModelError
from ced.support.resources import models_dir
from ced.text.tokenizer import Tokenizer
from ced.whisper.adapter import Adapter, read_metadata
from ced.whisper.checkpoint import Checkpoint, fingerprint
from ced.whisper.silence import encode_silence


@dataclass(frozen=True)
class Loaded:
    recogniser: Recogniser
    checkpoint_fingerprint: str
    adapter_path: Path | None


def load_recogniser(
    checkpoint: Checkpoint, adapter: str | Path | None, device: torch.device, precision: str, threads: int
) -> Loaded:
    tokenizer = Tokenizer(checkpoint)
    network = checkpoint.load_network()
    identity = fingerprint(network)
    # Weights that are the same once rounded to bfloat16 are copies of one checkpoint.
    known_as = {identity, fingerprint(network, torch.bfloat16)}
    path = _adapter_path(adapter, known_as)
    if path is None:
        silence, head = encode_silence(network.to(device)).shortened(), {}
    else:
        changes = Adapter.read(path)
        if not _fits(path, known_as):
            raise ModelError(
                f"adapter {path} was trained for '{changes.checkpoint_name}', not for these weights"
            )
        changes.merge_into(network)
        silence, head = changes.silence, changes.commit_head
    if precision == "int8":
        quantise(network, threads)
    else:
        network.to(device, torch.float16 if precision == "fp16" else torch.float32)
    policy = CommitHead(head) if head else MarginRule()
    silence = silence.to(device, network.dtype)
    return Loaded(
        Recogniser(network, silence, tokenizer, checkpoint.alignment_heads(), policy), identity, path
    )


def _fits(adapter: Path, known_as: set[str]) -> bool:
    metadata = read_metadata(adapter)
    return any(metadata.get(f"checkpoint_fingerprint{suffix}") in known_as for suffix in ("", "_bf16"))


def _adapter_path(adapter: str | Path | None, known_as: set[str]) -> Path | None:
    if adapter is None:
        shipped = sorted(models_dir().glob("*.safetensors"))
        return next((path for path in shipped if _fits(path, known_as)), None)
    return None if isinstance(adapter, str) and adapter.lower() == "none" else Path(adapter).expanduser()
