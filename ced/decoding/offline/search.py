"""Beam search and sampling over one window. Greedy decoding is a beam of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ced.audio.units import WINDOW_FRAMES
from ced.decoding.offline.rules import next_log_probs
from ced.engine.cache import Cache
from ced.engine.eager import AlignmentHeads, TokenRequest, TokenResult, decode_tokens
from ced.text.tokenizer import Tokenizer
from ced.whisper.network import Network


@dataclass(frozen=True)
class Hypothesis:
    """Tokens, up to and with end-of-text if it came, and what the pass that chose each one said of it."""

    tokens: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    attention: tuple[Tensor, ...] = ()  # each [frames]: the mean of the alignment heads

    @property
    def mean_log_prob(self) -> float:
        return sum(self.log_probs) / len(self.log_probs)


@dataclass(frozen=True)
class _Branch:
    """A hypothesis that goes on, with the pass that scores its next token."""

    hypothesis: Hypothesis
    text: Cache
    log_probs: Tensor  # [vocabulary]
    attention: Tensor

    def extended(self, token: int) -> Hypothesis:
        past = self.hypothesis
        log_probs = (*past.log_probs, float(self.log_probs[token]))
        return Hypothesis((*past.tokens, token), log_probs, (*past.attention, self.attention))


_Choice = tuple[_Branch, int]  # a branch and its next token


class Search:
    """Reads the prefix once. Every search then starts from that pass."""

    def __init__(
        self, network: Network, tokenizer: Tokenizer, heads: AlignmentHeads, audio: Cache, prefix: list[int]
    ) -> None:
        self._network, self._tokenizer, self._heads, self._audio = network, tokenizer, heads, audio
        self._prefix_length = len(prefix)
        positions = network.dimensions.decoder.positions
        self._max_tokens = min(positions // 2, positions - len(prefix))
        text = self._new_cache()
        rows = len(prefix) - prefix.index(tokenizer.start_of_transcript)
        [result] = decode_tokens(network, [TokenRequest(text, audio, WINDOW_FRAMES, prefix, 0, rows)], heads)
        self.no_speech_probability = float(result.logits[0].softmax(0)[tokenizer.no_speech])
        self._root = self._branch(Hypothesis(), text, result)

    def beam(self, size: int) -> Hypothesis:
        def choose(branches: Sequence[_Branch]) -> list[_Choice]:
            candidates = []
            for branch in branches:
                so_far, best = sum(branch.hypothesis.log_probs), branch.log_probs.topk(size + 1)
                for log_prob, token in zip(best.values.tolist(), best.indices.tolist(), strict=True):
                    if log_prob > -torch.inf:
                        candidates.append((so_far + log_prob, branch, token))
            choices, going_on = [], 0
            for _, branch, token in sorted(candidates, key=lambda candidate: -candidate[0]):
                choices.append((branch, token))
                going_on += token != self._tokenizer.end_of_text
                if going_on == size:
                    break
            return choices

        return self._best([self._root], choose, size)

    def sample(self, temperature: float, count: int, generator: torch.Generator) -> Hypothesis:
        """The likeliest of `count` independent draws."""

        def draw(branch: _Branch) -> int:
            return int(torch.multinomial((branch.log_probs / temperature).softmax(0), 1, generator=generator))

        return self._best(
            [self._root] * count, lambda branches: [(own, draw(own)) for own in branches], count
        )

    def _best(
        self, branches: list[_Branch], choose: Callable[[Sequence[_Branch]], list[_Choice]], wanted: int
    ) -> Hypothesis:
        finished: list[Hypothesis] = []
        for length in range(1, self._max_tokens + 1):
            going_on = []
            for branch, token in choose(branches):
                if token == self._tokenizer.end_of_text or length == self._max_tokens:
                    finished.append(branch.extended(token))
                else:
                    going_on.append((branch, token))
            if len(finished) >= wanted or not going_on:
                break
            branches = self._advance(going_on, self._prefix_length + length - 1)
        return max(finished[:wanted], key=lambda hypothesis: hypothesis.mean_log_prob)

    def _advance(self, choices: list[_Choice], position: int) -> list[_Branch]:
        requests: list[TokenRequest] = []
        for branch, token in choices:
            text = branch.text
            if any(request.text is text for request in requests):  # only a fork needs a copy
                text = self._new_cache()
                text.copy_from(branch.text, position)
            requests.append(TokenRequest(text, self._audio, WINDOW_FRAMES, [token], position))
        results = decode_tokens(self._network, requests, self._heads)
        return [
            self._branch(branch.extended(token), request.text, result)
            for (branch, token), request, result in zip(choices, requests, results, strict=True)
        ]

    def _branch(self, hypothesis: Hypothesis, text: Cache, result: TokenResult) -> _Branch:
        assert result.alignment is not None
        log_probs = next_log_probs(self._tokenizer, hypothesis.tokens, result.logits[-1])
        return _Branch(hypothesis, text, log_probs, result.alignment[:, -1].mean(0))

    def _new_cache(self) -> Cache:
        stack = self._network.dimensions.decoder
        return Cache(stack, self._prefix_length + self._max_tokens, self._network.decoder.positions)
