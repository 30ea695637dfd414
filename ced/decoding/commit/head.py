"""The commit policy: an adapter's own head, or else the general one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ced.decoding.commit.candidates import Candidate
from ced.decoding.commit.features import commit_features
from ced.decoding.perceptron import Weights, probability, read_weights
from ced.decoding.records import AudioContext
from ced.support.resources import models_dir

GENERAL_HEAD, GENERAL_HEAD_VERSION = models_dir() / "commit-head.json", 1
_OVERDUE_FRAMES = 100  # waiting longer than this helps no word


class CommitHead:
    """A small network that predicts whether a word will stand once more audio has come."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    @classmethod
    def general(cls) -> "CommitHead":
        return cls(read_weights(GENERAL_HEAD))

    def survival(self, features: NDArray[np.float32]) -> float:
        return probability(self._weights, features)

    def settle(
        self, words: Sequence[Candidate], heard: AudioContext, risk: float, final: bool
    ) -> list[float]:
        confidences = []
        for word in words:
            survival = 1.0 if final else self.survival(commit_features(word, heard))
            # Holding a word back holds back all that follow it, so each of them raises the risk worth taking.
            is_risky = 1 - survival > risk * (1 + word.words_after)
            if is_risky and heard.frames - word.last_frame < _OVERDUE_FRAMES:
                break
            confidences.append(survival * word.probability)
        return confidences
