"""A released adapter's commit head keeps getting the features that it was fitted on."""

import numpy as np
import pytest
from commit_features_probe import stream_with_features
from superset import for_each_release, read

pytestmark = for_each_release

TOLERANCE = 0.02


@pytest.fixture(autouse=True)
def the_same_guesses(monkeypatch):
    """Features describe a guess, so they compare only without the rules that give a better guess."""
    monkeypatch.setattr("ced.decoding.claims.OutOfVoice.__call__", lambda *given: False)
    monkeypatch.setattr("ced.streaming.segmenter._KEPT_PAUSE_SAMPLES", -1)
    monkeypatch.setattr("ced.streaming.segmenter.Segmenter._has_early_step", lambda *given: False)


def assert_among(released, vectors):
    """Features may be appended for a newer head, and more words may be judged."""
    today = np.array(vectors)[:, : len(released[0])]
    for index, vector in enumerate(released):
        nearest = today[np.abs(today - vector).sum(axis=1).argmin()]
        np.testing.assert_allclose(nearest, vector, atol=TOLERANCE, err_msg=f"released vector {index}")


def test_real_speech_gives_the_same_features_and_confidences(release):
    transcript, vectors = stream_with_features("tiny", release / "tiny-head.safetensors", "demo")
    assert_among(read(release / "tiny-head-features.jsonl"), vectors)
    confidences = [confidence for _, confidence in read(release / "tiny-head-words.jsonl")]
    assert [word.confidence for word in transcript.words] == pytest.approx(confidences, abs=TOLERANCE)


def test_low_rank_changes_give_the_same_features(release):
    _, vectors = stream_with_features(release / "model", release / "adapter.safetensors", "weather")
    assert_among(read(release / "adapter-features.jsonl"), vectors)
