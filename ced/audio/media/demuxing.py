"""Opening a file or a pipe with FFmpeg safely, and finding the length that it declares."""

import os
import re
import stat
import struct
from collections.abc import Mapping
from tempfile import SpooledTemporaryFile
from types import SimpleNamespace
from typing import BinaryIO, cast

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from ced.audio.media.ogg import OggPages

MAX_REREAD_BYTES = 128 * 2**20  # this much of a pipe is kept while its audio track is chosen

_RECENT_BYTES = 16 * 2**20  # this much is kept afterwards, to check what follows the last packet
_HEAD_BYTES = 65_536
_MAX_BOXES = 100_000  # the most MP4 boxes that are searched for an appended file

# Only formats that hold their own audio are allowed. Playlists (hls, dash, concat, sdp and others) name other
# files and URLs, which an untrusted recording must not make ced open.
_DEMUXERS = (
    "aac,ac3,aiff,amr,amrnb,amrwb,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,loas,matroska,mov,mp3,mpc,"
    "mpc8,mpeg,mpegts,mxf,nistsphere,nut,ogg,oma,rm,shn,tak,truehd,tta,voc,w64,wav,wv"
)
_OPTIONS = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none"}
# By default FFmpeg studies seconds of audio before it gives any, which would delay a live pipe.
_PIPE_OPTIONS = {"analyzeduration": "100000", "max_probe_packets": "1"}
THOROUGH_OPTIONS = {"analyzeduration": "0", "max_probe_packets": "2500"}  # FFmpeg's defaults
# FFmpeg's AAC parser would renumber the packets' byte positions, which are the only sign of skipped bytes.
ADTS_OPTIONS = {"fflags": "noparse"}

_FIRST_BYTES = 48  # enough to include the frame count in an MP3's first frame
_MAX_TAG_BYTES = 16 * 2**20
_MP3_FRAMES = re.compile(rb"(?:Xing|Info)\0\0\0.(.{4})", re.DOTALL)
_UNKNOWN_WAV_BYTES = 0x7FFF_0000  # programs that write to a pipe declare about 2 or 4 GiB
_UNKNOWN_SIZE = re.compile(rb"\x18\x53\x80\x67\x01\xff{7}|\x08filesize\0{9}")  # in Matroska and in FLV


class ByteSource:
    """The file object that FFmpeg reads. It hides the file's name, and never waits to fill a buffer.

    Files may have been concatenated, and each is then called a *recording*. Positions count from the start of
    the current one. FFmpeg silently stops at the end of a WAV, AIFF or MP4 recording. So this source ends
    there too, and `next_recording` moves on to the next. The latest bytes of a pipe are kept, so that they
    can be read again.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._read = getattr(file, "read1", file.read)
        self._seekable = _can_seek(file)
        self._origin = file.tell() if self._seekable else 0
        self._position = 0
        self._peeked = bytearray()
        self._recent, self._max_recent_bytes = bytearray(), MAX_REREAD_BYTES + _RECENT_BYTES
        self._end: int | None = None
        self._interrupted = False
        self.head = b""

    def begin_recording(self) -> None:
        """Starts a recording at the current position. Reads will stop at its end, if another follows it."""
        self._origin, self._position, self._end, self.head = self._origin + self._position, 0, None, b""
        self._recent.clear()
        start = self.peek(12)
        if start[:4] in (b"RIFF", b"FORM") and len(start) == 12:
            size = int.from_bytes(start[4:8], "little" if start[:4] == b"RIFF" else "big")
            self._end = 8 + size + size % 2
        elif start[4:8] == b"ftyp" and self._seekable:
            self._end = self._second_mp4()
        if self._seekable and self._end is not None:
            self.seek(self._end)
            self._confirm_end()
            self.seek(0)

    def next_recording(self) -> bool:
        """Skips to the end of this recording, and returns whether another follows."""
        if self._seekable and self._end is not None:
            self.seek(self._end)
        while self._end is not None and self.read(_HEAD_BYTES):
            pass
        return self._position == self._end

    def raise_if_interrupted(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt

    @property
    def can_restart(self) -> bool:
        """Whether `restart` would still work after reading a little more."""
        return self._seekable or self._position < MAX_REREAD_BYTES

    def restart(self) -> None:
        self._go_to(0)

    def forgo_restart(self) -> None:
        """Promises that `restart` will not be called, so that fewer of a pipe's bytes need to be kept."""
        self._max_recent_bytes = _RECENT_BYTES

    def read_at(self, position: int, size: int) -> bytes:
        """Reads `size` bytes at `position`. A pipe goes back only as far as its bytes were kept."""
        self._go_to(position)
        found = bytearray()
        while len(found) < size and (data := self.read(size - len(found))):
            found += data
        return bytes(found)

    def _go_to(self, position: int) -> None:
        if self._seekable:
            self.seek(position)
        elif count := min(max(self._position - position, 0), len(self._recent)):
            self._peeked[:0] = self._recent[-count:]
            del self._recent[-count:]
            self._position -= count

    def peek(self, size: int) -> bytes:
        while len(self._peeked) < size and (data := self._take(size - len(self._peeked))):
            self._peeked += data
        return bytes(self._peeked[:size])

    def read(self, size: int) -> bytes:
        if self._position == self._end:
            self._confirm_end()
        if self._end is not None:
            size = max(0, min(size, self._end - self._position))
        data = bytes(self._peeked[:size]) or self._take(size)
        del self._peeked[:size]
        if not self._seekable:
            self._recent += data
            del self._recent[: -self._max_recent_bytes]
        if self._position == len(self.head) < _HEAD_BYTES:
            self.head += data
        self._position += len(data)
        return data

    def seekable(self) -> bool:
        return self._seekable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            if whence == os.SEEK_END and self._end is None:
                reached = self._file.seek(offset, os.SEEK_END)
            else:
                base = {os.SEEK_SET: 0, os.SEEK_CUR: self._position}.get(whence, self._end or 0)
                reached = self._file.seek(self._origin + base + offset)
        except (OSError, ValueError, OverflowError):
            return -1  # a damaged header can point outside the file, and FFmpeg handles the failed seek
        self._position, self._peeked = reached - self._origin, bytearray()
        return self._position

    def tell(self) -> int:
        return self._position

    def _take(self, size: int) -> bytes:
        try:
            return b"" if self._interrupted or not size else self._read(size)
        except KeyboardInterrupt:  # FFmpeg would swallow it and read again
            self._interrupted = True
            return b""

    def _confirm_end(self) -> None:
        """Headers often understate sizes, so the declared end counts only if another file starts there."""
        start = self.peek(12)
        if start[8:] not in (b"WAVE", b"AIFF", b"AIFC") and start[4:8] != b"ftyp":
            self._end = None

    def _second_mp4(self) -> int | None:
        offset = 0
        for _ in range(_MAX_BOXES):
            if self.seek(offset) < 0:
                break
            size, kind, long_size = struct.unpack(">I4sQ", self.peek(16).ljust(16, b"\0"))
            if kind == b"ftyp" and offset:
                return offset
            size = long_size if size == 1 else size
            if size < 8:
                break
            offset += size
        self.seek(0)
        return None


def _can_seek(file: BinaryIO) -> bool:
    """On Windows a pipe claims to be seekable and then ignores seeks, so the file's type is checked too."""
    if not (hasattr(file, "seekable") and file.seekable()):
        return False
    if isinstance(file, SpooledTemporaryFile):  # asking for its descriptor would write it to the disk
        return True
    try:
        mode = os.fstat(file.fileno()).st_mode
    except (AttributeError, OSError):  # it has no file descriptor
        return True
    return stat.S_ISREG(mode) or stat.S_ISBLK(mode)


def first_bytes(source: ByteSource) -> bytes:
    """Returns the first bytes after any ID3 tag, without consuming them."""
    start = source.peek(10)
    tag_bytes = 10 + id3_size(start[6:]) if start.startswith(b"ID3") else 0
    return source.peek(tag_bytes + _FIRST_BYTES)[tag_bytes:] if tag_bytes <= _MAX_TAG_BYTES else b""


def id3_size(field: bytes) -> int:
    """ID3 writes a size as four bytes of seven bits each."""
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(reversed(field)))


def is_adts(start: bytes) -> bool:
    """Whether these bytes start a frame of ADTS, the format of a bare .aac file."""
    return len(start) > 1 and start[0] == 0xFF and start[1] & 0xF6 == 0xF0


def open_container(file: ByteSource | OggPages, options: Mapping[str, str] = {}) -> InputContainer:
    is_seekable = isinstance(file, ByteSource) and file.seekable()
    merged = {**_OPTIONS, **({} if is_seekable else _PIPE_OPTIONS), **options}
    return av.open(file, "r", container_options=merged, metadata_errors="ignore")


def ranked_tracks(container: InputContainer) -> list[AudioStream]:
    """Returns the audio tracks that can be decoded. The one that a player would choose comes first."""
    tracks = [each for each in container.streams.audio if can_decode(each)]
    best = container.streams.best("audio") if tracks else None
    return sorted(tracks, key=lambda each: each is not best)


def can_decode(stream: AudioStream) -> bool:
    return stream.codec_context is not None and bool(stream.codec_context.sample_rate)


def surveyed_seconds(source: ByteSource) -> float | None:
    """Finds the length of a seekable source by opening it separately, and then rewinds it."""
    try:
        with open_container(source) as container:
            tracks = ranked_tracks(container)
            return estimated_seconds(container, tracks[0]) if tracks else None
    except av.FFmpegError:
        return None
    finally:
        source.seek(0)


def stated_seconds(source: ByteSource, stream: AudioStream) -> float:
    """Returns the longest track's length according to the header, or 0. It moves the source's position."""
    if not source.seekable():
        return (cast(InputContainer, stream.container).duration or 0) / av.time_base
    # If FFmpeg knows the file's size, it guesses a length that is missing or implausible. So hide the size.
    source.seek(0)
    try:
        with open_container(cast(ByteSource, SimpleNamespace(read=source.read))) as container:
            return (container.duration or 0) / av.time_base
    except av.FFmpegError:
        return 0.0


def has_unfinished_header(head: bytes) -> bool:
    """Whether the writer never went back to finish the header. Any length in it is then only a prediction."""
    return bool(_UNKNOWN_SIZE.search(head))


def estimated_seconds(container: InputContainer, stream: AudioStream) -> float | None:
    """Returns FFmpeg's figure for the track's length, which may be a guess."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if not container.duration:
        return None
    # Matroska states when it ends, and a piece cut from a longer recording starts late.
    start = max(0, container.start_time or 0) if container.format.name.startswith("matroska") else 0
    return max(0, container.duration - start) / av.time_base


def declared_seconds(
    container: InputContainer, stream: AudioStream, head: bytes, start: bytes
) -> float | None:
    """Returns the exact length that the header declares, or None if the format allows only an estimate."""
    demuxer = container.format.name.split(",")[0]
    if demuxer == "wav":
        return _wav_seconds(head) if stream.codec_context.name.startswith("pcm_") else None
    is_exact = (
        demuxer in ("flac", "mov", "aiff", "wv")
        or (demuxer == "mp3" and bool(stream.start_time))  # set only if a header counts frames
        or (demuxer == "matroska" and len(container.streams) == 1 and stream.duration is None)
    )
    seconds = estimated_seconds(container, stream) if is_exact and not has_unfinished_header(head) else None
    if is_exact and demuxer == "mp3" and (frames := _MP3_FRAMES.search(start)):
        # If there are more bytes than the header counts, as in concatenated files, FFmpeg estimates the
        # length from the bit rate. For a pipe it gives no length at all.
        rate = stream.codec_context.sample_rate
        stated = int.from_bytes(frames[1], "big") * (1152 if rate >= 32_000 else 576) / rate
        return min(seconds or stated, stated)
    return seconds


def lead_in_seconds(container: InputContainer, stream: AudioStream) -> float:
    """How long after the picture a video's sound starts."""
    if not container.streams.video or stream.start_time is None or stream.time_base is None:
        return 0.0
    return max(0.0, float(stream.start_time * stream.time_base) - (container.start_time or 0) / av.time_base)


def _wav_seconds(head: bytes) -> float | None:
    # FFmpeg measures a short WAV file by its size, which hides that the end is missing.
    if head[:4] != b"RIFF":
        return None
    offset, bytes_per_second = 12, 0
    while offset + 8 <= len(head):
        name, size = struct.unpack_from("<4sI", head, offset)
        if name == b"fmt " and offset + 22 <= len(head):
            rate, _, frame_bytes = struct.unpack_from("<IIH", head, offset + 12)
            bytes_per_second = rate * frame_bytes
        elif name == b"data":
            return size / bytes_per_second if bytes_per_second and 0 < size < _UNKNOWN_WAV_BYTES else None
        offset += 8 + size + size % 2
    return None
