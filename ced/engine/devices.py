"""Choosing a device, and the number format that suits it."""

import torch

from ced.errors import ModelError

# The default first.
_PRECISIONS = {"cpu": ("int8", "fp32"), "cuda": ("fp16", "fp32"), "mps": ("fp32", "fp16")}


def choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        # MPS is not chosen unasked: the CPU's int8 path is the tested one on a Mac.
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).lower().partition(":")
    if kind not in _PRECISIONS or (index and not index.isdecimal()):
        raise ModelError(f"unknown device {name!r}: choose cpu, cuda, cuda:N or mps")
    count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}[kind]
    if int(index or 0) >= count:
        raise ModelError(
            f"device {name!r} is not available: PyTorch {torch.__version__} sees {count} of that kind"
        )
    return torch.device(kind, int(index)) if index and kind == "cuda" else torch.device(kind)


def choose_precision(name: str | None, device: torch.device) -> str:
    offered = _PRECISIONS[device.type]
    if name is not None and name not in offered:
        raise ModelError(f"precision {name!r} is not offered on {device.type}: choose {' or '.join(offered)}")
    return name or offered[0]
