"""Reading text and JSON lines as editors and spreadsheets save them, with errors that name the line."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from ced.data.clips import CorpusError

MAX_TEXT_FILE_BYTES = 2 << 30
MAX_PIPED_BYTES = 256 << 20  # lower, since the size of a pipe or a device is known only after reading it


class Record(BaseModel):
    """A record in a file. A field's description completes the error message "NAME must be ..."."""

    @classmethod
    def check(cls, values: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
        name = str(first["loc"][0])
        if values.get(name) is None:
            raise ValueError(f"{name} is missing")
        raise ValueError(f"{name} must be {cls.model_fields[name].description}, not {first['input']!r:.40}")


@contextmanager
def errors_at(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CorpusError(f"{path}, line {line}: {error}") from None


def read_text(path: Path, max_bytes: int = MAX_TEXT_FILE_BYTES) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, and normalises line ends. It does not guess at other encodings."""
    try:
        data = _read_bytes(path, max_bytes)
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CorpusError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from error
    # Files that were joined end to end have a byte-order mark at each seam.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        is_piped = not stat.S_ISREG(status.st_mode)
        limit = min(max_bytes, MAX_PIPED_BYTES) if is_piped else max_bytes
        if status.st_size <= limit:
            data = file.read(limit + 1 if is_piped else -1)
            if len(data) <= limit:
                return data
    source = " from a pipe" if limit < max_bytes else ""
    raise CorpusError(f"{path}: this text may have at most {limit >> 20} MiB{source}")


def parse_json_lines(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each object with its line number. Objects may span lines, or be the items of one JSON array."""
    decoder = json.JSONDecoder()
    position, line = 0, 1
    while position < len(text):
        if text[position].isspace() or text[position] in "[,]":
            line += text[position] == "\n"
            position += 1
            continue
        try:
            record, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise CorpusError(f"{path}, line {line}: not valid JSON ({cause})") from None
        if not isinstance(record, dict):
            raise CorpusError(f"{path}, line {line}: expected a JSON object")
        yield line, record
        line += text.count("\n", position, end)
        position = end
