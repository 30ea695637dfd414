"""Measures what a voice agent gets: the delay after a short answer, exact numbers, and added words.

Usage: python recipes/turns/measure_calls.py --an4 test-an4.jsonl --digits test-digits.jsonl

Each call is heard twice with `turns` and `numerals`: without key terms, and with yes, no and the ten digits.
"""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from calls import DIGITS, Call, Turn, an4_calls, digit_calls
from listening import listen
from scenes import Scene

import ced
from ced.data.corpora import load_corpus

TERMS = ("yes", "no", *DIGITS)
QUICK_MS = 600
_UNIT = re.compile(r"\d|[A-Z](?![a-z'])|[^\W\d_]+(?:'\w+)?")  # a digit, a spelled letter or a word


@dataclass(frozen=True)
class Heard:
    turn: Turn
    ends: list[ced.TurnEnd]  # the events from this turn's start until the next turn's

    @property
    def text(self) -> str:
        return " | ".join(end.text for end in self.ends)

    @property
    def is_exact(self) -> bool:
        """Whether it was heard as one turn with exactly the right text, apart from final punctuation."""
        text, said = self.text.rstrip(".,!?"), self.turn.said
        return (text.lower() if said.kind == "answer" else text) == said.text

    @property
    def delay_ms(self) -> float:
        return 1000 * (self.ends[-1].audio_time - self.turn.end) if self.ends else np.inf


def hear(model: ced.Model, calls: Sequence[Call], terms: Sequence[str]) -> list[Heard]:
    scenes = [Scene(call.samples, [], "en") for call in calls]
    listeners = listen(model, scenes, model.recogniser.turn_policy, numerals=True, keyterms=terms)
    return [
        Heard(turn, [end for end in listener.turns if turn.start <= end.audio_time < stop])
        for call, listener in zip(calls, listeners, strict=True)
        for turn, stop in zip(call.turns, [*(turn.start for turn in call.turns[1:]), np.inf], strict=True)
    ]


def report(heard: Sequence[Heard], shows_errors: bool) -> None:
    kinds = {kind: [each for each in heard if each.turn.said.kind == kind] for kind in _kinds(heard)}
    for kind, own in kinds.items():
        print(f"  {kind}: {sum(each.is_exact for each in own)} of {len(own)} exactly right")
        for each in own:
            if shows_errors and not each.is_exact:
                print(f"    {each.turn.said.source}: {each.turn.said.text} -> {each.text}")
    replies = [each for each in heard if each.turn.said.text in ("yes", "no")]
    for name, own in (("yes or no", replies), *((kind, kinds.get(kind)) for kind in ("answer", "digit"))):
        if own:
            delays = np.array([each.delay_ms for each in own])
            print(
                f"  {name}: the turn ends after a median of {np.median(delays):.0f} ms, "
                f"{(delays <= QUICK_MS).sum()} of {len(own)} within {QUICK_MS} ms"
            )


def _kinds(heard: Sequence[Heard]) -> list[str]:
    return sorted({each.turn.said.kind for each in heard} - {"other"})


def report_added(plain: Sequence[Heard], biased: Sequence[Heard]) -> None:
    """Counts the words that key terms add: those beyond both the reference's length and the plain run's."""
    total = 0
    for without, each in zip(plain, biased, strict=True):
        said, usual, got = (len(_UNIT.findall(own)) for own in (each.turn.said.text, without.text, each.text))
        if (added := got - max(said, usual)) > 0:
            total += added
            print(f"    {each.turn.said.text}: {without.text} -> {each.text}")
    print(f"  Key terms add {total} words to {len(biased)} turns")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--an4", required=True, help="a manifest of AN4")
    parser.add_argument("--others", type=float, default=1, help="the share of its other utterances to use")
    parser.add_argument("--digits", required=True, help="a manifest of single digits, or with word times")
    parser.add_argument("--digit-calls", type=int, default=12)
    parser.add_argument("--model", default="base")
    parser.add_argument("--errors", action="store_true", help="list each turn that is not exactly right")
    arguments = parser.parse_args()
    model, an4 = ced.load(arguments.model, threads=1), load_corpus(arguments.an4).clips
    digits = load_corpus(arguments.digits).clips
    for name, calls in (
        ("AN4", list(an4_calls(an4, arguments.others, np.random.default_rng(0)))),
        ("Digits", list(digit_calls(digits, an4, arguments.digit_calls, np.random.default_rng(0)))),
    ):
        plain, biased = hear(model, calls, ()), hear(model, calls, TERMS)
        for title, heard in (("without terms", plain), ("with terms", biased)):
            print(f"{name}, {len(calls)} calls, {title}")
            report(heard, arguments.errors)
        report_added(plain, biased)


if __name__ == "__main__":
    main()
