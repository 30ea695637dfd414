"""The two stages, each taking one step for a batch of streams of one model."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from ced.engine.eager import ChunkRequest, TokenRequest, TokenResult, decode_tokens, encode_chunks
from ced.events import Event
from ced.streaming.steps import Chunk, Step

if TYPE_CHECKING:
    from ced.streaming.stream import Stream

MAX_STEPS_AHEAD = 4  # of the encoder stage

Request = TypeVar("Request")
Result = TypeVar("Result")


class StageError(Exception):
    """Some streams of a batch broke. The others are unharmed, and `events` has theirs, in order."""

    def __init__(self, faults: dict["Stream", Exception], events: list[list[Event]]) -> None:
        super().__init__(f"{len(faults)} streams failed")
        self.faults, self.events = faults, events


def run_until_idle(streams: Sequence["Stream"]) -> list[list[Event]]:
    """Both stages by turns on this thread, until no stream has work. Gives each stream's events."""
    events: dict[Stream, list[Event]] = {stream: [] for stream in streams}
    while True:
        if ready := [stream for stream in streams if stream.can_decode]:
            for stream, fresh in zip(ready, decode_step(ready), strict=True):
                events[stream] += fresh
        elif ready := [stream for stream in streams if stream.can_encode]:
            encode_step(ready, chunks=max(MAX_STEPS_AHEAD // len(ready), 1))
        else:
            return list(events.values())


@torch.inference_mode()
def encode_step(streams: Sequence["Stream"], chunks: int = 1) -> None:
    """Up to `chunks` waiting chunks of a stream share the matrix products. Each sees what it would alone."""
    faults: dict[Stream, Exception] = {}
    steps: dict[Stream, list[Step | None]] = {}
    requests: dict[Stream, list[ChunkRequest]] = {}
    for stream in streams:
        try:
            steps[stream] = _plan_steps(stream, chunks)
            if own := [stream.chunk_request(step) for step in steps[stream] if isinstance(step, Chunk)]:
                requests[stream] = own
        except Exception as error:
            faults[stream] = error

    def encode(batch: list[list[ChunkRequest]]) -> list[list[Tensor]]:
        network = streams[0].recogniser.network
        states = encode_chunks(network, [request for own in batch for request in own])
        parts = iter(network.decoder.project_audio(torch.cat(states)).split(list(map(len, states)), dim=3))
        return [[next(parts) for _ in own] for own in batch]

    results = _run_batch(encode, requests, faults)
    for stream, planned in steps.items():
        if stream not in faults:
            for step, keys_values in zip_longest(planned, results.get(stream, [])):
                stream.hand_over(step, keys_values)
    if faults:
        raise StageError(faults, [[] for _ in streams])


def _plan_steps(stream: "Stream", limit: int) -> list[Step | None]:
    """Chunks of one segment, and then at most one step of another kind."""
    steps = [stream.plan_step()]
    while len(steps) < limit and isinstance(steps[-1], Chunk) and not steps[-1].closes:
        steps.append(stream.plan_step())
    return steps


@torch.inference_mode()
def decode_step(streams: Sequence["Stream"]) -> list[list[Event]]:
    faults: dict[Stream, Exception] = {}
    events: dict[Stream, list[Event]] = {stream: [] for stream in streams}
    decoders = {stream: stream.decode_next() for stream in streams}

    def decode(batch: list[TokenRequest]) -> Sequence[TokenResult]:
        recogniser = streams[0].recogniser
        return decode_tokens(recogniser.network, batch, recogniser.heads)

    results: Mapping[Stream, TokenResult | None] = dict.fromkeys(streams)
    while results:
        requests = {}
        for stream, result in results.items():
            try:
                requests[stream] = next(decoders[stream]) if result is None else decoders[stream].send(result)
            except StopIteration as stop:
                events[stream] = stop.value
            except Exception as error:
                faults[stream] = error
        results = _run_batch(decode, requests, faults)
    if faults:
        raise StageError(faults, list(events.values()))
    return list(events.values())


def _run_batch(
    run: Callable[[list[Request]], Sequence[Result]],
    requests: dict["Stream", Request],
    faults: dict["Stream", Exception],
) -> dict["Stream", Result]:
    """If a batch fails, its requests run again one by one. They write at fixed positions, so that is safe."""
    try:
        return dict(zip(requests, run(list(requests.values())), strict=True)) if requests else {}
    except Exception as error:
        if len(requests) == 1:
            faults.update(dict.fromkeys(requests, error))
            return {}
    results: dict[Stream, Result] = {}
    for stream, request in requests.items():
        results |= _run_batch(run, {stream: request}, faults)
    return results
