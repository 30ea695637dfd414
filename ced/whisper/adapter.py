"""Reading, writing and applying adapters, which hold LoRA weights, a silence memory and a commit head."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from ced.errors import ModelError
from ced.whisper.shortening import short_silence
from ced.whisper.silence import Memory, Silence
from ced.whisper.weights import Floats, Weights, fits

FORMAT = "ced-adapter"
FORMAT_VERSION = 1
_HEAD = "commit_head/"
_OPTIONAL_METADATA = ("checksum", "checkpoint_fingerprint_bf16")


@dataclass(frozen=True)
class Adapter:
    checkpoint_name: str
    checkpoint_fingerprint: str
    lora: dict[str, tuple[Floats, Floats]]  # linear layer -> (up [out, rank], down [rank, in])
    silence: Silence
    commit_head: dict[str, Floats] = field(default_factory=dict)
    checkpoint_fingerprint_bf16: str | None = None

    def merged_into(self, stock: Weights) -> Weights:
        arrays = dict(stock.arrays)
        for name, (up, down) in self.lora.items():
            # Multiplying in float64 makes the result the same on machines that sum in different orders.
            change = up.astype(np.float64) @ down.astype(np.float64)
            arrays[f"{name}.weight"] = arrays[f"{name}.weight"] + change.astype(np.float32)
        return Weights(stock.dimensions, arrays)

    def to_bytes(self) -> bytes:
        tensors = {f"low_rank/{name}/up": up for name, (up, _) in self.lora.items()}
        tensors |= {f"low_rank/{name}/down": down for name, (_, down) in self.lora.items()}
        tensors["silence/encoder"] = self.silence.encoder.keys_values
        tensors["silence/decoder"] = self.silence.decoder.keys_values
        tensors = {name: tensor.astype(np.float16) for name, tensor in tensors.items()}
        tensors |= {_HEAD + name: tensor for name, tensor in self.commit_head.items()}
        metadata = {
            "format": FORMAT,
            "format_version": str(FORMAT_VERSION),
            "checkpoint_name": self.checkpoint_name,
            "checkpoint_fingerprint": self.checkpoint_fingerprint,
            "encoder_stride": str(self.silence.encoder.stride),
            "decoder_stride": str(self.silence.decoder.stride),
        }
        if self.checkpoint_fingerprint_bf16:
            metadata["checkpoint_fingerprint_bf16"] = self.checkpoint_fingerprint_bf16
        tensors = {name: tensor.copy(order="C") for name, tensor in tensors.items()}
        return save(tensors, metadata | {"checksum": _checksum(tensors, metadata)})

    @classmethod
    def read(cls, path: Path) -> "Adapter":
        metadata = read_metadata(path)
        stored = load_file(path)
        if "checksum" in metadata and metadata["checksum"] != _checksum(stored, metadata):
            raise ModelError(f"adapter {path} is damaged: its checksum does not match, so copy it again")
        tensors = {name: tensor.astype(np.float32) for name, tensor in stored.items()}
        layers = {name.split("/")[1] for name in tensors if name.startswith("low_rank/")}
        head = {name.removeprefix(_HEAD): tensors[name] for name in tensors if name.startswith(_HEAD)}
        try:
            return cls(
                metadata["checkpoint_name"],
                metadata["checkpoint_fingerprint"],
                {name: (tensors[f"low_rank/{name}/up"], tensors[f"low_rank/{name}/down"]) for name in layers},
                Silence(
                    Memory(tensors["silence/encoder"], int(metadata["encoder_stride"])),
                    Memory(tensors["silence/decoder"], int(metadata["decoder_stride"])),
                ),
                head,
                metadata.get("checkpoint_fingerprint_bf16"),
            )
        except KeyError as error:
            raise ModelError(f"adapter {path} is damaged: it lacks {error}") from error


def read_metadata(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise ModelError(f"no adapter file at {path}: give a .safetensors file from `ced train`, or 'none'")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise ModelError(f"cannot read adapter {path}: {error}") from error
    if metadata.get("format") != FORMAT:
        raise ModelError(f"{path} is not a ced adapter")
    if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
        raise ModelError(f"adapter {path} has format version {version}, not {FORMAT_VERSION}: upgrade ced")
    return metadata


def _identifying_bytes(path: Path) -> bytes:
    """Returns the file without its optional metadata, so that adding those fields changes no fingerprint."""
    # A safetensors file is the header's length in 8 bytes, a JSON header padded to 8 bytes, and the data.
    content = path.read_bytes()
    data_start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:data_start])
    for key in _OPTIONAL_METADATA:
        header["__metadata__"].pop(key, None)
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + content[data_start:]


def _checksum(tensors: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> str:
    digest = hashlib.sha256(f"{metadata.get('encoder_stride')} {metadata.get('decoder_stride')}".encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f" {name} {list(tensor.shape)} ".encode())
        digest.update(tensor.tobytes())
    return f"sha256:{digest.hexdigest()}"


@dataclass(frozen=True)
class Adapted:
    """A checkpoint that is ready to stream: it has a silence memory, and any adapter is merged in."""

    weights: Weights
    silence: Silence
    commit_head: dict[str, Floats]  # empty if the adapter has none
    checkpoint_fingerprint: str
    adapter_path: Path | None

    def names(self, precision: str) -> dict[str, Any]:
        """Returns the fingerprints and the adapter's name, which identify the loaded model."""
        path = self.adapter_path
        adapter_bytes = _identifying_bytes(path) if path else b""
        identity = f"{self.checkpoint_fingerprint} {precision}".encode() + adapter_bytes
        return {
            "checkpoint_fingerprint": self.checkpoint_fingerprint,
            "fingerprint": hashlib.sha256(identity).hexdigest()[:32],
            "adapter_name": path.stem if path else None,
        }


def adapt(stock: Weights, adapters: list[Path], is_required: bool) -> Adapted:
    """Merges in the first of `adapters` that was trained for these weights.

    If none fits and `is_required` is false, the weights stay as they are, and a silence memory is computed
    for them.
    """
    fingerprints = stock.fingerprints()
    for path in adapters:
        if fits(read_metadata(path), fingerprints):
            adapter = Adapter.read(path)
            merged = adapter.merged_into(stock)
            return Adapted(merged, adapter.silence, adapter.commit_head, fingerprints[0], path)
        if is_required:
            trained_for = Adapter.read(path).checkpoint_name
            raise ModelError(f"adapter {path} was trained for '{trained_for}', not for these weights")
    return Adapted(stock, short_silence(stock), {}, fingerprints[0], None)
