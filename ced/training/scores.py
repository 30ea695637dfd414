"""What a run has gained: word errors and commit latency on `--dev`, before and after."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ced.audio.units import SAMPLE_RATE
from ced.data.corpora import Clip, load_corpus
from ced.errors import AudioError, SettingsError
from ced.evaluation.metrics.scoring import ClipScore, score_clip
from ced.evaluation.run.traces import Trace
from ced.model import Model, load
from ced.training.config import TrainingConfig
from ced.training.loop import Report

MAX_CLIPS = 100


def before_and_after(config: TrainingConfig, adapter: Path, report: Report) -> list[str]:
    """A line for each, or none if `dev` has no transcripts."""
    clips = [clip for source in config.dev for clip in load_corpus(source).clips if clip.text]
    clips = clips[:: max(-(-len(clips) // MAX_CLIPS), 1)]
    lines = []
    for name, weights in {"Before": config.init or "none", "After": adapter}.items() if clips else ():
        model = load(config.model, adapter=weights, device=config.device, threads=config.threads)
        scores = []
        for score in _score(model, clips):
            scores.append(score)
            report(name, len(scores) / len(clips), f"{len(scores)} clips of --dev")
        if words := sum(len(score.reference) for score in scores):
            line = (
                f"{name}: WER {sum(score.errors for score in scores) / words:.1%} on {words} words of --dev"
            )
            if delays := [delay for score in scores for delay in score.delays("committed", "audio")]:
                line += ", commit p50 / p90 {:.0f} / {:.0f} ms".format(
                    *1000 * np.percentile(delays, [50, 90])
                )
            lines.append(line)
    return lines


def _score(model: Model, clips: Sequence[Clip]) -> Iterator[ClipScore]:
    for clip in clips:
        try:
            samples, _ = clip.read(SAMPLE_RATE)
            events = [event.to_dict() for event in model.events(samples, language=clip.language)]
        except (AudioError, SettingsError):  # training has named it
            continue
        yield score_clip(clip, Trace(events, len(samples) / SAMPLE_RATE))
