"""Corpora in archives, on disk or downloaded by name. Each is unpacked once, into the user's cache."""

import hashlib
import http.client
import os
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from ced.data.clips import CorpusError

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
LIBRISPEECH_URL = "https://www.openslr.org/resources/12"
LIBRISPEECH_SETS = (
    *("test-clean", "test-other", "dev-clean", "dev-other"),
    *("train-clean-100", "train-clean-360", "train-other-500"),
)
DOWNLOAD_TIMEOUT_SECONDS = 60
MAX_EXPANSION = 200  # unpacked bytes for each byte of an archive; audio hardly compresses at all
MIN_UNPACKED_LIMIT_BYTES = 100 << 20


def corpora_dir() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CED_CORPORA_DIR") or cache / "ced" / "corpora")


def unpack(archive: Path) -> Path:
    status = archive.stat()
    identity = f"{archive.resolve()} {status.st_size} {status.st_mtime_ns}".encode(errors="replace")
    folder = corpora_dir() / f"{archive.name}-{hashlib.sha256(identity).hexdigest()[:12]}"
    if not folder.exists():
        _extract(archive, folder, str(archive))
    return folder


def fetch_librispeech(name: str) -> Path:
    if name not in LIBRISPEECH_SETS:
        raise CorpusError(f"LibriSpeech has no set {name!r}: choose {', '.join(LIBRISPEECH_SETS)}")
    folder = corpora_dir() / f"librispeech-{name}"
    if folder.exists():
        return folder
    url = f"{os.environ.get('CED_LIBRISPEECH_URL', LIBRISPEECH_URL).rstrip('/')}/{name}.tar.gz"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".download-") as scratch:
        archive = Path(scratch) / f"{name}.tar.gz"
        try:
            _download(url, archive)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise CorpusError(
                f"cannot download {url}: {error}; CED_LIBRISPEECH_URL names a mirror"
            ) from error
        _extract(archive, folder, url)
    return folder


def _download(url: str, path: Path) -> None:
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with (
        urllib.request.urlopen(url, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response,
        path.open("wb") as output,
        Progress(*columns, console=Console(stderr=True), transient=True) as progress,
    ):
        total = int(response.headers.get("Content-Length", 0))
        task = progress.add_task(f"Downloading {path.name}", total=total or None)
        while block := response.read(1 << 20):
            progress.advance(task, output.write(block))
        if output.tell() < total:
            raise OSError(f"the connection closed after {output.tell()} of {total} bytes")


def _extract(archive: Path, folder: Path, source: str) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    limit = max(MAX_EXPANSION * archive.stat().st_size, MIN_UNPACKED_LIMIT_BYTES)
    limit = min(limit, shutil.disk_usage(folder.parent).free)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpack-") as scratch:
        target = Path(scratch) / "corpus"
        target.mkdir()
        try:
            if archive.suffix.lower() == ".zip":
                with zipfile.ZipFile(archive) as zipped:
                    _check_size(sum(entry.file_size for entry in zipped.infolist()), limit)
                    zipped.extractall(target)
            else:
                _extract_tar(archive, target, limit)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise CorpusError(f"cannot unpack {source}: {' '.join(str(error).split())}") from error
        if not folder.exists():  # another process may have been quicker
            target.rename(folder)


def _extract_tar(archive: Path, target: Path, limit: int) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise OSError("unpacking it safely needs Python 3.11.4 or newer, so unpack it yourself")
    size = 0
    with tarfile.open(archive) as tar:
        for member in tar:
            size += member.size
            _check_size(size, limit)
            tar.extract(member, target, filter="data")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise OSError(
            f"it holds over {limit >> 20} MiB, which is the free space or {MAX_EXPANSION} x its size"
        )
