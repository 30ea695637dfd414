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
from ced.decoding.heads import commit_features, probability, read_weights, turn_features


@contextmanager
def _the_same_guesses():
    """Commit features describe a guess, so they compare only without the rules that give a better guess."""
    with (
        patch("ced.decoding.claims.OutOfVoice.__call__", lambda *given: False),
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
