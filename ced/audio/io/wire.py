"""The encodings that a client can stream."""

from ced.audio.io.containers import CONTAINER_ENCODINGS, ContainerDecoder
from ced.audio.io.pcm import SAMPLE_BYTES, PcmDecoder
from ced.errors import SettingsError

ENCODINGS = (*SAMPLE_BYTES, *CONTAINER_ENCODINGS)

WireDecoder = PcmDecoder | ContainerDecoder


def open_decoder(encoding: str, channels: int, sample_rate: int, apart: int | None = None) -> WireDecoder:
    """Raw samples come out at `sample_rate`. A container states its own rate, and comes out at 16 kHz."""
    if encoding not in ENCODINGS:
        raise SettingsError(f"unknown encoding {encoding!r}: choose {', '.join(ENCODINGS)}")
    if encoding in CONTAINER_ENCODINGS:
        return ContainerDecoder(encoding, apart)
    return PcmDecoder(encoding, channels, sample_rate, apart)
