"""Loading the build of the C that suits this processor, and declaring its structs and functions.

A *vector path*, or *path*, is an instruction set for which the C is built, such as "avx2".
"""

import ctypes
import os
import subprocess
import sys
from ctypes import POINTER, Structure, c_bool, c_float, c_int, c_int64, c_uint32, c_uint64, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ced.engine.native.build import LIBRARIES, PATHS, build, library_name, this_target
from ced.errors import ModelError

# These must match the constants in the C.
LANES, GROUP, PADDING, RUN, MAX_NORM = 16, 4, 64, 32, 179
MAX_WIDTH, MAX_SLOTS, MAX_HEAD_SIZE, MAX_VOCABULARY = 8192, 3072, 256, 1 << 16


def _struct(name: str, /, **fields: Any) -> Any:
    return type(name, (Structure,), {"_fields_": list(fields.items())})


# These mirror the structs in the C, where their fields are explained.
Team = _struct(
    "Team",
    **dict.fromkeys(("threads", "is_over", "unclaimed", "unfinished", "count", "pieces"), c_int),
    task=c_void_p,
    job=c_void_p,
)
Work = _struct(
    "Work",
    team=Team,
    **dict.fromkeys(("x", "inner", "attended", "bytes", "starts", "scales"), c_void_p),
    **dict.fromkeys(("multiplying_ticks", "attending_ticks", "all_ticks"), c_uint64),
)
Linear = _struct(
    "Linear", inputs=c_int, outputs=c_int, **dict.fromkeys(("bytes", "scales", "bias", "balance"), c_void_p)
)
FloatLinear = _struct("FloatLinear", inputs=c_int, outputs=c_int, weights=c_void_p, bias=c_void_p)
Norm = _struct("Norm", width=c_int, gain=c_void_p, bias=c_void_p)
Cache = _struct("Cache", slots=c_void_p, capacity=c_int, size=c_int, layer_stride=c_int64)
View = _struct("View", cache=Cache, length=c_int, skipped_start=c_int, skipped_stop=c_int, first_silent=c_int)
Memory = _struct("Memory", cache=Cache, count=c_int, bias=c_float)
Attention = _struct("Attention", heads=c_int, size=c_int, memory=Memory, is_causal=c_bool)
Sublayer = _struct("Sublayer", norm=Norm, inner=Linear, out=Linear)
Block = _struct(
    "Block",
    **dict.fromkeys(("attention", "feed_forward", "cross_attention"), Sublayer),
    audio_key_value=Linear,
    alignment=c_void_p,
)
Stack = _struct(
    "Stack",
    layers=c_int,
    width=c_int,
    blocks=POINTER(Block),
    positions=c_void_p,
    norm=Norm,
    attention=Attention,
)
Encoder = _struct("Encoder", stack=Stack, conv1=FloatLinear, conv2=Linear)
Decoder = _struct("Decoder", stack=Stack, tokens=c_void_p, cross_attention=Attention)
Request = _struct(
    "Request",
    position=c_int,
    rows=c_int,
    kept=c_int,
    self_view=View,
    audio=View,
    columns=c_void_p,
    alignment=c_void_p,
)
Shortlist = _struct(
    "Shortlist",
    project=FloatLinear,
    estimate=Linear,
    exact=Linear,
    length=c_int,
    first_special=c_int,
    tail_gain=c_float,
)
Wanted = _struct("Wanted", tokens=c_void_p, count=c_int)

_ARGUMENTS: dict[str, list[Any]] = {  # each function takes a `Work` first, and then these
    "ced_help": [],
    "ced_encode": [POINTER(Encoder), POINTER(Request), c_int, c_void_p],
    "ced_commit": [POINTER(Decoder), c_void_p, c_int, POINTER(Cache), c_int],
    "ced_decode": [POINTER(Decoder), POINTER(Request), c_int, c_void_p, c_void_p],
    "ced_linear": [POINTER(Linear), c_void_p, c_int, c_void_p],
    "ced_shortlist": [POINTER(Shortlist), c_void_p, c_int, POINTER(Wanted), c_void_p, c_void_p],
}


def chosen_path() -> str:
    """Returns the fastest vector path that this processor has, unless CED_VECTORS names another."""
    usable = usable_paths()
    if (path := os.environ.get("CED_VECTORS") or usable[0]) not in usable:
        raise ModelError(f"CED_VECTORS is {path!r}, and this processor can run {', '.join(usable)}")
    return path


@cache
def usable_paths() -> list[str]:
    architecture = this_target().partition("-")[0]
    has = _x86_paths() if architecture == "x86_64" else {"neon": _has_arm_dot_product()}
    return [path for path in PATHS[architecture] if path == "plain" or has[path]]


@cache
def load(path: str) -> ctypes.CDLL:
    file = LIBRARIES / library_name(path, this_target())
    try:
        # A library's name depends on the C's text. An editable install has the compiler, so it builds a
        # missing library here.
        if not file.exists() and find_spec("ziglang"):
            build(LIBRARIES, this_target(), [path])
        return open_library(file)
    except (OSError, subprocess.CalledProcessError) as error:
        raise ModelError(
            f"the native engine is not built for this system, so install ced again: {error}"
        ) from error


def open_library(file: Path) -> ctypes.CDLL:
    """Loads a library. ctypes releases the GIL during each call to its functions."""
    library = ctypes.CDLL(str(file))
    for name, arguments in _ARGUMENTS.items():
        function = getattr(library, name)
        function.argtypes, function.restype = [POINTER(Work), *arguments], None
    return library


def _x86_paths() -> dict[str, bool]:
    """Says which paths can run, by the CPUID bits in Intel's manual.

    The processor must have a path's instructions, and the operating system must save its registers when it
    switches threads. Leaf -1 says which registers it saves.
    """
    cpuid = load("plain").ced_cpuid
    cpuid.restype = c_uint32
    eax, ebx, ecx = range(3)

    def has(leaf: int, subleaf: int, register: int, *bits: int) -> bool:
        return leaf <= cpuid(0, 0, eax) and all(cpuid(leaf, subleaf, register) >> bit & 1 for bit in bits)

    # In order: FMA, MOVBE, OSXSAVE, AVX and F16C. The 256-bit registers are saved. BMI1, AVX2 and BMI2.
    avx2 = has(1, 0, ecx, 12, 22, 27, 28, 29) and has(-1, 0, eax, 1, 2) and has(7, 0, ebx, 3, 5, 8)
    # In order: the 512-bit registers are saved. AVX-512 F, DQ, CD, BW and VL.
    avx512 = avx2 and has(-1, 0, eax, 5, 6, 7) and has(7, 0, ebx, 16, 17, 28, 30, 31)
    return {
        "avx2": avx2,
        "avx-vnni": avx2 and cpuid(7, 0, eax) >= 1 and has(7, 1, eax, 4),
        "avx512": avx512,
        "avx512-vnni": avx512 and has(7, 0, ecx, 11),
    }


def _has_arm_dot_product() -> bool:
    if sys.platform == "win32":
        # 43 is PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE.
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(43))
    if sys.platform == "darwin":
        return True
    return bool(ctypes.CDLL(None).getauxval(16) >> 20 & 1)  # HWCAP_ASIMDDP of AT_HWCAP
