"""One file of raw events for each clip and system, named by weights, settings, audio and version."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ced.evaluation.run.traces import Trace
from ced.support.storage import write_atomically

CACHE_VERSION = 1


@dataclass(frozen=True)
class TraceCache:
    folder: Path
    refresh: bool = False  # write, but never read

    def get(self, identity: Mapping[str, Any]) -> Trace | None:
        if self.refresh:
            return None
        try:
            return replace(Trace(**json.loads(self._path(identity).read_bytes())["trace"]), cached=True)
        except (OSError, ValueError, KeyError, TypeError):
            return None  # absent or damaged, so it is computed again

    def put(self, identity: Mapping[str, Any], trace: Trace) -> None:
        record = {"version": CACHE_VERSION, "identity": identity, "trace": asdict(trace)}
        write_atomically({self._path(identity): json.dumps(record).encode()})

    def _path(self, identity: Mapping[str, Any]) -> Path:
        key = hashlib.sha256(json.dumps([CACHE_VERSION, identity], sort_keys=True).encode()).hexdigest()
        return self.folder / key[:2] / f"{key[2:32]}.json"
