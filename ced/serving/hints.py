"""Other services' hints about what will be said, as a stream's settings."""

from collections.abc import Iterable, Sequence

from ced.streaming.settings import ENDPOINT_MS_RANGE


def prompt_from(prompt: str | None, terms: Iterable[str] | None) -> str | None:
    """None leaves the server's own prompt in force."""
    listed = ", ".join(filter(None, (term.strip() for term in terms or ())))
    return " ".join(filter(None, (prompt, listed))) or None


def language_from(language: str | None, candidates: Sequence[str] | None) -> str | None:
    """One candidate is the language. Among several, the model detects it."""
    if language or not candidates:
        return language or None
    return candidates[0] if len(candidates) == 1 else "auto"


def endpoint_from(silence_ms: int | None) -> int | None:
    """The nearest pause that a stream allows, since other services take a wider range."""
    low, high = ENDPOINT_MS_RANGE
    return None if silence_ms is None else min(max(silence_ms, low), high)
