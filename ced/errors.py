"""Errors that the user can mend, and warnings. Each message is one line that names the cause."""

import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

# Control characters, line separators, and the surrogates that stand for a name's bytes if it is not UTF-8.
_UNSHOWN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")

T = TypeVar("T")

# The reasons why a server refuses or ends a stream, each with its HTTP status and its websocket close code.
_STATUSES = {
    "unauthorized": (401, 1008),
    "forbidden_origin": (403, 1008),
    "bad_settings": (400, 1008),
    "bad_message": (400, 1008),
    "bad_voices": (400, 1008),
    "no_speaker_model": (400, 1008),
    "bad_audio": (400, 1007),
    "too_large": (413, 1009),
    "busy": (503, 1013),
    "idle_timeout": (408, 1008),
    "slow_reader": (408, 1008),
    "shutting_down": (503, 1012),
    "internal": (500, 1011),
}
CODES = tuple(_STATUSES)
MAX_MESSAGE_CHARACTERS = 500  # a message may quote what the client sent, which could be long


def shown_name(name: object) -> str:
    """A file's name, with escapes for the characters that one line of text cannot hold."""
    return _UNSHOWN.sub(lambda found: repr(found[0])[1:-1], str(name))


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


class CedError(Exception):
    """The base of every error that ced raises on purpose."""


class AudioError(CedError, ValueError):
    """Audio that cannot be read or used."""


class SettingsError(CedError, ValueError):
    """A setting that is unknown or out of range."""


class VoicesError(SettingsError):
    """Voices from an earlier stream that this one cannot use."""


class ModelError(CedError):
    """A checkpoint, adapter or device that cannot be loaded."""


class StreamClosedError(CedError, RuntimeError):
    """Input given to a stream that has finished, or that an error has broken."""


class ServingError(CedError):
    """An error of a server, or of the connection to one. If it is not `fatal`, the stream goes on.

    `code` is one of `CODES`, or `connection` if the client cannot reach the server.
    """

    def __init__(self, code: str, message: str, *, fatal: bool = True) -> None:
        super().__init__(message[:MAX_MESSAGE_CHARACTERS])
        self.code = code
        self.message = str(self)
        self.fatal = fatal
        self.http_status, self.close_code = _STATUSES.get(code, _STATUSES["internal"])


class UntilError(Generic[T]):
    """Iterates until the source raises, and keeps that error. Handle the items, then call `raise_error`."""

    def __init__(self, source: Iterable[T], kind: type[Exception] = AudioError) -> None:
        self._source, self._kind = source, kind
        self.error: Exception | None = None

    def __iter__(self) -> Iterator[T]:
        try:
            yield from self._source
        except self._kind as error:
            self.error = error

    def raise_error(self) -> None:
        if self.error:
            raise self.error


def show_warnings_plainly() -> None:
    warnings.formatwarning = _plain_line


def _plain_line(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
) -> str:
    return f"ced: warning: {' '.join(str(message).split())}\n"
