"""A cheap estimate of every token's logit, so that an engine need compute only the likely ones exactly.

The output layer `W` is over half of the decoder's weights. But decoder states vary mostly in a few
directions, so a low-rank product comes close to it:

    W @ state ≈ W @ mean + (W @ basis) @ project @ (state - mean)

The tokens with the highest estimates form the *shortlist*. The others are the *tail*.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save

from ced.support.environment import models_dir
from ced.whisper.silence import softmax
from ced.whisper.weights import Floats, Weights, fits

FORMAT = "ced-shortlist"
FORMAT_VERSION = 1
RANK = 192
LENGTH = 1024  # the least number of text tokens on a shortlist
_TAIL_ROWS = 1000  # `tail_gain` is measured on about this many states
# This share of the mean variance is added in every direction, since the sample of states may lack some.
_RIDGE = 1e-4


@dataclass(frozen=True)
class Shortlist:
    mean: Floats  # [width]
    project: Floats  # [rank, width]
    basis: Floats  # [width, rank]
    first_special: int  # the special tokens start here, and are always on the shortlist
    tail_gain: float = 1.0  # the tail's true probability divided by its estimated probability

    @classmethod
    def fit(cls, stock: Weights, states: Floats, first_special: int, rank: int = RANK) -> "Shortlist":
        """Fits the estimate of this rank that has the least squared error on `states`.

        It whitens the states, and then keeps the directions in which the logits vary most.
        """
        output = stock.arrays["decoder.logits.weight"][:first_special].astype(np.float64)
        variances, axes = np.linalg.eigh(np.cov(states.T))
        deviations = np.sqrt(variances.clip(min=0) + _RIDGE * variances.mean())
        whitened = output @ (axes * deviations)
        energies, directions = np.linalg.eigh(whitened.T @ whitened)  # the largest come last
        energies, directions = energies[::-1][:rank], directions[:, ::-1][:, :rank]
        # The directions differ greatly in scale, and the engine rounds both the projected state and `W @
        # basis` to 8 bits. So each of those two factors takes half of the difference.
        balance = (energies / energies[0]) ** 0.25
        project = ((axes / deviations) @ directions * balance).T
        basis = (axes * deviations) @ directions / balance
        fitted = cls(states.mean(0), project.astype(np.float32), basis.astype(np.float32), first_special)
        true, estimated, _ = fitted.tails(stock, states[:: math.ceil(len(states) / _TAIL_ROWS)])
        return replace(fitted, tail_gain=float((true.sum() + 1e-9) / (estimated.sum() + 1e-9)))

    def tails(self, stock: Weights, states: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """Returns three values for each state.

        They are the tail's true probability, its estimated probability, and whether the best token is in it.
        """
        output = stock.arrays["decoder.logits.weight"]
        text = output[: self.first_special]
        estimates = (states - self.mean) @ self.project.T @ (text @ self.basis).T + text @ self.mean
        is_unlisted = estimates < np.sort(estimates)[:, -LENGTH:][:, :1]
        exact, log_totals = softmax(states @ output.T)
        true, estimated = exact[:, : len(text)] * is_unlisted, np.exp(estimates - log_totals) * is_unlisted
        return true.sum(1), estimated.sum(1) * self.tail_gain, true.max(1) == exact.max(1)

    def to_bytes(self, stock: Weights) -> bytes:
        metadata = {
            "checkpoint_fingerprint": stock.fingerprint(),
            "checkpoint_fingerprint_bf16": stock.fingerprint(as_bfloat16=True),
            "format": FORMAT,
            "format_version": str(FORMAT_VERSION),
            "first_special": str(self.first_special),
            "tail_gain": f"{self.tail_gain:.2f}",
        }
        arrays = {
            name: getattr(self, name).astype(np.float16, order="C") for name in ("mean", "project", "basis")
        }
        return save(arrays, metadata)

    @staticmethod
    def shipped_files() -> list[Path]:
        return sorted(models_dir().glob("shortlists/*.safetensors"))

    @classmethod
    def shipped(cls, stock: Weights) -> "Shortlist | None":
        """Returns the shipped shortlist that was fitted for these weights, if there is one."""
        fingerprints = stock.fingerprints()
        for path in cls.shipped_files():
            with safe_open(path, "np") as file:
                metadata = file.metadata()
            if fits(metadata, fingerprints):
                arrays = {name: array.astype(np.float32) for name, array in load_file(path).items()}
                return cls(
                    **arrays,
                    first_special=int(metadata["first_special"]),
                    tail_gain=float(metadata["tail_gain"]),
                )
        return None
