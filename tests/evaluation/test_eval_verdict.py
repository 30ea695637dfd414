"""Shifts, blank baselines and the verdict, on made-up transcripts whose errors are known."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from ced.data.clips import Clip, TimedWord
from ced.evaluation.evaluate import clip_progress
from ced.evaluation.results import Entry, ScoredRun, build_results, clip_records
from ced.evaluation.runner import Run
from ced.evaluation.systems import Sweep, System
from ced.evaluation.tables import build_tables
from ced.evaluation.text import NO_EQUIVALENCES
from ced.evaluation.traces import Failure, Trace
from ced.evaluation.verdict import summarise

WORDS = list("abcdefghijklmnpqrstu")


def trace(errors, latency, shift_ms):
    """Leaves out the first `errors` of 20 words, which all end at 1 s. None is a failure."""
    if errors is None:
        return Failure("broken")
    text, shift = " ".join(WORDS[errors:]), shift_ms / 1000
    events = [
        {"type": "commit", "text": text, "audio_time": 1 + latency + shift},
        {"type": "done", "text": text, "audio_time": 10 + shift},
    ]
    return Trace(events, 10, cpu_seconds=10 + shift).without_shift(shift_ms)


def evaluate(**systems):
    """Each system is its latency in seconds and, for each clip, its errors or a list of them by shift."""
    clip = Clip("", Path("a"), " ".join(WORDS), "en", words=tuple(TimedWord(word, 0, 1) for word in WORDS))
    count = len(next(iter(systems.values()))[1])
    entries = [Entry("set", replace(clip, id=f"clip{index}"), True) for index in range(count)]
    runs = []
    for name, (latency, clips) in systems.items():
        system = Sweep(["base"]).baselines()[0] if name == "offline" else System(name, False, "base", name)
        shifts = [errors if isinstance(errors, list) else [errors] for errors in clips]
        outcomes = [[trace(errors, latency, 142 * at) for at, errors in enumerate(each)] for each in shifts]
        runs.append(ScoredRun.of(Run(system, outcomes), entries, NO_EQUIVALENCES))
    results = build_results(runs, entries, {"equivalences": (), "shifts": len(shifts[0])})
    return results | {"records": clip_records(runs[0], entries)}


def test_figures_are_the_mean_over_shifts_on_the_clips_own_clock():
    results = evaluate(live=(0.5, [[1, 3], [2, 7], [0, None]]))
    (live,) = results["systems"]
    assert (live["wer"], live["wer_by_shift"]) == (13 / 80, [3 / 40, 10 / 40])
    assert (live["clips"], live["failed"], live["reference_length"], live["deletions"]) == (2, 1, 40, 6.5)
    assert (live["latency_p50_ms"], live["latency_p99_ms"], live["audio_seconds"]) == (500, 500, 20)
    assert live["cpu_per_audio_second"] == pytest.approx(1)
    assert [record.get("shift_ms") for record in results["records"]] == [0, 142, 0, 142, None]
    assert "7.50 to 25.00" in build_tables(results)[0].rows[0]
    assert "moved a live system by up to 17.5 points" in summarise(results)[-1]


def test_shifts_of_a_clip_do_not_count_as_more_clips():
    errors, others = [1, 4, 2, 8, 0, 3, 5], [2, 2, 2, 3, 1, 1, 6]
    once = evaluate(live=(0.5, errors), offline=(0, others))["systems"][0]
    # The other system has no shifts, as with saved events.
    often = evaluate(live=(0.5, [[each] * 4 for each in errors]), offline=(0, others))["systems"][0]
    for name in ("wer_ci95", "wer_difference", "wer_difference_ci95", "wer_ratio_ci95", "paired_clips"):
        assert often[name] == once[name]
    assert "wer_ci95" not in evaluate(live=(0.5, [[1, 2, 3]]))["systems"][0]


def test_a_slower_system_is_picked_only_if_it_clearly_beats_the_last_pick():
    results = evaluate(
        good=(0.7, [3, 2, 3, 2, 3, 2, 3, 2]),
        quick=(0.3, [5, 5, 5, 5, 5, 5, 5, 5]),
        lucky=(0.9, [1, 4, 1, 3, 1, 3, 2, 2]),
        bad=(1.2, [4, 4, 4, 4, 4, 4, 4, 4]),
    )
    assert [(each["system"], each["outcome"], each.get("against")) for each in results["verdict"]] == [
        ("quick", "quickest", None),
        ("good", "better", "quick"),
        ("lucky", "unclear", "good"),
        ("bad", "no better", "good"),
    ]
    quick, good, lucky, bad, *_ = summarise(results)
    assert quick == "For a median commit latency of 300 ms or more, pick quick: WER 25.0%."
    assert "700 ms, pick good: WER 12.5%. It beats quick (-12.50 points" in good
    assert (
        "too small to tell whether lucky, at 900 ms, beats good" in lucky and "times as many clips" in lucky
    )
    assert bad.endswith("no more accurate: bad.")


def test_a_few_clips_decide_nothing_even_if_they_agree():
    results = evaluate(quick=(0.3, [5, 5, 5]), good=(0.7, [1, 1, 1]))
    assert results["verdict"][1]["outcome"] == "unclear"
    assert "at least 6 clips, and they have 3" in summarise(results)[1]
    apart = evaluate(quick=(0.3, [5, None]), good=(0.7, [None, 1]))
    assert "no clip in common" in summarise(apart)[1]


def test_what_the_baseline_leaves_blank_or_skips_is_reported():
    results = evaluate(live=(0.5, [4, 2, 3]), offline=(0, [2, 20, 1]))
    live, offline = results["systems"]
    assert (live["wer_ratio"], offline["blanks"]) == (9 / 23, [{"corpus": "set", "clip": "clip1"}])
    fair = live["without_baseline_blanks"]
    assert (fair["wer_ratio"], fair["wer"], fair["baseline_wer"]) == (7 / 3, 7 / 40, 3 / 40)
    assert "2.33 without the clips" in summarise(results)[0]
    assert "wrote nothing for 1 of 3 clips (clip1)" in summarise(results)[-1]
    assert build_tables(results)[1].rows[0][:2] == ["live", "1"]

    results = evaluate(live=(0.5, [4, 2]), offline=(0, [9, 12]))
    assert "without_baseline_blanks" not in results["systems"][0]
    assert "skipped passages of 10 words or more, which are 30.0 points" in summarise(results)[-1]


def test_a_log_gets_progress_now_and_then(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr("ced.evaluation.evaluate.time", SimpleNamespace(monotonic=lambda: now))
    with clip_progress([("base", 6), ("tiny", 1)]) as counters:
        for count, advance in zip((6, 1), counters, strict=True):
            for _ in range(count):
                now += 6
                advance()
    assert capsys.readouterr().err.splitlines() == [
        "[1/2] base: 1 of 6 clips in 0:00:06",
        "[1/2] base: 4 of 6 clips in 0:00:24",
        "[1/2] base: 6 of 6 clips in 0:00:36",
        "[2/2] tiny: 1 of 1 clips in 0:00:06",
    ]
