"""Training windows: an example as a live stream would hold it.

A stream drops long silences, so a window is the example's segments of speech, joined end to end. It also
lists the steps, each a chunk and its look-ahead, in which a stream would encode that audio.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ced.audio.mel import CONTEXT_SAMPLES, Mel, segment_mel
from ced.audio.units import FRAME_MS, FRAME_SAMPLES, FRAMES_PER_SECOND, Samples
from ced.decoding.window import FURTHEST_FRAMES, NEAREST_FRAMES
from ced.settings import PRESETS
from ced.streaming.segmenter import (
    LEAD_IN_FRAMES,
    LEAD_OUT_FRAMES,
    ONSET_FRAMES,
    QUIET_SAMPLES,
    opening_frames,
)
from ced.training.examples import Example, ExampleSource, Voiced, pick, runs

Steps = list[tuple[int, int]]  # where each step's chunk and look-ahead end

# Each of the next four dicts maps a value to the probability of drawing it.
# All the windows of a batch have one length, so that little of the batch is padding.
_WINDOW_SECONDS = {3: 0.06, 7: 0.14, 12: 0.25, 17: 0.35, 27: 0.2}
_ENDPOINT_FRAMES = {15: 0.1, 30: 0.75, 100: 0.15}
# Sizes in frames, for the batches that do not use a preset.
_CHUNKS = {8: 0.15, 12: 0.15, 16: 0.2, 20: 0.15, 24: 0.15, 32: 0.1, 64: 0.1}
_LOOK_AHEADS = {0: 0.1, 4: 0.08, 8: 0.15, 12: 0.15, 16: 0.15, 20: 0.1, 24: 0.12, 36: 0.1, 64: 0.05}

_PRESET_SHARE = 0.65  # the share of batches that use a preset's chunk and look-ahead
_MAX_LOOK_AHEAD_CHUNKS = 1.25  # in chunks. A longer look-ahead adds many repeated rows to the masked pass
_COUNTED_SECONDS = 8  # a shorter window counts as this long, since the teacher pads every window to 30 s
_WHOLE_SHARE = 0.08  # the share of windows that are encoded in one step, as in the second pass
_ROLLOVER_SHARE = 0.25  # the share of windows that start with one long step, as after a rollover
_PROMPT_SHARE, _MAX_PROMPT_TOKENS = 0.55, 100
_HANGOVER_FRAMES = 3  # the voice detector stays on for this long after the level has fallen
_TEMPO_COLUMNS = 60  # the speaking rate changes over about this many log-mel columns


@dataclass(frozen=True)
class Window:
    mel: Mel  # [mels, 2 * frames + 1]
    voiced: Voiced
    steps: Steps
    language: str | None
    prompt_tokens: int = 0  # at most this many tokens of earlier text are the decoder's prompt

    @property
    def frames(self) -> int:
        return len(self.voiced)


def step_sizes(random: np.random.Generator) -> tuple[int, int]:
    """A chunk and its look-ahead, in frames."""
    if random.random() < _PRESET_SHARE:
        preset = pick(list(PRESETS.values()), random)
        return preset.chunk_ms // FRAME_MS, preset.look_ahead_ms // FRAME_MS
    chunk = _draw(_CHUNKS, random)
    return chunk, min(_draw(_LOOK_AHEADS, random), int(_MAX_LOOK_AHEAD_CHUNKS * chunk))


def draw_batch(
    source: ExampleSource,
    mels: int,
    seconds: float,
    random: np.random.Generator,
    sizes: tuple[int, int] | None = None,
) -> list[Window]:
    """About `seconds` of audio, and at least one window."""
    length, sizes = _draw(_WINDOW_SECONDS, random), sizes or step_sizes(random)
    batch: list[Window] = []
    counted = 0.0
    while not batch or counted + counted / len(batch) / 2 < seconds:  # while half of another window fits
        tempo = random.uniform(0.9, 1.35) if random.random() < 0.5 else None
        example = source.draw(random, 1.1 * length * (tempo or 1))
        batch.append(as_window(example, mels, length * FRAMES_PER_SECOND, sizes, tempo, random))
        counted += max(batch[-1].frames / FRAMES_PER_SECOND, _COUNTED_SECONDS)
    return batch


def as_window(
    example: Example,
    mels: int,
    most_frames: int,
    sizes: tuple[int, int],
    tempo: float | None,
    random: np.random.Generator,
) -> Window:
    """`sizes` are the chunk and the look-ahead, in frames. A `tempo` above 1 makes the speech faster."""
    voiced = np.convolve(example.voiced, np.ones(_HANGOVER_FRAMES + 1))[: len(example.voiced)] > 0
    spans = segments(voiced, _draw(_ENDPOINT_FRAMES, random))
    is_after_rollover = random.random() < _ROLLOVER_SHARE
    carried = int(random.integers(NEAREST_FRAMES, FURTHEST_FRAMES)) if is_after_rollover else 0
    parts: list[tuple[Mel, Voiced]] = []
    steps: Steps = []
    for start, stop in spans:
        first = steps[-1][1] if steps else 0
        columns = _time_warp(stop - start, tempo, random)
        if len(columns) // 2 > most_frames - first and first > 0.7 * most_frames:
            break
        columns = columns[: 2 * (most_frames - first) + 1]  # may cut mid-speech, as a flush does
        mel = _mel_of(example.samples, start, stop, mels)[:, columns]
        warped_voiced = voiced[start + columns[:-1:2] // 2]
        parts.append((mel, warped_voiced))
        steps += [(first + commit, first + end) for commit, end in live_steps(warped_voiced, *sizes, carried)]
        carried = 0
    return Window(
        _joined([mel for mel, _ in parts]),
        np.concatenate([flags for _, flags in parts]),
        steps[-1:] if random.random() < _WHOLE_SHARE else steps,
        example.language,
        int(random.integers(1, _MAX_PROMPT_TOKENS)) if random.random() < _PROMPT_SHARE else 0,
    )


def segments(voiced: Voiced, endpoint_frames: int) -> list[tuple[int, int]]:
    """The start and stop of each segment that a stream would keep.

    Pure noise is kept whole, as if the voice detector had taken it for speech.
    """
    spans: list[tuple[int, int]] = []
    speech_end = -endpoint_frames
    for onset, end in runs(voiced):
        if onset - speech_end >= endpoint_frames:
            start = max(onset - LEAD_IN_FRAMES, spans[-1][1] if spans else 0)
        else:
            start, _ = spans.pop()
        speech_end = end
        spans.append((start, min(end + LEAD_OUT_FRAMES, len(voiced))))
    return spans or [(0, len(voiced))]


def live_steps(voiced: Voiced, chunk: int, look_ahead: int, carried: int = 0) -> Steps:
    """The steps that `Segmenter` plans for one segment. A rollover adds `carried` frames to the first."""
    quiet, end = QUIET_SAMPLES // FRAME_SAMPLES, len(voiced)
    pauses = [start + quiet for start, stop in runs(~voiced) if start and stop - start > quiet]
    steps: Steps = []
    commit = (carried or opening_frames(int(voiced.argmax()), chunk)) + chunk
    while pauses or commit + look_ahead < end:
        if pauses and pauses[0] < commit + look_ahead:  # at a pause, the audio is committed early
            pause = pauses.pop(0)
            if pause <= carried or (steps and pause - ONSET_FRAMES <= steps[-1][0]):
                continue
            steps.append((pause - ONSET_FRAMES, pause))
        else:
            steps.append((commit, commit + look_ahead))
        commit = steps[-1][0] + chunk
    return [*steps, (end, end)]


def _time_warp(frames: int, tempo: float | None, random: np.random.Generator) -> np.ndarray:
    """The indices of the log-mel columns that play the frames at about `tempo`.

    The rate also varies along the segment, because conversation is faster and less even than read speech.
    """
    if tempo is None:
        return np.arange(2 * frames + 1)
    knots = np.arange(0, 4 * frames + _TEMPO_COLUMNS, _TEMPO_COLUMNS)
    paces = np.interp(np.arange(4 * frames), knots, tempo * random.lognormal(0, 0.17, len(knots)))
    columns = np.append(0, paces.cumsum().round().astype(int))
    count = max(int(columns.searchsorted(2 * frames)) // 2, 1)
    return np.append(columns[: 2 * count].clip(max=2 * frames - 1), 2 * frames)


def _joined(mels: Sequence[Mel]) -> Mel:
    """Joins log-mels. Each has one extra column after its last frame, and only the final one is kept."""
    return np.hstack([*(mel[:, :-1] for mel in mels), mels[-1][:, -1:]])


def _mel_of(samples: Samples, start: int, stop: int, mels: int) -> Mel:
    length = (stop - start) * FRAME_SAMPLES + CONTEXT_SAMPLES
    segment = samples[start * FRAME_SAMPLES :][:length]
    return segment_mel(np.pad(segment, (0, length - len(segment))), mels)


def _draw(shares: dict[int, float], random: np.random.Generator) -> int:
    return int(random.choice(list(shares), p=list(shares.values())))
