"""Sending a source of audio that may block, as a microphone, a pipe or a paced file does."""

import asyncio
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future

from numpy.typing import NDArray

LAST_READ_SECONDS = 1.0


async def feed(
    blocks: Iterable[NDArray] | AsyncIterable[NDArray],
    send: Callable[[NDArray], Awaitable[None]],
    end: Callable[[], Awaitable[None]],
) -> None:
    try:
        async for block in blocks if isinstance(blocks, AsyncIterable) else _read_in_threads(iter(blocks)):
            await send(block)
    finally:
        await end()


async def _read_in_threads(blocks: Iterator[NDArray]) -> AsyncIterator[NDArray]:
    def read(result: Future) -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(next(blocks, None))
            except Exception as error:
                result.set_exception(error)

    while True:
        # Python joins an executor's threads at exit, where a read of a silent pipe would hang it.
        result: Future[NDArray | None] = Future()
        thread = threading.Thread(target=read, args=(result,), daemon=True)
        thread.start()
        try:
            block = await asyncio.wrap_future(result)
        except asyncio.CancelledError:
            await asyncio.to_thread(thread.join, LAST_READ_SECONDS)  # the caller is about to close the source
            raise
        if block is None:
            return
        yield block
