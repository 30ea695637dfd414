"""OpenAI's own client against /v1/audio/transcriptions and /v1/models on a real server."""

import io
import json
import socket
import wave

import httpx
import numpy as np
import pytest
from hearing import matches
from live_server import PATIENCE_SECONDS, committed, pcm, running_server, spoken, wait_until
from spoken import noise

from ced.serving.limits import Limits
from ced.serving.openai.files import Fields

openai = pytest.importorskip("openai")

KEY = "local-key"
MAX_BYTES = 12_000_000
MAX_SECONDS = 400


@pytest.fixture(scope="module")
def server(tiny):
    limits = Limits(max_uploads=1, max_upload_bytes=MAX_BYTES, max_upload_seconds=MAX_SECONDS)
    with running_server(tiny, api_keys=(KEY,), limits=limits) as server:
        yield server


@pytest.fixture
def client(server):
    # The strict flag makes the client validate each reply against its types.
    url = f"{server.http_url}/v1"
    with openai.OpenAI(api_key=KEY, base_url=url, max_retries=0, _strict_response_validation=True) as client:
        yield client


def transcribe(client, file, **options):
    return client.audio.transcriptions.create(file=file, **{"model": "whisper-1", "language": "en"} | options)


def wav(samples, rate=16000):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm(samples))
    return file.getvalue()


def refusal(client, file, **options):
    with pytest.raises(openai.APIStatusError) as raised:
        transcribe(client, file, **options)
    return raised.value


def test_json_text_and_subtitles(client, clips):
    clip = clips["kitchen"]
    reply = transcribe(client, clip.path, language=openai.omit, temperature=0, chunking_strategy="auto")
    assert matches(reply.text, clip.text) and reply.languages[0].code == "en"
    assert reply.usage.seconds == pytest.approx(len(clip.samples) / 16000, abs=0.01)
    text = transcribe(client, clip.path, response_format="text")
    assert text == reply.text + "\n"
    number, times, line = transcribe(client, clip.path, response_format="srt").split("\n")[:3]
    assert (number, line) == ("1", reply.text) and times.startswith("00:00:00,")
    vtt = transcribe(client, clip.path, response_format="vtt")
    assert vtt == f"WEBVTT\n\n{times.replace(',', '.')}\n{line}\n\n"


def test_an_upload_may_have_more_events_at_once_than_a_client_may_leave_unread(tiny, clips):
    audio = wav(np.concatenate([clips["weather"].samples, clips["train"].samples]))
    with running_server(tiny, limits=Limits(max_unread_events=3)) as server:
        url = f"{server.http_url}/v1/audio/transcriptions"
        reply = httpx.post(url, files={"file": audio}, data={"model": "whisper-1"}, timeout=PATIENCE_SECONDS)
    assert matches(reply.json()["text"], f"{clips['weather'].text} {clips['train'].text}")


def test_a_server_without_the_voice_detector_hears_all_of_an_upload(tiny, clips):
    with running_server(tiny, stream_defaults={"vad": False, "vad_threshold": 1}) as server:
        url, audio = f"{server.http_url}/v1/audio/transcriptions", wav(clips["train"].samples)
        reply = httpx.post(url, files={"file": audio}, data={"model": "whisper-1"}, timeout=PATIENCE_SECONDS)
    assert matches(reply.json()["text"], clips["train"].text)


def test_verbose_json_has_segments_and_timed_words(client, clips):
    first, second = clips["weather"], clips["train"]
    audio = wav(np.concatenate([first.samples, np.zeros(32_000), second.samples]))
    reply = transcribe(
        client, audio, response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    assert (reply.language, round(reply.duration, 1)) == ("english", 8.6)
    assert all(
        matches(each.text, clip.text) for each, clip in zip(reply.segments, (first, second), strict=True)
    )
    assert all(-1 < segment.avg_logprob < 0 < segment.compression_ratio for segment in reply.segments)
    assert spoken(" ".join(word.word for word in reply.words)) == spoken(reply.text)
    assert next(word for word in reply.words if word.word == "brother").start == pytest.approx(5.7, abs=0.5)


def test_a_streamed_reply(client, clips):
    *deltas, done = transcribe(client, clips["demo"].path, stream=True)
    assert len(deltas) > 1 and {event.type for event in deltas} == {"transcript.text.delta"}
    assert done.type == "transcript.text.done" and done.text == "".join(event.delta for event in deltas)
    assert matches(done.text, clips["demo"].text)


def test_a_truncated_file_streams_its_words_and_then_the_error(client, sample):
    audio = wav(sample.samples)
    text = ""
    with pytest.raises(openai.APIError, match="truncated"):
        for event in transcribe(client, audio[: len(audio) // 3], stream=True):
            text += event.delta
    assert spoken(text)[:4] == spoken(sample.text)[:4]


def test_any_models_name_means_the_served_one(client, tiny):
    assert [model.id for model in client.models.list()] == [tiny.name]
    assert client.models.retrieve("whisper-1").id == tiny.name


def test_every_route_needs_the_key(client, clips):
    stranger = client.with_options(api_key="wrong")
    assert refusal(stranger, clips["word"].path).code == "invalid_api_key"
    with pytest.raises(openai.AuthenticationError):
        stranger.models.list()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"include": ["logprobs"]}, "include is not supported"),
        ({"known_speaker_names": ["Ada"]}, "known_speaker_names is not supported"),
        ({"languages": ["de"]}, "not both"),
        ({"chunking_strategy": {"type": "server_vad", "energy": 3}}, "chunking_strategy.energy"),
        ({"chunking_strategy": "silence"}, "chunking_strategy.type"),
        ({"language": "xx"}, "unknown language"),
        ({"keywords": ["x" * 101]}, "101 characters: the limit is 100"),
        ({"stream": True, "response_format": "srt"}, "stream=true needs"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused_by_name(client, clips, options, cause):
    error = refusal(client, clips["word"].path, **options)
    assert (error.status_code, error.type) == (400, "invalid_request_error") and cause in error.message


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_the_threshold_decides_what_is_speech(client, clips, form):
    chunking = form({"type": "server_vad", "threshold": 1})
    audio = wav(clips["word"].samples + noise(len(clips["word"].samples) / 16000, 0.05))
    assert transcribe(client, audio, chunking_strategy=chunking).text == ""
    assert spoken(transcribe(client, audio).text) == ["hello"]


def test_what_does_not_act_as_it_was_sent_is_named_in_a_header(client):
    def told(**options):
        create = client.audio.transcriptions.with_raw_response.create
        reply = create(file=wav(np.zeros(1600)), model="whisper-1", **options)
        return {each["param"] for each in json.loads(reply.headers.get("ced-warnings", "[]"))}

    assert told(temperature=0, chunking_strategy="auto", prompt="Hi.", languages=["en", "de-AT"]) == set()
    options = {"temperature": 0.2, "timestamp_granularities": ["word"], "languages": ["en", "ü"]}
    assert told(response_format="text", **options) == set(options)
    chunking = {"type": "server_vad", "prefix_padding_ms": 0, "silence_duration_ms": 20_000}
    assert told(chunking_strategy=chunking) == set(chunking) - {"type"}
    assert told(extra_query={"language": "de"}) == {"query"}


def test_only_a_translation_is_warned_of_its_prompt_and_keywords():
    fields = Fields(prompt="A talk.", keywords=["Ada"])
    assert [each.param for each in fields.warnings(["en"], translates=True)] == ["prompt", "keywords"]
    assert not list(fields.warnings(["en"], translates=False))


def test_a_long_prompt_loses_its_start(client, clips):
    clip, tail = clips["kitchen"], "We spoke about the house and its rooms. " * 30
    long, short = (transcribe(client, clip.path, prompt=lead + tail) for lead in ("HELLO THERE! " * 500, ""))
    assert long.text == short.text and matches(long.text, clip.text)


def test_an_upload_cannot_point_the_decoder_elsewhere(client, clips):
    path = clips["word"].path
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/a.wav"
        for file in [
            ("list.ffconcat", f"ffconcat version 1.0\nfile '{path}'\n".encode()),
            ("list.m3u8", f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n".encode()),
            (str(path), b""),
            (url, b"words"),
        ]:
            assert refusal(client, file).code == "bad_audio"
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_size_and_duration_are_limited(server, client):
    assert refusal(client, bytes(MAX_BYTES + 1)).status_code == 413
    long = refusal(client, wav(np.zeros(4000 * (MAX_SECONDS + 1)), 4000))
    assert long.status_code == 413 and f"{MAX_SECONDS} s" in long.message

    def undeclared():
        yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
        yield from [bytes(MAX_BYTES // 10)] * 11

    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "multipart/form-data; boundary=b"}
    url = f"{server.http_url}/v1/audio/transcriptions"
    for content, status in ((undeclared(), 413), (b"not a form", 400)):
        reply = httpx.post(url, content=content, headers=headers, trust_env=False, timeout=PATIENCE_SECONDS)
        assert reply.status_code == status and reply.json()["error"]["message"]


def test_a_long_upload_gives_way_to_a_live_stream_and_stops_when_its_client_goes(
    server, client, sample, clips
):
    with transcribe(client, wav(np.tile(sample.samples, 36)), stream=True) as events:
        next(events)
        [upload] = server.service.sessions
        assert refusal(client, clips["word"].path).code == "busy"
        live = server.exchange([pcm(clips["kitchen"].samples)], language="en", api_key=KEY)
        assert matches(committed(live), clips["kitchen"].text)
        assert not upload.released.is_set()
    wait_until(upload.released.is_set)
    assert upload.received_seconds < 300  # of the 347 s sent
