import html
import io
import json

import av
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ced.errors import SettingsError
from ced.events import Commit, Done, Partial, Segment, Word, event_from_dict
from ced.text.formats import TextFormatter, make_formatter, render
from ced.text.subtitles import MAX_CUE_SECONDS, MAX_LINE_COLUMNS, CueCutter, columns


def spoken(pieces, start=0.0, seconds_each=0.3):
    """One segment with a commit for each piece. Pieces without a letter or digit have no words."""
    events, now = [], start
    for piece in pieces:
        words = ()
        if any(character.isalnum() for character in piece):
            words = (Word(piece.strip(), now, now + seconds_each, 0.9),)
            now += seconds_each
        events.append(Commit(piece, words, now + 0.5))
    text = "".join(pieces)
    return [*events, Segment(text, start, now, "en", "pause", now + 0.6), Done(text, now + 0.6)]


def sentence(text, **timing):
    first, *rest = text.split(" ")
    return spoken([first, *(f" {word}" for word in rest)], **timing)


def cues(events, live=False):
    cutter = CueCutter(live)
    return [cue for event in events for cue in cutter.feed(event)]


def test_each_format_of_a_short_recording():
    events = [Partial("Goo", 3601.0), *spoken(["Good", " morning", "."], start=3601.0, seconds_each=0.5)]
    assert render(events, "text") == "Good morning.\n"
    assert render(events, "srt") == "1\n01:00:01,000 --> 01:00:02,300\nGood morning.\n\n"
    assert render(events, "vtt") == "WEBVTT\n\n01:00:01.000 --> 01:00:02.300\nGood morning.\n\n"
    records = [json.loads(line) for line in render(events, "jsonl", "a.wav").splitlines()]
    assert [event_from_dict(record) for record in records] == events
    assert {record["file"] for record in records} == {"a.wav"}
    assert json.loads(render(events, "json", "a.wav")) == {
        "version": 1,
        "file": "a.wav",
        "text": "Good morning.",
        "language": "en",
        "duration": 3602.6,
        "segments": [{"text": "Good morning.", "start": 3601.0, "end": 3602.0, "language": "en"}],
        "words": [
            {"text": "Good", "start": 3601.0, "end": 3601.5, "confidence": 0.9},
            {"text": "morning.", "start": 3601.5, "end": 3602.0, "confidence": 0.9},
        ],
    }


def test_silence_gives_valid_empty_documents():
    events = [Done("", 5.0)]
    assert [render(events, name) for name in ("text", "srt", "vtt")] == ["", "", "WEBVTT\n\n"]
    assert json.loads(render(events, "json"))["words"] == []


def test_a_label_is_written_once_even_for_silence():
    events = spoken(["One."])[:-1] + spoken([" Two."], start=2.0)
    assert "".join(map(TextFormatter(label="a: ", line_per_segment=True).write, events)) == "a: One.\nTwo.\n"
    assert TextFormatter(label="a: ").write(Done("", 1.0)) == "a:\n"


def test_an_unknown_format_lists_the_choices():
    with pytest.raises(SettingsError, match="text, json, jsonl, srt, vtt"):
        make_formatter("docx")


@pytest.mark.parametrize("name", ["text", "json", "jsonl", "srt", "vtt"])
def test_an_error_keeps_the_committed_words(name):
    formatter = make_formatter(name)
    output = "".join(map(formatter.write, sentence("kept words")[:-2])) + formatter.fail("cut short")
    assert "kept" in output and "words" in output and output.endswith("\n")
    assert ("cut short" in output) == name.startswith("json")


def test_cues_break_at_sentences_and_lines_at_clauses():
    text = "When Mr. Brown came home that night, nobody was there to greet him."
    text += " He made some tea and went to bed."
    assert [cue.lines for cue in cues(sentence(text))] == [
        ("When Mr. Brown came home that night,", "nobody was there to greet him."),
        ("He made some tea and went to bed.",),
    ]


def delays(events):
    """Each live cue's text, and how long after the commit of its last word it was written."""
    cutter, commits, found = CueCutter(), [], []
    for event in events:
        commits += [event.audio_time] * len(getattr(event, "words", ()))
        for cue in cutter.feed(event):
            text = " ".join(cue.lines)
            *_, last = (commits.pop(0) for _ in text.split())
            found.append((text, event.audio_time - last))
    return found


@pytest.mark.parametrize("seconds_each", [0.15, 0.3, 0.9])
def test_a_live_cue_is_written_soon_after_its_last_word(seconds_each):
    text = "It rained all day, and we stayed in. " + "Then the sun came out and so did we " * 6 + "at last."
    written = delays(sentence(text, seconds_each=seconds_each))
    assert " ".join(text for text, _ in written) == text
    assert max(delay for _, delay in written) <= 1.5


def test_a_last_mark_that_overfills_a_live_cue_makes_no_late_one():
    text = "And I don't know that have you been having any other symptoms at all besides the pain"
    written = delays(spoken([*(f" {word}" for word in text.split()), "?"]))
    assert " ".join(text for text, _ in written) == text + "?"
    assert max(delay for _, delay in written) <= 1.5


@pytest.mark.parametrize("live", [True, False])
def test_a_cut_for_length_is_no_break_and_a_sentence_is(live):
    events = sentence("We walked to the old station. It was closed that day.")
    events.insert(8, Segment("We walked to the old station. It was", 0, 2.4, "en", "length", 2.9))
    assert [cue.lines for cue in cues(events, live)] == [
        ("We walked to the old station.",),
        ("It was closed that day.",),
    ]


def test_a_stalled_cue_is_written_with_its_guessed_stop_and_the_late_one_makes_no_other():
    events = [*spoken(["Good", " night"])[:2], Partial(".", 1.2), Commit(".", (), 3.0), Done("", 3.0)]
    formatter = make_formatter("srt")
    assert "".join(map(formatter.write, events[:3])) + formatter.tick(2.3) == ""
    assert formatter.tick(2.5) == "1\n00:00:00,000 --> 00:00:00,600\nGood night.\n\n"
    assert "".join(map(formatter.write, events[3:])) == ""


def conversation():
    def said(text, start, speaker):
        return Word(text, start, start + 0.5, 0.9, speaker)

    return [
        Commit("Ready? Yes", (said("Ready?", 0, 0), said("Yes", 0.6, 1)), 1.5),
        Commit(", now. Go", (said("now.", 1.1, 1), said("Go", 4, 1)), 5.0),
        Segment("Ready? Yes, now. Go", 0, 4.5, "en", "end", 5.0),
        Done("Ready? Yes, now. Go", 5.0),
    ]


def test_each_format_says_who_spoke():
    events = conversation()
    text = "".join(map(TextFormatter(paragraphs=True).write, events))
    assert text == "Speaker 0: Ready?\n\nSpeaker 1: Yes, now.\n\nSpeaker 1: Go\n"
    assert [block.split("\n")[2:] for block in render(events, "srt").split("\n\n")[:3]] == [
        ["[Speaker 0]", "Ready?"],
        ["[Speaker 1]", "Yes, now."],
        ["Go"],
    ]
    assert "\n<v Speaker 1>Yes, now.\n" in render(events, "vtt")
    assert [word["speaker"] for word in json.loads(render(events, "json"))["words"]] == [0, 1, 1, 1]
    assert render(events, "rttm", "calls/a b.wav").splitlines() == [
        f"SPEAKER a_b 1 {times} <NA> <NA> speaker_{speaker} <NA> <NA>"
        for times, speaker in [("0.000 0.500", 0), ("0.600 1.000", 1), ("4.000 0.500", 1)]
    ]
    assert [event_from_dict(event.to_dict()) for event in events] == events


def test_a_long_pause_opens_a_paragraph_only_if_asked():
    events = spoken(["One", "."])[:-1] + spoken([" Two."], start=1.0)[:-1] + spoken([" Three."], start=4.0)
    assert render(events, "text") == "One. Two. Three.\n"
    assert (
        "".join(map(TextFormatter(label="a: ", paragraphs=True).write, events))
        == "a: One. Two.\n\na: Three.\n"
    )


def test_a_cue_does_not_show_words_across_a_long_pause():
    events = spoken(["Wait"])[:1] + spoken([" now"], start=3.0)
    assert [(cue.start_ms, cue.end_ms, cue.lines) for cue in cues(events)] == [
        (0, 1000, ("Wait",)),
        (3000, 3900, ("now",)),
    ]


def test_chinese_is_cut_by_width_without_spaces_or_leading_punctuation():
    text = "今天天气很好，我们一起去公园散步，然后在湖边的小饭馆吃午饭。"
    text += "他说「下午还要去图书馆看书」，所以我们很早就回家了。"
    lines = [line for cue in cues(spoken(list(text), seconds_each=0.15)) for line in cue.lines]
    assert "".join(lines) == text
    assert all(len(line) <= 21 and line[0] not in "，。」" and line[-1] != "「" for line in lines)


def test_opening_punctuation_stays_with_its_word():
    events = spoken(["Hola", ".", " ¿"])[:3] + spoken(["Vienes", "?"], start=4.0)
    assert [cue.lines for cue in cues(events)] == [("Hola.",), ("¿Vienes?",)]


def test_markup_in_speech_stays_text():
    text = "<i>R&D</i> {\\an8}a --> b"
    assert "\n&lt;i&gt;R&amp;D&lt;/i&gt; {\\an8}a --&gt; b\n" in render(sentence(text), "vtt")
    assert html.unescape(render(sentence(text), "vtt")).splitlines()[3] == text
    subrip = render(sentence(text), "srt")
    assert subrip.count("-->") == 1
    with av.open(io.BytesIO(subrip.encode()), format="srt") as container:
        [shown] = [part for packet in container.demux() for part in packet.decode()]
    assert shown.ass.decode().replace("\u2060", "").count("<i>R&D</i>") == 1  # FFmpeg would make it {\i1}


def test_a_line_break_in_speech_cannot_forge_a_cue_or_a_record():
    events = spoken(["a\n\n2\n00:00:00,000", " b\u2028c\x1b[2J"])
    assert len(render(events, "srt").splitlines()) == 4
    assert len(render(events, "text").splitlines()) == 1
    assert len(render(events, "jsonl", "caf\udce9.wav").encode().decode().splitlines()) == len(events)


PIECES = st.one_of(
    st.text("abcé", min_size=1, max_size=12).map(" {}".format),
    st.sampled_from([",", ".", " -", ' "', "?", "語", "の", "。", "「", " " + "long" * 30]),
)


@settings(max_examples=60)
@given(st.lists(PIECES, max_size=70), st.sampled_from([0.0, 0.02, 0.3, 0.9]), st.booleans())
def test_cues_are_ordered_readable_and_lose_nothing(pieces, seconds_each, live):
    made, text = cues(spoken(pieces, seconds_each=seconds_each), live), "".join(pieces).replace(" ", "")
    shown = "".join(line for cue in made for line in cue.lines).replace(" ", "")
    assert shown == (text if any(map(str.isalnum, text)) else "")
    assert all(earlier.end_ms <= later.start_ms for earlier, later in zip(made, made[1:], strict=False))
    for cue in made:
        assert 0 < cue.end_ms - cue.start_ms <= 1000 * (MAX_CUE_SECONDS + 0.31)
        assert 1 <= len(cue.lines) <= 2
        assert all(0 < columns(line) <= MAX_LINE_COLUMNS for line in cue.lines)
