"""Cutting a segment in the middle of speech: when it must be, and where the next one starts."""

from collections.abc import Sequence
from dataclasses import replace

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.commit.candidates import Candidate
from ced.decoding.commit.rule import PAUSE_FRAMES
from ced.decoding.records import CommittedPiece
from ced.decoding.stops import MAX_TOKENS_PER_SECOND
from ced.text.scripts import continues_word

# How far behind the edge the next segment may start.
NEAREST_FRAMES, FURTHEST_FRAMES = 60, 220
_LEAD_IN_FRAMES = 2
_LONGEST_STEP_FRAMES = 150  # a chunk and its look-ahead at their largest, and a segment's lead-out
_MIN_CUT_FRAMES = 250  # beyond the furthest start, so that each cut gains ground


def safe_frames(free_positions: int, read_frames: int = 0) -> int:
    """How long a segment can grow before the densest speech could fill the decoder's positions."""
    full_at = read_frames + free_positions * FRAMES_PER_SECOND // MAX_TOKENS_PER_SECOND
    return max(full_at - _LONGEST_STEP_FRAMES, _MIN_CUT_FRAMES)


def carry_over(
    committed: Sequence[CommittedPiece], pending: Sequence[Candidate], frames: int
) -> tuple[int, list[CommittedPiece]]:
    """Where the next segment starts after a cut at `frames`, and the committed text that it hears again.

    Starting a few words back, with those words given, keeps an inexact boundary from losing or
    doubling a word. Of the boundaries in reach, the widest gap is the safest.
    """
    nearest, furthest = frames - NEAREST_FRAMES, frames - FURTHEST_FRAMES
    words = [index for index, piece in enumerate(committed) if piece.is_word]
    gaps: dict[int, int] = {}
    for before, index in zip([None, *words], words, strict=False):
        start = committed[index].first_frame
        is_inside_word = index and continues_word(committed[index - 1].text, committed[index].text)
        if not is_inside_word and start >= furthest and (start <= nearest or not gaps):
            gaps[index] = max(start - (0 if before is None else committed[before].last_frame), 0)
    if not gaps:
        if committed:
            return max(furthest, committed[-1].last_frame + 1), []
        return min(max(furthest, pending[0].first_frame - PAUSE_FRAMES if pending else nearest), nearest), []
    first = max(gaps, key=gaps.__getitem__)
    restart = max(committed[first].first_frame - min(gaps[first] // 2 + _LEAD_IN_FRAMES, PAUSE_FRAMES), 1)
    return restart, [
        replace(piece, first_frame=piece.first_frame - restart, last_frame=piece.last_frame - restart)
        for piece in committed[first:]
    ]
