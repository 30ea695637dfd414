"""The state of one server, which all protocols share: the model, the scheduler and the open sessions.

A protocol starts a stream in three calls. `authorize` checks the client's key, `prepare` waits for whatever
the stream needs, and `open` admits the stream and returns its `Session`. Each can raise a `ServingError`.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from starlette.requests import HTTPConnection

from ced.audio.units import SAMPLE_RATE
from ced.audio.wire import CONTAINER_ENCODINGS, open_decoder
from ced.decoding.keyterms import key_terms
from ced.errors import ModelError, ServingError, SettingsError
from ced.model import Model
from ced.serving import auth
from ced.serving.admission import Admission, measure_speech_cost
from ced.serving.auth import Signer
from ced.serving.config import ServerConfig
from ced.serving.limits import CommandLimiter
from ced.serving.metrics import Metrics
from ced.serving.session import Session
from ced.settings import StreamSettings
from ced.streaming.scheduler import Scheduled, Scheduler
from ced.support.environment import usable_cores
from ced.text.languages import language_code

OBSERVE_SECONDS = 0.1  # how often admission control looks at the streams
REFETCH_SECONDS = 60  # how long to wait after the speaker model failed to download
SHORT_LIST_CHARACTERS = 1_000  # a list of key terms up to this size is quick enough to build within a step

_BUSY_MESSAGES = {
    "behind": "the server is behind with the streams that it has: try again shortly",
    "full": "the server has no time left for another live stream: try again shortly",
}

log = logging.getLogger("ced.serving")


class Service:
    def __init__(self, model: Model, config: ServerConfig | None = None) -> None:
        self.model = model
        self.config = config or ServerConfig()
        self.limits = self.config.limits
        self.default_settings = self.resolve()
        self.metrics = Metrics()
        self.signer = Signer(self.config.api_keys)
        self.sessions: set[Session] = set()
        self.warm = False
        self.draining = False
        self._scheduler = Scheduler(self.config.step_threads, self.metrics.record_step)
        self._admission = Admission(self.config.step_threads, self.limits.max_load)
        self._started = asyncio.Event()
        self._term_builder = ThreadPoolExecutor(1, "ced-terms")
        self._speaker_fetch: asyncio.Task[bool] | None = None
        self._refetch_at = 0.0
        self._upload_requests = 0  # counted apart, since an upload has no session until its file has arrived
        self.metrics.live_load.set_function(lambda: self._admission.load)
        self.metrics.streams_limit.set(self.limits.max_streams)
        self.metrics.streams_open.set_function(lambda: len(self._live_sessions()))
        self.metrics.uploads_open.set_function(lambda: max(self._upload_requests, self._recording_count()))
        self.metrics.buffered_bytes.set_function(lambda: sum(each.buffered_bytes for each in self.sessions))
        self.metrics.worst_lag_seconds.set_function(
            lambda: max((each.lag_seconds for each in self._live_sessions()), default=0.0)
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Warm the model and run the scheduler. Clients that connect earlier wait in `prepare`."""
        await asyncio.to_thread(self.model.warm_up)
        self._admission.speech_cost = await asyncio.to_thread(self.speech_cost)
        self._scheduler.start()
        self.warm = True
        self._started.set()
        observer = asyncio.create_task(self._keep_observing())
        try:
            yield
        finally:
            observer.cancel()
            self.warm = False
            for session in list(self.sessions):
                session.fail(
                    ServingError("shutting_down", "the server shut down before this stream was done")
                )
                session.close()
            await asyncio.to_thread(self._scheduler.stop)
            self._term_builder.shutdown(wait=False)

    def speech_cost(self) -> float:
        """Seconds of a step thread for each second of speech, at the server's default settings."""
        stream = self.model.stream_state(**self._with_defaults({"revise": False, "speakers": False}))
        # Build the key terms first. They are cached, so their cost must stay out of the measurement.
        key_terms(self.model.recogniser.tokenizer, stream.settings.keyterms)
        threads_per_core = max(self.config.step_threads / usable_cores(), 1)
        return measure_speech_cost(stream) * threads_per_core

    def status(self) -> str:
        """`ready`, or the reason why the server takes no new live stream."""
        if self.draining:
            return "draining"
        if not self.warm:
            return "warming"
        self._observe()
        return self._admission.state

    def authorize(self, connection: HTTPConnection) -> auth.Caller:
        with self.reporting():
            auth.check_origin(connection, self.config.allowed_origins, bool(self.config.api_keys))
            return auth.identify(connection, self.config.api_keys, self.signer, self.config.require_key)

    async def prepare(self, settings: dict[str, Any]) -> None:
        """Wait until the server has started, and fetch the speaker model if these settings need it."""
        await self._started.wait()
        wanted = self._with_defaults(settings)
        wants_speakers = wanted.get("speakers", "max_speakers" in wanted)
        if not wants_speakers or wanted.get("multichannel"):
            return
        # Clients share one download, so that many of them cannot tie up the event loop's threads.
        fetch = self._speaker_fetch
        if fetch is None or (fetch.done() and time.monotonic() >= self._refetch_at):
            fetch = self._speaker_fetch = asyncio.create_task(self._fetch_speaker_model())
        if not await asyncio.shield(fetch):
            raise ServingError("no_speaker_model", "this server has no speaker model: its log says why")

    async def _fetch_speaker_model(self) -> bool:
        """Return whether the model is now loaded."""
        try:
            await asyncio.to_thread(self.model.recogniser.speaker_model.open)
        except ModelError as error:
            self._refetch_at = time.monotonic() + REFETCH_SECONDS
            log.warning("warning: %s", error)
            return False
        return True

    async def _build_terms(self, terms: tuple[str, ...]) -> None:
        """Build and cache a long list of key terms. Within a step, it would delay others by seconds."""
        if sum(map(len, terms)) > SHORT_LIST_CHARACTERS:
            tokenizer = self.model.recogniser.tokenizer
            await asyncio.wrap_future(self._term_builder.submit(key_terms, tokenizer, terms))

    def open(
        self,
        protocol: str,
        *,
        encoding: str = "s16le",
        is_upload: bool = False,
        finished: bool = False,
        early_speakers: bool = False,
        admitted: bool = False,
        limiter: CommandLimiter | None = None,
        **settings: Any,
    ) -> Session:
        """Admit a stream and start its session. `settings` are those of `Model.stream`.

        An upload, or a recording that is `finished`, runs in the background and is read in whole windows.
        A connection that has several streams in turn passes the same `limiter` for them all. If it replaces
        a running stream, it is already `admitted`, and the server's load is no reason to refuse it.
        """
        background = is_upload or finished
        # These settings add events or fields, so the server's flags must not turn them on unasked.
        settings["revise"] = bool(settings.get("revise"))
        if background or protocol != "deepgram":  # Deepgram's live clients have no way to ask for turns
            settings["turns"] = bool(settings.get("turns"))
        if protocol != "ced":
            settings["speakers"] = bool(settings.get("speakers"))
        if encoding in CONTAINER_ENCODINGS:
            settings["sample_rate"] = SAMPLE_RATE
        self._check_room(background, self._recording_count() if background else self._live_channels())
        if not (background or admitted) and (reason := _BUSY_MESSAGES.get(self.status())):
            raise self.refusal("busy", reason)
        with self.reporting():
            wanted = self._with_defaults(settings)
            stream: Scheduled
            # Whole windows need the voice detector, so with --no-vad an upload is read as a live stream.
            if finished or (is_upload and wanted.get("vad", True)):
                wanted["vad"] = True
                stream = self.model.recording_state(early_speakers=early_speakers, **wanted)
            else:
                stream = self.model.stream_state(**wanted)
            resolved = stream.settings
            decoder = open_decoder(encoding, resolved.channels, resolved.sample_rate, resolved.channels_apart)
        if resolved.multichannel and not background:
            self._check_room(background, self._live_channels() + resolved.channels - 1)
        session = Session(
            stream,
            decoder,
            background=background,
            is_upload=is_upload,
            scheduler=self._scheduler,
            limits=self.limits,
            metrics=self.metrics,
            limiter=limiter or CommandLimiter(),
            build_terms=self._build_terms,
            restore_voices=self.model.restore_voices,
            on_release=self.sessions.discard,
        )
        self.sessions.add(session)
        self.metrics.streams.labels(protocol).inc()
        return session

    def resolve(self, **settings: Any) -> StreamSettings:
        """Check these settings and complete them with the server's defaults, without opening a stream."""
        return self.model.stream(**self._with_defaults(settings)).settings

    def refusal(self, code: str, message: str) -> ServingError:
        """Make an error for the caller to raise, and count and log it."""
        error = ServingError(code, message)
        self.metrics.report(error)
        return error

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Count and log a `ServingError` that the block raises. A `SettingsError` becomes `bad_settings`."""
        try:
            yield
        except SettingsError as error:
            raise self.refusal("bad_settings", str(error)) from None
        except ServingError as error:
            self.metrics.report(error)
            raise

    @contextmanager
    def upload_slot(self) -> Iterator[None]:
        """Hold one of the `max_uploads` slots, from an upload's first byte to the end of its reply."""
        self._check_room(background=True, taken=self._upload_requests)
        self._upload_requests += 1
        try:
            yield
        finally:
            self._upload_requests -= 1

    async def drain(self) -> None:
        """Refuse new streams and finish the open ones. Halfway to the deadline, buffered audio is dropped."""
        self.draining = True
        for step in (Session.drain, Session.cut_short):
            for session in list(self.sessions):
                step(session)
            with suppress(TimeoutError):
                async with asyncio.timeout(self.limits.drain_seconds / 2):
                    for session in list(self.sessions):
                        await session.released.wait()

    def _live_channels(self) -> int:
        """Each channel of a multichannel stream costs as much as a stream, so it counts as one."""
        return sum(session.settings.channels_apart or 1 for session in self._live_sessions())

    def _recording_count(self) -> int:
        return sum(session.background for session in self.sessions)

    def _live_sessions(self) -> list[Session]:
        return [session for session in self.sessions if not session.background]

    async def _keep_observing(self) -> None:
        while True:
            self._observe()
            await asyncio.sleep(OBSERVE_SECONDS)

    def _observe(self) -> None:
        self._admission.observe(time.monotonic(), [session.request for session in self._live_sessions()])

    def _check_room(self, background: bool, taken: int) -> None:
        if self.draining:
            raise self.refusal("shutting_down", "the server is shutting down")
        limit = self.limits.max_uploads if background else self.limits.max_streams
        kind = "upload" if background else "stream"
        if taken >= limit:
            raise self.refusal("busy", f"the server is at its {kind} limit of {limit}: try again shortly")

    def _with_defaults(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The client's settings over the server's. A value of None counts as not given."""
        defaults = dict(self.config.stream_defaults)
        if settings.get("latency") is not None:  # a client's preset outranks the server's explicit sizes
            defaults.update(chunk_ms=None, look_ahead_ms=None)
        if isinstance(hints := settings.get("language"), list):  # candidates: keep those that the model knows
            known = [hint for hint in hints if language_code(hint) in self.model.languages]
            settings = settings | {"language": known or "auto"}
        layers = (*defaults.items(), *settings.items())
        return {name: value for name, value in layers if value is not None}
