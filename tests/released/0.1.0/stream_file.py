"""Stream a recording to a ced server, and print the words as they are committed.

python server/stream_file.py talk.mp3 [ws://127.0.0.1:8000]
"""

import asyncio
import os
import sys

from ced import Commit
from ced.audio.files import AudioReader
from ced.serving.client import stream_events


async def main(path: str, url: str = "ws://127.0.0.1:8000") -> None:
    with AudioReader(path) as audio:
        key = os.environ.get("CED_API_KEY")
        async for event in stream_events(url, audio, sample_rate=audio.sample_rate, api_key=key):
            if isinstance(event, Commit):
                print(event.text, end="", flush=True)
    print()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
