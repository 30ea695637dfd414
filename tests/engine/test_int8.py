"""The int8 path is near float32, and a row's result is its own."""

import copy

import pytest
import torch
from spoken import words
from stock import stock_tiny

from ced.decoding.offline.search import Search
from ced.engine.eager import TokenRequest, decode_tokens
from ced.engine.int8 import Int8Linear, frozen_linear, quantise


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def row_errors(actual, expected):
    return (actual - expected).norm(dim=1) / expected.norm(dim=1)


@pytest.mark.parametrize("inputs", [384, 33])
def test_rows_do_not_depend_on_their_batch(inputs):
    layer = Int8Linear(frozen_linear(random(200, inputs), random(200, seed=1)))
    rows = random(37, inputs, seed=2) * torch.logspace(-4, 4, 37)[:, None]
    together = layer(rows)
    for size in (1, 2, 5, 16):
        assert torch.equal(torch.cat([layer(part) for part in rows.split(size)]), together)


def test_quiet_rows_are_as_exact_as_loud_ones():
    weight, rows = random(200, 384), random(37, 384, seed=2) * torch.logspace(-4, 4, 37)[:, None]
    assert row_errors(Int8Linear(frozen_linear(weight, None))(rows), rows @ weight.T).max() < 0.02


def test_extreme_values_do_not_overflow():
    weight = torch.stack([torch.ones(384), -torch.ones(384), torch.zeros(384)])
    bias = torch.tensor([1.0, 2.0, 3.0])
    torch.testing.assert_close(
        Int8Linear(frozen_linear(weight, bias))(weight), weight @ weight.T + bias, rtol=0.02, atol=0
    )


def test_quantised_tiny_is_near_float32(clips):
    stock, clip = stock_tiny(), clips["weather"]
    quantised = stock._replace(network=copy.deepcopy(stock.network))
    quantise(quantised.network, threads=1)
    assert not any(isinstance(module, torch.nn.Linear) for module in quantised.network.modules())
    states = quantised.encode(clip.samples)
    assert row_errors(states, stock.encode(clip.samples)).median() < 0.15
    search = Search(
        *quantised, quantised.audio_cache(states), stock.tokenizer.prefix("en", [], timestamps=True)
    )
    assert words(stock.tokenizer.decode(search.beam(1).tokens)) == words(clip.text)


def test_fused_decoder_blocks_are_near_the_reference(clips):
    stock = stock_tiny()
    quantised = copy.deepcopy(stock.network)
    quantise(quantised, threads=1)
    audio = stock.audio_cache(stock.encode(clips["weather"].samples))
    tokens = stock.tokenizer.prefix("en", []) + stock.tokenizer.encode(" " + clips["weather"].text)
    fused, reference = (
        decode_tokens(network, [TokenRequest(stock.text_cache(), audio, 1500, tokens, 0, 8)], stock.heads)[0]
        for network in (quantised, stock.network)
    )
    assert (fused.logits.softmax(1) - reference.logits.softmax(1)).abs().max() < 0.15
    assert (fused.alignment - reference.alignment).abs().sum(2).mean() < 0.15
