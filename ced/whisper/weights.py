"""Reading weights in the Hugging Face layout into this project's modules."""

import hashlib
import pickle
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ced.errors import ModelError
from ced.whisper.dimensions import Dimensions
from ced.whisper.hub import weight_files
from ced.whisper.network import Network

_FINGERPRINT_VALUES = 4096  # of each tensor


def read_network(folder: Path, dimensions: Dimensions) -> Network:
    with torch.device("meta"):
        network = Network(dimensions)
    try:
        stored: dict[str, Tensor] = {}
        for file in weight_files(folder):
            is_pickle = file.suffix == ".bin"
            stored |= torch.load(file, "cpu", weights_only=True) if is_pickle else load_file(file)
        stored = {name.removeprefix("model."): tensor.float() for name, tensor in stored.items()}
        network.load_state_dict(dict(_rename(stored, dimensions)), assign=True)
    except (SafetensorError, pickle.UnpicklingError, OSError, EOFError, KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelError(f"the weights in {folder} are damaged or incomplete: {cause}") from error
    return network.requires_grad_(False).eval()


def fingerprint(stock: Network, stored_as: torch.dtype = torch.float16) -> str:
    """The weights' identity, whatever their file format, and the same in float32 and float16.

    bfloat16 keeps fewer digits, so such a copy has another: `stored_as` gives that one.
    """
    digest = hashlib.sha256()
    for name, tensor in sorted(stock.state_dict().items()):
        spread = tensor.flatten()[:: tensor.numel() // _FINGERPRINT_VALUES | 1]
        digest.update(name.encode() + spread.to(stored_as).half().cpu().numpy().tobytes())
    return digest.hexdigest()[:32]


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
