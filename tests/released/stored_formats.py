"""The commands that made the stored files. They run in a folder that holds `audio` and the corpora."""

import json
import shutil

from as_a_user import SAMPLES, run_ced

CLIPS = ("kitchen", "weather", "train")
TINY = "--model tiny --device cpu --threads 1"


def copy_audio(folder):
    (folder / "audio").mkdir()
    for name in CLIPS:
        shutil.copy(SAMPLES / f"{name}.wav", folder / "audio")
    rows = [json.dumps({"audio_filepath": f"{name}.wav", "language": "en"}) for name in CLIPS]
    (folder / "audio" / "clips.jsonl").write_text("\n".join(rows), encoding="utf-8")


def train(steps, calibration_minutes=0):
    flags = f"--steps {steps} --calibration-minutes {calibration_minutes} --rank 2 --batch-seconds 1"
    flags += " --learning-rate 0.05"  # so that a few steps leave a mark
    run_ced(f"train audio/clips.jsonl --out run --model model --device cpu --threads 1 {flags}")


def transcribe(format, names=CLIPS):
    files = " ".join(f"audio/{name}.wav" for name in names)
    return run_ced(f"transcribe {files} --format {format} --language en --quiet {TINY}")


def evaluate():
    """The sweep is given by variables, which `ced eval` reads in a way of its own."""
    sweep = {"MODEL": "tiny", "ADAPTER": "tiny-head.safetensors", "PRECISION": "fp32", "LATENCY": "low"}
    sweep |= {"CHUNK_MS": "320", "LOOK_AHEAD_MS": "200", "PROMPT": "Siobhan."}
    run_ced(
        "eval speech.jsonl nonspeech.jsonl --events events.jsonl --events peer.jsonl --language auto"
        " --out results --device cpu --threads 1",
        **{f"CED_{name}": value for name, value in sweep.items()},
    )
