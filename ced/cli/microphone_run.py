"""The work of `ced listen`: from a device to the screen, the keyboard and a saved recording."""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ced.audio.microphone import InputDevice, Microphone
from ced.audio.units import Samples
from ced.audio.wav import WavRecording
from ced.cli.destinations import open_target
from ced.cli.interrupt import stop_request
from ced.cli.keyboard import Keyboard
from ced.cli.messages import clock, print_error, printable
from ced.cli.output import Output, View
from ced.errors import AudioError, SettingsError, UntilError, shown_name
from ced.events import Commit, Event, Flushed, is_last
from ced.text.revisions import RevisionApplier, in_english

if TYPE_CHECKING:
    from ced.model import Model

METER_CELLS = 20
METER_RANGE_DB = 60
CLIPPING_DB = -1
WARNING_SECONDS = 2  # the status line warns of a lag, or a lack of signal, that lasts this long


def print_devices(devices: list[InputDevice]) -> None:
    table = Table("Number", "Name", "System", "Channels", "Rate", "", box=None, pad_edge=False)
    for device in devices:
        cells = (device.index, device.name, device.host_api, device.channels, f"{device.sample_rate} Hz")
        table.add_row(*(Text(printable(str(cell))) for cell in cells), "default" if device.is_default else "")
    Console().print(table)


class Typist:
    """Types committed text at the cursor. `view` chooses the transcript, its revision or its translation."""

    def __init__(self, keyboard: Keyboard, view: View) -> None:
        self._keyboard, self._view = keyboard, view
        self._revisions = RevisionApplier() if view.revised else None
        self._needs_no_space = True

    def write(self, event: Event) -> None:
        event = in_english(event) if self._view.english else event
        for each in self._revisions.feed(event) if self._revisions else [event]:
            if isinstance(each, Commit):
                self._type(each.text)
            elif isinstance(each, Flushed) and not self._revisions:
                # Type the separating space now, because the cursor may move before the next words.
                self._type(" ")

    def _type(self, text: str) -> None:
        if text := text.lstrip(" ") if self._needs_no_space else text:
            self._keyboard.type(text, with_enter=self._view.dictated)
            self._needs_no_space = text[-1].isspace()


class MicrophoneRun:
    def __init__(
        self,
        device: InputDevice,
        view: View,
        target: Path | None,
        multichannel: bool = False,
        recording: Path | None = None,
    ) -> None:
        self._microphone = Microphone(device, multichannel)
        self._audio_format: dict[str, Any] = {
            "sample_rate": device.sample_rate,
            "channels": self._microphone.channels,
        }
        self._view, self._save_to = view, recording
        self._saved_channels = self._microphone.channels if multichannel else 1
        self._target = target
        self._stop = threading.Event()
        self._audio: UntilError[Samples] = UntilError(())
        self._server_notice = ""
        self._keyboard: Keyboard | None = None
        self._hotkey: str | None = None
        self._typist: Typist | None = None
        # The audio times at which the hotkey paused listening, for audio that has not been fed yet.
        self._pause_times: deque[float] = deque()

    def use_keyboard(self, keyboard: Keyboard, hotkey: str | None, typed: View | None) -> None:
        self._keyboard, self._hotkey, self._microphone.is_muted = keyboard, hotkey, hotkey is not None
        self._typist = Typist(keyboard, typed) if typed else None
        keyboard.on_hotkey = self._toggle

    def _toggle(self) -> None:
        microphone = self._microphone
        microphone.is_muted = not microphone.is_muted
        if microphone.is_muted:
            self._pause_times.append(microphone.recorded_seconds)
        if not sys.stderr.isatty():  # a terminal's status line already shows this
            print("Paused." if microphone.is_muted else "Listening.", file=sys.stderr, flush=True)

    def _take_pause(self, fed_seconds: float) -> bool:
        """Whether the audio fed so far has reached the next pause by the hotkey. That pause is then removed.

        The caller then resets the context, because later speech may be meant for another program.
        """
        if is_due := bool(self._pause_times) and self._pause_times[0] <= fed_seconds:
            self._pause_times.popleft()
        return is_due

    def listen_with(self, model: "Model", settings: dict[str, Any]) -> None:
        stream = model.stream(**self._audio_format, **settings)
        model.warm_up()
        with self._recording() as output:
            fed_samples = 0
            for block in self._audio:
                fed_samples += len(block)
                fed_seconds = fed_samples / stream.settings.sample_rate
                for event in stream.feed(block) + (stream.reset() if self._take_pause(fed_seconds) else []):
                    self._write(output, event)
                output.tick(fed_seconds)
            for event in stream.finish():
                self._write(output, event)

    def listen_through(self, url: str, api_key: str | None, settings: dict[str, Any]) -> None:
        from ced.serving.client import RemoteStream, connect, feed

        fed_samples = 0

        async def send(stream: RemoteStream, block: Samples) -> None:
            nonlocal fed_samples
            await stream.send(block)
            fed_samples += len(block)
            if self._take_pause(fed_samples / self._audio_format["sample_rate"]):
                await stream.reset()

        async def converse(output: Output) -> None:
            note = partial(self._on_notice, output)
            async with connect(
                url, api_key=api_key, on_notice=note, **self._audio_format, **settings
            ) as stream:
                feeder = asyncio.create_task(feed(self._audio, partial(send, stream), stream.end))
                try:
                    async for event in stream:
                        if is_last(event):
                            await feeder
                        self._write(output, event)
                finally:
                    self._stop.set()  # frees the thread that waits for the microphone
                    feeder.cancel()
                    await asyncio.gather(feeder, return_exceptions=True)

        with self._recording() as output:
            asyncio.run(converse(output))

    @contextmanager
    def _recording(self) -> Iterator[Output]:
        """Opens the microphone, the keyboard and the files. Inside the block, `self._audio` gives blocks."""
        with ExitStack() as resources:
            self._stop = resources.enter_context(stop_request())
            device = self._microphone.device
            if self._save_to:
                saver = saving(self._save_to, device.sample_rate, self._saved_channels)
                self._microphone.on_record = resources.enter_context(saver)
            if self._keyboard:
                resources.enter_context(self._keyboard)
            resources.enter_context(self._microphone)
            self._audio = UntilError(self._microphone.blocks(self._stop))
            destination = resources.enter_context(open_target(self._target)) if self._target else None
            source = f"{printable(device.name)} at {device.sample_rate} Hz"
            start = f"{self._hotkey} starts and stops listening" if self._hotkey else "Listening"
            print(f"{start} to {source}. Ctrl-C {'quits' if self._hotkey else 'stops'}.", file=sys.stderr)
            with Output(self._view, destination=destination, status=self._draw_status) as output:
                yield output
            if times := self._microphone.overflows:
                print(f"ced: warning: the sound system dropped audio {times} time(s)", file=sys.stderr)
            if self._keyboard and (untyped := self._keyboard.untyped):
                print(f"ced: warning: the desktop could not type {untyped!r}", file=sys.stderr)
            self._audio.raise_error()

    def _write(self, output: Output, event: Event) -> None:
        if is_last(event) and self._audio.error:
            output.fail(str(self._audio.error))
        else:
            output.write(event)
        if self._typist:
            self._typist.write(event)

    def _on_notice(self, output: Output, notice: dict[str, Any]) -> None:
        output.follow_progress(notice)
        kind, seconds = notice.get("type"), notice.get("seconds", 0)
        if kind == "lag":
            is_behind = seconds >= WARNING_SECONDS
            self._server_notice = f"the server is {seconds:.0f} s behind" if is_behind else ""
        elif kind in ("closing", "reconnecting", "reconnected"):
            self._server_notice = "" if kind == "reconnected" else "reconnecting"

    def _draw_status(self) -> Text:
        microphone = self._microphone
        lit = round(METER_CELLS * min(1.0, max(0.0, 1 + microphone.level_db / METER_RANGE_DB)))
        return Text.assemble(
            ("█" * lit, "red" if microphone.level_db > CLIPPING_DB else "green"),
            ("░" * (METER_CELLS - lit), "dim"),
            (f" {max(microphone.level_db, -99):3.0f} dB  {clock(microphone.recorded_seconds)}  ", "cyan"),
            (self._warning(), "yellow"),
            no_wrap=True,
            overflow="ellipsis",
        )

    def _warning(self) -> str:
        microphone = self._microphone
        if self._stop.is_set():
            return "finishing (Ctrl-C again quits)"
        if self._server_notice:
            return self._server_notice
        if microphone.is_muted:
            return f"paused: {self._hotkey} starts"
        if microphone.backlog_seconds >= WARNING_SECONDS:
            return f"{microphone.backlog_seconds:.0f} s behind: try a smaller --model"
        if not microphone.has_heard_sound and microphone.recorded_seconds >= WARNING_SECONDS:
            return "no signal: muted, or not permitted?"
        return ""


def check_recording_name(path: Path) -> None:
    if path.suffix.lower() != ".wav":
        raise SettingsError(f"--save-audio writes WAV, so its name must end in .wav, not {path.name!r}")
    if path.exists():
        raise SettingsError(
            f"{shown_name(path)} exists, and a recording is never written over: choose another name"
        )


@contextmanager
def saving(path: Path, sample_rate: int, channels: int) -> Iterator[Callable[[Samples], None]]:
    """Yields a function that queues a block of audio, which a thread then writes to the WAV file.

    A disk error is printed, and recognition goes on.
    """
    blocks: SimpleQueue[Samples | None] = SimpleQueue()

    def write(recording: WavRecording) -> None:
        has_failed = False
        while (block := blocks.get()) is not None:
            try:
                if not has_failed:
                    recording.write(block)
            except AudioError as error:
                has_failed = True
                print_error(error)

    with WavRecording(path, sample_rate, channels) as recording:
        writer = threading.Thread(target=write, args=[recording], name="ced-save-audio", daemon=True)
        writer.start()
        try:
            yield blocks.put
        finally:
            blocks.put(None)
            writer.join()
