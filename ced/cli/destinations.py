"""Choosing and opening output files. A bad choice is refused before any work is done.

Users' paths are tested with `os.path`, because the methods of `Path` raise on a name that is too long.
"""

import os
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TextIO

from ced.cli.messages import print_error
from ced.errors import AudioError, CedError, SettingsError, shown_name
from ced.support.storage import open_text, write_atomically
from ced.text.formats import FORMATS

STANDARD_INPUT = "-"

_ERROR_SUFFIX = ".error"
_SUFFIXES = {name: ".txt" if name == "text" else f".{name}" for name in FORMATS}
_FORMAT_BY_SUFFIX = {suffix: name for name, suffix in _SUFFIXES.items()} | {
    ".ndjson": "jsonl",
    ".webvtt": "vtt",
}
# An output may not have one of these suffixes, because `-o *.wav`, or a forgotten name after -o, would then
# write over a recording.
_RECORDING_NAMES = """
    .3gp .aac .ac3 .aif .aifc .aiff .amr .ape .asf .au .avi .caf .ds2 .dss .dts .eac3 .flac .flv .m2ts .m4a
    .m4b .m4v .mka .mkv .mov .mp2 .mp3 .mp4 .mpc .mpeg .mpg .mts .mxf .oga .ogg .ogv .oma .opus .ra .rm .shn
    .sph .tak .ts .tta .vob .voc .w64 .wav .webm .wma .wmv .wv
"""
RECORDING_SUFFIXES = frozenset(_RECORDING_NAMES.split())
# The programs that open these files do not expect plain text, so ced refuses them as outputs. Any other
# unknown suffix, such as .log or .md, gets plain text.
_FOREIGN_SUFFIXES = """
    .doc .docm .docx .dot .dotx .epub .htm .html .mobi .odt .pages .pdf .ps .rtf .wpd .xhtml .xps
    .key .numbers .odp .ods .ppt .pptx .xls .xlsb .xlsm .xlsx
    .arrow .csv .db .json5 .npy .npz .parquet .pickle .pkl .plist .sqlite .toml .xml .yaml .yml
    .ass .cap .dfxp .edl .fcpxml .idx .itt .lrc .mcc .sami .sbv .scc .smi .ssa .stl .sub .sup .ttml .usf
    .cha .ctm .eaf .stm .textgrid .trs
    .7z .br .bz2 .gz .lz4 .rar .tar .tgz .xz .zip .zst
    .bmp .gif .jpeg .jpg .png .svg .tif .tiff .webp
"""


def plan(
    files: Sequence[str], formats: Sequence[str] | None, output: Path | None
) -> tuple[str, list[Path | None]]:
    """Returns the single format, and the output path for each file. None means standard output."""
    format, *others = chosen_formats(formats, output)
    if others:
        raise SettingsError(
            "several formats need a file each: give one --format, or use `ced transcribe --output-dir DIR`"
        )
    if len(files) > 1 and format in ("srt", "vtt", "tsv"):
        raise SettingsError(f"as {format}, several recordings need a file each: add --output-dir DIR")
    target = None if output == Path("-") else output
    _check_inputs(files, [target] if target else [])
    if target:
        check_target(target)
    return format, [target] * len(files)


def plan_mirror(
    recordings: Sequence[tuple[str, PurePath]], formats: Sequence[str], folder: Path
) -> list[dict[str, Path]]:
    """Returns each recording's output path for each format, under `folder`.

    Each recording is a pair of its file and its path relative to `folder`, as `find_recordings` gives them.
    """
    if os.path.exists(folder) and not os.path.isdir(folder):  # noqa: PTH110, PTH112
        raise SettingsError(f"{shown_name(folder)} is a file: --output-dir takes a folder's name")
    files, stems = [file for file, _ in recordings], _stems([place for _, place in recordings])
    targets = [{name: folder / (stem + _SUFFIXES[name]) for name in formats} for stem in stems]
    _check_inputs(files, [path for paths in targets for path in paths.values()])
    sources: dict[str, str] = {}
    for file, stem, paths in zip(files, stems, targets, strict=True):
        if (key := _folded(stem)) in sources:
            clash = f"{sources[key]} and {file} would both be written to {paths[formats[0]]}"
            raise SettingsError(shown_name(clash))
        sources[key] = file
    return targets


def chosen_formats(formats: Sequence[str] | None, output: Path | None) -> list[str]:
    names = ["text" if name == "txt" else str(name) for name in formats or [_format_of(output)]]
    return list(dict.fromkeys(names))


def _stems(places: Sequence[PurePath]) -> list[str]:
    """Removes each path's suffix, unless that would make two paths the same, as with a.mp3 and a.wav."""
    stems = [str(place.parent / place.stem) for place in places]
    while True:  # a kept suffix can cause a new clash: a.mp3 is also the stem of a.mp3.flac
        counts = Counter(map(_folded, stems))
        distinct = [
            str(place) if counts[_folded(stem)] > 1 else stem
            for place, stem in zip(places, stems, strict=True)
        ]
        if distinct == stems:
            return stems
        stems = distinct


def _folded(name: str) -> str:
    """A key for comparing names. On macOS and Windows, case and the form of an accent may not matter."""
    return unicodedata.normalize("NFC", name).casefold()


def _check_inputs(files: Sequence[str], targets: Sequence[Path]) -> None:
    if files.count(STANDARD_INPUT) > 1:
        raise SettingsError("standard input (-) can be read only once")
    inputs = {os.path.realpath(file) for file in files if file != STANDARD_INPUT}
    for target in targets:
        if os.path.realpath(target) in inputs:
            raise SettingsError(
                f"{shown_name(target)} is an input, and would be overwritten: choose another output"
            )


def _format_of(output: Path | None) -> str:
    suffix = output.suffix.lower() if output else ""
    if suffix in _FOREIGN_SUFFIXES.split():
        known = ", ".join(_SUFFIXES.values())
        raise SettingsError(
            f"ced does not write {suffix} files: end the name in one of {known}, or give --format"
        )
    return _FORMAT_BY_SUFFIX.get(suffix, "text")


def check_target(target: Path) -> None:
    if target.suffix.lower() in RECORDING_SUFFIXES:
        raise SettingsError(
            f"{shown_name(target)} is named like a recording: --output takes the transcript's name"
        )
    if os.path.isdir(target):  # noqa: PTH112
        raise SettingsError(f"{shown_name(target)} is a folder: --output takes a file's name")


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise CedError(f"cannot write in the folder {folder}: {error.strerror}") from error


def is_transcript_name(path: Path) -> bool:
    """Whether the path has a suffix that ced gives to its own output files."""
    return path.suffix.lower() in (*_FORMAT_BY_SUFFIX, ".partial", _ERROR_SUFFIX)


def is_finished(target: Path) -> bool:
    """Whether this transcript under --output-dir exists and covers its whole recording."""
    return os.path.isfile(target) and not os.path.lexists(_error_file(target))  # noqa: PTH113


def _error_file(target: Path) -> Path:
    return target.with_name(target.name + _ERROR_SUFFIX)


@contextmanager
def open_transcript(target: Path, is_live: bool, resumable: bool = False) -> Iterator[TextIO]:
    """Opens a transcript, which grows in a .partial file and is renamed to `target` when it is complete.

    Live input is written in place, so that another program can follow it.

    An `AudioError` inside the block means that the recording is damaged. Its text is then as complete as it
    can be, so it is still renamed, unless that would lose earlier text. If the run is `resumable`, a .error
    file beside the transcript marks it as unfinished. A retry may replace such a transcript if it is at least
    as long.
    """
    damage = None
    with open_target(target, in_place=is_live) as file:
        try:
            yield file
        except AudioError as error:
            old_bytes = target.stat().st_size if target.is_file() else 0
            is_retry = resumable and not is_finished(target)
            if old_bytes and not (is_retry and file.tell() >= old_bytes):
                raise
            if resumable:
                write_atomically({_error_file(target): f"{error}\n".encode(errors="replace")})
            damage = error
    if damage:
        raise damage
    if resumable and os.path.isfile(_error_file(target)):  # noqa: PTH113
        _error_file(target).unlink()


@contextmanager
def open_target(target: Path, in_place: bool = True) -> Iterator[TextIO]:
    """Like `open_text`, but it also says where the unfinished text is after Ctrl-C."""
    try:
        with open_text(target, in_place) as file:
            yield file
    except KeyboardInterrupt as interrupt:
        if hasattr(interrupt, "__notes__"):  # `main` exits silently on Ctrl-C, so they are printed here
            print_error("; ".join(["interrupted", *interrupt.__notes__]))
        raise


@contextmanager
def open_report(target: Path | None) -> Iterator[Callable[[str], None]]:
    """Yields a function that saves a report. Each call replaces the text of the previous call."""
    if target is None:
        yield lambda text: None
        return
    check_target(target)
    with open_target(target) as file:

        def save(text: str) -> None:
            if file.mode == "w":  # a pipe or a device is opened for appending instead
                file.seek(0)
            print(text, file=file, flush=True)
            if file.mode == "w":
                file.truncate()

        yield save
