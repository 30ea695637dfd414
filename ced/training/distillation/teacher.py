"""The teacher: the stock checkpoint, hearing each example whole. Its own greedy text replaces transcripts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ced.audio.mel import CONTEXT_SAMPLES, segment_mel
from ced.audio.units import FRAME_SAMPLES, FRAMES_PER_SECOND
from ced.decoding.timing import SINK_FRAMES, token_spans
from ced.engine.cache import Cache
from ced.engine.eager import AlignmentHeads, ChunkRequest, TokenRequest, decode_tokens, encode_chunks
from ced.text.tokenizer import Tokenizer
from ced.training.examples import Example
from ced.whisper.network import Network
from ced.whisper.silence import Silence

_MAX_TOKENS_PER_SECOND = 20


@dataclass(frozen=True)
class Lesson:
    example: Example
    states: Tensor  # [frames, width]
    prefix: list[int]
    tokens: list[int]  # the text; empty for noise, or where the teacher fell into a loop
    start_logits: Tensor  # [vocabulary]: language, or no speech
    logits: Tensor  # [len(tokens) + 1, vocabulary]: the last row ends the text
    spans: NDArray[np.int64]  # [len(tokens), 2] in frames


@dataclass(frozen=True)
class Teacher:
    network: Network
    silence: Silence
    tokenizer: Tokenizer
    heads: AlignmentHeads

    @torch.no_grad()
    def teach(self, examples: Sequence[Example]) -> list[Lesson]:
        states = self._encode(examples)
        starts = [self._start(own) for own in states]
        start_logits = [result.logits[0] for result in decode_tokens(self.network, starts)]
        prefixes = [
            self.tokenizer.prefix(
                self.tokenizer.choose_language(example.language) or self._detect(logits), []
            )
            for example, logits in zip(examples, start_logits, strict=True)
        ]
        requests = {
            index: TokenRequest(start.text, start.audio, start.frames, prefixes[index], 0)
            for index, start in enumerate(starts)
            if examples[index].has_speech
        }
        texts = self._greedy(requests)
        lessons = []
        for index, example in enumerate(examples):
            tokens, logits, spans = texts.get(
                index, ([], start_logits[index][None], np.zeros((0, 2), np.int64))
            )
            lessons.append(
                Lesson(example, states[index], prefixes[index], tokens, start_logits[index], logits, spans)
            )
        return lessons

    def _encode(self, examples: Sequence[Example]) -> list[Tensor]:
        requests = []
        for example in examples:
            frames = (len(example.samples) - CONTEXT_SAMPLES) // FRAME_SAMPLES
            mel = torch.from_numpy(segment_mel(example.samples, self.network.dimensions.mels, causal=False))
            cache = Cache(
                self.network.dimensions.encoder, frames, self.network.encoder.positions, self.silence.encoder
            )
            requests.append(ChunkRequest(cache, mel, 0, frames, frames))
        return encode_chunks(self.network, requests)

    def _start(self, states: Tensor) -> TokenRequest:
        stack = self.network.dimensions.decoder
        audio = Cache(stack, len(states), states, self.silence.decoder)
        audio.write(slice(None), 0, self.network.decoder.project_audio(states))
        text = Cache(stack, stack.positions, states)
        return TokenRequest(text, audio, len(states), [self.tokenizer.start_of_transcript], 0)

    def _detect(self, logits: Tensor) -> str:
        tokens = self.tokenizer.language_tokens
        return list(tokens)[int(logits[list(tokens.values())].argmax())]

    def _greedy(
        self, requests: dict[int, TokenRequest]
    ) -> dict[int, tuple[list[int], Tensor, NDArray[np.int64]]]:
        end = self.tokenizer.end_of_text
        rows: dict[int, list[tuple[int, Tensor, Tensor]]] = {index: [] for index in requests}
        finished = {}
        while requests:
            results = decode_tokens(self.network, list(requests.values()), self.heads)
            for (index, request), result in zip(list(requests.items()), results, strict=True):
                assert result.alignment is not None
                allowed = result.logits[0, : end + 1].clone()
                allowed[self.tokenizer.suppressed[self.tokenizer.suppressed < end]] = -torch.inf
                token = int(allowed.argmax())
                rows[index].append((token, result.logits[0], result.alignment[:, -1].mean(0)))
                position = request.position + len(request.tokens)
                limit = 10 + request.frames * _MAX_TOKENS_PER_SECOND // FRAMES_PER_SECOND
                requests[index] = TokenRequest(request.text, request.audio, request.frames, [token], position)
                if token == end:
                    tokens, logits, alignment = zip(*rows[index], strict=True)
                    attention = torch.stack(alignment).cpu().numpy()
                    attention[:, :SINK_FRAMES] = 0
                    spans = token_spans(attention)
                    finished[index] = (list(tokens[:-1]), torch.stack(logits), spans[:-1])
                if token == end or position >= min(limit, self.network.dimensions.decoder.positions):
                    del requests[index]
        return finished
