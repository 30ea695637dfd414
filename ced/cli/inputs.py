"""A command's input: the recordings among its files and folders, or standard input."""

import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import BinaryIO, cast

from ced.audio.files import AudioReader
from ced.audio.wav import WithHeader, wav_header
from ced.cli.destinations import RECORDING_SUFFIXES, STANDARD_INPUT, is_transcript_name
from ced.cli.messages import print_note
from ced.errors import AudioError, SettingsError, shown_name

_SOURCE_CODE_SUFFIXES = {".ts", ".mts"}  # used for TypeScript as well as for video
# The first bytes of known formats. FFmpeg's own probe is slow on other files, and mistakes some programs for
# MP3.
_RECORDING_START = re.compile(
    rb"""
    (RIFF|RF64)....(WAVE|AVI) | FORM....AIF | fLaC | OggS | ID3[\x02-\x04] | caff\0 | \#!AMR | NIST_1A
    | FLV\x01 | \x1aE\xdf\xa3 | \x30\x26\xb2\x75 | \0\0\x01\xba  # FLV, Matroska, WMA and MPEG-PS
    | ....ftyp(?!hei|hev|mif1|msf1|avi[fs]|crx)  # MP4, but not the pictures that use its boxes
    | \xff[\xe2\xe3\xf0-\xf5\xf8-\xfd]  # a frame of MP3, MP2 or AAC
    | (....)?(G[\0-\x1f\x40-\x5f].{186}(....)?){5}  # packets of MPEG-TS
    """,
    re.VERBOSE | re.DOTALL,
)
_START_BYTES = 1024


@dataclass
class Found:
    """The result of `find_recordings`. Each recording is its file and its path relative to --output-dir."""

    recordings: list[tuple[str, PurePath]] = field(default_factory=list)
    has_folders: bool = False
    other_files: int = 0
    unread_folders: list[OSError] = field(default_factory=list)


def find_recordings(arguments: Sequence[str], output_dir: Path | None = None) -> Found:
    """Lists the recordings in these files and folders. A file that is named directly always counts.

    With several arguments, a folder's name becomes part of its recordings' relative paths. Transcripts under
    `output_dir` are not counted as other files, so a second run gives the same count.
    """
    found = Found()
    mirror = Path(os.path.realpath(output_dir)) if output_dir else None
    for argument in arguments:
        if argument == STANDARD_INPUT or not os.path.isdir(argument):  # noqa: PTH112
            name = "stdin" if argument == STANDARD_INPUT else PurePath(argument).name
            found.recordings.append((argument, PurePath(name)))
            continue
        found.has_folders, folder = True, Path(argument)
        top = PurePath(os.path.abspath(folder)).name if len(arguments) > 1 else ""  # noqa: PTH100
        for path in _files_under(folder, found.unread_folders):
            if _is_recording(path):
                # A file that is called "-" must not be taken for standard input.
                name = f"{os.curdir}{os.sep}{path}" if str(path) == STANDARD_INPUT else str(path)
                found.recordings.append((name, top / path.relative_to(folder)))
            elif not (mirror and is_transcript_name(path) and path.parent.resolve().is_relative_to(mirror)):
                found.other_files += 1
    if not found.recordings and not found.unread_folders:
        raise AudioError(f"no audio or video files in {', '.join(map(shown_name, arguments))}")
    return found


def _files_under(top: Path, errors: list[OSError]) -> Iterator[Path]:
    """Yields the files under `top` in the order of their names, leaving out hidden ones.

    A link to a folder is followed unless it leads into, or above, a folder that is read anyway. So there is
    no loop, and no folder is read twice.
    """
    roots = [top.resolve()]

    def should_enter(folder: Path) -> bool:
        if os.path.islink(folder):  # noqa: PTH114
            real = Path(os.path.realpath(folder))
            if any(real.is_relative_to(root) or root.is_relative_to(real) for root in roots):
                return False
            roots.append(real)
        return True

    for parent, folders, files in os.walk(top, onerror=errors.append, followlinks=True):
        folders[:] = [name for name in _visible(folders) if should_enter(Path(parent, name))]
        yield from (Path(parent, name) for name in _visible(files))


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def _is_recording(path: Path) -> bool:
    """Either the suffix or the first bytes suffice, so that a damaged recording is reported, not skipped."""
    has_suffix = path.suffix.lower() in RECORDING_SUFFIXES - _SOURCE_CODE_SUFFIXES
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe or a device may never end
            return False
        with path.open("rb") as file:
            return has_suffix or bool(_RECORDING_START.match(file.read(_START_BYTES)))
    except OSError:
        return has_suffix


@dataclass(frozen=True)
class RawInput:
    """Describes raw samples on standard input. With no field set, the input must have a header."""

    encoding: str | None = None
    sample_rate: int | None = None
    channels: int | None = None

    def header(self, files: list[str]) -> bytes | None:
        """A WAV header to put before the samples, or None if the input is not raw."""
        if self == RawInput():
            return None
        if STANDARD_INPUT not in files:
            raise SettingsError(
                "--encoding, --sample-rate and --channels describe standard input: give - as the file"
            )
        if self.sample_rate is None:
            raise SettingsError("raw audio does not say its rate: add --sample-rate, such as 16000")
        return wav_header(self.encoding or "s16le", self.sample_rate, self.channels or 1)


def is_live(file: str) -> bool:
    """Whether the input is a pipe or a device, which may never end."""
    try:
        mode = os.stat(sys.stdin.fileno() if file == STANDARD_INPUT else file).st_mode  # noqa: PTH116
    except (AttributeError, OSError, ValueError):  # the error is reported when the file is opened
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def is_streamed(file: str) -> bool:
    """Whether the input is transcribed as a stream. Standard input always is, even if it is a file."""
    return file == STANDARD_INPUT or is_live(file)


def open_input(
    file: str, multichannel: bool, raw_header: bytes | None, audio_track: int | None
) -> AudioReader:
    """Opens a file or standard input. If it has to choose among audio tracks, it prints its choice."""
    reader = _open(file, multichannel, raw_header, audio_track)
    if audio_track is None and reader.audio_tracks > 1:
        choice = f"audio track {reader.audio_track} of {reader.audio_tracks} (--audio-track chooses another)"
        print_note(f"{shown_name(reader.name)}: transcribing {choice}")
    return reader


def _open(file: str, multichannel: bool, raw_header: bytes | None, audio_track: int | None) -> AudioReader:
    if file != STANDARD_INPUT:
        if "://" in file and not Path(file).exists():
            raise AudioError(
                f"{shown_name(file)}: URLs are not opened: download it, or pipe it to `ced transcribe -`"
            )
        return AudioReader(file, multichannel=multichannel, audio_track=audio_track)
    if sys.stdin is None or sys.stdin.isatty():
        raise AudioError("standard input: nothing is piped in (for the microphone, use `ced listen`)")
    source = cast(BinaryIO, WithHeader(raw_header, sys.stdin.buffer)) if raw_header else sys.stdin.buffer
    try:
        return AudioReader(source, name="standard input", multichannel=multichannel, audio_track=audio_track)
    except AudioError as error:
        if "known format" in str(error):
            raise AudioError(f"{error} (for raw samples, add --sample-rate)") from error
        raise
