import subprocess
import sys

import numpy as np
import pytest

from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Trace
from tests.trace.synthetic import ON_CPU, access, dmat_launch, unprobed_launch

COLUMNS = [
    *("kernel", "grid_dim", "block_dim", "device", "stream"),
    *("status", "route", "reason", "duration_us", "dropped"),
]
NO_PTX = "It has no PTX. Build it with PTX."


def probed(kernel="tiled", **options):
    return dmat_launch([[[access(1, 256)]]], kernel=kernel, **options)


@pytest.fixture
def trace():
    launches = [
        unprobed_launch("fill", "filtered"),
        probed("softmax"),
        unprobed_launch("gemm", reason=NO_PTX),
        probed("at::add", dropped=1234),
    ]
    return Trace(launches, ["Tuning ran under the probe."])


def test_launch_table(trace):
    table = trace.launches
    assert list(table.columns) == COLUMNS
    assert table.iloc[3].tolist() == [
        *("at::add", (1, 1, 1), (32, 1, 1), 0, 7),
        *("probed", "ptx", "", 12.5, 1234),
    ]
    assert table.status.tolist() == ["filtered", "probed", "skipped", "probed"]
    assert table.route.isna().tolist() == table.duration_us.isna().tolist() == [1, 0, 1, 0]


def test_empty_table_has_the_same_columns_and_dtypes(trace):
    assert Trace().launches.dtypes.to_dict() == trace.launches.dtypes.to_dict()


def test_cpu_launches_are_timed_in_steps():
    trace = Trace([probed(**ON_CPU)])
    assert list(trace.launches.columns) == [*COLUMNS, "duration_steps"]
    assert trace.launches.duration_steps[0] == 5000
    for text in (repr(trace), repr(trace[0])):
        assert "5,000 steps (CPU executor)" in text
        assert "µs" not in text


def test_indexing_covers_probed_launches(trace):
    assert len(trace) == 2
    assert [launch.kernel for launch in trace] == ["softmax", "at::add"]
    assert trace[0] is trace[-2] is trace[np.int64(0)] is trace.all_launches[1]
    assert list(trace[::-1]) == list(reversed(trace)) == [trace[1], trace[0]]
    assert trace[5:].summary() == "The slice holds no probed launch."
    with pytest.raises(TypeError, match=r"trace\[0\]\[NAME\]"):
        trace["dmat"]


def test_launches_appended_later_are_seen():
    trace = Trace()
    assert (len(trace), len(trace.launches), repr(trace)) == (0, 0, "No kernel was launched.")
    trace.all_launches.append(probed())
    assert (len(trace), len(trace.launches), trace[0].kernel) == (1, 1, "tiled")


@pytest.mark.parametrize(
    ("launches", "summary"),
    [
        ([], "No kernel was launched."),
        (
            [unprobed_launch(name, "filtered") for name in ("add", "mul", "add")],
            "The filter matched none of the kernels in 3 launches: add, mul.",
        ),
        (
            [unprobed_launch("add", "filtered"), unprobed_launch("gemm", reason=NO_PTX)],
            f"Nothing was probed in 2 launches: gemm (1 skipped): {NO_PTX}",
        ),
        ([probed()], "The trace has 1 launch: 1 probed."),
    ],
)
def test_index_error_explains(launches, summary):
    with pytest.raises(IndexError) as raised:
        Trace(launches)[1]
    assert isinstance(raised.value, TraceError)
    assert str(raised.value) == f"There is no probed launch 1. {summary}"


def test_select(trace):
    assert trace.select(kernel="re:^(gemm|soft)").launches.kernel.tolist() == ["softmax", "gemm"]
    assert trace.select("at::add").notes == trace.notes
    assert trace.select(exclude="m").launches.kernel.tolist() == ["fill", "at::add"]
    with pytest.raises(IndexError, match="none of the kernels: fill, softmax, gemm, at::add"):
        trace.select("conv")[0]


@pytest.mark.parametrize("render", [repr, Trace._repr_html_])
def test_nothing_is_silent(trace, render):
    for expected in (NO_PTX, "dropped 1,234 records", "Tuning ran", "[1]", "filtered"):
        assert expected in render(trace)


def test_html_is_escaped():
    tag = "<script>&"
    html = Trace([probed(tag, dropped=1), unprobed_launch(tag, reason=tag)], [tag])._repr_html_()
    assert "<script" not in html
    assert html.count("&lt;script&gt;&amp;") == 6


@pytest.mark.parametrize("render", [repr, Trace._repr_html_])
def test_many_launches_show_briefly(render):
    skipped = [unprobed_launch(f"k{n}" * 99, reason=f"Reason {n}.") for n in range(5000)]
    text = render(Trace([*skipped, *[probed()] * 5000], map(str, range(5000))))
    assert len(text) < 10_000
    assert "[4999]" in text
    assert "and 4,992 more" in text


def test_launch_names_its_maps_and_sites(trace):
    launch = trace[0]
    assert list(launch) == ["dmat"]
    assert "block_sched" not in launch
    assert "['dmat']  clock, site, kind, addr, nbytes" in repr(launch)
    sites = launch.sites
    assert sites.index.name == "site"
    assert sites.loc[2].to_dict() == {
        "opcode": "st.global.v4.f32",
        "file": "tiled.py",
        "line": 4,
        "function": "tiled",
        "assembly_line": 4,
        "region": "write back",
    }
    assert sites.loc[3, ["file", "line"]].isna().all()
    assert trace.all_launches[0].sites.dtypes.to_dict() == sites.dtypes.to_dict()


@pytest.mark.parametrize("method", ["__getitem__", "records", "batches", "warps"])
def test_unknown_map(trace, method):
    with pytest.raises(KeyError, match=r"^softmax has no map 'block_sched'\. It has: dmat\..*-p b"):
        getattr(trace[0], method)("block_sched")
    with pytest.raises(TraceError, match=f"this launch was skipped. {NO_PTX}"):
        getattr(trace.all_launches[2], method)("dmat")


def test_import_is_light():
    code = "import sys, neutrino_lab.trace; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "xarray", "dask", "zarr", "numcodecs", "numba"} & set(loaded)
