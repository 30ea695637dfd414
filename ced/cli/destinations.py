"""Which file each transcript goes to. Every refusal comes before any work is done."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ced.cli.messages import print_error
from ced.errors import AudioError, SettingsError, shown_name
from ced.support.storage import open_text
from ced.text.formats import FORMATS

STANDARD_INPUT = "-"

_SUFFIXES = {name: ".txt" if name == "text" else f".{name}" for name in FORMATS}
_FORMAT_BY_SUFFIX = {suffix: name for name, suffix in _SUFFIXES.items()} | {
    ".ndjson": "jsonl",
    ".webvtt": "vtt",
}
# `-o *.wav`, or a forgotten name after -o, would otherwise write over a recording.
_RECORDING_SUFFIXES = """
    .3gp .aac .ac3 .aif .aifc .aiff .amr .ape .asf .au .avi .caf .flac .flv .m2ts .m4a .m4b .m4v .mka .mkv
    .mov .mp2 .mp3 .mp4 .mpeg .mpg .mts .mxf .oga .ogg .ogv .opus .ts .vob .w64 .wav .webm
    .wma .wmv .wv
"""
# The programs that open these would not take plain text. Any other suffix, such as .log or .md, gets it.
_FOREIGN_SUFFIXES = """
    .doc .docm .docx .dot .dotx .epub .htm .html .mobi .odt .pages .pdf .ps .rtf .wpd .xhtml .xps
    .key .numbers .odp .ods .ppt .pptx .xls .xlsb .xlsm .xlsx
    .arrow .csv .db .json5 .npy .npz .parquet .pickle .pkl .plist .sqlite .toml .tsv .xml .yaml .yml
    .ass .cap .dfxp .edl .fcpxml .idx .itt .lrc .mcc .sami .sbv .scc .smi .ssa .stl .sub .sup .ttml .usf
    .cha .ctm .eaf .stm .textgrid .trs
    .7z .br .bz2 .gz .lz4 .rar .tar .tgz .xz .zip .zst
    .bmp .gif .jpeg .jpg .png .svg .tif .tiff .webp
"""


def plan(
    files: Sequence[str], format: str | None, output: Path | None, folder: Path | None = None
) -> tuple[str, list[Path | None]]:
    """The format, and a path for each file, where None is standard output."""
    format = "text" if format == "txt" else format or _format_of(output)
    if output and folder:
        raise SettingsError("give --output or --output-dir, not both")
    if files.count(STANDARD_INPUT) > 1:
        raise SettingsError("standard input (-) can be read only once")
    if folder is None:
        if len(files) > 1 and format in ("srt", "vtt"):
            raise SettingsError("subtitles for several recordings need a file each: add --output-dir DIR")
        targets = [None if output == Path("-") else output] * len(files)
    else:
        targets = list(_in_folder(files, folder, _SUFFIXES[format]))
    inputs = {os.path.realpath(file) for file in files if file != STANDARD_INPUT}
    for target in filter(None, targets):
        if os.path.realpath(target) in inputs:
            raise SettingsError(
                f"{shown_name(target)} is an input, and would be overwritten: choose another output"
            )
        check_target(target)
    return format, targets


def _format_of(output: Path | None) -> str:
    suffix = output.suffix.lower() if output else ""
    if suffix in _FOREIGN_SUFFIXES.split():
        known = ", ".join(_SUFFIXES.values())
        raise SettingsError(
            f"ced does not write {suffix} files: end the name in one of {known}, or give --format"
        )
    return _FORMAT_BY_SUFFIX.get(suffix, "text")


def check_target(target: Path) -> None:
    if target.suffix.lower() in _RECORDING_SUFFIXES.split():
        raise SettingsError(
            f"{shown_name(target)} is named like a recording: --output takes the transcript's name"
        )
    if os.path.isdir(target):  # noqa: PTH112  Path.is_dir raises on a name that is too long
        raise SettingsError(f"{shown_name(target)} is a folder: --output takes a file's name")


def _in_folder(files: Sequence[str], folder: Path, suffix: str) -> list[Path]:
    sources: dict[str, str] = {}
    targets = []
    for file in files:
        target = folder / (("stdin" if file == STANDARD_INPUT else Path(file).stem) + suffix)
        key = target.name.casefold()  # on macOS and Windows, names that differ in case are one file
        if key in sources:
            raise SettingsError(shown_name(f"{sources[key]} and {file} would both be written to {target}"))
        sources[key] = file
        targets.append(target)
    return targets


@contextmanager
def open_transcript(target: Path, is_live: bool) -> Iterator[TextIO]:
    """A finished recording's transcript gets its name at the end. That of live input may grow in place.

    A damaged recording has no more to give, so its transcript gets the name too, unless text is there.
    """
    fault = None
    with open_target(target, in_place=is_live) as file:
        try:
            yield file
        except AudioError as error:
            if target.is_file() and target.stat().st_size:
                raise
            fault = error
    if fault:
        raise fault


@contextmanager
def open_target(target: Path, in_place: bool = True) -> Iterator[TextIO]:
    """An exception that leaves the block spares earlier text. Only `in_place` does it leave a new file."""
    try:
        with open_text(target, in_place) as file:
            yield file
    except KeyboardInterrupt as interrupt:
        if hasattr(interrupt, "__notes__"):  # nothing else would show them
            print_error("; ".join(["interrupted", *interrupt.__notes__]))
        raise


@contextmanager
def open_report(target: Path | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that saves a growing report, each version in place of the one before."""
    if target is None:
        yield lambda text: None
        return
    check_target(target)
    with open_target(target) as file:

        def save(text: str) -> None:
            if file.mode == "w":  # a pipe or a device can only be added to
                file.seek(0)
            print(text, file=file, flush=True)
            if file.mode == "w":
                file.truncate()

        yield save
