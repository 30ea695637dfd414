import numpy as np
import pytest
import torch

from ced.decoding.commit.features import evidence
from ced.decoding.commit.head import CommitHead, MarginRule
from ced.decoding.greedy import _has_stalled, _is_loop, _is_reread
from ced.decoding.language import StartTokenProbs, LanguageTracker
from ced.decoding.records import Candidate, TokenStep, AudioContext


def heard(frames=200, voiced=True, certainty=1.0):
    return AudioContext(frames, 16, 8, np.full(frames + 8, voiced), certainty)


def guess(probability=0.99):
    return TokenStep(1, 1, probability, 0.001, 0.0, 0.0, np.zeros(200, np.float32), peak=0)


def word(last_frame, probability=0.99, words_after=0):
    return Candidate(
        "word", [guess(probability)], guess(), last_frame - 5, last_frame, 3, words_after, 0, 0.0
    )


def constant_head(survival):
    inputs = len(evidence(word(100), heard()))
    weights = {"hidden.weight": torch.zeros(1, inputs), "hidden.bias": torch.zeros(1)}
    return CommitHead(
        weights | {"out.weight": torch.zeros(1, 1), "out.bias": torch.tensor([survival]).logit()}
    )


def test_the_rule_holds_a_doubtful_word_longer_and_all_that_follow_it():
    rule = MarginRule()
    assert len(rule.settle([word(175), word(180), word(198)], heard(), 0.03, final=False)) == 2
    assert rule.settle([word(175, probability=0.3), word(180)], heard(), 0.03, final=False) == []
    assert len(rule.settle([word(175, probability=0.3), word(199)], heard(), 0.03, final=True)) == 2


def test_the_head_commits_within_the_risk_and_never_stalls():
    head = constant_head(0.9)
    assert head.settle([word(190)], heard(), 0.2, final=False) == [pytest.approx(0.9 * 0.99)]
    assert head.settle([word(190)], heard(), 0.04, final=False) == []
    assert head.settle([word(190, words_after=2)], heard(), 0.04, final=False)
    assert constant_head(0.01).settle([word(90)], heard(), 0.04, final=False)


def test_repeats_are_a_loop_only_if_attention_stays_put():
    assert _is_loop([(7, 50), (8, 55)] * 3)
    assert not _is_loop([(7 + index % 2, 50 + 10 * index) for index in range(10)])


def test_a_token_is_not_written_again_from_the_same_audio():
    trail = [(7, 20), (8, 60), (9, 120)]
    assert _is_reread(trail, 7, peak=22)
    assert not _is_reread(trail, 7, peak=130)
    assert not _is_reread(trail, 5, peak=22)


def test_the_text_may_end_before_silence_but_not_before_more_speech():
    assert _has_stalled([(7, 100)], heard())
    assert not _has_stalled([(7, 100)], heard(voiced=False))
    assert not _has_stalled([(7, 180)], heard())


def test_language_waits_for_evidence_and_then_sticks():
    tracker = LanguageTracker(None)
    torn, german = StartTokenProbs({"de": 0.55, "nl": 0.45}, 0.0), StartTokenProbs({"de": 0.99, "nl": 0.01}, 0.0)
    assert tracker.judge(torn, 60, final=False) == ("de", False)
    assert tracker.judge(torn, 150, final=False) == ("de", True)
    assert tracker.judge(german, 60, final=False) == ("de", True)
    tracker.confirm("de", german)
    dutch = StartTokenProbs({"de": 0.02, "nl": 0.98}, 0.0)
    assert tracker.judge(dutch, 20, final=True) == ("de", True)
    assert tracker.judge(dutch, 100, final=False) == ("nl", True)


def test_a_short_halting_text_needs_a_certain_voice():
    impression, halting = StartTokenProbs({}, 0.3), [guess(0.3)] * 3
    assert impression.is_speech(halting, heard(30, certainty=0.99))
    assert not impression.is_speech(halting, heard(30, certainty=0.8))
    assert impression.is_speech([guess(0.9)] * 5, heard(30, certainty=0.8))
