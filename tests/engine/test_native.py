"""The native engine's rounding, its shortlists on real speech, and the checks that protect the C."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spoken import noise
from stock import Stock, load_stock, native_engine, stock_tiny

import ced
from ced.decoding.greedy import Row, Rules, choose, distribution
from ced.decoding.records import AudioContext
from ced.engine.native import library
from ced.engine.native.engine import Caller, Int8Linear, NativeEngine
from ced.engine.protocol import ChunkRequest, TokenRequest
from ced.support.environment import models_dir
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.shortlist import Shortlist


@pytest.fixture(scope="module", params=library.usable_paths())
def caller(request):
    return Caller(library=library.load(request.param))


@pytest.fixture(scope="module")
def listed():
    """Stock `tiny` in int8, with its shipped shortlist."""
    return load_stock("tiny", "int8")


@pytest.fixture(scope="module")
def whole(listed):
    """The same without a shortlist, so that it scores every token."""
    checkpoint = Checkpoint.open("tiny")
    return Stock(native_engine(checkpoint.load_weights(), checkpoint.alignment_heads()), listed.tokenizer)


@pytest.fixture(scope="module")
def states(listed, sample):
    return listed.encode(sample.samples)


@pytest.fixture(scope="module")
def both_results(listed, whole, states, sample):
    """The results for the sample's true text, with the shortlist and without."""
    tokens = listed.tokenizer.prefix("en", []) + listed.tokenizer.encode(" " + sample.text)
    return [each.score(listed.audio_cache(states), tokens) for each in (listed, whole)]


def row_errors(actual, expected):
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def test_quiet_rows_are_as_exact_as_loud_ones(caller):
    random = np.random.default_rng(0)
    weight, rows = (
        random.standard_normal((200, 384), np.float32),
        random.standard_normal((37, 384), np.float32),
    )
    rows *= np.logspace(-8, 8, 37, dtype=np.float32)[:, None]
    assert row_errors(Int8Linear(weight, caller)(rows), rows @ weight.T).max() < 0.02


@given(st.lists(st.sampled_from([-1.0, 0.0, 1.0]), min_size=1, max_size=130), st.integers(1, 20))
def test_the_largest_products_do_not_overflow(caller, pattern, copies):
    row = np.array([1.0, *pattern] * copies, np.float32)
    rows = np.stack([row, -row, 0 * row])
    np.testing.assert_allclose(Int8Linear(rows, caller)(rows), rows @ rows.T, rtol=0.03)


def test_a_layer_may_have_more_inputs_than_the_c_takes_at_once(caller):
    """Training `small` needs such a layer in its backward pass."""
    random = np.random.default_rng(0)
    weight, rows = (random.standard_normal((count, 18_432), np.float32) for count in (70, 3))
    assert row_errors(Int8Linear(weight, caller)(rows), rows @ weight.T).max() < 0.03


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_helper_threads_serve_a_fork_and_a_thread_that_outlives_the_main_one():
    program = """
import os, threading, numpy
from ced.engine.native.engine import Caller, Int8Linear
layer, ones = Int8Linear(numpy.full((1, 1), 64, "f"), Caller(2)), numpy.ones((1, 1), "f")
layer(ones)
if not os.fork():
    layer(ones)
    print(sum(thread.name.startswith("ced-helper") for thread in threading.enumerate()), flush=True)
    os._exit(0)
os.wait()
threading.Thread(target=lambda: threading.main_thread().join() or print(round(layer(ones)[0, 0]))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1", "64"]


def test_the_encoder_is_near_float32(states, sample):
    reference = stock_tiny().encode(sample.samples)
    assert np.median(row_errors(states.hidden, reference.hidden.numpy())) < 0.15


def test_every_shipped_adapter_has_a_shortlist_beside_it():
    assert [path.name for path in Shortlist.shipped_files()] == sorted(
        path.name for path in models_dir().glob("*.safetensors")
    )


def test_the_shipped_shortlist_holds_the_likely_tokens_and_few_others(both_results):
    ours, expected = (result.logits for result in both_results)
    assert np.isfinite(ours[expected > expected.max(1, keepdims=True) - 4]).all()
    assert np.isfinite(ours).mean() < 0.06


def test_probabilities_allow_for_the_tokens_that_are_not_listed(listed, whole):
    """The audio is noise, so any name may follow, and much of the probability lies outside the shortlist."""
    audio = listed.audio_cache(listed.encode(noise(3, 0.1)))
    tokens = listed.tokenizer.prefix("en", []) + listed.tokenizer.encode(" His name is Mr.")

    def best_probability(result, unscored):
        row = Row([], [], 0, AudioContext.whole(1500), unscored)
        return distribution(Rules(listed.tokenizer, []), result.logits[-1], row)[1].max()

    expected, ours = best_probability(whole.score(audio, tokens), -np.inf), listed.score(audio, tokens)
    uncorrected, corrected = (best_probability(ours, each) for each in (-np.inf, ours.unscored_logit(-1)))
    assert abs(corrected - expected) < (uncorrected - expected) / 3


def test_the_probability_that_a_word_continues_allows_for_unlisted_tokens(listed, both_results):
    """The commit head reads this probability. Without the unlisted word endings, it would commit too soon."""
    rules = Rules(listed.tokenizer, [])

    def log_continuing(result, at):
        row = Row([], [], 0, AudioContext.whole(1500), result.unscored_logit(at))
        return np.log(choose(rules, result.logits[at], result.attention[at], row).continuing + 1e-6)

    ours, expected = both_results
    errors = [log_continuing(ours, at) - log_continuing(expected, at) for at in range(4, len(ours.logits))]
    assert abs(np.mean(errors)) < 0.2


def test_a_path_that_the_processor_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("CED_VECTORS", "avx1024")
    with pytest.raises(ced.ModelError, match="'avx1024', and this processor can run .*plain"):
        ced.load("tiny")
    monkeypatch.setenv("CED_VECTORS", "plain")
    assert Caller().library is library.load("plain")


@pytest.mark.parametrize(
    "change",
    [
        {"tokens": [51_865]},
        {"tokens": [-1]},
        {"tokens": []},
        {"wanted": np.array([60_000], np.int32)},
        {"position": 8},
        {"position": -1},
        {"frames": 21},
        {"frames": -1},
        {"scored_rows": 2},
        {"scored_rows": 0},
    ],
    ids=str,
)
def test_a_pass_beyond_any_bound_is_refused(tiny, change):
    engine = tiny.recogniser.engine
    request = TokenRequest(engine.text_cache(8), engine.audio_cache(20), 20, [1], 7)
    engine.decode([request])
    with pytest.raises(ValueError):
        engine.decode([replace(request, **change)])


@pytest.mark.parametrize(
    "change",
    [
        {"stop": 31},
        {"start": -1},
        {"commit": 31},
        {"commit": 9},
        {"mel": np.zeros((128, 70), np.float32)},
        {"cache": None, "stop": 1501},
    ],
    ids=lambda change: "-".join(change),
)
def test_a_step_beyond_any_bound_is_refused(tiny, change):
    engine = tiny.recogniser.engine
    request = ChunkRequest(engine.encoder_cache(30), np.zeros((80, 70), np.float32), 10, 20, 30)
    [states] = engine.encode([request])
    with pytest.raises(ValueError):
        engine.encode([replace(request, **change)])
    with pytest.raises(ValueError):
        engine.commit(states, engine.audio_cache(19), 10)


def test_weights_and_caches_of_another_network_are_refused(tiny):
    engine = tiny.recogniser.engine
    wider = replace(engine.dimensions, vocabulary=52_000)
    with pytest.raises(ced.ModelError, match="decoder.tokens has the shape"):
        NativeEngine(wider, engine.heads, engine.packed, engine.caller)
    with pytest.raises(ValueError, match="another network"):
        engine.decode([TokenRequest(engine.text_cache(8), engine.encoder_cache(20), 20, [1], 0)])
