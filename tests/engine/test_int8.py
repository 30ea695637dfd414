"""An int8 product is near float32, and a row's result is its own."""

import numpy as np
import pytest
import torch
from stock import load_stock, stock_tiny

from ced.engine.fused.graph import Graph, quantise_weight
from ced.engine.fused.runtime import has_exact_products, open_session, session_options


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def row_errors(actual, expected):
    return (actual - expected).norm(dim=1) / expected.norm(dim=1)


def product(weight, full_range=None, **options):
    graph = Graph(has_exact_products() if full_range is None else full_range)
    graph.product(graph.input("x"), weight, name=graph.output("y"), **options)
    session = open_session(graph.serialise(), session_options())
    return lambda rows: torch.from_numpy(session.run(None, {"x": rows[None].numpy()})[0][0])


@pytest.mark.parametrize("inputs", [384, 33])
def test_rows_do_not_depend_on_their_batch(inputs):
    layer, rows = (
        product(random(200, inputs)),
        random(37, inputs, seed=2) * torch.logspace(-4, 4, 37)[:, None],
    )
    together = layer(rows)
    for size in (1, 2, 5, 16):
        assert torch.equal(torch.cat([layer(part) for part in rows.split(size)]), together)


def test_quiet_rows_are_as_exact_as_loud_ones():
    weight, rows = random(200, 384), random(37, 384, seed=2) * torch.logspace(-4, 4, 37)[:, None]
    assert row_errors(product(weight)(rows), rows @ weight.T).max() < 0.02


def test_what_gelu_gives_is_kept_whole_and_more_exactly():
    weight = torch.eye(384)
    rows = torch.nn.functional.gelu(torch.cat([3 * random(8, 384), torch.full((1, 384), -0.75)]))
    errors = row_errors(product(weight, after_gelu=True)(rows), rows)
    assert (
        errors.max() < 0.01 and errors[:8].mean() < 0.7 * row_errors(product(weight)(rows), rows)[:8].mean()
    )


def test_extreme_values_do_not_overflow():
    weight = torch.stack([torch.ones(384), -torch.ones(384), torch.zeros(384)])
    torch.testing.assert_close(product(weight)(weight), weight @ weight.T, rtol=0.02, atol=0)


def test_the_full_range_is_used_exactly_where_this_cpu_multiplies_it_rightly():
    ones = torch.ones(8, 384)
    assert has_exact_products() == torch.allclose(product(ones, full_range=True)(ones), ones @ ones.T)


def test_the_full_range_is_more_exact():
    weight = random(200, 384)
    errors = {}
    for full_range in (False, True):
        values, scales = quantise_weight(weight, full_range)
        errors[full_range] = row_errors(values * scales[:, None], weight).mean()
        assert (values.int().view(-1, 2).sum(1).abs().max() > 128) == full_range
    assert errors[True] < 0.85 * errors[False]


def test_the_encoder_is_near_float32(clips):
    ours, reference = (
        each.encode(clips["weather"].samples) for each in (load_stock("tiny", "int8"), stock_tiny())
    )
    assert row_errors(torch.from_numpy(np.array(ours.hidden)), reference.hidden).median() < 0.15
