"""Fits the turn head, which tells a pause inside a sentence from one that ends it.

Usage: python recipes/turns/fit.py train-librispeech.jsonl train-varied.jsonl ...
"""

import argparse

import numpy as np
import torch
from labelled import training_scene
from listening import listen

import ced
from ced.data.corpora import load_corpus
from ced.decoding.heads import TURN_HEAD, TURN_HEAD_VERSION, write_weights
from ced.training.calibration import fit_head
from ced.training.data import is_held_out

SENTENCE_SECONDS = 8  # a longer clip without word times is left out, since it may hold several sentences
LATEST_SECONDS = 0.8  # a pause that is judged later than this after a word does not get that word's label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", nargs="+", help="training manifests")
    parser.add_argument("--share", type=float, default=0.06, help="the share of their clips to use")
    arguments = parser.parse_args()
    model, random = ced.load("base", threads=1), np.random.default_rng(0)
    scenes = [
        scene
        for source in arguments.speech
        for clip in load_corpus(source).clips
        if clip.language in model.languages and not is_held_out(clip.speaker, clip.audio)
        if (clip.words or clip.duration < SENTENCE_SECONDS) and random.random() < arguments.share
        if (scene := training_scene(model, clip, random))
    ]
    rows = [
        (asked.features, word.ends_turn)
        for scene, listener in zip(scenes, listen(model, scenes, None), strict=True)
        for asked in listener.asked
        if (word := scene.word_before(asked.audio_time - 0.05)) and word.ends_turn is not None
        if asked.audio_time - word.end < LATEST_SECONDS
    ]
    features, ends = (torch.tensor(np.array(column, np.float32)) for column in zip(*rows, strict=True))
    weights = fit_head(features, ends, 0)
    weights["out.bias"] -= float(ends.mean().logit())  # gives the two classes equal prior odds
    write_weights(TURN_HEAD, TURN_HEAD_VERSION, weights)
    print(f"Wrote {TURN_HEAD}, from {len(ends)} pauses of which {ends.sum():.0f} were ends.")


if __name__ == "__main__":
    main()
