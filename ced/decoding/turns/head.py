"""How likely a pause is to end the turn, and how long to wait before saying that it has."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ced.decoding.perceptron import Weights, probability, read_weights
from ced.support.resources import models_dir

TURN_HEAD, TURN_HEAD_VERSION = models_dir() / "turn-head.json", 1
_CERTAIN = 0.8  # from here up there is no wait
_DOUBTFUL = 0.5  # and from here down the longest


class TurnPolicy(Protocol):
    def ending(self, features: NDArray[np.float32]) -> float:
        """The probability that the speaker has finished."""


class TurnHead:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    @classmethod
    def shipped(cls) -> "TurnHead":
        return cls(read_weights(TURN_HEAD))

    def ending(self, features: NDArray[np.float32]) -> float:
        return probability(self._weights, features)


def wait_share(ending: float) -> float:
    """Of the longest wait."""
    return min(max((_CERTAIN - ending) / (_CERTAIN - _DOUBTFUL), 0.0), 1.0)
