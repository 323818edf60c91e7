"""The options of `lab.profile`, and `lab.last`."""

import re

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine import kernels, profiling
from tests.engine.support import probed

SOURCE = """
__global__ void fill(volatile int* x) { for (int i = 0; i < 2000; i++) x[threadIdx.x] = i; }
__global__ void clear(int* x) { x[threadIdx.x] = 0; }
"""


@pytest.mark.parametrize(
    ("spelling", "nbytes"),
    [
        (4096, 4096),
        (np.int64(4096), 4096),
        (1e8, 10**8),
        ("1e8", 10**8),
        ("1_000_000", 10**6),
        ("500MB", 5 * 10**8),
        ("1.5g", 15 * 10**8),
        (" 2 GiB ", 2**31),
        ("1kib", 1024),
    ],
)
def test_spellings_of_max_bytes(spelling, nbytes):
    assert profiling._parse_bytes(spelling) == nbytes


@pytest.mark.parametrize("size", [0, -1, 1023, True, "", "lots", "5 MBs", "1e999", np.nan, [4096]])
def test_a_bad_max_bytes_shows_good_ones(size):
    with pytest.raises(lab.NeutrinoError, match=f"500MB.* not {re.escape(repr(size))}"):
        lab.profile("dmat", max_bytes=size)


def test_max_bytes_bounds_the_records(backend):
    fill = lab.Kernel(SOURCE, "fill", backend=backend)[1, 32]
    launch = probed(fill, np.zeros(32, np.int32), max_bytes="8KiB")
    assert 0 < launch.dropped < 2000
    assert len(launch.records("dmat", fields=["site"])) == 2000 - launch.dropped


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"probe": "dmt"}, "no probe or file 'dmt'. Did you mean 'dmat'"),
        ({"probe": ["dmat", "missing.py"]}, "no probe or file 'missing.py'.*block_sched.*dmat"),
        ({"probe": []}, "empty"),
        ({"probe": None}, "a name, a path, source text or a list"),
        ({"route": "cubin"}, "'ptx' or 'sass'"),
        ({"kernel": 3}, "a name or a list of names"),
        ({"exclude": "re:("}, "not a regular expression"),
    ],
)
def test_bad_options_are_refused_before_the_block(options, expected):
    with pytest.raises(lab.NeutrinoError, match=expected):
        lab.profile(**options)


@pytest.mark.parametrize(
    "options", [{"kernel": "clear"}, {"kernel": ["re:^c", "other"]}, {"exclude": "fill"}]
)
def test_a_filtered_kernel_runs_and_is_listed(backend, options):
    defined, x = kernels(SOURCE, backend=backend), np.ones(32, np.int32)
    with lab.profile("dmat", **options) as trace:
        defined["clear"][1, 32](x)
        defined["fill"][1, 1](x)
    assert trace.launches.status.tolist() == ["probed", "filtered"]
    assert x.tolist() == [1999] + [0] * 31


def test_last_is_the_latest_trace_even_of_a_block_that_raised(monkeypatch):
    monkeypatch.setattr(profiling, "_last", None)
    with pytest.raises(lab.TraceError, match="Nothing has been profiled yet"):
        lab.last()
    with lab.profile("dmat") as first:
        pass
    assert lab.last() is first
    with pytest.raises(ZeroDivisionError), lab.profile("dmat") as second:
        raise ZeroDivisionError
    assert lab.last() is second


def test_profiles_do_not_nest():
    with lab.profile("dmat") as trace:
        with pytest.raises(lab.NeutrinoError, match="already running"), lab.profile("dmat"):
            pass
        lab.Kernel(SOURCE, "clear", backend="cpu")[1, 1](np.ones(1, np.int32))
    assert trace.launches.status.tolist() == ["probed"]
