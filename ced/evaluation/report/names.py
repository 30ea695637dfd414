"""Names and words come from users' files, and may hold characters that no report can carry."""

import re
from typing import Any

# XML forbids most control characters even when they are escaped, and no font draws a lone surrogate.
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def legible(value: Any) -> Any:
    """A text, or JSON that holds texts, with U+FFFD in the place of each such character."""
    if isinstance(value, dict):
        return {name: legible(item) for name, item in value.items()}
    if isinstance(value, list):
        return [legible(item) for item in value]
    return _FORBIDDEN.sub("\ufffd", value) if isinstance(value, str) else value
