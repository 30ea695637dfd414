"""What a stream keeps across a pause, and when it starts afresh."""

import numpy as np
import pytest
from spoken import assert_contract, committed, only, side_by_side, silence, trimmed, word_errors, words

from ced import Flushed, Segment
from ced.audio.vad import VoiceDetector
from ced.decoding import live
from ced.decoding.alignment import Alignment
from ced.streaming.steps import Chunk
from ced.streaming.transcriber import Transcriber
from ced.training.windows import live_steps


@pytest.fixture
def chunks(monkeypatch):
    seen, take = [], Transcriber.take

    def record(transcriber, step, states):
        seen.extend([step] * isinstance(step, Chunk))
        return take(transcriber, step, states)

    monkeypatch.setattr(Transcriber, "take", record)
    return seen


@pytest.fixture
def prompts(tiny, monkeypatch):
    """The text of the prompt at each reading."""
    seen, decode = [], live.greedy

    def record(rules, prefix, *others, **named):
        seen.append(tiny.recogniser.tokenizer.decode(prefix.start_tokens).strip())
        return decode(rules, prefix, *others, **named)

    monkeypatch.setattr(live, "greedy", record)
    return seen


def two_turns(clips, pause):
    first, second = (trimmed(clips[name].samples) for name in ("kitchen", "train"))
    return np.concatenate([silence(0.6), first, silence(pause), second, silence(1)])


@pytest.mark.parametrize(("pause", "is_kept"), [(1, True), (3.5, True), (5.5, False)])
def test_a_short_pause_ends_a_segment_and_keeps_its_states(tiny, clips, chunks, pause, is_kept):
    audio = two_turns(clips, pause)
    events = list(tiny.events(audio, language="en"))
    assert_contract(events, len(audio) / 16_000)
    assert word_errors(f"{clips['kitchen'].text} {clips['train'].text}", committed(events)) <= 1
    first, second = only(Segment, events)
    assert second.start - first.end == pytest.approx(pause, abs=0.3)
    closing = next(at for at, chunk in enumerate(chunks) if chunk.closes)
    assert chunks[closing + 1].start == (chunks[closing].stop if is_kept else 0)


def test_states_are_kept_from_segment_to_segment_until_the_window_rolls_over(tiny, clips, chunks):
    """A segment closes at about 11 s, where the densest text could be about to fill the decoder."""
    names = ("demo", "kitchen", "train", "weather")
    audio = np.concatenate([each for name in names for each in (trimmed(clips[name].samples), silence(1))])
    text = committed(tiny.events(audio, language="en"))
    assert word_errors(" ".join(clips[name].text for name in names), text) <= 2
    assert any(chunk.is_full for chunk in chunks) and not any(chunk.starts_window for chunk in chunks[1:])


@pytest.mark.parametrize("latency", ["low", "balanced"])
def test_training_rehearses_the_steps_that_a_stream_takes(tiny, clips, chunks, latency):
    list(tiny.events(two_turns(clips, 0.45), language="en", latency=latency))
    context = chunks[-1].context
    assert sum(chunk.context.is_at_pause for chunk in chunks) == 2
    # The detector's windows are not whole frames, so an early step may be one frame off.
    live = [(chunk.context.frames, chunk.stop) for chunk in chunks]
    np.testing.assert_allclose(
        live_steps(context.voiced, context.chunk, chunks[0].context.look_ahead), live, atol=1
    )


@pytest.mark.parametrize(
    ("cut", "vad", "is_kept"), [(4.0, True, True), (1.5, True, False), (4.0, False, False)]
)
def test_a_flush_keeps_the_states_only_in_a_known_pause(tiny, clips, chunks, cut, vad, is_kept):
    audio, stream = two_turns(clips, 2.5), tiny.stream(language="en", vad=vad, endpoint_ms=2000)
    for part in np.split(audio, [int(cut * 16_000)]):
        stream.feed(part)
        stream.flush()
    closing = next(at for at, chunk in enumerate(chunks) if chunk.closes == "flush")
    assert chunks[closing + 1].start == (chunks[closing].stop if is_kept else 0)


def test_after_a_long_pause_the_earlier_text_is_the_prompt(tiny, clips, prompts):
    events = list(tiny.events(two_turns(clips, 5.5), language="en", prompt="At home."))
    assert prompts[-1] == "At home. " + only(Segment, events)[0].text
    assert word_errors(f"{clips['kitchen'].text} {clips['train'].text}", committed(events)) <= 1


def test_a_number_is_no_context_for_the_next_one(tiny, clips, prompts):
    digits = np.append(trimmed(clips["digits"].samples), silence(1))
    alone = tiny.transcribe(digits, language="en", live=True).text
    assert words(tiny.transcribe(np.tile(digits, 2), language="en", live=True).text) == words(
        f"{alone} {alone}"
    )
    assert not any(prompts)


@pytest.mark.parametrize("channels", [1, 2])
def test_a_reset_is_a_flush_that_forgets_the_context(tiny, clips, chunks, prompts, channels):
    stream = tiny.stream(multichannel=channels > 1)
    first, second = (side_by_side(*[clips[name].samples] * channels) for name in ("kitchen", "train"))
    assert len(only(Flushed, stream.reset())) == channels
    before = stream.feed(first) + stream.reset()
    assert len(only(Flushed, before)) == channels
    del chunks[:], prompts[:]
    after = stream.feed(second) + stream.finish()
    assert chunks[0].start == 0 and prompts and not any(prompts)
    for events, name in ((before, "kitchen"), (after, "train")):
        assert word_errors(clips[name].text, committed(each for each in events if not each.channel)) <= 1


def test_a_segment_that_went_without_the_prompt_does_not_take_it_from_the_next(
    tiny, clips, prompts, monkeypatch
):
    first, second = np.split(two_turns(clips, 2), [len(trimmed(clips["kitchen"].samples)) + 32_000])
    stream = tiny.stream(language="en", prompt="At home.")
    detect = VoiceDetector.probabilities
    with monkeypatch.context() as faint:
        faint.setattr(VoiceDetector, "probabilities", lambda *given: np.minimum(detect(*given), 0.9))
        assert only(Segment, stream.feed(first)) and not any(prompts)
    stream.feed(second)
    assert prompts[-1] == "At home."


def test_a_stall_keeps_the_punctuation_before_it(tiny, clips, monkeypatch):
    stops = Alignment.stops

    def stops_after_a_sentence(alignment, step, before, context):
        return stops(alignment, step, before, context) or alignment._places[-1].kind.spelling == b"."

    monkeypatch.setattr(Alignment, "stops", stops_after_a_sentence)
    text = committed(tiny.events(two_turns(clips, 0.2), language="en"))
    assert "kitchen. My brother" in text
