"""Files that a release stored open whole, and what is written today holds all that it wrote."""

import json
import re
import shutil
from pathlib import Path

import pytest
import stored_formats
import torch
from as_a_user import SAMPLES
from live_server import spoken
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from superset import RELEASES, assert_kept, copy_files, for_each_release, read, shape, shapes_by_type

import ced


@pytest.fixture(autouse=True)
def workplace(release, tmp_path, monkeypatch):
    """A copy of the release's files, laid out as when they were made."""
    copy_files(release, tmp_path)
    stored_formats.copy_audio(tmp_path)
    monkeypatch.chdir(tmp_path)


def metadata_of(path):
    """Without the optional checksum, which holds for one file alone."""
    with safe_open(path, "pt") as file:
        return {name: value for name, value in file.metadata().items() if name != "checksum"}


@for_each_release("adapter-features.jsonl")
def test_every_part_of_an_adapter_acts_on_the_stream(release):
    def events(adapter, precision="fp32"):
        model = ced.load("model", adapter=adapter, device="cpu", precision=precision, threads=1)
        return list(model.events(SAMPLES / "weather.wav", language="en"))

    assert events("adapter.safetensors", "int8")[-1].text
    whole, tensors = events("adapter.safetensors"), load_file("adapter.safetensors")
    assert events("adapter.safetensors") == whole
    metadata = metadata_of("adapter.safetensors")
    unread = []
    for name in tensors:
        # A layer's `up` is read with its `down`, and the first block with the others.
        if not name.endswith("/down") and not re.search(r"blocks\.[1-9]", name):
            change = torch.randn(tensors[name].shape, generator=torch.Generator().manual_seed(0))
            save_file(tensors | {name: tensors[name] + 3 * change}, "changed.safetensors", metadata)
            unread += [name] if events("changed.safetensors") == whole else []
    assert not unread


def tensors_in(value):
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def resume(extra_steps):
    """Train from the stored checkpoint alone. Gives that checkpoint."""
    Path("run").mkdir()
    stored = torch.load(shutil.copy("checkpoint.pt", "run"), weights_only=True)
    stored_formats.train(stored["tally"]["step"] + extra_steps)
    return stored


@for_each_release("checkpoint.pt")
def test_a_checkpoint_gives_back_its_adapter_and_keeps_its_optimisers(release):
    stored = resume(extra_steps=0)
    released = {
        name: tensor for name, tensor in load_file("adapter.safetensors").items() if "head/" not in name
    }
    written = load_file("run/adapter.safetensors")
    torch.testing.assert_close({name: written[name] for name in released}, released)
    assert_kept(metadata_of("adapter.safetensors"), metadata_of("run/adapter.safetensors"))
    saved_again = tensors_in(torch.load("run/checkpoint.pt", weights_only=True))
    assert all(any(torch.equal(tensor, other) for other in saved_again) for tensor in tensors_in(stored))


@for_each_release("adapter.safetensors")
def test_a_checkpoint_trains_on(release):
    tally = resume(extra_steps=1)["tally"]
    *before, last = read(Path("run/losses.jsonl"))
    assert before == tally["history"]
    assert last["step"] == tally["step"] + 1 and last["audio_seconds"] > tally["audio_seconds"]
    assert_kept(shape(before[-1]), shape(last))
    assert_kept(list(metadata_of("adapter.safetensors")), list(metadata_of("run/adapter.safetensors")))
    for adapter in ("adapter.safetensors", "run/adapter.safetensors"):
        assert ced.load("model", adapter=adapter, precision="fp32", threads=1).languages


@for_each_release("transcript.json")
def test_a_transcript_holds_all_that_it_did(release):
    for path in release.glob("transcript*.json"):
        assert_same_transcript(read(path), json.loads(stored_formats.transcribe(path.name)))


def assert_same_transcript(released, today):
    assert_kept(shape(released), shape(today))
    assert_kept({name: released[name] for name in ("version", "file", "language", "duration")}, today)
    assert spoken(today["text"]) == spoken(released["text"])
    for before, now in zip(released["words"], today["words"], strict=True):
        assert (now["start"], now["end"]) == pytest.approx((before["start"], before["end"]), abs=0.3)


@for_each_release("events.jsonl")
def test_event_lines_hold_all_that_they_did(release):
    for path in release.glob("events*.jsonl"):
        today = [json.loads(line) for line in stored_formats.transcribe(path.name).splitlines()]
        assert_kept(shapes_by_type(read(path)), shapes_by_type(today))


@for_each_release("speakers.rttm")
def test_rttm_has_the_same_fields(release):
    released, today = (
        Path("speakers.rttm").read_text().split(),
        stored_formats.transcribe("speakers.rttm").split(),
    )
    assert today[:3] + today[5:] == released[:3] + released[5:]
    assert list(map(float, today[3:5])) == pytest.approx(list(map(float, released[3:5])), abs=0.3)


@pytest.mark.parametrize("release", RELEASES[-1:], ids=lambda folder: folder.name)
def test_results_hold_all_that_they_did(release):
    """Each release's results held all of those before it, so the slow run is needed only for the last."""
    released = read(Path("results.json"))
    stored_formats.evaluate()
    today = read(Path("results/results.json"))
    assert_kept({name: released[name] for name in ("version", "settings", "corpora")}, today)
    assert_kept(shape(released | {"systems": []}), shape(today))
    identity = ["offline", "model", "adapter", "precision", "preset", "chunk_ms", "look_ahead_ms", "prompt"]
    for before, now in zip(released["systems"], today["systems"], strict=True):
        assert_kept(shape(before), shape(now))
        assert_kept({name: before[name] for name in identity if name in before}, now)


@for_each_release("results.json")
def test_saved_events_score_the_same(release):
    stored_formats.evaluate("--no-streaming --no-offline")
    released = [system for system in read(release / "results.json")["systems"] if "events" in system]
    for before, now in zip(released, read(Path("results/results.json"))["systems"], strict=True):
        figures = {
            name: value
            for name, value in before.items()
            if isinstance(value, int | float) and not re.search("_ratio|_difference", name)  # to a baseline
        }
        assert {name: now[name] for name in figures} == pytest.approx(figures)
        assert_kept(before["failures"], now["failures"])
