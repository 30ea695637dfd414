"""A segment that is expected to be in Japanese gets a longer first chunk. Nothing here needs weights."""

import numpy as np
import pytest
from spoken import silence, trimmed

from ced.settings import StreamSettings
from ced.streaming.segmenter import Segmenter
from ced.streaming.state import Inbox
from ced.streaming.steps import Chunk, Configure, Feedback, Flush

SAFE_FRAMES = 800


def chunks_of(items, found=None, **settings):
    """The decoder's part is played here: it says that each segment was in the language `found`."""
    segmenter, inbox = Segmenter(StreamSettings.resolve(**settings), 80, SAFE_FRAMES), Inbox()
    for item in items:
        (inbox.put_audio if isinstance(item, np.ndarray) else inbox.put_command)(item)
    while inbox.has(segmenter.wanted_samples()):
        segmenter.take(inbox.take(segmenter.wanted_samples()))
        while segmenter.awaits_feedback:
            segmenter.resume(Feedback(SAFE_FRAMES, language=found))
    return [step for step in segmenter.steps if isinstance(step, Chunk)]


@pytest.mark.parametrize(
    ("settings", "found", "command", "are_longer"),
    [
        ({"language": "ja"}, "ja", Flush(resets=True), [True, True]),
        ({"language": "en", "likely_language": "ja"}, "en", Flush(), [False, False]),
        ({}, "ja", Flush(), [False, True]),
        ({}, "ja", Flush(resets=True), [False, False]),
        ({}, "ja", Configure(StreamSettings.resolve(language="de,en"), SAFE_FRAMES), [False, False]),
        ({"likely_language": "ja,en"}, "en", Flush(), [True, False]),
        ({"likely_language": "ja,en"}, "en", Flush(resets=True), [True, True]),
        ({"likely_language": "ja"}, None, Flush(), [True, True]),
    ],
    ids=[
        "given",
        "another given",
        "detected",
        "reset",
        "configured",
        "likely",
        "likely again",
        "after a noise",
    ],
)
def test_the_first_chunk_is_longer_if_japanese_is_expected(clips, settings, found, command, are_longer):
    turn = np.concatenate([silence(0.5), trimmed(clips["kitchen"].samples), silence(1)])
    chunks = chunks_of([turn, command, turn], found, **settings)
    lengths = [chunk.context.frames - chunk.context.first_frame for chunk in chunks if chunk.opens]
    assert [frames > 75 for frames in lengths] == are_longer


def test_a_short_answer_leaves_the_end_of_its_pause_to_the_next_segment(clips):
    audio = np.concatenate([silence(0.5), trimmed(clips["word"].samples), silence(1)])
    japanese, english = (chunks_of([audio], language=code, endpoint_ms=200)[-1] for code in ("ja", "en"))
    assert japanese.closes == "pause" and japanese.stop == english.stop
