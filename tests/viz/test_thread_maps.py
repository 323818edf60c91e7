"""A DMAT of maps in which each thread has its own clock, as the original's `dmat` does."""

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.viz.contents import Contents
from neutrino_lab.viz.tabs import fill, tabs_of
from tests.trace.test_original import write_run

ORIGINAL = """
regs = 2
[probe.thread_start]
level = "thread"
pos = "kernel"
before = "mov.u64 %NR0, %clock64;"
[probe.memory_access]
level = "thread"
pos = "ld.global:st.global"
before = '''mov.u64 %NR1, %clock64; sub.u64 %NR1, %NR1, %NR0;
SAVE [ dmat ] { %NR1, ADDR }'''
[map.dmat]
level = "thread"
type = "array"
size = 16
cap = "dynamic"
regs = { clock = ["u64", "None"], addr = ["u64", "None"] }
"""
OWN = """
from neutrino import probe, Map
import neutrino.language as nl

@Map(level="thread", type="array", cap=8)
class touched:
    when: nl.u64
    where: nl.u64

@probe(pos="global", level="thread", before=True)
def access():
    touched.save(nl.elapsed(), nl.addr)
"""
BASE = 0x7F00_0000_0000


@pytest.fixture(
    params=[ORIGINAL, ORIGINAL.replace("sub.u64", "unknown.u64")], ids=["units", "none"]
)
def original(tmp_path, request):
    """A launch, and the clock and address of each record. Lanes of a warp differ in both."""
    rng = np.random.default_rng(0)
    clocks = 64 * rng.integers(1, 4, (3 * 40, 5)).cumsum(1)
    slots = np.stack([clocks, BASE + 4 * rng.integers(1024, size=clocks.shape)], 2)
    slots[np.arange(5) >= rng.integers(6, size=(len(slots), 1))] = 0
    launch = write_run(tmp_path, request.param, 3, 40, 5 * 16, slots.astype("<u8"))
    return launch, *slots[slots[..., 0] > 0].T


def test_each_thread_counts_at_its_own_time(original):
    launch, clocks, addresses = original
    accesses = lab.analysis.accesses(launch)
    counts = accesses.count("cycles", range(0, 1024, 64), accesses.axis(4096), range(0, 4096, 256))
    expected = np.zeros((16, 16), int)
    np.add.at(expected, ((addresses - BASE) // 256, clocks // 64), 1)
    assert counts.tolist() == expected.tolist()


def test_a_selection_has_the_rows_of_the_records(original):
    launch, *_ = original
    plot = lab.viz.dmat(launch)
    plot.event(x_range=(200, 400))
    expected = launch.records("dmat").query("200 <= clock < 400")
    assert len(expected) > 50
    assert sorted(lab.viz.selection(plot).values.tolist()) == sorted(expected.values.tolist())


def test_nothing_unrecorded_is_offered_or_shown(original):
    launch, clocks, _ = original
    tabs = tabs_of(contents := Contents(launch))
    assert list(tabs) == ["Memory", "Source"]
    page = fill(tabs["Memory"], contents, {"time": "timer"})
    (view,) = page.views
    assert view.caption.startswith(f"{len(clocks)} lane accesses")
    assert not page.has_time
    assert "SMs" not in "".join(page.controls)
    with pytest.raises(lab.TraceError, match="did not record SMs"):
        lab.viz.dmat(launch, sm=0)[()]


def test_a_users_thread_map_gets_a_dmat():
    source = "__global__ void copy(float* a, float* b) { b[threadIdx.x] = a[threadIdx.x]; }"
    with lab.profile(lab.load_probe(OWN)) as trace:
        lab.Kernel(source, backend="cpu")[2, 40](np.ones(40, "f"), np.ones(40, "f"))
    image = lab.viz.dmat(trace[0], "touched")[()]
    assert np.nansum(image.dimension_values("accesses")) == 2 * 2 * 40


def test_a_map_may_borrow_the_name_of_a_built_in_one():
    source = "__global__ void fill(float* a) { a[threadIdx.x] = 1; }"
    with lab.profile(lab.load_probe(OWN.replace("touched", "mem_latency"))) as trace:
        lab.Kernel(source, backend="cpu")[1, 32](np.ones(32, "f"))
    assert lab.analysis.site_figures(trace[0]) == []
