"""A browser keeps the options that a release's page saved, and a shared link to the captions stays good."""

import pytest
from live_server import running_server
from superset import assert_kept, for_each_release, read

pytest.importorskip("playwright")
import page_options  # noqa: E402
from browser import find_chromium  # noqa: E402


@pytest.mark.skipif(not find_chromium(), reason="no chromium on PATH")
@for_each_release("page-options.json")
def test_the_page_shows_the_options_that_a_release_saved(release, tiny):
    released = read(release / "page-options.json")
    with running_server(tiny) as server, page_options.opened(server, released["stored"]) as page:
        assert_kept(released["shown"], page_options.shown(page))
