"""When to commit a word."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ced.decoding.commit.features import evidence
from ced.decoding.records import Candidate, Heard

_USUAL_RISK = 0.03
_OVERDUE_FRAMES = 100  # waiting longer than this helps no word


class CommitPolicy(Protocol):
    def settle(self, words: Sequence[Candidate], heard: Heard, risk: float, final: bool) -> list[float]:
        """The confidence of each leading word to commit now: of all of them if the step is `final`."""


class MarginRule:
    """Without a trained head: the less sure the decoder, the further behind the edge a word must lie."""

    def settle(self, words: Sequence[Candidate], heard: Heard, risk: float, final: bool) -> list[float]:
        caution = (_USUAL_RISK / risk) ** 0.3
        count = 0
        while count < len(words) and (final or self._is_safe(words[count], heard, caution)):
            count += 1
        return [word.probability for word in words[:count]]

    @staticmethod
    def _is_safe(word: Candidate, heard: Heard, caution: float) -> bool:
        sureness = min(guess.probability for guess in word.guesses) * (1 - word.follower.continuing)
        margin = 18 if sureness > 0.8 else 30 if sureness > 0.5 else 45
        return heard.frames >= 32 and heard.frames - word.last_frame > margin * caution


class CommitHead:
    """A small network that predicts whether a word will stand once more audio has come."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = {name: tensor.numpy() for name, tensor in weights.items()}

    def survival(self, features: NDArray[np.float32]) -> float:
        weights = self._weights
        hidden = np.tanh(np.einsum("hf,f", weights["hidden.weight"], features) + weights["hidden.bias"])
        return float(1 / (1 + np.exp(-(weights["out.weight"][0] * hidden).sum() - weights["out.bias"][0])))

    def settle(self, words: Sequence[Candidate], heard: Heard, risk: float, final: bool) -> list[float]:
        confidences = []
        for word in words:
            survival = 1.0 if final else self.survival(evidence(word, heard))
            # Holding a word back holds back all that follow it, so each of them raises the risk worth taking.
            if (
                1 - survival > risk * (1 + word.words_after)
                and heard.frames - word.last_frame < _OVERDUE_FRAMES
            ):
                break
            confidences.append(survival * word.probability)
        return confidences
