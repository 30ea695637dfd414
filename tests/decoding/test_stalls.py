"""The text so far must not keep the decoder from the speech that follows."""

from dataclasses import replace

import numpy as np
import pytest
from scripted import audio_context, candidate, piece

from ced.decoding.live import LiveDecoder
from ced.decoding.window import ContextWindow
from ced.settings import StreamSettings


def decoder_after(*pieces):
    window = ContextWindow(None, None, None, None, 0, pieces=list(pieces))
    return LiveDecoder(None, window, StreamSettings(), None)


@pytest.mark.parametrize(
    ("guesses", "voiced", "final", "has_stalled"),
    [
        ([], 200, False, True),
        ([candidate(70, 0.2)], 200, False, False),  # even a poor guess, as when a name is spelled
        ([], 120, False, False),
        ([], 120, True, True),
    ],
)
def test_a_stall_is_much_speech_that_gives_no_guess(guesses, voiced, final, has_stalled):
    decoder = decoder_after(piece(" cat", 40, 50))
    assert decoder._has_stalled(guesses, audio_context(voiced=voiced), final) == has_stalled


@pytest.mark.parametrize(("pause", "frame"), [(range(60, 70), 60), (range(0), 66)])
def test_a_recovery_does_not_skip_the_word_that_a_full_stop_looked_at(pause, frame):
    audio = replace(audio_context(), voiced=~np.isin(np.arange(208), pause))
    assert decoder_after(piece(" cat", 40, 50), piece(".", 75, 100))._text_end(audio) == frame
