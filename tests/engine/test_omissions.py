"""What a launch leaves out is left out exactly, and is said."""

import numpy as np
import pytest

import neutrino_lab as lab
from tests.engine.support import PTX_HEADER, probed

CALLS = """__device__ __noinline__ void work(volatile int* p, int n) {
    // neutrino: region callee
    for (int i = 0; i < n; i++) p[1] = i;
    // neutrino: end
}
__global__ void k(volatile int* p, int n) {
    // neutrino: region caller
    p[0] = 1;
    BETWEEN
    p[2] = 2;
    // neutrino: end
}"""
INSIDE = CALLS.replace("BETWEEN", "work(p, n);")
BESIDE = CALLS.replace("BETWEEN", "// neutrino: end\nwork(p, n);\n// neutrino: region caller")

STRAIGHT = """__global__ void k(volatile int* p) {
    p[0] = 1;
    // neutrino: region middle
    p[1] = p[2];
    p[3] = p[4];
    // neutrino: end
    p[5] = 2;
    // neutrino: region empty
    // neutrino: end
}"""


def straight(backend, **options):
    return probed(lab.Kernel(STRAIGHT, backend=backend)[1, 32], np.zeros(8, np.int32), **options)


@pytest.mark.parametrize("source", [INSIDE, BESIDE], ids=["inside", "beside"])
@pytest.mark.ptx_only
def test_a_region_ends_at_a_call_and_starts_again(backend, source):
    run = lab.Kernel(source, backend=backend)[1, 32]
    short, long = (probed(run, np.zeros(4, np.int32), n, probe="regions") for n in (8, 4000))
    few, many = (each.records("regions").set_index("region") for each in (short, long))
    assert (long.sites.region == "caller").sum() >= 2
    assert many.instructions["caller"] == few.instructions["caller"]
    assert many.cycles["callee"] > 10 * many.cycles["caller"] > 0
    if backend == "cpu":
        assert many.cycles["caller"] == few.cycles["caller"]
        assert ("Region 'caller' leaves out the time in work" in long.reason) == (source is INSIDE)


@pytest.mark.ptx_only
def test_instructions_are_counted_by_their_own_lines(backend):
    def count(**options):
        records = straight(backend, probe="inst_count", **options).records("inst_count")
        return records.warp_instructions.sum()

    # Each of these lines is a load and a store.
    assert (count(lines="5"), count(region="middle")) == (2, 4)
    assert count(region="middle", exclude_lines="4") == 2
    assert count(exclude_region="middle") == count() - 4


@pytest.mark.ptx_only
def test_a_region_is_timed_only_in_the_chosen_lines(backend):
    records = straight(backend, probe="regions", lines="5").records("regions")
    assert records.instructions.tolist() == [2]


@pytest.mark.parametrize("block", [64, 40])
def test_threads_that_exit_apart_have_one_event(backend, block, tmp_path):
    source = """__global__ void k(volatile int* p) {
        for (int i = 0; i < 3; i++) {
            if (threadIdx.x % 4 == i) asm volatile("exit;");
            p[0] = i;
        }
    }"""
    with lab.profile("gmem_bytes") as trace:
        lab.Kernel(source, backend=backend)[3, block](np.zeros(1, np.int32))
    trace.save(tmp_path / "run.zarr")
    expected = [4 * (t % 4) for t in range(block)]
    for launch in (trace[0], lab.open(tmp_path / "run.zarr")[0]):
        view, records = launch["gmem_bytes"], launch.records("gmem_bytes")
        assert dict(view.sizes) == {"grid": 3, "warp": 2, "event": 1, "lane": 32}
        assert (view.event_count == 1).all()
        padded = expected + [np.nan] * (64 - block)
        np.testing.assert_array_equal(view.sync_bytes.values.reshape(3, 64), [padded] * 3)
        assert (records.sync_bytes.tolist(), set(records.event)) == (3 * expected, {0})


WARP_COUNT = """
@Map(level="warp")
class stores:
    n: nl.u32

n: nl.u32 = 0

@probe(pos="st.global", level="warp")
def store():
    n += 1

@probe(pos="kernel", level="warp")
def leave():
    stores.save(n)
"""
SPLIT = """__global__ void k(volatile int* p) {
    if (threadIdx.x % 2) for (int i = 0; i < p[1]; i++) p[0] = 1;
    __syncthreads();
}"""


@pytest.mark.parametrize(
    ("source", "probe", "is_said"),
    [
        (SPLIT, WARP_COUNT, True),
        (STRAIGHT, WARP_COUNT, False),
        (SPLIT, ["mem_latency", "barrier_wait", "block_sched", "gmem_bytes"], False),
    ],
    ids=["divergent", "converged", "built-in"],
)
def test_registers_that_a_split_warp_would_miscount_are_named(source, probe, is_said):
    launch = probed(lab.Kernel(source, backend="cpu")[1, 32], np.ones(8, np.int32), probe=probe)
    assert "a lane's copy of n then" in launch.reason if is_said else not launch.reason


@pytest.mark.parametrize(
    ("code", "name"),
    [
        (
            "wmma.load.c.sync.aligned.row.m16n16k16.shared.f16 {%r0, %r1, %r2, %r3}, [tile];",
            "wmma.load",
        ),
        ("wmma.store.d.sync.aligned.row.m16n16k16.f16 [%p], {%r0, %r1, %r2, %r3};", "wmma.store"),
        ("wmma.store.d.sync.aligned.row.m16n16k16.global.f16 [%p], {%r0, %r1, %r2, %r3};", None),
        (
            "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r0, %r1}, %p, %p, 1, 1, 1, 0, 0;",
            "wgmma.mma_async",
        ),
        ("cp.async.bulk.global.shared::cta.bulk_group [%p], [tile], 16;", "cp.async.bulk (TMA)"),
        ("cp.async.bulk.commit_group;", None),
    ],
)
def test_unseen_shared_accesses_are_named(code, name):
    source = f"""{PTX_HEADER.replace("sm_80", "sm_90a")}.shared .align 128 .b8 tile[1024];
    .visible .entry k(.param .u64 pointer) {{
        .reg .b32 %r<4>; .reg .b64 %p;
        ld.param.u64 %p, [pointer];
        st.shared.u32 [tile], 1;
        {code}
        ret;
    }}"""
    said = (f"What its {name} instructions do to shared memory is not recorded.",) if name else ()
    assert lab.instrument(source, "smem_access").omissions == said


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, ""),
        (
            {"lines": "kernel.cu:2-4", "region": "middle", "exclude_lines": "5"},
            "Only the sites in lines kernel.cu:2-4 or region 'middle' are recorded. "
            "The sites in lines 5 are left out.",
        ),
        (
            {"lines": ["2", "other.cu:2"]},
            "Only the sites in lines 2 or lines other.cu:2 are recorded. "
            "No site lies in lines other.cu:2.",
        ),
        (
            {"exclude_region": "empty"},
            "The sites in region 'empty' are left out. No site lies in region 'empty'.",
        ),
    ],
)
def test_a_saved_trace_tells_its_focus(options, reason, tmp_path):
    with lab.profile("gmem_bytes", **options) as trace:
        lab.Kernel(STRAIGHT, backend="cpu")[1, 32](np.zeros(8, np.int32))
    trace.save(tmp_path / "run.zarr")
    opened = lab.open(tmp_path / "run.zarr")
    assert opened[0].reason == opened[0]["gmem_bytes"].attrs.get("omissions", "") == reason
    assert reason in repr(opened)


def test_a_shared_address_keeps_its_unit():
    (schema,) = lab.load_probe("smem_access").maps
    assert {field.name: field.unit for field in schema.fields}["addr"] == "address"
