"""Which streams go into a batch."""

from types import SimpleNamespace

import pytest

from ced.streaming.scheduler import (
    MAX_BATCH,
    STAGES,
    STARVED_SECONDS,
    StreamRequest,
    choose_batch,
    choose_stage,
)


def request(backlog, *, ready=True, background=False, waited=0.0, **state):
    stream = SimpleNamespace(can_encode=ready, received_seconds=backlog, settled_seconds=0.0)
    return StreamRequest(stream, print, background, served_at={"encode": -waited}, **state)


def chosen(*requests, threads=1, idle=1):
    return choose_batch(list(requests), "encode", threads, idle, now=0.0)


def test_live_streams_go_before_files():
    file, upload, first, second = request(200), request(0.1, background=True), request(0.3), request(0.5)
    assert chosen(file, upload, first, second) == [first, second]


def test_files_take_short_steps_beside_a_live_stream_and_batches_without_one():
    file, late_speaker, upload = request(200), request(4), request(1, background=True)
    assert chosen(file, late_speaker, upload, request(0.0, ready=False, spoke_at=-0.4)) == [late_speaker]
    assert chosen(file, late_speaker, upload) == [file, late_speaker, upload]


def test_an_idle_connection_does_not_shrink_the_batch():
    waiting = [*(request(200) for _ in range(8)), request(4), request(1, background=True)]
    assert chosen(*waiting, request(0.0, ready=False)) == waiting
    assert chosen(*waiting, request(0.0, ready=False, stepped_at=-60, spoke_at=-60)) == waiting


def test_files_take_small_batches_beside_a_stream_that_sends_silence():
    files = [request(200) for _ in range(10)]
    assert 1 < len(chosen(*files, request(0.0, ready=False, stepped_at=-0.04))) < len(files)


def test_speakers_who_are_late_stay_in_the_batch_beside_a_newcomer():
    speakers = [
        request(19, is_real_time=True),
        request(8, is_real_time=True),
        request(0.3, is_real_time=True),
    ]
    assert chosen(request(200), *speakers) == speakers


def test_no_stream_is_starved():
    starved, live = request(200, waited=STARVED_SECONDS + 1), request(0.3)
    assert chosen(request(100), starved, live) == [live, starved]
    longest_waiting = request(0.3, waited=0.5)
    batch = chosen(*(request(0.3) for _ in range(MAX_BATCH)), longest_waiting)
    assert len(batch) == MAX_BATCH and longest_waiting in batch


def test_idle_threads_share_the_ready_streams():
    assert len(chosen(*(request(0.3) for _ in range(6)), threads=2, idle=2)) == 3


def test_part_of_a_large_batch_is_left_for_a_busy_thread():
    sizes = [len(chosen(*(request(0.3) for _ in range(count)), threads=2)) for count in (4, 6, 14)]
    assert sizes == [4, 4, 7]


def waiting_for(stage, backlog, waited=0.0, awaits_revisions=False, has_ended=False, **state):
    ready = {f"can_{each}": each == stage for each in STAGES} | {"awaits_revisions": awaits_revisions}
    stream = SimpleNamespace(
        **ready, awaits_last_revisions=has_ended, received_seconds=backlog, settled_seconds=0.0
    )
    return StreamRequest(stream, print, served_at=dict.fromkeys(STAGES, -waited), **state)


def stage_of(*requests):
    return choose_stage(list(requests), threads=2, now=0.0)


def test_the_stage_of_a_live_or_starved_stream_goes_first_and_else_decoding():
    file, speaker = waiting_for("decode", 200), waiting_for("decode", 0.3)
    assert stage_of(waiting_for("encode", 200)) == "encode"
    assert stage_of(waiting_for("encode", 200), file) == "decode"
    assert stage_of(waiting_for("encode", 0.3), file) == "encode"
    assert stage_of(waiting_for("encode", 200, STARVED_SECONDS + 1), file) == "encode"
    assert stage_of(waiting_for("encode", 0.3), speaker) == "decode"


def test_a_revision_yields_to_live_work_until_its_stream_waits_for_it():
    speaker = waiting_for("encode", 0.3)
    assert stage_of(waiting_for("revise", 0.3, waited=60), speaker) == "encode"
    assert stage_of(waiting_for("revise", 0.3), waiting_for("decode", 200)) == "revise"
    assert stage_of(waiting_for("revise", 0.3, awaits_revisions=True), speaker) == "revise"


@pytest.mark.parametrize("state", [{"background": True}, {"has_ended": True}])
def test_a_revision_that_holds_up_a_file_or_an_ending_is_not_starved(state):
    speaker = waiting_for("encode", 0.3)
    assert stage_of(waiting_for("revise", 0.3, **state), speaker) == "encode"
    assert stage_of(waiting_for("revise", 0.3, waited=60, **state), speaker) == "revise"


def test_one_thread_is_kept_from_revisions():
    requests = [waiting_for("revise", 0.3, running={"revise"}), waiting_for("revise", 0.3)]
    assert choose_batch(requests, "revise", threads=2, idle_threads=1, now=0.0) == []
    assert choose_batch(requests, "revise", threads=4, idle_threads=1, now=0.0) == requests[1:]
