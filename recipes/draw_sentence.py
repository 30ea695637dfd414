"""Streams one sentence through `base`, and draws what happens for the architecture page and the README.

It also prints each step, with the commit head's risk for every word that the step proposed.
"""

import argparse
from dataclasses import dataclass, field, replace
from html import escape
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

import ced
from ced.audio.files import read_audio
from ced.audio.units import FRAMES_PER_SECOND, SAMPLE_RATE
from ced.decoding.heads import commit_features

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = "ced/samples/weather.wav"
BLOCK_SAMPLES = SAMPLE_RATE // 100
CACHED, CHUNK, AHEAD, SILENCE = "#8fb4dc", "#2563a8", "#f0a030", "#d5e8cf"
INK, FAINT = "#222222", "#8a8a8a"
LEGEND = {
    CACHED: "Committed earlier, read from the cache",
    CHUNK: "Chunk: encoded and committed now",
    AHEAD: "Look-ahead: encoded, then discarded",
    SILENCE: "Silence memory",
}


@dataclass
class Step:
    """Times are seconds. The encoder ran from `start` to `stop`, and committed up to `edge`."""

    audio_time: float
    start: float
    edge: float
    stop: float
    is_preview: bool
    earlier: str  # the text that was committed before this step
    partial: str
    committed: str = ""
    risks: list[tuple[str, float]] = field(default_factory=list)


def run(model: ced.Model, samples: np.ndarray) -> tuple[list[Step], list[ced.Word]]:
    """Records what the engine and the commit head do in a real stream.

    The audio must be one segment that starts at once, so that the window and the audio have the same times.
    """
    recogniser, requests, risks = model.recogniser, [], []
    engine, head = recogniser.engine, recogniser.policy
    encode, settle = engine.encode, head.settle

    def watched_encode(batch):
        requests.extend(batch)
        return encode(batch)

    def watched_settle(words, context, risk, final):
        risks[:] = [(word.text, 1 - head.survival(commit_features(word, context))) for word in words]
        return settle(words, context, risk, final)

    steps, words = [], []
    stream = model.stream(language="en")
    with patch.object(engine, "encode", watched_encode), patch.object(head, "settle", watched_settle):
        for end in range(BLOCK_SAMPLES, len(samples), BLOCK_SAMPLES):
            events = stream.feed(samples[end - BLOCK_SAMPLES : end])
            if not requests:
                continue
            request, last = requests.pop(), steps[-1] if steps else None
            times = [frame / FRAMES_PER_SECOND for frame in (request.start, request.commit, request.stop)]
            is_preview = request.start == 0 and request.commit == request.stop
            earlier, partial = (last.earlier + last.committed, last.partial) if last else ("", "")
            step = Step(end / SAMPLE_RATE, *times, is_preview, earlier, partial, risks=risks.copy())
            risks.clear()
            for event in events:
                if isinstance(event, ced.Commit):
                    step = replace(step, committed=step.committed + event.text, partial="")
                    words += event.words
                elif isinstance(event, ced.Partial):
                    step = replace(step, partial=event.text)
            steps.append(step)
    return steps, words


def write(axes: Axes, place: tuple[float, float], texts: tuple[str, str, str], **font) -> None:
    """Writes the earlier, the newly committed and the partial text in one line, beside the axes."""
    styles = {"color": INK}, {"color": CHUNK, "weight": "bold"}, {"color": FAINT, "style": "italic"}
    anchor = ("axes fraction", "data")
    for text, style in zip(texts, styles, strict=True):
        if text:
            anchor = axes.annotate(text, place, xycoords=anchor, va="center", size=9, **font, **style)
            place = (1, 0.5)


def draw_speech(axes: Axes, samples: np.ndarray, words: list[ced.Word]) -> None:
    peaks = np.abs(samples[: len(samples) // BLOCK_SAMPLES * BLOCK_SAMPLES]).reshape(-1, BLOCK_SAMPLES).max(1)
    peaks /= peaks.max()
    axes.fill_between(np.arange(len(peaks)) * BLOCK_SAMPLES / SAMPLE_RATE, -peaks, peaks, color=FAINT, lw=0)
    for index, word in enumerate(words):
        height = 1.25 + 0.85 * (index % 2)
        axes.plot([word.start + 0.01, word.end - 0.01], [height, height], color=FAINT, lw=1)
        axes.text((word.start + word.end) / 2, height + 0.08, word.text, ha="center", va="bottom", size=9)
    axes.set_ylim(-1.1, 3)
    axes.axis("off")


def draw_steps(axes: Axes, steps: list[Step], seconds: float) -> None:
    for row, step in enumerate(steps):
        bounds = [0, step.start, 0 if step.is_preview else step.edge, step.stop, seconds]
        spans = [(start, stop - start) for start, stop in pairwise(bounds)]
        axes.broken_barh(spans, (row - 0.33, 0.66), facecolors=list(LEGEND))
        axes.plot(step.audio_time, row, marker="|", markersize=17, markeredgewidth=1.6, color=INK)
        write(axes, (1.02, row), (step.earlier, step.committed, step.partial), family="monospace")
    names = iter(range(1, len(steps) + 1))
    axes.set_yticks(
        range(len(steps)), ["Preview" if step.is_preview else f"Step {next(names)}" for step in steps]
    )
    axes.set(xlim=(0, seconds), ylim=(len(steps) - 0.5, -0.6), xlabel="Time in the audio (s)")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def draw_timeline(path: Path, samples: np.ndarray, steps: list[Step], words: list[ced.Word]) -> None:
    seconds = steps[-1].audio_time + 0.1
    figure = Figure(figsize=(10.5, 2.3 + 0.36 * len(steps)))
    layout = {"left": 0.07, "right": 0.59, "top": 0.99, "bottom": 0.22, "hspace": 0.03}
    speech, rows = figure.subplots(2, sharex=True, height_ratios=[3, len(steps)], gridspec_kw=layout)
    draw_speech(speech, samples, words)
    draw_steps(rows, steps, seconds)
    write(speech, (1.02, 0), ("Committed earlier, ", "committed now, ", "partial"))
    handles = [Patch(color=colour, label=label) for colour, label in LEGEND.items()]
    handles += rows.plot(
        [], [], "|", markersize=11, markeredgewidth=1.6, color=INK, label="Audio heard so far"
    )
    figure.legend(
        handles=handles, loc="lower left", bbox_to_anchor=(0.06, 0), ncols=3, frameon=False, fontsize=9
    )
    with matplotlib.rc_context({"svg.hashsalt": "sentence"}):  # the same bytes on every run
        figure.savefig(path, metadata={"Date": None})


def write_animation(path: Path, steps: list[Step]) -> None:
    """Shows each step's text from its `audio_time` on. A viewer without animation shows the last step."""
    seconds = steps[-1].audio_time + 2
    lines = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="760" height="84" font-family="monospace"',
        'font-size="17" fill="#f4f4f4"><rect width="760" height="84" rx="8" fill="#1d2126"/>',
        f'<text x="20" y="32" fill="{CACHED}">$ ced transcribe --realtime --language en {SAMPLE}</text>',
    ]
    for step, end in zip(steps, [*(step.audio_time for step in steps[1:]), seconds], strict=True):
        times = f"0;{step.audio_time / seconds:.3f};{end / seconds:.3f}"
        lines.append(
            f'<text x="20" y="62" opacity="{int(step is steps[-1])}">{escape(step.earlier + step.committed)}'
            f'<tspan fill="{FAINT}">{escape(step.partial)}</tspan>'
            f'<animate attributeName="opacity" values="0;1;0" keyTimes="{times}" calcMode="discrete" '
            f'dur="{seconds:.2f}s" repeatCount="indefinite"/></text>'
        )
    path.write_text("\n".join([*lines, "</svg>\n"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, nargs="?", default=ROOT / "docs" / "images", help="a folder")
    folder = parser.parse_args().out
    samples = np.pad(read_audio(ROOT / SAMPLE), (0, SAMPLE_RATE))  # the silence closes the segment
    steps, words = run(ced.load("base"), samples)
    for step in steps:
        risks = ", ".join(f"{text} {risk:.1%}" for text, risk in step.risks)
        print(
            f"{step.audio_time:.2f} s, edge {step.edge:.2f} s: {step.committed!r} {step.partial!r}  {risks}"
        )
    print(*(f"{word.text} ends at {word.end:.2f} s" for word in words), sep="\n")
    draw_timeline(folder / "sentence.svg", samples, steps, words)
    write_animation(folder / "live.svg", steps)


if __name__ == "__main__":
    main()
