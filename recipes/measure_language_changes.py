"""Measures language detection in a stream whose language changes at every sentence, after a 0.3 s pause.

Usage: python recipes/measure_language_changes.py test-multilingual.jsonl [--language de,es,fr]
"""

import argparse
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path

import numpy as np

import ced
from ced.audio.units import SAMPLE_RATE, Samples
from ced.audio.vad import VAD_SAMPLES, VoiceDetector
from ced.audio.wav import WavRecording
from ced.data.clips import Clip
from ced.data.corpora import load_corpus

GAP_SAMPLES = round(0.3 * SAMPLE_RATE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default="base")
    parser.add_argument("--language")
    parser.add_argument("--save", type=Path, help="keep the audio in this new file")
    parser.add_argument("--finished", action="store_true", help="hear it as a finished recording")
    arguments = parser.parse_args()
    by_language = defaultdict(list)
    for clip in load_corpus(arguments.corpus).clips:
        by_language[clip.language].append(clip)
    clips = list(chain.from_iterable(zip(*by_language.values(), strict=False)))
    parts = [np.pad(speech(clip), (0, GAP_SAMPLES)) for clip in clips]
    audio, ends = np.concatenate(parts), np.cumsum(list(map(len, parts))) / SAMPLE_RATE
    if arguments.save:
        with WavRecording(arguments.save, SAMPLE_RATE, 1) as recording:
            recording.write(audio)
    heard: defaultdict[int, Counter] = defaultdict(Counter)
    model = ced.load(arguments.model, threads=1)
    events = model.recording_events if arguments.finished else model.events
    for event in events(audio, language=arguments.language):
        for word in event.words if isinstance(event, ced.Commit) else ():
            heard[int(ends.searchsorted(word.start + 0.1))][event.language] += len(word.text)
    right = sum(2 * heard[at][clip.language] > heard[at].total() for at, clip in enumerate(clips))
    print(f"{right} of {len(clips)} sentences have most of their text in their own language")


def speech(clip: Clip) -> Samples:
    """The clip without its leading and trailing silence, at a standard level."""
    samples = clip.read(SAMPLE_RATE)[0]
    windows = samples[: len(samples) // VAD_SAMPLES * VAD_SAMPLES]
    voiced = np.flatnonzero(np.array(VoiceDetector().probabilities(windows)) > 0.5)
    if len(voiced):
        samples = samples[max(voiced[0] - 2, 0) * VAD_SAMPLES : voiced[-1] * VAD_SAMPLES]
    return samples * (0.05 / samples.std())


if __name__ == "__main__":
    main()
