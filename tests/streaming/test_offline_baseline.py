"""The offline baseline from blocks of audio to events."""

from itertools import repeat

import numpy as np
import pytest
import soxr
from random_checkpoint import write_checkpoint
from spoken import (
    RATE,
    assert_contract,
    committed,
    noise,
    only,
    silence,
    timed_words,
    trimmed,
    word_errors,
)
from stock import load_stock, stock_tiny

from ced import AudioError, Commit, Done, Segment, SettingsError
from ced.decoding import offline
from ced.decoding.offline import Attempt
from ced.settings import StreamSettings
from ced.streaming.baseline import baseline_events


def events_of(blocks, stock=None, *, language="en", beam_size=1, **given):
    settings = StreamSettings.resolve(language=language, **given)
    return baseline_events(*(stock or stock_tiny()), blocks, settings, beam_size)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return load_stock(write_checkpoint(tmp_path_factory.mktemp("small")))


@pytest.fixture
def script(small, monkeypatch):
    """Makes windows read as `(text, temperature, language, its probability)`, and records their context."""

    def play(*lines, prompt=""):
        waiting, contexts, tokenizer = list(lines), [], small.tokenizer

        def read(_, language, previous, beam_size, terms, translate):
            context = tokenizer.decode(previous)
            text, temperature, *_ = waiting[0]
            if context.startswith(prompt):  # a window's last reading
                contexts.append(context)
                waiting.pop(0)
            if text is None:
                return None
            zero = tokenizer.first_timestamp
            tokens = (zero, *tokenizer.encode(text), zero + 1400, tokenizer.end_of_text)
            attention = (np.ones(1500, np.float32),) * len(tokens)
            return offline.Reading(Attempt(tokens, (-0.1,) * len(tokens), attention), temperature)

        monkeypatch.setattr(offline.Window, "read", read)
        monkeypatch.setattr(offline.Window, "detect_language", lambda *_: waiting[0][2:])
        return repeat(noise(30, 0.1), len(lines)), contexts

    return play


def test_long_audio_is_read_as_a_stream_with_one_encoder_pass_a_window(clips, monkeypatch):
    names = ["weather", "demo", "train", "kitchen"]
    parts = [part for name in names * 2 for part in (trimmed(clips[name].samples), silence(1.5))]
    audio, starts = np.concatenate(parts), np.cumsum([0, *map(len, parts)]) / RATE
    assert 35 < len(audio) / RATE < 55
    passes, encode = [], stock_tiny().engine.encode
    monkeypatch.setattr(
        stock_tiny().engine, "encode", lambda requests: passes.extend(requests) or encode(requests)
    )
    blocks = iter(np.array_split(audio, 100))
    lazy = events_of(blocks, language=None)
    events = [next(lazy)]
    assert blocks.__length_hint__() > 10
    events += lazy

    assert_contract(events, len(audio) / RATE)
    assert len(passes) == 2
    assert events[0].audio_time == 30
    assert word_errors(" ".join(clips[name].text for name in names * 2), committed(events)) <= 2
    assert {segment.language for segment in only(Segment, events)} == {"en"}
    assert {"pause", "end"} <= {segment.reason for segment in only(Segment, events)}
    firsts = [word.start for word in timed_words(events) if word.text.lower() == "please"]
    lasts = [word.end for word in timed_words(events) if word.text == "kitchen."]
    assert firsts == pytest.approx(starts[6::8], abs=0.4)
    assert lasts == pytest.approx(starts[7::8], abs=0.5)


def test_first_word_is_timed_where_it_is_spoken_and_other_rates_work(clips):
    audio = soxr.resample(np.concatenate([silence(4), clips["train"].samples]), RATE, 44_100)
    events = list(events_of([audio], sample_rate=44_100))
    assert_contract(events, len(audio) / 44_100)
    assert word_errors(clips["train"].text, committed(events)) <= 1
    assert timed_words(events)[0].start == pytest.approx(4, abs=0.4)
    assert np.median([word.confidence for word in timed_words(events)]) > 0.8


def test_beam_search_keeps_its_style_after_an_unfinished_prompt(clips):
    prompt = "he said it is late and we went home then we had some tea and went to bed"
    text = committed(events_of([clips["kitchen"].samples], prompt=prompt, beam_size=3))
    assert text.startswith("Please ") and text.endswith(" kitchen.")


def test_an_error_in_the_source_keeps_the_text_so_far(clips):
    def blocks():
        yield clips["weather"].samples
        raise AudioError("cut short")

    events = []
    with pytest.raises(AudioError, match="cut short"):
        events.extend(events_of(blocks()))
    assert [type(event) for event in events] == [Commit, Segment]
    assert word_errors(clips["weather"].text, committed(events)) <= 1 and "morning" in committed(events)


def test_nan_is_refused(tiny):
    with pytest.raises(AudioError, match="NaN"):
        list(tiny.events([np.full(100, np.nan, np.float32)], offline=True))


@pytest.mark.parametrize(
    ("blocks", "seconds"), [([], 0), ([silence(0)], 0), ([noise(0.005, 0.1)], 0.005), ([silence(70)], 70)]
)
def test_nothing_to_hear_gives_only_done(blocks, seconds):
    assert list(events_of(blocks)) == [Done("", seconds)]


@pytest.mark.parametrize("beam_size", [0, 17, 1.5, True])
def test_bad_beam_size_is_refused_at_the_call(beam_size):
    with pytest.raises(SettingsError, match="beam_size"):
        events_of([], beam_size=beam_size)


def test_earlier_text_follows_the_prompt_until_a_hot_attempt(small, script):
    blocks, contexts = script(
        (" One.", 0), (None, 0), ("Two.", 0.4), (" Three.", 0.8), (" Four.", 0), prompt=" Names."
    )
    events = list(events_of(blocks, small, prompt="Names."))
    assert contexts == [" Names.", " Names. One.", " Names. One.", " Names. One.Two.", " Names."]
    assert committed(events) == "One. Two. Three. Four."
    assert_contract(events, 150)


def test_context_is_bounded_and_keeps_the_prompt(small, script):
    blocks, contexts = script(*[(" word" * 30, 0)] * 4, prompt=" Names.")
    list(events_of(blocks, small, prompt="Names."))
    assert contexts[-1].startswith(" Names.")
    assert 200 < len(contexts[-1]) < 224


def test_language_is_settled_by_the_first_sure_window_with_text(small, script):
    lines = [(None, 0, "en", 0.9), (" Hm.", 0, "de", 0.3), ("はい。", 0, "ja", 0.9), ("そう", 0, "en", 0.9)]
    blocks, contexts = script(*lines)
    events = list(events_of(blocks, small, language=None))
    assert [segment.language for segment in only(Segment, events)] == ["de", "ja", "ja"]
    assert contexts == ["", "", "", "はい。"]
    assert [word.text for word in timed_words(events)] == ["Hm.", "は", "い。", "そ", "う"]
    assert committed(events) == "Hm.はい。そう"


def test_a_sliver_after_the_last_window_is_not_read(small, script):
    blocks, contexts = script((" One.", 0))
    assert_contract(list(events_of([*blocks, noise(0.1, 0.1)], small)), 30.1)
    assert len(contexts) == 1


def test_english_only_checkpoint_needs_no_language(tmp_path, monkeypatch):
    monkeypatch.setattr(offline, "_FALLBACK_TEMPERATURES", (0.2,))  # random text fails every attempt
    stock = load_stock(write_checkpoint(tmp_path, multilingual=False))
    events = list(events_of([noise(1, 0.1)], stock, language=None, prompt="é" * 1000))
    assert_contract(events, 1)
    assert {segment.language for segment in only(Segment, events)} == {"en"}
