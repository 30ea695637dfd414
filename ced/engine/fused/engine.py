"""An `Engine` whose every step is one run of a graph."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnxruntime import SessionOptions

from ced.engine.fused.bundle import Bundle
from ced.engine.fused.cache import SlotCache, SlotMemory, head_size
from ced.engine.fused.runtime import Call, open_session
from ced.engine.protocol import ChunkRequest, TokenRequest, TokenResult
from ced.whisper.dimensions import Dimensions

Request = TypeVar("Request")

_MAX_SHARED_ROWS = 400  # more gain nothing from sharing, and spill out of the processor's cache


class FusedStates(NamedTuple):
    hidden: NDArray[np.float32]  # [frames, width]
    keys_values: NDArray[np.float16]  # for cross-attention: [frames, layers * 2 * width]


class FusedEngine:
    def __init__(self, dimensions: Dimensions, bundle: Bundle, options: SessionOptions) -> None:
        self.dimensions, self.bundle, self.options = dimensions, bundle, options
        self._encoder_memory, self._decoder_memory = (
            _memory(bundle, side) for side in ("encoder", "decoder")
        )
        self.sessions = {key: open_session(graph, options) for key, graph in bundle.graphs.items()}

    def encoder_cache(self, frames: int) -> SlotCache:
        return SlotCache(self.dimensions.encoder, frames, self._encoder_memory)

    def audio_cache(self, frames: int) -> SlotCache:
        stack = self.dimensions.decoder  # a graph reads no fewer slots than it has rows
        return SlotCache(stack, max(frames, stack.positions), self._decoder_memory)

    def text_cache(self, positions: int) -> SlotCache:
        return SlotCache(self.dimensions.decoder, positions)

    def copy_text(self, source: SlotCache, target: SlotCache, positions: int) -> None:
        target.positions[:, :, :, :positions] = source.positions[:, :, :, :positions]

    def commit(self, states: FusedStates, audio: SlotCache, start: int) -> None:
        frames = len(states.keys_values)
        slots = audio.positions[:, :, :, start : start + frames]
        slots[:] = np.moveaxis(states.keys_values.reshape(frames, *slots.shape[:3], -1), 0, 3)

    def encode(self, requests: Sequence[ChunkRequest]) -> list[FusedStates]:
        groups = self._groups("encoder", requests, [each.stop - each.start for each in requests])
        return [states for group in groups for states in self._encode(group)]

    def decode(self, requests: Sequence[TokenRequest]) -> list[TokenResult]:
        groups = self._groups("decoder", requests, [len(each.tokens) for each in requests])
        hidden, attentions = zip(*map(self._decode, groups), strict=True)
        call, rows = Call(self.sessions["logits", 1]), [request.scored_rows for request in requests]
        call.give("hidden", np.concatenate(hidden, axis=1))
        logits = call.want("logits", 1, sum(rows), self.dimensions.vocabulary)[0]
        call.run()
        return list(map(TokenResult, (logits[own] for own in _spans(rows)), chain(*attentions)))

    def _groups(self, side: str, requests: Sequence[Request], rows: list[int]) -> Iterator[Sequence[Request]]:
        """In order, each as large as there is a graph for."""
        while requests:
            counts = (count for name, count in self.bundle.graphs if name == side and count <= len(requests))
            count = max((count for count in counts if sum(rows[:count]) <= _MAX_SHARED_ROWS), default=1)
            yield requests[:count]
            requests, rows = requests[count:], rows[count:]

    def _encode(self, requests: Sequence[ChunkRequest]) -> Iterator[FusedStates]:
        call = Call(self.sessions["encoder", len(requests)])
        sizes = [each.stop - each.start for each in requests]
        columns, committed, positions, row = [], [], [], 0
        for at, (request, rows) in enumerate(zip(requests, sizes, strict=True)):
            cache = request.cache or SlotCache(self.dimensions.encoder, rows)
            length = request.stop if request.cache else rows
            cache.bind(call, f"encoder{at}", length, bias_rows=rows if self._encoder_memory else 0)
            columns.append(np.arange(2 * row + at, 2 * (row + rows) + at, 2))
            committed.append(np.arange(row, row + request.commit - request.start))
            positions.append(self.bundle.arrays["encoder_positions"][request.start : request.stop])
            row += rows
        call.give("mel_windows", np.concatenate([_mel_windows(request) for request in requests]))
        call.give("column_windows", np.concatenate(columns)[:, None] + np.arange(3))
        call.give("positions", np.concatenate(positions))
        call.give("committed", np.concatenate(committed))
        call.give("sizes", np.array(sizes))
        decoder, count = self.dimensions.decoder, sum(map(len, committed))
        hidden = call.want("hidden", 1, count, decoder.width)[0]
        columns_out = decoder.layers * 2 * decoder.heads * head_size(decoder)
        projected = call.want("keys_values", 1, count, columns_out, dtype=np.float16)[0]
        call.run()
        return (FusedStates(hidden[own], projected[own]) for own in _spans(list(map(len, committed))))

    def _decode(self, requests: Sequence[TokenRequest]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The scored rows of all, and the attention of each."""
        call, arrays = Call(self.sessions["decoder", len(requests)]), self.bundle.arrays
        sizes = [len(request.tokens) for request in requests]
        embedded, attentions = [], []
        scored: list[int] = []
        for at, (request, rows, own) in enumerate(zip(requests, sizes, _spans(sizes), strict=True)):
            stop = request.position + rows
            request.text.bind(call, f"text{at}", stop)
            slots, heard = request.audio.bind(call, f"audio{at}", request.frames, rows, request.skipped)
            attention = call.want(f"attention{at}", rows, slots)
            attentions.append(attention[-request.scored_rows :, heard])
            tokens = arrays["tokens"].take(request.tokens, axis=0)
            embedded.append(arrays["decoder_positions"][request.position : stop] + tokens)
            scored += range(own.stop - request.scored_rows, own.stop)
        call.give("embedded", np.concatenate(embedded)[None])
        call.give("scored", np.array(scored))
        call.give("sizes", np.array(sizes))
        hidden = call.want("hidden", 1, len(scored), self.dimensions.decoder.width)
        call.run()
        return hidden, attentions


def _memory(bundle: Bundle, side: str) -> SlotMemory | None:
    if (name := f"{side}_memory") not in bundle.arrays:
        return None
    *frames, bias = bundle.facts[name]
    return SlotMemory(bundle.arrays[name], range(*frames), bias)


def _spans(sizes: list[int]) -> Iterator[slice]:
    stop = 0
    for size in sizes:
        yield slice(stop, stop := stop + size)


def _mel_windows(request: ChunkRequest) -> NDArray[np.float32]:
    """For each column that the second convolution reads: its three columns of mel, and a 1 for the bias."""
    columns = request.columns()
    windows = np.hstack(
        [columns[:-2], columns[1:-1], columns[2:], np.ones((len(columns) - 2, 1), np.float32)]
    )
    if request.start == 0:
        windows[0] = 0  # the second convolution's own padding
    return windows
