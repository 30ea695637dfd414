"""Splices short clips into sets that resemble conversation. The same input always gives the same sets.

`dev` makes sets for choosing settings, from `--dev` and the speakers that `ced train` holds out:
  dev-dialogues  Three minutes each of short turns, one-word answers, numbers, hesitations and overlap. Each
                 speaker's phrases keep their order. `condition` is clean, telephone, gated or room.
  hard-talk      25 s each of unrelated turns, with a faint speaker, reverberation and noise.
  hard-words     Single words between silences, half of them in the telephone's band.
  hard-read      `--dev` with hesitations, reverberation and noise.
  hard-runs      Digits that are said up to eight times in a row, from any speaker who has word times.

`speakers` makes sets for scoring who spoke, from all the speakers that it is given:
  NAME-wide       Conversations of 1 to 4 voices, with short turns, one-word answers and some overlap.
  NAME-telephone  The same kind over a telephone line: 300 to 3,400 Hz, in 8-bit mu-law.
  NAME-rooms      The same kind with reverberation, noise and interruptions. Pitch and pace vary.
  NAME-alone      One speaker's clips, as they were recorded.
"""

import argparse
import json
import re
import wave
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from ced.audio.units import SAMPLE_RATE, Samples
from ced.data.clips import Clip, TimedWord
from ced.data.corpora import load_corpus
from ced.training.acoustics import at_speed, in_room, over_telephone, with_noise
from ced.training.data import is_held_out
from ced.training.examples import pick

DIALOGUES, DIALOGUE_SECONDS = 8, 180
CONDITIONS = ("clean", "telephone", "gated", "room")
SCENES, SCENE_SECONDS, WORDS = 32, 25, 120
MOST_VOICES, LEAST_VOICE_SECONDS = 4, 3
RUNS, DIGITS = 48, ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
PHRASE_GAP_SECONDS = 0.08
LONGEST_TURN_SECONDS = 7
HESITATION_SECONDS = (0.3, 1.6)
SPEECH_LEVEL = 0.05
_DIGIT = r"(oh|zero|one|two|three|four|five|six|seven|eight|nine|ten|\w+teen|\w+ty|hundred)"
_UNIT = rf"\b(\w|{_DIGIT})\b"
SPELLING = re.compile(f"{_UNIT} {_UNIT}", re.IGNORECASE)  # letters or digits, whose written forms vary
NUMBER = re.compile(rf"(\w\w+ )?{_DIGIT}( {_DIGIT})+", re.IGNORECASE)

Recording = tuple[Samples, dict[str, Any]]  # the audio, and the fields of its line in the manifest


@lru_cache(maxsize=256)
def audio_of(clip: Clip) -> Samples:
    return clip.read(SAMPLE_RATE)[0]


@dataclass(frozen=True)
class Phrase:
    clip: Clip
    text: str
    start: float
    end: float
    words: tuple[TimedWord, ...] = ()

    def read(self) -> tuple[Samples, float]:
        """Returns the audio, trimmed of silence and at a standard level, and its start within the clip."""
        first = int(self.start * SAMPLE_RATE)
        samples = audio_of(self.clip)[first : int(self.end * SAMPLE_RATE)]
        loud = np.flatnonzero(np.abs(samples) > 0.05 * np.abs(samples).max())
        skipped = max(loud[0] - SAMPLE_RATE // 20, 0)
        samples = samples[skipped : loud[-1] + SAMPLE_RATE // 10]
        return samples * (SPEECH_LEVEL / samples.std()), (first + skipped) / SAMPLE_RATE


@dataclass
class Splice:
    """Phrases laid one after another, after a second of silence."""

    samples: Samples = field(default_factory=lambda: np.zeros(SAMPLE_RATE, np.float32))
    turns: list[dict[str, Any]] = field(default_factory=list)
    words: list[tuple[str, float, float]] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    def has(self, phrase: Phrase) -> bool:
        return any(turn["text"] == phrase.text for turn in self.turns)

    def add(self, phrase: Phrase, gap_seconds: float, gain_db: float, speed: float = 1) -> None:
        """A negative gap overlaps the phrase before."""
        said, origin = phrase.read()
        said = at_speed(said, speed)
        first = len(self.samples) + int(gap_seconds * SAMPLE_RATE)
        self.samples = np.pad(self.samples, (0, max(first + len(said) - len(self.samples), 0)))
        self.samples[first : first + len(said)] += said * 10 ** (gain_db / 20)
        start, end = first / SAMPLE_RATE, (first + len(said)) / SAMPLE_RATE
        self.turns.append({"speaker": phrase.clip.speaker, "text": phrase.text, "start": start, "end": end})
        for word in phrase.words:
            times = ((np.array([word.start, word.end]) - origin) / speed + start).clip(start, end).round(3)
            self.words.append((word.text.lower(), *times.tolist()))

    def finish(self) -> Recording:
        text = " ".join(turn["text"] for turn in self.turns)
        return np.pad(self.samples, (0, SAMPLE_RATE)), {"text": text, "turns": self.turns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    dev, speakers = commands.add_parser("dev"), commands.add_parser("speakers")
    for command, make in ((dev, make_dev), (speakers, make_speakers)):
        command.add_argument("speech", nargs="+", help="manifests. Those with word times give phrases")
        command.add_argument("--noise", required=True, help="a manifest of noise and music")
        command.add_argument("--out", type=Path, required=True)
        command.set_defaults(make=make)
    dev.add_argument("--dev", required=True, help="a manifest with word times")
    speakers.add_argument("--name", required=True)
    speakers.add_argument("--count", type=int, default=20, help="the most recordings of each kind")
    speakers.add_argument("--seconds", type=float, default=60, help="the least length of a recording")
    args = parser.parse_args()
    clips = [clip for source in args.speech for clip in load_corpus(source).clips]
    for name, recordings in args.make(args, clips, load_corpus(args.noise).clips):
        write(args.out, name, recordings)


def make_dev(
    args: argparse.Namespace, clips: list[Clip], noises: Sequence[Clip]
) -> Iterator[tuple[str, Iterable[Recording]]]:
    dev = load_corpus(args.dev).clips
    held_out = [c for c in clips if c.text and c.language == "en" and is_held_out(c.speaker, c.audio)]
    unheard = [noise for noise in noises if is_held_out(noise.speaker, noise.audio)]
    yield "dev-dialogues", dialogues([*held_out, *dev], unheard or noises, np.random.default_rng(0))

    random = np.random.default_rng(0)
    turns = [[turn for clip in own for turn in short_phrases(clip)] for own in by_speaker(held_out)]
    speakers, words = [own for own in turns if own], [w for clip in held_out for w in single_words(clip)]
    yield "hard-talk", [scene(speakers, words, noises, random) for _ in range(SCENES)]
    yield "hard-words", [word_alone(words[at], random) for at in random.permutation(len(words))[:WORDS]]
    yield "hard-read", [halting(clip, noises, random) for clip in dev]
    yield "hard-runs", digit_runs([*clips, *dev], np.random.default_rng(1))


def make_speakers(
    args: argparse.Namespace, clips: list[Clip], noises: Sequence[Clip]
) -> Iterator[tuple[str, Iterable[Recording]]]:
    speakers, random = by_speaker(clips), np.random.default_rng(0)
    fluent = [own for own in speakers if own[0].speaker and seconds_of(own) >= args.seconds / 2]
    if len(fluent) < MOST_VOICES:
        raise SystemExit(
            f"conversations need {MOST_VOICES} speakers with {args.seconds / 2:g} s of speech each"
        )
    for kind in ("wide", "telephone", "rooms"):
        casts = (random.choice(len(fluent), 1 + at % MOST_VOICES, replace=False) for at in range(args.count))
        yield (
            f"{args.name}-{kind}",
            (talk([fluent[at] for at in cast], kind, args.seconds, noises, random) for cast in casts),
        )
    enough = [own for own in fluent if seconds_of(own) >= args.seconds]
    yield f"{args.name}-alone", (speaker_alone(own, args.seconds) for own in enough[: args.count])


def by_speaker(clips: Iterable[Clip]) -> list[list[Clip]]:
    found = defaultdict(list)
    for clip in clips:
        found[clip.speaker].append(clip)
    return list(found.values())


def seconds_of(clips: Iterable[Clip]) -> float:
    return sum(clip.duration for clip in clips)


def phrases(clip: Clip) -> list[Phrase]:
    """The clip cut at its pauses, or whole if it has no word times."""
    if not clip.words:
        return [Phrase(clip, clip.text, 0, clip.duration)]
    gaps = [at for at, (a, b) in enumerate(pairwise(clip.words), 1) if b.start - a.end > PHRASE_GAP_SECONDS]
    runs = [clip.words[first:stop] for first, stop in pairwise([0, *gaps, len(clip.words)])]
    return [
        Phrase(clip, " ".join(w.text for w in run), max(run[0].start - 0.04, 0), run[-1].end + 0.04, run)
        for run in runs
    ]


def short_phrases(clip: Clip) -> list[Phrase]:
    return [
        p for p in phrases(clip) if p.end - p.start < LONGEST_TURN_SECONDS and not SPELLING.search(p.text)
    ]


def single_words(clip: Clip) -> list[Phrase]:
    """Words that were said alone, and short words before a pause, which are nearly as clear."""
    return [phrase for phrase in short_phrases(clip) if " " not in phrase.text] + [
        Phrase(clip, word.text, word.start, word.end + 0.04, (word,))
        for word, following in pairwise(clip.words)
        if following.start - word.end > 0.2 and 0.25 < word.end - word.start < 0.5
    ]


@dataclass
class Talker:
    """A speaker's remaining phrases, in order, and single words to use as short answers."""

    script: deque[Phrase]
    answers: list[Phrase]

    @classmethod
    def of(cls, clips: list[Clip]) -> "Talker":
        script = deque(p for clip in sorted(clips, key=lambda clip: clip.audio.name) for p in phrases(clip))
        return cls(script, [word for clip in clips for word in single_words(clip)])

    def next_turn(self, random: Generator) -> list[Phrase]:
        if self.answers and random.random() < 0.25:
            answer = self.answers.pop(random.integers(len(self.answers)))
            return [answer] * (2 if random.random() < 0.15 else 1)
        turn: list[Phrase] = []
        wanted_seconds = random.exponential(2)
        while self.script and sum(phrase.end - phrase.start for phrase in turn) <= wanted_seconds:
            turn.append(self.script.popleft())
        return turn


def dialogues(clips: list[Clip], noises: Sequence[Clip], random: Generator) -> Iterator[Recording]:
    """Each dialogue has a lead, who has much speech, and a guest. Most also have one who says numbers."""
    speakers = sorted(by_speaker(clips), key=seconds_of, reverse=True)
    number_sayers = [own for own in speakers if sum(bool(NUMBER.fullmatch(clip.text)) for clip in own) >= 3]
    fluent = [own for own in speakers if own not in number_sayers and seconds_of(own) >= DIALOGUE_SECONDS / 3]
    leads = [Talker.of(own) for own in fluent if seconds_of(own) >= 2 * DIALOGUE_SECONDS]
    guests = [Talker.of(own) for own in fluent[len(leads) :]]
    if not (leads and guests and number_sayers):
        raise SystemExit(
            "dialogues need three kinds of held-out speaker: one with six minutes of speech, "
            "another with one minute, and one who says numbers"
        )
    for index in range(DIALOGUES):
        lap, condition = index // len(CONDITIONS), CONDITIONS[index % len(CONDITIONS)]
        talkers = [leads[(index + lap) % len(leads)], guests[index % len(guests)]]
        if index % 5:
            own = number_sayers[(index + lap) % len(number_sayers)]
            said = [phrases(c)[0] for c in own if NUMBER.fullmatch(c.text) or " " not in c.text]
            talkers.append(Talker(deque(said), []))
        splice = dialogue(talkers, random)
        samples, fields = splice.finish()
        more = {"words": splice.words, "condition": condition}
        yield in_condition(samples, condition, pick(noises, random), random), fields | more


def dialogue(talkers: list[Talker], random: Generator) -> Splice:
    splice, last = Splice(), None
    gains_db, shares = random.uniform(-8, 0, len(talkers)), np.array([1, 1, 0.3][: len(talkers)])
    while splice.seconds < DIALOGUE_SECONDS and any(talker.script for talker in talkers):
        who = random.choice(len(talkers), p=shares / shares.sum())
        others_can_talk = any(talker.script for talker in talkers[:2] if talker is not talkers[who])
        if who == last and others_can_talk:
            continue
        for at, phrase in enumerate(talkers[who].next_turn(random)):
            if at or who == last:
                gap = random.uniform(*HESITATION_SECONDS) if random.random() < 0.4 else random.uniform(0, 0.2)
            else:
                gaps = [random.uniform(-0.3, 0), random.uniform(0.1, 0.7), random.uniform(0.7, 2.5)]
                gap = random.choice(gaps, p=[0.15, 0.55, 0.3])
            splice.add(phrase, gap, gains_db[who])
            last = who
    return splice


def in_condition(samples: Samples, condition: str, noise: Clip, random: Generator) -> Samples:
    if condition == "room":
        return with_noise(in_room(samples, random), audio_of(noise), random.uniform(15, 25))
    hiss = random.standard_normal(len(samples), dtype=np.float32)
    if condition == "gated":
        return gated(with_noise(samples, hiss, 28))
    if condition == "telephone":
        spectrum = np.fft.rfft(with_noise(samples, hiss, 30))
        spectrum *= np.interp(np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE), [200, 300], [0, 1])
        return over_telephone(np.fft.irfft(spectrum, len(samples)).astype(np.float32))
    return with_noise(samples, hiss, 45)  # no microphone gives digital silence


def gated(samples: Samples) -> Samples:
    """Digital silence from 100 ms after the level falls 16 dB below the mean, as in a call."""
    frames = np.pad(samples, (0, -len(samples) % 160)).reshape(-1, 160)
    is_open = np.convolve(frames.std(axis=1) > 0.15 * samples.std(), np.ones(10))[: len(frames)] > 0
    gain = np.convolve(np.repeat(is_open, 160), np.full(40, 1 / 40), "same")
    return (samples * gain[: len(samples)]).astype(np.float32)


def scene(
    speakers: list[list[Phrase]], words: list[Phrase], noises: Sequence[Clip], random: Generator
) -> Recording:
    shares = np.sqrt([len(own) for own in speakers])
    present = random.choice(len(speakers), 3, replace=False, p=shares / shares.sum())
    gains_db, splice = [0, random.uniform(-8, 0), random.uniform(-24, -12)], Splice()
    while splice.seconds < SCENE_SECONDS:
        who = random.integers(3)
        phrase = pick(words if random.random() < 0.25 else speakers[present[who]], random)
        if not splice.has(phrase):
            splice.add(phrase, gap_between_turns(2.5, random), gains_db[who])
    samples, fields = splice.finish()
    return recorded(samples, noises, random), {"text": fields["text"]}


def talk(
    cast: list[list[Clip]], kind: str, seconds: float, noises: Sequence[Clip], random: Generator
) -> Recording:
    """A conversation with uneven shares. It lasts `seconds`, or longer until everyone has said enough."""
    talkers, splice = [Talker.of(own) for own in cast], Splice()
    for talker in talkers:
        talker.script.rotate(random.integers(len(talker.script)))
    gains_db, shares = random.uniform(-10, 0, len(cast)), random.dirichlet([3] * len(cast))
    said_seconds, last = np.zeros(len(cast)), None
    while True:
        is_wanted = (said_seconds < LEAST_VOICE_SECONDS) | (splice.seconds < seconds)
        if not (odds := shares * is_wanted * [bool(talker.script) for talker in talkers]).any():
            break
        who = random.choice(len(cast), p=odds / odds.sum())
        speed = pick([0.975, 0.9875, 1, 1.0125, 1.025], random) if kind == "rooms" else 1
        gain_db = gains_db[who] + random.uniform(-3, 3)
        for phrase in talkers[who].next_turn(random):
            gap = random.exponential(0.3) if who == last else gap_between_turns(1.5, random)
            if kind == "rooms" and last not in (who, None) and random.random() < 0.3:
                gap = -min(random.uniform(0.4, 1.5), splice.seconds - splice.turns[-1]["start"])
            splice.add(phrase, gap, gain_db, speed)
            said_seconds[who], last = said_seconds[who] + phrase.end - phrase.start, who
    samples, fields = splice.finish()
    samples = in_condition(samples, "room" if kind == "rooms" else "clean", pick(noises, random), random)
    return over_line(samples) if kind == "telephone" else samples, fields | {"words": splice.words}


def over_line(samples: Samples) -> Samples:
    """A telephone line: a band-pass filter, 8 kHz, and 8-bit mu-law."""
    size = 1 << len(samples).bit_length()
    band = np.interp(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), [200, 350, 3350, 3500], [0, 1, 1, 0])
    narrow = np.fft.irfft(np.fft.rfft(samples, size) * band)[: len(samples) : 2]
    codes = np.round(127 * np.log1p(255 * np.abs(narrow).clip(max=1)) / np.log(256))
    return at_speed((np.sign(narrow) * (256 ** (codes / 127) - 1) / 255).astype(np.float32), 0.5)


def gap_between_turns(longest: float, random: Generator) -> float:
    return random.choice([random.uniform(-0.4, 0), random.uniform(0, 0.6), random.uniform(0.6, longest)])


def halting(clip: Clip, noises: Sequence[Clip], random: Generator) -> Recording:
    gaps = [
        (a.end + b.start) / 2 for a, b in pairwise(clip.words) if b.start - a.end > PHRASE_GAP_SECONDS / 4
    ]
    parts = np.split(audio_of(clip), [int(at * SAMPLE_RATE) for at in gaps if random.random() < 0.7])
    padded = [np.pad(part, (0, int(random.uniform(*HESITATION_SECONDS) * SAMPLE_RATE))) for part in parts]
    return recorded(np.concatenate(padded), noises, random), {"text": clip.text}


def recorded(samples: Samples, noises: Sequence[Clip], random: Generator) -> Samples:
    noise = audio_of(pick(noises, random))
    return with_noise(in_room(samples, random), noise, random.uniform(15, 35))


def word_alone(word: Phrase, random: Generator) -> Recording:
    samples = np.pad(word.read()[0] * 10 ** (random.uniform(-20, 6) / 20), (SAMPLE_RATE // 2, SAMPLE_RATE))
    return over_telephone(samples) if random.random() < 0.5 else samples, {"text": word.text}


def digit_runs(clips: list[Clip], random: Generator) -> Iterator[Recording]:
    """Cycles through three patterns: one long run among other digits, pairs, and runs of up to three."""
    speakers = []
    for own in by_speaker(clips):
        takes = defaultdict(list)
        for clip, word in ((each, word) for each in own for word in each.words):
            if word.text.lower() in DIGITS and word.end - word.start >= 0.27:
                takes[word.text.lower()].append(Phrase(clip, word.text, word.start, word.end))
        if len(takes) >= 5:
            speakers.append(takes)
    for index in range(RUNS if speakers else 0):
        takes = speakers[index % len(speakers)]
        digits = list(random.permutation(list(takes)))
        said = [
            [digits[0], *[digits[1]] * random.integers(4, 9), *digits[2:4]],
            [digit for digit in digits[:6] for _ in range(2)],
            [digit for digit in digits[:5] for _ in range(random.integers(1, 4))],
        ][index % 3]
        gap = int(random.choice([0.08, 0.15, 0.25]) * SAMPLE_RATE)
        parts = [np.pad(pick(takes[digit], random).read()[0], (0, gap)) for digit in said]
        samples = np.pad(np.concatenate(parts), (int(0.4 * SAMPLE_RATE), SAMPLE_RATE))
        yield over_telephone(samples) if index % 2 else samples, {"text": " ".join(said)}


def speaker_alone(clips: list[Clip], seconds: float) -> Recording:
    taken = clips[: np.searchsorted(np.cumsum([clip.duration for clip in clips]), seconds) + 1]
    turns = [{"speaker": clip.speaker, "text": clip.text} for clip in taken]
    fields = {"text": " ".join(clip.text for clip in taken), "turns": turns}
    return np.concatenate([audio_of(clip) for clip in taken]), fields


def write(folder: Path, name: str, recordings: Iterable[Recording]) -> None:
    """The manifest is written last, so it exists only if all its audio does."""
    (folder / name).mkdir(parents=True, exist_ok=True)
    lines = []
    for index, (samples, fields) in enumerate(recordings):
        with wave.open(str(folder / (path := f"{name}/{index:03}.wav")), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
        line = {"audio_filepath": path, "duration": round(len(samples) / SAMPLE_RATE, 3), "language": "en"}
        lines.append(json.dumps(line | fields | {"text": fields["text"].lower()}) + "\n")
    (folder / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
