"""The network as graphs that mirror `Encoder` and `Decoder`: an encoder step, a decoder pass and its logits.

The rows of several streams share each product. Each stream attends to its own caches, which are inputs and
outputs at once, so that they are written in place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ced.engine.fused.cache import head_size
from ced.engine.fused.graph import Graph
from ced.whisper.dimensions import AlignmentHeads
from ced.whisper.network import Decoder, DecoderBlock, EncoderBlock, FeedForward, Network, SelfAttention


@dataclass(frozen=True)
class _CacheInputs:
    """One stream's cache, under the names that `SlotCache.bind` uses."""

    name: str
    last_slot: str
    slots: str
    bias: str

    @classmethod
    def declare(cls, graph: Graph, name: str, *, has_bias: bool) -> "_CacheInputs":
        slots = graph.input(f"{name}.slots", np.int32)
        bias = graph.input(f"{name}.bias", np.float16) if has_bias else ""
        return cls(name, graph.node("Sub", slots, np.int32(1)), slots, bias)

    def attend(
        self,
        graph: Graph,
        layer: int,
        heads: int,
        fresh: Sequence[str],
        *,
        causal: bool,
        weights: bool = False,
    ) -> list[str]:
        """From `fresh` queries, keys and values: rows, and if asked the weights [1, heads, rows, slots]."""
        past = [graph.input(f"{self.name}.{2 * layer + part}", np.float16) for part in range(2)]
        present = [graph.output(f"{name}.written", np.float16) for name in past]
        inputs = [*fresh, *past, self.last_slot, self.slots, *(["", "", "", self.bias] if self.bias else [])]
        rows, _, _, *rest = graph.nodes(
            "GroupQueryAttention",
            inputs,
            [None, *present, *[None] * weights],
            num_heads=heads,
            kv_num_heads=heads,
            causal=int(causal),
            qk_output=2 * weights,  # after the softmax
        )
        return [rows, *rest]


def encoder_graph(network: Network, has_silence: bool, full_range: bool, streams: int) -> bytes:
    graph, encoder = Graph(full_range, is_outline=streams > 1), network.encoder
    caches = [_CacheInputs.declare(graph, f"encoder{at}", has_bias=has_silence) for at in range(streams)]
    sizes = graph.input("sizes", np.int64)
    assert encoder.conv1.bias is not None and encoder.conv2.bias is not None
    # The convolutions are products of windows. The first has its bias as one more input, so that it can be 0.
    first = torch.cat([encoder.conv1.weight.permute(2, 1, 0).flatten(0, 1), encoder.conv1.bias[None]])
    columns = graph.node("Gelu", graph.node("MatMul", graph.input("mel_windows"), first))
    windows = graph.node("Gather", columns, graph.input("column_windows", np.int64))
    windows = graph.node("Reshape", windows, np.array([1, -1, 3 * encoder.conv2.in_channels]))
    x = graph.product(windows, encoder.conv2.weight.permute(0, 2, 1).flatten(1), after_gelu=True)
    x = graph.node("Add", graph.node("BiasGelu", x, encoder.conv2.bias), graph.input("positions"))
    committed = graph.input("committed", np.int64)
    for block in encoder.blocks:
        assert isinstance(block, EncoderBlock)
        attended = _attend_self(graph, x, block.attention, caches, sizes, causal=False)
        if block is encoder.blocks[-1]:  # the look-ahead has given its keys and values, and is done
            x, attended = (graph.node("Gather", rows, committed, axis=1) for rows in (x, attended))
        x = graph.node("Add", x, graph.linear(attended, block.attention.out))
        x = _feed_forward(graph, x, block.feed_forward)
    hidden = graph.node("Identity", graph.norm(x, encoder.norm), name=graph.output("hidden"))
    projected = graph.linear(hidden, network.decoder.audio_key_value)
    graph.cast(projected, np.float16, graph.output("keys_values", np.float16))
    return graph.serialise()


def decoder_graph(decoder: Decoder, heads: AlignmentHeads, full_range: bool, streams: int) -> bytes:
    graph = Graph(full_range, is_outline=streams > 1)
    texts = [_CacheInputs.declare(graph, f"text{at}", has_bias=False) for at in range(streams)]
    audios = [_CacheInputs.declare(graph, f"audio{at}", has_bias=True) for at in range(streams)]
    sizes = graph.input("sizes", np.int64)
    alignments: list[list[str]] = [[] for _ in audios]
    nothing = graph.node(
        "Identity", np.zeros((1, 0, decoder.stack.heads * head_size(decoder.stack)), np.float16)
    )
    x = graph.input("embedded")
    for layer, block in enumerate(decoder.blocks):
        assert isinstance(block, DecoderBlock)
        attended = _attend_self(graph, x, block.attention, texts, sizes, causal=True)
        x = graph.node("Add", x, graph.linear(attended, block.attention.out))
        cross, outputs = block.cross_attention, []
        queries = _split(graph, graph.linear(graph.norm(x, cross.norm), cross.query), sizes, streams)
        for audio, own, alignment in zip(audios, queries, alignments, strict=True):
            rows, *weights = audio.attend(
                graph, layer, cross.heads, [own, nothing, nothing], causal=False, weights=layer in heads
            )
            outputs.append(rows)
            alignment += [graph.node("Gather", each, np.array(heads[layer]), axis=1) for each in weights]
        x = graph.node("Add", x, graph.linear(_join(graph, outputs), cross.out))
        x = _feed_forward(graph, x, block.feed_forward)
    for at, alignment in enumerate(alignments):
        joined = graph.cast(graph.node("Concat", *alignment, axis=1), np.float32)
        graph.node("ReduceMean", joined, np.array([0, 1]), keepdims=0, name=graph.output(f"attention{at}"))
    scored = graph.norm(graph.node("Gather", x, graph.input("scored", np.int64), axis=1), decoder.norm)
    graph.node("Identity", scored, name=graph.output("hidden"))
    return graph.serialise()


def logits_graph(decoder: Decoder, full_range: bool) -> bytes:
    """Half of the decoder's weights. With no cache in it, one run serves a batch of any size."""
    graph = Graph(full_range)
    graph.product(graph.input("hidden"), decoder.logits.weight, name=graph.output("logits"))
    return graph.serialise()


def _attend_self(
    graph: Graph, x: str, part: SelfAttention, caches: Sequence[_CacheInputs], sizes: str, *, causal: bool
) -> str:
    packed = _split(graph, graph.linear(graph.norm(x, part.norm), part.query_key_value), sizes, len(caches))
    outputs: list[str] = []
    for cache, own in zip(caches, packed, strict=True):
        if outputs and not causal:  # it may be the same stream's next chunk, so it waits for the one before
            no_shape = graph.node("Shape", graph.node("Size", outputs[-1]))
            cache = replace(cache, slots=graph.node("Expand", cache.slots, no_shape))
        outputs += cache.attend(graph, part.layer, part.heads, [own, "", ""], causal=causal)
    return _join(graph, outputs)


def _feed_forward(graph: Graph, x: str, part: FeedForward) -> str:
    inner = graph.node("BiasGelu", graph.product(graph.norm(x, part.norm), part.up.weight), part.up.bias)
    change = graph.node("Add", graph.product(inner, part.down.weight, after_gelu=True), part.down.bias)
    return graph.node("Add", x, change)


def _split(graph: Graph, rows: str, sizes: str, streams: int) -> list[str]:
    """Each stream's own rows, in the caches' number format."""
    rows = graph.cast(rows, np.float16)
    return graph.nodes("Split", [rows, sizes], [None] * streams, axis=1) if streams > 1 else [rows]


def _join(graph: Graph, parts: Sequence[str]) -> str:
    return graph.cast(graph.node("Concat", *parts, axis=1) if len(parts) > 1 else parts[0], np.float32)
