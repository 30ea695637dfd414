"""How a server is set up, apart from its model and its address."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ced.serving.limits import Limits

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000


@dataclass(frozen=True)
class ServerConfig:
    limits: Limits = field(default_factory=Limits)
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    allowed_origins: tuple[str, ...] = ()
    workers: int = 1  # pairs of threads
    stream_defaults: Mapping[str, Any] = field(default_factory=dict)  # keywords of `Model.stream`
    require_key: bool = False  # without keys, other machines are refused

    @property
    def step_threads(self) -> int:
        return 2 * self.workers


def split_list(values: Iterable[str] | None) -> tuple[str, ...]:
    """The entries of a repeated flag, each of which may be a list with commas."""
    return tuple(entry for value in values or () for entry in value.replace(",", " ").split())
