"""Inputs that users of other live recognisers have reported as failing."""

import gc
import re
import sys
from dataclasses import replace
from itertools import accumulate, pairwise
from types import FunctionType, ModuleType, SimpleNamespace

import jiwer
import numpy as np
import pytest
import soxr
import torch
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
    without_pauses,
    word_errors,
    words,
)

import ced
from ced import Commit, Flushed, Segment, SpeechStart
from ced.audio.vad import VoiceDetector
from ced.text.formats import render


def hear(model, *parts, **settings):
    audio = np.concatenate(parts)
    events = list(model.events(audio, **{"language": "en"} | settings))
    assert_contract(events, len(audio) / settings.get("sample_rate", RATE))
    return events


def harmonics(hertz, weights):
    """`hertz` has the pitch of each sample."""
    phase = 2 * np.pi * np.cumsum(hertz) / RATE
    return sum(weight * np.sin(phase * order) for order, weight in enumerate(weights, 1)).astype(np.float32)


@pytest.mark.parametrize("sound", ["zeros", "faint noise", "mains hum"])
def test_a_minute_without_speech_gives_no_text(tiny, sound):
    hum = harmonics(np.full(60 * RATE, 50), [0.03, 0.01, 0.01])
    audio = {"zeros": silence(60), "faint noise": noise(60, 0.002), "mains hum": hum}[sound]
    assert not only(Commit, hear(tiny, audio, language=None))


def clicks():
    audio = silence(3)
    for start in range(2000, 46_000, 5300):
        audio[start : start + 160] = noise(0.01, 0.4, start) * np.geomspace(1, 0.01, 160)
    return audio


def barks():
    bark = harmonics(np.geomspace(520, 300, 2400), [0.2, 0.25, 0.15, 0.08]) + noise(0.15, 0.08)
    return np.tile(np.concatenate([bark * np.hanning(2400).astype(np.float32), silence(0.35)]), 6)


def rain():
    return noise(3, 0.03) + 0.3 * clicks()


@pytest.mark.parametrize("sound", [clicks, barks, rain])
def test_sounds_between_sentences_add_no_words(tiny, clips, sound):
    first, second = clips["kitchen"], clips["train"]
    text = committed(hear(tiny, first.samples, sound(), second.samples))
    said = f"{first.text} {second.text}"
    assert len(words(text)) == len(words(said)) and word_errors(said, text) <= 1


def test_speech_after_45_seconds_of_silence_is_as_accurate_as_alone(tiny, clips):
    first, second = clips["weather"], clips["train"]
    events = hear(tiny, first.samples, silence(45), second.samples)
    spoken = [segment for segment in only(Segment, events) if segment.text]
    assert [segment.start > 45 for segment in spoken] == [False, True]
    for clip, segment in zip((first, second), spoken, strict=True):
        alone = committed(hear(tiny, clip.samples))
        assert word_errors(clip.text, segment.text) <= word_errors(clip.text, alone) <= 1


@pytest.mark.parametrize("gap", [0.3, 1.0], ids=["in one segment", "in a segment each"])
def test_one_word_five_times_and_then_a_sentence(tiny, clips, gap):
    events = hear(tiny, *[trimmed(clips["word"].samples), silence(gap)] * 5, clips["kitchen"].samples)
    heard, sentence = words(committed(events)), words(clips["kitchen"].text)
    assert heard[:6] == ["hello"] * 5 + sentence[:1]
    assert len(heard) == 5 + len(sentence)
    assert word_errors(" ".join(sentence), " ".join(heard[5:])) <= 1  # tiny may hear "in" as "and"


# The detector places a segment's start, so with it the chunk's length moves the offset, and else a delay.
@pytest.mark.parametrize(
    ("delay_ms", "settings"),
    [(ms, {"vad": False, "chunk_ms": 320}) for ms in (0, 65, 130, 195, 260)]
    + [(0, {"chunk_ms": ms}) for ms in (300, 400, 500)],
)
def test_audio_that_ends_on_its_last_word_keeps_that_word(tiny, clips, delay_ms, settings):
    events = hear(tiny, silence(0.2 + delay_ms / 1000), trimmed(clips["kitchen"].samples), **settings)
    assert words(committed(events))[-2:] == ["the", "kitchen"]


@pytest.mark.parametrize("gap", [0.55, 0.62, 0.68, 0.75, 0.9])
def test_the_same_word_just_before_and_after_an_endpoint(tiny, clips, gap):
    word = trimmed(clips["word"].samples)
    events = hear(tiny, silence(0.3), word, silence(gap), word, silence(0.3), endpoint_ms=600)
    middle = 0.3 + len(word) / RATE + gap / 2
    assert [(heard.start + heard.end) / 2 > middle for heard in timed_words(events)] == [False, True]
    assert word_errors("hello hello", committed(events)) <= 1  # tiny may mishear it, but must not lose it


def test_unbroken_speech_loses_and_doubles_no_word_at_a_seam(tiny, clips):
    """About 35 s of speech has several rollovers, and two cuts for length."""
    names = ["demo", "weather", "train", "kitchen", "demo", "train", "weather", "kitchen", "train", "demo"]
    parts = [without_pauses(clips[name].samples) for name in names]
    events = hear(tiny, *parts)
    segments = only(Segment, events)
    assert len(segments) >= 3
    assert {segment.reason for segment in segments[:-1]} == {"length"}
    reference = " ".join(clips[name].text for name in names)
    result = jiwer.process_words(" ".join(words(reference)), " ".join(words(committed(events))))
    assert result.wer < 0.1
    seams = list(accumulate(len(words(segment.text)) for segment in segments[:-1]))
    slips = [chunk for chunk in result.alignments[0] if chunk.type in ("insert", "delete")]
    assert not [
        (slip, seam)
        for slip in slips
        for seam in seams
        if slip.hyp_start_idx - 4 <= seam <= slip.hyp_end_idx + 4
    ]


def test_a_segment_is_cut_before_the_decoder_has_no_position_left(tiny, clips, monkeypatch):
    """English with room for 44 tokens stands in for a script that takes ten times as many."""
    engine = tiny.recogniser.engine
    decoder = replace(engine.dimensions.decoder, positions=48)
    monkeypatch.setattr(engine, "dimensions", replace(engine.dimensions, decoder=decoder))
    names = ["demo", "weather", "train", "kitchen"]
    audio = np.concatenate([without_pauses(clips[name].samples) for name in names])
    events = hear(tiny, audio)
    assert word_errors(" ".join(clips[name].text for name in names), committed(events)) <= 4
    assert only(Segment, events)[0].end < 10
    stream = tiny.stream(language="en")
    in_pieces = [event for part in np.array_split(audio, 997) for event in stream.feed(part)]
    assert in_pieces + stream.finish() == events


@pytest.mark.parametrize("seconds", [15.4, 15.8, 16.2])
def test_speech_that_stops_at_a_cut_keeps_its_full_stop(tiny, clips, seconds):
    names = ["train", "weather", "demo", "kitchen", "train", "weather", "kitchen"]
    speech = np.concatenate([without_pauses(clips[name].samples) for name in names])
    events = hear(tiny, speech[-round(seconds * RATE) :], silence(2))
    segments = only(Segment, events)
    assert all(words(segment.text) for segment in segments)
    assert segments[-1].text.endswith("kitchen.") and segments[-1].reason == "pause"
    assert all(first.end <= second.start for first, second in pairwise(segments))
    assert all(cue.splitlines()[2][0].isalnum() for cue in render(events, "srt").strip().split("\n\n"))


@pytest.mark.parametrize("gain", [1, 0.02])
def test_text_always_has_a_start_before_it_and_a_segment_after_it(tiny, clips, gain):
    events = hear(tiny, clips["word"].samples * gain, barks(), silence(1), clips["kitchen"].samples * gain)
    kinds = "".join({SpeechStart: "(", Commit: "c", Segment: ")"}.get(type(event), "") for event in events)
    assert re.fullmatch(r"(\(c+\)){2}", kinds)


def test_a_word_that_the_detector_doubts_is_announced_with_its_text(tiny, clips, monkeypatch):
    detect = VoiceDetector.probabilities
    monkeypatch.setattr(VoiceDetector, "probabilities", lambda *given: np.minimum(detect(*given), 0.9))
    events = hear(tiny, silence(1), clips["kitchen"].samples)
    assert only(SpeechStart, events) == events[:1]
    assert 1 <= events[0].start < 1.5 and events[0].audio_time == events[1].audio_time


def test_few_real_noises_are_announced_as_speech(tiny, speech_dir):
    noises = sorted((speech_dir / "test-nonspeech").iterdir())
    assert len(noises) > 30
    assert sum(bool(only(SpeechStart, tiny.events(path, language="en"))) for path in noises) <= 11


def held_bytes(stream, model):
    """Everything that can be reached from the stream, less the model that all streams share."""
    shared = [model.recogniser, *vars(model.recogniser).values()]
    seen, waiting, total = set(map(id, shared)), [stream], 0
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type | ModuleType | FunctionType):
            continue
        seen.add(id(item))
        total += item.untyped_storage().nbytes() if isinstance(item, torch.Tensor) else sys.getsizeof(item)
        waiting += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return total


REPEATS = 16  # before a long silence, and again after it


@pytest.fixture(scope="module")
def repeated(tiny, clips):
    """One word again and again over three minutes, at a rate and a period that divide into no block."""
    rate, period, silent_periods = 44_100, 105_863, 43
    word = soxr.resample(trimmed(clips["word"].samples), RATE, rate)
    cycle = np.pad(word, (rate // 2, period - len(word) - rate // 2))
    has_word = np.repeat([True, False, True], [REPEATS, silent_periods, REPEATS])
    stream, events, sizes = tiny.stream(language="en", sample_rate=rate, latency="accurate"), [], []
    for is_spoken in has_word:
        events += stream.feed(cycle * is_spoken)
        sizes += [held_bytes(stream, tiny)] if is_spoken else []
    events += stream.finish()
    assert_contract(events, len(has_word) * period / rate)
    middles = (np.flatnonzero(has_word) * period + rate // 2 + len(word) / 2) / rate
    return SimpleNamespace(events=events, sizes=sizes, middles=middles, period=period / rate)


def drift(values):
    """How far the least and the greatest values have moved. Those recur as the context fills and empties."""
    first, last = values[:REPEATS], values[-REPEATS:]
    return max(abs(min(last) - min(first)), abs(max(last) - max(first)))


def test_word_times_do_not_drift(repeated):
    assert len(timed_words(repeated.events)) == 2 * REPEATS
    assert words(committed(repeated.events)).count("hello") >= 0.9 * 2 * REPEATS
    errors = (
        np.array([(word.start + word.end) / 2 for word in timed_words(repeated.events)]) - repeated.middles
    )
    assert np.abs(errors).max() < 0.4
    assert drift(errors) < 0.04


def test_state_and_delay_stay_as_they_were_at_the_start(repeated):
    """Three minutes stand in for an hour. Only the transcript may grow, and that has a limit of its own."""
    first, last = repeated.sizes[:REPEATS], repeated.sizes[REPEATS:]
    # The kept past rises by 35 kB a word, so the peaks may differ by part of that. The troughs may not.
    assert max(last) - max(first) < 35_000
    assert min(last) - min(first) < 1000
    commits = [commit for commit in only(Commit, repeated.events) if commit.words]
    assert drift([commit.audio_time % repeated.period for commit in commits]) < 0.1


def test_stray_bytes_give_no_replacement_character_and_output_goes_on(tmp_path, monkeypatch, clips):
    """This model's tokens are single bytes, and one that it often says begins a character that never ends."""
    model = ced.load(write_checkpoint(tmp_path, seed=3), device="cpu", threads=1)
    said, tokenizer = bytearray(), model.recogniser.tokenizer
    token_bytes = tokenizer.token_bytes

    def broken(token):
        said.extend(spelling := token_bytes(token).replace(b"\x15", b"\xe3"))
        return spelling

    model.warm_up()
    monkeypatch.setattr(tokenizer, "token_bytes", broken)
    stream = model.stream(language="ja", vad=False)
    turns = [
        stream.feed(clips[name].samples[:24_000]) + stream.flush() for name in ("weather", "train", "kitchen")
    ]
    assert "\ufffd" in said.decode(errors="replace")
    assert all(committed(events) for events in turns)
    assert "\ufffd" not in repr(turns)


def test_spoken_digits_only_ever_add_to_the_text(tiny, clips):
    events = hear(tiny, clips["digits"].samples)
    digits = dict(zip(re.findall("[a-z]+", clips["digits"].text.lower()), "471935", strict=True))
    written = re.findall(r"[a-z]+|\d", committed(events).lower())  # as words or as digits, which are level
    assert "".join(digits.get(each, each) for each in written) == "471935"
    assert len(only(Commit, events)) > 1


@pytest.mark.parametrize("rate", [8_000, 24_000, 44_100, 48_000])
def test_common_sample_rates(tiny, clips, rate):
    clip = clips["kitchen"]
    events = hear(tiny, soxr.resample(clip.samples, RATE, rate), sample_rate=rate)
    assert word_errors(clip.text, committed(events)) <= 1


def test_flush_twice_or_with_no_audio(tiny, clips):
    stream = tiny.stream(language="en", sample_rate=48_000)
    word = soxr.resample(clips["word"].samples, RATE, 48_000)
    events = stream.flush() + stream.flush()
    assert events == [Flushed(0), Flushed(0)]
    for _ in range(2):
        events += stream.feed(word[:-9600]) + stream.flush()
        assert stream.flush() == events[-1:]
        events += stream.feed(silence(0)) + stream.feed(word[-1:]) + stream.flush()
    events += stream.finish()
    assert words(committed(events)) == ["hello", "hello"]
    assert_contract(events, 2 * (len(word) - 9599) / 48_000)


@pytest.mark.parametrize("name", ["kitchen", "train"])
def test_the_tail_of_a_word_after_a_flush_gives_no_other_word(tiny, clips, name):
    speech, stream = trimmed(clips[name].samples), tiny.stream(language="en")
    stream.feed(speech[:-1600])
    stream.flush()
    assert not committed(stream.feed(np.append(speech[-1600:], silence(1))) + stream.finish())
