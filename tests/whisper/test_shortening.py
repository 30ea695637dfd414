"""The short silence memory against the full one, on speech that it was not fitted to."""

import torch

from ced.audio.mel import segment_mel
from ced.engine.eager import EagerEngine
from ced.engine.protocol import ChunkRequest
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.shortening import short_silence
from ced.whisper.silence import Memory, Silence, encode_silence


def test_merged_slots_keep_the_states_nearer_than_a_sample_of_slots(clips):
    weights = Checkpoint.open("base").load_weights()
    full, mel = encode_silence(weights), segment_mel(clips["kitchen"].samples, 80)

    def states(silence):
        engine = EagerEngine(weights.network(), {}, silence)
        return engine.encode([ChunkRequest(engine.encoder_cache(80), mel, 0, 80, 80)])[0].hidden

    sample = Silence(Memory(full.encoder.keys_values[..., 6::12, :], 12), full.decoder)
    short = short_silence(weights)
    assert short.encoder.keys_values.shape == sample.encoder.keys_values.shape
    assert torch.dist(states(short), states(full)) < 0.8 * torch.dist(states(sample), states(full))
