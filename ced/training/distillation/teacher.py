"""The teacher: the stock checkpoint, hearing each window whole. A transcript corrects its greedy text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ced.audio.mel import as_window_mel
from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.timing import SINK_FRAMES, token_spans
from ced.text.tokenizer import Tokenizer
from ced.training.distillation.corrections import corrected
from ced.training.distillation.masked import as_rows, by_window, padded
from ced.training.windows import Window
from ced.whisper.dimensions import AlignmentHeads
from ced.whisper.network import Network

# More tokens than these are a loop.
_SPARE_TOKENS = 6
_MAX_TOKENS_PER_SECOND = 20
_CHECKED_STEPS = 8  # asking whether all the texts have ended makes a GPU wait
_NO_SPANS = np.zeros((0, 2), np.int64)
NO_LABEL = -1


@dataclass(frozen=True)
class Reading:
    """What the teacher wrote for one window."""

    language: str
    prefix: list[int]  # with the prompt
    tokens: list[int]  # empty for noise, or where the teacher fell into a loop
    spans: NDArray[np.int64]  # [len(tokens), 2] in frames
    is_corrected: bool = False


@dataclass(frozen=True)
class Targets:
    """A window's rows are the start token's, which gives the language, and one for each token and the end."""

    windows: Sequence[Window]
    readings: Sequence[Reading]
    states: Tensor  # [windows, frames, width], of the encoder
    hidden: Tensor  # [windows, rows, width], of the decoder
    labels: Tensor  # [windows, rows]: the token that a manifest says is right, or NO_LABEL


def logits_of(network: Network, hidden: Tensor) -> Tensor:
    """In float32, since bfloat16 would round them to eighths."""
    with torch.autocast(hidden.device.type, enabled=False):
        return network.decoder.logits(hidden.float())


@dataclass(frozen=True)
class Teacher:
    network: Network
    heads: AlignmentHeads
    tokenizer: Tokenizer

    @torch.no_grad()
    def teach(self, batches: Sequence[Sequence[Window]]) -> list[Targets]:
        """The batches are decoded together, since a step costs a GPU about the same for many windows."""
        states = [self._encode(batch) for batch in batches]
        audio, bounds = self._project(states), np.cumsum([0, *map(len, batches)])
        start, readings = self._transcribe([window for batch in batches for window in batch], audio)
        return [
            self._targets(batch, readings[first:stop], own, audio[:, :, first:stop], start[first:stop])
            for batch, own, first, stop in zip(batches, states, bounds, bounds[1:], strict=False)
        ]

    def _encode(self, windows: Sequence[Window]) -> Tensor:
        encoder, frames = self.network.encoder, self.network.dimensions.encoder.positions
        mels = padded([as_window_mel(window.mel) for window in windows], self.network.device)
        x = encoder.embed(mels, 0, frames)

        def attend(_layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            return as_rows(
                scaled_dot_product_attention(by_window(queries, len(x)), *by_window(keys_values, len(x)))
            )

        return encoder(x.flatten(0, 1), attend).view_as(x)

    def _project(self, states: Sequence[Tensor]) -> Tensor:
        """[layers, 2, windows, heads, frames, size], filled a batch at a time since it is large."""
        audio, first = torch.zeros(0), 0
        for own in states:
            part = by_window(self.network.decoder.project_audio(own.flatten(0, 1)), len(own))
            if not first:
                audio = part.new_empty(*part.shape[:2], sum(map(len, states)), *part.shape[3:])
            audio[:, :, first : (first := first + len(own))] = part
        return audio

    def _transcribe(self, windows: Sequence[Window], audio: Tensor) -> tuple[Tensor, list[Reading]]:
        """The start token's hidden states, and the greedy texts with no prompt."""
        tokenizer, device, end = self.tokenizer, self.network.device, self.tokenizer.end_of_text
        limits = np.array([self._most_tokens(window) for window in windows])
        text = audio.new_empty(*audio.shape[:4], limits.max() + 5, audio.shape[5])
        tokens = torch.full((len(windows), 1), tokenizer.start_of_transcript, device=device)
        start = self._step(tokens[:, 0], 0, text, audio)
        languages = self._languages(windows, start)
        prefixes = [tokenizer.prefix(language, []) for language in languages]
        first, tokens = len(prefixes[0]), torch.tensor(prefixes, device=device)
        for position in range(1, first + limits.max()):
            hidden = self._step(tokens[:, position], position, text, audio)
            if position >= first - 1:
                best = (logits_of(self.network, hidden) + self._text_only).argmax(1, keepdim=True)
                tokens = torch.cat([tokens, best], dim=1)
            if position % _CHECKED_STEPS == 0:
                has_ended = (tokens == end).any(1).numpy(force=True)
                if (has_ended | (limits < position - first)).all():
                    break
        readings = []
        for language, prefix, row, limit in zip(languages, prefixes, tokens.tolist(), limits, strict=True):
            own = row[first : first + limit]
            readings.append(Reading(language, prefix, own[: own.index(end)] if end in own else [], _NO_SPANS))
        return start, readings

    def _most_tokens(self, window: Window) -> int:
        """With end-of-text. Half of the positions are left for the prompt, as Whisper has it."""
        most = _SPARE_TOKENS + window.frames * _MAX_TOKENS_PER_SECOND // FRAMES_PER_SECOND
        return min(most, self.network.dimensions.decoder.positions // 2 - 4) if window.voiced.any() else 0

    def _step(self, tokens: Tensor, position: int, text: Tensor, audio: Tensor) -> Tensor:
        def attend_text(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            seen = text[layer, ..., : position + 1, :]
            seen[..., position:, :] = by_window(keys_values, len(tokens))
            return as_rows(scaled_dot_product_attention(by_window(queries, len(tokens)), *seen))

        def attend_audio(layer: int, queries: Tensor) -> Tensor:
            return as_rows(scaled_dot_product_attention(by_window(queries, len(tokens)), *audio[layer]))

        return self.network.decoder(tokens, torch.full_like(tokens, position), attend_text, attend_audio)

    @cached_property
    def _text_only(self) -> Tensor:
        """To add to the logits."""
        bias = torch.zeros(self.network.dimensions.vocabulary)
        bias[self.tokenizer.suppressed] = bias[self.tokenizer.end_of_text + 1 :] = -torch.inf
        return bias.to(self.network.device)

    def _languages(self, windows: Sequence[Window], start: Tensor) -> list[str]:
        tokens = self.tokenizer.language_tokens
        scores = logits_of(self.network, start)[:, list(tokens.values())].numpy(force=True)
        detected = [list(tokens)[row.argmax()] if tokens else "en" for row in scores]
        return [
            self.tokenizer.choose_language(window.language) or language
            for window, language in zip(windows, detected, strict=True)
        ]

    def _targets(
        self, windows: Sequence[Window], readings: list[Reading], states: Tensor, audio: Tensor, start: Tensor
    ) -> Targets:
        readings = [self._corrected(*pair) for pair in zip(windows, readings, strict=True)]
        readings = [self._prompted(at, readings, window.prompt_tokens) for at, window in enumerate(windows)]
        frames, device = max(window.frames for window in windows), states.device
        hidden, attention = self._read(readings, audio, frames)
        labels = np.full((len(windows), hidden.shape[1] + 1), NO_LABEL)
        for at, (window, reading) in enumerate(zip(windows, readings, strict=True)):
            own = attention[at, : len(reading.tokens) + 1, : window.frames]
            readings[at] = replace(reading, spans=token_spans(own)[:-1])
            labels[at, 0] = self.tokenizer.language_tokens.get(window.language or "", NO_LABEL)
            if reading.is_corrected:
                labels[at, 1 : 1 + len(reading.tokens)] = reading.tokens
        hidden = torch.cat([start[:, None], hidden], dim=1)
        return Targets(
            windows, readings, states[:, :frames].clone(), hidden, torch.tensor(labels, device=device)
        )

    def _corrected(self, window: Window, reading: Reading) -> Reading:
        own = self.tokenizer.decode(reading.tokens)
        if not window.text or (better := corrected(own, window.text)) == own:
            return reading
        tokens = self.tokenizer.encode(better)
        return (
            replace(reading, tokens=tokens, is_corrected=True)
            if len(tokens) < self._most_tokens(window)
            else reading
        )

    def _prompted(self, at: int, readings: Sequence[Reading], most_tokens: int) -> Reading:
        """The batch's other texts in its language stand in for what was said before the window."""
        own, others = readings[at], [*readings[at + 1 :], *readings[:at]]
        earlier = [token for other in others if other.language == own.language for token in other.tokens]
        count = min(most_tokens, self.network.dimensions.decoder.positions // 2 - 1, len(earlier))
        return replace(own, prefix=self.tokenizer.prefix(own.language, earlier[len(earlier) - count :]))

    def _read(
        self, readings: Sequence[Reading], audio: Tensor, frames: int
    ) -> tuple[Tensor, NDArray[np.float32]]:
        """Of each row that predicts a token or the end: the hidden state, and attention over `frames`."""
        device, count = self.network.device, len(readings)
        tokens = padded([np.array(reading.prefix + reading.tokens) for reading in readings], device)
        rows = padded([np.arange(-1, len(each.tokens)) + len(each.prefix) for each in readings], device)
        window = torch.arange(count, device=device)[:, None]
        alignments = []

        def attend_text(_layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            keys, values = by_window(keys_values, count)
            return as_rows(
                scaled_dot_product_attention(by_window(queries, count), keys, values, is_causal=True)
            )

        def attend_audio(layer: int, queries: Tensor) -> Tensor:
            queries = by_window(queries, count)
            for head in self.heads.get(layer, ()):
                scores = queries[window, head, rows] * queries.shape[-1] ** -0.5 @ audio[layer, 0, :, head].mT
                alignments.append(scores.float().softmax(-1)[..., :frames])
            return as_rows(scaled_dot_product_attention(queries, *audio[layer]))

        positions = torch.arange(tokens.shape[1], device=device).repeat(count)
        hidden = self.network.decoder(tokens.flatten(), positions, attend_text, attend_audio)
        attention = torch.stack(alignments).mean(0).numpy(force=True)
        attention[..., :SINK_FRAMES] = 0
        return hidden.unflatten(0, tokens.shape)[window, rows], attention
