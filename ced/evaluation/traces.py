"""Traces. A trace is the events that one system gave for one clip, with what they cost to compute.

Traces come from the runner, from its cache, or from a file of events that another recogniser saved.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from ced.data.clips import Clip, CorpusError
from ced.data.textfiles import Record, errors_at, parse_json_lines, read_text
from ced.support.storage import write_atomically

SCORED_TYPES = ("partial", "commit", "segment", "done")
COST_FIELDS = ("compute_seconds", "cpu_seconds", "peak_memory_mb")
_TIME_FIELDS = ("audio_time", "wall_time", "start", "end")

CACHE_VERSION = 1


@dataclass(frozen=True)
class Trace:
    """`events` are in their JSON form, end with `done`, and may each have a `wall_time`."""

    events: list[dict[str, Any]]
    duration: float  # of the clip, without padding
    compute_seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    language_detected: bool = False  # whether the system had to detect the language
    cached: bool = False
    shift_ms: int = 0  # silence that was played before the clip. The events' times do not include it

    def without_shift(self, shift_ms: int) -> "Trace":
        """Subtracts the leading silence from every time, so that the times match the reference's."""

        def earlier(record: dict[str, Any]) -> dict[str, Any]:
            times = (name for name in _TIME_FIELDS if record.get(name) is not None)
            moved = record | {name: max(round(record[name] - shift_ms / 1000, 4), 0.0) for name in times}
            return moved | ({"words": list(map(earlier, record["words"]))} if "words" in record else {})

        return replace(self, events=list(map(earlier, self.events)), shift_ms=shift_ms) if shift_ms else self

    def second_pass(self) -> "Trace":
        """Replaces the commits by the revisions, so that a word's latency runs until its revision."""
        *events, done = self.events
        revisions = [event for event in events if event["type"] == "revision"]
        commits = [event | {"type": kind} for event in revisions for kind in ("commit", "segment")]
        return replace(self, events=[*commits, done | {"text": done["revised_text"]}])


@dataclass(frozen=True)
class Failure:
    reason: str


Outcome = Trace | Failure
_Amount = Annotated[float | None, Field(ge=0, allow_inf_nan=False, description="a number of zero or more")]


class Header(Record):
    """The `system` line of saved events."""

    version: Literal[1] = Field(1, description="1, the only one that ced reads")
    name: str | None = Field(None, description="text")
    model: str | None = Field(None, description="text")
    offline: StrictBool | None = Field(None, description="true or false")
    chunk_ms: int | None = Field(None, description="a whole number")


class _Event(Record, strict=True):
    text: str = Field("", description="text")
    audio_time: float = Field(ge=0, allow_inf_nan=False, description="a number of zero or more")
    wall_time: _Amount = None
    compute_seconds: _Amount = None
    cpu_seconds: _Amount = None
    peak_memory_mb: _Amount = None


@dataclass(frozen=True)
class SavedRun:
    """A file of events from `--events`. `outcomes` is keyed by the audio file that the events name."""

    path: Path
    header: Header
    outcomes: dict[str, Outcome]
    unscored: dict[str, int]  # each unknown type of event that carries text, with its first line

    @classmethod
    def read(cls, path: Path) -> "SavedRun":
        header = Header.check({})
        unfinished: dict[str, list[dict[str, Any]]] = {}
        outcomes: dict[str, Outcome] = {}
        unscored: dict[str, int] = {}
        for line, record in parse_json_lines(path, read_text(path)):
            kind = record["type"] = str(record.get("type")).strip().lower()
            file = record.get("file")
            with errors_at(path, line):
                if kind == "system":
                    header = Header.check(record)
                elif kind in (*SCORED_TYPES, "error"):
                    if not isinstance(file, str):
                        raise ValueError("the event names no file")
                    if file in outcomes:
                        raise ValueError(f"{file} has already ended")
                    if outcome := _add(unfinished.setdefault(file, []), record):
                        outcomes[file] = outcome
                elif record.get("text"):
                    unscored.setdefault(kind, line)
        if not unfinished:
            raise CorpusError(f"{path}: no events in it")
        cut_off: dict[str, Outcome] = dict.fromkeys(unfinished, Failure("its events stop before done"))
        return cls(path, header, cut_off | outcomes, unscored)

    def outcomes_for(self, clips: Sequence[Clip]) -> list[Outcome]:
        """Finds each clip's events by its name in the corpus, by its path, or by a unique file name."""
        by_path: dict[Path, str] = {}
        by_name: dict[str, list[str]] = {}
        for file in self.outcomes:
            if "\0" not in file:
                by_path |= {(self.path.parent / file).resolve(): file, Path(file).resolve(): file}
            by_name.setdefault(PurePosixPath(file.replace("\\", "/")).name, []).append(file)
        clips_by_name = Counter(clip.audio.name for clip in clips)

        def find(clip: Clip) -> str | None:
            if clip.id in self.outcomes:
                return clip.id
            if clip.offset:  # the path would name the whole file, and the clip is only a part of it
                return None
            namesakes = by_name.get(clip.audio.name, [])
            is_unique = len(namesakes) == clips_by_name[clip.audio.name] == 1
            return by_path.get(clip.audio.resolve(), namesakes[0] if is_unique else None)

        files = list(map(find, clips))
        if not any(files):
            first = next(iter(self.outcomes))
            raise CorpusError(f"{self.path}: its files, such as {first}, are not among the chosen clips")
        return [self.outcomes[file] if file else Failure("no saved events for it") for file in files]


def _add(events: list[dict[str, Any]], record: dict[str, Any]) -> Outcome | None:
    """Checks one event and appends it. Returns the file's outcome if this is its last event."""
    if record["type"] == "error":
        return Failure(str(record.get("message", "the system reported an error")))
    if record["type"] in ("partial", "commit") and "text" not in record:
        raise ValueError(f"a {record['type']} needs its text")
    _Event.check(record)
    if events and record["audio_time"] < events[-1]["audio_time"]:
        raise ValueError(f"audio_time goes back from {events[-1]['audio_time']} to {record['audio_time']}")
    if record["type"] != "done":
        events.append(record)
        return None
    if record.get("text") and not any(event["type"] == "commit" for event in events):
        events.append({**record, "type": "commit"})  # an offline system may give text only in `done`
    costs: dict[str, Any] = {field: record.get(field) for field in COST_FIELDS}
    return Trace([*events, record], record["audio_time"], **costs)


@dataclass(frozen=True)
class TraceCache:
    """One file for each clip and system, named by a hash of the weights, settings, audio and version."""

    folder: Path
    refresh: bool = False  # write, but never read

    def get(self, identity: Mapping[str, Any]) -> Trace | None:
        if self.refresh:
            return None
        try:
            return replace(Trace(**json.loads(self._path(identity).read_bytes())["trace"]), cached=True)
        except (OSError, ValueError, KeyError, TypeError):
            return None  # the file is absent or damaged, so the clip runs again

    def put(self, identity: Mapping[str, Any], trace: Trace) -> None:
        record = {"version": CACHE_VERSION, "identity": identity, "trace": asdict(trace)}
        write_atomically({self._path(identity): json.dumps(record).encode()})

    def _path(self, identity: Mapping[str, Any]) -> Path:
        key = hashlib.sha256(json.dumps([CACHE_VERSION, identity], sort_keys=True).encode()).hexdigest()
        return self.folder / key[:2] / f"{key[2:32]}.json"
