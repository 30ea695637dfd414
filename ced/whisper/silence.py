"""Silence memory: what the stock model makes of 30 s of zeros, standing in for the future.

Whisper was trained on windows padded with silence and breaks without that padding. The memory is a
constant of the model and holds no audio, so attending to it keeps causality exact.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ced.audio.mel import window_mel
from ced.whisper.network import Network


@dataclass(frozen=True)
class Memory:
    """Constant slots that stand in for audio yet to come. A slot vanishes once audio reaches its frame."""

    keys_values: Tensor  # [layers, 2, heads, slots, size]
    stride: int = 1  # how many frames each slot stands for

    @property
    def frames(self) -> range:
        return range(self.stride // 2, self.keys_values.shape[3] * self.stride, self.stride)

    @property
    def bias(self) -> float:
        """Added to a slot's attention score, so that it draws the attention of all the frames it replaces."""
        return math.log(self.stride)

    def to(self, device: torch.device, dtype: torch.dtype) -> "Memory":
        return Memory(self.keys_values.to(device, dtype), self.stride)


@dataclass(frozen=True)
class Silence:
    encoder: Memory  # for the encoder's self-attention
    decoder: Memory  # for the decoder's cross-attention


@torch.no_grad()
def encode_silence(stock: Network) -> Silence:
    """One slot for each of the window's frames."""
    layers: list[Tensor] = []

    def attend(_layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        layers.append(keys_values.contiguous())
        return scaled_dot_product_attention(queries[None], keys_values[:1], keys_values[1:])[0]

    mel = torch.from_numpy(window_mel(np.zeros(0, np.float32), stock.dimensions.mels))
    states = stock.encoder(stock.encoder.embed(mel, 0, mel.shape[1] // 2), attend)
    return Silence(Memory(torch.stack(layers)), Memory(stock.decoder.project_audio(states)))
