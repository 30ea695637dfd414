"""The disk cache of packed weights: when it is filled, reused, rebuilt and trimmed."""

import os
import shutil
import subprocess
import sys
from itertools import product

import pytest
import torch
from full_disk import disk_full_after
from random_checkpoint import write_checkpoint
from spoken import noise

import ced
from ced.engine import loading
from ced.engine.native import store
from ced.support.environment import models_dir


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("CED_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "weights"


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "model", letters_only=True)


@pytest.fixture
def builds(monkeypatch):
    made, build = [], loading.pack
    monkeypatch.setattr(loading, "pack", lambda *parts: made.append(1) or build(*parts))
    return made


def events_of(checkpoint):
    events = list(ced.load(checkpoint).events(noise(2, 0.1), vad=False, language="en"))
    assert len(events) > 2
    return events


def files(stored):
    return [path for path in stored.iterdir() if path.suffix != ".lock"]


def start(program):
    return subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True)


def test_a_second_start_builds_nothing_and_hears_the_same(stored, checkpoint, builds):
    assert events_of(checkpoint) == events_of(checkpoint)
    assert len(builds) == 1


def test_a_warm_server_imports_no_pytorch_and_maps_its_weights(tiny):
    program = """
import pathlib, sys, ced, ced.cli.main, ced.serving.app
model = ced.load("tiny", device="cpu")
model.warm_up()
maps = pathlib.Path("/proc/self/maps")
print("torch" in sys.modules, not maps.exists() or ".packed" in maps.read_text(), model.fingerprint)
"""
    assert start(program).communicate()[0].split() == ["False", "True", tiny.fingerprint]


def test_a_first_start_imports_no_pytorch_either(stored, checkpoint):
    program = f"""
import sys, numpy, ced
ced.load({str(checkpoint)!r}).transcribe(numpy.zeros(8000), offline=True)
print("torch" in sys.modules)
"""
    assert start(program).communicate()[0] == "False\n" and len(files(stored)) == 2


def test_processes_that_start_together_build_once(stored, checkpoint):
    program = f"""
import ced, ced.engine.loading as loading
build = loading.pack
loading.pack = lambda *parts: print("built") or build(*parts)
ced.load({str(checkpoint)!r}).warm_up()
"""
    processes = [start(program) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in processes) == ["", "built\n"]
    assert [process.returncode for process in processes] == [0, 0] and len(files(stored)) == 1


# Byte 14 is in the checksum, byte 40 in the list of arrays, and byte -9 in the last array.
@pytest.mark.parametrize(("damage", "at"), [*product(["changed", "cut"], [14, 40, -9]), ("gone", 0)])
def test_a_damaged_file_is_built_again(stored, checkpoint, builds, at, damage):
    expected = events_of(checkpoint)
    path = files(stored)[0]
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.unlink()
    if damage != "gone":
        path.write_bytes(content if damage == "changed" else content[:at])
    assert events_of(checkpoint) == events_of(checkpoint) == expected
    assert len(builds) == 2


def test_new_weights_under_the_same_name_are_packed_again(stored, checkpoint):
    before = ced.load(checkpoint).fingerprint
    write_checkpoint(checkpoint, seed=1)
    assert ced.load(checkpoint).fingerprint != before


def test_an_adapter_that_changes_is_read_again(tiny, tmp_path):
    path = shutil.copy(models_dir() / "whisper-tiny.safetensors", tmp_path / "mine.safetensors")
    assert ced.load("tiny", adapter=path).adapter_name == "mine"
    path.write_bytes(path.read_bytes()[:-4] + b"ruin")
    with pytest.raises(ced.ModelError, match="checksum"):
        ced.load("tiny", adapter=path)


def test_a_folder_that_cannot_be_made_costs_only_time(stored, checkpoint, monkeypatch):
    expected = events_of(checkpoint)
    monkeypatch.setenv("CED_CACHE_DIR", str(checkpoint / "config.json"))
    with pytest.warns(UserWarning, match="set CED_CACHE_DIR"):
        assert events_of(checkpoint) == expected


def test_a_full_disk_leaves_nothing_behind(stored, checkpoint, builds):
    with disk_full_after(10_000), pytest.warns(UserWarning, match="File too large"):
        events_of(checkpoint)
    assert len(builds) == 1 and not files(stored)


def test_the_file_used_longest_ago_makes_room(stored, tmp_path, builds, monkeypatch):
    first, second, third = (write_checkpoint(tmp_path / str(seed), seed=seed) for seed in range(3))
    ced.load(first), ced.load(second)
    for file in files(stored):
        os.utime(file, (0, 0))
    monkeypatch.setattr(store, "MAX_BYTES", 2.5 * file.stat().st_size)
    for checkpoint in (first, third, first, third):
        ced.load(checkpoint)
    assert len(builds) == 3 and len(files(stored)) == 2


def test_only_packed_weights_are_ever_removed(stored, checkpoint, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 0)
    others = [stored / name for name in ("sales.packed", "a" * 32, "b" * 32 + ".partial")]
    stored.mkdir(parents=True)
    for path in others:
        path.write_text("mine")
    ced.load(checkpoint)
    assert all(path.exists() for path in others)


def test_building_leaves_the_threads_of_pytorch_alone(stored, checkpoint):
    before = torch.get_num_threads()
    ced.load(checkpoint, threads=before + 1)
    assert torch.get_num_threads() == before


def test_a_running_model_outlives_its_file(stored, checkpoint):
    expected, model = events_of(checkpoint), ced.load(checkpoint)
    shutil.rmtree(stored)
    assert list(model.events(noise(2, 0.1), vad=False, language="en")) == expected
