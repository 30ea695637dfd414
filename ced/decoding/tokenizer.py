"""A checkpoint's vocabulary: text to tokens, tokens to bytes, and the special tokens."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import tiktoken

from ced.errors import ModelError
from ced.nn.checkpoint import Checkpoint, read_json

_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_FIRST_MULTILINGUAL_VOCABULARY = 51_865
# GPT-2's rule, which Whisper shares: no token spans two of these pieces.
_PIECES = r"'(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _byte_table() -> dict[int, int]:
    """Byte-level BPE spells printable bytes as themselves, and the others from U+0100 on."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    return {256 + rank: byte for rank, byte in enumerate(sorted(set(range(256)) - printable))}


_BYTE_TABLE = _byte_table()


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        spellings, special = _read_vocabulary(checkpoint.folder)
        try:
            self.end_of_text = special["<|endoftext|>"]
            self.start_of_transcript = special["<|startoftranscript|>"]
            self.start_of_previous = special["<|startofprev|>"]
            self.transcribe = special["<|transcribe|>"]
            self.no_timestamps = special["<|notimestamps|>"]
            self.no_speech = special.get("<|nospeech|>") or special["<|nocaptions|>"]
        except KeyError as error:
            raise ModelError(f"the tokenizer in {checkpoint.folder} lacks Whisper's token {error}") from error
        self._bytes = {
            token: spelling.translate(_BYTE_TABLE).encode("latin-1", errors="ignore")
            for spelling, token in spellings.items()
            if token < self.end_of_text
        }
        self.first_timestamp = self.no_timestamps + 1
        size = checkpoint.dimensions.vocabulary
        self.multilingual = checkpoint.generation.get(
            "is_multilingual", size >= _FIRST_MULTILINGUAL_VOCABULARY
        )
        matches = ((_LANGUAGE_TOKEN.fullmatch(name), token) for name, token in special.items())
        self.language_tokens = {match[1]: token for match, token in matches if match and self.multilingual}
        self.languages = tuple(sorted(self.language_tokens)) or ("en",)
        # Symbols that Whisper uses to describe sounds and speakers rather than to write speech.
        listed = checkpoint.generation.get("suppress_tokens") or []
        self.suppressed = np.array([token for token in listed if 0 <= token < size], np.int64)

    def encode(self, text: str) -> list[int]:
        """Plain text only: a special token's name in `text` is spelled out."""
        text = text.encode(errors="ignore").decode()  # drops lone surrogates
        return self._bpe.encode_ordinary(text)

    @cached_property
    def _bpe(self) -> tiktoken.Encoding:
        # Tokens are numbered in the order of their merges, so the vocabulary alone gives the ranks.
        ranks = {piece: token for token, piece in self._bytes.items()}
        return tiktoken.Encoding("whisper", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens={})

    def token_bytes(self, token: int) -> bytes:
        return self._bytes.get(token, b"")

    def decode(self, tokens: Iterable[int]) -> str:
        """Special tokens and bytes that form no character give nothing."""
        return b"".join(map(self.token_bytes, tokens)).decode(errors="ignore").replace("\ufffd", "")

    def prefix(self, language: str, previous: list[int], *, timestamps: bool = False) -> list[int]:
        """What the decoder reads before a transcript. `previous` is a prompt or earlier text."""
        tokens = [self.start_of_previous, *previous] if previous else []
        tokens.append(self.start_of_transcript)
        if self.multilingual:
            tokens += [self.language_tokens[language], self.transcribe]
        return tokens if timestamps else [*tokens, self.no_timestamps]


def _read_vocabulary(folder: Path) -> tuple[dict[str, int], dict[str, int]]:
    """The token of each spelling, and of each special token's name."""
    if (folder / "vocab.json").exists() and not (folder / "tokenizer.json").exists():
        spellings, special = read_json(folder / "vocab.json"), read_json(folder / "added_tokens.json")
    else:
        record = read_json(folder / "tokenizer.json")
        try:
            spellings = dict(record["model"]["vocab"])
            special = {added["content"]: added["id"] for added in record["added_tokens"]}
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"tokenizer.json in {folder} holds no byte-level vocabulary") from error
    if "<|endoftext|>" in spellings:
        special["<|endoftext|>"] = spellings["<|endoftext|>"]
    return spellings, special
