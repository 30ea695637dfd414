"""The commands that made the stored files. They run in a folder that holds `audio` and the corpora."""

import json
import shutil
from functools import cache

from as_a_user import SAMPLES, run_ced

CLIPS = ("kitchen", "weather", "train")
TINY = "--model tiny --device cpu --threads 1"
# What `ced transcribe` stores, by the file's name in a release.
TRANSCRIPTS = {
    "transcript.json": "audio/kitchen.wav --format json",
    "transcript-with-options.json": "audio/kitchen.wav --format json --translate --multichannel --speakers",
    "events.jsonl": "audio/kitchen.wav audio/weather.wav audio/train.wav --format jsonl",
    "events-with-options.jsonl": "audio/kitchen.wav --format jsonl --turns --revise --translate",
    "speakers.rttm": "audio/kitchen.wav --format rttm --multichannel",
}


def copy_audio(folder):
    (folder / "audio").mkdir()
    for name in CLIPS:
        shutil.copy(SAMPLES / f"{name}.wav", folder / "audio")
    rows = [json.dumps({"audio_filepath": f"{name}.wav", "language": "en"}) for name in CLIPS]
    (folder / "audio" / "clips.jsonl").write_text("\n".join(rows), encoding="utf-8")


def train(steps):
    flags = f"--steps {steps} --calibration-minutes 0 --rank 2 --batch-seconds 1"
    flags += " --learning-rate 0.05"  # so that a few steps leave a mark
    run_ced(f"train audio/clips.jsonl --out run --model model --device cpu --threads 1 {flags}")


@cache
def transcribe(stored_name):
    return run_ced(f"transcribe {TRANSCRIPTS[stored_name]} --language en --quiet {TINY}")


def evaluate(flags=""):
    """The sweep is given by variables, which `ced eval` reads in a way of its own."""
    sweep = {"MODEL": "tiny", "ADAPTER": "tiny-head.safetensors", "PRECISION": "fp32", "LATENCY": "low"}
    sweep |= {"CHUNK_MS": "320", "LOOK_AHEAD_MS": "200", "PROMPT": "Siobhan."}
    run_ced(
        "eval speech.jsonl nonspeech.jsonl --events events.jsonl --events peer.jsonl --language auto"
        f" --out results --device cpu --threads 1 {flags}",
        **{f"CED_{name}": value for name, value in sweep.items()},
    )
