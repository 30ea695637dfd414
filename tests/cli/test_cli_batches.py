"""Folders, several formats at once, and resuming."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from media import encode

import ced
from ced.cli.destinations import plan_mirror
from ced.cli.inputs import find_recordings
from ced.cli.main import main
from ced.cli.output import Output


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tiny, monkeypatch, capsys):
    monkeypatch.setattr(ced, "load", lambda name, **options: tiny)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["transcribe", "--language", "en", *map(str, arguments)])
        out, err = capsys.readouterr()
        # A slow machine adds lines of progress.
        return exit.value.code, out, [line for line in err.splitlines() if line.startswith("ced: ")]

    return run


@pytest.fixture
def make(tmp_path, clips):
    """Writes a file, which by default is a recording of one word."""

    def make(name, content=None):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(clips["word"].path.read_bytes() if content is None else content)
        return path

    return make


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def places(*arguments):
    return [place.as_posix() for _, place in find_recordings(arguments).recordings]


def test_a_folder_is_mirrored_in_every_format_from_one_recognition(run, make, tmp_path, monkeypatch, hello):
    for name in ("in/a.wav", "in/day 2/b.wav"):
        make(name)
    make("in/notes.md", b"Agenda")
    endings, write = [], Output.write
    monkeypatch.setattr(Output, "write", lambda output, event: (write(output, event), endings.append(event)))
    code, out, err = run("in", "-f", "txt", "-f", "TSV", "-f", "text", "--output-dir", "in/out")
    assert (code, out) == (0, "")
    assert files_in(tmp_path / "in/out") == ["a.tsv", "a.txt", "day 2/b.tsv", "day 2/b.txt"]
    text = (tmp_path / "in/out/day 2/b.txt").read_text()
    assert text == hello + "\n" and (tmp_path / "in/out/day 2/b.tsv").read_text().endswith(f"\t{text}")
    assert len({id(event) for event in endings if isinstance(event, ced.Done)}) == 2
    [summary] = err
    assert summary.startswith("ced: 2 transcribed (0:02 of audio in ")
    assert summary.endswith("), 1 passed over as not audio or video")
    assert run("in", "--output-dir", "in/out", "--skip-existing")[2] == [
        "ced: 0 transcribed, 2 already done, 1 passed over as not audio or video"
    ]


def test_recordings_are_known_by_name_or_by_content(make, tmp_path, clips):
    for name in ("in/.hidden/a.wav", "in/._a.wav", "in/REC001", "in/B.WAV"):
        make(name)
    make("in/empty.mp3", b"")
    make("in/cut.dat", clips["word"].path.read_bytes()[:30])
    for suffix, codec in [("ts", "aac"), ("mts", "ac3"), ("m4a", "aac"), ("mp3", "mp3"), ("ogg", "libopus")]:
        path = encode(tmp_path / f"x.{suffix}", clips["word"].samples, codec, rate=48_000)
        path.rename(tmp_path / "in" / f"{suffix}.ts")
    others = {
        "code.ts": b"Go.\n" * 500,
        "picture.webp": b"RIFF\x20\0\0\0WEBPVP8 ",
        "picture.heic": b"\0\0\0\x18ftypheic",
        "notes.txt": "Agenda".encode("utf-16"),
        "list.m3u": b"#EXTM3U\nB.WAV\n",
        "blank": b"",
    }
    for name, content in others.items():
        make(f"in/{name}", content)
    os.mkfifo("in/pipe.wav")
    Path("in/moved.wav").symlink_to("gone")
    expected = "B.WAV REC001 cut.dat empty.mp3 m4a.ts moved.wav mp3.ts mts.ts ogg.ts ts.ts"
    assert places("in") == expected.split()
    assert find_recordings(["in"]).other_files == len(others) + 1


def test_links_are_followed_but_no_folder_is_read_twice(make):
    for name in ("in/real/a.wav", "elsewhere/b.wav", "private/c.wav"):
        make(name)
    links = {"alias": "real", "real/loop": "..", "up": "..", "self": "self", "far": "../elsewhere"}
    for name, target in (links | {"far/back": "../in", "far2": "../elsewhere"}).items():
        Path("in", name).symlink_to(target)
    assert places("in") == ["far/b.wav", "real/a.wav"]


def test_of_several_folders_each_keeps_its_name(make):
    for name in ("mon/a.wav", "tue/a.wav"):
        make(name)
    assert places("mon/", "tue", "mon/a.wav") == ["mon/a.wav", "tue/a.wav", "a.wav"]


def test_recordings_of_one_name_keep_their_suffixes(make, tmp_path):
    for name in ("a.mp3", "A.wav", "a.mp3.flac", "b.wav", "sub/a.wav"):
        make(f"in/{name}")
    make("in/b.srt", b"1\n")
    targets = plan_mirror(find_recordings(["in"]).recordings, ["text"], tmp_path)
    names = [own["text"].relative_to(tmp_path).as_posix() for own in targets]
    assert names == ["A.wav.txt", "a.mp3.txt", "a.mp3.flac.txt", "b.txt", "sub/a.txt"]


def test_a_folder_without_recordings_is_an_error(run, make):
    make("in/notes.md", b"Agenda")
    assert run("in") == (1, "", ["ced: error: no audio or video files in in"])


def test_resuming_writes_only_the_formats_that_are_lacking(run, make, tmp_path, hello):
    make("in/a.wav")
    corrected = make("out/a.txt", b"Hello, Siobhan.")
    assert run("in", "-f", "txt", "-f", "srt", "--output-dir", "out", "--skip-existing")[0] == 0
    assert corrected.read_text() == "Hello, Siobhan." and hello in (tmp_path / "out/a.srt").read_text()


def test_what_a_damaged_recording_gave_is_not_done_until_it_is_whole(run, make, clips, tmp_path):
    whole, arguments = clips["weather"].path.read_bytes(), ["in", "-f", "json", "--output-dir", "out"]
    make("in/cut.wav", whole[: 2 * 32_000])
    make("in/empty.wav", b"")
    for flags in ([], ["--skip-existing"]):
        code, _, err = run(*arguments, *flags)
        assert code == 1
        assert err[2:] == [
            "ced: 0 transcribed, 2 failed",
            "ced: failed: in/cut.wav",
            "ced: failed: in/empty.wav",
        ]
        assert files_in(tmp_path / "out") == ["cut.json", "cut.json.error", "empty.json", "empty.json.error"]
    assert "truncated" in (tmp_path / "out/cut.json.error").read_text()
    make("in/cut.wav", whole)
    make("in/empty.wav")
    assert run(*arguments, "--skip-existing")[0] == 0
    assert files_in(tmp_path / "out") == ["cut.json", "empty.json"]
    assert "error" not in json.loads((tmp_path / "out/cut.json").read_text())


def test_an_interrupted_batch_resumes_with_the_file_that_was_cut_off(run, make, tmp_path, monkeypatch):
    for name in "abc":
        make(f"in/{name}.wav")
    tick = Output.tick

    def interrupt_the_second(output, seconds):
        if (tmp_path / "out/b.txt.partial").exists():
            monkeypatch.setattr(Output, "tick", tick)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Output, "tick", interrupt_the_second)
    code, _, err = run("in", "--output-dir", "out")
    assert code == 130 and err[-1].endswith("2 left to do") and not (tmp_path / "out/b.txt").exists()
    code, _, err = run("in", "--output-dir", "out", "--skip-existing")
    assert code == 0 and err[0].startswith("ced: 2 transcribed") and err[0].endswith("1 already done")


def test_neither_a_bug_in_ced_nor_an_unwritable_name_stops_the_batch(run, make, tmp_path, monkeypatch):
    for name in "abc":
        make(f"in/{name}.wav")
    (tmp_path / "out/b.txt").mkdir(parents=True)
    write = Output.write

    def fail_once(output, event):
        monkeypatch.setattr(Output, "write", write)
        raise ZeroDivisionError

    monkeypatch.setattr(Output, "write", fail_once)
    code, _, err = run("in", "--output-dir", "out", "--skip-existing")
    assert code == 1 and files_in(tmp_path / "out") == ["c.txt"]
    assert err[:2] == [
        "ced: error: in/a.wav: ZeroDivisionError()",
        "ced: error: cannot write out/b.txt: is a directory",
    ]


def test_a_model_that_does_not_load_is_reported_once(make, capsys):
    shutil.copy(make("in/a.wav"), "in/b.wav")
    with pytest.raises(SystemExit, match="1"):
        main(["transcribe", "in", "--model", "enormous", "--output-dir", "out"])
    assert capsys.readouterr().err.count("\n") == 1
