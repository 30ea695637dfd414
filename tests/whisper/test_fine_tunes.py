"""Checkpoints as fine-tuning leaves them, made from the real whisper-tiny."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from safetensors.torch import load_file, save_file
from spoken import word_errors
from stock import stock_tiny

import ced
from ced.data.clips import Clip
from ced.evaluation.runner import Recorder, plan_jobs
from ced.evaluation.systems import Conditions, Sweep
from ced.evaluation.traces import TraceCache
from ced.whisper import hub
from ced.whisper.checkpoint import Checkpoint, load_tokenizer

GERMAN, ENGLISH = 50261, 50259


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A checkpoint in bfloat16 for German, with no tokenizer files and no tokens to suppress."""
    stock, folder = hub.find_checkpoint("tiny"), tmp_path_factory.mktemp("published")
    shutil.copy(stock / "config.json", folder)
    generation = json.loads((stock / "generation_config.json").read_text())
    generation |= {"language": "german", "suppress_tokens": []}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    weights = {name: tensor.bfloat16() for name, tensor in load_file(stock / "model.safetensors").items()}
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def model(published):
    return ced.load(published, device="cpu")


def tokenizer_with(**changes):
    tiny = Checkpoint.open("tiny")
    return load_tokenizer(Checkpoint(tiny.folder, tiny.dimensions, tiny.generation | changes))


def test_a_copy_in_bfloat16_gets_the_stock_vocabulary_and_adapter(model, tiny, clips):
    assert model.adapter_name == "whisper-tiny"
    ours, stock = (each.transcribe(clips["kitchen"].samples, language="en") for each in (model, tiny))
    assert word_errors(stock.text, ours.text) <= 1  # the weights were rounded to bfloat16


def test_a_checkpoints_language_is_only_the_default(model):
    chosen = {None: "de", "": "de", "fr": "fr", "auto": None}
    assert {given: model.stream(language=given).settings.language for given in chosen} == chosen


@pytest.mark.parametrize(("given", "language"), [(None, "de"), ("auto", "en")])
def test_an_evaluation_uses_its_language_unless_told_to_detect(published, clips, tmp_path, given, language):
    systems = Sweep([str(published)], precisions=["fp32"]).streaming_systems()
    [job] = plan_jobs(systems, Conditions(given), TraceCache(tmp_path), "cpu", 1)
    [trace] = Recorder(job).record(Clip("kitchen", clips["kitchen"].path))
    assert {event["language"] for event in trace.events if event["type"] == "segment"} == {language}
    assert trace.language_detected == (given == "auto")


@pytest.mark.parametrize(
    ("generation", "language"),
    [
        ({}, None),
        ({"language": "Hindi"}, "hi"),
        ({"language": "haitian creole"}, "ht"),
        ({"language": "<|sv|>"}, "sv"),
        ({"language": "en", "forced_decoder_ids": [[1, GERMAN]]}, "en"),
        ({"language": None, "forced_decoder_ids": [[1, GERMAN], [2, 50359]]}, "de"),
        ({"forced_decoder_ids": [[1, ENGLISH], [2, 50359], [3, 50363]]}, None),  # the stock config.json's
        ({"forced_decoder_ids": None}, None),
    ],
)
def test_the_language_is_read_however_it_is_stated(generation, language):
    assert tokenizer_with(**generation).choose_language(None) == language


def test_a_language_without_a_token_is_pointed_out():
    with pytest.warns(UserWarning, match="santali"):
        assert tokenizer_with(language="santali").choose_language(None) is None


@pytest.mark.parametrize("listed", [[], None, [-1]])
def test_non_speech_symbols_are_suppressed_without_a_list(listed):
    stock = stock_tiny().tokenizer
    expected = [token for token in stock.suppressed if token < stock.end_of_text]
    assert tokenizer_with(suppress_tokens=listed).suppressed.tolist() == expected


def test_special_tokens_come_from_the_stock_vocabulary_if_only_they_are_missing(tmp_path):
    tiny = Checkpoint.open("tiny")
    shutil.copy(tiny.folder / "vocab.json", tmp_path)
    tokenizer = load_tokenizer(Checkpoint(tmp_path, tiny.dimensions, tiny.generation))
    assert tokenizer.prefix("de", [1]) == stock_tiny().tokenizer.prefix("de", [1])


def test_with_no_network_it_is_found_in_the_cache_and_says_what_it_lacks(published, tmp_path):
    repository, commit = tmp_path / "models--someone--tuned", "0" * 40
    shutil.copytree(published, repository / "snapshots" / commit, copy_function=os.symlink)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    program = "import ced; ced.load('someone/tuned')"
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    error = result.stderr.splitlines()[-1]
    assert "needs a tokenizer.json" in error and "'openai/whisper-tiny' could not be downloaded" in error
