"""Ctrl-C. It ends a command without a traceback. In recognition it first requests a clean stop."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

INTERRUPTED_EXIT_CODE = 130


def interrupt(number: int, frame: FrameType | None) -> None:
    """A signal handler that raises KeyboardInterrupt, but waits until any import under way has ended.

    An extension module that is interrupted while it loads raises ImportError, or aborts the process.
    """
    importer = None  # the frame that began the outermost import
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            importer = frame.f_back
        frame = frame.f_back
    if importer is None:
        raise KeyboardInterrupt
    if importer.f_trace is _raise_interrupt:  # a second Ctrl-C during the same import
        os._exit(INTERRUPTED_EXIT_CODE)
    # Python calls a frame's trace function at the frame's next line, which comes after the import. It does
    # so only if the thread has a trace function too.
    importer.f_trace = _raise_interrupt
    sys.settrace(lambda *_: None)


def _raise_interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


@contextmanager
def stop_request() -> Iterator[threading.Event]:
    """Yields an event that the first SIGINT or SIGTERM sets. A second signal raises KeyboardInterrupt."""
    requested = threading.Event()

    def request(number: int, frame: FrameType | None) -> None:
        if requested.is_set():
            interrupt(number, frame)
        requested.set()

    previous = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
