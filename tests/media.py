"""Recordings in the shapes that users have, made with PyAV's encoders."""

import io
from fractions import Fraction

import av
import numpy as np
import soxr

from ced.audio.wire import PcmDecoder


def encode(
    path,
    samples,
    codec,
    *,
    rate=16_000,
    layout="mono",
    options=None,
    picture=False,
    delay_seconds=0,
    jumps=(),
    bit_rate=None,
):
    """Write 16 kHz `samples` to `path`, whose suffix chooses the container. Mono goes to every channel.

    At each `(at, by)` of `jumps`, in seconds, the timestamps leap.
    """
    channels = av.AudioLayout(layout).nb_channels
    audio = soxr.resample(samples, 16_000, rate).astype(np.float32)
    audio = np.repeat(audio, channels) if audio.ndim == 1 else audio.reshape(-1)
    with av.open(str(path), "w", options=options or {}) as container:
        video = container.add_stream("mpeg4", rate=1, width=16, height=16) if picture else None
        stream = container.add_stream(codec, rate=rate, layout=layout) if codec else None
        if bit_rate:
            stream.bit_rate = bit_rate
        if video:
            for second in range(3):
                frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), format="rgb24")
                frame.pts = second
                container.mux(video.encode(frame))
            container.mux(video.encode())
        if stream:
            for start in range(0, len(audio), 1024 * channels):
                frame = av.AudioFrame.from_ndarray(
                    audio[None, start : start + 1024 * channels], "flt", layout
                )
                frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                position = start // channels
                leap = sum(by for at, by in jumps if position >= at * rate)
                frame.pts = position + round((delay_seconds + leap) * rate)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return path


def encode_tracks(path, tracks, codec="flac"):
    """An audio track for each of the 16 kHz `tracks`, interleaved as a recorder does."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream(codec, rate=16_000, layout="mono") for _ in tracks]
        for start in range(0, max(map(len, tracks)), 1024):
            for stream, samples in zip(streams, tracks, strict=True):
                if len(piece := np.array(samples[start : start + 1024], np.float32)):
                    frame = av.AudioFrame.from_ndarray(piece[None], "flt", "mono")
                    frame.sample_rate, frame.time_base, frame.pts = 16_000, Fraction(1, 16_000), start
                    container.mux(stream.encode(frame))
        for stream in streams:
            container.mux(stream.encode())
    return path


def overwritten(data, start=0.4, stop=0.55):
    """That share of the bytes made random."""
    first, last = int(start * len(data)), int(stop * len(data))
    return data[:first] + np.random.default_rng(0).bytes(last - first) + data[last:]


def seconds_until(sound, samples):
    """Where `sound` is within `samples`, both at 16 kHz."""
    size = 1 << (len(samples) + len(sound)).bit_length()  # a power of two, for speed
    match = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(sound, size).conj(), size)
    return match.argmax() / 16_000


def chords(length, level):
    """Music of a sort: a new chord of harmonic notes every quarter second, at that RMS level."""
    random, time = np.random.default_rng(0), np.arange(4000) / 16_000
    bars = []
    while 4000 * len(bars) < length:
        notes = 110 * 2 ** (random.integers(0, 30, (3, 1, 1)) / 12)
        partials = np.sin(2 * np.pi * notes * np.arange(1, 9)[:, None] * time)
        bars.append(partials.sum(axis=(0, 1)) * np.exp(-4 * time))
    music = np.concatenate(bars)[:length]
    return (music * level / music.std()).astype(np.float32)


def film_sound(speech):
    """5.1, with speech in the centre and music 12 dB louder around it."""
    music = chords(len(speech), 4 * speech.std())
    sound = np.stack([music, music, speech, 0 * music, music, music], axis=1)
    return sound / np.abs(sound).max()


class Pipe(io.RawIOBase):
    """Bytes that come a little at a time, with no way back."""

    def __init__(self, data):
        self._data = io.BytesIO(data)
        self.bytes_taken = 0

    def readable(self):
        return True

    def readinto(self, buffer):
        count = self._data.readinto(memoryview(buffer)[:1000])
        self.bytes_taken += count
        return count


class Unseekable:
    def __init__(self):
        self.data = b""

    def write(self, data):
        self.data += bytes(data)
        return len(data)


def record(samples, container, codec, rate):
    """As a live recorder writes it: with no going back to fill in sizes."""
    sink = Unseekable()
    with av.open(sink, "w", format=container) as output:
        track = output.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.array(samples)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 16000, 0
        output.mux(track.encode(frame))
        output.mux(track.encode(None))
    return sink.data


def g711(samples, encoding):
    decoder = PcmDecoder(encoding, 1, 8000)
    decoder.push(bytes(range(256)))
    distances = np.abs(soxr.resample(samples, 16000, 8000)[:, None] - decoder.pull())
    return distances.argmin(axis=1).astype(np.uint8).tobytes()
