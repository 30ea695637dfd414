"""The page in a real browser. Its server is real too, except where a test must choose the events."""

import pytest
from live_server import PATIENCE_SECONDS, running_server

pytest.importorskip("playwright")
from browser import chromium, find_chromium  # noqa: E402
from playwright.sync_api import expect  # noqa: E402

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="module")  # no wider: while Playwright runs, no other test can start an event loop
def browser(clips):
    if not find_chromium():
        pytest.skip("no chromium on PATH")
    with chromium(clips["weather"].path) as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tiny):
    with running_server(tiny, stream_defaults={"language": "en", "look_ahead_ms": 400}) as server:
        yield server


@pytest.fixture
def page(browser):
    permissions = ["microphone", "clipboard-read", "clipboard-write"]
    context = browser.new_context(permissions=permissions, reduced_motion="reduce", ignore_https_errors=True)
    context.set_default_timeout(PATIENCE_SECONDS * 1000)
    errors = []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    context.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
    yield context.new_page()
    context.close()
    assert not errors
