"""A frozen layer needs no weight gradient, so on a CPU both directions can use an int8 product."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ced.engine.fused.graph import Graph
from ced.engine.fused.runtime import has_exact_products, open_session, session_options

_BLOCK_ROWS = 256  # keeps the steps around a product in the processor's cache
_MIN_WEIGHTS_TO_SHARE = 2_000_000  # below this, waking another thread costs more than it saves


class Int8Product:
    def __init__(self, weight: Tensor) -> None:
        graph = Graph(has_exact_products())
        graph.product(graph.input("x"), weight, name=graph.output("y"))
        threads = torch.get_num_threads() if weight.numel() >= _MIN_WEIGHTS_TO_SHARE else 1
        self._session = open_session(graph.serialise(), session_options(threads))

    def __call__(self, x: Tensor) -> Tensor:
        blocks = [self._session.run(None, {"x": rows[None].numpy()})[0][0] for rows in x.split(_BLOCK_ROWS)]
        return torch.from_numpy(np.concatenate(blocks) if len(blocks) > 1 else blocks[0])


class _BothWays(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: "FrozenInt8") -> Tensor:
        context.layer = layer
        y = layer.product(x.detach())
        return y if layer.bias is None else y.add_(layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layer.transposed(gradients[0]), None


class FrozenInt8(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.product, self.transposed = Int8Product(layer.weight), Int8Product(layer.weight.T)
        self.bias: Tensor | None = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return _BothWays.apply(x, self)
