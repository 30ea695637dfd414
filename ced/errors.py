"""Faults that the user can mend. Each message is one line that names the cause."""

import re

# Control characters, line separators, and what stands for the bytes of a name that is not UTF-8.
_UNSHOWN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def shown_name(name: object) -> str:
    """A file's name as a line of text can hold it. Escapes keep different names apart."""
    return _UNSHOWN.sub(lambda found: repr(found[0])[1:-1], str(name))


class CedError(Exception):
    """The base of every error that ced raises on purpose."""


class AudioError(CedError, ValueError):
    """Audio that cannot be read or used."""


class SettingsError(CedError, ValueError):
    """A setting that is unknown or out of range."""


class ModelError(CedError):
    """A checkpoint, adapter or device that cannot be loaded."""


class StreamClosedError(CedError, RuntimeError):
    """Input given to a stream that has finished, or that a fault has broken."""
