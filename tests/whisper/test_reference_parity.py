"""The offline path computes what `transformers`' Whisper does."""

import numpy as np
import pytest
import torch
from random_checkpoint import write_checkpoint
from spoken import noise, words
from stock import load_stock, stock_tiny
from transformers import AutoTokenizer, WhisperFeatureExtractor, WhisperForConditionalGeneration

from ced.audio.mel import window_mel
from ced.decoding.offline import Search
from ced.whisper.hub import find_checkpoint


def reference_mel(samples, mels):
    extractor = WhisperFeatureExtractor(feature_size=mels)
    return extractor(np.array(samples), sampling_rate=16_000, return_tensors="pt").input_features


def reference_model(folder):
    return WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="module")
def reference():
    return reference_model(find_checkpoint("tiny"))


@pytest.fixture(scope="module")
def states(reference, sample):
    """Ours, and the reference's."""
    return stock_tiny().encode(sample.samples), reference.model.encoder(reference_mel(sample.samples, 80))


@pytest.mark.parametrize("mels", [80, 128])
@pytest.mark.parametrize("repeats", [1, 5], ids=["padded", "cut"])
def test_log_mel(sample, mels, repeats):
    samples = np.tile(sample.samples, repeats)
    np.testing.assert_allclose(window_mel(samples, mels), reference_mel(samples, mels)[0], atol=1e-3)


def test_encoder_states(states):
    ours, theirs = states
    torch.testing.assert_close(ours.hidden, theirs.last_hidden_state[0], atol=5e-3, rtol=0)


def test_logits(reference, states, sample):
    stock, (ours, theirs) = stock_tiny(), states
    tokens = stock.tokenizer.prefix("en", stock.tokenizer.encode(" Before.")) + stock.tokenizer.encode(
        sample.text
    )
    expected = reference(encoder_outputs=theirs, decoder_input_ids=torch.tensor([tokens])).logits[0]
    np.testing.assert_allclose(
        stock.score(stock.audio_cache(ours), tokens).logits, expected, atol=5e-3, rtol=0
    )


def test_greedy_tokens_and_timestamps(reference, states, sample):
    stock, (ours, theirs) = stock_tiny(), states
    prefix = stock.tokenizer.prefix("en", [], timestamps=True)
    tokens = Search(*stock, stock.audio_cache(ours), prefix).beam(1).tokens
    expected = reference.generate(
        encoder_outputs=theirs, language="en", return_timestamps=True, force_unique_generate_call=True
    )
    assert [*prefix, *tokens] == expected[0].tolist()
    assert words(stock.tokenizer.decode(tokens)) == words(sample.text)


@pytest.mark.parametrize("text", [" Don't pay $3.50, Zoë!", "今日は、世界。", " Привет\tмир 🙂"])
def test_tokenizer(text):
    tokenizer = stock_tiny().tokenizer
    expected = AutoTokenizer.from_pretrained(find_checkpoint("tiny")).encode(text, add_special_tokens=False)
    assert tokenizer.encode(text) == expected
    assert tokenizer.decode(expected) == text


SHAPES = {
    "english-only": {"multilingual": False},
    "128 mels": {"mels": 128, "languages": ("en", "de", "ja", "yue")},
    "turbo": {"mels": 128, "encoder_layers": 4, "decoder_layers": 1, "alignment_heads": [(0, 1)]},
    "sharded": {"shards": 3},
    "bin": {"suffix": ".bin"},
    "sharded bin": {"suffix": ".bin", "shards": 2},
    "float16": {"dtype": torch.float16},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_and_formats(tmp_path, shape):
    folder = write_checkpoint(tmp_path, **SHAPES[shape])
    stock, samples = load_stock(folder), noise(2, 0.1)
    tokens = stock.tokenizer.prefix("en", []) + stock.tokenizer.encode(" any text")
    mel = reference_mel(samples, stock.engine.dimensions.mels)
    expected = reference_model(folder)(mel, decoder_input_ids=torch.tensor([tokens]))
    ours = stock.encode(samples)
    torch.testing.assert_close(ours.hidden, expected.encoder_last_hidden_state[0], atol=1e-3, rtol=0)
    logits = stock.score(stock.audio_cache(ours), tokens).logits
    np.testing.assert_allclose(logits, expected.logits[0], atol=1e-3, rtol=0)
