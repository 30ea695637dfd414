"""Key terms: contextual biasing towards them while decoding, and spelling them as the user did.

The terms' tokens form a trie. Each term has a *credit*, which is how much log-probability it may give up
against the decoder's own choices. When one of its tokens is forced in place of the decoder's choice, the gap
between the two is taken from that credit. If the term is then not completed, that was a *false start*.
Decoding goes back and continues without it, so it leaves no trace.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from weakref import WeakValueDictionary

import numpy as np
import regex

from ced.decoding.greedy import Logits, Prefix, Row, Rules, greedy
from ced.decoding.records import AudioContext, Hypothesis, TokenStep
from ced.engine.batching import Passes
from ced.text.scripts import continues_word, is_unspaced
from ced.text.tokenizer import Tokenizer
from ced.text.words import Piece, split_pieces

# A word's credit is a share of its rarity, less a cost that grows with the logarithm of the list's length.
_RARITY_SHARE, _MOST_CREDIT, _LIST_COST = 0.7, 14.0, 0.8
_ANSWER_CREDIT, _ANSWER_LIST_COST = 6.0, 0.7  # extra credit for a term that is the whole of a short answer
_FIRST_SHARE = 0.6  # the share of its credit that a term may spend on its first token
_LATER_SHARE = 0.7  # the share for a later token, if the decoder has begun the term by itself
_TRIES = 2  # after this many false starts at one position, no more terms are tried there

ANSWER_FRAMES = 60  # a segment with no more voiced frames than this is a short answer
_ANSWER_STEADINESS = 0.85  # a less steady sound gets no extra credit, or a noise could become a term
_EDGE_FRAMES = 12  # a word this near the edge may be cut off
_RIVAL_RANGE = 3.0  # the decoder is unsure of a token if another's log-probability is this near

_JOINT = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\w)[-_](?=\w)")  # between the parts of a compound
_POSSESSIVE = regex.compile(r"['’]s\b")
_MORE_DIGITS = regex.compile(r"[-.,:/]\d")  # as after the 6 of "6-5-5" or "6.5"
DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGITS = {str(digit): word for digit, word in enumerate(DIGIT_WORDS)}
_DIGITS |= {word: digit for digit, word in _DIGITS.items()}

# One spelling of a term: its tokens, and for each token the most credit that may be spent up to there.
Path = tuple[tuple[int, ...], tuple[float, ...]]
# Maps a position in the text, and the decoder's own choice there, to the forced tokens that led to no term.
FalseStarts = dict[tuple[int, int], list[int]]


def spellings(term: str) -> set[str]:
    """The ways in which Whisper might write a term.

    These have different capitals, the parts of "ComfyUI" or "follow-up" as words, and "7" as "seven".
    """
    return {
        cased
        for form in (term, _JOINT.sub(" ", term), _DIGITS.get(term.lower(), term))
        for cased in (form, form.lower(), form.capitalize(), form.title(), form[0].upper() + form[1:])
    }


def ends_term(term: str, after: str) -> bool:
    """Whether the term is complete, given the text `after` it. It is not if its last word goes on."""
    if term[-1].isdigit() and _MORE_DIGITS.match(after):
        return False
    return not continues_word(term, after) or bool(_POSSESSIVE.match(after))


class Speller:
    def __init__(self, terms: Sequence[str]) -> None:
        # Maps each spelling to its term. A term's own spelling wins a clash, and so does an earlier term.
        forms = {_folded(form): term for term in reversed(terms) for form in spellings(term)}
        self._terms = forms | {_folded(term): term for term in reversed(terms)}
        self._forms = sorted(self._terms)  # for finding those that start with some text

    def respell(self, pieces: Sequence[Piece]) -> tuple[list[Piece], list[range]]:
        """Returns the pieces with each term as the user spelled it, and the tokens that each term covers."""
        written: list[Piece] = []
        spans = []
        rest = list(pieces)
        while rest:
            if not (longest := max(self._matches(rest), default=None, key=lambda match: len(match[1]))):
                written.append(rest.pop(0))
                continue
            count, said, term = longest
            found, rest = rest[:count], rest[count:]
            written += _rewritten(found, said, term)
            spans.append(range(found[0].start, found[-1].stop))
        return written, spans

    def may_go_on(self, pieces: Iterable[Piece]) -> bool:
        """Whether these are the first whole words of a longer term."""
        text = _folded("".join(piece.text for piece in pieces).strip())
        for form in self._forms[bisect_right(self._forms, text) :]:
            if not form.startswith(text):
                break
            if not continues_word(text, form[len(text) :]):
                return True
        return False

    def _matches(self, pieces: Sequence[Piece]) -> Iterator[tuple[int, str, str]]:
        """Yields (how many pieces, the decoded text, the term) for each term that starts these pieces."""
        if not pieces[0].is_word:
            return
        text = ""
        for count, piece in enumerate(pieces, 1):
            known, text = len(text), (text + piece.text).lstrip()
            for stop in range(known + 1, len(text) + 1):
                if (term := self._terms.get(_folded(text[:stop]))) and ends_term(text[:stop], text[stop:]):
                    yield count, text[:stop], term
            later = bisect_right(self._forms, _folded(text))
            if later == len(self._forms) or not self._forms[later].startswith(_folded(text)):
                return  # no longer term starts with this text


def _folded(text: str) -> str:
    return text.casefold().replace("’", "'")


def _rewritten(pieces: list[Piece], said: str, term: str) -> list[Piece]:
    """Writes `term` in place of `said`.

    Each piece keeps its tokens, and so its times. If the term's words have other lengths, it is one piece.
    """
    text = "".join(piece.text for piece in pieces).replace(said, term, 1)
    if list(map(len, said.split())) != list(map(len, term.split())):
        return [Piece(text, pieces[0].start, pieces[-1].stop)]
    written = []
    for piece in pieces:
        written.append(replace(piece, text=text[: len(piece.text)]))
        text = text[len(piece.text) :]
    return written


class Node:
    """A node of the trie: the `paths` that share their first `depth` tokens. Children are built lazily."""

    def __init__(self, paths: list[Path], depth: int = 0) -> None:
        self._paths, self._depth = paths, depth
        self.is_term = any(len(tokens) == depth for tokens, _ in paths)
        self.credit = max(credits[depth - 1] for _, credits in paths) if depth else 0.0

    @cached_property
    def children(self) -> dict[int, "Node"]:
        groups: dict[int, list[Path]] = {}
        for path in self._paths:
            if len(path[0]) > self._depth:
                groups.setdefault(path[0][self._depth], []).append(path)
        return {token: Node(paths, self._depth + 1) for token, paths in groups.items()}

    @cached_property
    def offers(self) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that may come next, and their credits."""
        credits = [child.credit for child in self.children.values()]
        return np.array(list(self.children), np.int64), np.array(credits, np.float32)


class KeyTerms:
    def __init__(self, tokenizer: Tokenizer, terms: Sequence[str]) -> None:
        spaced: list[Path] = []
        unspaced: list[Path] = []
        list_cost = _LIST_COST * math.log(len(terms))
        for term in terms:
            for form in sorted(spellings(term)):
                spaced.append(_path(tokenizer, " " + form, list_cost))
                unspaced += [_path(tokenizer, form, list_cost)] if is_unspaced(term[0]) else []
        # The roots of two tries: for a term after a space, and for one in a script without spaces.
        self.spaced, self.unspaced = Node(spaced), Node(unspaced)
        every_token = [token for tokens, _ in spaced + unspaced for token in tokens]
        self.tokens = np.unique(every_token).astype(np.int32)  # the engine must score these at every position
        self.longest = max(len(tokens) for tokens, _ in spaced + unspaced)
        self.speller = Speller(terms)
        self.answer_credit = max(_ANSWER_CREDIT - _ANSWER_LIST_COST * math.log(len(terms)), 0.0)

    def is_term(self, tokens: Sequence[int]) -> bool:
        nodes = [self.spaced, self.unspaced]
        for token in tokens:
            nodes = [node.children[token] for node in nodes if token in node.children]
        return any(node.is_term for node in nodes)


_IN_USE: WeakValueDictionary[tuple[Tokenizer, tuple[str, ...]], KeyTerms] = WeakValueDictionary()


@lru_cache(maxsize=4)  # a server's streams mostly share their list
def key_terms(tokenizer: Tokenizer, terms: tuple[str, ...]) -> KeyTerms | None:
    """Prepares a list of terms, unless a stream still holds that list or it was prepared recently."""
    if not terms:
        return None
    key = tokenizer, terms
    return _IN_USE.get(key) or _IN_USE.setdefault(key, KeyTerms(tokenizer, terms))


def _path(tokenizer: Tokenizer, text: str, list_cost: float) -> Path:
    """Tokenises one spelling of a term, and gives each token the credit of its word.

    If the whole term had one credit, a common first word such as "the" could be forced almost anywhere. The
    cost of a long list is taken from the first word only.
    """
    tokens: list[int] = []
    credits: list[float] = []
    for word in re.findall(r" ?[^ ]+", text):
        cases = [tokenizer.encode(each) for each in (word, word.lower(), word.title())]
        credit = min(_RARITY_SHARE * min(map(_rarity, cases)), _MOST_CREDIT) - (0 if tokens else list_cost)
        tokens += cases[0]
        credits += [max(credit, 0.0)] * len(cases[0])
    return tuple(tokens), tuple(credits)


def _rarity(tokens: Sequence[int]) -> float:
    """Roughly minus the tokens' log-probability, by Zipf's law, since tokens are numbered by frequency."""
    return sum(math.log(token + 1) for token in tokens)


@dataclass(frozen=True)
class _Match:
    """Terms that the latest tokens may be the start of."""

    node: Node
    start: int  # the index in the hypothesis of their first token, or -1 if that token is committed
    spent: float = 0.0  # how much of their credit has been used


@dataclass(frozen=True)
class _State:
    matches: list[_Match]  # before this position's token
    open_since: int | None = None  # the first position that was forced for a term which is not yet complete
    usual: int = -1  # the decoder's own choice
    forced: int = -1  # the token that was forced in its place, if any
    gap: float = 0.0  # the difference between their logits


def greedy_with_terms(
    terms: KeyTerms,
    rules: Rules,
    prefix: Prefix,
    context: AudioContext,
    max_tokens: int,
    draft: Sequence[int] = (),
    redraft: Callable[[list[int]], list[int]] | None = None,
    *,
    final: bool = True,
    false_starts: FalseStarts | None = None,
) -> Passes[Hypothesis]:
    """`greedy` with contextual biasing. Unless it is `final`, the hypothesis may end in an unfinished term.

    It adds to `false_starts`, so that a later step over the same words need not try them again.
    """

    def search(spare_credit: float, draft: Sequence[int], refused: FalseStarts) -> Passes[Hypothesis]:
        """Decodes with biasing, and does so again after each false start."""
        bias = _Bias(terms, rules, prefix.tokens, spare_credit, final, refused)
        biased = replace(
            rules, filters=[bias], stops=[bias.is_false_start, *rules.stops], wanted=terms.tokens
        )
        while True:
            found = yield from greedy(biased, prefix, context, max_tokens, draft, redraft)
            forced_at = bias.open_since(len(found.steps), found.ending.token)
            if forced_at is None or not (final or bias.is_false_start(found.ending, found.steps, context)):
                return replace(found, unfinished_term=forced_at)
            kept = [*found.tokens[:forced_at], bias.refuse(forced_at)]
            draft = draft if list(draft[: len(kept)]) == kept else kept

    def words(found: Hypothesis) -> list[Piece]:
        return [piece for piece in split_pieces(rules.tokenizer, found.tokens) if piece.is_word]

    def length(found: Hypothesis) -> int:
        """Counts the words. A term counts as one, since without biasing its words may be run together."""
        _, spans = terms.speller.respell(split_pieces(rules.tokenizer, found.tokens))
        return sum(not any(word.start in span[1:] for span in spans) for word in words(found))

    refused = {} if false_starts is None else false_starts
    has_ended = final or context.is_at_pause or not context.voiced[-_EDGE_FRAMES:].any()
    if not (has_ended and _is_short_answer(prefix, context)):
        return (yield from search(0.0, draft, refused))
    # A short answer has no other words to help the decoder. So a term gets extra credit if it is all of it.
    answer = yield from search(terms.answer_credit, draft, {})
    if (said := words(answer)) and terms.is_term(answer.tokens[: said[-1].stop]):
        return answer
    # The decoder may take a forced term for a lead-in, and then also write the word that it heard, so that
    # "two" becomes "No. 2.". So the biased text is used only if it is no longer than the plain text.
    unbiased = replace(rules, wanted=terms.tokens)
    plain = yield from greedy(unbiased, prefix, context, max_tokens, draft, redraft)
    found = yield from search(0.0, plain.tokens, refused)
    if length(found) <= length(plain):
        return found
    # The text cache now holds the rejected tokens, so the plain ones are decoded again.
    return (yield from greedy(unbiased, prefix, context, max_tokens, plain.tokens))


def _is_short_answer(prefix: Prefix, context: AudioContext) -> bool:
    is_word = context.voiced_frames <= ANSWER_FRAMES and context.voice_steadiness >= _ANSWER_STEADINESS
    return is_word and all(frame < context.first_frame for frame in prefix.frames)


def _is_guess_at_edge(logits: Logits, row: Row) -> bool:
    """Whether the decoder is unsure of a word at the edge.

    No term is started there. Nearly any term fits a word that has barely begun, and each try costs a pass.
    """
    if row.context.is_at_pause or row.context.frames - row.peak > _EDGE_FRAMES:
        return False
    return int(np.count_nonzero(logits > logits.max() - _RIVAL_RANGE)) > 1


class _Bias:
    """The biasing `Filter`. It forces a term's token by raising that token's logit above the best one.

    It runs the filters of `rules` itself, since a term may have a symbol that they would rule out.
    """

    def __init__(
        self,
        terms: KeyTerms,
        rules: Rules,
        committed: Sequence[int],
        spare_credit: float,
        final: bool,
        refused: FalseStarts,
    ) -> None:
        """A term at the very start of the hypothesis gets `spare_credit` on top of its own."""
        self._spare_credit, self._final = spare_credit, final
        self._terms, self._rules, self._committed = terms, rules, len(committed)
        self._refused = refused
        self._first: list[_Match] = []  # the terms that the committed text may have begun
        for token in committed[-terms.longest :]:
            self._first = self._advanced(self._first, -1, token, 0.0)
        self._states: list[_State] = []  # one for each position of the hypothesis so far

    def __call__(self, logits: Logits, row: Row) -> None:
        index = len(row.tokens) - self._committed
        del self._states[index:]  # decoding goes back after a false start
        state = self._after(index - 1, row.tokens[-1]) if index else _State(self._first)
        # Each offer is a match and the logits of its next tokens. A term that has begun escapes the filters.
        offers = [(match, logits[match.node.offers[0]]) for match in state.matches]
        for apply in self._rules.filters:
            apply(logits, row)
        usual = int(logits.argmax())
        if self._final or not _is_guess_at_edge(logits, row):
            offers += [(_Match(root, index), logits[root.offers[0]]) for root in self._roots(usual)]

        refused = self._refused.get((len(row.tokens), usual), [])
        best, forced, gap = float(logits[usual]), -1, 0.0
        needs_no_help = any(usual in match.node.children for match, _ in offers)
        if usual < self._rules.tokenizer.end_of_text and not needs_no_help and len(refused) < _TRIES:
            for match, unbiased in offers:
                tokens, scores = match.node.offers[0], self._with_credit(unbiased, match, index)
                for token in refused:
                    scores[tokens == token] = -math.inf
                if len(scores) and scores[at := scores.argmax()] > best:
                    best, forced = float(scores[at]), int(tokens[at])
                    gap = float(logits[usual] - unbiased[at])
        if forced >= 0:
            logits[forced] = best
        self._states.append(replace(state, usual=usual, forced=forced, gap=max(gap, 0.0)))

    def _with_credit(self, logits: Logits, match: _Match, index: int) -> Logits:
        """Adds to the logits of a match's next tokens the credit that each may spend at this position."""
        credits = match.node.offers[1]
        if match.spent:
            scores = logits + (credits - match.spent)
        else:
            scores = logits + credits * (_FIRST_SHARE if match.start == index else _LATER_SHARE)
        return scores + self._spare_credit if match.start == 0 else scores

    def open_since(self, index: int, token: int) -> int | None:
        """The first forced position whose term is not complete, if `token` comes at position `index`."""
        state, after = self._states[index], self._rules.tokenizer.decode([token])
        if state.open_since is None:
            return None
        has_term = any(match.node.is_term and match.start <= state.open_since for match in state.matches)
        return None if has_term and ends_term("a", after) else state.open_since  # "a" stands for any word

    def is_false_start(self, step: TokenStep, before: Sequence[TokenStep], context: AudioContext) -> bool:
        """A `Stop`, for a token that abandons a forced term. After end-of-text, the rest may yet be said."""
        since, matches = self.open_since(len(before), step.token), self._states[len(before)].matches
        if since is None or step.token == self._rules.tokenizer.end_of_text:
            return False
        return not any(match.start <= since and step.token in match.node.children for match in matches)

    def refuse(self, index: int) -> int:
        """Rules out the token that was forced at that position, and returns the decoder's own choice."""
        state = self._states[index]
        self._refused.setdefault((self._committed + index, state.usual), []).append(state.forced)
        return state.usual

    def _after(self, index: int, token: int) -> _State:
        state, since = self._states[index], self.open_since(index, token)
        is_forced = token == state.forced
        matches = self._advanced(state.matches, index, token, state.gap if is_forced else 0.0)
        return _State(matches, index if since is None and is_forced else since)

    def _advanced(self, matches: list[_Match], index: int, token: int, gap: float) -> list[_Match]:
        """The matches that go on with this token, and those that it starts. Each is charged the `gap`."""
        roots = [_Match(self._terms.spaced, index), _Match(self._terms.unspaced, index)]
        return [
            _Match(child, match.start, match.spent + gap)
            for match in matches + roots
            if (child := match.node.children.get(token))
        ]

    def _roots(self, usual: int) -> list[Node]:
        """The tries whose terms may start in place of this token. No term replaces punctuation."""
        tokenizer = self._rules.tokenizer
        if tokenizer.token_bytes(usual).startswith(b" "):
            return [self._terms.spaced]
        text = tokenizer.decode([usual])
        return [self._terms.unspaced] if text.isalnum() or not text else []
