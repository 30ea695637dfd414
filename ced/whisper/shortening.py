"""Making the silence memory short enough to attend to at every step.

In some of the encoder's heads a few slots draw most of the attention, and a sample of the slots misses them.
There, each run of slots is merged into one that draws what they all drew from speech.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ced.audio.mel import segment_mel
from ced.support.resources import samples_dir
from ced.whisper.masks import visible_slots
from ced.whisper.network import Network
from ced.whisper.silence import Memory, Silence, encode_silence

_PROBE_FRAMES = [40, 100, 200]  # short segments lean on the memory most
_WAV_HEADER_BYTES = 44
_RIDGE = 0.1
_CLEAR_GAIN = 2  # merging is fitted to the probes, so a smaller gain on them is none on other speech


@torch.no_grad()
def short_silence(stock: Network, encoder_stride: int = 12, decoder_stride: int = 6) -> Silence:
    full = encode_silence(stock)
    speech = np.fromfile(samples_dir() / "demo.wav", "<i2", offset=_WAV_HEADER_BYTES) / np.float32(2**15)
    mel = torch.from_numpy(segment_mel(speech, stock.dimensions.mels))
    layers = []

    def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        probes = _Probes(queries * queries.shape[-1] ** -0.5, keys_values)
        slots = full.encoder.keys_values[layer]
        outputs, log_totals = probes.attend(slots, 1)
        sampled = _sample(slots, encoder_stride)
        merged = _merge(slots, encoder_stride, probes.queries, log_totals)
        sampled_error, merged_error = (
            (probes.attend(short, encoder_stride)[0] - outputs).square().mean((1, 2), keepdim=True)
            for short in (sampled, merged)
        )
        layers.append(torch.where(merged_error * _CLEAR_GAIN < sampled_error, merged, sampled))
        return outputs

    stock.encoder(torch.cat([stock.encoder.embed(mel, 0, frames) for frames in _PROBE_FRAMES]), attend)
    decoder = Memory(_sample(full.decoder.keys_values, decoder_stride), decoder_stride)
    return Silence(Memory(torch.stack(layers), encoder_stride), decoder)


@dataclass(frozen=True)
class _Probes:
    """One layer's rows for a few lengths of speech, end to end."""

    queries: Tensor  # scaled
    keys_values: Tensor

    def attend(self, slots: Tensor, stride: int) -> tuple[Tensor, Tensor]:
        """The outputs beside this memory, and the logarithm of each row's softmax total."""
        memory, outputs, log_totals = Memory(slots[None], stride), [], []
        parts = self.queries.split(_PROBE_FRAMES, 1), self.keys_values.split(_PROBE_FRAMES, 2)
        for frames, queries, heard in zip(_PROBE_FRAMES, *parts, strict=True):
            keys, values = torch.cat([slots, heard], 2)[:, :, visible_slots(memory.frames, frames)]
            scores = queries @ keys.mT
            scores[..., :-frames] += memory.bias
            outputs.append(scores.softmax(2) @ values)
            log_totals.append(scores.logsumexp(2, keepdim=True))
        return torch.cat(outputs, 1), torch.cat(log_totals, 1)


def _sample(slots: Tensor, stride: int) -> Tensor:
    return slots[..., stride // 2 :: stride, :].contiguous()


def _merge(slots: Tensor, stride: int, queries: Tensor, log_totals: Tensor) -> Tensor:
    """`slots` are [2, heads, slots, size]."""
    count = slots.shape[2]
    runs = torch.arange(stride // 2, count, stride)[:, None] + torch.arange(stride) - stride // 2
    runs = runs.clamp(max=count - 1).to(slots.device)
    lengths = torch.tensor(_PROBE_FRAMES, device=slots.device)
    is_heard = runs[:, stride // 2].clamp(min=_PROBE_FRAMES[0]) < lengths.repeat_interleave(lengths)[:, None]

    def log_drawn(keys: Tensor) -> Tensor:
        """[heads, runs, slots, size] -> [heads, runs, slots]"""
        scores = (queries @ keys.flatten(1, 2).mT - log_totals).unflatten(2, keys.shape[1:3])
        return scores.masked_fill(is_heard[..., None], -torch.inf).logsumexp(1)

    drawn = log_drawn(slots[0][:, runs])
    keys, values = (slots[:, :, runs] * drawn.softmax(2)[..., None]).sum(3)
    # A memory has one bias for all its slots, so a slot's own goes into its key, along what queries share.
    mean = queries.mean(1)
    spread = queries.mT @ queries / queries.shape[1] + _RIDGE * torch.eye(keys.shape[2]).to(keys)
    shared = torch.linalg.solve(spread, mean)
    shared /= (shared * mean).sum(1, keepdim=True)
    missing = drawn.logsumexp(2, keepdim=True) - log_drawn(keys[:, :, None]) - math.log(stride)
    return torch.stack([keys + missing * shared[:, None], values])
