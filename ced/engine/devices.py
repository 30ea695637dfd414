"""Choosing a device, and the number format that suits it."""

from dataclasses import dataclass

from ced.errors import ModelError, SettingsError, first_line
from ced.support.environment import require_torch

# The first precision of each device is its default.
_PRECISIONS = {"cpu": ("int8", "fp32"), "cuda": ("fp16", "fp32"), "mps": ("fp32", "fp16")}


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    threads: int | None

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
        if precision == "fp32":
            require_torch("the precision fp32")
        return cls(chosen, precision or offered[0], threads)


def choose_device(name: str | None) -> str:
    """Checks that the device works, and returns its name in standard form. The default is the CPU."""
    kind, _, index = str(name or "cpu").lower().partition(":")
    if kind not in _PRECISIONS or (index and not index.isdecimal()):
        raise ModelError(f"unknown device {name!r}: choose cpu, cuda, cuda:N or mps")
    device = f"cuda:{int(index)}" if index and kind == "cuda" else kind
    if kind != "cpu":
        _try_gpu(device)
    return device


def _try_gpu(device: str) -> None:
    """Runs one operation, because PyTorch also lists a GPU whose driver or card is too old to use."""
    require_torch(f"the device {device!r}")
    import torch

    try:
        values = torch.ones(8, 8, device=device)
        (values @ values).sum().item()
    except (RuntimeError, AssertionError) as error:  # a PyTorch without CUDA raises AssertionError
        raise ModelError(
            f"device {device!r} is not available to PyTorch {torch.__version__}: {first_line(error)}"
        ) from error
