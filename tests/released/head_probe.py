"""What the commit head and the turn head are given while a sample streams, and what a head makes of it.

These are the only internal names that the tests here use. If one moves, change it here.
"""

import sys
import threading
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numpy as np
from as_a_user import SAMPLES

import ced
from ced.decoding.alignment import Alignment
from ced.decoding.heads import commit_features, probability, read_weights, turn_features

_guard = Alignment.guard


def _as_released(alignment, logits, row):
    """A random network does little but repeat itself, and the releases turned it to its next best token."""
    best, end, reached = int(logits.argmax()), alignment._tokenizer.end_of_text, max([0, *row.frames[-3:]])
    places = [frame for token, frame in zip(row.tokens, row.frames, strict=True) if token == best]
    is_stop = alignment._tokenizer.decode([best]) in set(".,?!") and row.tokens[-1:] != [best]
    if row.peak < reached - 30 and not is_stop and any(abs(row.peak - frame) <= 30 for frame in places):
        logits[best], logits[end] = -np.inf, np.inf
    _guard(alignment, logits, row)
    tokens, frames = [*row.tokens, int(logits.argmax())], [*row.frames, row.peak]
    for period in range(1, min(len(tokens) // 3, 16) + 1):
        if tokens[-3 * period :] == tokens[-period:] * 3:
            if np.median(np.subtract(frames[-period:], frames[-2 * period : -period])) < 2 * period:
                logits[tokens[-1]] = -np.inf
            return


@contextmanager
def _the_same_guesses():
    """Commit features describe a guess, so they compare only without the rules that give a better guess."""
    with (
        patch("ced.decoding.alignment.Alignment._is_out_of_voice", lambda *given: False),
        patch("ced.decoding.alignment.Alignment._reread_tokens", lambda *given: 0),
        patch.object(Alignment, "guard", _as_released),
        patch("ced.decoding.window.MEMORY_TOKENS", 0),
        patch("ced.streaming.segmenter._KEPT_PAUSE_SAMPLES", -1),
        patch("ced.streaming.segmenter.Segmenter._has_early_step", lambda *given: False),
    ):
        yield


def stream_with_features(checkpoint, adapter, sample, turns=False):
    """The transcript, and each vector for the commit head or the turn head. In fp32, so processors agree."""
    vectors, code = [], (turn_features if turns else commit_features).__code__

    # Unlike a patch, this sees the calls however the caller has imported the function.
    def watch(frame, event, result):
        if event == "return" and frame.f_code is code and isinstance(result, np.ndarray):
            vectors.append([round(float(feature), 3) for feature in result])

    model = ced.load(checkpoint, adapter=adapter, device="cpu", precision="fp32", threads=1)
    threading.setprofile(watch)
    sys.setprofile(watch)
    try:
        with nullcontext() if turns else _the_same_guesses():
            transcript = model.transcribe(
                SAMPLES / f"{sample}.wav", language="en", chunk_ms=400, look_ahead_ms=440, turns=turns
            )
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return transcript, vectors


def judge(head_file, vectors):
    weights = read_weights(head_file)
    return [round(probability(weights, np.array(vector, np.float32)), 4) for vector in vectors]
