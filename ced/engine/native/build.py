"""Compiling the C with Zig, into one library for each vector path (an instruction set, such as AVX2).

The package's build runs this file before any dependency is installed, so it uses the standard library alone.
"""

import hashlib
import platform
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

SOURCES = Path(__file__).resolve().with_name("c")
LIBRARIES = Path(__file__).with_name("lib")

# For each architecture, its vector paths and Zig's name for a processor that has each. The fastest is first.
PATHS = {
    "x86_64": {
        "avx512-vnni": "x86_64_v4+avx512vnni",
        "avx-vnni": "x86_64_v3+avxvnni",
        "avx512": "x86_64_v4",
        "avx2": "x86_64_v3",
        "plain": "x86_64",
    },
    "aarch64": {"neon": "generic+dotprod", "plain": "generic"},
}
# The compiler may fuse a multiplication and an addition only where the C says so. Otherwise the paths would
# round differently.
FLAGS = ["-std=gnu11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden", "-Wno-psabi"]
FLAGS += ["-Wall", "-Wextra", "-Werror"]
_ZIG = [sys.executable, "-m", "ziglang", "build-lib", "-dynamic", "-OReleaseFast", "-fstrip"]
_SYSTEMS = {  # Zig's name for each system, and the suffix of its libraries
    "linux": ("linux-gnu", ".so"),
    "macos": ("macos.11.0", ".dylib"),
    "windows": ("windows-gnu", ".dll"),
}


def this_target() -> str:
    """Returns a name such as "x86_64-linux". It describes this Python, which may run under emulation."""
    machine = sysconfig.get_platform().rpartition("-")[2] if sys.platform == "win32" else platform.machine()
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine.lower(), machine)
    return f"{architecture}-{ {'darwin': 'macos', 'win32': 'windows'}.get(sys.platform, sys.platform) }"


def library_name(path: str, target: str) -> str:
    """The name includes a hash of the sources and of this file, so a stale library is never loaded."""
    files = [*sorted(SOURCES.glob("*.[ch]")), Path(__file__)]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
    return f"{path}-{target}-{digest}{_SYSTEMS[target.partition('-')[2]][1]}"


def build(folder: Path, target: str, paths: Sequence[str] = ()) -> list[Path]:
    """Returns the libraries for `paths`, or for all the target's paths. It compiles any that are missing."""
    architecture, _, system = target.partition("-")
    if architecture not in PATHS or system not in _SYSTEMS:
        raise OSError(f"ced runs on x86-64 and 64-bit Arm with Linux, macOS or Windows, and not on {target}")
    zig_target = f"{architecture}-{_SYSTEMS[system][0]}"
    folder.mkdir(parents=True, exist_ok=True)

    def compile_path(path: str) -> Path:
        if not (library := folder / library_name(path, target)).exists():
            with TemporaryDirectory(dir=folder) as scratch:
                command = [*_ZIG, "-target", zig_target, "-mcpu", PATHS[architecture][path]]
                command += ["-cflags", *FLAGS, "-ffreestanding", "--", str(SOURCES / "network.c")]
                subprocess.run([*command, f"-femit-bin={library.name}"], cwd=scratch, check=True)
                Path(scratch, library.name).replace(library)
            for stale in set(folder.glob(f"{path}-{target}-*")) - {library}:
                stale.unlink(missing_ok=True)
        return library

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_path, paths or PATHS[architecture]))
