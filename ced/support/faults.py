"""A fault must not cost the text that came before it."""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from ced.errors import AudioError

T = TypeVar("T")


class UntilFault(Generic[T]):
    """A source that merely ends where it would raise. Deal with what it gave, and then call `raise_fault`."""

    def __init__(self, source: Iterable[T], kind: type[Exception] = AudioError) -> None:
        self._source, self._kind = source, kind
        self.fault: Exception | None = None

    def __iter__(self) -> Iterator[T]:
        try:
            yield from self._source
        except self._kind as fault:
            self.fault = fault

    def raise_fault(self) -> None:
        if self.fault:
            raise self.fault
