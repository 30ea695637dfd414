"""Turns the hints of other services' clients, such as prompts and keywords, into a stream's settings.

Each function returns None if the client gave no hint, which leaves the server's default in force.
"""

import logging
from collections.abc import Iterable, Sequence

from ced.settings import SETTINGS, tidied

log = logging.getLogger("ced.serving")


def prompt_from(prompt: str | None) -> str | None:
    """A prompt that is too long loses its start, since the model reads only the end."""
    return (prompt or "").rstrip()[-SETTINGS["prompt"].max_characters :] or None


def keyterms_from(terms: Iterable[str] | None) -> list[str] | None:
    """Empty and repeated terms are dropped. A list that is still over the limits is refused later."""
    return list(dict.fromkeys(filter(None, map(tidied, terms or ())))) or None


def leading_keyterms(terms: Iterable[str]) -> list[str] | None:
    """The first terms that fit, for a client that sends every name it has and cannot be told to stop."""
    limits, wanted = SETTINGS["keyterms"], keyterms_from(terms) or []
    kept = [term for term in wanted if len(term) <= limits.max_characters][: limits.max_items]
    if len(kept) < len(wanted):
        message = "%d of a client's %d key terms were left out: the limits are %d terms of %d characters"
        log.warning(message, len(wanted) - len(kept), len(wanted), limits.max_items, limits.max_characters)
    return kept or None


def language_from(language: str | None, candidates: Sequence[str] | None) -> str | list[str] | None:
    """A single candidate fixes the language. With several, the language is detected among them."""
    if language or not candidates:
        return language or None
    return candidates[0] if len(candidates) == 1 else list(candidates)


def endpoint_from(silence_ms: int | None) -> int | None:
    """Clamp a pause to the limits of `endpoint_ms`, since other services accept a wider range."""
    low, high = SETTINGS["endpoint_ms"].limits
    return None if silence_ms is None else min(max(silence_ms, low), high)
