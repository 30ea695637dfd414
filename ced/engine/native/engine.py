"""The native engine. A step is one call into the C. The C checks nothing, so every size is checked here."""

import math
import mmap
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes import CDLL
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ced.engine.native import library as c
from ced.engine.native.packing import Packed, pack_linear, pad, padded
from ced.engine.native.structs import Structs, alignment_pairs
from ced.engine.protocol import ChunkRequest, TokenRequest, TokenResult
from ced.whisper.dimensions import AlignmentHeads, Dimensions, TransformerConfig
from ced.whisper.masks import visible_slots
from ced.whisper.weights import Floats


class Caller:
    """Calls the C, and gives each call its working memory and helper threads.

    Any number of threads may call at once. Their calls then share one set of helper threads.
    """

    def __init__(self, threads: int = 1, library: CDLL | None = None) -> None:
        self.library, self.threads = library or c.load(c.chosen_path()), threads
        # A benchmark sets this to collect the time of each kind of work.
        self.seconds: dict[str, float] | None = None
        # Keyed by process ID, because a forked child does not inherit the threads.
        self._helpers: dict[int, ThreadPoolExecutor] = {}

    def call(self, name: str, *arguments: Any, rows: int, width: int, inner: int) -> None:
        """Calls a C function with working memory for `rows` rows.

        `width` is a row's width between layers, and `inner` is its greatest width inside a layer.
        """
        arrays = (  # in the order of the fields of `Work`
            np.empty((rows, width), np.float32),
            np.empty((rows, inner), np.float32),
            np.zeros((rows, width), np.float32),  # zeros, because attention does not write the padding
            np.empty((rows, inner), np.int8),
            np.empty((rows, inner // c.RUN, 2), np.uint16),
            np.empty((rows, 2), np.float32),
        )
        work = c.Work(c.Team(self.threads), *(array.ctypes.data for array in arrays))
        started = time.perf_counter()
        try:
            if self.threads > 1:
                self._start_helpers(work)
            getattr(self.library, name)(work, *arguments)
        finally:
            work.team.is_over = True
        if self.seconds is not None and work.all_ticks:
            tick = (time.perf_counter() - started) / work.all_ticks
            self.seconds["multiplying"] += work.multiplying_ticks * tick
            self.seconds["attending"] += work.attending_ticks * tick

    def linear(self, layer: Any, x: Floats) -> Floats:
        """Applies one int8 layer. The widths of `x` and of the result are padded."""
        if x.shape[1:] != (layer.inputs,) or x.dtype != np.float32 or not x.flags.c_contiguous:
            raise ValueError(f"a layer with {layer.inputs} inputs cannot take {x.dtype} {x.shape}")
        out = np.empty((len(x), layer.outputs), np.float32)
        arguments = layer, x.ctypes.data, len(x), out.ctypes.data
        self.call("ced_linear", *arguments, rows=len(x), width=0, inner=layer.inputs)
        return out

    def _start_helpers(self, work: Any) -> None:
        if (process := os.getpid()) not in self._helpers:
            self._helpers[process] = ThreadPoolExecutor(self.threads - 1, "ced-helper")
        # No thread can start while Python shuts down. The calling thread then does all the work.
        with suppress(RuntimeError):
            for _ in range(self.threads - 1):
                self._helpers[process].submit(self.library.ced_help, work)


class SlotCache:
    """One stream's keys and values in float16, laid out as `Cache` in attention.h describes.

    The silence memory is not in it, since all streams share one copy. With `shares_layers`, each layer
    overwrites the keys and values of the layer before, which is enough if no later pass reads them.
    """

    def __init__(self, stack: TransformerConfig, capacity: int, *, shares_layers: bool = False) -> None:
        if capacity < 0:
            raise ValueError(f"a cache cannot hold {capacity} positions")
        self.stack, self.capacity = stack, capacity
        slots, size = padded(max(capacity, 1), c.LANES), padded(stack.width // stack.heads, c.LANES)
        layers, layer_size = 1 if shares_layers else stack.layers, stack.heads * 2 * slots * size
        # With mmap's small pages, a slot takes no memory until it is written. NumPy would use huge pages.
        pages = mmap.mmap(-1, 2 * layers * layer_size, access=mmap.ACCESS_COPY)
        array = np.frombuffer(pages, np.float16).reshape(layers * stack.heads, 2, -1)
        self._keys = array[:, 0].reshape(len(array), -1, size, c.LANES)
        self._values = array[:, 1].reshape(len(array), -1, slots, c.LANES)
        self.struct = c.Cache(array.ctypes.data, slots, size, 0 if shares_layers else layer_size)

    def check(self, stack: TransformerConfig, start: int, stop: int) -> None:
        """Raises ValueError unless this cache was made for `stack` and has these positions."""
        if stack != self.stack:
            raise ValueError("the cache was made for another network")
        if not 0 <= start <= stop <= min(self.capacity, c.MAX_SLOTS // 2):
            raise ValueError(f"positions {start} to {stop} are beyond a cache of {self.capacity}")

    def view(self, length: int, memory_frames: range = range(0), skipped: range = range(0)) -> Any:
        """Returns a `View` of the first `length` positions, less `skipped`, and the silence after them."""
        start, stop = (min(max(bound, 0), length) for bound in (skipped.start, skipped.stop))
        return c.View(self.struct, length, start, stop, visible_slots(memory_frames, length).start)

    def copy_from(self, other: "SlotCache", length: int) -> None:
        panels, rest = divmod(length, c.LANES)
        self._keys[:, :panels] = other._keys[:, :panels]
        if rest:
            self._keys[:, panels, :, :rest] = other._keys[:, panels, :, :rest]
        self._values[:, :, :length] = other._values[:, :, :length]


class NativeStates(NamedTuple):
    hidden: Floats  # [frames, width]


class NativeEngine:
    """An `Engine` that runs packed int8 weights."""

    def __init__(self, dimensions: Dimensions, heads: AlignmentHeads, packed: Packed, caller: Caller) -> None:
        self.dimensions, self.heads, self.packed, self.caller = dimensions, heads, packed, caller
        self._structs = structs = Structs(packed)
        self._encoder, self._decoder = structs.encoder(dimensions), structs.decoder(dimensions, heads)
        self._output = structs.output_layer(dimensions)
        self._encoder_memory, self._decoder_memory = map(structs.memory_frames, ("encoder", "decoder"))
        self._alignment_heads = len(alignment_pairs(heads))
        self._width = padded(dimensions.encoder.width)
        self._inner = max(
            3 * self._width, padded(dimensions.encoder.hidden), padded(dimensions.decoder.hidden)
        )

    @property
    def output_weights(self) -> int:
        """How many of the output layer's weights are read to score one row. Benchmarks use it."""
        if isinstance(self._output, c.Linear):
            return self._output.inputs * self._output.outputs
        estimate, exact = self._output.estimate, self._output.exact
        listed = min(self._output.length + exact.outputs - self._output.first_special, exact.outputs)
        return estimate.inputs * estimate.outputs + listed * exact.inputs

    def encoder_cache(self, frames: int) -> SlotCache:
        return SlotCache(self.dimensions.encoder, frames)

    def audio_cache(self, frames: int) -> SlotCache:
        return SlotCache(self.dimensions.decoder, frames)

    def text_cache(self, positions: int) -> SlotCache:
        return SlotCache(self.dimensions.decoder, positions)

    def copy_text(self, source: SlotCache, target: SlotCache, positions: int) -> None:
        target.copy_from(source, positions)

    def encode(self, requests: Sequence[ChunkRequest]) -> list[NativeStates]:
        stack, structs = self.dimensions.encoder, (c.Request * len(requests))()
        keep_alive = []  # the structs hold only addresses, which do not keep these objects in memory
        for index, request in enumerate(requests):
            start, commit, stop = request.start, request.commit, request.stop
            if not 0 <= start <= commit <= stop <= stack.positions or start == stop:
                raise ValueError(f"cannot encode frames {start} to {stop} and commit those before {commit}")
            if len(request.mel) != self.dimensions.mels:
                raise ValueError(f"the checkpoint reads {self.dimensions.mels} mels, not {len(request.mel)}")
            if cache := request.cache:
                cache.check(stack, start, stop)
                view = cache.view(stop, self._encoder_memory)
            else:  # stock Whisper: a temporary cache, and no silence memory
                cache = SlotCache(stack, stop - start, shares_layers=True)
                view = c.View(cache.struct, stop - start, first_silent=len(self._encoder_memory))
            keep_alive.append((cache, columns := request.columns()))
            structs[index] = c.Request(start, stop - start, commit - start, view, columns=columns.ctypes.data)
        hidden = self._run("ced_encode", self._encoder, structs)
        return [NativeStates(hidden[span, : stack.width]) for span in _spans([each.kept for each in structs])]

    def commit(self, states: NativeStates, audio: SlotCache, start: int) -> None:
        rows, width = states.hidden.shape
        audio.check(self.dimensions.decoder, start, start + rows)
        if width != self.dimensions.decoder.width:
            raise ValueError("the states come from another network")
        hidden = pad(states.hidden, 1)
        self._call("ced_commit", self._decoder, hidden.ctypes.data, rows, audio.struct, start, rows=rows)

    def decode(self, requests: Sequence[TokenRequest]) -> list[TokenResult]:
        hidden, attentions = self.read(requests)
        logits, unscored = self._logits(hidden, requests)
        spans = _spans([request.scored_rows for request in requests])
        return [
            TokenResult(logits[span, : self.dimensions.vocabulary], attention, unscored[span])
            for span, attention in zip(spans, attentions, strict=True)
        ]

    def read(self, requests: Sequence[TokenRequest]) -> tuple[Floats, list[Floats]]:
        """Runs the decoder without its output layer.

        It returns the padded states of all the scored rows, and each request's attention.
        """
        stack, structs, alignments = self.dimensions.decoder, (c.Request * len(requests))(), []
        for index, request in enumerate(requests):
            rows, stop = len(request.tokens), request.position + len(request.tokens)
            request.text.check(stack, request.position, stop)
            request.audio.check(stack, 0, request.frames)
            if stop > stack.positions or not 0 < request.scored_rows <= rows:
                raise ValueError(
                    f"cannot score {request.scored_rows} of {rows} tokens from {request.position} on"
                )
            alignment = np.empty((self._alignment_heads, request.scored_rows, request.frames), np.float32)
            alignments.append(alignment)
            text = request.text.view(stop)
            audio = request.audio.view(request.frames, self._decoder_memory, request.skipped)
            structs[index] = c.Request(
                request.position, rows, request.scored_rows, text, audio, alignment=alignment.ctypes.data
            )
        tokens = self._tokens([token for request in requests for token in request.tokens])
        hidden = self._run("ced_decode", self._decoder, structs, tokens.ctypes.data)
        return hidden, [np.add.reduce(alignment) / np.float32(len(alignment)) for alignment in alignments]

    def _logits(self, hidden: Floats, requests: Sequence[TokenRequest]) -> tuple[Floats, list[float]]:
        """Applies the output layer. With a shortlist, it also returns each row's `unscored_logit`."""
        if isinstance(self._output, c.Linear):
            return self.caller.linear(self._output, hidden), []
        rows, wanted, keep_alive = len(hidden), (c.Wanted * len(hidden))(), []
        spans = _spans([request.scored_rows for request in requests])
        for request, span in zip(requests, spans, strict=True):
            if request.wanted is not None:
                keep_alive.append(tokens := self._tokens(request.wanted))
                wanted[span] = [c.Wanted(tokens.ctypes.data, len(tokens))] * request.scored_rows
        logits = np.empty((rows, self._output.exact.outputs), np.float32)
        tails = np.empty((rows, 2), np.float32)
        outputs = logits.ctypes.data, tails.ctypes.data
        self._call("ced_shortlist", self._output, hidden.ctypes.data, rows, wanted, *outputs, rows=rows)
        return logits, [base + math.log(total) if total > 0 else -math.inf for base, total in tails.tolist()]

    def _tokens(self, tokens: Sequence[int] | np.ndarray) -> np.ndarray:
        array = np.ascontiguousarray(tokens, np.int32).ravel()
        # Read as unsigned, a negative token is huge, so one comparison checks both bounds.
        if array.view(np.uint32).max(initial=0) >= self.dimensions.vocabulary:
            raise ValueError("a token is not in the vocabulary")
        return array

    def _run(self, name: str, network: Any, structs: Any, *inputs: int) -> Floats:
        """Runs the encoder or the decoder, and returns the states of the rows that need a result."""
        hidden = np.empty((sum(each.kept for each in structs), self._width), np.float32)
        rows = sum(each.rows for each in structs)
        self._call(name, network, structs, len(structs), *inputs, hidden.ctypes.data, rows=rows)
        return hidden

    def _call(self, name: str, *arguments: Any, rows: int) -> None:
        self.caller.call(name, *arguments, rows=rows, width=self._width, inner=self._inner)


def _spans(sizes: list[int]) -> Iterator[slice]:
    stop = 0
    for size in sizes:
        yield slice(stop, stop := stop + size)


class Int8Linear:
    """A single int8 linear layer, for training and for benchmarks."""

    def __init__(self, weight: Floats, caller: Caller) -> None:
        self._caller, self._outputs, self._parts = caller, len(weight), []
        for start in range(0, weight.shape[1], c.MAX_WIDTH):  # a wider layer is a sum of several
            inputs = slice(start, start + c.MAX_WIDTH)
            part = weight[:, inputs]
            structs = Structs(Packed({f"layer.{name}": array for name, array in pack_linear(part).items()}))
            self._parts.append((inputs, structs.linear("layer", part.shape[1], len(part)), structs))

    def __call__(self, x: Floats) -> Floats:
        results = (self._caller.linear(layer, pad(x[:, inputs], 1)) for inputs, layer, _ in self._parts)
        return reduce(np.add, results)[:, : self._outputs]
