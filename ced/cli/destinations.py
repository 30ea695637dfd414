"""Which file each transcript goes to. Every refusal comes before any work is done."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ced.cli.messages import print_error
from ced.errors import SettingsError
from ced.support.storage import open_text
from ced.text.formats import FORMATS

STANDARD_INPUT = "-"

_SUFFIXES = {name: ".txt" if name == "text" else f".{name}" for name in FORMATS}
# `-o *.wav`, or a forgotten name after -o, would otherwise write over a recording.
_RECORDING_SUFFIXES = ".wav .flac .mp3 .ogg .opus .m4a .aac .aiff .wma .mp4 .mov .mkv .webm .avi"


def plan(
    files: Sequence[str], format: str | None, output: Path | None, folder: Path | None = None
) -> tuple[str, list[Path | None]]:
    """The format, and a path for each file, where None is standard output."""
    suffix = output.suffix.lower() if output else ""
    format = format or next((name for name in FORMATS if _SUFFIXES[name] == suffix), "text")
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
            raise SettingsError(f"{target} is an input, and would be overwritten: choose another output")
        check_target(target)
    return format, targets


def check_target(target: Path) -> None:
    if target.suffix.lower() in _RECORDING_SUFFIXES.split():
        raise SettingsError(f"{target} is named like a recording: --output takes the transcript's name")
    if os.path.isdir(target):  # noqa: PTH112  Path.is_dir raises on a name that is too long
        raise SettingsError(f"{target} is a folder: --output takes a file's name")


def _in_folder(files: Sequence[str], folder: Path, suffix: str) -> list[Path]:
    sources: dict[str, str] = {}
    targets = []
    for file in files:
        target = folder / (("stdin" if file == STANDARD_INPUT else Path(file).stem) + suffix)
        key = target.name.casefold()  # on macOS and Windows, names that differ in case are one file
        if key in sources:
            raise SettingsError(f"{sources[key]} and {file} would both be written to {target}")
        sources[key] = file
        targets.append(target)
    return targets


@contextmanager
def open_target(target: Path) -> Iterator[TextIO]:
    """An exception that leaves the block spares the file's earlier text."""
    try:
        with open_text(target) as file:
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
