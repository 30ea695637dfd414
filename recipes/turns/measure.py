"""Plots false turn ends against the delay at true ends, for ced, for a fixed silence and for Smart Turn.

Usage: python recipes/turns/measure.py --sentences A.jsonl --meetings B.jsonl --smart-turn M.onnx --out X.svg
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
import onnxruntime
from cases import Case, Pause, meeting_cases, sentence_cases
from listening import Listener, listen
from matplotlib.figure import Figure

import ced
from ced.audio.units import SAMPLE_RATE, Samples
from ced.audio.vad import VAD_SAMPLES
from ced.data.corpora import load_corpus
from ced.evaluation.report import COLOURS, STYLE
from ced.settings import SETTINGS
from ced.streaming.segmenter import QUIET_SAMPLES, AudioBuffer

LONGEST = SETTINGS["turn_wait_ms"].default / 1000
QUIET = QUIET_SAMPLES / SAMPLE_RATE
EARLY, LATE = 0.3, 0.15  # seconds by which the detected silence may start early or end late
THRESHOLDS = 1 / (1 + np.exp(-np.linspace(-6, 6, 49)))
SMART_TURN_SECONDS = 8


@dataclass(frozen=True)
class Silence:
    """A silence that the voice detector found, with each model's probability that it ends the turn."""

    start: float
    stop: float
    endings: dict[str, float]


@dataclass(frozen=True)
class Trial:
    pause: Pause
    silences: list[Silence]
    turn_ends: list[float]  # ced's events

    def times(self, wait: Callable[[Silence], float]) -> list[float]:
        return [each.start + wait(each) for each in self.silences if each.start + wait(each) <= each.stop]

    def delay(self, times: list[float]) -> float:
        """The time from the start of the pause to the first of `times` in it, or infinity."""
        start, stop = self.pause.start, self.pause.stop + LATE
        return min((time - start for time in times if start <= time <= stop), default=np.inf)


class SmartTurn:
    def __init__(self, path: Path) -> None:
        from transformers import WhisperFeatureExtractor  # slow to import

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options)
        self._extractor = WhisperFeatureExtractor(chunk_length=SMART_TURN_SECONDS)

    def ending(self, samples: Samples) -> float:
        window = SMART_TURN_SECONDS * SAMPLE_RATE
        padded = np.pad(samples, (window, 0))[-window:]
        mel = self._extractor(padded, sampling_rate=SAMPLE_RATE, do_normalize=True, return_tensors="np")
        return self._session.run(None, {"input_features": mel.input_features})[0].item()


def silences(samples: Samples) -> list[tuple[float, float]]:
    buffer, found = AudioBuffer(), {}
    for first in range(0, len(samples), VAD_SAMPLES):
        buffer.append(samples[first : first + VAD_SAMPLES])
        buffer.forget_before(buffer.judged)
        if buffer.speech_end and not buffer.speaking:
            found[buffer.speech_end / SAMPLE_RATE] = buffer.judged / SAMPLE_RATE
    return list(found.items())


def trials(case: Case, listener: Listener, peer: SmartTurn) -> list[Trial]:
    scene, pauses = case

    def judged(start: float, stop: float) -> Silence:
        own = [asked.ending for asked in listener.asked if abs(asked.audio_time - start - QUIET) < 0.05]
        heard = scene.samples[: round((start + QUIET) * SAMPLE_RATE)]
        return Silence(start, stop, {"ced": max(own, default=0.0), "Smart Turn": peer.ending(heard)})

    found = silences(scene.samples)
    return [
        Trial(
            pause,
            [judged(*each) for each in found if pause.start - EARLY < each[0] < pause.stop],
            listener.turn_ends,
        )
        for pause in pauses
    ]


def figures(trials: list[Trial], times: Callable[[Trial], list[float]]) -> tuple[float, float, float]:
    """The percentage of pauses that wrongly end a turn, and the median and mean delay of true ends."""
    broken = [np.isfinite(trial.delay(times(trial))) for trial in trials if not trial.pause.ends_turn]
    ends = [trial for trial in trials if trial.pause.ends_turn]
    delays = [min(trial.delay(times(trial)), trial.pause.stop - trial.pause.start) for trial in ends]
    return 100 * np.mean(broken), 1000 * np.median(delays), 1000 * np.mean(delays)


def by_threshold(name: str, threshold: float) -> Callable[[Trial], list[float]]:
    return lambda trial: trial.times(lambda each: QUIET if each.endings[name] >= threshold else LONGEST)


def by_silence(seconds: float) -> Callable[[Trial], list[float]]:
    return lambda trial: trial.times(lambda _: seconds)


def report(axes: matplotlib.axes.Axes, title: str, trials: list[Trial]) -> None:
    ends = sum(trial.pause.ends_turn for trial in trials)
    print(f"{title}: {len(trials) - ends} pauses and {ends} ends")
    rows = {"ced --turns": lambda trial: trial.turn_ends, "Smart Turn": by_threshold("Smart Turn", 0.5)}
    rows |= {f"Silence of {ms} ms": by_silence(ms / 1000) for ms in (300, 600, 1000)}
    for name, times in rows.items():
        broken, median, mean = figures(trials, times)
        print(f"  {name:20} {broken:.0f}% end a turn. Ends: median {median:.0f} ms, mean {mean:.0f}")
    curves = {name: [by_threshold(name, each) for each in THRESHOLDS] for name in ("ced", "Smart Turn")}
    curves["Silence alone"] = [by_silence(seconds) for seconds in np.arange(QUIET, LONGEST, 0.032)]
    for (name, rules), colour in zip(curves.items(), COLOURS, strict=False):
        broken, _, mean = np.array([figures(trials, times) for times in rules]).T
        axes.plot(mean, broken, color=colour, label=name)
    broken, _, mean = figures(trials, rows["ced --turns"])
    axes.plot(mean, broken, "o", color=COLOURS[0], label="ced --turns, as shipped")
    axes.set(title=title, xlabel="Mean delay at true ends, ms", xlim=(0, None), ylim=(0, 102))
    axes.grid()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", nargs="+", required=True, help="manifests with word times")
    parser.add_argument("--meetings", nargs="*", default=[], help="manifests with word times and turns")
    parser.add_argument("--smart-turn", type=Path, required=True, help="its ONNX file, from pipecat-ai")
    parser.add_argument("--model", default="base")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    model, peer = ced.load(arguments.model, threads=1), SmartTurn(arguments.smart_turn)
    random = np.random.default_rng(0)
    kinds = {
        "Pauses of 0.8 s put into sentences": (
            arguments.sentences,
            lambda clip: sentence_cases(clip, random),
        ),
        "Real pauses and turns in meetings": (arguments.meetings, meeting_cases),
    }
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 4.2), layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for axes, (title, (sources, make)) in zip(panels, kinds.items(), strict=True):
            clips = [clip for source in sources for clip in load_corpus(source).clips]
            if cases := [case for clip in clips for case in make(clip)]:
                listeners = listen(model, [scene for scene, _ in cases], model.recogniser.turn_policy)
                pairs = zip(cases, listeners, strict=True)
                report(axes, title, [trial for pair in pairs for trial in trials(*pair, peer)])
        panels[0].set_ylabel("Pauses that end a turn, %")
        figure.legend(
            *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
        )
        figure.savefig(arguments.out, metadata={"Date": None})


if __name__ == "__main__":
    main()
