"""A server's configuration, apart from its model and its address, and the reading of its API keys.

Anyone could guess a note such as `billing` if it were read as a key. So keys may share a line only if they
all look random, a heading is an error, and any other key in a file that does not look random gets a warning.
"""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ced.errors import SettingsError
from ced.serving.limits import Limits

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000

MAX_FILE_CHARACTERS = 2**20

_COMMENT = re.compile(r"(^|\s)#.*")
_RANDOM = re.compile(r"(?=.*\d)[\w+/=.~-]{20,}", re.ASCII)  # hex or base64, with a digit
_HEADING = re.compile(
    r"""
    [\W_]+                                        # no letter or digit: ---
    | \[[\w.-]+\] | [\w.-]+:                      # a section: [billing] or billing:
    | (//|;|--|＃)([^\W\d]|[.-])+                  # another format's comment: //billing
    | sep=.? | \W?(api[_-]?)?(key|token|secret)s?\W?  # a spreadsheet's first line: "api_key"
    """,
    re.IGNORECASE | re.VERBOSE,
)

log = logging.getLogger("ced.serving")


@dataclass(frozen=True)
class ServerConfig:
    limits: Limits = field(default_factory=Limits)
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    allowed_origins: tuple[str, ...] = ()
    workers: int = 1  # each worker is a pair of step threads
    stream_defaults: Mapping[str, Any] = field(default_factory=dict)  # keywords of `Model.stream`
    require_key: bool = False  # if there are no keys, refuse clients on other machines

    @property
    def step_threads(self) -> int:
        return 2 * self.workers


def split_list(values: Iterable[str] | None) -> tuple[str, ...]:
    """The entries of a repeated flag, each of which may be a list with commas."""
    return tuple(entry for value in values or () for entry in value.replace(",", " ").split())


def read_api_keys(given: Sequence[str] | None, file: Path | None = None) -> tuple[str, ...]:
    """The keys that are `given`, or else those in CED_API_KEY, followed by the keys in the file.

    A flag or variable that holds no key is an error, so that an unset shell variable cannot leave the server
    open. No error or warning quotes a key.
    """
    source = "--api-key"
    if not given and "CED_API_KEY" in os.environ:
        given, source = [os.environ["CED_API_KEY"]], "CED_API_KEY"
    keys = [key for value in given or () for key in _keys_in_value(value, source)]
    if file is not None:
        keys += _keys_in_file(file)
    if (given or file or os.environ.get("CED_API_KEY_FILE") == "") and not keys:
        raise SettingsError("the API key is empty: give one, or leave its flags and CED_API_KEY* unset")
    return tuple(keys)


def _keys_in_value(value: str, source: str) -> Iterator[str]:
    if len(value.split()) > 1:  # Docker's --env-file keeps a comment as part of the value
        value = _COMMENT.sub("", value)
    for entry in re.split(r"[,\n]", value):
        yield from _checked(entry.split(), source, "separate keys with commas")


def _keys_in_file(file: Path) -> Iterator[str]:
    # Not `splitlines`, which also breaks a comment at a form feed or a Unicode separator.
    for number, line in enumerate(_read(file).split("\n"), 1):
        place = f"line {number} of {file}"
        words = _COMMENT.sub("", line.removeprefix("\ufeff")).replace(",", " ").split()
        for key in _checked(words, place, "give one key a line, and start a note with ' #'"):
            if _HEADING.fullmatch(key):
                raise SettingsError(f"{place} is a heading or a mark, not a key: start it with '#'")
            if not _RANDOM.fullmatch(key):
                log.warning("warning: %s does not look random, and lets in whoever guesses it", place)
            yield key


def _read(file: Path) -> str:
    try:
        with file.open(encoding="utf-8") as opened:
            text = opened.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise SettingsError(f"cannot read {file}: it is not UTF-8") from None
    if len(text) > MAX_FILE_CHARACTERS:
        raise SettingsError(f"{file} is not a key file: it has over {MAX_FILE_CHARACTERS} characters")
    return text


def _checked(words: list[str], place: str, advice: str) -> list[str]:
    if not all(word.isprintable() for word in words):
        raise SettingsError(f"{place} has an invisible character, or is not UTF-8")
    if len(words) > 1 and not all(_RANDOM.fullmatch(word) for word in words):
        raise SettingsError(f"{place} has several words, and each would be a key: {advice}")
    return words
