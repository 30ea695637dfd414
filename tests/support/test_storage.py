"""Replacing files: what survives an error, and which of the old file's properties are kept."""

import os
import stat
import subprocess
import sys

import pytest
from full_disk import disk_full_after

from ced import CedError
from ced.cli.destinations import open_report
from ced.support.storage import open_text, write_atomically


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old.txt").write_text("earlier")
    return tmp_path / "old.txt"


def write_text(path):
    with open_text(path) as file:
        file.write("new")


def write_bytes(path):
    write_atomically({path: b"new"})


both_ways = pytest.mark.parametrize("write", [write_text, write_bytes])


@both_ways
def test_all_bytes_are_synced_before_the_rename(old, monkeypatch, write):
    seen, fsync = [], os.fsync

    def watched(descriptor):
        seen.append((os.fstat(descriptor).st_size, old.read_text()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    write(old)
    assert seen[0] == (len("new"), "earlier")
    assert contents(old.parent) == {"old.txt": "new"}


@both_ways
def test_a_link_and_its_files_access_are_kept(old, write):
    old.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(old, 12, 34)
    before = old.stat()
    (link := old.with_name("link")).symlink_to(old.name)
    write(link)
    after = old.stat()
    assert link.is_symlink() and old.read_text() == "new"
    assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (0o640, before.st_uid, before.st_gid)


@both_ways
def test_a_write_protected_file_is_refused(old, write):
    old.chmod(0o444)
    if os.access(old, os.W_OK):
        pytest.skip("root may write anything")
    with pytest.raises(CedError, match="permission denied"):
        write(old)
    assert contents(old.parent) == {"old.txt": "earlier"}


@both_ways
def test_the_longest_name_can_be_replaced(tmp_path, write):
    (path := tmp_path / ("é" * 127)).write_text("earlier")
    write(path)
    assert contents(tmp_path) == {path.name: "new"}


@both_ways
def test_a_named_pipe_stays_one(tmp_path, write):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_dev_stdout_adds_to_the_file_behind_it(old):
    program = "import pathlib, ced.support.storage as s\n"
    program += "with s.open_text(pathlib.Path('/dev/stdout')) as f: f.write('+')"
    with old.open("a") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert contents(old.parent) == {"old.txt": "earlier+"}


def test_a_new_name_is_written_as_the_text_comes(tmp_path):
    with open_text(tmp_path / "new.txt") as file:
        print("so far", end="", file=file, flush=True)
        assert contents(tmp_path) == {"new.txt": "so far"}


def test_each_failed_run_keeps_its_own_text(old):
    for text in ("first", "", "second"):
        with pytest.raises(KeyboardInterrupt), open_text(old) as file:
            file.write(text)
            raise KeyboardInterrupt
    left = {"old.txt.partial": "first", "old.txt.2.partial": "second"}
    assert contents(old.parent) == left | {"old.txt": "earlier"}
    write_text(old)
    assert contents(old.parent) == left | {"old.txt": "new"}


def test_a_full_disk_replaces_none_of_several_files(old):
    files = {old: b"new", old.with_name("large"): bytes(100), old.with_name("small"): b"new"}
    with pytest.raises(CedError, match="cannot write .*large"), disk_full_after(10):
        write_atomically(files)
    assert contents(old.parent) == {"old.txt": "earlier"}


def test_a_growing_report_replaces_the_old_one_only_at_its_end(old):
    with open_report(old) as save:
        save("a longer first version")
        save("second")
        assert contents(old.parent) == {"old.txt": "earlier", "old.txt.partial": "second\n"}
    assert contents(old.parent) == {"old.txt": "second\n"}
