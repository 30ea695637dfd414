"""Float samples that are not scaled to -1 to 1, as when integers are stored as floats."""

from collections.abc import Iterable, Iterator

import numpy as np

from ced.audio.units import Samples

MAX_LEVEL = 256.0  # 48 dB over full scale: words are still right at 200, garbled at 300 and gone at 1000
SCALE_SECONDS = 30

_INTEGER_SCALES = (2**15, 2**23, 2**31)
_OVERSHOOT = 2  # resampled integers pass their own full scale
_STRAY_SAMPLES = 16


def why_too_loud(peak: float) -> str:
    return (
        f"float samples that reach {peak:.6g}, far outside -1 to 1: "
        "if they are scaled like integers, divide them by that full scale (32768 for int16)"
    )


def rescaled(blocks: Iterable[Samples], sample_rate: int) -> Iterator[Samples]:
    """Divide by the integer's full scale that the first `SCALE_SECONDS` show, if they show one."""
    blocks, held, count = iter(blocks), [], 0
    try:
        while count < SCALE_SECONDS * sample_rate and (block := next(blocks, None)) is not None:
            held.append(block)
            count += len(block)
    finally:  # a source that breaks off still gives what it had
        scale = _full_scale(held)
        yield from (block / scale for block in held)
    yield from (block / scale for block in blocks)


def _full_scale(blocks: list[Samples]) -> np.float32:
    levels = np.abs(np.concatenate([np.zeros(0, np.float32), *map(np.ravel, blocks)]))
    loud = levels[np.isfinite(levels) & (levels > MAX_LEVEL)]
    fitting = [scale for scale in _INTEGER_SCALES if loud.max(initial=0) <= _OVERSHOOT * scale]
    return np.float32(fitting[0] if fitting and len(loud) > _STRAY_SAMPLES else 1)
