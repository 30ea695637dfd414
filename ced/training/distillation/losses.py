"""How far the streaming student is from the teacher, in states and in token probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss, scaled_dot_product_attention

from ced.audio.mel import segment_mel
from ced.text.tokenizer import Tokenizer
from ced.training.distillation.masked import attend_masked, encode_masked
from ced.training.distillation.prefixes import DecoderRows, plan_rows
from ced.training.distillation.student import Student
from ced.training.distillation.teacher import TeacherTargets
from ced.whisper.masks import cross_mask, encoder_mask

# A batch has few tokens, so their gradients are mostly noise. Heavier weights drown that of the states.
_TEXT_WEIGHT = 0.2
_EDGE_WEIGHT = 0.08
_START_WEIGHT = 0.007
_SMOOTHING = 1e-3  # of a root near zero


@dataclass(frozen=True)
class Losses:
    states: Tensor  # mean squared error of the encoder's states
    hidden: Tensor  # root mean squared error of each token's last decoder state, each word heard whole
    text: Tensor  # KL divergence of the same tokens' probabilities
    edge: Tensor  # the same at a chunk's edge, where part of it cannot be avoided
    start: Tensor  # the same for language and no-speech
    changed: Tensor  # the share of tokens where the student would choose otherwise

    @property
    def total(self) -> Tensor:
        tokens = _TEXT_WEIGHT * self.text + _EDGE_WEIGHT * self.edge + _START_WEIGHT * self.start
        return self.states + self.hidden + tokens

    def as_floats(self) -> dict[str, float]:
        return {name: float(value.detach()) for name, value in (vars(self) | {"total": self.total}).items()}


def distil(
    student: Student, batch: Sequence[TeacherTargets], tokenizer: Tokenizer, random: np.random.Generator
) -> Losses:
    network, memory = student.network, student.silence.encoder
    examples = [targets.example for targets in batch]
    mels = [torch.from_numpy(segment_mel(example.samples, network.dimensions.mels)) for example in examples]
    plans = [encoder_mask(targets.example.steps(len(targets.states)), memory) for targets in batch]
    states = encode_masked(network, memory, mels, plans)
    rows = [plan_rows(targets, tokenizer, random) for targets in batch]
    hidden = _decode(student, states, rows)

    pairs = list(zip(hidden, rows, strict=True))
    groups = [
        torch.cat([own[plan.trunk] for own, plan in pairs]),
        torch.cat([own[plan.branch] for own, plan in pairs]),
        torch.stack([own[0] for own in hidden]),
    ]
    text, edge, start = (
        network.decoder.logits(torch.cat(groups)).float().split([len(group) for group in groups])
    )
    text_targets = torch.cat(
        [targets.logits[: len(plan.trunk)] for targets, plan in zip(batch, rows, strict=True)]
    )
    edge_targets = torch.cat(
        [targets.logits[plan.branch_targets] for targets, plan in zip(batch, rows, strict=True)]
    )
    waits = torch.cat([plan.branch_waits for plan in rows])
    return Losses(
        states=mse_loss(torch.cat(states).float(), torch.cat([targets.states for targets in batch]).float()),
        hidden=_distance(student.readout.errors(groups[0], text_targets)),
        text=_divergence(text, text_targets),
        edge=_divergence(edge, _with_waiting(edge_targets, waits, tokenizer.end_of_text)),
        start=_divergence(start, torch.stack([targets.start_logits for targets in batch])),
        changed=(text.argmax(1) != text_targets.argmax(1)).sum() / max(len(text), 1),
    )


def _distance(errors: Tensor) -> Tensor:
    """The root keeps the few tokens that only the future explains from outweighing the rest."""
    return (errors.square().mean(1) + _SMOOTHING).sqrt().sum() / max(len(errors), 1)


def _with_waiting(logits: Tensor, waits: Tensor, end_of_text: int) -> Tensor:
    """Log-probabilities in which a share `waits` of each row has moved to end-of-text."""
    mixed = logits.log_softmax(1) + (1 - waits).clamp(min=1e-9).log()[:, None]
    mixed[:, end_of_text] = torch.logaddexp(mixed[:, end_of_text], waits.log())
    return mixed


def _divergence(logits: Tensor, target_logits: Tensor) -> Tensor:
    target = target_logits.log_softmax(1)
    # The clamp keeps denormal numbers, which are very slow on a CPU, out of the products.
    return (target.clamp(min=-50).exp() * (target - logits.log_softmax(1))).sum() / max(len(logits), 1)


def _decode(student: Student, states: Sequence[Tensor], rows: Sequence[DecoderRows]) -> Sequence[Tensor]:
    decoder, memory = student.network.decoder, student.silence.decoder
    sizes = [len(plan.tokens) for plan in rows]
    audio = [decoder.project_audio(own).unbind() for own in states]
    masks = [cross_mask(plan.frames, len(own), memory) for own, plan in zip(states, rows, strict=True)]

    def attend_text(_layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        parts = zip(queries.split(sizes, -2), keys_values.split(sizes, -2), rows, strict=True)
        outputs = [
            scaled_dot_product_attention(own[None], past[:1], past[1:], plan.mask)[0]
            for own, past, plan in parts
        ]
        return torch.cat(outputs, dim=1)

    def attend_audio(layer: int, queries: Tensor) -> Tensor:
        parts = zip(queries.split(sizes, -2), audio, masks, strict=True)
        return torch.cat(
            [attend_masked(memory, layer, own, heard[layer], mask) for own, heard, mask in parts], 1
        )

    tokens, positions = (
        torch.cat([plan.tokens for plan in rows]),
        torch.cat([plan.positions for plan in rows]),
    )
    return decoder(tokens, positions, attend_text, attend_audio).split(sizes)
