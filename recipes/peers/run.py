"""Runs one peer over a manifest and saves its events for `ced eval --events`. A second run resumes.

Runs in the peers' own environment: see install.sh.
"""

import argparse
import json
import logging
import os
import sys
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    offline = ["faster-whisper", "faster-whisper-beam", "faster-whisper-batched"]
    parser.add_argument("system", choices=["local-agreement", "align-att", "moonshine", *offline])
    parser.add_argument("manifest", type=Path, help="a NeMo-style manifest")
    parser.add_argument("--out", type=Path, required=True, help="the folder for SYSTEM.jsonl")
    parser.add_argument("--limit", type=int, help="take this many clips, the same ones as `ced eval --limit`")
    parser.add_argument("--model", default="base", help="a Whisper size or hub id")
    parser.add_argument("--language", default="en")
    parser.add_argument("--step-ms", type=int, default=1000, help="audio given to a live system at a time")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    # Read by torch, CTranslate2 and ONNX Runtime when they are imported.
    os.environ.update(
        OMP_NUM_THREADS=str(args.threads), HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1"
    )
    if args.threads == 1:
        os.environ["MOONSHINE_ORT_SINGLE_THREAD"] = "1"
    logging.disable(logging.WARNING)  # WhisperLiveKit logs every step; its errors still show
    from faster_whisper import decode_audio
    from systems import SAMPLE_RATE, SYSTEMS, Weights

    files = choose_files(args.manifest, args.limit)
    kind = SYSTEMS[args.system]
    header = {"type": "system", "version": 1, "name": kind.name, "offline": kind.offline, "model": args.model}
    header |= {"language": args.language} | ({} if kind.offline else {"chunk_ms": args.step_ms})
    path = args.out / f"{args.system}.jsonl"
    finished = resume(path, header)
    files = [file for file in files if file not in finished]
    if not files:
        return

    system = kind(Weights.fetch(args.model, Path(sys.prefix) / "models"), args.language, args.step_ms / 1000)
    list(system.steps(decode_audio(str(args.manifest.parent / files[0]))[: SAMPLE_RATE * 3 // 2]))  # warm up
    for number, file in enumerate(files, 1):
        events = record(system, decode_audio(str(args.manifest.parent / file)))
        with path.open("a", encoding="utf-8") as output:
            output.write("".join(json.dumps({**event, "file": file}) + "\n" for event in events))
        print(f"{kind.name} {number}/{len(files)}: {events[-1]['text']}", file=sys.stderr, flush=True)


def choose_files(manifest: Path, limit: int | None) -> list[str]:
    lines = manifest.read_text(encoding="utf-8-sig").splitlines()
    files = [json.loads(line)["audio_filepath"] for line in lines if line.strip()]
    count = min(limit or len(files), len(files))
    return [files[index * len(files) // count] for index in range(count)]


def resume(path: Path, header: dict) -> set[str]:
    """Starts the file, or truncates it after its last whole clip. Returns the clips that it holds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text(json.dumps(header) + "\n", encoding="utf-8")
        return set()
    lines = path.read_bytes().split(b"\n")[:-1]
    records = [json.loads(line) for line in lines]
    if records[:1] != [header]:
        sys.exit(f"{path} holds a run with other settings: choose another --out")
    last = max(index for index, record in enumerate(records) if record["type"] in ("system", "done"))
    os.truncate(path, sum(len(line) + 1 for line in lines[: last + 1]))
    return {record["file"] for record in records if record["type"] == "done"}


def record(system, samples) -> list[dict]:
    """One clip's events. `wall_time` is when each would appear if the audio came at real-time pace."""
    events: list[dict] = []
    text = partial = ""
    times = {"audio_time": 0.0, "wall_time": 0.0}
    cpu_start = time.process_time()
    start = before = time.perf_counter()
    for step in system.steps(samples):
        now, cpu_now = time.perf_counter(), time.process_time()
        wall_time = max(times["wall_time"], step.audio_time) + now - before
        times, before = {"audio_time": step.audio_time, "wall_time": round(wall_time, 4)}, now
        if committed := step.committed if text else step.committed.lstrip():
            events.append({"type": "commit", "text": committed, **times})
            text, partial = text + committed, ""
        if step.partial != partial:
            partial = step.partial
            events.append({"type": "partial", "text": partial, **times})
    cost = {"cpu_seconds": round(cpu_now - cpu_start, 4), "compute_seconds": round(now - start, 4)}
    return [*events, {"type": "done", "text": text, **times, **cost}]


if __name__ == "__main__":
    main()
