"""When each token was spoken, from where the decoder's alignment heads looked."""

import numpy as np
from numpy.typing import NDArray

SINK_FRAMES = 3  # the alignment heads rest on a window's first frames, whatever is in them
_BULK = np.array([0.1, 0.9])


def frames_before(frame: int) -> range:
    """What a decoder skips to read from `frame` on. It cannot do without the sinks."""
    return range(SINK_FRAMES, max(frame, SINK_FRAMES))


def monotonic_starts(scores: NDArray[np.floating]) -> NDArray[np.int64]:
    """Give each row of `scores` [rows, frames] a run of frames, in order, for the highest total.

    Returns each run's first frame. Runs may be empty, and the first starts at 0.
    """
    rows, frames = scores.shape
    totals = np.pad(scores.cumsum(axis=1, dtype=np.float64), ((0, 0), (1, 0)))
    gains = np.zeros((rows, frames + 1))  # gains[row, t]: what starting `row` at t is worth
    best = totals[0]
    for row in range(1, rows):
        gains[row] = best - totals[row]
        best = totals[row] + np.maximum.accumulate(gains[row])
    starts = np.zeros(rows, np.int64)
    stop = frames
    for row in range(rows - 1, 0, -1):
        starts[row] = stop = int(gains[row, : stop + 1].argmax())
    return starts


def token_spans(alignment: NDArray[np.floating]) -> NDArray[np.int64]:
    """[tokens, 2]: each token's first and last frame, in order, from its attention [tokens, frames].

    A token's run takes in any pause beside it, so its span is where the bulk of its attention lies.
    """
    starts = monotonic_starts(alignment)
    last_frame = alignment.shape[1] - 1
    spans = np.empty((len(starts), 2), np.int64)
    for row, (start, stop) in enumerate(zip(starts, [*starts[1:], last_frame + 1], strict=True)):
        mass = (alignment[row, start:stop] ** 2).cumsum()
        spans[row] = start + (mass.searchsorted(mass[-1] * _BULK) if len(mass) else 0)
    return spans.clip(max=last_frame)
