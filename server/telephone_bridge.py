"""Transcribe telephone calls: take a provider's media stream, and print each turn as a line of JSON.

python server/telephone_bridge.py [--port 8080] [--url ws://127.0.0.1:8000]

It reads the messages of Twilio's Media Streams: 8 kHz mu-law, as base64 in JSON. Put your agent in `on_turn`.
"""

import argparse
import asyncio
import base64
import json
import os
import sys
from functools import partial
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed, WebSocketException

SETTINGS = {"encoding": "mulaw", "sample_rate": 8000, "turns": "true", "numerals": "true"}
TRACKS = ("inbound", "outbound")
MAX_MESSAGE_BYTES = 64 * 1024
MAX_GAP_MS = 10_000  # lost audio is replaced by up to this much silence
SILENT_MS = b"\xff" * 8  # one millisecond of silence in mu-law


async def on_turn(call: str, track: str, text: str) -> None:
    print(json.dumps({"call": call, "track": track, "text": text}), flush=True)


async def bridge(url: str, provider: ServerConnection) -> None:
    """One call. Each of its tracks gets a stream of its own."""
    try:
        async with asyncio.TaskGroup() as listeners:
            await forward(url, provider, listeners)
    except* (OSError, WebSocketException, ValueError, LookupError, TypeError) as errors:
        print(f"a call's stream was ended: {errors.exceptions[0]!r}", file=sys.stderr)
        await provider.close(1011)


async def forward(url: str, provider: ServerConnection, listeners: asyncio.TaskGroup) -> None:
    call, streams, sent_ms = "", {}, dict.fromkeys(TRACKS, 0.0)
    try:
        while (message := json.loads(await provider.recv()))["event"] != "stop":
            if message["event"] == "start":
                call = message["start"]["callSid"]
            elif message["event"] == "media":
                media, track = message["media"], message["media"].get("track", "inbound")
                audio = base64.b64decode(media["payload"], validate=True)
                start_ms = max(int(media.get("timestamp", 0)), sent_ms[track])
                gap_ms, sent_ms[track] = int(start_ms - sent_ms[track]), start_ms + len(audio) / 8
                if track not in streams:
                    streams[track] = await open_stream(url)
                    listeners.create_task(listen(streams[track], call, track))
                await streams[track].send(SILENT_MS * min(gap_ms, MAX_GAP_MS) + audio)
    except ConnectionClosed:
        pass  # the streams must still be ended, to get their last words
    for stream in streams.values():
        await stream.send('{"type": "end"}')


async def open_stream(url: str) -> ClientConnection:
    key = os.environ.get("CED_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return await connect(f"{url}/v1/stream?{urlencode(SETTINGS)}", additional_headers=headers)


async def listen(stream: ClientConnection, call: str, track: str) -> None:
    async with stream:
        async for event in (json.loads(message) async for message in stream):
            if event["type"] == "turn_end":
                await on_turn(call, track, event["text"])
            elif event["type"] == "error":
                print(f"{call}: {event['message']}", file=sys.stderr)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--url", default="ws://127.0.0.1:8000", help="of `ced serve`")
    arguments = parser.parse_args()
    handler = partial(bridge, arguments.url)
    async with serve(handler, arguments.host, arguments.port, max_size=MAX_MESSAGE_BYTES) as server:
        port = next(iter(server.sockets)).getsockname()[1]
        print(f"ready at ws://{arguments.host}:{port}", file=sys.stderr, flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
