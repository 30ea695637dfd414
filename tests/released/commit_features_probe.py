"""The features that a commit head is given while a sample streams."""

import sys
import threading

from as_a_user import SAMPLES

import ced

# The only internal name that the tests here use. If the function moves, change this line.
from ced.decoding.commit.features import commit_features


def stream_with_features(checkpoint, adapter, sample):
    """The transcript, and each vector that was made. In fp32, so that processors agree."""
    vectors = []

    # Unlike a patch, this sees the calls however the caller has imported the function.
    def watch(frame, event, result):
        if event == "return" and frame.f_code is commit_features.__code__:
            vectors.append([round(float(feature), 3) for feature in result])

    model = ced.load(checkpoint, adapter=adapter, device="cpu", precision="fp32", threads=1)
    threading.setprofile(watch)
    sys.setprofile(watch)
    try:
        transcript = model.transcribe(
            SAMPLES / f"{sample}.wav", language="en", chunk_ms=400, look_ahead_ms=440
        )
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return transcript, vectors
