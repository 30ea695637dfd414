"""The teacher: the stock checkpoint, hearing each example whole. A transcript corrects its greedy text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ced.audio.mel import CONTEXT_SAMPLES, segment_mel
from ced.audio.units import FRAME_SAMPLES, FRAMES_PER_SECOND
from ced.decoding.filters import Logits, NoSymbols, Row, TextOnly
from ced.decoding.greedy import Prefix, Rules, greedy
from ced.decoding.language import StartTokenProbs, start_logits
from ced.decoding.records import AudioContext
from ced.decoding.timing import token_spans
from ced.engine.batching import Passes, run_all
from ced.engine.protocol import ChunkRequest, Engine, States
from ced.text.tokenizer import Tokenizer
from ced.training.distillation.corrections import corrected
from ced.training.examples import Example

# More positions than these are a loop.
_SPARE_POSITIONS = 10
_MAX_TOKENS_PER_SECOND = 20
_TRANSCRIPT_LOG_ODDS = 4  # what it adds to a token. A word that the teacher cannot hear stays unlikely


@dataclass(frozen=True)
class TeacherTargets:
    example: Example
    states: Tensor  # [frames, width]
    prefix: list[int]
    tokens: list[int]  # the text; empty for noise, or where the teacher fell into a loop
    start_logits: Tensor  # [vocabulary]: language, or no speech
    logits: Tensor  # [len(tokens) + 1, vocabulary]: the last row ends the text
    spans: NDArray[np.int64]  # [len(tokens), 2] in frames


@dataclass(frozen=True)
class Teacher:
    engine: Engine
    tokenizer: Tokenizer

    def teach(self, examples: Sequence[Example]) -> list[TeacherTargets]:
        requests = []
        for example in examples:
            frames = (len(example.samples) - CONTEXT_SAMPLES) // FRAME_SAMPLES
            mel = segment_mel(example.samples, self.engine.dimensions.mels, causal=False)
            requests.append(ChunkRequest(self.engine.encoder_cache(frames), mel, 0, frames, frames))
        return run_all(self.engine.decode, list(map(self._read, examples, self.engine.encode(requests))))

    def _read(self, example: Example, states: States) -> Passes[TeacherTargets]:
        hidden = torch.as_tensor(states.hidden)
        engine, tokenizer, frames = self.engine, self.tokenizer, len(hidden)
        positions = engine.dimensions.decoder.positions
        text, audio = engine.text_cache(positions), engine.audio_cache(frames)
        engine.commit(states, audio, 0)
        start = yield from start_logits(tokenizer, text, audio, frames)
        language = (
            tokenizer.choose_language(example.language)
            or StartTokenProbs.from_logits(start, tokenizer).language
        )
        prefix = Prefix(text, audio, tokenizer.prefix(language, []))
        rows: list[Logits] = []

        def keep(logits: Logits, row: Row) -> None:
            rows.append(logits.copy())

        def targets(tokens: list[int], logits: list[Logits], spans: NDArray[np.int64]) -> TeacherTargets:
            tensor = torch.from_numpy(np.stack([start, *logits])).to(hidden.device)
            return TeacherTargets(
                example, hidden, [*prefix.start_tokens], tokens, tensor[0], tensor[1:], spans
            )

        if not example.has_speech:
            return targets([], [start], np.zeros((0, 2), np.int64))
        heard, end = AudioContext.whole(frames), tokenizer.end_of_text
        limit = min(_SPARE_POSITIONS + frames * _MAX_TOKENS_PER_SECOND // FRAMES_PER_SECOND, positions)
        limit -= len(prefix)
        rules = Rules(tokenizer, [keep, NoSymbols(tokenizer), TextOnly(end)])
        found = yield from greedy(rules, prefix, heard, limit)
        if found.ending.token != end:
            return targets([], [start], np.zeros((0, 2), np.int64))
        own = tokenizer.decode(found.tokens)
        if (better := corrected(own, example.text)) != own and len(said := tokenizer.encode(better)) < limit:
            rows.clear()
            rules = Rules(tokenizer, [partial(_follow, [*said, end], rows)])
            found = yield from greedy(rules, prefix, heard, limit, said)
        return targets(found.tokens, rows, token_spans(np.stack([row.attention for row in found.rows]))[:-1])


def _follow(tokens: Sequence[int], rows: list[Logits], logits: Logits, row: Row) -> None:
    """A filter that leaves no choice but `tokens`, and adds each row's target to `rows`."""
    token = tokens[len(row.tokens)]
    rows.append(logits.copy())
    rows[-1][token] += _TRANSCRIPT_LOG_ODDS * (logits.argmax() != token)
    logits[token] = logits.max() + 1
