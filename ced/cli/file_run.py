"""The work of `ced transcribe`: each file in turn, with progress. One bad file does not stop the others."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ced.audio.arrays import in_real_time
from ced.audio.files import AudioReader
from ced.audio.units import Samples
from ced.cli.destinations import STANDARD_INPUT, is_finished, open_transcript
from ced.cli.inputs import Found, is_live, is_streamed, open_input
from ced.cli.interrupt import INTERRUPTED_EXIT_CODE, stop_request
from ced.cli.messages import clock, print_error, print_note
from ced.cli.output import Output, View
from ced.errors import AudioError, CedError, ModelError, SettingsError, UntilError, shown_name
from ced.events import Commit, Event, is_last
from ced.text.languages import language_name, resolve_language

if TYPE_CHECKING:
    from ced.model import Model

LOG_EVERY_SECONDS = 15
MAX_NAMED_FAILURES = 10


class Progress:
    """How far one recording has got, as a bar on a terminal or as lines in a log."""

    def __init__(self, name: str, total_seconds: float | None) -> None:
        self._name = shown_name(name)
        self._total_seconds = total_seconds
        self._started = self._logged = time.monotonic()
        self._languages: set[str] = set()
        self.seconds = 0.0

    def note_language(self, code: str) -> None:
        """Prints a line for each new language. It stays on the screen after the progress bar is gone."""
        if code not in self._languages:
            also = "also " if self._languages else ""
            self._languages.add(code)
            print_note(f"{self._name}: {also}detected {language_name(code).title()}")

    def draw(self) -> RenderableType:
        row = Table.grid(padding=(0, 1))
        row.add_column(max_width=32, no_wrap=True)
        bar = ProgressBar(total=self._total_seconds, completed=self.seconds, width=20)
        row.add_row(Text(self._name, "cyan"), bar, Text(self._figures(), "cyan", no_wrap=True))
        return row

    def log_if_due(self) -> None:
        """Prints a line of progress now and then, where a bar cannot be redrawn, as in a log."""
        if time.monotonic() - self._logged >= LOG_EVERY_SECONDS:
            self._logged = time.monotonic()
            print(f"{self._name}: {self._figures()}", file=sys.stderr, flush=True)

    def _figures(self) -> str:
        if not self._total_seconds or self.seconds > self._total_seconds + 1:
            return clock(self.seconds)  # the file states no length, or a wrong one
        figures = f"{clock(self.seconds)} of {clock(self._total_seconds)}"
        elapsed = time.monotonic() - self._started
        if elapsed < 2 or not self.seconds:
            return figures
        return f"{figures}, {clock(max(0.0, self._total_seconds / self.seconds - 1) * elapsed)} left"


@dataclass
class Tally:
    """The counts for the summary that ends a batch."""

    other_files: int = 0
    already_done: int = 0
    transcribed: int = 0
    audio_seconds: float = 0.0
    failed: list[str] = field(default_factory=list)
    left: int = 0  # recordings that an interruption kept the run from reaching
    started: float = field(default_factory=time.monotonic)

    def summary(self) -> list[str]:
        work = f" ({clock(self.audio_seconds)} of audio in {clock(time.monotonic() - self.started)})"
        counts = {
            "already done": self.already_done,
            "failed": len(self.failed),
            "left to do": self.left,
            "passed over as not audio or video": self.other_files,
        }
        parts = [f"{self.transcribed} transcribed" + (work if self.transcribed else "")]
        lines = [", ".join(parts + [f"{count} {what}" for what, count in counts.items() if count])]
        lines += [f"failed: {shown_name(name)}" for name in self.failed[:MAX_NAMED_FAILURES]]
        if (more := len(self.failed) - MAX_NAMED_FAILURES) > 0:
            lines.append(f"failed: {more} more, whose errors are above")
        return lines


class _Interrupted(CedError):
    """Ctrl-C stopped the run. Raising it while an output is open leaves the text in its .partial file."""


_Failure = AudioError | _Interrupted


@dataclass(frozen=True)
class Job:
    file: str
    targets: Mapping[str, Path | TextIO | None]  # by format. None means standard output


@dataclass
class FileRun:
    # The model is loaded only after a file has opened, so that a wrong file name fails at once.
    load_model: Callable[[], "Model"]
    settings: dict[str, Any]  # for Model.events
    views: dict[str, View]  # by format
    raw_header: bytes | None
    audio_track: int | None
    whole_windows: bool  # whether finished recordings are decoded in whole windows instead of streamed
    realtime: bool
    quiet: bool
    resumable: bool  # whether each recording has its own output files in a folder
    skip_existing: bool
    _tally: Tally = field(default_factory=Tally)
    _model: "Model | None" = None
    _is_interrupted: bool = False

    def transcribe_all(self, jobs: Sequence[Job], found: Found) -> int:
        """Returns the exit code."""
        tally = self._tally
        tally.other_files = found.other_files
        for error in found.unread_folders:
            print_error(f"{shown_name(error.filename)}: {str(error.strerror).lower()}")
            tally.failed.append(error.filename)
        due = [job for job in map(self._unfinished, jobs) if job.targets]
        tally.already_done = len(jobs) - len(due)
        if self.resumable or len(jobs) < 2:
            self._transcribe_each(due, labelled=False)
        else:
            self._transcribe_to_one_output(due)
        tally.left = len(due) + len(found.unread_folders) - tally.transcribed - len(tally.failed)
        if not self.quiet and (len(jobs) > 1 or found.has_folders or self.skip_existing):
            for line in tally.summary():
                print_note(line)
        return INTERRUPTED_EXIT_CODE if self._is_interrupted else int(bool(tally.failed))

    def _unfinished(self, job: Job) -> Job:
        """Keeps only the formats that are missing, since someone may have corrected the existing files."""
        if not self.skip_existing or is_streamed(job.file):
            return job
        missing = {
            format: target
            for format, target in job.targets.items()
            if not (isinstance(target, Path) and is_finished(target))
        }
        return Job(job.file, missing)

    def _transcribe_to_one_output(self, jobs: Sequence[Job]) -> None:
        [(name, target)] = jobs[0].targets.items()
        if not isinstance(target, Path):
            self._transcribe_each(jobs, labelled=True)
            return
        try:
            with open_transcript(target, any(is_live(job.file) for job in jobs)) as destination:
                self._transcribe_each([Job(job.file, {name: destination}) for job in jobs], labelled=True)
                if self._is_interrupted or self._tally.failed:
                    kind = _Interrupted if self._is_interrupted else AudioError
                    raise kind("not every recording was transcribed")
        except (AudioError, _Interrupted) as error:
            if hasattr(error, "__notes__"):  # the note says where the unfinished text is
                print_error(error)

    def _transcribe_each(self, jobs: Sequence[Job], labelled: bool) -> None:
        for number, job in enumerate(jobs, 1):
            title = Path(job.file).name if job.file != STANDARD_INPUT else "standard input"
            title = f"{number}/{len(jobs)} {title}" if len(jobs) > 1 else title
            try:
                self._transcribe(job, job.file if labelled else None, title)
            except _Interrupted as error:
                print_error(error)
                self._is_interrupted = True
                return
            except Exception as error:
                if not isinstance(error, AudioError) and (len(jobs) == 1 or self._stops_the_run(error)):
                    raise
                if not isinstance(error, CedError):
                    traceback.print_exc()
                print_error(error if isinstance(error, CedError) else f"{shown_name(job.file)}: {error!r}")
                self._tally.failed.append(job.file)

    def _stops_the_run(self, error: Exception) -> bool:
        """Whether the error would recur for every later file.

        That includes an OSError, which can only come from a shared output: a recording's own input and output
        files raise CedError instead.
        """
        return self._model is None or isinstance(error, ModelError | SettingsError | OSError)

    @cached_property
    def _reports_language(self) -> bool:
        if self.quiet or self._model is None:
            return False
        language = resolve_language(self.settings["language"], self._model.languages)
        return language is None or "," in language

    def _transcribe(self, job: Job, label: str | None, title: str) -> None:
        file = job.file
        with ExitStack() as resources:

            def open_output(name: str, status: Callable[[], RenderableType] | None = None) -> Output:
                target = job.targets[name]
                if isinstance(target, Path):
                    target = resources.enter_context(open_transcript(target, is_live(file), self.resumable))
                live = self.realtime or is_streamed(file)
                view = self.views[name]
                return Output(view, file=file, destination=target, label=label, live=live, status=status)

            try:
                reader = resources.enter_context(
                    open_input(file, bool(self.settings["multichannel"]), self.raw_header, self.audio_track)
                )
            except AudioError as error:
                # The error is recorded in a shared output or a new JSON file. An earlier transcript is kept.
                for name, target in job.targets.items():
                    is_new_json = name in ("json", "jsonl") and not os.path.exists(str(target))  # noqa: PTH110
                    if is_new_json or not isinstance(target, Path):
                        with open_output(name) as output:
                            output.fail(str(error))
                raise
            self._model = model = self._model or self.load_model()
            progress = Progress(title, reader.duration)
            first, *others = job.targets
            with ExitStack() as writing:
                status = None if self.quiet else progress.draw
                outputs = [open_output(first, status), *map(open_output, others)]
                for output in outputs:
                    writing.enter_context(output)
                stop = writing.enter_context(stop_request())
                is_whole = self.whole_windows and not is_streamed(file)
                events = model.recording_events if is_whole else model.events
                failure = self._recognise(events, reader, outputs, progress, stop)
            if failure:
                raise failure
        self._tally.transcribed += 1
        self._tally.audio_seconds += progress.seconds
        if stop.is_set():  # Ctrl-C came after this recording had been read to its end
            raise _Interrupted(f"interrupted after {shown_name(reader.name)}")

    def _recognise(
        self,
        events: Callable[..., Iterator[Event]],
        reader: AudioReader,
        outputs: list[Output],
        progress: Progress,
        stop: threading.Event,
    ) -> _Failure | None:
        """Writes one recording's events to every output. Returns the cause if the audio ended early."""
        audio = UntilError(
            in_real_time(reader, reader.sample_rate) if self.realtime else reader.large_blocks()
        )
        failure: _Failure | None = None

        def blocks() -> Iterator[Samples]:
            # Ctrl-C and read errors only end the audio, so the stream still commits its last words.
            nonlocal failure
            for block in takewhile(lambda _: not stop.is_set(), audio):
                yield block
                progress.seconds += len(block) / reader.sample_rate
                for output in outputs:
                    output.tick(progress.seconds)
                if not self.quiet and not outputs[0].is_drawn:
                    progress.log_if_due()
            if stop.is_set():
                failure = _Interrupted(f"{shown_name(reader.name)}: interrupted at {clock(progress.seconds)}")
            elif audio.error:
                failure = AudioError(str(audio.error))

        audio_format: dict[str, Any] = {"sample_rate": reader.sample_rate, "channels": reader.channels}
        for event in events(blocks(), **audio_format, **self.settings):
            if self._reports_language and isinstance(event, Commit) and event.language:
                progress.note_language(event.language)
            for output in outputs:
                if is_last(event) and failure:
                    code = "interrupted" if isinstance(failure, _Interrupted) else "bad_audio"
                    output.fail(str(failure), code)
                else:
                    output.write(event)
        if isinstance(failure, AudioError) and stop.is_set():
            return _Interrupted(f"{failure}; interrupted")
        return failure
