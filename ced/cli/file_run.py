"""The work of `ced transcribe`: one file after another, where a fault costs only its own file."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, TextIO

from ced.audio.io.files import AudioReader
from ced.audio.io.pacing import paced
from ced.audio.units import Samples
from ced.cli.destinations import STANDARD_INPUT, open_transcript
from ced.cli.inputs import is_live, open_input
from ced.cli.interrupt import INTERRUPTED_EXIT_CODE, stop_request
from ced.cli.messages import print_error
from ced.cli.output import Output, View
from ced.cli.progress import Progress, clock
from ced.errors import AudioError, CedError, shown_name
from ced.events import is_last
from ced.support.faults import UntilFault

if TYPE_CHECKING:
    from ced.model import Model


class _Interrupted(CedError):
    """Raised out of an output file's block, so that unfinished text does not get the file's name."""


_Fault = AudioError | _Interrupted


@dataclass
class FileRun:
    load_model: Callable[[], "Model"]  # first called once a file has opened, so a wrong name fails at once
    settings: dict[str, Any]  # for Model.events
    view: View
    raw_header: bytes | None
    audio_track: int | None
    realtime: bool
    quiet: bool

    def transcribe_all(self, files: Sequence[str], targets: Sequence[Path | None]) -> int:
        """Returns the exit code."""
        shared = targets[0] if targets.count(targets[0]) > 1 else None
        if shared is None:
            return self._transcribe_each(files, targets)
        try:
            with open_transcript(shared, any(map(is_live, files))) as destination:
                if exit_code := self._transcribe_each(files, [destination] * len(files)):
                    kind = _Interrupted if exit_code == INTERRUPTED_EXIT_CODE else AudioError
                    raise kind("not every recording was transcribed")
        except (AudioError, _Interrupted) as fault:
            if hasattr(fault, "__notes__"):  # the causes have been printed, but not where the text is
                print_error(fault)
        return exit_code

    def _transcribe_each(self, files: Sequence[str], targets: Sequence[Path | TextIO | None]) -> int:
        exit_code = 0
        files_by_target = Counter(targets)
        for number, (file, target) in enumerate(zip(files, targets, strict=True), 1):
            label = file if files_by_target[target] > 1 else None
            title = Path(file).name if file != STANDARD_INPUT else "standard input"
            title = f"{number}/{len(files)} {title}" if len(files) > 1 else title
            try:
                self._transcribe(file, target, label, title)
            except (AudioError, _Interrupted) as fault:
                print_error(fault)
                if isinstance(fault, _Interrupted):
                    return INTERRUPTED_EXIT_CODE
                exit_code = 1
        return exit_code

    def _transcribe(self, file: str, target: Path | TextIO | None, label: str | None, title: str) -> None:
        with ExitStack() as resources:

            def open_output(progress: Progress | None = None) -> Output:
                destination = (
                    resources.enter_context(open_transcript(target, is_live(file)))
                    if isinstance(target, Path)
                    else target
                )
                status = progress.draw if progress and not self.quiet else None
                return Output(
                    self.view,
                    file=file,
                    destination=destination,
                    label=label,
                    live=self.realtime or file == STANDARD_INPUT,
                    status=status,
                )

            try:
                reader = resources.enter_context(
                    open_input(file, bool(self.settings["multichannel"]), self.raw_header, self.audio_track)
                )
            except AudioError as error:
                # A file that cannot be read leaves nothing beside an earlier transcript.
                if not isinstance(target, Path) or (
                    self.view.format in ("json", "jsonl") and not target.exists()
                ):
                    with open_output() as output:
                        output.fail(str(error))
                raise
            model = self.load_model()
            progress = Progress(title, reader.duration)
            with open_output(progress) as output, stop_request() as stop:
                fault = self._recognise(model, reader, output, progress, stop)
            if fault:
                raise fault
        if stop.is_set():  # too late to cut this recording short
            raise _Interrupted(f"interrupted after {shown_name(reader.name)}")

    def _recognise(
        self, model: "Model", reader: AudioReader, output: Output, progress: Progress, stop: Event
    ) -> _Fault | None:
        audio = UntilFault(paced(reader, reader.sample_rate) if self.realtime else reader.large_blocks())
        fault: _Fault | None = None

        def blocks() -> Iterator[Samples]:
            # Ctrl-C too ends the audio instead of the stream, which then commits the words that it holds.
            nonlocal fault
            for block in takewhile(lambda _: not stop.is_set(), audio):
                yield block
                progress.seconds += len(block) / reader.sample_rate
                output.tick(progress.seconds)
                if not self.quiet and not output.is_drawn:
                    progress.log_if_due()
            if stop.is_set():
                fault = _Interrupted(f"{shown_name(reader.name)}: interrupted at {clock(progress.seconds)}")
            elif audio.fault:
                fault = AudioError(str(audio.fault))

        shape: dict[str, Any] = {"sample_rate": reader.sample_rate, "channels": reader.channels}
        for event in model.events(blocks(), **shape, **self.settings):
            if is_last(event) and fault:
                output.fail(str(fault), "interrupted" if isinstance(fault, _Interrupted) else "bad_audio")
            else:
                output.write(event)
        if isinstance(fault, AudioError) and stop.is_set():
            return _Interrupted(f"{fault}; interrupted")
        return fault
