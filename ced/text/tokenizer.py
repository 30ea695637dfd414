"""A checkpoint's vocabulary: text and prompts to tokens, tokens to bytes, and the special tokens."""

import re
import warnings
from array import array
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import regex
import tiktoken
from numpy.typing import NDArray

from ced.errors import ModelError, SettingsError
from ced.text.languages import resolve_language
from ced.text.scripts import continues_word

Tokens = dict[str, int]

_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_FIRST_MULTILINGUAL_VOCABULARY = 51_865
# GPT-2's pre-tokeniser, which Whisper shares. It splits text into pieces, and no token spans two of them.
_PIECES = r"'(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# Symbols that Whisper uses to describe sounds and speakers rather than to write speech.
_NON_SPEECH = re.compile(
    rb" [-']| ?(?:"
    rb"[\"#*+/:;=@\\^_`|~]|<{1,3}|>{1,3}|\({1,3}|\){1,3}|\[{1,2}|\]{1,2}|\{{1,2}|\}{1,2}|---?|-[(\[]|\(['\"]"
    rb"|\xe3\x80[\x8c-\x8f]"  # corner brackets
    rb"|\xe2\x99|(?:\xe2\x99[\xa9-\xaf]){1,3}"  # musical notes, and the bytes that begin one
    rb")"
)
# The UTF-8 lead bytes of letters in scripts that have spaces, such as Devanagari and Hangul. One such letter
# may take several tokens, and its first token alone decodes to no text.
_SPACED_LEAD_BYTES = {*range(0xC3, 0xE2), *range(0xEA, 0xEE)}

_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Close_Punctuation}\p{Quotation_Mark}]*$")
_TAKES_WIDE_STOP = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]$")
_TRAILS_OFF = regex.compile(r"(?r)(\.{2,}+|[…,;:，、；：\s])+$")
_LATER_SENTENCE_START = regex.compile(r"(?<=\p{Sentence_Terminal}\s+)\p{Ll}")
_WORD_IN_CAPITALS = r"\b(\p{Lu}[\p{Lu}\p{M}]*)(['’]\p{Lu}+)?\b"  # with any suffix, as in "DON'T"
_RUN_IN_CAPITALS = regex.compile(rf"{_WORD_IN_CAPITALS}(?:\P{{L}}+{_WORD_IN_CAPITALS}){{2,}}")
_ACRONYM_LETTERS = 4


def _byte_table() -> dict[int, int]:
    """Maps characters back to bytes. Byte-level BPE writes the unprintable bytes as U+0100 and onwards."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    return {256 + rank: byte for rank, byte in enumerate(sorted(set(range(256)) - printable))}


_BYTE_TABLE = _byte_table()


class Tokenizer:
    def __init__(self, spellings: Tokens, special: Tokens, size: int, generation: dict[str, Any]) -> None:
        """`spellings` maps text tokens to their numbers, and `special` does so for the special tokens.

        `size` is the decoder's number of tokens, and `generation` is the checkpoint's generation
        configuration.
        """
        self._size = size
        try:
            self.end_of_text = special["<|endoftext|>"]
            self.start_of_transcript = special["<|startoftranscript|>"]
            self.start_of_previous = special["<|startofprev|>"]
            self.transcribe = special["<|transcribe|>"]
            self.translate = special.get("<|translate|>")
            self.no_timestamps = special["<|notimestamps|>"]
            self.no_speech = special.get("<|nospeech|>") or special["<|nocaptions|>"]
        except KeyError as error:
            raise ModelError(f"the checkpoint's tokenizer lacks Whisper's token {error}") from error
        pieces = [b""] * self.end_of_text
        for spelling, token in spellings.items():
            if 0 <= token < self.end_of_text:
                pieces[token] = spelling.translate(_BYTE_TABLE).encode("latin-1", errors="ignore")
        # One bytes object holds all the tokens. 50,000 small objects would be scattered over the memory in
        # which the JSON was parsed, and Python could not then free it.
        self._bytes, self._starts = b"".join(pieces), array("I", accumulate(map(len, pieces), initial=0))
        self.first_timestamp = self.no_timestamps + 1
        self.multilingual = generation.get("is_multilingual", size >= _FIRST_MULTILINGUAL_VOCABULARY)
        matches = ((_LANGUAGE_TOKEN.fullmatch(name), token) for name, token in special.items())
        self.language_tokens = {match[1]: token for match, token in matches if match and self.multilingual}
        self.languages = tuple(sorted(self.language_tokens)) or ("en",)
        self._default_language = (
            _published_language(generation, self.language_tokens) if self.language_tokens else None
        )
        # Fine-tunes often list no tokens to suppress, so the stock list is then rebuilt from the vocabulary.
        listed = [token for token in generation.get("suppress_tokens") or [] if 0 <= token < size]
        symbols = (token for token, piece in enumerate(pieces) if _NON_SPEECH.fullmatch(piece))
        self.suppressed = np.array(listed or sorted(symbols), np.int64)

    def choose_language(self, language: str | None) -> str | None:
        """Like `resolve_language`, except that the checkpoint's own language is the default."""
        return resolve_language(language or self._default_language, self.languages)

    def encode(self, text: str) -> list[int]:
        """Encodes plain text. The name of a special token in `text` is encoded as ordinary characters."""
        text = text.encode(errors="ignore").decode()  # drops lone surrogates
        return self._bpe.encode_ordinary(text)

    @cached_property
    def _bpe(self) -> tiktoken.Encoding:
        # Tokens are numbered in the order of their merges, so the vocabulary alone gives the ranks.
        ranks = {piece: token for token in range(self.end_of_text) if (piece := self.token_bytes(token))}
        return tiktoken.Encoding("whisper", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens={})

    @cached_property
    def continuing(self) -> NDArray[np.float32]:
        """A mask over the vocabulary, with 1 for each token that would continue the previous word."""
        return np.array([_continues(self.token_bytes(token)) for token in range(self._size)], np.float32)

    @cached_property
    def continuing_share(self) -> float:
        return float(self.continuing.mean())

    def token_bytes(self, token: int) -> bytes:
        is_text = 0 <= token < self.end_of_text
        return self._bytes[self._starts[token] : self._starts[token + 1]] if is_text else b""

    def decode(self, tokens: Iterable[int]) -> str:
        """Leaves out special tokens, and bytes that form no character."""
        return b"".join(map(self.token_bytes, tokens)).decode(errors="ignore").replace("\ufffd", "")

    def prefix(
        self, language: str, previous: list[int], *, timestamps: bool = False, translate: bool = False
    ) -> list[int]:
        """Returns the tokens that the decoder reads before a transcript. `previous` is the prompt."""
        tokens = [self.start_of_previous, *previous] if previous else []
        tokens.append(self.start_of_transcript)
        if self.multilingual:
            tokens += [self.language_tokens[language], (translate and self.translate) or self.transcribe]
        return tokens if timestamps else [*tokens, self.no_timestamps]


def _continues(piece: bytes) -> bool:
    if not piece or piece[:1] == b" ":
        return False
    text = piece.decode(errors="ignore")
    return continues_word("a", text) if text else piece[0] in _SPACED_LEAD_BYTES


def _published_language(generation: dict[str, Any], tokens: dict[str, int]) -> str | None:
    """Returns the language that a checkpoint was fine-tuned for, if its configuration names one."""
    if named := generation.get("language"):
        try:
            return resolve_language(str(named), tokens)
        except SettingsError:
            warnings.warn(f"this checkpoint's language {named!r} has no token: detecting it", stacklevel=2)
            return None
    forced = generation.get("forced_decoder_ids") or []
    # English is ignored, because the stock config.json forces it and fine-tunes for any language copy that.
    return next((code for code, token in tokens.items() if [1, token] in forced and code != "en"), None)


def prompt_tokens(tokenizer: Tokenizer, prompt: str) -> list[int]:
    """Encodes the prompt as complete sentences in ordinary case.

    Whisper copies the prompt's style. After an unfinished sentence it writes in lower case, or writes
    nothing. After capitals it writes in capitals, which it spells badly.
    """
    text = _TRAILS_OFF.sub("", prompt.strip())
    if not text:
        return []
    if not _SENTENCE_END.search(text):
        text += "。" if _TAKES_WIDE_STOP.search(text) else "."
    recased_text = _in_ordinary_case(tokenizer, text)
    if recased_text != text or text.islower():
        text = _LATER_SENTENCE_START.sub(lambda letter: letter[0].upper(), recased_text)
    return tokenizer.encode(" " + text)


def _in_ordinary_case(tokenizer: Tokenizer, text: str) -> str:
    """Converts runs of capitals to ordinary case. One or two such words in ordinary text are left alone."""

    def recased(words: str) -> str:
        return regex.sub(
            _WORD_IN_CAPITALS, lambda word: _usual_case(tokenizer, word[1]) + (word[2] or "").lower(), words
        )

    recased_text = (
        recased(text) if text.isupper() else _RUN_IN_CAPITALS.sub(lambda run: recased(run[0]), text)
    )
    return text[0] + recased_text[1:]


def _usual_case(tokenizer: Tokenizer, word: str) -> str:
    """Chooses the word's most common case, as in "the", "John" and "NASA".

    A common spelling takes fewer tokens, and those tokens have lower numbers.
    """

    def rarity(spelling: str) -> tuple[int, int]:
        tokens = tokenizer.encode(" " + spelling)
        return len(tokens), sum(tokens)

    usual = min(word.lower(), word.capitalize(), word, key=rarity)
    if rarity(usual)[0] == 1:
        return usual
    return word if len(word) <= _ACRONYM_LETTERS else min(word.lower(), word.capitalize(), key=rarity)
