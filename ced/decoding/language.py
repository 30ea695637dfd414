"""Which language a stream is in."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ced.audio.units import FRAMES_PER_SECOND
from ced.engine.batching import Passes
from ced.engine.protocol import Cache, TokenRequest
from ced.text.tokenizer import Tokenizer

_PATIENCE_SECONDS = 3.0  # of speech, after which the best guess stands
_FIRST_EVIDENCE = ((0.95, 1.0), (0.97, 0.5))  # a share, and the seconds of speech from which it is enough
PLAIN_SHARE = 0.9
_KEEPING_SHARE = 0.3
_SWITCHING_SHARE = 0.95
_SWITCHING_SECONDS = 1.2
_BINDING_SHARE = 0.7  # also enough to switch when there is no more time
BINDING_FRAMES = 60  # of voice in all, since a word or two can pass for a neighbouring language
_RIVAL_SHARE, _RIVAL_SHARE_IF_ENGLISH = 0.55, 0.85
_LOST_SHARE = 0.05  # of a language that is no longer being spoken
_LEAST_PHRASE_FRAMES = 25
_HABITUAL_CHANGES = 3  # after which a stream's last language is no guide to its next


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
        weights = np.exp(logits[logits > -np.inf] - (peak := logits.max()))
        return cls(languages, float(np.exp(logits[tokenizer.no_speech] - peak) / weights.sum()))

    @property
    def language(self) -> str:
        return max(self.languages, key=self.languages.__getitem__)

    def joined(self, other: "StartTokenProbs") -> "StartTokenProbs":
        """With shares in proportion to the geometric mean of the two."""
        means = {code: (share * other.languages[code]) ** 0.5 for code, share in self.languages.items()}
        return replace(self, languages=means).among(",".join(means))

    def among(self, codes: str | None) -> "StartTokenProbs":
        """With the shares of these languages alone, which have commas between them."""
        if not codes:
            return self
        shares = {code: self.languages[code] + 1e-30 for code in codes.split(",")}
        total = sum(shares.values())
        return replace(self, languages={code: share / total for code, share in shares.items()})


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
    def __init__(self, allowed: str | None) -> None:
        """`allowed` is one code, several with commas between them, or None for any."""
        self._allowed = allowed
        self.detects = not allowed or "," in allowed
        self._established = None if self.detects else allowed
        self._evidence_frames: Counter[str] = Counter()
        self._changes = 0

    def judge(self, start: StartTokenProbs, voiced_frames: int, final: bool) -> tuple[str, bool]:
        """The best language for a segment so far, and whether it is sure enough to commit words in."""
        if self._established and not self.detects:
            return self._established, True
        start = start.among(self._allowed)
        seconds, share = voiced_frames / FRAMES_PER_SECOND, start.languages[start.language]
        out_of_time = final or seconds >= _PATIENCE_SECONDS
        if self._established is None:
            is_clear = any(share >= needed and seconds >= after for needed, after in _FIRST_EVIDENCE)
            return start.language, out_of_time or is_clear
        if start.languages[self._established] >= _KEEPING_SHARE:
            return self._established, True
        if share >= (_BINDING_SHARE if out_of_time else _SWITCHING_SHARE) and seconds >= _SWITCHING_SECONDS:
            return start.language, True
        if (
            out_of_time
            and self._changes >= _HABITUAL_CHANGES
            and seconds >= _LEAST_PHRASE_FRAMES / FRAMES_PER_SECOND
        ):
            return start.language, True
        return self._established, out_of_time

    def is_guessing(self, start: StartTokenProbs) -> bool:
        """Whether a first language that was chosen from this alone would be in doubt."""
        return self._established is None and max(start.among(self._allowed).languages.values()) < PLAIN_SHARE

    def has_ended(self, language: str, start: StartTokenProbs, voiced_frames: int) -> bool:
        """`start` is of a later phrase. A word or two of any language may pass for English."""
        start = start.among(self._allowed)
        rival, own = start.language, start.languages.get(language, 0.0)
        needed = _RIVAL_SHARE_IF_ENGLISH if rival == "en" else _RIVAL_SHARE
        has_rival = (
            own < _KEEPING_SHARE
            and start.languages[rival] >= needed
            and voiced_frames >= _LEAST_PHRASE_FRAMES
        )
        return has_rival or (own < _LOST_SHARE and voiced_frames >= BINDING_FRAMES)

    def doubts(self, language: str, start: StartTokenProbs) -> bool:
        return start.languages[language] < _KEEPING_SHARE and self._share(language, start) < _BINDING_SHARE

    def _share(self, language: str, start: StartTokenProbs) -> float:
        return start.among(self._allowed).languages.get(language, 0.0)

    def trusts(self, language: str | None) -> bool:
        return language == self._established

    def confirm(self, language: str, start: StartTokenProbs, voiced_frames: int) -> None:
        """Words were committed in `language`. A weak or a brief first guess does not bind later segments."""
        if self.detects and self._share(language, start) >= _BINDING_SHARE:
            self._evidence_frames[language] += voiced_frames
            if self._evidence_frames[language] >= BINDING_FRAMES:
                self._changes += self._established not in (None, language)
                self._established = language
