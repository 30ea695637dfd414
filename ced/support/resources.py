"""Where the page, the shipped adapters and the sample recordings lie."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def frontend_dir() -> Path:
    return _bundled("frontend")


def models_dir() -> Path:
    return _bundled("models")


def samples_dir() -> Path:
    return _PACKAGE / "samples"


def _bundled(name: str) -> Path:
    # A wheel carries these folders inside the package, and a checkout has them beside it.
    in_checkout = (_PACKAGE.parent / "pyproject.toml").is_file() and not (_PACKAGE / name).is_dir()
    return (_PACKAGE.parent if in_checkout else _PACKAGE) / name
