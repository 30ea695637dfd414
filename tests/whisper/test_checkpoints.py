"""Finding and reading checkpoints, and the errors when that fails."""

import json
import os
import shutil
import socket

import pytest
import torch
from random_checkpoint import write_checkpoint
from safetensors.torch import load_file, save_file
from stock import load_stock, stock_tiny

from ced import ModelError
from ced.whisper.checkpoint import Checkpoint, load_tokenizer
from ced.whisper.hub import find_checkpoint
from ced.whisper.weights import Weights


def edit_json(path, **changes):
    """A change to None removes the key."""
    merged = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in merged.items() if value is not None}))


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def drop_tensor(path):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items() if "fc1" not in name}
    save_file(tensors, path)


LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 151061672\n"
BIN = {"suffix": ".bin"}
DAMAGE = {
    "no config": ({}, "config.json", os.remove, "config.json"),
    "cut config": ({}, "config.json", truncate, "config.json"),
    "config is a list": ({}, "config.json", lambda path: path.write_text("[]"), "config.json"),
    "another model": ({}, "config.json", lambda path: edit_json(path, model_type="bert"), "not a Whisper"),
    "size missing": ({}, "config.json", lambda path: edit_json(path, d_model=None), "d_model"),
    "wrong size": ({}, "config.json", lambda path: edit_json(path, d_model=64), "weights"),
    "short window": ({}, "config.json", lambda path: edit_json(path, max_source_positions=500), "500"),
    "no weights": ({}, "model.safetensors", os.remove, "model.safetensors"),
    "cut weights": ({}, "model.safetensors", truncate, "damaged"),
    "tensor missing": ({}, "model.safetensors", drop_tensor, "fc1"),
    "pointer": ({}, "model.safetensors", lambda path: path.write_text(LFS_POINTER), "damaged"),
    "cut bin": (BIN, "pytorch_model.bin", truncate, "damaged"),
    "empty bin": (BIN, "pytorch_model.bin", lambda path: path.write_bytes(b""), "damaged"),
    "pointer bin": (BIN, "pytorch_model.bin", lambda path: path.write_text(LFS_POINTER), "damaged"),
    "shard missing": ({"shards": 3}, "model-00002-of-00003.safetensors", os.remove, "shard"),
    "no tokenizer": ({}, "tokenizer.json", os.remove, "tokenizer.json"),
    "cut tokenizer": ({}, "tokenizer.json", truncate, "tokenizer.json"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_damaged_folder_gives_one_line_with_the_cause(tmp_path_factory, case):
    shape, file, damage, cause = DAMAGE[case]
    folder = write_checkpoint(tmp_path_factory.mktemp("model"), **shape)
    damage(folder / file)
    with pytest.raises(ModelError, match=cause) as raised:
        load_stock(folder)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("name", ["tinny", "", "./absent", "/no/such/folder", "a/b/c"])
def test_unknown_model_lists_the_sizes(name):
    with pytest.raises(ModelError, match=r"unknown model .* tiny, .*base"):
        find_checkpoint(name)


@pytest.mark.parametrize("heads", [None, [(1, 0), (25, 3)]], ids=["absent", "the teacher's"])
def test_without_alignment_heads_the_later_layers_serve(tmp_path, heads):
    checkpoint = Checkpoint.open(write_checkpoint(tmp_path, decoder_layers=4, alignment_heads=heads))
    with pytest.warns(UserWarning, match="alignment heads"):
        assert checkpoint.alignment_heads() == {2: [0, 1], 3: [0, 1]}


def test_cached_model_loads_without_a_network(monkeypatch):
    folder, attempts = find_checkpoint("tiny"), []

    def unplugged(*address, **_):
        attempts.append(address)
        raise OSError("the network is down")

    monkeypatch.setattr(socket.socket, "connect", unplugged)
    monkeypatch.setattr(socket, "getaddrinfo", unplugged)
    assert Checkpoint.open("tiny").folder == Checkpoint.open("openai/whisper-tiny").folder == folder
    assert not attempts


def test_fingerprint_follows_the_weights_and_not_their_format(tmp_path):
    shapes = [{}, {"shards": 2}, BIN, {"dtype": torch.float16}, {"seed": 1}]
    folders = [write_checkpoint(tmp_path / str(index), **shape) for index, shape in enumerate(shapes)]
    *same, other = [Checkpoint.open(folder).load_weights().fingerprint() for folder in folders]
    assert len(set(same)) == 1
    assert other not in same


def test_vocabulary_files_serve_without_tokenizer_json(tmp_path):
    tiny, expected = Checkpoint.open("tiny"), stock_tiny().tokenizer
    for name in ("vocab.json", "merges.txt", "added_tokens.json"):
        shutil.copy(tiny.folder / name, tmp_path)
    tokenizer = load_tokenizer(Checkpoint(tmp_path, tiny.dimensions, tiny.generation))
    assert tokenizer.encode(" Grüße, 世界") == expected.encode(" Grüße, 世界")
    assert tokenizer.prefix("de", [1]) == expected.prefix("de", [1])
    assert (tokenizer.end_of_text, tokenizer.languages) == (expected.end_of_text, expected.languages)


def test_bfloat16_is_read_and_rounded_as_pytorch_does(tmp_path):
    whole, rounded = (
        Checkpoint.open(write_checkpoint(tmp_path / str(dtype), dtype=dtype)).load_weights()
        for dtype in (torch.float32, torch.bfloat16)
    )
    for name, array in whole.arrays.items():
        assert torch.equal(torch.tensor(rounded.arrays[name]), torch.tensor(array).bfloat16().float())
    assert whole.fingerprints()[1] == rounded.fingerprint() != whole.fingerprint()
    ties = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, -1 - 3 * 2**-8])
    exact, even = (Weights(whole.dimensions, {"x": x.numpy()}) for x in (ties, ties.bfloat16().float()))
    assert exact.fingerprints()[1] == even.fingerprint()


def test_a_tensor_of_integers_matters_only_if_the_network_needs_it(tmp_path):
    write_checkpoint(tmp_path)
    tensors = load_file(file := tmp_path / "model.safetensors")
    save_file({**tensors, "step": torch.tensor([7])}, tmp_path / "new")
    (tmp_path / "new").replace(file)
    assert Checkpoint.open(tmp_path).load_weights().arrays
    save_file({name: tensor.to(torch.int8) for name, tensor in tensors.items()}, tmp_path / "new")
    (tmp_path / "new").replace(file)
    with pytest.raises(ModelError, match=r"no encoder\S+ in float32"):
        Checkpoint.open(tmp_path).load_weights()
