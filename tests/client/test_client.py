"""The Python client and the examples, against real servers."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import websockets
from hearing import has_each_word_once
from live_server import PATIENCE_SECONDS, pcm, running_server, spoken
from spoken import dialogue, hesitating, side_by_side, silence, without_pauses, word_errors

from ced import AudioError, Commit, SettingsError, StreamClosedError, Transcript
from ced.errors import ServingError
from ced.serving.client import connect, stream_events
from ced.serving.client.dialing import stream_url

EXAMPLES = Path(__file__).parents[2] / "server"


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny, stream_defaults={"language": "en"}) as server:
        yield server


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE_SECONDS))


async def collect(events):
    return [event async for event in events]


@asynccontextmanager
async def relay(server, cuts):
    """Passes messages on, and drops the connection after one that holds all the texts of the next cut."""
    cuts = list(cuts)

    async def upward(client, upstream):
        with suppress(websockets.ConnectionClosed):
            async for message in client:
                await upstream.send(message)

    async def join(client):
        async with websockets.connect(
            server.ws_url + client.request.path, proxy=None, max_queue=None
        ) as upstream:
            sending = asyncio.create_task(upward(client, upstream))
            async for message in upstream:
                await client.send(message)
                if cuts and all(text in message for text in cuts[0]):
                    cuts.pop(0)
                    break
            sending.cancel()
        await client.close(1011)

    async with websockets.serve(join, "127.0.0.1", 0, max_queue=None) as listener:
        yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("localhost:8000", "ws://localhost:8000/v1/stream?vad=false"),
        ("https://a.example/asr/", "wss://a.example/asr/v1/stream?vad=false"),
        ("ws://[::1]:1/v1/stream?language=de", "ws://[::1]:1/v1/stream?language=de&vad=false"),
    ],
)
def test_addresses_as_people_write_them(url, expected):
    assert stream_url(url, {"vad": False, "language": None}) == expected


@pytest.mark.parametrize("url", ["", "ftp://a.example", "localhost:port", "ws://["])
def test_what_is_no_address(url):
    with pytest.raises(SettingsError, match="not a server's address"):
        stream_url(url, {})


def test_the_client_gives_the_librarys_events(server, tiny, clips):
    samples = clips["word"].samples
    local = tiny.stream(language="en")
    expected = local.feed(samples) + local.flush() + local.configure(chunk_ms=640)
    expected += local.feed(samples) + local.reset() + local.feed(samples) + local.finish()

    async def converse():
        async with connect(server.http_url) as stream:
            assert stream.ready["model"] == "tiny"
            with pytest.raises(AudioError):
                await stream.send(np.array([np.nan]))
            await stream.send(samples)
            await stream.flush()
            await stream.configure(chunk_ms=640)
            await stream.send(samples)
            await stream.reset()
            await stream.send(samples)
            await stream.end()
            with pytest.raises(StreamClosedError):
                await stream.send(samples)
            return await collect(stream)

    assert run(converse()) == expected


def test_a_refusal_raises_its_code(server):
    with pytest.raises(ServingError, match="unknown language") as caught:
        run(collect(stream_events(server.ws_url, [], language="klingon")))
    assert caught.value.code == "bad_settings"


def test_a_source_that_fails_gives_its_words_first(server, clips):
    def blocks():
        yield clips["word"].samples
        raise AudioError("cut short")

    async def converse():
        async for event in stream_events(server.ws_url, blocks()):
            events.append(event)

    events = []
    with pytest.raises(AudioError, match="cut short"):
        run(converse())
    assert spoken(Transcript.from_events(events).text) == ["hello"]


def test_lost_connections_lose_and_double_no_word(server, clips):
    pause = np.zeros(20000, np.float32)
    samples = np.concatenate([pause, pause, clips["kitchen"].samples, pause, clips["train"].samples])
    cuts = [('"commit"', "lights"), ('"segment"',), ('"commit"', "brother"), ('"commit"', "early")]
    notices = []

    async def converse():
        async with relay(server, cuts) as url:
            return await collect(stream_events(url, [samples], on_notice=notices.append))

    events = run(converse())
    resent_from = [notice["resent_from"] for notice in notices if notice["type"] == "reconnected"]
    assert len(resent_from) == 4 and resent_from[-1] > 5
    transcript = Transcript.from_events(events)
    assert has_each_word_once(transcript.text, f"{clips['kitchen'].text} {clips['train'].text}")
    assert transcript.text == events[-1].text == " ".join(part.text.strip() for part in transcript.segments)
    assert transcript.duration == pytest.approx(len(samples) / 16000, abs=0.01)
    for times in ([event.audio_time for event in events], [word.end for word in transcript.words]):
        assert times == sorted(times)


@pytest.mark.parametrize("finished", [False, True])
def test_speakers_keep_their_numbers_through_a_lost_connection(tiny_with_speakers, clips, finished):
    audio, notices = dialogue(clips, gap=1.5), []
    options = {"finished": finished, "early_speakers": finished, "on_notice": notices.append}

    async def converse(server):
        async with relay(server, [('"commit"', "windy")]) as url, connect(url, **options) as stream:
            await stream.send(audio)
            await stream.end()
            return await collect(stream), stream.voices

    async def refused(server, voices):
        async with connect(server.ws_url, voices=voices):
            pass

    with running_server(tiny_with_speakers, stream_defaults={"language": "en", "speakers": True}) as server:
        events, voices = run(converse(server))
        with pytest.raises(ServingError, match="damaged"):
            run(refused(server, voices[:-9]))
    words = Transcript.from_events(events).words
    [resent_from] = [notice["resent_from"] for notice in notices if notice["type"] == "reconnected"]
    assert resent_from > 2
    assert [speaker for speaker, _ in groupby(word.speaker for word in words)] == [0, 1, 0]
    said = " ".join(word.text for word in words)
    assert [spoken(said).count(word) for word in ("kitchen", "windy", "brother")] == [1, 1, 1]


def test_a_turn_is_whole_after_a_lost_connection(server, clips):
    async def converse():
        async with relay(server, [('"commit"', "lights"), ('"commit"', "windy")]) as url:
            return await collect(stream_events(url, [hesitating(clips, 0.5)], language="en", turns=True))

    events = run(converse())
    turns = [event.text for event in events if event.type == "turn_end"]
    assert len(turns) == 2 and " ".join(turns) == events[-1].text


def test_turns_asked_for_in_mid_stream(server, clips):
    async def converse():
        async with connect(server.ws_url, language="en", vad=False) as stream:
            with pytest.raises(SettingsError, match="vad"):
                await stream.configure(turns=True)
        async with connect(server.ws_url, language="en") as stream:
            await stream.send(np.pad(clips["kitchen"].samples, (0, 24_000)))
            await stream.configure(turns=True)
            await stream.send(clips["weather"].samples)
            await stream.end()
            return await collect(stream)

    [turn] = [event.text for event in run(converse()) if event.type == "turn_end"]
    assert "weather" in turn and "kitchen" not in turn


def test_a_restarted_server_takes_over_in_the_middle_of_a_word(tiny, clips):
    first, second = np.split(clips["weather"].samples, [27000])

    async def converse():
        old = running_server(tiny)
        server = await asyncio.to_thread(old.__enter__)
        async with connect(server.ws_url, language="en", reconnect_seconds=PATIENCE_SECONDS) as stream:
            await stream.send(first)
            events = [await anext(aiter(stream))]
            await asyncio.to_thread(old.__exit__, None, None, None)
            await stream.send(second)
            await stream.end()
            with running_server(tiny, port=server.port):
                return events + await collect(stream)

    assert has_each_word_once(Transcript.from_events(run(converse())).text, clips["weather"].text)


def test_with_no_reconnection_a_closing_servers_last_words_come_before_the_error(tiny, clips):
    async def converse(server):
        async with connect(server.ws_url, language="en", vad=False, reconnect_seconds=0) as stream:
            await stream.send(clips["word"].samples)
            await stream.configure()
            async for event in stream:
                events.append(event)
                if event.type == "configured":
                    server.stop()

    events = []
    with running_server(tiny) as server, pytest.raises(ServingError, match="shut down"):
        run(converse(server))
    assert spoken("".join(event.text for event in events if isinstance(event, Commit))) == ["hello"]


def test_a_quiet_client_sends_keep_alive_before_the_servers_idle_limit():
    async def serve(client):
        limits = {"idle_seconds": 0.03, "max_message_bytes": 1000}
        await client.send(json.dumps({"type": "ready", "limits": limits}))
        await received.put(await client.recv())

    async def converse():
        async with (
            websockets.serve(serve, "127.0.0.1", 0) as listener,
            connect(f"127.0.0.1:{listener.sockets[0].getsockname()[1]}", reconnect_seconds=0),
        ):
            return await received.get()

    received = asyncio.Queue()
    assert json.loads(run(converse())) == {"type": "keep_alive"}


def test_the_client_needs_no_torch():
    code = "import sys, ced.serving.client, ced.cli.commands.send; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, EXAMPLES / "stream_file.py"],
        ["node", "--experimental-websocket", EXAMPLES / "stream_file.mjs"],
    ],
    ids=["python", "javascript"],
)
def test_the_examples(server, clips, command):
    if not shutil.which(command[0]):
        pytest.skip("Node.js is not installed")
    clip = clips["kitchen"]
    result = subprocess.run(
        [*command, clip.path, server.ws_url], capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert result.returncode == 0 and has_each_word_once(result.stdout, clip.text), result.stderr


def test_the_most_key_terms_and_later_changes_outlast_a_lost_connection(server, clips):
    terms = ["KITCHEN", *(f"Zq{number} ".ljust(100, "x") for number in range(999))]
    audio = pcm(np.concatenate([clips["kitchen"].samples, silence(1)]))

    async def converse():
        cuts = [('"commit"', "lights"), ('"commit"', "LIGHTS")]
        async with (
            relay(server, cuts) as url,
            connect(url, keyterms=terms, on_notice=notices.append) as stream,
        ):
            with pytest.raises(SettingsError, match="unknown language"):
                await stream.configure(language="klingon")
            await stream.send(audio[:999])
            await stream.send(audio[999:])
            await stream.configure(keyterms=["LIGHTS", "THE KITCHEN"])
            await stream.send(audio)
            await stream.end()
            return await collect(stream)

    notices = []
    events = run(converse())
    assert re.findall(r"[A-Z]{2,}", events[-1].text) == ["KITCHEN", "LIGHTS", "THE", "KITCHEN"]
    assert [event.type for event in events].count("configured") == 1
    assert [notice["type"] for notice in notices].count("reconnected") == 2


@pytest.mark.parametrize("finished", [False, True])
def test_lists_reach_a_multichannel_stream(server, clips, finished):
    audio = side_by_side(clips["word"].samples, clips["kitchen"].samples)
    options = {"multichannel": True, "finished": finished, "extra_keyterms": ["KITCHEN"]}
    events = run(collect(stream_events(server.ws_url, [audio], **options)))
    assert "KITCHEN" in Transcript.from_events(events).channels[1].text
    assert "configured" not in [event.type for event in events]


def test_a_lost_connection_doubles_no_word_of_either_channel(server, clips):
    short = np.concatenate([clips["word"].samples, silence(1), clips["kitchen"].samples])
    audio = side_by_side(short, np.concatenate([silence(0.5), without_pauses(clips["demo"].samples)]))

    async def converse():
        async with relay(server, [('"commit"', "piece")]) as url:
            return await collect(stream_events(url, [audio], multichannel=True, on_notice=notices.append))

    notices = []
    first, second = Transcript.from_events(run(converse())).channels
    assert has_each_word_once(first.text, f"hello {clips['kitchen'].text}")
    assert word_errors(clips["demo"].text, second.text) <= 1
    assert "reconnected" in [notice["type"] for notice in notices]
