"""Speakers, translation and several languages in each protocol, with the services' own clients."""

import asyncio
import io
import json
from itertools import groupby

import httpx
import pytest
from live_server import PATIENCE_SECONDS, pcm, running_server
from spoken import dialogue, word_errors
from websockets.sync.client import connect

from ced.audio.wav import wav_header
from ced.engine import speaker_model
from ced.errors import ModelError
from ced.serving.client import stream_events

openai = pytest.importorskip("openai")


@pytest.fixture(scope="module")
def server(tiny_with_speakers):
    with running_server(tiny_with_speakers) as server:
        yield server


@pytest.fixture
def audio(server):
    url = f"{server.http_url}/v1"
    with openai.OpenAI(api_key="-", base_url=url, max_retries=0) as client:
        yield client.audio


def wav(samples):
    return io.BytesIO(wav_header("s16le", 16000, 1, len(data := pcm(samples))) + data)


def order(records):
    return [speaker for speaker, _ in groupby(record["speaker"] for record in records)]


def test_the_client_gets_what_the_library_gives(server, tiny_with_speakers, clips):
    settings = {"language": ["en", "de"], "speakers": True, "translate": True}
    samples = (dialogue(clips) * 32767).astype("int16")

    async def remote():
        return [event async for event in stream_events(server.ws_url, [samples], **settings)]

    assert asyncio.run(remote()) == list(tiny_with_speakers.events(samples, **settings))


def test_deepgram_diarizes_live_and_recorded_audio(server, clips):
    url = f"{server.ws_url}/v1/listen?diarize=true&encoding=linear16&sample_rate=16000"
    with connect(url, proxy=None) as socket:
        socket.send(pcm(dialogue(clips)))
        socket.send('{"type": "CloseStream"}')
        results = [record for record in map(json.loads, socket) if record["type"] == "Results"]
    words = [word for each in results for word in each["channel"]["alternatives"][0]["words"]]
    assert order(words) == [0, 1, 0]

    url = f"{server.http_url}/v1/listen?diarize=true&utterances=true&detect_language=en&detect_language=fr"
    results = httpx.post(url, content=wav(dialogue(clips)).read(), timeout=PATIENCE_SECONDS).json()["results"]
    assert (
        order(results["utterances"]) == order(results["channels"][0]["alternatives"][0]["words"]) == [0, 1, 0]
    )
    assert results["channels"][0]["detected_language"] == "en"


def test_openai_diarizes_whole_and_streamed(audio, clips):
    options = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json", "language": "en"}
    reply = audio.transcriptions.create(file=wav(dialogue(clips)), **options)
    openai.types.audio.TranscriptionDiarized.model_validate(reply.to_dict())
    assert [segment.speaker for segment in reply.segments] == ["A", "B", "A"]
    assert " ".join(segment.text for segment in reply.segments) == reply.text
    *segments, done = audio.transcriptions.create(file=wav(dialogue(clips)), stream=True, **options)
    assert [segment.speaker for segment in segments] == ["A", "B", "A"] and done.text == reply.text


def test_openai_translates_in_each_format(audio, clips):
    clip, options = clips["kitchen"], {"model": "whisper-1", "extra_body": {"language": "de"}}
    text = audio.translations.create(file=clip.path, **options).text
    assert word_errors(clip.text, text) <= 2
    verbose = audio.translations.create(file=clip.path, response_format="verbose_json", **options)
    assert (verbose.language, [segment.text for segment in verbose.segments]) == ("english", [text])
    assert (
        audio.translations.create(file=clip.path, response_format="srt", **options).split()[4:]
        == text.split()
    )


def test_each_translated_segment_has_its_own_text(audio, clips):
    file = wav(dialogue(clips, gap=1.5))
    reply = audio.translations.create(file=file, model="whisper-1", response_format="verbose_json")
    assert [word_errors(clips["kitchen"].text, segment.text) <= 2 for segment in reply.segments] == [1, 0, 0]


def test_hinted_languages_that_the_model_lacks_are_passed_over(audio, clips):
    options = {"model": "whisper-1", "extra_body": {"languages": ["de", "xx", "fr"]}}
    reply = audio.transcriptions.create(file=clips["kitchen"].path, **options)
    assert reply.languages[0].code in ("de", "fr")


def test_a_server_with_no_speaker_model_says_so_and_goes_on(tiny, monkeypatch, clips, caplog):
    def fail(self):
        raise ModelError("give its path as --speaker-model")

    monkeypatch.setattr(speaker_model.SpeakerModel, "open", fail)
    with running_server(tiny) as server:
        with server.stream(speakers="true") as socket:
            error = json.loads(socket.recv())
        assert error["code"] == "no_speaker_model" and "--speaker-model" not in error["message"]
        assert "--speaker-model" in caplog.text
        assert server.exchange([pcm(clips["word"].samples)])[-1]["type"] == "done"
