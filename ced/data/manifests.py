"""Corpora that list their clips in one file: NeMo-style JSON lines, CSV and Common Voice TSV."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from ced.data.clips import Clip, CorpusError, TimedWord
from ced.data.textfiles import Record, errors_at, parse_json_lines, read_text
from ced.support.storage import write_atomically

# The column names that are accepted for each field, in order of preference.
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
    "keyterms": ("keyterms",),
}
MISSING_NUMBERS = ("", "nan", "na", "n/a", "null", "none")
DELIMITERS = "\t,;|"
MAX_LINES_ABOVE_HEADER = 20
_LIKE_A_PATH = re.compile(r"\.\d?[a-z]\w*$|[/\\]", re.IGNORECASE)

Rows = Iterable[tuple[int, Mapping[str, Any]]]  # each with its line number


def _number(cell: Any) -> float | None:
    return None if str(cell).strip().lower() in MISSING_NUMBERS else float(str(cell).replace(",", "."))


def _list(cell: Any) -> Any:
    return json.loads(cell.strip() or "[]") if isinstance(cell, str) else cell


def _triple(word: Any) -> Any:
    if isinstance(word, dict):
        return word.get("word", word.get("text")), word.get("start"), word.get("end")
    return word


_Text = Annotated[str | None, Field(description="text")]
_Seconds = Annotated[Annotated[float, Field(ge=0, allow_inf_nan=False)] | None, BeforeValidator(_number)]
_Words = Annotated[
    list[Annotated[tuple[str, _Seconds, _Seconds], BeforeValidator(_triple)]] | None, BeforeValidator(_list)
]


class _Row(Record, coerce_numbers_to_str=True):
    audio: _Text = None
    text: _Text = None
    language: _Text = None
    speaker: _Text = None
    duration: _Seconds = Field(None, description="a number of seconds")
    offset: _Seconds = Field(None, description="a number of seconds")
    words: _Words = Field(None, description="a list of [word, start, end], in seconds")
    keyterms: Annotated[list[str] | None, BeforeValidator(_list)] = Field(None, description="a list of texts")


def read_manifest(path: Path) -> list[Clip]:
    text = read_text(path)  # it is read only once, since it may be a pipe
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r"\s*\{", text)
    clips = []
    for line, row in parse_json_lines(path, text) if is_json else _table_rows(path, text.split("\n")):
        with errors_at(path, line):
            clips.append(_clip(row, path.parent))
    return clips


def write_manifest(path: Path, clips: Iterable[Clip]) -> None:
    write_atomically({path: manifest_text(clips, path.parent).encode(errors="replace")})


def manifest_text(clips: Iterable[Clip], folder: Path) -> str:
    """JSON lines, with audio paths relative to `folder`."""
    lines = []
    for clip in clips:
        audio = os.path.relpath(clip.audio.parent.resolve() / clip.audio.name, folder.resolve())
        record = {"audio_filepath": audio.replace(os.sep, "/")}
        for field in ("offset", "duration", "text", "language", "speaker", "words", "keyterms"):
            if getattr(clip, field) not in (None, ()):
                record[field] = getattr(clip, field)
        record |= {name: value for name, value in clip.extra.items() if name not in record}
        lines.append(json.dumps(record, ensure_ascii=False) + "\n")
    return "".join(lines)


def _table_rows(path: Path, lines: list[str]) -> Rows:
    """The rows of a CSV or TSV table, without blank lines, repeated headers, totals and notes."""
    header_line, delimiter, header = _find_header(path, lines)
    columns, rows = _columns(header), []
    for line, cells in _split_rows(path, lines, header_line, delimiter):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise CorpusError(
                f"{path}, line {line}: {len(cells)} fields where the header has {len(header)}; "
                f"put quotes around a text that holds {delimiter!r}"
            )
        if any(cell.strip() for cell in cells) and cells != header:
            rows.append((line, dict(zip(header, cells, strict=False))))
    names = [row.get(columns["audio"], "").strip() for _, row in rows]
    lists_paths = any(map(_LIKE_A_PATH.search, names))
    for (line, row), name in zip(rows, names, strict=True):
        # The last row may be a total whose label is in another column. Any other row must name a file.
        may_be_remark = lists_paths and (name or line == rows[-1][0])
        if may_be_remark and _is_remark(name, row.get(columns.get("text", ""), ""), path.parent):
            continue
        if "text" in columns and "text" not in _columns(row):
            raise CorpusError(f"{path}, line {line}: the row ends before its text")
        yield line, row


def _is_remark(name: str, text: str, folder: Path) -> bool:
    """Whether a row is a total, units or a note. Such a row names no file, and its text has no letters."""
    if _LIKE_A_PATH.search(name) or any(map(str.isalpha, text)):
        return False
    return not (name and os.path.exists(_locate(name, folder)))  # noqa: PTH110 (never raises)


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Finds the first line that names an audio column. Returns its number, its delimiter and its cells.

    The delimiter is the one that splits the line into the most known columns.
    """
    for number, line in enumerate(lines[:MAX_LINES_ABOVE_HEADER], 1):
        known = {delimiter: _columns(line.split(delimiter)) for delimiter in DELIMITERS}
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


def _columns(names: Iterable[str]) -> dict[str, str]:
    """Maps each field that is present to the name of its column."""
    by_key = {_key(name): name for name in names}
    return {
        field: found[0]
        for field, aliases in FIELD_NAMES.items()
        if (found := [by_key[key] for key in map(_key, aliases) if key in by_key])
    }


@lru_cache(maxsize=1000)
def _key(name: str) -> str:
    """Makes "File Name" and "file_name" the same."""
    return re.sub(r"[\W_]", "", name).lower()


def _clip(cells: Mapping[str, Any], folder: Path) -> Clip:
    columns = _columns(name for name, value in cells.items() if value is not None)
    row = _Row.check({field: cells[column] for field, column in columns.items()})
    name, language, speaker = ((text or "").strip() for text in (row.audio, row.language, row.speaker))
    if not name:
        raise ValueError("no audio file is named, as audio_filepath, path or file")
    return Clip(
        id=f"{name}@{row.offset:g}" if row.offset else name,
        audio=_locate(name, folder),
        text=row.text and re.sub(r"[\s\x00-\x1f]+", " ", row.text).strip(),
        language=language or None,
        speaker=speaker or None,
        duration=row.duration,
        offset=row.offset,
        words=tuple(_timed_word(*word) for word in row.words or ()),
        keyterms=tuple(row.keyterms or ()),
        extra={name: value for name, value in cells.items() if name not in columns.values()},
    )


def _timed_word(text: str, start: float | None, end: float | None) -> TimedWord:
    if start is None or end is None or end < start:
        raise ValueError(f"the word {text!r} needs a start, and an end that is not before it")
    return TimedWord(text, start, end)


def _locate(name: str, folder: Path) -> Path:
    """Looks beside the manifest, in Common Voice's `clips`, and then in the working directory."""
    relative = Path(name.replace("\\", "/"))
    places = [folder / relative, folder / "clips" / relative, relative]
    return next((place for place in places if os.path.exists(place)), places[0])  # noqa: PTH110 (never raises)


class Turn(BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    speaker: str
    text: str = ""
    start: float | None = Field(None, ge=0)
    end: float | None = Field(None, ge=0)


_TURNS = TypeAdapter(list[Turn])


def spoken_turns(clip: Clip) -> list[Turn]:
    """Who said what, from the manifest's `turns`. In a table, that cell holds JSON."""
    turns = clip.extra.get("turns") or []
    try:
        return _TURNS.validate_json(turns) if isinstance(turns, str) else _TURNS.validate_python(turns)
    except ValidationError:
        raise CorpusError(f"{clip.id}: turns must be a list, each with a speaker and its text") from None


def timed_turns(clip: Clip) -> list[tuple[str, float, float]]:
    """Who spoke when, as (speaker, start, end). It uses the RTTM file unless all the turns have times."""
    turns = spoken_turns(clip)
    timed = [(each.speaker, each.start, each.end) for each in turns if each.start is not None and each.end]
    if timed and len(timed) == len(turns):
        return timed
    if not (name := str(clip.extra.get("rttm_filepath") or "").replace("\\", "/")):
        return []
    # The name is relative to the manifest, whose folder is usually one of the audio's parents.
    places = [*(folder / name for folder in clip.audio.parents), Path(name)]
    path = next((place for place in places if place.is_file()), Path(name))
    offset = clip.offset or 0
    return [
        (speaker, start - offset, end - offset) for speaker, start, end in _read_rttm(path, clip.audio.stem)
    ]


def _read_rttm(path: Path, recording: str) -> Iterator[tuple[str, float, float]]:
    """If the file covers several recordings, only the lines of `recording` are read."""
    rows = [(number, line.split()) for number, line in enumerate(read_text(path).split("\n"), 1)]
    rows = [(number, row) for number, row in rows if row[:1] == ["SPEAKER"]]
    if len({tuple(row[1:2]) for _, row in rows}) > 1:
        rows = [(number, row) for number, row in rows if row[1:2] == [recording]]
    for number, row in rows:
        with errors_at(path, number):
            if len(row) < 8:
                raise ValueError("an RTTM line has its speaker in the eighth field")
            start, end = float(row[3]), float(row[3]) + float(row[4])
            Turn(speaker=row[7], start=start, end=end)  # refuses a time that is negative or not finite
        yield row[7], start, end
