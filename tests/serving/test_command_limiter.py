"""A client that sends costly commands too fast waits, and others do not. No test here waits for the clock."""

import asyncio
import json
import threading
from contextlib import contextmanager
from functools import partial
from weakref import WeakValueDictionary

import httpx
import pytest
from live_server import PATIENCE_SECONDS, read_all, read_until, running_server, wait_until

from ced.decoding import keyterms
from ced.serving import limits
from ced.serving.connections import bind
from ced.serving.limits import Limits

LISTS = [[f"{index:04}".ljust(100, letter) for index in range(1000)] for letter in "abc"]
WAITS = [10.5, 30.75]  # of the second and third list, on a clock that stands still: each costs 20.25 s
AUDIO = bytes(3200)


@pytest.fixture
def clock(monkeypatch, still_clock):
    """The rate limit's clock. `waits` has each wait that a client was given, none of which takes any time."""

    async def sleep(seconds):
        clock.waits.append(round(seconds, 2))
        while clock.is_holding:
            await asyncio.sleep(0.01)

    clock = still_clock("limits")
    clock.waits, clock.is_holding = [], False
    monkeypatch.setattr(limits, "sleep", sleep)
    return clock


@pytest.fixture
def builders(monkeypatch):
    """The thread that built each list. Only its first term is built, to keep the tests quick."""

    def build(self, tokenizer, terms, real=keyterms.KeyTerms.__init__):
        names.append(threading.current_thread().name.split("_")[0])
        real(self, tokenizer, terms[:1])

    names = []
    monkeypatch.setattr(keyterms.KeyTerms, "__init__", build)
    monkeypatch.setattr(keyterms, "_IN_USE", WeakValueDictionary())
    keyterms.key_terms.cache_clear()
    yield names
    keyterms.key_terms.cache_clear()


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny) as server:
        yield server


def configure(terms):
    return json.dumps({"type": "configure", "keyterms": terms})


def test_an_agent_that_changes_a_long_list_and_flushes_at_every_turn_never_waits(clock):
    async def converse(own):
        for turn in range(200):
            await own.pay_for_change([f"{turn:03} name {index:03}" for index in range(1000)])
            await own.pay_for_flush(0.5)
            await own.pay_for_flush(0.0)
            clock.now += 3

    asyncio.run(converse(limits.CommandLimiter()))
    assert clock.waits == []


def test_a_repeated_list_is_paid_for_once_and_no_price_is_over_half_a_minute(clock):
    async def change(own):
        for terms in [LISTS[0]] * 10 + [["x" * 4_000_000]]:
            await own.pay_for_change(terms)

    asyncio.run(change(limits.CommandLimiter()))
    assert clock.waits == [20.7]


def test_ceds_own_protocol(server, clock, builders):
    records = server.exchange(map(configure, LISTS))
    assert [record["type"] for record in records] == ["ready", *["configured"] * 3, "done"]
    assert (clock.waits, builders) == (WAITS, ["ced-terms"] * 3)


def test_replacements_are_paid_for_by_their_length(server, clock):
    pairs = {f"phrase {index:04}": "x" * 281 for index in range(1000)}  # 300 characters each, in JSON
    server.exchange([json.dumps({"type": "configure", "replace": pairs})] * 3)
    assert clock.waits == [0.1, 15.15]


def test_deepgram(server, clock, builders):
    with server.socket("/v1/listen", encoding="linear16", sample_rate=16000) as socket:
        for terms in LISTS:
            socket.send(json.dumps({"type": "Configure", "keyterms": terms}))
        socket.send('{"type": "CloseStream"}')
        assert [record["type"] for record in read_all(socket)].count("ConfigureSuccess") == 3
    assert (clock.waits, builders) == (WAITS, ["ced-terms"] * 3)


@pytest.mark.parametrize("delays", [[None] * 3, ["low", "high", "low"]], ids=["one stream", "new streams"])
def test_openai_realtime(server, clock, builders, delays):
    with server.socket("/v1/realtime") as socket:
        for terms, delay in zip(LISTS, delays, strict=True):
            session = {"audio": {"input": {"transcription": {"keywords": terms, "delay": delay}}}}
            socket.send(json.dumps({"type": "session.update", "session": session}))
            socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": "A" * 16_000}))
        socket.send('{"type": "input_audio_buffer.clear"}')
        read_until(socket, "input_audio_buffer.cleared")
    assert clock.waits[0] == pytest.approx(WAITS[0], abs=0.2)
    assert clock.waits[-1] == pytest.approx(WAITS[-1], abs=0.2)
    assert builders == ["ced-terms"] * 3


def test_wyoming(tiny, clock, builders):
    pytest.importorskip("wyoming")
    from wyoming.asr import Transcribe
    from wyoming.audio import AudioChunk, AudioStop
    from wyoming.client import AsyncTcpClient

    from ced.serving.wyoming import listen

    async def speak(port):
        async with AsyncTcpClient("127.0.0.1", port) as client, asyncio.timeout(PATIENCE_SECONDS):
            for terms in LISTS:
                for message in (
                    Transcribe(transcript_terms=terms),
                    AudioChunk(16000, 2, 1, AUDIO),
                    AudioStop(),
                ):
                    await client.write_event(message.event())
                while (await client.read_event()).type != "transcript-stop":
                    pass

    address = bind("127.0.0.1", 0)
    with running_server(tiny, listeners=[partial(listen, address)]):
        asyncio.run(speak(address.socket.getsockname()[1]))
    assert (clock.waits, builders) == (WAITS, ["ced-terms"] * 3)


def test_an_uploads_list_holds_up_no_step(server, clips, clock, builders):
    form = {"files": {"file": clips["word"].path.read_bytes()}, "data": {"keywords[]": LISTS[0]}}
    reply = httpx.post(f"{server.http_url}/v1/audio/transcriptions", **form, trust_env=False, timeout=None)
    assert (reply.status_code, clock.waits, builders) == (200, [], ["ced-terms"])


def test_flushes_with_hardly_any_audio_between_them(server, clock):
    flush = '{"type": "flush"}'
    records = server.exchange([2 * AUDIO, flush] * 20 + [AUDIO, flush] * 17)
    assert [record["type"] for record in records].count("flushed") == 37
    assert clock.waits == [2.0, 4.0]


@contextmanager
def holding(clock):
    clock.is_holding = True
    try:
        yield
    finally:
        clock.is_holding = False


def test_a_client_that_waits_holds_up_nobody_and_is_not_taken_for_idle(tiny, clock, builders, still_clock):
    idle_clock = still_clock("session")
    with running_server(tiny) as server, server.stream() as greedy:
        with holding(clock):
            for terms in LISTS[:2]:
                greedy.send(configure(terms))
            wait_until(lambda: clock.waits)
            newcomer = server.exchange([configure(LISTS[2])])
            assert [record["type"] for record in newcomer] == ["ready", "configured", "done"]
            read_until(greedy, "configured")
            idle_clock.advance(2 * Limits().idle_seconds)
            idle_clock.wait_until_noticed()
        greedy.send('{"type": "end"}')
        assert [record["type"] for record in read_all(greedy)] == ["configured", "done"]
    assert clock.waits == WAITS[:1]
