"""Fits the shortlist of a checkpoint's output layer, and checks how often it holds the best token."""

import argparse
import random
from collections.abc import Sequence
from unittest.mock import patch

import numpy as np

import ced
from ced.audio.units import SAMPLE_RATE
from ced.data.corpora import load_corpus
from ced.engine.native.engine import NativeEngine
from ced.support.environment import models_dir
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.shortlist import Shortlist
from ced.whisper.weights import Floats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("speech", nargs="+", help="training manifests")
    parser.add_argument("--check", action="append", default=[], help="a manifest of other speech; repeatable")
    parser.add_argument("--rows", type=int, default=8000, help="how many states to fit on")
    args = parser.parse_args()
    model, stock = ced.load(args.model, threads=1), Checkpoint.open(args.model).load_weights()
    end_of_text = model.recogniser.tokenizer.end_of_text
    shortlist = Shortlist.fit(stock, states(model, args.speech, args.rows), end_of_text)
    (folder := models_dir() / "shortlists").mkdir(exist_ok=True)
    (folder / f"whisper-{args.model}.safetensors").write_bytes(shortlist.to_bytes(stock))

    for manifest in args.check:
        true, estimated, is_missed = shortlist.tails(stock, states(model, [manifest], 800))
        print(
            f"{manifest}: the best token is listed in {1 - is_missed.mean():.1%} of {len(true)} rows."
            f" The other tokens have {true.mean():.1%} of the probability,"
            f" which is estimated with a mean error of {abs(true - estimated).mean():.1%}."
        )


def states(model: ced.Model, manifests: Sequence[str], count: int) -> Floats:
    """The decoder's last hidden state for about `count` scored rows.

    Most clips are streamed. Some are also translated, and some go through offline Whisper, so that the states
    cover each use of the decoder.
    """
    rows: list[Floats] = []
    read = NativeEngine.read

    def recording(engine, requests):
        hidden, attentions = read(engine, requests)
        rows.extend(hidden[:, : engine.dimensions.decoder.width].copy())
        return hidden, attentions

    clips = [clip for manifest in manifests for clip in load_corpus(manifest).clips]
    random.Random(0).shuffle(clips)
    with patch.object(NativeEngine, "read", recording):
        for index, clip in enumerate(clips):
            if len(rows) >= count:
                break
            samples = clip.read(SAMPLE_RATE)[0][: 6 * SAMPLE_RATE]
            offline, translate = index % 16 == 7, index % 8 == 3 and model.recogniser.translates
            model.transcribe(samples, live=not offline, offline=offline, translate=translate)
    return np.stack(rows)


if __name__ == "__main__":
    main()
