"""The greedy loop, on an engine that knows one sentence."""

import numpy as np
import pytest
from scripted import (
    CAT,
    DOG,
    END,
    SAT,
    THE,
    TOKEN,
    TOKENIZER,
    VOCABULARY,
    attention_at,
    audio_context,
    logits_of,
)

from ced.decoding.greedy import NoSymbols, Prefix, Row, Rules, TextOnly, choose, greedy
from ced.engine.batching import run_all
from ced.engine.protocol import TokenResult

START = TOKENIZER.prefix("en", [])
SENTENCE = [THE, CAT, SAT, TOKEN["."]]
PLAIN = Rules(TOKENIZER, [])


class Reciter:
    """Says the sentence, a token every 20 frames, if its text cache holds the start of it. Else "dog"."""

    def __init__(self):
        self.passes = []

    def decode(self, requests):
        [request] = requests
        assert request.position <= len(request.text)
        request.text[request.position :] = request.tokens
        self.passes.append((request.position, list(request.tokens)))
        lengths = range(1, len(request.text) + 1)[-request.scored_rows :]
        rows = [self._row(request.text[:length], request.frames) for length in lengths]
        return [TokenResult(*map(np.stack, zip(*rows, strict=True)))]

    @staticmethod
    def _row(read, frames):
        whole = [*START, *SENTENCE, END]
        token = whole[len(read)] if read == whole[: len(read)] and read != whole else DOG
        attention = 0.6 * attention_at(2, frames) + 0.4 * attention_at(
            20 * (len(read) - len(START) + 1), frames
        )
        return logits_of({TOKEN[","]: 0.1, token: 0.9}), attention


def decode(rules=PLAIN, draft=(), max_tokens=10, prefix=None):
    engine = Reciter()
    [found] = run_all(
        engine.decode, [greedy(rules, prefix or Prefix([], None, START), audio_context(), max_tokens, draft)]
    )
    return found, engine.passes


def test_with_no_draft_each_token_takes_a_pass():
    found, passes = decode()
    assert (found.tokens, found.ending.token) == (SENTENCE, END)
    assert passes == [(0, START), *((len(START) + at, [token]) for at, token in enumerate(SENTENCE))]


def test_a_peak_is_not_taken_from_the_frames_where_attention_rests():
    assert [row.peak for row in decode()[0].rows] == [20, 40, 60, 80, 100]


@pytest.mark.parametrize(
    ("draft", "passes"),
    [
        (SENTENCE, 1),
        ([*SENTENCE, DOG, DOG], 1),
        (SENTENCE[:2], 3),
        ([THE, DOG, *SENTENCE[2:]], 2),  # what follows a wrong token is tried again
        ([DOG] * 4, 5),
        (SENTENCE[1:], 5),
    ],
    ids=["right", "too long", "too short", "one wrong", "all wrong", "shifted"],
)
def test_a_draft_saves_passes_and_changes_no_token(draft, passes):
    given = list(draft)
    found, made = decode(draft=given)
    assert [(row.token, row.peak) for row in found.rows] == [
        (row.token, row.peak) for row in decode()[0].rows
    ]
    assert len(made) == passes
    assert given == draft


@pytest.mark.parametrize("draft", [(), SENTENCE])
@pytest.mark.parametrize("max_tokens", [0, 2, 4])
def test_no_more_than_max_tokens_are_taken_or_written(max_tokens, draft):
    found, passes = decode(draft=draft, max_tokens=max_tokens)
    assert (found.tokens, found.ending.token) == (SENTENCE[:max_tokens], [*SENTENCE, END][max_tokens])
    assert max(position + len(tokens) for position, tokens in passes) == len(START) + max_tokens


def test_it_goes_on_from_committed_text_and_reads_only_what_is_not_cached():
    rows = []
    rules = Rules(
        TOKENIZER, [lambda logits, row: rows.append((list(row.tokens), list(row.frames), row.peak))]
    )
    prefix = Prefix([*START, THE], None, START, [THE, CAT], [21, 41], cached=len(START) + 1)
    found, passes = decode(rules, prefix=prefix)
    assert found.tokens == SENTENCE[2:]
    assert passes[0] == (len(START) + 1, [CAT])
    assert rows[:2] == [([THE, CAT], [21, 41], 60), ([THE, CAT, SAT], [21, 41, 60], 80)]
    assert (prefix.tokens, prefix.frames) == ([THE, CAT], [21, 41])


def test_a_stop_leaves_its_token_untaken_and_first_in_the_next_draft():
    stops = [lambda *_: False, lambda step, before, context: step.token == SAT and len(before) == 2]
    found, _ = decode(Rules(TOKENIZER, [], stops=stops))
    assert (found.tokens, found.draft(2), found.draft(0)) == ([THE, CAT], [SAT], [THE, CAT, SAT])


SHARES = {CAT: 0.4, END: 0.3, TOKEN["s"]: 0.2, DOG: 0.1}


def chosen(filters=(), guards=(), shares=SHARES, **more):
    rules = Rules(TOKENIZER, filters, guards, **more)
    return choose(rules, logits_of(shares), attention_at(9), Row([], [], 9, audio_context()))


def ban(token):
    return lambda logits, row: logits.put(token, -np.inf)


def probabilities(step):
    return pytest.approx((step.probability, step.runner_up, step.ending, step.continuing), abs=1e-6)


def test_a_step_reports_its_rows_probabilities():
    assert (chosen().token, chosen().best_text_token) == (CAT, CAT)
    assert probabilities(chosen()) == (0.4, 0.3, 0.3, 0.2)


def test_a_filter_gives_its_tokens_share_to_the_rest():
    assert probabilities(chosen(filters=[ban(CAT)])) == (3 / 6, 2 / 6, 3 / 6, 2 / 6)


def test_guards_change_the_token_and_no_probability():
    step = chosen(guards=[ban(CAT), ban(END)])
    assert step.token == TOKEN["s"]
    assert probabilities(step) == (0.2, 0.1, 0.3, 0.2)


def test_an_end_that_a_guard_forces_names_the_best_text_token_left():
    step = chosen(guards=[ban(CAT), lambda logits, row: logits.put(END, np.inf)])
    assert (step.token, step.best_text_token) == (END, TOKEN["s"])
    assert probabilities(step) == (0.3, 0.2, 0.3, 0.2)


@pytest.mark.parametrize(("below", "counts"), [(17.9, True), (18.1, False)])
def test_a_token_far_below_the_best_counts_as_nothing_but_the_end_always_counts(below, counts):
    step = chosen(shares={CAT: 1, TOKEN["s"]: np.exp(-below), END: np.exp(-30)})
    assert (step.continuing > 0) == counts
    assert step.ending > 0


def ruled_out(apply):
    apply(logits := logits_of({CAT: 0.9}), Row([], [], 0, audio_context()))
    return np.flatnonzero(logits == -np.inf).tolist()


def test_symbols_for_sounds_are_ruled_out():
    assert ruled_out(NoSymbols(TOKENIZER)) == [TOKEN["["]]


def test_of_the_special_tokens_only_end_of_text_is_left():
    assert ruled_out(TextOnly(END)) == list(range(END + 1, VOCABULARY))
