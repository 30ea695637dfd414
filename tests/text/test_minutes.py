"""Paragraphs, timestamps, speakers' names and the table of sentences."""

import csv
import io
import json

import pytest

from ced.events import Commit, Done, Segment, Word
from ced.text.formats import TextFormatter, TsvFormatter, make_formatter, render

NAMES = {0: "Dr. O'Neil", 1: "<Pat>"}


def said(text, start, speaker=None, channel=None, reason="pause"):
    """One segment, whose words take half a second each. A full stop comes late, as it does in a stream."""
    events, now = [], start
    for word in text.split(" "):
        bare = word.removesuffix(".")
        events.append(Commit(f" {bare}", (Word(bare, now, now + 0.5, 0.9, speaker),), now + 1, "en", channel))
        events += [Commit(".", (), now + 1, "en", channel)] * (bare != word)
        now += 0.5
    return [*events, Segment(text, start, now, "en", reason, now + 1, channel)]


def written(formatter, *segments, channels=(None,)):
    events = [event for segment in segments for event in segment]
    events += [Done("", events[-1].audio_time, channel=channel) for channel in channels]
    return "".join(map(formatter.write, events))


def test_minutes_give_the_time_and_the_name():
    talk = [said("Any fever?", 12.9, 0), said("No.", 14, 1), said("Sorry.", 3725, 2)]
    assert written(TextFormatter(timestamps=True, speaker_names=NAMES), *talk) == (
        "[00:12] Dr. O'Neil: Any fever?\n\n[00:14] <Pat>: No.\n\n[1:02:05] Speaker 2: Sorry.\n"
    )
    assert written(TextFormatter(timestamps=True), said("Hello.", 61)) == "[01:01] Hello.\n"


def test_speakers_with_one_name_are_one_person():
    formatter = TextFormatter(speaker_names={0: "Ann", 1: "Ann"})
    assert written(formatter, said("One.", 0, 0), said("Two.", 1, 1)) == "Ann: One. Two.\n"


def test_a_hesitation_opens_no_paragraph_but_a_pause_after_a_sentence_does():
    talk = [said("It was", 0), said("Monday.", 4), said("Then", 7), said("nothing.", 13)]
    assert written(TextFormatter(paragraphs=True), *talk) == "It was Monday.\n\nThen\n\nnothing.\n"


@pytest.mark.parametrize(("stop", "seconds"), [(".", 65), ("", 121)])
def test_a_speech_without_pauses_has_paragraphs_too(stop, seconds):
    speech = " ".join([f"So it goes on and on and on and on{stop}"] * 60)
    paragraphs = written(TextFormatter(paragraphs=True), said(speech, 0)).strip().split("\n\n")
    assert " ".join(paragraphs) == speech and all(each.endswith(stop) for each in paragraphs)
    assert all(30 <= len(each.split()) / 2 <= seconds for each in paragraphs[:-1]) and len(paragraphs) > 2


def test_the_channels_of_a_call_take_turns_though_their_windows_come_whole():
    doctor = said("Any fever?", 0, channel=0) + said("A cough? Since when?", 2, channel=0)
    patient = said("No.", 1.2, channel=1) + said("Monday.", 4.5, channel=1)
    formatter = TextFormatter(timestamps=True, speaker_names={0: "Doctor"}, live=False)
    assert written(formatter, patient, doctor, channels=(1, 0)).split("\n\n") == [
        "[00:00] Doctor: Any fever?",
        "[00:01] Channel 1: No.",
        "[00:02] Doctor: A cough? Since when?",
        "[00:04] Channel 1: Monday.\n",
    ]


@pytest.mark.parametrize("channel", [None, 1])
@pytest.mark.parametrize("name", ["text", "tsv"])
def test_an_error_keeps_the_open_sentence(name, channel):
    formatter = make_formatter(name, live=False, speaker_names=NAMES)
    text = "".join(map(formatter.write, said("Cut off", 0, 1, channel)[:-1])) + formatter.fail("cut")
    assert "Cut off" in text and "<Pat>" in text and text.endswith("\n")


def test_names_are_in_every_format_that_shows_speakers():
    def output(name):
        talk = [said("Fever?", 0, 0), said("No.", 1, 1), said("Hi.", 2, 2)]
        return written(make_formatter(name, "a.wav", False, NAMES), *talk)

    assert "\n[Dr. O'Neil]\nFever?\n" in output("srt") and "[Speaker 2]" in output("srt")
    assert "\n<v &lt;Pat&gt;>No.\n" in output("vtt")
    assert [line.split()[7] for line in output("rttm").splitlines()] == ["Dr._O'Neil", "<Pat>", "speaker_2"]
    assert output("tsv").splitlines()[:2] == ["start\tend\ttext\tspeaker", "0\t500\tFever?\tDr. O'Neil"]
    words = json.loads(output("json"))["words"]
    assert [(word["speaker"], word.get("speaker_name")) for word in words] == [*NAMES.items(), (2, None)]
    assert json.loads(output("jsonl").splitlines()[0])["words"][0]["speaker_name"] == "Dr. O'Neil"


def test_tsv_has_whispers_columns_and_a_row_for_each_sentence():
    events = [*said("Ask Dr. Lee. She", 1.25, reason="length"), *said("knows.", 3.25), Done("", 5)]
    assert render(events, "tsv") == "start\tend\ttext\n1250\t2750\tAsk Dr. Lee.\n2750\t3750\tShe knows.\n"
    assert render([Done("", 1)], "tsv") == "start\tend\ttext\n"


def test_a_live_row_is_written_at_the_pause():
    assert "".join(map(TsvFormatter(live=True).write, said("well then", 0))).endswith("\twell then\n")


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=SUM(A1:A9)", "'=SUM(A1:A9)"),
        ("\t+1", "'+1"),
        ("-5", "'-5"),
        ("@home", "'@home"),
        ("＝1", "'＝1"),
        ('"Never', '"Never'),
        ('"=1"', '"=1"'),
        ('a\t=1\r\n"b"', 'a =1  "b"'),
    ],
)
def test_a_spreadsheet_reads_text_and_names_as_text(text, cell):
    table = written(TsvFormatter(live=False, speaker_names={0: text}), said(text, 0, 0), said("Next.", 9, 1))
    rows = list(csv.reader(io.StringIO(table, newline=""), "excel-tab"))
    assert rows[1:] == [["0", "500", cell, cell], ["9000", "9500", "Next.", "Speaker 1"]]
