"""Rings, hash maps, warp operations and sampling."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import neutrino_lab as lab
from neutrino_lab.engine.ptx import rewriting
from neutrino_lab.probes.passes import Lowering
from tests.engine.support import probed

#: Thread t stores its values `t * 100 + i` for each i below its count.
STORES = """__global__ void k(volatile int* p, const int* counts) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = 0; i < counts[t]; i++) p[t] = t * 100 + i;
}"""
IN_STEP = """__global__ void k(volatile int* p, int n) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = 0; i < n; i++) p[t] = t * 100 + i;
}"""


def on_stores(declaration, fields, body, level="thread"):
    members, statements = ("\n    ".join(text.split("; ")) for text in (fields, body))
    return f"""
@Map({declaration})
class m:
    {members}

@probe(pos="st.global", level="{level}", before=True)
def store():
    value = nl.s32(nl.in1)
    {statements}
"""


def run_stores(backend, probe, counts, block=48, **options):
    kernel = lab.Kernel(STORES, backend=backend)[len(counts) // block, block]
    return probed(kernel, np.zeros(len(counts), np.int32), np.int32(counts), probe=probe, **options)


def stored(counts):
    return pd.Series([t * 100 + i for t, count in enumerate(counts) for i in range(count)])


COUNTS = np.random.default_rng(0).integers(0, 9, 96)


def test_a_thread_ring_keeps_each_threads_latest(backend):
    probe = on_stores(
        'level="thread", type="ring", cap=3',
        "value: nl.s32; wide: nl.u64",
        "m.save(value, nl.addr)",
    )
    launch = run_stores(backend, probe, COUNTS)
    records = launch.records("m")
    thread = records.grid * 48 + records.warp * 32 + records.lane
    expected = {t: [t * 100 + i for i in range(n)][-3:] for t, n in enumerate(COUNTS) if n}
    assert records.value.groupby(thread).agg(list).to_dict() == expected
    assert (records.wide - 4 * thread).nunique() == 1
    assert launch.dropped == np.maximum(COUNTS - 3, 0).sum()


@pytest.mark.parametrize("block", [64, 40])
def test_a_warp_ring_keeps_each_warps_latest(backend, block):
    fields = "first: nl.s32; each: nl.per_lane[nl.s32]; when: nl.u64"
    probe = on_stores(
        'level="warp", type="ring", cap=4', fields, "m.save(value, value, nl.elapsed())", "warp"
    )
    launch = probed(
        lab.Kernel(IN_STEP, backend=backend)[1, block], np.zeros(64, np.int32), 10, probe=probe
    )
    records = launch.records("m")
    assert len(records) == 4 * block
    assert (records["first"] == 3200 * records.warp + 6 + records.event).all()
    assert (records.each == records["first"] + 100 * records.lane).all()
    assert records.query("warp == 0").when.is_monotonic_increasing
    assert launch.dropped == 2 * 6


AGGREGATES = (
    "n: nl.count; total: nl.sum[nl.s32]; low: nl.min[nl.s32]; high: nl.max[nl.f32]; "
    "spread: nl.histogram[nl.u32]; mean: nl.sum[nl.f64]"
)
VALUES = "value - 999, value - 999, nl.f32(value) * -0.5, value, nl.f64(value) / 4"


def check_aggregates(table, groups):
    columns = table.columns
    assert columns["n"].tolist() == groups.size().tolist()
    assert columns["total"].tolist() == (groups.sum() - 999 * groups.size()).tolist()
    assert columns["low"].tolist() == (groups.min() - 999).tolist()
    assert columns["high"].tolist() == (groups.min() * -0.5).tolist()
    assert columns["mean"].tolist() == (groups.sum() / 4).tolist()
    lengths = [np.bincount([int(v).bit_length() for v in each], minlength=65) for _, each in groups]
    np.testing.assert_array_equal(columns["spread"], lengths)
    assert table.dropped == 0


def test_a_hash_map_aggregates_by_computed_keys(backend):
    keys = "sign: nl.key[nl.s32]; rest: nl.key[nl.u32]; "
    body = f"m.save(value % 3 - 1, value % 7, {VALUES})"
    launch = run_stores(backend, on_stores('type="hash", cap=21', keys + AGGREGATES, body), COUNTS)
    values, table = stored(COUNTS), launch.maps["m"]
    groups = values.groupby([values % 3 - 1, values % 7])
    assert list(zip(table.columns["sign"], table.columns["rest"], strict=True)) == list(
        groups.groups
    )
    check_aggregates(table, groups)


@pytest.mark.parametrize("block", [32, 48])
def test_a_hash_map_with_no_key_gives_totals(backend, block):
    launch = run_stores(
        backend, on_stores('type="hash"', AGGREGATES, f"m.save({VALUES})"), COUNTS, block
    )
    check_aggregates(launch.maps["m"], stored(COUNTS).groupby(lambda _: 0))


def test_every_64_bit_key_has_an_entry(backend):
    probe = on_stores(
        'type="hash", cap=4', "key: nl.key[nl.s64]; n: nl.count", "m.save(value % 3 - 1)"
    )
    records, values = run_stores(backend, probe, COUNTS).records("m"), stored(COUNTS)
    assert (
        dict(zip(records.key, records.n, strict=True)) == (values % 3 - 1).value_counts().to_dict()
    )


def test_keys_that_find_no_room_are_counted(backend):
    probe = on_stores('type="hash", cap=4', "key: nl.key[nl.u32]; n: nl.count", "m.save(value)")
    launch = run_stores(backend, probe, COUNTS)
    assert launch.dropped > 0
    assert launch.records("m").n.sum() + launch.dropped == COUNTS.sum()


@pytest.mark.parametrize("source", [STORES, IN_STEP], ids=["divergent", "converged"])
def test_warp_operations_cover_the_active_lanes(backend, source):
    fields = "value: nl.s32; total: nl.s64; low: nl.f32; high: nl.s32; mask: nl.u64; odd: nl.u64"
    reductions = "nl.warp_sum(nl.s64(value) << 30), nl.warp_min(nl.f32(value)), nl.warp_max(-value)"
    body = f"if value % 3: m.save(value, {reductions}, nl.active_mask(), nl.ballot(nl.lane() & 1))"
    probe, run = (
        on_stores('cap="dynamic"', fields, body),
        lab.Kernel(source, backend=backend)[1, 96],
    )
    launch = probed(
        run, np.zeros(96, np.int32), np.int32(COUNTS) if source is STORES else 3, probe=probe
    )
    records = launch.records("m")
    assert len(records) == (stored(COUNTS if source is STORES else [3] * 96) % 3 != 0).sum()
    for _, event in records.groupby(["warp", "event"]):
        mask = sum(1 << lane for lane in event.lane)
        expected = (
            int(event.value.sum()) << 30,
            event.value.min(),
            -event.value.min(),
            mask,
            mask & 0xAAAAAAAA,
        )
        found = event[["total", "low", "high", "mask", "odd"]].itertuples(index=False, name=None)
        assert set(found) == {expected}


@pytest.mark.parametrize("block", [64, 40])
def test_a_sample_records_one_block_of_each_run(backend, block):
    values, probes = (
        np.zeros(50 * block, np.int32),
        ["dmat", "block_sched", "inst_count", "gmem_bytes"],
    )
    run = lab.Kernel(IN_STEP, backend=backend)[50, block]
    whole, launch = (
        probed(run, values, 70, probe=probes),
        probed(run, values, 70, probe=probes, sample=8),
    )

    records = launch.records("dmat")
    blocks = records.grid.unique()
    assert (blocks // 8).tolist() == list(range(len(blocks))) and len(blocks) >= 6  # noqa: PT018
    assert len(set(blocks % 8)) > 2
    thread = records.grid * block + records.warp * 32 + records.lane
    assert ((records.addr - 4 * thread).nunique(), len(records)) == (1, len(blocks) * block * 70)
    assert launch.records("block_sched").grid.unique().tolist() == blocks.tolist()
    assert launch.records("gmem_bytes").sync_bytes.sum() == 4 * len(records)
    totals = [each.records("inst_count").thread_instructions.sum() for each in (launch, whole)]
    assert totals[0] * 50 == totals[1] * len(blocks)
    assert (values == 100 * np.arange(len(values)) + 69).all()
    assert launch.info.sample == 8


def test_a_callback_gets_each_probed_launch_after_the_block():
    seen, run = [], lab.Kernel(IN_STEP, backend="cpu")[1, 32]
    with lab.profile(
        "gmem_bytes", callback=lambda launch: seen.append(launch.records("gmem_bytes"))
    ):
        for count in (1, 2):
            run(np.zeros(32, np.int32), count)
        assert not seen
    assert [each.sync_bytes.sum() for each in seen] == [128, 256]


def test_saves_at_the_exit_stay_in_their_slab(backend, monkeypatch):
    probe = """from neutrino_lab.probes import Map, probe, language as nl

@Map(level="warp", cap="dynamic")
class twice:
    number: nl.u32

@probe(pos="kernel", level="warp")
def leave():
    twice.save(nl.cuid() + 1000)
    twice.save(nl.cuid() + 2000)
"""
    if backend == "cpu":
        # As on the SASS route, where only state passes from one save to the next.
        monkeypatch.setattr(rewriting, "Lowering", partial(Lowering, is_apart=True))
    run = lab.Kernel("__global__ void twice(int* p) { *p = 1; }", backend=backend)[1, 64]
    launch = probed(run, np.zeros(1, np.int32), probe=probe)
    assert (launch.records("twice").number // 1000).tolist() == [1, 2, 1, 2]
