"""The scheduler on its threads: overlapping stages, batches and errors."""

import threading
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
from live_server import PATIENCE_SECONDS, wait_until

from ced import Done
from ced.streaming.scheduler import Scheduler, StreamRequest
from ced.streaming.state import MAX_STEPS_AHEAD, StreamState


class Listener:
    """A stream that holds all of its audio, and what the scheduler delivers for it."""

    def __init__(self, model, samples):
        self.stream = model.stream_state(language="en")
        self.stream.put_audio(samples)
        self.stream.put_end()
        self.events, self.error = [], None

    def deliver(self, update):
        self.events += update.events
        self.error = update.error

    def result(self):
        wait_until(lambda: self.error or (self.events and isinstance(self.events[-1], Done)))
        return self.error or self.events


@contextmanager
def running(listeners, threads=2, **options):
    scheduler = Scheduler(threads, **options)
    for listener in listeners:
        scheduler.add(StreamRequest(listener.stream, listener.deliver))
    scheduler.start()
    try:
        yield scheduler
    finally:
        scheduler.stop()


@pytest.fixture(scope="module")
def alone(tiny, clips):
    """Events by clip, from a stream that ran on the caller's thread."""
    streams = {name: tiny.stream(language="en") for name in ("kitchen", "word")}
    return {name: stream.feed(clips[name].samples) + stream.finish() for name, stream in streams.items()}


def timed_text(events):
    return [(event.type, getattr(event, "text", None), event.audio_time) for event in events]


def before(monkeypatch, stage, action):
    real = getattr(StreamState, stage)
    monkeypatch.setattr(StreamState, stage, lambda stream, *rest: (action(stream), real(stream, *rest))[1])


def test_the_encoder_runs_while_the_decoder_is_inside_a_step_but_not_without_bound(tiny, sample, monkeypatch):
    inside, release = threading.Event(), threading.Event()
    before(monkeypatch, "decode", lambda stream: (inside.set(), release.wait(PATIENCE_SECONDS)))
    before(monkeypatch, "encode", lambda stream: stream.can_decode and inside.wait(PATIENCE_SECONDS))
    listener = Listener(tiny, sample.samples)
    stream, steps = listener.stream, []
    with running([listener], on_step=lambda stage, size, seconds: steps.append((stage, inside.is_set()))):
        try:
            wait_until(lambda: steps.count(("encode", True)) >= 2 and not stream.can_encode)
            assert ("decode", True) not in steps
            chunks_ahead = stream._channels[0].planned_seconds * 1000 / stream.settings.chunk_ms
            assert 2 <= chunks_ahead <= MAX_STEPS_AHEAD + 6  # the silence before the speech is no step
            assert stream._channels[0].planned_seconds < stream.received_seconds / 2
        finally:
            release.set()


@pytest.mark.parametrize("slow", ["encode", "decode"])
def test_delaying_a_stage_changes_no_event(tiny, clips, alone, slow):
    """The slow stage gets a step only when the other can do nothing more."""
    scheduler, listener = Scheduler(), Listener(tiny, clips["kitchen"].samples)
    scheduler.add(StreamRequest(listener.stream, listener.deliver))
    while scheduler.step("encode" if slow == "decode" else "decode") or scheduler.step(slow):
        pass
    assert listener.events == alone["kitchen"]


@pytest.mark.parametrize("workers", [1, 2])
def test_streams_are_batched_and_keep_their_own_events(tiny, clips, alone, workers):
    names, sizes = ["kitchen", "word"] * 2 * workers, {"encode": set(), "decode": set()}
    listeners = [Listener(tiny, clips[name].samples) for name in names]
    with running(listeners, 2 * workers, on_step=lambda stage, size, seconds: sizes[stage].add(size)):
        for name, listener in zip(names, listeners, strict=True):
            assert timed_text(listener.result()) == timed_text(alone[name])
    assert max(sizes["encode"]) > 1 and max(sizes["decode"]) > 1


@pytest.mark.parametrize("stage", ["encode", "decode"])
def test_an_error_ends_only_its_stream(tiny, clips, alone, stage):
    broken, healthy = Listener(tiny, clips["train"].samples), Listener(tiny, clips["kitchen"].samples)
    error = RuntimeError("broken")

    def fail():
        raise error

    setattr(broken.stream, stage, lambda *_: (fail() for _ in range(1)))
    with running([broken, healthy]):
        assert broken.result() is error
        assert timed_text(healthy.result()) == timed_text(alone["kitchen"])


def test_a_finished_stream_is_let_go(tiny):
    listener = Listener(tiny, np.zeros(1600, np.float32))
    with running([listener]):
        listener.result()
        stream = weakref.ref(listener.stream)
        del listener.stream
        wait_until(lambda: stream() is None, 30)


def test_a_file_encodes_several_chunks_at_once_with_the_same_events(tiny, clips, alone, monkeypatch):
    sizes, encode = [], tiny.recogniser.engine.encode
    monkeypatch.setattr(
        tiny.recogniser.engine, "encode", lambda batch: sizes.append(len(batch)) or encode(batch)
    )
    listener = Listener(tiny, clips["kitchen"].samples)
    with running([], max_chunks=2) as scheduler:
        scheduler.add(StreamRequest(listener.stream, listener.deliver, background=True))
        assert timed_text(listener.result()) == timed_text(alone["kitchen"])
    assert max(sizes) > 1
