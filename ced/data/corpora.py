"""Load a corpus in whatever form it comes."""

from pathlib import Path

from ced.data.archives import ARCHIVE_SUFFIXES, LIBRISPEECH_SETS, fetch_librispeech, unpack
from ced.data.clips import Clip, Corpus, CorpusError
from ced.data.folders import AUDIO_SUFFIXES, read_folder, read_lone_clip
from ced.data.manifests import read_manifest

__all__ = ["Clip", "Corpus", "CorpusError", "load_corpus"]

LIBRISPEECH_PREFIX = "librispeech:"
FOLDER_MANIFESTS = ("manifest.jsonl", "manifest.json", "metadata.jsonl", "metadata.csv")


def load_corpus(source: str | Path) -> Corpus:
    """Read a manifest, table, folder, archive or audio file, or download `librispeech:SET`.

    No audio is opened here: a missing or broken file raises `AudioError` from `Clip.read`.
    """
    path = Path(source)
    if str(source).lower().startswith(LIBRISPEECH_PREFIX):
        subset = str(source).lower().removeprefix(LIBRISPEECH_PREFIX)
        name, clips = f"librispeech-{subset}", read_folder(fetch_librispeech(subset))
    elif path.is_dir():
        name, clips = path.resolve().name, _read_tree(path)
    elif not path.exists():
        hint = f"; {LIBRISPEECH_PREFIX}{source} downloads that set" if str(source) in LIBRISPEECH_SETS else ""
        raise CorpusError(f"{source}: no such file or folder{hint}")
    elif suffix := next((suffix for suffix in ARCHIVE_SUFFIXES if path.name.lower().endswith(suffix)), None):
        name, clips = path.name[: -len(suffix)], _read_tree(unpack(path))
    elif path.suffix.lower() in AUDIO_SUFFIXES:
        name, clips = path.stem, [read_lone_clip(path, path.name)]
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
    return read_folder(folder)
