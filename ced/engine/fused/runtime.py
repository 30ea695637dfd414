"""Running a graph in ONNX Runtime on arrays that the caller owns."""

from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession, OrtValue, SessionOptions

# The graph y = MatMulInteger(x: uint8, w: int8). Importing `onnx` to write it would double a warm start.
_BYTE_PRODUCT = (
    b'\x08\n:>\n\x18\n\x01x\n\x01w\x12\x01y"\rMatMulInteger\x12\x01g'
    b"Z\t\n\x01x\x12\x04\n\x02\x08\x02Z\t\n\x01w\x12\x04\n\x02\x08\x03b\t\n\x01y\x12\x04\n\x02\x08\x06B\x04\n\x00\x10\x15"
)


def session_options(threads: int = 1) -> SessionOptions:
    options = SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, threads sleep
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # they would keep each peak for good
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # a fault is raised, and needs no line in the log as well
    return options


def open_session(graph: bytes | Path, options: SessionOptions) -> InferenceSession:
    return InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=0)


@cache
def has_exact_products() -> bool:
    """Whether the largest bytes multiply without overflow here: with VNNI or on Arm, and not on plain AVX2.

    The kernels are tried, since ONNX Runtime does not say which it chose.
    """
    session, weights = open_session(_BYTE_PRODUCT, session_options()), np.full((64, 64), 127, np.int8)
    rows = (np.full((count, 64), 255, np.uint8) for count in (2, 7, 40))
    return all((session.run(None, {"x": x, "w": weights})[0] == 64 * 255 * 127).all() for x in rows)


class Call:
    """One run. Nothing is copied in or out, and the interpreter's lock is free while it runs."""

    def __init__(self, session: InferenceSession) -> None:
        self._session, self._binding = session, session.io_binding()
        self._values: list[OrtValue] = []  # which keep their arrays alive

    def give(self, name: str, array: np.ndarray) -> None:
        self._values.append(OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array)))
        self._binding.bind_ortvalue_input(name, self._values[-1])

    def share(self, name: str, output: str, value: OrtValue) -> None:
        self._binding.bind_ortvalue_input(name, value)
        self._binding.bind_ortvalue_output(output, value)

    def want(self, name: str, *shape: int, dtype: type = np.float32) -> np.ndarray:
        """The array that `run` fills."""
        array: np.ndarray = np.empty(shape, dtype)
        self._values.append(OrtValue.ortvalue_from_numpy(array))
        self._binding.bind_ortvalue_output(name, self._values[-1])
        return array

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)
