"""What this installation and this machine have: bundled files, PyTorch, cores and addresses."""

import ipaddress
import os
from importlib import import_module
from pathlib import Path

from ced.errors import ModelError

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


def require_torch(purpose: str, extra: str = "torch") -> None:
    try:
        import_module("torch")
    except (ImportError, OSError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        cause = "" if is_absent else f", which fails to load ({error})"
        raise ModelError(
            f"""{purpose} needs PyTorch{cause}: run `pip install ".[{extra}]"` in ced's checkout"""
        ) from error


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
