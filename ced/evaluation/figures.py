"""Pools the scores of many clips into the figures of results.json. A figure that does not apply is None.

A clip that was played at several shifts has one score for each shift, and these are neighbours in the list.
Rates pool all the scores, and counts are means over the shifts. The bootstrap draws a clip with all its
shifts.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ced.evaluation.scoring import (
    ClipScore,
    chrf,
    count_terms,
    has_both_cases,
    has_punctuation,
    translation_lags,
)
from ced.evaluation.speakers import count_speakers
from ced.evaluation.text import character_errors, characters
from ced.text.languages import language_code

Figures = dict[str, Any]

CLOCKS = {"audio": "", "wall": "_with_compute"}  # each clock, and the suffix of its figures' names

BOOTSTRAP_DRAWS = 2000
SEED = 0

Interval = list[float] | None  # None where it is not defined
Counts = NDArray[np.int64]  # how often each clip was drawn


def by_clip(scores: Sequence[ClipScore]) -> list[list[ClipScore]]:
    return [list(shifts) for _, shifts in groupby(scores, lambda score: id(score.clip))]


def _clip_means(scores: Sequence[ClipScore], count: Callable[[ClipScore], float]) -> list[float]:
    """For each clip, the mean of `count` over its shifts."""
    return [sum(map(count, shifts)) / len(shifts) for shifts in by_clip(scores)]


def is_blank(score: ClipScore) -> bool:
    return bool(score.reference) and not _words_written(score)


def accuracy(scores: Sequence[ClipScore]) -> Figures:
    """In a script without spaces, each character counts as one word of `wer`."""
    by_character = [score for score in scores if score.rules == "characters"]
    errors, lengths = _errors(scores), _lengths(scores)
    shifts = [list(shift) for shift in zip(*by_clip(scores), strict=True)]
    return {
        "wer": _error_rate(scores),
        "wer_ci95": ratio_interval(errors, lengths) if any(lengths) else None,
        "wer_by_shift": list(map(_error_rate, shifts)) if len(shifts) > 1 and any(lengths) else None,
        "cer": _error_rate(by_character),
        "character_error_rate": _share(
            sum(character_errors(score.reference, score.hypothesis) for score in scores),
            sum(len(characters(score.reference)) for score in scores),
        ),
        "unit": "word" if not by_character else "character" if len(by_character) == len(scores) else "mixed",
        "reference_length": round(sum(lengths)),
        "substitutions": _total(scores, lambda score: score.count("substitute")),
        "deletions": _total(scores, lambda score: score.count("delete")),
        "insertions": _total(scores, lambda score: score.count("insert")),
        "runaway_clips": _total(scores, lambda score: score.is_hallucination),
        "skipped_words": _total(scores, lambda score: score.skipped),
        "chrf": chrf(scores),
        "blank_clips": _total(scores, is_blank),
    }


def writing(scores: Sequence[ClipScore]) -> Figures:
    """F1 of punctuation and of capitals. Each counts only the clips whose reference has some."""
    marks = [
        (wanted.mark, written.mark)
        for score in scores
        if has_punctuation(score.clip.text or "")
        for wanted, written in score.styles
    ]
    capitals = [
        (wanted.is_capital, written.is_capital)
        for score in scores
        if has_both_cases(score.clip.text or "")
        for wanted, written in score.styles
        if wanted.is_capital is not None
    ]
    return {"punctuation_f1": _f1(marks), "capitals_f1": _f1(capitals)}


def compare(own: Sequence[ClipScore], other: Sequence[ClipScore]) -> Figures:
    """Paired figures of two systems on the same clips. Their numbers of shifts may differ."""
    errors, others, lengths = _errors(own), _errors(other), _lengths(own)
    if not any(lengths):
        return {}
    own_chrf, other_chrf = chrf(own), chrf(other)
    extra = [mine - theirs for mine, theirs in zip(errors, others, strict=True)]
    return {
        "paired_clips": sum(map(bool, lengths)),
        "wer_difference": sum(extra) / sum(lengths),
        "wer_difference_ci95": ratio_interval(extra, lengths),
        "chrf_ratio": own_chrf and other_chrf and own_chrf / other_chrf,
        "wer_ratio": _share(sum(errors), sum(others)),
        "wer_ratio_ci95": ratio_interval(errors, others),
    }


def without_blanks(own: Sequence[ClipScore], baseline: Sequence[ClipScore]) -> Figures | None:
    """`compare` without the clips that the baseline left blank at any shift. None if it left none."""
    if not (blank := {id(score.clip) for score in baseline if is_blank(score)}):
        return None
    own, baseline = ([score for score in side if id(score.clip) not in blank] for side in (own, baseline))
    rates = {"clips_left_out": len(blank), "wer": _error_rate(own), "baseline_wer": _error_rate(baseline)}
    return {name: value for name, value in (rates | compare(own, baseline)).items() if value is not None}


def latency(scores: Sequence[ClipScore]) -> Figures:
    figures: Figures = {}
    for clock, suffix in CLOCKS.items():
        for name, of in (("latency", "committed"), ("first_display", "shown")):
            delays = [delay for score in scores for delay in score.delays(of, clock)]
            figures |= _percentiles_ms(name + suffix, delays, (50, 90, 99))
        figures |= _percentiles_ms(
            f"finalise{suffix}", [score.finalisation(clock) for score in scores], (50, 90)
        )
    figures |= _percentiles_ms("first_text", [score.first_text_delay for score in scores], (50, 90))
    figures |= _percentiles_ms("last_word", [score.last_word_delay for score in scores], (50, 90))
    lags = (seconds for score in scores for seconds in translation_lags(score))
    figures |= _percentiles_ms("translation_lag", lags, (50, 90))
    delays_by_clip = [
        [delay for score in shifts for delay in score.delays("committed", "audio")]
        for shifts in by_clip(scores)
    ]
    interval = median_interval(delays_by_clip)
    measured = _total(scores, lambda score: len(score.delays("committed", "audio")))
    counted = sum(timing.counted for score in scores for timing in score.timings)
    laals = _known(score.laal for score in scores)
    written = sum(len(score.emission.tokens) for score in scores)
    has_partials = any(event["type"] == "partial" for score in scores for event in score.trace.events)
    return figures | {
        "latency_p50_ci95_ms": interval and [_ms(bound) for bound in interval],
        "latency_words": measured if counted else None,
        "matched_share": _share(sum(map(len, delays_by_clip)), counted),
        "laal_ms": _ms(sum(laals) / len(laals)) if laals else None,
        "flicker": _share(sum(score.emission.erased for score in scores), written) if has_partials else None,
    }


def cost(scores: Sequence[ClipScore]) -> Figures:
    def per_audio_second(field: str) -> float | None:
        traces = [score.trace for score in scores if getattr(score.trace, field) is not None]
        seconds = sum(trace.events[-1]["audio_time"] + trace.shift_ms / 1000 for trace in traces)
        return _share(sum(getattr(trace, field) for trace in traces), seconds)

    return {
        "audio_seconds": round(sum(_clip_means(scores, lambda score: score.trace.duration)), 3),
        "real_time_factor": per_audio_second("compute_seconds"),
        "cpu_per_audio_second": per_audio_second("cpu_seconds"),
        "peak_memory_mb": max(_known(score.trace.peak_memory_mb for score in scores), default=None),
        "cached_clips": sum(score.trace.cached for score in scores),
    }


def non_speech(scores: Sequence[ClipScore]) -> Figures:
    """Counts the words that the system wrote for clips in which nothing is said."""
    silent = [score for score in scores if not score.clip.text]
    if not silent:
        return {}
    return {"empty_clips": len(by_clip(silent)), "inserted_words": _total(silent, _words_written)}


def key_terms(scores: Sequence[ClipScore]) -> Figures:
    if not (counts := [count_terms(score) for score in scores if score.clip.keyterms]):
        return {}
    said, found, false_alarms = map(sum, zip(*counts, strict=True))
    return {
        "terms_said": _per_shift(said, scores),
        "term_recall": _share(found, said),
        "term_false_alarms": _per_shift(false_alarms, scores),
    }


def speakers(scores: Sequence[ClipScore]) -> Figures:
    commits = (event for score in scores for event in score.trace.events if event["type"] == "commit")
    if not any("speaker" in word for commit in commits for word in commit.get("words") or ()):
        return {}
    clips = [list(filter(None, map(count_speakers, shifts))) for shifts in by_clip(scores)]
    clips = [shifts for shifts in clips if shifts]
    if not (counts := [each for shifts in clips for each in shifts]):
        return {}
    words, wrong_words, seconds, wrong_seconds, counted_right = map(sum, zip(*counts, strict=True))
    interval = ratio_interval(
        [sum(each.wrong_words for each in shifts) for shifts in clips],
        [sum(each.words for each in shifts) for shifts in clips],
    )
    return {
        "speaker_words": _per_shift(words, scores),
        "wrong_speaker_share": _share(wrong_words, words),
        "wrong_speaker_share_ci95": interval,
        "der": _share(wrong_seconds, seconds),
        "speaker_count_accuracy": counted_right / len(counts),
    }


def language_detection(scores: Sequence[ClipScore]) -> Figures:
    asked = [score for score in scores if score.trace.language_detected and score.clip.language]
    if not asked:
        return {}
    right = sum(score.spoken_language == language_code(score.clip.language) for score in asked)
    return {"language_clips": len(by_clip(asked)), "language_accuracy": right / len(asked)}


def _f1(pairs: Sequence[tuple[object, object]]) -> float | None:
    """Each pair is the reference's label and the system's. None or False means no label."""
    right = sum(bool(wanted) and wanted == found for wanted, found in pairs)
    return _share(2 * right, sum(bool(wanted) + bool(found) for wanted, found in pairs))


def _words_written(score: ClipScore) -> int:
    """Counts before normalisation, which would drop a "hmm" that the user sees."""
    return sum(any(character.isalnum() for character in word) for word in score.emission.text.split())


def _errors(scores: Sequence[ClipScore]) -> list[float]:
    return _clip_means(scores, lambda score: score.errors)


def _lengths(scores: Sequence[ClipScore]) -> list[float]:
    return _clip_means(scores, lambda score: len(score.reference))


def _total(scores: Sequence[ClipScore], count: Callable[[ClipScore], int]) -> float:
    return _per_shift(sum(map(count, scores)), scores)


def _per_shift(total: int, scores: Sequence[ClipScore]) -> float:
    """The mean count over the shifts, as an integer where it is whole."""
    shifts = len({score.trace.shift_ms for score in scores}) or 1
    return round(total / shifts, 2) if total % shifts else total // shifts


def _error_rate(scores: Sequence[ClipScore]) -> float | None:
    return _share(sum(score.errors for score in scores), sum(len(score.reference) for score in scores))


def _percentiles_ms(name: str, seconds: Iterable[float | None], ranks: Sequence[int]) -> Figures:
    values = _known(seconds)
    return {f"{name}_p{rank}_ms": _ms(np.percentile(values, rank)) for rank in ranks} if values else {}


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _ms(seconds: Any) -> int:
    return round(1000 * float(seconds))


def ratio_interval(numerators: Sequence[float], denominators: Sequence[float]) -> Interval:
    """The interval of sum(numerators) / sum(denominators). Both lists have one entry for each clip."""
    top, bottom = np.asarray(numerators, dtype=float), np.asarray(denominators, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return _interval(len(top), lambda counts: (counts @ top) / (counts @ bottom))


def median_interval(values_by_clip: Sequence[Sequence[float]]) -> Interval:
    groups = [values for values in values_by_clip if values]
    values = np.array([value for group in groups for value in group])
    clip_of_value = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    return _interval(len(groups), lambda counts: float(np.median(values.repeat(counts[clip_of_value]))))


def _interval(clips: int, statistic: Callable[[Counts], float]) -> Interval:
    """A 95% bootstrap interval. It resamples whole clips, since the errors within a clip are correlated."""
    if clips < 2:
        return None
    random = np.random.default_rng(SEED)
    draws = np.array(
        [
            statistic(np.bincount(random.integers(clips, size=clips), minlength=clips))
            for _ in range(BOOTSTRAP_DRAWS)
        ]
    )
    draws = draws[~np.isnan(draws)]  # 0 / 0 is dropped, but x / 0 counts as infinitely large
    if not len(draws):
        return None
    bounds = np.percentile(draws, [2.5, 97.5], method="nearest")
    return bounds.tolist() if np.isfinite(bounds).all() else None
