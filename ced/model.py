"""The library's entry point: a loaded model, and the streams and transcripts that it makes."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from ced.audio.arrays import as_frames
from ced.audio.downmix import Downmix
from ced.audio.io.files import AudioReader
from ced.audio.io.pacing import LARGE_BLOCK_SECONDS, gathered
from ced.audio.units import SAMPLE_RATE
from ced.engine.devices import choose_device, choose_precision
from ced.engine.loading import load_recogniser
from ced.errors import AudioError, SettingsError
from ced.events import Done, Event
from ced.settings import StreamSettings
from ced.streaming.baseline import baseline_events
from ced.streaming.stream import Stream
from ced.text.transcript import Transcript
from ced.whisper.adapter import identifying_bytes
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.network import Network

Source = str | os.PathLike[str] | BinaryIO | np.ndarray | Iterable[np.ndarray]

_WIDEST_ON_ONE_THREAD = 512  # up to whisper-base, a step's operations are too small to share
_MAX_DEFAULT_THREADS = 4


def load(
    name: str | Path = "base",
    *,
    device: str | None = None,
    adapter: str | Path | None = None,
    threads: int | None = None,
    precision: str | None = None,
) -> "Model":
    """Load a Whisper checkpoint by size, hub id or folder.

    `adapter` is a file, "none", or None for the one shipped for these weights. `threads` is for each
    operation, and sets PyTorch's count for the whole process.
    """
    if threads is not None and threads < 1:
        raise SettingsError(f"threads must be at least 1, not {threads}")
    chosen = choose_device(device)
    precision = choose_precision(precision, chosen)
    checkpoint = Checkpoint.open(name)
    if threads is None:
        is_small = checkpoint.dimensions.encoder.width <= _WIDEST_ON_ONE_THREAD
        threads = 1 if is_small else min(os.cpu_count() or 1, _MAX_DEFAULT_THREADS)
    torch.set_num_threads(threads)
    # A server shows this name to its clients, so a folder's path is left out.
    shown = checkpoint.folder.name if Path(name).expanduser().is_absolute() else str(name)
    return Model(shown, checkpoint, adapter, chosen, precision, threads)


class Model:
    """Made by `ced.load`. It holds weights only, so any number of streams may share it."""

    def __init__(
        self,
        name: str,
        checkpoint: Checkpoint,
        adapter: str | Path | None,
        device: torch.device,
        precision: str,
        threads: int,
    ) -> None:
        loaded = load_recogniser(checkpoint, adapter, device, precision, threads)
        self._checkpoint = checkpoint
        self.recogniser = loaded.recogniser
        self.name, self.device, self.precision = name, str(device), precision
        self.languages = loaded.recogniser.tokenizer.languages
        self.adapter_name = loaded.adapter_path.stem if loaded.adapter_path else None
        self.checkpoint_fingerprint = loaded.checkpoint_fingerprint
        adapter_bytes = identifying_bytes(loaded.adapter_path) if loaded.adapter_path else b""
        identity = f"{self.checkpoint_fingerprint} {precision}".encode() + adapter_bytes
        self.fingerprint = hashlib.sha256(identity).hexdigest()[:32]

    def stream(
        self,
        *,
        sample_rate: int = SAMPLE_RATE,
        language: str | None = None,
        latency: str | None = None,
        chunk_ms: int | None = None,
        look_ahead_ms: int | None = None,
        prompt: str | None = None,
        endpoint_ms: int | None = None,
        vad: bool = True,
    ) -> Stream:
        """Start a live stream. `latency` names a preset, which `chunk_ms` and `look_ahead_ms` override."""
        settings = StreamSettings.resolve(
            sample_rate=sample_rate,
            language=self.recogniser.tokenizer.choose_language(language),
            latency=latency,
            chunk_ms=chunk_ms,
            look_ahead_ms=look_ahead_ms,
            prompt=prompt,
            endpoint_ms=endpoint_ms,
            vad=vad,
        )
        return Stream(self.recogniser, settings)

    def transcribe(
        self, source: Source, *, offline: bool = False, beam_size: int = 1, **settings: Any
    ) -> Transcript:
        """The whole of `events`, gathered."""
        return Transcript.from_events(self.events(source, offline=offline, beam_size=beam_size, **settings))

    def events(
        self, source: Source, *, offline: bool = False, beam_size: int = 1, **settings: Any
    ) -> Iterator[Event]:
        """Events of a file, an array or arrays, read as they are needed. `settings` are those of `stream`.

        `offline` runs stock bidirectional Whisper instead. If the source breaks off, the words so far
        come first and then `AudioError`.
        """
        if beam_size != 1 and not offline:
            raise SettingsError("beam search is for the offline baseline only")
        with ExitStack() as stack:
            blocks: Iterable[np.ndarray]
            if isinstance(source, np.ndarray):
                blocks = [source]
            elif isinstance(source, str | os.PathLike) or hasattr(source, "read"):
                opened: Any = Path(source) if isinstance(source, os.PathLike) else source
                blocks = reader = stack.enter_context(AudioReader(opened))
                if isinstance(opened, str | Path) and Path(opened).is_file():  # a pipe may be live
                    blocks = gathered(reader, reader.sample_rate)
                settings["sample_rate"] = reader.sample_rate
            else:
                blocks = source
            stream = self.stream(**settings)
            yield from self._offline(blocks, stream.settings, beam_size) if offline else _live(stream, blocks)

    def warm_up(self) -> None:
        """Pay the first step's one-off costs now."""
        self.transcribe(np.zeros(SAMPLE_RATE // 2, np.float32), vad=False)

    def _offline(
        self, blocks: Iterable[np.ndarray], settings: StreamSettings, beam_size: int
    ) -> Iterator[Event]:
        return baseline_events(
            self._stock,
            self.recogniser.tokenizer,
            self.recogniser.heads,
            map(Downmix(settings.sample_rate).mix, map(as_frames, blocks)),
            sample_rate=settings.sample_rate,
            language=settings.language,
            prompt=settings.prompt,
            beam_size=beam_size,
        )

    @cached_property
    def _stock(self) -> Network:
        return self._checkpoint.load_network().to(self.device)


def _live(stream: Stream, blocks: Iterable[np.ndarray]) -> Iterator[Event]:
    step = LARGE_BLOCK_SECONDS * stream.settings.sample_rate
    try:
        for block in blocks:
            if not isinstance(block, np.ndarray) or not block.ndim:
                raise AudioError(
                    "audio must be a path, a binary file, a NumPy array or an iterable of arrays"
                )
            for start in range(0, len(block), step):
                yield from stream.feed(block[start : start + step])
    except AudioError:
        yield from (event for event in stream.finish() if not isinstance(event, Done))
        raise
    yield from stream.finish()
