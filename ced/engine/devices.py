"""Choosing a device, and the number format that suits it."""

import ctypes
import os
from dataclasses import dataclass

from ced.errors import ModelError, SettingsError

# The default first.
_PRECISIONS = {"cpu": ("int8", "fp32"), "cuda": ("fp16", "fp32"), "mps": ("fp32", "fp16")}


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    threads: int | None
    offline_precision: str  # the baseline is float32 unless int8 was asked for

    @classmethod
    def choose(cls, device: str | None, precision: str | None, threads: int | None) -> "Hardware":
        if threads is not None and threads < 1:
            raise SettingsError(f"threads must be at least 1, not {threads}")
        chosen = choose_device(device)
        offered = _PRECISIONS[kind := chosen.partition(":")[0]]
        if precision is not None and precision not in offered:
            raise ModelError(
                f"precision {precision!r} is not offered on {kind}: choose {' or '.join(offered)}"
            )
        return cls(chosen, precision or offered[0], threads, "int8" if precision == "int8" else "fp32")


def choose_device(name: str | None) -> str:
    """PyTorch takes seconds to import, so it is asked only where there may be a GPU."""
    if name in (None, "auto"):
        # MPS is not chosen unasked: the CPU's int8 path is the tested one on a Mac.
        return "cuda" if _has_gpu_driver() and _count("cuda") else "cpu"
    kind, _, index = str(name).lower().partition(":")
    if kind not in _PRECISIONS or (index and not index.isdecimal()):
        raise ModelError(f"unknown device {name!r}: choose cpu, cuda, cuda:N or mps")
    if int(index or 0) >= (count := _count(kind)):
        import torch

        raise ModelError(
            f"device {name!r} is not available: PyTorch {torch.__version__} sees {count} of that kind"
        )
    return f"cuda:{int(index)}" if index and kind == "cuda" else kind


def _count(kind: str) -> int:
    if kind == "cpu":
        return 1
    import torch

    return torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return os.access("/dev/kfd", os.F_OK)  # AMD's, which PyTorch also calls CUDA
    return True
