"""Wyoming's own client against a real server."""

import asyncio
import io
import re
import select
import socket
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pytest
import soxr
from hearing import matches
from live_server import PATIENCE_SECONDS, pcm, pieces, running_server, server_process, spoken, wait_until

from ced.serving.connections import bind
from ced.serving.limits import Limits

pytest.importorskip("wyoming")
from wyoming.asr import Transcribe, Transcript, TranscriptChunk  # noqa: E402
from wyoming.audio import AudioChunk, AudioStart, AudioStop  # noqa: E402
from wyoming.client import AsyncTcpClient  # noqa: E402
from wyoming.error import Error  # noqa: E402
from wyoming.event import read_event  # noqa: E402
from wyoming.info import Describe, Info  # noqa: E402
from wyoming.ping import Ping  # noqa: E402

from ced.serving.wyoming import listen  # noqa: E402


@contextmanager
def wyoming_server(model, **limits):
    address = bind("127.0.0.1", 0)
    with running_server(model, listeners=[partial(listen, address)], limits=Limits(**limits)) as server:
        server.wyoming_port = address.socket.getsockname()[1]
        yield server


@pytest.fixture(scope="module")
def server(tiny):
    with wyoming_server(tiny, max_streams=1) as server:
        yield server


def dial(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)


def error_codes(connection):
    """Of the `error` events that come before the server closes."""
    with connection.makefile("rb") as file:
        events = list(iter(partial(read_event, io.BytesIO(file.read())), None))
    return [event.data["code"] for event in events if event.type == "error"]


def counted(server, code):
    return server.service.metrics.registry.get_sample_value("ced_errors_total", {"code": code}) or 0


def talk(port, *steps):
    """Sends each message. A string waits for the event of that type, and a function is called."""

    async def run():
        events = []
        async with AsyncTcpClient("127.0.0.1", port) as client, asyncio.timeout(PATIENCE_SECONDS):
            for step in steps:
                if callable(step):
                    step()
                elif isinstance(step, str):
                    events.append(await client.read_event())
                    while events[-1].type != step:
                        events.append(await client.read_event())
                else:
                    await client.write_event(step.event())
        return events

    return asyncio.run(run())


def speech(audio, rate=16000, width=2, channels=1):
    chunks = (AudioChunk(rate, width, channels, piece) for piece in pieces(audio, 4800))
    return [AudioStart(rate, width, channels), *chunks]


def transcripts(events):
    return [Transcript.from_event(event) for event in events if event.type == "transcript"]


def test_it_describes_itself(server, tiny):
    info, pong = talk(server.wyoming_port, Describe(), "info", Ping("hi"), "pong")
    [program] = Info.from_event(info).asr
    assert program.installed and program.supports_transcript_streaming and pong.data["text"] == "hi"
    assert (program.models[0].name, program.models[0].languages) == (tiny.name, list(tiny.languages))


def test_chunks_come_before_the_audio_stops_and_a_connection_serves_twice(server, clips):
    kitchen, train = clips["kitchen"], clips["train"]
    wide = (np.repeat(soxr.resample(train.samples, 16000, 48000), 2) * 2**30).astype("<i4").tobytes()
    first = [Transcribe("any-name", "en-GB"), *speech(pcm(kitchen.samples)), "transcript-chunk", AudioStop()]
    second = [*speech(wide, 48000, 4, 2), AudioStop()]
    events = talk(server.wyoming_port, *first, "transcript-stop", *second, "transcript-stop")
    for heard, clip in zip(transcripts(events), (kitchen, train), strict=True):
        assert matches(heard.text, clip.text) and heard.language == "en"
    start, *chunks, whole = events[: [event.type for event in events].index("transcript-stop")]
    assert start.type == "transcript-start" and len(chunks) > 2
    assert TranscriptChunk.from_event(chunks[-1]).text == whole.data["text"]


def test_a_request_that_follows_audio_start_applies_to_that_utterance(server, clips):
    start, *chunks = speech(pcm(clips["word"].samples))
    request = Transcribe(language="en", transcript_names=["HELLO"])
    events = talk(server.wyoming_port, start, request, *chunks, AudioStop(), "transcript-stop")
    assert transcripts(events)[0].text.strip(".!") == "HELLO"


def test_no_audio_gives_an_empty_transcript(server):
    assert transcripts(talk(server.wyoming_port, Transcribe(), AudioStop(), "transcript-stop"))[0].text == ""


def test_the_first_names_are_key_terms_and_a_dropped_client_frees_its_slot(server, caplog):
    request = Transcribe(
        transcript_names=[f"Lamp {number}" for number in range(1100)], transcript_terms=["dim"]
    )
    seen = []

    def look():
        seen.extend(session.settings.keyterms for session in server.service.sessions)

    talk(server.wyoming_port, request, AudioStart(16000, 2, 1), "transcript-start", look)
    assert seen == [tuple(request.transcript_names[:1000])]
    assert "101 of a client's 1101 key terms were left out" in caplog.text
    wait_until(lambda: not server.service.sessions)


def test_faults_come_as_error_events(server):
    def fault(*steps):
        wait_until(lambda: not server.service.sessions)
        return Error.from_event(talk(server.wyoming_port, *steps, "error")[-1])

    start = AudioStart(16000, 2, 1)
    assert "unknown language" in fault(Transcribe(language="xx"), start).text
    assert "width" in fault(AudioStart(16000, 7, 1)).text
    assert "changed" in fault(start, AudioChunk(8000, 2, 1, bytes(320))).text
    with server.stream():
        assert talk(server.wyoming_port, start, "error")[-1].data["code"] == "busy"


START = b'{"type": "audio-start", "data": {"rate": 16000, "width": 2, "channels": 1}}\n'
MALFORMED = {
    "huge payload": (b'{"type": "audio-chunk", "payload_length": 1099511627776}\n', "too_large"),
    "endless line": (b"x" * 1_000_000, "too_large"),
    "rate": (b'{"type": "audio-start", "data": {"rate": "fast"}}\n', "bad_message"),
    "names": (b'{"type": "transcribe", "data": {"transcript_names": [1]}}\n', "bad_message"),
    "data": (b'{"type": "ping", "data": 3}\n', "bad_message"),
    "list": (b"[]\n", "bad_message"),
    "type": (b'{"type": 3}\n', "bad_message"),
    "not json": (b"GET / HTTP/1.1\r\n\r\n", "bad_message"),
    "not utf-8": (b'{"type": "\xff"}\n', "bad_message"),
    "data not json": (b'{"type": "ping", "data_length": 3}\nabc', "bad_message"),
    "negative data length": (b'{"type": "ping", "data_length": -1}\n', "bad_message"),
    "negative payload length": (b'{"type": "ping", "payload_length": -1}\n', "bad_message"),
    "data not an object": (b'{"type": "ping", "data_length": 2}\n[]', "bad_message"),
    "cut short": (b'{"type": "ping", "data_length": 30}\n{}', "bad_message"),
    "half a character": (b'{"type": "ping", "data": {"text": "\\ud800"}}\n', "bad_message"),
    "in an utterance, with more behind it": (START + b"{\n" + bytes(1_000_000), "bad_message"),
}


@pytest.mark.parametrize(("sent", "code"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_event_gets_an_error_and_ends_only_its_connection(server, caplog, sent, code):
    wait_until(lambda: not server.service.sessions)
    before = counted(server, code)
    with dial(server.wyoming_port) as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        assert error_codes(connection) == [code]
    assert counted(server, code) == before + 1 and caplog.text.count(code) == 1
    assert talk(server.wyoming_port, Describe(), "info")


def test_a_silent_or_trickling_connection_is_ended_sooner_than_an_idle_websocket(tiny, monkeypatch):
    monkeypatch.setattr("ced.serving.wyoming.EVENT_SECONDS", 0.5)
    with wyoming_server(tiny, idle_seconds=3600) as server, ExitStack() as stack:
        silent, stalled, trickling = (stack.enter_context(dial(server.wyoming_port)) for _ in range(3))
        stalled.sendall(START)
        trickling.sendall(b'{"type": "ping", "payload_length": 1000000}\n')
        wait_until(lambda: trickling.send(b" ") and select.select([trickling], [], [], 0)[0])
        assert [error_codes(each) for each in (trickling, silent, stalled)] == [["idle_timeout"]] * 3
        assert counted(server, "idle_timeout") == 3 and not server.service.sessions


def test_silent_connections_give_way_to_new_clients_and_an_utterance_does_not(server, clips):
    before, port = counted(server, "busy"), server.wyoming_port
    with ExitStack() as stack:

        def crowd():
            silent = [stack.enter_context(dial(port)) for _ in range(40)]
            assert [error_codes(each) for each in silent[:36]] == [["busy"]] * 36
            with dial(port) as newcomer, newcomer.makefile("rb") as replies:
                newcomer.sendall(b'{"type": "describe"}\n')
                assert read_event(replies).type == "info"

        audio = speech(pcm(clips["word"].samples))
        events = talk(
            port, Transcribe(language="en"), *audio, "transcript-start", crowd, AudioStop(), "transcript"
        )
    assert spoken(transcripts(events)[0].text) == ["hello"] and counted(server, "busy") >= before + 37


def test_a_transcript_is_whole_though_its_chunks_have_a_limit(server, clips, monkeypatch):
    monkeypatch.setattr("ced.serving.wyoming.MAX_CHUNK_CHARACTERS", 12)
    sent = [Transcribe(language="en"), *speech(pcm(clips["kitchen"].samples)), AudioStop()]
    events = talk(server.wyoming_port, *sent, "transcript")
    whole, last_chunk = transcripts(events)[0].text, TranscriptChunk.from_event(events[-2]).text
    assert matches(whole, clips["kitchen"].text) and last_chunk == whole[-12:].strip()


def test_the_flag_opens_the_port_and_sigterm_gives_the_last_words(clips):
    with server_process("--wyoming-port", "0") as server:
        port = int(re.search(r"Wyoming at 127.0.0.1 port (\d+)", server.log())[1])
        sent = [Transcribe(language="en"), *speech(pcm(clips["kitchen"].samples)), Ping(), "pong"]
        events = talk(port, *sent, server.process.terminate, "error")
        assert matches(transcripts(events)[0].text, clips["kitchen"].text)
        assert Error.from_event(events[-1]).code == "shutting_down"
        assert server.process.wait(PATIENCE_SECONDS) == 0 and "Traceback" not in server.log()
