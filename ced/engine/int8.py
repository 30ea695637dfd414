"""The engine for a CPU: all that lies between one attention and the next is one int8 graph.

The graphs are built from the reference engine's modules. The attention and the caches stay its own.
"""

import torch
from torch import Tensor, nn

from ced.engine.eager import EagerEngine
from ced.engine.graphs import Graph, Program
from ced.whisper.dimensions import AlignmentHeads
from ced.whisper.network import CrossAttend, CrossAttention, FeedForward, Network, SelfAttend, SelfAttention
from ced.whisper.silence import Silence


class Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear, threads: int = 1) -> None:
        super().__init__()
        graph = Graph("x")
        self._run = graph.compile(graph.apply("x", layer), threads=threads)

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self._run(x.numpy())[0])


class Int8Blocks(nn.Module):
    """A whole stack of blocks, called as one block is."""

    def __init__(self, blocks: nn.ModuleList, threads: int) -> None:
        super().__init__()
        # Each program leads up to an attention: (program, layer, heads, whether it is cross-attention).
        self._spans: list[tuple[Program, int, int, bool]] = []
        graph, x = Graph("x"), "x"
        for part in (part for block in blocks for part in block.children()):
            if isinstance(part, FeedForward):
                x = graph.add(x, graph.apply(x, part.norm, part.up, nn.GELU(), part.down))
                continue
            assert isinstance(part, SelfAttention | CrossAttention)
            projection = part.query if isinstance(part, CrossAttention) else part.query_key_value
            program = graph.compile(x, graph.apply(x, part.norm, projection), threads=threads)
            self._spans.append((program, part.layer, part.heads, isinstance(part, CrossAttention)))
            graph = Graph("x", "attended")
            x = graph.add("x", graph.apply("attended", part.out))
        self._last = graph.compile(x, threads=threads)

    def forward(self, x: Tensor, attend: SelfAttend, attend_audio: CrossAttend | None = None) -> Tensor:
        # Views are taken in NumPy, where they cost a tenth of what they do in PyTorch.
        rows, width = x.shape
        values = [x.numpy()]
        for program, layer, heads, is_cross in self._spans:
            residual, projected = program(*values)
            parts = projected.reshape(rows, -1, heads, width // heads).transpose(1, 2, 0, 3)
            if is_cross:
                assert attend_audio is not None
                attended = attend_audio(layer, torch.from_numpy(parts[0]))
            else:
                attended = attend(layer, torch.from_numpy(parts[0]), torch.from_numpy(parts[1:]))
            values = [residual, attended.numpy().transpose(1, 0, 2).reshape(rows, width)]
        return torch.from_numpy(self._last(*values)[0])


class _Int8Convolution(nn.Module):
    """PyTorch's own convolution rearranges its weights at every call."""

    def __init__(self, convolution: nn.Conv1d) -> None:
        super().__init__()
        self._stride = convolution.stride[0]
        self._product = Int8Linear(frozen_linear(convolution.weight.flatten(1), convolution.bias))

    def forward(self, x: Tensor) -> Tensor:
        windows = nn.functional.pad(x, (1, 1)).unfold(1, 3, self._stride)  # [channels, frames, 3]
        return self._product(windows.transpose(0, 1).flatten(1)).T


class Int8Engine(EagerEngine):
    """It takes over a float32 network on the CPU, and converts it in place."""

    def __init__(
        self, network: Network, heads: AlignmentHeads, silence: Silence | None = None, threads: int = 1
    ) -> None:
        encoder, decoder = network.encoder, network.decoder
        for side in (encoder, decoder):
            side.blocks = nn.ModuleList([Int8Blocks(side.blocks, threads)])
        decoder.add_module("audio_key_value", Int8Linear(decoder.audio_key_value, threads))
        decoder.add_module("logits", Int8Linear(decoder.logits, threads))
        encoder.add_module("conv2", _Int8Convolution(encoder.conv2))
        super().__init__(network, heads, silence)


def frozen_linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    layer.register_parameter("bias", None if bias is None else nn.Parameter(bias, requires_grad=False))
    return layer
