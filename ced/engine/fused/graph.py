"""Writing an ONNX graph whose products are in int8.

Activations are scaled row by row and the products are exact integers, so a row's result does not depend on
what else is in the batch. A scale per tensor would leak between streams and from later frames.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor, nn

Operand = str | Tensor | np.ndarray | np.generic

_CONTRIBUTED = {"BiasGelu", "Gelu", "GroupQueryAttention", "MatMulIntegerToFloat"}
_GELU_FLOOR = 0.17  # no output of it is further below 0
_GELU_ZERO = 16  # so the bytes above this one all go to positive values


class Graph:
    """Values are known by name. Rows are [1, rows, width]."""

    def __init__(self, full_range: bool, *, is_outline: bool = False) -> None:
        """Weights of `full_range` are more exact, and overflow on a CPU that sums byte products in 16 bits.

        An outline only names its weights, which are those of the same graph for one stream.
        """
        self._full_range, self._is_outline = full_range, is_outline
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._weights = 0

    def input(self, name: str, dtype: type = np.float32) -> str:
        self._inputs.append(_declared(name, dtype))
        return name

    def output(self, name: str, dtype: type = np.float32) -> str:
        self._outputs.append(_declared(name, dtype))
        return name

    def node(self, operation: str, *inputs: Operand, name: str = "", **attributes: Any) -> str:
        return self.nodes(operation, inputs, [name or None], **attributes)[0]

    def nodes(
        self, operation: str, inputs: Sequence[Operand], outputs: Sequence[str | None], **attributes: Any
    ) -> list[str]:
        """An output that is None gets a name of its own. An empty name leaves an input or output out."""
        given = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        names = [f"v{len(self._nodes)}.{at}" if name is None else name for at, name in enumerate(outputs)]
        domain = "com.microsoft" if operation in _CONTRIBUTED else ""
        self._nodes.append(helper.make_node(operation, given, names, domain=domain, **attributes))
        return names

    def cast(self, x: str, dtype: type, name: str = "") -> str:
        return self.node("Cast", x, name=name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def norm(self, x: str, layer: nn.LayerNorm) -> str:
        return self.node("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)

    def product(self, x: str, weight: Tensor, *, after_gelu: bool = False, name: str = "") -> str:
        """`x` times the transpose of `weight`, which is [outputs, inputs]."""
        values, scales = quantise_weight(weight[:1] if self._is_outline else weight, self._full_range)
        zero = _GELU_ZERO if after_gelu else 128
        peak = self.node("ReduceMax", x if after_gelu else self.node("Abs", x), np.array([2]))
        if after_gelu:
            peak = self.node("Max", peak, np.float32(_GELU_FLOOR * (255 - zero) / zero))
        # A row of zeros divides to NaN, which becomes some byte, and its peak of 0 makes it zero again.
        step = np.float32(1 / (255 - zero))
        rounded = self.node("QuantizeLinear", self.node("Div", x, peak), step, np.uint8(zero))
        return self.node(
            "MatMulIntegerToFloat", rounded, values.T, peak, scales / (255 - zero), np.uint8(zero), name=name
        )

    def linear(self, x: str, layer: nn.Linear) -> str:
        y = self.product(x, layer.weight)
        return y if layer.bias is None else self.node("Add", y, layer.bias)

    def serialise(self) -> bytes:
        graph = helper.make_graph(self._nodes, "ced", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def _constant(self, value: Tensor | np.ndarray | np.generic) -> str:
        """Weights are counted apart, so that they have the same names in graphs for any number of streams."""
        if isinstance(value, Tensor):
            array, name = value.detach().contiguous().numpy(), f"weight{self._weights}"
            self._weights += 1
        else:
            array, name = np.array(value), f"constant{len(self._constants)}"
        if not (self._is_outline and isinstance(value, Tensor)):
            self._constants.append(numpy_helper.from_array(array, name))
        return name


def quantise_weight(weight: Tensor, full_range: bool) -> tuple[Tensor, Tensor]:
    """Bytes, and a scale for each output."""
    even = weight.shape[1] // 2 * 2
    values, scales = [], []
    for rows in weight.contiguous().split(512):  # in pieces that fit the processor's cache
        peak = rows.abs().amax(1)
        if not full_range:  # AVX2 sums two neighbouring products in 16 bits, which a pair sum of 128 fits
            peak = torch.maximum(peak, (rows[:, 0:even:2] + rows[:, 1:even:2]).abs_().amax(1))
        scales.append(peak.clamp(min=1e-12) / 127)
        values.append((rows / scales[-1][:, None]).round_().to(torch.int8))
    return torch.cat(values), torch.cat(scales)


def _declared(name: str, dtype: type) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)
