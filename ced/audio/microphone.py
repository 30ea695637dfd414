"""Live audio from a sound device, through PortAudio."""

import math
import queue
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from threading import Event
from typing import Any, Self

import numpy as np

from ced.audio.downmix import mixer
from ced.audio.units import Samples
from ced.errors import AudioError

BLOCK_SECONDS = 0.02
MAX_JOINED_BLOCKS = 25
MAX_BACKLOG_SECONDS = 300  # recording stops with an error when the consumer is this far behind
STALL_SECONDS = 10  # a device that gives no audio for this long has failed
SILENCE_DB = -100.0

_NO_PORTAUDIO = (
    "the microphone needs PortAudio: install it with `sudo apt install libportaudio2`, "
    "`sudo dnf install portaudio` or `brew install portaudio`"
)
_NO_DEVICE = (
    "no microphone found: connect one and let this terminal use it, "
    "or try a recording with `ced transcribe FILE`"
)
_HINT = "`ced listen --list-devices` shows the choices"


@dataclass(frozen=True)
class InputDevice:
    index: int
    name: str
    host_api: str
    channels: int
    sample_rate: int
    is_default: bool


def _sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise AudioError(_NO_PORTAUDIO) from error
    except Exception as error:  # PortAudioError cannot be named, since the import failed
        raise AudioError(
            f"PortAudio did not start ({error}): check that the sound system is running"
        ) from error
    return sounddevice


def input_devices() -> list[InputDevice]:
    """Lists the devices that can record. Raises AudioError if there are none."""
    sounddevice = _sounddevice()
    default_index = sounddevice.default.device[0]
    devices = [
        InputDevice(
            index=entry["index"],
            name=entry["name"],
            host_api=sounddevice.query_hostapis(entry["hostapi"])["name"],
            channels=entry["max_input_channels"],
            sample_rate=round(entry["default_samplerate"]),
            is_default=entry["index"] == default_index,
        )
        for entry in sounddevice.query_devices()
        if entry["max_input_channels"] > 0
    ]
    if not devices:
        raise AudioError(_NO_DEVICE)
    return devices


def choose_device(devices: list[InputDevice], wanted: str | None) -> InputDevice:
    """`wanted` is a number, a name or part of one, or None for the system's default."""
    if not wanted:
        return next((device for device in devices if device.is_default), devices[0])
    if wanted.isdecimal():
        matches = [device for device in devices if device.index == int(wanted)]
    else:
        matches = [device for device in devices if wanted.casefold() in device.name.casefold()]
        matches = [device for device in matches if wanted.casefold() == device.name.casefold()] or matches
    if not matches:
        raise AudioError(f"no microphone matches {wanted!r}: {_HINT}")
    if len({device.name for device in matches}) > 1:  # Windows lists one device once for each host API
        names = ", ".join(f"{device.index} ({device.name})" for device in matches)
        raise AudioError(f"several microphones match {wanted!r}: choose by number from {names}")
    return matches[0]


class Microphone:
    """Records at the device's own rate, inside a `with` block.

    Audio waits in a queue, so a slow consumer falls behind and loses nothing.
    """

    def __init__(self, device: InputDevice, multichannel: bool = False) -> None:
        self.device = device
        # Called with each block as soon as it is recorded, even if the consumer is behind.
        self.on_record: Callable[[Samples], None] | None = None
        self.channels = min(2, device.channels)  # an audio interface may have the voice on either channel
        self.level_db = SILENCE_DB  # the recent peak, in dB relative to full scale
        self.has_heard_sound = False
        self.overflows = 0
        self.is_muted = False  # muted audio becomes silence, so that times still match the clock
        self._queue: queue.SimpleQueue[Samples] = queue.SimpleQueue()
        self._downmix = mixer(device.sample_rate, self.channels if multichannel else None)
        self._recorded_samples = 0
        self._given_samples = 0
        self._is_full = False
        self._stream: Any = None

    @property
    def recorded_seconds(self) -> float:
        return self._recorded_samples / self.device.sample_rate

    @property
    def backlog_seconds(self) -> float:
        return (self._recorded_samples - self._given_samples) / self.device.sample_rate

    def __enter__(self) -> Self:
        sounddevice = _sounddevice()
        try:
            self._stream = sounddevice.InputStream(
                device=self.device.index,
                samplerate=self.device.sample_rate,
                channels=self.channels,
                blocksize=round(BLOCK_SECONDS * self.device.sample_rate),
                dtype="float32",
                latency=0.1,  # leaves time for the callback to wait for the GIL
                callback=self._record,
            )
            self._stream.start()
        except sounddevice.PortAudioError as error:
            self.__exit__()
            cause = error.args[0]
            raise AudioError(
                f"cannot record from {self.device.name} ({cause}): it may be in use; {_HINT}"
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def _record(self, frames: np.ndarray, _count: int, _times: object, status: Any) -> None:
        if self.backlog_seconds > MAX_BACKLOG_SECONDS:
            self._is_full = True
            raise _sounddevice().CallbackStop
        samples = self._downmix.mix(frames).copy()  # PortAudio uses its buffer again
        if self.is_muted:
            samples[:] = 0
        peak = float(np.abs(samples).max(initial=0))
        # The meter falls by 1 dB a block, so that peaks stay long enough to be seen.
        self.level_db = max(20 * math.log10(peak) if peak > 0 else SILENCE_DB, self.level_db - 1, SILENCE_DB)
        self.has_heard_sound = self.has_heard_sound or peak > 0
        self.overflows += bool(status.input_overflow)
        self._recorded_samples += len(samples)
        self._queue.put(samples)
        if self.on_record:
            self.on_record(samples)

    def blocks(self, stop: Event) -> Iterator[Samples]:
        """Yields audio until `stop` is set, and then the audio that was already recorded."""
        last_block_time = time.monotonic()
        while not stop.is_set():
            if self._is_full:
                yield from self._backlog()
                raise AudioError(f"recognition fell {MAX_BACKLOG_SECONDS} s behind: try a smaller --model")
            try:
                block = self._take(timeout=0.1)
            except queue.Empty:
                if time.monotonic() - last_block_time > STALL_SECONDS:
                    raise AudioError(
                        f"{self.device.name} stopped giving audio: it may be unplugged"
                    ) from None
                continue
            yield block
            last_block_time = time.monotonic()
        yield from self._backlog()

    def _backlog(self) -> Iterator[Samples]:
        recorded_samples = self._recorded_samples
        while self._given_samples < recorded_samples and not self._queue.empty():
            yield self._take(timeout=0)

    def _take(self, timeout: float) -> Samples:
        """Joins the waiting blocks into one, which helps a consumer that is behind to catch up."""
        blocks = [self._queue.get(timeout=timeout)]
        while len(blocks) < MAX_JOINED_BLOCKS and not self._queue.empty():
            blocks.append(self._queue.get_nowait())
        samples = np.concatenate(blocks)
        self._given_samples += len(samples)
        return samples
