"""Graphs on disk: when they are built, and what a start does without."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from random_checkpoint import write_checkpoint
from spoken import noise

import ced
from ced.engine.fused import building, packing, store
from ced.support.resources import models_dir


@pytest.fixture
def graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("CED_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "graphs"


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "model", letters_only=True)


@pytest.fixture
def builds(monkeypatch):
    made, build = [], building.build_bundle
    monkeypatch.setattr(building, "build_bundle", lambda *parts: made.append(1) or build(*parts))
    return made


def heard(checkpoint):
    events = list(ced.load(checkpoint).events(noise(2, 0.1), vad=False, language="en"))
    assert len(events) > 2
    return events


def bundles(graphs):
    return [path for path in graphs.iterdir() if path.is_dir()]


def start(program):
    return subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True)


def test_a_second_start_builds_nothing_and_hears_the_same(graphs, checkpoint, builds):
    assert heard(checkpoint) == heard(checkpoint)
    assert len(builds) == 1


def test_a_warm_server_imports_no_pytorch_and_maps_its_weights(tiny):
    program = """
import pathlib, sys, ced, ced.cli.main, ced.serving.runner
model = ced.load("tiny", device="cpu")
model.warm_up()
maps = pathlib.Path("/proc/self/maps")
print("torch" in sys.modules, not maps.exists() or "decoder.data" in maps.read_text(), model.fingerprint)
"""
    assert start(program).communicate()[0].split() == ["False", "True", tiny.fingerprint]


def test_processes_that_start_together_build_once(graphs, checkpoint):
    program = f"""
import ced, ced.engine.fused.building as building
build = building.build_bundle
building.build_bundle = lambda *parts: print("built") or build(*parts)
ced.load({str(checkpoint)!r}).warm_up()
"""
    processes = [start(program) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in processes) == ["", "built\n"]
    assert [process.returncode for process in processes] == [0, 0] and len(bundles(graphs)) == 1


@pytest.mark.parametrize("name", ["decoder.data", "encoder-4.onnx", "tokens.npy", "index.json"])
@pytest.mark.parametrize("damage", ["changed", "cut", "gone"])
def test_a_damaged_bundle_is_built_again(graphs, checkpoint, builds, name, damage):
    expected = heard(checkpoint)
    path = bundles(graphs)[0] / name
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.unlink()
    if damage != "gone":
        path.write_bytes(content if damage == "changed" else content[: len(content) // 2])
    assert heard(checkpoint) == heard(checkpoint) == expected
    assert len(builds) == 2


def test_new_weights_under_the_same_name_get_new_graphs(graphs, checkpoint):
    before = ced.load(checkpoint).fingerprint
    write_checkpoint(checkpoint, seed=1)
    assert ced.load(checkpoint).fingerprint != before


def test_an_adapter_that_changes_is_read_again(tiny, tmp_path):
    path = shutil.copy(models_dir() / "whisper-tiny.safetensors", tmp_path / "mine.safetensors")
    assert ced.load("tiny", adapter=path).adapter_name == "mine"
    path.write_bytes(path.read_bytes()[:-4] + b"ruin")
    with pytest.raises(ced.ModelError, match="checksum"):
        ced.load("tiny", adapter=path)


def test_a_folder_that_cannot_be_made_costs_only_time(graphs, checkpoint, monkeypatch):
    expected = heard(checkpoint)
    monkeypatch.setenv("CED_CACHE_DIR", str(checkpoint / "config.json"))
    with pytest.warns(UserWarning, match="set CED_CACHE_DIR"):
        assert heard(checkpoint) == expected


def test_a_full_disk_leaves_nothing_behind(graphs, checkpoint, builds, monkeypatch):
    def fill(bundle, folder):
        (folder / "encoder.data").write_bytes(b"some")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(packing, "write_graphs", fill)
    with pytest.warns(UserWarning, match="No space left"):
        heard(checkpoint)
    assert len(builds) == 1 and not bundles(graphs)


def test_the_bundle_used_longest_ago_makes_room(graphs, tmp_path, builds, monkeypatch):
    first, second, third = (write_checkpoint(tmp_path / str(seed), seed=seed) for seed in range(3))
    ced.load(first), ced.load(second)
    for folder in bundles(graphs):
        os.utime(folder, (0, 0))
    monkeypatch.setattr(store, "MAX_BYTES", 2.5 * sum(file.stat().st_size for file in folder.iterdir()))
    for checkpoint in (first, third, first, third):
        ced.load(checkpoint)
    assert len(builds) == 3 and len(bundles(graphs)) == 2


def test_only_bundles_are_ever_removed(graphs, checkpoint, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 0)
    others = [graphs / name / "notes.txt" for name in ("sales", "a" * 32, "b" * 32 + ".partial")]
    for path in others:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    ced.load(checkpoint)
    assert all(path.exists() for path in others)


def test_building_leaves_the_threads_of_pytorch_alone(graphs, checkpoint):
    before = torch.get_num_threads()
    ced.load(checkpoint, threads=before + 1)
    assert torch.get_num_threads() == before


def test_a_running_model_outlives_its_bundle(graphs, checkpoint):
    expected, model = heard(checkpoint), ced.load(checkpoint)
    shutil.rmtree(graphs)
    assert list(model.events(noise(2, 0.1), vad=False, language="en")) == expected
