"""Channels that are recognised apart."""

import json
import re
import subprocess
import sys
import wave
from dataclasses import replace

import numpy as np
import pytest
from live_server import pcm, pieces, running_server
from spoken import RATE, only, side_by_side, silence, word_errors, words

from ced import AudioError, Done, Segment, SettingsError
from ced.events import event_from_dict
from ced.serving.limits import Limits
from ced.text.formats import render


@pytest.fixture(scope="module")
def call(clips):
    """The second speaker answers while the first still speaks."""
    answer = np.concatenate([silence(1.5), clips["kitchen"].samples, silence(1.5), clips["word"].samples])
    return np.frombuffer(pcm(side_by_side(clips["demo"].samples, answer)), "<i2").reshape(-1, 2)


@pytest.fixture(scope="module")
def recording(call, tmp_path_factory):
    path = tmp_path_factory.mktemp("call") / "call.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, RATE, 0, "NONE", ""))
        file.writeframes(call.tobytes())
    return path


@pytest.fixture(scope="module")
def events(tiny, call):
    return list(tiny.events(call, multichannel=True, language="en"))


def test_each_channel_gives_what_it_would_alone(tiny, call, events):
    for channel in range(2):
        own = [replace(event, channel=None) for event in events if event.channel == channel]
        assert own == list(tiny.events(call[:, channel], language="en"))
    assert [event.audio_time for event in events] == sorted(event.audio_time for event in events)
    assert [(type(event), event.channel) for event in events[-2:]] == [(Done, 1), (Done, 0)]


def test_the_order_is_the_same_for_any_frame_size_and_through_a_server(tiny, call):
    data, half = call.tobytes(), 4 * 48_000

    def fed(size):
        stream = tiny.stream(multichannel=True, language="en")
        found = [
            event for piece in pieces(data[:half], size) for event in stream.feed(piece)
        ] + stream.flush()
        return (
            found
            + [event for piece in pieces(data[half:], size) for event in stream.feed(piece)]
            + stream.finish()
        )

    with running_server(tiny) as server:
        frames = [data[:half], {"type": "flush"}, data[half:]]
        records = server.exchange(frames, multichannel=True, language="en")
    assert fed(641) == fed(len(data)) == [*filter(None, map(event_from_dict, records))]


def test_a_container_is_kept_apart_and_each_channel_takes_a_place(tiny, recording, events):
    with running_server(tiny, limits=Limits(max_streams=2)) as server:
        with server.stream(multichannel=True, channels=3) as socket:
            refusal = json.loads(socket.recv())
        records = server.exchange([recording.read_bytes()], multichannel=True, encoding="auto", language="en")
    assert refusal["code"] == "busy"
    assert [*filter(None, map(event_from_dict, records))] == events


def test_a_transcript_has_each_channel_and_revisions_stay_in_theirs(tiny, recording, clips):
    whole = tiny.transcribe(recording, multichannel=True, language="en", revise=True)
    said = [clips["demo"].text, clips["kitchen"].text + " Hello."]
    assert all(word_errors(text, own.text) <= 1 for text, own in zip(said, whole.channels, strict=True))
    assert [len(words(own.text)) for own in whole.channels] == [len(words(text)) for text in said]
    assert [segment.start for segment in whole.segments] == sorted(each.start for each in whole.segments)
    assert [segment.channel for segment in whole.segments][:2] == [0, 1]


def test_every_format_names_the_channel(events):
    kitchen, hello = (segment.text for segment in only(Segment, events) if segment.channel)
    assert f"Channel 1: {kitchen}\n" in render(events, "text")
    assert f"[Channel 1]\n{kitchen}\n" in render(events, "srt")
    subtitles = render(events, "vtt")
    starts = [line.split()[0] for line in subtitles.splitlines() if "-->" in line]
    assert f"<v Channel 1>{kitchen}\n" in subtitles and starts == sorted(starts)
    document = json.loads(render(events, "json"))
    assert " ".join(word["text"] for word in document["words"] if word["channel"]) == f"{kitchen} {hello}"


def test_the_command_reads_channels_and_a_file_of_terms(recording, tmp_path):
    (terms := tmp_path / "terms.txt").write_text("KITCHEN\r\n\r\nSCREEN\r\n", encoding="utf-16", newline="")
    flags = ["--model", "tiny", "--multichannel", "--keyterms-file", terms, "--keyterm", "LIGHTS", "-q"]
    command = [sys.executable, "-m", "ced", "transcribe", recording, *flags]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for pattern in ("Channel 1: .* LIGHTS .* KITCHEN", "Channel 0: .* SCREEN"):
        assert any(re.match(pattern, line) for line in lines)


def test_what_cannot_be_kept_apart_is_refused(tiny, call):
    with pytest.raises(AudioError, match="3 channels, but 2"):
        tiny.stream(multichannel=True).feed(np.zeros((9, 3)))
    with pytest.raises(SettingsError, match="channels must be"):
        tiny.transcribe(np.zeros((9, 9)), multichannel=True)
    with pytest.raises(SettingsError, match="not for the offline baseline"):
        tiny.transcribe(call, multichannel=True, offline=True)
