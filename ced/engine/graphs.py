"""ONNX Runtime graphs of linear, layer-norm and GELU modules, with the products in int8.

Activations are scaled row by row and the products are exact integers, so a row's result does not depend on
what else is in the batch. A scale per tensor would leak between streams and from later frames.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

Rows = NDArray[np.float32]  # [rows, width]
Program = Callable[..., list[Rows]]

_BLOCK_ROWS = 256  # keeps the steps around a product in the processor's cache
_MIN_WEIGHTS_TO_SHARE = 2_000_000  # below this, waking another thread costs more than it saves


class Graph:
    """Values are known by name: those given here, and those that the methods return."""

    def __init__(self, *inputs: str) -> None:
        self._inputs = inputs
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._largest = 0

    def apply(self, x: str, *layers: nn.Module) -> str:
        for layer in layers:
            if isinstance(layer, nn.LayerNorm):
                x = self._node("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)
            elif isinstance(layer, nn.GELU):
                x = self._node("Gelu", x, domain="com.microsoft")
            else:
                assert isinstance(layer, nn.Linear)
                x = self._linear(x, layer)
        return x

    def add(self, left: str, right: str) -> str:
        return self._node("Add", left, right)

    def compile(self, *outputs: str, threads: int) -> Program:
        """A function from the inputs' rows to the outputs' rows."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads if self._largest >= _MIN_WEIGHTS_TO_SHARE else 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self._serialise(outputs), options, ["CPUExecutionProvider"])
        names, wanted = self._inputs, list(outputs)

        def run(*inputs: Rows) -> list[Rows]:
            if len(inputs[0]) <= _BLOCK_ROWS:
                return session.run(wanted, dict(zip(names, inputs, strict=True)))
            count = -(-len(inputs[0]) // _BLOCK_ROWS)
            blocks = map(run, *(np.array_split(rows, count) for rows in inputs))
            return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

        return run

    def _linear(self, x: str, layer: nn.Linear) -> str:
        self._largest = max(self._largest, layer.weight.numel())
        values, scales = _quantise_weight(layer.weight)
        step, zero = np.float32(1 / 127), np.uint8(128)
        # A row of zeros divides to NaN, which becomes some byte, and the last product makes it zero again.
        scale = self._node("ReduceMax", self._node("Abs", x), axes=[1])
        rounded = self._node("QuantizeLinear", self._node("Div", x, scale), step, zero)
        product = self._node(
            "MatMulIntegerToFloat", rounded, values.T, step, scales, zero, domain="com.microsoft"
        )
        y = self._node("Mul", product, scale)
        return y if layer.bias is None else self._node("Add", y, layer.bias)

    def _serialise(self, outputs: tuple[str, ...]) -> bytes:
        ends = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in names]
            for names in (self._inputs, outputs)
        )
        graph = helper.make_graph(self._nodes, "layers", next(ends), next(ends), self._constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()

    def _node(self, operation: str, *inputs: str | Tensor | np.generic, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operation, names, [output], **attributes))
        return output

    def _constant(self, value: Tensor | np.generic) -> str:
        array = value.contiguous().numpy() if isinstance(value, Tensor) else np.array(value)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name


def _quantise_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    # AVX2 sums two neighbouring byte products in 16 bits. Holding each pair's sum to 128 rules out overflow.
    weight = weight.contiguous()
    even = weight.shape[1] // 2 * 2
    values, scales = [], []
    for rows in weight.split(512):  # in pieces that fit the processor's cache
        pairs = (rows[:, 0:even:2] + rows[:, 1:even:2]).abs_().amax(1)
        scale = torch.maximum(rows.abs().amax(1), pairs).clamp(min=1e-12) / 127
        values.append((rows / scale[:, None]).round_().to(torch.int8))
        scales.append(scale)
    return torch.cat(values), torch.cat(scales)
