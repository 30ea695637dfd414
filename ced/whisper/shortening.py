"""Shortening the silence memory, so that it is cheap to attend to at every step.

Neighbouring slots are much alike, so it is usually enough to keep one in every `stride`. But in some of the
encoder's heads a few slots get most of the attention, and sampling would miss them. In those heads, each run
of `stride` slots is merged into one slot that gets as much attention as the whole run did.

To measure that attention, the encoder is run on *probes*: a few short pieces of a bundled speech sample.
"""

import math
from dataclasses import dataclass

import numpy as np

from ced.audio.mel import segment_mel
from ced.support.environment import samples_dir
from ced.whisper.masks import visible_slots
from ced.whisper.silence import Memory, Silence, embed, encode_silence, run_encoder, softmax
from ced.whisper.weights import Floats, Weights

_PROBE_FRAMES = [40, 100, 200]  # the probes' lengths. Short segments rely on the memory most
_WAV_HEADER_BYTES = 44
_RIDGE = 0.1  # regularises the least-squares fit in `_merge`
# Merging is fitted to the probes, so a head uses it only if it halves the error of sampling on them.
_MIN_MERGING_GAIN = 2


def short_silence(stock: Weights, encoder_stride: int = 12, decoder_stride: int = 6) -> Silence:
    """Returns a silence memory with one slot for each stride of frames. The decoder's is only sampled."""
    full = encode_silence(stock)
    speech = np.fromfile(samples_dir() / "demo.wav", "<i2", offset=_WAV_HEADER_BYTES) / np.float32(2**15)
    mel = segment_mel(speech, stock.dimensions.mels)
    layers = []

    def attend(layer: int, queries: Floats, keys_values: Floats) -> Floats:
        """Attends to the full memory, and records this layer's better short memory for each head."""
        probes = _Probes(queries, keys_values)
        slots = full.encoder.keys_values[layer]
        outputs, log_totals = probes.attend(slots, 1)
        sampled = _sample(slots, encoder_stride)
        merged = _merge(slots, encoder_stride, queries, log_totals)
        sampled_error, merged_error = (
            np.square(probes.attend(short, encoder_stride)[0] - outputs).mean((1, 2), keepdims=True)
            for short in (sampled, merged)
        )
        layers.append(np.where(merged_error * _MIN_MERGING_GAIN < sampled_error, merged, sampled))
        return outputs

    run_encoder(stock, np.concatenate([embed(stock, mel, frames) for frames in _PROBE_FRAMES]), attend)
    decoder = Memory(_sample(full.decoder.keys_values, decoder_stride), decoder_stride)
    return Silence(Memory(np.stack(layers), encoder_stride), decoder)


@dataclass(frozen=True)
class _Probes:
    """One layer's queries, keys and values for all the probes, one probe after another."""

    queries: Floats  # [heads, rows, size], already divided by the square root of `size`
    keys_values: Floats  # [2, heads, rows, size]

    def attend(self, slots: Floats, stride: int) -> tuple[Floats, Floats]:
        """Lets each probe attend to itself and to this memory.

        Returns the outputs, and the logarithm of each row's softmax denominator.
        """
        memory, outputs, log_totals = Memory(slots[None], stride), [], []
        ends = np.cumsum(_PROBE_FRAMES[:-1])
        parts = np.split(self.queries, ends, 1), np.split(self.keys_values, ends, 2)
        for frames, queries, speech in zip(_PROBE_FRAMES, *parts, strict=True):
            keys, values = np.concatenate([slots, speech], 2)[:, :, visible_slots(memory.frames, frames)]
            scores = queries @ keys.swapaxes(1, 2)
            scores[..., :-frames] += memory.bias
            weights, log_total = softmax(scores)
            outputs.append(weights @ values)
            log_totals.append(log_total)
        return np.concatenate(outputs, 1), np.concatenate(log_totals, 1)


def _sample(slots: Floats, stride: int) -> Floats:
    return slots[..., stride // 2 :: stride, :].copy()


def _merge(slots: Floats, stride: int, queries: Floats, log_totals: Floats) -> Floats:
    """Merges each run of `stride` slots into one. `slots` is [2, heads, slots, size]."""
    _, heads, count, size = slots.shape
    middles = np.arange(stride // 2, count, stride)
    runs = np.minimum(middles[:, None] + np.arange(stride) - stride // 2, count - 1)  # [runs, stride]
    # As in a stream, a probe does not see the runs that its audio covers. But the shortest probe sees every
    # run, so that none goes unmeasured.
    probe_frames = np.repeat(_PROBE_FRAMES, _PROBE_FRAMES)[:, None]
    is_hidden = np.maximum(middles, _PROBE_FRAMES[0]) < probe_frames  # [queries, runs]

    def log_attention(keys: Floats) -> Floats:
        """The log of the attention that each key gets from all queries. `keys` is [heads, runs, n, size]."""
        scores = queries @ keys.reshape(heads, -1, size).swapaxes(1, 2) - log_totals
        scores = scores.reshape(heads, -1, *keys.shape[1:3])
        scores[:, is_hidden] = -np.inf
        return softmax(scores, 1)[1][:, 0]

    # A merged slot is the mean of its run, weighted by each slot's share of the run's attention.
    shares, log_run_attention = softmax(log_attention(slots[0][:, runs]))
    keys, values = (slots[:, :, runs] * shares[..., None]).sum(3)
    # To get the attention of its whole run, each merged slot needs its own bias on the score. A `Memory` has
    # only one bias for all slots. So the difference is added to the key, along a direction whose dot product
    # with every query is close to 1.
    mean = queries.mean(1)
    moments = queries.swapaxes(1, 2) @ queries / queries.shape[1] + _RIDGE * np.eye(size, dtype=np.float32)
    direction = np.linalg.solve(moments, mean[..., None])[..., 0]
    direction /= (direction * mean).sum(1, keepdims=True)
    slot_bias = log_run_attention - log_attention(keys[:, :, None]) - math.log(stride)
    return np.stack([keys + slot_bias * direction[:, None], values])
