"""The silence memory, which stands in for the audio that has not arrived yet.

Whisper was trained on 30 s windows that were padded with silence, and it fails without that padding. So the
stock encoder is run once on 30 s of zeros, and each layer's keys and values are kept. A stream attends to
them at the frames that its audio has not reached. They are constants that hold no audio, so the model stays
causal.

This module has its own copy of the encoder in NumPy, so that loading a checkpoint needs no PyTorch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ced.audio.mel import Mel, window_mel
from ced.whisper.weights import Floats, Weights

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Memory:
    """The keys and values of silence for one kind of attention.

    Each slot stands for `stride` frames, and is hidden once the audio has passed the middle one.
    """

    keys_values: Any  # [layers, 2, heads, slots, size]: an array, or a tensor where PyTorch runs the network
    stride: int = 1

    @property
    def frames(self) -> range:
        """The frame at which each slot lies."""
        return range(self.stride // 2, self.keys_values.shape[3] * self.stride, self.stride)

    @property
    def bias(self) -> float:
        """Added to each slot's attention score, so that the slot gets the weight of `stride` frames."""
        return math.log(self.stride)

    def to(self, device: "torch.device", dtype: "torch.dtype") -> "Memory":
        import torch

        return Memory(torch.as_tensor(self.keys_values, dtype=dtype, device=device), self.stride)


@dataclass(frozen=True)
class Silence:
    encoder: Memory  # for the encoder's self-attention
    decoder: Memory  # for the decoder's cross-attention


def encode_silence(stock: Weights) -> Silence:
    """Encodes 30 s of silence into a full memory, which has one slot for each frame."""
    layers: list[Floats] = []

    def attend(_layer: int, queries: Floats, keys_values: Floats) -> Floats:
        """Ordinary unmasked attention, which also records the layer's keys and values."""
        layers.append(keys_values)
        heads = zip(queries, *keys_values, strict=True)
        return np.stack([softmax(query @ keys.T)[0] @ values for query, keys, values in heads])

    mel, decoder = window_mel(np.zeros(0, np.float32), stock.dimensions.mels), stock.dimensions.decoder
    states = run_encoder(stock, embed(stock, mel, mel.shape[1] // 2), attend)
    projected = _linear(stock, "decoder.audio_key_value", states)
    cross = _split_heads(projected, 2 * decoder.layers, decoder.heads)
    return Silence(Memory(np.stack(layers)), Memory(cross.reshape(decoder.layers, 2, *cross.shape[1:])))


def embed(stock: Weights, mel: Mel, frames: int) -> Floats:
    """`Encoder.embed` in NumPy, for the first `frames` frames."""
    x = mel[:, : 2 * frames + 1].T
    for name, stride in (("encoder.conv1", 1), ("encoder.conv2", 2)):
        windows = sliding_window_view(np.pad(x, ((1, 1), (0, 0))), 3, axis=0)[::stride]
        x = _gelu(_linear(stock, name, windows.reshape(len(windows), -1)))
    return x[:frames] + stock.arrays["encoder.positions"][:frames]


def run_encoder(stock: Weights, x: Floats, attend: Callable[[int, Floats, Floats], Floats]) -> Floats:
    """`Encoder.forward` in NumPy. The queries that `attend` gets are already scaled."""
    stack = stock.dimensions.encoder
    for layer in range(stack.layers):
        attention, feed_forward = f"encoder.blocks.{layer}.attention", f"encoder.blocks.{layer}.feed_forward"
        parts = _linear(stock, f"{attention}.query_key_value", _norm(stock, attention, x))
        parts = _split_heads(parts, 3, stack.heads)
        attended = attend(layer, parts[0] * parts.shape[-1] ** -0.5, parts[1:])
        x = x + _linear(stock, f"{attention}.out", attended.swapaxes(0, 1).reshape(x.shape))
        inner = _gelu(_linear(stock, f"{feed_forward}.up", _norm(stock, feed_forward, x)))
        x = x + _linear(stock, f"{feed_forward}.down", inner)
    return _norm(stock, "encoder", x)


def softmax(scores: Floats, axis: int = -1) -> tuple[Floats, Floats]:
    """Returns the softmax, and the logarithm of its denominator."""
    peak = scores.max(axis, keepdims=True)
    weights = np.exp(np.maximum(scores - peak, -60))  # the floor avoids slow denormal numbers
    total = weights.sum(axis, keepdims=True)
    return weights / total, peak + np.log(total)


def _split_heads(rows: Floats, parts: int, heads: int) -> Floats:
    return np.ascontiguousarray(rows.reshape(len(rows), parts, heads, -1).transpose(1, 2, 0, 3))


def _linear(stock: Weights, name: str, x: Floats) -> Floats:
    weight, bias = stock.layer(name)
    return x @ weight.reshape(len(weight), -1).T + bias


def _norm(stock: Weights, owner: str, x: Floats) -> Floats:
    gain, bias = stock.layer(f"{owner}.norm")
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias


def _gelu(x: Floats) -> Floats:
    """Approximates GELU within 3e-5, as the native engine does. NumPy has no error function."""
    square = np.minimum(x * x, 49)
    return x / 2 * (1 + np.tanh(x / 2 * (1.5950158 + square * (0.074011292 - 7.0303387e-4 * square))))
