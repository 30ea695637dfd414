"""Which language a stream is in."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAMES_PER_SECOND
from ced.engine.batching import Passes
from ced.engine.protocol import Cache, TokenRequest
from ced.text.tokenizer import Tokenizer

_PATIENCE_SECONDS = 3.0  # of speech, after which the best guess stands
_FIRST_EVIDENCE = ((0.95, 1.0), (0.97, 0.5))  # a share, and the seconds of speech from which it is enough
_KEEPING_SHARE = 0.3
_SWITCHING_SHARE = 0.95
_SWITCHING_SECONDS = 1.2
_BINDING_SHARE = 0.7  # also enough to switch when there is no more time


@dataclass(frozen=True)
class StartTokenProbs:
    """What the decoder predicts from the start token alone."""

    languages: dict[str, float]
    no_speech: float

    @classmethod
    def from_logits(cls, logits: NDArray[np.float32], tokenizer: Tokenizer) -> "StartTokenProbs":
        tokens = tokenizer.language_tokens
        shares = _softmax(logits[list(tokens.values())]).tolist() if tokens else [1.0]
        languages = dict(zip(tokens or tokenizer.languages, shares, strict=True))
        return cls(languages, float(_softmax(logits)[tokenizer.no_speech]))

    @property
    def language(self) -> str:
        return max(self.languages, key=self.languages.__getitem__)


def start_logits(
    tokenizer: Tokenizer, text: Cache, audio: Cache, frames: int, skipped: range = range(0)
) -> Passes[NDArray[np.float32]]:
    """This overwrites the first position of `text`."""
    [result] = yield [TokenRequest(text, audio, frames, [tokenizer.start_of_transcript], 0, skipped=skipped)]
    return result.logits[0]


def _softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    weights = np.exp(logits - logits.max(), dtype=np.float64)
    return weights / weights.sum()


class LanguageTracker:
    def __init__(self, fixed: str | None) -> None:
        self._fixed = fixed
        self._established: str | None = None

    def judge(self, start: StartTokenProbs, voiced_frames: int, final: bool) -> tuple[str, bool]:
        """The best language for a segment so far, and whether it is sure enough to commit words in."""
        if self._fixed:
            return self._fixed, True
        seconds, share = voiced_frames / FRAMES_PER_SECOND, start.languages[start.language]
        out_of_time = final or seconds >= _PATIENCE_SECONDS
        if self._established is None:
            is_clear = any(share >= needed and seconds >= after for needed, after in _FIRST_EVIDENCE)
            return start.language, out_of_time or is_clear
        if start.languages[self._established] >= _KEEPING_SHARE:
            return self._established, True
        if share >= (_BINDING_SHARE if out_of_time else _SWITCHING_SHARE) and seconds >= _SWITCHING_SECONDS:
            return start.language, True
        return self._established, out_of_time

    def trusts(self, language: str | None) -> bool:
        return language == (self._fixed or self._established)

    def confirm(self, language: str, start: StartTokenProbs) -> None:
        """Words were committed in `language`. A weak first guess does not bind later segments."""
        if start.languages.get(language, 0) >= _BINDING_SHARE:
            self._established = language
