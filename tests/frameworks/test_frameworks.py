"""The frameworks' own plugins, at their default settings, in an environment of their own."""

import json
import subprocess
import threading
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import pytest
from live_server import PATIENCE_SECONDS, pcm, running_server, spoken
from spoken import hesitating, word_errors

from ced.audio.wav import wav_header

HERE = Path(__file__).parent
PYTHON = HERE.parents[1] / ".venv-frameworks" / "bin" / "python"

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="make install-frameworks")


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny, api_keys=("KEY",)) as running:
        yield running


@contextmanager
def client(framework, plugin, server, path):
    """Its records, as they come."""
    command = [PYTHON, HERE / f"{framework}_client.py", plugin, f"127.0.0.1:{server.port}", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(PATIENCE_SECONDS, process.kill)
        watchdog.start()
        try:
            yield map(json.loads, process.stdout)
        finally:
            watchdog.cancel()
            process.kill()


def until_all_is_said(records, text):
    heard = []
    for record in records:
        heard.append(record)
        if spoken(finals(heard))[-1:] == spoken(text)[-1:] or record["type"] == "error":
            break
    return heard


def finals(records):
    return " ".join(record["text"] for record in records if record["type"] == "final_transcript")


@pytest.mark.parametrize("plugin", ["openai", "openai-realtime"])
def test_livekit(server, sample, plugin):
    with client("livekit", plugin, server, sample.path) as records:
        assert word_errors(sample.text, next(records)["text"]) <= 1
        if plugin == "openai":  # by default it uploads each turn
            return
        heard = until_all_is_said(records, sample.text)
        kinds = [record["type"] for record in heard]
        assert word_errors(sample.text, finals(heard)) <= 1
        assert (
            kinds.index("start_of_speech")
            < kinds.index("interim_transcript")
            < kinds.index("final_transcript")
        )
        if kinds.count("end_of_speech") < kinds.count("start_of_speech"):
            assert next(records)["type"] == "end_of_speech"


def test_livekit_ends_the_turns_itself_with_a_model_that_has_no_detection(server, clips):
    kitchen = clips["kitchen"]
    with client("livekit", "openai-live", server, kitchen.path) as records:
        next(records)  # the upload
        heard = until_all_is_said(records, kitchen.text)
    kinds = [record["type"] for record in heard if record["type"] != "interim_transcript"]
    assert kinds == ["start_of_speech", "end_of_speech", "final_transcript"]
    assert word_errors(kitchen.text, finals(heard)) <= 1


@pytest.mark.parametrize("plugin", ["deepgram", "flux"])
def test_livekit_gets_one_turn_across_a_hesitation(server, clips, tmp_path, plugin):
    audio = pcm(hesitating(clips, 0.9))[: 4 * 32_000]
    (path := tmp_path / "turn.wav").write_bytes(wav_header("s16le", 16_000, 1) + audio)
    with client("livekit", plugin, server, path) as records:
        heard = list(takewhile(lambda record: record["type"] != "end_of_speech", records))
    kinds = [record["type"] for record in heard]
    assert word_errors(clips["kitchen"].text, finals(heard)) <= 1 and finals(heard).endswith("kitchen.")
    assert (
        kinds.index("start_of_speech") < kinds.index("interim_transcript") < kinds.index("final_transcript")
    )
    if plugin == "flux":
        assert heard[-2] == {"type": "preflight_transcript", "text": finals(heard)}
    else:
        assert kinds[0] == "whole" and word_errors(clips["kitchen"].text, heard[0]["text"]) <= 1


@pytest.mark.parametrize("service", ["deepgram", "flux", "openai", "openai-realtime"])
def test_pipecat(server, sample, service):
    with client("pipecat", service, server, sample.path) as records:
        heard = until_all_is_said(records, sample.text)
    assert word_errors(sample.text, finals(heard)) <= 1, heard
    assert (service != "openai") == any(record["type"] == "interim_transcript" for record in heard)
