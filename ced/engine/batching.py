"""Batching the engine's work across streams, while each stream's code reads as if it ran alone.

A *job* is a generator. Where it needs the engine, it yields a list of requests and is sent their results:

    def best_token(request):
        [result] = yield [request]
        return result.logits[-1].argmax()

`run_jobs` advances every job to its next `yield`, runs all their requests as one batch, and repeats until
every job has returned.
"""

from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import TypeVar

from ced.engine.protocol import TokenRequest, TokenResult

Request = TypeVar("Request")
Result = TypeVar("Result")
T = TypeVar("T")

Job = Generator[list[Request], list[Result], T]
Passes = Job[TokenRequest, TokenResult, T]  # a job for the decoder
Run = Callable[[list[Request]], list[Result]]  # an engine's `encode` or `decode`


def run_jobs(run: Run[Request, Result], jobs: Sequence[Job[Request, Result, T]]) -> list[T | Exception]:
    """Returns each job's return value, or the exception that it raised. A failure affects no other job.

    If the engine fails on a job's requests, the error is raised inside that job, which may catch it.
    """
    outcomes: dict[int, T | Exception] = {}
    # What to send to each unfinished job. Sending None starts a generator.
    answers: dict[int, list[Result] | Exception | None] = dict.fromkeys(range(len(jobs)))
    while answers:
        requests = {}
        for index, answer in answers.items():
            try:
                job = jobs[index]
                requests[index] = job.throw(answer) if isinstance(answer, Exception) else job.send(answer)  # type: ignore[arg-type]
            except StopIteration as stop:
                outcomes[index] = stop.value
            except Exception as error:
                outcomes[index] = error
        answers = dict(zip(requests, _run_batch(run, list(requests.values())), strict=True))
    return [outcomes[index] for index in range(len(jobs))]


def run_all(run: Run[Request, Result], jobs: Sequence[Job[Request, Result, T]]) -> list[T]:
    """Like `run_jobs`, but if any job failed, it raises the first such job's exception."""
    results = []
    for outcome in run_jobs(run, jobs):
        if isinstance(outcome, Exception):
            raise outcome
        results.append(outcome)
    return results


def together(jobs: Sequence[Job[Request, Result, T]]) -> Job[Request, Result, list[T]]:
    """Combines jobs into one job, whose batches hold all their requests. It fails if any of them does."""
    outcomes: dict[int, T] = {}
    answers: dict[int, list[Result] | None] = dict.fromkeys(range(len(jobs)))
    while answers:
        requests = {}
        for index, answer in answers.items():
            try:
                requests[index] = jobs[index].send(answer)  # type: ignore[arg-type]
            except StopIteration as stop:
                outcomes[index] = stop.value
        groups = list(requests.values())
        results = (yield _flatten(groups)) if groups else []
        answers = dict(zip(requests, _regroup(results, groups), strict=True))
    return [outcomes[index] for index in range(len(jobs))]


def _run_batch(run: Run[Request, Result], groups: list[list[Request]]) -> Sequence[list[Result] | Exception]:
    """Runs each job's group of requests in one batch. If that fails, each group runs again by itself."""
    try:
        requests = _flatten(groups)
        return _regroup(run(requests) if requests else [], groups)
    except Exception as error:
        if len(groups) == 1:
            return [error]
    return [_run_batch(run, [group])[0] for group in groups]


def _flatten(groups: list[list[Request]]) -> list[Request]:
    return [request for group in groups for request in group]


def _regroup(results: list[Result], groups: list[list[Request]]) -> list[list[Result]]:
    remaining = iter(results)
    return [list(islice(remaining, len(group))) for group in groups]
