"""Decoding one audio track into continuous samples, and choosing the track that has speech."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import cast

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer

from ced.audio.arrays import MAX_LEVEL
from ced.audio.downmix import MAX_CHANNELS, Downmix, LookAheadDownmix, mixer
from ced.audio.media.demuxing import ByteSource
from ced.audio.media.losses import LONGEST_FRAME_BYTES, TOLERATED_LOSS_SECONDS, Holes, LostBytes
from ced.audio.media.ogg import OggPages
from ced.audio.units import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, SAMPLE_RATE, Samples
from ced.audio.vad import VAD_SAMPLES, VoiceDetector
from ced.errors import AudioError

_JITTER_SECONDS = 0.2  # timestamps from a recorder's wall clock are off by less than this
_MAX_OVERLAP_SECONDS = 1.0  # timestamps that go back by more than this have started again
_AFTER_DAMAGE_SECONDS = 2.0  # after damage, a gap within this time counts as lost audio
_JITTER_AFTER_DAMAGE_SECONDS = 0.05
_MAX_RETRIES = 100

MAX_SOUND_SECONDS = 7200  # the search for a track with speech decodes at most this much, in all

_SPEECH = 0.9  # the least probability that counts as speech. Music often exceeds the usual 0.5
# A track needs this share of the speech of the track that has most. A film still qualifies beside a
# commentary with several times its speech, but a music track beside a talk does not.
_MIN_SPEECH_SHARE = 0.2
# The search stops after this many seconds of speech in the preferred track, or in any other track. The limits
# are lower for a pipe, which may be live.
_FILE_SECONDS, _PIPE_SECONDS = (30, 600), (2, 30)


def holds_floats(stream: AudioStream) -> bool:
    return stream.codec_context.name.startswith("pcm_f")


class Track:
    """Decodes a track's packets into continuous samples, so that later words keep their times.

    Silence replaces damaged audio, and fills gaps in the timestamps of up to `max_gap_seconds`. A longer
    jump, or one backwards, means that recordings were concatenated, so it is ignored. `can_wait` says that
    the source is not live, so the downmix may look ahead.
    """

    def __init__(
        self,
        sample_rate: int,
        max_gap_seconds: float,
        separate_channels: int | None = None,
        can_wait: bool = False,
    ) -> None:
        self._sample_rate, self._max_gap_seconds = sample_rate, max_gap_seconds
        self._downmix = (
            LookAheadDownmix(sample_rate)
            if can_wait and not separate_channels
            else mixer(sample_rate, separate_channels)
        )
        self._width = (separate_channels,) if separate_channels else ()
        self._shape: tuple[str, str, int] | None = None
        self._converter: av.AudioResampler | None = None
        self._holds_floats = self._counts_from_zero = False
        self._seconds = self._decoded_seconds = 0.0  # the output so far, with and without added silence
        self._lost_seconds = 0.0
        self._first_loss_seconds = 0.0
        self._damage_window_end = -1.0
        self._origin: float | None = None  # the timestamp that the track's start would have
        self._held: tuple[av.AudioFrame, float] | None = None  # a frame, and how far its timestamp jumped
        self._decoded_bytes = 0
        self.jumped_seconds = 0.0  # the jumps in the timestamps that were not filled with silence

    @property
    def damage(self) -> str | None:
        if self._lost_seconds <= TOLERATED_LOSS_SECONDS:
            return None
        return f"{self._lost_seconds:.1f} s could not be decoded, from {self._first_loss_seconds:.1f} s on"

    def blocks(
        self,
        container: InputContainer,
        stream: AudioStream,
        pages: OggPages | None,
        on_packet: Callable[[av.Packet], None] = lambda packet: None,
    ) -> Iterator[Samples]:
        """Yields blocks of up to about a second. Call it once for each recording in a file.

        `on_packet` is called with the packets of every track, but not in a format without timestamps, where
        `LostBytes` finds the losses instead.
        """
        demuxer = container.format.name.split(",")[0]
        self._holds_floats = holds_floats(stream)
        self._origin, self._counts_from_zero = None, pages is not None
        try:
            if LostBytes.suits(demuxer):
                yield from self._by_bytes(container, stream)
            else:
                holes = Holes(demuxer, len(container.streams), pages)
                yield from self._by_timestamps(container, stream, holes, on_packet)
        except (av.FFmpegError, OSError, AudioError):
            yield from self._drain_downmix()
            raise
        yield from self._drain()
        if pages:
            self._count_loss(self._seconds_of(pages.lost_tail_bytes))

    def silence(self, seconds: float) -> Iterator[Samples]:
        total = round(seconds * self._sample_rate)
        self._seconds += total / self._sample_rate
        if total:
            yield from self._drain_downmix()
        for start in range(0, total, self._sample_rate):
            yield np.zeros((min(self._sample_rate, total - start), *self._width), np.float32)

    def _drain_downmix(self) -> Iterator[Samples]:
        if isinstance(self._downmix, LookAheadDownmix):
            with np.errstate(invalid="ignore", over="ignore"):
                samples = self._downmix.drain()
            yield samples

    def _by_bytes(self, container: InputContainer, stream: AudioStream) -> Iterator[Samples]:
        """Decodes a format without timestamps. The length of a loss is estimated from its bytes."""
        lost = LostBytes()
        for packet in packets(container, self._note_damage):
            if packet.stream.index != stream.index or lost.is_in_tag(packet):
                continue
            frames = self._decode(packet)
            lost.count(packet, was_decoded=bool(frames))
            if frames:
                seconds = self._seconds_of(lost.take())
                self._count_loss(seconds)
                yield from self.silence(min(seconds, self._max_gap_seconds))
                self._decoded_bytes += packet.size if packet.size <= LONGEST_FRAME_BYTES else 0
            for frame in frames or ():
                yield from self._convert(frame)

    def _by_timestamps(
        self,
        container: InputContainer,
        stream: AudioStream,
        holes: Holes,
        on_packet: Callable[[av.Packet], None],
    ) -> Iterator[Samples]:
        for packet in packets(container, self._note_damage):
            on_packet(packet)
            if holes.lie_before(packet, self._seconds):
                self._note_damage()
            if packet.stream.index != stream.index:
                continue
            frames = self._decode(packet)
            if frames is None:
                self._note_damage()
                seconds = min(1.0, max(0.0, float((packet.duration or 0) * (packet.time_base or 0))))
                yield from self._release_held()
                self._count_loss(seconds)
                yield from self.silence(seconds)
                continue
            self._decoded_bytes += packet.size
            for frame in frames:
                pts, time_base = frame.pts, stream.time_base
                time = None if pts is None or not time_base else float(pts * time_base)
                yield from self._place(frame, time)
        yield from self._release_held()

    def _decode(self, packet: av.Packet) -> list[av.AudioFrame] | None:
        try:
            return cast(list[av.AudioFrame], packet.decode())
        except av.FFmpegError:
            return None

    def _place(self, frame: av.AudioFrame, time: float | None) -> Iterator[Samples]:
        """Outputs a frame. If its timestamp jumps, the frame is held until the next one confirms the jump."""
        yield from self._release_held(next_time=time)
        if time is not None:
            if self._origin is None:
                lost_start = self._counts_from_zero and self._follows_damage and time <= self._max_gap_seconds
                self._origin = (0.0 if lost_start else time) - self._seconds
            lead = time - self._origin - self._seconds
            jitter = _JITTER_AFTER_DAMAGE_SECONDS if self._follows_damage else _JITTER_SECONDS
            if not -_MAX_OVERLAP_SECONDS <= lead <= jitter:
                self._held = frame, lead
                return
        yield from self._convert(frame)

    def _release_held(self, next_time: float | None = None) -> Iterator[Samples]:
        if self._held is None or self._origin is None:
            return
        (frame, lead), self._held = self._held, None
        if next_time is not None:
            next_lead = next_time - self._origin - self._seconds - frame.samples / frame.sample_rate
            lead = sorted([0.0, lead, next_lead])[1]  # the median is the jump that both frames show
        if 0 <= lead <= self._max_gap_seconds:
            self._count_loss(lead if self._follows_damage else 0)
            yield from self.silence(lead)
        else:
            self._count_loss(lead if self._follows_damage and lead > 0 else 0)
            self._origin += lead
            self.jumped_seconds += max(lead, 0)
        yield from self._convert(frame)

    def _convert(self, frame: av.AudioFrame) -> Iterator[Samples]:
        shape = (frame.format.name, frame.layout.name, frame.sample_rate)
        if self._converter is None or shape != self._shape:  # concatenated files can change format midway
            check_shape(frame.sample_rate, frame.layout.nb_channels)
            yield from self._drain()
            self._shape = shape
            self._converter = av.AudioResampler(format="flt", rate=self._sample_rate)
        frame.pts = None
        yield from map(self._mixed, self._converter.resample(frame))
        self._seconds += frame.samples / frame.sample_rate
        self._decoded_seconds += frame.samples / frame.sample_rate

    def _drain(self) -> Iterator[Samples]:
        converter, self._converter = self._converter, None
        if converter is not None:
            yield from map(self._mixed, converter.resample(None))
        yield from self._drain_downmix()

    def _mixed(self, frame: av.AudioFrame) -> Samples:
        frames = np.asarray(frame.to_ndarray(), np.float32).reshape(frame.samples, -1)
        # A codec can turn damaged bytes into any number. Float PCM is left for the caller to check.
        if not self._holds_floats and not np.abs(frames).max(initial=0) <= MAX_LEVEL:
            self._count_loss(frame.samples / self._sample_rate)
            frames = np.zeros_like(frames)
        with np.errstate(invalid="ignore", over="ignore"):
            return self._downmix.mix(frames)

    @property
    def _follows_damage(self) -> bool:
        return self._decoded_seconds <= self._damage_window_end

    def _note_damage(self) -> None:
        self._damage_window_end = self._decoded_seconds + _AFTER_DAMAGE_SECONDS

    def _seconds_of(self, size_bytes: int) -> float:
        """Converts bytes to seconds at the average bit rate so far."""
        return size_bytes * self._decoded_seconds / self._decoded_bytes if self._decoded_bytes else 0.0

    def _count_loss(self, seconds: float) -> None:
        if not self._lost_seconds:
            self._first_loss_seconds = self._seconds
        self._lost_seconds += seconds


def packets(container: InputContainer, on_error: Callable[[], None] = lambda: None) -> Iterator[av.Packet]:
    """Yields the packets of every track. After invalid data it retries, since some demuxers can recover."""
    errors: list[av.FFmpegError] = []
    while len(errors) < _MAX_RETRIES:
        try:
            for packet in container.demux():
                if packet.size:
                    errors.clear()
                yield packet
            break
        except av.InvalidDataError as error:
            errors.append(error)
            on_error()
        except IndexError:  # at the end, PyAV looks for the tracks that appeared after the start
            break
    if errors:
        raise errors[0]


def check_shape(sample_rate: int, channels: int) -> None:
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        limits = f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        raise AudioError(f"the sample rate of {sample_rate} Hz is outside {limits}")
    if channels > MAX_CHANNELS:
        raise AudioError(f"the audio has {channels} channels: the limit is {MAX_CHANNELS}")


def track_with_speech(
    container: InputContainer, ranked: Sequence[AudioStream], source: ByteSource
) -> AudioStream:
    """Returns the first of `ranked` that has enough of the speech. This consumes the container."""
    meters = {stream.index: _SpeechMeter() for stream in ranked}
    preferred_limit, other_limit = _FILE_SECONDS if source.seekable() else _PIPE_SECONDS

    def leader() -> AudioStream:
        most = max(each.speech_seconds for each in meters.values())
        return next(each for each in ranked if meters[each.index].speech_seconds >= _MIN_SPEECH_SHARE * most)

    sound_seconds = 0.0
    for index, frame in _frames(container, ranked, source):
        meter = meters[index]
        sound_seconds += meter.take(frame)
        needed = preferred_limit if index == ranked[0].index else other_limit
        if sound_seconds > MAX_SOUND_SECONDS or meter.speech_seconds >= other_limit:
            break
        if meter.speech_seconds >= needed and leader().index == index:
            break
    for meter in meters.values():
        meter.detect()
    return leader()


def _frames(
    container: InputContainer, streams: Sequence[AudioStream], source: ByteSource
) -> Iterator[tuple[int, av.AudioFrame]]:
    """Yields (track index, frame). Damage is skipped here, and reported when the chosen track is read."""
    wanted = {stream.index for stream in streams}
    with suppress(av.FFmpegError):
        for packet in packets(container):
            if not source.can_restart:
                return
            if packet.stream.index in wanted:
                with suppress(av.FFmpegError, AudioError):
                    for frame in cast(list[av.AudioFrame], packet.decode()):
                        check_shape(frame.sample_rate, frame.layout.nb_channels)
                        yield packet.stream.index, frame


class _SpeechMeter:
    def __init__(self) -> None:
        self.speech_seconds = 0.0
        self._downmix, self._detector = Downmix(SAMPLE_RATE), VoiceDetector()
        self._shape: tuple[str, str, int] | None = None
        self._pending: Samples = np.zeros(0, np.float32)

    def take(self, frame: av.AudioFrame) -> float:
        """Adds a frame, and returns its length in seconds."""
        if (shape := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._shape:
            self._shape, self._converter = shape, av.AudioResampler(format="flt", rate=SAMPLE_RATE)
        frame.pts = None
        for each in self._converter.resample(frame):
            frames = np.asarray(each.to_ndarray(), np.float32).reshape(each.samples, -1)
            mono = self._downmix.mix(np.nan_to_num(frames).clip(-1, 1))
            self._pending = np.concatenate([self._pending, mono])
        if len(self._pending) >= SAMPLE_RATE:
            self.detect()
        return frame.samples / frame.sample_rate

    def detect(self) -> None:
        windows, self._pending = np.split(self._pending, [len(self._pending) // VAD_SAMPLES * VAD_SAMPLES])
        if windows.any():
            spoken = sum(each > _SPEECH for each in self._detector.probabilities(windows))
            self.speech_seconds += spoken * VAD_SAMPLES / SAMPLE_RATE
