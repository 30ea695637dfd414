"""All that a fused engine runs on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

GraphKey = tuple[str, int]  # "encoder", "decoder" or "logits", and for how many streams it has caches


@dataclass(frozen=True)
class Bundle:
    graphs: dict[GraphKey, bytes | Path]
    arrays: dict[str, np.ndarray]
    facts: dict[str, Any] = field(default_factory=dict)  # as JSON can hold them
    # Graphs for several streams have no weights of their own, so they run only once they are stored.
    outlines: dict[GraphKey, bytes] = field(default_factory=dict)
