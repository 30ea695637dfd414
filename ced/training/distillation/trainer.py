"""One step of distillation, and the state that a checkpoint must hold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ced.engine.eager import EagerEngine
from ced.engine.native.calls import Caller
from ced.engine.native.engine import NativeEngine
from ced.engine.native.packing import pack
from ced.engine.protocol import Engine
from ced.training.config import TrainingConfig, TrainingError
from ced.training.distillation.losses import Losses, distil
from ced.training.distillation.optimiser import Muon
from ced.training.distillation.student import DECODER_STRIDE, ENCODER_STRIDE, Student
from ced.training.distillation.teacher import Teacher, TeacherTargets
from ced.training.team import Team
from ced.whisper.adapter import Adapter, read_metadata
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.shortening import short_silence
from ced.whisper.vocabulary import load_tokenizer
from ced.whisper.weights import fits

_SILENCE_LEARNING_RATE = 5e-3
_WARM_UP_STEPS = 10
_TEACHERS_STRIDES = (6, 6)
_DECAY_SHARE = 0.8  # of the run, over which the learning rate falls to zero


class Trainer:
    def __init__(self, config: TrainingConfig, team: Team) -> None:
        self._team = team
        checkpoint = Checkpoint.open(config.model)
        self.tokenizer = load_tokenizer(checkpoint)
        stock = checkpoint.load_weights()
        self.fingerprint, self.fingerprint_bf16 = stock.fingerprints()
        silence = short_silence(stock, ENCODER_STRIDE, DECODER_STRIDE)
        on_cpu = team.device.type == "cpu"
        self._bfloat16 = team.device.type == "cuda"
        heads, teachers_silence = checkpoint.alignment_heads(), short_silence(stock, *_TEACHERS_STRIDES)
        engine: Engine
        if on_cpu:  # with no shortlist, since the student learns from every logit
            engine = NativeEngine(
                stock.dimensions, heads, pack(stock, teachers_silence), Caller(torch.get_num_threads())
            )
        else:
            network = stock.network().to(team.device, torch.bfloat16 if self._bfloat16 else torch.float32)
            engine = EagerEngine(network, heads, teachers_silence)
        self.teacher = Teacher(engine, self.tokenizer)

        torch.manual_seed(config.seed)
        self.student = Student(stock.network(), silence, config.rank, int8=on_cpu).to(team.device)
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

    def learn(
        self, batch: Sequence[TeacherTargets], step: int, progress: float, random: np.random.Generator
    ) -> Losses:
        losses = self._losses(batch, random)
        losses.total.backward()
        parameters = list(self._parameters.values())
        self._team.average([parameter.grad for parameter in parameters if parameter.grad is not None])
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
    def validate(self, batches: Sequence[Sequence[TeacherTargets]]) -> dict[str, float]:
        rows = [self._losses(batch, np.random.default_rng(0)).as_floats() for batch in batches]
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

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

    def _losses(self, batch: Sequence[TeacherTargets], random: np.random.Generator) -> Losses:
        with torch.autocast(self._team.device.type, torch.bfloat16, enabled=self._bfloat16):
            return distil(self.student, batch, self.tokenizer, random)
