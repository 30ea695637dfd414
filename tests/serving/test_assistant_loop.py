"""The assistant in docs/voice-agents.md, as it is printed, against a real server."""

import asyncio
import os
import re
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pytest
from hearing import matches
from live_server import PATIENCE_SECONDS, pcm, running_server, spoken, wait_until
from spoken import silence

from ced import Segment, SpeechStart, TurnEnd
from ced.serving import client

PAGE = Path(__file__).resolve().parents[2] / "docs" / "voice-agents.md"
# It notes its process and its text, and goes on about the kitchen until it is stopped.
VOICE = f"""
import os, sys, time
text = sys.stdin.read()
with open("said", "a") as said:
    print(os.getpid(), text, file=said)
time.sleep({PATIENCE_SECONDS} if "kitchen" in text else 0)
"""

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it looks for a process with signal 0")


@pytest.fixture
def program(tmp_path):
    section = PAGE.read_text(encoding="utf-8").partition("## A complete assistant")[2]
    path = tmp_path / "assistant.py"
    path.write_text(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], encoding="utf-8")
    return path


def test_it_answers_each_turn_and_stops_talking_when_the_user_begins(tiny, clips, program):
    kitchen, train, said = clips["kitchen"], clips["train"], program.with_name("said")
    said.touch()
    with (
        running_server(tiny, api_keys=("KEY",)) as server,
        subprocess.Popen(
            [sys.executable, program, server.ws_url, sys.executable, "-S", "-c", VOICE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=program.parent,
            env=os.environ | {"CED_API_KEY": "KEY"},
        ) as assistant,
    ):

        def hear(*parts):
            assistant.stdin.write(pcm(np.concatenate(parts)))
            assistant.stdin.flush()

        def line():
            return assistant.stdout.readline().decode().strip()

        watchdog = threading.Timer(PATIENCE_SECONDS, assistant.kill)
        watchdog.start()
        try:
            hear(kitchen.samples, silence(2.5))
            assert matches(first := line().removeprefix("user: "), kitchen.text)
            assert line() == f"assistant: You said: {first}"
            voice = int(wait_until(said.read_text).split()[0])
            hear(train.samples[:16_000])
            assert line() == "(interrupted)"  # long before this turn is over
            hear(train.samples[16_000:], silence(2.5))
            assistant.stdin.close()
            assert matches(second := line().removeprefix("user: "), train.text)
            assert assistant.wait() == 0
        finally:
            watchdog.cancel()
            assistant.kill()
    assert spoken(said.read_text().splitlines()[1])[1:] == spoken(f"You said: {second}")
    with pytest.raises(ProcessLookupError):
        os.kill(voice, 0)


def test_it_answers_again_after_a_noise_interrupted_it(program, monkeypatch, capsys):
    class Stream:
        async def end(self):
            pass

        async def __aiter__(self):
            yield TurnEnd("Hi.", 1, 1.0, 1)
            yield SpeechStart(2, 2)
            await asyncio.sleep(0)
            yield Segment("", 2, 3, None, "pause", 3)

    @asynccontextmanager
    async def connect(url, **settings):
        yield Stream()

    monkeypatch.setattr(client, "connect", connect)
    monkeypatch.setattr(sys, "argv", [program, "unused", "cat"])
    with Path(os.devnull).open() as nothing:
        monkeypatch.setattr(sys, "stdin", nothing)
        exec(program.read_text(), {})
    assert capsys.readouterr().out == "user: Hi.\n(interrupted)\nassistant: You said: Hi.\n"
