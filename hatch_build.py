"""What a build adds to the sources: the native engine's libraries, and Silero's voice detector.

CED_TARGET, such as "aarch64-linux", builds a wheel for another system.
"""

import hashlib
import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The libraries call nothing outside themselves, so they need no particular C library or Python.
WHEEL_TAGS = {
    "x86_64-linux": "manylinux2014_x86_64",
    "aarch64-linux": "manylinux2014_aarch64",
    "aarch64-macos": "macosx_11_0_arm64",
    "x86_64-windows": "win_amd64",
}
# Silero's own package requires PyTorch, so only these two files are taken from it.
SILERO = "silero-vad==6.3"
SILERO_FILES = {
    "silero_vad/data/silero_vad_16k_sequence.onnx": (
        "b8918bcf4e9e13870dd43a6eda22ab4faaa0afcb22b9c7cd6bc85900d30cffca"
    ),
    "silero_vad-6.3.dist-info/licenses/LICENSE": (
        "2e63e9a38b6e8fc0c7bc37ce174caca1862870856c6daf5697cfb785e925520b"
    ),
}


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root, "ced")
        native = runpy.run_path(str(package / "engine" / "native" / "build.py"))
        target = os.environ.get("CED_TARGET") or native["this_target"]()
        made = [*native["build"](native["LIBRARIES"], target), *silero_files(package / "audio" / "silero")]
        # An editable install uses the files where they are, and compiles the C again if it changes.
        if version == "editable":
            requires = self.metadata.config["build-system"]["requires"]
            build_data["dependencies"] += [each for each in requires if each.startswith("ziglang")]
            return
        root = Path(self.root).resolve()
        build_data["force_include"] |= {
            str(path): path.resolve().relative_to(root).as_posix() for path in made
        }
        build_data["pure_python"] = False
        if target in WHEEL_TAGS:
            build_data["tag"] = f"py3-none-{WHEEL_TAGS[target]}"
        else:
            build_data["infer_tag"] = True


def silero_files(folder: Path) -> list[Path]:
    paths = {name: folder / Path(name).name for name in SILERO_FILES}
    if not all(path.exists() and is_pinned(name, path.read_bytes()) for name, path in paths.items()):
        folder.mkdir(exist_ok=True)
        with TemporaryDirectory() as scratch:
            download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", scratch, SILERO]
            if subprocess.run([sys.executable, "-m", "pip", *download], check=False).returncode:
                raise OSError(f"pip could not fetch {SILERO}: if you use a mirror, name it in PIP_INDEX_URL")
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                for name, path in paths.items():
                    if not is_pinned(name, content := wheel.read(name)):
                        raise ValueError(f"{name} of {SILERO} does not have its pinned checksum")
                    path.write_bytes(content)
    return list(paths.values())


def is_pinned(name: str, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == SILERO_FILES[name]
