"""Programs written against a release's Python interface keep working."""

import library_surface
import pytest
from superset import RELEASES, assert_kept, broken, for_each_release, read


def test_the_first_release_is_on_record():
    assert "0.1.0" in [folder.name for folder in RELEASES]


@for_each_release
@pytest.mark.parametrize("part", library_surface.PARTS)
def test_the_library_has_all_that_was_released(release, part, tiny):
    assert_kept(read(release / "library.json")[part], library_surface.PARTS[part](tiny))


@for_each_release
def test_no_new_argument_is_required(release, tiny):
    today = library_surface.describe_names(tiny)
    required = [
        (owner, member, name)
        for owner, members in read(release / "library.json")["names"].items()
        for member, released in members.items()
        for name, facts in today[owner][member].get("parameters", {}).items()
        if "default" not in facts and name not in released["parameters"]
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
