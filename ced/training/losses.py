"""How far the streaming student is from the teacher, in states and in token probabilities."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ced.text.tokenizer import Tokenizer
from ced.training.masked import decode_masked, encode_masked, padded
from ced.training.prefixes import plan_rows
from ced.training.student import Student
from ced.training.teacher import NO_LANGUAGE, Targets, logits_of

# A batch has few tokens, so the gradients of the token losses are mostly noise. With larger weights, they
# pull the encoder's states away from the teacher's.
_TEXT_WEIGHT = 0.2
_EDGE_WEIGHT = 0.08
_START_WEIGHT = 0.007
_LANGUAGE_LOG_ODDS = 4  # added to the logit of the manifest's language, if the teacher prefers another
# The decoder's errors are divided by the gains of its last layer norm. Some gains are almost zero, so they
# are clamped to this share of the median.
_LEAST_GAIN = 0.3
_SMOOTHING = 1e-3  # keeps the square root's gradient finite near zero


@dataclass(frozen=True)
class Losses:
    states: Tensor  # mean squared error of the encoder's states
    hidden: Tensor  # root mean squared error of the decoder's last states, for words that were heard whole
    text: Tensor  # KL divergence of the same tokens' probabilities
    edge: Tensor  # KL divergence at a chunk's edge. It cannot reach zero, since the student lacks audio
    start: Tensor  # KL divergence for the language and no-speech tokens
    changed: Tensor  # the share of tokens where the two disagree on the best. It is only logged

    @property
    def total(self) -> Tensor:
        tokens = _TEXT_WEIGHT * self.text + _EDGE_WEIGHT * self.edge + _START_WEIGHT * self.start
        return self.states + self.hidden + tokens

    def as_floats(self) -> dict[str, float]:
        values = vars(self) | {"total": self.total}
        return dict(zip(values, torch.stack(list(values.values())).tolist(), strict=True))


def distil(student: Student, targets: Targets, tokenizer: Tokenizer, random: np.random.Generator) -> Losses:
    network, silence, windows = student.network, student.silence, targets.windows
    device = network.device
    mels, steps = [window.mel for window in windows], [window.steps for window in windows]
    states = encode_masked(network, silence.encoder, mels, steps)
    is_real = padded([np.ones(window.frames, np.float32) for window in windows], device)
    plans = [plan_rows(*pair, tokenizer, random) for pair in zip(windows, targets.labels, strict=True)]
    rows = padded([plan.rows for plan in plans], device)
    hidden = decode_masked(network, silence.decoder, states, rows)

    # A plan's row indices count within its own window. These offsets make them count across the batch.
    strides = np.array([[rows.shape[2]], [targets.hidden.shape[1]]])
    groups = [
        np.hstack([getattr(plan, name) + at * strides for at, plan in enumerate(plans)])
        for name in ("text", "edge", "start")
    ]
    sizes = [group.shape[1] for group in groups]
    student_rows, teacher_rows = padded([np.hstack(groups)], device)[0]
    hidden, wanted = hidden[student_rows].float(), targets.hidden.flatten(0, 1)[teacher_rows].float()
    text, edge, start = logits_of(network, hidden).split(sizes)
    text_targets, edge_targets, start_targets = logits_of(network, wanted).split(sizes)
    window_of_start_row = teacher_rows[sizes[0] + sizes[1] :] // targets.hidden.shape[1]
    languages = targets.languages[window_of_start_row]
    waits = padded([np.concatenate([plan.waits for plan in plans])], device)[0]
    gains = network.decoder.norm.weight.abs()
    return Losses(
        states=((states.float() - targets.states.float()).square().mean(2) * is_real).sum() / is_real.sum(),
        hidden=_distance((hidden - wanted)[: sizes[0]] / gains.clamp(min=_LEAST_GAIN * gains.median())),
        text=_divergence(text, text_targets),
        edge=_divergence(edge, _with_waiting(edge_targets, waits, tokenizer.end_of_text)),
        start=_divergence(start, _with_language(start_targets, languages)),
        changed=(text.argmax(1) != text_targets.argmax(1)).sum() / max(len(text), 1),
    )


def _with_language(logits: Tensor, languages: Tensor) -> Tensor:
    is_overruled = (languages != NO_LANGUAGE) & (logits.argmax(1) != languages)
    bonus = _LANGUAGE_LOG_ODDS * is_overruled[:, None].float()
    return logits.scatter_add(1, languages.clamp(min=0)[:, None], bonus)


def _distance(errors: Tensor) -> Tensor:
    """The mean of each row's root mean squared error.

    A few tokens cannot be matched without future audio, and the root keeps them from dominating the loss.
    """
    return (errors.square().mean(1) + _SMOOTHING).sqrt().sum() / max(len(errors), 1)


def _with_waiting(logits: Tensor, waits: Tensor, end_of_text: int) -> Tensor:
    """Log-probabilities in which a share `waits` of each row has moved to end-of-text."""
    mixed = logits.log_softmax(1) + (1 - waits).clamp(min=1e-9).log()[:, None]
    mixed[:, end_of_text] = torch.logaddexp(mixed[:, end_of_text], waits.log())
    return mixed


def _divergence(logits: Tensor, target_logits: Tensor) -> Tensor:
    target = target_logits.log_softmax(1)
    # The clamp keeps denormal numbers, which are very slow on a CPU, out of the backward pass.
    return (target.clamp(min=-50).exp() * (target - logits.log_softmax(1))).sum() / max(len(logits), 1)
