"""Greedy decoding. Live streams, whole passages and the baseline share this loop, each with its own `Rules`.

For each token, the rules' filters shape the distribution, their guards may overrule its best token, and their
stops may end the hypothesis.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ced.decoding.records import AudioContext, Hypothesis, TokenStep
from ced.engine.batching import Passes
from ced.engine.protocol import Cache, TokenRequest
from ced.text.tokenizer import Tokenizer

Logits = NDArray[np.float32]

SINK_FRAMES = 3  # attention sinks: the alignment heads rest on a window's first frames, whatever is in them
_LEAST_LOG_PROBABILITY = -60  # lower ones are raised to this, since subnormal floats are slow


@dataclass(frozen=True)
class Row:
    """What a filter is told about the position whose token is being chosen."""

    tokens: Sequence[int]  # the text so far, committed or not
    frames: Sequence[int]  # the frame at which each of those tokens was said
    peak: int  # the frame that has most of this position's attention
    context: AudioContext
    unscored_logit: float = -np.inf  # one logit that stands for all the tokens outside the shortlist


Filter = Callable[[Logits, Row], None]  # it changes the logits in place


@dataclass(frozen=True)
class NoSymbols:
    """Rules out the symbols with which Whisper would describe sounds and name speakers."""

    tokenizer: Tokenizer

    def __call__(self, logits: Logits, row: Row) -> None:
        logits[self.tokenizer.suppressed] = -np.inf


@dataclass(frozen=True)
class TextOnly:
    """Rules out the special tokens, apart from end-of-text. The others belong in the prefix."""

    end_of_text: int

    def __call__(self, logits: Logits, row: Row) -> None:
        logits[self.end_of_text + 1 :] = -np.inf


# Whether to stop decoding before a token, given the tokens taken so far.
Stop = Callable[[TokenStep, Sequence[TokenStep], AudioContext], bool]


@dataclass(frozen=True)
class Rules:
    tokenizer: Tokenizer
    filters: Sequence[Filter]  # these shape the distribution whose probabilities are reported
    guards: Sequence[Filter] = ()  # these may then overrule its best token, but change no probability
    stops: Sequence[Stop] = ()
    contender_range: float = 18.0  # tokens this far below the best logit get a probability of 0
    wanted: NDArray[np.int32] | None = None  # tokens whose logits a filter needs, however unlikely they are


@dataclass(frozen=True)
class Prefix:
    """The tokens that come before a hypothesis, and the caches that the decoder uses."""

    text: Cache  # for self-attention
    audio: Cache  # for cross-attention
    start_tokens: Sequence[int]  # the prompt, the language and the task
    tokens: Sequence[int] = ()  # committed text
    frames: Sequence[int] = ()  # the frame at which each of those tokens was said
    cached: int = 0  # how many of the first positions `text` holds already
    skipped: range = range(0)  # frames that are hidden, since their text is not among the `tokens`

    @property
    def origin(self) -> int:
        """The first frame that the decoder attends to. The attention sinks lie there."""
        return 0 if self.skipped.start else self.skipped.stop

    def __len__(self) -> int:
        return len(self.start_tokens) + len(self.tokens)


def frames_before(frame: int) -> range:
    """The frames to hide so that the decoder attends from `frame` on. The attention sinks stay in view."""
    return range(SINK_FRAMES, max(frame, SINK_FRAMES))


def greedy(
    rules: Rules,
    prefix: Prefix,
    context: AudioContext,
    max_tokens: int,
    draft: Sequence[int] = (),
    redraft: Callable[[list[int]], list[int]] | None = None,
) -> Passes[Hypothesis]:
    """Decodes until end-of-text, `max_tokens` or one of the rules' stops.

    This is speculative decoding. One pass checks all of `draft`, and keeps its tokens up to the first wrong
    one. The next pass tries the rest of the draft again, or else a new draft that `redraft` makes from the
    tokens so far. A draft saves passes, and never changes the result.
    """
    tokens, frames, draft = list(prefix.tokens), list(prefix.frames), list(draft[:max_tokens])
    position, uncached = prefix.cached, [*prefix.start_tokens, *prefix.tokens][prefix.cached :]
    steps: list[TokenStep] = []
    while True:
        request = TokenRequest(
            prefix.text,
            prefix.audio,
            context.frames,
            tokens=uncached + draft,
            position=position,
            scored_rows=len(draft) + 1,
            skipped=prefix.skipped,
            wanted=rules.wanted,
        )
        [result] = yield [request]
        for at, (logits, attention) in enumerate(zip(result.logits, result.attention, strict=True)):
            attention[: prefix.origin + SINK_FRAMES] = 0
            row = Row(tokens, frames, int(attention.argmax()), context, result.unscored_logit(at))
            step = choose(rules, logits, attention, row)
            is_over = step.token == rules.tokenizer.end_of_text or len(steps) >= max_tokens
            if is_over or any(stop(step, steps, context) for stop in rules.stops):
                return Hypothesis(steps, step)
            steps.append(step)
            tokens.append(step.token)
            frames.append(step.peak)
            if not draft or step.token != draft.pop(0):
                break  # any later rows of this pass followed a wrong token
        position, uncached = len(prefix) + len(steps) - 1, tokens[-1:]
        if redraft:
            draft = redraft(tokens[len(prefix.tokens) :])[: max_tokens - len(steps)]


def choose(rules: Rules, logits: Logits, attention: NDArray[np.float32], row: Row) -> TokenStep:
    end_of_text = rules.tokenizer.end_of_text
    contenders, probabilities = distribution(rules, logits, row)
    for guard in rules.guards:
        guard(logits, row)

    def probability_of(token: int) -> float:
        at = contenders.searchsorted(token)
        return float(probabilities[at]) if at < len(contenders) and contenders[at] == token else 0.0

    token = int(logits.argmax())
    token = token if probability_of(token) else end_of_text  # the guards left no contender
    rivals = probabilities * ((contenders != token) & (logits[contenders] > -np.inf))
    runner_up = float(rivals.max(initial=0))
    second = int(contenders[rivals.argmax()]) if runner_up else 0
    # `@` could wake NumPy's BLAS threads for this tiny product, and einsum does not.
    continuing = float(np.einsum("t,t", probabilities, rules.tokenizer.continuing[contenders]))
    # Most word endings are too rare for the shortlist, so their share of the unscored tokens is estimated.
    if row.unscored_logit > -np.inf:
        continuing += max(1 - float(probabilities.sum()), 0) * rules.tokenizer.continuing_share
    return TokenStep(
        token=token,
        best_text_token=second if token == end_of_text else token,
        probability=probability_of(token),
        runner_up=runner_up,
        ending=probability_of(end_of_text),
        continuing=continuing,
        attention=attention,
        peak=row.peak,
    )


def distribution(rules: Rules, logits: Logits, row: Row) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Applies the filters. Returns the contenders in the order of their ids, and their probabilities.

    The contenders are end-of-text and the tokens near the best one. A softmax over just these is much faster.
    """
    for apply in rules.filters:
        apply(logits, row)
    end_of_text = rules.tokenizer.end_of_text
    best_text = logits[:end_of_text].max()
    is_contender = logits > best_text - rules.contender_range
    is_contender[end_of_text] = logits[end_of_text] > -np.inf
    contenders = np.flatnonzero(is_contender)
    scores = logits[contenders]
    peak = scores.max(initial=-np.inf)
    weights = np.exp(np.maximum(scores - peak, _LEAST_LOG_PROBABILITY))
    unscored = math.exp(row.unscored_logit - peak) if best_text > -np.inf else 0.0
    return contenders, weights / np.float32(weights.sum() + unscored)
