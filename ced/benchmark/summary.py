"""A part's result as lines for a person."""

from itertools import starmap
from typing import Any


def describe(part: str, result: dict[str, Any]) -> list[str]:
    match part:
        case "startup":
            return [f"ready in {result['ready_seconds']} s; --help in {result['help_seconds']} s"]
        case "memory" if result["idle_mb"] is None:
            return ["measured only on Linux"]
        case "memory":
            sizes = f"{result['idle_mb']:.0f} MB idle, {result['one_stream_mb']:.0f} MB with one stream"
            return [f"{sizes}, {result['mb_per_stream']} MB for each of {result['further_streams']} more"]
        case "flush":
            return [_delays(result, "flushes")]
        case "paced":
            return [describe_trial(result), *map(_moment, result["timeline"])]
        case "capacity":
            return [f"{result['streams_held']} held, with 95% of commits within {result['p95_limit_ms']} ms"]
        case "overload":
            counts = f"{result['streams'] - result['refused']} of {result['streams']} admitted"
            return [f"{counts}, {_outcome(result)}", *map(_moment, result["timeline"])]
        case "cost":
            stages = ", ".join(f"{stage} {cost:.3f}" for stage, cost in result["cpu_by_stage"].items())
            wall = f"{result['wall_per_audio_second']:.3f} s of wall time"
            return [f"{result['cpu_per_audio_second']:.3f} CPU s per audio s ({stages}); {wall}"]
        case "gpu":
            return [
                f"{result['device']} in {result['precision']}",
                *starmap(_engine, result["engines"].items()),
            ]
    rates = ", ".join(f"{rate:.0f} at {rows}" for rows, rate in result["gflops_by_rows"].items())
    return [
        f"{result['precision']} GFLOP/s by rows: {rates}; memory {result['memory_gb_per_second']} GB/s"
    ] + [
        f"{name}: {stage['gflops']} GFLOP/s, {stage['share_of_best_rate']:.0%} of the best rate; "
        f"{stage['weights_gb_per_second']} GB/s of weights; {stage['share_of_time_in_products']:.0%} of "
        f"its time is in products and {stage['share_of_time_in_attention']:.0%} in attention"
        for name, stage in result["stages"].items()
    ]


def _engine(name: str, check: dict[str, Any]) -> str:
    if "fault" in check:
        return f"{name}: FAILED: {check['fault']}"
    speeds = check["audio_seconds_per_second_by_streams"].items()
    return (
        f"{name}: {'passed' if check['passed'] else 'FAILED'}, with probabilities within "
        f"{check['probability_error']} and {check['same_words']:.0%} of the words the same; audio s per s by "
        f"streams: {', '.join(f'{speed} at {streams}' for streams, speed in speeds)}"
    )


def describe_trial(trial: dict[str, Any]) -> str:
    return f"{trial['streams']} at once, {_outcome(trial)}"


def _outcome(trial: dict[str, Any]) -> str:
    verdict = "held" if trial["held"] else "not held" if trial["finished"] else "fell behind and was stopped"
    cost = trial["cpu_per_audio_second"]
    work = "" if cost is None else f"; {cost} CPU s per audio s"
    return f"{verdict}: {_delays(trial['commit_delay'], 'commits')}{work}"


def _delays(delays: dict[str, Any], what: str) -> str:
    if not delays["count"]:
        return f"no {what}"
    return f"p50 {delays['p50_ms']} ms, p95 {delays['p95_ms']} ms over {delays['count']} {what}"


def _moment(row: dict[str, Any]) -> str:
    p50, p95, memory = (
        "-" if row[name] is None else round(row[name]) for name in ("p50_ms", "p95_ms", "resident_mb")
    )
    lag = row["worst_lag_seconds"]
    return (
        f"to {row['until_seconds']:4} s: p50 {p50:>4} ms, p95 {p95:>4} ms, worst lag {lag:.2f} s, {memory} MB"
    )
