"""Reading weights in the Hugging Face layout, under the names that `network.py` gives them."""

import hashlib
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from ced.errors import ModelError
from ced.support.environment import require_torch
from ced.whisper.dimensions import Dimensions
from ced.whisper.hub import weight_files

if TYPE_CHECKING:
    from ced.whisper.network import Network

Floats = NDArray[np.float32]
_FINGERPRINT_VALUES = 4096  # about this many values of a large tensor are hashed
_FLOAT_TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}


@dataclass(frozen=True)
class Weights:
    dimensions: Dimensions
    arrays: dict[str, Floats]

    def layer(self, name: str) -> tuple[Floats, Floats]:
        return self.arrays[f"{name}.weight"], self.arrays[f"{name}.bias"]

    def fingerprint(self, as_bfloat16: bool = False) -> str:
        """Returns a hash that identifies the weights, whether they were stored in float32 or float16."""
        digest = hashlib.sha256()
        for name, array in sorted(self.arrays.items()):
            sample = array.ravel()[:: array.size // _FINGERPRINT_VALUES | 1]  # the step is odd, so never 0
            sample = _round_to_bfloat16(sample) if as_bfloat16 else sample
            digest.update(name.encode() + sample.astype(np.float16).tobytes())
        return digest.hexdigest()[:32]

    def fingerprints(self) -> tuple[str, str]:
        """Returns the fingerprint, and the one that a copy of these weights in bfloat16 would have."""
        return self.fingerprint(), self.fingerprint(as_bfloat16=True)

    def network(self) -> "Network":
        """Returns a frozen PyTorch network on the CPU, which shares its memory with these arrays."""
        import torch

        from ced.whisper.network import Network

        with torch.device("meta"):
            network = Network(self.dimensions)
        network.load_state_dict(
            {name: torch.from_numpy(array) for name, array in self.arrays.items()}, assign=True
        )
        return network.requires_grad_(False).eval()


def fits(metadata: Mapping[str, str], fingerprints: tuple[str, str]) -> bool:
    """Whether a file with this metadata was made for the weights that have these `fingerprints`."""
    return any(metadata.get(f"checkpoint_fingerprint{suffix}") in fingerprints for suffix in ("", "_bf16"))


def read_weights(folder: Path, dimensions: Dimensions) -> Weights:
    try:
        stored: dict[str, Floats] = {}
        for file in weight_files(folder):
            for name, array in (_read_pickle if file.suffix == ".bin" else _read_safetensors)(file).items():
                stored[name.removeprefix("model.")] = array
        return Weights(dimensions, dict(_rename(stored, dimensions)))
    except (SafetensorError, pickle.UnpicklingError, OSError, EOFError, KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelError(f"the weights in {folder} are damaged or incomplete: {cause}") from error


def _read_safetensors(file: Path) -> dict[str, Floats]:
    """Reads raw bytes, because NumPy has no bfloat16. A bfloat16 is the upper half of a float32."""
    arrays, tensors = {}, deserialize(file.read_bytes())
    while tensors:  # popping frees each tensor's bytes once it is converted
        name, tensor = tensors.pop()
        if tensor["dtype"] == "BF16":
            values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif tensor["dtype"] in _FLOAT_TYPES:
            values = np.frombuffer(tensor["data"], _FLOAT_TYPES[tensor["dtype"]])
        else:  # an integer tensor, such as a trainer's step counter
            continue
        arrays[name] = values.astype(np.float32, copy=False).reshape(tensor["shape"])
    return arrays


def _round_to_bfloat16(values: Floats) -> Floats:
    """Rounds to the nearest value, with ties to even."""
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view(np.float32)


def _read_pickle(file: Path) -> dict[str, Floats]:
    require_torch(f"reading {file.name}, which is not in safetensors,")
    import torch

    return {
        name: tensor.float().numpy() for name, tensor in torch.load(file, "cpu", weights_only=True).items()
    }


def _rename(stored: dict[str, Floats], dimensions: Dimensions) -> Iterator[tuple[str, Floats]]:
    """Yields the `stored` tensors under the names in `network.py`, and checks their shapes."""

    def take(name: str, *shape: int) -> Floats:
        if name not in stored:
            raise RuntimeError(f"they have no {name} in float32, float16 or bfloat16")
        if stored[name].shape != shape:
            raise RuntimeError(f"{name} has the shape {stored[name].shape}, and config.json implies {shape}")
        return stored.pop(name)

    def module(ours: str, shape: tuple[int, ...], *theirs: str) -> Iterator[tuple[str, Floats]]:
        """Concatenates Hugging Face modules into one of ours. A key projection has no bias, so gets zeros."""
        weights = [take(f"{name}.weight", *shape) for name in theirs]
        biases = [
            np.zeros(shape[0], np.float32) if name.endswith("k_proj") else take(f"{name}.bias", shape[0])
            for name in theirs
        ]
        yield f"{ours}.weight", weights[0] if len(weights) == 1 else np.concatenate(weights)
        yield f"{ours}.bias", np.concatenate(biases)

    width = dimensions.encoder.width
    norm, square = (width,), (width, width)
    for side, stack in (("encoder", dimensions.encoder), ("decoder", dimensions.decoder)):
        yield f"{side}.positions", take(f"{side}.embed_positions.weight", stack.positions, width)
        yield from module(f"{side}.norm", norm, f"{side}.layer_norm")
        for layer in range(stack.layers):
            ours, theirs = f"{side}.blocks.{layer}", f"{side}.layers.{layer}"
            fused = (f"{theirs}.self_attn.{part}_proj" for part in "qkv")
            yield from module(f"{ours}.attention.query_key_value", square, *fused)
            yield from module(f"{ours}.attention.norm", norm, f"{theirs}.self_attn_layer_norm")
            yield from module(f"{ours}.attention.out", square, f"{theirs}.self_attn.out_proj")
            yield from module(f"{ours}.feed_forward.norm", norm, f"{theirs}.final_layer_norm")
            yield from module(f"{ours}.feed_forward.up", (stack.hidden, width), f"{theirs}.fc1")
            yield from module(f"{ours}.feed_forward.down", (width, stack.hidden), f"{theirs}.fc2")
            if side == "decoder":
                yield from module(f"{ours}.cross_attention.norm", norm, f"{theirs}.encoder_attn_layer_norm")
                yield from module(f"{ours}.cross_attention.query", square, f"{theirs}.encoder_attn.q_proj")
                yield from module(f"{ours}.cross_attention.out", square, f"{theirs}.encoder_attn.out_proj")
    yield from module("encoder.conv1", (width, dimensions.mels, 3), "encoder.conv1")
    yield from module("encoder.conv2", (width, width, 3), "encoder.conv2")
    layers = range(dimensions.decoder.layers)
    audio = (f"decoder.layers.{layer}.encoder_attn.{part}_proj" for layer in layers for part in "kv")
    yield from module("decoder.audio_key_value", square, *audio)
    tokens = take("decoder.embed_tokens.weight", dimensions.vocabulary, width)
    is_tied = "proj_out.weight" not in stored  # the output layer usually shares the token embeddings
    yield "decoder.tokens", tokens
    yield "decoder.logits.weight", tokens if is_tied else take("proj_out.weight", *tokens.shape)
