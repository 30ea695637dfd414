"""Corpora that list their clips in one file: NeMo-style JSON lines, CSV and Common Voice TSV."""

import csv
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ced.data.clips import Clip, CorpusError, TimedWord
from ced.data.textfiles import read_json_lines, read_text
from ced.support.storage import write_atomically

# For each field, the names that it goes by, in order of preference.
FIELD_NAMES = {
    "audio": (
        *("audio_filepath", "audio_path", "audio_file", "audio", "wav_filename", "wav"),
        *("path", "file_path", "file_name", "file"),
    ),
    "text": ("text", "sentence", "transcript", "transcription", "reference", "wrd"),
    "language": ("language", "lang", "locale"),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id"),
    "duration": ("duration",),
    "offset": ("offset",),
    "words": ("words",),
}
MISSING_NUMBERS = ("", "nan", "na", "n/a", "null", "none")
DELIMITERS = "\t,;|"
MAX_LINES_ABOVE_HEADER = 20

Rows = Iterable[tuple[int, Mapping[str, Any]]]  # each with its line number


def read_manifest(path: Path) -> list[Clip]:
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or read_text(path).lstrip()[:1] == "{"
    clips = []
    for line, row in read_json_lines(path) if is_json else _table_rows(path):
        try:
            clips.append(_clip(row, path.parent))
        except ValueError as error:
            raise CorpusError(f"{path}, line {line}: {error}") from None
    return clips


def write_manifest(path: Path, clips: Iterable[Clip]) -> None:
    """The file appears whole or not at all."""
    write_atomically({path: manifest_text(clips, path.parent).encode(errors="replace")})


def manifest_text(clips: Iterable[Clip], folder: Path) -> str:
    """JSON lines, with audio paths relative to `folder`."""
    lines = []
    for clip in clips:
        audio = os.path.relpath(clip.audio.parent.resolve() / clip.audio.name, folder.resolve())
        record = {"audio_filepath": audio.replace(os.sep, "/")}
        for field in ("offset", "duration", "text", "language", "speaker", "words"):
            if getattr(clip, field) not in (None, ()):
                record[field] = getattr(clip, field)
        lines.append(json.dumps({**record, **clip.extra} | record, ensure_ascii=False) + "\n")
    return "".join(lines)


def _table_rows(path: Path) -> Rows:
    lines = read_text(path).split("\n")
    header_line, delimiter, header = _find_header(path, lines)
    for line, cells in _split_rows(path, lines, header_line, delimiter):
        if not any(cell.strip() for cell in cells) or cells == header:
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            raise CorpusError(
                f"{path}, line {line}: {len(cells)} fields where the header has {len(header)}; "
                f"put quotes around a text that holds {delimiter!r}"
            )
        row = dict(zip(header, cells, strict=False))
        if _pick(row, "text") is None and _pick(dict.fromkeys(header, ""), "text") is not None:
            raise CorpusError(f"{path}, line {line}: the row ends before its text")
        yield line, row


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names an audio column, split by the delimiter that gives most known columns."""
    for number, line in enumerate(lines[:MAX_LINES_ABOVE_HEADER], 1):
        splits = {delimiter: [cell.strip(' "') for cell in line.split(delimiter)] for delimiter in DELIMITERS}
        known = {
            delimiter: [field for field in FIELD_NAMES if _pick(dict.fromkeys(cells, ""), field) is not None]
            for delimiter, cells in splits.items()
        }
        best = max(DELIMITERS, key=lambda delimiter: len(known[delimiter]))
        if "audio" in known[best]:
            return number, best, next(csv.reader([line], delimiter=best, skipinitialspace=True))
    raise CorpusError(f"{path}: no header with an audio column, such as audio_filepath, path or file")


def _split_rows(
    path: Path, lines: list[str], skipped: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    if delimiter == "\t":
        # Common Voice quotes nothing and has stray quotes in its sentences, so each line stands alone.
        for number, line in enumerate(lines[skipped:], skipped + 1):
            try:
                yield number, next(csv.reader([line], delimiter="\t", strict=True), [])
            except csv.Error:
                yield number, line.split("\t")
        return
    body = (line + "\n" for line in lines[skipped:])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise CorpusError(f"{path}, line {number}: not valid CSV ({error})") from None


def _column(row: Mapping[str, Any], field: str) -> str | None:
    columns = {_plain(name): name for name, value in row.items() if value is not None}
    return next((columns[name] for name in map(_plain, FIELD_NAMES[field]) if name in columns), None)


def _pick(row: Mapping[str, Any], field: str) -> Any:
    column = _column(row, field)
    return None if column is None else row[column]


@lru_cache(maxsize=1000)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _clip(row: Mapping[str, Any], folder: Path) -> Clip:
    name = _string(row, "audio")
    if not name:
        raise ValueError("no audio file is named, as audio_filepath, path or file")
    offset, duration = (_seconds(field, _pick(row, field)) for field in ("offset", "duration"))
    taken = {_column(row, field) for field in FIELD_NAMES}
    return Clip(
        id=f"{name}@{offset:g}" if offset else name,
        audio=_locate(name, folder),
        text=_string(row, "text"),
        language=_string(row, "language") or None,
        speaker=_string(row, "speaker") or None,
        duration=duration,
        offset=offset,
        words=_words(_pick(row, "words")),
        extra={column: value for column, value in row.items() if column not in taken},
    )


def _locate(name: str, folder: Path) -> Path:
    """Beside the manifest, in Common Voice's `clips`, or from the working directory as NeMo allows."""
    relative = Path(name.replace("\\", "/"))
    places = [folder / relative, folder / "clips" / relative, relative]
    return next((place for place in places if os.path.exists(place)), places[0])  # noqa: PTH110 (never raises)


def _string(row: Mapping[str, Any], field: str) -> str | None:
    value = _pick(row, field)
    if isinstance(value, bool | list | dict):
        raise ValueError(f"{field} must be text, not {json.dumps(value)[:40]}")
    if value is None:
        return None
    return re.sub(r"[\s\x00-\x1f]+", " ", str(value)).strip() if field == "text" else str(value).strip()


def _seconds(field: str, value: Any) -> float | None:
    if value is None or str(value).strip().lower() in MISSING_NUMBERS:
        return None
    try:
        seconds = float(str(value).replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{field} must be a number of seconds, not {str(value)[:40]!r}")
    return seconds


def _words(value: Any) -> tuple[TimedWord, ...]:
    shape = "words must be a list of [word, start, end], in seconds"
    if isinstance(value, str):
        try:
            value = json.loads(value.strip() or "[]")
        except ValueError:
            raise ValueError(shape) from None
    if not isinstance(value, list | None):
        raise ValueError(shape)
    words = []
    for entry in value or ():
        if isinstance(entry, dict):
            entry = [entry.get("word", entry.get("text")), entry.get("start"), entry.get("end")]
        if not isinstance(entry, list) or len(entry) != 3 or entry[0] is None:
            raise ValueError(shape)
        start, end = (_seconds("a word's time", time) for time in entry[1:])
        if start is None or end is None or end < start:
            raise ValueError(f"the word {entry[0]!r} needs a start, and an end that is not before it")
        words.append(TimedWord(str(entry[0]), start, end))
    return tuple(words)
