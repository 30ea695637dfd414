"""Deepgram's Flux protocol for voice agents, at the websocket /v2/listen.

Flux sends a TurnInfo message for each change in a turn. It has two thresholds on the probability that a turn
is over. At the optional eager threshold it sends EagerEndOfTurn, so that an agent can start on its answer. At
the higher `eot_threshold` it sends EndOfTurn.

A stream has only one threshold, so it is given the lower of the two. Its `TurnEnd` then makes the text final.
`FluxTurns` keeps the Flux turn open until the silence is long enough for the higher threshold too. So an
EndOfTurn has the same text that the agent began to answer.

Waits are counted in audio time. Only the Updates that repeat a text depend on the clock.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from typing import Any

from pydantic import BaseModel, Field, StrictBool, ValidationError
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket

from ced.audio.units import SAMPLE_RATE
from ced.decoding.heads import wait_share
from ced.errors import ServingError, SettingsError
from ced.events import Commit, Configured, Done, Event, Flushed, Partial, Segment, SpeechStart, TurnEnd
from ced.serving import sockets
from ced.serving.deepgram.calls import Call, admit, opens_word, put_media
from ced.serving.deepgram.options import CommonOptions, default_language
from ced.serving.deepgram.results import COMMIT_GRACE_SECONDS
from ced.serving.hints import language_from
from ced.serving.service import Service
from ced.serving.session import Progress, Session
from ced.serving.sockets import Message
from ced.settings import SETTINGS, StreamSettings
from ced.streaming.segmenter import QUIET_SAMPLES
from ced.support.validation import plain_cause
from ced.text.transcript import spelled_words

UPDATE_SECONDS = 0.25
MAX_TURN_WORDS = 500  # a turn needs a limit, because every message repeats all its words
_VOICE_TAIL_SECONDS = 0.5  # the voice goes on for about 0.3 s after a word's `end`, and seldom this long
_TICK_SECONDS = 0.001  # times are rounded to this

_ERROR_CODES = {"bad_message": "UNPARSABLE_CLIENT_MESSAGE", "internal": "INTERNAL_SERVER_ERROR"}


@dataclass(frozen=True)
class Thresholds:
    eot_threshold: float
    eot_timeout_ms: int
    eager_eot_threshold: float | None = None

    def __post_init__(self) -> None:
        if (eager := self.eager_eot_threshold) and eager > self.eot_threshold:
            raise SettingsError(f"eager_eot_threshold {eager} is over eot_threshold {self.eot_threshold}")

    def stream_settings(self) -> dict[str, Any]:
        return {
            "turn_threshold": self.eager_eot_threshold or self.eot_threshold,
            "turn_wait_ms": min(self.eot_timeout_ms, SETTINGS["turn_wait_ms"].limits[1]),
        }

    def wait_ms(self, probability: float, threshold: float) -> int:
        """How much silence a pause with this probability needs to reach a threshold.

        No pause reaches a threshold of 1, so the wait is then the whole timeout.
        """
        return round((1 if threshold == 1 else wait_share(probability, threshold)) * self.eot_timeout_ms)


@dataclass(frozen=True)
class TurnOptions:
    """The options that `FluxTurns` reads. A Configure can change them."""

    thresholds: Thresholds
    language_hints: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Pause:
    probability: float  # that the turn is over
    start: float


class FluxTurns:
    def __init__(self, options: TurnOptions, reports_languages: bool) -> None:
        self._options, self._reports_languages = options, reports_languages
        self.pending_options: deque[TurnOptions] = deque()  # each takes effect at its `Configured` event
        self._index = 0
        self._window_start = self._sent_until = 0.0
        self._may_speak_until = 0.0  # a sound may still give words, so no turn ends before this time
        self._is_flushing = False
        self._forget_turn()

    def _forget_turn(self) -> None:
        self._commits: list[Commit] = []
        self._words: list[Message] = []
        self._partial = self._sent_text = ""
        self._pause: _Pause | None = None
        self._is_open = self._is_eager = False

    @property
    def _transcript(self) -> str:
        return ("".join(commit.text for commit in self._commits) + self._partial).strip()

    def render(self, item: object) -> Iterator[Message]:
        if isinstance(item, Progress):
            yield from self._after_silence(item.decoded)
            yield from self._update(item.decoded, item.decoded >= self._sent_until + UPDATE_SECONDS)
        elif isinstance(item, Event):
            yield from self._after_silence(item.audio_time)
            yield from self._take(item, item.audio_time)

    def cut_short(self, at: float = 0.0) -> Iterator[Message]:
        """End an open turn early, as at a shutdown, so that the client still acts on its words."""
        if self._is_open:
            yield from self._end(at, "server")

    def _take(self, event: Event, at: float) -> Iterator[Message]:
        match event:
            case SpeechStart():
                self._may_speak_until = at + COMMIT_GRACE_SECONDS
            case Partial():
                self._partial, self._may_speak_until = event.text, at + COMMIT_GRACE_SECONDS
                yield from self._update(at)
            case Commit() if event.words or self._commits:  # punctuation alone opens no turn
                yield from self._commit(event)
            case Segment() if event.reason in ("flush", "end"):
                self._is_flushing = True
            case Segment() if event.reason == "pause" or not event.text:
                self._may_speak_until = at
                if self._is_open:  # partial text that was never committed gets no `TurnEnd`
                    self._pause = self._pause or _Pause(1.0, at)
            case TurnEnd() if self._is_open and not self._is_flushing:
                self._pause, self._may_speak_until = _Pause(event.probability, self._pause_start(event)), at
                yield from self._after_silence(at + _TICK_SECONDS)
            case Flushed():
                self._is_flushing = False
                yield from self._end(at, "manual") if self._is_open else [_NO_TURN]
            case Configured():
                self._options = self.pending_options.popleft()
                self._may_speak_until = max(self._may_speak_until, at)
                yield from self._after_silence(at + _TICK_SECONDS)
            case Done():  # Flux leaves the last turn open
                yield from self._update(at, self._is_open)

    def _pause_start(self, end: TurnEnd) -> float:
        """When the voice stopped: the time of the `TurnEnd`, minus the silence that the stream waited for.

        The stream waits longer than that after a digit, so the last word's end gives a second bound.
        """
        own = self._options.thresholds.stream_settings()
        waited = wait_share(end.probability, own["turn_threshold"]) * own["turn_wait_ms"] / 1000
        return min(end.audio_time - max(waited, QUIET_SAMPLES / SAMPLE_RATE), end.end + _VOICE_TAIL_SECONDS)

    def _commit(self, commit: Commit) -> Iterator[Message]:
        if commit.words:
            self._partial, self._pause = "", None
            if len(self._words) >= MAX_TURN_WORDS and opens_word(commit.text):
                yield from self.cut_short(commit.audio_time)
        self._commits.append(commit)
        self._partial = ""
        self._words = [
            {"word": word.text, "confidence": word.confidence, "start": word.start, "end": word.end}
            for word in spelled_words(self._commits)
        ]
        # An Update waits for the `Partial` that follows, or else the text would shrink and then grow again.
        if self._is_eager or not self._is_open:
            yield from self._update(commit.audio_time)

    def _update(self, at: float, is_due: bool = False) -> Iterator[Message]:
        has_changed = self._transcript != self._sent_text
        if has_changed and not self._is_open:
            self._is_open = True
            yield self._info("StartOfTurn", at)
        elif has_changed and self._is_eager:
            self._is_eager = False
            yield self._info("TurnResumed", at)
        elif has_changed or is_due:
            yield self._info("Update", at)

    def _after_silence(self, now: float) -> Iterator[Message]:
        """Send the EagerEndOfTurn and the EndOfTurn, if the pause had become long enough before `now`."""
        thresholds, pause = self._options.thresholds, self._pause
        if pause is None or self._partial:
            return
        if (eager := thresholds.eager_eot_threshold) and self._due_at(pause, eager) < now:
            yield from self._eager_end(self._due_at(pause, eager), self._confidence(pause, eager))
        if (due := self._due_at(pause, end := thresholds.eot_threshold)) < now:
            trigger = "timeout" if self._times_out(pause, end) else "model"
            yield from self._end(due, trigger, self._confidence(pause, end))

    def _due_at(self, pause: _Pause, threshold: float) -> float:
        wait_ms = self._options.thresholds.wait_ms(pause.probability, threshold)
        return max(pause.start + wait_ms / 1000, self._may_speak_until)

    def _times_out(self, pause: _Pause, threshold: float) -> bool:
        thresholds = self._options.thresholds
        return thresholds.wait_ms(pause.probability, threshold) == thresholds.eot_timeout_ms

    def _confidence(self, pause: _Pause, threshold: float) -> float:
        """The probability to report. Unless the timeout ended the turn, it is at least the threshold."""
        return pause.probability if self._times_out(pause, threshold) else max(pause.probability, threshold)

    def _eager_end(self, at: float, confidence: float) -> Iterator[Message]:
        if self._transcript and not self._is_eager:
            self._is_eager = True
            yield self._info("EagerEndOfTurn", at, confidence)

    def _end(self, at: float, trigger: str, confidence: float | None = None) -> Iterator[Message]:
        yield self._info("EndOfTurn", at, confidence) | {"trigger": trigger}
        self._index, self._window_start = self._index + 1, self._sent_until
        self._forget_turn()

    def _info(self, event: str, at: float, confidence: float | None = None) -> Message:
        self._sent_text, self._sent_until = self._transcript, max(round(at, 3), self._sent_until)
        if confidence is None:
            confidence = self._pause.probability if self._pause and not self._partial else 0.0
        # LiveKit drops a transcript that has no words, so add the partial's, which lack times and confidence.
        partial_words = [{"word": word, "confidence": 0.0} for word in self._partial_words()]
        info = {
            "type": "TurnInfo",
            "event": event,
            "turn_index": self._index,
            "audio_window_start": self._window_start,
            "audio_window_end": self._sent_until,
            "transcript": self._sent_text,
            "words": self._words + partial_words,
            "end_of_turn_confidence": confidence,
        }
        if hints := self._options.language_hints:
            info["languages_hinted"] = list(hints)
        if hints or self._reports_languages:
            counts = Counter(each.language for each in self._commits for _ in each.words if each.language)
            info["languages"] = [language for language, _ in counts.most_common()]
        return info

    def _partial_words(self) -> list[str]:
        return [word for word in self._partial.split() if any(map(str.isalnum, word))]


def _warning(code: str, description: str) -> Message:
    return {"type": "Warning", "code": code, "description": description}


_NO_TURN = _warning("FORCE_END_TURN_NO_ACTIVE_TURN", "there was no turn for ForceEndTurn to end")


class _ThresholdChanges(BaseModel, extra="forbid"):
    eot_threshold: float | None = Field(None, ge=0.5, le=1)
    eager_eot_threshold: float | None = Field(None, ge=0.3, le=0.9)
    eot_timeout_ms: int | None = Field(None, ge=500, le=60_000)

    def applied_to(self, old: Thresholds) -> Thresholds:
        """An eager threshold of null turns eager ends off."""
        is_eager_given = "eager_eot_threshold" in self.model_fields_set
        return Thresholds(
            self.eot_threshold or old.eot_threshold,
            self.eot_timeout_ms or old.eot_timeout_ms,
            self.eager_eot_threshold if is_eager_given else old.eager_eot_threshold,
        )


class FluxOptions(_ThresholdChanges, CommonOptions, extra="allow"):
    model: str = ""

    @property
    def is_multilingual(self) -> bool:
        return self.model.endswith("-multi")

    def thresholds(self, server: StreamSettings) -> Thresholds:
        default = max(server.turn_threshold, self.eager_eot_threshold or 0)
        return self.applied_to(Thresholds(default, server.turn_wait_ms))

    def language(self, hints: list[str], server: StreamSettings) -> str | list[str]:
        return language_from(None, hints) or ("auto" if self.is_multilingual else default_language(server))

    def stream_settings(self, server: StreamSettings) -> dict[str, Any]:
        own = {"turns": True, "language": self.language(self.language_hint, server)}
        return super().stream_settings(server) | self.thresholds(server).stream_settings() | own


class _Configure(BaseModel, extra="forbid"):
    type: str
    thresholds: _ThresholdChanges | None = None
    keyterms: list[str] | str | None = None
    language_hints: list[str] | None = None
    numerals: StrictBool | None = None
    profanity_filter: StrictBool | None = None


def routes(service: Service) -> list[BaseRoute]:
    return [WebSocketRoute("/v2/listen", partial(_listen, service))]


async def _listen(service: Service, websocket: WebSocket) -> None:
    call = Call(service.model)
    if not (admitted := await admit(service, websocket, call, "deepgram_flux", FluxOptions)):
        return
    session, options = admitted
    with session:
        conversation = _Conversation(service, session, options, call)
        await sockets.accept(websocket)
        warnings = [_warning("UNKNOWN_PARAMETER", reason) for _, reason in options.ignored()]
        await sockets.send(websocket, conversation.numbered([{"type": "Connected"}, *warnings]))
        await sockets.run_session(websocket, session, conversation.handle, conversation.render)


class _Conversation:
    def __init__(self, service: Service, session: Session, options: FluxOptions, call: Call) -> None:
        self._service, self._session, self._options, self._call = service, session, options, call
        self._turn_options = TurnOptions(
            options.thresholds(service.default_settings), tuple(options.language_hint)
        )
        self._turns = FluxTurns(self._turn_options, options.is_multilingual)
        self._sequence = count()

    async def handle(self, message: bytes | str) -> None:
        if isinstance(message, bytes):
            await put_media(self._session, self._options, message)
            return
        command = sockets.parse_json(message)
        match command.get("type"):
            case "ForceEndTurn":
                await self._session.put_flush()
            case "Configure":
                self._session.post(await self._reply_to_configure(command))
            case "CloseStream":
                self._session.put_end()
            case "KeepAlive":
                self._session.keep_alive()
            case other:
                raise sockets.unknown_type(other, "ForceEndTurn, Configure, KeepAlive or CloseStream")

    def render(self, item: Any) -> Iterator[Message]:
        return self.numbered(self._messages(item))

    def numbered(self, messages: Iterable[Message]) -> Iterator[Message]:
        for message in messages:
            yield message | {"request_id": self._call.request_id, "sequence_id": next(self._sequence)}

    def _messages(self, item: Any) -> Iterator[Message]:
        match item:
            case ServingError():
                message = _warning(_ERROR_CODES.get(item.code, item.code.upper()), item.message)
                if item.fatal:  # clients hang up at any Error, so other errors are sent as warnings
                    yield from self._turns.cut_short()
                    message["type"] = "Error"
                yield message
            case Done() if self._session.interrupted:
                yield from self._turns.cut_short(item.audio_time)
            case dict():  # the reply to a Configure
                yield item
            case _:
                yield from self._turns.render(item)

    async def _reply_to_configure(self, command: dict[str, Any]) -> Message:
        """Every Configure gets a reply, since Pipecat waits for it. One that fails changes nothing."""
        try:
            settings = await self._configure(_Configure.model_validate(command))
        except ValidationError as error:
            first = error.errors()[0]
            is_nested = first["loc"][0] == "thresholds"
            is_unknown = first["type"] == "extra_forbidden"
            name = f"{first['loc'][-1 if is_nested else 0]:.40}"
            cause = "cannot be changed" if is_unknown else f"is wrong: {plain_cause(error)}"
            return _failure(f"{name} {cause}")
        except (SettingsError, ServingError) as error:
            return _failure(str(error))
        hints = self._turn_options.language_hints
        return {
            "type": "ConfigureSuccess",
            "thresholds": {
                name: value for name, value in asdict(self._turn_options.thresholds).items() if value
            },
            "keyterms": list(settings.keyterms),
            "numerals": settings.numerals,
            "profanity_filter": settings.profanity_filter,
        } | ({"language_hints": list(hints)} if hints else {})

    async def _configure(self, asked: _Configure) -> StreamSettings:
        thresholds, hints, language = self._turn_options.thresholds, self._turn_options.language_hints, None
        if asked.thresholds:
            thresholds = asked.thresholds.applied_to(thresholds)
        if asked.language_hints is not None:
            hints = tuple(asked.language_hints)
            wanted = self._options.language(asked.language_hints, self._service.default_settings)
            language = self._service.resolve(language=wanted).language_tag or "auto"
        turn_options = TurnOptions(thresholds, hints)
        self._turns.pending_options.append(turn_options)
        try:
            settings = await self._session.put_configure(
                keyterms=[asked.keyterms] if isinstance(asked.keyterms, str) else asked.keyterms,
                language=language,
                numerals=asked.numerals,
                profanity_filter=asked.profanity_filter,
                **thresholds.stream_settings(),
            )
        except ServingError:
            self._turns.pending_options.pop()
            raise
        self._turn_options = turn_options
        return settings


def _failure(description: str) -> Message:
    return {"type": "ConfigureFailure", "code": "INVALID_CONFIGURATION", "description": description}
