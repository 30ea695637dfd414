"""One client's stream, in any protocol. Bytes and commands go in, and events and notices come out.

    Session.put_audio -> InputBuffer -> stream -> (scheduler's threads) -> outbox -> Session.events

The input buffer holds the client's bytes, and decodes them into the stream as the stream has room. After each
step of the model, the scheduler delivers the new events to the session's outbox. This module does no I/O.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from ced.audio.wire import WireDecoder
from ced.errors import AudioError, ServingError, SettingsError, VoicesError
from ced.events import Done, Event, answers_command
from ced.serving.limits import CommandLimiter, Limits
from ced.serving.metrics import Metrics
from ced.settings import PAIR_SETTINGS, StreamSettings
from ced.streaming.recording import RecordingState
from ced.streaming.scheduler import Scheduled, Scheduler, StreamRequest, Update
from ced.streaming.state import StreamState

STREAM_AHEAD_SECONDS = 5.0  # a stream holds this much unprocessed audio, and the rest waits as bytes
PIECE_BYTES = 16_384  # the most that is decoded into samples at once
_ROUNDING_SECONDS = 0.001  # audio this close to enough for a step counts as enough
MAX_UNANSWERED_COMMANDS = 64  # beyond this many flushes and configures, the client waits

TICK_SECONDS = 0.1  # how often a session checks its lag, its progress and its idle timer
BEHIND_SECONDS = 2.0  # `Lag` notices start above this lag, and stop below the next one
CAUGHT_UP_SECONDS = 1.0
LAG_EVERY_SECONDS = 1.0
MAX_FINISHED_HOURS = 12  # unlike a live stream, a finished recording may hold all its text

log = logging.getLogger("ced.serving")


# Notices are what the server says about a stream. Unlike events, they depend on timing.


@dataclass(frozen=True)
class Lag:
    """This much audio has arrived and still waits to be recognised."""

    seconds: float


@dataclass(frozen=True)
class Progress:
    """The seconds of audio that have arrived, that the encoder has committed, and that need no more work."""

    received: float
    committed: float
    decoded: float


@dataclass(frozen=True)
class Closing:
    """The server takes no more audio. The last words and `Done` follow."""

    reason: str


@dataclass
class SavedVoices:
    """What a later stream needs to keep this one's speaker numbers."""

    state: str


@dataclass(frozen=True)
class FinalSpeakers:
    """The final speakers of a finished recording. They replace the early guesses in its commits."""

    turns: list[dict[str, float]]


class InputBuffer:
    """A client's audio and commands on their way into its stream, in order and under back-pressure.

    Audio waits here as the bytes that were sent, which usually take less memory than decoded samples. So a
    client can be minutes ahead of the model before the server stops reading it and answering its pings.
    """

    def __init__(
        self, scheduler: Scheduler, request: StreamRequest, decoder: WireDecoder, max_bytes: int
    ) -> None:
        self._scheduler = scheduler
        self._request = request
        self._decoder = decoder
        self._max_bytes = max_bytes
        self._items: deque[bytearray | Callable[[], None]] = deque()  # runs of audio, and commands
        self._unanswered = 0
        self._changed = asyncio.Event()
        self._is_cut = False
        self.buffered_bytes = 0
        self.ended = False

    @property
    def has_items(self) -> bool:
        return bool(self._items)

    async def put_audio(self, data: bytes) -> None:
        await self._wait_until(lambda: self.ended or self.buffered_bytes < self._max_bytes)
        if self.ended or not data:
            return
        if self._items and isinstance(last := self._items[-1], bytearray):
            last += data
        else:
            self._items.append(bytearray(data))
        self._add_buffered(len(data))
        if self._is_worth_feeding():
            self._changed.set()

    async def put_command(self, command: Callable[[], None]) -> None:
        await self._wait_until(lambda: self.ended or self._unanswered < MAX_UNANSWERED_COMMANDS)
        if not self.ended:
            self._unanswered += 1
            self._items.append(command)
            self._changed.set()

    def end(self) -> None:
        """Take no more input. The stream ends after what is already here."""
        self.ended = True
        self._changed.set()

    def cut(self) -> None:
        """Drop what is buffered here. The stream ends after the audio that it has already been given."""
        self._is_cut = True
        self._items.clear()
        self._add_buffered(-self.buffered_bytes)
        self._decoder.close()
        self.end()

    def after_step(self, answered_commands: int) -> None:
        """The scheduler has done a step, so the stream may have room for more audio or commands."""
        self._unanswered -= answered_commands
        self._changed.set()

    async def run(self) -> None:
        """Feed the stream to its end. Bad audio raises AudioError, and the stream is ended all the same."""
        try:
            while self._items or not self.ended:
                await self._wait_until(lambda: self.ended or self._is_worth_feeding())
                await self._feed_next()
            self._decoder.end()
            await self._feed_samples()
        except AudioError:
            self.cut()
            self._put_end()
            raise
        self._put_end()

    def _is_worth_feeding(self) -> bool:
        """Let small messages of audio gather until the stream has enough for a step, which saves CPU time.

        Commands never wait. Nor do bytes that may turn out to be invalid, so that the error comes at once.
        """
        is_only_audio = len(self._items) == 1 and isinstance(self._items[0], bytearray)
        if not is_only_audio or self._decoder.can_fail:
            return self.has_items
        is_enough = self._request.upstream_seconds >= self._request.stream.missing_seconds - _ROUNDING_SECONDS
        return is_enough or self.buffered_bytes >= min(PIECE_BYTES, self._max_bytes)

    async def _feed_next(self) -> None:
        if not self._items:
            return
        item = self._items[0]
        if not isinstance(item, bytearray):
            self._items.popleft()
            item()
            self._scheduler.wake()
            return
        piece = bytes(item[:PIECE_BYTES])
        del item[:PIECE_BYTES]
        if not item:
            self._items.popleft()
        self._add_buffered(-len(piece))
        self._changed.set()
        self._decoder.push(piece)
        await self._feed_samples()

    async def _feed_samples(self) -> None:
        """Move all that the audio decoder has into the stream. A decoder that `blocks` runs on a thread."""
        decoder, stream = self._decoder, self._request.stream
        while not self._is_cut:
            samples = await asyncio.to_thread(decoder.pull) if decoder.blocks else decoder.pull()
            if samples is None:
                return
            stream.put_audio(samples)
            if stream.can_encode:
                self._scheduler.wake()
            await self._wait_until(lambda: self._is_cut or self._stream_has_room())

    def _stream_has_room(self) -> bool:
        stream = self._request.stream
        return stream.received_seconds - stream.decoded_seconds < STREAM_AHEAD_SECONDS

    def _put_end(self) -> None:
        self._request.stream.put_end()
        self._scheduler.wake()

    def _add_buffered(self, change_bytes: int) -> None:
        self.buffered_bytes += change_bytes
        self._request.upstream_seconds = self.buffered_bytes / self._decoder.bytes_per_second

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()


class Session:
    """`Service.open` makes a session. Use it only on the event loop, in a `with` block that closes it."""

    def __init__(
        self,
        stream: Scheduled,
        decoder: WireDecoder,
        *,
        background: bool,
        is_upload: bool,
        scheduler: Scheduler,
        limits: Limits,
        metrics: Metrics,
        limiter: CommandLimiter,
        build_terms: Callable[[tuple[str, ...]], Awaitable[None]],
        restore_voices: Callable[[Scheduled, object], None],
        on_release: Callable[["Session"], None],
    ) -> None:
        """A finished recording runs in the `background`. It `is_upload` if it came in an HTTP request."""
        loop = asyncio.get_running_loop()

        def deliver(update: Update) -> None:
            loop.call_soon_threadsafe(self._take_update, update)

        self.settings = stream.settings  # includes changes that are still queued behind audio
        self.limits = limits
        self.background, self._is_upload = background, is_upload
        self.sends_voices = False
        self.interrupted = False  # a shutdown ended the stream before the client did
        self.released = asyncio.Event()  # the session has freed its slot, and will make no more events
        self.request = StreamRequest(stream, deliver, background)
        self._scheduler, self._metrics, self._on_release = scheduler, metrics, on_release
        self._limiter, self._build_terms, self._restore_voices = limiter, build_terms, restore_voices

        self._input = InputBuffer(scheduler, self.request, decoder, limits.max_buffered_bytes)
        self._has_audio = False
        self._opening_terms = stream.settings.keyterms  # they are paid for and built with the first audio
        self._flushed_seconds = 0.0
        self._is_kept_waiting = False
        self._active_at = time.monotonic()  # when the idle timer last restarted

        self._outbox: deque[Any] = deque()
        self._outbox_changed = asyncio.Event()
        self._unread_voices: SavedVoices | None = None
        self._error: ServingError | None = None
        self._logged_codes: set[str] = set()
        self._update = Update([], 0.0, 0.0)
        self._counted_seconds = 0.0  # the audio that has been added to the metrics
        self._progress = Progress(0.0, 0.0, 0.0)
        self._lag_posted_at: float | None = None

        self._tasks = [loop.create_task(self._feed()), loop.create_task(self._watch())]
        scheduler.add(self.request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def received_seconds(self) -> float:
        return self.request.received_seconds

    @property
    def lag_seconds(self) -> float:
        return self.request.backlog_seconds

    @property
    def buffered_bytes(self) -> int:
        return self._input.buffered_bytes

    @property
    def _decoded_seconds(self) -> float:
        """The audio that needs no more work, and whose events have all reached the outbox."""
        return min(self._update.settled_seconds, self.request.received_seconds)

    async def put_audio(self, data: bytes) -> None:
        """This waits while the buffer is full. Audio that comes after the end is ignored."""
        self.keep_alive()
        self._has_audio |= bool(data)
        if terms := self._opening_terms:
            self._opening_terms = ()
            await self.pay_for_change(terms)
            await self._keep_waiting(self._build_terms(terms))
        await self._input.put_audio(data)

    async def put_flush(self, resets: bool = False) -> None:
        if not isinstance(stream := self.request.stream, StreamState):
            raise ServingError("bad_message", "a finished recording takes no flush or reset")
        before_seconds, self._flushed_seconds = self._flushed_seconds, self.received_seconds
        await self._keep_waiting(self._limiter.pay_for_flush(self._flushed_seconds - before_seconds))
        await self._input.put_command(partial(stream.put_flush, resets))

    async def put_configure(self, /, voices: object = None, **changes: Any) -> StreamSettings:
        """Queue a change of settings, and load an earlier stream's `voices`. An error changes nothing."""
        stream = self.request.stream
        await self.pay_for_change(changes.get("keyterms"), [changes.get(name) for name in PAIR_SETTINGS])
        try:
            if self._has_audio and voices is not None:
                raise VoicesError("voices must come before any audio")
            if self._has_audio and isinstance(stream, RecordingState):
                raise SettingsError("a finished recording takes a configure only before its audio")
            settings = stream.changed_settings(self.settings, **changes)
            self._restore_voices(stream, voices)
        except VoicesError as error:
            raise ServingError("bad_voices", str(error)) from None
        except SettingsError as error:
            raise ServingError("bad_settings", str(error)) from None
        self.settings = settings
        self.sends_voices |= voices is not None
        if changes.get("keyterms"):
            await self._keep_waiting(self._build_terms(settings.keyterms))
        await self._input.put_command(partial(stream.put_configure, **changes))
        return settings

    async def pay_for_change(self, terms: object = None, pair_lists: Iterable[object] = ()) -> None:
        """Wait until the connection's rate limit allows a change of settings with these lists."""
        await self._keep_waiting(self._limiter.pay_for_change(terms, pair_lists))

    async def _keep_waiting(self, wait: Awaitable[None]) -> None:
        """The client's socket is not read during this wait, so the wait must not count as idle time."""
        self._is_kept_waiting = True
        try:
            await wait
        finally:
            self._is_kept_waiting = False
            self.keep_alive()

    def put_end(self) -> None:
        self._input.end()

    def keep_alive(self) -> None:
        self._active_at = time.monotonic()

    def post(self, item: Any) -> None:
        """Add an event, a notice, an error that is not fatal or a protocol's own reply to the outbox."""
        if self.released.is_set():
            return
        # With speakers, all of a finished recording's events come at once. Its length already limits them.
        is_bounded = self.background and isinstance(item, Event | FinalSpeakers | Closing)
        if not is_bounded and len(self._outbox) >= self.limits.max_unread_events:
            message = f"the client left {self.limits.max_unread_events} messages unread"
            self._abort(ServingError("slow_reader", message))
            return
        if isinstance(item, ServingError):
            # A client may repeat a mistake with every message, which must not fill the log.
            self._metrics.report(item, logged=item.code not in self._logged_codes)
            self._logged_codes.add(item.code)
        self._outbox.append(item)
        self._outbox_changed.set()

    async def events(self) -> AsyncIterator[Any]:
        """Everything that is posted, up to `Done`. A stream that failed raises its error instead."""
        while self._outbox or not self.released.is_set():
            if self._outbox:
                if (item := self._outbox.popleft()) is self._unread_voices:
                    self._unread_voices = None
                yield item
            else:
                self._outbox_changed.clear()
                await self._outbox_changed.wait()
        if self._error:
            raise self._error

    def fail(self, error: ServingError) -> None:
        """Take no more input. The client gets the words of the audio so far, and then this error."""
        if self._error is None and not self.released.is_set():
            self._error = error
            self._metrics.report(error)
            self._input.end()

    def drain(self) -> None:
        """Begin a shutdown: take no more audio, and finish what is here."""
        if not self._input.ended and not self._is_upload:
            self._interrupt()
            self._input.end()

    def cut_short(self) -> None:
        """A shutdown is running out of time: drop the buffered audio, and finish what the stream holds."""
        if self._input.has_items or not self._input.ended:
            self._interrupt()
            self._input.cut()

    def close(self) -> None:
        """Free the slot and drop unfinished work."""
        if self.released.is_set():
            return
        self.released.set()
        self._outbox_changed.set()
        self._scheduler.remove(self.request)
        self._input.cut()
        for task in self._tasks:
            task.cancel()
        # Break the cycles, so that the caches are freed now and not by some later garbage collection.
        self._tasks.clear()
        self.request.deliver = lambda update: None
        self._on_release(self)

    def _interrupt(self) -> None:
        """Tell the client of the shutdown. An upload fails, so that part of its text cannot pass for all."""
        if self._is_upload:
            self.fail(ServingError("shutting_down", "the server shut down before the upload was done"))
        elif not self.interrupted:
            self.post(Closing("shutting_down"))
        self.interrupted = True

    def _abort(self, error: ServingError) -> None:
        self.fail(error)
        self.close()

    def _fail_internally(self, cause: BaseException) -> None:
        log.error("a stream failed", exc_info=cause)
        self._abort(ServingError("internal", "this stream failed inside the server, whose log has the cause"))

    async def _feed(self) -> None:
        try:
            await self._input.run()
        except AudioError as error:
            self.fail(ServingError("bad_audio", str(error)))
        except Exception as error:
            self._fail_internally(error)

    def _take_update(self, update: Update) -> None:
        if self.released.is_set():
            return
        earlier, self._update = self._update, update
        if (fresh_seconds := self._decoded_seconds - self._counted_seconds) > 0:
            self._counted_seconds += fresh_seconds
            self._metrics.audio_seconds.inc(fresh_seconds)
            if not self.background:
                self._metrics.lag_seconds.observe(self.lag_seconds)
        self.keep_alive()  # a client that waits for the server is not idle
        self._input.after_step(sum(map(answers_command, update.events)))
        # Voices go ahead of their words, so that a lost connection leaves no word with an unknown speaker.
        if self.sends_voices and update.voices and update.voices != earlier.voices:
            self._post_voices(update.voices)
        for event in update.events:
            if isinstance(event, Done):
                self._post_final_speakers()
            if not (isinstance(event, Done) and self._error):
                self.post(event)
        if update.error is not None:
            self._fail_internally(update.error)
        elif update.is_last:
            self.close()

    def _post_voices(self, state: str) -> None:
        """Voices are large, so the new state replaces an unread one in the outbox."""
        if self._unread_voices:
            self._unread_voices.state = state
        else:
            self._unread_voices = SavedVoices(state)
            self.post(self._unread_voices)

    def _post_final_speakers(self) -> None:
        if isinstance(stream := self.request.stream, RecordingState) and stream.final_speakers is not None:
            turns = [{"start": start, "speaker": speaker} for start, speaker in stream.final_speakers]
            self.post(FinalSpeakers(turns))

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            # Each notice waits for an empty outbox. Progress is nearly always due, so it must come second.
            self._post_lag()
            self._post_progress()
            if self._is_too_long():
                message = f"a finished recording may have {MAX_FINISHED_HOURS} hours: send the rest apart"
                self.fail(ServingError("too_large", message))
            idle_seconds = self.limits.idle_seconds
            if self.lag_seconds > CAUGHT_UP_SECONDS or self._input.ended or self._is_kept_waiting:
                self.keep_alive()
            elif time.monotonic() - self._active_at > idle_seconds:
                self.fail(ServingError("idle_timeout", f"no audio or message came for {idle_seconds:g} s"))

    def _is_too_long(self) -> bool:
        """This limit is for a finished recording on a websocket. uploads.py limits an upload."""
        return self.background and not self._is_upload and self.received_seconds > MAX_FINISHED_HOURS * 3600

    def _post_progress(self) -> None:
        positions = (self.received_seconds, self._update.committed_seconds, self._decoded_seconds)
        progress = Progress(*(round(seconds, 3) for seconds in positions))
        # Notices that piled up unread would be stale, and would count towards `max_unread_events`.
        if progress != self._progress and not self._outbox:
            self._progress = progress
            self.post(progress)

    def _post_lag(self) -> None:
        """Post the lag regularly while the stream is behind, and once more when it has caught up."""
        lag_seconds, now, posted_at = self.lag_seconds, time.monotonic(), self._lag_posted_at
        is_due = lag_seconds > BEHIND_SECONDS and (posted_at is None or now - posted_at >= LAG_EVERY_SECONDS)
        has_caught_up = posted_at is not None and lag_seconds < CAUGHT_UP_SECONDS
        if (is_due or has_caught_up) and not self._outbox:
            self._lag_posted_at = now if is_due else None
            self.post(Lag(round(lag_seconds, 2)))
