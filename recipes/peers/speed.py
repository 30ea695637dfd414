"""Measures the CPU time per second of audio for the peers and for ced, on the same clips and one thread.

Runs in ced's environment. Nothing is reused from an earlier run, so use an idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import ced
from ced.audio.files import read_audio
from ced.audio.units import SAMPLE_RATE
from ced.data.corpora import load_corpus

RUN_PEER = Path(__file__).with_name("run.py")
Costs = dict[str, float]  # CPU seconds per audio second, by system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the environment that install.sh built")
    parser.add_argument("--clips", type=Path, help="a manifest, for the live peers against ced")
    parser.add_argument("--limit", type=int, default=6, help="how many of its clips")
    parser.add_argument("--long", type=Path, help="a manifest whose first clip is long, for faster-whisper")
    parser.add_argument("--earlier", type=Path, help="a checkout of another version of ced, to run as well")
    parser.add_argument("--rounds", type=int, default=1, help="how often to run them all, for a median")
    parser.add_argument("--model", default="base")
    parser.add_argument("--language", default="en")
    parser.add_argument("--latency", default="balanced", help="ced's preset")
    args = parser.parse_args()
    if not args.clips and not args.long:
        parser.error("give --clips, --long or both")
    rounds = range(args.rounds)
    if args.clips:
        live = ["local-agreement", "align-att", "moonshine"]
        report(args.clips, [measure(args, args.clips, args.limit, live) for _ in rounds])
    if args.long:
        report(args.long, [measure(args, args.long, 1, ["faster-whisper"]) | offline(args) for _ in rounds])


def measure(args: argparse.Namespace, manifest: Path, limit: int, peers: list[str]) -> Costs:
    common = [str(manifest.resolve()), "--limit", str(limit), "--threads", "1"]
    common += ["--model", args.model, "--language", args.language]
    own = [*common, "--latency", args.latency, "--device", "cpu", "--no-offline"]
    with tempfile.TemporaryDirectory() as out:
        for peer in peers:
            run([str(args.peers / "bin" / "python"), str(RUN_PEER), peer, *common, "--out", out])
        costs = evaluate([*own, *(f"--events={out}/{peer}.jsonl" for peer in peers)], "ced")
    return costs | (evaluate(own, f"ced in {args.earlier.name}", args.earlier) if args.earlier else {})


def evaluate(flags: list[str], name: str, checkout: Path | None = None) -> Costs:
    with tempfile.TemporaryDirectory() as out:
        run([sys.executable, "-m", "ced", "eval", *flags, "--out", out], checkout)
        systems = json.loads(Path(out, "results.json").read_text(encoding="utf-8"))["systems"]
    if any(system["failed"] for system in systems):
        sys.exit("some clips failed, so the systems did not hear the same audio")
    systems[0]["name"] = name
    return {system["name"]: system["cpu_per_audio_second"] for system in systems}


def offline(args: argparse.Namespace) -> Costs:
    model = ced.load(args.model, device="cpu", threads=1)
    samples = read_audio(load_corpus(str(args.long)).clips[0].audio)
    model.transcribe(samples[:SAMPLE_RATE], offline=True, language=args.language)  # a warm-up
    started = time.process_time()
    model.transcribe(samples, offline=True, language=args.language)
    return {"ced int8, offline": (time.process_time() - started) * SAMPLE_RATE / len(samples)}


def run(command: list[str], folder: Path | None = None) -> None:
    if subprocess.run(command, stdout=subprocess.DEVNULL, check=False, cwd=folder).returncode:
        sys.exit(f"failed: {' '.join(command)}")


def report(manifest: Path, rounds: list[Costs]) -> None:
    costs = defaultdict(list)
    for measured in rounds:
        for name, cost in measured.items():
            costs[name].append(cost)
    print(f"\n{manifest.name}\n\n| System | CPU s per audio s | Range | ÷ ced |\n|---|---|---|---|")
    for name, own in costs.items():
        ratio = median(own) / median(costs["ced"])
        print(f"| {name} | {median(own):.3f} | {min(own):.3f} to {max(own):.3f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
