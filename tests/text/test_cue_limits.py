"""Where a cue ends, how many lines it has with its label, and how long it stays."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ced import Commit, Done, Word
from ced.text.formats import make_formatter
from ced.text.scripts import ends_sentence
from ced.text.subtitles import MAX_LINE_COLUMNS, CueCutter


def events_of(*turns, seconds_each=0.3, channel=None):
    """Makes a commit for each word of the turns, which are (speaker, text). There are no pauses."""
    said = [(speaker, word) for speaker, text in turns for word in text.split()]
    commits = []
    for index, (speaker, text) in enumerate(said):
        start, end = index * seconds_each, (index + 1) * seconds_each
        commits.append(Commit(" " + text, (Word(text, start, end, 0.9, speaker),), end, channel=channel))
    return [*commits, Done("", len(said) * seconds_each, channel=channel)]


def cues_of(events, live):
    cutter = CueCutter(live)
    return [cue for event in events for cue in cutter.feed(event)]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "first",
    [
        "It was written by Thomas H. Smith.",
        "We all read J. R. R. Tolkien.",
        "It was sent to the U.S. Navy.",
        "Then we went to see Prof. Jones.",
        "We had tea, cake, etc. and left.",
        "They all live at No. 10 now.",
        "Er kommt am Abend, z.B. Montag.",
        "She is as tired as I.",
    ],
)
def test_a_cue_ends_with_its_sentence_and_at_no_abbreviation(first, live):
    cues = cues_of(events_of((None, first + " That is all.")), live)
    assert [cue.lines for cue in cues] == [(first,), ("That is all.",)]


@pytest.mark.parametrize("text", ["He did, didn't he?", "Ask NASA.", "No.", "I can'T.", 'He said "Plan B."'])
def test_what_only_looks_like_an_abbreviation_ends_a_sentence(text):
    assert ends_sentence(text, " Then")


def test_a_line_does_not_part_an_initial_from_its_name():
    [cue] = cues_of(events_of((None, "It was written by Thomas H. Smith when he was young.")), live=False)
    assert len(cue.lines) == 2 and not cue.lines[0].endswith("H.")


TURNS = st.lists(
    st.tuples(
        st.integers(0, 2),
        st.lists(st.sampled_from(["I", "well,", "yes.", "Extraordinary"]), min_size=1, max_size=25).map(
            " ".join
        ),
    ),
    min_size=1,
    max_size=5,
)


@settings(max_examples=60)
@given(TURNS, st.sampled_from([0.08, 0.3]), st.booleans(), st.sampled_from([None, 0]))
def test_a_cue_has_two_lines_with_its_label_and_stays_half_a_second(turns, seconds_each, live, channel):
    events = events_of(*turns, seconds_each=seconds_each, channel=channel)
    subrip = "".join(map(make_formatter("srt", live=live).write, events))
    blocks = [block.split("\n")[2:] for block in subrip.strip().split("\n\n")]
    assert all(len(lines) <= 2 and max(map(len, lines)) <= MAX_LINE_COLUMNS for lines in blocks)
    shown = " ".join(line for lines in blocks for line in lines if not line.startswith("["))
    assert shown == " ".join(text for _, text in turns)
    assert all(cue.end_ms - cue.start_ms >= 500 for cue in cues_of(events, live))


def test_the_cue_after_a_very_short_one_starts_late_and_the_next_is_on_time():
    turns = (0, "I"), (1, "That must be really very scary for you and for me."), (0, "Yes.")
    cues = cues_of(events_of(*turns, seconds_each=0.2), live=False)
    assert (cues[0].end_ms, cues[1].start_ms, cues[-1].start_ms) == (500, 500, 2400)
