"""A transcript's words spell what its text does."""

import pytest

from ced import Commit, Transcript, Word


@pytest.mark.parametrize(
    ("commits", "expected"),
    [
        ([("Up 8", "Up 8"), ("%", ""), (" now", "now"), (".", "")], ["Up", "8%", "now."]),
        ([("3", "3"), (".", ""), ("5", "5"), ("%.", "")], ["3.5%."]),
        ([("The cat", "The cat"), ("s,", "s,"), (" we", "we"), ("'re", "'re")], ["The", "cats,", "we're"]),
        ([("¿", ""), ("Qué", "Qué"), (" ?", ""), (' "Sí', "Sí")], ["¿Qué ?", '"Sí']),
        ([("はい", "は い"), ("、", ""), ("そう", "そ う")], ["は", "い、", "そ", "う"]),
    ],
)
def test_late_endings_signs_and_punctuation_join_their_word(commits, expected):
    events = [
        Commit(text, tuple(Word(word, 0, 1, 1) for word in words.split()), 1) for text, words in commits
    ]
    assert [word.text for word in Transcript.from_events(events).words] == expected


@pytest.mark.parametrize("offline", [False, True])
def test_words_join_to_the_text(tiny, sample, offline):
    transcript = tiny.transcribe(sample.samples, language="en", offline=offline)
    assert " ".join(word.text for word in transcript.words) == transcript.text
