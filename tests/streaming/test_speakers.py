"""Who spoke, with the real speaker model."""

import json
from dataclasses import replace
from itertools import groupby

import huggingface_hub.constants
import numpy as np
import pytest
from spoken import RATE, assert_contract, dialogue, only, side_by_side, timed_words

import ced
from ced.audio.files import read_audio
from ced.engine import speaker_model

SETTINGS = {"language": "en", "speakers": True}


def order(words):
    return [speaker for speaker, _ in groupby(word.speaker for word in words)]


def unlabelled(event):
    words = tuple(replace(word, speaker=None) for word in getattr(event, "words", ()))
    return replace(event, words=words) if words else event


def test_words_get_speakers_and_nothing_else_changes(tiny_with_speakers, clips):
    audio = dialogue(clips)
    events = list(tiny_with_speakers.events(audio, **SETTINGS))
    assert_contract(events, len(audio) / RATE)
    assert order(timed_words(events)) == [0, 1, 0]
    assert list(map(unlabelled, events)) == list(tiny_with_speakers.events(audio, language="en"))
    assert list(tiny_with_speakers.events(np.array_split(audio, 211), **SETTINGS)) == events


@pytest.mark.parametrize("mode", ["revise", "offline", "translate"])
def test_other_readings_have_speakers_too(tiny_with_speakers, clips, mode):
    events = list(tiny_with_speakers.events(dialogue(clips), **SETTINGS, **{mode: True}))
    kind = {"revise": ced.Revision, "offline": ced.Commit, "translate": ced.Translation}[mode]
    assert order(word for event in only(kind, events) for word in event.words) == [0, 1, 0]


def test_a_cap_turns_speakers_on_and_holds(tiny_with_speakers, clips):
    assert order(tiny_with_speakers.transcribe(dialogue(clips), language="en", max_speakers=1).words) == [0]


def test_voices_carry_from_one_stream_to_the_next(tiny_with_speakers, clips):
    audio, first = dialogue(clips), tiny_with_speakers.stream(**SETTINGS)
    events = first.feed(audio) + first.finish()
    deep_start = next(word.start for word in timed_words(events) if word.speaker)
    rest = audio[round((deep_start - 0.2) * RATE) :]
    for live in (False, True):
        later = tiny_with_speakers.transcribe(rest, language="en", voices=first.voices, live=live)
        assert order(later.words) == [1, 0]
    with pytest.raises(ced.SettingsError, match="voices need speakers"):
        tiny_with_speakers.stream(speakers=False, voices=first.voices)


def test_channels_are_speakers_with_no_model(tiny, clips):
    audio = side_by_side(clips["kitchen"].samples, clips["train"].samples)
    transcript = tiny.transcribe(audio, multichannel=True, **SETTINGS)
    assert [order(channel.words) for channel in transcript.channels] == [[0], [1]]


def test_a_model_that_cannot_be_had_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ced.ModelError, match=f"get {speaker_model.FILE} .* --speaker-model"):
        speaker_model.SpeakerModel().open()
    with pytest.raises(ced.ModelError, match="absent.onnx: no such file"):
        ced.load("tiny", speaker_model=tmp_path / "absent.onnx")
    (page := tmp_path / "page.onnx").write_text("<html>")
    with pytest.raises(ced.ModelError, match="not an ONNX model"):
        ced.load("tiny", speaker_model=page)


@pytest.mark.parametrize("live", [False, True])
def test_people_are_told_apart_and_known_again(tiny_with_speakers, speech_dir, live):
    rows = map(json.loads, (speech_dir / "dev.jsonl").read_text().splitlines())
    groups = groupby((row for row in rows if 4 < row["duration"] < 9), lambda row: row["speaker"])
    people = [list(own) for _, own in groups][:3]
    parts = [read_audio(speech_dir / own[turn]["audio_filepath"]) for turn in (0, 1) for own in people]
    ends = np.cumsum([len(part) / RATE for part in parts])
    words = tiny_with_speakers.transcribe(np.concatenate(parts), **SETTINGS, live=live).words
    assert np.mean([word.speaker == ends.searchsorted(word.end - 0.1) % 3 for word in words]) > 0.85


@pytest.mark.parametrize("live", [False, True])
def test_two_men_are_told_apart_on_a_telephone_line(tiny_with_speakers, speech_dir, live):
    rows = [json.loads(line) for line in (speech_dir / "dev.jsonl").read_text().splitlines()]
    men = [
        [row for row in rows if row["speaker"] == name and row["duration"] < 8] for name in ("652", "2902")
    ]
    parts = [read_audio(speech_dir / own[turn]["audio_filepath"]) for turn in range(3) for own in men]
    ends, audio = np.cumsum([len(part) / RATE for part in parts]), np.concatenate(parts)
    hertz = np.fft.rfftfreq(len(audio), 1 / RATE)
    narrow = np.fft.irfft(np.fft.rfft(audio) * ((hertz > 300) & (hertz < 3400)))[::2]
    codes = np.round(127 * np.log1p(255 * np.abs(narrow)) / np.log(256))  # mu-law
    line = (np.sign(narrow) * (256 ** (codes / 127) - 1) / 255).astype(np.float32)
    words = tiny_with_speakers.transcribe(line, sample_rate=8000, live=live, **SETTINGS).words
    assert {word.speaker for word in words} == {0, 1}
    judged = [word for word in words if not live or word.start > ends[3]]  # live, alike voices take a while
    assert np.mean([word.speaker == ends.searchsorted(word.end - 0.1) % 2 for word in judged]) > 0.9
