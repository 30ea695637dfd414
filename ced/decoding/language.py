"""Detects which language a stream is in, and where that changes.

Each language has a score, which is a sum of log-probabilities. Each phrase adds the log-probability that
Whisper gives the language, and a prior. A short phrase adds less. Words are committed once the leading
language is far enough ahead.

No score may trail the leader's by more than a margin, which is called the cost of switching. So however long
a language has been spoken, the next phrase can still overturn it.

`LanguageTracker` keeps the scores. `LanguageChecks` runs the decoder to get the evidence for a live stream.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ced.audio.mel import Mel
from ced.decoding.greedy import frames_before
from ced.decoding.records import AudioContext, Work
from ced.engine.batching import Passes
from ced.engine.protocol import Cache, ChunkRequest, Engine, TokenRequest
from ced.settings import StreamSettings
from ced.text.tokenizer import Tokenizer

# Scores are natural logarithms.
_SURE_LEAD = 3.5  # odds of 33 to 1. This is also the highest cost of switching
_ENGLISH_PRIOR = math.log(2)  # Whisper takes a foreign accent in English for the speaker's first language
_LIKELY_PRIOR = math.log(4)  # for each `likely_language`
_FIRST_COST, _COST_STEP = 2.0, 0.5  # the cost of switching, and its rise at each phrase in the same language
# The cost of switching within a finished recording's window. It is low, since the window's states favour its
# main language.
_COST_IN_HINDSIGHT = 1.5

# These lengths count only voiced frames.
_FEWEST_FRAMES = 10  # a shorter phrase is not checked
_FULL_WEIGHT_FRAMES = 60  # a shorter phrase counts for less, since a word or two can pass for any language
_PATIENCE_FRAMES = 150  # after this much speech the leader is taken, however small its lead

_SAME_LANGUAGE_PROBABILITY = 0.9  # a phrase this likely to keep the language need not be encoded again
_GAP_FRAMES = 4  # a longer gap in the voice starts a new phrase. The detector makes a 0.2 s pause this short
_LEAD_IN_FRAMES = 8  # of the pause before a phrase, this much counts as part of the phrase
_LONGEST_ALONE_FRAMES = 250  # of a segment that is encoded again, only this much of the end is used


@dataclass(frozen=True)
class StartTokenProbs:
    """What the decoder predicts from the start token alone."""

    languages: dict[str, float]  # these probabilities add up to 1
    no_speech: float

    @classmethod
    def from_logits(cls, logits: NDArray[np.float32], tokenizer: Tokenizer) -> "StartTokenProbs":
        tokens = tokenizer.language_tokens
        shares = _softmax(logits[list(tokens.values())]).tolist() if tokens else [1.0]
        languages = dict(zip(tokens or tokenizer.languages, shares, strict=True))
        weights = np.exp(logits[logits > -np.inf] - (peak := logits.max()))
        return cls(languages, float(np.exp(logits[tokenizer.no_speech] - peak) / weights.sum()))

    @property
    def language(self) -> str:
        return max(self.languages, key=self.languages.__getitem__)

    def among(self, codes: str | None) -> "StartTokenProbs":
        """Keeps only these languages, such as "de,fr", and renormalises. None keeps them all."""
        if not codes:
            return self
        shares = {code: self.languages[code] + 1e-30 for code in codes.split(",")}
        total = sum(shares.values())
        return replace(self, languages={code: share / total for code, share in shares.items()})


def start_token_probs(
    tokenizer: Tokenizer, text: Cache, audio: Cache, frames: int, skipped: range = range(0)
) -> Passes[StartTokenProbs]:
    """Runs the decoder on the start token alone. This overwrites the first position of `text`."""
    [result] = yield [TokenRequest(text, audio, frames, [tokenizer.start_of_transcript], 0, skipped=skipped)]
    return StartTokenProbs.from_logits(result.logits[0], tokenizer)


def _softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    weights = np.exp(logits - logits.max(), dtype=np.float64)
    return weights / weights.sum()


class LanguageTracker:
    def __init__(self, settings: StreamSettings) -> None:
        self._allowed = settings.language
        likely = settings.likely_language.split(",") if settings.likely_language else []
        self._prior = {"en": _ENGLISH_PRIOR} | dict.fromkeys(likely, _LIKELY_PRIOR)
        self._past: dict[str, float] = {}  # the scores so far, with the leader's at 0
        self._switching_cost = _FIRST_COST
        self._trusted = settings.fixed_language

    def judge(self, start: StartTokenProbs, voiced_frames: int) -> tuple[str, bool]:
        """Returns the leader if this phrase were added, and whether its lead is enough to commit words."""
        language, lead = _leader(self._scores(start, voiced_frames))
        return language, lead >= _SURE_LEAD

    def is_clear(self, language: str, start: StartTokenProbs, voiced_frames: int) -> bool:
        """Whether this phrase alone, with no help from the past, is surely in that language."""
        leader, lead = _leader(self._evidence(start, voiced_frames))
        return leader == language and lead >= _SURE_LEAD

    def is_challenged(self, language: str, start: StartTokenProbs, voiced_frames: int) -> bool:
        """Whether another language is likely enough for this phrase to start a segment of its own.

        The new segment will decide with more audio, so a long phrase need beat only half the past's lead.
        """
        share_of_past = 0.5 if voiced_frames >= _FULL_WEIGHT_FRAMES else 1.0
        return _leader(self._scores(start, voiced_frames, share_of_past))[0] != language

    def add(self, start: StartTokenProbs, voiced_frames: int) -> str:
        """Adds a phrase to the scores, and returns the leader. Each switch makes the next one cheaper."""
        scores = self._scores(start, voiced_frames)
        language, lead = _leader(scores)
        if language == self._trusted:
            self._switching_cost = min(self._switching_cost + _COST_STEP * _weight(voiced_frames), _SURE_LEAD)
        elif self._trusted:
            self._switching_cost /= 2
        self._past = {
            code: max(score - scores[language], -self._switching_cost) for code, score in scores.items()
        }
        self._trusted = language if lead >= self._switching_cost or language == self._trusted else None
        return language

    def path(self, starts: Sequence[StartTokenProbs], voiced_frames: Sequence[int]) -> list[str]:
        """The likeliest language for each of these consecutive phrases, by the Viterbi algorithm."""
        best: dict[str, tuple[float, list[str]]] = {}  # the score and path of the best way to each language
        for start, frames in zip(starts, voiced_frames, strict=True):
            score, path = max(best.values(), default=(0.0, []))
            switched = score - _COST_IN_HINDSIGHT, path
            for code, evidence in self._evidence(start, frames).items():
                total, before = max(best.get(code, switched), switched)
                best[code] = total + evidence, [*before, code]
        return max(best.values())[1]

    def trusts(self, language: str | None) -> bool:
        """Whether the user gave this language, or it has led by the cost of switching and still leads."""
        return language == self._trusted

    def _evidence(self, start: StartTokenProbs, voiced_frames: int) -> dict[str, float]:
        weight, shares = _weight(voiced_frames), start.among(self._allowed).languages
        return {
            code: weight * (math.log(share + 1e-30) + self._prior.get(code, 0.0))
            for code, share in shares.items()
        }

    def _scores(
        self, start: StartTokenProbs, voiced_frames: int, share_of_past: float = 1.0
    ) -> dict[str, float]:
        return {
            code: score + share_of_past * self._past.get(code, 0.0)
            for code, score in self._evidence(start, voiced_frames).items()
        }


def _weight(voiced_frames: int) -> float:
    return min(max(voiced_frames, 1) / _FULL_WEIGHT_FRAMES, 1.0)


def _leader(scores: dict[str, float]) -> tuple[str, float]:
    """The best language, and its lead over the runner-up."""
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    return best, scores[best] - scores[others[0]] if others else math.inf


@dataclass
class LanguageChecks:
    """Asks the decoder for the language of the speech in one live window, and tells the tracker."""

    engine: Engine
    tokenizer: Tokenizer
    text: Cache  # a cache of its own, for the start token alone
    audio: Cache  # the window's
    tracker: LanguageTracker
    _judged: tuple[StartTokenProbs, int] | None = None  # the phrase that `judge` last used, for `confirm`
    _counted_phrase: int = -1  # the first frame of the last phrase that the tracker has counted
    _is_doubtful: bool = False  # `has_ended` could not decide, so the next `judge` holds back the commits

    def judge(
        self, language: str | None, context: AudioContext, final: bool, mel: Mel | None = None
    ) -> Work[tuple[StartTokenProbs | None, str, bool]]:
        """Returns the start token's probabilities, the segment's language, and whether to commit words.

        If the segment has a `language` already, that is kept, and the probabilities are None. If the language
        is in doubt when commits can wait no longer, the segment is encoded again by itself, from `mel`.
        """
        is_doubtful, self._is_doubtful = self._is_doubtful, False
        if language:
            return None, language, final or not is_doubtful
        start = evidence = yield from self._start_token(self.audio, context.frames, context.first_frame)
        language, is_sure = self.tracker.judge(start, context.voiced_frames)
        is_due = final or context.voiced_frames >= _PATIENCE_FRAMES
        if is_due and (is_doubtful or not is_sure) and mel is not None:
            first_frame = max(context.first_frame, context.frames - _LONGEST_ALONE_FRAMES)
            evidence = yield from self._alone(mel, first_frame)
            language, _ = self.tracker.judge(evidence, context.voiced_frames)
        self._judged = evidence, context.voiced_frames
        return start, language, is_due or (is_sure and not is_doubtful)

    def confirm(self) -> None:
        """Adds the segment that was last judged to the scores. Call this once it has proved to be speech."""
        assert self._judged
        self.tracker.add(*self._judged)

    def has_ended(self, language: str | None, context: AudioContext, phrase: int, mel: Mel) -> Work[bool]:
        """Whether the phrase that starts at the frame `phrase` seems not to be in `language`.

        `language` is None if the speech before the phrase has no commits yet. That speech's language is then
        detected here, and there is no change unless the tracker would trust it.
        """
        tracker, voiced_frames = self.tracker, int(context.voiced[phrase:].sum())
        if phrase <= self._counted_phrase or not (language or phrase > context.first_frame):
            return False
        if not language:
            before = yield from self._start_token(self.audio, phrase, context.first_frame)
            tracker = copy(tracker)  # the real scores must wait until this segment proves to be speech
            language = tracker.add(before, context.voiced_between(context.first_frame, phrase))
            if not tracker.trusts(language):
                return False
        start = yield from self._start_token(self.audio, context.frames, phrase)
        if start.languages[language] < _SAME_LANGUAGE_PROBABILITY:
            start = yield from self._alone(mel, phrase)
        if tracker.is_challenged(language, start, voiced_frames):
            return True
        if voiced_frames >= _FULL_WEIGHT_FRAMES or tracker.is_clear(language, start, voiced_frames):
            tracker.add(start, voiced_frames)
            self._counted_phrase = phrase
        else:  # the phrase is too short to decide, so ask what a whole phrase like it would give
            self._is_doubtful = tracker.judge(start, _FULL_WEIGHT_FRAMES) != (language, True)
        return False

    def _alone(self, mel: Mel, first_frame: int) -> Work[StartTokenProbs]:
        """Detects the language of the audio from that frame on, which is encoded separately for this.

        The live states would be cheaper. But they saw little later audio, and the earlier audio biases them
        towards its own language.
        """
        mel = mel[:, 2 * first_frame :]
        engine, frames = self.engine, (mel.shape[1] - 1) // 2
        capacity = 1 << frames.bit_length()  # rounded up, since an engine may keep a pool for each size
        [states] = yield [ChunkRequest(engine.encoder_cache(capacity), mel, 0, frames, frames)]
        engine.commit(states, audio := engine.audio_cache(capacity), 0)
        return (yield from self._start_token(audio, frames, 0))

    def _start_token(self, audio: Cache, frames: int, first_frame: int) -> Passes[StartTokenProbs]:
        return start_token_probs(self.tokenizer, self.text, audio, frames, frames_before(first_frame))


def new_phrase(context: AudioContext, new_frames: int) -> int | None:
    """Returns the first frame of a phrase whose language should be checked at this step, if there is one.

    A phrase starts after a pause, and is checked at each step until it has its full weight. A phrase that
    lies within this step's `new_frames` has not been checked yet, so it is checked however long it is.
    """
    voiced = np.flatnonzero(context.voiced[: context.frames])
    for gap in np.flatnonzero(np.diff(voiced) > _GAP_FRAMES)[::-1]:
        before, after, length = int(voiced[gap]), int(voiced[gap + 1]), len(voiced) - gap - 1
        is_recent = 0 <= length - _FEWEST_FRAMES < max(_FULL_WEIGHT_FRAMES, new_frames)
        if is_recent and after >= context.first_frame:
            opens_segment = before < context.first_frame
            return context.first_frame if opens_segment else max(before + 1, after - _LEAD_IN_FRAMES)
    return None
