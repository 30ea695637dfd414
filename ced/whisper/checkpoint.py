"""Reading a Whisper checkpoint in the Hugging Face layout into this project's modules."""

import hashlib
import json
import pickle
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ced.audio.units import WINDOW_FRAMES
from ced.errors import ModelError
from ced.whisper.dimensions import AlignmentHeads, Dimensions, TransformerConfig
from ced.whisper.hub import find_checkpoint, weight_files
from ced.whisper.network import Network

_FINGERPRINT_VALUES = 4096  # of each tensor


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    dimensions: Dimensions
    generation: dict[str, Any]  # config.json, overridden by generation_config.json

    @classmethod
    def open(cls, name: str | Path) -> "Checkpoint":
        folder = find_checkpoint(name)
        config = read_json(folder / "config.json")
        if config.get("model_type") != "whisper":
            raise ModelError(f"'{name}' is not a Whisper checkpoint in the Hugging Face layout")
        if not weight_files(folder):
            raise ModelError(f"'{name}' has no model.safetensors or pytorch_model.bin, or lacks a shard")
        try:
            encoder = _stack(config, "encoder", config["max_source_positions"])
            decoder = _stack(config, "decoder", config["max_target_positions"])
            dimensions = Dimensions(config["num_mel_bins"], config["vocab_size"], encoder, decoder)
        except KeyError as error:
            raise ModelError(f"config.json of '{name}' lacks {error}") from error
        if encoder.positions != WINDOW_FRAMES:
            raise ModelError(f"'{name}' has {encoder.positions} audio positions, not {WINDOW_FRAMES}")
        generation = folder / "generation_config.json"
        return cls(folder, dimensions, config | (read_json(generation) if generation.exists() else {}))

    def load_network(self) -> Network:
        """The stock weights, frozen, in float32 on the CPU."""
        with torch.device("meta"):
            network = Network(self.dimensions)
        try:
            stored: dict[str, Tensor] = {}
            for file in weight_files(self.folder):
                is_pickle = file.suffix == ".bin"
                stored |= torch.load(file, "cpu", weights_only=True) if is_pickle else load_file(file)
            stored = {name.removeprefix("model."): tensor.float() for name, tensor in stored.items()}
            network.load_state_dict(dict(_rename(stored, self.dimensions)), assign=True)
        except (SafetensorError, pickle.UnpicklingError, OSError, EOFError, KeyError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise ModelError(f"the weights in {self.folder} are damaged or incomplete: {cause}") from error
        return network.requires_grad_(False).eval()

    def alignment_heads(self) -> AlignmentHeads:
        stack = self.dimensions.decoder
        heads: AlignmentHeads = {}
        # Distilled checkpoints often keep their teacher's list, which names layers that they lack.
        listed = self.generation.get("alignment_heads") or []
        if listed and all(layer < stack.layers and head < stack.heads for layer, head in listed):
            for layer, head in listed:
                heads.setdefault(layer, []).append(head)
            return heads
        warnings.warn(
            "this checkpoint lists no usable alignment heads: using its later layers, so word times and"
            " commits are less exact",
            stacklevel=2,
        )
        return {layer: list(range(stack.heads)) for layer in range(stack.layers // 2, stack.layers)}


def fingerprint(stock: Network, stored_as: torch.dtype = torch.float16) -> str:
    """The weights' identity, whatever their file format, and the same in float32 and float16.

    bfloat16 keeps fewer digits, so such a copy has another: `stored_as` gives that one.
    """
    digest = hashlib.sha256()
    for name, tensor in sorted(stock.state_dict().items()):
        spread = tensor.flatten()[:: tensor.numel() // _FINGERPRINT_VALUES | 1]
        digest.update(name.encode() + spread.to(stored_as).half().cpu().numpy().tobytes())
    return digest.hexdigest()[:32]


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if not isinstance(record, dict):
        raise ModelError(f"cannot read {path}: it is not a JSON object")
    return record


def _stack(config: dict[str, Any], side: str, positions: int) -> TransformerConfig:
    layers, heads, hidden = (config[f"{side}_{key}"] for key in ("layers", "attention_heads", "ffn_dim"))
    return TransformerConfig(layers, heads, config["d_model"], hidden, positions)


def _rename(stored: dict[str, Tensor], dimensions: Dimensions) -> Iterator[tuple[str, Tensor]]:
    def module(ours: str, *theirs: str) -> Iterator[tuple[str, Tensor]]:
        """Several of their modules may fuse into one of ours. Their key projections have no bias."""
        weights = [stored[f"{name}.weight"] for name in theirs]
        biases = [
            torch.zeros(len(weight)) if name.endswith("k_proj") else stored[f"{name}.bias"]
            for name, weight in zip(theirs, weights, strict=True)
        ]
        yield f"{ours}.weight", weights[0] if len(weights) == 1 else torch.cat(weights)
        yield f"{ours}.bias", torch.cat(biases)

    for side, stack in (("encoder", dimensions.encoder), ("decoder", dimensions.decoder)):
        yield f"{side}.positions", stored[f"{side}.embed_positions.weight"]
        yield from module(f"{side}.norm", f"{side}.layer_norm")
        for layer in range(stack.layers):
            ours, theirs = f"{side}.blocks.{layer}", f"{side}.layers.{layer}"
            fused = (f"{theirs}.self_attn.{part}_proj" for part in "qkv")
            yield from module(f"{ours}.attention.query_key_value", *fused)
            yield from module(f"{ours}.attention.norm", f"{theirs}.self_attn_layer_norm")
            yield from module(f"{ours}.attention.out", f"{theirs}.self_attn.out_proj")
            yield from module(f"{ours}.feed_forward.norm", f"{theirs}.final_layer_norm")
            yield from module(f"{ours}.feed_forward.up", f"{theirs}.fc1")
            yield from module(f"{ours}.feed_forward.down", f"{theirs}.fc2")
            if side == "decoder":
                yield from module(f"{ours}.cross_attention.norm", f"{theirs}.encoder_attn_layer_norm")
                yield from module(f"{ours}.cross_attention.query", f"{theirs}.encoder_attn.q_proj")
                yield from module(f"{ours}.cross_attention.out", f"{theirs}.encoder_attn.out_proj")
    yield from module("encoder.conv1", "encoder.conv1")
    yield from module("encoder.conv2", "encoder.conv2")
    layers = range(dimensions.decoder.layers)
    audio = (f"decoder.layers.{layer}.encoder_attn.{part}_proj" for layer in layers for part in "kv")
    yield from module("decoder.audio_key_value", *audio)
    yield "decoder.tokens", stored["decoder.embed_tokens.weight"]
    yield "decoder.logits.weight", stored.get("proj_out.weight", stored["decoder.embed_tokens.weight"])
