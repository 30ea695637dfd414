"""Training windows look like what a live stream holds."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from media import encode

from ced.audio.mel import as_window_mel, segment_mel, window_mel
from ced.settings import PRESETS
from ced.support.environment import samples_dir
from ced.training.acoustics import through_gate
from ced.training.data import Recording
from ced.training.examples import ExampleSource
from ced.training.windows import draw_batch, segments, step_sizes


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return [
        Recording(samples_dir() / "demo.wav", 9.6, "en", cache=cache),
        Recording(samples_dir() / "word.wav", 1.1, "en", cache=cache),
        Recording(samples_dir() / "train.wav", 3.2, "de", word_ends=(1, 2, 3), cache=cache),
        Recording(samples_dir() / "kitchen.wav", 2.7, None, cache=cache),
    ]


def test_windows_cover_lengths_pauses_and_prompts(recordings):
    source = ExampleSource(recordings, noise=recordings[:1])
    windows = [each for seed in range(25) for each in draw_batch(source, 80, 24, np.random.default_rng(seed))]
    for window in windows:
        commits, stops = np.array(window.steps).T
        assert window.mel.shape == (80, 2 * window.frames + 1) and np.isfinite(window.mel).all()
        assert (np.diff(commits, prepend=0) > 0).all() and (stops >= commits).all()
        assert commits[-1] == stops.max() == window.frames
    frames = [window.frames for window in windows]
    assert min(frames) <= 3 * 50 and 20 * 50 < max(frames) <= 30 * 50
    assert any(sum(commit == stop for commit, stop in window.steps) > 2 for window in windows)
    assert {bool(window.prompt_tokens) for window in windows} == {False, True}


def test_every_preset_is_among_the_step_sizes():
    random = np.random.default_rng(0)
    steps_ms = {tuple(20 * frames for frames in step_sizes(random)) for _ in range(60)}
    assert steps_ms > {(preset.chunk_ms, preset.look_ahead_ms) for preset in PRESETS.values()}


def test_a_dialogue_keeps_to_one_language(tmp_path):
    """Each recording is a tone of its own, so an example's spectrum shows which ones it holds."""
    tones, time = {500: "en", 1000: "en", 2000: "de", 3000: None}, np.arange(16_000) / 16_000
    recordings = []
    for hertz, language in tones.items():
        samples = np.pad(0.1 * np.sin(2 * np.pi * hertz * time), 4000).astype(np.float32)
        encode(path := tmp_path / f"{hertz}.flac", samples, "flac")
        recordings.append(Recording(path, 1.5, language))
    source, random = ExampleSource(recordings), np.random.default_rng(0)
    heard = {None: set(), "en": set(), "de": set()}
    for example in (source.draw(random, 6) for _ in range(40)):
        spectrum = np.abs(np.fft.rfft(example.samples))
        loud = np.fft.rfftfreq(len(example.samples), 1 / 16_000)[spectrum > 0.3 * spectrum.max()]
        heard[example.language] |= {hertz for hertz in tones if (abs(loud / hertz - 1) < 0.19).any()}
    assert heard == {None: {3000}, "en": {500, 1000}, "de": {2000}}


def test_a_long_pause_is_cut_out_and_a_short_one_stays():
    voiced = np.repeat([False, True, False, True, False, True, False], [50, 20, 29, 20, 100, 20, 5])
    assert segments(voiced, endpoint_frames=30) == [(50 - 18, 119 + 15), (219 - 18, 244)]


def test_the_teacher_hears_what_offline_whisper_would(sample):
    samples = np.pad(sample.samples, (0, 800))
    np.testing.assert_allclose(as_window_mel(segment_mel(samples, 80)), window_mel(samples, 80), atol=1e-4)


def test_a_gate_silences_only_what_is_faint():
    samples = np.repeat(np.float32([0.001, 0.5, 0.001]), 16_000)
    gated = through_gate(samples, below_db=30)
    assert not gated[:15_000].any() and not gated[36_000:].any()
    assert np.array_equal(gated[16_500:32_000], samples[16_500:32_000])


def test_cached_audio_is_the_files_own_until_the_file_changes(tmp_path):
    plain = Recording(path := tmp_path / "a.wav", 1.0, offset=0.1)
    cached = replace(plain, cache=tmp_path / "cache")
    for version, name in enumerate(("weather", "kitchen"), start=1):
        shutil.copy(samples_dir() / f"{name}.wav", path)
        os.utime(path, (version, version))
        for _ in range(2):
            np.testing.assert_allclose(
                *(each.read(np.random.default_rng(0)) for each in (cached, plain)), atol=1e-3
            )
        assert len(list(cached.cache.iterdir())) == version


def test_a_damaged_cache_is_written_again(tmp_path):
    recording = Recording(samples_dir() / "word.wav", 1.0, cache=tmp_path)
    expected = recording.read(np.random.default_rng(0))
    [file] = tmp_path.iterdir()
    for size in (200, 0):
        file.write_bytes(file.read_bytes()[:size])
        assert np.array_equal(recording.read(np.random.default_rng(0)), expected)


def test_the_cache_loses_none_of_a_cut_file(tmp_path, sample):
    path = tmp_path / "cut.flac"
    encode(path, np.resize(sample.samples, 100 * 16_000), "flac")
    path.write_bytes(path.read_bytes()[: int(0.95 * path.stat().st_size)])
    plain = Recording(path, 100.0)
    reads = [each.read(np.random.default_rng(2)) for each in (replace(plain, cache=tmp_path / "c"), plain)]
    assert len(reads[0]) == 30 * 16_000
    np.testing.assert_allclose(*reads, atol=1e-3)


@pytest.mark.parametrize("level", [0, 0.003])
def test_silence_and_hiss_are_not_speech(tmp_path, level):
    samples = level * np.random.default_rng(0).standard_normal(5 * 16_000, np.float32)
    encode(path := tmp_path / "a.flac", samples, "flac")
    source = ExampleSource([Recording(path, 5.0, "en")])
    windows = [each for seed in range(5) for each in draw_batch(source, 80, 8, np.random.default_rng(seed))]
    assert not any(window.voiced.any() for window in windows)


def test_clips_that_stand_alone_still_fill_a_batch(recordings):
    source = ExampleSource(recordings[3:])
    assert {len(draw_batch(source, 80, 32, np.random.default_rng(seed))) for seed in range(8)} == {4}
