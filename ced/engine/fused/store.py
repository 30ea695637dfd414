"""Bundles on disk, so that a later start needs no PyTorch, and processes map the same weights."""

import hashlib
import json
import os
import re
import shutil
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
from filelock import FileLock
from platformdirs import user_cache_path

from ced.engine.fused.bundle import Bundle

MAX_BYTES = 8 * 2**30  # beyond this, the bundles that were used longest ago are removed
FORMAT_VERSION = 1
_INDEX = "index.json"
_KEY = re.compile("[0-9a-f]{32}")


def store_dir() -> Path:
    return Path(os.environ.get("CED_CACHE_DIR") or user_cache_path("ced")).expanduser() / "graphs"


def stored_bundle(source: object, build: Callable[[], Bundle]) -> Bundle:
    """The bundle for `source`, which must spell out all that `build` depends on. It is built if need be."""
    folder = store_dir() / _key(source)
    if bundle := _read(folder):
        return bundle
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Others wait for this bundle, and do not fill the memory with theirs.
        with FileLock(f"{folder}.lock"):
            if stored := _read(folder):
                return stored
            bundle = build()
            _write(bundle, folder)
            _evict(keep=folder)
    except OSError as error:
        warnings.warn(
            f"cannot keep the model's graphs in {folder.parent} ({error.strerror or error}), so each start"
            " builds them: set CED_CACHE_DIR to a folder that can be written",
            stacklevel=2,
        )
    return _read(folder) or bundle or build()


def _key(source: object) -> str:
    digest = hashlib.sha256(repr((FORMAT_VERSION, onnxruntime.__version__, source)).encode())
    # The code that builds a bundle is part of its key, so no change to that can leave a stale one in use.
    package = Path(__file__).parents[2]
    for path in sorted([*package.glob("engine/**/*.py"), *package.glob("whisper/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def _read(folder: Path) -> Bundle | None:
    """None if it is absent or damaged."""
    try:
        checksum, _, text = (folder / _INDEX).read_bytes().partition(b"\n")
        if int(checksum) != zlib.crc32(text):
            return None
        index = json.loads(text)
        if any(_checksum(folder / name) != value for name, value in index["files"].items()):
            return None
        arrays = {
            name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in index["arrays"]
        }
    except (OSError, ValueError):
        return None
    with suppress(OSError):
        os.utime(folder)
    return Bundle(
        {(side, count): folder / name for side, count, name in index["graphs"]}, arrays, index["facts"]
    )


def _write(bundle: Bundle, folder: Path) -> None:
    """The folder appears whole or not at all. What a power cut leaves of it fails its checksums."""
    from ced.engine.fused.packing import write_graphs

    partial = folder.with_suffix(".partial")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        graphs = [[*key, path.name] for key, path in write_graphs(bundle, partial)]
        for name, array in bundle.arrays.items():
            np.save(partial / f"{name}.npy", array)
        files = {path.name: _checksum(path) for path in partial.iterdir()}
        index = {"files": files, "graphs": graphs, "arrays": [*bundle.arrays], "facts": bundle.facts}
        text = json.dumps({"version": FORMAT_VERSION, **index}).encode()
        (partial / _INDEX).write_bytes(b"%d\n%s" % (zlib.crc32(text), text))
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**18):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _evict(keep: Path) -> None:
    """Only whole bundles: the folder may hold a user's own files, or one that is being written."""
    with suppress(OSError):  # another process may be at it too
        folders = [
            path for path in keep.parent.iterdir() if _KEY.fullmatch(path.name) and (path / _INDEX).is_file()
        ]
        total = 0
        for folder in sorted(folders, key=lambda path: -path.stat().st_mtime):
            total += sum(file.stat().st_size for file in folder.iterdir())
            if total > MAX_BYTES and folder != keep:
                shutil.rmtree(folder, ignore_errors=True)
