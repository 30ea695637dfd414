"""Validation sets that are as hard as a meeting, from the speakers that `ced train` holds out.

hard-talk has turns with short gaps, overlap, one-word answers, a faint speaker, echo and noise. hard-words
has single words between silences, half of them in the telephone's band. hard-read has `--dev` with
hesitations, echo and noise: its sentences go on across pauses, which spliced turns do not.
"""

import argparse
import json
import re
import wave
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from ced.audio.units import SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.data.corpora import load_corpus
from ced.training.acoustics import in_room, over_telephone, with_noise
from ced.training.data import is_held_out

SCENES, SCENE_SECONDS, WORDS = 32, 25, 120
PHRASE_GAP_SECONDS = 0.08
LONGEST_TURN_SECONDS = 7
HESITATION_SECONDS = (0.3, 1.6)
_UNIT = r"\b(\w|oh|zero|one|two|three|four|five|six|seven|eight|nine|ten|\w+teen|\w+ty|hundred)\b"
SPELLING = re.compile(f"{_UNIT} {_UNIT}", re.IGNORECASE)  # it can be written in too many ways to score


@dataclass(frozen=True)
class Turn:
    clip: Clip
    text: str
    start: float
    end: float

    def read(self) -> Samples:
        """At one level, with no silence at its ends."""
        samples = self.clip.read(SAMPLE_RATE)[0][int(self.start * SAMPLE_RATE) : int(self.end * SAMPLE_RATE)]
        loud = np.flatnonzero(np.abs(samples) > 0.05 * np.abs(samples).max())
        samples = samples[max(loud[0] - SAMPLE_RATE // 20, 0) : loud[-1] + SAMPLE_RATE // 10]
        return samples * (0.05 / samples.std())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", nargs="+", help="training manifests. Those with word times give phrases")
    parser.add_argument("--noise", required=True, help="a manifest of noise and music")
    parser.add_argument("--dev", required=True, help="a manifest with word times")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    clips = [clip for source in args.speech for clip in load_corpus(source).clips]
    turns, words = defaultdict(list), []
    for clip in clips:
        if clip.text and clip.language == "en" and is_held_out(clip.speaker, clip.audio):
            turns[clip.speaker] += phrases(clip)
            words += single_words(clip)
    noises, random = load_corpus(args.noise).clips, np.random.default_rng(0)
    speakers = [own for own in turns.values() if own]
    write(args.out, "hard-talk", [scene(speakers, words, noises, random) for _ in range(SCENES)])
    chosen = [words[at] for at in random.permutation(len(words))[:WORDS]]
    write(args.out, "hard-words", [alone(word, random) for word in chosen])
    write(args.out, "hard-read", [halting(clip, noises, random) for clip in load_corpus(args.dev).clips])


def phrases(clip: Clip) -> list[Turn]:
    if not clip.words:
        found = [Turn(clip, clip.text, 0, clip.duration)]
    else:
        gaps = [
            at for at, (a, b) in enumerate(pairwise(clip.words), 1) if b.start - a.end > PHRASE_GAP_SECONDS
        ]
        runs = [clip.words[first:stop] for first, stop in pairwise([0, *gaps, len(clip.words)])]
        found = [
            Turn(clip, " ".join(word.text for word in run), max(run[0].start - 0.04, 0), run[-1].end + 0.04)
            for run in runs
        ]
    return [
        turn
        for turn in found
        if turn.end - turn.start < LONGEST_TURN_SECONDS and not SPELLING.search(turn.text)
    ]


def single_words(clip: Clip) -> list[Turn]:
    """Those said alone, and short ones that end a phrase, which are nearly as clear."""
    found = [turn for turn in phrases(clip) if " " not in turn.text]
    return found + [
        Turn(clip, word.text, word.start, word.end + 0.04)
        for word, following in pairwise(clip.words or ())
        if following.start - word.end > 0.2 and 0.25 < word.end - word.start < 0.5
    ]


def scene(
    speakers: list[list[Turn]], words: list[Turn], noises: list[Clip], random: np.random.Generator
) -> tuple[Samples, str]:
    shares = np.sqrt([len(own) for own in speakers])
    present = random.choice(len(speakers), 3, replace=False, p=shares / shares.sum())
    gains_db = [0, random.uniform(-8, 0), random.uniform(-24, -12)]
    samples, texts, end = np.zeros((SCENE_SECONDS + 12) * SAMPLE_RATE, np.float32), [], SAMPLE_RATE
    while end < SCENE_SECONDS * SAMPLE_RATE:
        who = random.integers(3)
        choices = words if random.random() < 0.25 else speakers[present[who]]
        turn = choices[random.integers(len(choices))]
        if turn.text in texts:
            continue
        gap = random.choice([random.uniform(-0.4, 0), random.uniform(0, 0.6), random.uniform(0.6, 2.5)])
        said, start = turn.read() * 10 ** (gains_db[who] / 20), end + int(gap * SAMPLE_RATE)
        samples[start : start + len(said)] += said
        end = max(end, start + len(said))
        texts.append(turn.text)
    return recorded(samples[: end + SAMPLE_RATE], noises, random), " ".join(texts)


def halting(clip: Clip, noises: list[Clip], random: np.random.Generator) -> tuple[Samples, str]:
    gaps = [
        (a.end + b.start) / 2 for a, b in pairwise(clip.words) if b.start - a.end > PHRASE_GAP_SECONDS / 4
    ]
    parts = np.split(
        clip.read(SAMPLE_RATE)[0], [int(at * SAMPLE_RATE) for at in gaps if random.random() < 0.7]
    )
    padded = [np.pad(part, (0, int(random.uniform(*HESITATION_SECONDS) * SAMPLE_RATE))) for part in parts]
    return recorded(np.concatenate(padded), noises, random), clip.text


def recorded(samples: Samples, noises: list[Clip], random: np.random.Generator) -> Samples:
    noise = noises[random.integers(len(noises))].read(SAMPLE_RATE)[0]
    return with_noise(in_room(samples, random), noise, random.uniform(15, 35))


def alone(word: Turn, random: np.random.Generator) -> tuple[Samples, str]:
    samples = np.pad(word.read() * 10 ** (random.uniform(-20, 6) / 20), (SAMPLE_RATE // 2, SAMPLE_RATE))
    return over_telephone(samples) if random.random() < 0.5 else samples, word.text


def write(
    folder: Path, name: str, clips: list[tuple[Samples, str]], fields: list[dict] | None = None
) -> None:
    """`fields` go into each clip's line of the manifest."""
    (folder / name).mkdir(parents=True, exist_ok=True)
    with (folder / f"{name}.jsonl").open("w", encoding="utf-8") as manifest:
        for index, (samples, text) in enumerate(clips):
            with wave.open(str(folder / (path := f"{name}/{index:03}.wav")), "wb") as file:
                file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
            seconds = round(len(samples) / SAMPLE_RATE, 3)
            line = {"audio_filepath": path, "duration": seconds, "text": text.lower(), "language": "en"}
            print(json.dumps(line | (fields[index] if fields else {})), file=manifest)


if __name__ == "__main__":
    main()
