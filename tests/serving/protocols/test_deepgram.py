"""Deepgram's own client against a real server. It does not validate replies, so these tests do."""

import hashlib
import inspect
import json
import re
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx
import numpy as np
import pytest
import soxr
from hearing import has_each_word_once, matches
from live_server import PATIENCE_SECONDS, pcm, pieces, read_all, running_server, spoken, wait_until
from spoken import hesitating, side_by_side, silence
from starlette.datastructures import QueryParams
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from ced.events import Commit, Done, Flushed, Partial, Segment, SpeechStart, TurnEnd, Word
from ced.serving.deepgram.calls import Call, unpunctuated
from ced.serving.deepgram.flux import FluxOptions
from ced.serving.deepgram.options import (
    UNSUPPORTED,
    WITHOUT_EFFECT,
    FileOptions,
    LiveOptions,
    Options,
)
from ced.serving.deepgram.prerecorded import _utterances, paragraphs
from ced.serving.deepgram.results import Results
from ced.serving.session import Progress
from ced.settings import StreamSettings
from ced.text.rewriting.stage import Rewriter

deepgram = pytest.importorskip("deepgram")
ListenV1Configure = pytest.importorskip("deepgram.listen.v1.types").ListenV1Configure

KEY = "local-key"
RAW = {"model": "nova-3", "encoding": "linear16", "sample_rate": 16000}


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny, api_keys=(KEY,)) as server:
        yield server


def client(server, key=KEY):
    http, ws = server.http_url, server.ws_url
    local = deepgram.DeepgramClientEnvironment(base=http, production=ws, agent=ws, agent_rest=http)
    return deepgram.DeepgramClient(api_key=key, environment=local)


def listen(server, key=KEY, **options):
    return client(server, key).listen.v1.connect(**options)


def exchange(server, audio, **options):
    with listen(server, **options) as socket:
        for piece in pieces(audio, 4001):
            socket.send_media(piece)
        socket.send_close_stream()
        return [checked(message) for message in socket]


def checked(message):
    """The message, once it has every field that the client's own type requires."""
    assert type(message).__name__ == f"ListenV1{message.type}"
    type(message).model_validate(message.model_dump(exclude_unset=True), strict=True)
    return message


def plain_socket(server, query, **options):
    options = options or {"additional_headers": {"Authorization": f"Token {KEY}"}}
    return connect(f"{server.ws_url}/v1/listen?{query}", proxy=None, open_timeout=PATIENCE_SECONDS, **options)


def finals(messages):
    return [message for message in messages if message.type == "Results" and message.is_final]


def best(result):
    return result.channel.alternatives[0]


def transcript(messages):
    return " ".join(best(result).transcript for result in finals(messages))


def test_a_live_stream_with_every_event(server, clips):
    first, second = clips["weather"], clips["train"]
    audio = pcm(np.concatenate([first.samples, np.zeros(40_000), second.samples, np.zeros(32_000)]))
    options = {"interim_results": True, "punctuate": True, "vad_events": True, "utterance_end_ms": 1000}
    messages = exchange(server, audio, **RAW, **options, language="en-US", endpointing=500, diarize=False)

    assert has_each_word_once(transcript(messages), f"{first.text} {second.text}")
    marks = [m.type for m in messages if m.type != "Results" or m.speech_final]
    assert marks == ["SpeechStarted", "Results", "UtteranceEnd"] * 2 + ["Metadata"]
    assert next(m for m in messages if m.type == "Results").is_final is False
    covered = 0.0
    for result in finals(messages):
        words = best(result).words
        assert result.start == pytest.approx(covered) and not result.from_finalize
        covered += result.duration
        assert " ".join(word.punctuated_word for word in words) == best(result).transcript
        assert [word.word for word in words] == spoken(best(result).transcript)
        assert all(0 < word.confidence <= 1 and word.start <= word.end <= covered + 1e-6 for word in words)
    words = [word for result in finals(messages) for word in best(result).words]
    assert len({word.confidence for word in words}) > 3
    started = [m.timestamp for m in messages if m.type == "SpeechStarted"]
    assert started[1] == pytest.approx(len(first.samples) / 16000 + 2.5, abs=0.7)
    assert messages[-2].last_word_end == words[-1].end
    metadata = messages[-1]
    assert metadata.duration == pytest.approx(len(audio) / 32000, abs=0.01)
    assert metadata.sha256 == hashlib.sha256(audio).hexdigest()
    assert metadata.request_id == finals(messages)[0].metadata.request_id


def test_a_container_with_no_options_gives_plain_final_results(server, clips):
    messages = exchange(server, clips["kitchen"].path.read_bytes(), model="nova-3")
    text = transcript(messages)
    assert matches(text, clips["kitchen"].text) and text == " ".join(spoken(text))
    assert messages[:-1] == finals(messages)


def test_stereo_floats_and_a_wav_declared_as_raw(server, clips):
    clip = clips["kitchen"]
    stereo = np.repeat(soxr.resample(clip.samples, 16000, 44100), 2).astype("<f4").tobytes()
    wide = exchange(server, stereo, model="nova-3", encoding="linear32", sample_rate=44100, channels=2)
    assert matches(transcript(wide), clip.text)
    assert matches(transcript(exchange(server, clip.path.read_bytes(), **RAW)), clip.text)


def test_finalize_gives_the_words_so_far_and_the_stream_goes_on(server, clips):
    with listen(server, **RAW, keyterm=["Ada", "kitchen lights"], endpointing=5000) as socket:
        [session] = wait_until(lambda: server.service.sessions)
        assert (session.settings.keyterms, session.settings.endpoint_ms) == (("Ada", "kitchen lights"), 5000)
        socket.send_keep_alive()
        socket.send_finalize()
        empty = checked(socket.recv())
        assert (empty.from_finalize, empty.is_final, best(empty).transcript) == (True, True, "")
        for clip in (clips["kitchen"], clips["train"]):
            socket.send_media(pcm(clip.samples))
            socket.send_finalize()
            results = [checked(socket.recv())]
            while not results[-1].from_finalize:
                results.append(checked(socket.recv()))
            assert matches(transcript(results), clip.text) and best(results[-1]).words
    assert (
        'protocol="deepgram"' in httpx.get(f"{server.http_url}/metrics?api_key={KEY}", trust_env=False).text
    )


@pytest.mark.parametrize(
    "query",
    [
        "filler_words=true&profanity_filter=false&numerals=false&no_delay=true&vad_events=true&endpointing=25",
        "profanity_filter=0&redact=False&smart_format=true&model=nova-3-general",
        "numerals=true&measurements=true&dictation=true",
    ],
    ids=["livekit", "turned off", "others"],
)
def test_options_that_only_change_wording_are_taken(server, clips, query):
    with plain_socket(server, query) as socket:
        socket.send(clips["word"].path.read_bytes())
        socket.send(b"")
        assert [spoken(text) for text, final, _ in phrases(read_all(socket)) if text] == [["hello"]]


def test_configure_replaces_the_terms_and_turns_numerals_on(server, clips):
    with listen(server, **RAW, punctuate=True, keyterm="KITCHEN") as socket:
        socket.send_media(pcm(clips["kitchen"].samples))
        socket.send_finalize()
        socket.send_configure(ListenV1Configure(keyterms=["x" * 101]))
        socket.send_configure(ListenV1Configure(keyterms=["LIGHTS"], features={"numerals": True}))
        socket.send_media(pcm(clips["kitchen"].samples))
        socket.send_finalize()
        socket.send_media(pcm(clips["digits"].samples))
        socket.send_close_stream()
        messages = [checked(message) for message in socket]
    failure, success = (each for each in messages if each.type.startswith("Configure"))
    assert (failure.code, success.keyterms) == ("CONFIGURE_KEYTERM_LIMIT_EXCEEDED", ["LIGHTS"])
    # After a sentence, `tiny` hears the first digit as "for" about as often as "four".
    assert re.findall(r"[A-Z]{2,}|71935", transcript(messages)) == ["KITCHEN", "LIGHTS", "71935"]


def test_configure_fails_whole_if_it_names_what_cannot_change(server):
    asked = [
        {"features": {"smart_format": True, "numerals": True}},
        {"keyterms": ["Ada"], "redact": ["pci"]},
        {
            "features": {"profanity_filter": True, "filler_words": True, "detect_entities": False},
            "redact": None,
        },
    ]
    with plain_socket(server, "encoding=linear16&sample_rate=16000") as socket:
        for message in asked:
            socket.send(json.dumps({"type": "Configure"} | message))
        answers = [json.loads(socket.recv(PATIENCE_SECONDS)) for _ in asked]
        [session] = server.service.sessions
        settings = wait_until(lambda: (own := session.request.stream.settings).profanity_filter and own)
    assert [each["type"] for each in answers] == ["ConfigureFailure", "ConfigureFailure", "ConfigureSuccess"]
    assert [each["description"].split()[0] for each in answers[:2]] == ["smart_format", "redact"]
    assert (settings.fillers, settings.numerals, settings.keyterms) == (True, False, ())


def test_phrases_are_replaced_live_and_in_a_recording(server, clips):
    audio, replacements = clips["kitchen"].path.read_bytes(), ["the lights:lamp 1:2", "please"]
    options = {"model": "nova-3", "punctuate": True, "replace": replacements, "profanity_filter": True}
    reply = client(server).listen.v1.media.transcribe_file(request=audio, **options)
    recorded = reply.results.channels[0].alternatives[0].transcript
    for text in (transcript(exchange(server, audio, **options)), recorded):
        assert text.startswith("Turn on lamp 1:2 ") and "lights" not in text


@pytest.mark.parametrize(
    ("query", "spoken_text", "written"),
    [
        ("dictation=true", "Dear Ada comma new line thanks period new paragraph", "Dear Ada,\nThanks.\n\n"),
        ("", "So um yes", "so yes"),
        ("filler_words=false&punctuate=true", "So um yes", "So yes"),
        ("filler_words=true", "So um yes", "so um yes"),
        ("profanity_filter=true", "Oh shit no", "oh s*** no"),
        ("measurements=true&replace=take:give", "Take 5 milligrams per liter", "give 5 mg per l"),
    ],
)
def test_wording_options_reach_the_results(tiny, query, spoken_text, written):
    options = LiveOptions.from_query(QueryParams(query)).stream_settings(StreamSettings.resolve())
    del options["encoding"]
    rewriter = Rewriter(StreamSettings.resolve(**options), tiny.recogniser.tokenizer)
    commits = [said(" " * bool(at) + word, at / 4) for at, word in enumerate(spoken_text.split())]
    events = [SpeechStart(0, 0), *commits, Segment(spoken_text, 0, 3, "en", "pause", 4)]
    messages = translate(query, [each for event in events for each in rewriter.follow([event])])
    assert phrases(messages) == [(written, True, True)]


def test_each_channel_has_its_own_results(server, clips):
    audio = pcm(side_by_side(clips["kitchen"].samples, clips["train"].samples))
    *results, summary = exchange(server, audio, **RAW, channels=2, multichannel=True)
    for channel, name in enumerate(("kitchen", "train")):
        own = [result for result in results if result.channel_index == [channel, 2]]
        assert matches(transcript(own), clips[name].text)
    assert summary.channels == 2 and all(result.type == "Results" for result in results)


def test_a_recording_is_transcribed_whole(server, clips):
    media, kitchen = client(server).listen.v1.media, clips["kitchen"]
    reply = media.transcribe_file(request=kitchen.path.read_bytes(), punctuate=True, keyterm="KITCHEN")
    type(reply).model_validate(reply.model_dump(exclude_unset=True))
    [[found]] = [channel.alternatives for channel in reply.results.channels]
    assert "KITCHEN" in found.transcript and matches(found.transcript, kitchen.text)
    assert [each.word for each in found.words] == spoken(found.transcript)
    assert reply.metadata.duration == pytest.approx(len(kitchen.samples) / 16000, abs=0.01)
    assert reply.metadata.sha256 == hashlib.sha256(kitchen.path.read_bytes()).hexdigest()


def post(server, query, key=KEY, **body):
    url, headers = f"{server.http_url}/v1/listen?{query}", {"Authorization": f"Token {key}"}
    return httpx.post(url, headers=headers, trust_env=False, timeout=PATIENCE_SECONDS, **body)


def test_a_recording_may_be_raw_and_have_channels(server, clips):
    audio = pcm(side_by_side(clips["kitchen"].samples, clips["train"].samples))
    query = f"{urlencode(RAW)}&channels=2&multichannel=true&utterances=true&detect_language=true"
    results = post(server, query, content=audio).json()["results"]
    left, right = (each["alternatives"][0]["transcript"] for each in results["channels"])
    assert matches(left, clips["kitchen"].text) and matches(right, clips["train"].text)
    assert [each["detected_language"] for each in results["channels"]] == ["en", "en"]
    utterances = [(each["channel"], each["transcript"]) for each in results["utterances"]]
    assert sorted(utterances) == [(0, left), (1, right)]


@pytest.mark.parametrize(
    ("query", "options", "status", "cause"),
    [
        ("", {"json": {"url": "https://a.example/talk.wav"}}, 400, "fetches no url"),
        ("", {"content": b"not audio" * 99}, 400, "not an audio"),
        ("", {"content": b""}, 400, "is empty"),
        ("encoding=mulaw&sample_rate=-1", {"content": bytes(99)}, 400, "sample_rate must be"),
        *((f"{name}=true", {}, 400, f"{name} is not") for name in ("topics", "sentiment", "intents")),
        ("summarize=v2", {}, 400, "summarize is not supported"),
        ("custom_topic=no", {}, 400, "custom_topic is not supported"),
        ("utt_split=0", {}, 400, "utt_split is wrong: it must be more than 0"),
        (f"keywords={'x' * 101}:2", {}, 400, "101 characters: the limit is 100"),
        ("", {"key": "wrong"}, 401, "key"),
    ],
)
def test_a_recording_that_is_refused_is_told_why(server, query, options, status, cause):
    reply = post(server, query, **options)
    assert reply.status_code == status and cause in reply.json()["err_msg"]


def test_a_recording_has_paragraphs_digits_and_utterances_split_as_asked(server, clips):
    parts = (
        clips["kitchen"].samples,
        silence(1),
        clips["train"].samples,
        silence(6),
        clips["digits"].samples,
    )
    audio, media = pcm(np.concatenate(parts)), client(server).listen.v1.media
    raw = {"additional_query_parameters": RAW}
    reply = media.transcribe_file(request=audio, smart_format=True, utterances=True, request_options=raw)
    type(reply).model_validate(reply.model_dump(exclude_unset=True))
    [found] = reply.results.channels[0].alternatives
    assert "71935" in found.transcript and found.paragraphs.transcript.split() == found.transcript.split()
    assert [len(each.sentences) for each in found.paragraphs.paragraphs] == [2, 1]
    assert sum(each.num_words for each in found.paragraphs.paragraphs) == len(found.words)
    assert len(reply.results.utterances) == 3
    results = post(server, f"{urlencode(RAW)}&utterances=true&utt_split=4", content=audio).json()["results"]
    assert len(results["utterances"]) == 2 and "paragraphs" not in results["channels"][0]["alternatives"][0]


def test_a_gap_between_words_is_longer_than_its_pause():
    events = [said("One", 0), said(" two", 1.15), said(" three", 2.5)]  # gaps of 0.9 and 1.1 s
    assert [each["transcript"] for each in _utterances(events, FileOptions())] == ["one two", "three"]


def test_paragraphs_break_at_speakers_at_dictated_breaks_and_at_length():
    def split(text, speakers=()):
        own = zip(enumerate(text.split()), speakers or [None] * len(text), strict=False)
        return paragraphs(text, [Word(word, at, at + 1, 0.9, speaker) for (at, word), speaker in own])

    talk = split("Ask Dr. Lee. Why not Yes.", [0, 0, 0, 0, 0, 1])
    assert talk["transcript"] == "\nSpeaker 0: Ask Dr. Lee. Why not\n\nSpeaker 1: Yes."
    assert talk["paragraphs"][0] == {
        "sentences": [
            {"text": "Ask Dr. Lee.", "start": 0, "end": 3},
            {"text": "Why not", "start": 3, "end": 5},
        ],
        **{"num_words": 5, "start": 0, "end": 5, "speaker": 0},
    }
    assert split("Hi,\n\nOne\nTwo")["transcript"] == "\nHi,\n\nOne\nTwo"
    assert [each["num_words"] for each in split("Go. " * 70)["paragraphs"]] == [60, 10]
    assert split("") == {"transcript": "", "paragraphs": []}


def test_a_client_gets_its_labels_back_and_hears_of_what_was_ignored(server, clips):
    query = "tag=a&tag=b&extra=room:4:b&punctuation=true&keywords=kansas:-10&language_hint=de&version=latest"
    with plain_socket(server, query) as socket:
        socket.send(clips["word"].path.read_bytes())
        socket.send(b"")
        first, *_, summary = read_all(socket)
    uploaded = post(server, query, content=clips["word"].path.read_bytes()).json()
    for about in (first["metadata"], summary, uploaded["metadata"]):
        assert (about["tags"], about["extra"]) == (["a", "b"], {"room": "4:b"})
        assert [each["parameter"] for each in about["warnings"]] == [
            "punctuation",
            "language_hint",
            "keywords",
        ]


def test_every_parameter_of_the_sdk_is_known(server):
    listen = client(server).listen
    calls = {LiveOptions: listen.v1.connect, FileOptions: listen.v1.media.transcribe_file}
    for kind, call in (calls | {FluxOptions: listen.v2.connect}).items():
        names = set(inspect.signature(call).parameters) - {"request", "request_options", "authorization"}
        assert len(names) > 10 and names <= {*kind.model_fields, *UNSUPPORTED, *WITHOUT_EFFECT}


def test_keywords_are_key_terms_but_for_a_suppressed_one():
    options = Options.from_query(QueryParams("keywords=Bo&keywords=kansas:-10&keywords=Ada:2.5"))
    assert options.stream_settings(StreamSettings.resolve())["keyterms"] == ["Bo", "Ada"]


def test_multi_names_the_language_of_every_final_result(server, sample, clips):
    detected = finals(exchange(server, pcm(sample.samples), **RAW, language="multi"))
    assert detected and all(best(result).languages == ["en"] for result in detected)
    assert {word.language for result in detected for word in best(result).words} == {"en"}
    audio = pcm(clips["kitchen"].samples)
    *hinted, _ = exchange(server, audio, **RAW, language="multi", language_hint="en", interim_results=True)
    assert len(hinted) > 1 and all(best(result).languages == ["en"] for result in hinted)


def test_a_wrong_key_is_refused_and_a_browsers_key_is_taken(server):
    with pytest.raises(Exception, match="401"), listen(server, key="wrong", **RAW):
        pass
    with plain_socket(server, "", subprotocols=["token", KEY]) as socket:
        assert socket.subprotocol == "token"


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("redact=pci", "redact is not supported"),
        ("profanity_filter=true&language=ja", "none for ja"),
        ("replace=:x", "with a word before"),
        ("sentiment=1&sentiment=false", "sentiment is not supported"),
        ("search=no", "search is not supported"),
        ("alternatives=3", "alternatives is wrong: it must be at most 1"),
        (f"keyterm={'x' * 101}", "101 characters: the limit is 100"),
        ("multichannel=true&channels=9", "channels must be"),
        ("encoding=g729&sample_rate=8000", "'g729' is not supported"),
        ("encoding=linear16", "needs a sample_rate"),
        ("encoding=linear16&sample_rate=5", "sample_rate must be"),
        ("language=xx", "unknown language"),
        ("endpointing=soon", "endpointing is wrong: it must be a whole number, not 'soon'"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused_by_name(server, query, cause):
    with pytest.raises(InvalidStatus) as refusal:
        plain_socket(server, query)
    body = json.loads(refusal.value.response.body)
    assert refusal.value.response.status_code == 400
    assert cause in body["err_msg"] and body["err_code"] and body["request_id"]


def test_a_bad_message_is_survived_and_bad_audio_is_explained(server):
    with plain_socket(server, "") as socket:
        for frame in ("{", '{"type": "Configure", "keyterms": ["x"]}', b"not a container" * 100, b""):
            socket.send(frame)
        replies = read_all(socket)
    kinds = [(reply["type"], reply.get("variant")) for reply in replies]
    assert kinds == [("Error", "SchemaError"), ("ConfigureSuccess", None), ("Error", "bad_audio")]


def translate(query, events):
    model = SimpleNamespace(name="test", fingerprint="test")
    results = Results(LiveOptions.from_query(QueryParams(query)), Call(model))
    return [message for event in events for message in results.render(event)]


def said(text, start):
    words = (Word(text.strip(), start, start + 0.25, 0.9),) if text.strip(",.。-") else ()
    return Commit(text, words, start + 0.5)


def phrases(messages):
    results = [message for message in messages if message["type"] == "Results"]
    return [
        (r["channel"]["alternatives"][0]["transcript"], r["is_final"], r["speech_final"]) for r in results
    ]


def test_a_turn_that_ends_under_a_noise_is_final_once():
    events = [
        said("Yes", 0),
        TurnEnd("Yes", 0.25, 0.0, 3),
        said(".", 9),
        Segment("Yes.", 0, 0.25, "en", "pause", 9.5),
    ]
    assert phrases(translate("punctuate=true", events)) == [("Yes", True, True)]


def test_late_punctuation_stays_with_its_phrase():
    events = [
        said("Yes", 0),
        said(",", 0.3),
        said(" go", 1),
        said(".", 1.3),
        Segment("", 0, 1.25, "en", "pause", 2),
    ]
    messages = translate("punctuate=true", events)
    assert phrases(messages) == [("Yes,", True, False), ("go.", True, True)]
    assert messages[0]["channel"]["alternatives"][0]["words"][0]["punctuated_word"] == "Yes,"
    assert phrases(translate("endpointing=false", events)) == [("yes", True, False), ("go", True, False)]


@pytest.mark.parametrize("parts", [("3", ".", "5"), ("кто", "-", "то")])
def test_a_word_that_came_in_parts_is_spelled_as_in_the_text(parts):
    events = [replace(said(part, at / 4), language="ru") for at, part in enumerate(parts)]
    [message] = translate("language=multi", [*events, Segment("", 0, 1, "ru", "pause", 2)])
    [result] = message["channel"]["alternatives"]
    [word] = result["words"]
    assert result["transcript"] == word["word"] == "".join(parts)
    assert (word["start"], word["end"], word["language"]) == (0, 0.75, "ru")


def test_unbroken_speech_turns_final_and_a_cut_for_length_ends_nothing():
    words = [said(f" w{number}", number / 2) for number in range(9)]
    events = [
        SpeechStart(0, 0),
        *words[:3],
        Segment("w0 w1 w2", 0, 1, "en", "length", 2),
        SpeechStart(1, 2),
        *words[3:],
    ]
    messages = translate("vad_events=true", events)
    assert [message["type"] for message in messages] == ["SpeechStarted", "Results"]
    assert phrases(messages) == [("w0 w1 w2 w3 w4 w5 w6", True, False)]


def test_a_guess_that_comes_to_nothing_is_withdrawn():
    messages = translate("interim_results=true", [Partial(" Uh", 1), Segment("", 0, 1, None, "pause", 2)])
    assert phrases(messages) == [("uh", False, False), ("", True, True)]


def test_an_utterance_ends_once_even_in_noise():
    events = [SpeechStart(0, 0), said("Hi", 0), Progress(2, 2, 2)]
    assert translate("utterance_end_ms=1000", events) == []
    messages = translate(
        "utterance_end_ms=1000", [*events, Progress(3, 3, 3), Progress(4, 4, 4), Done("", 5)]
    )
    assert [message["type"] for message in messages] == ["Results", "UtteranceEnd", "Metadata"]


def marks(messages):
    """What opens and closes speech for a voice agent."""
    return [
        m["type"] for m in messages if m["type"] in ("SpeechStarted", "UtteranceEnd") or m.get("speech_final")
    ]


@pytest.mark.parametrize(
    ("query", "closers"),
    [
        ("", ["Results"]),
        ("utterance_end_ms=1000", ["Results", "UtteranceEnd"]),
        ("endpointing=false", ["UtteranceEnd"]),
    ],
)
@pytest.mark.parametrize(
    "ending",
    [
        [Segment("", 0, 1, None, "pause", 2)],
        [Segment("", 0, 1, None, "flush", 1), Flushed(1)],
        [Segment("", 0, 16, None, "length", 16)],
        [Segment("", 0, 1, None, "end", 1), Done("", 1)],
        [said("Hi", 0), Segment("Hi", 0, 0.25, "en", "end", 0.5), Done("Hi", 0.5)],
    ],
    ids=["noise", "finalised noise", "endless noise", "closed in noise", "closed in speech"],
)
def test_every_start_is_closed(query, closers, ending):
    messages = translate(f"vad_events=true&{query}", [SpeechStart(0, 0), *ending])
    assert marks(messages) == ["SpeechStarted", *closers]


def test_words_after_an_endless_noise_start_speech_again():
    noise = [SpeechStart(0, 0), *(Segment("", at - 16, at, None, "length", at) for at in (16, 32))]
    events = [*noise, said("Hi", 33), Segment("Hi", 33, 33.25, "en", "pause", 34)]
    assert marks(translate("vad_events=true", events)) == ["SpeechStarted", "Results"] * 2
    assert translate("", noise) == []


def test_a_final_result_has_its_own_language():
    events = [
        *(replace(said("Yes,", 0), language="en"), Segment("Yes,", 0, 0.25, "en", "length", 2)),
        *(replace(said(" ja", 3), language="de"), Segment("ja", 3, 3.25, "de", "pause", 5)),
    ]
    results = [message["channel"]["alternatives"][0] for message in translate("language=multi", events)]
    assert [(r["transcript"], r["languages"]) for r in results] == [("yes", ["en"]), ("ja", ["de"])]
    [guess] = translate("language=multi&interim_results=true", [Partial(" Uh", 1)])
    assert "languages" not in guess["channel"]["alternatives"][0]  # LiveKit fails on an empty list


def test_plain_text_keeps_the_punctuation_inside_words():
    assert unpunctuated(" Don't pay -3.5%, “Jean-Luc”... 好。是") == "don't pay -3.5% jean-luc 好是"


def last_words(messages):
    return [best(result).transcript.split()[-1] for result in finals(messages) if result.speech_final]


def test_livekits_endpointing_gives_whole_turns_and_a_longer_one_is_obeyed(server, clips):
    audio = pcm(hesitating(clips, 0.9))
    assert last_words(exchange(server, audio, **RAW, endpointing=25)) == ["kitchen", "morning"]
    assert last_words(exchange(server, audio, **RAW, endpointing=300))[1:] == ["kitchen", "morning"]


def test_a_servers_turns_drive_speech_final_and_give_other_clients_no_new_event(tiny, clips):
    audio = pcm(hesitating(clips, 0.9))
    with running_server(tiny, stream_defaults={"turns": True}) as server:
        assert last_words(exchange(server, audio, **RAW, endpointing=300)) == ["kitchen", "morning"]
        for query, count in (({}, 0), ({"turns": "true"}, 2)):
            records = server.exchange([audio], language="en", **query)
            assert sum(record["type"] == "turn_end" for record in records) == count
