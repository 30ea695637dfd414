"""The streaming front end, encoder and decoder see only what they may."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from random_checkpoint import write_checkpoint
from spoken import noise
from stock import load_stock

from ced.audio.mel import StreamingMel, samples_needed, segment_mel, window_mel
from ced.audio.units import WINDOW_FRAMES
from ced.engine.cache import Cache
from ced.engine.eager import ChunkRequest, TokenRequest, decode_tokens, encode_chunks
from ced.whisper.masks import ChunkPlan, encode_masked
from ced.whisper.silence import encode_silence

FRAMES = 100
# It grows louder, so that the running maximum keeps moving.
AUDIO = noise(2.1, 0.3) * np.geomspace(1e-5, 1, 33_600, dtype=np.float32)
STEPS = [(8, 0), (16, 12), (8, 64), (64, 7), (FRAMES, 0)]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return load_stock(write_checkpoint(tmp_path_factory.mktemp("small")))


@pytest.fixture(scope="module")
def silence(small):
    return encode_silence(small.network)


def mel_of(samples):
    return torch.from_numpy(segment_mel(samples, 80))


def chunk_requests(network, memory, samples, chunk, look_ahead):
    """Each step is given only the audio that it is said to need."""
    cache, mel = Cache(network.dimensions.encoder, FRAMES, memory.keys_values, memory), StreamingMel(80)
    for start in range(0, FRAMES, chunk):
        commit, stop = min(start + chunk, FRAMES), min(start + chunk + look_ahead, FRAMES)
        columns = torch.from_numpy(mel.extend(samples[: samples_needed(stop)]))
        yield ChunkRequest(cache, columns, start, commit, stop)


def encode_live(network, *how):
    return torch.cat([encode_chunks(network, [request])[0] for request in chunk_requests(network, *how)])


def encode_at_once(network, memory, samples, chunk, look_ahead):
    plan = ChunkPlan.build(FRAMES, chunk, look_ahead, memory)
    return encode_masked(network, memory, [mel_of(samples)], [plan])[0]


@settings(max_examples=25)
@given(st.lists(st.integers(samples_needed(1), len(AUDIO)), max_size=12))
def test_streaming_mel_equals_the_whole_segments(lengths):
    mel, whole = StreamingMel(80), segment_mel(AUDIO, 80)
    for length in [*sorted(lengths), len(AUDIO)]:
        columns = mel.extend(AUDIO[:length])
        np.testing.assert_array_equal(columns, whole[:, : columns.shape[1]])
    assert columns.shape == whole.shape


def test_causal_mel_is_the_offline_one_after_the_peak():
    fading = AUDIO[::-1].copy()
    causal, offline = segment_mel(fading, 80), window_mel(fading, 80)
    np.testing.assert_allclose(causal[:, 50:], offline[:, 50 : causal.shape[1]], atol=1e-5)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("shortened", [False, True])
def test_chunk_by_chunk_equals_the_masked_pass(small, silence, step, shortened):
    how = (small.network, (silence.shortened() if shortened else silence).encoder, AUDIO, *step)
    torch.testing.assert_close(encode_live(*how), encode_at_once(*how), atol=1e-4, rtol=0)


@pytest.mark.parametrize("encode", [encode_live, encode_at_once])
@pytest.mark.parametrize(("chunk", "look_ahead"), [(8, 0), (16, 12)])
def test_states_hear_their_look_ahead_and_nothing_later(small, silence, encode, chunk, look_ahead):
    def first_chunks(changed_from):
        samples = np.concatenate([AUDIO[:changed_from], noise(3, 0.5, seed=1)])
        return encode(small.network, silence.encoder, samples, chunk, look_ahead)[: 3 * chunk]

    needed = samples_needed(3 * chunk + look_ahead)
    original = first_chunks(len(AUDIO))
    assert torch.equal(first_chunks(needed), original)
    assert not torch.equal(first_chunks(needed - 100), original)


def test_silence_memory_makes_streamed_silence_equal_the_offline_window(small, silence):
    zeros = np.zeros_like(AUDIO)
    live = encode_live(small.network, silence.encoder, zeros, 16, 12)
    torch.testing.assert_close(live, small.encode(zeros)[:FRAMES], atol=1e-4, rtol=0)


def test_batched_chunks_equal_solo(small, silence):
    streams = [(silence.encoder, AUDIO, 20, 4), (silence.shortened().encoder, noise(3, 0.1), 20, 30)]
    steps = zip(*(chunk_requests(small.network, *how) for how in streams), strict=True)
    together = zip(*(encode_chunks(small.network, requests) for requests in steps), strict=True)
    for how, states in zip(streams, together, strict=True):
        torch.testing.assert_close(torch.cat(states), encode_live(small.network, *how), atol=1e-4, rtol=0)


@pytest.mark.parametrize("shortened", [False, True])
def test_uncommitted_states_change_no_logit(small, silence, shortened):
    memory = (silence.shortened() if shortened else silence).decoder
    states, tokens = small.encode(AUDIO), small.tokenizer.prefix("en", []) + small.tokenizer.encode(" so far")

    def score(changed_from):
        changed = torch.cat([states[:changed_from], -100 * states[changed_from:]])
        return small.score(small.audio_cache(changed, memory), tokens, frames=40)

    original = score(WINDOW_FRAMES)
    assert torch.equal(score(40).logits, original.logits)
    assert torch.equal(score(40).alignment, original.alignment)
    assert not torch.allclose(score(39).logits, original.logits, atol=1e-3)


def test_tokens_one_by_one_and_in_company_equal_one_pass(small, silence):
    audio = small.audio_cache(small.encode(AUDIO), silence.decoder)
    tokens, text, logits = small.tokenizer.encode("causal"), small.text_cache(), []
    for position, token in enumerate(tokens):
        company = TokenRequest(small.text_cache(), audio, 90, [1, 2, 3], 0, 2)
        own = TokenRequest(text, audio, 40, [token], position)
        logits.append(decode_tokens(small.network, [company, own], small.heads)[1].logits)
    torch.testing.assert_close(torch.cat(logits), small.score(audio, tokens, 40).logits, atol=1e-4, rtol=0)
