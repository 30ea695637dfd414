"""A released head keeps its meaning, and keeps getting the features that it was fitted on."""

import numpy as np
import pytest
from head_probe import judge, stream_with_features
from superset import copy_files, for_each_release, read

TOLERANCE = 0.02


def assert_among(released, vectors):
    """Features may be appended for a newer head, and more words may be judged."""
    today = np.array(vectors)[:, : len(released[0])]
    for index, vector in enumerate(released):
        nearest = today[np.abs(today - vector).sum(axis=1).argmin()]
        np.testing.assert_allclose(nearest, vector, atol=TOLERANCE, err_msg=f"released vector {index}")


@for_each_release("tiny-head.safetensors")
def test_real_speech_gives_the_same_features_and_confidences(release):
    transcript, vectors = stream_with_features("tiny", release / "tiny-head.safetensors", "demo")
    assert_among(read(release / "tiny-head-features.jsonl"), vectors)
    confidences = [confidence for _, confidence in read(release / "tiny-head-words.jsonl")]
    assert [word.confidence for word in transcript.words] == pytest.approx(confidences, abs=TOLERANCE)


@for_each_release("adapter-features.jsonl")
def test_low_rank_changes_give_the_same_features(release):
    _, vectors = stream_with_features(release / "model", release / "adapter.safetensors", "weather")
    assert_among(read(release / "adapter-features.jsonl"), vectors)


@for_each_release("commit-head.json")
@pytest.mark.parametrize("head", ["commit-head", "turn-head"])
def test_a_stored_head_gives_the_same_probabilities(release, head):
    vectors, probabilities = zip(*read(release / f"{head}-cases.jsonl"), strict=True)
    assert judge(release / f"{head}.json", vectors) == pytest.approx(probabilities, abs=0.001)


@for_each_release("turn-head-cases.jsonl")
def test_a_pause_gives_the_same_features(release, tmp_path):
    copy_files(release, tmp_path)
    _, vectors = stream_with_features("tiny", tmp_path / "tiny-head.safetensors", "demo", turns=True)
    assert_among([vector for vector, _ in read(release / "turn-head-cases.jsonl")], vectors)
