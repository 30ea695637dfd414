"""An encoder step and a decoder pass over pooled caches.

Each is a function of tensors whose shapes alone decide what runs, and reads nothing back to the host. So a
CUDA graph can capture it once for each shape.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import conv1d, gelu, scaled_dot_product_attention

from ced.engine.pool import Pool
from ced.whisper.network import Network


@dataclass(frozen=True)
class EncoderStep:
    network: Network
    pool: Pool
    window: int

    def pools(self) -> Hashable:
        """Their shapes. A pool that has grown has moved, so a capture of this step no longer holds."""
        return self.pool.keys_values.shape

    def __call__(
        self, columns: Tensor, frames: Tensor, slots: Tensor, streams: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`frames` and `slots` are [batch, rows]. `streams` has each one's place and visible slots."""
        encoder, places = self.network.encoder, streams[:, 0]
        inner = gelu(conv1d(columns.to(self.network.dtype).mT, encoder.conv1.weight, encoder.conv1.bias))
        inner[:, :, :1] *= frames[:, :1, None] > 0  # the second convolution's own padding
        x = (
            gelu(conv1d(inner, encoder.conv2.weight, encoder.conv2.bias, stride=2)).mT
            + encoder.positions[frames]
        )
        mask = self.pool.mask(streams[:, 1:2], streams[:, 2:3], self.window)

        def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            self.pool.write(layer, places, slots, keys_values)
            return _attend(queries, self.pool.read(layer, places, self.window), mask)

        hidden = encoder(x.flatten(0, 1), attend)
        return hidden, self.network.decoder.project_audio(hidden)


@dataclass(frozen=True)
class DecoderPass:
    network: Network
    heads: tuple[tuple[int, int], ...]  # for alignment: each a layer and a head
    text: Pool
    text_window: int
    audio: Pool
    audio_window: int

    def pools(self) -> Hashable:
        return self.text.keys_values.shape, self.audio.keys_values.shape

    def __call__(
        self, tokens: Tensor, positions: Tensor, slots: Tensor, streams: Tensor, scored: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`streams` has each one's text place, audio place, and bounds of visible and skipped audio slots."""
        text_mask = self.text.mask(torch.zeros_like(positions), positions + 1, self.text_window)
        audio_mask = self.audio.mask(streams[:, 2:3], streams[:, 3:4], self.audio_window)
        is_skipped = self.audio.mask(streams[:, 4:5], streams[:, 5:6], self.audio_window).isfinite()
        audio_mask = audio_mask.masked_fill(is_skipped, -torch.inf)
        alignments: list[Tensor] = []

        def attend_text(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            self.text.write(layer, streams[:, 0], slots, keys_values)
            return _attend(queries, self.text.read(layer, streams[:, 0], self.text_window), text_mask)

        def attend_audio(layer: int, queries: Tensor) -> Tensor:
            keys_values = self.audio.read(layer, streams[:, 1], self.audio_window)
            for head in (head for own, head in self.heads if own == layer):
                rows = queries[head].unflatten(0, tokens.shape) * queries.shape[-1] ** -0.5
                alignments.append((rows @ keys_values[0, :, head].mT + audio_mask[:, 0]).float().softmax(-1))
            return _attend(queries, keys_values, audio_mask)

        decoder = self.network.decoder
        hidden = decoder(tokens.flatten(), positions.flatten(), attend_text, attend_audio)
        return decoder.logits(hidden[scored]).float(), torch.stack(alignments).mean(0).flatten(0, 1)[scored]


def _attend(queries: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
    """Queries and the result are [heads, batch * rows, size]."""
    batched = queries.unflatten(1, (len(mask), -1)).transpose(0, 1)
    attended = scaled_dot_product_attention(batched, keys_values[0], keys_values[1], mask)
    return attended.transpose(0, 1).flatten(1, 2)
