"""What a plain install leaves out."""

from importlib import import_module

from ced.errors import ModelError


def require_torch(purpose: str, extra: str = "torch") -> None:
    try:
        import_module("torch")
    except (ImportError, OSError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        cause = "" if is_absent else f", which fails to load ({error})"
        raise ModelError(
            f"""{purpose} needs PyTorch{cause}: run `pip install ".[{extra}]"` in ced's checkout"""
        ) from error
