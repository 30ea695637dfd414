"""The second reading of a number, on an engine whose odds are written by hand."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scripted import attention_at, audio_context

from ced.decoding.digits import likelier_in_words
from ced.decoding.greedy import Prefix
from ced.decoding.records import Hypothesis, TokenStep
from ced.engine.batching import run_all
from ced.engine.protocol import TokenResult

WORDS = " Two six eight four one."


def reread(tiny, figures, words=WORDS, cache=None):
    """The `figures` have a log-probability of -0.5, and the decoder is sure of the `words`."""
    tokenizer, requests = tiny.recogniser.tokenizer, []
    script = [*tokenizer.encode(words), tokenizer.end_of_text]

    def run(batch):
        [request] = batch
        requests.append(request)
        request.text[request.position :] = request.tokens
        written = len(request.text) - 1 - request.text.index(start[-1])
        places = range(written + 1)[-request.scored_rows :]
        logits = np.full((len(places), tiny.recogniser.engine.dimensions.vocabulary), -30, np.float32)
        logits[range(len(places)), [script[min(at, len(script) - 1)] for at in places]] = 0
        attention = [attention_at(10 + 15 * min(at, 5))[: request.frames] for at in places]
        return [TokenResult(logits, np.stack(attention))]

    start = tokenizer.prefix("en", [])
    steps = [TokenStep(token, token, 1.0, 0, 0, 0, attention_at(9), 9) for token in tokenizer.encode(figures)]
    first = Hypothesis([replace(steps[0], probability=np.exp(-0.5)), *steps[1:]], steps[-1])
    engine = SimpleNamespace(dimensions=tiny.recogniser.engine.dimensions, text_cache=lambda positions: [])
    cache = [] if cache is None else cache
    cache[:] = [*start, *first.tokens]
    prefix = Prefix(cache, None, start)
    job = likelier_in_words(engine, tokenizer, first, prefix, audio_context(voiced=100), 30)
    [found] = run_all(run, [job])
    return found and tokenizer.decode(found.tokens), requests


def test_words_replace_single_figures_that_are_less_likely(tiny):
    found, requests = reread(tiny, " 2, 6, 8, 4, 1, 1")
    assert found == WORDS
    assert requests[0].frames < 120  # it stops soon after the voice does


@pytest.mark.parametrize(("figures", "kept"), [(" 2, 6, 8, 4, 1, 1", WORDS), (" 268-411", " 268-411")])
def test_the_streams_text_cache_holds_the_reading_that_is_kept(tiny, figures, kept):
    tokenizer, cache = tiny.recogniser.tokenizer, []
    reread(tiny, figures, cache=cache)
    assert cache == [*tokenizer.prefix("en", []), *tokenizer.encode(kept)]


@pytest.mark.parametrize(
    ("figures", "words"), [(" 268-411", WORDS), (" 2, 6, 8, 4, 1", " To six, wait for one.")]
)
def test_figures_stand_if_they_are_in_groups_or_the_words_are_no_number(tiny, figures, words):
    assert reread(tiny, figures, words)[0] is None


@pytest.mark.parametrize("figures", [" In 1984 it was 300 miles long", " $123.45"])
def test_other_text_is_not_read_again(tiny, figures):
    assert reread(tiny, figures) == (None, [])
