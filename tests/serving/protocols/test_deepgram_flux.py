"""Flux: Deepgram's own client against a real server, and the state machine on scripted events."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hearing import has_each_word_once, matches
from hypothesis import given
from hypothesis import strategies as st
from live_server import pcm, pieces, read_all, read_until, running_server, spoken, wait_until
from spoken import RATE, hesitating, silence, trimmed
from websockets.exceptions import InvalidStatus

from ced.events import Commit, Configured, Done, Flushed, Partial, Segment, SpeechStart, TurnEnd, Word
from ced.serving.deepgram.flux import MAX_TURN_WORDS, FluxTurns, Thresholds, TurnOptions
from ced.serving.session import Progress

deepgram = pytest.importorskip("deepgram")
types = pytest.importorskip("deepgram.listen.v2.types")

RAW = {"model": "flux-general-en", "encoding": "linear16", "sample_rate": 16000}
MAY_FOLLOW = {
    "EndOfTurn": {"StartOfTurn"},
    "StartOfTurn": {"EagerEndOfTurn", "EndOfTurn"},
    "EagerEndOfTurn": {"TurnResumed", "EndOfTurn"},
    "TurnResumed": {"EagerEndOfTurn", "EndOfTurn"},
}


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny) as server:
        yield server


def listen(server, **options):
    http, ws = server.http_url, server.ws_url
    local = deepgram.DeepgramClientEnvironment(base=http, production=ws, agent=ws, agent_rest=http)
    return deepgram.DeepgramClient(api_key="any", environment=local).listen.v2.connect(**RAW | options)


def rest(socket):
    """Every message up to the close, once it has all that the client's own type requires."""
    socket.send_close_stream()
    records = []
    for message in socket:
        assert type(message).__name__ == f"ListenV2{message.type}"
        records.append(message.model_dump(exclude_unset=True))
        type(message).model_validate(records[-1], strict=True)
    assert [record["sequence_id"] for record in records] == list(range(len(records)))
    assert records[0]["type"] == "Connected" and len({record["request_id"] for record in records}) == 1
    return lawful(records)


def lawful(records):
    """The same records, once they keep to the state machine that Deepgram documents."""
    last, index, until = {"event": "EndOfTurn"}, 0, 0
    for info in (record for record in records if record["type"] == "TurnInfo"):
        event = info["event"]
        assert info["turn_index"] == index and ("trigger" in info) == (event == "EndOfTurn")
        assert info["audio_window_start"] <= until <= info["audio_window_end"]
        assert bool(info["words"]) == bool(spoken(info["transcript"]))
        assert info["transcript"] or event not in ("StartOfTurn", "EagerEndOfTurn")
        if last["event"] == "EagerEndOfTurn" and event != "TurnResumed":
            assert info["transcript"] == last["transcript"]
        if event != "Update":
            assert event in MAY_FOLLOW[last["event"]]
            last = info
        index, until = index + (event == "EndOfTurn"), info["audio_window_end"]
    return records


def only(event, records):
    return [record for record in records if record.get("event") == event]


def changes(records):
    return [record["event"] for record in records if record.get("event", "Update") != "Update"]


def test_a_hesitation_holds_a_turn_and_each_turn_ends_with_its_whole_text(server, clips):
    with listen(server, keyterm=["KITCHEN"]) as socket:
        for piece in pieces(pcm(hesitating(clips, 0.9)), 2560):
            socket.send_media(piece)
        records = rest(socket)
    assert changes(records) == ["StartOfTurn", "EndOfTurn"] * 2
    first, second = only("EndOfTurn", records)
    assert first["transcript"].endswith("the KITCHEN.")
    assert matches(second["transcript"], clips["weather"].text)
    for end in (first, second):
        assert " ".join(word["word"] for word in end["words"]) == end["transcript"]
        assert all(0 < word["confidence"] <= 1 and word["start"] <= word["end"] for word in end["words"])
        assert end["trigger"] == "model" and end["end_of_turn_confidence"] >= 0.8
    assert second["audio_window_start"] == first["audio_window_end"]
    assert len({update["transcript"] for update in only("Update", records)}) > 3


def test_an_eager_end_comes_early_and_speech_takes_it_back(server, tiny, clips, monkeypatch):
    class Doubtful:
        def ending(self, features):
            return 0.6

    monkeypatch.setattr(tiny, "recogniser", replace(tiny.recogniser, turn_policy=Doubtful()))
    speech = np.concatenate(
        [trimmed(clips["kitchen"].samples), silence(0.7), trimmed(clips["train"].samples)]
    )
    with listen(server, eager_eot_threshold=0.5, eot_threshold=0.75, eot_timeout_ms=3000) as socket:
        socket.send_media(pcm(np.append(speech, silence(2))))
        records = rest(socket)
    assert changes(records) == ["StartOfTurn", "EagerEndOfTurn", "TurnResumed", "EagerEndOfTurn", "EndOfTurn"]
    (first, second), [end] = only("EagerEndOfTurn", records), only("EndOfTurn", records)
    assert matches(first["transcript"], clips["kitchen"].text)
    assert has_each_word_once(end["transcript"], f"{clips['kitchen'].text} {clips['train'].text}")
    delays = [each["audio_window_end"] - len(speech) / RATE for each in (second, end)]
    assert delays == pytest.approx([0.26, 1.5], abs=0.13)


def test_a_client_ends_its_own_turns_and_closing_ends_none(server, clips):
    with listen(server, model="flux-general-multi", eot_threshold=1.0, eot_timeout_ms=60_000) as socket:
        socket.send_force_end_turn()
        socket.send_media(pcm(np.append(clips["kitchen"].samples, silence(3))))
        socket.send_force_end_turn()
        socket.send_media(pcm(trimmed(clips["train"].samples)))
        records = rest(socket)
    assert [each["code"] for each in records if "code" in each] == ["FORCE_END_TURN_NO_ACTIVE_TURN"]
    [end] = only("EndOfTurn", records)
    assert matches(end["transcript"], clips["kitchen"].text)
    assert (end["trigger"], end["languages"]) == ("manual", ["en"])
    assert records[-1]["event"] == "Update" and matches(records[-1]["transcript"], clips["train"].text)


def test_configure_changes_all_that_it_names_or_nothing(server, clips):
    refused = {
        "is over eot_threshold 0.8": {"thresholds": {"eager_eot_threshold": 0.9}},
        "eot_timeout_ms is wrong: it must be at least 500": {"thresholds": {"eot_timeout_ms": 5}},
        "the limit is 100": {"keyterms": ["x" * 101], "thresholds": {"eot_threshold": 1.0}},
        "unknown language": {"language_hints": ["xx"]},
        "redact cannot be changed": {"redact": "numbers"},
    }
    with listen(server, eager_eot_threshold=0.4) as socket:
        for message in refused.values():
            socket.send_configure({"type": "Configure", **message})
        socket.send_configure(types.ListenV2Configure(keyterms="LIGHTS", language_hints=["en", "de", "xx"]))
        thresholds = {"eager_eot_threshold": None, "eot_timeout_ms": 900}
        socket.send_configure(
            {"type": "Configure", "thresholds": thresholds, "numerals": True, "profanity_filter": True}
        )
        [session] = wait_until(
            lambda: [each for each in server.service.sessions if not each.released.is_set()]
        )
        socket.send_media(pcm(np.append(clips["kitchen"].samples, silence(1.5))))
        records = rest(socket)
    *failures, first, second = (record for record in records if record["type"].startswith("Configure"))
    assert all(cause in each["description"] for cause, each in zip(refused, failures, strict=True))
    assert first["thresholds"] == {"eot_threshold": 0.8, "eot_timeout_ms": 2000, "eager_eot_threshold": 0.4}
    assert second["thresholds"] == {"eot_threshold": 0.8, "eot_timeout_ms": 900}
    settings = session.request.stream.settings
    assert (settings.language, settings.numerals, settings.turn_wait_ms) == ("en,de", True, 900)
    assert settings.profanity_filter and changes(records) == ["StartOfTurn", "EndOfTurn"]
    [end] = only("EndOfTurn", records)
    assert "LIGHTS" in end["transcript"] and end["languages_hinted"] == ["en", "de", "xx"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"redact": "numbers"}, "redact is not supported"),
        ({"eot_threshold": "0.2"}, "eot_threshold is wrong: it must be at least 0.5"),
        ({"eot_threshold": "nan"}, "eot_threshold is wrong"),
        ({"eot_threshold": "0.6", "eager_eot_threshold": "0.7"}, "eager_eot_threshold 0.7 is over"),
        ({"keyterm": "x" * 101}, "the limit is 100"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused_by_name(server, query, cause):
    with pytest.raises(InvalidStatus) as refusal:
        server.socket("/v2/listen", **query)
    assert refusal.value.response.status_code == 400
    assert cause in json.loads(refusal.value.response.body)["err_msg"]


def test_only_a_fault_that_ends_the_stream_is_an_error(server):
    with server.socket("/v2/listen", diarize="true", mip_opt_out="true") as socket:
        for frame in ('{"type": "Finalize"}', b"not a container" * 100, b""):
            socket.send(frame)
        _, *told = read_all(socket)
    assert [(each["type"], each["code"]) for each in told] == [
        ("Warning", "UNKNOWN_PARAMETER"),
        ("Warning", "UNPARSABLE_CLIENT_MESSAGE"),
        ("Error", "BAD_AUDIO"),
    ]
    assert told[0]["description"].startswith("diarize ")
    types.ListenV2FatalError.model_validate(told[-1], strict=True)


def test_a_shutdown_ends_the_turn_in_hand(tiny, clips):
    with running_server(tiny) as server, server.socket("/v2/listen", **RAW) as socket:
        socket.send(pcm(trimmed(clips["kitchen"].samples)))
        read_until(socket, "TurnInfo")
        server.stop()
        *_, end = read_all(socket)
    assert end["trigger"] == "server" and matches(end["transcript"], clips["kitchen"].text)


def translate(events, *thresholds, then=None):
    turns = FluxTurns(TurnOptions(Thresholds(*thresholds)), reports_languages=False)
    turns.pending_options.extend([TurnOptions(then)] if then else [])
    return lawful([message for event in events for message in turns.render(event)])


def phrase(text, start, probability, wait=0.26):
    """Its word ends half a second after `start`, and the stream ends its own turn `wait` after that."""
    end = start + 0.5
    return [
        SpeechStart(start, start + 0.1),
        Partial(f" {text}", start + 0.45),
        Commit(f" {text}", (Word(text, start, end, 0.9),), end + wait),
        Segment(text, start, end, "en", "pause", end + wait),
        TurnEnd(text, end, probability, end + wait),
    ]


def noise(start, guess=""):
    guesses = [Partial(guess, start + 0.3), Partial("", start + 0.76)] if guess else []
    return [SpeechStart(start, start + 0.1), *guesses, Segment("", start, start, None, "pause", start + 0.76)]


def ends(records):
    return [
        (end["transcript"], end["trigger"], end["audio_window_end"]) for end in only("EndOfTurn", records)
    ]


def test_an_end_that_needs_no_more_silence_comes_with_the_streams_own():
    assert ends(translate(phrase("Yes.", 0, 0.9), 0.7, 2000)) == [("Yes.", "model", 0.76)]
    assert ends(translate(phrase("And", 0, 0.1, wait=1.9), 0.7, 2000)) == [("And", "timeout", 2.4)]


def test_a_held_turn_waits_from_the_end_of_the_voice_and_not_of_its_last_word():
    events = [*phrase("Yes.", 0, 0.6, wait=0.556), Done("", 9)]  # the voice ends at 0.8 s
    assert ends(translate(events, 0.7, 3000, 0.5)) == [("Yes.", "model", 1.8)]


def test_a_threshold_of_one_waits_for_the_timeout_or_for_a_lower_threshold():
    events = [*phrase("One.", 0, 1), *phrase("Two.", 15, 1)]
    assert ends(translate([*events, Done("", 99)], 1, 20_000)) == [("One. Two.", "timeout", 35.504)]
    lowered = translate([*events, Configured(400, 400, 17)], 1, 20_000, then=Thresholds(0.7, 5000))
    assert ends(lowered) == [("One. Two.", "model", 17)]


def test_a_noise_opens_no_turn_and_only_delays_an_end():
    assert translate(noise(0), 0.7, 2000) == []
    records = translate([*phrase("Yes.", 0, 0.6), *noise(1), Done("", 9)], 0.7, 3000, 0.5)
    assert changes(records) == ["StartOfTurn", "EagerEndOfTurn", "EndOfTurn"]
    assert ends(records) == [("Yes.", "model", 1.76)]


def test_a_guess_that_comes_to_nothing_leaves_no_turn_open():
    assert ends(translate([*noise(0, " Uh"), Progress(1, 1, 1)], 0.7, 2000, 0.5)) == [("", "model", 0.76)]
    records = translate([*phrase("Yes.", 0, 0.6), *noise(1, " Uh"), Done("", 9)], 0.7, 3000, 0.5)
    assert changes(records)[2:] == ["TurnResumed", "EagerEndOfTurn", "EndOfTurn"]


def test_updates_go_on_in_silence_and_a_text_does_not_shrink_at_a_commit():
    ticks = [Progress(at / 10, 0, at / 10) for at in range(1, 8)]
    word = Word("Good", 0.7, 0.9, 0.9)
    speech = [Partial("Good day", 1.2), Commit("Good", (word,), 1.6), Partial(" day to", 1.6)]
    told = [each["transcript"] for each in translate(ticks + speech, 0.7, 2000)]
    assert told == ["", "", "Good day", "Good day to"]


def test_an_endless_turn_is_cut_and_loses_no_word():
    words = tuple(Word(f"w{at}", at, at + 1, 0.9) for at in range(MAX_TURN_WORDS + 1))
    commits = [Commit("".join(f" {w.text}" for w in own), own, 999) for own in (words[:-1], words[-1:])]
    _, end, start = translate(commits, 0.7, 2000)
    assert (len(end["words"]), end["trigger"], start["transcript"]) == (
        MAX_TURN_WORDS,
        "server",
        words[-1].text,
    )


@given(
    st.lists(
        st.tuples(st.sampled_from(["word", "noise", "guess", "force"]), st.floats(0, 1), st.floats(0, 4))
    ),
    st.sampled_from([(0.7, 2000), (0.9, 5000, 0.3), (0.6, 500, 0.6), (1, 3000, 0.5)]),
)
def test_turns_keep_every_word_and_do_not_depend_on_timing(script, thresholds):
    events, ticked, said, at = [], [], [], 0.0
    for kind, probability, gap in script:
        if kind == "word":
            said.append(f"w{len(said)}")
            events += phrase(said[-1], at, probability)
        else:
            events += [Flushed(at)] if kind == "force" else noise(at, " uh" * (kind == "guess"))
        at += 0.8 + gap
    events.append(Done("", at + 9))
    for event in events:
        if not ticked or event.audio_time > ticked[-1].audio_time:
            ticked.append(Progress(at, at, event.audio_time))
        ticked.append(event)
    plain, busy = (ends(translate(each, *thresholds)) for each in (events, ticked))
    assert plain == busy and " ".join(text for text, _, _ in plain).split() == said
