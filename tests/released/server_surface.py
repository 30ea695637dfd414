"""What a running `ced serve` answers, as data: routes, query parameters, messages, errors and metrics."""

import asyncio
import base64
import json
import signal
import time
from contextlib import ExitStack, suppress
from urllib.parse import urlencode

import httpx
import numpy as np
from as_a_user import EVERY_SETTING, SAMPLES, SETTINGS, public_bases, read_int16
from live_server import PATIENCE_SECONDS, read_all, read_until, server_process, wait_until
from prometheus_client.parser import text_string_to_metric_families
from superset import shape, shapes_by_type
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from ced.serving.client import ServingError, stream_events
from ced.serving.client import connect as connect_client

QUERIES = SETTINGS | {
    "keyterms": ["Siobhan"],
    "max_speakers": [],  # it needs the speaker model
    "encoding": ["s16le", "f32le", "mulaw", "alaw", "webm", "ogg", "auto"],
    "progress": [False, True],
    "api_key": ["unneeded"],
}
CONVERSATION_QUERY = {"sample_rate": 16_000, "encoding": "s16le", "channels": 1, "language": "en"}
CONVERSATION_QUERY |= dict.fromkeys(["progress", "turns", "revise", "translate"], "true")
CONVERSATION = [
    {"sample": "kitchen"},
    {"type": "keep_alive"},
    {"type": "flush"},
    {"type": "configure", "look_ahead_ms": 640, "chunk_ms": 320},
    {"sample": "weather"},
    {"type": "end"},
]
KEY = "released-key"
# The smallest limits, so that each is soon met.
STRICT_FLAGS = ["--idle-seconds", "2", "--max-message-bytes", "1000"]


def converse(server, query, sent):
    """The answers to these messages. A `sample` stands for the bundled one's bytes."""
    with server.stream(**query) as socket:
        for message in sent:
            socket.send(
                read_int16(message["sample"]).tobytes() if "sample" in message else json.dumps(message)
            )
        return read_all(socket)


def describe_server(server):
    """In this order, since metrics appear with use. It needs `--max-streams 2`, and stops the server."""
    with httpx.Client(base_url=server.http_url, trust_env=False, timeout=PATIENCE_SECONDS) as http:
        return {
            "routes": _routes(http),
            "info": _info(http),
            "queries": _queries(server),
            "client": asyncio.run(_client(server.ws_url)),
            "deepgram": _deepgram(server) | _prerecorded(http),
            "openai": _realtime(server) | _uploads(http),
            "errors": _errors(server) | _errors_at_limits(),
            "metrics": _metrics(http),
            "notices": _notices(server),
        }


def _answer(response):
    kind = response.headers["content-type"].partition(";")[0]
    body = {"body": shape(response.json())} if kind == "application/json" else {}
    return {"status": response.status_code, "content_type": kind, **body}


def _routes(http):
    probes = {path: {"status": http.get(path).status_code} for path in ("/healthz", "/readyz")}
    return probes | {path: _answer(http.get(path)) for path in ("/", "/metrics", "/v1/info", "/v1/models")}


def _info(http):
    info = http.get("/v1/info").json()
    del info["version"]
    # A range may widen. Its released ends are among the queries.
    info["limits"] = {name: end for name, end in info["limits"].items() if not isinstance(end, list)}
    for name in ("max_prompt_characters", "max_keyterms", "max_keyterm_characters"):
        del info["limits"][name]
    return info


def _queries(server):
    def ready(**query):
        first = server.exchange([], **query)[0]
        return {name: first.get(name) for name in ("type", *QUERIES) if name in first}

    defaults = ready()
    described = {"defaults": defaults, "all at once": ready(**EVERY_SETTING)}
    for name, values in QUERIES.items():
        for value in values:
            text = json.dumps(value) if isinstance(value, bool) else value
            changes = {key: now for key, now in ready(**{name: text}).items() if now != defaults.get(key)}
            described[f"{name}={text}"] = changes or "defaults"
    return described


async def _client(url):
    notices = []
    options = {"api_key": "unneeded", "reconnect_seconds": 0, "on_notice": notices.append, "ssl": None}
    async with connect_client(url, **options, **EVERY_SETTING) as stream:
        await stream.configure(look_ahead_ms=400, chunk_ms=400)
        await stream.send(read_int16("demo"))
        await stream.flush()
        await stream.end()
        events = [event async for event in stream]
    whole = [event async for event in stream_events(url, [read_int16("word")], **EVERY_SETTING)]
    try:
        async with connect_client(url, language="Elvish"):
            error = None
    except ServingError as refusal:
        error = {"code": refusal.code, "bases": public_bases(type(refusal))}
    return {
        "classes": sorted({type(event).__name__ for event in events}),
        "settings": {name: stream.ready[name] for name in EVERY_SETTING},
        "stream_events": type(whole[-1]).__name__,
        "error": error,
    }


def _socket(server, path, **options):
    return connect(server.ws_url + path, proxy=None, open_timeout=PATIENCE_SECONDS, **options)


def _deepgram(server):
    query = {"encoding": "linear16", "sample_rate": 16_000, "utterance_end_ms": 1000}
    query |= dict.fromkeys(["interim_results", "vad_events", "punctuate"], "true")
    with _socket(server, f"/v1/listen?{urlencode(query)}") as socket:
        socket.send(read_int16("kitchen").tobytes() + bytes(64_000))
        for kind in ("KeepAlive", "Finalize", "Configure", "Unknown", "CloseStream"):
            socket.send(json.dumps({"type": kind}))
        return shapes_by_type(read_all(socket))


def _prerecorded(http):
    query = {"smart_format": "true", "utterances": "true", "detect_language": "true"}
    body = (SAMPLES / "word.wav").read_bytes()
    return {"pre-recorded": _answer(http.post("/v1/listen", params=query, content=body))}


def _realtime(server):
    audio = {"input": {"format": {"type": "audio/pcm", "rate": 16_000}, "transcription": {"language": "en"}}}
    speech = base64.b64encode(read_int16("kitchen").tobytes() + bytes(64_000)).decode()
    with _socket(server, "/v1/realtime") as socket:
        for message in (
            {"type": "session.update", "session": {"type": "transcription", "audio": audio}},
            {"type": "input_audio_buffer.clear"},
            {"type": "unknown"},
            {"type": "input_audio_buffer.append", "audio": speech},
        ):
            socket.send(json.dumps(message))
        return shapes_by_type(read_until(socket, "conversation.item.input_audio_transcription.completed"))


def _uploads(http):
    forms = {name: {"response_format": name} for name in ("json", "text", "srt", "vtt", "verbose_json")}
    forms["verbose_json"]["timestamp_granularities[]"] = ["segment", "word"]
    forms["stream"] = {"stream": "true"}
    files = {"file": (SAMPLES / "word.wav").read_bytes()}
    translation = _answer(http.post("/v1/audio/translations", files=files))
    return {"translation": translation} | {
        f"upload as {name}": _answer(http.post("/v1/audio/transcriptions", data=form, files=files))
        for name, form in forms.items()
    }


def _fault(server, frames, options=None, **query):
    with server.stream(options, **query) as socket:
        for frame in frames:
            socket.send(frame)
        error = next((message for message in read_all(socket) if message["type"] == "error"), None)
    return {"error": error and error | {"message": shape(error["message"])}, "close": socket.close_code}


def _errors(server):
    end = '{"type": "end"}'
    errors = {
        "an unknown parameter": _fault(server, [], misspelt=1),
        "a parameter out of range": _fault(server, [], chunk_ms=-20),
        "a bad configure": _fault(server, ['{"type": "configure", "chunk_ms": -20}', end]),
        "not JSON": _fault(server, ["hello", end]),
        "an unknown type": _fault(server, ['{"type": "unknown"}', end]),
        "NaN": _fault(server, [np.full(16_000, np.nan, "<f4").tobytes()], encoding="f32le"),
    }
    try:
        _fault(server, [end], {"origin": "https://elsewhere.example"})
    except InvalidStatus as refusal:
        errors["another site's page"] = refusal.response.status_code
    with ExitStack() as held:
        sockets = [held.enter_context(server.stream()) for _ in range(2)]
        errors["a full server"] = _fault(server, [])
        for socket in sockets:
            socket.send(end)
            read_all(socket)
    return errors


def _errors_at_limits():
    with server_process(*STRICT_FLAGS, CED_API_KEY=f"another-key-1,{KEY}") as server:
        return {
            "no key": _fault(server, []),
            "too large": _fault(server, [bytes(2000)], api_key=KEY),
            "idle": _fault(server, [], {"subprotocols": ["bearer", KEY]}),
            "metrics without a key": _metrics_status(server, None),
            "metrics with a bearer": _metrics_status(server, {"Authorization": f"Bearer {KEY}"}),
            "metrics with a token": _metrics_status(server, {"Authorization": f"Token {KEY}"}),
        }


def _metrics_status(server, headers):
    url = f"{server.http_url}/metrics"
    return httpx.get(url, headers=headers, trust_env=False, timeout=PATIENCE_SECONDS).status_code


def _metrics(http):
    """Each series as an alert would name it. Of the labels' values, the docs give only the error codes."""
    described = {}
    for family in text_string_to_metric_families(http.get("/metrics").text):
        if family.name.startswith("ced_") and not family.name.endswith("_created"):
            described[family.name] = {
                "type": family.type,
                "series": sorted(set(map(_series, family.samples))),
            }
    return described


def _series(sample):
    labels = [f"code={value}" if name == "code" else name for name, value in sample.labels.items()]
    return " ".join([sample.name, *(label for label in labels if label != "le")])


def _lag_after_a_stall(server, socket):
    """Pausing the process makes a slow server of any machine."""
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(0.1)
    server.process.send_signal(signal.SIGCONT)
    with suppress(TimeoutError):
        while True:
            if (message := json.loads(socket.recv(0)))["type"] == "lag":
                return message
    return None


def _notices(server):
    """The last of them come from a server that is stopped while it is far behind."""
    with server.stream(progress="true") as socket:
        socket.send(read_int16("word").tobytes())
        messages = read_until(socket, "progress")
    with server.stream(language="en") as socket:
        socket.send(np.tile(read_int16("demo"), 3).tobytes())
        messages.append(wait_until(lambda: _lag_after_a_stall(server, socket)))
        server.process.send_signal(signal.SIGTERM)
        messages += read_all(socket)
    notices = [message for message in messages if message["type"] in ("ready", "lag", "progress", "closing")]
    return shapes_by_type(notices) | {"last": messages[-1]["type"], "close": socket.close_code}
