"""Recordings with known speakers, spliced from manifests that name them.

NAME-talks has 2 to 6 speakers in one room, who take turns with short gaps, overlap and one-word answers.
NAME-alone has a minute of one speaker.
Usage: python recipes/make_conversations.py dev.jsonl --noise train-noise.jsonl --name dev --out DIR
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from make_hard_dev import Turn, phrases, recorded, single_words, write

from ced.audio.units import SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.data.corpora import load_corpus

TALK_SECONDS = ALONE_SECONDS = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", nargs="+", help="manifests with speakers and word times")
    parser.add_argument("--noise", required=True, help="a manifest of noise and music")
    parser.add_argument("--name", required=True)
    parser.add_argument("--count", type=int, default=20, help="the most recordings of each kind")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    by_speaker = defaultdict(list)
    for clip in (clip for source in args.speech for clip in load_corpus(source).clips):
        by_speaker[clip.speaker].append(clip)
    speakers, noises = list(by_speaker.values()), load_corpus(args.noise).clips
    random = np.random.default_rng(0)
    talks = [talk(speakers, noises, random) for _ in range(args.count)]
    enough = [own for own in speakers if sum(clip.duration for clip in own) >= ALONE_SECONDS]
    for kind, made in (("talks", talks), ("alone", list(map(alone, enough[: args.count])))):
        texts = [(samples, " ".join(turn["text"] for turn in turns)) for samples, turns in made]
        write(args.out, f"{args.name}-{kind}", texts, [{"turns": turns} for _, turns in made])


def talk(speakers: list[list[Clip]], noises: list[Clip], random: np.random.Generator) -> tuple[Samples, list]:
    present = [speakers[at] for at in random.choice(len(speakers), random.integers(2, 7), replace=False)]
    gains = 10 ** (random.uniform(-12, 0, len(present)) / 20)
    shares = random.dirichlet([2] * len(present))
    samples, turns, end = np.zeros((TALK_SECONDS + 30) * SAMPLE_RATE, np.float32), [], SAMPLE_RATE
    while end < TALK_SECONDS * SAMPLE_RATE:
        who = random.choice(len(present), p=shares)
        clip = present[who][random.integers(len(present[who]))]
        choices: list[Turn] = single_words(clip) if random.random() < 0.25 else phrases(clip)
        if not choices or (turn := choices[random.integers(len(choices))]).text in [t["text"] for t in turns]:
            continue
        gap = random.choice([random.uniform(-0.4, 0), random.uniform(0, 0.6), random.uniform(0.6, 1.5)])
        said, start = turn.read() * gains[who], end + int(gap * SAMPLE_RATE)
        samples[start : start + len(said)] += said
        end = max(end, start + len(said))
        times = {"start": start / SAMPLE_RATE, "end": (start + len(said)) / SAMPLE_RATE}
        turns.append({"speaker": clip.speaker, "text": turn.text, **times})
    return recorded(samples[: end + SAMPLE_RATE], noises, random), turns


def alone(clips: list[Clip]) -> tuple[Samples, list]:
    taken = clips[: np.searchsorted(np.cumsum([clip.duration for clip in clips]), ALONE_SECONDS) + 1]
    samples = np.concatenate([clip.read(SAMPLE_RATE)[0] for clip in taken])
    return samples, [{"speaker": clip.speaker, "text": clip.text} for clip in taken]


if __name__ == "__main__":
    main()
