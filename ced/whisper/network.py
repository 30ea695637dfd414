"""Whisper's encoder and decoder in PyTorch. Streaming, the baseline and training share this definition.

The modules hold only weights, and no cache or mask. They compute queries, keys and values, and pass them to
an `attend` function that the caller gives. That function decides what each row may see, so the same network
is stock Whisper with one `attend` and a causal model with another.

A row is one frame of audio or one token. The input is [rows, width], and may hold the rows of many streams.
In the shapes below, `size` is the width of one attention head.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from ced.whisper.dimensions import Dimensions, TransformerConfig

# (layer, queries [heads, rows, size], keys and values [2, heads, rows, size]) -> [heads, rows, size]
SelfAttend = Callable[[int, Tensor, Tensor], Tensor]
# (layer, queries [heads, rows, size]) -> [heads, rows, size]
CrossAttend = Callable[[int, Tensor], Tensor]


def _split_heads(rows: Tensor, parts: int, heads: int) -> Tensor:
    """[rows, parts * width] -> [parts, heads, rows, size]"""
    return rows.view(rows.shape[0], parts, heads, -1).permute(1, 2, 0, 3)


def _join_heads(heads: Tensor) -> Tensor:
    return heads.transpose(0, 1).flatten(1)


class SelfAttention(nn.Module):
    def __init__(self, stack: TransformerConfig, layer: int) -> None:
        super().__init__()
        self.heads, self.layer = stack.heads, layer
        self.norm = nn.LayerNorm(stack.width)
        self.query_key_value = nn.Linear(stack.width, 3 * stack.width)
        self.out = nn.Linear(stack.width, stack.width)

    def forward(self, x: Tensor, attend: SelfAttend) -> Tensor:
        parts = _split_heads(self.query_key_value(self.norm(x)), 3, self.heads)
        return self.out(_join_heads(attend(self.layer, parts[0], parts[1:])))


class CrossAttention(nn.Module):
    def __init__(self, stack: TransformerConfig, layer: int) -> None:
        super().__init__()
        self.heads, self.layer = stack.heads, layer
        self.norm = nn.LayerNorm(stack.width)
        self.query = nn.Linear(stack.width, stack.width)
        self.out = nn.Linear(stack.width, stack.width)

    def forward(self, x: Tensor, attend: CrossAttend) -> Tensor:
        queries = _split_heads(self.query(self.norm(x)), 1, self.heads)[0]
        return self.out(_join_heads(attend(self.layer, queries)))


class FeedForward(nn.Module):
    def __init__(self, stack: TransformerConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(stack.width)
        self.up = nn.Linear(stack.width, stack.hidden)
        self.down = nn.Linear(stack.hidden, stack.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(gelu(self.up(self.norm(x))))


class EncoderBlock(nn.Module):
    def __init__(self, stack: TransformerConfig, layer: int) -> None:
        super().__init__()
        self.attention = SelfAttention(stack, layer)
        self.feed_forward = FeedForward(stack)

    def forward(self, x: Tensor, attend: SelfAttend) -> Tensor:
        x = x + self.attention(x, attend)
        return x + self.feed_forward(x)


class DecoderBlock(nn.Module):
    def __init__(self, stack: TransformerConfig, layer: int) -> None:
        super().__init__()
        self.attention = SelfAttention(stack, layer)
        self.cross_attention = CrossAttention(stack, layer)
        self.feed_forward = FeedForward(stack)

    def forward(self, x: Tensor, attend_text: SelfAttend, attend_audio: CrossAttend) -> Tensor:
        x = x + self.attention(x, attend_text)
        x = x + self.cross_attention(x, attend_audio)
        return x + self.feed_forward(x)


class Encoder(nn.Module):
    def __init__(self, stack: TransformerConfig, mels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(mels, stack.width, 3, padding=1)
        self.conv2 = nn.Conv1d(stack.width, stack.width, 3, padding=1, stride=2)
        self.positions = nn.Parameter(torch.empty(stack.positions, stack.width))
        self.blocks = nn.ModuleList(EncoderBlock(stack, layer) for layer in range(stack.layers))
        self.norm = nn.LayerNorm(stack.width)

    def embed(self, mel: Tensor, start: int, stop: int) -> Tensor:
        """Returns the input rows for frames `start` to `stop`. `mel` is [..., mels, columns]."""
        # The convolutions read columns before `start`, so one earlier frame is computed and then dropped.
        margin = min(start, 1)
        columns = mel[..., 2 * (start - margin) : 2 * stop + 1].to(self.positions)
        frames = gelu(self.conv2(gelu(self.conv1(columns)))).mT
        return self.positions[start:stop] + frames[..., margin : margin + stop - start, :]

    def forward(self, x: Tensor, attend: SelfAttend) -> Tensor:
        for block in self.blocks:
            x = block(x, attend)
        return self.norm(x)


class Decoder(nn.Module):
    def __init__(self, stack: TransformerConfig, vocabulary: int) -> None:
        super().__init__()
        self.stack = stack
        self.tokens = nn.Parameter(torch.empty(vocabulary, stack.width))
        self.positions = nn.Parameter(torch.empty(stack.positions, stack.width))
        # Projects encoder states to the cross-attention keys and values of all layers at once.
        self.audio_key_value = nn.Linear(stack.width, stack.layers * 2 * stack.width)
        self.blocks = nn.ModuleList(DecoderBlock(stack, layer) for layer in range(stack.layers))
        self.norm = nn.LayerNorm(stack.width)
        self.logits = nn.Linear(stack.width, vocabulary, bias=False)

    def project_audio(self, states: Tensor) -> Tensor:
        """Turns encoder states into cross-attention keys and values: [layers, 2, heads, frames, size]."""
        parts = _split_heads(self.audio_key_value(states), 2 * self.stack.layers, self.stack.heads)
        return parts.unflatten(0, (self.stack.layers, 2))

    def forward(
        self, tokens: Tensor, positions: Tensor, attend_text: SelfAttend, attend_audio: CrossAttend
    ) -> Tensor:
        """Returns the final states. `self.logits` is costly, so the caller applies it only where needed."""
        x = self.positions[positions] + self.tokens[tokens]
        for block in self.blocks:
            x = block(x, attend_text, attend_audio)
        return self.norm(x)


class Network(nn.Module):
    def __init__(self, dimensions: Dimensions) -> None:
        super().__init__()
        self.dimensions = dimensions
        self.encoder = Encoder(dimensions.encoder, dimensions.mels)
        self.decoder = Decoder(dimensions.decoder, dimensions.vocabulary)

    @property
    def device(self) -> torch.device:
        return self.encoder.positions.device

    @property
    def dtype(self) -> torch.dtype:
        return self.encoder.positions.dtype
