"""Downloads that stopped or went wrong. Each test has its own hub cache."""

import hashlib
import shutil

import huggingface_hub
import pytest
from safetensors.numpy import load_file, save_file

import ced
from ced.engine import speaker_model
from ced.support.environment import models_dir
from ced.whisper import hub


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Makes a separate hub cache and returns the folder of `tiny` in it, which links to the usual files."""
    usual = hub.find_checkpoint("tiny")
    folder = tmp_path / usual.relative_to(usual.parents[2])
    folder.mkdir(parents=True)
    for file in usual.iterdir():
        (folder / file.name).symlink_to(file.resolve())
    (folder.parents[1] / "refs").mkdir()
    (folder.parents[1] / "refs" / "main").write_text(folder.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    return folder


@pytest.fixture
def offline(own_cache, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def test_a_download_that_stopped_is_finished(own_cache):
    (own_cache / "generation_config.json").unlink()
    assert hub.find_checkpoint("tiny") == own_cache
    assert "alignment_heads" in (own_cache / "generation_config.json").read_text()


@pytest.mark.parametrize(
    "names",
    [["generation_config.json"], ["config.json"], ["model.safetensors"], ["tokenizer.json", "vocab.json"]],
    ids=str,
)
def test_a_download_that_cannot_be_finished_is_refused(own_cache, offline, names):
    for name in names:
        (own_cache / name).unlink()
    with pytest.raises(ced.ModelError, match=f"'openai/whisper-tiny' is incomplete: it lacks {names[0]}"):
        hub.find_checkpoint("tiny")


@pytest.mark.parametrize(
    ("name", "repository"),
    [("base", "base"), ("large", "large-v3"), ("large-v1", "large"), ("turbo", "large-v3-turbo")],
)
def test_an_uncached_model_without_a_network_names_its_repository(offline, name, repository):
    with pytest.raises(ced.ModelError, match=f"model 'openai/whisper-{repository}' is not cached"):
        hub.find_checkpoint(name)


def test_a_newer_revision_on_the_hub_is_not_taken(own_cache, offline):
    shutil.copytree(own_cache, own_cache.with_name("1" * 40), symlinks=True)
    (own_cache.parents[1] / "refs" / "main").write_text("1" * 40)
    assert hub.find_checkpoint("tiny") == hub.find_checkpoint("openai/whisper-tiny") == own_cache


def test_every_shipped_adapter_has_a_pinned_revision():
    shipped = {f"openai/{path.stem}" for path in models_dir().glob("*.safetensors")}
    assert shipped == set(hub.PINNED_REVISIONS)


def test_stock_weights_that_do_not_match_their_adapter_are_refused(own_cache, offline):
    weights = load_file(path := own_cache / "model.safetensors")
    path.unlink()
    save_file(weights | {"model.decoder.layer_norm.bias": weights["model.decoder.layer_norm.bias"] + 1}, path)
    with pytest.raises(ced.ModelError, match="whisper-tiny are not those that its adapter was trained for"):
        ced.load("tiny")


def test_the_speaker_model_must_have_its_checksum(own_cache, offline, monkeypatch, speaker_model_file):
    repository = own_cache.parents[2] / f"models--{speaker_model.REPOSITORY.replace('/', '--')}"
    (folder := repository / "snapshots" / speaker_model.REVISION).mkdir(parents=True)
    (folder / speaker_model.FILE).symlink_to(speaker_model_file)
    with pytest.raises(ced.ModelError, match="wrong checksum"):
        speaker_model.SpeakerModel().open()
    monkeypatch.setattr(speaker_model, "SHA256", hashlib.sha256(speaker_model_file.read_bytes()).hexdigest())
    assert speaker_model.SpeakerModel().open().get_inputs()
