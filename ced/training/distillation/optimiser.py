"""Muon, for the LoRA matrices."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
# Each Newton-Schulz iteration applies this odd polynomial to the singular values, which end near 1.
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 6


class Muon(torch.optim.Optimizer):
    """Momentum with its singular values set to one, so that rare directions learn as fast as common ones.

    PyTorch's own takes one matrix at a time, in bfloat16, which is slow on a GPU and on most CPUs.
    """

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(parameters, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        [group], by_shape = self.param_groups, defaultdict(list)
        for parameter in group["params"]:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
            by_shape[parameter.shape].append(parameter)
        for shape, parameters in by_shape.items():
            momenta = [self.state[parameter]["momentum"] for parameter in parameters]
            gradients = [parameter.grad for parameter in parameters]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            updates = _orthogonalise(torch.stack(gradients).lerp(torch.stack(momenta), _MOMENTUM))
            # The size of a typical Adam update, so that learning rates mean the same.
            torch._foreach_sub_(
                parameters, updates.contiguous().unbind(), alpha=group["lr"] * 0.2 * max(shape) ** 0.5
            )


def _orthogonalise(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    linear, cubic, quintic = _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = linear * x + (cubic * gram + quintic * gram @ gram) @ x
    return x
