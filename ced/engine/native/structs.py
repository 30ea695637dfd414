"""Building the C's structs from packed weights. Each array's shape is checked against the checkpoint."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ced.engine.native import library as c
from ced.engine.native.packing import Packed, padded
from ced.errors import ModelError
from ced.whisper.dimensions import AlignmentHeads, Dimensions, TransformerConfig
from ced.whisper.shortlist import LENGTH


class Structs:
    """Builds structs that point into `packed` and into this object, which must therefore outlive them."""

    def __init__(self, packed: Packed) -> None:
        self._packed = packed
        self._keep_alive: list[np.ndarray] = []

    def encoder(self, dimensions: Dimensions) -> Any:
        stack = dimensions.encoder
        blocks = [self._block(f"encoder.blocks.{layer}", stack) for layer in range(stack.layers)]
        return c.Encoder(
            self._stack("encoder", stack, blocks, self._attention(stack, memory="encoder")),
            self._float_linear("encoder.conv1", 3 * dimensions.mels, stack.width),
            self.linear("encoder.conv2", 3 * padded(stack.width), stack.width),
        )

    def decoder(self, dimensions: Dimensions, heads: AlignmentHeads) -> Any:
        stack, width, blocks = dimensions.decoder, dimensions.decoder.width, []
        alignment_indices = np.full((stack.layers, stack.heads), -1, np.int32)
        for index, (layer, head) in enumerate(alignment_pairs(heads)):
            alignment_indices[layer, head] = index
        self._keep_alive.append(alignment_indices)
        for layer in range(stack.layers):
            name = f"decoder.blocks.{layer}"
            blocks.append(block := self._block(name, stack))
            block.cross_attention = self._sublayer(
                f"{name}.cross_attention", "query", "out", width, width, width
            )
            block.audio_key_value = self.linear(f"{name}.audio_key_value", width, 2 * width)
            block.alignment = alignment_indices[layer].ctypes.data
        return c.Decoder(
            self._stack("decoder", stack, blocks, self._attention(stack, is_causal=True)),
            self._address("decoder.tokens", np.float16, dimensions.vocabulary, padded(width)),
            self._attention(stack, memory="decoder"),
        )

    def output_layer(self, dimensions: Dimensions) -> Any:
        """Returns a `Shortlist` if the weights were packed with one, and otherwise a `Linear`."""
        width, vocabulary = dimensions.decoder.width, dimensions.vocabulary
        exact = self.linear("decoder.logits", width, vocabulary)
        if "shortlist" not in self._packed.facts:
            return exact
        rank, first_special, tail_gain = self._packed.facts["shortlist"]
        _check("vocabulary", vocabulary, c.MAX_VOCABULARY)
        _check("first special token", first_special, vocabulary)
        _check("shortlist's rank", rank, 3 * padded(width))
        return c.Shortlist(
            self._float_linear("shortlist.project", padded(width), rank),
            self.linear("shortlist.estimate", rank, vocabulary),
            exact,
            LENGTH,
            first_special // c.PADDING * c.PADDING,  # the C reads the estimates in whole groups
            tail_gain,
        )

    def memory_frames(self, side: str) -> range:
        """The `Memory.frames` of the "encoder" or the "decoder". It is empty without a silence memory."""
        start, stop, step, _bias = self._packed.facts.get(f"{side}.memory", (0, 0, 1, 0.0))
        return range(start, stop, step)

    def linear(self, name: str, inputs: int, outputs: int) -> Any:
        _check(f"count of inputs to {name}", inputs, c.MAX_WIDTH)
        inputs, outputs = padded(inputs), padded(outputs)
        return c.Linear(
            inputs,
            outputs,
            self._address(f"{name}.bytes", np.uint8, outputs, inputs),
            self._address(f"{name}.scales", np.float32, outputs),
            self._address(f"{name}.bias", np.float32, outputs),
            self._address(f"{name}.balance", np.float32, inputs),
        )

    def _stack(self, side: str, stack: TransformerConfig, blocks: list[Any], attention: Any) -> Any:
        return c.Stack(
            stack.layers,
            padded(stack.width),
            (c.Block * stack.layers)(*blocks),
            self._address(f"{side}.positions", np.float32, stack.positions, padded(stack.width)),
            self._norm(f"{side}.norm", stack.width),
            attention,
        )

    def _block(self, name: str, stack: TransformerConfig) -> Any:
        width, hidden = stack.width, stack.hidden
        return c.Block(
            self._sublayer(f"{name}.attention", "query_key_value", "out", width, 3 * width, width),
            self._sublayer(f"{name}.feed_forward", "up", "down", width, hidden, hidden),
        )

    def _sublayer(self, name: str, first: str, second: str, width: int, outputs: int, inputs: int) -> Any:
        """`outputs` is the `first` layer's output width, and `inputs` is the `second` one's input width."""
        return c.Sublayer(
            self._norm(f"{name}.norm", width),
            self.linear(f"{name}.{first}", width, outputs),
            self.linear(f"{name}.{second}", inputs, width),
        )

    def _attention(self, stack: TransformerConfig, memory: str = "", is_causal: bool = False) -> Any:
        size, count = stack.width // stack.heads, len(self.memory_frames(memory))
        _check("head size", size, c.MAX_HEAD_SIZE)
        _check("count of positions", stack.positions, c.MAX_SLOTS // 2)
        attention = c.Attention(stack.heads, size, is_causal=is_causal)
        if count:
            _check("silence memory's length", count, c.MAX_SLOTS // 2)
            capacity, size = padded(count, c.LANES), padded(size, c.LANES)
            slots = self._address(
                f"{memory}.memory", np.float16, stack.layers, stack.heads, 2, capacity * size
            )
            cache = c.Cache(slots, capacity, size, stack.heads * 2 * capacity * size)
            attention.memory = c.Memory(cache, count, self._packed.facts[f"{memory}.memory"][-1])
        return attention

    def _float_linear(self, name: str, inputs: int, outputs: int) -> Any:
        outputs = padded(outputs)
        weights = self._address(f"{name}.weights", np.float16, outputs // c.LANES, inputs, c.LANES)
        return c.FloatLinear(inputs, outputs, weights, self._address(f"{name}.bias", np.float32, outputs))

    def _norm(self, name: str, width: int) -> Any:
        return c.Norm(
            width, *(self._address(f"{name}.{part}", np.float32, padded(width)) for part in ("gain", "bias"))
        )

    def _address(self, name: str, dtype: DTypeLike, *shape: int) -> int:
        array = self._packed.arrays[name]
        if (array.dtype, array.shape) != (dtype, shape) or not array.flags.c_contiguous:
            raise ModelError(f"{name} has the shape {array.shape}, and this checkpoint needs {shape}")
        return array.ctypes.data


def alignment_pairs(heads: AlignmentHeads) -> list[tuple[int, int]]:
    """Returns the distinct (layer, head) pairs, in order."""
    return sorted({(layer, head) for layer in heads for head in heads[layer]})


def _check(what: str, value: int, limit: int) -> None:
    if not 0 < value <= limit:
        raise ModelError(
            f"the native engine cannot run this model: its {what} is {value}, and the limit is {limit}"
        )
