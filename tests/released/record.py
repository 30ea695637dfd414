"""Record a release: its interface as data, and a small file of each format that it writes.

In a checkout of the release, with the `dev` extra:

    PYTHONPATH=$PWD:$PWD/tests python PATH/TO/tests/released/record.py

It writes the folder of that version beside this script, and the tests here then hold the code to it too.
It holds only the files that differ from the last release's, and only what the user docs and `--help` show.
A folder that exists is never written again: a test that fails against it has found a break.
"""

import json
import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import command_surface
import library_surface
import page_options
import server_surface
import stored_formats
import torch
from as_a_user import SAMPLES, SETTINGS
from head_probe import judge, stream_with_features
from live_server import server_process
from superset import RELEASES, copy_files

import ced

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
        write_json(out / "page-options.json", page_options.record(server), 2)
        query, sent = server_surface.CONVERSATION_QUERY, server_surface.CONVERSATION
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
    """It is for the first release's small random model: an adapter fits only the same weights, to the bit."""
    stored_formats.train(steps=3)
    shutil.copy("run/adapter.safetensors", out)
    earlier, now = (torch.load(path, weights_only=True) for path in ("checkpoint.pt", "run/checkpoint.pt"))
    if (now.keys(), now["format_version"]) != (earlier.keys(), earlier["format_version"]):
        shutil.copy("run/checkpoint.pt", out)


def record_heads(out):
    """Each shipped head, with some of its inputs and the probabilities that it gives them."""
    for name, turns in (("commit-head", False), ("turn-head", True)):
        head = Path(shutil.copy(CHECKOUT / "models" / f"{name}.json", out))
        vectors = stream_with_features("tiny", "tiny-head.safetensors", "demo", turns)[1][:8]
        assert vectors
        write_lines(out / f"{name}-cases.jsonl", zip(vectors, judge(head, vectors), strict=True))


def without_undocumented(value, words):
    """The JSON of `ced eval`, without the fields that its page does not name."""
    if isinstance(value, list):
        return [without_undocumented(item, words) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {name: item for name, item in value.items() if name in words or re.search(r"_p\d\d_ms$", name)}
    for name in kept.keys() & {"systems", "comparisons"}:
        kept[name] = without_undocumented(kept[name], words)
    for name in kept.keys() & {"corpora", "languages"} if "systems" not in kept else ():
        kept[name] = {part: without_undocumented(figures, words) for part, figures in kept[name].items()}
    return kept


def documented_results(results):
    page = (CHECKOUT / "docs" / "evaluation.md").read_text(encoding="utf-8").partition("## results.json")[2]
    return without_undocumented(results, {*re.findall(r"`(\w+)`", page), *SETTINGS})


def record_transcripts_and_results(out):
    for name in stored_formats.TRANSCRIPTS:
        Path(name).write_text(stored_formats.transcribe(name), encoding="utf-8")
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
            if event["type"] == "commit":
                row["words"] = [word | {"speaker": 0} for word in event["words"]]
            if event["type"] == "done":
                peer.append(row | {"type": "translation"})
                row["translated_text"] = row["text"]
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
    for row in speech:
        turn = {"speaker": "A", "text": row["text"], "start": row["words"][0][1], "end": row["words"][-1][2]}
        row |= {"keyterms": ["lights"], "turns": [turn], "translation": row["text"]}
    speech.append({"audio_filepath": "audio/train.wav", "text": "My brother", "language": "ja"})
    write_lines(Path("speech.jsonl"), speech)
    write_lines(Path("nonspeech.jsonl"), [{"audio_filepath": "audio/train.wav"}])
    stored_formats.evaluate()
    for name in (*stored_formats.TRANSCRIPTS, "peer.jsonl", "speech.jsonl", "nonspeech.jsonl"):
        shutil.copy(name, out)
    results = json.loads(Path("results/results.json").read_text(encoding="utf-8"))
    write_json(out / "results.json", documented_results(results), 2)


def main():
    out = Path(__file__).resolve().parent / ced.__version__
    if out.exists():
        sys.exit(f"{out} exists: a release is recorded once")
    print(f"Recording {CHECKOUT} in {out}")
    with TemporaryDirectory() as name, chdir(name):
        recorded, earlier = Path(name) / "recorded", Path(name) / "earlier"
        recorded.mkdir()
        for folder in (earlier, Path(name)):
            copy_files(RELEASES[-1], folder)
        stored_formats.copy_audio(Path(name))
        for record in (record_training, record_heads, record_transcripts_and_results, record_interface):
            record(recorded)
        for path in list(recorded.iterdir()):
            if (earlier / path.name).exists() and (earlier / path.name).read_bytes() == path.read_bytes():
                path.unlink()
        shutil.copytree(recorded, out)


if __name__ == "__main__":
    main()
