"""`ced serve` and `ced send` as commands."""

import json
import os
import runpy
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from hearing import matches
from live_server import (
    PATIENCE_SECONDS,
    certificate,
    committed,
    pcm,
    read_all,
    read_until,
    running_server,
    server_process,
    spoken,
)

from ced.cli.main import main


def ced(capsys, *arguments):
    with pytest.raises(SystemExit) as caught:
        main([str(argument) for argument in arguments])
    return caught.value.code or 0, *capsys.readouterr()


def test_sigterm_gives_every_stream_its_last_words_and_the_log_holds_no_secret(clips):
    variables = {"CED_API_KEY": "other,sesame", "CED_MAX_STREAMS": "2", "CED_LANGUAGE": "en"}
    with server_process("--drain-seconds", str(PATIENCE_SECONDS), **variables) as server:
        with server.stream(api_key="wrong-guess") as refused:
            assert read_all(refused)[0]["code"] == "unauthorized"
        with (
            server.stream(api_key="sesame", vad="false", look_ahead_ms=1280, prompt="Ottoline") as speaker,
            server.stream(api_key="sesame") as silent,
        ):
            read_until(silent, "ready")
            with server.stream(api_key="sesame") as third:
                assert read_all(third)[0]["code"] == "busy"
            speaker.send(pcm(clips["kitchen"].samples))
            speaker.send('{"type": "configure"}')
            early = read_until(speaker, "configured")
            assert "kitchen" not in committed(early)
            server.process.send_signal(signal.SIGTERM)
            late, rest = read_all(speaker), read_all(silent)
        assert matches(committed(early + late), clips["kitchen"].text)
        for records, closed in ((late, speaker), (rest, silent)):
            assert {"type": "closing", "reason": "shutting_down"} in records
            assert (records[-1]["type"], closed.close_code) == ("done", 1012)
        assert server.process.wait(PATIENCE_SECONDS) == 0
        assert "(unauthorized): the API key is wrong" in server.log() and "limit of 2" in server.log()
        assert not [
            text for text in ("sesame", "guess", "Ottoline", "kitchen", "Traceback") if text in server.log()
        ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--max-streams", "0"], "max_streams must be"),
        (["--api-key", ""], "key is empty"),
        (["--api-key-file", "missing.txt"], "cannot read missing.txt"),
        (["--tls-key", "key.pem"], "needs --tls-cert"),
        (["--tls-cert", __file__], "not a PEM certificate"),
        (["--allow-origin", "app.example"], "https://app.example"),
        (["--latency", "none"], "unknown latency"),
    ],
)
def test_a_bad_flag_is_one_line(capsys, flags, cause):
    code, _, error = ced(capsys, "serve", "--port", 0, "--model", "tiny", *flags)
    assert code == 1 and cause in error and error.count("\n") == 1


def test_a_port_in_use(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, error = ced(capsys, "serve", "--port", taken.getsockname()[1])
    assert code == 1 and "in use" in error


@pytest.mark.parametrize(
    ("flags", "host", "warning"),
    [
        ([], "127.0.0.1", ""),
        (["--host", "0.0.0.0"], "0.0.0.0", "no API key"),
        (["--host", "0.0.0.0", "--api-key", "k"], "0.0.0.0", "unencrypted"),
    ],
)
def test_loopback_is_the_default_and_exposure_is_warned_of(
    tiny, capsys, caplog, monkeypatch, flags, host, warning
):
    def bind_nothing(host, *_):
        hosts.append(host)
        return type("Address", (), {"host": host})

    hosts = []
    monkeypatch.setattr("ced.serving.connections.bind", bind_nothing)
    monkeypatch.setattr("ced.serving.app.serve", lambda *arguments, **options: None)
    monkeypatch.setattr("ced.load", lambda *arguments, **options: tiny, raising=False)
    assert (ced(capsys, "serve", *flags)[0], hosts) == (0, [host])
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert [warning in line for line in warnings] == ([True] if warning else [])


def test_a_kubernetes_service_called_ced_sets_no_port_and_a_comment_is_no_key(tiny, capsys, monkeypatch):
    def bind_nothing(host, port, *_):
        ports.append(port)
        return type("Address", (), {"host": host})

    ports, served = [], []
    monkeypatch.setattr("ced.serving.connections.bind", bind_nothing)
    monkeypatch.setattr("ced.serving.app.serve", lambda service, *_: served.append(service.config.api_keys))
    monkeypatch.setattr("ced.load", lambda *arguments, **options: tiny, raising=False)
    monkeypatch.setenv("CED_API_KEY", "sesame # billing team")
    for port in ("tcp://127.0.0.1:80", "9000"):
        monkeypatch.setenv("CED_PORT", port)
        monkeypatch.setenv("CED_WYOMING_PORT", "tcp://127.0.0.1:10300")
        assert ced(capsys, "serve")[0] == 0
    assert (ports, served) == ([8000, 9000], [("sesame",)] * 2)


def health_check(server, **variables):
    script = Path(__file__).parents[2] / "server" / "healthcheck.py"
    variables |= {"CED_HOST": "0.0.0.0", "CED_PORT": str(server.port)}
    return subprocess.run([sys.executable, script], env=os.environ | variables).returncode


def test_the_images_health_check_passes_a_server_that_is_not_ready(tiny):
    with running_server(tiny) as server:
        server.service.draining = True
        assert health_check(server) == 0


def test_the_images_health_check_takes_no_port_from_a_service_link(monkeypatch):
    def connect_nowhere(address, *_):
        raise ConnectionRefusedError(address)

    monkeypatch.setattr(socket, "create_connection", connect_nowhere)
    monkeypatch.setenv("CED_PORT", "tcp://127.0.0.1:80")
    with pytest.raises(ConnectionRefusedError, match="8000"):
        runpy.run_path(str(Path(__file__).parents[2] / "server" / "healthcheck.py"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(tiny, clips, tmp_path, capsys, monkeypatch):
    cert, key = certificate(tmp_path)
    with running_server(tiny, tls=(cert, key), stream_defaults={"language": "en"}) as server:
        with server.stream({"ssl": ssl.create_default_context(cafile=cert)}) as secure:
            assert json.loads(secure.recv())["type"] == "ready"
        assert health_check(server, CED_TLS_CERT=str(cert)) == 0
        send = ("send", clips["word"].path, "--fast", "--url", server.http_url)
        code, _, error = ced(capsys, *send)
        assert code == 1 and "certificate" in error
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        assert spoken(ced(capsys, *send)[1]) == ["hello"]


def test_send(tiny, clips, capsys, tmp_path):
    path = clips["word"].path
    with running_server(tiny, api_keys=("sesame",)) as server:
        send = ("send", "--url", server.ws_url, "--language", "en")
        code, text, _ = ced(capsys, *send, path, "--api-key", "sesame")
        assert (code, spoken(text)) == (0, ["hello"])
        assert ced(capsys, *send, path, "--api-key", "sesame", "--fast", "-o", tmp_path / "word.srt")[0] == 0
        assert "-->" in (tmp_path / "word.srt").read_text()
        code, lines, error = ced(capsys, *send, path, "--format", "jsonl")
        assert (code, json.loads(lines)["code"], error) == (
            1,
            "unauthorized",
            "ced: error: this server needs an API key\n",
        )
        assert ced(capsys, *send, tmp_path / "missing.wav")[0] == 1


def test_send_with_no_server(clips, capsys):
    with socket.socket() as silent:  # bound, so that nothing else can be there, but not listening
        silent.bind(("127.0.0.1", 0))
        code, _, error = ced(
            capsys, "send", clips["word"].path, "--url", f"127.0.0.1:{silent.getsockname()[1]}"
        )
    assert code == 1 and "ced serve" in error and error.count("\n") == 1


def test_a_server_of_raw_audio_loads_neither_ffmpeg_nor_the_hubs_client(tiny, clips):
    with server_process(PYTHONPROFILEIMPORTTIME="1") as server:
        assert spoken(committed(server.exchange([pcm(clips["word"].samples)], language="en")))
        imported = {line.rpartition("|")[2].strip() for line in server.log().splitlines()}
    assert "numpy" in imported
    assert not imported & {"av", "huggingface_hub.errors", "torch"}
