"""The streaming encoder as one masked pass over whole segments, which is how it is trained."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ced.whisper.masks import ChunkPlan
from ced.whisper.network import Network
from ced.whisper.silence import Memory

_CPU_BLOCK_ROWS = 160


def encode_masked(
    network: Network, memory: Memory, mels: Sequence[Tensor], plans: Sequence[ChunkPlan]
) -> list[Tensor]:
    """Each segment's committed states, [frames, width]."""
    sizes = [len(plan.frames) for plan in plans]

    def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        parts = zip(queries.split(sizes, -2), keys_values.split(sizes, -2), plans, strict=True)
        return torch.cat(
            [attend_masked(memory, layer, own, fresh, plan.mask) for own, fresh, plan in parts], 1
        )

    rows = [
        network.encoder.embed(mel, 0, int(plan.committed.sum()))[plan.frames]
        for mel, plan in zip(mels, plans, strict=True)
    ]
    states = network.encoder(torch.cat(rows), attend).split(sizes)
    return [own[plan.committed] for own, plan in zip(states, plans, strict=True)]


def attend_masked(memory: Memory, layer: int, queries: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
    """Attend to [memory slots | keys_values] where `mask` allows.

    Most of the mask is False, so on a CPU each block of rows gathers only the columns that it can see.
    """
    slots = torch.cat([memory.keys_values[layer].to(queries.dtype), keys_values], dim=2)
    bias = queries.new_zeros(slots.shape[2])
    bias[: len(memory.frames)] = memory.bias
    block_rows = _CPU_BLOCK_ROWS if queries.device.type == "cpu" else queries.shape[1]
    outputs = []
    for block, allowed in zip(queries.split(block_rows, 1), mask.split(block_rows), strict=True):
        columns = allowed.any(0).nonzero()[:, 0]
        keys, values = slots.index_select(2, columns).split(1)
        scores = torch.where(allowed[:, columns], bias[columns], -torch.inf)
        outputs.append(scaled_dot_product_attention(block[None], keys, values, scores)[0])
    return torch.cat(outputs, dim=1)
