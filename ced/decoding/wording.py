"""Writing that spans words: key terms as they were given, numbers as digits, and Chinese in one script."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ced.decoding.keyterms.spelling import Speller
from ced.decoding.keyterms.trie import KeyTerms
from ced.text.chinese import in_script
from ced.text.numerals import may_be_number, with_numerals
from ced.text.words import Piece

_NUMBER_REACH = 2  # words: "a hundred" may go on with "and five"


@dataclass(frozen=True)
class Wording:
    speller: Speller | None = None
    numeral_language: str | None = None
    script: str | None = None
    capital: bool = False  # for the first word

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
        """The pieces as they are written, and the tokens of each key term."""
        pieces = in_script(pieces, self.script, before) if self.script else pieces
        if self.capital and (first := next((piece for piece in pieces if piece.is_word), None)):
            pieces = [
                replace(piece, text=_capitalised(piece.text)) if piece is first else piece for piece in pieces
            ]
        written, terms = self.speller.respell(pieces) if self.speller else (list(pieces), [])
        if self.numeral_language:
            # A term that is one number is a hint, whereas "Formula One" is a name.
            whole = [range(piece.start, piece.stop) for piece in written]
            kept = {token for term in terms if term not in whole for token in term}
            said = {piece.start: piece for piece in pieces}
            written = [
                said[piece.start] if piece.text.strip().isdigit() and piece.start not in kept else piece
                for piece in written
            ]  # or "twenty five" would be read as "twenty 5"
            written = with_numerals(written, self.numeral_language, kept)
        return written, terms

    def may_change(self, pieces: Sequence[Piece], word: Piece, has_paused: bool) -> bool:
        """Whether words that are yet to come could make `word` part of a term or a number."""
        words = [piece for piece in pieces if piece.is_word]
        language = self.numeral_language
        if language and word in words[-_NUMBER_REACH:] and may_be_number(word, language):
            return True
        if not self.speller or has_paused:
            return False
        # Punctuation at the edge is only Whisper's way to end cut-off audio.
        said = [piece for piece in pieces if piece.stop <= words[-1].stop]
        starts = (at for at, piece in enumerate(said) if piece.is_word and piece.start <= word.start)
        return any(self.speller.may_go_on(said[at:]) for at in starts)


def _capitalised(text: str) -> str:
    """A word such as "iPhone" is left as it is, and so is Georgian, whose sentences have no capitals."""
    word = text.lstrip()
    return text.removesuffix(word) + word.capitalize() if word.islower() else text


PLAIN = Wording()
