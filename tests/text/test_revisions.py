"""Revisions in place of commits, on made-up events."""

import pytest

from ced import Commit, Done, Revision, Segment, Transcript, Word
from ced.text.formats import render
from ced.text.revisions import apply_revisions


def commit(text, start):
    return Commit(text, (Word(text.strip(), start, start + 0.4, 0.9),), start + 1, "en")


def segment(text, start, end, reason="pause"):
    return Segment(text, start, end, "en", reason, end + 1)


def revision(text, start, end):
    return Revision(text, (Word(text.strip(), start, end, 0.9),), start, end, end + 1, "en")


FIRST = [commit("Won", 1), Commit(".", (), 2.2, "en"), segment("Won.", 1, 1.4)]
SECOND = [commit(" To", 4), segment("To", 4, 4.4, "end")]
ONE, TWO, DONE = revision("One.", 1, 1.4), revision(" Two.", 4, 4.4), Done("Won. To", 6)


@pytest.mark.parametrize(
    "events", [[*FIRST, ONE, *SECOND, TWO], [*FIRST, *SECOND, ONE, TWO]], ids=["at once", "late"]
)
def test_a_revision_replaces_its_own_commits_whenever_it_comes(events):
    transcript = Transcript.from_events([*events, DONE])
    assert transcript.text == "One. Two."
    assert [(each.text, each.reason) for each in transcript.segments] == [("One.", "pause"), ("Two.", "end")]
    assert [word.text for word in transcript.words] == ["One.", "Two."]


@pytest.mark.parametrize(("only", "text"), [(ONE, "One. To"), (TWO, "Won. Two.")])
def test_commits_that_no_revision_covers_stay(only, text):
    assert Transcript.from_events([*FIRST, *SECOND, only, DONE]).text == text


def test_events_without_revisions_are_unchanged():
    assert list(apply_revisions([*FIRST, *SECOND, DONE])) == [*FIRST, *SECOND, DONE]


def test_files_get_the_revised_text_and_event_logs_get_both():
    events = [*FIRST, ONE, *SECOND, TWO, DONE]
    for name in ("text", "json", "srt", "vtt"):
        assert "One." in render(events, name) and "Won" not in render(events, name)
    assert len(render(events, "jsonl").splitlines()) == len(events)


def test_a_commit_that_ends_where_a_revision_starts_stays():
    events = [commit("Won", 1), commit(" to", 1.4), revision("two", 1.4, 1.8), Done("Won to", 3)]
    assert Transcript.from_events(events).text == "Won two"
