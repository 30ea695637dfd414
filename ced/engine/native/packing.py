"""Quantising a network's weights, and laying them out in the order that the C reads them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ced.engine.native.library import GROUP, LANES, MAX_NORM, PADDING, RUN
from ced.whisper.shortlist import Shortlist
from ced.whisper.silence import Memory, Silence
from ced.whisper.weights import Floats, Weights

Arrays = dict[str, np.ndarray]
_ROWS_AT_ONCE = 128  # this many rows fit the processor's cache
_MAX_RELATIVE_GAIN = 20


@dataclass(frozen=True)
class Packed:
    """Everything that the native engine reads. The layout is the same for every processor."""

    arrays: Arrays
    facts: dict[str, Any] = field(default_factory=dict)  # small values that are stored as JSON


def pack(weights: Weights, silence: Silence | None = None, shortlist: Shortlist | None = None) -> Packed:
    """Packs a network. Without `silence` it is stock Whisper. Without `shortlist`, every token is scored."""
    packed, tensors = Packed({}), weights.arrays

    def put(name: str, arrays: Arrays) -> None:
        packed.arrays.update({f"{name}.{part}": array for part, array in arrays.items()})

    for name in (name.removesuffix(".bias") for name in tensors if name.endswith(".bias")):
        weight, bias = weights.layer(name)
        if name.endswith(".norm"):
            put(name, {"gain": pad(weight, 0), "bias": pad(bias, 0)})
        elif name == "encoder.conv1":  # a convolution is a linear layer over three concatenated rows
            put(name, _float_linear(weight.swapaxes(1, 2).reshape(len(weight), -1), bias))
        elif name == "encoder.conv2":
            put(name, pack_linear(pad(weight.swapaxes(1, 2), 2).reshape(len(weight), -1), bias))
        elif name == "decoder.audio_key_value":
            layers, gain = weights.dimensions.decoder.layers, tensors["encoder.norm.weight"]
            for layer, pair in enumerate(zip(np.split(weight, layers), np.split(bias, layers), strict=True)):
                put(f"decoder.blocks.{layer}.audio_key_value", pack_linear(*pair, gain))
        else:  # a sublayer's first linear layer follows a layer norm, and its second does not
            sublayer, _, part = name.rpartition(".")
            norm_gain = None if part in ("out", "down") else tensors[f"{sublayer}.norm.weight"]
            put(name, pack_linear(weight, bias, norm_gain))
    put("decoder", {"tokens": pad(tensors["decoder.tokens"], 1).astype(np.float16)})
    for side in ("encoder", "decoder"):
        put(side, {"positions": pad(tensors[f"{side}.positions"], 1)})
        if memory := getattr(silence, side, None):
            put(side, {"memory": _memory_slots(memory)})
            frames = memory.frames
            packed.facts[f"{side}.memory"] = [frames.start, frames.stop, frames.step, memory.bias]
    output = tensors["decoder.logits.weight"]
    put("decoder.logits", pack_linear(output, None, tensors["decoder.norm.weight"], in_panels=not shortlist))
    if shortlist:
        project = pad(shortlist.project, 1)
        put("shortlist.project", _float_linear(project, -shortlist.project @ shortlist.mean))
        put("shortlist.estimate", pack_linear(output @ shortlist.basis, output @ shortlist.mean))
        packed.facts["shortlist"] = [len(project), shortlist.first_special, shortlist.tail_gain]
    return packed


def pack_linear(
    weight: Floats, bias: Floats | None = None, gain: Floats | None = None, in_panels: bool = True
) -> Arrays:
    """Quantises `weight` [outputs, inputs] to int8, with one scale for each output. See `Linear` in linear.h.

    `gain` is the weight of the layer norm that feeds this layer, if there is one. Without `in_panels`, each
    output's weights stay contiguous, which suits a shortlist.
    """
    # A few input channels with a large gain would leave few int8 levels for the others. So each input is
    # divided by the square root of its relative gain, and its weights are multiplied by the same.
    smoothing = np.ones(weight.shape[1], np.float32) if gain is None else np.abs(gain) + np.float32(1e-12)
    smoothing = np.sqrt((smoothing / np.median(smoothing)).clip(1 / _MAX_RELATIVE_GAIN, _MAX_RELATIVE_GAIN))
    values = np.full((padded(len(weight)), padded(weight.shape[1])), 128, np.uint8)
    scales = np.zeros(len(values), np.float32)
    for start in range(0, len(weight), _ROWS_AT_ONCE):
        rows = pad(weight[start : start + _ROWS_AT_ONCE] * smoothing, 1)
        outputs = slice(start, start + len(rows))
        # The scale must fit each weight into int8. It must also limit the norm of each set of weights that
        # shares a 16-bit sum, so that the sum cannot overflow. See RUN in linear.h.
        squares = np.square(rows).reshape(len(rows), -1, RUN // GROUP, GROUP)
        squares = np.einsum("rnsg->rng", squares)
        norms = np.sqrt((squares[..., 0::2] + squares[..., 1::2]).max((1, 2)))
        scales[outputs] = np.maximum(np.abs(rows).max(1) / 127, norms / MAX_NORM).clip(min=1e-14)
        values[outputs] = np.rint(rows / scales[outputs, None]) + 128
    if in_panels:
        groups = values.view(np.int32).reshape(-1, LANES, values.shape[1] // GROUP)
        values = np.ascontiguousarray(groups.swapaxes(1, 2)).view(np.uint8).reshape(values.shape)
    return {
        "bytes": values,
        "scales": scales,
        "balance": pad(1 / smoothing, 0),
        "bias": np.zeros_like(scales) if bias is None else pad(bias, 0),
    }


def padded(count: int, multiple: int = PADDING) -> int:
    return -(-count // multiple) * multiple


def pad(array: np.ndarray, *axes: int, multiple: int = PADDING, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Returns a contiguous array, padded with zeros to the next `multiple` along these axes."""
    extra = [(0, -size % multiple * (axis in axes)) for axis, size in enumerate(array.shape)]
    return np.ascontiguousarray(np.pad(array, extra) if any(after for _, after in extra) else array, dtype)


def _float_linear(weight: Floats, bias: Floats) -> Arrays:
    panels = pad(weight, 0, dtype=np.float16).reshape(-1, LANES, weight.shape[1]).swapaxes(1, 2)
    return {"weights": np.ascontiguousarray(panels), "bias": pad(bias, 0)}


def _memory_slots(memory: Memory) -> NDArray[np.float16]:
    """Lays out a silence memory like a `Cache` in attention.h: [layers, heads, 2, slots * size]."""
    slots = pad(memory.keys_values, 3, 4, multiple=LANES, dtype=np.float16)
    layers, _, heads, count, size = slots.shape
    keys = slots[:, 0].reshape(layers, heads, -1, LANES, size).swapaxes(3, 4)
    values = slots[:, 1].reshape(layers, heads, count, -1, LANES).swapaxes(2, 3)
    return np.stack([part.reshape(layers, heads, -1) for part in (keys, values)], axis=2)
