"""WAV headers, for reading raw samples as a file and for saving a recording that survives a crash."""

import io
import struct
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from ced.audio.units import Samples
from ced.audio.wire import SAMPLE_BYTES, to_s16le
from ced.errors import AudioError

_CODES = {"s16le": 1, "f32le": 3, "alaw": 6, "mulaw": 7}
_UNKNOWN_SIZE = 0xFFFFFFFF  # readers take this to mean "until the end of the file"
_HEADER_BYTES = 44


def wav_header(encoding: str, sample_rate: int, channels: int, data_bytes: int = _UNKNOWN_SIZE) -> bytes:
    frame_bytes = SAMPLE_BYTES[encoding] * channels
    shape = (channels, sample_rate, sample_rate * frame_bytes, frame_bytes, 8 * SAMPLE_BYTES[encoding])
    riff_size = min(data_bytes + _HEADER_BYTES - 8, _UNKNOWN_SIZE)
    data_size = data_bytes if riff_size < _UNKNOWN_SIZE else _UNKNOWN_SIZE
    chunks = struct.pack("<4sIHHIIHH4sI", b"fmt ", 16, _CODES[encoding], *shape, b"data", data_size)
    return struct.pack("<4sI4s", b"RIFF", riff_size, b"WAVE") + chunks


class WithHeader(io.RawIOBase):
    """Puts a header before a pipe's raw samples, unless the pipe already starts with one."""

    def __init__(self, header: bytes, samples: BinaryIO) -> None:
        self._read = getattr(samples, "read1", samples.read)
        self._header: bytes | None = header
        self._held = b""

    def read(self, size: int = -1) -> bytes:
        if self._header is not None:
            first = self._read(size)
            is_bare = first and not first.startswith(b"RIFF")
            self._held, self._header = self._header + first if is_bare else first, None
        data, self._held = self._held[:size], self._held[size:]
        return data or self._read(size)


class WavRecording:
    """Writes a new 16-bit WAV file. Its header is updated after every write, so the file is always valid."""

    def __init__(self, path: Path, sample_rate: int, channels: int) -> None:
        self._path, self._shape, self._bytes = path, (sample_rate, channels), 0
        try:
            self._file = path.open("xb")
        except OSError as error:
            raise self._error(error) from error
        self.write(np.zeros(0, np.float32))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.raw.close()  # `close` would try again to flush what a full disk refused
        if not self._bytes:
            self._path.unlink(missing_ok=True)

    def write(self, samples: Samples) -> None:
        data = to_s16le(samples)
        try:
            self._file.seek(_HEADER_BYTES + self._bytes)
            self._bytes += self._file.write(data)
            self._file.seek(0)
            self._file.write(wav_header("s16le", *self._shape, self._bytes))
            self._file.flush()
        except OSError as error:
            raise self._error(error) from error

    def _error(self, error: OSError) -> AudioError:
        return AudioError(f"cannot save the audio to {self._path}: {(error.strerror or str(error)).lower()}")
