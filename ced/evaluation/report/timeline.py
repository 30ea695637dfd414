"""A drawing of one clip: when each word was spoken, first shown and committed."""

import math
from collections.abc import Sequence
from html import escape

from ced.evaluation.metrics.scoring import WordTiming

MAX_WORDS = 30
WIDTH, LEFT, RIGHT, TOP, ROW = 900, 120, 70, 8, 19


def timeline_svg(timings: Sequence[WordTiming], end_seconds: float) -> str:
    """One row for each word. Styles come from the report."""
    timings = timings[:MAX_WORDS]
    end_seconds = max(end_seconds, 1)
    bottom = TOP + ROW * len(timings)

    def x(seconds: float) -> str:
        return f"{LEFT + (WIDTH - LEFT - RIGHT) * seconds / end_seconds:.1f}"

    shapes = []
    for second in range(0, math.floor(end_seconds) + 1, math.ceil(end_seconds / 14)):
        shapes.append(f'<path class="grid" d="M{x(second)} {TOP}V{bottom}"/>')
        shapes.append(f'<text class="tick" x="{x(second)}" y="{bottom + 16}">{second} s</text>')
    for row, timing in enumerate(timings):
        word, y = timing.spoken, TOP + ROW * row + ROW // 2
        missed = "" if timing.committed else " missed"
        shapes.append(f'<text class="word{missed}" x="{LEFT - 10}" y="{y + 4}">{escape(word.text)}</text>')
        shapes.append(f'<path class="spoken{missed}" d="M{x(word.start)} {y}H{x(word.end)}"/>')
        if timing.committed and timing.shown:
            at = timing.committed.audio
            shapes += [
                f'<path class="wait" d="M{x(word.end)} {y}H{x(at)}"/>',
                f'<circle class="shown" cx="{x(timing.shown.audio)}" cy="{y}" r="3.5"/>',
                f'<circle class="committed" cx="{x(at)}" cy="{y}" r="4"/>',
                f'<text class="delay" x="{x(max(at, word.end))}" dx="9" y="{y + 4}">'
                f"{1000 * (at - word.end):.0f} ms</text>",
            ]
    label = "When each word was spoken, first shown and committed"
    frame = f'class="timeline" viewBox="0 0 {WIDTH} {bottom + 24}" role="img" aria-label="{label}"'
    return f"<svg {frame}>{''.join(shapes)}</svg>"


def timeline_end(timings: Sequence[WordTiming]) -> float:
    shown = timings[:MAX_WORDS]
    return max(max(timing.spoken.end, timing.committed.audio if timing.committed else 0) for timing in shown)
