"""A run's second pass as a system of its own, so that the run's figures stay those of its commits."""

from dataclasses import replace

from ced.evaluation.run.runner import Run
from ced.evaluation.run.traces import Outcome, Trace


def revised_run(run: Run) -> Run:
    """Each word counts as committed when its revision came."""
    reviser = run.system.weights and run.system.weights.reviser
    suffix = f", revised by {reviser}" if reviser else ", revised"
    system = replace(run.system, name=run.system.name + suffix, series=run.system.series + suffix)
    return Run(system, list(map(_revised, run.outcomes)), run.model)


def _revised(outcome: Outcome) -> Outcome:
    if not isinstance(outcome, Trace):
        return outcome
    *events, done = outcome.events
    revisions = [event for event in events if event["type"] == "revision"]
    told = [event | {"type": kind} for event in revisions for kind in ("commit", "segment")]
    return replace(outcome, events=[*told, done | {"text": done["revised_text"]}])
