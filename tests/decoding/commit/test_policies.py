"""How many words each policy trusts."""

import numpy as np
import pytest
from scripted import candidate, heard

from ced.decoding.commit.features import commit_features
from ced.decoding.commit.head import CommitHead
from ced.decoding.commit.margins import MarginRule


def constant_head(survival):
    inputs = len(commit_features(candidate(100), heard()))
    weights = {"hidden.weight": np.zeros((1, inputs)), "hidden.bias": np.zeros(1)}
    return CommitHead(
        weights | {"out.weight": np.zeros((1, 1)), "out.bias": np.log([survival / (1 - survival)])}
    )


def test_margins_hold_a_doubtful_word_longer_and_all_that_follow_it():
    rule, doubtful = MarginRule(), candidate(175, probability=0.3)
    assert len(rule.settle([candidate(175), candidate(180), candidate(198)], heard(), 0.03, final=False)) == 2
    assert rule.settle([doubtful, candidate(180)], heard(), 0.03, final=False) == []
    assert rule.settle([doubtful, candidate(199)], heard(), 0.03, final=True) == [0.3, 0.99]


@pytest.mark.parametrize(
    ("probability", "continuing", "risk", "margin"),
    [
        *[(0.81, 0, 0.03, 18), (0.8, 0, 0.03, 30), (0.51, 0, 0.03, 30), (0.5, 0, 0.03, 45), (0, 0, 0.03, 45)],
        (0.99, 0.3, 0.03, 30),
        (0.99, 0, 0.008, 26),
    ],
)
def test_a_word_must_lie_further_behind_the_edge_than_its_margin(probability, continuing, risk, margin):
    for behind_edge, count in ((margin, 0), (margin + 1, 1)):
        word = candidate(200 - behind_edge, probability, continuing=continuing)
        assert len(MarginRule().settle([word], heard(200), risk, final=False)) == count


@pytest.mark.parametrize(("frames", "count"), [(31, 0), (32, 1)])
def test_margins_trust_nothing_at_the_start_of_a_segment(frames, count):
    assert len(MarginRule().settle([candidate(8)], heard(frames), 0.03, final=False)) == count


def test_the_head_commits_within_the_risk_which_grows_with_the_words_held_back():
    head = constant_head(0.9)
    assert head.settle([candidate(190)], heard(), 0.101, final=False) == [pytest.approx(0.9 * 0.99)]
    assert head.settle([candidate(190)], heard(), 0.099, final=False) == []
    assert head.settle([candidate(190, words_after=2)], heard(), 0.04, final=False)
    assert not head.settle([candidate(190, words_after=1), candidate(90)], heard(), 0.04, final=False)


def test_the_head_never_stalls():
    head = constant_head(0.01)
    assert head.settle([candidate(100)], heard(200), 0.04, final=False)
    assert not head.settle([candidate(101)], heard(200), 0.04, final=False)
    assert head.settle([candidate(199)], heard(200), 0.04, final=True) == [0.99]
