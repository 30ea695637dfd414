"""`ced listen` through real PortAudio, on a private PulseAudio server whose microphone plays a file."""

import json
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from ctypes.util import find_library

import numpy as np
import pytest
from sound import play
from spoken import word_errors, words

from ced.audio import microphone
from ced.audio.microphone import InputDevice, Microphone, choose_device
from ced.errors import AudioError

LISTEN = [sys.executable, "-m", "ced", "listen"]
TIMEOUT_SECONDS = 120

needs_portaudio = pytest.mark.skipif(not find_library("portaudio"), reason="needs PortAudio")


@contextmanager
def listening(environment, *arguments):
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*LISTEN, "--mic", "stag", *arguments], env=environment, text=True, **pipes
    ) as process:
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        try:
            assert any(line.startswith("Listening to stage at ") for line in process.stderr)
            yield process
        finally:
            watchdog.cancel()
            process.kill()


@needs_portaudio
def test_words_arrive_live_and_ctrl_c_closes_the_open_segment(sound_system, clips):
    arguments = ["--model", "tiny", "--threads", "1", "--language", "en", "--no-vad", "--format", "jsonl"]
    with listening(sound_system, *arguments) as process:
        play(sound_system, clips["kitchen"])
        assert any(json.loads(line)["type"] == "commit" for line in process.stdout)
        process.send_signal(signal.SIGINT)
        *_, segment, done = map(json.loads, process.stdout)
        assert process.wait() == 0
    assert (segment["type"], segment["reason"], done["type"]) == ("segment", "end", "done")
    assert words(done["text"])[-1] == "kitchen"
    assert word_errors(clips["kitchen"].text, done["text"]) <= 1  # chunks fall anywhere in live sound


@needs_portaudio
def test_a_server_can_do_the_listening(sound_system, clips, tiny):
    from live_server import running_server

    with (
        running_server(tiny) as server,
        listening(sound_system, "--url", server.ws_url, "--language", "en", "--timestamps") as process,
    ):
        play(sound_system, clips["kitchen"])
        time, _, text = process.stdout.readline().partition(" ")
        assert re.fullmatch(r"\[\d\d:\d\d]", time) and word_errors(clips["kitchen"].text, text) <= 1
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0


@needs_portaudio
def test_ctrl_c_is_the_end_that_replaces_an_earlier_transcript(sound_system, tiny, tmp_path):
    from live_server import running_server

    (old := tmp_path / "old.jsonl").write_text("earlier work")
    with (
        running_server(tiny) as server,
        listening(sound_system, "--url", server.ws_url, "-o", old) as process,
    ):
        assert old.read_text() == "earlier work"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert [json.loads(path.read_text().splitlines()[-1])["type"] for path in tmp_path.iterdir()] == ["done"]


@needs_portaudio
def test_saved_audio_is_whole_after_a_kill_and_never_written_over(sound_system, clips, tiny, tmp_path):
    arguments = ["--model", "tiny", "--language", "en", "--save-audio", saved := tmp_path / "call.wav"]
    with listening(sound_system, *arguments) as process:
        play(sound_system, clips["kitchen"])
        assert process.stdout.readline()
    kept = saved.read_bytes()
    assert word_errors(clips["kitchen"].text, tiny.transcribe(saved, language="en").text) <= 1
    again = subprocess.run([*LISTEN, *arguments], env=sound_system, capture_output=True, text=True)
    assert "never written over" in again.stderr and saved.read_bytes() == kept


@needs_portaudio
def test_devices_are_listed(sound_system):
    result = subprocess.run([*LISTEN, "--list-devices"], env=sound_system, capture_output=True, text=True)
    assert re.search(r"^\d+ +stage +ALSA +\d+ +\d+ Hz", result.stdout, re.MULTILINE)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere sounddevice carries its own PortAudio")
def test_no_portaudio_says_how_to_get_it():
    script = (
        "import ctypes.util; ctypes.util.find_library = lambda name: None; import ced.cli.main as m; m.main()"
    )
    result = subprocess.run([sys.executable, "-c", script, "listen"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "apt install libportaudio2" in result.stderr


@needs_portaudio
def test_no_device_says_what_to_do(monkeypatch):
    monkeypatch.setattr("sounddevice.query_devices", list)
    with pytest.raises(AudioError, match="no microphone found: connect one"):
        microphone.input_devices()


def test_a_device_is_chosen_by_default_number_or_name():
    names = {2: "USB Audio", 5: "USB Audio (front)", 7: "Built-in"}
    devices = [InputDevice(index, name, "ALSA", 2, 48_000, index == 7) for index, name in names.items()]
    assert [choose_device(devices, wanted).index for wanted in (None, "5", "usb audio", "FRONT")] == [
        7,
        5,
        2,
        5,
    ]
    with pytest.raises(AudioError, match=r"2 \(USB Audio\), 5 "):
        choose_device(devices, "usb")
    with pytest.raises(AudioError, match="--list-devices"):
        choose_device(devices, "3")


@needs_portaudio
@pytest.mark.parametrize(("seconds", "cause"), [(1, "stopped giving audio"), (3, "fell 2 s behind")])
def test_recorded_audio_is_given_before_an_error(monkeypatch, seconds, cause):
    import sounddevice

    monkeypatch.setattr(microphone, "STALL_SECONDS", 0)
    monkeypatch.setattr(microphone, "MAX_BACKLOG_SECONDS", 2)
    source = Microphone(InputDevice(0, "USB", "ALSA", 2, 8000, True))
    with suppress(sounddevice.CallbackStop):
        for _ in range(seconds + 1):
            source._record(
                np.tile(np.float32([0.2, 0.0]), (8000, 1)), 8000, None, sounddevice.CallbackFlags()
            )
    assert source.level_db == pytest.approx(-20)
    blocks = []
    with pytest.raises(AudioError, match=cause):
        blocks.extend(source.blocks(threading.Event()))
    assert sum(map(len, blocks)) / 8000 == source.recorded_seconds >= 2
