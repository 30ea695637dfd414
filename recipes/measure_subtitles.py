"""Measures how soon live subtitles are written, and where they break.

Usage: python recipes/measure_subtitles.py long/*.flac
"""

import argparse

import numpy as np

import ced
from ced.text.scripts import ends_sentence
from ced.text.subtitles import CueCutter

TICK_SECONDS = 0.1  # how often a server reports its progress


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", nargs="+")
    parser.add_argument("--model", default="base")
    arguments = parser.parse_args()
    model, delays, texts = ced.load(arguments.model), [], []
    for path in arguments.audio:
        cutter, letter_times = CueCutter(live=True), []
        events = list(model.events(path))
        ticks = [(time, None) for time in np.arange(0, events[-1].audio_time, TICK_SECONDS)]
        timeline = [(event.audio_time, event) for event in events] + ticks
        for time, event in sorted(timeline, key=lambda each: each[0]):
            if isinstance(event, ced.Commit):
                letter_times += [time] * letters(event.text)
            for cue in cutter.feed(event) if event else cutter.tick(time):
                texts.append(" ".join(cue.lines))
                delays.append(time - letter_times[letters(texts[-1]) - 1])
                del letter_times[: letters(texts[-1])]
    print(f"{len(texts)} cues, of which {sum(not letters(text) for text in texts)} are punctuation alone")
    print(
        "Seconds after the last word's commit, p50 / p90 / most:",
        np.percentile(delays, [50, 90, 100]).round(2),
    )
    print(f"Later than 1.5 s: {sum(delay > 1.5 for delay in delays)}")
    print(f"Ending a sentence: {np.mean(list(map(ends_sentence, texts))):.0%}")
    print(f"Ending at any mark: {np.mean([not text[-1].isalnum() for text in texts]):.0%}")


def letters(text: str) -> int:
    return sum(map(str.isalnum, text))


if __name__ == "__main__":
    main()
