"""The reference engine, in plain PyTorch. It is the easiest engine to read.

The rows of all requests are concatenated, so they share each matrix multiplication. Only attention is
computed for each request separately, against that request's own cache.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ced.engine.protocol import ChunkRequest, TokenRequest, TokenResult
from ced.whisper.dimensions import AlignmentHeads, TransformerConfig
from ced.whisper.masks import text_mask, visible_slots
from ced.whisper.network import Network
from ced.whisper.silence import Memory, Silence


class _View(NamedTuple):
    length: int
    skipped: range
    parts: Sequence[Tensor]  # each layer's keys and then its values, [1, heads, slots, size]
    bias: Tensor | None


class KVCache:
    """One stream's keys and values for all layers, laid out as [silence memory | written positions].

    In this layout, what a pass may see is always one slice. Every layer needs the same slice, so it is cut
    once and kept as a `_View`.
    """

    def __init__(
        self, stack: TransformerConfig, capacity: int, like: Tensor, memory: Memory | None = None
    ) -> None:
        self._memory_frames = memory.frames if memory else range(0)
        self._origin = len(self._memory_frames)  # the slot of position 0
        slots = self._origin + capacity
        # Start with zeros, because a skipped slot may never be written and a mask does not hide a NaN.
        self._keys_values = like.new_zeros(stack.layers, 2, stack.heads, slots, stack.width // stack.heads)
        self._bias = like.new_zeros(1, slots)
        if memory:
            self._keys_values[:, :, :, : self._origin] = memory.keys_values
            self._bias[:, : self._origin] = memory.bias
        self._view: _View | None = None

    def write(self, layer: int | slice, position: int, keys_values: Tensor) -> None:
        """Stores [2, heads, rows, size] from `position` on. If `layer` is a slice, the layers come first."""
        self._keys_values[layer].narrow(-2, self._origin + position, keys_values.shape[-2]).copy_(keys_values)

    def copy_from(self, other: "KVCache", length: int) -> None:
        stop = self._origin + length
        self._keys_values[:, :, :, :stop] = other._keys_values[:, :, :, :stop]

    def attend(
        self, layer: int, queries: Tensor, length: int, mask: Tensor | None = None, skipped: range = range(0)
    ) -> Tensor:
        """Attends to the first `length` positions and the silence memory beyond them.

        `mask` is used only by a cache that has no silence memory.
        """
        keys, values, bias = self._visible(layer, length, skipped)
        return scaled_dot_product_attention(queries[None], keys, values, mask if bias is None else bias)[0]

    def attend_with_weights(
        self, layer: int, queries: Tensor, length: int, skipped: range
    ) -> tuple[Tensor, Tensor]:
        """Like `attend`, but also returns the weights [heads, rows, length] of the written positions."""
        keys, values, bias = self._visible(layer, length, skipped)
        bias = queries.new_zeros(1) if bias is None else bias
        weights = bias.baddbmm(queries, keys[0].mT, alpha=queries.shape[-1] ** -0.5).softmax(-1)
        return weights.bmm(values[0]), weights.narrow(2, weights.shape[2] - length, length)

    def _visible(self, layer: int, length: int, skipped: range) -> tuple[Tensor, Tensor, Tensor | None]:
        view = self._view
        if view is None or (view.length, view.skipped) != (length, skipped):
            slots = visible_slots(self._memory_frames, length)
            parts = self._keys_values.flatten(0, 1)[:, :, slots].split(1)
            bias = None
            if self._origin or skipped:
                # A copy, since CUDA's attention kernels need the bias to start at an aligned address.
                bias = self._bias[:, slots].clone()
                bias[:, bias.shape[1] - length :][:, skipped.start : skipped.stop] = -inf
            view = self._view = _View(length, skipped, parts, bias)
        return view.parts[2 * layer], view.parts[2 * layer + 1], view.bias


class EagerStates(NamedTuple):
    hidden: Tensor  # [frames, width]
    keys_values: Tensor  # for cross-attention: [layers, 2, heads, frames, size]


class EagerEngine:
    """An `Engine` in PyTorch. Without `silence`, it runs stock Whisper."""

    def __init__(self, network: Network, heads: AlignmentHeads, silence: Silence | None = None) -> None:
        self.network, self.dimensions, self._heads = network, network.dimensions, heads
        self._encoder_memory = silence.encoder.to(network.device, network.dtype) if silence else None
        self._decoder_memory = silence.decoder.to(network.device, network.dtype) if silence else None
        self._like = network.encoder.positions

    def encoder_cache(self, frames: int) -> KVCache:
        return KVCache(self.dimensions.encoder, frames, self._like, self._encoder_memory)

    def audio_cache(self, frames: int) -> KVCache:
        return KVCache(self.dimensions.decoder, frames, self._like, self._decoder_memory)

    def text_cache(self, positions: int) -> KVCache:
        return KVCache(self.dimensions.decoder, positions, self._like)

    @torch.inference_mode()
    def copy_text(self, source: KVCache, target: KVCache, positions: int) -> None:
        target.copy_from(source, positions)

    @torch.inference_mode()
    def encode(self, requests: Sequence[ChunkRequest]) -> list[EagerStates]:
        encoder = self.network.encoder
        sizes = [request.stop - request.start for request in requests]

        def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            outputs = []
            parts = zip(requests, _split(queries, sizes), _split(keys_values, sizes), strict=True)
            for request, query_rows, new in parts:
                if request.cache is None:
                    outputs.append(scaled_dot_product_attention(query_rows[None], new[:1], new[1:])[0])
                else:  # the look-ahead's keys and values are written too, and the next step overwrites them
                    request.cache.write(layer, request.start, new)
                    outputs.append(request.cache.attend(layer, query_rows, request.stop))
            return _join(outputs)

        rows = [
            encoder.embed(torch.from_numpy(request.mel), request.start, request.stop) for request in requests
        ]
        outputs = _split(encoder(_join(rows), attend), sizes)
        kept = [request.commit - request.start for request in requests]  # this drops the look-ahead
        hidden = [states[:count] for states, count in zip(outputs, kept, strict=True)]
        projected = _split(self.network.decoder.project_audio(_join(hidden)), list(map(len, hidden)))
        return list(map(EagerStates, hidden, projected))

    @torch.inference_mode()
    def commit(self, states: EagerStates, audio: KVCache, start: int) -> None:
        audio.write(slice(None), start, states.keys_values)

    @torch.inference_mode()
    def decode(self, requests: Sequence[TokenRequest]) -> list[TokenResult]:
        decoder = self.network.decoder
        sizes = [len(request.tokens) for request in requests]
        masks = [text_mask(request.position, len(request.tokens), self._like) for request in requests]
        alignments: list[list[Tensor]] = [[] for _ in requests]

        def attend_text(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            outputs = []
            parts = zip(requests, masks, _split(queries, sizes), _split(keys_values, sizes), strict=True)
            for request, mask, query_rows, new in parts:
                request.text.write(layer, request.position, new)
                outputs.append(
                    request.text.attend(layer, query_rows, request.position + len(request.tokens), mask)
                )
            return _join(outputs)

        def attend_audio(layer: int, queries: Tensor) -> Tensor:
            outputs = []
            for request, alignment, query_rows in zip(
                requests, alignments, _split(queries, sizes), strict=True
            ):
                if layer in self._heads:
                    output, weights = request.audio.attend_with_weights(
                        layer, query_rows, request.frames, request.skipped
                    )
                    alignment += [weights[head, -request.scored_rows :] for head in self._heads[layer]]
                else:
                    output = request.audio.attend(layer, query_rows, request.frames, skipped=request.skipped)
                outputs.append(output)
            return _join(outputs)

        tokens = [token for request in requests for token in request.tokens]
        positions = [request.position + row for request in requests for row in range(len(request.tokens))]
        indices = torch.tensor([tokens, positions], device=self.network.device)
        hidden = _split(decoder(indices[0], indices[1], attend_text, attend_audio), sizes)
        scored = [states[-request.scored_rows :] for request, states in zip(requests, hidden, strict=True)]
        logits = _split(decoder.logits(_join(scored)).float().cpu(), list(map(len, scored)))
        return [
            TokenResult(rows.numpy(), torch.stack(alignment).float().mean(0).cpu().numpy())
            for rows, alignment in zip(logits, alignments, strict=True)
        ]


def _split(packed: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    return (packed,) if len(sizes) == 1 else packed.split(sizes, dim=-2)


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-2)
