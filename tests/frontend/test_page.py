"""The page's main jobs: the microphone, a file, and their text."""

import io
import re
import shutil
import struct
import subprocess
import sys
import wave

import numpy as np
import pytest
from live_server import certificate, pcm, running_server, spoken, wait_until
from media import encode
from page_user import (
    Script,
    commit,
    copied,
    cue_words,
    download,
    drop,
    expect_message,
    expect_no_message,
    expect_solid,
    expect_status,
    open_file,
    partial,
    solid_text,
    traffic,
    transcribe,
    visit,
)
from playwright.sync_api import expect
from spoken import word_errors

from ced.audio.vad import VAD_SAMPLES, VoiceDetector
from ced.events import event_from_dict
from ced.text.formats import render

ACCENT_PIXELS = """() => {
  const canvas = document.getElementById("timeline");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, 60);
  return data.filter((red, i) => i % 4 === 0 && red === 0x0b && data[i + 1] === 0x7a).length;
}"""


def test_words_appear_while_the_microphone_is_still_speaking(page, server, clips):
    seen = traffic(page)
    visit(page, server)
    expect(page.get_by_label("Look-ahead")).to_have_value("400")
    expect(page.get_by_label("Language", exact=True)).to_have_value("en")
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
    assert done["audio_time"] == pytest.approx(len(seen["audio"][0]) / 2 / ready["sample_rate"], abs=0.01)
    assert [event["look_ahead_ms"] for event in events if event["type"] == "configured"] == [640]
    words = [(word, event["audio_time"]) for event in events for word in event.get("words", ())]
    committed_at = next(time for word, time in words if word["text"] == "weather")
    assert any(
        word["start"] > committed_at > word["start"] - 2.5 and "morning" in word["text"] for word, _ in words
    )
    assert spoken(solid_text(page)) == spoken(done["text"])
    expect_no_message(page)


def test_a_dropped_file_is_transcribed_copied_and_downloaded(page, server, sample):
    seen = traffic(page)
    visit(page, server)
    drop(page, "my talk.v2.wav", sample.path.read_bytes())
    expect_solid(page, "taken back")
    expect_status(page, "Ready")
    text = solid_text(page)
    wait_until(lambda: page.evaluate(ACCENT_PIXELS) > 100)
    assert spoken(text)[:6] == spoken(sample.text)[:6]

    assert copied(page) == text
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
    expect(page.locator("#clock")).to_have_text(re.compile(r"(0:\d\d) / \1"))


def test_a_file_with_one_channel_inverted_gives_its_words(page, server, clips):
    samples, file = clips["kitchen"].samples, io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((2, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(pcm(np.stack([samples, -samples], axis=1)))
    visit(page, server)
    drop(page, "inverted.wav", file.getvalue())
    expect_solid(page, "kitchen")


def test_a_chosen_file_plays_in_real_time_and_a_bad_one_loses_nothing(page, server, clips):
    visit(page, server, plays=True)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Open files").click()
    chooser.value.set_files(clips["kitchen"].path)
    expect_solid(page, "kitchen")
    expect_status(page, "Ready")
    drop(page, "notes.txt", b"not audio")
    expect_message(page, "notes.txt. It is not an audio or video file")
    assert word_errors(clips["kitchen"].text, solid_text(page)) <= 1


def test_the_keyboard_reaches_everything(page, server):
    Script(page, [commit("First take", 0), commit(".", 0.5)], [commit("Second take.", 0)])
    visit(page, server)
    page.keyboard.press("Space")
    expect_solid(page, "First take.")
    page.keyboard.press("Escape")
    expect_status(page, "Ready")
    stops = []
    for _ in range(14):
        page.keyboard.press("Tab")
        stops.append(page.evaluate("document.activeElement.id || document.activeElement.dataset.format"))
    exports = "copy txt srt vtt clear text edit timestamps"
    assert " ".join(stops) == f"record choose-file language {exports} open-options look-ahead play"

    page.get_by_label("Look-ahead").press("ArrowRight")
    expect(page.locator("#look-ahead-value")).to_have_text("420 ms")
    expect(page.locator("#record")).to_be_enabled()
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
    Script(
        page,
        [commit(markup, 0), commit("\n\n<i>next", 1), partial(" <u>")],
        hangs=True,
    )
    visit(page, server)
    drop(page, "<s>name.wav", clips["word"].path.read_bytes())
    expect(page.locator(".partial")).to_have_text("<u>")
    assert page.get_by_role("log").text_content() == f"<s>name.wav{markup}\n\n<i>next <u>"
    assert page.locator("#text").locator("b, i, u, s").count() == 0
    assert download(page, "VTT")[1].endswith("\n&lt;b&gt;R&amp;D&lt;/b&gt; --&gt; {\\an8} &lt;i&gt;next\n\n")
    srt = download(page, "SRT")[1]
    assert srt.count("-->") == 1 and srt.count("\n\n") == 1 and not re.search(r"<[a-z/]|\{\\", srt)
    assert markup in srt.replace("\u2060", "")


def test_subtitles_of_a_video_whose_sound_starts_late_are_those_of_the_command(
    page, server, tiny, sample, tmp_path
):
    video = encode(tmp_path / "late.mkv", sample.samples, "aac", picture=True, delay_seconds=5)
    visit(page, server)
    transcribe(page, video, "taken back")
    command = [sys.executable, "-m", "ced", "transcribe", video, "--model", "tiny", "--language", "en"]
    printed = subprocess.check_output([*command, "--format", "srt"], text=True)
    assert download(page, "SRT") == ("late.srt", printed)
    assert printed.startswith("1\n00:00:05,")


def test_a_file_too_large_for_memory_starts_at_once(page, server, sample, tmp_path):
    path = encode(tmp_path / "day.wav", sample.samples, "pcm_s16le")
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(b"data") + 4)
        file.write(struct.pack("<I", 3_000_000_000))
        file.truncate(3_000_001_000)  # sparse: it takes no room
    visit(page, server)
    open_file(page, path)
    expect_solid(page, "taken back")
    expect(page.locator("#clock")).to_contain_text("/ 26:02:30")


def test_a_file_of_an_hour_is_heard_to_its_end(page, server, clips, tmp_path, monkeypatch):
    detect = VoiceDetector.probabilities

    def spare_the_silence(self, samples):
        return detect(self, samples) if samples.any() else [0.0] * (len(samples) // VAD_SAMPLES)

    monkeypatch.setattr(VoiceDetector, "probabilities", spare_the_silence)
    first, last = (pcm(clips[name].samples) for name in ("weather", "kitchen"))
    with wave.open(str(tmp_path / "hour.wav"), "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(first.ljust(3600 * 32_000, b"\0") + last)
    visit(page, server)
    open_file(page, tmp_path / "hour.wav")
    clock = page.locator("#clock")
    while not re.fullmatch(r"(1:00:0\d) / \1", shown := clock.inner_text()):
        expect(clock).not_to_have_text(shown)  # a slow machine may take any time, if it does not stand still
        page.wait_for_timeout(500)
    expect_status(page, "Ready")
    page.get_by_label("Timestamps").check()
    assert re.fullmatch(r"\[00:0\d\] .*weather.*\n\n\[(59:59|1:00:0\d)\] .*kitchen.*", copied(page))
    assert " --> 01:00:0" in download(page, "SRT")[1]


@pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl on PATH")
def test_the_microphone_a_file_and_subtitles_work_over_https(page, tiny, clips, tmp_path):
    seen = traffic(page)
    with running_server(tiny, tls=certificate(tmp_path), stream_defaults={"language": "en"}) as server:
        visit(page, server)
        transcribe(page, clips["kitchen"].path, "kitchen")
        assert cue_words(download(page, "SRT")[1]) == spoken(solid_text(page))
        page.get_by_role("button", name="Start listening").click()
        expect_solid(page, "weather")
    assert all(url.startswith("wss://") for url in seen["urls"])
