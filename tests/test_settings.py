"""A stream's settings: their defaults, presets and limits."""

import inspect

import numpy as np
import pytest

from ced import Model, SettingsError
from ced.audio.units import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from ced.settings import SETTINGS, StreamSettings, check_changes

resolve = StreamSettings.resolve


def test_none_is_the_default_and_other_empty_values_are_not():
    assert resolve(**dict.fromkeys(SETTINGS)) == resolve()
    settings = resolve(look_ahead_ms=0, vad=False)
    assert (settings.look_ahead_ms, settings.vad) == (0, False)


def test_each_slower_preset_waits_longer_and_risks_less():
    low, balanced, accurate = (resolve(latency=name) for name in ("low", "balanced", "accurate"))
    assert balanced == resolve()
    assert low.chunk_ms < balanced.chunk_ms < accurate.chunk_ms
    assert low.look_ahead_ms < balanced.look_ahead_ms < accurate.look_ahead_ms
    assert low.commit_risk > balanced.commit_risk > accurate.commit_risk


@pytest.mark.parametrize("latency", ["low", "accurate"])
def test_a_preset_gives_only_what_was_not_given(latency):
    preset, changed = resolve(latency=latency), resolve(latency=latency, chunk_ms=160)
    assert changed.chunk_ms == 160 != preset.chunk_ms
    assert (changed.look_ahead_ms, changed.commit_risk) == (preset.look_ahead_ms, preset.commit_risk)


@pytest.mark.parametrize(
    ("name", "low", "high", "step"),
    [
        ("sample_rate", MIN_SAMPLE_RATE, MAX_SAMPLE_RATE, 1),
        ("chunk_ms", 160, 1280, 20),
        ("look_ahead_ms", 0, 1280, 20),
        ("endpoint_ms", 100, 10_000, 1),
    ],
)
def test_a_number_is_held_to_its_limits(name, low, high, step):
    for value in (low, low + step, high):
        assert getattr(resolve(**{name: value}), name) == value
    for value in (low - step, high + step, float(low), str(low), False):
        with pytest.raises(SettingsError, match=f"^{name} must be a whole number from {low} to {high}, not"):
            resolve(**{name: value})


@pytest.mark.parametrize("name", ["chunk_ms", "look_ahead_ms"])
def test_steps_are_whole_frames(name):
    with pytest.raises(SettingsError, match=f"^{name} must be a multiple of 20, not 410$"):
        resolve(**{name: 410})


def test_a_fraction_is_held_to_its_limits():
    assert [resolve(vad_threshold=value).vad_threshold for value in (0, 0.25, 1)] == [0, 0.25, 1]
    for value in (-0.1, 1.1, np.nan, "0.5", True):
        with pytest.raises(SettingsError, match="^vad_threshold must be a number from 0 to 1, not"):
            resolve(vad_threshold=value)


def test_a_stream_s_signature_names_each_setting():
    assert list(inspect.signature(Model.stream).parameters) == ["self", *SETTINGS, "voices"]


def test_a_numpy_integer_becomes_one_that_json_can_hold():
    assert type(resolve(chunk_ms=np.int16(200)).chunk_ms) is int


def test_a_prompt_is_limited_in_characters():
    assert resolve(prompt="é" * 1000).prompt == "é" * 1000
    with pytest.raises(SettingsError, match="^prompt has 1001 characters: the limit is 1000$"):
        resolve(prompt="é" * 1001)


@pytest.mark.parametrize("latency", ["fast", ""])
def test_an_unknown_preset_lists_the_known(latency):
    with pytest.raises(SettingsError, match=f"^unknown latency '{latency}': choose low, balanced, accurate$"):
        resolve(latency=latency)


@pytest.mark.parametrize("name", ["chunk", "commit_risk"])
def test_an_unknown_keyword_is_a_type_error_that_lists_the_settings(name):
    with pytest.raises(TypeError, match=f"unknown setting '{name}': .*chunk_ms"):
        resolve(**{name: None})


def test_every_declaration_has_what_flags_and_queries_are_made_from():
    for setting in SETTINGS.values():
        assert setting.kind in (int, float, str, bool) and setting.help
        assert setting.default is None or setting.check(setting.default) == setting.default


def test_changes_are_checked_and_only_those_given_are_kept():
    assert check_changes(look_ahead_ms=None) == {}
    assert check_changes(look_ahead_ms=0, chunk_ms=None) == {"look_ahead_ms": 0}
    assert check_changes(look_ahead_ms=20, chunk_ms=160) == {"look_ahead_ms": 20, "chunk_ms": 160}
    with pytest.raises(SettingsError, match="chunk_ms"):
        check_changes(look_ahead_ms=20, chunk_ms=140)
