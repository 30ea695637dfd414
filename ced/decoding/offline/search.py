"""The baseline's ways to read one window: greedily, by sampling, or by beam search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import WINDOW_FRAMES
from ced.decoding.filters import NoSymbols, Row
from ced.decoding.greedy import Prefix, Rules, distribution
from ced.decoding.keyterms.bias import greedy_with_terms
from ced.decoding.keyterms.trie import KeyTerms
from ced.decoding.language import StartTokenProbs
from ced.decoding.offline.filters import Sample, TimestampPairs, TimestampsAsOne
from ced.decoding.records import AudioContext
from ced.engine.batching import run_all
from ced.engine.protocol import Cache, Engine, TokenRequest, TokenResult
from ced.text.tokenizer import Tokenizer

_HEARD = AudioContext.whole(WINDOW_FRAMES)


@dataclass(frozen=True)
class Attempt:
    """Tokens, up to and with end-of-text if it came, and what the pass that chose each one said of it."""

    tokens: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    attention: tuple[NDArray[np.float32], ...] = ()  # each [frames]

    @property
    def mean_log_prob(self) -> float:
        return sum(self.log_probs) / len(self.log_probs)

    def extended(self, token: int, probability: float, attention: NDArray[np.float32]) -> "Attempt":
        return Attempt(
            (*self.tokens, token), (*self.log_probs, math.log(probability)), (*self.attention, attention)
        )


def offline_rules(tokenizer: Tokenizer) -> Rules:
    filters = [NoSymbols(tokenizer), TimestampPairs(tokenizer), TimestampsAsOne(tokenizer.first_timestamp)]
    return Rules(tokenizer, filters, contender_range=np.inf)  # type: ignore[arg-type]


class Search:
    """Reads the start tokens once. Every attempt then begins from a copy of that."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        audio: Cache,
        start_tokens: list[int],
        terms: KeyTerms | None = None,
    ) -> None:
        self._engine, self._audio, self._start, self._terms = engine, audio, start_tokens, terms
        self._rules, self._end = offline_rules(tokenizer), tokenizer.end_of_text
        positions = engine.dimensions.decoder.positions
        self._max_tokens = min(positions // 2, positions - len(start_tokens))
        self._text = engine.text_cache(len(start_tokens))
        rows = len(start_tokens) - start_tokens.index(tokenizer.start_of_transcript)
        [result] = engine.decode([TokenRequest(self._text, audio, WINDOW_FRAMES, start_tokens, 0, rows)])
        self.no_speech_probability = StartTokenProbs.from_logits(result.logits[0], tokenizer).no_speech

    def sample(self, temperature: float, count: int, random: np.random.Generator) -> Attempt:
        """The likeliest of `count` independent draws."""
        return self._best_of(replace(self._rules, guards=[Sample(temperature, random)]), count)

    def beam(self, size: int) -> Attempt:
        if size == 1:
            return self._best_of(self._rules, 1)
        finished: list[Attempt] = []
        going_on = [(Attempt(), self._copy(self._text, len(self._start)))]
        while going_on and len(finished) < size:
            branches, going_on = self._extend(going_on, size), []
            for attempt, text in branches:
                if attempt.tokens[-1] == self._end or len(attempt.tokens) == self._max_tokens:
                    finished.append(attempt)
                    continue
                if any(text is taken for _, taken in going_on):  # only a fork needs a copy
                    text = self._copy(text, len(self._start) + len(attempt.tokens) - 1)
                going_on.append((attempt, text))
        return max(finished[:size], key=lambda attempt: attempt.mean_log_prob)

    def _best_of(self, rules: Rules, count: int) -> Attempt:
        cached = len(self._start) - 1
        prefixes = [
            Prefix(self._copy(self._text, cached), self._audio, self._start, cached=cached)
            for _ in range(count)
        ]
        jobs = [
            greedy_with_terms(self._terms, rules, prefix, _HEARD, self._max_tokens - 1) for prefix in prefixes
        ]
        attempts = [Attempt()] * count
        for index, found in enumerate(run_all(self._engine.decode, jobs)):
            for row in found.rows:
                attempts[index] = attempts[index].extended(row.token, row.probability, row.attention)
        return max(attempts, key=lambda attempt: attempt.mean_log_prob)

    def _extend(self, branches: Sequence[tuple[Attempt, Cache]], size: int) -> list[tuple[Attempt, Cache]]:
        """The likeliest ways on, best first, until `size` of them are not end-of-text."""
        requests = []
        for attempt, text in branches:
            *read, last = *self._start, *attempt.tokens
            requests.append(TokenRequest(text, self._audio, WINDOW_FRAMES, [last], len(read)))
        results = self._engine.decode(requests)
        longer = [
            (each, text)
            for (attempt, text), result in zip(branches, results, strict=True)
            for each in self._likeliest(attempt, result, size + 1)
        ]
        longer.sort(key=lambda branch: -sum(branch[0].log_probs))
        going_on = np.cumsum([attempt.tokens[-1] != self._end for attempt, _ in longer])
        return longer[: going_on.searchsorted(size) + 1]

    def _likeliest(self, attempt: Attempt, result: TokenResult, count: int) -> list[Attempt]:
        row = Row(attempt.tokens, (), 0, _HEARD, result.unscored_logit(0))
        tokens, chances = distribution(self._rules, result.logits[0], row)
        best = np.argpartition(-chances, min(count, len(tokens) - 1))[:count]
        return [attempt.extended(int(tokens[at]), float(chances[at]), result.attention[0]) for at in best]

    def _copy(self, text: Cache, positions: int) -> Cache:
        copy = self._engine.text_cache(len(self._start) + self._max_tokens)
        self._engine.copy_text(text, copy, positions)
        return copy
