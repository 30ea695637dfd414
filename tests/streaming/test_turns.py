"""The end of a turn, with real weights and the shipped head."""

from dataclasses import replace

import numpy as np
import pytest
from spoken import (
    RATE,
    assert_contract,
    committed,
    hesitating,
    only,
    side_by_side,
    silence,
    spoken_digits,
    trimmed,
    without_pauses,
    word_errors,
    words,
)

from ced import Segment, SettingsError, TurnEnd
from ced.decoding.heads import LastWord, with_answer_prior
from ced.decoding.records import AudioContext, CommittedPiece
from ced.evaluation.text import characters
from ced.events import event_from_dict
from ced.settings import StreamSettings
from ced.streaming.steps import Chunk
from ced.streaming.writer import EventWriter


class Always:
    def __init__(self, ending):
        self.ending = lambda features: ending


def heard(model, samples, **settings):
    events = list(model.events(samples, language="en", **settings))
    assert_contract(events, len(samples) / RATE)
    return events


@pytest.fixture
def judging(tiny, monkeypatch):
    return lambda ending: monkeypatch.setattr(
        tiny, "recogniser", replace(tiny.recogniser, turn_policy=Always(ending))
    )


def test_a_hesitation_holds_the_turn_and_a_true_end_does_not_wait(tiny, clips):
    audio = hesitating(clips, 0.9)
    plain = heard(tiny, audio)
    assert len(only(Segment, plain)) == 3 and not only(TurnEnd, plain)
    events = heard(tiny, audio, turns=True)
    turns = only(TurnEnd, events)
    assert len(turns) == 2 and " ".join(turn.text for turn in turns) == committed(events)
    for turn, name, segment in zip(turns, ("kitchen", "weather"), only(Segment, plain)[1:], strict=True):
        assert word_errors(clips[name].text, turn.text) <= 1 and turn.text.endswith(".")
        assert turn.probability > 0.5 and turn.audio_time < segment.audio_time
        assert events[events.index(turn) - 1].end == turn.end
        assert event_from_dict(turn.to_dict()) == turn


@pytest.mark.parametrize(("ending", "longest_ms", "wait"), [(0, 1500, 1.5), (0, 400, 0.4), (1, 1500, 0.25)])
def test_the_longest_wait_ends_any_turn(tiny, clips, judging, ending, longest_ms, wait):
    judging(ending)
    speech = trimmed(clips["weather"].samples)
    [turn] = only(TurnEnd, heard(tiny, np.append(speech, silence(3)), turns=True, turn_wait_ms=longest_ms))
    assert turn.audio_time - len(speech) / RATE == pytest.approx(wait, abs=0.13)
    assert turn.probability == ending


@pytest.mark.parametrize(("threshold", "wait"), [(0.6, 0.25), (0.75, 1.0)])
def test_the_threshold_sets_how_long_a_doubtful_turn_waits(tiny, clips, judging, threshold, wait):
    judging(0.6)
    speech = trimmed(clips["weather"].samples)
    [turn] = only(TurnEnd, heard(tiny, np.append(speech, silence(2)), turns=True, turn_threshold=threshold))
    assert turn.audio_time - len(speech) / RATE == pytest.approx(wait, abs=0.13)


def test_the_longest_wait_also_ends_a_turn_under_a_sound_that_passes_for_a_voice():
    writer, settings = EventWriter(), StreamSettings.resolve(turns=True, turn_wait_ms=1000)

    def turns_at(seconds, *pieces, partial=""):
        chunk = Chunk(0, 0, None, 0, 0, AudioContext.whole(round(50 * seconds)), seconds)
        events = writer.commit(chunk, list(pieces), "en", bool(partial)) + writer.partial(chunk, partial)
        return writer.end_turn(chunk, events, settings)

    assert not turns_at(1, CommittedPiece(" Yes", [0], 13, 24, 0.9))
    assert not turns_at(1.8) and not turns_at(2.2, partial=" and")
    assert turns_at(2.6) == [TurnEnd("Yes", 0.5, 0.0, 2.6)]
    assert not turns_at(3, CommittedPiece(".", [0], 25, 25, None))


def test_a_turn_has_the_words_from_before_turns_were_switched_on(tiny, clips):
    audio, stream = np.append(clips["train"].samples, silence(2.5)), tiny.stream(language="en")
    before = stream.feed(audio[: 2 * RATE])
    events = before + stream.configure(turns=True) + stream.feed(audio[2 * RATE :])
    assert committed(before) and [turn.text for turn in only(TurnEnd, events)] == [committed(events)]


def test_a_number_read_in_groups_is_one_turn(tiny, clips, judging):
    judging(1)
    digits = clips["digits"].samples
    gap = 2 * RATE + int(np.abs(digits[2 * RATE : 3 * RATE]).reshape(-1, 400).max(1).argmin()) * 400
    groups = [without_pauses(digits[:gap]), silence(0.9), without_pauses(digits[gap:]), silence(2)]
    [turn] = only(TurnEnd, heard(tiny, np.concatenate(groups), turns=True))
    assert characters(words(turn.text)) == "471935"


@pytest.mark.parametrize(
    ("text", "words_before", "voiced_frames", "ending", "ends"),
    [
        ("yes", 0, 20, 0.05, True),
        ("seven", 0, 20, 0.3, True),
        ("25", 0, 40, 0.3, True),
        ("margaret", 0, 20, 0.5, False),
        ("talked", 1, 40, 0.5, False),
        ("no", 1, 40, 0.3, False),
        ("no", 0, 200, 0.3, False),  # the first word after a recovery
    ],
)
def test_yes_no_or_a_number_alone_is_an_answer_and_a_sentences_opening_is_not(
    text, words_before, voiced_frames, ending, ends
):
    word = LastWord(None, 1, range(10), 0.9, words_before, text)
    assert (with_answer_prior(ending, word, AudioContext.whole(voiced_frames)) >= 0.8) == ends


def test_a_lone_digit_ends_its_turn_soon_and_another_doubtful_word_waits(tiny, clips, judging):
    judging(0.4)
    for speech, wait in ((spoken_digits(clips)[1], 0.35), (trimmed(clips["word"].samples), 2)):
        audio = np.concatenate([silence(0.5), speech, silence(3)])
        [turn] = only(TurnEnd, heard(tiny, audio, turns=True))
        assert turn.audio_time - 0.5 - len(speech) / RATE == pytest.approx(wait, abs=0.13)


def test_judging_a_pause_changes_no_word(tiny, clips, judging):
    judging(0)
    audio = hesitating(clips, 0.9)
    judged = heard(tiny, audio, turns=True, turn_wait_ms=1500)
    assert [event for event in judged if not isinstance(event, TurnEnd)] == heard(
        tiny, audio, endpoint_ms=1500
    )


def test_a_flush_and_the_end_finish_a_turn_and_silence_is_none(tiny, clips):
    stream, speech = tiny.stream(language="en", turns=True), trimmed(clips["train"].samples)
    assert not only(TurnEnd, stream.feed(silence(3)) + stream.flush())
    for close in (stream.flush, stream.finish):
        stream.feed(speech)
        *_, turn, _ = close()
        assert (type(turn), turn.probability) == (TurnEnd, 1)
        assert word_errors(clips["train"].text, turn.text) <= 1


def test_a_long_turn_has_the_text_of_all_its_segments(tiny, sample, judging):
    judging(0)
    events = heard(tiny, np.tile(sample.samples, 3), turns=True, turn_wait_ms=5000)
    assert [turn.text for turn in only(TurnEnd, events)] == [committed(events)]
    assert len(only(Segment, events)) > 1


def test_turns_do_not_depend_on_how_the_audio_is_cut(tiny, clips):
    audio, stream = hesitating(clips, 0.5), tiny.stream(language="en", turns=True)
    fed = [event for start in range(0, len(audio), 333) for event in stream.feed(audio[start : start + 333])]
    assert fed + stream.finish() == heard(tiny, audio, turns=True)


def test_each_channel_has_its_own_turns(tiny, clips):
    audio = side_by_side(clips["train"].samples, np.append(clips["weather"].samples, silence(2)))
    turns = only(TurnEnd, tiny.events(audio, language="en", turns=True, multichannel=True))
    assert sorted((turn.channel, turn.text.split()[-1]) for turn in turns) == [(0, "city."), (1, "morning.")]


def test_turns_need_the_voice_detector_and_a_live_stream(tiny):
    with pytest.raises(SettingsError, match="need vad"):
        tiny.stream(turns=True, vad=False)
    with pytest.raises(SettingsError, match="need vad"):
        tiny.stream(vad=False).configure(turns=True)
    with pytest.raises(SettingsError, match="live streams only"):
        tiny.transcribe(silence(1), turns=True, offline=True)
