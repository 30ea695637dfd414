"""Fits the classifier that tells speech from other sounds, on what several checkpoints decode from both.

Each sound is heard live and as a finished recording. The speech is mostly single words, faint or distorted,
since longer speech is seldom in doubt.
"""

import argparse
import pickle
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

import ced
from ced.audio.units import SAMPLE_RATE, Samples
from ced.data.clips import Clip
from ced.data.corpora import load_corpus
from ced.decoding.heads import (
    SPEECH_HEAD,
    SPEECH_HEAD_VERSION,
    SPEECH_THRESHOLD,
    Weights,
    probability,
    speech_features,
    write_weights,
)
from ced.decoding.language import StartTokenProbs
from ced.decoding.passages import PassageReader
from ced.decoding.records import AudioContext, TokenStep
from ced.settings import StreamSettings
from ced.streaming.recording import RecordingState
from ced.streaming.state import StreamState
from ced.streaming.stream import Stream, source_events
from ced.training.acoustics import at_speed, in_room, over_telephone, through_microphone, with_noise
from ced.training.calibration import fit_head
from ced.training.examples import pick

SOUNDS = {"base": 1200, "tiny": 700, "base.en": 700, "small": 200, "small.en": 200}  # how many each one hears
NOISE_SHARE = 0.65  # most noises never get past the voice detector
FOLDS = 4
PROMPT = "We spoke about the house, and about what it would cost."


@dataclass
class Sound:
    """One sound and its label. It also stands in for the speech head while that sound is heard.

    It records the features each time that the decoder asks, and always answers no, so that the decoder asks
    again with more audio.
    """

    is_speech: bool
    source: str
    readings: list[NDArray[np.float32]] = field(default_factory=list)
    has_begun: bool = True  # False while earlier speech plays, which is accepted and not recorded

    @property
    def fold(self) -> int:
        return zlib.crc32(self.source.encode()) % FOLDS

    def accepts(self, start: StartTokenProbs, rows: Sequence[TokenStep], context: AudioContext) -> bool:
        if self.has_begun:
            self.readings.append(speech_features(start, rows, context))
        return not self.has_begun


def cut(clip: Clip, start: float, seconds: float) -> Samples:
    return replace(clip, offset=start, duration=seconds).read(SAMPLE_RATE)[0]


def draw_noise(clips: Sequence[Clip], random: Generator) -> tuple[Clip, Samples]:
    lengths = np.array([clip.duration for clip in clips])
    clip = clips[random.choice(len(clips), p=lengths / lengths.sum())]
    samples = cut(clip, random.uniform(0, max(clip.duration - 5, 0)), 5)
    return clip, at_speed(samples, random.uniform(0.8, 1.25))


def draw_speech(clips: Sequence[Clip], timed: Sequence[Clip], random: Generator) -> tuple[Clip, Samples]:
    """Draws a word cut tightly from a sentence, a word that was said alone, or the start of any clip."""
    kind = random.random()
    if kind < 0.45:
        clip = pick(timed, random)
        words = [word for word in clip.words if word.end - word.start > 0.2]
        word = pick(words, random)
        return clip, cut(clip, word.start, word.end - word.start)
    single_words = [each for each in clips if each.text and " " not in each.text]
    clip = pick(clips if kind > 0.6 else single_words, random)
    samples = clip.read(SAMPLE_RATE)[0]
    first = max(np.argmax(np.abs(samples) > 0.2 * np.abs(samples).max()) - SAMPLE_RATE // 4, 0)
    return clip, samples[first : first + int(random.uniform(1, 3.5) * SAMPLE_RATE)]


def distorted(samples: Samples, random: Generator) -> Samples:
    if random.random() < 0.6:
        samples = np.pad(samples, (SAMPLE_RATE // 2, SAMPLE_RATE))
    for share, change in ((0.25, in_room), (0.3, through_microphone)):
        samples = change(samples, random) if random.random() < share else samples
    samples = over_telephone(samples) if random.random() < 0.4 else samples
    return samples / (np.abs(samples).max() + 1e-6) * 10 ** (random.uniform(-36, 0) / 20)


def gather(name: str, speech: Sequence[Clip], noises: Sequence[Clip], random: Generator) -> list[Sound]:
    model, sounds = ced.load(name, threads=1), []
    speech = [clip for clip in speech if clip.language in model.languages]
    timed = [clip for clip in speech if len(clip.words) > 8]
    for _ in range(SOUNDS[name]):
        is_speech = random.random() > NOISE_SHARE
        clip, samples = draw_speech(speech, timed, random) if is_speech else draw_noise(noises, random)
        if is_speech and random.random() < 0.3:
            samples = with_noise(samples, draw_noise(noises, random)[1], random.uniform(3, 25))
        samples = distorted(samples, random).astype(np.float32)
        language = (clip.language or "en") if random.random() < 0.7 else None
        settings = StreamSettings.resolve(
            language=model.recogniser.tokenizer.choose_language(language),
            latency=random.choice(["low", "balanced", "accurate"], p=[0.2, 0.6, 0.2]).item(),
            prompt=PROMPT if random.random() < 0.2 else "",
        )
        # ESC-10 names the takes of one recording with a final letter. They must stay in the same fold.
        source = clip.speaker or clip.audio.stem.rstrip("ABCDEF")
        live, finished = Sound(is_speech, source, has_begun=False), Sound(is_speech, source)
        stream = Stream(StreamState(replace(model.recogniser, speech_policy=live), settings))
        if random.random() < 0.2:
            before = pick(timed, random)
            stream.feed(np.pad(cut(before, 0, before.words[4].end), (0, SAMPLE_RATE)))
        live.has_begun = True
        stream.feed(samples)
        stream.finish()
        reader = PassageReader(model.recogniser.engine, model.recogniser.tokenizer, finished)
        list(source_events(RecordingState(reader, model.recogniser.speaker_model, settings), [samples]))
        sounds += [sound for sound in (live, finished) if sound.readings]
    return sounds


def fit(sounds: Sequence[Sound]) -> Weights:
    features = np.concatenate([sound.readings for sound in sounds])
    labels = [float(sound.is_speech) for sound in sounds for _ in sound.readings]
    return fit_head(torch.from_numpy(features), torch.tensor(labels), 0)


def cross_validate(sounds: Sequence[Sound]) -> None:
    """A sound passes if any of its readings does. No speaker or noise is on both sides of a fold."""
    passed: dict[bool, list[bool]] = {True: [], False: []}
    for fold in range(FOLDS):
        weights = fit([sound for sound in sounds if sound.fold != fold])
        for sound in (each for each in sounds if each.fold == fold):
            best = max(probability(weights, features) for features in sound.readings)
            passed[sound.is_speech].append(best >= SPEECH_THRESHOLD)
    for is_speech, name in ((True, "speech"), (False, "noises that were read as words")):
        print(f"Held-out {name}: {sum(passed[is_speech])} of {len(passed[is_speech])} pass")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", nargs="+", help="training manifests, one of them with word times")
    parser.add_argument("--noise", required=True, help="a manifest of noise and music")
    parser.add_argument("--work", type=Path, required=True, help="a folder for progress, so a run can resume")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    speech = [clip for source in args.speech for clip in load_corpus(source).clips]
    noises = load_corpus(args.noise).clips
    sounds: list[Sound] = []
    for seed, name in enumerate(SOUNDS):
        if not (saved := args.work / f"{name}.pickle").exists():
            saved.write_bytes(pickle.dumps(gather(name, speech, noises, np.random.default_rng(seed))))
        sounds += pickle.loads(saved.read_bytes())
    cross_validate(sounds)
    write_weights(SPEECH_HEAD, SPEECH_HEAD_VERSION, fit(sounds))


if __name__ == "__main__":
    main()
