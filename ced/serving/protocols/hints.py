"""Other services' hints about what will be said, as a stream's settings."""

from collections.abc import Iterable, Sequence

from ced.settings import SETTINGS, tidied


def prompt_from(prompt: str | None) -> str | None:
    """The model reads only the end of a prompt. None leaves the server's own in force."""
    return (prompt or "").rstrip()[-SETTINGS["prompt"].max_characters :] or None


def keyterms_from(terms: Iterable[str] | None) -> list[str] | None:
    """`terms` come most important first. Those past a stream's limits are left out, since they are hints."""
    limits = SETTINGS["keyterms"]
    usable = (term for term in map(tidied, terms or ()) if 0 < len(term) <= limits.max_characters)
    return list(dict.fromkeys(usable))[: limits.max_items] or None


def language_from(language: str | None, candidates: Sequence[str] | None) -> str | list[str] | None:
    """One candidate is the language. Of several, the model detects among those that it knows."""
    if language or not candidates:
        return language or None
    return candidates[0] if len(candidates) == 1 else list(candidates)


def endpoint_from(silence_ms: int | None) -> int | None:
    """The nearest pause that a stream allows, since other services take a wider range."""
    low, high = SETTINGS["endpoint_ms"].limits
    return None if silence_ms is None else min(max(silence_ms, low), high)
