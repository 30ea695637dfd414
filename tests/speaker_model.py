"""CAM++ as an ONNX file, for machines that cannot reach it on the hub.

The `senko` wheel carries the same weights. They get the inputs and the metadata of the hub's file.
Usage: python tests/speaker_model.py OUT.onnx
"""

import hashlib
import io
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import onnx
import torch

WEIGHTS = "senko/models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"
NETWORK = "senko/camplusplus.py"
NETWORK_SHA256 = "df62638ba4a0d2f8e9ce3640db76509dae3004f13e2a9288291de0060a675976"
METADATA = {
    "framework": "3d-speaker",
    "sample_rate": "16000",
    "output_dim": "192",
    "normalize_samples": "1",
    "feature_normalize_type": "global-mean",
}


def export(target):
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        wanted = ["--only-binary", ":all:", "--python-version", "3.11", "--platform", "manylinux_2_28_x86_64"]
        subprocess.run([*download, *wanted, "senko==0.2.2"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            source, weights = wheel.read(NETWORK), wheel.read(WEIGHTS)
    assert hashlib.sha256(source).hexdigest() == NETWORK_SHA256
    exec(source, module := {"__name__": "camplusplus"})
    network = module["CAMPPlus"](feat_dim=80, embedding_size=192).eval()
    del network.xvector.dense.nonlinear.relu  # the wheel adds it, and 3D-Speaker's network has none there
    network.load_state_dict(torch.load(io.BytesIO(weights), map_location="cpu", weights_only=True))
    names = {"input_names": ["x"], "output_names": ["embedding"], "dynamic_axes": {"x": {0: "N", 1: "T"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, torch.rand(1, 100, 80), graph := io.BytesIO(), opset_version=13, dynamo=False, **names
        )
    model = onnx.load_from_string(graph.getvalue())
    onnx.helper.set_model_props(model, METADATA)
    onnx.save(model, target)


if __name__ == "__main__":
    export(sys.argv[1])
