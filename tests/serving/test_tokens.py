"""Short-lived tokens, minted by the vendors' own clients on a real server."""

import base64
import json
import logging
import random
import time
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from hearing import matches
from live_server import PATIENCE_SECONDS, pcm, read_all, read_until, running_server, spoken, wait_until
from media import g711
from spoken import silence
from starlette.routing import WebSocketRoute
from websockets.exceptions import InvalidStatus

from ced.serving import auth
from ced.serving.app import create_app
from ced.serving.auth import MAX_TOKEN_CHARACTERS, Signer, Token
from ced.serving.deepgram import calls
from ced.serving.openai import realtime

openai = pytest.importorskip("openai")
deepgram = pytest.importorskip("deepgram")

KEY, OTHER_KEY = "k3Yq8vB1xZ0mN7pL5tR2wA9s", "u7Hd2cF9jW4eS6aG1bV8nM3x"
LATER = 10**10  # a time at which to issue a token, so that it cannot expire during the test
RAW = {"encoding": "linear16", "sample_rate": 16000}


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny, api_keys=(KEY, OTHER_KEY), allowed_origins=("https://app.example",)) as server:
        yield server


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=PATIENCE_SECONDS) as client:
        yield client


@pytest.fixture(scope="module")
def secrets(server):
    url = f"{server.http_url}/v1"
    with openai.OpenAI(api_key=KEY, base_url=url, max_retries=0, _strict_response_validation=True) as client:
        yield client.realtime.client_secrets


@pytest.fixture(params=["client_secret", "grant"])
def token(request, server, secrets, http):
    if request.param == "client_secret":
        return secrets.create().value
    return deepgram_client(server, http, api_key=KEY).auth.v1.tokens.grant(ttl_seconds=600).access_token


def deepgram_client(server, http, **credential):
    urls = {"base": server.http_url, "agent_rest": server.http_url}
    local = deepgram.DeepgramClientEnvironment(production=server.ws_url, agent=server.ws_url, **urls)
    return deepgram.DeepgramClient(environment=local, httpx_client=http, **credential)


def bearer(credential):
    return {"Authorization": f"Bearer {credential}"}


def transcription(**audio_input):
    return {"type": "transcription", "audio": {"input": audio_input}}


def created(server, credential, **query):
    """The first event of a Realtime session that is opened as a browser would."""
    offer = {"subprotocols": ["realtime", f"openai-insecure-api-key.{credential}"]}
    with server.socket("/v1/realtime", offer, **query) as socket:
        return json.loads(socket.recv(PATIENCE_SECONDS))


def refusal(server, credential):
    with pytest.raises(InvalidStatus) as raised:
        created(server, credential)
    assert raised.value.response.status_code == 401
    return json.loads(raised.value.response.body)["error"]["message"]


def test_a_token_opens_every_protocol_in_every_way(server, token):
    ways = [
        ({"subprotocols": ["realtime", f"openai-insecure-api-key.{token}"]}, {}, "realtime"),
        ({"subprotocols": ["bearer", token, "x-deepgram-session-id", "1"]}, {}, "bearer"),
        ({"subprotocols": ["token", token]}, {}, "token"),
        ({"additional_headers": bearer(token)}, {}, None),
        ({}, {"api_key": token}, None),
    ]
    routes = create_app(server.service).routes
    paths = [each.path for each in routes if isinstance(each, WebSocketRoute) and each.path.startswith("/v")]
    assert {"/v1/stream", "/v1/listen", "/v2/listen", "/v1/realtime"} <= set(paths)
    for path in paths:
        for options, query, chosen in ways:
            wait_until(lambda: not server.service.sessions)
            query = query | (RAW | {"model": "flux-general-en"} if path.endswith("listen") else {})
            with server.socket(path, options | {"origin": "https://app.example"}, **query) as socket:
                assert socket.subprotocol == chosen and len(server.service.sessions) == 1


def test_deepgrams_client_transcribes_with_a_grant(server, http, clips, monkeypatch):
    monkeypatch.setattr(calls, "time", SimpleNamespace(time=lambda: LATER))
    grant = deepgram_client(server, http, api_key=KEY).auth.v1.tokens.grant(ttl_seconds=600)
    claims = json.loads(base64.urlsafe_b64decode(grant.access_token.split(".")[1] + "=="))
    assert grant.expires_in == 600 and claims["exp"] == LATER + 600
    browser = deepgram_client(server, http, access_token=grant.access_token)
    with browser.listen.v1.connect(model="nova-3", **RAW) as connection:
        connection.send_media(pcm(clips["word"].samples))
        connection.send_close_stream()
        heard = [each.channel.alternatives[0].transcript for each in connection if each.type == "Results"]
    assert spoken(" ".join(heard)) == ["hello"]


def test_a_client_secrets_settings_are_those_of_its_sessions(server, secrets, clips, monkeypatch):
    monkeypatch.setattr(realtime, "time", SimpleNamespace(time=lambda: LATER))
    hints = {"model": "gpt-live-transcribe", "languages": ["en"], "keywords": ["KITCHEN"]}
    session = transcription(transcription=hints, format={"type": "audio/pcmu"})
    secret = secrets.create(session=session, expires_after={"anchor": "created_at", "seconds": 7200})
    assert secret.value.startswith("ek_") and secret.session.audio.input.turn_detection is None
    assert secret.expires_at == LATER + 7200
    browser = openai.OpenAI(
        api_key=secret.value, base_url=f"{server.http_url}/v1", websocket_base_url=f"{server.ws_url}/v1"
    )
    with browser.realtime.connect(model="gpt-4o-transcribe") as connection:
        assert connection.recv().session.audio.input.transcription.keywords == ["KITCHEN"]
        audio = g711(np.append(clips["kitchen"].samples, silence(1.5)), "mulaw")
        connection.input_audio_buffer.append(audio=base64.b64encode(audio).decode())
        connection.input_audio_buffer.commit()
        while not (event := connection.recv()).type.endswith("completed"):
            assert "speech" not in event.type and event.type != "error"
    assert "KITCHEN" in event.transcript and matches(event.transcript, clips["kitchen"].text)


def test_a_client_secret_keeps_the_detection_that_it_asks_for(server, secrets):
    hints = {"model": "gpt-live-transcribe"}
    secret = secrets.create(session=transcription(transcription=hints, turn_detection={"type": "server_vad"}))
    assert (
        created(server, secret.value)["session"]["audio"]["input"]["turn_detection"]["type"] == "server_vad"
    )


def test_a_token_does_nothing_else(server, http, token):
    posts = ["audio/transcriptions", "audio/translations", "listen", "auth/grant", "realtime/client_secrets"]
    requests = [("POST", f"/v1/{path}") for path in posts] + [("GET", "/v1/models"), ("GET", "/metrics")]
    for method, path in [*requests, ("POST", "/page/subtitles.srt")]:
        reply = http.request(method, server.http_url + path, headers=bearer(token))
        assert reply.status_code == 401 and "only opens a live stream" in reply.text, path
    for path in ("/page/decode", "/page/captions"):
        with server.socket(path, api_key=token, size=1) as socket:
            assert [record["code"] for record in read_all(socket)] == ["unauthorized"]
    with pytest.raises(InvalidStatus, match="403"):
        server.socket("/v1/realtime", {"origin": "https://other.example"}, api_key=token)


def test_a_token_expires_but_its_stream_goes_on(server, token, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    with server.stream(api_key=token) as socket:
        read_until(socket, "ready")
        monkeypatch.setattr(auth, "time", SimpleNamespace(time=lambda: time.time() + 601))
        assert refusal(server, token) == "the token has expired"
        socket.send('{"type": "flush"}')
        read_until(socket, "flushed")
    logged = "".join(record.getMessage() for record in caplog.records if record.name.startswith("ced"))
    assert "expired" in logged and not any(part in logged for part in (KEY, *token.split(".")))


def test_a_token_is_valid_wherever_its_key_is(tiny, server, secrets, http):
    others = deepgram_client(server, http, api_key=OTHER_KEY).auth.v1.tokens.grant(ttl_seconds=3600)
    with running_server(tiny, api_keys=("another", OTHER_KEY)) as replica:
        assert created(replica, others.access_token)["type"] == "session.created"
        assert "no key of this server signed it" in refusal(replica, secrets.create().value)


def test_a_server_without_keys_gives_tokens_that_no_other_takes(tiny, server, http):
    with running_server(tiny) as keyless:
        body = {"session": transcription(turn_detection=None)}
        token = http.post(f"{keyless.http_url}/v1/realtime/client_secrets", json=body).json()["value"]
        assert created(keyless, token)["session"]["audio"]["input"]["turn_detection"] is None
    assert "no key of this server signed it" in refusal(server, token)


def test_any_change_spoils_a_token():
    signer, token = Signer([KEY]), Token(2e9, b'{"include": null}')
    text = signer.mint(KEY, token)
    assert signer.verified(text) == signer.verified(f"ek_{text}") == token
    assert text != signer.mint(KEY, token)
    for at, character in enumerate(text):
        assert signer.verified(text[:at]) is None
        for other in {"A", "z", ".", "=", "é", ""} - {character}:
            assert signer.verified(text[:at] + other + text[at + 1 :]) is None


def test_the_longest_token_fits_a_handshake_and_more_is_refused(server, secrets):
    letters = random.Random(0)
    terms = ["".join(letters.choices("abcdefghijklmnopqrstuvwxyz", k=10)) for _ in range(1000)]
    secret = secrets.create(session=transcription(transcription={"keywords": terms[:510]})).value
    assert len(secret) > 0.95 * MAX_TOKEN_CHARACTERS
    assert created(server, secret)["session"]["audio"]["input"]["transcription"]["keywords"] == terms[:510]
    with pytest.raises(openai.APIStatusError, match=r"in session\.update"):
        secrets.create(session=transcription(transcription={"keywords": terms}))


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("auth/grant", "", 200, '"expires_in":30}'),
        ("auth/grant", '{"ttl_seconds": 3601}', 400, "ttl_seconds: it must be at most 3600"),
        ("auth/grant", '{"ttl_seconds": NaN}', 400, "ttl_seconds"),
        ("auth/grant", '{"ttl": 5}', 400, "only ttl_seconds"),
        ("auth/grant", "[]", 400, "JSON object"),
        ("auth/grant", " " * 300_000, 413, "over the limit"),
        ("realtime/client_secrets", '{"expires_after": {"seconds": 9}}', 400, "expires_after.seconds"),
        ("realtime/client_secrets", '{"session": {"type": "realtime"}}', 400, "'transcription'"),
        ("realtime/client_secrets", '{"session": "\\ud800"}', 400, "not JSON"),
        ("realtime/client_secrets", {"transcription": {"language": "xx"}}, 400, "unknown language"),
        ("realtime/client_secrets", {"noise_reduction": {}}, 200, '"param":"noise_reduction"'),
        ("realtime/calls", "v=0", 404, "WebRTC"),
        ("realtime/transcription_sessions", "{}", 404, "use /v1/realtime/client_secrets"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_request_for_a_token_is_checked(server, http, path, body, status, cause):
    content = body if isinstance(body, str) else json.dumps({"session": transcription(**body)})
    reply = http.post(f"{server.http_url}/v1/{path}", content=content, headers=bearer(KEY))
    assert reply.status_code == status and cause in reply.text
    assert (reply.headers.get("cache-control") == "no-store") == (status == 200)


@pytest.mark.parametrize("path", ["auth/grant", "realtime/client_secrets"])
def test_minting_needs_a_key(server, http, path):
    for headers in ({}, bearer("wrong")):
        assert http.post(f"{server.http_url}/v1/{path}", headers=headers).status_code == 401
