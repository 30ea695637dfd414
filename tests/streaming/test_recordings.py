"""A finished recording, heard in whole windows."""

import tracemalloc
from itertools import cycle, groupby, islice

import numpy as np
import pytest
from spoken import (
    RATE,
    assert_contract,
    committed,
    noise,
    only,
    side_by_side,
    silence,
    timed_words,
    without_pauses,
    word_errors,
    words,
)

import ced
from ced import Commit, Done, Segment, Translation
from ced.audio.files import read_audio
from ced.audio.windows import LONGEST_FRAMES, Speech, WindowPacker
from ced.data.corpora import load_corpus
from ced.decoding.passages import PassageReader
from ced.decoding.records import CommittedPiece
from ced.model import Model
from ced.streaming.recording import _sentences

NAMES = ("kitchen", "train", "weather")


@pytest.fixture
def encoded(monkeypatch):
    """The frames of each passage that is encoded."""
    encode, frames = PassageReader.encode, []
    monkeypatch.setattr(
        PassageReader, "encode", lambda *given: frames.append(given[1].frames) or encode(*given)
    )
    return frames


def windows_of(audio, size):
    packer = WindowPacker(0.5)
    return [
        each for at in range(0, len(audio), size) for each in packer.take(audio[at : at + size])
    ] + packer.finish()


def test_windows_hold_all_the_voice_and_do_not_depend_on_the_blocks(clips):
    audio = np.concatenate([part for name in NAMES * 3 for part in (clips[name].samples, silence(2))])
    windows = windows_of(audio, len(audio))
    assert len(windows) == 2 and max(map(len, windows)) <= LONGEST_FRAMES
    assert not windows[0].voiced[-10:].any() and not windows[1].voiced[:10].any()
    origins = np.concatenate([window.origins for window in windows])
    loud = np.flatnonzero(np.abs(audio) > 0.05) // 320
    assert np.isin(loud, origins).all() and (np.diff(origins) > 0).all()
    assert len(origins) < 0.7 * len(audio) / 320
    assert [list(each.origins) for each in windows_of(audio, 4097)] == [
        list(each.origins) for each in windows
    ]


def test_silence_costs_nothing_and_keeps_its_time(tiny, clips, encoded):
    first, second = clips["kitchen"], clips["train"]
    audio = np.concatenate([silence(40), first.samples, silence(20), second.samples, silence(5)])
    events = list(tiny.recording_events(audio))
    assert_contract(events, len(audio) / RATE)
    assert word_errors(f"{first.text} {second.text}", committed(events)) <= 1
    assert sum(encoded) < 8 * 50
    one, two = only(Segment, events)
    assert (one.reason, two.reason, one.language) == ("pause", "end", "en")
    assert 40 < one.start < 40.5 and 60 < two.start - len(first.samples) / RATE < 60.5
    assert max(word.end - word.start for word in timed_words(events)) < 1


def test_speech_with_no_pause_loses_and_doubles_nothing_at_a_seam(tiny, clips):
    names = [*NAMES, "demo", "kitchen", "weather"]
    audio = np.concatenate([without_pauses(clips[name].samples) for name in names])
    assert len(audio) > LONGEST_FRAMES * 320
    text = tiny.transcribe(audio, language="en").text
    assert word_errors(" ".join(clips[name].text for name in names), text) <= 3


@pytest.mark.parametrize("kept", [slice(9, None), slice(9), slice(0)], ids=["skip", "early stop", "nothing"])
def test_speech_that_a_reading_passes_over_is_read_again(tiny, clips, monkeypatch, kept):
    read_once, readings = PassageReader._read_once, []

    def pass_over(*given):
        readings.append(pieces := read_once(*given)[0])
        return pieces[kept] if len(readings) == 1 else pieces, False

    monkeypatch.setattr(PassageReader, "_read_once", pass_over)
    audio = np.concatenate([clips[name].samples for name in NAMES])
    text = tiny.transcribe(audio, language="en").text
    assert len(readings) > 1 and word_errors(" ".join(clips[name].text for name in NAMES), text) <= 1


def test_a_reading_that_runs_out_of_room_goes_on_in_another(tiny, clips, monkeypatch):
    """As in Georgian: few words fit, and each has so many tokens that it could take seconds of voice."""
    monkeypatch.setattr("ced.decoding.passages.most_tokens", lambda frames: 14)
    monkeypatch.setattr("ced.decoding.passages._TOKEN_FRAMES", 300)
    audio = np.concatenate([clips[name].samples for name in NAMES])
    text = tiny.transcribe(audio, language="en").text
    assert word_errors(" ".join(clips[name].text for name in NAMES), text) <= 1


@pytest.mark.parametrize("frames", [(45, 52), (51, 51)])
def test_a_word_is_not_stretched_over_a_pause_that_was_cut_out(frames):
    voiced = np.arange(52) < 34
    speech = Speech(np.zeros((52, 320)), voiced * 1.0, voiced, np.r_[:50, 1000:1002])
    [(_, [word])] = _sentences([CommittedPiece(" cat", [0], *frames, 1.0)], speech, 0.0, 30.0)
    assert 0.8 < word.start <= word.end <= 1


@pytest.mark.parametrize(("name", "count", "pause"), [("word", 6, 3), ("train", 4, 0.5)])
def test_what_is_said_again_is_written_again(tiny, clips, name, count, pause):
    audio = np.concatenate([clips[name].samples, silence(pause)] * count)
    assert words(tiny.transcribe(audio, language="en").text) == words(clips[name].text) * count


@pytest.mark.parametrize("audio", [silence(0), silence(0.01), silence(8), noise(8, 0.05)], ids=len)
def test_no_speech_gives_no_text(tiny, audio):
    assert list(tiny.recording_events(audio)) == [Done("", len(audio) / RATE)]


def test_a_wordless_opening_gives_neither_words_nor_the_language(tiny, speech_dir):
    music = max(speech_dir.glob("train-noise/*"), key=lambda path: path.stat().st_size)
    clips = load_corpus(str(speech_dir / "train-varied.jsonl")).clips
    german = next(clip for clip in clips if clip.language == "de").read(RATE)[0]
    found = tiny.transcribe(np.concatenate([read_audio(music)[: 35 * RATE], german]))
    assert found.language == "de" and found.words[0].start >= 35


def test_the_language_changes_within_a_window(tiny, clips, speech_dir):
    corpus = load_corpus(str(speech_dir / "train-varied.jsonl")).clips
    german = next(clip for clip in corpus if clip.language == "de").read(RATE)[0]
    found = tiny.transcribe(np.concatenate([clips["demo"].samples, german, clips["train"].samples]))
    languages = [language for language, _ in groupby(each.language for each in found.segments)]
    assert languages == ["en", "de", "en"]


def test_text_comes_as_it_goes_and_memory_is_flat(tiny, clips):
    taken, sizes = [], []

    def blocks():
        for block in islice(cycle([clips["kitchen"].samples, silence(32)]), 10):
            taken.append(block)
            yield block

    tracemalloc.start()
    try:
        for event in tiny.recording_events(blocks(), language="en"):
            if isinstance(event, Commit):
                sizes.append(tracemalloc.get_traced_memory()[0])
                assert len(taken) == 2 * len(sizes)
    finally:
        tracemalloc.stop()
    assert len(sizes) == 5 and sizes[-1] - sizes[1] < 200_000


def test_channels_are_told_in_the_order_of_the_recording(tiny, clips):
    kitchen, train, weather = (clips[name].samples for name in NAMES)
    left, right = np.concatenate([kitchen, silence(5), weather]), np.concatenate([silence(3.5), train])
    events = list(tiny.recording_events(side_by_side(left, right), multichannel=True, speakers=True))
    assert [event.audio_time for event in events] == sorted(event.audio_time for event in events)
    speakers = [(each.channel, each.words[0].speaker) for each in only(Commit, events)]
    assert speakers == [(0, 0), (1, 1), (0, 0)]
    assert [done.channel for done in only(Done, events[-2:])] == [1, 0]
    assert word_errors(clips["train"].text, only(Done, events)[0].text) <= 1


def test_a_source_that_breaks_off_gives_its_words_first(tiny, clips):
    def blocks():
        yield clips["train"].samples
        raise ced.AudioError("cut")

    events = []
    with pytest.raises(ced.AudioError, match="cut"):
        events.extend(tiny.recording_events(blocks()))
    assert word_errors(clips["train"].text, committed(events)) <= 1
    assert words(committed(events))[-1] == "city" and not only(Done, events)


def test_numerals_and_replacements_apply(tiny, clips):
    audio = np.concatenate([clips["digits"].samples, silence(1), clips["train"].samples])
    text = tiny.transcribe(audio, language="en", numerals=True, replace={"brother": "sibling"}).text
    assert words(clips["digits"].text)[-1] in text and "sibling" in text


def test_a_rewritten_translation_keeps_its_marks_in_their_sentences(tiny, clips):
    audio = np.concatenate([clips["train"].samples, silence(1), clips["kitchen"].samples])
    events = list(tiny.recording_events(audio, language="en", translate=True, replace={"brother": "sibling"}))
    first = only(Segment, events)[0]
    before = only(Translation, events[: events.index(first)])
    assert "".join(each.text for each in before) == first.text and first.text.endswith(".")


@pytest.mark.parametrize(
    ("given", "is_live"),
    [({}, False), ({"latency": None, "revise": False, "numerals": True}, False)]
    + [({name: True}, True) for name in ("live", "turns", "revise")]
    + [({"latency": "balanced"}, True), ({"look_ahead_ms": 0}, True), ({"vad": False}, True)],
    ids=str,
)
def test_a_setting_of_streams_gives_the_streaming_text(tiny, monkeypatch, given, is_live):
    start, streams = Model.stream_state, []
    monkeypatch.setattr(Model, "stream_state", lambda *a, **named: streams.append(1) or start(*a, **named))
    tiny.transcribe(silence(0.1), **given)
    assert bool(streams) == is_live


def test_all_cores_give_the_text_of_one(tiny, sample):
    assert ced.load("tiny", device="cpu").transcribe(sample.samples) == tiny.transcribe(sample.samples)
