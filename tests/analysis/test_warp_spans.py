from dataclasses import replace

import numpy as np

import neutrino_lab as lab
from neutrino_lab.analysis.warp_spans import warp_spans
from neutrino_lab.trace.metadata import Site
from tests.engine.support import probed
from tests.trace.synthetic import CODE, encode, launch_of

LATE = """__global__ void late(float* x, int delay) {
    // neutrino: region work
    #pragma unroll 1
    for (int i = 0; i < delay * (threadIdx.x >= 32); i++) x[threadIdx.x] *= 2;
    // neutrino: end
    __syncthreads();
    x[threadIdx.x] = 1;
}"""
ASSEMBLY = [
    "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [a], [b], [c];",
    "mbarrier.try_wait.parity.shared.b64 p, [c], 0;",
    "wgmma.commit_group.sync.aligned ;",
    "wgmma.wait_group.sync.aligned \t1;",
    "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [b], [a];",
    "cp.async.bulk.commit_group ;",
    "cp.async.bulk.wait_group.read 0;",
    "ret ;",
]
LOAD, WAIT, COMMIT, WAIT_1, STORE, COMMIT_STORES, WAIT_STORES, RET = range(8)


def timeline_launch(*warps, **options):
    """Each warp lists (clock, cycles, site, mbarrier)."""
    schema = lab.load_probe("warp_timeline").maps[0]
    names = [field.name for field in schema.fields]
    events = [[dict(zip(names, event, strict=True)) for event in warp] for warp in warps]
    launch = launch_of(encode(schema, [events], **options))
    sites = [Site(line.split()[0], "k", number) for number, line in enumerate(ASSEMBLY, 1)]
    launch.code = replace(CODE, assembly="\n".join(ASSEMBLY), sites=tuple(sites))
    return launch


def spans_of(launch, kind):
    spans = warp_spans(launch)
    return spans[spans.kind == kind][["warp", "start", "end", "completed"]].values.tolist()


def test_a_warp_waits_at_a_barrier_until_the_late_one_leaves_its_region():
    kernel = lab.Kernel(LATE, backend="cpu")
    launch = probed(kernel[2, 64], np.zeros(64, np.float32), 20, probe="warp_timeline")
    spans = warp_spans(launch, 1)
    early, late = spans[spans.kind == "barrier"].itertuples()
    assert early.end >= late.start >= spans[spans.kind == "region"].end.max()
    assert early.end - early.start > 10 * (late.end - late.start)
    assert spans[spans.kind == "running"].end.min() > early.end


def test_a_load_ends_when_any_warp_passes_its_own_mbarrier():
    producer = [(10, 0, LOAD, 0x1000008), (20, 0, LOAD, 16), (30, 0, LOAD, 24)]
    consumer = [(300, 250, WAIT, 16), (400, 5, WAIT, 8), (450, 0, RET, 8)]
    launch = timeline_launch(producer, consumer, start_clock=[[0, 7]])
    assert spans_of(launch, "TMA") == [[0, 10, 407, True], [0, 20, 307, True], [0, 30, 30, False]]
    assert spans_of(launch, "mbarrier") == [[1, 57, 307, True], [1, 402, 407, True]]
    assert spans_of(launch, "running")[1] == [1, 7, 457, True]


def test_a_wait_for_groups_leaves_the_latest_in_flight():
    steps = [(20, 10, COMMIT, 0), (25, 1, WAIT_1, 0), (60, 10, COMMIT, 0), (200, 130, WAIT_1, 0)]
    stores = [(210, 0, STORE, 0), (215, 0, COMMIT_STORES, 0), (900, 680, WAIT_STORES, 0)]
    launch = timeline_launch(steps + stores)
    assert spans_of(launch, "wgmma") == [[0, 10, 200, True], [0, 50, 60, False]]
    assert spans_of(launch, "TMA") == [[0, 210, 900, True]]


def test_a_block_without_records_has_no_spans():
    assert warp_spans(timeline_launch([])).shape == (0, 6)
