"""The options that the page keeps in a browser, and its link to the captions."""

import re
from contextlib import contextmanager

from as_a_user import SAMPLES
from browser import chromium
from live_server import PATIENCE_SECONDS
from playwright.sync_api import expect

# By each control's id, in an order that shows each control before it is used. None is a default.
ON_THE_PAGE = {"look-ahead": "640", "play": False}
IN_THE_DIALOG = {
    "source": "both",
    "expect": "fr",
    "keyterms": "Siobhan\nComfyUI",
    "speakers": True,
    "max-speakers": "3",
    "english": "beneath",
    "revise": True,
    "share-captions": True,
    "captions-ground": "transparent",
    "captions-english": True,
}
LANGUAGE = {"language": "de"}  # last, since a language to detect among puts it back to Detect


@contextmanager
def opened(server, stored):
    """The page, in a browser that has these items in its local storage."""
    items = [{"name": name, "value": value} for name, value in stored.items()]
    with chromium(SAMPLES / "word.wav") as browser:
        origins = [{"origin": server.http_url, "localStorage": items}]
        page = browser.new_context(storage_state={"cookies": [], "origins": origins}).new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.goto(server.http_url)
        expect(page.locator("#model")).to_contain_text("tiny", timeout=PATIENCE_SECONDS * 1000)
        yield page


def shown(page):
    """What the controls say. The link is without the server's address."""
    link = page.locator("#captions-link")
    expect(link).to_have_attribute("href", re.compile("#(?!null)."), timeout=PATIENCE_SECONDS * 1000)
    value = "control => control.type === 'checkbox' ? control.checked : control.value"
    values = {
        name: page.locator(f"#{name}").evaluate(value) for name in ON_THE_PAGE | IN_THE_DIALOG | LANGUAGE
    }
    values["expect"] = re.findall(r"\w+", page.locator("#expected").text_content())
    return values | {"link": link.get_attribute("href").split("/", 3)[3]}


def record(server):
    with opened(server, {}) as page:
        _choose(page, ON_THE_PAGE)
        page.get_by_role("button", name="Options").click()
        _choose(page, IN_THE_DIALOG)
        page.get_by_role("button", name="Done").click()
        _choose(page, LANGUAGE)
        return {"shown": shown(page), "stored": page.evaluate("({...localStorage})")}


def _choose(page, options):
    for name, value in options.items():
        control = page.locator(f"#{name}")
        if isinstance(value, bool):
            control.set_checked(value)
        elif control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(value)
        else:
            control.fill(value)
