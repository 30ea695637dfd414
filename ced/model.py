"""The library's entry point: a loaded model, and the streams and transcripts that it makes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import replace
from functools import cached_property
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from ced.audio.arrays import as_frames
from ced.audio.downmix import Downmix
from ced.audio.units import SAMPLE_RATE
from ced.decoding.heads import CommitHead, TurnHead
from ced.decoding.recogniser import Recogniser
from ced.decoding.revision import SecondPass
from ced.engine.devices import Hardware
from ced.engine.loading import load_live, load_stock
from ced.engine.protocol import Engine
from ced.engine.speaker_model import SpeakerModel
from ced.errors import SettingsError
from ced.events import Event
from ced.settings import SETTINGS, StreamSettings, check_mode
from ced.streaming.baseline import baseline_events
from ced.streaming.channels import AnyState, ChannelStates
from ced.streaming.state import StreamState
from ced.streaming.stream import LocalStream, SharedScheduler, Stream, live_events
from ced.text.languages import WHISPER_CODES, chinese_script, resolve_language
from ced.text.transcript import Transcript
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.vocabulary import load_tokenizer

Source = str | os.PathLike[str] | BinaryIO | np.ndarray | Iterable[np.ndarray]


def load(
    name: str | Path = "base",
    *,
    device: str | None = None,
    adapter: str | Path | None = None,
    threads: int | None = None,
    precision: str | None = None,
    reviser: str | Path | None = None,
    speaker_model: str | Path | None = None,
) -> "Model":
    """Load a Whisper checkpoint by size, hub id or folder.

    `adapter` is a file, "none", or None for the one shipped for these weights. `threads` is for each
    operation. Where PyTorch runs the network, it sets PyTorch's count for the whole process. `reviser` is
    another checkpoint, for the second pass of streams that `revise`. `speaker_model` is an ONNX file in
    place of the hub's.
    """
    hardware = Hardware.choose(device, precision, threads)
    speakers = SpeakerModel(speaker_model := speaker_model or os.environ.get("CED_SPEAKER_MODEL"))
    if speaker_model:
        speakers.open()
    checkpoint = Checkpoint.open(name)
    # A server shows this name to its clients, so a folder's path is left out.
    shown = checkpoint.folder.name if Path(name).expanduser().is_absolute() else str(name)
    return Model(
        shown, checkpoint, adapter, hardware, Checkpoint.open(reviser) if reviser else None, speakers
    )


class Model:
    """Made by `ced.load`. It holds weights only, so any number of streams may share it."""

    def __init__(
        self,
        name: str,
        checkpoint: Checkpoint,
        adapter: str | Path | None,
        hardware: Hardware,
        reviser: Checkpoint | None = None,
        speaker_model: SpeakerModel | None = None,
    ) -> None:
        tokenizer = load_tokenizer(checkpoint)
        loaded = load_live(checkpoint, adapter, hardware)
        policy = CommitHead(loaded.commit_head) if loaded.commit_head else CommitHead.general()
        self._checkpoint, self._hardware = checkpoint, hardware
        self.recogniser = Recogniser(
            loaded.engine, tokenizer, policy, TurnHead.shipped(), speaker_model or SpeakerModel()
        )
        self._second_pass = SecondPass(loaded.engine, tokenizer)
        self._shared_scheduler = SharedScheduler()
        self.reviser_fingerprint: str | None = None
        if reviser:
            other = load_live(reviser, "none", hardware)
            self._second_pass = SecondPass(other.engine, load_tokenizer(reviser))
            self.reviser_fingerprint = other.fingerprint
        self.name, self.device, self.precision = name, hardware.device, hardware.precision
        self.languages, self.adapter_name = tokenizer.languages, loaded.adapter_name
        self.checkpoint_fingerprint, self.fingerprint = loaded.checkpoint_fingerprint, loaded.fingerprint

    def stream(self, **settings: Any) -> Stream:
        """Start a live stream. `settings` are declared in `ced.settings.StreamSettings`."""
        return Stream(self.stream_state(**settings))

    stream.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=each.default) for name, each in SETTINGS.items()]
    )

    def connect(self, **settings: Any) -> AbstractAsyncContextManager[LocalStream]:
        """`stream` for asyncio, used as `ced.serving.client.connect` is. Open streams are batched."""
        return self._shared_scheduler.open(self.stream_state(**settings))

    def stream_state(self, *, language: str | Sequence[str] | None = None, **settings: Any) -> AnyState:
        """A stream for a scheduler to run. It is no part of the public interface."""
        tag = None if language is None else SETTINGS["language"].check(language)
        resolved = StreamSettings.resolve(language=self.recogniser.tokenizer.choose_language(tag), **settings)
        # A locale is no error for a model that lacks its language.
        likely = resolve_language(resolved.likely_language, WHISPER_CODES)
        resolved = replace(resolved, script=chinese_script(tag), likely_language=likely)
        if resolved.translate and not self.recogniser.translates:
            raise SettingsError(
                f"model '{self.name}' was not trained to translate: choose base, small, medium or large"
            )
        if resolved.speakers and not resolved.multichannel:
            self.recogniser.speaker_model.open()
        second_pass = self._second_pass if resolved.revise else None
        if not resolved.multichannel:
            return StreamState(self.recogniser, resolved, second_pass)
        mono = replace(resolved, multichannel=False, channels=1, speakers=False)
        states = [StreamState(self.recogniser, mono, second_pass) for _ in range(resolved.channels)]
        return ChannelStates(states, are_speakers=resolved.speakers)

    def transcribe(
        self,
        source: Source,
        *,
        offline: bool = False,
        beam_size: int = 1,
        audio_track: int | None = None,
        **settings: Any,
    ) -> Transcript:
        """The whole of `events`, gathered."""
        events = self.events(
            source, offline=offline, beam_size=beam_size, audio_track=audio_track, **settings
        )
        return Transcript.from_events(events)

    def events(
        self,
        source: Source,
        *,
        offline: bool = False,
        beam_size: int = 1,
        audio_track: int | None = None,
        **settings: Any,
    ) -> Iterator[Event]:
        """Events of a file, an array or arrays, read as they are needed. `settings` are those of `stream`.

        `offline` runs stock bidirectional Whisper instead. If the source breaks off, the words so far
        come first and then `AudioError`. `audio_track` counts a file's tracks from 1, and by default is one
        that has speech.
        """
        check_mode(settings, offline, beam_size)
        apart = bool(settings.get("multichannel"))
        is_file = isinstance(source, str | os.PathLike) or hasattr(source, "read")
        if audio_track is not None and not is_file:
            raise SettingsError("audio_track chooses among a file's tracks, and arrays have none")
        with ExitStack() as stack:
            blocks: Iterable[np.ndarray]
            if isinstance(source, np.ndarray):
                blocks = [source]
                if apart and source.ndim:
                    settings["channels"] = source.shape[1] if source.ndim > 1 else 1
            elif is_file:
                from ced.audio.io.files import AudioReader

                opened: Any = Path(source) if isinstance(source, os.PathLike) else source
                reader = stack.enter_context(AudioReader(opened, multichannel=apart, audio_track=audio_track))
                settings["channels"] = reader.channels
                blocks, settings["sample_rate"] = reader.large_blocks(), reader.sample_rate
            else:
                blocks = cast(Iterable[np.ndarray], source)
            state = self.stream_state(**settings)
            if offline:
                mono = map(Downmix(state.settings.sample_rate).mix, map(as_frames, blocks))
                tokenizer, speaker_model = self.recogniser.tokenizer, self.recogniser.speaker_model
                yield from baseline_events(
                    self._stock, tokenizer, mono, state.settings, beam_size, speaker_model
                )
            else:
                yield from live_events(state, blocks)

    def warm_up(self) -> None:
        """Pay the first step's one-off costs now."""
        self.transcribe(np.zeros(SAMPLE_RATE // 2, np.float32), vad=False)
        self.recogniser.tokenizer.continuing  # noqa: B018  it is made at first use, and silence has no token

    @cached_property
    def _stock(self) -> Engine:
        return load_stock(self._checkpoint, self._hardware)
