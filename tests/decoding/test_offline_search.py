"""The baseline's decoding of one window: timestamp rules, beam search, sampling and fallback."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from random_checkpoint import write_checkpoint
from spoken import noise
from stock import load_stock, stock_tiny

from ced.decoding.greedy import SINK_FRAMES, Row, distribution
from ced.decoding.offline import Attempt, Search, Window, offline_rules, settled_part
from ced.decoding.records import AudioContext


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return load_stock(write_checkpoint(tmp_path_factory.mktemp("small")))


@pytest.fixture(scope="module")
def kitchen(clips):
    stock = stock_tiny()
    audio = stock.audio_cache(stock.encode(clips["kitchen"].samples))
    prefix = stock.tokenizer.prefix("en", [], timestamps=True)
    return SimpleNamespace(stock=stock, audio=audio, prefix=prefix, search=Search(*stock, audio, prefix))


def next_log_probs(tokenizer, tokens, logits):
    row = Row(tokens, (), 0, AudioContext.whole(1500))
    contenders, probabilities = distribution(offline_rules(tokenizer), logits.copy(), row)
    log_probs = np.full(len(logits), -np.inf)
    log_probs[contenders] = np.log(probabilities, dtype=np.float64)
    return log_probs


def spell(tokenizer, *parts):
    """Numbers are timestamps in frames, strings are text, and None is end-of-text."""
    tokens = []
    for part in parts:
        if isinstance(part, str):
            tokens += tokenizer.encode(part)
        else:
            tokens.append(tokenizer.end_of_text if part is None else tokenizer.first_timestamp + part)
    return tokens


@pytest.mark.parametrize(
    ("so_far", "text", "end", "timestamps"),
    [
        ((), False, False, range(51)),
        ((10,), True, True, range(0)),
        ((10, "a"), True, True, range(11, 1501)),
        ((10, "a", 80), False, True, range(80, 1501)),
        ((10, "a", 80, 90), True, True, range(0)),
    ],
)
def test_timestamps_come_in_rising_pairs(small, so_far, text, end, timestamps):
    tokenizer = small.tokenizer
    logits = np.zeros(small.engine.dimensions.vocabulary, np.float32)
    logits[tokenizer.first_timestamp :] = -20
    allowed = np.isfinite(next_log_probs(tokenizer, spell(tokenizer, *so_far), logits))
    assert allowed[: tokenizer.end_of_text].tolist() == [text] * tokenizer.end_of_text
    assert allowed[tokenizer.end_of_text] == end
    assert not allowed[tokenizer.end_of_text + 1 : tokenizer.first_timestamp].any()
    assert allowed[tokenizer.first_timestamp :].nonzero()[0].tolist() == list(timestamps)


def test_timestamps_together_outweigh_a_likelier_word(small):
    tokenizer = small.tokenizer
    logits = np.zeros(small.engine.dimensions.vocabulary, np.float32)
    logits[5] = 3
    assert next_log_probs(tokenizer, spell(tokenizer, 0, "a"), logits).argmax() > tokenizer.first_timestamp


@pytest.mark.parametrize(
    ("parts", "frames", "settled"),
    [
        ((0, "a", 100, None), 1500, (3, 1500)),
        ((0, "a", 100, 120, None), 1500, (3, 100)),
        ((0, "a", 100, 100, "b", None), 1500, (3, 100)),
        ((0, "a", 100, 100, "b", 200), 1500, (6, 200)),  # out of tokens, so more may have been said
        ((0, "abc", None), 1500, (4, 1500)),
        ((0, "a", 100, 100, None), 60, (3, 60)),
    ],
)
def test_next_window_starts_after_the_last_whole_phrase(small, parts, frames, settled):
    assert settled_part(small.tokenizer, spell(small.tokenizer, *parts), frames) == settled


def test_beam_of_one_takes_the_likeliest_token_each_time(kitchen):
    tokens = kitchen.search.beam(1).tokens
    logits = kitchen.stock.score(kitchen.audio, [*kitchen.prefix, *tokens[:-1]]).logits[-len(tokens) :]
    tokenizer = kitchen.stock.tokenizer
    best = [int(next_log_probs(tokenizer, tokens[:row], own).argmax()) for row, own in enumerate(logits)]
    assert tuple(best) == tokens
    assert "kitchen" in tokenizer.decode(tokens)


@pytest.mark.parametrize("how", ["beam", "sample"])
def test_forked_caches_give_the_scores_and_attention_of_one_pass(small, how):
    audio = small.audio_cache(small.encode(noise(2, 0.1)))
    prefix = small.tokenizer.prefix("de", small.tokenizer.encode("x" * 420), timestamps=True)
    search = Search(*small, audio, prefix)
    search.beam(2)  # an earlier search must leave the prefix as it was
    found = search.beam(4) if how == "beam" else search.sample(1.0, 4, np.random.default_rng(0))
    tokens = found.tokens
    whole = small.score(audio, [*prefix, *tokens[:-1]])
    logits = whole.logits[-len(tokens) :]
    scores = [
        next_log_probs(small.tokenizer, tokens[:row], own)[tokens[row]] for row, own in enumerate(logits)
    ]
    assert len(tokens) > 3
    np.testing.assert_allclose(found.log_probs, scores, atol=1e-4, rtol=0)
    attention = np.stack(found.attention)[:, SINK_FRAMES:]
    np.testing.assert_allclose(
        attention, whole.attention[-len(tokens) :, SINK_FRAMES:], atol=1e-5, rtol=1.3e-6
    )


def test_wider_beam_finds_a_likelier_transcript(small):
    audio = small.audio_cache(small.encode(noise(2, 0.1)))
    gains = []
    for length in range(436, 441):  # room for so few tokens that the texts are of one length
        prefix = small.tokenizer.prefix("de", small.tokenizer.encode("x" * length), timestamps=True)
        search = Search(*small, audio, prefix)
        gains.append(search.beam(8).mean_log_prob - search.beam(1).mean_log_prob)
    assert min(gains) > -1e-3 and max(gains) > 0.01, gains


GOOD, UNLIKELY, WORSE, LOOP = ("fine", -0.3), ("hmm", -1.2), ("eh", -2.0), ("again " * 30, -0.1)


@pytest.mark.parametrize(
    ("attempts", "no_speech", "expected"),
    [
        ([GOOD], 0.9, (GOOD, 0.0)),
        ([LOOP, UNLIKELY, GOOD], 0.1, (GOOD, 0.4)),
        ([LOOP, WORSE, UNLIKELY, WORSE, LOOP, WORSE], 0.1, (UNLIKELY, 1.0)),
        ([UNLIKELY], 0.9, None),
    ],
)
def test_loops_and_unlikely_text_are_tried_again_hotter(small, monkeypatch, attempts, no_speech, expected):
    def attempt_of(text, log_prob):
        return Attempt(tuple(small.tokenizer.encode(text)), (log_prob,))

    waiting = list(attempts)

    def attempt(*_):
        return attempt_of(*waiting.pop(0))

    scripted = SimpleNamespace(no_speech_probability=no_speech, beam=attempt, sample=attempt)
    monkeypatch.setattr("ced.decoding.offline.Search", lambda *_: scripted)
    reading = Window(*small, noise(1, 0.1)).read("en", [], 1)
    assert not waiting
    if expected is None:
        assert reading is None
    else:
        assert (reading.attempt, reading.temperature) == (attempt_of(*expected[0]), expected[1])


def test_fallback_is_seeded(small):
    window, previous = Window(*small, noise(1, 0.1)), small.tokenizer.encode("x" * 435)
    search = Search(
        *small, small.audio_cache(small.encode(noise(1, 0.1))), small.tokenizer.prefix("en", previous)
    )
    draws = {search.sample(1.0, 1, np.random.default_rng(seed)).tokens for seed in (0, 0, 1)}
    assert len(draws) == 2
    before, numpy_before = torch.get_rng_state(), np.random.get_state()
    first, second = (window.read("en", previous, 1) for _ in range(2))
    assert first.temperature == 1.0
    assert first.attempt.tokens == second.attempt.tokens
    assert torch.equal(torch.get_rng_state(), before)
    np.testing.assert_equal(np.random.get_state(), numpy_before)
