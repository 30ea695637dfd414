"""The page says what is wrong."""

import signal
from unittest.mock import patch

import numpy as np
import pytest
from live_server import running_server, server_process, spoken
from media import encode
from page_user import (
    Script,
    choose,
    commit,
    copied,
    cue_lines,
    download,
    drop,
    expect_message,
    expect_more_than,
    expect_no_message,
    expect_solid,
    expect_status,
    hurry,
    open_file,
    solid_text,
    visit,
)
from playwright.sync_api import expect

from ced.errors import ModelError
from ced.serving.limits import Limits


def test_a_denied_microphone_says_what_to_do(page, server):
    page.context.clear_permissions()
    page.context.grant_permissions([])
    visit(page, server)
    page.get_by_role("button", name="Start listening").click()
    expect_message(page, "The microphone is blocked. Allow it")
    expect_status(page, "No microphone")
    page.context.grant_permissions(["microphone"])
    page.get_by_role("button", name="Try again").click()
    expect_status(page, "Listening")


@pytest.mark.parametrize("key", ["plain-key", "with/other=characters"])
def test_the_page_asks_for_a_key_until_it_is_right(page, tiny, clips, key):
    with running_server(tiny, api_keys=(key,), stream_defaults={"language": "en"}) as server:
        visit(page, server)
        drop(page, "word.wav", clips["word"].path.read_bytes())
        page.locator("#key-cancel").click()
        expect_message(page, "1 file is waiting: word.wav")
        page.get_by_role("button", name="Start the next").click()
        page.locator("#key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("That key was refused")
        page.locator("#key").fill(key)
        page.keyboard.press("Enter")
        expect_solid(page, "hello")
        assert "hello" in download(page, "SRT")[1].lower()
        assert key not in page.url + page.evaluate("JSON.stringify(localStorage)")


def test_a_full_server_gives_its_reason(page, tiny):
    with running_server(tiny, limits=Limits(max_streams=1)) as server, server.stream():
        visit(page, server)
        page.keyboard.press("Space")
        expect_message(page, "The server is full. The server is at its stream limit")


def test_without_a_server_text_is_saved_and_subtitles_wait_for_it(page, tiny):
    Script(page, [commit("Kept words", 0)])
    with running_server(tiny) as first:
        visit(page, first)
        page.keyboard.press("Space")
        expect_solid(page, "Kept words")
        page.keyboard.press("Escape")
        expect_status(page, "Ready")
    page.get_by_role("button", name="SRT").click()
    expect_message(page, "cannot be reached. Copy and Text still work")
    assert download(page, "Download text")[1] == "Kept words\n"
    assert copied(page) == "Kept words"
    with running_server(tiny, port=first.port):
        assert cue_lines(download(page, "Try again")[1]) == [["Kept words"]]
    expect_no_message(page)


def test_a_silent_file_is_said_to_have_no_speech(page, server, tmp_path):
    visit(page, server)
    open_file(page, encode(tmp_path / "quiet.wav", np.zeros(48_000, np.float32), "pcm_s16le"))
    expect_message(page, "No speech was found in quiet.wav")
    expect(page.get_by_role("log")).to_be_empty()


def test_each_bad_file_gets_its_own_cause(page, server, sample, tmp_path):
    visit(page, server)
    drop(page, "nothing.wav", b"")
    expect_message(page, "nothing.wav. It is empty")
    open_file(page, encode(tmp_path / "mute.mp4", sample.samples, None, picture=True))
    expect_message(page, "mute.mp4. It has no audio track")
    drop(page, "cut.wav", sample.path.read_bytes()[:120_000])
    expect_message(page, "cut.wav. It is truncated")
    assert spoken(solid_text(page))[:4] == spoken(sample.text)[:4]


@pytest.fixture
def long_file(sample, tmp_path):
    return encode(tmp_path / "long.flac", np.tile(sample.samples, 60), "flac")


def test_a_frozen_server_is_noticed_and_the_file_goes_on_when_it_thaws(page, long_file):
    with server_process("--language", "en") as server:
        hurry(page)
        visit(page, server, plays=True)
        open_file(page, long_file)
        expect_solid(page, "taken back")
        server.process.send_signal(signal.SIGSTOP)
        expect_message(page, "The server is not answering")
        before = solid_text(page)
        server.process.send_signal(signal.SIGCONT)
        expect_no_message(page)
        expect_more_than(page, before)


def test_without_a_speaker_model_the_page_offers_to_go_on(page, server, tiny, clips):
    missing = ModelError("the speaker model could not be downloaded")
    with patch.object(tiny.recogniser.speaker_model, "open", side_effect=missing):
        visit(page, server)
        choose(page, speakers=True)
        open_file(page, clips["kitchen"].path)
        expect_message(page, "The server cannot tell speakers apart")
        assert len(page.get_by_role("alert").inner_text()) < 200
        page.get_by_role("button", name="Go on without speakers").click()
        expect_solid(page, "kitchen")
        expect(page.locator("#options-summary")).to_be_empty()


def test_a_message_goes_with_its_cause(page, server, clips):
    Script(page, [commit("Live", 0)], [commit("A file", 0)], hangs=True)
    visit(page, server)
    page.keyboard.press("Space")
    expect_solid(page, "Live")
    choose(page, revise=True)
    expect_message(page, "This applies from the next start")
    open_file(page, clips["word"].path)
    expect_message(page, "1 file is waiting: word.wav")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Stop now").click()
    page.get_by_role("button", name="Start the next").click()
    expect_solid(page, "A file")
    expect_no_message(page)
    page.keyboard.press("Escape")
    expect_message(page, "word.wav was stopped")
    page.get_by_role("button", name="Clear").click()
    expect_no_message(page)
