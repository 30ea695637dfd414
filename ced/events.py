"""The events of a stream. The same records go to Python callers, JSON lines and the websocket.

Times are seconds from the start of the stream. `audio_time` is how much input an event depends on.
`channel` is None unless the stream is `multichannel`. In that case every channel answers each command and has
its own `Done`, and channel 0 always goes last.
"""

from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, fields
from typing import Any, ClassVar, Literal, get_args

SegmentReason = Literal["pause", "length", "flush", "end"]

MAX_DONE_CHARACTERS = 100_000  # a server keeps this much of each text for `Done`, to bound its memory
# The JSON form leaves out these fields while they have these values.
_UNSET = {"revised_text": None, "translated_text": None, "channel": None, "speaker": None, "truncated": False}


def _without_unset(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in items if value is not _UNSET.get(name, MISSING)}


@dataclass(frozen=True)
class Word:
    """`text` has no surrounding space, and keeps any punctuation that was committed with it."""

    text: str
    start: float
    end: float
    confidence: float
    speaker: int | None = None  # from 0, if `speakers` were asked for

    def to_dict(self) -> dict[str, Any]:
        return asdict(self, dict_factory=_without_unset)


class _Record:
    type: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        """The event's JSON form."""
        record = {"type": self.type, **asdict(self, dict_factory=_without_unset)}  # type: ignore[call-overload]
        if "words" in record:
            record["words"] = list(record["words"])
        return record


@dataclass(frozen=True)
class SpeechStart(_Record):
    """Speech has begun. It lasts until the next `Segment` whose reason is not `length`."""

    type: ClassVar[str] = "speech_start"
    start: float
    audio_time: float
    channel: int | None = None


@dataclass(frozen=True)
class Partial(_Record):
    """A guess at what follows the committed text. It replaces the previous guess."""

    type: ClassVar[str] = "partial"
    text: str
    audio_time: float
    channel: int | None = None


@dataclass(frozen=True)
class Commit(_Record):
    """Text that is never taken back. Commits joined with nothing between are the transcript.

    The ending of the last word may come as a commit of its own, with no space before it.
    """

    type: ClassVar[str] = "commit"
    text: str
    words: tuple[Word, ...]
    audio_time: float
    language: str | None = None
    channel: int | None = None


@dataclass(frozen=True)
class Segment(_Record):
    """A segment has closed. `text` repeats its commits, and is empty if the sound was not speech."""

    type: ClassVar[str] = "segment"
    text: str
    start: float
    end: float
    language: str | None
    reason: SegmentReason
    audio_time: float
    channel: int | None = None


@dataclass(frozen=True)
class TurnEnd(_Record):
    """The speaker has finished. `text` repeats the turn's commits, whose last word ends at `end`."""

    type: ClassVar[str] = "turn_end"
    text: str
    end: float
    probability: float
    audio_time: float
    channel: int | None = None


@dataclass(frozen=True)
class Revision(_Record):
    """The second pass's text for the commits between `start` and `end`. Revisions join as commits do."""

    type: ClassVar[str] = "revision"
    text: str
    words: tuple[Word, ...]
    start: float
    end: float
    audio_time: float
    language: str | None = None
    channel: int | None = None


@dataclass(frozen=True)
class Translation(_Record):
    """English text that is never taken back. Translations join as commits do. Its words' times are rough."""

    type: ClassVar[str] = "translation"
    text: str
    audio_time: float
    words: tuple[Word, ...] = ()
    channel: int | None = None


@dataclass(frozen=True)
class Flushed(_Record):
    """Everything before a flush or a reset has been committed."""

    type: ClassVar[str] = "flushed"
    audio_time: float
    channel: int | None = None


@dataclass(frozen=True)
class Configured(_Record):
    """New settings are in force."""

    type: ClassVar[str] = "configured"
    chunk_ms: int
    look_ahead_ms: int
    audio_time: float
    channel: int | None = None


@dataclass(frozen=True)
class Done(_Record):
    """The last event. `text` is the transcript."""

    type: ClassVar[str] = "done"
    text: str
    audio_time: float
    revised_text: str | None = None  # the revisions joined, if they were asked for
    channel: int | None = None
    translated_text: str | None = None  # the translations joined, if they were asked for
    truncated: bool = False  # a server kept only the last `MAX_DONE_CHARACTERS` of one of these texts


Event = (
    SpeechStart | Partial | Commit | Segment | TurnEnd | Revision | Translation | Flushed | Configured | Done
)

_EVENT_TYPES = {kind.type: kind for kind in get_args(Event)}


def is_last(event: object) -> bool:
    """Whether this is a stream's very last event. Of several channels, that is channel 0's `Done`."""
    return isinstance(event, Done) and not event.channel


def answers_command(event: object) -> bool:
    """Whether this is the last answer to a flush, a reset or a configure."""
    return isinstance(event, Flushed | Configured) and not event.channel


def event_from_dict(record: Mapping[str, Any]) -> Event | None:
    """Read an event's JSON form. Unknown fields are ignored, and an unknown type gives None."""
    kind = _EVENT_TYPES.get(record.get("type"))
    if kind is None:
        return None
    if kind in (Commit, Revision, Translation):
        record = {**record, "words": tuple(_build(Word, word) for word in record.get("words", ()))}
    return _build(kind, record)


def _build(kind: Any, record: Mapping[str, Any]) -> Any:
    """Raises `KeyError` if the record lacks a field that has no default."""
    names = [field.name for field in fields(kind) if field.name in record or field.default is MISSING]
    return kind(**{name: record[name] for name in names})
