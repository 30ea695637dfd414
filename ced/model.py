"""The library's entry point: a loaded model, and the streams and transcripts that it makes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from ced.audio.arrays import as_frames
from ced.audio.downmix import Downmix
from ced.audio.units import SAMPLE_RATE
from ced.decoding.heads import CommitHead, SpeechHead, TurnHead
from ced.decoding.live import Recogniser
from ced.decoding.passages import PassageReader
from ced.engine.devices import Hardware
from ced.engine.loading import load_live, load_stock, on_all_cores
from ced.engine.protocol import Engine
from ced.engine.speaker_model import SpeakerModel
from ced.errors import SettingsError, VoicesError
from ced.events import Event
from ced.settings import SETTINGS, StreamSettings, check_mode, needs_stream
from ced.speakers.saved_voices import load_voices
from ced.streaming.baseline import baseline_events
from ced.streaming.recording import RecordingState
from ced.streaming.state import StreamState
from ced.streaming.stream import LocalStream, SharedScheduler, Stream, source_events
from ced.text.languages import WHISPER_CODES, chinese_script, resolve_language
from ced.text.transcript import Transcript
from ced.whisper.checkpoint import Checkpoint, load_tokenizer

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

    `adapter` is a file, or "none". By default it is the one that ships with ced for these weights.
    `threads` is how many threads each operation may use. If PyTorch runs the network, this sets PyTorch's
    count for the whole process.
    `reviser` is another checkpoint, which decodes finished recordings and runs the second pass.
    `speaker_model` is an ONNX file to use in place of the one from the hub.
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
        speech_head = SpeechHead.shipped()
        self._checkpoint, self._hardware = checkpoint, hardware
        self.recogniser = Recogniser(
            loaded.engine, tokenizer, policy, TurnHead.shipped(), speech_head, speaker_model or SpeakerModel()
        )
        # These decode whole passages. They are one and the same, unless there is a `reviser` checkpoint.
        self._own_reader = self._second_pass = PassageReader(loaded.engine, tokenizer, speech_head)
        self._shared_scheduler = SharedScheduler()
        self.reviser_fingerprint: str | None = None
        if reviser:
            other = load_live(reviser, "none", hardware)
            self._second_pass = PassageReader(other.engine, load_tokenizer(reviser), speech_head)
            self.reviser_fingerprint = other.fingerprint
        self.name, self.device, self.precision = name, hardware.device, hardware.precision
        self.languages, self.adapter_name = tokenizer.languages, loaded.adapter_name
        self.checkpoint_fingerprint, self.fingerprint = loaded.checkpoint_fingerprint, loaded.fingerprint

    def stream(self, **settings: Any) -> Stream:
        """Start a live stream. `settings` are declared in `ced.settings.StreamSettings`.

        `voices` takes an earlier stream's `voices`, so that its speakers keep their numbers.
        """
        return Stream(self.stream_state(**settings))

    # This makes `help` list each setting.
    stream.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=each.default) for name, each in SETTINGS.items()]
        + [Parameter("voices", Parameter.KEYWORD_ONLY, default=None)]
    )

    def connect(self, **settings: Any) -> AbstractAsyncContextManager[LocalStream]:
        """Start a live stream for asyncio, like `ced.serving.client.connect`. Open streams share batches."""
        return self._shared_scheduler.open(self.stream_state(**settings))

    def stream_state(self, *, voices: str | None = None, **settings: Any) -> StreamState:
        """Make a live stream for a scheduler to run. This is not part of the public interface."""
        resolved = self._resolve(**_with_speakers_for(voices, settings))
        state = StreamState(self.recogniser, resolved, self._second_pass if resolved.revise else None)
        self.restore_voices(state, voices)
        return state

    def recording_state(
        self,
        *,
        all_cores: bool = False,
        early_speakers: bool = False,
        voices: str | None = None,
        **settings: Any,
    ) -> RecordingState:
        """Like `stream_state`, but for a finished recording.

        The `reviser` checkpoint decodes it, unless that lacks one of its languages or it must be translated.
        """
        resolved, reader = self._resolve(**_with_speakers_for(voices, settings)), self._second_pass
        languages = resolved.language.split(",") if resolved.language else self.languages
        if resolved.translate or not set(languages) <= set(reader.tokenizer.languages):
            reader = self._own_reader
        if all_cores:
            reader = replace(reader, engine=on_all_cores(reader.engine, self._hardware))
        state = RecordingState(reader, self.recogniser.speaker_model, resolved, early_speakers)
        self.restore_voices(state, voices)
        return state

    def restore_voices(self, state: StreamState | RecordingState, voices: object) -> None:
        """Give a stream the voices of an earlier one, unless they are None. Call this before any audio."""
        if voices is None:
            return
        if not state.settings.uses_voices:
            raise VoicesError("voices need speakers, and do not go with multichannel")
        state.start_from(load_voices(voices, self.recogniser.speaker_model, state.settings.max_speakers))

    def _resolve(self, *, language: str | Sequence[str] | None = None, **settings: Any) -> StreamSettings:
        tag = None if language is None else SETTINGS["language"].check(language)
        resolved = StreamSettings.resolve(language=self.recogniser.tokenizer.choose_language(tag), **settings)
        # The likely language may come from a locale, so it is no error if this model lacks it.
        likely = resolve_language(resolved.likely_language, WHISPER_CODES)
        if resolved.translate and not self.recogniser.translates:
            raise SettingsError(
                f"model '{self.name}' was not trained to translate: choose base, small, medium or large"
            )
        if resolved.uses_voices:
            self.recogniser.speaker_model.open()
        return replace(resolved, script=chinese_script(tag), likely_language=likely)

    def transcribe(
        self,
        source: Source,
        *,
        live: bool = False,
        offline: bool = False,
        beam_size: int = 1,
        audio_track: int | None = None,
        **settings: Any,
    ) -> Transcript:
        """Transcribe a finished recording. It is decoded in whole windows, which gives the best text.

        `live` gives a stream's text instead. So does a setting that only a stream has, such as `latency`.
        """
        if live and offline:
            raise SettingsError("live and offline do not go together: offline Whisper is not live")
        check_mode(settings, offline, beam_size)
        if live or offline or needs_stream(settings):
            events = self.events(
                source, offline=offline, beam_size=beam_size, audio_track=audio_track, **settings
            )
        else:
            events = self.recording_events(source, audio_track=audio_track, **settings)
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
        """Yield a live stream's events for a file, an array or arrays. The source is read bit by bit.

        `settings` are those of `stream`. `offline` runs stock Whisper instead. If the source breaks off, the
        words so far are yielded, and then `AudioError` is raised. `audio_track` counts a file's tracks from
        1. By default, a track that has speech is chosen.
        """
        check_mode(settings, offline, beam_size)
        with _opened(source, audio_track, settings) as (blocks, settings):
            if not offline:
                yield from source_events(self.stream_state(**settings), blocks)
                return
            resolved = self._resolve(**settings)
            mono = map(Downmix(resolved.sample_rate).mix, map(as_frames, blocks))
            tokenizer, speaker_model = self.recogniser.tokenizer, self.recogniser.speaker_model
            yield from baseline_events(self._stock, tokenizer, mono, resolved, beam_size, speaker_model)

    def recording_events(
        self, source: Source, *, audio_track: int | None = None, **settings: Any
    ) -> Iterator[Event]:
        """Yield the events behind `transcribe` for a finished recording, a sentence at a time."""
        with _opened(source, audio_track, settings) as (blocks, settings):
            yield from source_events(self.recording_state(all_cores=True, **settings), blocks)

    def warm_up(self) -> None:
        """Pay the first step's one-off costs now."""
        self.transcribe(np.zeros(SAMPLE_RATE // 2, np.float32), vad=False)
        # This table is built at first use, and decoding silence does not use it.
        self.recogniser.tokenizer.continuing  # noqa: B018

    @cached_property
    def _stock(self) -> Engine:
        return load_stock(self._checkpoint, self._hardware)


def _with_speakers_for(voices: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    """Giving voices implies `speakers`, as `max_speakers` does."""
    is_implied = voices is not None and settings.get("speakers") is None
    return settings | {"speakers": True} if is_implied else settings


@contextmanager
def _opened(
    source: Source, audio_track: int | None, settings: dict[str, Any]
) -> Iterator[tuple[Iterable[np.ndarray], dict[str, Any]]]:
    """Opens a source. Gives its blocks of samples, and the settings with a file's own rate and channels."""
    apart = bool(settings.get("multichannel"))
    if isinstance(source, str | os.PathLike) or hasattr(source, "read"):
        from ced.audio.files import AudioReader

        file: Any = Path(source) if isinstance(source, os.PathLike) else source
        with AudioReader(file, multichannel=apart, audio_track=audio_track) as reader:
            shape = {"channels": reader.channels, "sample_rate": reader.sample_rate}
            yield reader.large_blocks(), settings | shape
    elif audio_track is not None:
        raise SettingsError("audio_track chooses among a file's tracks, and arrays have none")
    elif not isinstance(source, np.ndarray):
        yield cast(Iterable[np.ndarray], source), settings
    elif apart and source.ndim:
        yield [source], settings | {"channels": source.shape[1] if source.ndim > 1 else 1}
    else:
        yield [source], settings
