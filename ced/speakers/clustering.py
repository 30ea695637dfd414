"""Clusters the pieces of a recording by speaker. Time and memory grow in proportion to their number.

Agglomerative clustering proposes voices. Rounds of three steps then improve them: the voices' means are
estimated, weak voices are removed, and the Viterbi algorithm gives each piece a voice, at a cost for each
change of speaker.
"""

import math

import numpy as np

from ced.speakers.separation import (
    DOUBT,
    LEAST_SECONDS,
    SAME,
    SEED_SECONDS,
    Floats,
    Labels,
    merged,
    noise_about,
    noise_of,
    separations,
    squared_distances,
    voices_of,
)

_BLOCK_PIECES, _MAX_CANDIDATES = 256, 128  # these bound the size of one agglomerative clustering
_MAX_ROUNDS = 8
_UNLIKELY_CHANGE_COST = 3.0  # neighbours with a higher cost of change are taken to have one speaker
# These are distances in the unit of `separation.separations`.
_FIRST_SAME = 0.4  # the first guess errs towards too many voices, since they are merged but never split
_BLEND = 0.45  # a voice this near to a mixture of others is not a person
_ALONE = 0.3  # the assumed distance of a piece from a voice that has no other piece
_STRAY = 1.0  # a piece this far from its voice, as with laughter or overlap, gets little weight
# These are natural logarithms of likelihoods.
_SHARPNESS = 6.0  # what a piece loses for each second and each unit of separation
_LEAST_GAIN = 2.0  # what a voice must add to be kept, times the logarithm of the number of pieces


def cluster(points: Floats, seconds: Floats, change_costs: Floats, most: int) -> Labels:
    """Returns a label for each piece, with at most `most` different labels.

    `change_costs` has the cost of a new speaker at each piece. A piece of 0 seconds gets a neighbour's label.
    """
    if not seconds.any():
        return np.zeros(len(seconds), np.intp)
    noise = _noise_in_phrases(points, seconds, change_costs)
    means, totals = _candidates(points, seconds, noise)
    apart = squared_distances(points, means) / noise - 1 / totals
    labels, weights = _best_path(_SHARPNESS * seconds[:, None] * apart, change_costs), seconds
    for _ in range(_MAX_ROUNDS):
        before = labels
        labels, means, totals = voices_of(points, weights, labels)
        noise = noise_about(points, weights, labels, means)
        labels, means, totals = voices_of(points, weights, merged(means, totals, noise, SAME)[labels])
        apart = _apart(points, weights, labels, means, totals, noise)[:, _unblended(means, totals, noise)]
        labels = _without_weak_voices(_SHARPNESS * seconds[:, None] * apart, change_costs, most)
        if np.array_equal(labels, before):
            break
        own = apart[np.arange(len(labels)), labels] - 1 / seconds.clip(LEAST_SECONDS)
        weights = np.where(own > _STRAY, seconds / 10, seconds)
    return labels


def _noise_in_phrases(points: Floats, seconds: Floats, change_costs: Floats) -> float:
    """A first estimate of the noise, from neighbouring pieces that most likely have one speaker."""
    at = np.flatnonzero((change_costs[1:] > _UNLIKELY_CHANGE_COST) & (seconds[1:] > 0) & (seconds[:-1] > 0))
    distances = np.square(points[at] - points[at + 1]).sum(axis=1)
    return noise_of(float((distances / (1 / seconds[at] + 1 / seconds[at + 1])).sum()), len(at))


def _candidates(points: Floats, seconds: Floats, noise: float) -> tuple[Floats, Floats]:
    """The first voices' means and seconds. Each block of pieces is merged with the voices found so far."""
    seeds = np.flatnonzero(seconds >= min(SEED_SECONDS, seconds.max()))
    means, totals = points[:0], seconds[:0]
    for block in np.array_split(seeds, math.ceil(len(seeds) / _BLOCK_PIECES)):
        means, totals = np.concatenate([means, points[block]]), np.concatenate([totals, seconds[block]])
        _, means, totals = voices_of(means, totals, merged(means, totals, noise, _FIRST_SAME))
        kept = np.argsort(-totals, kind="stable")[:_MAX_CANDIDATES]
        means, totals = means[kept], totals[kept]
    return means, totals


def _apart(
    points: Floats, seconds: Floats, labels: Labels, means: Floats, totals: Floats, noise: float
) -> Floats:
    """Returns separations [pieces, voices]. They include a piece's own noise, which is alike for all voices.

    A piece must not be evidence for itself, so it is compared with its own voice as that would be without it.
    """
    distances = squared_distances(points, means) / noise
    apart, own = distances - 1 / totals, (np.arange(len(labels)), labels)
    rest = np.maximum(totals[labels] - seconds, 1e-3)
    without = distances[own] * np.square(totals[labels] / rest) - 1 / rest
    apart[own] = np.where(rest > LEAST_SECONDS / 2, without, 1 / seconds.clip(LEAST_SECONDS) + _ALONE)
    return apart


def _unblended(means: Floats, totals: Floats, noise: float) -> list[int]:
    """The voices that do not lie at the mean of two or three voices with more speech.

    Overlapping speech and several people's short answers gather there, and would pass for another speaker.
    """
    kept: list[int] = []
    for voice in np.argsort(-totals, kind="stable").tolist():
        nearest = np.array(kept, np.intp)[squared_distances(means[[voice]], means[kept])[0].argsort()[:3]]
        counts = np.arange(1, len(nearest) + 1)
        blends = means[nearest].cumsum(axis=0) / counts[:, None]
        blend_seconds = np.square(counts) / (1 / totals[nearest]).cumsum()
        [apart] = separations(means[[voice]], totals[[voice]], blends, blend_seconds, noise, DOUBT)
        if (apart[1:] >= _BLEND).all():
            kept.append(voice)
    return sorted(kept)


def _without_weak_voices(costs: Floats, change_costs: Floats, most: int) -> Labels:
    """Labels the pieces, after removing each voice whose turns the others explain nearly as well."""
    labels = _best_path(costs, change_costs)
    turns = np.add.reduceat(costs, np.flatnonzero(np.diff(labels, prepend=-1)))
    kept = np.unique(labels).tolist()
    while len(kept) > 1:
        own = turns[:, kept]
        best, second = np.partition(own, 1, axis=1)[:, :2].T
        gains = np.bincount(own.argmin(axis=1), second - best, len(kept))
        if gains.min() >= _LEAST_GAIN * math.log(len(costs)) and len(kept) <= most:
            break
        del kept[int(gains.argmin())]
    return np.array(kept)[_best_path(costs[:, kept], change_costs)]


def _best_path(costs: Floats, change_costs: Floats) -> Labels:
    """The cheapest label for each piece, given `costs` [pieces, voices], by the Viterbi algorithm."""
    totals = np.zeros(costs.shape[1])
    stays, leaders = np.empty(costs.shape, bool), np.empty(len(costs), np.intp)
    for at, (own, change) in enumerate(zip(costs, change_costs.tolist(), strict=True)):
        leaders[at] = leader = totals.argmin()
        stays[at] = totals <= totals[leader] + change
        totals = np.minimum(totals, totals[leader] + change) + own
    labels, label = np.empty(len(costs), np.intp), totals.argmin()
    for at in reversed(range(len(costs))):
        labels[at] = label
        label = label if stays[at, label] else leaders[at]
    return labels
