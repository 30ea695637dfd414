"""Which language a stream is in, and whether a sound is speech at all."""

import math
from dataclasses import dataclass

from torch import Tensor

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.records import Guess, Heard
from ced.text.tokenizer import Tokenizer

CERTAIN_VOICE = 0.975
_PATIENCE_SECONDS = 3.0  # of speech, after which the best guess stands


@dataclass(frozen=True)
class Impression:
    """What the decoder predicts from the start token alone."""

    languages: dict[str, float]
    no_speech: float

    @classmethod
    def read(cls, logits: Tensor, tokenizer: Tokenizer) -> "Impression":
        shares = logits[list(tokenizer.language_tokens.values())].softmax(0).tolist()
        languages = dict(zip(tokenizer.language_tokens, shares, strict=True))
        return cls(languages, float(logits.softmax(0)[tokenizer.no_speech]))

    def is_speech(self, guesses: list[Guess], heard: Heard) -> bool:
        """Barks and sneezes open segments too, and Whisper's no-speech probability alone barely tells them.

        They seldom make the voice detector certain. Where it is not, the text must be long or fluent.
        """
        if heard.voice_certainty >= CERTAIN_VOICE:
            return self.no_speech < 0.8
        fluency = sum(math.log(guess.probability + 1e-9) for guess in guesses) / len(guesses)
        voiced_seconds = heard.voiced_between(0) / FRAMES_PER_SECOND
        is_fluent = fluency > -0.6 and len(guesses) > (3 if voiced_seconds >= 0.5 else 6)
        return self.no_speech < 0.5 and (is_fluent or (voiced_seconds >= 2 and fluency > -1))


class LanguageTracker:
    def __init__(self, fixed: str | None) -> None:
        self._fixed = fixed
        self._established: str | None = None

    def judge(self, impression: Impression, voiced_frames: int, final: bool) -> tuple[str, bool]:
        """The best language for a segment so far, and whether it is sure enough to commit words in."""
        if self._fixed:
            return self._fixed, True
        seconds = voiced_frames / FRAMES_PER_SECOND
        best = max(impression.languages, key=impression.languages.__getitem__)
        share = impression.languages[best]
        out_of_time = final or seconds >= _PATIENCE_SECONDS
        if self._established is None:
            return best, out_of_time or (share >= 0.95 and seconds >= 1.0) or (
                share >= 0.97 and seconds >= 0.5
            )
        if impression.languages[self._established] >= 0.3:
            return self._established, True
        if share >= (0.7 if out_of_time else 0.95) and seconds >= 1.2:
            return best, True
        return self._established, out_of_time

    def trusts(self, language: str | None) -> bool:
        return language == (self._fixed or self._established)

    def confirm(self, language: str, impression: Impression) -> None:
        """Words were committed in `language`. A weak first guess does not bind later segments."""
        if impression.languages.get(language, 0) >= 0.7:
            self._established = language
