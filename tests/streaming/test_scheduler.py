import threading
import time
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from live_server import PATIENCE_SECONDS, wait_until

from ced import Done
from ced.engine import batching as stages
from ced.engine.batching import MAX_STEPS_AHEAD
from ced.streaming import scheduler as pipeline
from ced.streaming.scheduler import MAX_BATCH, STARVED_SECONDS, Lane, Scheduler, choose_batch, choose_chunks


class Listener:
    """A stream that holds all of its audio, and what the pipeline delivers for it."""

    def __init__(self, model, samples):
        self.stream = model.stream(language="en")
        self.stream.put_audio(samples)
        self.stream.put_end()
        self.events, self.fault = [], None

    def deliver(self, update):
        self.events += update.events
        self.fault = update.fault

    def result(self):
        wait_until(lambda: self.fault or (self.events and isinstance(self.events[-1], Done)))
        return self.fault or self.events


@contextmanager
def running(listeners, **options):
    pipe = Scheduler(**options)
    for listener in listeners:
        pipe.add(Lane(listener.stream, listener.deliver))
    pipe.start()
    try:
        yield pipe
    finally:
        pipe.stop()


@pytest.fixture(scope="module")
def alone(tiny, clips):
    """Events by clip, from a stream that ran with no pipeline."""
    streams = {name: tiny.stream(language="en") for name in ("kitchen", "word")}
    return {name: stream.feed(clips[name].samples) + stream.finish() for name, stream in streams.items()}


def timed_text(events):
    return [(event.type, getattr(event, "text", None), event.audio_time) for event in events]


def before(monkeypatch, stage, action):
    real = getattr(pipeline, stage)
    monkeypatch.setattr(pipeline, stage, lambda streams, *rest: (action(streams), real(streams, *rest))[1])


def test_the_encoder_runs_while_the_decoder_is_inside_a_step_but_not_without_bound(tiny, sample, monkeypatch):
    inside, release = threading.Event(), threading.Event()
    before(monkeypatch, "decode_step", lambda streams: (inside.set(), release.wait(PATIENCE_SECONDS)))
    before(
        monkeypatch, "encode_step", lambda streams: streams[0].can_decode and inside.wait(PATIENCE_SECONDS)
    )
    listener = Listener(tiny, sample.samples)
    stream, steps = listener.stream, []
    with running([listener], on_step=lambda stage, size, seconds: steps.append((stage, inside.is_set()))):
        try:
            wait_until(lambda: steps.count(("encode", True)) >= 2 and not stream.can_encode)
            assert ("decode", True) not in steps
            chunks_ahead = stream.encoded_seconds * 1000 / stream.settings.chunk_ms
            assert 2 <= chunks_ahead <= MAX_STEPS_AHEAD + 6  # the silence before the speech is no step
            assert stream.encoded_seconds < stream.received_seconds / 2
        finally:
            release.set()


@pytest.mark.parametrize("stage", ["encode_step", "decode_step"])
def test_delaying_a_stage_changes_no_event(tiny, clips, alone, monkeypatch, stage):
    before(monkeypatch, stage, lambda streams: time.sleep(0.08))
    listener = Listener(tiny, clips["kitchen"].samples)
    with running([listener]):
        assert listener.result() == alone["kitchen"]


@pytest.mark.parametrize("workers", [1, 2])
def test_streams_are_batched_and_keep_their_own_events(tiny, clips, alone, workers):
    names, sizes = ["kitchen", "word"] * workers, {"encode": set(), "decode": set()}
    listeners = [Listener(tiny, clips[name].samples) for name in names]
    with running(listeners, workers=workers, on_step=lambda stage, size, seconds: sizes[stage].add(size)):
        for name, listener in zip(names, listeners, strict=True):
            assert timed_text(listener.result()) == timed_text(alone[name])
    assert max(sizes["encode"]) > 1 and max(sizes["decode"]) > 1


@pytest.mark.parametrize("step", ["plan_step", "decode_next"])
def test_a_fault_ends_only_its_stream(tiny, clips, alone, step):
    broken, healthy = Listener(tiny, clips["train"].samples), Listener(tiny, clips["kitchen"].samples)
    fault = RuntimeError("broken")

    def fail():
        raise fault

    setattr(broken.stream, step, fail if step == "plan_step" else lambda: (fail() for _ in range(1)))
    with running([broken, healthy]):
        assert broken.result() is fault
        assert timed_text(healthy.result()) == timed_text(alone["kitchen"])


def test_a_finished_stream_is_let_go(tiny):
    listener = Listener(tiny, np.zeros(1600, np.float32))
    with running([listener]):
        listener.result()
        stream = weakref.ref(listener.stream)
        del listener.stream
        wait_until(lambda: stream() is None, 30)


def lane(backlog, *, ready=True, background=False, waited=0.0, **state):
    stream = SimpleNamespace(can_encode=ready, received_seconds=backlog, decoded_seconds=0.0)
    return Lane(stream, print, background, served_at={"encode": -waited}, **state)


def chosen(*lanes, workers=1):
    return choose_batch(list(lanes), "encode", workers, now=0.0)


def test_live_streams_go_before_files():
    file, upload, first, second = lane(200), lane(0.1, background=True), lane(0.3), lane(0.5)
    assert chosen(file, upload, first, second) == [first, second]


def test_files_take_short_steps_beside_a_live_stream_and_batches_without_one():
    file, late_speaker, upload = lane(200), lane(4), lane(1, background=True)
    assert chosen(file, late_speaker, upload, lane(0.0, ready=False, spoke_at=-0.4)) == [late_speaker]
    assert chosen(file, late_speaker, upload) == [file, late_speaker, upload]


def test_an_idle_connection_does_not_shrink_the_batch():
    waiting = [*(lane(200) for _ in range(8)), lane(4), lane(1, background=True)]
    assert chosen(*waiting, lane(0.0, ready=False)) == waiting
    assert chosen(*waiting, lane(0.0, ready=False, stepped_at=-60, spoke_at=-60)) == waiting


def test_files_take_small_batches_beside_a_stream_that_sends_silence():
    files = [lane(200) for _ in range(10)]
    assert 1 < len(chosen(*files, lane(0.0, ready=False, stepped_at=-0.04))) < len(files)


def test_speakers_who_are_late_stay_in_the_batch_beside_a_newcomer():
    speakers = [lane(19, paced=True), lane(8, paced=True), lane(0.3, paced=True)]
    assert chosen(lane(200), *speakers) == speakers


def test_an_upload_takes_one_chunk_at_a_time_only_beside_a_speaker():
    upload = lane(9, background=True)
    assert choose_chunks([upload, lane(0.0)], [upload], now=0.0) > 1
    assert choose_chunks([upload, lane(0.0, spoke_at=-0.4)], [upload], now=0.0) == 1


def test_an_upload_encodes_several_chunks_at_once_with_the_same_events(tiny, clips, alone, monkeypatch):
    sizes, real = [], stages.encode_chunks
    monkeypatch.setattr(
        stages, "encode_chunks", lambda *given: (sizes.append(len(given[1])), real(*given))[1]
    )
    listener = Listener(tiny, clips["kitchen"].samples)
    with running([]) as pipe:
        pipe.add(Lane(listener.stream, listener.deliver, background=True))
        assert timed_text(listener.result()) == timed_text(alone["kitchen"])
    assert max(sizes) > 1


def test_no_stream_is_starved():
    starved, live = lane(200, waited=STARVED_SECONDS + 1), lane(0.3)
    assert chosen(lane(100), starved, live) == [live, starved]
    longest_waiting = lane(0.3, waited=0.5)
    batch = chosen(*(lane(0.3) for _ in range(MAX_BATCH)), longest_waiting)
    assert len(batch) == MAX_BATCH and longest_waiting in batch


def test_idle_workers_share_the_ready_streams():
    assert len(chosen(*(lane(0.3) for _ in range(6)), workers=2)) == 3
