"""How good a translation is, and how far behind the speaker it comes."""

from collections.abc import Sequence

from sacrebleu.metrics import CHRF

from ced.evaluation.metrics.scoring import ClipScore


def translated_text(score: ClipScore) -> str | None:
    """None unless the system was asked for one."""
    text = score.trace.events[-1].get("translated_text")
    return text if isinstance(text, str) else None


def chrf(scores: Sequence[ClipScore]) -> float | None:
    """Of the whole corpus, from 0 to 100, against each clip's `translation`."""
    pairs = [
        (text, str(reference))
        for score in scores
        if (text := translated_text(score)) is not None and (reference := score.clip.extra.get("translation"))
    ]
    if not pairs:
        return None
    texts, references = zip(*pairs, strict=True)
    return CHRF().corpus_score(texts, [references]).score


def seconds_behind(score: ClipScore) -> list[float]:
    """For each English word, since the speaker was that share of the way through the transcript's words."""
    events = score.trace.events
    times = [each["audio_time"] for each in events if each["type"] == "translation" for _ in each["words"]]
    ends = [word["end"] for each in events if times and each["type"] == "commit" for word in each["words"]]
    return [time - ends[at * len(ends) // len(times)] for at, time in enumerate(times)] if ends else []
