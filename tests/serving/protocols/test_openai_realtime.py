"""OpenAI's own client against /v1/realtime on a real server."""

import base64
import json
from contextlib import contextmanager

import numpy as np
import pytest
import soxr
from hearing import has_each_word_once, matches
from live_server import pcm, pieces, read_until, running_server, spoken, wait_until
from media import g711
from pydantic import TypeAdapter
from spoken import hesitating
from websockets.exceptions import ConnectionClosed, InvalidStatus

from ced.events import Commit, Segment, SpeechStart, TurnEnd, Word
from ced.serving.limits import Limits
from ced.serving.openai.turns import Turns

openai = pytest.importorskip("openai")
from openai.types.realtime import RealtimeServerEvent  # noqa: E402

KEY = "local-key"
EVENT_TYPES = TypeAdapter(RealtimeServerEvent)
ENGLISH = {"model": "gpt-4o-transcribe", "language": "en"}


@pytest.fixture(scope="module")
def server(tiny):
    # With one slot, a change of settings must keep the slot that it has.
    with running_server(tiny, api_keys=(KEY,), limits=Limits(max_streams=1)) as server:
        yield server


@contextmanager
def session(server, key=KEY, **audio_input):
    wait_until(lambda: not server.service.sessions)
    client = openai.OpenAI(
        api_key=key, base_url=f"{server.http_url}/v1", websocket_base_url=f"{server.ws_url}/v1"
    )
    with client.realtime.connect(extra_query={"intent": "transcription"}) as connection:
        assert receive(connection).session.type == "transcription"
        update(connection, **audio_input)
        assert receive(connection).type == "session.updated"
        yield connection


def update(connection, **audio_input):
    connection.session.update(session={"type": "transcription", "audio": {"input": audio_input}})


def receive(connection):
    """The next event, validated by the client's own types."""
    return EVENT_TYPES.validate_python(json.loads(connection.recv_bytes()))


def until(connection, ending):
    events = [receive(connection)]
    while not events[-1].type.endswith(ending):
        assert events[-1].type != "error", events[-1]
        events.append(receive(connection))
    return events


def append(connection, audio):
    for piece in pieces(audio, 9601):
        connection.input_audio_buffer.append(audio=base64.b64encode(piece).decode())


def pcm_24k(*parts):
    return pcm(soxr.resample(np.concatenate(parts).astype(np.float32), 16000, 24000))


def kinds(events):
    return [event.type.rpartition(".")[2] for event in events]


def deltas(events):
    return "".join(event.delta for event in events if event.type.endswith("delta"))


def test_the_server_detects_turns(server, clips):
    silence = np.zeros(24_000)
    turn_detection = {"type": "server_vad", "threshold": 0.5, "silence_duration_ms": 500}
    with session(server, transcription=ENGLISH, turn_detection=turn_detection) as connection:
        append(connection, pcm_24k(clips["weather"].samples, silence, clips["train"].samples, silence))
        turns = [until(connection, "completed") for _ in range(2)]
    for events, clip in zip(turns, (clips["weather"], clips["train"]), strict=True):
        done = events[-1]
        order = ["speech_started", "delta", "speech_stopped", "committed", "added", "done", "completed"]
        assert list(dict.fromkeys(kinds(events))) == order and kinds(events).count("delta") > 2
        assert matches(done.transcript, clip.text)
        assert deltas(events) == done.transcript == done.transcript.strip()
        assert {getattr(event, "item_id", None) or event.item.id for event in events} == {done.item_id}
        assert 2.5 < done.usage.seconds < 5 and [language.code for language in done.languages] == ["en"]
    assert turns[1][0].audio_start_ms == pytest.approx(len(clips["weather"].samples) / 16 + 1500, abs=700)
    assert [events[-4].previous_item_id for events in turns] == [None, turns[0][-1].item_id]


def test_the_client_commits_and_clears(server, clips):
    kitchen, train = clips["kitchen"], clips["train"]
    with session(server, transcription=ENGLISH, turn_detection=None) as connection:
        append(connection, pcm_24k(kitchen.samples, np.zeros(24_000), train.samples))
        connection.input_audio_buffer.commit()
        append(connection, pcm_24k(clips["weather"].samples))
        connection.input_audio_buffer.clear()
        append(connection, pcm_24k(kitchen.samples))
        connection.input_audio_buffer.commit()
        first, cleared, second = (until(connection, end) for end in ("completed", "cleared", "completed"))
        connection.input_audio_buffer.commit(event_id="mine")
        error = receive(connection).error
    assert has_each_word_once(first[-1].transcript, f"{kitchen.text} {train.text}")
    assert "speech_started" not in kinds(first) and "completed" not in kinds(cleared)
    assert second[-1].transcript == deltas(second) and matches(deltas(second), kitchen.text)
    assert (error.code, error.event_id) == ("input_audio_buffer_commit_empty", "mine")


@pytest.mark.parametrize(("command", "answer"), [("commit", "completed"), ("clear", "cleared")])
def test_speech_that_the_client_cuts_short_is_stopped(server, clips, command, answer):
    with session(server, transcription=ENGLISH) as connection:
        append(connection, pcm_24k(clips["kitchen"].samples[:24_000]))
        getattr(connection.input_audio_buffer, command)()
        started, stopped = (event for event in until(connection, answer) if ".speech_" in event.type)
    assert kinds([started, stopped]) == ["speech_started", "speech_stopped"]
    assert started.item_id == stopped.item_id and stopped.audio_end_ms == 1500


def test_a_noise_is_stopped_when_it_outlasts_a_segment_or_the_session():
    def marks(messages):
        return [each["type"].rpartition("_")[2] for each in messages if ".speech_" in each["type"]]

    turns = Turns()
    assert marks(turns.render(SpeechStart(0, 0))) == ["started"]
    assert marks(turns.render(Segment("", 0, 16, None, "length", 16))) == ["stopped"]
    assert marks(turns.render(Commit("Hi", (Word("Hi", 17, 17.3, 0.9),), 18))) == ["started"]
    assert marks(turns.render(Segment("Hi", 17, 17.3, "en", "pause", 19))) == ["stopped"]
    assert marks(turns.render(SpeechStart(20, 20))) == ["started"]
    assert marks(turns.last_words()) == ["stopped"]


def test_a_turn_that_ends_under_a_noise_completes_and_leaves_nothing_to_the_next():
    turns, hi = Turns(), Commit("Hi", (Word("Hi", 0, 0.3, 0.9),), 1)
    events = [hi, TurnEnd("Hi", 0.3, 0.0, 3), Commit(".", (), 9), Segment("Hi.", 0, 0.3, "en", "pause", 9)]
    events += [Commit(" Yes", (Word("Yes", 10, 10.3, 0.9),), 11), Segment("Yes", 10, 10.3, "en", "pause", 12)]
    messages = [message for event in events for message in turns.render(event)]
    assert [each["transcript"] for each in messages if "transcript" in each] == ["Hi", "Yes"]


def test_a_long_prompt_loses_its_start(server):
    with session(server, transcription={"prompt": "Long ago. " * 300 + "Now."}):
        wait_until(lambda: all(each.request.stream.settings.prompt for each in server.service.sessions))
        [prompt] = [each.request.stream.settings.prompt for each in server.service.sessions]
    assert prompt.endswith("Long ago. " * 90 + "Now.")


def test_the_format_changes_within_a_turn(server, clips):
    with session(
        server, transcription=ENGLISH, turn_detection=None, format={"type": "audio/pcmu"}
    ) as connection:
        append(connection, g711(clips["kitchen"].samples, "mulaw"))
        update(connection, format={"type": "audio/pcma"})
        append(connection, g711(clips["train"].samples, "alaw"))
        connection.input_audio_buffer.commit()
        events = until(connection, "completed")
    assert has_each_word_once(events[-1].transcript, f"{clips['kitchen'].text} {clips['train'].text}")
    assert events[-1].usage.seconds == pytest.approx(6.03, abs=0.1)
    [updated] = [event.session.audio.input for event in events if event.type == "session.updated"]
    assert (updated.format.type, updated.transcription.language) == ("audio/pcma", "en")


def test_delay_and_hints_reach_the_stream(server):
    with session(server, transcription={"prompt": "A talk.", "keywords": ["Ada", "Bo"]}) as connection:
        for delay, preset in (("minimal", "low"), ("medium", "balanced"), ("xhigh", "accurate")):
            update(connection, transcription={"delay": delay, "languages": ["de"]})
            assert receive(connection).session.audio.input.transcription.delay == delay
            [settings] = [each.settings for each in server.service.sessions]
            assert (settings.latency, settings.language) == (preset, "de")
            assert (settings.prompt, settings.keyterms) == ("A talk.", ("Ada", "Bo"))


def test_new_keywords_take_effect_in_mid_sentence_and_end_no_turn(server, clips):
    audio = pcm_24k(clips["kitchen"].samples)
    with session(server, transcription=ENGLISH) as connection:
        [before] = server.service.sessions
        append(connection, audio[:45_000])
        update(connection, transcription={"keywords": ["KITCHEN"]})
        append(connection, audio[45_000:] + bytes(48_000))
        events = until(connection, "completed")
        assert server.service.sessions == {before}
    assert "KITCHEN" in events[-1].transcript and matches(events[-1].transcript, clips["kitchen"].text)


def test_a_refused_event_names_its_cause_and_the_session_goes_on(server, clips):
    def updating(**audio_input):
        return {
            "type": "session.update",
            "session": {"type": "transcription", "audio": {"input": audio_input}},
        }

    refused = [
        (updating(turn_detection={"type": "magic"}), "turn_detection.type"),
        (updating(transcription={"model": "gpt-4o-transcribe-diarize"}), "diarisation"),
        (updating(transcription={"language": "xx"}), "unknown language"),
        (updating(transcription={"keywords": [f"w{n}" for n in range(1001)]}), "the limit is 1000"),
        (updating(format={"type": "audio/pcm", "rate": 0}), "sample_rate"),
        (updating(format={"type": "audio/pcmu", "rate": 16000}), "rate of 8000"),
        (updating(transcription={"language": "de", "languages": ["fr"]}), "not both"),
        ({"type": "session.update", "session": {"type": "realtime"}}, "'transcription'"),
        (
            {"type": "session.update", "session": {"include": ["item.input_audio_transcription.logprobs"]}},
            "logprobs",
        ),
        ({"type": "input_audio_buffer.append", "audio": "???"}, "base64"),
        ({"type": "response.create"}, "only transcribes"),
    ]
    with session(server, transcription=ENGLISH) as connection:
        for event, cause in refused:
            connection.send(event)
            error = receive(connection).error
            assert cause in error.message and error.type == "invalid_request_error" and error.param
        append(connection, pcm_24k(clips["word"].samples))
        connection.input_audio_buffer.commit()
        assert spoken(until(connection, "completed")[-1].transcript) == ["hello"]


def in_force(server, connection, **audio_input):
    """The answer to an update, and the stream's settings after it."""
    update(connection, **audio_input)
    answer = receive(connection)
    connection.input_audio_buffer.append(audio=base64.b64encode(bytes(9600)).decode())
    connection.input_audio_buffer.commit()  # it comes after the change
    until(connection, "completed")
    [stream] = [each.request.stream for each in server.service.sessions]
    return answer, stream.settings


@pytest.mark.parametrize("model", ["gpt-live-transcribe", "gpt-realtime-whisper-2026"])
def test_with_a_model_that_has_no_detection_one_commit_completes_once(server, clips, model):
    hello, pause = clips["word"].samples, np.zeros(24_000)
    with session(server, transcription={"model": model, "languages": ["en"]}) as connection:
        append(connection, pcm_24k(hello, pause, clips["kitchen"].samples, pause))
        connection.input_audio_buffer.commit()
        events = until(connection, "completed")
        connection.input_audio_buffer.clear()
        assert kinds([receive(connection)]) == ["cleared"]
    assert set(kinds(events)) == {"delta", "committed", "added", "done", "completed"}
    assert "hello" in spoken(events[-1].transcript)
    assert matches(events[-1].transcript, f"hello {clips['kitchen'].text}")


def test_only_a_switch_to_such_a_model_turns_detection_off(server):
    live, asked = {"model": "gpt-live-transcribe"}, {"type": "server_vad"}
    steps = [
        ({"transcription": live, "turn_detection": asked}, True),
        ({"transcription": live | {"prompt": "A talk."}}, True),
        ({"transcription": ENGLISH}, True),
        ({"transcription": live}, False),
        ({"transcription": ENGLISH}, False),
    ]
    with session(server) as connection:
        for audio_input, detects in steps:
            update(connection, **audio_input)
            assert (receive(connection).session.audio.input.turn_detection is not None) == detects


def test_the_url_may_name_the_model_and_nothing_in_it_goes_unanswered(server):
    wait_until(lambda: not server.service.sessions)
    with server.socket("/v1/realtime", api_key=KEY, model="gpt-live-transcribe", language="de") as socket:
        [created] = read_until(socket, "session.created")
    assert created["session"]["audio"]["input"]["turn_detection"] is None
    assert [each["message"].rpartition(": ")[2] for each in created["warnings"]] == ["'language'"]
    for query in ({"call_id": "rtc_1"}, {"intent": "translation"}, {"model": "gpt-4o-transcribe-diarize"}):
        with pytest.raises(InvalidStatus, match="400"):
            server.socket("/v1/realtime", api_key=KEY, **query)


def test_the_later_of_language_and_languages_holds(server):
    with session(server, transcription=ENGLISH) as connection:
        for hints, language in [
            ({"languages": ["de", "fr"]}, "de,fr"),
            ({"prompt": "Bonjour."}, "de,fr"),
            ({"language": "es"}, "es"),
            ({"languages": ["it"]}, "it"),
            ({"languages": None}, None),
        ]:
            assert in_force(server, connection, transcription=hints)[1].language == language


def test_turn_detection_reaches_the_stream(server):
    with session(server) as connection:
        for asked, name, value in [
            ({"type": "server_vad", "threshold": 0.8}, "vad_threshold", 0.8),
            ({"silence_duration_ms": 300}, "vad_threshold", 0.8),
            ({"type": "semantic_vad"}, "turn_wait_ms", 4000),
            ({"type": "semantic_vad", "eagerness": "high"}, "turn_wait_ms", 2000),
            ({"type": "semantic_vad", "eagerness": "auto"}, "turn_wait_ms", 4000),
            ({"type": "semantic_vad", "eagerness": "low"}, "turn_wait_ms", 8000),
            ({"type": "server_vad"}, "endpoint_ms", 600),
        ]:
            answer, settings = in_force(server, connection, turn_detection=asked)
            assert getattr(settings, name) == value and not answer.model_extra


def test_what_does_not_act_as_it_was_sent_gets_a_warning_and_its_true_value(server):
    detection = {
        "type": "server_vad",
        "prefix_padding_ms": 600,
        "silence_duration_ms": 25,
        "eagerness": "low",
    }
    hints = {"languages": ["en", "xx"], "prompt": "Long ago. " * 101}
    with session(server) as connection:
        update(
            connection, turn_detection=detection, transcription=hints, noise_reduction={"type": "far_field"}
        )
        answer = receive(connection)
    told = {each["param"] for each in answer.warnings}
    assert told == {*detection, *hints, "noise_reduction"} - {"type"}
    given = answer.session.audio.input
    assert (given.turn_detection.prefix_padding_ms, given.turn_detection.silence_duration_ms) == (360, 100)
    assert given.noise_reduction is None and len(given.transcription.prompt) == 1000


def test_a_wrong_key_is_refused(server):
    with pytest.raises(InvalidStatus) as refusal, session(server, key="wrong"):
        pass
    assert refusal.value.response.status_code == 401
    assert json.loads(refusal.value.response.body)["error"]["code"] == "invalid_api_key"


def test_a_session_that_the_server_ends_gets_its_last_words_and_no_error_event(server, clips, still_clock):
    wait_until(lambda: not server.service.sessions)
    clock = still_clock("session")
    with session(server, transcription=ENGLISH, turn_detection=None) as connection:
        append(connection, pcm_24k(clips["kitchen"].samples))
        update(connection)  # the reply shows that the server has read all the audio
        until(connection, "session.updated")
        wait_until(lambda: clock.advance(Limits().idle_seconds) or not server.service.sessions)
        assert matches(until(connection, "completed")[-1].transcript, clips["kitchen"].text)
        with pytest.raises(ConnectionClosed) as closed:  # LiveKit would not reconnect after an error
            receive(connection)
        assert closed.value.rcvd.reason == "idle_timeout"


@pytest.mark.parametrize(("kind", "is_whole"), [("server_vad", False), ("semantic_vad", True)])
def test_semantic_vad_waits_through_a_hesitation(server, clips, kind, is_whole):
    with session(server, transcription=ENGLISH, turn_detection={"type": kind}) as connection:
        append(connection, pcm_24k(hesitating(clips, 0.9)))
        words = spoken(until(connection, "completed")[-1].transcript)
    assert "lights" in words and ("kitchen" in words) == is_whole
