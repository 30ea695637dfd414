"""A new setting takes two files: its declaration, and the code that uses it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from live_server import PATIENCE_SECONDS, server_process

ROOT = Path(__file__).resolve().parents[2]

DECLARATION = """\
    trial_ms: int = _setting(10, "Only a trial.", "MS", limits=(10, 90))
    trial: bool = _setting(False, "A trial switch.")
"""
USE = """

class StreamState(StreamState):
    def __init__(self, recogniser, settings, *rest):
        super().__init__(recogniser, settings, *rest)
        print(f"\\n<stream {settings.trial_ms} {settings.trial}>", flush=True)
"""


def copy_with_trial(folder):
    shutil.copytree(ROOT / "ced", folder / "ced")
    for name in ("frontend", "models", "pyproject.toml"):
        (folder / name).symlink_to(ROOT / name)
    settings, state = folder / "ced" / "settings.py", folder / "ced" / "streaming" / "state.py"
    settings.write_text(settings.read_text().replace("    vad: bool", DECLARATION + "    vad: bool"))
    state.write_text(state.read_text() + USE)


def streams(output):
    return {(int(ms), on == "True") for ms, on in re.findall(r"<stream (\d+) (\w+)>", output)}


def test_it_reaches_every_command_the_client_and_ray(tiny, clips, tmp_path, monkeypatch):
    copy_with_trial(tmp_path)
    monkeypatch.chdir(tmp_path)
    with server_process("--trial-ms", "20", "--trial") as server:
        user = subprocess.run(
            [sys.executable, Path(__file__).with_name("trial_user.py"), server.ws_url, clips["word"].path],
            env=os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert user.returncode == 0, user.stderr
        assert streams(server.log()) >= {(15, True), (20, False), (16, False)}
    assert streams(user.stdout) >= {(11, True), (12, True), (13, False), (14, False), (17, False)}
    assert re.search(r"--trial-ms +MS +Only a trial\. From 10 to 90\. Default: 10\.", user.stdout)
    assert re.search(r"--trial +--no-trial +A trial switch\.", user.stdout)
    assert "trial_ms must be a whole number from 10 to 90, not 95" in user.stderr
