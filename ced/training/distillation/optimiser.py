"""Muon for the low-rank matrices, and Adam for the silence memory."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9


class Muon(torch.optim.Optimizer):
    """Momentum with its singular values set to one, so that rare directions learn as fast as common ones.

    PyTorch's own iterates in bfloat16, which most CPUs emulate slowly. Low-rank factors are thin enough
    to orthogonalise exactly.
    """

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(parameters, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
                momentum = self.state[parameter]["momentum"].lerp_(parameter.grad, 1 - _MOMENTUM)
                update = _orthogonalise(parameter.grad.lerp(momentum, _MOMENTUM))
                # The size of a typical Adam update, so that learning rates mean the same.
                parameter.sub_(update, alpha=group["lr"] * 0.2 * max(parameter.shape) ** 0.5)


def _orthogonalise(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    # MPS has no `eigh`, and this is only [rank, rank].
    values, vectors = torch.linalg.eigh((matrix @ matrix.T).cpu())
    inverse_root = (vectors * (values.clamp(min=0) + 1e-6).rsqrt()) @ vectors.T
    return inverse_root.to(matrix.device) @ matrix
