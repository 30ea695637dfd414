"""Load tests of a real `ced serve` on loopback: commit delay, flush time, memory and capacity."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from websockets import ConnectionClosed

from ced.benchmark.speech import BLOCK_SECONDS, Speech
from ced.engine.native.store import store_dir
from ced.errors import CedError, ServingError
from ced.events import Configured
from ced.serving.client import connect
from ced.serving.client.dialing import dial, error_from_dict

STOP_SECONDS = 30

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # ignores any configured proxy

HELD_P95_MS = 500  # a server holds its streams if 95% of their commits come within this time
OVERLOAD_FACTOR = 3
OVERLOAD_P95_MS = 1000
HOPELESS_LAG_SECONDS = 5.0  # a trial stops once a stream is this far behind
FLUSH_EVERY_SECONDS = 2.6
TIMELINE_ROWS = 10


@dataclass(frozen=True)
class ChildServer:
    url: str
    ready_seconds: float

    def metrics(self) -> dict[str, float]:
        """The server's metrics, keyed by name and label values. Only Linux has memory and CPU time."""
        with _DIRECT.open(f"{self.url}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return {
            " ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples
        }


def resident_mb(metrics: Mapping[str, float]) -> float | None:
    size = metrics.get("process_resident_memory_bytes")
    return None if size is None else round(size / 1e6, 1)


@contextmanager
def child_server(flags: Mapping[str, Any]) -> Iterator[ChildServer]:
    """Runs `ced serve` with `flags`.

    The caller's CED_* variables are removed, so that they cannot change the server's settings. Only those for
    the engine's cache and instruction set are passed on.
    """
    command = [sys.executable, "-m", "ced", "serve", "--host=127.0.0.1", "--port=0"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value is not None]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CED_")}
    variables["CED_CACHE_DIR"] = str(store_dir().parent)
    variables["CED_VECTORS"] = os.environ.get("CED_VECTORS", "")
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder) / "log").open("wb") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables)
        try:
            while not (ready := re.search(r"ready at (\S+)\n", path.read_text(errors="replace"))):
                if process.poll() is not None:
                    cause = path.read_text(errors="replace").strip().rpartition("\n")[2]
                    raise CedError(f"the server did not start: {cause.removeprefix('ced: error: ')}")
                time.sleep(0.02)
            yield ChildServer(ready[1], round(time.perf_counter() - started, 2))
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "ced", "--help"], stdout=subprocess.DEVNULL, check=True)
    return round(time.perf_counter() - started, 2)


def percentiles_ms(seconds: Sequence[float]) -> dict[str, Any]:
    values = np.percentile(seconds, [50, 95, 100]) * 1000 if seconds else [None] * 3
    named = zip(("p50_ms", "p95_ms", "max_ms"), values, strict=True)
    return {"count": len(seconds)} | {name: None if value is None else round(value) for name, value in named}


async def search_capacity(holds: Callable[[int], Awaitable[bool]], guess: int, ceiling: int) -> int:
    """The most streams that the server holds, by an exponential search from the guess and then bisection."""
    held, failed, step, count = 0, ceiling + 1, 1, min(guess, ceiling)
    while failed - held > 1:
        if await holds(count):
            held = count
        else:
            failed = count
        if held and failed <= ceiling:
            count = (held + failed) // 2
        else:
            count = min(ceiling, held + step) if held else max(1, failed - step)
        step *= 2
    return held


@dataclass(frozen=True)
class Load:
    server: ChildServer
    speech: Speech
    settings: Mapping[str, Any]

    async def memory(self, further_streams: int, seconds: float) -> dict[str, Any]:
        """Opens streams one by one and leaves them open. Each needs a window of audio to fill its caches."""
        sizes = [resident_mb(self.server.metrics())]
        async with AsyncExitStack() as streams:
            for index in range(1 + further_streams):
                opening = connect(self.server.url, reconnect_seconds=0, vad=False, **self.settings)
                stream = await streams.enter_async_context(opening)
                for block in self.speech.blocks(seconds, index / (1 + further_streams)):
                    await stream.send(block)
                await stream.configure()  # the server answers after it has decoded all the earlier audio
                async for event in stream:
                    if isinstance(event, Configured):
                        break
                sizes.append(resident_mb(self.server.metrics()))
        idle, one, most = sizes[0], sizes[1], sizes[-1]
        each = None if one is None or most is None else round((most - one) / further_streams, 1)
        return {
            "idle_mb": idle,
            "one_stream_mb": one,
            "further_streams": further_streams,
            "mb_per_stream": each,
        }

    async def flush(self, seconds: float) -> dict[str, Any]:
        """The time from sending a flush, in the middle of real-time speech, until `flushed` arrives."""
        sent_at: deque[float] = deque()
        events = self._speak(seconds, 0.0, sent_at)
        waits = [time.monotonic() - sent_at.popleft() async for e, _ in events if e["type"] == "flushed"]
        return percentiles_ms(waits)

    async def paced(self, streams: int, seconds: float) -> dict[str, Any]:
        """Runs streams that send their audio in real time."""
        # The starts are spread over one second. Streams in step would form larger batches than real ones do.
        trial = await self._offer([(index / streams, seconds) for index in range(streams)], HELD_P95_MS)
        return {**trial, "seconds": seconds, "held": trial["held"] and not trial["refused"]}

    async def overload(self, capacity: int, seconds: float) -> dict[str, Any]:
        """Opens one new stream a second. All of them go on until `seconds` after the last has started."""
        offered = OVERLOAD_FACTOR * capacity
        # The offsets of up to half a second keep the streams out of step.
        starts = [index + index % capacity / capacity / 2 for index in range(offered)]
        trial = await self._offer([(at, starts[-1] - at + seconds) for at in starts], OVERLOAD_P95_MS)
        return {**trial, "seconds": seconds, "capacity": capacity, "p95_limit_ms": OVERLOAD_P95_MS}

    async def _offer(self, plan: Sequence[tuple[float, float]], p95_limit_ms: int) -> dict[str, Any]:
        """Runs one trial. `plan` has each stream's start and length, in seconds.

        A commit's delay runs from when its `audio_time` was spoken, so it includes the wait for a block.
        """
        while self.server.metrics()["ced_streams_open"]:  # those of the previous trial
            await asyncio.sleep(0.1)
        delays: list[tuple[float, float]] = []  # each commit's arrival time and delay
        refused: list[ServingError] = []
        start = time.monotonic()
        samples = [(start, self.server.metrics())]
        streams = [self._time_commits(*span, at / len(plan), delays, refused) for at, span in enumerate(plan)]
        clients = asyncio.gather(*streams)
        try:
            while not clients.done() and samples[-1][1]["ced_worst_lag_seconds"] < HOPELESS_LAG_SECONDS:
                await asyncio.wait([clients], timeout=1.0)
                samples.append((time.monotonic(), await asyncio.to_thread(self.server.metrics)))
            if finished := clients.done():
                clients.result()
        finally:
            clients.cancel()
            await asyncio.gather(clients, return_exceptions=True)
        delay = percentiles_ms([late for _, late in delays])
        return {
            "streams": len(plan),
            "refused": len(refused),
            "finished": finished,
            "held": finished and bool(delays) and delay["p95_ms"] <= p95_limit_ms,
            "commit_delay": delay,
            **_server_work(samples[0][1], samples[-1][1]),
            "timeline": _timeline(samples, delays),
        }

    async def _time_commits(
        self,
        wait_seconds: float,
        seconds: float,
        start_share: float,
        delays: list[tuple[float, float]],
        refused: list[ServingError],
    ) -> None:
        await asyncio.sleep(wait_seconds)
        try:
            async for event, late_seconds in self._speak(seconds, start_share):
                if event["type"] == "commit":
                    delays.append((time.monotonic(), late_seconds))
        except ServingError as error:
            if error.code != "busy":
                raise
            refused.append(error)

    async def _speak(
        self, seconds: float, start_share: float, flushes: deque[float] | None = None
    ) -> AsyncIterator[tuple[dict[str, Any], float]]:
        """Streams audio in real time, and yields each event with its delay.

        It uses a bare socket, because ced's full client would take more CPU from the server on this machine.
        """
        connection, _ = await dial(self.server.url, self.settings, None, None)
        start = time.monotonic()

        async def send() -> None:
            for count, block in enumerate(self.speech.messages(seconds, start_share), 1):
                await asyncio.sleep(start + count * BLOCK_SECONDS - time.monotonic())
                await connection.send(block)
                if flushes is not None and count % round(FLUSH_EVERY_SECONDS / BLOCK_SECONDS) == 0:
                    flushes.append(time.monotonic())
                    await connection.send('{"type": "flush"}')
            await connection.send('{"type": "end"}')

        sender = asyncio.create_task(send())
        try:
            async for message in connection:
                if (event := json.loads(message))["type"] == "error":
                    raise error_from_dict(event)
                yield event, time.monotonic() - start - event.get("audio_time", 0)
        except ConnectionClosed as error:
            raise ServingError("connection", "the connection to the server was lost") from error
        finally:
            sender.cancel()
            await asyncio.gather(sender, connection.close(), return_exceptions=True)


def _server_work(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, Any]:
    def ratio(top: str, bottom: str) -> float | None:
        rise = after.get(bottom, 0) - before.get(bottom, 0)
        return round((after[top] - before.get(top, 0)) / rise, 3) if rise and top in after else None

    return {
        "cpu_per_audio_second": ratio("process_cpu_seconds_total", "ced_audio_seconds_total"),
        "mean_batch": {
            stage: ratio(f"ced_batch_size_sum {stage}", f"ced_batch_size_count {stage}")
            for stage in ("encode", "decode")
        },
    }


def _timeline(samples: list[tuple[float, dict[str, float]]], delays: list[tuple[float, float]]) -> list[dict]:
    rows = []
    start = since = samples[0][0]
    for indices in np.array_split(np.arange(1, len(samples)), min(TIMELINE_ROWS, len(samples) - 1)):
        until, metrics = samples[indices[-1]]
        delay = percentiles_ms([late for when, late in delays if since < when <= until])
        worst_lag = max(samples[index][1]["ced_worst_lag_seconds"] for index in indices)
        rows.append(
            {
                "until_seconds": round(until - start),
                "p50_ms": delay["p50_ms"],
                "p95_ms": delay["p95_ms"],
                "worst_lag_seconds": round(worst_lag, 2),
                "resident_mb": resident_mb(metrics),
            }
        )
        since = until
    return rows
