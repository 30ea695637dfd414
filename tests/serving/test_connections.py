"""Connections that are silent, trickle or stop reading, over real sockets."""

import asyncio
import json
import select
import shutil
import socket
import ssl
import sys
from contextlib import ExitStack, nullcontext, suppress

import httpx
import pytest
from live_server import (
    PATIENCE_SECONDS,
    certificate,
    committed,
    pcm,
    read_all,
    running_server,
    server_process,
    spoken,
    wait_until,
)
from starlette.requests import Request
from starlette.responses import Response

from ced.errors import ServingError
from ced.serving import connections, uploads
from ced.serving.limits import Limits

PROBE = b"GET /healthz HTTP/1.1\r\nHost: here\r\n\r\n"
UPLOAD = (
    b"POST /v1/audio/transcriptions HTTP/1.1\r\nHost: here\r\nContent-Length: 1000000\r\n"
    b"Content-Type: multipart/form-data; boundary=x\r\n\r\n"
    b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
)


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny, limits=Limits(max_uploads=2, idle_seconds=3600)) as server:
        yield server


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.2)


def dial(server, opening=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS)
    connection.sendall(opening)
    return connection


def until_closed(connection, drip=b""):
    """All that the server says before it hangs up, while `drip` is sent again and again."""
    said = bytearray()

    def closed():
        with suppress(ConnectionError):
            if not select.select([connection], [], [], 0)[0]:
                return connection.sendall(drip)
            if piece := connection.recv(65536):
                return said.extend(piece)
        return True

    with connection:
        wait_until(closed, 45)  # asyncio itself would end a TLS handshake after 60 s
    return bytes(said)


def metric(server, name):
    return server.service.metrics.registry.get_sample_value(name)


@pytest.mark.parametrize(
    ("opening", "drip"),
    [
        (b"", b""),
        (b"GET / HTTP/1.1\r\nHost: he", b""),
        (b"GET /v1/stream HTTP/1.1\r\nUpgrade: websocket\r\nX-Slow: ", b"a"),
        (PROBE + b"GET /", b"a"),
        (b"GET /healthz HTTP/1.1\r\nHost: here\r\nContent-Length: 1000000\r\n\r\n", b"a"),
    ],
    ids=["silent", "half a header", "trickled header", "trickled second request", "trickled unread body"],
)
def test_a_connection_that_keeps_the_server_waiting_is_closed(server, impatient, caplog, opening, drip):
    until_closed(dial(server, opening), drip)
    wait_until(lambda: "kept the server waiting" in caplog.text)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_has_the_same_deadline_before_inside_and_after_its_handshake(tiny, impatient, tmp_path):
    cert, key = certificate(tmp_path)
    with running_server(tiny, tls=(cert, key)) as server:
        until_closed(dial(server))
        until_closed(dial(server, b"\x16\x03\x01\x3f\xff"), b"\x01")
        context = ssl.create_default_context(cafile=cert)
        with (
            suppress(ssl.SSLEOFError),
            context.wrap_socket(dial(server), server_hostname="127.0.0.1") as secure,
        ):
            assert secure.recv(1) == b""


def test_a_quiet_stream_outlives_the_deadline(server, clips, monkeypatch):
    with server.stream(language="en") as stream:
        stream.recv()
        monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.1)
        until_closed(dial(server))
        monkeypatch.undo()
        stream.send(pcm(clips["word"].samples))
        stream.send('{"type": "end"}')
        assert spoken(committed(read_all(stream))) == ["hello"]


def test_a_long_reply_arrives_whole_unless_its_reader_stops(tiny, monkeypatch, caplog):
    body = bytes(range(256)) * 100_000
    monkeypatch.setattr("ced.serving.app.create_app", lambda service: Response(body))
    with running_server(tiny) as server:
        assert httpx.get(server.http_url, trust_env=False, timeout=PATIENCE_SECONDS).content == body
        with dial(server, PROBE) as stopped:
            stopped.recv(1)
            monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.2)
            wait_until(lambda: "kept the server waiting" in caplog.text)
            assert len(until_closed(stopped)) < len(body)


def test_trickled_uploads_show_in_the_gauge_and_lose_their_places(server, clips, monkeypatch):
    def post():
        files = {"file": clips["word"].path.read_bytes()}
        url = f"{server.http_url}/v1/audio/transcriptions"
        return httpx.post(
            url, files=files, data={"language": "en"}, trust_env=False, timeout=PATIENCE_SECONDS
        )

    trickles = [dial(server, UPLOAD) for _ in range(2)]
    wait_until(lambda: metric(server, "ced_uploads_open") == 2)
    assert post().status_code == 503
    for trickle in trickles:
        trickle.close()
    wait_until(lambda: metric(server, "ced_uploads_open") == 0)
    with monkeypatch.context() as patch:
        patch.setattr(uploads, "STRIDE_SECONDS", 0.5)
        assert until_closed(dial(server, UPLOAD), b"a").startswith(b"HTTP/1.1 408")
    assert metric(server, "ced_uploads_open") == 0
    assert spoken(post().json()["text"]) == ["hello"]


@pytest.mark.parametrize(("share", "is_whole"), [(1, True), (0.4, False)])
def test_a_slow_upload_may_take_any_time_if_enough_of_it_keeps_coming(share, is_whole):
    piece, count = bytes(round(share * uploads.STRIDE_BYTES)), 25

    async def receive():
        loop.now += 0.9 * uploads.STRIDE_SECONDS
        for _ in range(3):  # a deadline that has passed takes effect
            await asyncio.sleep(0)
        return {"type": "http.request", "body": piece, "more_body": len(pieces) < count - 1}

    async def read():
        request = Request({"type": "http", "headers": []}, receive)
        async for each in uploads.limited_body(request, max_bytes=2**30, idle_seconds=3600):
            pieces.append(each)

    pieces = []
    outcome = nullcontext() if is_whole else pytest.raises(ServingError, match="stalled")
    with asyncio.Runner() as runner, outcome:
        loop = runner.get_loop()
        loop.now, loop.time = 0.0, lambda: loop.now
        runner.run(read())
    assert (b"".join(pieces) == count * piece) == is_whole


@pytest.mark.skipif(sys.platform == "win32", reason="needs ulimit")
def test_more_silent_connections_than_the_process_has_files_keep_no_one_out(clips):
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]
    with server_process(launcher=limited) as server, ExitStack() as held:
        earlier = held.enter_context(server.stream(language="en"))
        assert json.loads(earlier.recv())["type"] == "ready"
        for _ in range(300):
            held.enter_context(dial(server))
        assert spoken(committed(server.exchange([pcm(clips["word"].samples)], language="en"))) == ["hello"]
        earlier.send('{"type": "end"}')
        assert read_all(earlier)[-1]["type"] == "done"
        assert "gave way" in server.log() and "Traceback" not in server.log()


def test_the_event_loop_is_the_same_whatever_else_is_installed(server):
    pytest.importorskip("uvloop")
    with server.stream() as stream:
        stream.recv()
        loop = next(iter(server.service.sessions))._tasks[0].get_loop()
    assert isinstance(loop, asyncio.BaseEventLoop)
