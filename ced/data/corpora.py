"""Load a corpus from a manifest, a folder, an archive or a download."""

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

from ced.data.clips import Clip, Corpus, CorpusError
from ced.data.manifests import read_manifest
from ced.data.textfiles import read_text

LIBRISPEECH_PREFIX = "librispeech:"
FOLDER_MANIFESTS = ("manifest.jsonl", "manifest.json", "metadata.jsonl", "metadata.csv")

AUDIO_SUFFIXES = frozenset(
    {".aac", ".aif", ".aiff", ".amr", ".au", ".caf", ".flac", ".m4a", ".mka", ".mkv", ".mov", ".mp3"}
    | {".mp4", ".oga", ".ogg", ".opus", ".sph", ".wav", ".webm", ".wma"}
)
TEXT_SUFFIXES = (".txt", ".TXT", ".lab", ".normalized.txt")

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
LIBRISPEECH_URL = "https://www.openslr.org/resources/12"
LIBRISPEECH_SETS = (
    *("test-clean", "test-other", "dev-clean", "dev-other"),
    *("train-clean-100", "train-clean-360", "train-other-500"),
)
DOWNLOAD_TIMEOUT_SECONDS = 60
MAX_EXPANSION = 200  # the most that an archive may grow as it is unpacked. Audio hardly compresses at all
MIN_UNPACKED_LIMIT_BYTES = 100 << 20


def load_corpus(source: str | Path) -> Corpus:
    """Read a manifest, table, folder, archive or audio file, or download `librispeech:SET`.

    No audio is opened here: a missing or broken file raises `AudioError` from `Clip.read`.
    """
    path = Path(source)
    if str(source).lower().startswith(LIBRISPEECH_PREFIX):
        subset = str(source).lower().removeprefix(LIBRISPEECH_PREFIX)
        name, clips = f"librispeech-{subset}", _read_folder(_fetch_librispeech(subset))
    elif path.is_dir():
        name, clips = path.resolve().name, _read_tree(path)
    elif not path.exists():
        hint = f"; {LIBRISPEECH_PREFIX}{source} downloads that set" if str(source) in LIBRISPEECH_SETS else ""
        raise CorpusError(f"{source}: no such file or folder{hint}")
    elif suffix := next((suffix for suffix in ARCHIVE_SUFFIXES if path.name.lower().endswith(suffix)), None):
        name, clips = path.name[: -len(suffix)], _read_tree(unpack(path))
    elif path.suffix.lower() in AUDIO_SUFFIXES:
        name, clips = path.stem, [_read_lone_clip(path, path.name)]
    else:
        name, clips = path.stem, read_manifest(path)
    if not clips:
        raise CorpusError(f"{source}: no clips in it")
    return Corpus(name, tuple(clips))


def _read_tree(folder: Path) -> list[Clip]:
    # An archive usually wraps its content in one folder.
    entries = [entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name != "__MACOSX"]
    for root in [folder, *entries] if len(entries) == 1 else [folder]:
        for name in FOLDER_MANIFESTS:
            if (root / name).is_file():
                return read_manifest(root / name)
        if (root / "clips").is_dir() and (root / "test.tsv").is_file():
            raise CorpusError(f"{root} is a Common Voice folder: name one of its tables, such as test.tsv")
    return _read_folder(folder)


def _read_folder(folder: Path) -> list[Clip]:
    """Reads a tree of audio files: LibriSpeech, audio with text beside it, or audio alone."""
    files = [path for path in sorted(folder.rglob("*")) if not _is_hidden(path.relative_to(folder))]
    audio = [path for path in files if path.suffix.lower() in AUDIO_SUFFIXES]
    stems = {path.with_suffix("") for path in audio}
    librispeech: dict[Path, str] = {}
    for path in files:
        if path.name.endswith(".trans.txt"):
            librispeech |= _read_librispeech_text(path)
    # A transcript whose audio is missing is still a clip, so that it is reported.
    audio += [stem.with_name(stem.name + ".flac") for stem in librispeech if stem not in stems]
    clips = []
    for path in sorted(audio):
        name = path.relative_to(folder).as_posix()
        text = librispeech.get(path.with_suffix(""))
        if text is None:
            clips.append(_read_lone_clip(path, name))
        else:
            clips.append(Clip(name, path, text, language="en", speaker=path.name.split("-")[0]))
    return clips


def _read_lone_clip(path: Path, name: str) -> Clip:
    """An audio file as a clip. Its transcript is a text file of the same name, if there is one."""
    beside = [path.with_suffix(suffix) for suffix in TEXT_SUFFIXES] + [path.with_name(path.name + ".txt")]
    text = next((" ".join(read_text(file).split()) for file in beside if file.is_file()), None)
    return Clip(name, path, text)


def _is_hidden(relative: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)


def _read_librispeech_text(path: Path) -> dict[Path, str]:
    texts = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        name, *words = line.split()
        if not words or "/" in name or not name.startswith(path.name.removesuffix(".trans.txt")):
            raise CorpusError(f"{path}, line {number}: expected an utterance id of this chapter and its text")
        texts[path.with_name(name)] = " ".join(words)
    return texts


def corpora_dir() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CED_CORPORA_DIR") or cache / "ced" / "corpora")


def unpack(archive: Path) -> Path:
    """The folder with the archive's content. It is unpacked once, into the user's cache."""
    status = archive.stat()
    identity = f"{archive.resolve()} {status.st_size} {status.st_mtime_ns}".encode(errors="replace")
    folder = corpora_dir() / f"{archive.name}-{hashlib.sha256(identity).hexdigest()[:12]}"
    if not folder.exists():
        _extract(archive, folder, str(archive))
    return folder


def _fetch_librispeech(name: str) -> Path:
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
