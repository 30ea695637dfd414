"""Key terms, dictation, languages, translation and the second pass, on screen and in exports."""

import json
import re

import pytest
from live_server import running_server, spoken, wait_until
from page_user import (
    Script,
    choose,
    commit,
    copied,
    cue_lines,
    cue_words,
    download,
    expect_message,
    expect_no_message,
    expect_solid,
    expect_status,
    hurry,
    open_file,
    solid_text,
    traffic,
    transcribe,
    visit,
)
from playwright.sync_api import expect
from spoken import word_errors

from ced.events import event_from_dict
from ced.text.formats import render


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny) as server:
        yield server


def test_key_terms_are_written_as_they_were_typed(page, server, clips):
    visit(page, server)
    transcribe(page, clips["kitchen"].path, "kitchen")
    choose(page, keyterms=f"KitChen, 10,000\r\n\r\n{'x' * 101}")
    expect(page.locator("#options-summary")).to_have_text("2 key terms")
    expect(page.locator("#keyterms-error")).to_contain_text("1 left out: the limit is 1,000 terms of 100")
    page.get_by_role("button", name="Transcribe again").click()
    expect_solid(page, re.compile("KitChen"))
    assert word_errors(clips["kitchen"].text, solid_text(page)) <= 1


def test_a_thousand_long_key_terms_reach_the_server(page, server, clips):
    visit(page, server)
    choose(page, keyterms=", ".join([*(f"{at} {'ü' * 90}" for at in range(999)), "KitChen"]))
    transcribe(page, clips["kitchen"].path, re.compile("KitChen"))
    expect_no_message(page)


def test_the_language_found_is_shown_and_can_be_corrected(page, server, clips):
    seen = traffic(page)
    visit(page, server)
    choose(page, expect="de,nl")
    open_file(page, clips["kitchen"].path)
    menu = page.get_by_label("Language", exact=True)
    expect(menu.locator(":checked")).to_have_text(re.compile(r"(German|Dutch) \(detected\)"))
    expect_status(page, "Ready")
    assert "&language=de%2Cnl" in seen["urls"][0]
    menu.select_option("English")
    page.get_by_role("button", name="Transcribe again").click()
    expect(page.locator(".spoken[lang=en]")).to_be_visible()
    expect_status(page, "Ready")
    assert word_errors(clips["kitchen"].text, solid_text(page)) <= 1


def test_the_browser_s_languages_are_the_likely_ones(page, server, clips):
    seen = traffic(page)
    page.add_init_script("Object.defineProperty(navigator, 'languages', { value: ['ga-IE', 'de-AT', 'de'] })")
    visit(page, server)
    transcribe(page, clips["kitchen"].path, "kitchen")
    assert "likely_language=de&" in seen["urls"][0]


def test_a_language_and_key_terms_change_while_someone_speaks(page, server):
    seen = traffic(page)
    visit(page, server)
    page.get_by_label("Language", exact=True).select_option("French")
    page.get_by_role("button", name="Start listening").click()
    expect(page.locator(".spoken[lang=fr]").first).to_be_visible()
    page.get_by_label("Language", exact=True).select_option("English")
    choose(page, keyterms="WinDy")
    expect(page.locator(".spoken[lang=en]", has_text=re.compile("WinDy")).first).to_be_visible()
    assert len(seen["urls"]) == 1


def test_key_terms_and_replacements_add_to_the_server_s(page, tiny, clips):
    own = {"language": "en", "keyterms": ["KitChen"], "replace": ["please=Kindly"]}
    with running_server(tiny, stream_defaults=own) as server:
        visit(page, server)
        choose(page, keyterms="LiGhts", replacements="turn on = dim\nno sign\n=no phrase")
        expect(page.locator("#options-summary")).to_have_text("1 key term · 1 replacement")
        expect(page.locator("#replacements-error")).to_contain_text("2 left out")
        transcribe(page, clips["kitchen"].path, "kitchen")
    assert {"Kindly", "dim", "LiGhts", "KitChen"} <= set(re.findall(r"\w+", solid_text(page)))


def test_dictation_reaches_the_server_and_breaks_lines_only_where_they_are_said(page, server):
    seen = traffic(page)
    visit(page, server)
    choose(page, dictation=True)
    page.get_by_role("button", name="Start listening").click()
    expect_status(page, "Listening")
    assert (seen["received"][0]["dictation"], seen["received"][0]["endpoint_ms"]) == (True, 1500)

    said = [commit("Dear Sam,", 0), commit("\n\nThanks", 1), commit(" again.", 9), commit("\nJo", 10)]
    script = Script(page, said)
    page.reload()
    page.get_by_role("button", name="Clear").evaluate("(button) => button.click()")
    page.get_by_role("button", name="Start listening").click()
    expect_solid(page, "Jo")
    assert page.locator(".committed").all_inner_texts() == ["Dear Sam,", "Thanks again.\nJo"]
    assert copied(page) == "Dear Sam,\n\nThanks again.\nJo"
    choose(page, dictation=False, replacements="jo=Joe")
    wait_until(lambda: page.wait_for_timeout(20) or script.configured[0].get("extra_replace") == ["jo=Joe"])
    assert (script.configured[0]["dictation"], script.configured[0]["endpoint_ms"]) == (False, 600)

    script.send(commit(" Plain", 20), commit(" speech.", 30))
    expect_solid(page, "speech")
    choose(page, dictation=True)  # text keeps the paragraphs that it was written with
    page.reload()
    assert copied(page) == "Dear Sam,\n\nThanks again.\nJo\n\nPlain\n\nspeech."


def test_dictation_can_be_left_out_for_a_language_that_has_none(page, server):
    visit(page, server)
    choose(page, dictation=True)
    page.get_by_label("Language", exact=True).select_option("Korean")
    page.get_by_role("button", name="Start listening").click()
    expect_message(page, "There is no dictation in this language")
    page.get_by_role("button", name="Go on without dictation").click()
    expect_status(page, "Listening")


def test_english_stands_beneath_the_original_or_alone(page, server, clips):
    said = [commit("Guten Tag.", 0, language="de"), commit(" Danke.", 5, language="de")]
    Script(page, [*said, commit("Good day.", 0, "translation"), commit(" Thanks.", 5, "translation")])
    visit(page, server)
    choose(page, english="beneath")
    transcribe(page, clips["word"].path, "Danke")
    expect(page.locator(".english")).to_have_text(["Good day.", "Thanks."])
    assert copied(page) == "Guten Tag.\nGood day.\n\nDanke.\nThanks."
    assert cue_lines(download(page, "SRT")[1]) == [["Guten Tag.", "Good day."], ["Danke.", "Thanks."]]
    choose(page, english="only")
    assert cue_lines(download(page, "SRT")[1]) == [["Good day."], ["Thanks."]]
    choose(page, english="off")
    assert copied(page) == "Guten Tag.\n\nDanke."


def test_english_alone_keeps_a_take_that_was_never_translated(page, server):
    second = [commit("Danke.", 0, language="de"), commit("Thanks.", 0, "translation")]
    Script(page, [commit("Guten Tag.", 0, language="de")], second)
    visit(page, server)
    page.keyboard.press("Space")
    expect_solid(page, "Guten")
    page.keyboard.press("Escape")
    choose(page, english="only")
    page.get_by_role("button", name="Start listening").click()
    expect_solid(page, "Thanks")
    assert copied(page) == "Guten Tag.\n\nThanks."


@pytest.mark.parametrize(("served", "chosen"), [("zh-CN", "Chinese"), ("en", "Chinese, simplified")])
def test_chinese_has_the_script_of_the_server_or_the_menu(page, tiny, speech_dir, served, chosen):
    rows = map(json.loads, (speech_dir / "test-multilingual.jsonl").read_text().splitlines())
    paths = (speech_dir / row["audio_filepath"] for row in rows if row["language"].startswith("zh"))
    path = next(
        path
        for path in paths
        if tiny.transcribe(path, language="zh").text != tiny.transcribe(path, language="zh-CN").text
    )
    with running_server(tiny, stream_defaults={"language": served}) as server:
        visit(page, server)
        page.get_by_label("Language", exact=True).select_option(label=chosen)
        transcribe(page, path, re.compile(r"\S"))
    assert solid_text(page) == tiny.transcribe(path, language="zh-CN").text.strip()


def test_real_speech_is_translated(page, server, speech_dir):
    rows = map(json.loads, (speech_dir / "test-translation.jsonl").read_text().splitlines())
    seen = traffic(page)
    visit(page, server)
    choose(page, english="beneath", expect="es")
    transcribe(page, speech_dir / next(row for row in rows if row["language"] == "es")["audio_filepath"], "e")
    english = "".join(event["text"] for event in seen["received"] if event["type"] == "translation")
    assert spoken(" ".join(page.locator(".english").all_text_contents())) == spoken(english) != []


def test_a_revision_takes_the_place_of_the_live_text(page, server):
    script = Script(page, [commit("Wreck a nice beach.", 0), commit(" Next", 1.5)])
    visit(page, server)
    choose(page, revise=True)
    page.get_by_role("button", name="Start listening").click()
    expect(page.get_by_role("log")).to_have_text("Wreck a nice beach. Next")
    script.send(commit("Recognise speech.", 0, "revision") | {"start": 0, "end": 1.2})
    expect(page.get_by_role("log")).to_have_text("Recognise speech. Next")
    assert cue_words(download(page, "SRT")[1]) == ["recognise", "speech", "next"]


def test_a_real_second_pass_is_exported_as_a_command_would(page, server, sample):
    seen = traffic(page)
    hurry(page)
    visit(page, server, plays=True)
    choose(page, revise=True)
    transcribe(page, sample.path, "taken back")
    assert any(event["type"] == "revision" for event in seen["received"])
    events = list(filter(None, map(event_from_dict, seen["received"])))
    assert download(page, "SRT")[1] == render(events, "srt")
