"""Writing files so that an error, a kill or a full disk never loses what they held before."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO, cast

from ced.errors import CedError, shown_name

_MAX_NAME_BYTES = 230  # a name may usually have 255, and a .partial file adds a number and a suffix
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EPIPE)


def write_atomically(files: Mapping[Path, bytes]) -> None:
    """Writes every file under a temporary name and syncs it, and only then renames them all, in order."""
    with ExitStack() as stack:
        for path, content in reversed(list(files.items())):  # reversed, since a stack unwinds from its end
            stack.enter_context(_errors_naming(path))
            file = stack.enter_context(
                _open(path, "ab") if _is_stream(path) else _replacing(path, "wb", keep_unfinished=False)
            )
            file.write(content)
            _sync(file)


@contextmanager
def open_text(path: Path, in_place: bool = True) -> Iterator[TextIO]:
    """Opens a file for text that arrives gradually. A new or empty file is written directly if `in_place`.

    Otherwise the text goes to a .partial file, which replaces `path` when the block ends normally. After an
    exception the .partial file stays, and the exception gets a note with its name.
    """
    with _errors_naming(path), ExitStack() as stack:
        if _is_stream(path):
            file = stack.enter_context(_open(path, "a"))  # "w" would empty the file behind `>> log`
        elif not in_place or (path.exists() and path.stat().st_size):
            file = stack.enter_context(_replacing(path, "w", keep_unfinished=True))
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(_open(path, "w"))
        try:
            yield cast(TextIO, file)
        except OSError as error:
            if error.errno in _WRITE_ERRORS:
                raise
            raise CedError(str(error)) from error  # so that `_errors_naming` does not blame this file


@contextmanager
def _replacing(path: Path, mode: str, keep_unfinished: bool) -> Iterator[IO[Any]]:
    """Opens a .partial file, which replaces `path` if the block ends normally."""
    real = Path(os.path.realpath(path))  # a symbolic link is kept, and its target is replaced
    old = real.stat() if real.exists() else None
    if old:
        os.close(os.open(real, os.O_WRONLY))  # a rename would replace even a read-only file, so check first
    real.parent.mkdir(parents=True, exist_ok=True)
    partial, descriptor = _create_beside(real, 0o600 if old else 0o666)
    try:
        with _open(descriptor, mode) as file:
            if old and os.name == "posix":
                _inherit_access(descriptor, old)
            yield file
            _sync(file)
        partial.replace(real)
    except BaseException as error:
        with suppress(OSError):
            if keep_unfinished and partial.stat().st_size:
                state = "is unchanged" if old else "was not written"
                error.add_note(shown_name(f"{path} {state}, and the new text so far is in {partial}"))
            else:
                partial.unlink()
        raise
    with suppress(OSError), ExitStack() as stack:  # not every system can sync a folder
        stack.callback(os.close, folder := os.open(real.parent, os.O_RDONLY))
        os.fsync(folder)


def _create_beside(path: Path, permissions: int) -> tuple[Path, int]:
    """Creates a .partial file and returns its path and descriptor. It never reuses another run's file."""
    name = os.fsencode(path.name)[:_MAX_NAME_BYTES].decode(errors="ignore")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    partial, number = path.with_name(f"{name}.partial"), 1
    while True:
        try:
            return partial, os.open(partial, flags, permissions)
        except FileExistsError:
            number += 1
            partial = path.with_name(f"{name}.{number}.partial")
        except PermissionError as error:
            raise PermissionError(error.errno, "no permission to make a file in its folder") from error


def _inherit_access(descriptor: int, old: os.stat_result) -> None:
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):  # only root may change a file's owner
            os.fchown(descriptor, owner, group)
    with suppress(OSError):  # FAT has no permissions
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _is_stream(path: Path) -> bool:
    """Whether this is a pipe, a device, or a name such as /dev/stdout for a file that is already open."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return True
    except FileNotFoundError:
        return False
    while os.path.realpath(path.parent) != os.path.realpath("/dev/fd"):
        if not path.is_symlink():
            return False
        path = path.parent / path.readlink()
    return True


def _open(target: Path | int, mode: str) -> IO[Any]:
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "errors": "replace"}
    return open(target, mode, **text)  # noqa: PTH123  it may be a descriptor


def _sync(file: IO[Any]) -> None:
    file.flush()
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        os.fsync(file.fileno())


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has quit, as `head` does, which needs no message
    except OSError as error:
        named = CedError(f"cannot write {shown_name(path)}: {(error.strerror or str(error)).lower()}")
        for note in getattr(error, "__notes__", ()):
            named.add_note(note)
        raise named from error
