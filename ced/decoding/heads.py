"""Three small networks: the commit head judges a word, the turn head a pause, and the speech head a sound.

Each has one hidden layer and gives a probability. The order of their features is part of the stored formats.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ced.decoding.commit import Candidate, Proposal
from ced.decoding.greedy import Prefix
from ced.decoding.keyterms import ANSWER_FRAMES, DIGIT_WORDS
from ced.decoding.language import StartTokenProbs
from ced.decoding.records import AudioContext, TokenStep
from ced.engine.batching import Passes
from ced.engine.protocol import TokenRequest, TokenResult
from ced.support.environment import models_dir
from ced.text.tokenizer import Tokenizer

GENERAL_HEAD, GENERAL_HEAD_VERSION = models_dir() / "commit-head.json", 1
_OVERDUE_FRAMES = 100  # a word this far behind the edge is committed whatever its risk

# The turn head reads the probabilities of four kinds of mark: full stops, questions, commas and breaks.
_MARKS = (
    (".", "!", "。", '."', '!"'),
    ("?", '?"'),
    (",", "、", ";", ":", ',"', "،"),
    ("...", "-", "--", "…", "—", " --"),
)

TURN_HEAD, TURN_HEAD_VERSION = models_dir() / "turn-head.json", 1
_FULL_WAIT_MARGIN = 0.3  # a pause whose probability is this far below the threshold gets the longest wait
# The turn head was fitted on sentences, so it doubts a turn of one word. These factors raise its odds for the
# words that are usually a whole answer. Other words get no help, since they often open a sentence.
_YES_OR_NO_ODDS, _NUMBER_ODDS = 100, 10
_YES_OR_NO = "yes yeah yep no nope ja nein nee nej oui non sí sì sim não".split()  # noqa: SIM905

SPEECH_HEAD, SPEECH_HEAD_VERSION = models_dir() / "speech-head.json", 1
SPEECH_THRESHOLD = 0.5
_LONG_FRAMES, _LONG_ROWS, _LEAST_LOG_PROBABILITY = 150, 16, -5.0  # the speech features are clipped to these

Weights = Mapping[str, NDArray[np.float32]]


def read_weights(path: Path) -> Weights:
    weights = json.loads(path.read_bytes())["weights"]
    return {name: np.array(values, np.float32) for name, values in weights.items()}


def probability(weights: Weights, features: NDArray[np.float32]) -> float:
    hidden = np.tanh(np.einsum("hf,f", weights["hidden.weight"], features) + weights["hidden.bias"])
    return float(1 / (1 + np.exp(-(weights["out.weight"][0] * hidden).sum() - weights["out.bias"][0])))


def write_weights(path: Path, version: int, weights: Mapping[str, Any]) -> None:
    rounded = {name: np.array(values.tolist()).round(5).tolist() for name, values in weights.items()}
    path.write_text(json.dumps({"version": version, "weights": rounded}) + "\n")


def commit_features(word: Candidate, context: AudioContext) -> NDArray[np.float32]:
    last, follower = word.steps[-1], word.follower
    weakest = min(word.steps, key=lambda step: step.probability - step.runner_up)
    voiced_after = context.voiced[word.last_frame :]
    features = [
        # How sure the decoder is of the word, and that the word is complete.
        _log_odds(word.probability),
        _log_odds(weakest.probability / (weakest.probability + weakest.runner_up + 1e-9)),
        _log_odds(max(step.ending for step in word.steps)),
        _log_odds(follower.continuing),
        _log_odds(follower.ending),
        _log_odds(follower.probability),
        # How far the word lies behind the edge, and how much silence follows it.
        _log_frames(context.frames - word.last_frame),
        _log_frames(context.frames - last.peak),
        _log_frames(context.frames - word.first_frame),
        _log_frames(context.frames - follower.peak),
        *_attention_shares(last),
        *_attention_shares(follower),
        min(word.words_after, 4),
        1 - float(voiced_after.mean()) if len(voiced_after) else 0.0,
        # Whether earlier steps proposed it too.
        min(word.steps_unchanged, 3),
        word.earlier_probability,
        # What kind of word and step this is.
        math.log(len(word.text)),
        min(len(word.steps), 4),
        float(word.text.isascii()),
        min(word.words_before, 3),
        _log_frames(context.chunk),
        _log_frames(context.look_ahead),
    ]
    return np.array(features, np.float32)


def _attention_shares(step: TokenStep) -> tuple[float, float]:
    """The shares of attention on the last 80 ms, and on all the audio as opposed to the silence memory."""
    return _log_odds(float(step.attention[-4:].sum())), _log_odds(float(step.attention.sum()))


def _log_odds(probability: float, least: float = 1e-4) -> float:
    probability = min(max(probability, least), 1 - least)
    return math.log(probability / (1 - probability))


def _log_frames(frames: int) -> float:
    return math.log(3 + min(max(frames, 0), 100))


class CommitHead:
    """The usual `CommitPolicy`. It predicts whether a word would stay the same if more audio came."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    @classmethod
    def general(cls) -> "CommitHead":
        """The head for a checkpoint whose adapter brings none."""
        return cls(read_weights(GENERAL_HEAD))

    def survival(self, features: NDArray[np.float32]) -> float:
        """The probability that the word will not change."""
        return probability(self._weights, features)

    def settle(
        self, words: Sequence[Candidate], context: AudioContext, risk: float, final: bool
    ) -> list[float]:
        """Commits words from left to right, while each word's risk of changing is within the limit."""
        confidences = []
        for word in words:
            survival = 1.0 if final else self.survival(commit_features(word, context))
            # Holding a word back delays all the words after it too, so each of those raises the limit.
            is_risky = 1 - survival > risk * (1 + word.words_after)
            if is_risky and context.frames - word.last_frame < _OVERDUE_FRAMES:
                break
            confidences.append(survival * word.probability)
        return confidences


@dataclass(frozen=True)
class LastWord:
    """The last word before a pause, whether or not it is committed."""

    prefix: Prefix  # all the text up to and including the word's last token
    tokens: int
    frames: range
    probability: float
    words_before: int  # in the segment
    text: str  # in lower case, without its space


def last_word(prefix: Prefix, proposal: Proposal) -> LastWord | None:
    """Finds the segment's last word, if it has any. `prefix` is the one that `proposal` was decoded after."""
    stop = proposal.words[-1].stop if proposal.words else 0
    proposed = proposal.take(stop, [candidate.probability for candidate in proposal.candidates])
    pieces = [*proposal.committed, *proposed]
    if not (words := [at for at, piece in enumerate(pieces) if piece.is_word]):
        return None
    word, *marks = pieces[words[-1] :]
    mark_tokens = sum(len(piece.tokens) for piece in marks)
    tokens = [*prefix.tokens, *proposal.hypothesis.tokens[:stop]]
    return LastWord(
        replace(prefix, tokens=tokens[: len(tokens) - mark_tokens]),
        len(word.tokens),
        range(word.first_frame, word.last_frame + 1),
        word.confidence or 0.0,
        len(words) - 1,
        word.text.strip().casefold(),
    )


def turn_features(tokenizer: Tokenizer, word: LastWord, context: AudioContext) -> Passes[NDArray[np.float32]]:
    """The turn head's input. It takes one decoder pass, to see what Whisper would write after the word."""
    prefix = word.prefix
    [result] = yield [
        TokenRequest(
            prefix.text, prefix.audio, context.frames, prefix.tokens[-1:], len(prefix) - 1, 1, prefix.skipped
        )
    ]
    features = [
        *_follower_log_probabilities(tokenizer, result),
        math.log(1 + prefix.tokens[-word.tokens]),  # the word's rarity: tokens are numbered by frequency
        min(word.tokens, 4),
        math.log(1 + len(word.frames)),
        math.log(max(word.probability, 1e-3)),
        math.log(1 + min(word.words_before, 12)),
        math.log(3 + min(context.frames - word.frames[-1], 100)),
    ]
    return np.array(features, np.float32)


def _follower_log_probabilities(tokenizer: Tokenizer, result: TokenResult) -> list[float]:
    """Those of each kind of mark, of end-of-text, of any other text, and of the best token."""
    text = result.logits[0, : tokenizer.end_of_text + 1]
    weights = np.exp((text - text.max()).clip(min=-30))
    shares = [weights[tokens].sum() for tokens in (*_mark_tokens(tokenizer), [-1])]
    total = weights.sum() + math.exp(result.unscored_logit(0) - text.max())
    other_text, best_token = total - sum(shares), 1.0
    return [math.log(max(share / total, 1e-5)) for share in (*shares, other_text, best_token)]


@lru_cache(maxsize=4)
def _mark_tokens(tokenizer: Tokenizer) -> list[list[int]]:
    return [[tokens[0] for tokens in map(tokenizer.encode, marks) if len(tokens) == 1] for marks in _MARKS]


class TurnPolicy(Protocol):
    def ending(self, features: NDArray[np.float32]) -> float:
        """The probability that the speaker has finished."""


class TurnHead:
    """The usual `TurnPolicy`. `recipes/turns/fit.py` fits it."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    @classmethod
    def shipped(cls) -> "TurnHead":
        return cls(read_weights(TURN_HEAD))

    def ending(self, features: NDArray[np.float32]) -> float:
        return probability(self._weights, features)


def with_answer_prior(ending: float, word: LastWord, context: AudioContext) -> float:
    """Raises the turn head's probability `ending` if the whole segment is "yes", "no" or a number."""
    if word.words_before or context.voiced_frames > ANSWER_FRAMES:
        return ending
    is_number = word.text.isdecimal() or word.text in DIGIT_WORDS
    odds = _YES_OR_NO_ODDS if word.text in _YES_OR_NO else _NUMBER_ODDS if is_number else 1
    return odds * ending / (odds * ending + 1 - ending)


def wait_share(ending: float, threshold: float) -> float:
    """The share of `turn_wait_ms` that a pause must last. It is 0 if `ending` reaches the threshold."""
    return min(max((threshold - ending) / _FULL_WAIT_MARGIN, 0.0), 1.0)


class SpeechPolicy(Protocol):
    def accepts(self, start: StartTokenProbs, rows: Sequence[TokenStep], context: AudioContext) -> bool:
        """Whether the sound for which the decoder wrote these `rows` is speech."""


class SpeechHead:
    """The usual `SpeechPolicy`. `recipes/fit_speech_head.py` fits it.

    Barks and sneezes open segments too. Neither the voice detector nor Whisper's no-speech probability can
    tell them from a short or faint word. So this head weighs both, along with how likely the decoded text is.
    """

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    @classmethod
    def shipped(cls) -> "SpeechHead":
        return cls(read_weights(SPEECH_HEAD))

    def accepts(self, start: StartTokenProbs, rows: Sequence[TokenStep], context: AudioContext) -> bool:
        return probability(self._weights, speech_features(start, rows, context)) >= SPEECH_THRESHOLD


def speech_features(
    start: StartTokenProbs, rows: Sequence[TokenStep], context: AudioContext
) -> NDArray[np.float32]:
    scores = [max(math.log(row.probability + 1e-9), _LEAST_LOG_PROBABILITY) for row in rows]
    is_multilingual, log_odds = len(start.languages) > 1, partial(_log_odds, least=1e-3)
    features = [
        log_odds(context.voice_certainty),
        log_odds(context.voice_steadiness),
        math.log(1 + min(context.voiced_frames, _LONG_FRAMES)),
        log_odds(start.no_speech),
        fmean(scores),
        scores[0],
        math.log(min(len(rows), _LONG_ROWS)),
        log_odds(start.languages[start.language]) if is_multilingual else 0.0,  # a noise is in no language
        is_multilingual,
    ]
    return np.array(features, np.float32)
