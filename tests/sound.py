"""A private PulseAudio server, whose microphone plays files."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from live_server import PATIENCE_SECONDS, wait_until


@contextmanager
def private_sound_system():
    """The environment in which the device `stage` hears whatever `paplay` plays."""
    if sys.platform != "linux" or not (shutil.which("pulseaudio") and shutil.which("paplay")):
        pytest.skip("needs pulseaudio, pulseaudio-utils and libasound2-plugins")
    with tempfile.TemporaryDirectory() as name:  # a socket's path must be short
        folder = Path(name)
        # PortAudio aborts where ALSA has no default device.
        devices = 'pcm.stage { type pulse device "stage.monitor" }\npcm.default stage\nctl.hw { type hw }\n'
        (folder / "alsa.conf").write_text(devices)
        environment = os.environ | {
            "PULSE_SERVER": f"unix:{folder}/socket",
            "PULSE_RUNTIME_PATH": name,
            "PULSE_STATE_PATH": name,
            "PULSE_COOKIE": f"{folder}/cookie",
            "ALSA_CONFIG_PATH": f"{folder}/alsa.conf",
        }
        modules = [
            "--load=module-null-sink sink_name=stage rate=44100 norewinds=1",
            f"--load=module-native-protocol-unix socket={folder}/socket auth-cookie={folder}/cookie",
        ]
        arguments = [
            "pulseaudio",
            "-n",
            "--exit-idle-time=-1",
            "--use-pid-file=no",
            "--log-level=0",
            *modules,
        ]
        with subprocess.Popen(arguments, env=environment) as server:
            try:
                wait_until(lambda: server.poll() is not None or _answers(environment))
                assert server.poll() is None
                yield environment
            finally:
                server.kill()


def _answers(environment):
    return subprocess.run(["pactl", "info"], env=environment, capture_output=True).returncode == 0


def play(environment, clip):
    subprocess.run(["paplay", clip.path], env=environment, check=True, timeout=PATIENCE_SECONDS)
