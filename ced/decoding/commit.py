"""From a hypothesis to committed words.

A `Proposal` groups the hypothesis's tokens into words, and finds each word's frames. The `CommitRule` asks a
`CommitPolicy`, normally the commit head, how many of those words to commit, and then applies some special
cases. `Wording` changes how the words are written, as for key terms and numerals.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import regex
from numpy.typing import NDArray

from ced.decoding.alignment import token_spans
from ced.decoding.keyterms import KeyTerms, Speller
from ced.decoding.records import AudioContext, CommittedPiece, Hypothesis, TokenStep
from ced.text.numerals import may_go_on, with_numerals
from ced.text.scripts import (
    continues_word,
    ends_in_abbreviation,
    ends_sentence,
    is_spoken_symbol,
    spaced_after,
)
from ced.text.tokenizer import Tokenizer
from ced.text.words import Piece, in_script, split_pieces

PAUSE_FRAMES = 15  # this many frames without voice are a pause
_RISK_AT_PAUSE = 0.2  # replaces `commit_risk` when the words reach up to a pause
_VOICE_TAIL_FRAMES = 14  # the voice detector may stay on this long after a word ends
_OVERLAP_FRAMES = 4  # a word may begin this far inside the committed word before it
_CONTEXT_PIECES = 4  # this many of the last committed pieces are enough to join new text to them
_CAPITALISED = regex.compile(r" \p{Lu}\p{Ll}+\b")


@dataclass(frozen=True)
class Candidate:
    text: str  # in lower case, without its space
    steps: list[TokenStep]
    follower: TokenStep  # the decoder's choice after the word
    first_frame: int
    last_frame: int
    words_before: int  # in the segment, whether they are committed or not
    words_after: int  # in the hypothesis
    steps_unchanged: int  # how many steps in a row before this one proposed the same word here
    earlier_probability: float  # its probability at the previous step, or 0 if the word is new

    @property
    def probability(self) -> float:
        return float(np.prod([step.probability for step in self.steps]))


class CommitPolicy(Protocol):
    def settle(
        self, words: Sequence[Candidate], context: AudioContext, risk: float, final: bool
    ) -> list[float]:
        """Chooses how many of the first words to commit, and returns a confidence for each of those.

        `risk` limits the probability that a word would still change. A `final` step must commit every word.
        """


class Proposal:
    """A hypothesis as words: the text that would follow the segment's `committed` pieces.

    `pending` are the words that the previous step left uncommitted. No word starts before `first_frame`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        hypothesis: Hypothesis,
        committed: Sequence[CommittedPiece],
        pending: Sequence[Candidate],
        first_frame: int = 0,
        wording: "Wording | None" = None,
    ) -> None:
        self.hypothesis, self.committed, self.wording = hypothesis, committed, wording or Wording()
        before, pieces = _last_text(committed), split_pieces(tokenizer, hypothesis.tokens)
        # Punctuation that opens a segment belongs to the last one, which is closed. Its text is dropped, but
        # its token stays, so that the decoder goes on from it.
        if pieces and not committed and not pieces[0].is_word and not pieces[0].text[:1].isspace():
            pieces[0] = replace(pieces[0], text="")
        # The ending of a committed word is not rewritten, or "some" and "one" could become "some1".
        ending = [piece for piece in pieces[:1] if continues_word(before, piece.text)]
        written, terms = self.wording.rewrite(pieces[len(ending) :], before)
        self.pieces = ending + written  # a piece's `start` and `stop` count the hypothesis's tokens
        self.terms = terms  # the tokens of each key term
        self.words = [piece for piece in self.pieces if piece.is_word]
        self._spans = _spans(hypothesis, committed, first_frame)
        self.candidates = [self._candidate(index, pending) for index in range(len(self.words))]

    def take(self, tokens: int, confidences: Sequence[float]) -> list[CommittedPiece]:
        """Returns the pieces within the first `tokens`. Their words get these confidences."""
        scores = iter(confidences)
        return [
            CommittedPiece(
                piece.text,
                self.hypothesis.tokens[piece.start : piece.stop],
                *self._frames(piece),
                next(scores) if piece.is_word else None,
            )
            for piece in self.pieces
            if piece.stop <= tokens
        ]

    def _frames(self, piece: Piece) -> tuple[int, int]:
        return int(self._spans[piece.start, 0]), int(self._spans[piece.stop - 1, 1])

    def _candidate(self, index: int, pending: Sequence[Candidate]) -> Candidate:
        word, rows = self.words[index], self.hypothesis.rows
        text = word.text.strip().lower()
        same = pending[index] if index < len(pending) and pending[index].text == text else None
        return Candidate(
            text,
            rows[word.start : word.stop],
            rows[word.stop],
            *self._frames(word),
            words_before=sum(piece.is_word for piece in self.committed) + index,
            words_after=len(self.words) - index - 1,
            steps_unchanged=same.steps_unchanged + 1 if same else 0,
            earlier_probability=same.probability if same else 0.0,
        )


def _last_text(pieces: Sequence[CommittedPiece]) -> str:
    return "".join(piece.text for piece in pieces[-_CONTEXT_PIECES:])


def _spans(
    hypothesis: Hypothesis, committed: Sequence[CommittedPiece], first_frame: int
) -> NDArray[np.int64]:
    attention = np.stack([row.attention for row in hypothesis.rows])
    earliest = max(committed[-1].last_frame - _OVERLAP_FRAMES if committed else 0, first_frame)
    earliest = min(earliest, attention.shape[1] - 1)
    return token_spans(attention[:, earliest:]) + earliest


@dataclass(frozen=True)
class CommitRule:
    policy: CommitPolicy
    risk: float

    def decide(
        self, proposal: Proposal, context: AudioContext, *, is_sure: bool, final: bool, rolls_over: bool
    ) -> tuple[int, list[float]]:
        """Returns how many tokens to commit, and the confidence of each word among them.

        No word is committed until the language `is_sure`. A `final` step commits everything.
        """
        words, risk = proposal.words, self.risk
        if context.is_at_pause and _repeats_last_word(proposal):
            risk = 1.0  # if this repeat waited, the decoder would merge it with a further one
        elif _reaches_pause(proposal, context):
            risk = _RISK_AT_PAUSE  # waiting would bring only more silence
        confidences = self.policy.settle(proposal.candidates, context, risk, final) if is_sure else []
        while confidences and not final and is_unfinished(proposal, len(confidences) - 1, context):
            confidences.pop()
        count = len(confidences)

        # Punctuation normally waits for the next word, since Whisper ends any cut-off audio with a full stop.
        # At a segment's end or a rollover it goes with the word before, if a word or a pause confirms it.
        if (final or rolls_over) and (count or proposal.committed):
            if count < len(words):
                return words[count].start, confidences
            if final or _has_paused(context):
                return len(proposal.hypothesis.steps), confidences
        return words[count - 1].stop if count else 0, confidences


def is_unfinished(proposal: Proposal, index: int, context: AudioContext) -> bool:
    """Whether a commit must not end with that word, since what follows may change how it is written."""
    word, has_paused = proposal.words[index], _has_paused(context)
    if _is_inside_term(proposal, word) or proposal.wording.may_change(proposal.pieces, word, has_paused):
        return True
    # A symbol, as in "8%", is committed like punctuation: with the next word. Its own word waits with it.
    if any(piece.start == word.stop and is_spoken_symbol(piece.text[:1]) for piece in proposal.pieces):
        return True
    return word is proposal.words[-1] and word.text[-1].isdigit() and not has_paused  # "8" may become "8.5"


def _repeats_last_word(proposal: Proposal) -> bool:
    last = [piece.text.strip().lower() for piece in proposal.committed if piece.is_word][-1:]
    return [word.text for word in proposal.candidates] == last


def _reaches_pause(proposal: Proposal, context: AudioContext) -> bool:
    last_frame = max((word.last_frame for word in proposal.candidates), default=0)
    return context.is_at_pause and context.voiced_between(last_frame) <= _VOICE_TAIL_FRAMES


def _is_inside_term(proposal: Proposal, word: Piece) -> bool:
    """Whether more of a key term follows the word, or is yet to come. A term is committed whole."""
    unfinished = proposal.hypothesis.unfinished_term
    if unfinished is not None and word.stop > unfinished:
        return True
    return any(term.start < word.stop < term.stop for term in proposal.terms)


def _has_paused(context: AudioContext) -> bool:
    return context.is_at_pause or not context.voiced_between(context.frames - PAUSE_FRAMES)


@dataclass(frozen=True)
class Wording:
    """How decoded words are written. By default they stay as they are. The decoder's tokens never change."""

    speller: Speller | None = None  # writes key terms as the user spelled them
    numeral_language: str | None = None  # if set, this language's spoken numbers are written as digits
    script: str | None = None  # if set, Chinese is converted to this script
    # These two are for a hypothesis that was decoded without the committed text before it.
    fit_first_word: Callable[[str], str] | None = None  # corrects the first word's capital and space
    continues_number: bool = False  # digits at the start are the rest of the last committed number

    @classmethod
    def of(
        cls, terms: KeyTerms | None, numerals: bool, language: str, script: str | None = None
    ) -> "Wording":
        return cls(
            terms.speller if terms else None,
            language if numerals else None,
            script if language == "zh" else None,
        )

    def rewrite(self, pieces: Sequence[Piece], before: str = "") -> tuple[list[Piece], list[range]]:
        """Returns the pieces as they are written after the text `before`, and the tokens of each key term."""
        pieces = list(in_script(pieces, self.script, before) if self.script else pieces)
        first = next((at for at, piece in enumerate(pieces) if piece.is_word), None)
        if self.fit_first_word and first is not None:
            pieces[first] = replace(pieces[first], text=self.fit_first_word(pieces[first].text))
        written, terms = self.speller.respell(pieces) if self.speller else (pieces, [])
        if self.numeral_language:
            names = _name_tokens(written, terms)
            # Undo any other respelling into digits, or with the term "5", "twenty five" would be "twenty 5".
            decoded = {piece.start: piece for piece in pieces}
            written = [
                decoded[piece.start] if piece.text.strip().isdigit() and piece.start not in names else piece
                for piece in written
            ]
            written = with_numerals(written, self.numeral_language, names, before)
            if self.continues_number and written and written[0].text.strip().isdecimal():
                written[0] = replace(written[0], text=written[0].text.lstrip())
        return written, terms

    def may_change(self, pieces: Sequence[Piece], word: Piece, has_paused: bool) -> bool:
        """Whether words that are yet to come could make `word` part of a number or a key term."""
        words = [piece for piece in pieces if piece.is_word]
        if self.numeral_language and may_go_on(words[words.index(word) :], self.numeral_language):
            return True
        if not self.speller or has_paused:
            return False
        # Punctuation after the last word is left out, since it only marks where the audio is cut off.
        said = [piece for piece in pieces if piece.stop <= words[-1].stop]
        starts = (at for at, piece in enumerate(said) if piece.is_word and piece.start <= word.start)
        return any(self.speller.may_go_on(said[at:]) for at in starts)


def _name_tokens(pieces: Sequence[Piece], terms: Sequence[range]) -> set[int]:
    """The tokens of the key terms that `numerals` must leave alone, such as "Formula One" and "1-2-3".

    A term of one plain word, such as "five" or "5", is only a hint, and may become part of a number.
    """
    plain = [piece for piece in pieces if piece.text.strip().isalnum() or piece.text.islower()]
    hints = [range(piece.start, piece.stop) for piece in plain]
    return {token for term in terms if term not in hints for token in term}


def splits_word(earlier: Sequence[CommittedPiece], pieces: Sequence[Piece | CommittedPiece]) -> bool:
    """Whether a segment's first pieces go on with an earlier segment's last word, as "'m" does after "I".

    That word is finished. So the earlier text has misled the decoder, which must try again without it.
    """
    before, text = _last_text(earlier), "".join(piece.text for piece in pieces)
    return bool(before) and spaced_after(before, text) != text


def joined_to(before: str, tokenizer: Tokenizer, word: str) -> str:
    """Corrects the capital and the space of a word that was decoded without the text `before` it."""
    if ends_sentence(before):
        return _capitalised(word)  # no space is added, since `splits_word` must see that one is missing
    word = spaced_after(before, word)
    return word if ends_in_abbreviation(before) else _in_usual_case(tokenizer, word)


def _in_usual_case(tokenizer: Tokenizer, text: str) -> str:
    """Removes the first word's capital if that word is more common without one.

    Tokens are numbered by frequency. A word that is not one token in lower case is rare, and may be a name.
    """
    if not (word := _CAPITALISED.match(text)):
        return text
    lower, capitalised = tokenizer.encode(word[0].lower()), tokenizer.encode(word[0])
    is_usually_lower = len(lower) == 1 and (len(capitalised) > 1 or lower < capitalised)
    return word[0].lower() + text[word.end() :] if is_usually_lower else text


def _capitalised(text: str) -> str:
    """A word such as "iPhone" is left as it is, and so is Georgian, whose sentences have no capitals."""
    word = text.lstrip()
    return text.removesuffix(word) + word.capitalize() if word.islower() else text
