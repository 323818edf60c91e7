"""Records past a cap or a budget are counted exactly."""

from pathlib import Path

import numpy as np
import pytest

import neutrino_lab as lab
from tests.engine.support import probed

PROBES = Path(__file__).parents[1] / "cases" / "probes"
CAPPED = """
@Map(level="{level}", cap=4)
class stores:
    where: nl.u64

@probe(pos="st.global", level="{level}", before=True)
def on_store():
    stores.save(nl.addr)
"""
STORES = """__global__ void k(volatile int* p, int n) {
    for (int i = 0; i < n; i++) p[i * 64 + threadIdx.x] = i;
}"""


def capped(tmp_path, level):
    (tmp_path / "capped.py").write_text(CAPPED.format(level=level))
    return tmp_path / "capped.py"


@pytest.mark.parametrize(("level", "owners"), [("thread", 64), ("warp", 2)])
def test_a_cap_of_four_keeps_the_first_four_of_ten(backend, tmp_path, level, owners):
    run = lab.Kernel(STORES, backend=backend)[1, 64]
    launch = probed(run, np.zeros(640, np.int32), 10, probe=capped(tmp_path, level))
    where = launch.records("stores")["where"]
    assert launch.dropped == 6 * owners
    assert sorted((where - where.min()) // 256) == sorted([0, 1, 2, 3] * owners)


def test_a_warps_cap_holds_when_its_lanes_save_apart(backend, tmp_path):
    source = """__global__ void k(volatile int* p, int n) {
        if (threadIdx.x < 16) for (int i = 0; i < n; i++) p[i] = i;
        else for (int i = 0; i < n + 1; i++) p[100 + i] = p[99];
    }"""
    run = lab.Kernel(source, backend=backend)[1, 32]
    launch = probed(run, np.zeros(128, np.int32), 3, probe=capped(tmp_path, "warp"))
    assert (len(launch.records("stores")), launch.dropped) == (4, 3)


@pytest.mark.ptx_only
def test_a_budget_drops_records_and_counts_them(backend):
    values = np.zeros(64 * 500, np.int32)
    launch = probed(lab.Kernel(STORES, backend=backend)[8, 64], values, 500, max_bytes="50kB")
    kept = launch.warps("dmat").event_count.sum()
    assert kept + launch.dropped == 8 * 2 * 500
    assert 25_000 < launch.maps["dmat"].streams.cells.nbytes < 50_000
    assert (values == np.arange(500).repeat(64)).all()


def test_a_launch_whose_warps_do_not_fit_runs_unprobed(backend):
    values = np.zeros(64, np.int32) - 1
    with lab.profile("dmat", max_bytes=2000) as trace:
        lab.Kernel(STORES, backend=backend)[100, 64](values, 1)
    (row,) = trace.launches.itertuples()
    assert (row.status, values.any()) == ("skipped", False)
    assert "Raise --max-bytes" in row.reason


def test_the_originals_store_log_probe(backend):
    source = "__global__ void k(int* p) { p[blockIdx.x * 256 + threadIdx.x] += 1; }"
    run = lab.Kernel(source, backend=backend)[4, 256]
    launch = probed(run, np.zeros(1024, np.int32), probe=PROBES / "store_log.py")
    where = launch.records("stores")["where"]
    assert (where - where[0]).tolist() == list(range(0, 4096, 4))
    assert launch.warps("ends").event_count.tolist() == [[1] * 8] * 4


def test_the_originals_load_latency_probe(backend):
    source = """__global__ void k(const volatile int* p) {
        for (int i = 0; i < threadIdx.x % 5; i++) p[i];
    }"""
    run = lab.Kernel(source, backend=backend)[1, 40]
    launch = probed(run, np.zeros(8, np.int32), probe=PROBES / "load_latency.py")
    records = launch.records("loads").sort_values(["warp", "lane"])
    assert records["count"].tolist() == [thread % 5 for thread in range(40)]
    assert ((records.cycles > 0) == (records["count"] > 0)).all()
