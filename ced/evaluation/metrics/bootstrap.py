"""95% percentile intervals from resampling whole clips, since the errors within a clip go together."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

DRAWS = 2000
SEED = 0

Interval = list[float] | None  # None where it is not defined
Counts = NDArray[np.int64]  # how often each clip was drawn


def ratio_interval(numerators: Sequence[float], denominators: Sequence[float]) -> Interval:
    """For sum(numerators) / sum(denominators), with one entry of each for a clip, so they stay paired."""
    top, bottom = np.asarray(numerators, dtype=float), np.asarray(denominators, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return _interval(len(top), lambda counts: (counts @ top) / (counts @ bottom))


def median_interval(values_by_clip: Sequence[Sequence[float]]) -> Interval:
    groups = [values for values in values_by_clip if values]
    values = np.array([value for group in groups for value in group])
    owners = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    return _interval(len(groups), lambda counts: float(np.median(values.repeat(counts[owners]))))


def _interval(clips: int, statistic: Callable[[Counts], float]) -> Interval:
    if clips < 2:
        return None
    random = np.random.default_rng(SEED)
    draws = np.array(
        [statistic(np.bincount(random.integers(clips, size=clips), minlength=clips)) for _ in range(DRAWS)]
    )
    draws = draws[~np.isnan(draws)]  # 0 / 0 says nothing, whereas x / 0 is a draw beyond every other
    if not len(draws):
        return None
    bounds = np.percentile(draws, [2.5, 97.5], method="nearest")
    return bounds.tolist() if np.isfinite(bounds).all() else None
