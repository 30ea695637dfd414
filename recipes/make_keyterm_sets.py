"""Writes two manifests for measuring key terms.

In NAME-rare, a clip's key terms are its own rare words and some distractors. In NAME-unsaid, they are only
the distractors. A word is rare if no transcript of --common has it. The distractors are drawn from the words
that those transcripts have exactly once.

Usage: python recipes/make_keyterm_sets.py test-other.jsonl --common train-librispeech.jsonl --out DIR
"""

import argparse
import json
import random
import re
from collections import Counter
from pathlib import Path

from ced.data.clips import Clip
from ced.data.corpora import load_corpus


def words(clip: Clip) -> list[str]:
    return re.findall(r"(?<![\w'])[a-z]{3,}(?![\w'])", (clip.text or "").lower())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--common", nargs="+", required=True)
    parser.add_argument("--others", type=int, default=100, help="the number of distractors for each clip")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()

    known = [clip for source in arguments.common for clip in load_corpus(source).clips]
    counts = Counter(word for clip in known if clip.language == "en" for word in words(clip))
    once = {word for word, count in counts.items() if count == 1}
    corpus, draw = load_corpus(arguments.corpus), random.Random(0)
    lines: dict[str, list[str]] = {"rare": [], "unsaid": []}
    for clip in corpus.clips:
        others = draw.sample(sorted(once - set(words(clip))), arguments.others)
        rare = [word for word in words(clip) if word not in counts]
        record = {"audio_filepath": str(clip.audio.resolve()), "text": clip.text, "language": clip.language}
        for kind, terms in (("rare", others + rare), ("unsaid", others)):
            lines[kind].append(json.dumps(record | {"words": clip.words, "keyterms": sorted(set(terms))}))
    arguments.out.mkdir(parents=True, exist_ok=True)
    for kind, own in lines.items():
        (arguments.out / f"{corpus.name}-{kind}.jsonl").write_text("\n".join(own) + "\n")


if __name__ == "__main__":
    main()
