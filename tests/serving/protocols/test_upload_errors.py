"""An upload that fails through no fault of its own gets its protocol's error, and is counted."""

import httpx
import pytest
from full_disk import disk_full_after
from live_server import PATIENCE_SECONDS, running_server

from ced.serving.limits import MIB, Limits

PATHS = ["/v1/listen", "/v1/audio/transcriptions", "/v1/audio/translations"]
ROOM_BYTES = 2 * MIB  # a form's first MiB stays in memory


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny, limits=Limits(max_uploads=1)) as server:
        yield server


def upload(server, path, audio):
    body = {"content": audio} if path == "/v1/listen" else {"files": {"file": audio}}
    return httpx.post(server.http_url + path, **body, trust_env=False, timeout=PATIENCE_SECONDS)


def fault(path, reply):
    record = reply.json()
    if path == "/v1/listen":
        return reply.status_code, record["err_code"].lower(), record["err_msg"]
    assert record["error"]["type"] == "server_error"
    return reply.status_code, record["error"]["code"], record["error"]["message"]


def counted(server, code):
    return server.service.metrics.registry.get_sample_value("ced_errors_total", {"code": code})


@pytest.mark.parametrize("excess_bytes", [1, MIB], ids=["at the last buffered byte", "in the middle"])
@pytest.mark.parametrize("path", PATHS)
def test_a_full_temporary_disk(server, path, excess_bytes):
    before = counted(server, "busy")
    with disk_full_after(ROOM_BYTES):
        reply = upload(server, path, bytes(ROOM_BYTES + excess_bytes))
    cause = "the server cannot store the upload in its temporary folder: File too large"
    assert fault(path, reply) == (503, "busy", cause)
    assert counted(server, "busy") == before + 1
    assert upload(server, path, b"no audio").status_code == 400  # so the only place is free again


@pytest.mark.parametrize("path", PATHS)
def test_any_other_fault_keeps_its_details_for_the_log(server, path, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise RuntimeError("a secret")

    before = counted(server, "internal")
    monkeypatch.setattr("ced.audio.files.AudioReader", fail)
    reply = upload(server, path, b"audio")
    assert fault(path, reply)[:2] == (500, "internal") and counted(server, "internal") == before + 1
    assert "a secret" in caplog.text and "a secret" not in reply.text
