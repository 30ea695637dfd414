"""What the recorder and the tests both do with the product, through its public interface alone."""

import wave
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import ced
from ced.cli.app import build_app

SAMPLES = Path(ced.__file__).parent / "samples"

# For each setting of a stream, the ends of its documented range, or each of its forms.
SETTINGS = {
    "sample_rate": [4000, 384_000],
    "language": ["en", "en-US", "German", "auto", "de,fr", "zh-TW"],
    "latency": ["low", "balanced", "accurate"],
    "chunk_ms": [160, 180, 1280],
    "look_ahead_ms": [0, 20, 1280],
    "prompt": ["Siobhan"],
    "endpoint_ms": [100, 10_000],
    "vad": [False, True],
    "keyterms": [["Siobhan"]],
    "turns": [False, True],
    "turn_wait_ms": [200, 10_000],
    "revise": [False, True],
    "numerals": [False, True],
    "speakers": [False],  # True needs the speaker model, unless each channel is a speaker
    "translate": [False, True],
    "multichannel": [False, True],
    "channels": [1, 8],
}
# Together these give every optional event and field.
EVERY_OPTION = dict.fromkeys(["turns", "revise", "translate", "multichannel", "speakers"], True)
# The settings that every release's server knows.
EVERY_SETTING = {
    "sample_rate": 16_000,
    "language": "en",
    "latency": "low",
    "chunk_ms": 320,
    "look_ahead_ms": 360,
    "prompt": "Siobhan.",
    "endpoint_ms": 500,
    "vad": True,
}


def read_int16(name):
    with wave.open(str(SAMPLES / f"{name}.wav")) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def run_ced(command, **variables):
    """The standard output of a command that succeeds."""
    run = CliRunner().invoke(build_app(), command.split(), env=variables, catch_exceptions=False)
    assert run.exit_code == 0, run.output
    return run.stdout


def raised(action):
    """The public classes of the error, or none if there is no error."""
    try:
        action()
    except Exception as error:
        return public_bases(type(error)) or [type(error).__name__]
    return []


def public_bases(kind):
    return [base.__name__ for base in kind.__mro__ if base.__name__ in ced.__all__]
