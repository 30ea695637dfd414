"""The small network of the commit head and the turn head: one hidden layer, and a probability out."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = Mapping[str, NDArray[np.float32]]


def read_weights(path: Path) -> Weights:
    weights = json.loads(path.read_bytes())["weights"]
    return {name: np.array(values, np.float32) for name, values in weights.items()}


def probability(weights: Weights, features: NDArray[np.float32]) -> float:
    hidden = np.tanh(np.einsum("hf,f", weights["hidden.weight"], features) + weights["hidden.bias"])
    return float(1 / (1 + np.exp(-(weights["out.weight"][0] * hidden).sum() - weights["out.bias"][0])))


def write_weights(path: Path, version: int, weights: Mapping[str, Any]) -> None:
    rounded = {name: np.array(values.tolist()).round(5).tolist() for name, values in weights.items()}
    path.write_text(json.dumps({"version": version, "weights": rounded}) + "\n")
