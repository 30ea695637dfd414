"""A disk cache of packed weights. It makes later starts quick, and lets processes share their memory.

A file has three parts: a 16-byte line with the CRC-32 of the rest, a line of JSON that lists the arrays, and
the arrays' bytes.
"""

import hashlib
import json
import mmap
import os
import re
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from ced.engine.native.packing import Packed, padded

MAX_BYTES = 8 * 2**30  # beyond this, the files that were used longest ago are removed
FORMAT_VERSION = 1
_NAME = re.compile(r"[0-9a-f]{32}\.packed")


def store_dir() -> Path:
    return Path(os.environ.get("CED_CACHE_DIR") or user_cache_path("ced")).expanduser() / "weights"


def stored(source: object, pack: Callable[[], Packed]) -> Packed:
    """Reads the weights from the cache, or packs and stores them.

    `source` is the cache's key, so it must identify everything that `pack` depends on.
    """
    path = store_dir() / f"{_key(source)}.packed"
    if packed := _read(path):
        return packed
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Other processes wait at the lock, so that only one spends the memory to pack these weights.
        with FileLock(path.with_suffix(".lock")):
            if packed := _read(path):
                return packed
            packed = pack()
            _write(packed, path)
            _evict(keep=path)
    except OSError as error:
        warnings.warn(
            f"cannot keep the model's packed weights in {path.parent} ({error.strerror or error}), so each"
            " start packs them: set CED_CACHE_DIR to a folder that can be written",
            stacklevel=2,
        )
    return _read(path) or packed or pack()


def _key(source: object) -> str:
    digest = hashlib.sha256(repr((FORMAT_VERSION, source)).encode())
    # The packing code is part of the key, so a change to it can never leave stale weights in use.
    package = Path(__file__).parents[2]
    for path in sorted([*package.glob("engine/**/*.py"), *package.glob("whisper/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def _read(path: Path) -> Packed | None:
    """Returns None if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            expected, header = int(file.readline(16)), file.readline(2**24)
            checksum, origin = zlib.crc32(header), file.tell()
            # The checksum is read in blocks, since reading it from the map would make every page resident.
            while block := file.read(2**18):
                checksum = zlib.crc32(block, checksum)
            if checksum != expected:
                return None
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    with suppress(OSError):
        os.utime(path)
    index = json.loads(header)
    arrays = {
        name: np.ndarray(shape, dtype, pages, origin + offset)
        for name, shape, dtype, offset in index["arrays"]
    }
    return Packed(arrays, index["facts"])


def _write(packed: Packed, path: Path) -> None:
    """Writes under a temporary name and renames. A file that a power cut damages fails its checksum."""
    entries, offset = [], 0
    parts: list[bytes | memoryview] = []
    for name, array in packed.arrays.items():  # each starts at a multiple of 64 bytes, a cache line
        entries.append([name, array.shape, array.dtype.str, offset])
        parts += np.ascontiguousarray(array).data, bytes(padded(array.nbytes) - array.nbytes)
        offset += padded(array.nbytes)
    header = json.dumps({"version": FORMAT_VERSION, "arrays": entries, "facts": packed.facts}).encode()
    parts.insert(0, header.ljust(padded(16 + len(header) + 1) - 16 - 1) + b"\n")
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            file.writelines([b"%15d\n" % checksum, *parts])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _evict(keep: Path) -> None:
    """Removes the least recently used packed files. It leaves users' files and unfinished ones alone."""
    with suppress(OSError):  # another process may be removing the same files
        files = [path for path in keep.parent.iterdir() if _NAME.fullmatch(path.name)]
        total = 0
        for path in sorted(files, key=lambda path: -path.stat().st_mtime):
            total += path.stat().st_size
            if total > MAX_BYTES and path != keep:
                path.unlink()
