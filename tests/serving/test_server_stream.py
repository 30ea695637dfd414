"""/v1/stream over real sockets, with clients that behave."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import PropertyMock, patch

import httpx
import numpy as np
import pytest
import soxr
from hearing import matches
from live_server import (
    PATIENCE_SECONDS,
    committed,
    events_of,
    pcm,
    pieces,
    read_all,
    read_until,
    running_server,
    spoken,
    stalled,
    wait_until,
)
from media import record

from ced.serving.limits import Limits

FLUSH = {"type": "flush"}


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny, stream_defaults={"language": "en"}) as server:
        yield server


@pytest.fixture(scope="module")
def alone(tiny, clips):
    """A clip's events from the library, in their JSON form."""

    @cache
    def events(name):
        stream = tiny.stream(language="en")
        return [event.to_dict() for event in stream.feed(clips[name].samples) + stream.finish()]

    return events


def test_the_server_gives_the_librarys_events_and_closes(server, clips, alone):
    with server.stream() as socket:
        socket.send(pcm(clips["kitchen"].samples))
        socket.send('{"type": "end"}')
        records = read_all(socket)
    assert events_of(records) == alone("kitchen")
    assert matches(committed(records), clips["kitchen"].text)
    assert (records[0]["type"], records[-1]["type"], socket.close_code) == ("ready", "done", 1000)


def test_ready_states_the_settings_in_force(server):
    query = {
        "language": "German",
        "latency": "low",
        "look_ahead_ms": 640,
        "vad": "false",
        "prompt": "Grüße & co",
    }
    ready = server.exchange([], sample_rate=8000, encoding="alaw", channels=2, endpoint_ms=900, **query)[0]
    expected = {
        "language": "de",
        "latency": "low",
        "look_ahead_ms": 640,
        "vad": False,
        "prompt": "Grüße & co",
    }
    expected |= {"sample_rate": 8000, "encoding": "alaw", "channels": 2, "endpoint_ms": 900, "model": "tiny"}
    assert {name: ready[name] for name in expected} == expected
    info = httpx.get(f"{server.http_url}/v1/info", trust_env=False).json()
    assert ready["chunk_ms"] == info["presets"]["low"]["chunk_ms"]
    assert (info["limits"], info["languages"]) == (ready["limits"], ready["languages"])
    assert (info["settings"]["language"], info["needs_key"]) == ("en", False)
    assert info["translates"] is True


def test_a_clients_preset_outranks_the_servers_sizes(tiny):
    with running_server(tiny, stream_defaults={"look_ahead_ms": 1000}) as server:
        assert server.exchange([])[0]["look_ahead_ms"] == 1000
        assert server.exchange([], latency="low")[0]["look_ahead_ms"] < 1000


@pytest.mark.parametrize("size", [1, 3, 4097])
def test_frames_of_any_size_give_the_same_events(server, clips, alone, size):
    audio, start = pcm(clips["word"].samples), 9999  # a whole clip in single bytes would take a long time
    stop = start + 2001 * size
    frames = [*pieces(audio[:20], size), audio[20:start], *pieces(audio[start:stop], size), audio[stop:]]
    assert events_of(server.exchange(frames)) == alone("word")


@pytest.mark.parametrize("rate", [8000, 24000, 44100, 48000])
def test_any_rate(server, clips, rate):
    mono = soxr.resample(clips["kitchen"].samples, 16000, rate)
    stereo = np.stack([mono, mono], axis=1).astype("<f4")
    records = server.exchange([stereo.tobytes()], sample_rate=rate, encoding="f32le", channels=2)
    assert matches(committed(records), clips["kitchen"].text)
    assert records[-1]["audio_time"] == pytest.approx(len(mono) / rate, abs=0.01)


@pytest.mark.parametrize(
    ("encoding", "codec", "rate"),
    [("mulaw", "pcm_mulaw", 8000), ("webm", "libopus", 48000), ("ogg", "libopus", 48000)],
)
def test_encoded_audio_is_recognised_before_its_end(server, clips, encoding, codec, rate):
    with server.stream(encoding=encoding, sample_rate=rate) as socket:
        for piece in pieces(record(clips["kitchen"].samples, encoding, codec, rate), 1000):
            socket.send(piece)
        socket.send(json.dumps(FLUSH))
        assert matches(committed(read_until(socket, "flushed")), clips["kitchen"].text)


def test_flush_twice_or_with_no_audio(server, clips):
    word = pcm(clips["word"].samples)
    records = server.exchange([FLUSH, word, FLUSH, FLUSH, word])
    times = [record["audio_time"] for record in records if record["type"] == "flushed"]
    assert times == pytest.approx([0, len(word) / 32000, len(word) / 32000], abs=0.01)
    assert spoken(committed(records)) == ["hello", "hello"]


def test_look_ahead_changes_at_its_place_in_the_audio(server, tiny, clips):
    first, second = np.split(clips["kitchen"].samples, [20000])
    stream = tiny.stream(language="en")
    expected = (
        stream.feed(first) + stream.configure(look_ahead_ms=640) + stream.feed(second) + stream.finish()
    )
    records = server.exchange([pcm(first), {"type": "configure", "look_ahead_ms": 640}, pcm(second)])
    assert events_of(records) == [event.to_dict() for event in expected]
    assert [record["look_ahead_ms"] for record in records if record["type"] == "configured"] == [640]


def test_progress_is_opt_in_and_reaches_the_audios_end(server, clips):
    audio = pcm(clips["weather"].samples)
    assert "progress" not in {record["type"] for record in server.exchange([audio])}
    with server.stream(progress="true") as socket:
        socket.send(audio)
        while (progress := read_until(socket, "progress")[-1])["decoded"] < len(audio) / 32000 - 0.1:
            pass
    assert progress["received"] == pytest.approx(len(audio) / 32000, abs=0.001)
    assert 0 < progress["committed"] <= progress["received"]


def test_four_interleaved_clients_each_get_their_solo_transcript(server, clips, alone):
    names = ["kitchen", "train", "weather", "word"]
    frames = [pieces(pcm(clips[name].samples), 3200) for name in names]
    with server.stream() as a, server.stream() as b, server.stream() as c, server.stream() as d:
        for index in range(max(map(len, frames)) + 1):
            for socket, own in zip((a, b, c, d), frames, strict=True):
                if index <= len(own):
                    socket.send(own[index] if index < len(own) else '{"type": "end"}')
        assert [committed(read_all(socket)) for socket in (a, b, c, d)] == [
            committed(alone(n)) for n in names
        ]


def test_a_live_stream_goes_ahead_of_three_files_whose_pings_are_answered(server, clips, sample, alone):
    file = pieces(pcm(np.tile(sample.samples, 20)), 32000)
    with server.stream() as a, server.stream() as b, server.stream() as c:
        for socket in (a, b, c):
            threading.Thread(target=read_all, args=(socket,), daemon=True).start()
            for frame in file:
                socket.send(frame)
        assert all(socket.ping().wait(PATIENCE_SECONDS) for socket in (a, b, c))
        files = list(server.service.sessions)
        assert committed(server.exchange([pcm(clips["kitchen"].samples)])) == committed(alone("kitchen"))
        assert min(session.lag_seconds for session in files) > 100


def test_a_full_buffer_holds_clients_back_and_loses_nothing(tiny, clips):
    limits, audio = Limits(max_buffered_bytes=50_000), bytes(20 * 32000) + pcm(clips["word"].samples)
    with running_server(tiny, limits=limits) as server, ThreadPoolExecutor(3) as clients:
        sessions, frames = server.service.sessions, pieces(audio, 10_000)
        with stalled():
            results = [clients.submit(server.exchange, frames, language="en") for _ in range(3)]
            wait_until(lambda: [each.buffered_bytes >= 50_000 for each in list(sessions)] == [True] * 3)
            wait_until(lambda: all(each._lag_posted_at for each in list(sessions)))
            assert all(each.buffered_bytes < 60_000 and each.received_seconds < 8 for each in list(sessions))
        for records in (result.result() for result in results):
            assert spoken(committed(records)) == ["hello"]
            assert records[-1]["audio_time"] == pytest.approx(len(audio) / 32000, abs=0.01)
            assert max(record["seconds"] for record in records if record["type"] == "lag") > 2


def test_probes_and_metrics(server, clips):
    server.exchange([pcm(clips["word"].samples)])
    with server.stream() as socket, httpx.Client(base_url=server.http_url, trust_env=False) as http:
        socket.recv()
        wait_until(lambda: len(server.service.sessions) == 1)
        statuses = [http.get(path).status_code for path in ("/healthz", "/readyz", "/", "/nothing")]
        assert statuses == [200, 200, 200, 404]
        lines = [line.rpartition(" ") for line in http.get("/metrics").text.splitlines() if line[0] != "#"]
    values = {name: float(value) for name, _, value in lines}
    assert (values["ced_streams_open"], values["ced_streams_limit"]) == (1, 16)
    for name in ("ced_stage_seconds_sum", "ced_batch_size_count"):
        assert values[f'{name}{{stage="encode"}}'] > 0 and values[f'{name}{{stage="decode"}}'] > 0
    assert values["ced_lag_seconds_count"] > 0 and values["ced_audio_seconds_total"] > 1


def test_a_sender_far_ahead_is_told_its_lag_between_its_progress_and_when_it_is_over(server):
    def send_until_lag():
        socket.send(bytes(640))  # so there is always new progress to report
        return (record := json.loads(socket.recv(PATIENCE_SECONDS)))["type"] == "lag" and record

    with server.stream(progress="true") as socket:
        with stalled():
            socket.send(bytes(10 * 32000))
            assert wait_until(send_until_lag)["seconds"] > 9
        wait_until(lambda: read_until(socket, "lag")[-1]["seconds"] < 1)


def test_a_shutdown_that_runs_out_of_time_drops_the_buffer_and_finishes_the_rest(tiny, clips):
    audio = pcm(clips["word"].samples).ljust(60 * 32000, b"\0")
    halves = PropertyMock(side_effect=[0, PATIENCE_SECONDS])  # the first half of the time is over at once
    with running_server(tiny) as server, server.stream(language="en") as socket:
        with stalled(), patch.object(Limits, "drain_seconds", halves):
            socket.send(audio)
            [session] = wait_until(lambda: list(server.service.sessions))
            wait_until(lambda: session.request.stream.received_seconds > 2)
            server.stop()
            wait_until(lambda: halves.call_count == 2)
        records = read_all(socket)
    assert {"type": "closing", "reason": "shutting_down"} in records
    assert (records[-1]["type"], spoken(records[-1]["text"]), socket.close_code) == ("done", ["hello"], 1012)
    assert records[-1]["audio_time"] < 10
