"""Finding a checkpoint's folder: on disk, in the hub's cache, or by download."""

from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

from ced.errors import ModelError

NAMES = (
    *(f"{size}{suffix}" for size in ("tiny", "base", "small", "medium") for suffix in ("", ".en")),
    *("large", "large-v1", "large-v2", "large-v3", "large-v3-turbo", "turbo"),
)
# To Whisper "large" is the newest, while the hub's repository of that name holds the first.
_HUB_NAMES = {"large": "large-v3", "large-v1": "large", "turbo": "large-v3-turbo"}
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
    """The folder's weights, or nothing if they are absent or some shards are."""
    for pattern in _WEIGHT_PATTERNS:
        files = sorted(folder.glob(pattern))
        if files and ("*" not in pattern or files[0].stem.endswith(f"-of-{len(files):05d}")):
            return files
    return []


def find_checkpoint(name: str | Path) -> Path:
    """A size wins over a folder of the same name, which `./base` reaches. Cached models need no network."""
    if isinstance(name, str) and name in NAMES:
        return _fetch(_repository(name))
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path
    if isinstance(name, Path) or path.exists() or name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise ModelError(f"unknown model '{name}': give one of {', '.join(NAMES)}, a hub id or a folder")
    return _fetch(name)


def stock_tokenizer_file(vocabulary_size: int) -> Path:
    """For a checkpoint that was published without one. Only that file is downloaded."""
    if vocabulary_size not in _STOCK_VOCABULARIES:
        raise ModelError(f"no stock vocabulary has its {vocabulary_size} tokens")
    repositories = [_repository(name) for name in _STOCK_VOCABULARIES[vocabulary_size]]
    for repository in repositories:
        if isinstance(cached := try_to_load_from_cache(repository, "tokenizer.json"), str):
            return Path(cached)
    try:
        return Path(hf_hub_download(repositories[0], "tokenizer.json"))
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        raise ModelError(
            f"that of '{repositories[0]}' could not be downloaded: {first_line(error)}"
        ) from error


def _repository(name: str) -> str:
    return f"openai/whisper-{_HUB_NAMES.get(name, name)}"


def _fetch(repository: str) -> Path:
    cached = _cached(repository)
    if cached and ((cached / "tokenizer.json").exists() or (cached / "vocab.json").exists()):
        return cached
    try:
        return _download(repository)
    except ModelError:
        if cached:  # only the hub could say whether it has a vocabulary, and many have none
            return cached
        raise


def _download(repository: str) -> Path:
    try:
        for pattern in _WEIGHT_PATTERNS:
            folder = Path(snapshot_download(repository, allow_patterns=[*_SETTINGS_FILES, pattern]))
            if weight_files(folder):
                break
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise ModelError(f"unknown model '{repository}': no such folder or public hub repository") from error
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        raise ModelError(
            f"model '{repository}' is not cached and could not be downloaded: {first_line(error)}"
        ) from error
    return folder


def _cached(repository: str) -> Path | None:
    try:
        folder = Path(snapshot_download(repository, allow_patterns="config.json", local_files_only=True))
    except (OSError, ValueError):
        return None
    return folder if weight_files(folder) else None


def first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
