"""One step of distillation: its optimisers, the processes that share it, and the state to checkpoint."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.attention import SDPBackend, sdpa_kernel

from ced.training.config import TrainingConfig, TrainingError
from ced.training.losses import Losses, distil
from ced.training.student import DECODER_STRIDE, ENCODER_STRIDE, Student, frozen_network
from ced.training.teacher import Targets, Teacher
from ced.training.windows import Window
from ced.whisper.adapter import Adapter, read_metadata
from ced.whisper.checkpoint import Checkpoint, load_tokenizer
from ced.whisper.shortening import short_silence
from ced.whisper.weights import fits

T = TypeVar("T")

_SILENCE_LEARNING_RATE = 5e-3
_WARM_UP_STEPS = 10
_DECAY_SHARE = 0.8  # the learning rate falls to zero over this last share of the run
_STRENGTHS = (1.0, 0.85, 0.7, 0.55)  # see `choose_strength`
# cuDNN's kernel is left out, since it makes a new plan for each shape, and every batch has a different shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

_MOMENTUM = 0.9
# Each Newton-Schulz iteration applies this odd polynomial to the singular values, which end near 1.
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 6


@dataclass(frozen=True)
class ProcessGroup:
    """The processes of a run: one, or those that `torchrun` started on any number of GPUs and machines."""

    rank: int
    size: int
    device: torch.device

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def broadcast(self, value: T) -> T:
        """Returns the main process's `value`, so that only its clock and its files steer the run."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, src=0)
        return box[0]

    def average(self, tensors: Sequence[Tensor]) -> None:
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            totals = flat.split([tensor.numel() for tensor in tensors])
            for tensor, total in zip(tensors, totals, strict=True):
                tensor.copy_(total.view_as(tensor) / self.size)


@contextmanager
def join_processes(device: torch.device) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup(0, 1, device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()


class Trainer:
    def __init__(self, config: TrainingConfig, group: ProcessGroup) -> None:
        self._group = group
        checkpoint = Checkpoint.open(config.model)
        self.tokenizer = load_tokenizer(checkpoint)
        stock = checkpoint.load_weights()
        self.fingerprint, self.fingerprint_bf16 = stock.fingerprints()
        silence = short_silence(stock, ENCODER_STRIDE, DECODER_STRIDE)
        network = frozen_network(stock, group.device)
        self.dimensions = stock.dimensions
        self._teacher = Teacher(network, checkpoint.alignment_heads(), self.tokenizer)
        torch.manual_seed(config.seed)
        self.student = Student(network, silence, config.rank).to(group.device)
        if config.init:
            self._start_from(config.init)
        self._parameters = self.student.trainable()
        self._peak_rates = (config.learning_rate, _SILENCE_LEARNING_RATE)
        self._optimisers = (
            Muon([parameter for parameter in self._parameters.values() if parameter.ndim == 2], 0.0),
            torch.optim.Adam([self.student.encoder_silence, self.student.decoder_silence], 0.0),
        )

    def _start_from(self, path: Path) -> None:
        adapter = Adapter.read(path)
        if not fits(read_metadata(path), (self.fingerprint, self.fingerprint_bf16)):
            raise TrainingError(f"{path} was trained for '{adapter.checkpoint_name}', not for these weights")
        try:
            self.student.start_from(adapter)
        except ValueError:
            rank = max((len(down) for _, down in adapter.lora.values()), default=0)
            raise TrainingError(f"{path} has other shapes than this run: its --rank was {rank}") from None

    def teach(self, batches: Sequence[Sequence[Window]]) -> list[Targets]:
        with self._autocast():
            return self._teacher.teach(batches)

    def learn(self, batch: Targets, step: int, progress: float, random: np.random.Generator) -> Losses:
        """Takes one optimiser step. `progress` is the share of the run's budget that is spent."""
        losses = self._losses(batch, random)
        losses.total.backward()
        parameters = list(self._parameters.values())
        self._group.average([parameter.grad for parameter in parameters if parameter.grad is not None])
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        if not norm.isfinite():
            raise TrainingError(f"the loss diverged at step {step}: lower --learning-rate")
        share = min((step + 1) / _WARM_UP_STEPS, 1.0, (1 - progress) / _DECAY_SHARE)
        for optimiser, peak in zip(self._optimisers, self._peak_rates, strict=True):
            optimiser.param_groups[0]["lr"] = peak * share
            optimiser.step()
            optimiser.zero_grad()
        return losses

    @torch.no_grad()
    def validate(self, batches: Sequence[Targets]) -> dict[str, float]:
        rows = [self._losses(batch, np.random.default_rng(0)).as_floats() for batch in batches]
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def choose_strength(self, batches: Sequence[Targets]) -> float:
        """Scales the encoder's LoRA down for as long as that lowers the loss, and returns the scale.

        Small batches leave noise in the weights, so a weaker LoRA may be the better one.
        """
        best, lowest = 1.0, np.inf
        for strength in _STRENGTHS:
            self.student.set_strength(strength)
            if (loss := self.validate(batches)["total"]) >= lowest:
                break
            best, lowest = strength, loss
        self.student.set_strength(best)
        return best

    def state(self) -> dict[str, Any]:
        parameters = {name: parameter.detach() for name, parameter in self._parameters.items()}
        return {
            "parameters": parameters,
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        for name, parameter in self._parameters.items():
            parameter.copy_(state["parameters"][name])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)

    def _losses(self, batch: Targets, random: np.random.Generator) -> Losses:
        with self._autocast():
            return distil(self.student, batch, self.tokenizer, random)

    @contextmanager
    def _autocast(self) -> Iterator[None]:
        kind = self._group.device.type
        with torch.autocast(kind, torch.bfloat16, enabled=kind == "cuda"), sdpa_kernel(_ATTENTION_KERNELS):
            yield


class Muon(torch.optim.Optimizer):
    """The Muon optimiser: Nesterov momentum, with the singular values of each update set to about one.

    Rare directions then learn as fast as common ones. PyTorch's own Muon handles one matrix at a time, in
    bfloat16, which is slow on a GPU and on most CPUs. This one batches the matrices of each shape.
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
            # This scale gives the size of a typical Adam update, so learning rates mean the same in both.
            scale = group["lr"] * 0.2 * max(shape) ** 0.5
            torch._foreach_sub_(parameters, updates.contiguous().unbind(), alpha=scale)


def _orthogonalise(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    linear, cubic, quintic = _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = linear * x + (cubic * gram + quintic * gram @ gram) @ x
    return x
