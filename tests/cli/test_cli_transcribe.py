import json
import locale
import os
import re
import select
import signal
import struct
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from full_disk import disk_full_after
from live_server import running_server, wait_until
from media import encode, encode_tracks
from spoken import word_errors

import ced
from ced.audio.arrays import in_real_time
from ced.cli.main import main
from ced.cli.options import favour_locale
from ced.cli.output import Output

CED = [sys.executable, "-m", "ced"]


def words(text):
    return " ".join(re.findall(r"[a-z]+", text.lower()))


def starts_like(reference, text, errors=1):
    return word_errors(reference, " ".join(text.split()[: len(reference.split())])) <= errors


@pytest.fixture
def run(request, monkeypatch, capsys):
    """Runs `ced transcribe` in this process, on the model that all tests share."""
    real_load = ced.load

    def load(name, **options):
        monkeypatch.setattr(ced, "load", real_load)
        model = request.getfixturevalue("tiny") if name == "base" else real_load(name, **options)
        monkeypatch.setattr(ced, "load", load)
        return model

    monkeypatch.setattr(ced, "load", load)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["transcribe", "--quiet", "--language", "en", *map(str, arguments)])
        return exit.value.code, *capsys.readouterr()

    return run


def test_a_video_gives_its_words(run, tmp_path, clips):
    clip = clips["kitchen"]
    film = encode(tmp_path / "film.mp4", clip.samples, "aac", rate=44_100, layout="stereo", picture=True)
    code, out, err = run(film)
    assert (code, out.count("\n"), err) == (0, 1, "")
    assert word_errors(clip.text, out) <= 1


@pytest.mark.parametrize("mode", [[], ["--offline", "--beam-size", "2"]])
def test_bad_files_cost_only_themselves(run, tmp_path, clips, mode):
    good, cut, nan, empty, absent = (
        tmp_path / f"{name}.wav" for name in ("good", "cut", "nan", "empty", "absent")
    )
    good.write_bytes(clips["kitchen"].path.read_bytes())
    cut.write_bytes(clips["weather"].path.read_bytes()[: 2 * 32_000])
    data = bytearray(encode(nan, clips["train"].samples, "pcm_f32le").read_bytes())
    struct.pack_into("<f", data, len(data) - 400, np.nan)
    nan.write_bytes(data)
    empty.touch()
    files = [empty, cut, absent, nan, good]
    code, out, err = run(*files, "--format", "jsonl", *mode)

    assert code == 1
    causes = ["is empty", "truncated", "no such file", "has NaN"]
    for line, file, cause in zip(err.splitlines(), files[:4], causes, strict=True):
        assert line.startswith(f"ced: error: {file}: {cause}")
    records = [json.loads(line) for line in out.splitlines()]
    endings = [(record["file"], record["type"]) for record in records if record["type"] in ("done", "error")]
    assert endings == [(str(file), "done" if file == good else "error") for file in files]

    def committed(file):
        return words("".join(r["text"] for r in records if r["file"] == str(file) and r["type"] == "commit"))

    assert starts_like("the weather will be cold", committed(cut))
    assert word_errors(clips["train"].text, committed(nan)) <= 1
    assert word_errors(clips["kitchen"].text, committed(good)) <= 1


def test_subtitles_go_to_a_file_each_and_an_unreadable_input_replaces_nothing(run, tmp_path, clips, hello):
    (tmp_path / "absent.srt").write_text("earlier work")
    code, out, _ = run(clips["word"].path, "absent.wav", "--format", "srt", "--output-dir", tmp_path)
    assert (code, out) == (1, "")
    cue = rf"1\n00:00:00,\d{{3}} --> 00:00:0\d,\d{{3}}\n{re.escape(hello)}\n\n"
    assert re.fullmatch(cue, (tmp_path / "word.srt").read_text())
    assert (tmp_path / "absent.srt").read_text() == "earlier work"


def test_several_files_share_one_output_whose_name_gives_the_format(run, tmp_path, clips, hello):
    path = str(clips["word"].path)
    assert run(path, path, "-o", tmp_path / "new" / "all.json") == (0, "", "")
    documents = map(json.loads, (tmp_path / "new" / "all.json").read_text().splitlines())
    assert [(document["file"], document["text"]) for document in documents] == [(path, hello)] * 2


def test_text_of_several_files_is_labelled(run, clips, hello):
    path = clips["word"].path
    assert run(path, path)[1].splitlines() == [f"{path}: {hello}"] * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--language", "klingon"], "klingon"),
        (["--model", "enormous"], "enormous"),
        (["--chunk-ms", "50"], "from 160 to 1280"),
        (["--latency", "fast"], "low, balanced, accurate"),
        (["--beam-size", "5"], "needs --offline"),
        (["b.wav", "--format", "vtt"], "--output-dir"),
        (["b.wav", "-o", "all.tsv"], "--output-dir"),
        (["other/word.wav", "--output-dir", "out"], "would both be written to"),
        (["-f", "txt", "-f", "srt"], "several formats need a file each"),
        (["-f", "txt", "-f", "srt", "-o", "kept.txt"], "several formats need a file each"),
        (["--live", "--offline"], "--live and --offline do not go together"),
        (["--skip-existing"], "add --output-dir"),
        (["--output-dir", "kept.txt"], "is a file"),
        (["--speaker-names", "Ann", "--no-speakers"], "does not go with --no-speakers"),
        (["--speaker-names", " , "], "has no name"),
        (["--speaker-names", "A" * 41], "the limit is 40"),
        (["--speaker-names", "A," * 40], "the limit is 32"),
        (["-o", "interview.mp3"], "named like a recording"),
        (["-o", "talk.CAF"], "named like a recording"),
        (["-o", "talk.docx"], "does not write .docx"),
        (["-o", "talk.ass"], "does not write .ass"),
        (["-o", "talk.srt.gz"], "does not write .gz"),
        (["--audio-track", "2"], "has no audio track 2: it has 1"),
        (["talk", "-o", "./talk"], "is an input"),
        (["-o", "."], "is a folder"),
        (["-o", "kept.txt/below"], "cannot write"),
        (["-o", "kept.txt", "--language", "klingon"], "klingon"),
    ],
)
def test_a_bad_flag_is_one_line_and_changes_nothing(run, tmp_path, monkeypatch, clips, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.txt").write_text("earlier work")
    code, out, err = run(clips["word"].path, *arguments)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert err.startswith("ced: error: ") and cause in err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept.txt": "earlier work"}


@pytest.mark.parametrize(
    ("flags", "name", "start"),
    [
        (["-f", "txt"], "a.out", None),
        ([], "a.md", None),
        ([], "a.ndjson", '{"type"'),
        (["-f", "srt"], "a.sub", "1\n"),
    ],
)
def test_the_flag_or_else_the_suffix_gives_the_format(run, tmp_path, clips, hello, flags, name, start):
    assert run(clips["word"].path, *flags, "-o", tmp_path / name) == (0, "", "")
    assert (tmp_path / name).read_text().startswith(start or hello)


def test_a_name_with_control_characters_stays_on_its_line(run, tmp_path, clips):
    (path := tmp_path / "a\nb\t\x1b\u2028.wav").write_bytes(clips["word"].path.read_bytes())
    lines = run(path, path)[1].splitlines()
    assert [line.split(": ")[0] for line in lines] == [rf"{tmp_path}/a\nb\t\x1b\u2028.wav"] * 2


def test_the_track_with_speech_is_taken_and_named_unless_one_is_chosen(run, tmp_path, clips):
    clip = clips["kitchen"]
    film = encode_tracks(tmp_path / "film.mka", [0 * clip.samples, clip.samples])
    code, out, err = run(film)
    assert code == 0 and word_errors(clip.text, out) <= 1
    assert err.startswith(f"ced: {film}: transcribing audio track 2 of 2")
    assert run(film, "--audio-track", 1) == (0, "", "")


@pytest.fixture(scope="module")
def words_by_mode(tiny, clips):
    """The library's words. Their times and confidences tell which mode gave them."""
    modes = {"finished": {}, **{name: {name: True} for name in ("live", "offline", "revise")}}
    found = {
        mode: [word.to_dict() for word in tiny.transcribe(clips["word"].path, language="en", **own).words]
        for mode, own in modes.items()
    }
    assert found["revise"] != found["live"] != found["finished"] != found["offline"]
    return found


@pytest.mark.parametrize(
    ("flags", "mode"),
    [
        ("", "finished"),
        ("--numerals --no-turns --no-revise -f srt", "finished"),
        ("--reviser tiny", "finished"),
        ("--reviser tiny --live", "revise"),
        ("--revise", "revise"),
        ("--live", "live"),
        ("--realtime", "live"),
        ("-f jsonl", "live"),
        ("--latency balanced", "live"),
        ("--offline", "offline"),
    ],
)
def test_a_file_is_read_in_whole_windows_unless_a_flag_asks_for_a_stream(
    run, clips, words_by_mode, tmp_path, flags, mode
):
    assert run(clips["word"].path, "-f", "json", "--output-dir", tmp_path, *flags.split())[0] == 0
    assert json.loads((tmp_path / "word.json").read_text())["words"] == words_by_mode[mode]


def test_the_progress_names_a_language_only_if_it_was_detected(tiny, clips, monkeypatch, capsys):
    monkeypatch.setattr(ced, "load", lambda name, **options: tiny)
    for flags, is_named in (([], True), (["--language", "en"], False)):
        with pytest.raises(SystemExit, match="0"):
            main(["transcribe", str(clips["kitchen"].path), *flags])
        assert ("ced: kitchen.wav: detected English\n" in capsys.readouterr().err) == is_named


def test_flags_come_from_the_environment_too(run, monkeypatch, clips):
    monkeypatch.setenv("CED_LOOK_AHEAD_MS", "5000")
    assert "look_ahead_ms must be" in run(clips["word"].path)[2]


def test_words_leave_while_standard_input_is_open_and_ctrl_c_keeps_the_rest(sample):
    wav = bytearray(sample.path.read_bytes())
    struct.pack_into("<I", wav, 40, 0xFFFF_FFFF)
    arguments = ["transcribe", "-", "--model", "tiny", "--language", "en", "--threads", "1", "--quiet"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CED, *arguments], **pipes) as process:
        try:
            process.stdin.write(wav)
            process.stdin.flush()
            early = b""
            while len(early.partition(b"\n")[2].split()) < 8:  # the pause ends the first line
                assert select.select([process.stdout], [], [], 120)[0], early
                piece = os.read(process.stdout.fileno(), 1000)
                assert piece, process.stderr.read()
                early += piece
            process.send_signal(signal.SIGINT)
            late, err = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 130
    assert re.fullmatch(rb"ced: error: standard input: interrupted at 0:\d\d\n", err)
    text = (early + late).decode()
    assert text.endswith("\n")
    assert starts_like(" ".join(sample.text.split()[:19]), text, errors=2)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "cut.txt").write_text("earlier work")
    return tmp_path / "out" / "cut.txt"


@pytest.fixture
def cut(tmp_path, clips):
    (tmp_path / "cut.wav").write_bytes(clips["weather"].path.read_bytes()[: 2 * 32_000])
    return tmp_path / "cut.wav"


def text_beside(old, error):
    """What a failed run left where its error says, once the earlier transcript is seen to be whole."""
    assert old.read_text() == "earlier work"
    assert error.endswith(f"{old} is unchanged, and the new text so far is in {old}.partial\n")
    return words(old.with_name("cut.txt.partial").read_text())


@pytest.mark.parametrize("way", ["file", "folder", "shared"])
def test_a_failed_run_leaves_the_earlier_transcript(run, old, cut, clips, way):
    flags = {
        "file": ["-o", old],
        "folder": ["--output-dir", old.parent],
        "shared": [clips["word"].path, "-o", old],
    }
    code, _, err = run(cut, *flags[way])
    assert code == 1 and "truncated" in err
    assert "weather" in text_beside(old, err)


def test_a_full_disk_leaves_the_earlier_transcript(run, old, clips, tiny):
    written = tiny.transcribe(clips["weather"].path, language="en").text[:11]
    with disk_full_after(len(written)):
        code, _, err = run(clips["weather"].path, "-o", old)
    assert code == 1 and err.startswith(f"ced: error: cannot write {old}: ")
    assert text_beside(old, err) == words(written)


@pytest.mark.parametrize("way", ["file", "folder", "shared"])
def test_a_transcript_has_no_name_while_it_grows_or_after_ctrl_c(run, tmp_path, sample, monkeypatch, way):
    target, seen, write = tmp_path / "demo.txt", set(), Output.write

    def write_and_interrupt(output, event):
        write(output, event)
        if isinstance(event, ced.Commit) and not seen:
            seen.update(path.name for path in tmp_path.iterdir())
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Output, "write", write_and_interrupt)
    flags = {
        "file": ["-o", target],
        "folder": ["--output-dir", tmp_path],
        "shared": [sample.path, "-o", target],
    }
    code, _, err = run(sample.path, "--live", *flags[way])  # whole windows would give no word before the end
    assert code == 130 and f"so far is in {target}.partial" in err
    assert seen == {path.name for path in tmp_path.iterdir()} == {"demo.txt.partial"}
    assert words(sample.text).split()[0] in words((tmp_path / "demo.txt.partial").read_text())


@pytest.mark.parametrize("name", ["live.txt", "live.json"])
def test_live_input_grows_in_place(run, tmp_path, sample, monkeypatch, name):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[sample.path.read_bytes()], daemon=True).start()
    before_the_end, write = [], Output.write

    def look_and_write(output, event):
        if isinstance(event, ced.Done):
            before_the_end.append((tmp_path / name).read_text())
        write(output, event)

    monkeypatch.setattr(Output, "write", look_and_write)
    assert run(pipe, "-o", tmp_path / name) == (0, "", "")
    assert words(sample.text).split()[0] in words(before_the_end[0]).split()
    if name.endswith("json"):
        assert (
            json.loads(before_the_end[0] + "]}")["segments"]
            == json.loads((tmp_path / name).read_text())["segments"]
        )


def test_all_that_a_truncated_recording_holds_gets_a_new_name(run, tmp_path, cut):
    assert run(cut, "-o", tmp_path / "cut.json")[0] == 1
    document = json.loads((tmp_path / "cut.json").read_text())
    assert "weather" in document["text"] and "truncated" in document["error"]["message"]


def test_a_finished_run_replaces_the_earlier_transcript(run, old, clips, hello):
    assert run(clips["word"].path, "-o", old) == (0, "", "")
    assert [path.read_text() for path in old.parent.iterdir()] == [hello + "\n"]


def test_a_failed_send_leaves_the_earlier_transcript(tiny, old, cut, capsys):
    with running_server(tiny) as server, pytest.raises(SystemExit, match="1"):
        main(["send", str(cut), "--fast", "--language", "en", "--url", server.ws_url, "-o", str(old)])
    assert "weather" in text_beside(old, capsys.readouterr().err)


def test_send_takes_the_track_with_speech_and_names_its_transcript_last(tiny, tmp_path, clips, monkeypatch):
    film = encode_tracks(tmp_path / "film.mka", [0 * clips["word"].samples, clips["word"].samples])
    target, existed, write = tmp_path / "film.txt", set(), Output.write
    monkeypatch.setattr(Output, "write", lambda *call: (write(*call), existed.add(target.exists())))
    with running_server(tiny) as server, pytest.raises(SystemExit, match="0"):
        main(["send", str(film), "--fast", "--language", "en", "--url", server.ws_url, "-o", str(target)])
    assert words(target.read_text()) and existed == {False}  # the first track is silent


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_send_leaves_the_earlier_transcript(tiny, old, sample, number):
    partial = old.with_name("cut.txt.partial")
    with running_server(tiny) as server:
        command = [*CED, "send", "-", "--fast", "--language", "en", "--url", server.ws_url, "-o", old]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            wav = bytearray(sample.path.read_bytes())
            struct.pack_into("<I", wav, 40, 0xFFFF_FFFF)
            process.stdin.write(wav)
            process.stdin.flush()
            wait_until(lambda: partial.exists() and " " in partial.read_text())
            process.send_signal(number)
            err = process.communicate(timeout=120)[1].decode()
    assert old.read_text() == "earlier work"
    assert words(partial.read_text()).split()[0] == words(sample.text).split()[0]
    if number == signal.SIGTERM:
        assert process.returncode == 130 and text_beside(old, err)


def test_help_and_a_missing_file_do_not_wait_for_torch():
    for arguments in (["--help"], ["transcribe", "--help"], ["transcribe", "absent.wav"]):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", *CED[1:], *arguments], capture_output=True
        )
        assert b"typer" in result.stderr and b"torch" not in result.stderr


@pytest.mark.parametrize("command", [[], ["transcribe"]])
def test_the_help_gives_a_switch_no_value(command, capsys):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    assert "bool" not in capsys.readouterr().out.lower()


def test_pacing_gives_no_sample_before_its_time(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(
        "ced.audio.arrays.time",
        SimpleNamespace(monotonic=lambda: now[0], sleep=lambda seconds: now.insert(0, now[0] + seconds)),
    )
    audio = np.arange(8000, dtype=np.float32)
    given = []
    for piece in in_real_time([audio[:5000], audio[5000:]], 8000):
        given.extend(piece)
        assert now[0] == pytest.approx(100 + len(given) / 8000)
    assert np.array_equal(given, audio)


@pytest.mark.parametrize(
    ("name", "given", "likely"),
    [
        ("de_AT", None, "de"),
        ("French_Canada", None, "fr"),
        ("ga_IE", None, None),
        ("C", None, None),
        (None, None, None),
        ("de_AT", "es", "es"),
        ("de_AT", "auto", "auto"),
    ],
)
def test_the_locale_gives_the_likely_language_unless_a_flag_does(monkeypatch, name, given, likely):
    monkeypatch.setattr(locale, "getlocale", lambda *_: (name, "UTF-8"))
    favour_locale(settings := {"likely_language": given})
    assert settings == {"likely_language": likely}


def test_the_locale_acts_as_the_flag_does(run, monkeypatch, clips):
    """A stream that expects Japanese waits longer for its first words, which shows in the events' times."""
    arguments = [clips["kitchen"].path, "--language", "auto", "-f", "jsonl"]
    flagged, plain = (run(*arguments, "--likely-language", code) for code in ("ja", "auto"))
    monkeypatch.setattr(locale, "getlocale", lambda *_: ("ja_JP", "UTF-8"))
    assert run(*arguments) == flagged != plain
