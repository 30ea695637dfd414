"""Headless Chromium, with a WAV file for a microphone."""

import shutil
import tempfile
import wave
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium(microphone_wav, *flags, **options):
    """The microphone hears the file over and over, with silences in which a slow machine can catch up."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        padded = Path(folder) / "microphone.wav"
        with wave.open(str(microphone_wav)) as source, wave.open(str(padded), "wb") as target:
            target.setparams(source.getparams())
            second = bytes(2 * source.getframerate())
            target.writeframes(second + source.readframes(source.getnframes()) + 10 * second)
        microphone = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={padded}"]
        arguments = [*QUIET_FLAGS, *microphone, *flags]
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=arguments, **options)
        try:
            yield browser
        finally:
            browser.close()
