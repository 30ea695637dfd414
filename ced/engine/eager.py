"""Forward passes over caches. Streams share each matrix product, and attend each to its own cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ced.engine.cache import Cache
from ced.whisper.network import Network

AlignmentHeads = dict[int, list[int]]  # decoder layer -> its heads that follow the audio


@dataclass(frozen=True)
class ChunkRequest:
    """Encode frames `start` to `stop` and commit those before `commit`. The rest is look-ahead."""

    cache: Cache
    mel: Tensor  # [mels, columns] of the segment so far
    start: int
    commit: int
    stop: int


@dataclass(frozen=True)
class TokenRequest:
    """Run `tokens` from text position `position` against the first `frames` positions of `audio`."""

    text: Cache
    audio: Cache
    frames: int
    tokens: Sequence[int]
    position: int
    scored_rows: int = 1  # how many of the last rows need logits


@dataclass(frozen=True)
class TokenResult:
    logits: Tensor  # [scored_rows, vocabulary], float32
    alignment: Tensor | None  # [alignment heads, tokens, frames], float32


def encode_window(network: Network, mel: Tensor) -> Tensor:
    """The bidirectional pass: states [frames, width] of a whole window."""

    def attend(_layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        return scaled_dot_product_attention(queries[None], keys_values[:1], keys_values[1:])[0]

    return network.encoder(network.encoder.embed(mel, 0, mel.shape[1] // 2), attend)


def encode_chunks(network: Network, requests: Sequence[ChunkRequest]) -> list[Tensor]:
    """Each request's committed states. The next chunk overwrites the look-ahead's slots in the cache."""
    sizes = [request.stop - request.start for request in requests]

    def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        outputs = []
        for request, own, fresh in zip(
            requests, _split(queries, sizes), _split(keys_values, sizes), strict=True
        ):
            request.cache.write(layer, request.start, fresh)
            outputs.append(request.cache.attend(layer, own, request.stop))
        return _join(outputs)

    rows = _join([network.encoder.embed(request.mel, request.start, request.stop) for request in requests])
    states = _split(network.encoder(rows, attend), sizes)
    return [own[: request.commit - request.start] for request, own in zip(requests, states, strict=True)]


def decode_tokens(
    network: Network, requests: Sequence[TokenRequest], heads: AlignmentHeads | None = None
) -> list[TokenResult]:
    """One decoder pass. With `heads`, results also say where in the audio each row looked."""
    sizes = [len(request.tokens) for request in requests]
    masks = [_causal_mask(request, network) for request in requests]
    alignments: list[list[Tensor]] = [[] for _ in requests]

    def attend_text(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        outputs = []
        parts = zip(requests, masks, _split(queries, sizes), _split(keys_values, sizes), strict=True)
        for request, mask, own, fresh in parts:
            request.text.write(layer, request.position, fresh)
            outputs.append(request.text.attend(layer, own, request.position + len(request.tokens), mask))
        return _join(outputs)

    def attend_audio(layer: int, queries: Tensor) -> Tensor:
        outputs = []
        for request, alignment, own in zip(requests, alignments, _split(queries, sizes), strict=True):
            if heads and layer in heads:
                output, weights = request.audio.attend_with_weights(layer, own, request.frames)
                alignment += [weights[head] for head in heads[layer]]
            else:
                output = request.audio.attend(layer, own, request.frames)
            outputs.append(output)
        return _join(outputs)

    tokens = [token for request in requests for token in request.tokens]
    positions = [request.position + row for request in requests for row in range(len(request.tokens))]
    indices = torch.tensor([tokens, positions], device=network.device)
    hidden = _split(network.decoder(indices[0], indices[1], attend_text, attend_audio), sizes)
    scored = [own[len(own) - request.scored_rows :] for request, own in zip(requests, hidden, strict=True)]
    logits = _split(network.decoder.logits(_join(scored)).float(), [len(own) for own in scored])
    return [
        TokenResult(own, torch.stack(alignment).float() if alignment else None)
        for own, alignment in zip(logits, alignments, strict=True)
    ]


def _causal_mask(request: TokenRequest, network: Network) -> Tensor | None:
    rows = len(request.tokens)
    if rows == 1:
        return None
    hidden = torch.full(
        (rows, request.position + rows), -torch.inf, device=network.device, dtype=network.dtype
    )
    return hidden.triu_(request.position + 1)


def _split(packed: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    return (packed,) if len(sizes) == 1 else packed.split(sizes, dim=-2)


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-2)
