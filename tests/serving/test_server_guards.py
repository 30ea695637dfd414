"""Bad input and overload over real sockets. The server must go on serving everyone else."""

import asyncio
import gc
import json
import socket as sockets
import struct
import weakref
from pathlib import Path

import httpx
import numpy as np
import pytest
from live_server import (
    PATIENCE_SECONDS,
    committed,
    pcm,
    read_all,
    read_until,
    running_server,
    spoken,
    wait_until,
)
from media import record
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from ced.errors import CODES
from ced.serving.limits import Limits
from ced.serving.service import Service
from ced.streaming.state import StreamState

MESSAGE_LIMIT = 100_000


@pytest.fixture(scope="module")
def word(clips):
    return pcm(clips["word"].samples)


@pytest.fixture(scope="module")
def server(tiny, word):
    """One healthy stream stays open through every test, and must have its transcript at the end."""
    limits = Limits(max_message_bytes=MESSAGE_LIMIT, max_unread_events=200, idle_seconds=3600)
    with (
        running_server(tiny, limits=limits, stream_defaults={"language": "en"}) as server,
        server.stream() as healthy,
    ):
        healthy.send(word[:15001])
        yield server
        healthy.send(word[15001:])
        healthy.send('{"type": "end"}')
        assert spoken(committed(read_all(healthy))) == ["hello"]


def errors(records):
    return [record for record in records if record["type"] == "error"]


def only_the_healthy_stream_is_left(server):
    return wait_until(lambda: len(server.service.sessions) == 1)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"sample_rate": 0}, "sample_rate must be"),
        ({"sample_rate": "fast"}, "sample_rate must be a whole number"),
        ({"look_ahead_ms": 99999}, "look_ahead_ms must be"),
        ({"chunk_ms": 333}, "multiple of 20"),
        ({"language": "klingon"}, "unknown language"),
        ({"latency": "none"}, "unknown latency"),
        ({"encoding": "mp9"}, "unknown encoding"),
        ({"channels": 0}, "channels must be"),
        ({"channels": 9}, "channels must be"),
        ({"vad": "perhaps"}, "vad must be true or false"),
        ({"prompt": "x" * 1001}, "the limit is 1000"),
        ({"samplerate": 8000}, "unknown setting 'samplerate'"),
        ({"model": "small"}, "unknown setting 'model'"),
    ],
)
def test_bad_settings_are_refused_by_name(server, query, cause):
    with server.stream(**query) as socket:
        [error] = read_all(socket)
    assert (error["code"], error["fatal"], socket.close_code) == ("bad_settings", True, 1008)
    assert cause in error["message"]


def test_bad_messages_are_answered_and_the_stream_goes_on(server, word):
    texts = ["{", "[]", "{}", "[" * 50_000, '{"type": ["end"]}', '{"type": "\\ud800"}', "9" * 5000]
    changes = [{"look_ahead_ms": -1}, {"chunk_ms": "320"}, {"look_ahead_ms": True}, {"vad": False}]
    records = server.exchange(
        [word[:9999], *texts, *({"type": "configure"} | c for c in changes), word[9999:]]
    )
    assert [error["code"] for error in errors(records)] == ["bad_message"] * 7 + ["bad_settings"] * 4
    assert not any(error["fatal"] for error in errors(records))
    assert spoken(records[-1]["text"]) == ["hello"]


def test_an_oversized_frame_ends_the_stream_after_its_words(server, word):
    with server.stream() as socket:
        socket.send(word)
        socket.send(bytes(MESSAGE_LIMIT + 1))
        records = read_all(socket)
    assert spoken(committed(records)) == ["hello"]
    assert (records[-1]["code"], socket.close_code) == ("too_large", 1009)


def test_a_huge_frame_is_cut_off_unread(server):
    with server.stream() as socket, pytest.raises(ConnectionClosed):
        socket.send(bytes(50 * MESSAGE_LIMIT))
        read_until(socket, "done")
    only_the_healthy_stream_is_left(server)


def test_webm_where_pcm_was_declared(server, clips):
    with server.stream() as socket:
        socket.send(record(clips["word"].samples, "webm", "libopus", 48000))
        error = read_all(socket)[-1]
    assert (error["code"], socket.close_code) == ("bad_audio", 1007)
    assert "encoding=webm" in error["message"]


def test_nan_keeps_the_words_before_it(server, clips):
    with server.stream(encoding="f32le") as socket:
        socket.send(clips["word"].samples.tobytes())
        socket.send('{"type": "configure"}')
        socket.send(np.full(100, np.nan, "<f4").tobytes())
        records = read_all(socket)
    assert spoken(committed(records)) == ["hello"]
    assert records[-1]["code"] == "bad_audio"


def test_a_client_that_never_reads_loses_its_slot(server):
    async def flood():
        url = f"{server.ws_url}/v1/stream"
        async with connect(url, proxy=None, ping_interval=None, close_timeout=0) as socket:
            await socket.recv()
            socket.transport.pause_reading()
            while len(server.service.sessions) > 1:
                await socket.send(json.dumps({"type": "x" * 500}))  # each is answered with a long error
                await asyncio.sleep(0)
            socket.transport.abort()

    only_the_healthy_stream_is_left(server)
    asyncio.run(asyncio.wait_for(flood(), PATIENCE_SECONDS))
    assert server.service.metrics.registry.get_sample_value("ced_errors_total", {"code": "slow_reader"}) == 1


def test_hundreds_of_short_connections_half_dropped_leave_nothing_behind(server, clips, word, monkeypatch):
    webm = record(clips["word"].samples, "webm", "libopus", 48000)
    streams, make_stream = weakref.WeakSet(), server.service.model.stream_state

    def remembered(**settings):
        streams.add(stream := make_stream(**settings))
        return stream

    async def visit(index):
        # Visits stop before `ready`, inside a sample, inside a container, inside speech and after `end`.
        encoding, data = ("webm", webm[: 3 * index]) if index % 50 < 2 else ("s16le", word[: index % 7 * 33])
        socket = await connect(f"{server.ws_url}/v1/stream?encoding={encoding}", proxy=None)
        if index % 5:
            assert json.loads(await socket.recv())["type"] == "ready"
        await socket.send(word if index % 100 in (2, 3) else data)
        if index % 100 in (2, 3):
            while json.loads(await socket.recv())["type"] != "speech_start":
                pass
        if index % 3 == 0:
            await socket.send('{"type": "end"}')
        if index % 2:
            socket.transport.get_extra_info("socket").setsockopt(
                sockets.SOL_SOCKET, sockets.SO_LINGER, struct.pack("ii", 1, 0)
            )
            socket.transport.abort()
        await socket.close()

    async def visits(indices):
        for index in indices:
            await visit(index)

    def settled():
        only_the_healthy_stream_is_left(server)
        wait_until(lambda: (gc.collect(), len(streams))[1] == 0, 30)
        return len(gc.get_objects()), server.service.metrics.registry.get_sample_value(
            "process_resident_memory_bytes"
        )

    monkeypatch.setattr(server.service.model, "stream_state", remembered)
    asyncio.run(visits(range(100)))
    objects, resident = settled()
    asyncio.run(visits(range(100, 400)))
    objects_after, resident_after = settled()
    assert objects_after - objects < 300  # under one for each visit
    assert resident is None or resident_after - resident < 50e6


def test_a_fault_inside_a_stage_is_reported_without_its_details(server, word, monkeypatch):
    real = StreamState.decode

    def decode(stream):
        if stream.settings.prompt:
            raise RuntimeError("a secret")
        return (yield from real(stream))

    monkeypatch.setattr(StreamState, "decode", decode)
    with server.stream(prompt="break") as socket:
        socket.send(word)
        error = read_all(socket)[-1]
    assert (error["code"], socket.close_code) == ("internal", 1011)
    assert "secret" not in error["message"]


def test_a_stream_past_the_limit_is_refused_until_a_slot_is_free(tiny):
    with running_server(tiny, limits=Limits(max_streams=1)) as server, server.stream() as first:
        with server.stream() as second:
            [error] = read_all(second)
        assert (error["code"], second.close_code) == ("busy", 1013)
        assert "limit of 1" in error["message"]
        first.send('{"type": "end"}')
        read_until(first, "done")
        assert server.exchange([])[-1]["type"] == "done"


def test_an_idle_stream_is_ended_after_its_words_and_keep_alive_delays_that(tiny, word, still_clock):
    clock, almost_idle_seconds = still_clock("session"), Limits().idle_seconds - 1
    with running_server(tiny) as server, server.stream(language="en") as socket:
        for _ in range(2):
            socket.send('{"type": "keep_alive"}')
            socket.send("{")  # the error shows that the server has read the message before it
            assert read_until(socket, "error")[-1]["code"] == "bad_message"
            clock.advance(almost_idle_seconds)
            clock.wait_until_noticed()
        socket.send(word)
        records = read_until(socket, "speech_start")
        wait_until(lambda: clock.advance(almost_idle_seconds) or not server.service.sessions)
        records += read_all(socket)
    assert spoken(committed(records)) == ["hello"]
    assert records[-1]["code"] == "idle_timeout"


def test_readyz_waits_for_the_warm_up(tiny, monkeypatch):
    statuses = []
    with sockets.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def status(path):
        return httpx.get(
            f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=PATIENCE_SECONDS
        ).status_code

    monkeypatch.setattr(tiny, "warm_up", lambda: statuses.extend([status("/healthz"), status("/readyz")]))
    with running_server(tiny, port=port):
        assert [*statuses, status("/readyz")] == [200, 503, 200]


def status_with(server, origin, **options):
    try:
        with server.stream({"origin": origin, **options}):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def test_only_the_servers_own_page_and_allowed_sites_may_connect(tiny):
    with running_server(tiny, allowed_origins=("https://App.example/",)) as server:
        assert status_with(server, server.http_url) == status_with(server, "https://app.example") == 101
        for origin in (
            "https://other.example",
            "null",
            "http://127.0.0.1:1",
            "http://[",
            "https://app.example.org",
        ):
            assert status_with(server, origin) == 403
        # A site whose name has been pointed at this machine sends that name as both Host and Origin.
        with sockets.create_connection(("127.0.0.1", server.port)) as direct:
            server.ws_url = f"ws://other.example:{server.port}"
            assert status_with(server, f"http://other.example:{server.port}", sock=direct) == 403


def test_keys(tiny):
    def first_message(options=None, **query):
        with server.stream(options, **query) as socket:
            message = json.loads(socket.recv())
            return message.get("code", message["type"]), socket.subprotocol

    with running_server(tiny, api_keys=("first", "second")) as server:
        assert first_message() == first_message(api_key="fïrst") == ("unauthorized", None)
        assert first_message(api_key="second") == ("ready", None)
        for scheme in ("Bearer", "Token"):
            assert first_message({"additional_headers": {"Authorization": f"{scheme} first"}})[0] == "ready"
        assert first_message({"subprotocols": ["bearer", "first"]}) == ("ready", "bearer")
        assert first_message({"subprotocols": ["bearer", "third"]}) == ("unauthorized", "bearer")
        with httpx.Client(base_url=server.http_url, trust_env=False) as http:
            assert [http.get(path).status_code for path in ("/readyz", "/metrics")] == [200, 401]
            assert http.get("/metrics", headers={"Authorization": "Bearer first"}).status_code == 200


def test_every_error_counter_starts_at_zero(tiny):
    registry = Service(tiny).metrics.registry
    assert {registry.get_sample_value("ced_errors_total", {"code": code}) for code in CODES} == {0}


def test_refusals_are_logged_with_their_reason_and_nothing_that_the_client_wrote(server, caplog):
    for query in ({"sample_rate": "Ottoline"}, {"Ottoline": "1"}, {"language": "Ottoline"}):
        with server.stream(**query) as socket:
            read_all(socket)
    server.exchange([{"type": "Ottoline"}] * 50)
    with httpx.Client(base_url=server.http_url, trust_env=False) as http:
        http.post("/v1/audio/transcriptions", files={"file": b"Ottoline"}, data={"Ottoline": "1"})
        http.post("/v1/audio/transcriptions", files={"file": ("Ottoline.wav", b"Ottoline")})
        http.post("/v1/audio/translations")
    lines = [record.getMessage() for record in caplog.records if record.name == "ced.serving"]
    codes = ["bad_settings"] * 3 + ["bad_message", "bad_settings", "bad_audio", "bad_settings"]
    assert [line.partition(":")[0] for line in lines] == [f"refused ({code})" for code in codes]
    assert lines[0].endswith("sample_rate") and lines[2].endswith("language")
    assert "ottoline" not in "".join(lines).lower()


def test_every_error_code_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text(encoding="utf-8")
    assert [code for code in CODES if f"| `{code}` |" not in page] == []
