"""Detecting lost audio, since FFmpeg skips damaged parts and stops early without raising an error.

`Holes` and `LostBytes` find losses between packets, as a track is decoded. `Coverage` checks at the end that
the packets accounted for the whole file.
"""

import math
import re
import zlib

import av
from av.audio.stream import AudioStream

from ced.audio.media.demuxing import ByteSource, has_unfinished_header, id3_size, stated_seconds
from ced.audio.media.ogg import OggPages

# Healthy files lose a frame or two to codec padding and stray tags.
TOLERATED_LOSS_SECONDS = 0.3

# These formats have no timestamps, so a loss shows only as bytes that decoded to nothing.
_BARE_FRAMES = ("mp3", "aac", "ac3", "eac3")
# A hole is a gap between two packets that is larger than the container's own headers.
_HOLE_BYTES = {"matroska": 256, "flv": 256}
# These formats pad or interleave their packets, so if there are several tracks, only a long hole is certain.
_LOOSE_HOLE_BYTES = dict.fromkeys(("mpegts", "mpeg", "asf", "nut", "mxf"), 4096)
_LOOSE_HOLE_SECONDS = 0.5
LONGEST_FRAME_BYTES = 8192
# Concatenated files have tags between them, and a tag's cover picture can be as large as seconds of sound.
_ID3_TAG = re.compile(rb"ID3[\x02-\x04]\x00.([\x00-\x7f]{4})", re.DOTALL)
_APE_TAG = re.compile(rb"APETAGEX.{4}(.{4}).{7}[\xa0\xe0]", re.DOTALL)

_HEADER_BYTES = 8  # the smallest header that a packet can have
_CUT_BYTES = 16  # with fewer bytes than this after its last packet, a file has lost its index
_CLOSING_BYTES = 48  # a program that writes to a pipe adds less than this after its last packet
_PADDING_BYTES = 1024  # a gap of up to this size between two packets is padding, and not a loss
_LENGTH_TOLERANCE_SECONDS = 2.0  # writers round a container's length up
_UNKNOWN_SECONDS = 1e6  # a program that writes to a pipe cannot know the length, and declares more than this
_UNKNOWN_FRAMES = 2**30  # or it declares this many frames, which for PCM is a plausible few hours

# How many bytes may follow the last packet before they count as unread audio. They are measured after
# compression, so that padding does not count.
_TAG_BYTES = 16 * 2**10
_FINISHED_TAG_BYTES = 64 * 2**10
_INDEX_BYTES_PER_PACKET = 16
_OVERVIEW_SHARE = 0.1  # of the packets' bytes, since audio editors store a drawing of the waveform
_PICTURE = re.compile(rb"image/|Cover Art|JFIF\0|Exif\0|\x89PNG")
# What follows the last packet is read in growing steps, because a live pipe never ends.
_TAIL_READ_BYTES = (2**17, 2**20, 2**24)


class Holes:
    """Finds missing bytes in a container that has timestamps."""

    def __init__(self, demuxer: str, tracks: int, pages: OggPages | None) -> None:
        self._pages = pages
        self._has_frame_numbers = demuxer == "flac"  # so every gap in FLAC's timestamps is a loss
        self._hole_bytes = (_HOLE_BYTES | _LOOSE_HOLE_BYTES).get(demuxer, math.inf)
        self._hole_seconds = _LOOSE_HOLE_SECONDS if demuxer in _LOOSE_HOLE_BYTES and tracks > 1 else 0.0
        self._last_position = self._end = -1

    def lie_before(self, packet: av.Packet, seconds_so_far: float) -> bool:
        """Whether bytes may be missing before this packet. Call it with the packets of every track."""
        position = self._last_position if packet.pos is None else packet.pos
        if self._pages:
            return self._pages.lost_before(position)
        least_bytes = max(self._hole_bytes, self._hole_seconds * self._end / max(seconds_so_far, 1))
        found = self._end >= 0 and position - self._end > least_bytes
        # The packets of one block share its position.
        self._end = (position if position > self._last_position else self._end) + packet.size
        self._last_position = max(position, self._last_position)
        return found or packet.is_corrupt or self._has_frame_numbers


class LostBytes:
    """Counts the bytes that decoded to nothing, apart from tags, in a format without timestamps."""

    def __init__(self) -> None:
        self._end = self._tag_end = self._count = 0

    @staticmethod
    def suits(demuxer: str) -> bool:
        return demuxer in _BARE_FRAMES

    def is_in_tag(self, packet: av.Packet) -> bool:
        return packet.pos is not None and packet.pos + packet.size <= self._tag_end

    def count(self, packet: av.Packet, was_decoded: bool) -> None:
        if packet.pos is None:
            return
        start, self._end = self._end, packet.pos + packet.size
        if self._count:  # after a broken frame, the demuxer searches for the next
            self._count += max(0, packet.pos - max(start, self._tag_end))
        if was_decoded and packet.size <= LONGEST_FRAME_BYTES:
            return
        if (tag_end := _tag_end(bytes(packet))) is not None:
            self._tag_end = packet.pos + tag_end
        elif packet.pos >= self._tag_end:
            self._count += packet.size

    def take(self) -> int:
        count, self._count = self._count, 0
        return count


def _tag_end(data: bytes) -> int | None:
    if tag := _ID3_TAG.search(data):
        return tag.end() + id3_size(tag[1])
    if tag := _APE_TAG.search(data):
        return tag.start() + 32 + int.from_bytes(tag[1], "little")
    return None


class Coverage:
    """Checks that a recording's packets account for all its bytes and for its declared length.

    Call `note` with every packet of every track, and then `missing` to learn what was lost. If the header
    states the audio's exact length (`has_exact_length`), the caller checks that length itself.
    """

    def __init__(self, source: ByteSource, stream: AudioStream, has_exact_length: bool) -> None:
        self._source, self._stream, self._has_exact_length = source, stream, has_exact_length
        self._packets = self._packet_bytes = self._skipped_bytes = 0
        self._start = self._end = 0  # the byte positions at which the packets start and end
        self._last_times: dict[int, float] = {}  # by track
        self._reached_seconds = 0.0
        self._last_is_cut = False

    def note(self, packet: av.Packet) -> None:
        if not packet.size:
            return
        self._packets += 1
        self._last_is_cut = packet.is_corrupt
        self._packet_bytes += packet.size
        if packet.pos is not None:
            if self._end and packet.pos - self._end > _PADDING_BYTES:
                self._skipped_bytes += packet.pos - self._end
            self._start = self._start or packet.pos
            self._end = max(self._end, packet.pos + packet.size)
        elif self._end:  # a packet without a position follows straight on from the last
            self._end += packet.size
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
            unit, track = float(packet.time_base), packet.stream.index
            # A video frame without a duration may last as long as the one before it.
            lasts = max(
                (packet.duration or 0) * unit, stamp * unit - self._last_times.get(track, stamp * unit)
            )
            self._last_times[track] = stamp * unit
            self._reached_seconds = max(self._reached_seconds, stamp * unit + lasts)

    def missing(self, seconds: float) -> str | None:
        """Describes what was lost, or returns None. `seconds` is the length of the decoded sound."""
        if not (self._end and seconds):
            return None
        if self._has_exact_length:
            return self._unread(seconds, is_finished=True)
        frames = math.inf if self._stream.frames == _UNKNOWN_FRAMES else self._stream.frames
        if frames and self._stream.time_base:
            counted = frames * float(self._stream.time_base)
            return self._short_of_count(seconds, counted) or self._unread(seconds, counted < _UNKNOWN_SECONDS)
        stated = stated_seconds(self._source, self._stream)
        is_stated = 0 < stated < _UNKNOWN_SECONDS
        is_short = self._reached_seconds < stated - _LENGTH_TOLERANCE_SECONDS
        if is_stated and is_short and not self._ends_as_written():
            return shortfall(self._reached_seconds, stated)
        return self._unread(seconds, is_stated)

    def _ends_as_written(self) -> bool:
        """Whether the file is complete and only its predicted length was wrong, as with `ffmpeg -t`."""
        if self._last_is_cut or not has_unfinished_header(self._source.head):
            return False
        return len(self._source.read_at(self._end, _CLOSING_BYTES)) < _CLOSING_BYTES

    def _short_of_count(self, seconds: float, counted: float) -> str | None:
        """Describes any shortfall from the length that the header's frame count gives (`counted`).

        That count includes empty frames, so a shortfall is a loss only if bytes are missing too.
        """
        # FFmpeg jumps between tracks that are stored far apart, so it may read skipped bytes later.
        unread_bytes = self._end - self._start - self._packet_bytes - _HEADER_BYTES * self._packets
        skipped_seconds = min(self._skipped_bytes, unread_bytes) * seconds / self._packet_bytes
        has_holes = skipped_seconds > TOLERATED_LOSS_SECONDS
        if counted >= _UNKNOWN_SECONDS:
            return f"damaged: about {skipped_seconds:.1f} s could not be read" if has_holes else None
        is_cut = len(self._source.read_at(self._end, _CUT_BYTES)) < _CUT_BYTES
        is_short = seconds < counted - TOLERATED_LOSS_SECONDS
        return shortfall(seconds, counted) if is_short and (has_holes or is_cut) else None

    def _unread(self, seconds: float, is_finished: bool) -> str | None:
        """Describes any audio that lies unread after the last packet.

        If the writer finished the header (`is_finished`), an index and tags may also follow the packets.
        """
        head, allowed_bytes = self._source.head, float(_TAG_BYTES)
        # An appended file of the same format starts with the same bytes, of which FLV fixes only four.
        signatures = [head[: 4 if head.startswith(b"FLV") else 16]] if is_finished else []
        if head[4:8] == b"ftyp":  # trimming an MP4 file can leave any amount of unused media in it
            signatures, allowed_bytes = [b"ftyp", b"moof"], float("inf")
        elif is_finished:
            index_bytes = _INDEX_BYTES_PER_PACKET * self._packets
            allowed_bytes = _FINISHED_TAG_BYTES + index_bytes + _OVERVIEW_SHARE * self._packet_bytes
        for size in _TAIL_READ_BYTES:
            rest = _PICTURE.split(self._source.read_at(self._end, size), maxsplit=1)[0]
            if any(each in rest for each in signatures) or len(zlib.compress(rest, 1)) > allowed_bytes:
                return f"damaged, or joined to another file: what follows {seconds:.1f} s cannot be read"
            if len(rest) < size:
                break
        return None


def shortfall(seconds: float, declared: float) -> str:
    return f"truncated or damaged: it holds {seconds:.1f} s of the {declared:.1f} s declared"
