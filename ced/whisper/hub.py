"""Finding a checkpoint's folder: on disk, in the hub's cache, or by download."""

from pathlib import Path

# The rest of the hub's client is imported where it is used. It takes 0.3 s and 20 MB, and a pinned revision
# that is already on disk does not need it.
from huggingface_hub import constants

from ced.errors import ModelError, first_line

NAMES = (
    *(f"{size}{suffix}" for size in ("tiny", "base", "small", "medium") for suffix in ("", ".en")),
    *("large", "large-v1", "large-v2", "large-v3", "large-v3-turbo", "turbo"),
)
# In OpenAI's package "large" means the newest version, but the hub's repository of that name holds the first.
_HUB_NAMES = {"large": "large-v3", "large-v1": "large", "turbo": "large-v3-turbo"}
# The revisions that the shipped adapters were trained for.
PINNED_REVISIONS = {
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "openai/whisper-small.en": "e8727524f962ee844a7319d92be39ac1bd25655a",
}
# The stock checkpoints that share each vocabulary, by its size.
_STOCK_VOCABULARIES = {
    51_864: ("tiny.en", "base.en", "small.en", "medium.en"),
    51_865: ("tiny", "base", "small", "medium", "large-v1", "large-v2"),
    51_866: ("large-v3", "turbo"),
}
_SETTINGS_FILES = ["config.json", "generation_config.json", "tokenizer_config.json"]
_SETTINGS_FILES += ["tokenizer.json", "vocab.json", "added_tokens.json", "merges.txt"]
# In order of preference. Many repositories hold the same weights in several forms, and one is enough.
_WEIGHT_PATTERNS = (
    "model.safetensors",
    "model-*-of-*.safetensors",
    "pytorch_model.bin",
    "pytorch_model-*.bin",
)


def weight_files(folder: Path) -> list[Path]:
    """Returns the folder's weight files, or an empty list if they or some of their shards are missing."""
    for pattern in _WEIGHT_PATTERNS:
        files = sorted(folder.glob(pattern))
        if files and ("*" not in pattern or files[0].stem.endswith(f"-of-{len(files):05d}")):
            return files
    return []


def find_checkpoint(name: str | Path) -> Path:
    """Returns the folder of a size, a hub ID or a path. A cached model needs no network.

    "base" means the size even if a folder has that name. Write `./base` for the folder.
    """
    if isinstance(name, str) and name in NAMES:
        return _fetch(_repository(name))
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path
    if isinstance(name, Path) or path.exists() or name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise ModelError(f"unknown model '{name}': give one of {', '.join(NAMES)}, a hub id or a folder")
    return _fetch(name)


def pinned_name(folder: Path) -> str | None:
    """Returns a name such as "whisper-base" if the folder is the hub's copy of a pinned revision."""
    pinned = (repository for repository, revision in PINNED_REVISIONS.items() if revision == folder.name)
    return next((repository.partition("/")[2] for repository in pinned), None)


def stock_tokenizer_file(vocabulary_size: int) -> Path:
    """Returns the stock tokenizer.json for a checkpoint that lacks one. Only that file is downloaded."""
    if vocabulary_size not in _STOCK_VOCABULARIES:
        raise ModelError(f"no stock vocabulary has its {vocabulary_size} tokens")
    repositories = [_repository(name) for name in _STOCK_VOCABULARIES[vocabulary_size]]
    for repository in repositories:
        if (folder := _cached(repository, ["tokenizer.json"])) and (folder / "tokenizer.json").exists():
            return folder / "tokenizer.json"
    from huggingface_hub import hf_hub_download

    try:
        revision = PINNED_REVISIONS.get(repositories[0])
        return Path(hf_hub_download(repositories[0], "tokenizer.json", revision=revision))
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        raise ModelError(
            f"that of '{repositories[0]}' could not be downloaded: {first_line(error)}"
        ) from error


def _repository(name: str) -> str:
    return f"openai/whisper-{_HUB_NAMES.get(name, name)}"


def _fetch(repository: str) -> Path:
    """Returns a repository's folder in the hub's cache, after downloading any files that it lacks.

    An earlier download may have stopped at any point, so the folder's existence proves nothing.
    """
    folder = _cached(repository, ["config.json"])
    if folder and not _missing(folder):
        return folder
    try:
        folder, cause = _download(repository), "the hub did not give it"
    except ModelError as error:
        if not (folder and weight_files(folder)):
            raise
        cause = first_line(error.__cause__ or error)
    # A stock checkpoint must have every file. Many fine-tunes are published without some, so for them a
    # missing file is an error only if the repository's cached listing names it.
    missing = _missing(folder)
    if missing and (repository in map(_repository, NAMES) or not _cached(repository, missing)):
        raise ModelError(f"the download of '{repository}' is incomplete: it lacks {missing[0]} ({cause})")
    return folder


def _missing(folder: Path) -> list[str]:
    """Returns the files that a model needs and the folder lacks."""
    has_older_vocabulary = all((folder / name).exists() for name in ("vocab.json", "added_tokens.json"))
    needed = ["config.json", "generation_config.json", *([] if has_older_vocabulary else ["tokenizer.json"])]
    missing = [name for name in needed if not (folder / name).exists()]
    return missing if weight_files(folder) else [*missing, _WEIGHT_PATTERNS[0]]


def _download(repository: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

    revision = PINNED_REVISIONS.get(repository)
    try:
        # The weights are fetched last, so a folder that has them also has the other files.
        for patterns in (_SETTINGS_FILES, *_WEIGHT_PATTERNS):
            folder = Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))
            if weight_files(folder):
                break
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise ModelError(f"unknown model '{repository}': no such folder or public hub repository") from error
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        raise ModelError(
            f"model '{repository}' is not cached and could not be downloaded: {first_line(error)}"
        ) from error
    return folder


def _cached(repository: str, names: list[str]) -> Path | None:
    """Returns the repository's folder in the cache, or None if there is none. It never uses the network.

    Unless the revision is pinned, it also returns None if the repository has one of the files `names` and the
    cache lacks it.
    """
    try:
        if revision := PINNED_REVISIONS.get(repository):  # the hub documents this layout of its cache
            cache_folder = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
            return (cache_folder / "snapshots" / revision).resolve(strict=True)
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(repository, allow_patterns=names, local_files_only=True))
    except (OSError, ValueError):
        return None
