"""Random networks of odd shapes on every vector path: natively, under sanitisers and under emulation."""

import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import ziglang
from native_probe import Stream, play, play_cases

from ced.engine.eager import EagerEngine
from ced.engine.native import build, library
from ced.engine.native.packing import pack
from ced.whisper.dimensions import Dimensions, TransformerConfig
from ced.whisper.network import Network
from ced.whisper.shortlist import LENGTH, Shortlist
from ced.whisper.silence import Memory, Silence
from ced.whisper.weights import Weights

HERE = Path(__file__).parent
ARM_ROOT = Path(os.environ.get("CED_TEST_ARM_ROOT", HERE.parents[1] / ".venv-arm"))
PATHS = library.usable_paths()
FUSED_PATHS = [path for path in PATHS if path != "plain"]
needs_avx2 = pytest.mark.skipif(sys.platform != "linux" or "avx2" not in PATHS, reason="needs Linux and AVX2")


def random_case(seed):
    """Weights, alignment heads, a silence memory or None, a shortlist or None, and streams."""
    random = np.random.default_rng(seed)

    def between(low, high):
        return int(random.integers(low, high + 1))

    heads, size = between(1, 2), int(random.choice([5, 16, 23, 40, 80]))
    stack = TransformerConfig(between(1, 2), heads, heads * size, between(1, 200), 1500)
    dimensions = Dimensions(between(1, 90), between(70, 6000), stack, replace(stack, layers=2, positions=60))
    with torch.device("meta"):
        shapes = {name: tuple(like.shape) for name, like in Network(dimensions).state_dict().items()}
    arrays = {
        name: random.standard_normal(shape, np.float32)
        * float(np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.1)
        + np.float32(name.endswith("norm.weight"))
        for name, shape in shapes.items()
    }
    weights = Weights(dimensions, arrays)

    def memory(layers, stride):
        return Memory(random.standard_normal((layers, 2, heads, 1500 // stride, size), np.float32), stride)

    silence = Silence(memory(stack.layers, between(1, 40)), memory(2, between(1, 40))) if seed % 3 else None
    states = random.standard_normal((300, stack.width), np.float32)
    shortlist = (
        Shortlist.fit(weights, states, between(1, dimensions.vocabulary), between(1, 70))
        if seed % 2
        else None
    )
    streams = []
    for _ in range(between(1, 3)):
        frames, tokens = (
            between(2, 140 if seed % 4 == 0 else 50),
            random.integers(0, dimensions.vocabulary, between(2, 60)).tolist(),
        )
        mel = random.standard_normal((dimensions.mels, 2 * frames + between(0, 1)), np.float32)
        skipped = range(start := between(1, frames), between(start, frames))
        streams.append(
            Stream(mel, between(9, 60), between(0, 20), frames, tokens, between(1, len(tokens) - 1), skipped)
        )
    return weights, {1: [heads - 1], 0: [0]}, silence, shortlist, streams


@pytest.fixture(scope="module")
def networks():
    torch.set_num_threads(1)
    return [random_case(seed) for seed in range(18)]


@pytest.fixture(scope="module")
def cases(networks):
    return [
        (weights.dimensions, heads, pack(weights, silence, shortlist), streams)
        for weights, heads, silence, shortlist, streams in networks
    ]


@pytest.fixture(scope="module")
def best(cases):
    return play_cases(cases, library.load(PATHS[0]))


@pytest.fixture(scope="module")
def probe(cases, tmp_path_factory):
    """Runs the cases in another process, and returns the paths that it found usable and the results."""
    folder = tmp_path_factory.mktemp("probe")

    def run(python, *library_file, count=None, **variables):
        (folder / "cases").write_bytes(pickle.dumps(cases[:count]))
        command = [*python, HERE / "native_probe.py", folder / "cases", folder / "results", *library_file]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(HERE.parents[1])} | variables, check=True)
        return pickle.loads((folder / "results").read_bytes())

    return run


@pytest.mark.parametrize("path", PATHS)
def test_each_path_is_near_pytorch(path, networks, cases):
    for (weights, heads, silence, _, streams), results in zip(
        networks, play_cases(cases, library.load(path)), strict=True
    ):
        for ours, expected in zip(
            results, play(EagerEngine(weights.network(), heads, silence), streams), strict=True
        ):
            for own, reference, error in zip(ours, expected, (0.06, 0.06, 0.08), strict=True):
                scored = np.isfinite(own)
                assert own.shape == reference.shape and scored.any() and not np.isnan(own).any()
                assert np.linalg.norm((own - reference)[scored]) < error * np.linalg.norm(reference[scored])


@pytest.mark.parametrize("path", FUSED_PATHS)
@pytest.mark.parametrize("threads", [1, 3])
def test_paths_and_threads_change_no_bit(path, threads, cases, best):
    np.testing.assert_equal(play_cases(cases, library.load(path), threads), best)


@pytest.mark.parametrize("path", PATHS)
def test_a_batch_changes_no_bit(path, cases):
    alone = [(*parts, [stream]) for *parts, streams in cases for stream in streams]
    solo, batched = (sum(play_cases(each, library.load(path)), []) for each in (alone, cases))
    np.testing.assert_equal(solo, batched)


def test_a_shortlist_has_exact_logits_for_the_special_and_the_wanted_tokens(networks, best):
    left_out = 0
    for (weights, heads, silence, shortlist, streams), results in zip(networks, best, strict=True):
        [whole] = play_cases([(weights.dimensions, heads, pack(weights, silence), streams)], None)
        for stream, (_, logits, _), (_, expected, _) in zip(streams, results, whole, strict=True):
            scored = np.isfinite(logits)
            np.testing.assert_equal(logits[scored], expected[scored])
            assert (
                scored[:, stream.tokens].all()
                and scored[:, shortlist.first_special if shortlist else 0 :].all()
            )
            assert (scored.sum(1) >= min(LENGTH, logits.shape[1] // 4)).all()
            left_out += (~scored).sum()
    assert left_out


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_the_usable_paths_are_those_that_linux_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    avx512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
    needs = {
        "avx2": {"avx2", "fma"},
        "avx-vnni": {"avx_vnni"},
        "avx512": avx512,
        "avx512-vnni": {"avx512_vnni", *avx512},
    }
    assert set(PATHS) == {
        "plain",
        *(path for path, own in (needs | {"neon": {"asimddp"}}).items() if own <= flags),
    }


def compile_with(folder, *flags):
    """Compiles with Zig's Clang, and links with the system's compiler, which has the sanitiser's library."""
    headers = Path(ziglang.__file__).parent / "lib" / "include"
    command = [sys.executable, "-m", "ziglang", "clang", *build.FLAGS, "-fPIC", "-ffreestanding", *flags]
    command += ["-O1", "-Wno-pass-failed", "-isystem", headers]
    subprocess.run([*command, "-c", build.SOURCES / "network.c", "-o", folder / "own.o"], check=True)
    subprocess.run(["gcc", "-shared", folder / "own.o", "-o", folder / "own.so"], check=True)
    return folder / "own.so"


@pytest.mark.extended
@needs_avx2
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("path", [PATHS[0], "plain"])
def test_sanitisers_find_nothing(path, cases, probe, tmp_path):
    processor = "x86-64" if path == "plain" else "native"
    file = compile_with(
        tmp_path, f"-march={processor}", "-fsanitize=address,undefined", "-fsanitize-trap=undefined"
    )
    assert b"__asan_report_store" in file.read_bytes()
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    variables = {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    np.testing.assert_equal(
        probe([sys.executable], file, **variables)[1], play_cases(cases, library.load(path))
    )


@pytest.mark.extended
@needs_avx2
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize(
    "macro",
    [
        macro
        for path, macro in {
            "avx512-vnni": "__AVX512VNNI__",
            "avx512": "__AVX512BW__",
            "avx-vnni": "__AVXVNNI__",
        }.items()
        if path not in PATHS
    ],
)
def test_x86_paths_that_cannot_run_here_agree_with_their_intrinsics_emulated(macro, cases, best, tmp_path):
    flags = ["-march=x86-64-v3", f"-D{macro}", f"-I{HERE / 'emulated'}"]
    np.testing.assert_equal(play_cases(cases, library.open_library(compile_with(tmp_path, *flags))), best)


@pytest.mark.extended
@needs_avx2
@pytest.mark.skipif(not (ARM_ROOT / "installed").exists(), reason="run `make install-arm`")
@pytest.mark.parametrize(
    ("processor", "paths"), [("neoverse-n1", ["neon", "plain"]), ("cortex-a72", ["plain"])]
)
def test_arm_finds_its_paths_and_gives_the_same_bits(processor, paths, probe, best):
    build.build(build.LIBRARIES, "aarch64-linux", paths)
    python = ["qemu-aarch64", "-cpu", processor, "-L", ARM_ROOT, ARM_ROOT / "usr/bin/python3.11"]
    found, results = probe(
        python, PYTHONPATH=f"{HERE.parents[1]}:{ARM_ROOT / 'packages'}", CED_VECTORS="", count=6
    )
    assert found == paths
    np.testing.assert_equal(results, best[:6])


@pytest.mark.extended
@needs_avx2
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_an_old_x86_processor_gets_the_plain_path():
    program = "from ced.engine.native.library import chosen_path; print(chosen_path())"
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", program]
    assert subprocess.check_output(command, env=os.environ | {"CED_VECTORS": ""}, text=True) == "plain\n"
