"""The causal log-mel features, compared with the offline ones."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from spoken import noise

from ced.audio.mel import StreamingMel, samples_needed, segment_mel, window_mel

# It grows louder, so that the running maximum keeps moving.
AUDIO = noise(2.1, 0.3) * np.geomspace(1e-5, 1, 33_600, dtype=np.float32)


@settings(max_examples=25)
@given(st.lists(st.integers(samples_needed(1), len(AUDIO)), max_size=12))
def test_streaming_mel_equals_the_whole_segments(lengths):
    mel, whole = StreamingMel(80), segment_mel(AUDIO, 80)
    for length in [*sorted(lengths), len(AUDIO)]:
        columns = mel.extend(AUDIO[:length])
        np.testing.assert_array_equal(columns, whole[:, : columns.shape[1]])
    assert columns.shape == whole.shape


def test_causal_mel_is_the_offline_one_after_the_peak():
    fading = AUDIO[::-1].copy()
    causal, offline = segment_mel(fading, 80), window_mel(fading, 80)
    np.testing.assert_allclose(causal[:, 50:], offline[:, 50 : causal.shape[1]], atol=1e-5)
