"""Scripts and Ray Serve configs written for a release keep working."""

import command_surface
import pytest
from as_a_user import run_ced
from superset import ANYTHING, assert_kept, for_each_release, read

import ced


@pytest.fixture(scope="module")
def commands():
    return command_surface.parameters()


@for_each_release("commands.json")
def test_every_flag_keeps_its_spellings_default_and_variable(release, commands):
    released = read(release / "commands.json")["commands"]
    today = {
        name: {spelling: command_surface.describe(spelling, each) for spelling, each in command.items()}
        for name, command in commands.items()
    }
    # The server reads this one without typer, so it is checked on a running server.
    released["ced serve"]["--api-key"]["variables"] = []
    # A setting that is left unset gets the library's default, so the two say the same.
    library = read(release / "library.json")["settings"]["defaults"]
    for name, command in released.items():
        for spelling, facts in command.items():
            setting = spelling.removeprefix("--").removeprefix("no-").replace("-", "_")
            now = today.get(name, {}).get(spelling, {})
            if setting in library and facts["default"] == library[setting] and now.get("default") == ANYTHING:
                now["default"] = library[setting]
    assert_kept(released, today)


@for_each_release("commands.json")
def test_every_flag_takes_the_values_that_it_took(release):
    refused = [
        (name, spelling, value)
        for name, command in read(release / "commands.json")["values"].items()
        for spelling, values in command.items()
        for value in values
        if not command_surface.takes(name, spelling, value)
    ]
    assert not refused


@for_each_release("commands.json")
def test_no_new_flag_is_required(release, commands):
    for name, released in read(release / "commands.json")["commands"].items():
        known = [commands[name].get(spelling) for spelling in released]
        assert not [each.name for each in commands[name].values() if each.required and each not in known]


def test_help_and_the_version_answer():
    assert run_ced("--version") == f"ced {ced.__version__}\n"
    assert "transcribe" in run_ced("-h")
    assert "Usage" in run_ced("serve --help")


@for_each_release("commands.json")
def test_ray_serve_takes_the_args_that_it_took(release):
    args = read(release / "commands.json")["ray_args"]
    assert not [name for name, value in args.items() if not command_surface.ray_takes({name: value})]
    assert not command_surface.ray_takes({"misspelt": 1}), "`build` no longer checks before it imports Ray"
