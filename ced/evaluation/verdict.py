"""The verdict: which live system to pick for each latency, as far as the sample can tell."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil

from ced.evaluation.figures import Figures
from ced.evaluation.scoring import SKIPPED_PASSAGE_WORDS
from ced.evaluation.tables import error_rate_name, legible

MIN_CLIPS = 6  # with fewer clips, one system wins on all of them by chance more than 5% of the time

MAX_NAMED = 5
FEW_CLIPS = 30  # with fewer, resampling gives intervals that are noticeably too narrow
MAX_SAMPLE_FACTOR = 100  # the verdict never suggests more than this many times as many clips


def latency_field(systems: Sequence[Figures]) -> str:
    """The figure that systems are ranked by: median commit latency, or LAAL if no clip has word times."""
    return "latency_p50_ms" if any("latency_p50_ms" in system for system in systems) else "laal_ms"


def judge(systems: Sequence[Figures], compare: Callable[[str, str], Figures]) -> list[Figures]:
    """Goes through the live systems from the quickest up, and picks each that clearly beats the last pick.

    `compare` gives the paired figures of two systems, by their names.
    """
    live = [system for system in systems if not system["offline"] and system["wer"] is not None]
    field = latency_field(live)
    choices: list[Figures] = []
    pick = None
    for system in sorted((s for s in live if field in s), key=lambda s: (s[field], s["wer"])):
        choice = {"system": system["name"], field: system[field], "outcome": "quickest"}
        if pick is not None:
            paired = compare(system["name"], pick)
            choice |= {"against": pick, "outcome": _outcome(paired), **paired}
        if choice["outcome"] in ("quickest", "better"):
            pick = system["name"]
        choices.append(choice)
    return choices


def _outcome(paired: Figures) -> str:
    if paired.get("paired_clips", 0) < MIN_CLIPS or "wer_difference_ci95" not in paired:
        return "unclear"
    low, high = paired["wer_difference_ci95"]
    if high < 0:
        return "better"
    return "no better" if low >= 0 and high > 0 else "unclear"


def summarise(results: Figures) -> list[str]:
    systems = {system["name"]: system for system in results["systems"]}
    choices = results["verdict"]
    unclear = [choice for choice in choices if choice["outcome"] == "unclear"]
    in_doubt = {choice["against"] for choice in unclear}
    picks = (choice for choice in choices if choice["outcome"] in ("quickest", "better"))
    lines = [_pick(choice, systems[choice["system"]], choice["system"] in in_doubt) for choice in picks]
    lines += map(_too_small, unclear[:MAX_NAMED])
    if rest := unclear[MAX_NAMED:]:
        lines.append(f"It is also too small for {_some([choice['system'] for choice in rest])}.")
    if beaten := [choice["system"] for choice in choices if choice["outcome"] == "no better"]:
        lines.append(f"No quicker than a pick, and no more accurate: {_some(beaten)}.")
    if choices:
        lines += _caveats([systems[choice["system"]] for choice in choices], results["settings"])
    lines += _gaps_in_baselines(systems)
    return legible(lines)


def _pick(choice: Figures, system: Figures, in_doubt: bool) -> str:
    """The sentence for one pick. `in_doubt` means that a slower system may yet be better."""
    field = latency_field([choice])
    latency = "median commit latency" if field == "latency_p50_ms" else "LAAL"
    line = f"For a {latency} of {choice[field]} ms{'' if in_doubt else ' or more'}, pick {system['name']}: "
    line += f"{error_rate_name([system])} {100 * system['wer']:.1f}%"
    if "wer_ratio" in system:
        line += f", which is {system['wer_ratio']:.2f} times offline"
    if ratio := system.get("without_baseline_blanks", {}).get("wer_ratio"):
        line += f", or {ratio:.2f} without the clips that offline left blank"
    line += "."
    if "against" in choice:
        line += f" It beats {choice['against']} ({_points(choice)})."
    if (factor := system.get("real_time_factor", 0)) >= 1:
        line += f" But it did not keep up with the audio: its real-time factor was {factor:.2f}."
    return line


def _too_small(choice: Figures) -> str:
    slower = f"{choice['system']}, at {choice[latency_field([choice])]} ms,"
    line = f"The sample is too small to tell whether {slower} beats {choice['against']}"
    if "wer_difference" not in choice:
        return f"{line}: they have no clip in common."
    line += f" ({_points(choice)})."
    if choice["paired_clips"] < MIN_CLIPS or "wer_difference_ci95" not in choice:
        return f"{line} That takes at least {MIN_CLIPS} clips, and they have {choice['paired_clips']}."
    (low, high), gain = choice["wer_difference_ci95"], -choice["wer_difference"]
    # An interval narrows with the square root of the sample.
    if gain > 0 and (factor := ((high - low) / 2 / gain) ** 2) <= MAX_SAMPLE_FACTOR:
        line += f" Showing a gain of that size takes at least {max(ceil(factor), 2)} times as many clips."
    return line


def _points(choice: Figures) -> str:
    text = f"{100 * choice['wer_difference']:+.2f} points"
    if choice["paired_clips"] >= MIN_CLIPS and "wer_difference_ci95" in choice:
        text += ", 95% interval {:+.2f} to {:+.2f}".format(*(100 * x for x in choice["wer_difference_ci95"]))
    return text


def _caveats(systems: Sequence[Figures], settings: Figures) -> Iterator[str]:
    own = [system for system in systems if "events" not in system]
    if len(systems) == len(own) == 1:
        yield "Only one setting was scored. To compare some, give a list such as --latency low,accurate."
    clips = max(system["clips"] - system.get("empty_clips", 0) for system in systems)
    if clips < MIN_CLIPS:
        yield f"With fewer than {MIN_CLIPS} clips, these figures say little about other audio."
    elif clips < FEW_CLIPS:
        yield f"With only {clips} clips, the intervals are somewhat too narrow."
    spreads = [max(rates) - min(rates) for system in own if (rates := system.get("wer_by_shift"))]
    if spreads:
        yield (
            f"Figures are the mean of {settings['shifts']} shifts of the audio. "
            f"The shift alone moved a live system by up to {100 * max(spreads):.1f} points."
        )
    elif own and clips < FEW_CLIPS:
        yield "Where the chunks happen to fall can move a small sample by a few points: add --shifts 3."


def _gaps_in_baselines(systems: dict[str, Figures]) -> Iterator[str]:
    for name in dict.fromkeys(system["baseline"] for system in systems.values() if "baseline" in system):
        baseline = systems[name]
        if blanks := [blank["clip"] for blank in baseline["blanks"]]:
            yield (
                f"{name} wrote nothing for {len(blanks)} of {baseline['clips']} clips ({_some(blanks)}). "
                "That raises its error rate, so each ratio to it is also given without them."
            )
        if skipped := baseline.get("skipped_words"):
            points = 100 * skipped / baseline["reference_length"]
            yield (
                f"{name} skipped passages of {SKIPPED_PASSAGE_WORDS} words or more, which are {points:.1f} "
                f"points of its {100 * baseline['wer']:.1f}%. That flatters each ratio to it."
            )


def _some(names: Sequence[str]) -> str:
    more = f"; and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return "; ".join(names[:MAX_NAMED]) + more
