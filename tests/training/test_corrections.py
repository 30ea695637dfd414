"""What a transcript changes in the teacher's text."""

import pytest

from ced.training.distillation.corrections import corrected


@pytest.mark.parametrize(
    ("heard", "transcript", "expected"),
    [
        (" The cap, he said.", "the cat he said", " The cat, he said."),
        (" Go. Her is one.", "go here is one", " Go. Here is one."),
        (" So was there.", "so i was there", " So I was there."),
    ],
)
def test_a_slip_is_mended_in_the_teachers_style(heard, transcript, expected):
    assert corrected(heard, transcript) == expected


@pytest.mark.parametrize(
    ("heard", "transcript"),
    [
        (" On 20 mats.", "on twenty mats"),
        (" An ice-cream cone.", "an ice cream cone"),
        (" at sat on the ma", "the cat sat on the mat all day"),
        (" One fish. Blue fish.", "one fish and some words cut off blue fish"),
        (" Yes, said another voice, yes.", "yes yes"),
        (" No transcript.", ""),
        (" And Mr. Smith said so.", "and mister smith said so"),
        (" Well, yes.", "well [noise] <unk> yes"),
        ("今日は晴れ", "今日は雨"),
    ],
)
def test_what_may_not_be_a_slip_stays(heard, transcript):
    assert corrected(heard, transcript) == heard
