"""The main flow in the system's own Firefox, which Playwright drives by WebDriver BiDi."""

import shutil

import pytest
from live_server import PATIENCE_SECONDS, spoken
from page_user import cue_words, download, expect_solid, expect_status, solid_text, transcribe, visit
from playwright.sync_api import expect, sync_playwright
from sound import play

EMULATIONS = "color_scheme", "reduced_motion", "forced_colors", "contrast"  # which Firefox's driver lacks


@pytest.fixture
def page(sound_system):
    if not (firefox := shutil.which("firefox-esr")):
        pytest.skip("no firefox-esr on PATH")
    with sync_playwright() as playwright:
        browser = playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=firefox,
            env=sound_system,
            firefox_user_prefs={
                "media.navigator.permission.disabled": True,
                "media.navigator.streams.fake": False,
            },
        )
        page = browser.new_page(**dict.fromkeys(EMULATIONS, "null"))
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield page
        browser.close()


def test_the_microphone_a_file_and_a_reload(page, server, sound_system, clips):
    visit(page, server)
    page.get_by_role("button", name="Start listening").click()
    expect_status(page, "Listening")
    play(sound_system, clips["weather"])
    expect_solid(page, "windy")
    page.keyboard.press("Escape")
    expect_status(page, "Ready")

    transcribe(page, clips["kitchen"].path, "kitchen")
    text = solid_text(page)
    page.reload()
    expect(page.locator("#notice")).to_be_hidden()
    assert solid_text(page) == text
    name, subtitles = download(page, "SRT")
    assert name == "kitchen.srt"
    assert cue_words(subtitles) == spoken(clips["kitchen"].text)

    page.get_by_role("button", name="Options").click()
    expect(page.locator("#source-hint")).to_be_visible()
