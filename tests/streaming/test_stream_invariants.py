"""A stream's results depend on its own past audio and its settings, and on nothing else."""

from itertools import pairwise

import numpy as np
import pytest
import soxr
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from spoken import RATE, committed, noise, only, silence, word_errors

import ced
from ced import Commit, Segment, SpeechStart
from ced.streaming.scheduler import Scheduler, StreamRequest, run_until_idle
from ced.streaming.state import MAX_STEPS_AHEAD
from ced.streaming.stream import Stream
from ced.streaming.transcriber import Transcriber


@pytest.fixture(scope="module")
def models(tiny):
    assert tiny.precision == "int8"
    return {"int8": tiny, "fp32": ced.load("tiny", device="cpu", threads=1, precision="fp32")}


@pytest.fixture
def observe(monkeypatch):
    """Feeds a new stream, and gives its events and each chunk's `(audio_time, committed states)`."""
    states, take = [], Transcriber.take

    def record(transcriber, step, encoded):
        if encoded is not None:
            states.append((step.audio_time, torch.as_tensor(encoded.hidden).clone()))
        return take(transcriber, step, encoded)

    def feed(model, samples, rate):
        states.clear()
        return model.stream(sample_rate=rate).feed(samples), list(states)

    monkeypatch.setattr(Transcriber, "take", record)
    return feed


@pytest.mark.parametrize(("precision", "rate"), [("int8", RATE), ("fp32", 8_000), ("int8", 44_100)])
def test_later_audio_changes_no_earlier_state_or_event(models, observe, clips, precision, rate):
    model = models[precision]
    audio = soxr.resample(np.concatenate([silence(0.3), clips["kitchen"].samples, silence(1)]), RATE, rate)
    events, states = observe(model, audio, rate)
    times = [only(kind, events)[0].audio_time for kind in (SpeechStart, Commit, Segment)]
    for time in times:
        # Loud, so that a level or a scale taken from later audio would show.
        changed = np.concatenate([audio[: round(time * rate)], noise(0.9 * rate / RATE, 0.9)])
        new_events, new_states = observe(model, changed, rate)
        before = [event for event in events if event.audio_time <= time]
        assert [event for event in new_events if event.audio_time <= time] == before
        kept = sum(at <= time for at, _ in states)
        assert sum(at <= time for at, _ in new_states) == kept
        torch.testing.assert_close(new_states[:kept], states[:kept], rtol=0, atol=0)
        if time == times[1]:
            assert kept and not torch.equal(new_states[kept][1], states[kept][1])


CUT_RATE = 22_050
CUT_SAMPLES = 3 * CUT_RATE
COMMANDS = {20_001: lambda stream: stream.configure(look_ahead_ms=80), 41_234: Stream.flush}


def feed_in_pieces(model, audio, cuts):
    stream, events = model.stream(sample_rate=CUT_RATE), []
    edges = sorted([0, *cuts, *COMMANDS, len(audio)])
    waiting = dict(COMMANDS)
    for start, stop in pairwise(edges):
        events += stream.feed(audio[start:stop])
        if stop in waiting:
            events += waiting.pop(stop)(stream)
    return events + stream.finish()


@pytest.fixture(scope="module")
def uncut(tiny, clips):
    audio = soxr.resample(clips["train"].samples, RATE, CUT_RATE)[:CUT_SAMPLES]
    return audio, feed_in_pieces(tiny, audio, [])


@settings(max_examples=5)
@given(st.lists(st.integers(0, CUT_SAMPLES), min_size=1, max_size=60))
@example([*range(2000), *range(2000, 20_000, 3), *range(20_000, CUT_SAMPLES, 4097)])
def test_events_do_not_depend_on_how_the_input_was_cut(tiny, uncut, cuts):
    audio, expected = uncut
    assert "brother" in committed(expected)
    assert feed_in_pieces(tiny, audio, cuts) == expected


def queued_streams(model, clips):
    """Four streams that differ in audio and in every setting, with all their input waiting."""
    plans = {
        "weather": {},
        "kitchen": {"latency": "low", "language": "en", "vad": False},
        "train": {"chunk_ms": 640, "look_ahead_ms": 0, "prompt": "Timetable."},
        "word": {"latency": "accurate", "language": "en", "sample_rate": 8_000, "endpoint_ms": 200},
    }
    streams = []
    for name, plan in plans.items():
        streams.append(stream := model.stream_state(**plan))
        stream.put_audio(soxr.resample(clips[name].samples, RATE, stream.settings.sample_rate))
        stream.put_end()
    return streams


def run_stages(streams, encoder_steps=1):
    """Each stream's events, or its error. The encoder takes one chunk of each at a time."""
    scheduler, updates = Scheduler(), [[] for _ in streams]
    for stream, own in zip(streams, updates, strict=True):
        scheduler.add(StreamRequest(stream, own.append, is_real_time=True))
    while any([*(scheduler.step("encode") for _ in range(encoder_steps)), scheduler.step("decode")]):
        pass
    assert all(own[-1].error or own[-1].events[-1].type == "done" for own in updates)
    return [own[-1].error or [event for update in own for event in update.events] for own in updates]


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_batched_stages_with_the_encoder_ahead_equal_solo(models, clips, precision):
    solo = [run_stages([stream])[0] for stream in queued_streams(models[precision], clips)]
    together = run_stages(queued_streams(models[precision], clips), encoder_steps=10)
    assert word_errors(clips["weather"].text, committed(solo[0])) <= 1
    if precision == "int8":
        assert together == solo
    else:  # float matrix multiplications round differently in a batch
        assert [committed(events) for events in together] == [committed(events) for events in solo]


def test_chunks_encoded_at_once_equal_those_encoded_one_by_one(tiny, clips, monkeypatch):
    solo = [run_stages([stream])[0] for stream in queued_streams(tiny, clips)]
    sizes, encode = [], tiny.recogniser.engine.encode
    monkeypatch.setattr(
        tiny.recogniser.engine, "encode", lambda batch: sizes.append(len(batch)) or encode(batch)
    )
    assert [list(run_until_idle([stream])) for stream in queued_streams(tiny, clips)] == solo
    assert max(sizes) == MAX_STEPS_AHEAD


def test_a_broken_stream_leaves_its_batch_unharmed(tiny, clips, monkeypatch):
    broken, *_, healthy = queued_streams(tiny, clips)
    monkeypatch.setattr(broken._channels[0], "_request", lambda chunk: None)  # fails inside the shared pass
    error, events = run_stages([broken, healthy])
    assert isinstance(error, AttributeError)
    assert [events] == run_stages(queued_streams(tiny, clips)[-1:])
