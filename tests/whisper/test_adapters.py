"""The adapters that are shipped."""

import pytest
from safetensors.torch import load_file, save_file

import ced
from ced.support.environment import models_dir
from ced.whisper.adapter import Adapter, read_metadata


@pytest.mark.parametrize("size", ["tiny", "base", "small", "small.en"])
def test_shipped_adapters_open_whole(size):
    shipped = Adapter.read(models_dir() / f"whisper-{size}.safetensors")
    assert shipped.checkpoint_name == size
    assert shipped.lora and bool(shipped.commit_head) == (size in ("tiny", "base"))


@pytest.mark.parametrize("size", ["tiny", "base"])
@pytest.mark.parametrize("share", [0.02, 0.5, 1])
def test_one_changed_bit_in_a_shipped_adapter_is_refused(tmp_path, size, share):
    content = bytearray((models_dir() / f"whisper-{size}.safetensors").read_bytes())
    content[int(share * (len(content) - 1))] ^= 1
    (tmp_path / "changed").write_bytes(content)
    with pytest.raises(ced.ModelError, match="damaged: its checksum"):
        Adapter.read(tmp_path / "changed")


def test_an_adapter_without_a_checksum_loads(tmp_path):
    shipped = models_dir() / "whisper-tiny.safetensors"
    metadata = read_metadata(shipped)
    del metadata["checksum"], metadata["checkpoint_fingerprint_bf16"]
    save_file(load_file(shipped), tmp_path / "plain", metadata)
    assert ced.load("tiny", adapter=tmp_path / "plain", precision="fp32").adapter_name == "plain"


def test_fingerprints_in_stored_results_still_match(tiny):
    assert tiny.checkpoint_fingerprint == "d26496e2d5d1f31d5f4b94dee59231b3"
    assert tiny.fingerprint == "91b8cb0f26e45a246ba4ef33f14e886b"  # it changes with the shipped adapter


def test_the_shipped_adapter_is_the_default_and_offline_ignores_it(tiny, clips):
    assert tiny.adapter_name == "whisper-tiny"
    stock, samples = ced.load("tiny", adapter="none"), clips["kitchen"].samples
    assert tiny.transcribe(samples, offline=True) == stock.transcribe(samples, offline=True)
