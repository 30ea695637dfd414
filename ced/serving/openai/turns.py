"""Turns a stream's events into the Realtime protocol's messages. Each turn is one conversation item.

A turn gives `speech_started`, a `delta` for each commit, `speech_stopped`, and `completed` with all its text.
A pause ends the turn, unless detection is off. The client's `commit` or `clear` ends it too, by a flush.
"""

import secrets
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ced.events import MAX_DONE_CHARACTERS, Commit, Done, Flushed, Segment, SpeechStart, TurnEnd
from ced.serving.sockets import Message

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


def message(kind: str, **fields: Any) -> Message:
    return {"type": kind, "event_id": new_id("event"), **fields}


@dataclass
class _Turn:
    start: float
    id: str = field(default_factory=lambda: new_id("item"))
    text: str = ""
    sent_characters: int = 0
    languages: list[str] = field(default_factory=list)
    speaking: bool = False  # speech_started has been sent, and speech_stopped has not


class Turns:
    def __init__(self, detects_turns: bool = True) -> None:
        self.detects_turns = detects_turns
        # The client's event behind each flush that the stream has not yet answered, oldest first.
        self.flushes: deque[Literal["commit", "clear"]] = deque()
        self._turn = _Turn(0.0)
        self._previous_id: str | None = None
        self._earlier_seconds = 0.0  # the audio of this connection's earlier streams
        self._now = 0.0
        self._stream_has_text = False

    def render(self, item: object) -> Iterator[Message]:
        if isinstance(item, SpeechStart | Commit | Segment | TurnEnd | Flushed | Done):
            self._now = self._earlier_seconds + item.audio_time
        match item:
            case SpeechStart():
                yield from self._start_speech(item.start)
            case Commit() if item.words or self._turn.text:  # punctuation alone opens no turn
                if item.words:  # there is no SpeechStart after a segment that was cut for length
                    yield from self._start_speech(item.words[0].start)
                text = self._turn.text + (item.text if self._stream_has_text else " " + item.text)
                self._turn.text, self._stream_has_text = text.lstrip(), True
                if not (self.flushes and self.flushes[0] == "clear"):
                    yield from self._delta()
            case Segment():
                yield from self._segment(item)
            case TurnEnd(probability=0) if self._turn.speaking:  # the turn timed out during a noise
                yield from self._complete()
            case Flushed():
                if self.flushes.popleft() == "commit":
                    yield from self._complete()
                else:
                    yield from self._stop_speech()
                    self._turn = _Turn(self._now)
                    yield message("input_audio_buffer.cleared")
            case Done():
                self._earlier_seconds, self._stream_has_text = self._now, False

    def last_words(self) -> Iterator[Message]:
        """Complete the open turn, because the session is ending and the client can no longer commit it."""
        if self._turn.text and "clear" not in self.flushes:
            yield from self._complete()
        yield from self._stop_speech()

    def _start_speech(self, stream_seconds: float) -> Iterator[Message]:
        turn = self._turn
        if self.detects_turns and not turn.speaking:
            turn.start, turn.speaking = self._earlier_seconds + stream_seconds, True
            start_ms = round(turn.start * 1000)
            yield message("input_audio_buffer.speech_started", item_id=turn.id, audio_start_ms=start_ms)

    def _stop_speech(self) -> Iterator[Message]:
        """This is sent however a turn ends, because a voice agent waits for it."""
        turn = self._turn
        if turn.speaking:
            turn.speaking, end_ms = False, round(self._now * 1000)
            yield message("input_audio_buffer.speech_stopped", item_id=turn.id, audio_end_ms=end_ms)

    def _segment(self, segment: Segment) -> Iterator[Message]:
        turn = self._turn
        if segment.text and segment.language and segment.language not in turn.languages:
            turn.languages.append(segment.language)
        endless_noise = segment.reason == "length" and not segment.text
        is_over = turn.speaking and (segment.reason in ("pause", "end") or endless_noise)
        if is_over or len(turn.text) > MAX_DONE_CHARACTERS:
            yield from self._complete()

    def _delta(self) -> Iterator[Message]:
        turn = self._turn
        if delta := turn.text[turn.sent_characters :]:
            turn.sent_characters = len(turn.text)
            yield message(f"{_TRANSCRIPTION}.delta", item_id=turn.id, content_index=0, delta=delta)

    def _complete(self) -> Iterator[Message]:
        yield from self._delta()
        yield from self._stop_speech()
        turn, previous_id = self._turn, self._previous_id
        self._turn, self._previous_id = _Turn(self._now), turn.id
        item = {
            "id": turn.id,
            "object": "realtime.item",
            "type": "message",
            "status": "completed",
            "role": "user",
            "content": [{"type": "input_audio", "transcript": None}],
        }
        yield message("input_audio_buffer.committed", item_id=turn.id, previous_item_id=previous_id)
        yield message("conversation.item.added", item=item, previous_item_id=previous_id)
        yield message("conversation.item.done", item=item, previous_item_id=previous_id)
        yield message(
            f"{_TRANSCRIPTION}.completed",
            item_id=turn.id,
            content_index=0,
            transcript=turn.text,
            languages=[{"code": code} for code in turn.languages],
            usage={"type": "duration", "seconds": round(self._now - turn.start, 3)},
        )
