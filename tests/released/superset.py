"""The rule for every comparison with a release: anything may be added, and nothing may go or change."""

import json
import shutil
from pathlib import Path

import pytest


def _version(folder):
    return [int(number) for number in folder.name.split(".")]


RELEASES = sorted((path.parent for path in Path(__file__).parent.glob("*/library.json")), key=_version)


def for_each_release(holding):
    """Runs a test once for each version of a file. A release holds only the files that it changed."""
    folders = [folder for folder in RELEASES if (folder / holding).exists()]
    if not folders:
        raise FileNotFoundError(f"no release holds {holding}")
    return pytest.mark.parametrize("release", folders, ids=lambda folder: folder.name)


def copy_files(release, target):
    """All the files of a release: its own, over those that it took unchanged from earlier ones."""
    for folder in RELEASES:
        if _version(folder) <= _version(release):
            shutil.copytree(folder, target, dirs_exist_ok=True)


ANYTHING = "anything"
_KINDS = {bool: "boolean", int: "number", float: "number", str: "string"}


def read(path):
    text = path.read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()] if path.suffix == ".jsonl" else json.loads(text)


def broken(released, today, where=""):
    """A line for each thing that `today` has lost. A list is a set, in any order."""
    if isinstance(released, dict) and isinstance(today, dict):
        lines = [f"{where}/{name} is gone" for name in released if name not in today]
        for name in released.keys() & today.keys():
            lines += broken(released[name], today[name], f"{where}/{name}")
        return sorted(lines)
    if isinstance(released, list) and isinstance(today, list):
        lines = []
        for item in released:
            attempts = [broken(item, other, f"{where}[]") for other in today if isinstance(other, dict)]
            if item not in today:
                lines += min(attempts, key=len, default=[f"{where} has lost {item!r}"])
        return lines
    return [] if released in (today, ANYTHING) else [f"{where} was {released!r}, and is {today!r}"]


def assert_kept(released, today):
    lines = broken(released, today)
    assert not lines, "\n".join(["this breaks a release:", *lines])


def shape(value):
    """JSON with each value replaced by its kind. A null says only that the field exists."""
    if isinstance(value, dict):
        return {name: shape(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        shapes = [shape(item) for item in value]
        return [item for index, item in enumerate(shapes) if item not in shapes[:index]]
    return ANYTHING if value is None else _KINDS[type(value)]


def shapes_by_type(messages):
    return {
        kind: shape([message for message in messages if message["type"] == kind])
        for kind in sorted({message["type"] for message in messages})
    }
