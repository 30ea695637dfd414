"""Decoding audio that comes from a socket in pieces of any size: PCM, G.711 or a container such as WebM.

Both decoders work alike. Call `push` with bytes, and then `pull` until it returns None. Call `end` after the
last bytes, and pull again. `blocks` says that `pull` may be slow, so that a server should call it on a
thread. `can_fail` says that more bytes may still raise AudioError.
"""

import threading
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from ced.audio.arrays import MAX_LEVEL
from ced.audio.downmix import SURROUND_CHANNELS, mixer
from ced.audio.media.ogg import OggPages
from ced.audio.units import SAMPLE_RATE, Samples
from ced.errors import AudioError, SettingsError

SAMPLE_BYTES = {"s16le": 2, "f32le": 4, "mulaw": 1, "alaw": 1}
CONTAINER_ENCODINGS = ("webm", "ogg", "auto")
ENCODINGS = (*SAMPLE_BYTES, *CONTAINER_ENCODINGS)

SIGNATURE_BYTES = 12
MAX_BYTES_WITHOUT_AUDIO = 16 * 2**20  # FFmpeg would hold an endless header or packet in memory
MAX_GAP_SECONDS = 60  # a gap costs the sender a few bytes, but the server must process all its silence

# The demuxer is always named, so the bytes cannot choose one that opens a path or a URL, as playlists do.
_DEMUXERS = {"webm": "matroska", "ogg": "ogg", "wav": "wav", "flac": "flac", "mp3": "mp3", "aac": "aac"}
_NO_READ_AHEAD = {"probesize": "32", "analyzeduration": "1", "protocol_whitelist": "none"}


def to_s16le(samples: Samples) -> bytes:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype("<i2").tobytes()


def _mulaw_table() -> NDArray[np.int32]:
    code = np.arange(256, dtype=np.int32) ^ 0xFF
    size = ((((code & 0x0F) << 3) + 0x84) << ((code >> 4) & 7)) - 0x84
    return np.where(code & 0x80, -size, size)


def _alaw_table() -> NDArray[np.int32]:
    code = np.arange(256, dtype=np.int32) ^ 0x55
    step, exponent = ((code & 0x0F) << 4) + 8, (code >> 4) & 7
    size = np.where(exponent == 0, step, (step + 0x100) << np.maximum(exponent - 1, 0))
    return np.where(code & 0x80, size, -size)


_G711 = {"mulaw": _mulaw_table(), "alaw": _alaw_table()}


class PcmDecoder:
    """Decodes raw samples. If a piece ends inside a sample, that sample waits for its other bytes."""

    def __init__(
        self, encoding: str, channels: int, sample_rate: int, separate_channels: int | None = None
    ) -> None:
        # Surround sound is slow, because its downmix runs the voice detector.
        self.blocks = channels in SURROUND_CHANNELS
        self._encoding = encoding
        self._channels = channels
        self._frame_bytes = SAMPLE_BYTES[encoding] * channels
        self.bytes_per_second = float(self._frame_bytes * sample_rate)
        self._downmix = mixer(sample_rate, separate_channels)
        self._head = b""
        self._pending = b""

    @property
    def can_fail(self) -> bool:
        return self._encoding == "f32le" or len(self._head) < SIGNATURE_BYTES

    def push(self, data: bytes) -> None:
        if len(self._head) < SIGNATURE_BYTES:
            self._head = (self._head + data)[:SIGNATURE_BYTES]
            if name := certain_container(self._head):
                choice = name if name in ("webm", "ogg") else "auto"
                raise AudioError(
                    f"the audio is a {name} container, but {self._encoding} was declared: "
                    + ("send raw samples" if name == "mp4" else f"use encoding={choice} or send raw samples")
                )
        self._pending += data

    def pull(self) -> Samples | None:
        whole = len(self._pending) - len(self._pending) % self._frame_bytes
        if not whole:
            return None
        data, self._pending = self._pending[:whole], self._pending[whole:]
        return self._downmix.mix(self._convert(data).reshape(-1, self._channels))

    def end(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _convert(self, data: bytes) -> Samples:
        if self._encoding == "f32le":
            samples = np.frombuffer(data, "<f4").astype(np.float32)
            # Audio in another encoding soon exceeds this limit when it is read as floats.
            if not np.all(np.abs(samples) <= MAX_LEVEL):
                raise AudioError(
                    "the audio holds NaN or values far outside -1 to 1: "
                    "is it really f32le, and not scaled like integers?"
                )
            return samples
        if self._encoding == "s16le":
            return np.frombuffer(data, "<i2").astype(np.float32) / np.float32(32768)
        return _G711[self._encoding][np.frombuffer(data, np.uint8)].astype(np.float32) / np.float32(32768)


def certain_container(head: bytes) -> str | None:
    """Names the container that starts with these bytes, if raw samples are very unlikely to start so."""
    if head.startswith(b"RIFF") and head[8:12] == b"WAVE":
        return "wav"
    if head[4:8] == b"ftyp":
        return "mp4"
    if head.startswith((b"ID3\x02\x00", b"ID3\x03\x00", b"ID3\x04\x00")):
        return "mp3"
    return {b"\x1a\x45\xdf\xa3": "webm", b"OggS": "ogg", b"fLaC": "flac"}.get(head[:4])


def _likely_container(head: bytes) -> str | None:
    if name := certain_container(head):
        return name
    if len(head) > 1 and head[0] == 0xFF and head[1] & 0xE0 == 0xE0:  # the sync bits of an MPEG frame
        return "mp3" if head[1] & 0x06 else "aac"  # AAC has 0 in the layer bits
    return None


class ContainerDecoder:
    """Decodes a container to mono samples at 16 kHz.

    FFmpeg asks for its input and cannot be pushed, so it runs on a thread that takes turns with the caller.
    `pull` gives that thread a turn, and waits for its answer. When `pull` returns None, every byte pushed so
    far has been decoded, which lets a flush act at the right place in the audio.

    Damaged audio is replaced by silence, and the last `pull` raises AudioError to report it.
    """

    blocks = can_fail = True

    def __init__(self, encoding: str, separate_channels: int | None = None) -> None:
        from ced.audio.media.track import Track

        self._encoding = encoding
        self._pending = bytearray()
        self._ended = self._closed = self._finished = False
        self._bytes_read = self._bytes_at_last_audio = self._samples_decoded = 0
        self._decoded: list[Samples] = []
        self._track = Track(SAMPLE_RATE, MAX_GAP_SECONDS, separate_channels)
        self._turns: SimpleQueue[None] = SimpleQueue()
        self._answers: SimpleQueue[Samples | AudioError | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    @property
    def bytes_per_second(self) -> float:
        """An estimate from the audio so far."""
        if self._samples_decoded < SAMPLE_RATE:
            return float("inf")
        return self._bytes_at_last_audio * SAMPLE_RATE / self._samples_decoded

    def push(self, data: bytes) -> None:
        self._pending += data

    def end(self) -> None:
        self._ended = True

    def close(self) -> None:
        self._closed = True
        self._turns.put(None)
        self._answers.put(None)

    def pull(self) -> Samples | None:
        if self._finished or self._closed:
            return None
        if self._thread is None:
            if len(self._pending) < (1 if self._ended else SIGNATURE_BYTES):
                return None
            self._thread = threading.Thread(target=self._run, args=(self._identify(),), daemon=True)
            self._thread.start()
        self._turns.put(None)
        answer = self._answers.get()
        self._finished = isinstance(answer, AudioError) or (answer is None and self._ended)
        if isinstance(answer, AudioError):
            raise answer
        return answer

    def _identify(self) -> str:
        name = _likely_container(bytes(self._pending[:SIGNATURE_BYTES]))
        if name not in _DEMUXERS:
            wanted = " or ".join(_DEMUXERS) if self._encoding == "auto" else self._encoding
            raise AudioError(
                f"the audio does not start with a {wanted} header: "
                "send a recording from its first byte, or declare the encoding of raw samples"
            )
        # Some browsers record WebM and others Ogg, so either name accepts both.
        if self._encoding != "auto" and name not in ("webm", "ogg"):
            raise AudioError(f"the audio is {name}, but {self._encoding} was declared: use encoding=auto")
        return name

    # The rest runs on the decoding thread.

    def _run(self, name: str) -> None:
        self._turns.get()
        failure = None
        try:
            self._decode(name)
        except AudioError as error:
            failure = error
        except Exception as error:
            reason = getattr(error, "strerror", None) or error
            failure = AudioError(f"the {name} audio cannot be decoded: {reason}")
        self._hand_over()
        if failure is None and not self._ended:
            failure = AudioError(
                f"the {name} recording has ended or is damaged, and no more of it can be read"
            )
        if self._ended and self._samples_decoded:
            # Stopping a recorder leaves half a packet at the end, so only earlier damage is reported.
            damage = self._track.damage
            failure = AudioError(f"the {name} recording is damaged: {damage}") if damage else None
        self._answers.put(failure)

    def _decode(self, name: str) -> None:
        import av

        from ced.audio.media.demuxing import ADTS_OPTIONS

        format_options = {
            "wav": {"ignore_length": "1", "max_size": "4096"},  # a recorder cannot know its length beforehand
            # For AAC, probesize is how far FFmpeg searches for a frame.
            "aac": ADTS_OPTIONS | {"probesize": str(MAX_BYTES_WITHOUT_AUDIO)},
        }
        pages = OggPages(self.read) if name == "ogg" else None
        while True:
            with av.open(
                pages or self,
                "r",
                format=_DEMUXERS[name],
                options=_NO_READ_AHEAD | format_options.get(name, {}),
                buffer_size=4096,
                metadata_errors="ignore",
            ) as container:
                if not container.streams.audio:
                    raise AudioError(f"the {name} recording has no audio track")
                for block in self._track.blocks(container, container.streams.audio[0], pages):
                    self._keep(block)
                    if self._closed:
                        return
            if not (pages and pages.next_recording()):
                return

    def _keep(self, block: Samples) -> None:
        self._decoded.append(block)
        self._samples_decoded += len(block)
        self._bytes_at_last_audio = self._bytes_read
        # A few bytes can decode to hours of silence, so wait for the caller after each second.
        if sum(map(len, self._decoded)) >= SAMPLE_RATE:
            self._hand_over()

    def _hand_over(self) -> None:
        if self._decoded:
            decoded, self._decoded = self._decoded, []
            self._answer(np.concatenate(decoded))

    def _answer(self, answer: Samples | None) -> None:
        if not self._closed:
            self._answers.put(answer)
            self._turns.get()

    def read(self, size: int) -> bytes:
        """FFmpeg calls this for its input. An empty result ends the recording."""
        if not self._pending:
            self._hand_over()
        while not (self._pending or self._ended or self._closed):
            self._answer(None)
        if self._closed or self._bytes_read - self._bytes_at_last_audio > MAX_BYTES_WITHOUT_AUDIO:
            return b""
        data = bytes(self._pending[:size])
        del self._pending[:size]
        self._bytes_read += len(data)
        return data


WireDecoder = PcmDecoder | ContainerDecoder


def open_decoder(
    encoding: str, channels: int, sample_rate: int, separate_channels: int | None = None
) -> WireDecoder:
    """Raw samples come out at `sample_rate`. A container states its own rate, and comes out at 16 kHz."""
    if encoding not in ENCODINGS:
        raise SettingsError(f"unknown encoding {encoding!r}: choose {', '.join(ENCODINGS)}")
    if encoding in CONTAINER_ENCODINGS:
        return ContainerDecoder(encoding, separate_channels)
    return PcmDecoder(encoding, channels, sample_rate, separate_channels)
