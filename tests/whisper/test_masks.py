"""The masks that training uses let the network see exactly what a live stream's caches do."""

import numpy as np
import pytest
import torch
from random_checkpoint import write_checkpoint
from spoken import noise
from stock import load_stock

from ced.audio.mel import StreamingMel, samples_needed, segment_mel
from ced.engine.eager import EagerEngine
from ced.engine.protocol import ChunkRequest
from ced.training.masked import encode_masked
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.masks import cross_mask, text_mask, visible_slots
from ced.whisper.shortening import short_silence
from ced.whisper.silence import Memory, encode_silence

FRAMES = 100
# It grows louder, so that the running maximum keeps moving.
AUDIO = noise(2.1, 0.3) * np.geomspace(1e-5, 1, 33_600, dtype=np.float32)
STEPS = [(8, 0), (16, 12), (8, 64), (64, 7), (FRAMES, 0)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def small(folder):
    return load_stock(folder)


@pytest.fixture(scope="module")
def shortened(folder):
    return short_silence(Checkpoint.open(folder).load_weights())


@pytest.fixture(scope="module")
def silence(folder):
    return encode_silence(Checkpoint.open(folder).load_weights())


def encode_live(network, silence, samples, chunk, look_ahead):
    """Each step is given only the audio that it is said to need."""
    engine = EagerEngine(network, {}, silence)
    cache, mel, states = engine.encoder_cache(FRAMES), StreamingMel(80), []
    for start in range(0, FRAMES, chunk):
        commit, stop = min(start + chunk, FRAMES), min(start + chunk + look_ahead, FRAMES)
        columns = mel.extend(samples[: samples_needed(stop)])
        states += engine.encode([ChunkRequest(cache, columns, start, commit, stop)])
    return torch.cat([own.hidden for own in states])


def encode_at_once(network, silence, samples, chunk, look_ahead):
    ends = range(chunk, FRAMES + chunk, chunk)
    memory = silence.encoder.to(network.device, network.dtype)
    steps = [(min(end, FRAMES), min(end + look_ahead, FRAMES)) for end in ends]
    # The batch also has a longer segment, so that the first one is padded.
    mels = [segment_mel(samples, 80), segment_mel(noise(6, 0.1, seed=2), 80)]
    return encode_masked(network, memory, mels, [steps, [(4, 250), (290, 290)]])[0, :FRAMES]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("is_short", [False, True])
def test_chunk_by_chunk_equals_the_masked_pass(small, silence, shortened, step, is_short):
    how = (small.engine.network, shortened if is_short else silence, AUDIO, *step)
    torch.testing.assert_close(encode_live(*how), encode_at_once(*how), atol=1e-4, rtol=0)


@pytest.mark.parametrize("encode", [encode_live, encode_at_once])
@pytest.mark.parametrize(("chunk", "look_ahead"), [(8, 0), (16, 12)])
def test_states_hear_their_look_ahead_and_nothing_later(small, silence, encode, chunk, look_ahead):
    def first_chunks(changed_from):
        samples = np.concatenate([AUDIO[:changed_from], noise(3, 0.5, seed=1)])
        return encode(small.engine.network, silence, samples, chunk, look_ahead)[: 3 * chunk]

    needed = samples_needed(3 * chunk + look_ahead)
    original = first_chunks(len(AUDIO))
    assert torch.equal(first_chunks(needed), original)
    assert not torch.equal(first_chunks(needed - 100), original)


def test_silence_memory_makes_streamed_silence_equal_the_offline_window(small, silence):
    zeros = np.zeros_like(AUDIO)
    live = encode_live(small.engine.network, silence, zeros, 16, 12)
    torch.testing.assert_close(live, small.encode(zeros).hidden[:FRAMES], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("committed", "silence_seen"), [(0, [2, 6, 10]), (2, [2, 6, 10]), (3, [6, 10]), (10, [10]), (11, [])]
)
def test_a_silence_slot_is_seen_until_audio_reaches_its_frame(committed, silence_seen):
    memory = Memory(torch.zeros(1, 2, 1, 3, 1), stride=4)
    slots, expected = np.array([*memory.frames, *range(12)]), [*silence_seen, *range(committed)]
    assert slots[visible_slots(memory.frames, committed)].tolist() == expected
    assert slots[cross_mask(torch.tensor([committed]), 12, memory)[0].numpy()].tolist() == expected


def test_a_token_sees_itself_and_those_before_it():
    assert text_mask(2, 2, torch.zeros(0)).tolist() == [[0, 0, 0, -np.inf], [0, 0, 0, 0]]
