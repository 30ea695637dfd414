"""The encodings that a client can stream."""

from ced.audio.io.containers import CONTAINER_ENCODINGS, ContainerDecoder
from ced.audio.io.pcm import MAX_CHANNELS, SAMPLE_BYTES, PcmDecoder
from ced.errors import SettingsError

ENCODINGS = (*SAMPLE_BYTES, *CONTAINER_ENCODINGS)

WireDecoder = PcmDecoder | ContainerDecoder


def open_decoder(encoding: str, channels: int, sample_rate: int) -> WireDecoder:
    """Raw samples come out at `sample_rate`. A container states its own rate, and comes out at 16 kHz."""
    if encoding not in ENCODINGS:
        raise SettingsError(f"unknown encoding {encoding!r}: choose {', '.join(ENCODINGS)}")
    if not 1 <= channels <= MAX_CHANNELS:
        raise SettingsError(f"channels must be from 1 to {MAX_CHANNELS}, not {channels}")
    if encoding in CONTAINER_ENCODINGS:
        return ContainerDecoder(encoding)
    return PcmDecoder(encoding, channels, sample_rate)
