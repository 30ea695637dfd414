"""Programs written against a release's Python interface keep working."""

import library_surface
import pytest
from superset import RELEASES, assert_kept, broken, for_each_release, read


@pytest.fixture(scope="module", params=library_surface.PARTS)
def described(request, tiny):
    return request.param, library_surface.PARTS[request.param](tiny)


def test_every_release_is_on_record():
    assert {"0.1.0", "0.3.0"} <= {folder.name for folder in RELEASES}


def test_the_library_has_all_that_was_released(described):
    part, today = described
    for release in RELEASES:
        assert_kept(read(release / "library.json").get(part, {}), today)


@for_each_release("library.json")
def test_no_new_argument_is_required(release):
    required = [
        (function, each.name)
        for function, released in read(release / "library.json")["names"]["functions"].items()
        for each in library_surface.parameters_of(function)
        if each.default is each.empty and each.name not in released
    ]
    assert not required


def test_the_comparison_allows_additions_and_nothing_else():
    released = {"flag": {"default": 1, "variables": ["A"]}, "words": [{"text": "string"}]}
    more = {
        "flag": {"default": 1, "variables": ["B", "A"]},
        "words": [{"text": "string", "new": 1}],
        "new": 1,
    }
    assert not broken(released, more)
    assert broken(released, {"flag": {"default": 2, "variables": ["B"]}, "words": [{"word": "string"}]}) == [
        "/flag/default was 1, and is 2",
        "/flag/variables has lost 'A'",
        "/words[]/text is gone",
    ]
