"""A Whisper checkpoint in the Hugging Face layout, and its tokenizer."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ced.audio.units import WINDOW_FRAMES
from ced.errors import ModelError
from ced.text.tokenizer import Tokenizer, Tokens
from ced.whisper.dimensions import AlignmentHeads, Dimensions, TransformerConfig
from ced.whisper.hub import find_checkpoint, stock_tokenizer_file, weight_files
from ced.whisper.weights import Weights, read_weights


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    dimensions: Dimensions
    generation: dict[str, Any]  # config.json, overridden by generation_config.json

    @classmethod
    def open(cls, name: str | Path) -> "Checkpoint":
        folder = find_checkpoint(name)
        config = _read_json(folder / "config.json")
        if config.get("model_type") != "whisper":
            raise ModelError(f"'{name}' is not a Whisper checkpoint in the Hugging Face layout")
        if not weight_files(folder):
            raise ModelError(f"'{name}' has no model.safetensors or pytorch_model.bin, or lacks a shard")
        try:
            encoder = _transformer_config(config, "encoder", config["max_source_positions"])
            decoder = _transformer_config(config, "decoder", config["max_target_positions"])
            dimensions = Dimensions(config["num_mel_bins"], config["vocab_size"], encoder, decoder)
        except KeyError as error:
            raise ModelError(f"config.json of '{name}' lacks {error}") from error
        if encoder.positions != WINDOW_FRAMES:
            raise ModelError(f"'{name}' has {encoder.positions} audio positions, not {WINDOW_FRAMES}")
        generation = folder / "generation_config.json"
        return cls(folder, dimensions, config | (_read_json(generation) if generation.exists() else {}))

    def load_weights(self) -> Weights:
        return read_weights(self.folder, self.dimensions)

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


def _read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if not isinstance(record, dict):
        raise ModelError(f"cannot read {path}: it is not a JSON object")
    return record


def _transformer_config(config: dict[str, Any], side: str, positions: int) -> TransformerConfig:
    layers, heads, hidden = (config[f"{side}_{key}"] for key in ("layers", "attention_heads", "ffn_dim"))
    return TransformerConfig(layers, heads, config["d_model"], hidden, positions)


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    """Reads tokenizer.json, or else the older vocab.json. Whatever is missing comes from stock Whisper."""
    folder = checkpoint.folder
    if (folder / "tokenizer.json").exists():
        spellings, special = _read_tokenizer_json(folder / "tokenizer.json")
    elif (folder / "vocab.json").exists():
        spellings, added = _read_json(folder / "vocab.json"), folder / "added_tokens.json"
        special = _read_json(added) if added.exists() else _read_stock_tokenizer(checkpoint)[1]
    else:
        spellings, special = _read_stock_tokenizer(checkpoint)
    if "<|endoftext|>" in spellings:
        special["<|endoftext|>"] = spellings["<|endoftext|>"]
    return Tokenizer(spellings, special, checkpoint.dimensions.vocabulary, checkpoint.generation)


def _read_stock_tokenizer(checkpoint: Checkpoint) -> tuple[Tokens, Tokens]:
    try:
        return _read_tokenizer_json(stock_tokenizer_file(checkpoint.dimensions.vocabulary))
    except ModelError as error:
        raise ModelError(f"{checkpoint.folder} needs a tokenizer.json: it has none, and {error}") from error


def _read_tokenizer_json(path: Path) -> tuple[Tokens, Tokens]:
    """Returns the text tokens and the special tokens."""
    record = _read_json(path)
    try:
        special = {added["content"]: added["id"] for added in record["added_tokens"]}
        return dict(record["model"]["vocab"]), special
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"tokenizer.json in {path.parent} holds no byte-level vocabulary") from error
