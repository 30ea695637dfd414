"""Record a release: its interface as data, and a small file of each format that it writes.

In a checkout of the release, with the `dev` extra:

    PYTHONPATH=$PWD:$PWD/tests python PATH/TO/tests/released/record.py

It writes the folder of that version beside this script, and the tests here then hold the code to it too.
A folder that exists is never written again: a test that fails against it has found a break.
"""

import json
import re
import shutil
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import command_surface
import library_surface
import server_surface
import stored_formats
import torch
from as_a_user import SAMPLES
from commit_features_probe import stream_with_features
from live_server import server_process
from random_checkpoint import write_checkpoint
from safetensors.torch import load_file

import ced
from ced.whisper.adapter import Adapter
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.shortening import short_silence

CHECKOUT = Path(ced.__file__).parents[1]


def write_json(path, value, depth):
    """Indented down to `depth`, so that each fact has one line."""

    def lines(value, level):
        if level == depth or not isinstance(value, dict) or not value:
            return json.dumps(value)
        items = [
            f"{' ' * (level + 1)}{json.dumps(name)}: {lines(item, level + 1)}" for name, item in value.items()
        ]
        return "{\n" + ",\n".join(items) + f"\n{' ' * level}}}"

    path.write_text(lines(value, 0) + "\n", encoding="utf-8")


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def record_interface(out):
    model = ced.load("tiny", device="cpu", threads=1)
    write_json(out / "library.json", {name: part(model) for name, part in library_surface.PARTS.items()}, 3)
    write_json(out / "commands.json", command_surface.record(), 3)
    with server_process("--max-streams", "2") as server:
        query, sent = server_surface.CONVERSATION_QUERY | {"progress": "true"}, server_surface.CONVERSATION
        received = server_surface.converse(server, query, sent)
        rows = [
            {"query": query},
            *({"sent": each} for each in sent),
            *({"received": each} for each in received),
        ]
        write_lines(out / "conversation.jsonl", rows)
        described = server_surface.describe_server(server)
    # Not every code can be provoked from outside.
    errors = (CHECKOUT / "docs" / "protocol.md").read_text(encoding="utf-8").partition("## Errors")[2]
    codes = re.findall(r"^\| `(\w+)` \|", errors.partition("\n## ")[0], re.MULTILINE)
    assert codes
    write_json(out / "server.json", described | {"error_codes": codes}, 2)
    shutil.copy(CHECKOUT / "server" / "stream_file.py", out)


def record_training(out):
    """The model is stored too: an adapter fits only weights that are the same to the bit."""
    write_checkpoint(
        "model", width=8, letters_only=True, dtype=torch.float16, seed=20
    )  # it writes many words
    stored_formats.train(steps=3, calibration_minutes=3)
    assert "commit_head/out.bias" in load_file("run/adapter.safetensors")
    shutil.copytree("model", out / "model")
    for name in ("adapter.safetensors", "checkpoint.pt"):
        shutil.copy(Path("run") / name, out)
    _, vectors = stream_with_features("model", out / "adapter.safetensors", "weather")
    write_lines(out / "adapter-features.jsonl", vectors[:3])  # later ones hang on random weights' near ties


def record_commit_head(out):
    """The shipped head with just enough silence memory to stream, so that it outlives the shipped file."""
    silence = short_silence(Checkpoint.open("tiny").load_network(), 150, 150)
    shipped = Adapter.read(CHECKOUT / "models" / "whisper-tiny.safetensors")
    Path("tiny-head.safetensors").write_bytes(replace(shipped, lora={}, silence=silence).to_bytes())
    shutil.copy("tiny-head.safetensors", out)
    transcript, vectors = stream_with_features("tiny", out / "tiny-head.safetensors", "demo")
    write_lines(out / "tiny-head-features.jsonl", vectors)
    write_lines(out / "tiny-head-words.jsonl", [[word.text, word.confidence] for word in transcript.words])


def record_transcripts_and_results(out):
    Path("transcript.json").write_text(stored_formats.transcribe("json", ["kitchen"]), encoding="utf-8")
    Path("events.jsonl").write_text(stored_formats.transcribe("jsonl"), encoding="utf-8")
    events = [json.loads(line) for line in Path("events.jsonl").read_text(encoding="utf-8").splitlines()]

    # The optional parts of the format, as another system would write them. It gets one word wrong.
    peer = [
        {"type": "system", "version": 1, "name": "Peer", "model": "tiny", "offline": False, "chunk_ms": 400}
    ]
    for event in events:
        if event["type"] in ("partial", "commit", "done") and event["file"] != "audio/train.wav":
            row = {name: event[name] for name in ("type", "file", "audio_time")}
            row |= {
                "text": event["text"].replace("lights", "nights"),
                "wall_time": event["audio_time"] + 0.25,
            }
            costs = {"compute_seconds": 0.9, "cpu_seconds": 0.8, "peak_memory_mb": 500}
            peer.append(row | costs if event["type"] == "done" else row)
    peer.append({"type": "error", "file": "audio/train.wav", "message": "it gave up"})
    write_lines(Path("peer.jsonl"), peer)

    # The samples have no word times but the model's own.
    speech = []
    for name in ("kitchen", "weather"):
        file = f"audio/{name}.wav"
        words = [word for event in events if event["file"] == file for word in event.get("words", ())]
        row = {"audio_filepath": file, "text": (SAMPLES / f"{name}.txt").read_text(encoding="utf-8").strip()}
        speech.append(row | {"language": "en", "words": [[w["text"], w["start"], w["end"]] for w in words]})
    # A wrong word gives the baseline errors to take a ratio to, and a wrong language gives a CER.
    speech = [
        row | {"text": row["text"].replace("kitchen", "garden").replace("cold", "mild")} for row in speech
    ]
    speech.append({"audio_filepath": "audio/train.wav", "text": "My brother", "language": "ja"})
    write_lines(Path("speech.jsonl"), speech)
    write_lines(Path("nonspeech.jsonl"), [{"audio_filepath": "audio/train.wav"}])
    stored_formats.evaluate()
    for name in ("transcript.json", "events.jsonl", "peer.jsonl", "speech.jsonl", "nonspeech.jsonl"):
        shutil.copy(name, out)
    shutil.copy("results/results.json", out)


def main():
    out = Path(__file__).resolve().parent / ced.__version__
    if out.exists():
        sys.exit(f"{out} exists: a release is recorded once")
    print(f"Recording {CHECKOUT} in {out}")
    with TemporaryDirectory() as name, chdir(name):
        recorded = Path(name) / "recorded"
        recorded.mkdir()
        stored_formats.copy_audio(Path(name))
        for record in (record_training, record_commit_head, record_transcripts_and_results, record_interface):
            record(recorded)
        shutil.copytree(recorded, out)


if __name__ == "__main__":
    main()
