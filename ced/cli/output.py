"""Where one recording's events go: a file, a pipe, or a terminal that shows words as they arrive."""

import asyncio
import io
import os
import stat
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from ced.cli.messages import printable
from ced.errors import shown_name
from ced.events import Commit, Done, Event, Partial, Segment
from ced.text.formats import Formatter, TextFormatter, TsvFormatter, make_formatter
from ced.text.revisions import ChannelRevisions, in_english

REFRESHES_PER_SECOND = 10


@dataclass(frozen=True)
class View:
    """Which of a stream's texts is written, and how."""

    format: str = "text"
    revised: bool = False  # revisions replace the commits
    english: bool = False  # the translation replaces the transcript
    paragraphs: bool = False
    timestamps: bool = False
    has_speakers: bool = False  # words have a speaker or a channel
    speaker_names: Mapping[int, str] = field(default_factory=dict)
    dictated: bool = False  # only spoken commands, such as "new line", break lines

    @classmethod
    def of(
        cls,
        format: str,
        settings: dict[str, Any],
        paragraphs: bool,
        timestamps: bool = False,
        speaker_names: Mapping[int, str] = {},
    ) -> "View":
        english = bool(settings["translate"]) and format in ("text", "srt", "vtt", "tsv")
        revised = bool(settings["revise"]) and format != "jsonl" and not english
        paragraphs = paragraphs or timestamps or english or bool(settings["speakers"])
        has_speakers = bool(settings["speakers"] or settings["multichannel"])
        dictated = bool(settings.get("dictation") or settings.get("dictation_commands"))
        return cls(format, revised, english, paragraphs, timestamps, has_speakers, speaker_names, dictated)


class Output:
    """Formats one recording's events, and writes them to `destination` or to standard output.

    On a terminal, the last line is redrawn as events arrive. Committed text is solid. Partial text is dim,
    and so are commits that wait for their revision or translation. `status` draws a further line below.

    `label` names the recording in the text format. With `live`, text gets a newline at each pause, and a
    subtitle is written promptly instead of waiting for a better place to break.
    """

    def __init__(
        self,
        view: View,
        *,
        file: str | None = None,
        destination: TextIO | None = None,
        label: str | None = None,
        live: bool = True,
        status: Callable[[], RenderableType] | None = None,
    ) -> None:
        self._destination = destination or sys.stdout
        on_terminal = self._destination.isatty()
        if isinstance(self._destination, io.TextIOWrapper):
            # A pipe gets UTF-8 in any locale, and a terminal keeps its own encoding.
            self._destination.reconfigure(encoding=None if on_terminal else "utf-8", errors="replace")
        self._formatter = _formatter(view, file, label, live, on_terminal)
        self._shows_words = view.format == "text" and on_terminal
        self._revisions = ChannelRevisions() if view.revised else None
        self._english = view.english
        self._original = ""  # the open segment's untranslated text
        self._status = status
        self._connection_start = 0.0  # a server counts its times from the latest reconnection
        self._unfinished_line = ""
        self._partial = ""
        self._open_channels: dict[int, tuple[str, str]] = {}  # each channel's committed and partial text
        self._console = _drawing_console(self._destination) if status or self._shows_words else None
        self._writes_above_drawing = self._console is not None and on_terminal
        self._live: Live | None = None

    @property
    def is_drawn(self) -> bool:
        """Whether the status line is on a terminal."""
        return self._console is not None

    def __enter__(self) -> Self:
        if self._console:
            self._live = Live(
                console=self._console,
                get_renderable=self._draw,
                refresh_per_second=REFRESHES_PER_SECOND,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=sys.stderr.isatty(),
            )
            self._live.start(refresh=True)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            if error is not None and not isinstance(error, OSError):
                is_interrupt = isinstance(error, KeyboardInterrupt)
                code = "interrupted" if is_interrupt else getattr(error, "code", "internal")
                self.fail(str(error) or str(code), str(code))
        finally:
            if self._live:
                self._live.stop()

    def write(self, event: Event) -> None:
        if self._english and isinstance(event, Commit | Segment):
            is_foreign = isinstance(event, Commit) and event.language != "en"
            self._original = self._original + event.text if is_foreign else ""
        event = in_english(event) if self._english else event
        if event.channel is not None:
            self._follow_channel(event, event.channel)
        elif isinstance(event, Partial | Commit | Segment | Done):
            self._partial = event.text if isinstance(event, Partial) else ""
        for each in self._revisions.feed(event) if self._revisions else [event]:
            self._emit(self._formatter.write(each))

    def tick(self, audio_time: float) -> None:
        """Says that every event up to this time has been written, which may release a waiting subtitle."""
        self._emit(self._formatter.tick(audio_time))

    def follow_progress(self, notice: dict[str, Any]) -> None:
        """Calls `tick` when a server reports how far it has decoded."""
        if notice.get("type") == "reconnected":
            self._connection_start = notice["resent_from"]
        elif notice.get("type") == "progress":
            due = self._connection_start + notice["decoded"]
            asyncio.get_running_loop().call_soon(self.tick, due)  # after the events that came before it

    def _follow_channel(self, event: Event, channel: int) -> None:
        committed, _ = self._open_channels.get(channel, ("", ""))
        if isinstance(event, Commit):
            self._open_channels[channel] = committed + event.text, ""
        elif isinstance(event, Partial):
            self._open_channels[channel] = committed, event.text
        elif isinstance(event, Segment):
            self._open_channels.pop(channel, None)

    def fail(self, message: str, code: str = "bad_audio") -> None:
        """Ends the output with an error instead of `Done`. The committed text is kept."""
        self._partial = ""
        for held in self._revisions.drain() if self._revisions else ():
            self._emit(self._formatter.write(held))
        self._emit(self._formatter.fail(message, code))

    def _emit(self, text: str) -> None:
        if self._console and self._writes_above_drawing:
            *lines, self._unfinished_line = (self._unfinished_line + text).split("\n")
            for line in lines:
                self._console.print(Text(line), soft_wrap=not self._shows_words)
        elif text:
            self._destination.write(text)
            self._destination.flush()

    def _draw(self) -> RenderableType:
        rows: list[RenderableType] = []
        if self._shows_words and self._open_channels:
            for channel, (committed, partial) in sorted(self._open_channels.items()):
                label = f"Channel {channel}:" + " " * (not (committed + partial).startswith(" "))
                rows.append(Text.assemble(label + printable(committed), (printable(partial), "dim")))
        elif self._shows_words:
            held = self._revisions.held_text if self._revisions else ""
            committed, partial = self._unfinished_line, printable(held + self._partial)
            rows.append(Text.assemble(committed, (partial if committed else partial.lstrip(), "dim")))
        if self._shows_words and self._original and not self._open_channels:
            rows.append(Text(printable(self._original).lstrip(), "dim"))
        if self._status:
            rows.append(self._status())
        return Group(*rows)


def _formatter(view: View, file: str | None, label: str | None, live: bool, on_terminal: bool) -> Formatter:
    if view.format == "tsv":
        return TsvFormatter(live=live, speaker_names=view.speaker_names, voices=view.has_speakers)
    if view.format != "text":
        return make_formatter(view.format, file, live and not view.revised, view.speaker_names)
    breaks_at_pauses = live or (on_terminal and not view.paragraphs)
    return TextFormatter(
        label=f"{shown_name(label)}: " if label else "",
        line_per_segment=breaks_at_pauses and not view.dictated,
        paragraphs=view.paragraphs or (on_terminal and not view.dictated),
        timestamps=view.timestamps,
        speaker_names=view.speaker_names,
        live=live,
        dictated=view.dictated,
    )


def _drawing_console(destination: TextIO) -> Console | None:
    if destination.isatty():
        console = Console(file=destination, highlight=False)
    elif sys.stderr.isatty() and not _is_pipe(destination):
        # The program behind a pipe may print to the same terminal, where a redraw would wipe its words.
        console = Console(file=sys.stderr, highlight=False)
    else:
        return None
    return console if console.is_interactive else None


def _is_pipe(stream: TextIO) -> bool:
    try:
        return stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode)
    except (OSError, ValueError):
        return False
