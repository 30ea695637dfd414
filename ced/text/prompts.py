"""A user's prompt, as the earlier text that Whisper expects in its place."""

import regex

from ced.text.tokenizer import Tokenizer

_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Close_Punctuation}\p{Quotation_Mark}]*$")
_TAKES_WIDE_STOP = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]$")
_TRAILS_OFF = regex.compile(r"(?r)(\.{2,}+|[…,;:，、；：\s])+$")
_LATER_SENTENCE_START = regex.compile(r"(?<=\p{Sentence_Terminal}\s+)\p{Ll}")


def prompt_tokens(tokenizer: Tokenizer, prompt: str) -> list[int]:
    """The prompt as finished sentences.

    Whisper copies their style, and after an unfinished one it writes in lower case, or nothing.
    """
    text = _TRAILS_OFF.sub("", prompt.strip())
    if not text:
        return []
    if not _SENTENCE_END.search(text):
        text += "。" if _TAKES_WIDE_STOP.search(text) else "."
    if text.islower():
        text = _LATER_SENTENCE_START.sub(lambda letter: letter[0].upper(), text)
    return tokenizer.encode(" " + text)
