"""Greedy decoding from the committed text to the edge of the committed audio."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.recogniser import Passes, Recogniser
from ced.decoding.records import Guess, Heard
from ced.decoding.timing import SINK_FRAMES
from ced.engine.cache import Cache
from ced.engine.eager import TokenRequest

MAX_TOKENS_PER_SECOND = 30  # scripts that take several tokens a character come near this
_EDGE_FRAMES = 8
_STALL_FRAMES = 45
_TOKEN_FRAMES = 15  # how long a token may go on after its peak
_LOOP_COPIES = 3
_MAX_LOOP_TOKENS = 16
_CONTENDER_RANGE = 18.0  # of log-probability, below the best text token


@dataclass
class Hypothesis:
    """`guesses` are the tokens taken. `ending` is the row after them, whose token was not."""

    ending: Guess
    guesses: list[Guess] = field(default_factory=list)

    @property
    def tokens(self) -> list[int]:
        return [guess.token for guess in self.guesses]

    def draft(self, start: int) -> list[int]:
        """What the next step tries first. A wrong token costs one row, and a right one saves a pass."""
        return [*self.tokens[start:], self.ending.best_text_token]


@dataclass(frozen=True)
class Context:
    text: Cache
    audio: Cache
    sequence: list[int]  # the prefix and the committed tokens
    position: int  # the text cache is recomputed from here
    history: list[tuple[int, int]]  # (token, frame) of each committed token
    draft: list[int]  # what followed them at the last step


def decode_on(recogniser: Recogniser, context: Context, heard: Heard, final: bool) -> Passes[Hypothesis]:
    """The draft is checked in one pass, and each token that differs from it takes one more."""
    end_of_text = recogniser.tokenizer.end_of_text
    trail = list(context.history)
    reached = trail[-1][1] if trail else 0
    room = recogniser.network.dimensions.decoder.positions - len(context.sequence)
    limit = min(room, 8 + (heard.frames - reached) * MAX_TOKENS_PER_SECOND // FRAMES_PER_SECOND)
    draft = context.draft[:limit]
    tokens, position = context.sequence[context.position :] + draft, context.position
    guesses: list[Guess] = []
    while True:
        result = yield TokenRequest(
            context.text, context.audio, heard.frames, tokens, position, len(draft) + 1
        )
        assert result.alignment is not None
        attention = result.alignment[:, -len(draft) - 1 :].mean(0).cpu().numpy()
        for logits, looked in zip(result.logits.cpu().numpy(), attention, strict=True):
            guess = _choose(recogniser, logits, looked, trail, heard)
            if (
                guess.token == end_of_text
                or len(guesses) >= limit
                or (not final and _is_idle(guess, guesses, heard))
            ):
                return Hypothesis(guess, guesses)
            guesses.append(guess)
            trail.append((guess.token, guess.peak))
            if not draft or guess.token != draft.pop(0):
                break
        tokens, position = [guesses[-1].token, *draft], len(context.sequence) + len(guesses) - 1


def _is_idle(guess: Guess, before: list[Guess], heard: Heard) -> bool:
    """Not worth another pass: a doubtful guess at audio barely begun, or one made after the audio ran out."""
    if heard.frames - guess.peak <= _EDGE_FRAMES:
        return guess.probability < 0.5
    reached = max((earlier.peak for earlier in before[-2:]), default=0)
    return heard.frames - reached <= _TOKEN_FRAMES and guess.peak < reached - _TOKEN_FRAMES


def _choose(
    recogniser: Recogniser,
    logits: NDArray[np.float32],
    attention: NDArray[np.float32],
    trail: list[tuple[int, int]],
    heard: Heard,
) -> Guess:
    end_of_text = recogniser.tokenizer.end_of_text
    tokens, weights = _contenders(logits[: end_of_text + 1] + recogniser.text_bias)
    ending = float(weights[-1])
    continuing = float((weights * recogniser.continuing[tokens]).sum())
    attention[:SINK_FRAMES] = 0
    peak = int(attention.argmax())

    choice = int(weights.argmax())
    if tokens[choice] == end_of_text or _is_reread(trail, tokens[choice], peak):
        if _has_stalled(trail, heard):
            weights[choice] = weights[-1] = 0
            choice = int(weights.argmax())
        else:
            choice = -1
    if tokens[choice] != end_of_text and _is_loop([*trail, (tokens[choice], peak)]):
        weights[choice] = 0
        choice = int(weights.argmax())
    token, probability = int(tokens[choice]), float(weights[choice])
    weights[choice] = 0
    second = int(weights.argmax())
    return Guess(
        token=token,
        best_text_token=int(tokens[second]) if token == end_of_text else token,
        probability=probability,
        runner_up=float(weights[second]),
        ending=ending,
        continuing=continuing,
        attention=attention,
        peak=peak,
    )


def _contenders(scores: NDArray[np.float32]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The tokens with any chance, end-of-text last, and their probabilities. Most of a row has none."""
    text = scores[:-1]
    tokens = np.append(np.flatnonzero(text >= text.max() - _CONTENDER_RANGE), len(text))
    weights = np.exp(np.maximum(scores[tokens] - scores[tokens].max(), -60))  # denormal numbers are slow
    return tokens, weights / weights.sum()


def _has_stalled(trail: Sequence[tuple[int, int]], heard: Heard) -> bool:
    """Whisper may end the text at a full stop though speech goes on."""
    reached = max((frame for _, frame in trail[-3:]), default=0)
    return bool(trail) and heard.voiced_between(reached + _TOKEN_FRAMES) >= _STALL_FRAMES


def _is_reread(trail: Sequence[tuple[int, int]], token: int, peak: int) -> bool:
    """Attention has gone back to where this same token was already written."""
    reached = max((frame for _, frame in trail[-3:]), default=0)
    written = any(token == earlier and abs(peak - frame) <= 2 * _TOKEN_FRAMES for earlier, frame in trail)
    return written and peak < reached - 2 * _TOKEN_FRAMES


def _is_loop(trail: Sequence[tuple[int, int]]) -> bool:
    """The same tokens again and again, while attention stays put. Speech that repeats moves it on."""
    recent = trail[-_LOOP_COPIES * _MAX_LOOP_TOKENS :]
    tokens, frames = [token for token, _ in recent], [frame for _, frame in recent]
    for period in range(1, len(recent) // _LOOP_COPIES + 1):
        if tokens[-_LOOP_COPIES * period :] == tokens[-period:] * _LOOP_COPIES:
            advance = np.median(np.subtract(frames[-period:], frames[-2 * period : -period]))
            return bool(advance < 2 * period)
    return False
