"""A window that fills early in a segment rolls over to a frame in the segments before it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from spoken import RATE, assert_contract, committed, only, silence, timed_words, trimmed, word_errors, words

from ced import Revision, Segment, TurnEnd
from ced.streaming import segmenter
from ced.streaming.steps import Chunk
from ced.streaming.transcriber import Transcriber

SENTENCES = ("kitchen", "train", "weather")


def turns_of(*parts):
    return np.concatenate([each for part in parts for each in (trimmed(part), silence(1))])


@pytest.fixture
def with_rollover(tiny, monkeypatch):
    """Gives the events in a window with room, and in one that fills at a chunk of the last turn."""
    chunks, take = [], Transcriber.take

    def record(transcriber, step, states):
        chunks.extend([step] * isinstance(step, Chunk))
        return take(transcriber, step, states)

    def run(audio, chunk_number, **settings):
        plain = list(tiny.events(audio, **settings))
        full = max(at for at, chunk in enumerate(chunks) if chunk.opens) + chunk_number
        monkeypatch.setattr(segmenter, "_FULL_FRAMES", chunks[full].context.frames)
        chunks.clear()
        events = list(tiny.events(audio, **settings))
        assert chunks[full].is_full and chunks[full + 1].start == 0 < chunks[full + 1].context.first_frame
        assert_contract(events, len(audio) / RATE)
        return plain, events

    monkeypatch.setattr(Transcriber, "take", record)
    return run


@pytest.fixture
def commit_only(tiny, monkeypatch):
    """Each segment commits that many words at once, and the others only as it closes."""

    def use(first_words):
        def settle(candidates, context, risk, final):
            ready = [word for word in candidates[:-1] if word.words_before < first_words]
            return [word.probability for word in (candidates if final else ready)]

        policy = SimpleNamespace(settle=settle)
        monkeypatch.setattr(tiny, "recogniser", replace(tiny.recogniser, policy=policy))

    return use


@pytest.mark.parametrize("chunk_number", [0, 2])
def test_words_keep_their_times_and_segments(clips, with_rollover, chunk_number):
    audio = turns_of(*(clips[name].samples for name in SENTENCES))
    plain, events = with_rollover(audio, chunk_number, language="en", revise=True)
    said = " ".join(clips[name].text for name in SENTENCES)
    assert word_errors(said, committed(events)) <= 1 >= word_errors(said, events[-1].revised_text)
    assert [segment.reason for segment in only(Segment, events)] == ["pause"] * 3
    assert len(only(Revision, events)) == 3
    starts = {word.text: word.start for word in timed_words(plain)}
    last = [word for word in timed_words(events) if word.text in ("weather", "cold", "tomorrow")]
    assert last and all(word.start == pytest.approx(starts[word.text], abs=0.2) for word in last)


@pytest.mark.parametrize("first_words", [0, 100])
def test_earlier_segments_are_not_translated_again(clips, with_rollover, commit_only, first_words):
    """The samples are English, so this calls them German."""
    commit_only(first_words)
    audio = turns_of(*(clips[name].samples for name in SENTENCES))
    _, events = with_rollover(audio, 1, language="de", translate=True)
    translated = words(events[-1].translated_text)
    assert [translated.count(word) for word in ("kitchen", "brother", "weather")] == [1, 1, 1]


def test_a_turn_does_not_end_while_it_has_words_to_commit(clips, with_rollover, commit_only):
    commit_only(1)
    audio = turns_of(*(clips[name].samples for name in SENTENCES))
    _, events = with_rollover(audio, 3, language="en", turns=True, turn_wait_ms=400)
    assert [turn.text for turn in only(TurnEnd, events)] == [each.text for each in only(Segment, events)]
