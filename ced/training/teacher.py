"""The teacher: the stock checkpoint, which hears each window whole and transcribes it greedily."""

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
from ced.decoding.alignment import token_spans
from ced.decoding.greedy import SINK_FRAMES
from ced.text.tokenizer import Tokenizer
from ced.training.masked import as_rows, by_window, padded
from ced.training.windows import Window
from ced.whisper.dimensions import AlignmentHeads
from ced.whisper.network import Network

# A text with more tokens than these allow is taken for a hallucination.
_SPARE_TOKENS = 6
_MAX_TOKENS_PER_SECOND = 20
_CHECKED_STEPS = 8  # steps between checks of whether every text has ended. Each check makes a GPU wait
_NO_SPANS = np.zeros((0, 2), np.int64)
NO_LANGUAGE = -1


@dataclass(frozen=True)
class PseudoLabel:
    """What the teacher wrote for one window."""

    language: str
    prefix: list[int]  # the tokens before the text, including the prompt
    tokens: list[int]  # empty for noise, or where the teacher hallucinated
    spans: NDArray[np.int64]  # [len(tokens), 2]: each token's first and last frame


@dataclass(frozen=True)
class Targets:
    """What the student should reproduce for a batch.

    In `hidden`, row 0 belongs to the start token, and predicts the language. Row 1 + n predicts token n of
    the text, and the row after those predicts end-of-text.
    """

    windows: Sequence[Window]
    labels: Sequence[PseudoLabel]
    states: Tensor  # [windows, frames, width], of the encoder
    hidden: Tensor  # [windows, rows, width], of the decoder
    languages: Tensor  # [windows]: the token of the manifest's language, or NO_LANGUAGE


def logits_of(network: Network, hidden: Tensor) -> Tensor:
    """The logits in float32, since bfloat16 would round them to eighths."""
    with torch.autocast(hidden.device.type, enabled=False):
        return network.decoder.logits(hidden.float())


@dataclass(frozen=True)
class Teacher:
    network: Network
    heads: AlignmentHeads
    tokenizer: Tokenizer

    @torch.no_grad()
    def teach(self, batches: Sequence[Sequence[Window]]) -> list[Targets]:
        """Returns each batch's targets. They are decoded together, since a larger step costs a GPU little."""
        states = [self._encode(batch) for batch in batches]
        audio, bounds = self._project(states), np.cumsum([0, *map(len, batches)])
        start, labels = self._transcribe([window for batch in batches for window in batch], audio)
        return [
            self._targets(batch, labels[first:stop], encoded, audio[:, :, first:stop], start[first:stop])
            for batch, encoded, first, stop in zip(batches, states, bounds, bounds[1:], strict=False)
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
        """The keys and values for cross-attention: [layers, 2, windows, heads, frames, size].

        The tensor is large, so it is filled a batch at a time instead of being concatenated.
        """
        audio, first = torch.zeros(0), 0
        for batch in states:
            part = by_window(self.network.decoder.project_audio(batch.flatten(0, 1)), len(batch))
            if not first:
                audio = part.new_empty(*part.shape[:2], sum(map(len, states)), *part.shape[3:])
            audio[:, :, first : first + len(batch)] = part
            first += len(batch)
        return audio

    def _transcribe(self, windows: Sequence[Window], audio: Tensor) -> tuple[Tensor, list[PseudoLabel]]:
        """Decodes greedily, with no prompt. Returns the start token's hidden states, and the texts."""
        tokenizer, device, end = self.tokenizer, self.network.device, self.tokenizer.end_of_text
        limits = np.array([self._most_tokens(window) for window in windows])
        text = audio.new_empty(*audio.shape[:4], limits.max() + 5, audio.shape[5])  # self-attention cache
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
        labels = []
        for language, prefix, row, limit in zip(languages, prefixes, tokens.tolist(), limits, strict=True):
            written = row[first : first + limit]
            written = written[: written.index(end)] if end in written else []  # no end means a hallucination
            labels.append(PseudoLabel(language, prefix, written, _NO_SPANS))
        return start, labels

    def _most_tokens(self, window: Window) -> int:
        """The limit includes end-of-text. As in Whisper, half of the positions are kept for the prompt."""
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
        """A bias for the logits that rules out special and suppressed tokens."""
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
        self,
        windows: Sequence[Window],
        labels: list[PseudoLabel],
        states: Tensor,
        audio: Tensor,
        start: Tensor,
    ) -> Targets:
        """Reads the texts again with their prompts, to get the hidden states and each token's frames."""
        labels = [self._prompted(at, labels, window.prompt_tokens) for at, window in enumerate(windows)]
        frames, device = max(window.frames for window in windows), states.device
        hidden, attention = self._force(labels, audio, frames)
        for at, (window, label) in enumerate(zip(windows, labels, strict=True)):
            unpadded = attention[at, : len(label.tokens) + 1, : window.frames]
            labels[at] = replace(label, spans=token_spans(unpadded)[:-1])
        hidden = torch.cat([start[:, None], hidden], dim=1)
        languages = [self.tokenizer.language_tokens.get(each.language or "", NO_LANGUAGE) for each in windows]
        return Targets(
            windows, labels, states[:, :frames].clone(), hidden, torch.tensor(languages, device=device)
        )

    def _prompted(self, at: int, labels: Sequence[PseudoLabel], most_tokens: int) -> PseudoLabel:
        """Gives label `at` a prompt. The batch's other texts in the same language act as earlier text."""
        own, others = labels[at], [*labels[at + 1 :], *labels[:at]]
        earlier = [token for other in others if other.language == own.language for token in other.tokens]
        count = min(most_tokens, self.network.dimensions.decoder.positions // 2 - 1, len(earlier))
        return replace(own, prefix=self.tokenizer.prefix(own.language, earlier[len(earlier) - count :]))

    def _force(
        self, labels: Sequence[PseudoLabel], audio: Tensor, frames: int
    ) -> tuple[Tensor, NDArray[np.float32]]:
        """Teacher forcing. Returns each predicting row's hidden state, and its attention over `frames`."""
        device, count = self.network.device, len(labels)
        tokens = padded([np.array(label.prefix + label.tokens) for label in labels], device)
        rows = padded([np.arange(-1, len(each.tokens)) + len(each.prefix) for each in labels], device)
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
