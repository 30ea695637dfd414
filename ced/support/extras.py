"""What a plain install leaves out."""

from importlib.util import find_spec

from ced.errors import ModelError


def require_torch(purpose: str, extra: str = "torch") -> None:
    if not find_spec("torch"):
        raise ModelError(f"""{purpose} needs PyTorch: run `pip install ".[{extra}]"` in ced's checkout""")
