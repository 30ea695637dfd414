"""A frozen layer needs no weight gradient, so on a CPU both directions can use an int8 product."""

from typing import Any

import torch
from torch import Tensor, nn

from ced.engine.native.calls import Caller, Int8Linear


class _BothWays(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: "FrozenInt8") -> Tensor:
        context.layer = layer
        y = torch.from_numpy(layer.product(x.detach().numpy()))
        return y if layer.bias is None else y.add_(layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(context.layer.transposed(gradients[0].numpy())), None


class FrozenInt8(nn.Module):
    def __init__(self, layer: nn.Linear, caller: Caller) -> None:
        super().__init__()
        weight = layer.weight.numpy()
        self.out_features, self.in_features = weight.shape
        self.product, self.transposed = Int8Linear(weight, caller), Int8Linear(weight.T, caller)
        self.bias: Tensor | None = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return _BothWays.apply(x, self)
