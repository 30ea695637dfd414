"""A user's prompt, as the earlier text that Whisper expects in its place."""

import regex

from ced.decoding.tokenizer import Tokenizer

_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Close_Punctuation}\p{Quotation_Mark}]*$")
_TAKES_WIDE_STOP = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]$")


def prompt_tokens(tokenizer: Tokenizer, prompt: str) -> list[int]:
    """The prompt as a finished sentence.

    Whisper reads an unfinished one as the start of what it hears: it then writes in lower case, or nothing.
    """
    text = prompt.strip().rstrip(",;:，、；： ")
    if not text:
        return []
    if not _SENTENCE_END.search(text):
        text += "。" if _TAKES_WIDE_STOP.search(text) else "."
    return tokenizer.encode(" " + text)
