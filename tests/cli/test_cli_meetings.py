"""Speakers, translation and raw samples, through the commands."""

import json
import re
import subprocess
import sys

import pytest
from live_server import pcm
from spoken import dialogue, word_errors

import ced
from ced.audio.wav import wav_header
from ced.cli.main import main


@pytest.fixture
def run(tiny_with_speakers, monkeypatch, capsys):
    monkeypatch.setattr(ced, "load", lambda name, **options: tiny_with_speakers)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["transcribe", "--quiet", *map(str, arguments)])
        return exit.value.code, *capsys.readouterr()

    return run


def test_speakers_in_text_and_rttm(run, clips, tmp_path):
    data = pcm(dialogue(clips))
    (talk := tmp_path / "talk.wav").write_bytes(wav_header("s16le", 16000, 1, len(data)) + data)
    paragraphs = run(talk, "--speakers")[1].split("\n\n")
    assert [paragraph[:11] for paragraph in paragraphs] == ["Speaker 0: ", "Speaker 1: ", "Speaker 0: "]
    flags = ["--timestamps", "--speaker-names", '"Lee, Ann", Bo', "-f", "txt", "-f", "rttm"]
    assert run(talk, *flags, "--output-dir", tmp_path)[0] == 0
    headings = re.findall(r"^\[00:\d\d\] (.*?): ", (tmp_path / "talk.txt").read_text(), re.MULTILINE)
    assert headings == ["Lee, Ann", "Bo", "Lee, Ann"]
    rows = [line.split() for line in (tmp_path / "talk.rttm").read_text().splitlines()]
    assert [(row[1], row[7]) for row in rows] == [("talk", name) for name in ("Lee,_Ann", "Bo", "Lee,_Ann")]


def test_text_and_subtitles_are_the_translation_and_json_has_both(run, clips):
    arguments = (clips["weather"].path, "--language", "de", "--translate")
    record = json.loads(run(*arguments, "-f", "json")[1])
    assert record["language"] == "de" and word_errors(clips["weather"].text, record["translation"]) <= 2
    assert run(*arguments)[1] == record["translation"] + "\n"
    assert run(*arguments, "-f", "srt")[1].split()[4:] == record["translation"].split()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.wav", "--sample-rate", "8000"], "give - as the file"),
        (["-", "--encoding", "mulaw"], "add --sample-rate"),
    ],
)
def test_raw_flags_that_make_no_sense_are_refused(run, arguments, cause):
    code, _, errors = run(*arguments)
    assert code == 1 and cause in errors


def test_raw_samples_on_standard_input(clips):
    clip = clips["kitchen"]
    flags = [
        "--model=tiny",
        "--language=en",
        "--threads=1",
        "--sample-rate=16000",
        "--encoding=f32le",
        "--channels=2",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "ced", "transcribe", "-", *flags],
        input=clip.samples.repeat(2).tobytes(),
        capture_output=True,
        check=True,
    )
    assert word_errors(clip.text, done.stdout.decode()) <= 1
