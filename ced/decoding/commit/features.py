"""The numbers from which the commit head judges a word. Their order is part of the adapter format."""

import math

import numpy as np
from numpy.typing import NDArray

from ced.decoding.commit.candidates import Candidate
from ced.decoding.records import AudioContext, TokenStep


def commit_features(word: Candidate, heard: AudioContext) -> NDArray[np.float32]:
    last, follower = word.steps[-1], word.follower
    weakest = min(word.steps, key=lambda step: step.probability - step.runner_up)
    after = heard.voiced[word.last_frame :]
    features = [
        # How sure the decoder is of the word, and that it is whole.
        _log_odds(word.probability),
        _log_odds(weakest.probability / (weakest.probability + weakest.runner_up + 1e-9)),
        _log_odds(max(step.ending for step in word.steps)),
        _log_odds(follower.continuing),
        _log_odds(follower.ending),
        _log_odds(follower.probability),
        # How far it lies behind the edge.
        _log_frames(heard.frames - word.last_frame),
        _log_frames(heard.frames - last.peak),
        _log_frames(heard.frames - word.first_frame),
        _log_frames(heard.frames - follower.peak),
        *_attention_shares(last),
        *_attention_shares(follower),
        min(word.words_after, 4),
        1 - float(after.mean()) if len(after) else 0.0,
        # Whether it has held still.
        min(word.steps_unchanged, 3),
        word.earlier_probability,
        # What kind of word and step this is.
        math.log(len(word.text)),
        min(len(word.steps), 4),
        float(word.text.isascii()),
        min(word.words_before, 3),
        _log_frames(heard.chunk),
        _log_frames(heard.look_ahead),
    ]
    return np.array(features, np.float32)


def _attention_shares(step: TokenStep) -> tuple[float, float]:
    """Attention on the last 80 ms of audio, and on any audio rather than on the silence memory."""
    return _log_odds(float(step.attention[-4:].sum())), _log_odds(float(step.attention.sum()))


def _log_odds(probability: float) -> float:
    probability = min(max(probability, 1e-4), 1 - 1e-4)
    return math.log(probability / (1 - probability))


def _log_frames(frames: int) -> float:
    return math.log(3 + min(max(frames, 0), 100))
