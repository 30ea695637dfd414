"""Events as text, JSON, JSON lines, subtitles, a table or RTTM, written as they arrive."""

import html
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any, Literal, get_args

from ced.errors import SettingsError
from ced.events import Commit, Done, Event, Segment, Translation, Word, is_last
from ced.text.prose import CHANNEL_WAIT_SECONDS, PARAGRAPHS, ProseCutter, RunCutter, Sentence, Sentences
from ced.text.revisions import apply_revisions
from ced.text.subtitles import ChannelCues, Cue
from ced.text.transcript import Transcript

Format = Literal["text", "json", "jsonl", "srt", "vtt", "tsv", "rttm"]
FORMATS: tuple[str, ...] = get_args(Format)
JSON_VERSION = 1
RTTM_PAUSE_SECONDS = 1.0  # a shorter pause counts as part of the speaker's turn

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_WORD_JOINER = "\u2060"


class Formatter:
    """Formats one recording. Call `write` with each event up to `Done`, or end it early with `fail`.

    Each method returns the text to append to the output, which is often empty.
    """

    def write(self, event: Event) -> str:
        raise NotImplementedError

    def fail(self, message: str, code: str = "bad_audio") -> str:
        raise NotImplementedError

    def tick(self, audio_time: float) -> str:
        """Says that the stream has reached `audio_time`, in case some text is due without a new event."""
        return ""


def make_formatter(
    name: str, file: str | None = None, live: bool = True, speaker_names: Mapping[int, str] = {}
) -> Formatter:
    """Makes the formatter for a format's name.

    `file` is named in the records of JSON and RTTM. Subtitles that are not `live` wait for more text, and so
    break in better places. `speaker_names` maps the number of a speaker or a channel to a name.
    """
    match name:
        case "text":
            return TextFormatter(live=live, speaker_names=speaker_names)
        case "json":
            return _Json(file, speaker_names)
        case "jsonl":
            return _JsonLines(file, speaker_names)
        case "srt":
            return _SubRip(live, speaker_names)
        case "vtt":
            return _WebVtt(live, speaker_names)
        case "tsv":
            return TsvFormatter(live=live, speaker_names=speaker_names)
        case "rttm":
            return _Rttm(file, speaker_names)
    raise SettingsError(f"unknown format {name!r}: choose {', '.join(FORMATS)}")


def render(events: Iterable[Event], name: str, file: str | None = None) -> str:
    """Returns the whole output for events that end with `Done`."""
    events = events if name == "jsonl" else apply_revisions(events)
    return "".join(map(make_formatter(name, file, live=False).write, events))


def render_cues(cues: list[Cue], name: str, speaker_names: Mapping[int, str]) -> str:
    """Returns a whole subtitle file. `name` is "srt" or "vtt"."""
    subtitles = {"srt": _SubRip, "vtt": _WebVtt}[name](live=False, speaker_names=speaker_names)
    return subtitles.header + subtitles.blocks(cues)


class TextFormatter(Formatter):
    """Writes plain text, by default as one line that starts with `label`.

    With `paragraphs`, each paragraph starts with `label` and its speaker. `timestamps` or `speaker_names`
    give the layout of a meeting's minutes: paragraphs, in which several channels take turns as speakers do.
    `dictated` text keeps its own line breaks.
    """

    def __init__(
        self,
        *,
        label: str = "",
        line_per_segment: bool = False,
        paragraphs: bool = False,
        timestamps: bool = False,
        speaker_names: Mapping[int, str] = {},
        live: bool = True,
        dictated: bool = False,
    ) -> None:
        are_minutes = timestamps or bool(speaker_names)
        self._label = self._lead = label  # `_lead` goes before the next line's text
        self._timestamps, self._speaker_names = timestamps, speaker_names
        self._cutter = ProseCutter(PARAGRAPHS, speaker_names) if paragraphs or are_minutes else None
        self._sentences = Sentences(live) if are_minutes else None
        self._has_text = False
        self._line_per_segment, self._dictated = line_per_segment, dictated
        self._line_is_open = False
        self._open_texts: defaultdict[int, str] = defaultdict(str)  # by channel

    def write(self, event: Event) -> str:
        if event.channel is None:
            text = self._write_commit(event) if isinstance(event, Commit) and event.text else ""
        elif self._sentences:
            text = "".join(map(self._write_sentence, self._sentences.feed(event)))
        else:
            return self._write_channel(event, event.channel)
        if is_last(event) and self._label and not self._has_text:
            return self._label.rstrip() + "\n"
        if is_last(event) or (isinstance(event, Segment) and self._line_per_segment):
            return text + self._end_line()
        return text

    def fail(self, message: str, code: str = "bad_audio") -> str:
        held = "".join(map(self._write_sentence, self._sentences.drain() if self._sentences else ()))
        return held + "".join(map(self._channel_line, list(self._open_texts))) + self._end_line()

    def _write_sentence(self, sentence: Sentence) -> str:
        """In the minutes of a meeting, each channel is treated as a speaker."""
        words = tuple(replace(word, speaker=sentence.channel) for word in sentence.words)
        return self._write_commit(Commit(" " + sentence.text.strip(), words, 0.0, channel=sentence.channel))

    def _write_commit(self, commit: Commit) -> str:
        parts = self._cutter.cut(commit) if self._cutter else [(False, commit)]
        return "".join(self._write_part(opens, part) for opens, part in parts)

    def _heading(self, word: Word, channel: int | None) -> str:
        who = _speaker_label(self._speaker_names, word.speaker if channel is None else None, channel)
        return (f"[{_timestamp(word.start)}] " if self._timestamps else "") + (who and f"{who}: ")

    def _write_part(self, opens_paragraph: bool, part: Commit) -> str:
        lines = part.text.split("\n") if self._dictated else [part.text]
        text, gap = "\n".join(map(_on_one_line, lines)), ""
        if opens_paragraph:
            gap = self._end_line() + "\n" * self._has_text
            self._lead = self._label + self._heading(part.words[0], part.channel)
        if not self._line_is_open:
            text, self._lead = self._lead + (text.lstrip(" ") if self._dictated else text.lstrip()), ""
        self._line_is_open, self._has_text = not text.endswith("\n"), True
        return gap + text

    def _write_channel(self, event: Event, channel: int) -> str:
        """Channels can overlap in time, so each segment is written as one line when it closes."""
        if isinstance(event, Commit):
            self._open_texts[channel] += event.text
        return self._channel_line(channel) if isinstance(event, Segment | Done) else ""

    def _channel_line(self, channel: int) -> str:
        text = _on_one_line(self._open_texts.pop(channel, "")).strip()
        return f"{self._label}Channel {channel}: {text}\n" if text else ""

    def _end_line(self) -> str:
        was_open, self._line_is_open = self._line_is_open, False
        return "\n" if was_open else ""


def _on_one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def _timestamp(seconds: float) -> str:
    """Rounds down, so that seeking to this time misses no word."""
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes:02}:{seconds:02}"


def _speaker_label(names: Mapping[int, str], speaker: int | None, channel: int | None) -> str:
    """Returns the label of the speaker or the channel, or an empty string if neither is known."""
    kind, number = ("Channel", channel) if speaker is None else ("Speaker", speaker)
    return "" if number is None else _on_one_line(names.get(number, "")).strip() or f"{kind} {number}"


class TsvFormatter(Formatter):
    """Writes the columns of `whisper --output_format tsv`, with a row for each sentence.

    With `voices`, a fourth column names the speaker.
    """

    def __init__(self, *, live: bool, speaker_names: Mapping[int, str] = {}, voices: bool = False) -> None:
        self._sentences, self._speaker_names = Sentences(live), speaker_names
        self._columns = 4 if voices or speaker_names else 3
        self._header = self._line("start", "end", "text", "speaker")

    def write(self, event: Event) -> str:
        return self._rows(self._sentences.feed(event))

    def fail(self, message: str, code: str = "bad_audio") -> str:
        return "" if self._header else self._rows(self._sentences.drain())

    def _rows(self, sentences: list[Sentence]) -> str:
        header, self._header = self._header, ""
        return header + "".join(map(self._row, sentences))

    def _row(self, sentence: Sentence) -> str:
        speaker = sentence.words[0].speaker if sentence.words else None
        times = (str(round(1000 * seconds)) for seconds in (sentence.start, sentence.end))
        who = _speaker_label(self._speaker_names, speaker, sentence.channel)
        return self._line(*times, _cell(sentence.text), _cell(who))

    def _line(self, *cells: str) -> str:
        return "\t".join(cells[: self._columns]) + "\n"


def _cell(text: str) -> str:
    """Escapes text that a spreadsheet would run as a formula, or would read as an unclosed quotation."""
    text = _on_one_line(text).strip()
    if text.startswith('"'):
        return '"' + text.replace('"', '""') + '"'
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    # Escape three characters that some readers take for line breaks, and the surrogates that stand for a file
    # name's invalid UTF-8.
    return re.sub(r"[\x85\u2028\u2029\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text)


class _JsonLines(Formatter):
    def __init__(self, file: str | None, speaker_names: Mapping[int, str]) -> None:
        self._source = {} if file is None else {"file": file}
        self._speaker_names = speaker_names

    def write(self, event: Event) -> str:
        return _json(self._with_names(event.to_dict()) | self._source) + "\n"

    def _with_names(self, record: dict[str, Any]) -> dict[str, Any]:
        for word in record.get("words", ()):
            if name := self._speaker_names.get(word.get("speaker")):
                word["speaker_name"] = name
        return record

    def fail(self, message: str, code: str = "bad_audio") -> str:
        return _json({"type": "error", "code": code, "message": message} | self._source) + "\n"


class _Json(_JsonLines):
    """Writes each segment when it closes, so that a killed run keeps its text. The other fields come last."""

    def __init__(self, file: str | None, speaker_names: Mapping[int, str]) -> None:
        super().__init__(file, speaker_names)
        self._events: list[Event] = []
        self._unwritten: list[Segment] = []
        self._opening = _json({"version": JSON_VERSION, **self._source, "segments": []}).removesuffix("]}")

    def write(self, event: Event) -> str:
        if not isinstance(event, Commit | Segment | Translation | Done):
            return ""
        self._events.append(event)
        if isinstance(event, Segment) and event.text:
            self._unwritten.append(event)
        if is_last(event):
            return self._ending({})
        # Segments are written in order of their starts, so wait in case another channel has an earlier one.
        return self._segments(math.inf if event.channel is None else event.audio_time - CHANNEL_WAIT_SECONDS)

    def fail(self, message: str, code: str = "bad_audio") -> str:
        return self._ending({"error": {"code": code, "message": message}})

    def _segments(self, started_before: float) -> str:
        self._unwritten.sort(key=lambda part: (part.start, part.channel))
        text = ""
        while self._unwritten and self._unwritten[0].start < started_before:
            part = self._unwritten.pop(0)
            record = {
                "text": part.text.strip(),
                "start": part.start,
                "end": part.end,
                "language": part.language,
            }
            if part.channel is not None:
                record["channel"] = part.channel
            text += (self._opening or ", ") + _json(record)
            self._opening = ""
        return text

    def _ending(self, extra: dict[str, Any]) -> str:
        transcript = Transcript.from_events(self._events)
        rest = {
            "text": transcript.text,
            "language": transcript.language,
            "duration": transcript.duration,
            "words": _words(transcript),
            **({} if transcript.translation is None else {"translation": transcript.translation}),
        }
        ending = _json(self._with_names(rest) | extra).removeprefix("{")
        return self._segments(math.inf) + self._opening + "], " + ending + "\n"


def _words(transcript: Transcript) -> list[dict[str, Any]]:
    by_channel = [
        word.to_dict() | {"channel": channel}
        for channel, part in enumerate(transcript.channels)
        for word in part.words
    ]
    return sorted(by_channel, key=lambda word: word["start"]) or [word.to_dict() for word in transcript.words]


class _Rttm(Formatter):
    """Writes who spoke when, in the format that diarisation tools read."""

    def __init__(self, file: str | None, speaker_names: Mapping[int, str]) -> None:
        self._recording = _one_field(PurePath(file or "-").stem or "-")
        self._speaker_names = speaker_names
        self._cutters: defaultdict[int | None, RunCutter] = defaultdict(lambda: RunCutter(RTTM_PAUSE_SECONDS))
        self._open: dict[int | None, Word] = {}  # each channel's current turn, held as one long word

    def write(self, event: Event) -> str:
        if not isinstance(event, Commit):
            return self._close(event.channel) if isinstance(event, Done) else ""
        lines = ""
        for opens, part in self._cutters[event.channel].cut(event):
            lines += self._close(event.channel) if opens else ""
            if part.words:
                first = self._open.get(event.channel, part.words[0])
                self._open[event.channel] = replace(first, end=part.words[-1].end)
        return lines

    def fail(self, message: str, code: str = "bad_audio") -> str:
        return "".join(map(self._close, list(self._open)))

    def _close(self, channel: int | None) -> str:
        if not (run := self._open.pop(channel, None)):
            return ""
        times = f"{run.start:.3f} {run.end - run.start:.3f}"
        speaker = run.speaker or 0
        name = _one_field(self._speaker_names.get(speaker) or f"speaker_{speaker}")
        return f"SPEAKER {self._recording} 1 {times} <NA> <NA> {name} <NA> <NA>\n"


def _one_field(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]", "_", text)


class _Subtitles(Formatter):
    header = ""

    def __init__(self, live: bool, speaker_names: Mapping[int, str] = {}) -> None:
        self._speaker_names = speaker_names
        self._cutter = ChannelCues(live)
        self._cues_written = 0

    def write(self, event: Event) -> str:
        header, self.header = self.header, ""
        return header + self.blocks(self._cutter.feed(event))

    def fail(self, message: str, code: str = "bad_audio") -> str:
        return self.blocks(self._cutter.drain())

    def tick(self, audio_time: float) -> str:
        return self.blocks(self._cutter.tick(audio_time))

    def blocks(self, cues: list[Cue]) -> str:
        first_number = self._cues_written + 1
        self._cues_written += len(cues)
        return "".join(self._block(number, cue) for number, cue in enumerate(cues, first_number))

    def _block(self, number: int, cue: Cue) -> str:
        raise NotImplementedError

    def _speaker_label(self, cue: Cue) -> str:
        return _speaker_label(self._speaker_names, cue.speaker, cue.channel)


class _SubRip(_Subtitles):
    _speaker: int | None = None

    def _block(self, number: int, cue: Cue) -> str:
        text = "\n".join(cue.lines)
        if (who := self._speaker_label(cue)) and (cue.channel is not None or cue.speaker != self._speaker):
            text = f"[{who}]\n{text}"
        self._speaker = cue.speaker
        # SubRip has no escapes. An invisible character stops players from reading text as a tag or a time.
        text = re.sub(r"[<{\\]|--(?=>)", rf"\g<0>{_WORD_JOINER}", text)
        return f"{number}\n{_clock(cue.start_ms, ',')} --> {_clock(cue.end_ms, ',')}\n{text}\n\n"


class _WebVtt(_Subtitles):
    header = "WEBVTT\n\n"

    def _block(self, number: int, cue: Cue) -> str:
        text = html.escape("\n".join(cue.lines), quote=False)
        text = f"<v {html.escape(who, quote=False)}>{text}" if (who := self._speaker_label(cue)) else text
        return f"{_clock(cue.start_ms, '.')} --> {_clock(cue.end_ms, '.')}\n{text}\n\n"


def _clock(total_ms: int, decimal_mark: str) -> str:
    seconds, ms = divmod(total_ms, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{ms:03}"
