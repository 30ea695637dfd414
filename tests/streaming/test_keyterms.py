"""Key terms, numerals and `configure`, with real weights."""

import re

import numpy as np
import pytest
from spoken import (
    RATE,
    assert_contract,
    committed,
    noise,
    only,
    silence,
    spoken_digits,
    timed_words,
    trimmed,
    word_errors,
    words,
)

from ced import Commit, Configured, Segment, SettingsError, TurnEnd
from ced.data.corpora import load_corpus


def heard(model, samples, **settings):
    events = list(model.events(samples, language="en", **settings))
    assert_contract(events, len(samples) / RATE)
    return events


@pytest.mark.parametrize("mode", [{}, {"live": True}, {"offline": True}, {"revise": True}])
def test_terms_are_written_as_they_were_given(tiny, clips, mode):
    weather = clips["weather"]
    found = tiny.transcribe(weather.samples, language="en", keyterms=["toMorrow", "Cold And"], **mode)
    assert " toMorrow " in found.text and " Cold And " in found.text
    assert word_errors(weather.text, found.text) <= 1
    assert [word.text for word in found.words] == found.text.split()


def test_a_term_that_only_begins_alike_leaves_no_trace(tiny, clips):
    terms = ["Windermere", "Kitchener Road", "Earl Grey", "trainspotting", "Wetherspoon", "lightsaber"]
    for name in ("weather", "kitchen", "train"):
        samples = clips[name].samples
        assert committed(heard(tiny, samples, keyterms=terms)) == committed(heard(tiny, samples))


def test_a_term_of_several_words_is_committed_whole(tiny, clips):
    events = heard(tiny, clips["train"].samples, keyterms=["The Early Train To The City"], latency="low")
    assert any("The Early Train To The City" in commit.text for commit in only(Commit, events))
    assert len(timed_words(events)) == len(clips["train"].text.split())


def test_no_term_comes_of_noise(tiny):
    assert not committed(heard(tiny, noise(4, 0.1), keyterms=["Alexa", "stop", "shush"], vad=False))


@pytest.mark.parametrize("mode", [{}, {"live": True}, {"offline": True}, {"revise": True}])
def test_long_words_of_real_speech_are_missed_less_often(tiny, speech_dir, mode):
    def missed(**settings):
        texts = [tiny.transcribe(clip.audio, language="en", **mode, **settings).text for clip in clips]
        return sum(term not in " ".join(texts).lower() for term in terms)

    clips = [clip for clip in load_corpus(str(speech_dir / "dev.jsonl")).clips if clip.duration < 6][::4]
    terms = sorted({word for clip in clips for word in re.findall(r"[a-z]{6,}", clip.text.lower())})
    assert missed(keyterms=terms) < missed()


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("Ada", "a list"),
        ([3], "a list"),
        (["x" * 101], "limit is 100$"),
        ([*map(str, range(1001))], "limit is 1000"),
    ],
)
def test_bad_terms_are_refused(tiny, terms, cause):
    with pytest.raises(SettingsError, match=cause):
        tiny.stream(keyterms=terms)


def test_terms_are_tidied_and_odd_ones_do_no_harm(tiny, clips):
    terms = [" a\tb ", "", "a b", "e\u0301", "\ud800", "-", "ß", "<|endoftext|>", "🙂"]
    assert tiny.stream(keyterms=terms).settings.keyterms == ("a b", "é", *terms[-4:])
    samples = clips["kitchen"].samples
    assert committed(heard(tiny, samples, keyterms=terms)) == committed(heard(tiny, samples))


def test_a_number_read_in_groups_is_one_word(tiny, clips):
    digits = clips["digits"].samples
    gap = 2 * RATE + int(np.abs(digits[2 * RATE : 3 * RATE]).reshape(-1, 400).max(1).argmin()) * 400
    audio = np.concatenate([trimmed(digits[:gap]), silence(0.9), trimmed(digits[gap:]), silence(2)])
    assert len(only(Segment, heard(tiny, audio))) > 1
    events = heard(tiny, audio, numerals=True)
    assert committed(events).strip(".") == "471935"
    assert [segment.reason for segment in only(Segment, events)] == ["pause"]


def dictated(clips, places, gap):
    digits = spoken_digits(clips)
    return np.concatenate([silence(0.5), *(np.append(digits[at], silence(gap)) for at in places), silence(2)])


def test_a_number_stays_one_word_through_a_long_run_of_one_digit(tiny, clips):
    events = heard(tiny, dictated(clips, [0, 1, 3, 3, 3, 3, 4, 5], 0.15), numerals=True)
    assert len(timed_words(events)) > 1  # the run forced a commit
    assert re.fullmatch(r"479{4,5}35[.,]?", committed(events))  # the decoder may miscount exact copies


def test_a_finished_recording_has_the_same_spelling(tiny, clips):
    assert tiny.transcribe(clips["digits"].samples, language="en", numerals=True).text.strip(".") == "471935"


def test_a_number_is_read_without_the_turns_before_it(tiny, clips):
    number, question = dictated(clips, range(6), 0.1), trimmed(clips["train"].samples)
    stream = tiny.stream(language="en", numerals=True)
    stream.feed(np.append(question, silence(1)))
    window = stream._state._channels[0].transcriber._window
    assert window.pieces
    events = stream.feed(number[: -2 * RATE + 8000])
    assert not window.pieces and not window.memory.pieces
    assert committed(events + stream.finish()).strip(" .,") == "471935"


def test_each_answer_of_a_call_is_one_word(tiny, clips):
    places, terms = [0, 0, 1, 1, 5, 4, 4, 3], ["yes", "no", *"0123456789"]
    events = heard(tiny, dictated(clips, places, 1.5), keyterms=terms, turns=True)
    assert [turn.text.strip(".,") for turn in only(TurnEnd, events)] == ["471935"[at] for at in places]


def test_configure_in_mid_sentence_loses_no_word(tiny, sample):
    stream = tiny.stream(language="en")
    events = stream.feed(sample.samples[:30_000])
    events += stream.configure(
        keyterms=["SOUND"], prompt="A long talk. " * 70, endpoint_ms=5000, language="auto"
    )
    events += stream.feed(sample.samples[30_000:]) + stream.finish()
    assert_contract(events, len(sample.samples) / RATE)
    assert len(words(committed(events))) == len(words(sample.text))
    assert word_errors(sample.text, committed(events)) <= 1 and "SOUND" in committed(events)
    assert [segment.reason for segment in only(Segment, events)] in (["end"], ["length", "end"])
    assert len(only(Configured, events)) == 1
    assert (stream.settings.language, stream.settings.endpoint_ms) == (None, 5000)


def test_configure_changes_the_language_and_a_bad_one_changes_nothing(tiny, clips):
    stream, audio = tiny.stream(language="de"), np.concatenate([clips["kitchen"].samples, silence(1)])
    events = stream.feed(audio)
    for changes in ({"language": "klingon"}, {"vad": False}, {"prompt": 3}):
        with pytest.raises(SettingsError):
            stream.configure(endpoint_ms=100, **changes)
    assert stream.settings.endpoint_ms == 600
    events += stream.configure(language="English") + stream.feed(audio) + stream.finish()
    first, *_, last = only(Segment, events)
    assert (first.language, last.language) == ("de", "en")
    assert word_errors(clips["kitchen"].text, last.text) <= 1


@pytest.mark.parametrize("seconds", [2.4, 2.8])
def test_a_segment_with_commits_ends_in_its_own_language(tiny, clips, seconds):
    audio, at = np.concatenate([clips["kitchen"].samples, silence(1.5)]), round(seconds * RATE)
    stream = tiny.stream(language="en")
    events = (
        stream.feed(audio[:at]) + stream.configure(language="de") + stream.feed(audio[at:]) + stream.finish()
    )
    assert committed(events) == tiny.transcribe(audio, language="en", live=True).text
