"""The options of `lab.profile`, and `lab.last`."""

import re

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine import kernels, profiling
from neutrino_lab.engine.options import parse_bytes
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
    assert parse_bytes("max_bytes", spelling) == nbytes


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
        ({"probe": ["none", "dmat"]}, "Give it alone"),
        ({"skip": -1}, "skip must be a whole number of at least 0, and not -1"),
        ({"count": 0}, "count must be a whole number of at least 1"),
        ({"count": 1.5}, "count must be a whole number"),
        ({"range": 3}, "range must be a name"),
        ({"range": "re:("}, "not a regular expression"),
        ({"max_host_bytes": "lots"}, "max_host_bytes must be a size"),
        ({"save": True}, "save must be a path"),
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


def statuses(backend, **options):
    """Of six launches, as letters. The range "step N" holds `clear` and then `fill`."""
    defined, x = kernels(SOURCE.replace("2000", "2"), backend=backend), np.ones(32, np.int32)
    with lab.profile(**{"probe": "dmat"} | options) as trace:
        for step in (1, 2, 10):
            with lab.annotate("all"), lab.annotate(f"step {step}"):
                defined["clear"][1, 32](x)
                defined["fill"][1, 1](x)
    assert x.tolist() == [1] + [0] * 31
    return "".join(status[0] for status in trace.launches.status), trace


@pytest.mark.parametrize(
    ("options", "expected", "note"),
    [
        ({"skip": 1, "count": 2}, "fppfff", ""),
        ({"kernel": "fill", "skip": 1, "count": 1}, "fffpff", ""),
        ({"range": "step 1"}, "ppffff", ""),
        ({"range": "all", "count": 1}, "pfffff", ""),
        ({"range": ["step 2", "re:10$"], "skip": 1}, "fffppp", ""),
        ({"range": "step"}, "ffffff", "The ranges were: all, step 1, step 2, step 10."),
        ({"skip": 6}, "ffffff", "Give less than 6."),
    ],
)
def test_choosing_launches(backend, options, expected, note):
    found, trace = statuses(backend, **options)
    assert found == expected
    assert [text.endswith(note) for text in trace.notes if "driver" not in text] == [True] * bool(
        note
    )


def test_no_probe_only_times(backend):
    found, trace = statuses(backend, probe="none")
    assert found == "ffffff"
    assert all(each.duration_us or each.duration_steps for each in trace.all_launches)
    assert "timed without a probe" in trace.summary()


@pytest.mark.parametrize("probe", ["dmat", "block_sched"])
def test_memusage_gives_a_size_that_holds_the_records_and_keeps_none(backend, probe):
    fill, x = lab.Kernel(SOURCE, "fill", backend=backend)[8, 32], np.zeros(32, np.int32)
    with lab.profile(probe, memusage=True) as trace:
        fill(x)
    (nbytes,), kept = trace.launches.map_bytes, probed(fill, x, probe=probe)
    assert not trace.all_launches[0].maps
    assert f"{nbytes:,} bytes" in trace.notes[-1]
    assert 1 <= nbytes / kept.maps[probe].streams.cells.nbytes < 3
