"""What every command shares: Ctrl-C while it starts, wildcards, and the wording of a wrong flag."""

import json
import os
import re
import subprocess
import sys

import pytest

from ced.cli.main import main

# This starts ced as the `ced` script does, and raises Ctrl-C when the named module is imported. An extension
# module that is interrupted while it loads raises an ImportError, as the finder here does.
INTERRUPTED = """
import signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == module:
            sys.meta_path.remove(self)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("initialization failed") from None

signal.signal(signal.SIGINT, signal.default_int_handler)
module = sys.argv.pop(1)
sys.meta_path.insert(0, Finder())
from ced.cli.main import main
main()
"""
# Each worker of `ced eval` gets Ctrl-C before it has imported anything.
INTERRUPTED_WORKER = """
import os, signal, sys
if "--multiprocessing-fork" in sys.orig_argv:
    os.kill(os.getpid(), signal.SIGINT)
"""


@pytest.mark.parametrize(
    ("module", "command"),
    [
        ("typer", "--help"),
        ("ced.events", "transcribe talk.wav"),
        ("ced.cli.commands.serve", "serve --port 0"),
        ("numpy", "eval corpus.jsonl --out results"),
    ],
)
def test_ctrl_c_during_an_import_ends_the_command_quietly(module, command, tmp_path):
    words = [sys.executable, "-c", INTERRUPTED, module, *command.split()]
    run = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert (run.returncode, run.stdout, run.stderr) == (130, "", "")


@pytest.mark.skipif(os.name != "posix", reason="it needs a signal mask")
def test_a_worker_that_is_starting_leaves_ctrl_c_to_its_parent(tmp_path, monkeypatch, capfd, sample):
    (tmp_path / "sitecustomize.py").write_text(INTERRUPTED_WORKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(SystemExit):
        main(["eval", str(sample.path), "--out", str(tmp_path / "out"), "--model", str(tmp_path)])
    assert re.fullmatch(r"ced: error: .*config\.json.*\n", capfd.readouterr().err)


def test_on_windows_wildcards_name_files_and_other_values_stay_as_typed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ced.cli.app._SHELL_EXPANDS_WILDCARDS", False)
    monkeypatch.chdir(tmp_path)
    for name in ("b.wav", "a.wav", "take[1] x.mp3", "take1 y.mp3", "notes.txt"):
        (tmp_path / name).touch()
    with pytest.raises(SystemExit):
        main(["transcribe", "*.wav", "take[1]*", "none?.flac", "-f", "jsonl", "--prompt", "*"])
    files = [json.loads(line)["file"] for line in capsys.readouterr().out.splitlines()]
    assert files == ["a.wav", "b.wav", "take[1] x.mp3", "none?.flac"]


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        ("--encoding pcm", {}, "'--encoding': 'pcm' is not one of 's16le', 'f32le', 'mulaw', 'alaw'"),
        ("--chunk-ms 1.5", {}, "'--chunk-ms': it must be a whole number, not '1.5'"),
        ("--threads 0", {}, "'--threads': it must be at least 1, not '0'"),
        ("--beam-size 17", {}, "'--beam-size': it must be at most 16, not '17'"),
        ("", {"CED_VAD": "maybe"}, "'--vad': it must be true or false, not 'maybe'"),
    ],
)
def test_a_wrong_value_is_explained_in_plain_words(flags, variables, cause, monkeypatch, capsys):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit) as exit:
        main(["transcribe", "talk.wav", *flags.split()])
    assert exit.value.code == 2
    assert f"Invalid value for {cause}" in " ".join(capsys.readouterr().err.replace("│", "").split())
