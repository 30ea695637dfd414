"""The teacher's last decoder states, which its engine does not give but its logits determine."""

import torch
from torch import Tensor, nn

from ced.whisper.network import Decoder

_RIDGE = 1e-6
_LEAST_GAIN = 0.3  # of the median. Logits say little of a channel that the last norm all but shuts


class Readout(nn.Module):
    inverse: Tensor  # [vocabulary, width]: the least-squares inverse of the product that gives logits
    gains: Tensor

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        weight, gains = decoder.logits.weight.double(), decoder.norm.weight.abs()
        gram = weight.T @ weight
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
        self.register_buffer("inverse", (weight @ gram.inverse()).float(), persistent=False)
        self.register_buffer("gains", gains.clamp(min=_LEAST_GAIN * gains.median()), persistent=False)

    def errors(self, hidden: Tensor, target_logits: Tensor) -> Tensor:
        """`hidden` less the states that gave `target_logits`, in units of a normalised state."""
        with torch.autocast(hidden.device.type, enabled=False):
            return (hidden.float() - target_logits.float() @ self.inverse) / self.gains
