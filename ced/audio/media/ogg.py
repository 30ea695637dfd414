"""Checking the pages of an Ogg file before FFmpeg reads them.

FFmpeg silently skips a damaged page, and gives up after 64 KiB of them. It also cannot follow a chain of
recordings whose codec, rate or channels differ.
"""

import struct
import zlib
from collections import deque
from collections.abc import Callable

_PAGE_START = b"OggS\0"
_HEADER = struct.Struct("<5xBqIIIB")  # flags, granule, serial, sequence, checksum, segments
_FIRST_PAGE, _LAST_PAGE = 0x02, 0x04
_READ_BYTES = 65_536
_BIT_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class OggPages:
    """A file object that gives one recording's intact pages. In a chained file, call `next_recording`."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._buffer = bytearray()
        self._bytes_read = self._bad_page_bytes = 0
        self._start_recording()

    def _start_recording(self) -> None:
        self._unread = b""
        self._position = 0
        self._sequences: dict[int, int] = {}
        self._past_first_pages = self._has_begun = self._complete = False
        self._skipped_bytes = 0
        self._holes: deque[int] = deque()

    @property
    def lost_tail_bytes(self) -> int:
        """The unreadable bytes after the last intact page, or 0 if that page was marked as the last."""
        return 0 if self._complete else self._skipped_bytes

    def lost_before(self, position: int) -> bool:
        """Whether pages are missing ahead of this position. Each hole is reported once."""
        lost = bool(self._holes) and self._holes[0] <= position
        while self._holes and self._holes[0] <= position:
            self._holes.popleft()
        return lost

    def next_recording(self) -> bool:
        self._start_recording()
        return self._find_page() > 0

    def read(self, size: int) -> bytes:
        if not self._unread:
            self._unread = self._take_page()
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def _take_page(self) -> bytes:
        if not (size := self._find_page()):
            return b""
        flags, granule, serial, sequence, _, _ = _HEADER.unpack_from(self._buffer)
        if flags & _FIRST_PAGE and self._past_first_pages:
            return b""
        in_sequence = sequence == self._sequences.get(serial, sequence - 1) + 1
        # A listener who joins a broadcast gets its headers and then its latest pages, and has lost nothing.
        if not in_sequence and (self._has_begun or self._skipped_bytes):
            self._holes.append(self._position)
        self._has_begun = self._has_begun or granule > 0
        if flags & _FIRST_PAGE or serial in self._sequences:
            self._sequences[serial] = sequence
        self._past_first_pages = not flags & _FIRST_PAGE
        self._complete = bool(flags & _LAST_PAGE)
        self._position += size
        self._skipped_bytes = 0
        page = bytes(self._buffer[:size])
        del self._buffer[:size]
        return page

    def _find_page(self) -> int:
        """Brings the next intact page to the front of the buffer. Returns its size, or 0 if there is none."""
        while self._fill(_HEADER.size):
            start = self._buffer.find(_PAGE_START)
            if start:
                self._skip(start if start > 0 else len(self._buffer) - len(_PAGE_START))
                continue
            *_, checksum, segments = _HEADER.unpack_from(self._buffer)
            self._fill(_HEADER.size + segments)
            size = _HEADER.size + segments + sum(self._buffer[_HEADER.size : _HEADER.size + segments])
            if self._fill(size):
                if _checksum(self._buffer[:size]) == checksum:
                    return size
            elif self._buffer.find(_PAGE_START, 1) < 0:
                return 0  # a recorder that is stopped leaves a cut page behind
            # A page that lost bytes overlaps the next one, so the search resumes one byte further on. Doing
            # that for every bad page could take quadratic time, so after many the whole page is skipped.
            self._bad_page_bytes += size
            self._skip(1 if self._bad_page_bytes < 4 * (self._bytes_read + _READ_BYTES) else size)
        return 0

    def _fill(self, size: int) -> bool:
        while len(self._buffer) < size and (data := self._read(size - len(self._buffer))):
            self._buffer += data
            self._bytes_read += len(data)
        return len(self._buffer) >= size

    def _skip(self, size: int) -> None:
        del self._buffer[:size]
        self._skipped_bytes += size


def _checksum(page: bytearray) -> int:
    """Ogg's CRC-32 equals zlib's with the bits of each byte reversed, and without the inversions."""
    page[22:26] = bytes(4)
    mirrored = zlib.crc32(page.translate(_BIT_REVERSED), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_BIT_REVERSED), "big")
