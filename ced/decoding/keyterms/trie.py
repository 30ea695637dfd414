"""Key terms as tokens, with how far the decoder may be overruled for each."""

import math
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from weakref import WeakValueDictionary

import numpy as np

from ced.decoding.keyterms.spelling import Speller, spellings
from ced.text.scripts import is_unspaced
from ced.text.tokenizer import Tokenizer

# Credits are log-probabilities. A word gets a share of its rarity, less a cost for each e-fold of the list.
_RARITY_SHARE, _MOST_CREDIT, _LIST_COST = 0.7, 14.0, 0.8
_ANSWER_CREDIT, _ANSWER_LIST_COST = 6.0, 0.7  # on top of that, for a term that is a whole answer

# Tokens, and the credit of each: the log-probability that a term may have given up by then.
Path = tuple[tuple[int, ...], tuple[float, ...]]


class Node:
    """The terms that begin with the same tokens. Branches are built when decoding first comes to them."""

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
        """The next tokens, and their credits."""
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
        self.spaced, self.unspaced = Node(spaced), Node(unspaced)
        self.tokens = np.unique([token for tokens, _ in spaced + unspaced for token in tokens]).astype(
            np.int32
        )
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
    """A list is not built again while a stream holds it, or while it is among the latest."""
    if not terms:
        return None
    key = tokenizer, terms
    return _IN_USE.get(key) or _IN_USE.setdefault(key, KeyTerms(tokenizer, terms))


def _path(tokenizer: Tokenizer, text: str, list_cost: float) -> Path:
    """Each word earns its own credit, or "the" could drag a long term in. The first pays for the list."""
    tokens: list[int] = []
    credits: list[float] = []
    for word in re.findall(r" ?[^ ]+", text):
        own = tokenizer.encode(word)
        rarity = min(
            _rarity(own), _rarity(tokenizer.encode(word.lower())), _rarity(tokenizer.encode(word.title()))
        )
        credits += [max(min(_RARITY_SHARE * rarity, _MOST_CREDIT) - list_cost * (not tokens), 0.0)] * len(own)
        tokens += own
    return tuple(tokens), tuple(credits)


def _rarity(tokens: Sequence[int]) -> float:
    """Tokens are numbered by frequency, so by Zipf's law this is about how little Whisper expects them."""
    return sum(math.log(token + 1) for token in tokens)
