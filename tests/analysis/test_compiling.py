"""The analyses' loops, which are called without Numba."""

import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.analysis.compiling import compiled, inlined
from neutrino_lab.trace import native


class Terms(NamedTuple):
    table: np.ndarray
    scale: float
    offset: int


@inlined
def scaled(value, terms):
    return value * terms.scale + terms.offset


def add_rows(terms, kept, sums):
    for row in range(len(sums)):
        for value in terms.table[row]:
            sums[row] += kept[row] * scaled(value, terms)
    return terms.offset - terms.table.size


@pytest.fixture(autouse=True)
def no_cache(monkeypatch, tmp_path):
    """The cache's key does not cover this file."""
    monkeypatch.setattr(native, "_cache_folder", lambda: tmp_path)


def test_a_loop_takes_tuples_numbers_and_arrays_of_any_type_and_order():
    loop, kept = compiled(add_rows), np.array([True, False, True])
    for table in (np.arange(12).reshape(3, 4), np.arange(24, dtype=np.uint8).reshape(8, 3).T):
        table.flags.writeable, sums = False, np.zeros(3)
        assert loop(Terms(table, 0.5, -(1 << 40)), kept, sums) == -(1 << 40) - table.size
        assert sums.tolist() == (kept * (table / 2 - (1 << 40)).sum(1)).tolist()


def test_an_exception_in_a_loop_is_not_lost():
    @compiled
    def check(value):
        if value:
            raise ValueError

    check(0)
    with pytest.raises(RuntimeError, match="check raised"):
        check(1)


EXPLORE = """
import sys
sys.modules.update(dict.fromkeys(["numba", "xarray", "dask", "holoviews"]))
import neutrino_lab as lab
print(*(repr(lab.explore(lab.example(name))) for name in sys.argv[1:]))
"""


def test_once_compiled_the_explorer_opens_without_the_slowest_imports(pytestconfig):
    names, command = ["attention", "tail_blocks", "model_norm"], [sys.executable, "-c"]
    run = {"cwd": pytestconfig.rootpath, "text": True}
    # The first process fills the cache.
    subprocess.check_output([*command, EXPLORE.replace('"numba", ', ""), *names], **run)
    expected = " ".join(repr(lab.explore(lab.example(name))) for name in names)
    assert subprocess.check_output([*command, EXPLORE, *names], **run) == expected + "\n"
