"""Other services' hints about what will be said, as a stream's settings."""

from collections.abc import Iterable, Sequence

from ced.settings import SETTINGS

_ALWAYS_READ_BYTES = 140  # the model reads about 150 tokens, and a token is at least a byte


def prompt_from(prompt: str | None, terms: Iterable[str] | None) -> str | None:
    """`terms` come most important first. None leaves the server's own prompt in force.

    The model reads only the end of a prompt. So a long one loses its start, and a list that may not fit
    is written backwards, to lose its least important terms.
    """
    distinct = list(dict.fromkeys(filter(None, (term.strip() for term in terms or ()))))
    if len(", ".join(distinct).encode(errors="replace")) > _ALWAYS_READ_BYTES:
        distinct.reverse()
    whole = " ".join(filter(None, (prompt, ", ".join(distinct))))
    return whole.rstrip()[-SETTINGS["prompt"].max_characters :] or None


def language_from(language: str | None, candidates: Sequence[str] | None) -> str | None:
    """One candidate is the language. Among several, the model detects it."""
    if language or not candidates:
        return language or None
    return candidates[0] if len(candidates) == 1 else "auto"


def endpoint_from(silence_ms: int | None) -> int | None:
    """The nearest pause that a stream allows, since other services take a wider range."""
    low, high = SETTINGS["endpoint_ms"].limits
    return None if silence_ms is None else min(max(silence_ms, low), high)
