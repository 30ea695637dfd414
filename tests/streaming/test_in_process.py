"""`Model.connect`: streams for asyncio, with no server."""

import asyncio
import threading
from unittest.mock import patch

import numpy as np
import pytest
from live_server import PATIENCE_SECONDS, pcm, pieces

from ced import AudioError, StreamClosedError


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE_SECONDS))


async def converse(model, audio):
    async with model.connect(language="en") as stream:
        with pytest.raises(AudioError):
            await stream.send(np.array([np.nan]))
        for piece in pieces(audio, 9_999):
            await stream.send(piece)
        await stream.flush()
        await stream.configure(keyterms=["Ada"])
        await stream.end()
        with pytest.raises(StreamClosedError):
            await stream.send(audio)
        return [event async for event in stream]


def alone(model, audio):
    stream = model.stream(language="en")
    return stream.feed(audio) + stream.flush() + stream.configure(keyterms=["Ada"]) + stream.finish()


def test_streams_share_batches_and_each_gets_its_own_events(tiny, clips):
    recordings = [pcm(clips[name].samples) for name in ("kitchen", "train", "weather", "digits")]
    engine = tiny.recogniser.engine

    async def together():
        return await asyncio.gather(*(converse(tiny, audio) for audio in recordings))

    with patch.object(engine, "decode", wraps=engine.decode) as decode:
        found = run(together())
    assert max(len(call.args[0]) for call in decode.call_args_list) > 1
    assert found == [alone(tiny, audio) for audio in recordings]


def test_leaving_early_ends_the_stream_and_the_threads(tiny, sample):
    before = set(threading.enumerate())

    async def leave():
        async with tiny.connect() as stream:
            await stream.send(sample.samples)
            await anext(aiter(stream))
        return [event.type async for event in stream]

    assert "done" not in run(leave())
    assert set(threading.enumerate()) <= before


def test_an_error_comes_out_of_the_events(tiny, sample):
    with patch.object(tiny.recogniser.engine, "decode", side_effect=MemoryError), pytest.raises(MemoryError):
        run(converse(tiny, pcm(sample.samples)))
