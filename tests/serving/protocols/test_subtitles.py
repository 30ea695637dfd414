"""The route that gives the page its subtitles. tests/frontend compares them with a command's."""

import httpx
import pytest
from live_server import PATIENCE_SECONDS, running_server

from ced.serving.protocols.subtitles import MAX_BYTES, MAX_SEGMENT_CHARACTERS, MAX_SEGMENT_WORDS

PATH = "/page/subtitles.srt"


@pytest.fixture(scope="module")
def http(tiny):
    options = {"headers": {"Authorization": "Bearer key"}, "trust_env": False, "timeout": PATIENCE_SECONDS}
    with running_server(tiny, api_keys=("key",)) as server:  # noqa: SIM117
        with httpx.Client(base_url=server.http_url, **options) as http:
            yield http


def part(text="Hi", start=1.0, words=1):
    word = {"text": "Hi", "start": start, "end": 1.5, "confidence": 1}
    return {"commits": [{"text": text, "words": [word] * words, "audio_time": 2}]}


def test_a_stream_that_broke_off_keeps_its_words(http):
    assert http.post(PATH, json=[part()]).text == "1\n00:00:01,000 --> 00:00:02,000\nHi\n\n"
    assert http.post("/page/subtitles.vtt", json=[]).text == "WEBVTT\n\n"


REFUSED = {
    "wrong key": ({"json": [], "headers": {"Authorization": "Bearer other"}}, 401, "unauthorized"),
    "other site": ({"json": [], "headers": {"Origin": "https://other.example"}}, 403, "forbidden_origin"),
    "not json": ({"content": b"\xff{"}, 400, "bad_message"),
    "no commits": ({"json": [{}]}, 400, "bad_message"),
    "no number": ({"json": [part(start="NaN")]}, 400, "bad_message"),
    "no time": ({"json": [part(start=1e308)]}, 400, "bad_message"),
    "words": ({"json": [part(words=MAX_SEGMENT_WORDS + 1)]}, 413, "too_large"),
    "characters": ({"json": [part("x" * (MAX_SEGMENT_CHARACTERS + 1))]}, 413, "too_large"),
    "undeclared bytes": ({"content": [b" " * MAX_BYTES, b"[]"]}, 413, "too_large"),
}


@pytest.mark.parametrize(("sent", "status", "code"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_their_cause_and_free_their_place(http, sent, status, code):
    response = http.post(PATH, **sent)
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert "ced_uploads_open 0.0" in http.get("/metrics").text
