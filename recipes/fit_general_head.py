"""Fits the general commit head, which serves checkpoints that have no head of their own.

It learns from the guesses of several checkpoints, each run without an adapter.
"""

import argparse
from pathlib import Path

import torch

import ced
from ced.decoding.heads import GENERAL_HEAD, GENERAL_HEAD_VERSION, write_weights
from ced.training.calibration import collect_guesses, fit_head
from ced.training.config import TrainingConfig
from ced.training.data import load_data
from ced.training.examples import ExampleSource

# The minutes of audio for each checkpoint. small.en is left out, so that the head can be tested on it.
MINUTES = {"tiny": 8, "base": 12, "base.en": 8, "small": 8, "turbo": 4}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", nargs="+", help="training manifests")
    parser.add_argument("--noise", required=True, help="a manifest of noise and music")
    parser.add_argument("--work", type=Path, required=True, help="a folder for progress, so a run can resume")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    config = TrainingConfig(tuple(args.speech), args.work, noise=(args.noise,))
    for seed, (name, minutes) in enumerate(MINUTES.items()):
        if not (saved := args.work / f"{name}.pt").exists():
            model = ced.load(name, adapter="none", threads=1)
            data = load_data(config, model.languages)
            source = ExampleSource(data.speech, data.noise)
            guesses = collect_guesses(model.recogniser, source, 60 * minutes, seed, lambda share: None)
            torch.save(guesses, saved)
    parts = [torch.load(args.work / f"{name}.pt") for name in MINUTES]
    features, survived = map(torch.cat, zip(*parts, strict=True))
    write_weights(GENERAL_HEAD, GENERAL_HEAD_VERSION, fit_head(features, survived, 0))
    print(f"Wrote {GENERAL_HEAD}, from {len(survived)} guesses of which {survived.mean():.0%} survived.")


if __name__ == "__main__":
    main()
