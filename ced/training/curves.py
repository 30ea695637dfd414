"""The picture of a run's losses."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_PANELS = {
    "states": "Encoder states (mean squared error)",
    "hidden": "Decoder states (root mean squared error)",
    "text": "Tokens (KL divergence)",
    "edge": "Tokens at a chunk's edge (KL divergence)",
}


def draw_curves(history: list[dict[str, Any]]) -> bytes:
    figure = Figure(figsize=(16, 3.6), layout="constrained")
    for axes, (loss, title) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        for split in dict.fromkeys(row["split"] for row in history):
            rows = [row for row in history if row["split"] == split]
            # A run that an earlier release began lacks some losses.
            points = np.array([(row["audio_seconds"] / 3600, row.get(loss, np.nan)) for row in rows])
            if split == "train":
                points = np.array([part.mean(0) for part in np.array_split(points, min(len(points), 50))])
            axes.plot(*points.T, marker="" if split == "train" else "o", markersize=3, label=split)
        axes.set(title=title, xlabel="Hours of audio", ylim=(0, None))
        axes.grid(alpha=0.3)
        if history:
            axes.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
