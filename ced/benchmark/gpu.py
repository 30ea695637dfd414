"""Checks the GPU's engines against the reference on the CPU, and times them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import torch

import ced
from ced.audio.mel import segment_mel
from ced.audio.units import FRAME_SAMPLES
from ced.benchmark.speech import Speech
from ced.decoding.live import Recogniser
from ced.engine.devices import Hardware
from ced.engine.eager import EagerEngine
from ced.engine.loading import load_adapted, on_device
from ced.engine.pooled import CudaGraphs, PooledEngine
from ced.engine.protocol import ChunkRequest, Engine, TokenRequest
from ced.errors import ModelError
from ced.events import Done
from ced.settings import StreamSettings
from ced.streaming.scheduler import run_until_idle
from ced.streaming.state import StreamState
from ced.whisper.checkpoint import Checkpoint

MAX_PROBABILITY_ERROR = 0.05
MIN_SAME_WORDS = 0.9
_CHECKED_FRAMES, _CHUNK = 200, 20
_CHECKED_STREAMS = 3  # not a power of two, so that the batch needs padding


def check_gpu(
    name: str,
    options: Mapping[str, Any],
    speech: Speech,
    settings: Mapping[str, Any],
    seconds: float,
    most_streams: int,
) -> dict[str, Any]:
    """With the device "cpu", the same checks run without a GPU, in float32 and without CUDA graphs."""
    device = options["device"] or "cuda"
    precision = options["precision"] or ("fp32" if device == "cpu" else None)
    hardware = Hardware.choose(device, precision, options["threads"])
    if hardware.precision == "int8":
        raise ModelError("the GPU's engine has no int8: choose fp16 or fp32")
    reference = ced.load(name, **{**options, "device": "cpu", "precision": "fp32"})
    resolved = reference.stream(**settings).settings
    texts, _ = _play(reference.recogniser, resolved, speech, seconds, _CHECKED_STREAMS)
    text = max(texts, key=len)
    tokenizer = reference.recogniser.tokenizer
    language = resolved.language or tokenizer.languages[0]
    tokens = tokenizer.prefix(language, []) + tokenizer.encode(" " + text)[:8]
    expected = _probabilities(reference.recogniser.engine, speech, tokens)
    results = {}
    for kind, engine in _engines(Checkpoint.open(name), options["adapter"], hardware):
        recogniser, speeds = replace(reference.recogniser, engine=engine), {}
        try:
            error = float(np.abs(_probabilities(engine, speech, tokens) - expected).max())
            same = _same_words(texts, _play(recogniser, resolved, speech, seconds, _CHECKED_STREAMS)[0])
            for streams in sorted({1, min(4, most_streams), most_streams}):
                _play(recogniser, resolved, speech, seconds, streams)  # a warm-up for this batch size
                _, wall_seconds = _play(recogniser, resolved, speech, seconds, streams)
                speeds[str(streams)] = round(streams * seconds / wall_seconds, 1)
        except RuntimeError as failure:  # the other engines' figures are still worth having
            results[kind] = {"passed": False, "fault": " ".join(str(failure).split())[:300]}
            continue
        results[kind] = {
            "passed": error <= MAX_PROBABILITY_ERROR and same >= MIN_SAME_WORDS and bool(text),
            "probability_error": round(error, 5),
            "same_words": round(same, 3),
            "audio_seconds_per_second_by_streams": speeds,
        }
    is_cuda = hardware.device.startswith("cuda")
    card = torch.cuda.get_device_name(hardware.device) if is_cuda else hardware.device
    passed = all(result["passed"] for result in results.values())
    return {"device": card, "precision": hardware.precision, "passed": passed, "engines": results}


def _engines(checkpoint: Checkpoint, adapter: str | None, hardware: Hardware) -> Iterator[tuple[str, Engine]]:
    adapted = load_adapted(checkpoint, checkpoint.load_weights(), adapter)
    parts = on_device(adapted.weights, hardware), checkpoint.alignment_heads(), adapted.silence
    yield "eager", EagerEngine(*parts)
    yield "pooled", PooledEngine(*parts)
    if hardware.device.startswith("cuda"):
        yield "graphs", PooledEngine(*parts, CudaGraphs())


def _play(
    recogniser: Recogniser, settings: StreamSettings, speech: Speech, seconds: float, count: int
) -> tuple[list[str], float]:
    """Runs `count` streams together, each from a different start. Returns their texts, and the wall time."""
    streams = [StreamState(recogniser, settings) for _ in range(count)]
    for index, stream in enumerate(streams):
        stream.put_audio(np.concatenate(list(speech.blocks(seconds, index / count))))
        stream.put_end()
    started = time.perf_counter()
    texts = [event.text for event in run_until_idle(streams, max_chunks=1) if isinstance(event, Done)]
    return texts, time.perf_counter() - started


def _same_words(expected: Sequence[str], found: Sequence[str]) -> float:
    """The worst stream's share of matching words.

    Streams can end in any order, so each expected text is compared with the most similar of those found.
    """
    return min(
        max(SequenceMatcher(None, text.split(), own.split()).ratio() for own in found) for text in expected
    )


def _probabilities(engine: Engine, speech: Speech, tokens: list[int]) -> np.ndarray:
    """Encodes a few seconds chunk by chunk, and returns the decoder's probabilities after each token."""
    samples = np.concatenate(list(speech.blocks(5)))[: (_CHECKED_FRAMES + 2 * _CHUNK) * FRAME_SAMPLES]
    mel = segment_mel(samples, engine.dimensions.mels)
    cache, audio = engine.encoder_cache(_CHECKED_FRAMES + _CHUNK), engine.audio_cache(_CHECKED_FRAMES)
    for start in range(0, _CHECKED_FRAMES, _CHUNK):
        [states] = engine.encode([ChunkRequest(cache, mel, start, start + _CHUNK, start + 2 * _CHUNK)])
        engine.commit(states, audio, start)
    request = TokenRequest(engine.text_cache(len(tokens)), audio, _CHECKED_FRAMES, tokens, 0, len(tokens))
    return torch.from_numpy(engine.decode([request])[0].logits).softmax(1).numpy()
