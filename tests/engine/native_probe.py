"""Runs pickled cases on one of the native engine's libraries. It needs no PyTorch, so an emulator can run it.

Usage: python native_probe.py CASES RESULTS [LIBRARY]
"""

import mmap
import pickle
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ced.engine.native import library
from ced.engine.native.engine import Caller, NativeEngine
from ced.engine.protocol import ChunkRequest, TokenRequest


class Stream(NamedTuple):
    mel: np.ndarray
    chunk: int
    look_ahead: int
    frames: int
    tokens: list[int]
    first_pass: int  # how many of the tokens are read before the rest
    skipped: range


def play(engine, streams):
    """Runs the streams as one batch, in caches with no spare room. Returns states, logits and attention."""
    chunks, audios, texts = [], [], []
    for mel, chunk, look_ahead, frames, tokens, *_ in streams:
        cache = engine.encoder_cache(frames) if chunk < frames else None
        ends = [
            (at, min(at + chunk, frames), min(at + chunk + look_ahead, frames))
            for at in range(0, frames, chunk)
        ]
        chunks.append([ChunkRequest(cache, mel, *each) for each in ends])
        audios.append(engine.audio_cache(frames))
        texts.append(engine.text_cache(len(tokens)))
    encoded, hidden = iter(engine.encode([each for own in chunks for each in own])), []
    for own, audio in zip(chunks, audios, strict=True):
        states = [next(encoded) for _ in own]
        for request, each in zip(own, states, strict=True):
            engine.commit(each, audio, request.start)
        hidden.append(np.concatenate([np.asarray(each.hidden) for each in states]))

    def read(part):
        requests = []
        for stream, text, audio in zip(streams, texts, audios, strict=True):
            tokens, position, scored = part(stream)
            wanted = np.array(stream.tokens, np.int32)
            requests.append(
                TokenRequest(text, audio, stream.frames, tokens, position, scored, stream.skipped, wanted)
            )
        return engine.decode(requests)

    read(lambda stream: (stream.tokens[: stream.first_pass], 0, 1))
    results = read(
        lambda stream: (rest := stream.tokens[stream.first_pass :], stream.first_pass, -(-len(rest) // 2))
    )
    return [
        (own, result.logits.copy(), result.attention) for own, result in zip(hidden, results, strict=True)
    ]


def play_cases(cases, loaded, threads=1):
    return [play(NativeEngine(*parts, Caller(threads, loaded)), streams) for *parts, streams in cases]


if __name__ == "__main__":
    mmap.mmap = lambda _, size, access: bytearray(size)  # a sanitiser watches only the heap
    loaded = library.open_library(sys.argv[3]) if sys.argv[3:] else library.load(library.chosen_path())
    results = play_cases(pickle.loads(Path(sys.argv[1]).read_bytes()), loaded, threads=2)
    Path(sys.argv[2]).write_bytes(pickle.dumps((library.usable_paths(), results)))
