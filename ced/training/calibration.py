"""Fitting the commit head, which estimates how likely the decoder's guess at a word is to survive.

The training audio is streamed with `PatientPolicy`, which commits each word long after it was spoken, when
more audio would hardly change it. Every earlier guess at that word is a training example, labelled by whether
it was the same word. No transcript is needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from ced.audio.units import FRAME_MS, SAMPLE_RATE
from ced.decoding.commit import Candidate
from ced.decoding.heads import commit_features
from ced.decoding.live import Recogniser
from ced.decoding.records import AudioContext
from ced.settings import StreamSettings
from ced.streaming.scheduler import run_until_idle
from ced.streaming.state import StreamState
from ced.training.examples import Example, ExampleSource
from ced.training.windows import step_sizes

MIN_MISTAKES = 100  # a head needs this many wrong guesses to learn from. With fewer, none is fitted
PATIENCE_FRAMES = 65  # a word is committed once the decoder has heard this much audio past it
_HIDDEN_UNITS = 24
_STREAMS_PER_BATCH = 24
_STREAM_SECONDS = (3, 40)  # the range of a stream's length. The longer streams include a rollover

Guess = tuple[NDArray[np.float32], bool]  # its features, and whether it survived


@dataclass
class PatientPolicy:
    """A commit policy that commits late, and records every guess that the decoder made meanwhile."""

    committed: list[str] = field(default_factory=list)
    # For each guess: how many words were committed then, the hypothesis up to its word, and its features.
    _guesses: list[tuple[int, list[str], NDArray[np.float32]]] = field(default_factory=list)

    def settle(
        self, words: Sequence[Candidate], context: AudioContext, risk: float, final: bool
    ) -> list[float]:
        texts = [spelling(word) for word in words]
        count = len(words)
        if not final:
            count = sum(context.frames - word.last_frame >= PATIENCE_FRAMES for word in words)
            for index, word in enumerate(words):
                features = commit_features(word, context)
                self._guesses.append((len(self.committed), texts[: index + 1], features))
        self.committed += texts[:count]
        return [1.0] * count

    def labelled(self) -> list[Guess]:
        """A guess that followed a wrong word is left out, since a stream could not have committed it."""
        return [
            (features, self.committed[first : first + len(texts)] == texts)
            for first, texts, features in self._guesses
            if self.committed[first : first + len(texts) - 1] == texts[:-1]
        ]


def spelling(word: Candidate) -> str:
    return "".join(filter(str.isalnum, word.text))


def collect_guesses(
    recogniser: Recogniser, source: ExampleSource, seconds: float, seed: int, report: Callable[[float], None]
) -> tuple[Tensor, Tensor]:
    """Streams `seconds` of audio. Returns [guesses, features], and whether each guess survived."""
    random = np.random.default_rng([seed, 2])
    rows: list[Guess] = []
    drawn_seconds = 0.0
    while drawn_seconds < seconds:
        examples: list[Example] = []
        while drawn_seconds < seconds and len(examples) < _STREAMS_PER_BATCH:
            examples.append(source.draw(random, min(random.uniform(*_STREAM_SECONDS), seconds)))
            drawn_seconds += len(examples[-1].samples) / SAMPLE_RATE
        rows += _stream(recogniser, [example for example in examples if example.voiced.any()], random)
        report(min(drawn_seconds / seconds, 1))
    features = torch.from_numpy(np.array([features for features, _ in rows], np.float32))
    return features, torch.tensor([survived for _, survived in rows], dtype=torch.float32)


def _stream(recogniser: Recogniser, examples: Sequence[Example], random: np.random.Generator) -> list[Guess]:
    policies = [PatientPolicy() for _ in examples]
    streams = []
    for example, policy in zip(examples, policies, strict=True):
        chunk, look_ahead = step_sizes(random)
        settings = StreamSettings.resolve(
            language=recogniser.tokenizer.choose_language(example.language),
            chunk_ms=chunk * FRAME_MS,
            look_ahead_ms=look_ahead * FRAME_MS,
        )
        streams.append(stream := StreamState(replace(recogniser, policy=policy), settings))
        stream.put_audio(example.samples)
        stream.put_end()
    list(run_until_idle(streams))
    return [row for policy in policies for row in policy.labelled()]


def fit_head(features: Tensor, survived: Tensor, seed: int) -> dict[str, NDArray[np.float32]]:
    """Fits a classifier with one hidden layer. Cross-entropy makes its output a calibrated probability."""
    torch.manual_seed(seed)
    mean, spread = features.mean(0), features.std(0).clamp(min=0.05)
    standard = (features - mean) / spread
    hidden, out = nn.Linear(features.shape[1], _HIDDEN_UNITS), nn.Linear(_HIDDEN_UNITS, 1)
    optimiser = torch.optim.Adam([*hidden.parameters(), *out.parameters()], 0.02)
    for _ in range(600):
        loss = binary_cross_entropy_with_logits(out(hidden(standard).tanh())[:, 0], survived)
        weight_decay = (4 * hidden.weight.square().sum() + out.weight.square().sum()) / len(survived)
        optimiser.zero_grad()
        (loss + weight_decay).backward()
        optimiser.step()
    # The standardisation is folded into the first layer, so the head takes raw features.
    weight = hidden.weight.detach() / spread
    head = {
        "hidden.weight": weight,
        "hidden.bias": hidden.bias - weight @ mean,
        "out.weight": out.weight,
        "out.bias": out.bias,
    }
    return {name: tensor.numpy(force=True) for name, tensor in head.items()}
