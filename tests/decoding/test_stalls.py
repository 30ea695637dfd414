"""The text so far must not keep the decoder from the speech that follows."""

from dataclasses import replace

import pytest
from scripted import candidate, heard, piece

from ced.decoding.live import SegmentDecoder
from ced.decoding.window import ContextWindow
from ced.settings import StreamSettings


@pytest.mark.parametrize(
    ("confidence", "guesses", "voiced", "starts_afresh"),
    [
        (0.9, [], 200, True),
        (0.9, [0.2, 0.4], 200, False),
        (0.1, [0.2, 0.4], 200, False),  # as when a name is spelled
        (0.1, [], 100, False),
    ],
)
def test_text_is_forgotten_when_much_speech_gives_no_guess(
    monkeypatch, confidence, guesses, voiced, starts_afresh
):
    reads = []

    def read(decoder, *given):
        reads.append((decoder.window.first_frame, len(decoder.window.pieces)))
        decoder.pending = [candidate(70, probability) for probability in guesses]
        yield from ()
        return []

    monkeypatch.setattr(SegmentDecoder, "_step", read)
    written = replace(piece(" cat", 40, 50), confidence=confidence)
    decoder = SegmentDecoder(ContextWindow(None, None, None, [], pieces=[written]), StreamSettings(), None)
    list(decoder.step(heard(voiced=voiced), final=False))
    assert reads == [(0, 1), (51, 0)][: 1 + starts_afresh]
    assert not decoder.window.memory.pieces
