"""The engine for a GPU, where launching an operation costs more than running it.

All streams keep their keys and values in one tensor, a `Pool`, so one call computes attention for a whole
batch. Batches are padded to a few standard shapes. A step's operations depend only on those shapes and read
nothing back to the host, so a CUDA graph can capture the step once for each shape.

`ced.load` runs the steps directly. Only `ced bench gpu` uses `CudaGraphs`.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv1d, gelu, scaled_dot_product_attention

from ced.engine.eager import EagerStates
from ced.engine.protocol import ChunkRequest, TokenRequest, TokenResult
from ced.whisper.dimensions import AlignmentHeads, TransformerConfig
from ced.whisper.masks import visible_slots
from ced.whisper.network import Network
from ced.whisper.silence import Memory, Silence

# Padding must write its keys and values somewhere harmless. Requests that pad a batch use this cache, and the
# rows that pad a request use the spare slot at the end of that request's cache.
_SPARE_CACHE = 0
_FIRST_CACHES = 2
_MAX_NEW_CACHES = 4  # a pool grows slowly, since one cache can take over 100 MB
_SPAN_STEP = 256  # a step reads a multiple of this many slots
_ENCODER_ROWS = 8  # an encoder step has a multiple of this many rows for each request
_CAPTURING = threading.Lock()  # PyTorch captures one graph at a time


class PooledCache:
    """One stream's cache within a pool. It is freed for reuse when nothing refers to it."""

    def __init__(self, pool: "Pool", index: int) -> None:
        self.pool, self.index = pool, index

    @property
    def positions(self) -> Tensor:
        """[layers, 2, heads, capacity, size]"""
        return self.pool.keys_values[:, :, self.index, :, self.pool.origin : self.pool.spare_slot]


class Pool:
    """Caches of one capacity, as [layers, 2, caches, heads, slots, size]. It grows when all are in use.

    A cache's slots are [silence memory | positions | a spare slot].
    """

    def __init__(self, stack: TransformerConfig, capacity: int, like: Tensor, memory: Memory | None) -> None:
        self._memory = memory
        self.origin = len(memory.frames) if memory else 0  # the slot of position 0
        self.spare_slot = self.origin + capacity
        size = stack.width // stack.heads
        self.keys_values = like.new_zeros(
            stack.layers, 2, _FIRST_CACHES, stack.heads, self.spare_slot + 1, size
        )
        self._bias = like.new_zeros(self.spare_slot + 1)
        self._bias[: self.origin] = memory.bias if memory else 0
        self._free = list(range(_SPARE_CACHE + 1, _FIRST_CACHES))

    def take(self) -> PooledCache:
        if not self._free:
            count = self.keys_values.shape[2]
            more = torch.zeros_like(self.keys_values[:, :, : min(count - 1, _MAX_NEW_CACHES)])
            self.keys_values = torch.cat([self.keys_values, more], dim=2)
            self._free += range(count, self.keys_values.shape[2])
        cache = PooledCache(self, self._free.pop())
        weakref.finalize(cache, self._free.append, cache.index)
        cache.positions.zero_()  # a masked slot has the weight 0, but 0 times a leftover infinity is NaN
        if self._memory:
            self.keys_values[:, :, cache.index, :, : self.origin] = self._memory.keys_values
        return cache

    def visible(self, length: int) -> tuple[int, int]:
        """Returns the start and the stop of the slots that are visible with `length` positions."""
        if self.origin + length > self.spare_slot:
            raise ValueError(f"position {length} is beyond the cache")
        slots = visible_slots(self._memory.frames if self._memory else range(0), length)
        return slots.start, slots.stop

    def span(self, length: int) -> int:
        """Returns how many slots a step reads for `length` positions. It rounds up, so that shapes repeat."""
        return min(-(-(self.origin + length) // _SPAN_STEP) * _SPAN_STEP, self.spare_slot)

    def mask(self, first: Tensor, stop: Tensor, span: int) -> Tensor:
        """Returns a mask to add to the scores, which shows the slots from `first` to `stop`.

        Those bounds are [batch, rows or 1], and the mask is [batch, 1, rows or 1, span].
        """
        slot = torch.arange(span, device=first.device)
        is_hidden = (slot < first[..., None]) | (slot >= stop[..., None])
        return torch.where(is_hidden, -torch.inf, self._bias[:span])[:, None]

    def write(self, layer: int, caches: Tensor, slots: Tensor, keys_values: Tensor) -> None:
        """`slots` is [batch, rows], and `keys_values` [2, heads, batch * rows, size]."""
        rows = keys_values.permute(2, 0, 1, 3).unflatten(0, slots.shape)
        self.keys_values[layer, :, caches[:, None], :, slots] = rows

    def read(self, layer: int, caches: Tensor, span: int) -> Tensor:
        """[2, batch, heads, span, size]"""
        return self.keys_values[layer, :, :, :, :span].index_select(1, caches)


@dataclass(frozen=True)
class EncoderStep:
    network: Network
    pool: Pool
    span: int

    def pool_shapes(self) -> Hashable:
        """Returns the pools' shapes. A pool that grows moves in memory, which invalidates captured graphs."""
        return self.pool.keys_values.shape

    def __call__(
        self, columns: Tensor, frames: Tensor, slots: Tensor, streams: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the states, and their keys and values for cross-attention.

        `frames` and `slots` are [batch, rows]. A row of `streams` is (cache, first visible slot, stop).
        """
        encoder, caches = self.network.encoder, streams[:, 0]
        inner = gelu(conv1d(columns.to(self.network.dtype).mT, encoder.conv1.weight, encoder.conv1.bias))
        inner[:, :, :1] *= frames[:, :1, None] > 0  # before frame 0, the second convolution reads zeros
        x = gelu(conv1d(inner, encoder.conv2.weight, encoder.conv2.bias, stride=2)).mT
        x = x + encoder.positions[frames]
        mask = self.pool.mask(streams[:, 1:2], streams[:, 2:3], self.span)

        def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            self.pool.write(layer, caches, slots, keys_values)
            return _attend(queries, self.pool.read(layer, caches, self.span), mask)

        hidden = encoder(x.flatten(0, 1), attend)
        return hidden, self.network.decoder.project_audio(hidden)


@dataclass(frozen=True)
class DecoderPass:
    network: Network
    heads: tuple[tuple[int, int], ...]  # the alignment heads, as (layer, head)
    text: Pool
    text_span: int
    audio: Pool
    audio_span: int

    def pool_shapes(self) -> Hashable:
        return self.text.keys_values.shape, self.audio.keys_values.shape

    def __call__(
        self, tokens: Tensor, positions: Tensor, slots: Tensor, streams: Tensor, scored: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the logits and the alignment heads' attention, for the rows that `scored` lists.

        A row of `streams` is the text cache, the audio cache, and then the start and stop of the visible
        audio slots and of the skipped ones.
        """
        text_mask = self.text.mask(torch.zeros_like(positions), positions + 1, self.text_span)
        audio_mask = self.audio.mask(streams[:, 2:3], streams[:, 3:4], self.audio_span)
        is_skipped = self.audio.mask(streams[:, 4:5], streams[:, 5:6], self.audio_span).isfinite()
        audio_mask = audio_mask.masked_fill(is_skipped, -torch.inf)
        alignments: list[Tensor] = []

        def attend_text(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            self.text.write(layer, streams[:, 0], slots, keys_values)
            return _attend(queries, self.text.read(layer, streams[:, 0], self.text_span), text_mask)

        def attend_audio(layer: int, queries: Tensor) -> Tensor:
            keys_values = self.audio.read(layer, streams[:, 1], self.audio_span)
            for head in (head for its_layer, head in self.heads if its_layer == layer):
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


Step = EncoderStep | DecoderPass
Runner = Callable[[Step, Sequence[Tensor]], tuple[Tensor, Tensor]]


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    pool_shapes: Hashable
    inputs: Sequence[Tensor]
    outputs: tuple[Tensor, Tensor]


def run_directly(step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return step(*inputs)


class CudaGraphs:
    """A `Runner` that captures a step once for each shape. The next step may overwrite a step's outputs."""

    def __init__(self) -> None:
        self._captured: dict[Hashable, _Capture] = {}
        self._memory = torch.cuda.graph_pool_handle()

    def __call__(self, step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        with torch.cuda.device(inputs[0].device):
            capture = self._captured.get(key := (step, *(each.shape for each in inputs)))
            if capture is None or capture.pool_shapes != step.pool_shapes():
                capture = self._captured[key] = self._capture(step, inputs)
            for old, new in zip(capture.inputs, inputs, strict=True):
                old.copy_(new)
            capture.graph.replay()
        return capture.outputs

    def _capture(self, step: Step, inputs: Sequence[Tensor]) -> _Capture:
        step(*inputs)  # libraries set themselves up at their first call, which cannot be captured
        graph = torch.cuda.CUDAGraph()
        # Other threads may use the GPU meanwhile, for another model.
        with _CAPTURING, torch.cuda.graph(graph, self._memory, capture_error_mode="thread_local"):
            outputs = step(*inputs)
        return _Capture(graph, step.pool_shapes(), inputs, outputs)


class PooledEngine:
    """An `Engine` whose caches lie in pools. `runner` runs each step, directly or from a captured graph."""

    def __init__(
        self,
        network: Network,
        heads: AlignmentHeads,
        silence: Silence | None = None,
        runner: Runner = run_directly,
    ) -> None:
        self.network, self.dimensions, self._runner = network, network.dimensions, runner
        self._heads = tuple((layer, head) for layer in heads for head in heads[layer])
        self._encoder_memory = silence.encoder.to(network.device, network.dtype) if silence else None
        self._decoder_memory = silence.decoder.to(network.device, network.dtype) if silence else None
        self._pools: dict[tuple[str, int], Pool] = {}
        self._lock = threading.RLock()  # a pool is copied when it grows, and no step may use it meanwhile

    def encoder_cache(self, frames: int) -> PooledCache:
        return self._take("encoder", self.dimensions.encoder, frames, self._encoder_memory)

    def audio_cache(self, frames: int) -> PooledCache:
        return self._take("audio", self.dimensions.decoder, frames, self._decoder_memory)

    def text_cache(self, positions: int) -> PooledCache:
        return self._take("text", self.dimensions.decoder, positions, None)

    def copy_text(self, source: PooledCache, target: PooledCache, positions: int) -> None:
        with self._lock, torch.inference_mode():
            target.positions[:, :, :, :positions] = source.positions[:, :, :, :positions]

    def commit(self, states: EagerStates, audio: PooledCache, start: int) -> None:
        with self._lock, torch.inference_mode():
            audio.positions[:, :, :, start : start + len(states.hidden)] = states.keys_values

    def encode(self, requests: Sequence[ChunkRequest]) -> list[EagerStates]:
        with self._lock, torch.inference_mode():
            requests = [each if each.cache else self._with_own_cache(each) for each in requests]
            found: dict[int, EagerStates] = {}
            for indices in _batches([(each.cache.pool, each.cache) for each in requests]):
                found |= zip(indices, self._encode([requests[index] for index in indices]), strict=True)
        return [found[index] for index in range(len(requests))]

    def decode(self, requests: Sequence[TokenRequest]) -> list[TokenResult]:
        with self._lock, torch.inference_mode():
            found: dict[int, TokenResult] = {}
            for indices in _batches([((each.text.pool, each.audio.pool), each.text) for each in requests]):
                found |= zip(indices, self._decode([requests[index] for index in indices]), strict=True)
        return [found[index] for index in range(len(requests))]

    def _encode(self, requests: Sequence[ChunkRequest]) -> Iterator[EagerStates]:
        pool, batch = requests[0].cache.pool, _power_of_two(len(requests))
        rows = -(-max(each.stop - each.start for each in requests) // _ENCODER_ROWS) * _ENCODER_ROWS
        columns = np.zeros((batch, 2 * rows + 3, self.dimensions.mels), np.float32)
        frames, slots = np.zeros((batch, rows), np.int64), np.full((batch, rows), pool.spare_slot)
        streams = np.tile([_SPARE_CACHE, 0, 1], (batch, 1))
        for index, request in enumerate(requests):
            encoded = np.arange(request.start, request.stop)
            columns[index, : 2 * len(encoded) + 3] = request.columns()
            frames[index, : len(encoded)], slots[index, : len(encoded)] = encoded, pool.origin + encoded
            streams[index] = request.cache.index, *pool.visible(request.stop)
        step = EncoderStep(self.network, pool, pool.span(max(each.stop for each in requests)))
        hidden, keys_values = self._run(step, columns, frames, slots, streams)
        for index, request in enumerate(requests):
            kept = slice(index * rows, index * rows + request.commit - request.start)
            yield EagerStates(hidden[kept].clone(), keys_values[:, :, :, kept].clone())

    def _decode(self, requests: Sequence[TokenRequest]) -> Iterator[TokenResult]:
        text, audio = requests[0].text.pool, requests[0].audio.pool
        shape = _power_of_two(len(requests)), _power_of_two(max(len(each.tokens) for each in requests))
        tokens, positions = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        slots = np.full(shape, text.spare_slot)
        streams = np.tile([_SPARE_CACHE, _SPARE_CACHE, 0, 1, 0, 0], (shape[0], 1))
        scored: list[int] = []
        for index, request in enumerate(requests):
            rows = len(request.tokens)
            tokens[index, :rows] = request.tokens
            _, stop = text.visible(request.position + rows)  # this raises if the cache is too short
            positions[index, :rows] = slots[index, :rows] = range(request.position, stop)
            skipped = audio.origin + request.skipped.start, audio.origin + request.skipped.stop
            streams[index] = request.text.index, request.audio.index, *audio.visible(request.frames), *skipped
            scored += range(index * shape[1] + rows - request.scored_rows, index * shape[1] + rows)
        text_span = text.span(int(positions.max()) + 1)
        audio_span = audio.span(max(each.frames for each in requests))
        step = DecoderPass(self.network, self._heads, text, text_span, audio, audio_span)
        padded = np.pad(scored, (0, _power_of_two(len(scored)) - len(scored)))
        outputs = self._run(step, tokens, positions, slots, streams, padded)
        logits, attention = (each[: len(scored)].to("cpu", copy=True).numpy() for each in outputs)
        stop = 0
        for request in requests:
            part = slice(stop, stop := stop + request.scored_rows)
            yield TokenResult(logits[part], attention[part, audio.origin : audio.origin + request.frames])

    def _run(self, step: Step, *inputs: np.ndarray) -> tuple[Tensor, Tensor]:
        return self._runner(step, [torch.from_numpy(each).to(self.network.device) for each in inputs])

    def _with_own_cache(self, request: ChunkRequest) -> ChunkRequest:
        """Gives a request that has no cache a temporary one, with no silence memory."""
        cache = self._take("alone", self.dimensions.encoder, self.dimensions.encoder.positions, None)
        return replace(request, cache=cache)

    def _take(self, kind: str, stack: TransformerConfig, capacity: int, memory: Memory | None) -> PooledCache:
        """Takes a free cache from the pool of this kind and capacity.

        Each capacity needs its own pool, which is never freed, and the second pass asks for any length. So
        capacities are rounded up.
        """
        capacity = min(_power_of_two(capacity), max(capacity, self.dimensions.encoder.positions))
        with self._lock, torch.inference_mode():
            if (kind, capacity) not in self._pools:
                self._pools[kind, capacity] = Pool(stack, capacity, self.network.encoder.positions, memory)
            return self._pools[kind, capacity].take()


def _batches(requests: Sequence[tuple[Hashable, PooledCache]]) -> list[list[int]]:
    """Groups the indices of requests into batches. Each request is given as (its pools, the cache it writes).

    A batch's requests all use the same pools. Requests that write to the same cache go into successive
    batches.
    """
    batches: dict[tuple[int, Hashable], list[int]] = {}
    rounds: dict[PooledCache, int] = {}
    for index, (pools, cache) in enumerate(requests):
        rounds[cache] = rounds.get(cache, 0) + 1
        batches.setdefault((rounds[cache], pools), []).append(index)
    return [batches[key] for key in sorted(batches, key=lambda key: key[0])]


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
