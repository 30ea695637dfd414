"""Greedy decoding that leans towards key terms.

A term's token may overrule the decoder's choice, and the gap between the two is taken from the term's credit.
If the term is then not finished, decoding goes back and does without it, so a false start leaves no trace.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ced.decoding.filters import Logits, Row
from ced.decoding.greedy import Prefix, Rules, greedy
from ced.decoding.keyterms.spelling import ends_term
from ced.decoding.keyterms.trie import KeyTerms, Node
from ced.decoding.records import AudioContext, Hypothesis, TokenStep
from ced.engine.batching import Passes
from ced.text.words import split_pieces

_FIRST_SHARE = 0.6  # of its credit, which a term may spend on its first token
_LATER_SHARE = 0.7  # and on a later one, if the decoder began the term unaided
_TRIES = 2  # at one place
_ANSWER_FRAMES = 60  # of voice
_ANSWER_STEADINESS = 0.85  # of the voice detector, or a noise could become a term
_EDGE_FRAMES = 12
_RIVAL_RANGE = 3.0  # of log-probability. A word with a rival this near is not yet committed


# By a position in the text and the decoder's own choice there: the tokens that were forced in vain.
FalseStarts = dict[tuple[int, int], list[int]]


@dataclass(frozen=True)
class _Match:
    node: Node
    start: int  # the row of its first token
    spent: float = 0.0


@dataclass(frozen=True)
class _State:
    """Before a row's token is chosen."""

    matches: list[_Match]
    owed: int | None = None  # the first row that was overruled for a term which is not yet finished
    usual: int = -1  # the decoder's own choice
    forced: int = -1
    gap: float = 0.0  # between those two


def greedy_with_terms(
    terms: KeyTerms | None,
    rules: Rules,
    prefix: Prefix,
    heard: AudioContext,
    max_tokens: int,
    draft: Sequence[int] = (),
    redraft: Callable[[list[int]], list[int]] | None = None,
    *,
    final: bool = True,
    false_starts: FalseStarts | None = None,
) -> Passes[Hypothesis]:
    """`greedy`. Unless it is `final`, the hypothesis may end in an unfinished term.

    It adds to `false_starts`, so that a later step over the same words need not try them again.
    """
    if terms is None:
        return (yield from greedy(rules, prefix, heard, max_tokens, draft, redraft))

    def search(spare_credit: float, draft: Sequence[int], refused: FalseStarts) -> Passes[Hypothesis]:
        bias = _Bias(terms, rules, prefix.tokens, spare_credit, final, refused)
        biased = replace(
            rules, filters=[bias], stops=[bias.is_false_start, *rules.stops], wanted=terms.tokens
        )
        while True:
            found = yield from greedy(biased, prefix, heard, max_tokens, draft, redraft)
            owed = bias.owed(len(found.steps), found.ending.token)
            if owed is None or not (final or bias.is_false_start(found.ending, found.steps, heard)):
                return replace(found, unfinished_term=owed)
            kept = [*found.tokens[:owed], bias.refuse(owed)]
            draft = draft if list(draft[: len(kept)]) == kept else kept

    # A short answer has no other words to go by, so a term may cost more if it is the whole of one.
    if terms.answer_credit and (final or heard.is_at_pause) and _is_short_answer(prefix, heard):
        answer = yield from search(terms.answer_credit, draft, {})
        words = [piece for piece in split_pieces(rules.tokenizer, answer.tokens) if piece.is_word]
        if words and terms.is_term(answer.tokens[: words[-1].stop]):
            return answer
    return (yield from search(0.0, draft, {} if false_starts is None else false_starts))


def _is_short_answer(prefix: Prefix, heard: AudioContext) -> bool:
    is_word = heard.voiced_frames <= _ANSWER_FRAMES and heard.voice_steadiness >= _ANSWER_STEADINESS
    return is_word and all(frame < heard.first_frame for frame in prefix.frames)


def _is_guess_at_edge(logits: Logits, row: Row) -> bool:
    """Nearly any term would fit a word that has barely begun, and each try costs a pass."""
    if row.heard.is_at_pause or row.heard.frames - row.peak > _EDGE_FRAMES:
        return False
    return int(np.count_nonzero(logits > logits.max() - _RIVAL_RANGE)) > 1


class _Bias:
    """A filter that stands in for those of `rules`, since a term may have a symbol that they rule out."""

    def __init__(
        self,
        terms: KeyTerms,
        rules: Rules,
        committed: Sequence[int],
        spare_credit: float,
        final: bool,
        refused: FalseStarts,
    ) -> None:
        """A term that starts at the first row has `spare_credit` beyond its own."""
        self._spare_credit, self._final = spare_credit, final
        self._terms, self._rules, self._committed = terms, rules, len(committed)
        self._refused = refused
        self._first: list[_Match] = []
        for token in committed[-terms.longest :]:
            self._first = self._advanced(self._first, -1, token, 0.0)
        self._states: list[_State] = []

    def __call__(self, logits: Logits, row: Row) -> None:
        index = len(row.tokens) - self._committed
        del self._states[index:]
        state = self._after(index - 1, row.tokens[-1]) if index else _State(self._first)
        inner = [(match, logits[match.node.offers[0]]) for match in state.matches]
        for apply in self._rules.filters:
            apply(logits, row)
        usual = int(logits.argmax())
        is_early = not self._final and _is_guess_at_edge(logits, row)
        roots = [] if is_early else self._roots(usual)
        offers = inner + [(_Match(root, index), logits[root.offers[0]]) for root in roots]
        refused = self._refused.get((len(row.tokens), usual), [])
        best, forced, gap = float(logits[usual]), -1, 0.0
        is_settled = any(usual in match.node.children for match, _ in offers)
        if usual < self._rules.tokenizer.end_of_text and not is_settled and len(refused) < _TRIES:
            for match, own in offers:
                tokens, credits = match.node.offers
                scores = own + (
                    credits - match.spent
                    if match.spent
                    else credits * (_FIRST_SHARE if match.start == index else _LATER_SHARE)
                )
                scores += self._spare_credit * (match.start == 0)
                for token in refused:
                    scores[tokens == token] = -math.inf
                if len(scores) and scores[at := scores.argmax()] > best:
                    best, forced, gap = float(scores[at]), int(tokens[at]), float(logits[usual] - own[at])
        if forced >= 0 and forced != usual:
            logits[forced] = best
        else:
            forced = -1
        self._states.append(replace(state, usual=usual, forced=forced, gap=max(gap, 0.0)))

    def owed(self, index: int, token: int) -> int | None:
        """The overruled row that no finished term accounts for, with `token` after the first `index` rows."""
        state, after = self._states[index], self._rules.tokenizer.decode([token])
        if state.owed is None:
            return None
        is_finished = any(match.node.is_term and match.start <= state.owed for match in state.matches)
        return None if is_finished and ends_term("a", after) else state.owed

    def is_false_start(self, step: TokenStep, before: Sequence[TokenStep], heard: AudioContext) -> bool:
        """A `Stop`. End-of-text decides nothing, since it may mean that the rest is yet to be said."""
        owed, matches = self.owed(len(before), step.token), self._states[len(before)].matches
        if owed is None or step.token == self._rules.tokenizer.end_of_text:
            return False
        return not any(match.start <= owed and step.token in match.node.children for match in matches)

    def refuse(self, index: int) -> int:
        """Rule out what was forced there. Gives the decoder's own choice."""
        state = self._states[index]
        self._refused.setdefault((self._committed + index, state.usual), []).append(state.forced)
        return state.usual

    def _after(self, index: int, token: int) -> _State:
        state, owed = self._states[index], self.owed(index, token)
        is_forced = token == state.forced
        matches = self._advanced(state.matches, index, token, state.gap * is_forced)
        return _State(matches, index if owed is None and is_forced else owed)

    def _advanced(self, matches: list[_Match], index: int, token: int, gap: float) -> list[_Match]:
        roots = [_Match(self._terms.spaced, index), _Match(self._terms.unspaced, index)]
        return [
            _Match(child, match.start, match.spent + gap)
            for match in matches + roots
            if (child := match.node.children.get(token))
        ]

    def _roots(self, usual: int) -> list[Node]:
        """A term may take the place of a word, but not of punctuation or of a word's end."""
        tokenizer = self._rules.tokenizer
        if tokenizer.token_bytes(usual).startswith(b" "):
            return [self._terms.spaced]
        text = tokenizer.decode([usual])
        return [self._terms.unspaced] if text.isalnum() or not text else []
