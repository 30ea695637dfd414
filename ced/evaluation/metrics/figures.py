"""Pool the scores of many clips into the figures of results.json. A figure that does not apply is None."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ced.evaluation.metrics.bootstrap import median_interval, ratio_interval
from ced.evaluation.metrics.scoring import ClipScore
from ced.evaluation.metrics.speakers import count_speakers
from ced.evaluation.metrics.terms import count_terms
from ced.evaluation.metrics.text import character_errors, characters
from ced.evaluation.metrics.translation import chrf, seconds_behind
from ced.evaluation.metrics.writing import has_both_cases, has_punctuation
from ced.text.languages import language_code

Figures = dict[str, Any]

CLOCKS = {"audio": "", "wall": "_with_compute"}


def accuracy(scores: Sequence[ClipScore]) -> Figures:
    """`wer` counts words, or characters in the scripts that have no spaces, and pools both alike."""
    by_character = [score for score in scores if score.rules == "characters"]
    lengths = [len(score.reference) for score in scores]
    return {
        "wer": _error_rate(scores),
        "wer_ci95": ratio_interval([score.errors for score in scores], lengths) if any(lengths) else None,
        "cer": _error_rate(by_character),
        "character_error_rate": _share(
            sum(character_errors(score.reference, score.hypothesis) for score in scores),
            sum(len(characters(score.reference)) for score in scores),
        ),
        "unit": "word" if not by_character else "character" if len(by_character) == len(scores) else "mixed",
        "reference_length": sum(lengths),
        "substitutions": sum(score.count("substitute") for score in scores),
        "deletions": sum(score.count("delete") for score in scores),
        "insertions": sum(score.count("insert") for score in scores),
        "runaway_clips": sum(score.ran_away for score in scores),
        "chrf": chrf(scores),
        "blank_clips": sum(bool(score.reference) and not _words_said(score) for score in scores),
    }


def writing(scores: Sequence[ClipScore]) -> Figures:
    """A reference that is all in one case, or has no marks, says nothing of them."""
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


def compare(pairs: Sequence[tuple[ClipScore, ClipScore]]) -> Figures:
    """From a system's and another's score on each clip that both have."""
    errors = [score.errors for score, _ in pairs]
    others = [score.errors for _, score in pairs]
    lengths = [len(score.reference) for score, _ in pairs]
    if not any(lengths):
        return {}
    own_chrf, other_chrf = (chrf([pair[side] for pair in pairs]) for side in (0, 1))
    extra = [own - other for own, other in zip(errors, others, strict=True)]
    return {
        "wer_difference": sum(extra) / sum(lengths),
        "wer_difference_ci95": ratio_interval(extra, lengths),
        "chrf_ratio": own_chrf and other_chrf and own_chrf / other_chrf,
        "wer_ratio": _share(sum(errors), sum(others)),
        "wer_ratio_ci95": ratio_interval(errors, others),
    }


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
    behind = (seconds for score in scores for seconds in seconds_behind(score))
    figures |= _percentiles_ms("translation_lag", behind, (50, 90))
    by_clip = [score.delays("committed", "audio") for score in scores]
    interval = median_interval(by_clip)
    counted = sum(timing.counted for score in scores for timing in score.timings)
    laals = _known(score.laal for score in scores)
    said = sum(len(score.emission.tokens) for score in scores)
    has_partials = any(event["type"] == "partial" for score in scores for event in score.trace.events)
    return figures | {
        "latency_p50_ci95_ms": interval and [_ms(bound) for bound in interval],
        "latency_words": sum(map(len, by_clip)) if counted else None,
        "matched_share": _share(sum(map(len, by_clip)), counted),
        "laal_ms": _ms(sum(laals) / len(laals)) if laals else None,
        "flicker": _share(sum(score.emission.erased for score in scores), said) if has_partials else None,
    }


def cost(scores: Sequence[ClipScore]) -> Figures:
    def per_audio_second(field: str) -> float | None:
        traces = [score.trace for score in scores if getattr(score.trace, field) is not None]
        heard = sum(trace.events[-1]["audio_time"] for trace in traces)
        return _share(sum(getattr(trace, field) for trace in traces), heard)

    return {
        "audio_seconds": round(sum(score.trace.duration for score in scores), 3),
        "real_time_factor": per_audio_second("compute_seconds"),
        "cpu_per_audio_second": per_audio_second("cpu_seconds"),
        "peak_memory_mb": max(_known(score.trace.peak_memory_mb for score in scores), default=None),
        "cached_clips": sum(score.trace.cached for score in scores),
    }


def non_speech(scores: Sequence[ClipScore]) -> Figures:
    """What was said on clips whose right transcript is empty."""
    silent = [score for score in scores if not score.clip.text]
    if not silent:
        return {}
    return {"empty_clips": len(silent), "inserted_words": sum(map(_words_said, silent))}


def key_terms(scores: Sequence[ClipScore]) -> Figures:
    if not (counts := [count_terms(score) for score in scores if score.clip.keyterms]):
        return {}
    said, found, false_alarms = map(sum, zip(*counts, strict=True))
    return {"terms_said": said, "term_recall": _share(found, said), "term_false_alarms": false_alarms}


def speakers(scores: Sequence[ClipScore]) -> Figures:
    commits = (event for score in scores for event in score.trace.events if event["type"] == "commit")
    if not any("speaker" in word for commit in commits for word in commit.get("words") or ()):
        return {}
    if not (counts := [each for each in map(count_speakers, scores) if each]):
        return {}
    words, wrong_words, seconds, wrong_seconds, counted_right = map(sum, zip(*counts, strict=True))
    intervals = ratio_interval([each.wrong_words for each in counts], [each.words for each in counts])
    return {
        "speaker_words": words,
        "wrong_speaker_share": _share(wrong_words, words),
        "wrong_speaker_share_ci95": intervals,
        "der": _share(wrong_seconds, seconds),
        "speaker_count_accuracy": counted_right / len(counts),
    }


def language_detection(scores: Sequence[ClipScore]) -> Figures:
    asked = [score for score in scores if score.trace.language_detected and score.clip.language]
    if not asked:
        return {}
    right = sum(score.spoken_language == language_code(score.clip.language) for score in asked)
    return {"language_clips": len(asked), "language_accuracy": right / len(asked)}


def _f1(pairs: Sequence[tuple[object, object]]) -> float | None:
    """Of what was wanted and what was found. A false value is the absence of a thing."""
    right = sum(bool(wanted) and wanted == found for wanted, found in pairs)
    return _share(2 * right, sum(bool(wanted) + bool(found) for wanted, found in pairs))


def _words_said(score: ClipScore) -> int:
    """Before normalisation, which would hide "hmm" although the user sees it."""
    return sum(any(character.isalnum() for character in word) for word in score.emission.text.split())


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
