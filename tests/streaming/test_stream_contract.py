"""What callers of `ced.load` and `Model.stream` may rely on."""

from unittest.mock import Mock

import numpy as np
import pytest
from random_checkpoint import write_checkpoint
from spoken import RATE, assert_contract, committed, noise, only, silence, timed_words, word_errors

import ced
from ced import AudioError, Commit, Configured, Done, Flushed, Partial, Segment, SettingsError, SpeechStart
from ced.audio.arrays import LARGE_BLOCK_SECONDS
from ced.events import event_from_dict
from ced.streaming.stream import Stream
from ced.streaming.transcriber import Transcriber


@pytest.fixture(scope="module")
def demo(tiny, sample):
    return list(tiny.events(sample.path))


def test_two_sentences_keep_the_contract(demo, sample):
    assert_contract(demo, len(sample.samples) / RATE)
    assert word_errors(sample.text, committed(demo)) <= 2
    assert {segment.language for segment in only(Segment, demo)} == {"en"}
    assert isinstance(demo[0], SpeechStart)
    assert [event_from_dict(event.to_dict()) for event in demo] == demo


def test_words_are_committed_while_the_speech_goes_on(demo):
    delays = [commit.audio_time - word.end for commit in only(Commit, demo) for word in commit.words]
    assert len(only(Commit, demo)) >= 8
    assert np.median(delays) < 1.2
    assert any(partial.text for partial in only(Partial, demo))


def test_no_partial_outlives_its_segment(demo):
    showing = ""
    for event in demo:
        if isinstance(event, Partial | Commit):
            showing = event.text if isinstance(event, Partial) else ""
        assert not (showing and isinstance(event, Segment | Done))


def test_flush_commits_what_was_said_and_the_stream_carries_on(tiny, clips):
    stream, first, second = tiny.stream(language="en"), clips["kitchen"], clips["train"]
    events = stream.feed(first.samples[: -RATE // 4]) + stream.flush()
    seconds = len(first.samples) / RATE - 0.25
    assert events[-1] == Flushed(pytest.approx(seconds))
    assert only(Segment, events)[-1].reason == "flush"
    assert word_errors(first.text, committed(events)) <= 1 and "kitchen" in committed(events)
    events += stream.feed(second.samples) + stream.finish()
    assert word_errors(f"{first.text} {second.text}", committed(events)) <= 1
    assert_contract(events, seconds + len(second.samples) / RATE)


def test_configure_acts_at_its_place_in_the_audio(tiny, clips):
    samples = clips["weather"].samples
    stream = tiny.stream(language="en", chunk_ms=160, look_ahead_ms=160)
    events = stream.feed(samples[:RATE])
    with pytest.raises(SettingsError, match="look_ahead_ms"):
        stream.configure(look_ahead_ms=5000)
    events += stream.configure(look_ahead_ms=640, chunk_ms=480)
    assert events[-1] == Configured(480, 640, 1.0)
    assert (stream.settings.chunk_ms, stream.settings.look_ahead_ms) == (480, 640)
    later = stream.feed(samples[RATE:])
    steps = np.diff(sorted({event.audio_time for event in later}))[:-1]  # the last comes early, at the pause
    assert len(steps) and steps.min() > 0.4
    events += later + stream.finish()
    assert word_errors(clips["weather"].text, committed(events)) <= 1


@pytest.mark.parametrize(
    ("endpoint_ms", "vad", "segments"), [(300, True, 2), (2000, True, 1), (300, False, 1)]
)
def test_the_endpoint_decides_which_pauses_close_a_segment(tiny, clips, endpoint_ms, vad, segments):
    audio = np.concatenate([clips["word"].samples, silence(0.3), clips["kitchen"].samples[:RATE]])
    events = list(tiny.events(audio, language="en", endpoint_ms=endpoint_ms, vad=vad))
    assert [segment.reason for segment in only(Segment, events)] == ["pause", "end"][-segments:]


def test_a_finished_stream_takes_nothing_more(tiny):
    stream = tiny.stream()
    assert stream.finish() == [Done("", 0)]
    for call in (lambda: stream.feed(silence(1)), stream.flush, stream.finish, stream.configure):
        with pytest.raises(ced.StreamClosedError):
            call()


@pytest.fixture(scope="module")
def hello(tiny, clips):
    """The word as 16-bit samples, and its events."""
    pcm = np.round(clips["word"].samples * 32768).clip(-32768, 32767).astype(np.int16)
    events = list(tiny.events(pcm, language="en"))
    assert word_errors("hello", committed(events)) == 0
    return pcm, events


def test_refused_samples_leave_the_stream_as_it_was(tiny, hello):
    (pcm, expected), stream = hello, tiny.stream(language="en")
    events = stream.feed(pcm[:7000])
    for bad in ([*noise(1, 0.1), np.nan], [np.inf], np.zeros((2, 2, 2)), ["text"], b"\0\0"):
        with pytest.raises(AudioError):
            stream.feed(np.array(bad))
    assert events + stream.feed(pcm[7000:]) + stream.finish() == expected


@pytest.mark.parametrize("form", ["float32", "float64", "stereo", "reused buffer"])
def test_any_form_of_the_same_samples_gives_the_same_events(tiny, hello, form):
    pcm, expected = hello

    def through_one_buffer():
        buffer = np.empty(100, np.float32)
        for start in range(0, len(pcm), 100):
            block = pcm[start : start + 100]
            buffer[: len(block)] = block / 32768
            yield buffer[: len(block)]

    forms = {"stereo": np.stack([pcm, pcm], axis=1), "reused buffer": through_one_buffer()}
    source = forms[form] if form in forms else (pcm / 32768).astype(form)
    assert list(tiny.events(source, language="en")) == expected


@pytest.mark.parametrize("live", [False, True])
def test_faint_speech_is_heard(tiny, clips, live):
    clip = clips["weather"]
    faint = clip.samples * 10 ** (-30 / 20)
    assert word_errors(clip.text, tiny.transcribe(faint, language="en", live=live).text) <= 1


@pytest.mark.parametrize(
    "bad",
    [
        {"language": "klingon"},
        {"chunk_ms": 100},
        {"look_ahead_ms": 30},
        {"sample_rate": 0},
        {"latency": "no"},
    ],
)
def test_bad_settings_are_named(tiny, bad):
    with pytest.raises(SettingsError, match=next(iter(bad))):
        tiny.stream(**bad)


def test_offline_is_reached_through_the_model(tiny, clips):
    transcript = tiny.transcribe(clips["train"].path, offline=True)
    assert word_errors(clips["train"].text, transcript.text) <= 1
    assert transcript.language == "en" and [word.text for word in transcript.words] == transcript.text.split()


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_stream_whose_step_raised_is_closed(tiny, sample, monkeypatch, error):
    stream = tiny.stream(language="en")
    stream.feed(sample.samples[:RATE])
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(tiny.recogniser.policy, "settle", Mock(side_effect=error))
        stream.feed(sample.samples[RATE:])
    for use in (lambda: stream.feed(silence(1)), stream.flush, stream.configure, stream.finish):
        with pytest.raises(ced.StreamClosedError, match=error.__name__):
            use()


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_commits_made_before_an_error_come_out_ahead_of_it(tiny, sample, demo, monkeypatch, error):
    take, commits = Transcriber.take, []

    def fail_after_a_commit(*given):
        if commits:
            raise error
        events = yield from take(*given)
        commits.extend(only(Commit, events))
        return events

    monkeypatch.setattr(Transcriber, "take", fail_after_a_commit)
    events = []
    with pytest.raises(error):
        events.extend(tiny.events(sample.samples))
    assert only(Commit, events) == commits
    assert events == demo[: len(events)]
    assert only(Commit, demo)[len(commits)].audio_time < LARGE_BLOCK_SECONDS  # all in one block


TURBO = {"mels": 128, "encoder_layers": 4, "decoder_layers": 1, "alignment_heads": [(0, 1)]}


@pytest.mark.parametrize(
    ("shape", "seconds", "settings"),
    [
        ({"multilingual": False}, 1, {"chunk_ms": 160, "look_ahead_ms": 0}),
        (TURBO, 1, {}),
        ({}, 21, {"chunk_ms": 1280, "look_ahead_ms": 1280, "prompt": "é" * 1000}),
    ],
    ids=["english-only", "turbo", "every limit"],
)
def test_a_model_that_babbles_keeps_the_contract(tmp_path, sample, shape, seconds, settings):
    model = ced.load(write_checkpoint(tmp_path, letters_only=True, **shape), device="cpu", threads=1)
    events = list(model.events(np.resize(sample.samples, seconds * 16_000), vad=False, **settings))
    assert_contract(events, seconds)
    assert timed_words(events)
    assert len(committed(events)) < 60 * seconds


def test_a_flush_takes_back_the_promise_of_having_nothing_to_do(tiny, sample):
    state = tiny.stream_state(language="en", latency="accurate", vad=False)
    stream = Stream(state)
    stream.feed(sample.samples[:1600])
    assert state.settled_seconds > 1
    stream.flush()
    assert state.settled_seconds == pytest.approx(0.1)
