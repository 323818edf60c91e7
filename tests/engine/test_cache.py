"""The cache on disk."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from neutrino_lab.engine import cache


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("NEUTRINO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_MEMORY_ENTRIES", 0)
    monkeypatch.setattr(cache, "_recent", {})
    return tmp_path / "cache"


def is_made(name, nbytes=1000):
    made, value = [], name.encode().ljust(nbytes)
    assert cache.cached(name, lambda: made.append(1) or value, bytes, bytes) == value
    return bool(made)


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_what_was_used_longest_ago_makes_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "_SHELVES", 1)
    monkeypatch.setattr(cache, "_DISK_BYTES", 2500)
    for age, name in enumerate("ab"):
        before = files(folder)
        assert is_made(name)
        (path,) = set(files(folder)) - set(before)
        os.utime(path, (age, age))
    assert [is_made(name) for name in "acacb"] == [False, True, False, False, True]
    assert len(files(folder)) == 2


def test_an_entry_larger_than_its_share_is_kept(folder, monkeypatch):
    monkeypatch.setattr(cache, "_DISK_BYTES", 2500)
    assert [is_made("a", 2000), is_made("a", 2000)] == [True, False]


@pytest.mark.parametrize("kept", [0, 20, 500])
def test_a_damaged_entry_is_made_again(folder, kept):
    is_made("a")
    (path,) = files(folder)
    path.write_bytes(path.read_bytes()[:kept])
    assert [is_made("a"), is_made("a")] == [True, False]


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.touch()
    assert [is_made("a"), is_made("a")] == [True, True]


def test_writers_of_one_entry_leave_one_whole_file(folder):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(is_made, "a" * 32))
    assert len(files(folder)) == 1
    assert not is_made("a")
