"""A real `ced serve` on loopback, as a child process."""

import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from ced.engine.native.store import store_dir
from ced.errors import CedError

STOP_SECONDS = 30

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class ChildServer:
    url: str
    ready_seconds: float

    def metrics(self) -> dict[str, float]:
        """Each sample by its name and its label values. Memory and CPU time are there only on Linux."""
        with _DIRECT.open(f"{self.url}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return {
            " ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples
        }


def resident_mb(metrics: Mapping[str, float]) -> float | None:
    size = metrics.get("process_resident_memory_bytes")
    return None if size is None else round(size / 1e6, 1)


@contextmanager
def child_server(flags: Mapping[str, Any]) -> Iterator[ChildServer]:
    """`flags` are keywords of `ced serve`. Of the caller's CED_* variables, only the engine's reach it."""
    command = [sys.executable, "-m", "ced", "serve", "--host=127.0.0.1", "--port=0"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value is not None]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CED_")}
    variables["CED_CACHE_DIR"] = str(store_dir().parent)
    variables["CED_VECTORS"] = os.environ.get("CED_VECTORS", "")
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder) / "log").open("wb") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables)
        try:
            while not (ready := re.search(r"ready at (\S+)\n", path.read_text(errors="replace"))):
                if process.poll() is not None:
                    cause = path.read_text(errors="replace").strip().rpartition("\n")[2]
                    raise CedError(f"the server did not start: {cause.removeprefix('ced: error: ')}")
                time.sleep(0.02)
            yield ChildServer(ready[1], round(time.perf_counter() - started, 2))
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "ced", "--help"], stdout=subprocess.DEVNULL, check=True)
    return round(time.perf_counter() - started, 2)
