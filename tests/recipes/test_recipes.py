"""The recipes use ced's internals, so a change inside ced can break them without failing any other test."""

import json
import runpy
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from spoken import hesitating, silence, word_errors

import ced
from ced.data.clips import Clip, TimedWord

RECIPES = Path(__file__).resolve().parents[2] / "recipes"
# make_samples.py needs Piper, and imports nothing from ced.
SCRIPTS = [
    path.relative_to(RECIPES).as_posix()
    for path in sorted(RECIPES.rglob("*.py"))
    if '"__main__"' in path.read_text(encoding="utf-8") and path.name != "make_samples.py"
]


@pytest.fixture(autouse=True)
def recipes_on_path(monkeypatch):
    for folder in (RECIPES, RECIPES / "turns"):
        monkeypatch.syspath_prepend(folder)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(RECIPES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def manifest(tiny, clips, tmp_path, monkeypatch):
    """A corpus of one clip. Whichever model a recipe asks for, it gets the shared one."""
    monkeypatch.setattr(ced, "load", lambda *_, **__: tiny)
    clip, path = clips["kitchen"], tmp_path / "one.jsonl"
    path.write_text(json.dumps({"audio_filepath": str(clip.path), "text": clip.text, "language": "en"}))
    return path


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_recipe_imports_and_gives_its_help(run, capsys, script):
    with pytest.raises(SystemExit, match="0"):
        run(script, "--help")
    assert capsys.readouterr().out.startswith("usage: ")


def test_the_oracle_commits_the_patient_streams_words_no_later(run, manifest, tmp_path):
    run("measure_oracle.py", manifest, "--out", tmp_path)
    patient, oracle = (
        [json.loads(line) for line in (tmp_path / f"{name}.jsonl").read_text().splitlines()]
        for name in ("patient", "oracle")
    )
    assert word_errors(patient[-1]["text"], oracle[-1]["text"]) <= 1
    first_commits = [
        next(e["audio_time"] for e in each if e["type"] == "commit") for each in (oracle, patient)
    ]
    assert first_commits == sorted(first_commits)


def test_the_sentence_is_drawn_from_the_steps_of_a_real_stream(tiny, clips):
    clip = clips["weather"]
    steps, _ = import_module("draw_sentence").run(tiny, np.concatenate([clip.samples, silence(1)]))
    assert word_errors(clip.text, steps[-1].earlier + steps[-1].committed) <= 1
    assert all(step.start < step.edge <= step.stop <= step.audio_time for step in steps)
    assert any(step.risks for step in steps)


def test_the_shortlist_is_fitted_on_the_decoders_states(tiny, manifest):
    states = import_module("fit_shortlist").states(tiny, [manifest], 1)
    assert states.shape[1] == tiny.recogniser.engine.dimensions.decoder.width and states.std(0).all()


def test_the_speech_head_gets_features_of_speech_and_of_noise(manifest, clips, monkeypatch):
    recipe = import_module("fit_speech_head")
    monkeypatch.setattr(recipe, "SOUNDS", {"tiny": 4})
    words = tuple(TimedWord("word", 0.3 + at / 10, 1.3 + at / 10) for at in range(9))
    # Speech plays the noise too, since a real noise seldom gets past the voice detector.
    clip = Clip("a", clips["kitchen"].path, "word", "en", duration=2.5, words=words)
    sounds = recipe.gather("tiny", [clip], [clip], np.random.default_rng(0))
    assert {sound.is_speech for sound in sounds} == {False, True}
    assert np.isfinite(np.concatenate([sound.readings for sound in sounds])).all()


def test_the_turn_recipes_see_each_pause_that_the_head_judges(tiny, clips):
    scene = import_module("scenes").Scene(hesitating(clips, 0.8), [], "en")
    [listener] = import_module("listening").listen(tiny, [scene], tiny.recogniser.turn_policy)
    events = tiny.events(scene.samples, language="en", turns=True)
    assert listener.turns == [event for event in events if isinstance(event, ced.TurnEnd)] != []
    times = [asked.audio_time for asked in listener.asked]
    assert len(times) >= 3 and times == sorted(times) and times[-1] <= listener.turn_ends[-1]
    assert len(import_module("measure").silences(scene.samples)) >= 3


def test_an_inserted_pause_is_quiet_and_moves_the_later_words(clips):
    scenes, samples = import_module("scenes"), clips["kitchen"].samples
    scene = scenes.Scene(samples, [scenes.Word(0.9, False), scenes.Word(2.0, True)], "en")
    paused = scenes.with_pauses(scene, [(1.0, 0.5)], room_tone=True)
    assert [word.end for word in paused.words] == [0.9, 2.5]
    assert len(paused.samples) == len(samples) + 8000
    assert paused.samples[16_000:24_000].std() < 0.01 * samples.std()
