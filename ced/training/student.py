"""The student: the frozen checkpoint with trainable LoRA and a trainable silence memory."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from ced.engine.native.engine import Caller, Int8Linear
from ced.whisper.adapter import Adapter
from ced.whisper.network import Network
from ced.whisper.silence import Memory, Silence
from ced.whisper.weights import Floats, Weights

# How many frames each slot of the silence memory stands for.
ENCODER_STRIDE = 24
DECODER_STRIDE = 12
_DECODER_RANK_DIVISOR = 4  # the decoder gets a lower rank, since it can memorise a few hours of text


class _Int8Matmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: "FrozenInt8") -> Tensor:
        context.layer = layer
        y = torch.from_numpy(layer.matmul(x.detach().numpy()))
        return y if layer.bias is None else y.add_(layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(context.layer.transposed(gradients[0].numpy())), None


class FrozenInt8(nn.Module):
    """A frozen layer needs no gradient for its weights, so both passes can be int8 matrix multiplications."""

    def __init__(self, layer: nn.Linear, caller: Caller) -> None:
        super().__init__()
        weight = layer.weight.numpy()
        self.out_features, self.in_features = weight.shape
        self.matmul, self.transposed = Int8Linear(weight, caller), Int8Linear(weight.T, caller)
        self.bias: Tensor | None = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return _Int8Matmul.apply(x, self)


def frozen_network(stock: Weights, device: torch.device) -> Network:
    """The stock network, with its linear layers in int8 on a CPU and in bfloat16 on CUDA.

    The output layer stays in float32.
    """
    network = stock.network().to(device)
    caller = Caller(torch.get_num_threads()) if device.type == "cpu" else None
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear) and layer is not network.decoder.logits:
            if caller:
                network.set_submodule(name, FrozenInt8(layer, caller))
            elif device.type == "cuda":
                layer.bfloat16()
    return network


class LoraLinear(nn.Module):
    def __init__(self, layer: nn.Linear | FrozenInt8, rank: int) -> None:
        super().__init__()
        self.frozen = layer
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) * (3 * layer.in_features) ** -0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))
        self.strength = 1.0

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.frozen(x), linear(x, self.down), self.up.T, alpha=self.strength)


class Student(nn.Module):
    def __init__(self, stock: Network, silence: Silence, rank: int) -> None:
        """The student shares the frozen weights of `stock`, and does not change that network."""
        super().__init__()
        layers = [layer for layer in stock.modules() if isinstance(layer, nn.Linear | FrozenInt8)]
        shared = {id(each): each for each in (*layers, *stock.parameters())}  # `deepcopy` does not copy these
        self.network = network = deepcopy(stock, shared)
        decoder_rank = max(rank // _DECODER_RANK_DIVISOR, 1)
        for side, side_rank in ((network.encoder, rank), (network.decoder, decoder_rank)):
            for name, layer in list(side.blocks.named_modules()):
                if isinstance(layer, nn.Linear | FrozenInt8):
                    side.blocks.set_submodule(name, LoraLinear(layer, side_rank))
        self.encoder_silence = nn.Parameter(torch.tensor(silence.encoder.keys_values))
        self.decoder_silence = nn.Parameter(torch.tensor(silence.decoder.keys_values))

    @property
    def silence(self) -> Silence:
        return Silence(
            Memory(self.encoder_silence, ENCODER_STRIDE), Memory(self.decoder_silence, DECODER_STRIDE)
        )

    @torch.no_grad()
    def start_from(self, adapter: Adapter) -> None:
        """Raises `ValueError` if the adapter's shapes differ from the student's."""
        own = self.adapter("", "")  # only for the names of its layers
        pairs = [(self.encoder_silence, adapter.silence.encoder.keys_values)]
        pairs.append((self.decoder_silence, adapter.silence.decoder.keys_values))
        for name in own.lora.keys() & adapter.lora.keys():
            layer = self.network.get_submodule(name)
            pairs += zip(map(layer.get_parameter, ("up", "down")), adapter.lora[name], strict=True)
        if own.lora.keys() != adapter.lora.keys() or any(mine.shape != given.shape for mine, given in pairs):
            raise ValueError("the adapter has other shapes")
        for mine, given in pairs:
            mine.copy_(torch.from_numpy(given))

    def set_strength(self, strength: float) -> None:
        """Scales the encoder's LoRA. The decoder's stays whole, since it makes the decoder wait for audio."""
        for layer in self.network.encoder.modules():
            if isinstance(layer, LoraLinear):
                layer.strength = strength

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def adapter(self, checkpoint_name: str, checkpoint_fingerprint: str) -> Adapter:
        layers = self.network.named_modules()
        lora = {
            name: (_array(layer.up * layer.strength), _array(layer.down))
            for name, layer in layers
            if isinstance(layer, LoraLinear)
        }
        encoder = Memory(_array(self.encoder_silence), ENCODER_STRIDE)
        decoder = Memory(_array(self.decoder_silence), DECODER_STRIDE)
        return Adapter(checkpoint_name, checkpoint_fingerprint, lora, Silence(encoder, decoder))


def _array(tensor: Tensor) -> Floats:
    return tensor.numpy(force=True).copy()
