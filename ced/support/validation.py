"""Explaining in plain words why pydantic refused a value. The commands and the server's protocols use it."""

_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "dict": "an object",
    "model": "an object",
}
_BOUNDS = {
    "ge": "at least {}",
    "le": "at most {}",
    "gt": "more than {}",
    "lt": "less than {}",
    "min_length": "at least {} long",
    "max_length": "at most {} long",
    "expected": "{}",
}


def plain_cause(error: BaseException | None) -> str | None:
    """Explains a `ValidationError` in a clause to follow the value's name. Other errors give None."""
    if not hasattr(error, "errors"):
        return None
    first = error.errors()[0]  # type: ignore[union-attr]
    context, given = first.get("ctx", {}), f"{first['input']!r:.40}"
    if first["type"] == "missing":
        return "it is missing"
    if first["type"] == "value_error":
        return str(context["error"])
    bounds = (form.format(context[name]) for name, form in _BOUNDS.items() if name in context)
    wanted = next(bounds, _WANTED.get(first["type"].partition("_")[0]))
    return f"it must be {wanted}, not {given}" if wanted else f"it cannot be {given}"
