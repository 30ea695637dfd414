"""The public name of the file reader."""

from ced.audio.io.files import AudioReader, read_audio

__all__ = ["AudioReader", "read_audio"]
