"""Reading any file that FFmpeg can decode. It is read in blocks, so a long file needs no more memory."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Self, cast

import av
import numpy as np
import soxr
from av.audio.stream import AudioStream
from av.container import InputContainer

from ced.audio.arrays import MAX_LEVEL, in_large_blocks, rescaled, why_too_loud
from ced.audio.media import demuxing
from ced.audio.media.demuxing import ByteSource
from ced.audio.media.losses import TOLERATED_LOSS_SECONDS, Coverage, shortfall
from ced.audio.media.ogg import OggPages
from ced.audio.media.track import Track, check_shape, holds_floats, track_with_speech
from ced.audio.units import MAX_STREAM_CHANNELS, SAMPLE_RATE, Samples
from ced.errors import AudioError, SettingsError, shown_name

MAX_GAP_SECONDS = 600  # a gap in the timestamps of up to this length is filled with silence


class AudioReader:
    """Iterating over it gives mono float32 blocks at the file's own `sample_rate`.

    If the file is truncated or damaged, it gives all the audio that it can, and then raises AudioError.
    `name` is what errors call the source. With `multichannel`, the blocks are [samples, channels].
    `audio_track` counts from 1, and the default is a track that has speech.

    Once the file is open, `audio_track` is the track being read and `audio_tracks` is how many there are.
    `duration` is in seconds, or None if the file does not say.
    """

    def __init__(
        self,
        source: str | Path | BinaryIO,
        *,
        name: str | None = None,
        multichannel: bool = False,
        audio_track: int | None = None,
    ) -> None:
        if audio_track is not None and (type(audio_track) is not int or audio_track < 1):
            raise SettingsError(f"audio_track must be a whole number from 1 on, not {audio_track!r}")
        self._wanted_track, self.audio_track, self.audio_tracks = audio_track, 0, 0
        self._missing: str | None = None
        is_path = isinstance(source, str | os.PathLike)
        label = source if is_path else getattr(source, "name", None)
        self.name = name or (os.fspath(label) if isinstance(label, str | os.PathLike) else "the input")
        self._pages: OggPages | None = None
        self._declared_seconds = 0.0
        self._samples_given = 0
        with ExitStack() as resources:
            try:
                file = resources.enter_context(Path(source).open("rb")) if is_path else source  # type: ignore[arg-type]
            except OSError as error:
                raise self._error(_cause(error)) from error
            except ValueError as error:
                raise self._error("not a valid path") from error
            if isinstance(file, io.TextIOBase):
                raise self._error("opened as text, but audio needs binary mode")
            self._is_on_disk = isinstance(source, str | os.PathLike) and Path(source).is_file()
            self._source = ByteSource(cast(BinaryIO, file))
            self._recording = resources.enter_context(ExitStack())
            try:
                self.duration: float | None = self._open_recording()
            except (AudioError, OSError) as error:
                raise self._error(_cause(error)) from error
            finally:
                self._source.raise_if_interrupted()
            self.sample_rate: int = self._stream.codec_context.sample_rate
            self.channels: int = self._stream.codec_context.channels if multichannel else 1  # in each block
            if self.channels > MAX_STREAM_CHANNELS:
                raise self._error(
                    f"has {self.channels} channels: multichannel's limit is {MAX_STREAM_CHANNELS}"
                )
            separate_channels = self.channels if multichannel else None
            self._track = Track(
                self.sample_rate, MAX_GAP_SECONDS, separate_channels, can_wait=self._source.seekable()
            )
            self._resources = resources.pop_all()

    def _open_recording(self) -> float | None:
        """Opens the next recording and returns its length in seconds. Concatenated files hold several."""
        source, start, seconds = self._source, b"", None
        self._recording.close()
        if self._pages is None:
            source.begin_recording()
            start = demuxing.first_bytes(source)
        is_ogg, is_adts = start.startswith(b"OggS"), demuxing.is_adts(start)
        if (is_ogg or is_adts) and source.seekable():  # these formats have no length in their header
            seconds = demuxing.surveyed_seconds(source)
        options = demuxing.ADTS_OPTIONS if is_adts else {}
        container = self._open_container(options, is_ogg)
        if not self.audio_track:
            container = self._choose_track(container, options, is_ogg)
            source.forgo_restart()
        stream = self._chosen_stream(container)
        codec = stream.codec_context
        check_shape(codec.sample_rate, codec.channels)
        self._container, self._stream = container, stream
        declared = demuxing.declared_seconds(container, stream, source.head, start)
        self._declared_seconds += declared or 0.0
        self._has_exact_length = declared is not None
        return seconds or (demuxing.estimated_seconds(container, stream) if source.seekable() else declared)

    def _open_container(self, options: dict[str, str], is_ogg: bool) -> InputContainer:
        if is_ogg:
            self._pages = OggPages(self._source.read)
        try:
            return self._recording.enter_context(
                demuxing.open_container(self._pages or self._source, options)
            )
        except av.FFmpegError as error:
            raise AudioError(_why_unreadable(self._source)) from error

    def _choose_track(
        self, container: InputContainer, options: dict[str, str], is_ogg: bool
    ) -> InputContainer:
        """Sets `audio_track`, and returns a container that is positioned at its start."""

        def reopened() -> InputContainer:
            self._recording.close()
            self._source.restart()
            return self._open_container(options | demuxing.THOROUGH_OPTIONS, is_ogg)

        has_one_track = len(container.streams.audio) == len(demuxing.ranked_tracks(container)) == 1
        if not (has_one_track or self._source.seekable()) and self._source.can_restart:
            container = reopened()  # the short probe of a pipe may have missed some tracks
        tracks, ranked = list(container.streams.audio), demuxing.ranked_tracks(container)
        self.audio_tracks = count = len(tracks)
        if self._wanted_track:
            if 0 < count < self._wanted_track:
                raise AudioError(f"has no audio track {self._wanted_track}: it has {count}")
            self.audio_track = self._wanted_track
        elif len(ranked) > 1 and self._source.can_restart:
            self.audio_track = 1 + tracks.index(track_with_speech(container, ranked, self._source))
            return reopened()
        else:
            self.audio_track = 1 + tracks.index(ranked[0]) if ranked else 1
        return container

    def _chosen_stream(self, container: InputContainer) -> AudioStream:
        if not (tracks := container.streams.audio):
            raise AudioError("has no audio track")
        # In concatenated files, a later recording may have fewer tracks than the first.
        stream = tracks[min(self.audio_track, len(tracks)) - 1]
        if not demuxing.can_decode(stream):
            raise AudioError("its audio is damaged, or in a codec that FFmpeg cannot decode")
        return stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def __iter__(self) -> Iterator[Samples]:
        for block in self._blocks():
            levels = np.abs(block) if block.ndim == 1 else np.abs(block).max(axis=1)
            in_range = levels <= MAX_LEVEL
            usable = len(block) if in_range.all() else int(in_range.argmin())
            self._samples_given += usable
            if usable:
                yield block[:usable]
            if usable < len(block):
                when = f"at {self._seconds_given:.1f} s"
                if not np.isfinite(levels[usable]):
                    raise self._error(f"has NaN or infinite samples {when}")
                raise self._error(f"{when} it has {why_too_loud(float(levels[usable]))}")
        self._raise_if_incomplete()

    def large_blocks(self) -> Iterator[Samples]:
        """Yields larger blocks, which decode faster. A pipe may be live, so its blocks stay small."""
        return in_large_blocks(self, self.sample_rate) if self._is_on_disk else iter(self)

    @property
    def _seconds_given(self) -> float:
        return self._samples_given / self.sample_rate

    def _blocks(self) -> Iterator[Samples]:
        # A video's sound may start after its picture. Silence fills that time, to keep subtitles in sync.
        lead_in = demuxing.lead_in_seconds(self._container, self._stream)
        yield from self._track.silence(min(lead_in, MAX_GAP_SECONDS))
        try:
            while True:
                coverage = Coverage(self._source, self._stream, self._has_exact_length)
                blocks = self._track.blocks(self._container, self._stream, self._pages, coverage.note)
                start_seconds = self._seconds_given
                can_wait = self._source.seekable()  # a pipe may be live
                yield from (
                    rescaled(blocks, self.sample_rate) if can_wait and holds_floats(self._stream) else blocks
                )
                if not (self._pages or self._missing):  # `OggPages` finds Ogg's losses itself
                    self._missing = coverage.missing(self._seconds_given - start_seconds)
                if not (self._pages or self._source).next_recording():
                    return
                self._open_recording()
        except (av.FFmpegError, AudioError, OSError) as error:
            raise self._error(f"cannot be read past {self._seconds_given:.1f} s: {_cause(error)}") from error
        finally:
            self._source.raise_if_interrupted()

    def _raise_if_incomplete(self) -> None:
        seconds, declared = self._seconds_given, self._declared_seconds
        damage = self._track.damage
        also = f", and {damage}" if damage else ""
        if seconds + self._track.jumped_seconds < declared - TOLERATED_LOSS_SECONDS:
            raise self._error(shortfall(seconds, declared) + also)
        if not self._samples_given:
            raise self._error("holds no audio samples")
        if self._missing:
            raise self._error(self._missing + also)
        if damage:
            raise self._error(f"damaged: {damage}")

    def _error(self, cause: str) -> AudioError:
        return AudioError(f"{shown_name(self.name)}: {cause}")


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or "").lower() or str(error)


def _why_unreadable(source: ByteSource) -> str:
    if not (head := source.head):
        return "is empty"
    if head[4:8] == b"ftyp":
        advice = "" if source.seekable() else " (from a pipe, the index must come first)"
        return f"truncated or damaged: its MP4 index is missing{advice}"
    if head[:4] in (b"RIFF", b"fLaC", b"OggS", b"FORM", b"\x1aE\xdf\xa3") or head[:3] == b"ID3":
        return "truncated or damaged: its header cannot be read"
    if head.removeprefix(b"\xef\xbb\xbf").startswith((b"#EXTM3U", b"ffconcat", b"[playlist]")):
        return "is a playlist, and playlists are not followed: give the audio files themselves"
    return "not an audio or video file in a known format"


def read_audio(source: str | Path | BinaryIO, sample_rate: int = SAMPLE_RATE) -> Samples:
    """Reads a whole file as mono float32 at `sample_rate`."""
    with AudioReader(source) as reader:
        samples = np.concatenate(list(reader))
    if reader.sample_rate == sample_rate:
        return samples
    return soxr.resample(samples, reader.sample_rate, sample_rate)
