"""The page in a real browser. Its server is real too, except where a test must choose the events."""

import io
import json
import re
import wave

import numpy as np
import pytest
from live_server import PATIENCE_SECONDS, pcm, running_server, spoken, wait_until

from ced.events import event_from_dict
from ced.serving.limits import Limits
from ced.text.formats import render

pytest.importorskip("playwright")
from browser import chromium, find_chromium  # noqa: E402
from playwright.sync_api import expect  # noqa: E402

pytestmark = pytest.mark.skipif(not find_chromium(), reason="no chromium on PATH")
expect.set_options(timeout=PATIENCE_SECONDS * 1000)

DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(bytes, (c) => c.charCodeAt(0))], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
ACCENT_PIXELS = """() => {
  const canvas = document.getElementById("timeline");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, 60);
  return data.filter((red, i) => i % 4 === 0 && red === 0x0b && data[i + 1] === 0x7a).length;
}"""


@pytest.fixture(scope="module")
def browser(clips):
    with chromium(clips["weather"].path) as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny, stream_defaults={"language": "en", "look_ahead_ms": 400}) as server:
        yield server


@pytest.fixture
def page(browser):
    permissions = ["microphone", "clipboard-read", "clipboard-write"]
    context = browser.new_context(permissions=permissions, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_SECONDS * 1000)
    page = context.new_page()
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    yield page
    context.close()
    assert not faults


def visit(page, server):
    page.goto(server.http_url)
    expect(page.locator("#model")).to_contain_text("tiny")


def drop(page, name, data):
    page.evaluate(DROP, [name, data.decode("latin-1")])


def expect_solid(page, word):
    expect(page.locator(".committed", has_text=word).last).to_be_visible()


def expect_status(page, text):
    expect(page.get_by_role("status")).to_have_text(text)


def solid_text(page):
    return " ".join(text.strip() for text in page.locator(".committed").all_text_contents())


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("button", name=name).click()
    return started.value.suggested_filename, started.value.path().read_text(encoding="utf-8")


def traffic(page):
    """The JSON messages of the page's websockets as they pass, and how many bytes of audio it has sent."""
    seen = {"received": [], "audio_bytes": 0}

    def count(frame):
        seen["audio_bytes"] += len(frame) if isinstance(frame, bytes) else 0

    def watch(socket):
        socket.on("framereceived", lambda frame: seen["received"].append(json.loads(frame)))
        socket.on("framesent", count)

    page.on("websocket", watch)
    return seen


def script(page, *takes):
    """Each connection is answered with the next list of events, and `end` with `done`."""
    takes = list(takes)

    def answer(socket):
        def finish(message):
            if message == '{"type":"end"}':
                socket.send(json.dumps({"type": "done", "text": "", "audio_time": 9}))
                socket.close()

        socket.on_message(finish)
        for event in [{"type": "ready", "look_ahead_ms": 240}, *takes.pop(0)]:
            socket.send(json.dumps(event))

    page.route_web_socket(re.compile("/v1/stream"), answer)


def commit(text, start):
    words = [
        {"text": word, "start": start + i / 4, "end": start + (i + 1) / 4, "confidence": 1}
        for i, word in enumerate(text.split())
        if word not in ",."
    ]
    return {"type": "commit", "text": text, "words": words, "audio_time": start + 1}


def test_words_appear_while_the_microphone_is_still_speaking(page, server, clips):
    seen = traffic(page)
    visit(page, server)
    expect(page.get_by_label("Look-ahead")).to_have_value("400")
    expect(page.get_by_label("Language")).to_have_value("en")
    page.get_by_role("button", name="Start listening").click()
    page.wait_for_function("() => document.getElementById('meter').ariaValueNow > 30")
    expect_solid(page, clips["weather"].text.rstrip("."))
    expect_status(page, re.compile("Listening|behind"))
    page.get_by_label("Look-ahead").fill("640")
    assert int(page.locator("#latency").inner_text()) > 0
    page.keyboard.press("Escape")
    expect_status(page, "Ready")

    events = seen["received"]
    ready, done = events[0], events[-1]
    assert ready["sample_rate"] == page.evaluate("new AudioContext().sampleRate")
    assert done["audio_time"] == pytest.approx(seen["audio_bytes"] / 2 / ready["sample_rate"], abs=0.01)
    assert [event["look_ahead_ms"] for event in events if event["type"] == "configured"] == [640]
    words = [(word, event["audio_time"]) for event in events for word in event.get("words", ())]
    committed_at = next(time for word, time in words if word["text"] == "weather")
    assert any(
        word["start"] > committed_at > word["start"] - 2.5 and "morning" in word["text"] for word, _ in words
    )
    assert spoken(solid_text(page)) == spoken(done["text"])
    expect(page.locator("#notice")).to_be_hidden()


def test_a_dropped_file_is_transcribed_copied_and_downloaded(page, server, sample):
    seen = traffic(page)
    visit(page, server)
    page.get_by_label("Play files").uncheck()
    drop(page, "my talk.v2.wav", sample.path.read_bytes())
    expect_solid(page, "taken back")
    expect_status(page, "Ready")
    text = solid_text(page)
    wait_until(lambda: page.evaluate(ACCENT_PIXELS) > 100)
    assert spoken(text)[:6] == spoken(sample.text)[:6]

    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == text
    assert download(page, "Download text") == ("my talk.v2.txt", text + "\n")
    name, srt = download(page, "SRT")
    cues = [block.split("\n") for block in srt.strip().split("\n\n")]
    assert name == "my talk.v2.srt"
    assert [cue[0] for cue in cues] == [str(number + 1) for number in range(len(cues))]
    assert " ".join(line for cue in cues for line in cue[2:]) == text
    assert all(len(cue) <= 4 and max(map(len, cue[2:])) <= 42 for cue in cues)
    times = [time for cue in cues for time in cue[1].split(" --> ")]
    assert times == sorted(times) and times[0] < "00:00:01,000" and times[-1] > "00:00:08,000"
    _, vtt = download(page, "VTT")
    assert vtt.startswith(f"WEBVTT\n\n{cues[0][1].replace(',', '.')}\n{cues[0][2]}\n")
    events = list(filter(None, map(event_from_dict, seen["received"])))
    assert (srt, vtt) == (render(events, "srt"), render(events, "vtt"))


def test_a_file_with_one_channel_inverted_gives_its_words(page, server, clips):
    samples, file = clips["kitchen"].samples, io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((2, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(pcm(np.stack([samples, -samples], axis=1)))
    visit(page, server)
    page.get_by_label("Play files").uncheck()
    drop(page, "inverted.wav", file.getvalue())
    expect_solid(page, "kitchen")


def test_a_chosen_file_plays_in_real_time_and_a_bad_one_loses_nothing(page, server, clips):
    visit(page, server)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Open a file").click()
    chooser.value.set_files(clips["kitchen"].path)
    expect_solid(page, "kitchen")
    expect_status(page, "Ready")
    drop(page, "notes.txt", b"not audio")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt is not audio")
    assert spoken(solid_text(page)) == spoken(clips["kitchen"].text)


def test_a_denied_microphone_says_what_to_do(page, server):
    page.context.clear_permissions()
    page.context.grant_permissions([])
    visit(page, server)
    page.get_by_role("button", name="Start listening").click()
    expect(page.get_by_role("alert")).to_contain_text("The microphone is blocked. Allow it")
    expect_status(page, "No microphone")
    page.context.grant_permissions(["microphone"])
    page.get_by_role("button", name="Try again").click()
    expect_status(page, "Listening")


def test_a_lost_connection_keeps_the_text_and_can_be_resumed(page, tiny):
    with running_server(tiny, stream_defaults={"language": "en"}) as first:
        visit(page, first)
        page.get_by_role("button", name="Start listening").click()
        expect_solid(page, "weather")
    expect(page.get_by_role("alert")).to_contain_text("Your text is kept")
    expect_status(page, "Disconnected")
    kept = solid_text(page)
    page.get_by_role("button", name="Reconnect").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    with running_server(tiny, port=first.port):
        page.get_by_role("button", name="Try again").click()
        page.wait_for_function(
            "(n) => document.getElementById('text').textContent.length > n + 9", arg=len(kept)
        )
    assert "weather" in kept and solid_text(page).startswith(kept)


def test_without_a_server_text_is_saved_and_subtitles_wait_for_it(page, tiny):
    script(page, [commit("Kept words", 0)])
    with running_server(tiny) as first:
        visit(page, first)
        page.keyboard.press("Space")
        expect_solid(page, "Kept words")
        page.keyboard.press("Escape")
        expect_status(page, "Ready")
    page.get_by_role("button", name="SRT").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached. Copy and Text still work")
    assert download(page, "Download text")[1] == "Kept words\n"
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    with running_server(tiny, port=first.port):
        assert download(page, "Try again")[1] == "1\n00:00:00,000 --> 00:00:01,000\nKept words\n\n"
    expect(page.locator("#notice")).to_be_hidden()


def test_an_abrupt_close_keeps_solid_and_dim_text(page, server):
    sockets = []
    page.route_web_socket(re.compile("/v1/stream"), lambda socket: sockets.append(socket))
    visit(page, server)
    page.keyboard.press("Space")
    wait_until(lambda: page.wait_for_timeout(20) or sockets)
    sockets[0].send(json.dumps(commit("Solid", 0)))
    sockets[0].send(json.dumps({"type": "partial", "text": " and dim", "audio_time": 2}))
    sockets[0].close(code=1011)
    expect(page.get_by_role("alert")).to_contain_text("The connection was lost")
    expect(page.get_by_role("log")).to_have_text("Solid and dim")
    colour = "(span) => getComputedStyle(span).color"
    assert page.locator(".partial").evaluate(colour) != page.locator(".committed").evaluate(colour)
    assert download(page, "Download text") == ("transcript.txt", "Solid\n")


@pytest.mark.parametrize("key", ["plain-key", "with/other=characters"])
def test_the_page_asks_for_a_key_until_it_is_right(page, tiny, clips, key):
    with running_server(tiny, api_keys=(key,), stream_defaults={"language": "en"}) as server:
        visit(page, server)
        page.get_by_label("Play files").uncheck()
        drop(page, "word.wav", clips["word"].path.read_bytes())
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
        expect(page.get_by_role("alert")).to_contain_text(
            "The server is full. The server is at its stream limit"
        )


def test_the_keyboard_reaches_everything(page, server):
    script(page, [commit("First take", 0), commit(".", 0.5)], [commit("Second take.", 0)])
    visit(page, server)
    page.keyboard.press("Space")
    expect_solid(page, "First take.")
    page.keyboard.press("Escape")
    expect_status(page, "Ready")
    stops = []
    for _ in range(11):
        page.keyboard.press("Tab")
        stops.append(page.evaluate("document.activeElement.id || document.activeElement.dataset.format"))
    assert stops == "record choose-file copy txt srt vtt clear text look-ahead language play".split()  # noqa: SIM905

    page.get_by_label("Look-ahead").press("ArrowRight")
    expect(page.locator("#look-ahead-value")).to_have_text("420 ms")
    page.locator("#record").press("Space")  # one press starts it once, not once for the button and once more
    expect_solid(page, "Second take.")
    page.keyboard.press("Enter")
    expect_status(page, "Ready")
    assert download(page, "Download text")[1] == "First take.\n\nSecond take.\n"
    assert spoken(re.sub(r"(?m)^[\d:, >-]+$", "", download(page, "SRT")[1])) == [
        "first",
        "take",
        "second",
        "take",
    ]
    page.locator("#clear").press("Enter")
    expect(page.get_by_role("log")).to_be_empty()
    expect(page.locator("#copy")).to_be_disabled()
    page.reload()
    expect(page.get_by_label("Look-ahead")).to_have_value("420")


def test_text_stays_text(page, server, clips):
    markup = "<b>R&D</b> --> {\\an8}"
    script(
        page,
        [commit(markup, 0), commit("\n\n<i>next", 1), {"type": "partial", "text": " <u>", "audio_time": 3}],
    )
    visit(page, server)
    drop(page, "<s>name.wav", clips["word"].path.read_bytes())
    expect_solid(page, "next")
    expect_status(page, "Ready")
    assert page.get_by_role("log").text_content() == f"<s>name.wav{markup}\n\n<i>next <u>"
    assert page.locator("#text").locator("b, i, u, s").count() == 0
    assert download(page, "VTT")[1].endswith("\n&lt;b&gt;R&amp;D&lt;/b&gt; --&gt; {\\an8} &lt;i&gt;next\n\n")
    srt = download(page, "SRT")[1]
    assert srt.count("-->") == 1 and srt.count("\n\n") == 1 and not re.search(r"<[a-z/]|\{\\", srt)
    assert markup in srt.replace("\u2060", "")


def test_nothing_overflows_and_the_theme_follows_the_system(page, server):
    script(page, [commit("Donaudampfschifffahrt" * 12, 0)])
    visit(page, server)
    page.keyboard.press("Space")
    expect_solid(page, "Donau")
    for width in (320, 780, 1440):
        page.set_viewport_size({"width": width, "height": 640})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        expect(page.locator("#record")).to_be_in_viewport(ratio=0.9)
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
    assert len(backgrounds) == 2
