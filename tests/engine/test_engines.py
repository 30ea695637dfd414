"""What every engine must do. States and caches are opaque, so the tests check the decoder's output."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from random_checkpoint import write_checkpoint
from spoken import noise, word_errors
from stock import Stock, native_engine, stock_tiny
from transformers import WhisperForConditionalGeneration

from ced.audio.mel import samples_needed, segment_mel, window_mel
from ced.audio.units import FRAME_SAMPLES, WINDOW_FRAMES
from ced.decoding.offline import Search
from ced.engine.eager import EagerEngine
from ced.engine.native.library import usable_paths
from ced.engine.pooled import PooledEngine
from ced.engine.protocol import ChunkRequest, Engine, TokenRequest
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.shortening import short_silence


class Kind(NamedTuple):
    make: Callable[..., Engine]  # takes weights, their alignment heads and a silence memory
    # The most that its number format may change the small checkpoint's logits, whose deviation is 1.
    error: float
    attention_error: float  # the same for attention weights, as a relative error


def in_pytorch(engine):
    return lambda weights, *rest: engine(weights.network(), *rest)


ENGINES = {
    "eager": Kind(in_pytorch(EagerEngine), error=1e-4, attention_error=1e-4),
    "pooled": Kind(in_pytorch(PooledEngine), error=1e-4, attention_error=1e-4),
    # test_native_paths.py shows that the other vector paths give the same bits as the fastest.
    **{
        path: Kind(partial(native_engine, path=path), error=0.25, attention_error=0.08)
        for path in (usable_paths()[0], "plain")
    },
}
REFERENCE = ENGINES["eager"].make

ROUNDING = 1e-4
FRAMES = 100
# It grows louder, so that a level or a scale taken from later audio would show.
AUDIO = noise(2.1, 0.3) * np.geomspace(1e-5, 1, 33_600, dtype=np.float32)
OTHER_AUDIO = noise(2.1, 0.5, seed=1)
TOKENS = [257, 258, 262, 70, 71, 72, 73, 74]


def build(make, checkpoint, *strides):
    weights, silence = loaded(checkpoint.folder, *strides)
    return make(weights, checkpoint.alignment_heads(), silence)


@cache
def loaded(folder, *strides):
    weights = Checkpoint.open(folder).load_weights()
    return weights, short_silence(weights, *strides)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    torch.set_num_threads(1)
    return Checkpoint.open(write_checkpoint(tmp_path_factory.mktemp("small")))


@pytest.fixture(scope="module", params=ENGINES)
def kind(request):
    return ENGINES[request.param]


@pytest.fixture(scope="module", params=[(1, 1), (12, 6)], ids=["full silence", "short silence"])
def strides(request):
    return request.param


@pytest.fixture(scope="module")
def engine(kind, small, strides):
    return build(kind.make, small, *strides)


def chunks(engine, samples, chunk=16, look_ahead=12, frames=FRAMES):
    """Returns one stream's requests. Each is given all the audio, so a test can catch it reading too far."""
    cache, mel = engine.encoder_cache(frames), segment_mel(samples, engine.dimensions.mels)
    return [
        ChunkRequest(cache, mel, start, min(start + chunk, frames), min(start + chunk + look_ahead, frames))
        for start in range(0, frames, chunk)
    ]


def commit(engine, requests, states):
    audio = engine.audio_cache(requests[-1].commit)
    for request, own in zip(requests, states, strict=True):
        engine.commit(own, audio, request.start)
    return audio


def encoded(engine, *how):
    """Encodes a stream alone, chunk by chunk, and returns its audio cache."""
    requests = chunks(engine, *how)
    return commit(engine, requests, [engine.encode([request])[0] for request in requests])


def reading(engine, audio, frames=FRAMES, tokens=TOKENS):
    return TokenRequest(engine.text_cache(len(tokens)), audio, frames, tokens, 0, len(tokens))


def read(engine, *what):
    return engine.decode([reading(engine, *what)])[0]


def distance(first, second):
    assert (first.logits.shape, first.attention.shape) == (second.logits.shape, second.attention.shape)
    return np.max([abs(first.logits - second.logits).max(), abs(first.attention - second.attention).max()])


def test_a_result_has_the_last_rows_and_the_committed_frames(engine):
    audio = encoded(engine, AUDIO)
    [result] = engine.decode([TokenRequest(engine.text_cache(20), audio, 40, TOKENS, 0, 3)])
    assert result.logits.shape == (3, engine.dimensions.vocabulary) and result.attention.shape == (3, 40)
    assert result.logits.dtype == result.attention.dtype == np.float32
    np.testing.assert_allclose(result.logits, read(engine, audio, 40).logits[-3:], atol=ROUNDING, rtol=0)
    assert result.attention.min() >= 0
    assert result.attention.sum(1).max() < 0.9  # the rest is on the silence memory


@pytest.mark.parametrize("step", [(8, 0), (16, 12), (8, 64)])
def test_chunk_by_chunk_equals_several_at_once(engine, step):
    requests = chunks(engine, AUDIO, *step)
    at_once = commit(engine, requests, engine.encode(requests))
    assert distance(read(engine, at_once), read(engine, encoded(engine, AUDIO, *step))) < ROUNDING


def test_batched_chunks_equal_solo(engine):
    streams = [(AUDIO, 20, 4), (OTHER_AUDIO, 20, 30)]
    requests = [chunks(engine, *how) for how in streams]
    together = zip(*map(engine.encode, zip(*requests, strict=True)), strict=True)
    for how, own, states in zip(streams, requests, together, strict=True):
        assert (
            distance(read(engine, commit(engine, own, states)), read(engine, encoded(engine, *how)))
            < ROUNDING
        )


def test_skipped_frames_are_not_heard_and_the_others_are(engine):
    def read_around(states_of_skipped, skipped):
        audio = encoded(engine, AUDIO, 20, 0)
        engine.commit(states_of_skipped, audio, 20)
        return engine.decode([replace(reading(engine, audio), skipped=skipped)])[0]

    own, other = (engine.encode(chunks(engine, samples, 20, 0))[1] for samples in (AUDIO, OTHER_AUDIO))
    result = read_around(own, range(20, 40))
    assert distance(result, read_around(other, range(20, 40))) < ROUNDING
    assert not result.attention[:, 20:40].any() and result.attention[:, [19, 40]].all()
    assert distance(read_around(own, range(20, 39)), read_around(other, range(20, 39))) > ROUNDING


@pytest.mark.parametrize(("chunk", "look_ahead"), [(8, 0), (16, 12)])
def test_states_hear_their_look_ahead_and_nothing_later(engine, chunk, look_ahead):
    def first_chunks(changed_from):
        samples = np.concatenate([AUDIO[:changed_from], OTHER_AUDIO])
        return read(engine, encoded(engine, samples, chunk, look_ahead), 3 * chunk)

    needed, original = samples_needed(3 * chunk + look_ahead), first_chunks(len(AUDIO))
    assert distance(first_chunks(needed), original) == 0
    assert distance(first_chunks(needed - FRAME_SAMPLES), original) > 0


def test_states_hear_the_chunks_before_them(engine):
    def last_chunk_after(samples):
        """Encodes AUDIO's last chunk after `samples`. The decoder's earlier states are always AUDIO's."""
        *past, last = chunks(engine, samples)
        engine.encode(past)
        request = ChunkRequest(last.cache, segment_mel(AUDIO, 80), last.start, last.commit, last.stop)
        engine.commit(engine.encode([request])[0], audio := encoded(engine, AUDIO), last.start)
        return read(engine, audio)

    assert distance(last_chunk_after(AUDIO), last_chunk_after(OTHER_AUDIO)) > 0


def test_uncommitted_states_change_no_logit(engine):
    def score(changed_from):
        audio = encoded(engine, AUDIO)
        [other] = engine.encode(chunks(engine, OTHER_AUDIO, 50, 0, 50))
        engine.commit(other, audio, changed_from)
        return read(engine, audio, 40)

    original = read(engine, encoded(engine, AUDIO), 40)
    assert distance(score(40), original) == 0
    assert abs(score(39).logits - original.logits).max() > ROUNDING


def test_a_prompt_may_be_longer_than_the_audio(kind, small):
    def hear_and_read(make):
        engine = build(make, small, 300, 300)
        return read(engine, encoded(engine, AUDIO), 10, TOKENS * 5)

    ours, reference = hear_and_read(kind.make), hear_and_read(REFERENCE)
    np.testing.assert_allclose(ours.logits, reference.logits, atol=kind.error, rtol=0)
    np.testing.assert_allclose(ours.attention, reference.attention, rtol=kind.attention_error)


def test_batched_tokens_equal_solo(engine):
    audios = encoded(engine, AUDIO), encoded(engine, OTHER_AUDIO)
    streams = [(audios[at % 2], 10 * at + 5, TOKENS[: at + 1]) for at in range(7)]
    streams += [(audios[0], FRAMES, TOKENS), (audios[1], 90, [1])]
    together = engine.decode([reading(engine, *what) for what in streams])
    for what, result in zip(streams, together, strict=True):
        assert distance(result, read(engine, *what)) < ROUNDING


def test_nothing_is_written_beyond_a_cache(engine):
    with pytest.raises((ValueError, RuntimeError)):
        engine.decode([TokenRequest(engine.text_cache(4), encoded(engine, AUDIO), 40, TOKENS, 0)])


def test_tokens_one_by_one_and_in_a_batch_equal_one_pass(engine, kind):
    audio, text = encoded(engine, AUDIO), engine.text_cache(len(TOKENS))
    whole = read(engine, audio, 40)
    for position, token in enumerate(TOKENS):
        other = reading(engine, audio, 90, [1, 2, 3])
        _, own = engine.decode([other, TokenRequest(text, audio, 40, [token], position)])
        np.testing.assert_allclose(own.logits[0], whole.logits[position], atol=kind.error, rtol=0)
        np.testing.assert_allclose(own.attention[0], whole.attention[position], rtol=kind.attention_error)


def test_a_chunk_can_be_run_again(engine):
    requests = chunks(engine, AUDIO)
    states = [[engine.encode([request])[0] for _ in range(2)][1] for request in requests]
    assert distance(read(engine, commit(engine, requests, states)), read(engine, encoded(engine, AUDIO))) == 0


def test_tokens_can_be_run_again_over_a_wrong_draft(engine):
    audio, text = encoded(engine, AUDIO), engine.text_cache(20)
    engine.decode([TokenRequest(text, audio, 40, TOKENS[:4], 0)])
    request = TokenRequest(text, audio, 40, TOKENS[4:], 4, 2)
    [first] = engine.decode([request])
    engine.decode([TokenRequest(text, audio, FRAMES, [9] * 12, 4)])
    assert distance(engine.decode([request])[0], first) == 0


def test_the_caller_may_modify_a_result(engine):
    request = reading(engine, encoded(engine, AUDIO))
    [first] = engine.decode([request])
    first.logits[:] = first.attention[:] = -1
    [second] = engine.decode([request])
    assert (first.logits == -1).all() and (first.attention == -1).all()
    assert second.attention.min() >= 0


def test_a_copy_of_a_text_cache_equals_its_source_and_is_independent_of_it(engine):
    audio, source, copy = encoded(engine, AUDIO), engine.text_cache(8), engine.text_cache(20)

    def run(text, tokens, position):
        return engine.decode([TokenRequest(text, audio, 40, tokens, position)])[0]

    run(source, TOKENS[:5], 0)
    run(copy, [9] * 8, 0)
    engine.copy_text(source, copy, 5)
    expected = run(source, TOKENS[5:], 5)
    assert distance(run(source, [9] * 8, 0), expected) > 0.1
    assert distance(run(copy, TOKENS[5:], 5), expected) < ROUNDING


@pytest.fixture(scope="module")
def transformers_logits(small):
    stock = WhisperForConditionalGeneration.from_pretrained(small.folder).requires_grad_(False)
    mel = torch.from_numpy(window_mel(AUDIO, 80))
    return stock(mel[None], decoder_input_ids=torch.tensor([TOKENS])).logits[0]


def test_with_no_cache_it_is_stock_whisper(engine, kind, transformers_logits):
    request = ChunkRequest(None, window_mel(AUDIO, 80), 0, WINDOW_FRAMES, WINDOW_FRAMES)
    ours = read(engine, commit(engine, [request], engine.encode([request])), WINDOW_FRAMES)
    np.testing.assert_allclose(ours.logits, transformers_logits, atol=kind.error, rtol=0)


def test_a_stream_is_near_the_reference(engine, kind, small, strides):
    ours, reference = (
        read(each, encoded(each, AUDIO), 40) for each in (engine, build(REFERENCE, small, *strides))
    )
    np.testing.assert_allclose(ours.logits, reference.logits, atol=kind.error, rtol=0)
    np.testing.assert_allclose(ours.attention, reference.attention, rtol=kind.attention_error)


@pytest.fixture(scope="module")
def tiny_parts():
    checkpoint = Checkpoint.open("tiny")
    return checkpoint.load_weights(), checkpoint.alignment_heads()


@pytest.fixture(scope="module")
def reference_audio(clips):
    return stock_tiny().audio_cache(stock_tiny().encode(clips["weather"].samples))


def test_real_weights_transcribe_real_speech_as_the_reference_does(kind, clips, tiny_parts, reference_audio):
    tokenizer, clip = stock_tiny().tokenizer, clips["weather"]
    tested = Stock(kind.make(*tiny_parts), tokenizer)
    audio = tested.audio_cache(tested.encode(clip.samples))
    search = Search(*tested, audio, tokenizer.prefix("en", [], timestamps=True))
    assert word_errors(clip.text, tokenizer.decode(search.beam(1).tokens)) <= 1

    tokens = tokenizer.prefix("en", []) + tokenizer.encode(" " + clip.text)
    ours = tested.score(audio, tokens)
    reference = stock_tiny().score(reference_audio, tokens)
    probabilities = [torch.from_numpy(result.logits[-8:]).softmax(1) for result in (ours, reference)]
    assert torch.sub(*probabilities).abs().max() < 0.15
    assert abs(ours.attention - reference.attention)[-8:].sum(1).mean() < 0.15
