"""Whether a sound is speech at all."""

import math
from collections.abc import Sequence
from statistics import fmean

from ced.audio.units import FRAMES_PER_SECOND
from ced.decoding.records import AudioContext, TokenStep

CERTAIN_VOICE = 0.975
_NO_SPEECH_VETO, _NO_SPEECH_DOUBT = 0.8, 0.5  # against a certain voice, and against any other
# Mean log-probabilities of a token.
_FLUENT, _PASSABLE = -0.6, -1.0
_BRIEF_SECONDS, _LONG_SECONDS = 0.5, 2.0
_FEWEST_ROWS, _FEWEST_ROWS_IF_BRIEF = 4, 7


def is_vetoed(no_speech: float, heard: AudioContext) -> bool:
    """No text could pass for speech, so none need be decoded."""
    return no_speech >= (_NO_SPEECH_VETO if heard.voice_certainty >= CERTAIN_VOICE else _NO_SPEECH_DOUBT)


def is_speech(no_speech: float, rows: Sequence[TokenStep], heard: AudioContext) -> bool:
    """Barks and sneezes open segments too, and Whisper's no-speech probability alone barely tells them.

    They seldom make the voice detector certain. Where it is not, the text must be long or fluent.
    """
    if is_vetoed(no_speech, heard):
        return False
    if heard.voice_certainty >= CERTAIN_VOICE:
        return True
    fluency = fmean(math.log(row.probability + 1e-9) for row in rows)
    seconds = heard.voiced_between(0) / FRAMES_PER_SECOND
    is_fluent = fluency > _FLUENT and len(rows) >= (
        _FEWEST_ROWS if seconds >= _BRIEF_SECONDS else _FEWEST_ROWS_IF_BRIEF
    )
    return is_fluent or (seconds >= _LONG_SECONDS and fluency > _PASSABLE)
