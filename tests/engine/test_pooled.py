"""The GPU's engine, run on the CPU: its steps can be captured, and its caches are reused."""

from dataclasses import replace

import numpy as np
import pytest
from random_checkpoint import write_checkpoint
from spoken import noise
from torch.fx.experimental.proxy_tensor import make_fx

import ced
from ced.audio.mel import segment_mel
from ced.engine.loading import load_adapted
from ced.engine.pooled import PooledEngine
from ced.engine.protocol import ChunkRequest, TokenRequest
from ced.streaming.scheduler import run_until_idle
from ced.streaming.state import StreamState
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.shortening import short_silence


def shape_of(step, inputs):
    return step, step.pool_shapes(), *(each.shape for each in inputs)


class Replays:
    """Like a CUDA graph, it records a step once for each shape, and fails if a step branches on values."""

    def __init__(self):
        self.recorded, self.calls = {}, 0

    def __call__(self, step, inputs):
        self.calls += 1
        if (key := shape_of(step, inputs)) not in self.recorded:
            self.recorded[key] = make_fx(lambda *given: step(*given))(*inputs)
        return self.recorded[key](*inputs)


@pytest.fixture(scope="module")
def reference():
    return ced.load("tiny", device="cpu", precision="fp32", threads=1)


@pytest.fixture(scope="module")
def parts():
    checkpoint = Checkpoint.open("tiny")
    adapted = load_adapted(checkpoint, checkpoint.load_weights(), None)
    return adapted.weights.network(), checkpoint.alignment_heads(), adapted.silence


def timed_texts(model, engine, recordings):
    streams = [
        StreamState(replace(model.recogniser, engine=engine), model.stream().settings) for _ in recordings
    ]
    for stream, samples in zip(streams, recordings, strict=True):
        stream.put_audio(samples)
        stream.put_end()
    return sorted(
        (event.type, getattr(event, "text", ""), event.audio_time) for event in run_until_idle(streams)
    )


def test_streams_in_a_batch_say_what_the_reference_says(reference, parts, clips):
    recordings = [clips[name].samples for name in ("kitchen", "word", "train")]
    expected = timed_texts(reference, reference.recogniser.engine, recordings)
    assert timed_texts(reference, PooledEngine(*parts), recordings) == expected


def test_a_stream_repeats_its_shapes(reference, parts, clips):
    shapes = []

    def run(step, inputs):
        shapes.append(shape_of(step, inputs))
        return step(*inputs)

    timed_texts(reference, PooledEngine(*parts, run), [clips["kitchen"].samples])
    assert len(set(shapes)) < 0.7 * len(shapes)


def test_a_recorded_step_can_be_replayed_on_other_positions_and_streams(tmp_path):
    checkpoint = Checkpoint.open(write_checkpoint(tmp_path, encoder_layers=1))
    weights, replays = checkpoint.load_weights(), Replays()
    parts = weights.network(), checkpoint.alignment_heads(), short_silence(weights)

    def results(engine):
        streams = [(engine.encoder_cache(60), engine.audio_cache(60), engine.text_cache(8)) for _ in range(2)]
        for step, start in enumerate(range(0, 48, 12)):
            for seed, (cache, audio, text) in enumerate(streams):
                mel = segment_mel(noise(1.3, 0.1, seed=seed), 80)
                [states] = engine.encode([ChunkRequest(cache, mel, start, start + 12, start + 17 + step)])
                engine.commit(states, audio, start)
                request = TokenRequest(text, audio, start + 12, [70 + step], step, skipped=range(step))
                [result] = engine.decode([request])
                yield result.logits, result.attention

    replayed, direct = list(results(PooledEngine(*parts, replays))), list(results(PooledEngine(*parts)))
    np.testing.assert_equal(replayed, direct)
    assert (len(replays.recorded), replays.calls) == (2, 16)


def test_a_pool_grows_only_for_caches_that_are_kept(parts):
    engine = PooledEngine(*parts)
    kept = [engine.text_cache(8) for _ in range(3)]
    for _ in range(20):
        index = engine.text_cache(8).index
        assert index not in [cache.index for cache in kept]
    assert kept[0].pool.keys_values.shape[2] == 1 + 4


def test_a_pool_has_few_more_caches_than_streams(parts):
    engine, kept = PooledEngine(*parts), []
    for count in range(1, 40):
        kept.append(engine.text_cache(8))
        assert kept[0].pool.keys_values.shape[2] <= count + 4
    assert len({cache.index for cache in kept}) == len(kept)


def test_caches_of_every_length_share_a_few_pools(parts):
    engine = PooledEngine(*parts)
    pools = {frames: engine.audio_cache(frames).pool for frames in range(20, 1501, 37)}
    assert len(set(pools.values())) == 7
    assert all(pool.spare_slot - pool.origin >= frames for frames, pool in pools.items())


def test_indices_may_have_32_bits(reference, parts, clips):
    """They are NumPy 1.26's default on Windows."""

    def narrowed(step, inputs):
        return step(*(each if each.is_floating_point() else each.int() for each in inputs))

    recordings = [clips["word"].samples]
    expected = timed_texts(reference, reference.recogniser.engine, recordings)
    assert timed_texts(reference, PooledEngine(*parts, narrowed), recordings) == expected
