import base64
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from live_server import PATIENCE_SECONDS, pieces, running_server, spoken
from media import g711
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

BRIDGE = Path(__file__).parents[2] / "server" / "telephone_bridge.py"


@pytest.fixture(scope="module")
def bridge(tiny):
    with running_server(tiny, stream_defaults={"language": "en"}) as server:
        command = [sys.executable, BRIDGE, "--port", "0", "--url", server.ws_url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                process.url = process.stderr.readline().split()[-1]
                yield process
            finally:
                process.kill()


@contextmanager
def call(bridge, name):
    with connect(bridge.url, proxy=None) as socket:
        socket.send(json.dumps({"event": "connected", "protocol": "Call", "version": "1.0.0"}))
        socket.send(json.dumps({"event": "start", "start": {"callSid": name}}))
        yield socket


def media(samples, track, start_ms=0):
    audio = g711(samples, "mulaw")
    for index, piece in enumerate(pieces(audio, 160)):
        fields = {
            "track": track,
            "timestamp": str(start_ms + 20 * index),
            "payload": base64.b64encode(piece).decode(),
        }
        yield json.dumps({"event": "media", "media": fields})


def test_each_track_of_a_call_gives_its_turns(bridge, clips):
    said = {"inbound": clips["weather"], "outbound": clips["train"]}
    with call(bridge, "CA1") as socket:
        for track, clip in said.items():
            for message in media(clip.samples, track):
                socket.send(message)
        socket.send('{"event": "stop"}')
        turns = [json.loads(bridge.stdout.readline()) for _ in said]
    assert {turn["call"] for turn in turns} == {"CA1"}
    assert {turn["track"]: spoken(turn["text"])[-2:] for turn in turns} == {
        track: spoken(clip.text)[-2:] for track, clip in said.items()
    }


def test_lost_audio_counts_as_a_pause_and_a_dropped_call_keeps_its_words(bridge, clips):
    clip = clips["weather"]
    with call(bridge, "CA2") as socket:
        for message in (*media(clip.samples, "inbound"), *media(clip.samples, "inbound", start_ms=9000)):
            socket.send(message)
    for _ in range(2):
        assert spoken(json.loads(bridge.stdout.readline())["text"])[-2:] == spoken(clip.text)[-2:]


def test_a_bad_message_ends_its_call_with_the_cause(bridge):
    with call(bridge, "CA3") as socket:
        socket.send(json.dumps({"event": "media", "media": {"payload": "not base64!"}}))
        with pytest.raises(ConnectionClosed, match="1011"):
            socket.recv(PATIENCE_SECONDS)
    assert "base64" in bridge.stderr.readline()
