"""The GPU's engine, on the CPU: few shapes, no state outside its tensors, and places that are used again."""

from dataclasses import replace

import pytest
from torch.fx.experimental.proxy_tensor import make_fx

import ced
from ced.engine.loading import load_adapted
from ced.engine.pooled import PooledEngine
from ced.streaming.scheduler import run_until_idle
from ced.streaming.state import StreamState
from ced.whisper.checkpoint import Checkpoint


class Replays:
    """As a CUDA graph does: it records a step's operations once, and fails if one needs a tensor's values."""

    def __init__(self):
        self.recorded, self.calls = {}, 0

    def __call__(self, step, inputs):
        self.calls += 1
        if (key := (step, step.pools(), *(each.shape for each in inputs))) not in self.recorded:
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


def test_steps_can_be_recorded_and_replayed(reference, parts, clips):
    replays, recordings = Replays(), [clips["kitchen"].samples]
    expected = timed_texts(reference, reference.recogniser.engine, recordings)
    assert timed_texts(reference, PooledEngine(*parts, replays), recordings) == expected
    assert len(replays.recorded) < 0.7 * replays.calls


def test_a_pool_grows_only_for_caches_that_are_kept(parts):
    engine = PooledEngine(*parts)
    kept = [engine.text_cache(8) for _ in range(3)]
    for _ in range(20):
        place = engine.text_cache(8).index
        assert place not in [cache.index for cache in kept]
    assert kept[0].pool.keys_values.shape[2] == 1 + 4


def test_a_pool_has_few_more_places_than_streams(parts):
    engine, kept = PooledEngine(*parts), []
    for count in range(1, 40):
        kept.append(engine.text_cache(8))
        assert kept[0].pool.keys_values.shape[2] <= count + 4
    assert len({place.index for place in kept}) == len(kept)


def test_caches_of_every_length_share_a_few_pools(parts):
    engine = PooledEngine(*parts)
    places = {frames: engine.audio_cache(frames).pool for frames in range(20, 1501, 37)}
    assert len(set(places.values())) == 7
    assert all(pool.spare_slot - pool.origin >= frames for frames, pool in places.items())


def test_indices_of_32_bits_serve(reference, parts, clips):
    """They are NumPy 1.26's default on Windows."""

    def narrowed(step, inputs):
        return step(*(each if each.is_floating_point() else each.int() for each in inputs))

    recordings = [clips["word"].samples]
    expected = timed_texts(reference, reference.recogniser.engine, recordings)
    assert timed_texts(reference, PooledEngine(*parts, narrowed), recordings) == expected
