"""How far apart two voices are, measured against how much one voice varies in the same recording.

A channel such as a telephone line adds the same offset to every embedding. That raises all cosine
similarities, but leaves distances alone. So ced uses squared distances, in units of the recording's *noise*.
The noise is the mean squared distance between a voice and an embedding of one second of its speech.
"""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Floats = NDArray[np.floating]
Labels = NDArray[np.intp]

LEAST_SECONDS = 0.2  # less speech than this says nothing about a voice
SEED_SECONDS = 0.6  # less speech cannot start a voice, since short words are alike whoever says them
_LONGEST_EMBEDDING_SECONDS = 3  # a point with more speech than this is the mean of many embeddings
USUAL_NOISE, _USUAL_WEIGHT = 0.9, 5  # the prior for the noise, and how many embeddings it counts as
SAME = 0.5  # one person's ways of speaking can be this far apart
DOUBT = 0.2  # the `doubt` of `separations`, when voices are merged


def point(vector: Vector, seconds: float) -> Vector:
    """Scales a unit embedding so that the part of it which is due to the voice has a fixed length.

    An embedding of little speech is mostly noise, so normalising it has shrunk that part the most.
    """
    return vector * np.float32(np.sqrt(1 + 0.8 / seconds))


def noise_of(scatter: float, count: float) -> float:
    """Estimates the noise. `scatter` is a sum of `count` squared distances, each times its seconds."""
    return (scatter + USUAL_NOISE * _USUAL_WEIGHT) / (count + _USUAL_WEIGHT)


def noise_about(points: Floats, seconds: Floats, labels: Labels, means: Floats) -> float:
    """Estimates the noise from how far the points lie from their voices' means.

    The mean of a speaker's older speech counts as only one second. Otherwise the gap between two such means
    in one voice would swell the noise, which would merge more voices, until everyone was one speaker.
    """
    offsets = points - means[labels]
    weights = np.where(seconds > _LONGEST_EMBEDDING_SECONDS, 1, seconds)
    scatter = weights @ np.einsum("ij,ij->i", offsets, offsets)
    return noise_of(float(scatter), int(np.count_nonzero(seconds)) - len(means))


def squared_distances(points: Floats, others: Floats) -> Floats:
    """Returns an array [points, others]."""
    return np.square(points).sum(axis=1)[:, None] + np.square(others).sum(axis=1) - 2 * points @ others.T


def separations(
    means: Floats, seconds: Floats, others: Floats, other_seconds: Floats, noise: float, doubt: float = 0
) -> Floats:
    """Returns an array [means, others], which is about 0 for the same voice and 1.4 for different ones.

    Each is a squared distance in units of the noise, less the distance that noise alone would give. `doubt`
    takes off that share of the latter again, so that voices with little speech must be further apart.
    """
    chance = 1 / seconds[:, None] + 1 / other_seconds
    return squared_distances(means, others) / noise - (1 + doubt) * chance


def merged(means: Floats, seconds: Floats, noise: float, same: float) -> Labels:
    """Agglomerative clustering: merges the nearest two until all are `same` apart, and returns labels."""
    means, seconds, groups = means.copy(), seconds.copy(), np.arange(len(means))
    apart = separations(means, seconds, means, seconds, noise, DOUBT)
    np.fill_diagonal(apart, np.inf)
    is_gone = np.zeros(len(means), bool)
    while True:
        kept, gone = divmod(int(apart.argmin()), len(apart))
        if not apart[kept, gone] < same:
            return groups
        means[kept] += (means[gone] - means[kept]) * seconds[gone] / (seconds[kept] + seconds[gone])
        seconds[kept] += seconds[gone]
        groups[groups == gone], is_gone[gone] = kept, True
        [row] = separations(means[[kept]], seconds[[kept]], means, seconds, noise, DOUBT)
        row[is_gone] = row[kept] = np.inf
        apart[kept] = apart[:, kept] = row
        apart[gone] = apart[:, gone] = np.inf


def voices_of(points: Floats, seconds: Floats, labels: Labels) -> tuple[Labels, Floats, Floats]:
    """Returns the labels renumbered from 0, and each voice's mean and total seconds."""
    kinds = np.unique(labels[seconds > 0])
    labels = kinds.searchsorted(labels).clip(max=len(kinds) - 1)
    totals = np.bincount(labels, seconds).astype(points.dtype)
    sums = np.stack([seconds[labels == kind] @ points[labels == kind] for kind in range(len(kinds))])
    return labels, sums / totals[:, None], totals
