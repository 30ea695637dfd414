"""Which streams a loaded server takes: on a simulated clock, and then over real sockets."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from live_server import (
    PATIENCE_SECONDS,
    Reachable,
    committed,
    pcm,
    read_all,
    running_server,
    spoken,
    stalled,
    wait_until,
)
from websockets.exceptions import InvalidStatus

from ced.serving import admission
from ced.serving.admission import BEHIND_SECONDS, Admission
from ced.serving.config import ServerConfig
from ced.serving.limits import Limits
from ced.serving.service import Service
from ced.settings import StreamSettings
from ced.streaming.scheduler import StreamRequest
from ced.streaming.state import StreamState

TICK = 0.1


class Machine:
    """Threads that serve live requests first, at `cost` seconds for each second of audio."""

    def __init__(self, cost, workers=1):
        self.cost, self.workers, self.now = cost, workers, 0.0
        self.admission, self.senders, self.states = Admission(workers, Limits().max_load), {}, set()
        self.admission.speech_cost = cost

    def open(self, send=lambda request: TICK, **settings):
        """`send` gives the seconds of audio that arrive in a tick."""
        positions = {"received_seconds": 0.0, "settled_seconds": 0.0}
        request = StreamRequest(
            SimpleNamespace(settings=StreamSettings.resolve(**settings), **positions), print
        )
        self.senders[request] = send
        self.admission.observe(self.now, self.senders)
        return request

    def offer(self):
        return self.admission.state == "ready" and self.open()

    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.now += TICK
            for request, send in self.senders.items():
                request.stream.received_seconds += send(request)
            room = TICK * self.workers / self.cost
            requests = sorted(self.senders, key=lambda request: (not request.live, request.backlog_seconds))
            for index, request in enumerate(requests):
                done = min(
                    request.backlog_seconds,
                    room / sum(peer.live == request.live for peer in requests[index:]),
                )
                request.stream.settled_seconds += done
                request.busy_seconds += done * self.cost
                room -= done
            self.admission.observe(self.now, self.senders)
            self.states.add(self.admission.state)


def twenty_seconds_ahead(request):
    """How the Python client sends a file."""
    return 20 - request.backlog_seconds


@pytest.mark.parametrize(("capacity", "workers"), [(3, 1), (13, 1), (40, 2)])
def test_three_times_the_capacity_fills_the_server_and_never_puts_it_behind(capacity, workers):
    machine = Machine(workers / (capacity + 0.9), workers)
    for _ in range(3 * capacity):
        machine.offer()
        machine.run(1)
    assert 0.75 * capacity <= len(machine.senders) <= capacity
    assert machine.states == {"ready", "full"}
    machine.senders.popitem()
    machine.run(TICK)
    assert machine.offer()


def test_a_crowd_that_comes_at_once_is_counted_before_it_has_cost_anything():
    machine = Machine(0.075)
    machine.open()
    machine.run(5)
    assert sum(bool(machine.offer()) for _ in range(50)) == 9


@pytest.mark.parametrize("seconds_apart", [0, TICK])
def test_a_crowd_that_reaches_an_idle_server_is_held_to_what_fits(seconds_apart):
    machine = Machine(0.15, workers=2)
    for _ in range(40):
        machine.offer()
        machine.run(seconds_apart)
    machine.run(20)
    assert len(machine.senders) == 10 and "behind" not in machine.states


def test_a_stream_of_cheap_silence_does_not_vouch_for_a_crowd():
    machine = Machine(0.075)
    machine.cost = 0.001
    machine.open()
    machine.run(10)
    assert sum(bool(machine.offer()) for _ in range(40)) == 10


def test_each_channel_of_a_newcomer_counts():
    machine = Machine(0.075)
    machine.open(multichannel=True, channels=8)
    assert sum(bool(machine.offer()) for _ in range(40)) == 2


def test_an_idle_server_takes_one_stream_however_slow_its_model():
    machine = Machine(0.9)
    assert machine.offer() and not machine.offer()
    machine.senders.clear()
    machine.run(TICK)
    assert machine.offer()


def test_a_lull_lets_in_no_more_than_will_fit():
    machine = Machine(0.08)
    for cost, seconds in ((0.08, 60), (0.02, 6), (0.08, 20)):
        machine.cost = cost
        for _ in range(seconds):
            machine.offer()
            machine.run(1)
    assert len(machine.senders) * 0.08 < 1.05 and "behind" not in machine.states


def test_muted_connections_take_no_room():
    machine = Machine(0.2)
    for _ in range(20):
        machine.open(lambda request: 0.0)
    machine.run(admission.SILENT_SECONDS + TICK)
    machine.states.clear()
    assert machine.offer()
    machine.run(5)
    assert machine.states == {"ready"}


def test_a_server_stays_behind_until_it_has_caught_up_and_late_speakers_stay_live():
    machine = Machine(0.2)
    requests = [machine.open() for _ in range(10)]
    machine.run(20)
    assert machine.admission.state == "behind"
    assert all(request.backlog_seconds > 9 and request.live for request in requests)
    machine.senders = dict.fromkeys(requests[:3], lambda request: TICK)
    while requests[0].backlog_seconds > 0.8:
        machine.run(TICK)
        assert machine.admission.state == "behind"
    machine.run(2)
    assert machine.admission.state == "ready"


def test_files_are_never_behind_even_when_served_more_slowly_than_speech():
    machine = Machine(0.2)
    speaker, files = machine.open(), [machine.open(twenty_seconds_ahead) for _ in range(12)]
    machine.run(120)
    assert all(file.stream.settled_seconds < 60 and not file.live for file in files)
    assert speaker.live and machine.states == {"ready"}


@pytest.mark.parametrize("spoken_before", [0, 5], ids=["resent after reconnecting", "held up by the network"])
def test_a_speaker_whose_audio_comes_in_a_burst_is_not_behind_and_is_protected_afterwards(spoken_before):
    machine = Machine(0.1)
    amounts = iter([TICK] * 10 * spoken_before + [0.0] * 80 + [8.0])
    request = machine.open(lambda request: next(amounts, TICK))
    machine.run(20)
    assert machine.states == {"ready"}
    machine.cost = 2.0
    machine.run(10)
    assert request.live and machine.admission.state == "behind"


def readiness(server):
    response = httpx.get(f"{server.http_url}/readyz", trust_env=False, timeout=PATIENCE_SECONDS)
    return response.status_code, response.json()["status"]


def wait_for_backlog(server, seconds):
    wait_until(lambda: any(session.lag_seconds > seconds for session in list(server.service.sessions)))


def test_a_server_that_is_behind_refuses_and_is_not_ready_until_it_has_caught_up(
    tiny, clips, caplog, still_clock
):
    clock = still_clock("service")
    word = pcm(clips["word"].samples).ljust(2 * 32000, b"\0")
    with running_server(tiny) as server, server.stream(language="en") as speaker:
        with stalled():
            speaker.send(word)
            wait_for_backlog(server, 1.9)
            assert readiness(server)[1] != "behind"
            clock.advance(1.5 * BEHIND_SECONDS)
            assert readiness(server) == (503, "behind")
            with server.stream() as late:
                [error] = read_all(late)
            assert (error["code"], late.close_code) == ("busy", 1013)
            assert "refused (busy): the server is behind" in caplog.text
        wait_until(lambda: readiness(server) == (200, "ready"))
        assert server.exchange([])[-1]["type"] == "done"
        speaker.send('{"type": "end"}')
        assert spoken(committed(read_all(speaker))) == ["hello"]


def test_a_file_that_waits_leaves_the_server_ready(tiny, still_clock):
    clock = still_clock("service")
    with running_server(tiny) as server, stalled(), server.stream() as file:
        file.send(bytes(30 * 32000))
        wait_for_backlog(server, 29)
        assert readiness(server) == (200, "ready")
        clock.advance(60)
        assert readiness(server) == (200, "ready")
        with server.stream() as speaker:
            assert '"ready"' in speaker.recv()


@pytest.mark.parametrize(("cores", "cost"), [(2, 1.25 * 0.25), (1, 1.25 * 0.5)])
def test_a_speakers_cost_is_measured_at_start_up(tiny, monkeypatch, cores, cost):
    async def start():
        async with service.running():
            return service._admission.speech_cost

    def count(state, *arguments, real=StreamState.encode):
        steps.append(state.settings.chunk_ms)
        return real(state, *arguments)

    steps = []
    service = Service(tiny, ServerConfig(stream_defaults={"latency": "low"}))
    monkeypatch.setattr(tiny, "warm_up", lambda: None)
    monkeypatch.setattr(StreamState, "encode", count)
    # Half a second passes once the model has worked.
    monkeypatch.setattr(admission, "time", SimpleNamespace(thread_time=lambda: 0.5 * bool(steps)))
    monkeypatch.setattr("ced.serving.service.usable_cores", lambda: cores)
    assert asyncio.run(start()) == cost and set(steps) == {240}


def test_a_crowd_that_waits_for_the_server_to_start_is_held_to_what_fits(tiny, monkeypatch, still_clock):
    def join(path):
        try:
            return json.loads(held.enter_context(early.socket(path)).recv())["type"]
        except InvalidStatus as refusal:
            return refusal.response.status_code

    def warm_up():
        answers.extend(pool.submit(join, path) for path in ["/v1/stream", "/v1/realtime"] * 3)
        wait_until(lambda: len(arrivals) == len(answers) or any(each.done() for each in answers))

    async def prepare(service, settings, real=Service.prepare):
        arrivals.append(settings)
        await real(service, settings)

    answers, arrivals = [], []
    with socket.create_server(("127.0.0.1", 0)) as probe:
        early = Reachable(f"http://127.0.0.1:{probe.getsockname()[1]}")
    monkeypatch.setattr(tiny, "warm_up", warm_up)
    monkeypatch.setattr(Service, "prepare", prepare)
    still_clock("service")  # so the first arrivals never count as silent
    with (
        ExitStack() as held,
        ThreadPoolExecutor(6) as pool,
        running_server(tiny, port=early.port, speech_cost=0.7),
    ):
        admitted = [each.result() in ("ready", "session.created") for each in answers]
    assert sum(admitted) == 2
