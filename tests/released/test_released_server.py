"""A release's clients work with today's server, and today's client with a release's server."""

import asyncio
import json
import os
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import pytest
import server_surface
from as_a_user import EVERY_SETTING, SAMPLES, read_int16
from live_server import PATIENCE_SECONDS, committed, events_of, running_server, server_process, spoken
from superset import assert_kept, for_each_release, read, shapes_by_type
from websockets.asyncio.server import serve

from ced.serving.client import connect

PARTS = ["routes", "info", "queries", "client", "deepgram", "openai", "errors", "metrics", "notices"]


def read_conversation(release):
    rows = read(release / "conversation.jsonl")
    sent, received = ([row[side] for row in rows if side in row] for side in ("sent", "received"))
    return rows[0]["query"], sent, received


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny) as server:
        yield server


@for_each_release("conversation.jsonl")
def test_a_stored_conversation_goes_the_same_way(release, server):
    query, sent, released = read_conversation(release)
    today = server_surface.converse(server, query, sent)
    assert today[0]["type"] == "ready"
    assert_kept(shapes_by_type(events_of(released)), shapes_by_type(today))
    assert spoken(committed(today)) == spoken(committed(released))

    def answers(messages):
        return [each for each in messages if each["type"] in ("flushed", "configured", "done")]

    for before, now in zip(answers(released), answers(today), strict=True):
        assert_kept({name: value for name, value in before.items() if not name.endswith("text")}, now)
    # A client that asks for nothing new sees no new event.
    assert {each["type"] for each in events_of(today)} == {each["type"] for each in events_of(released)}


@for_each_release("stream_file.py")
def test_the_released_example_runs(release, server):
    command = [sys.executable, release / "stream_file.py", SAMPLES / "kitchen.wav", server.ws_url]
    variables = os.environ | {"CED_API_KEY": "unneeded"}
    run = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert spoken(run.stdout) == spoken((SAMPLES / "kitchen.txt").read_text(encoding="utf-8")), run.stderr


@for_each_release("conversation.jsonl")
def test_the_client_reads_a_stored_conversation_whole(release):
    _, sent, received = read_conversation(release)
    asked = {}

    async def replay(socket):
        asked.update(parse_qs(urlsplit(socket.request.path).query))
        await socket.send(json.dumps(received[0]))
        async for message in socket:
            if isinstance(message, str) and json.loads(message)["type"] == "end":
                for answer in received[1:]:
                    await socket.send(json.dumps(answer))
                return

    async def listen():
        async with serve(replay, "127.0.0.1", 0) as server, asyncio.timeout(PATIENCE_SECONDS):
            url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with connect(url, reconnect_seconds=0, **EVERY_SETTING) as stream:
                for message in sent:
                    if "sample" in message:
                        await stream.send(read_int16(message["sample"]))
                    elif message["type"] != "keep_alive":
                        await getattr(stream, message.pop("type"))(**message)
                return [event.to_dict() async for event in stream]

    for released, today in zip(events_of(received), asyncio.run(listen()), strict=True):
        assert_kept(released, today)
    # That server refuses a name that it does not know.
    known = {query.partition("=")[0] for query in read(release / "server.json")["queries"]}
    assert asked.keys() <= known


@pytest.fixture(scope="module")
def described():
    with server_process("--max-streams", "2") as server:
        return server_surface.describe_server(server)


@for_each_release("server.json")
@pytest.mark.parametrize("part", PARTS)
def test_the_server_has_all_that_was_released(release, part, described):
    assert_kept(read(release / "server.json")[part], described[part])


@for_each_release("server.json")
def test_every_error_code_keeps_its_name(release, described):
    series = [f"ced_errors_total code={code}" for code in read(release / "server.json")["error_codes"]]
    assert_kept(series, described["metrics"]["ced_errors"]["series"])
