"""Draws the three attention masks, streaming and offline, from the code that training uses."""

import argparse
from pathlib import Path

import matplotlib
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ced.whisper import masks
from ced.whisper.silence import Memory

FRAMES, CHUNK, LOOK_AHEAD = 20, 4, 2
TOKENS_PER_CHUNK = 2

HIDDEN, SEEN, AHEAD, SILENCE = range(4)
LEGEND = {
    SEEN: ("#2563a8", "Seen, computed once"),
    AHEAD: ("#f0a030", "Look-ahead, computed again next step"),
    SILENCE: ("#d5e8cf", "Silence memory, a constant"),
    HIDDEN: ("#f1f1f1", "Hidden"),
}


def encoder_mask() -> np.ndarray:
    """[frames, frames]: for each committed frame, the kind of key that it sees at each position."""
    steps = [(end, min(end + LOOK_AHEAD, FRAMES)) for end in range(CHUNK, FRAMES + 1, CHUNK)]
    frames, _, commits, _ = rows = masks.chunk_rows(steps)
    sees = masks.encoder_mask(torch.from_numpy(rows), Memory(torch.zeros(1, 2, 1, FRAMES, 1))).numpy()
    positions = np.concatenate([np.arange(FRAMES), frames])
    kinds = np.concatenate([np.full(FRAMES, SILENCE), np.where(frames < commits, SEEN, AHEAD)])
    mask = np.full((FRAMES, FRAMES), HIDDEN)
    for row, allowed in zip(mask, sees[frames < commits], strict=True):
        row[positions[allowed]] = kinds[allowed]
    return mask


def cross_mask(encoder: np.ndarray) -> np.ndarray:
    """[tokens, frames]: a token sees what its step has committed, and never the look-ahead."""
    steps = encoder[::CHUNK]
    return np.where(steps == SEEN, SEEN, SILENCE).repeat(TOKENS_PER_CHUNK, axis=0)


def draw_panel(axes: Axes, mask: np.ndarray, rows: str, columns: str) -> None:
    height, width = mask.shape
    for row, kinds in enumerate(mask):
        starts = np.flatnonzero(np.diff(kinds, prepend=-1))  # a shape for each run keeps the file small
        runs = list(zip(starts, np.diff(starts, append=width), strict=True))
        axes.broken_barh(runs, (row, 1), facecolors=[LEGEND[kind][0] for kind in kinds[starts]])
    axes.hlines(range(height), 0, width, colors="white", linewidth=0.6)
    axes.vlines(range(width), 0, height, colors="white", linewidth=0.6)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_box_aspect(1)
    for axis, name, size in ((axes.xaxis, columns, width), (axes.yaxis, rows, height)):
        ticks = np.arange(0, size, CHUNK if name == "frame" else TOKENS_PER_CHUNK)
        axis.set_ticks(ticks + 0.5, [str(tick) for tick in ticks])
    axes.set(xlabel=f"attends to {columns}", ylabel=rows)
    axes.tick_params(length=0, labelsize=8, colors="#555555")
    axes.spines[:].set_visible(False)


def draw(path: Path) -> None:
    encoder = encoder_mask()
    cross = cross_mask(encoder)
    text = np.where(np.tri(len(cross), dtype=bool), SEEN, HIDDEN)
    panels = [
        ("Encoder", "frame", "frame", encoder, np.full_like(encoder, SEEN)),
        ("Decoder self-attention", "token", "token", text, text),
        ("Cross-attention", "token", "frame", cross, np.full_like(cross, SEEN)),
    ]
    figure = Figure(figsize=(10, 7), layout="constrained")
    streaming = f"Streaming\nchunk {CHUNK}, look-ahead {LOOK_AHEAD}"
    grid = figure.subplots(2, len(panels))
    for column, (title, rows, columns, *drawn) in zip(grid.T, panels, strict=True):
        column[0].set_title(title, weight="bold")
        for axes, mask in zip(column, drawn, strict=True):
            draw_panel(axes, mask, rows, columns)
    for axes, name in zip(grid[:, 0], (streaming, "Offline\nthe whole window"), strict=True):
        style = {"rotation": 90, "ha": "right", "va": "center", "ma": "center", "weight": "bold"}
        axes.text(-0.2, 0.5, name, transform=axes.transAxes, size=11, **style)
    handles = [Patch(color=colour, label=label) for colour, label in LEGEND.values()]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    with matplotlib.rc_context({"svg.hashsalt": "masks"}):  # the same bytes on every run
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[1] / "docs" / "images" / "attention-masks.svg"
    parser.add_argument("out", type=Path, nargs="?", default=default, help="default: the picture in the docs")
    draw(parser.parse_args().out)


if __name__ == "__main__":
    main()
