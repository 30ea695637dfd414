"""A checkpoint made ready to stream: with its adapter merged in, or else with the stock silence memory."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ced.errors import ModelError
from ced.whisper.adapter import Adapter, identifying_bytes, read_metadata
from ced.whisper.shortening import short_silence
from ced.whisper.silence import Silence
from ced.whisper.weights import Floats, Weights, fits


@dataclass(frozen=True)
class Adapted:
    weights: Weights
    silence: Silence
    commit_head: dict[str, Floats]  # empty without one
    checkpoint_fingerprint: str
    adapter_path: Path | None

    def names(self, precision: str) -> dict[str, Any]:
        """What a model says that it is."""
        path = self.adapter_path
        identity = f"{self.checkpoint_fingerprint} {precision}".encode() + (
            identifying_bytes(path) if path else b""
        )
        return {
            "checkpoint_fingerprint": self.checkpoint_fingerprint,
            "fingerprint": hashlib.sha256(identity).hexdigest()[:32],
            "adapter_name": path.stem if path else None,
        }


def adapt(stock: Weights, adapters: list[Path], is_required: bool) -> Adapted:
    """With the first of `adapters` that was trained for these weights."""
    known_as = stock.fingerprints()
    for path in adapters:
        if fits(read_metadata(path), known_as):
            adapter = Adapter.read(path)
            return Adapted(
                adapter.merged_into(stock), adapter.silence, adapter.commit_head, known_as[0], path
            )
        if is_required:
            trained_for = Adapter.read(path).checkpoint_name
            raise ModelError(f"adapter {path} was trained for '{trained_for}', not for these weights")
    return Adapted(stock, short_silence(stock), {}, known_as[0], None)
