"""An int8 product is near float32, and a row's result is its own."""

import pytest
import torch
from stock import stock_tiny

from ced.engine.int8 import Int8Engine, Int8Linear, frozen_linear
from ced.whisper.checkpoint import Checkpoint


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


def test_no_product_is_left_in_float32(tiny):
    assert isinstance(engine := tiny.recogniser.engine, Int8Engine)
    assert not any(isinstance(module, torch.nn.Linear) for module in engine.network.modules())


def test_the_encoder_and_the_decoder_are_each_near_float32(clips):
    stock, clip, checkpoint = stock_tiny(), clips["weather"], Checkpoint.open("tiny")
    quantised = stock._replace(engine=Int8Engine(checkpoint.load_network(), checkpoint.alignment_heads()))
    states = stock.encode(clip.samples)
    assert row_errors(quantised.encode(clip.samples).hidden, states.hidden).median() < 0.15
    audio = stock.audio_cache(states)
    tokens = stock.tokenizer.prefix("en", []) + stock.tokenizer.encode(" " + clip.text)
    ours, reference = (each.score(audio, tokens) for each in (quantised, stock))
    probabilities = [torch.from_numpy(result.logits[-8:]).softmax(1) for result in (ours, reference)]
    assert torch.sub(*probabilities).abs().max() < 0.15
    assert abs(ours.attention - reference.attention)[-8:].sum(1).mean() < 0.15
