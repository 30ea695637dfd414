"""The attention operator takes heads whose size is a multiple of 8. Zeros widen any other."""

import copy
import math

import torch
from torch import Tensor, nn

from ced.engine.fused.cache import head_size
from ced.whisper.dimensions import TransformerConfig
from ced.whisper.network import CrossAttention, Network, SelfAttention


@torch.no_grad()
def with_padded_heads(network: Network) -> Network:
    """It computes the same."""
    stacks = {"encoder": network.dimensions.encoder, "decoder": network.dimensions.decoder}
    if all(head_size(stack) * stack.heads == stack.width for stack in stacks.values()):
        return network
    network = copy.deepcopy(network)
    for side, stack in stacks.items():
        for part in getattr(network, side).modules():
            if isinstance(part, SelfAttention | CrossAttention):
                first = part.query_key_value if isinstance(part, SelfAttention) else part.query
                for values in first.parameters():  # scores are divided by the root of the new size
                    values[: stack.width] *= math.sqrt(head_size(stack) * stack.heads / stack.width)
                _pad_outputs(first, stack)
                part.out.weight.data = pad_heads(part.out.weight, stack)
    _pad_outputs(network.decoder.audio_key_value, stacks["decoder"])
    return network


def pad_heads(values: Tensor, stack: TransformerConfig) -> Tensor:
    """Along the last axis, which holds one head or several."""
    size = stack.width // stack.heads
    return nn.functional.pad(values.unflatten(-1, (-1, size)), (0, head_size(stack) - size)).flatten(-2)


def _pad_outputs(layer: nn.Linear, stack: TransformerConfig) -> None:
    layer.weight.data = pad_heads(layer.weight.T, stack).T
    layer.bias.data = pad_heads(layer.bias, stack)
