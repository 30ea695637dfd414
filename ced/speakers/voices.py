"""Clustering a speaker model's vectors as they come. A number that has been given out keeps its meaning."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]

_NOISE_SECONDS = 0.5  # a vector of this much speech is half voice and half chance
# Likenesses, which are about 1 for one voice and about 0 for two unlike ones.
_SAME, _MERGED, _STRANGE = 0.5, 0.7, 0.4
_STAYING = 0.1  # within a phrase, in favour of the speaker of the word before
_PROOF_SECONDS, _PROOF_SECONDS_IF_STRANGE = 2.0, 0.8  # that a voice needs for a number
_MAX_UNNUMBERED = 4


@dataclass(eq=False)
class _Voice:
    total: Vector  # of unit vectors, each times its seconds
    seconds: float
    number: int | None = None

    def likeness(self, other: "_Voice") -> float:
        """Their cosine, over what it would be for one voice. Little speech gives a low one."""
        cosine = self.total @ other.total / (np.linalg.norm(self.total) * np.linalg.norm(other.total) + 1e-12)
        return float(cosine) * math.sqrt(
            (1 + _NOISE_SECONDS / self.seconds) * (1 + _NOISE_SECONDS / other.seconds)
        )


class Voices:
    def __init__(self, most: int) -> None:
        self._most = most
        self._voices: list[_Voice] = []
        self._numbers_given = 0
        self._last: _Voice | None = None

    def assign(self, vector: Vector, seconds: float, new_seconds: float, opens_phrase: bool) -> int:
        """The speaker of `seconds` of speech, of which `new_seconds` were in no earlier vector."""
        heard, staying = _Voice(vector, seconds), 0.0 if opens_phrase else _STAYING
        scores = {voice: voice.likeness(heard) + staying * (voice is self._last) for voice in self._voices}
        voice = max(scores, key=scores.__getitem__, default=None)
        if voice is None or scores[voice] < _SAME:
            self._voices.append(voice := _Voice(vector * seconds, seconds))
        else:
            voice.total, voice.seconds = voice.total + vector * new_seconds, voice.seconds + new_seconds
            voice = self._merged(voice)
        self._last = voice
        if voice.number is None:
            self._number_if_proven(voice)
        if voice.number is not None:
            return voice.number
        unnumbered = [each for each in self._voices if each.number is None]
        if len(unnumbered) > _MAX_UNNUMBERED:
            self._voices.remove(next(each for each in unnumbered if each is not voice))
        return max(self._numbered(), key=lambda each: scores.get(each, 0.0)).number or 0

    def _numbered(self) -> list[_Voice]:
        return [voice for voice in self._voices if voice.number is not None]

    def _merged(self, voice: _Voice) -> _Voice:
        """One speaker may have been taken for two. The number that has said more goes on."""
        other = max((each for each in self._voices if each is not voice), key=voice.likeness, default=None)
        if other is None or voice.likeness(other) < (
            _SAME if None in (voice.number, other.number) else _MERGED
        ):
            return voice
        gone, kept = sorted((voice, other), key=lambda each: (each.number is not None, each.seconds))
        kept.total, kept.seconds = kept.total + gone.total, kept.seconds + gone.seconds
        self._voices.remove(gone)
        return kept

    def _number_if_proven(self, voice: _Voice) -> None:
        numbered = self._numbered()
        is_strange = all(voice.likeness(other) < _STRANGE for other in numbered)
        if numbered and voice.seconds < (_PROOF_SECONDS_IF_STRANGE if is_strange else _PROOF_SECONDS):
            return
        if self._numbers_given < self._most:
            voice.number, self._numbers_given = self._numbers_given, self._numbers_given + 1
        else:  # only a number that a merge has freed is left
            voice.number = min(set(range(self._most)) - {each.number for each in numbered}, default=None)
