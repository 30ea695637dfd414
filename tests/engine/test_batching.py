"""Jobs share batches, and one job's error does not affect the others."""

import pytest

from ced.engine.batching import run_all, run_jobs, together


class Inverter:
    """An engine's method that fails on a zero, and keeps the batches that it was given."""

    def __init__(self):
        self.batches = []

    def __call__(self, requests):
        self.batches.append(requests)
        return [1 / request for request in requests]


def job(*passes):
    answers = []
    for requests in passes:
        answers.append((yield requests))
    return answers


def failing(error):
    yield [4]
    raise error


def test_jobs_share_each_pass_and_get_their_own_results():
    run = Inverter()
    outcomes = run_jobs(run, [job([1, 2], [4]), job(), job([5]), job([], [8], [10])])
    assert outcomes == [[[1, 0.5], [0.25]], [], [[0.2]], [[], [0.125], [0.1]]]
    assert run.batches == [[1, 2, 5], [4, 8], [10]]


def test_with_nothing_asked_the_engine_is_not_called():
    run = Inverter()
    assert run_jobs(run, []) == [] and run_jobs(run, [job()]) == [[]]
    assert not run.batches


def test_a_job_that_raises_leaves_the_others_unharmed():
    error = ValueError()
    assert run_jobs(Inverter(), [failing(error), job([1], [2])]) == [error, [[1], [0.5]]]


def test_a_failed_batch_runs_again_one_by_one_and_only_the_culprit_ends():
    run = Inverter()
    first, error, last = run_jobs(run, [job([1], [2]), job([4, 0], [4]), job([5], [10])])
    assert isinstance(error, ZeroDivisionError)
    assert (first, last) == ([[1], [0.5]], [[0.2], [0.1]])
    assert run.batches == [[1, 4, 0, 5], [1], [4, 0], [5], [2, 10]]


def test_a_batch_that_is_only_too_large_fails_no_job():
    def run(requests):
        if len(requests) > 1:
            raise MemoryError
        return requests

    assert run_jobs(run, [job([1]), job([2])]) == [[[1]], [[2]]]


def test_a_job_may_catch_the_engines_error_and_go_on():
    def recovering():
        try:
            yield [0]
        except ZeroDivisionError:
            return (yield [2])

    run = Inverter()
    assert run_jobs(run, [recovering()]) == [[0.5]]
    assert run.batches == [[0], [2]]


def test_ctrl_c_stops_all_jobs():
    def interrupted(requests):
        raise KeyboardInterrupt

    for run, jobs in ((interrupted, [job([1])]), (Inverter(), [failing(KeyboardInterrupt())])):
        with pytest.raises(KeyboardInterrupt):
            run_jobs(run, jobs)


def test_run_all_raises_if_any_job_fails():
    assert run_all(Inverter(), [job([1]), job([2])]) == [[[1]], [[0.5]]]
    with pytest.raises(ZeroDivisionError):
        run_all(Inverter(), [job([1]), job([0])])


def test_combined_jobs_share_batches_with_each_other_and_with_other_jobs():
    run = Inverter()
    outcomes = run_all(run, [together([job([1, 2], [4]), job(), job([5])]), job([10]), together([])])
    assert outcomes == [[[[1, 0.5], [0.25]], [], [[0.2]]], [[0.1]], []]
    assert run.batches == [[1, 2, 5, 10], [4]]
