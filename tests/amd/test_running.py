"""Probed kernels run on the interpreter, and the ordinary decoder reads their buffers."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.probes.focus import Focus
from neutrino_lab.probes.loading import builtin_names
from tests.amd.support import (
    FIRST_TICK,
    KERNELS,
    TICK_NS,
    clang_assembly,
    original_of,
    run,
    triton_assembly,
)
from tests.probes import test_random_expressions as expressions
from tests.probes.random_expressions import FLOATS, Generator, convert

CASES = Path(__file__).parents[1] / "cases" / "probes"


def gather(arch, probe, *options, **settings):
    """Three blocks of a wave and a half. Of the last block, only a part of one wave has work."""
    rows = np.random.default_rng(0).integers(0, 1000, 200, np.int32)
    table, out = np.arange(1000, dtype=np.float32), np.zeros(200, np.float32)
    assembly = clang_assembly(arch, *options)
    result = run(assembly, "gather", probe, (3,), (96,), table, rows, out, 200, **settings)
    np.testing.assert_array_equal(out, rows + 1)
    return result, rows


def ragged(arch, probe, **settings):
    data, total = np.ones(1024, np.uint8), np.zeros(3, np.uint32)
    result = run(clang_assembly(arch), "ragged", probe, (1,), (100,), data, total, **settings)
    assert total.sum() == sum(thread % 7 for thread in range(100))
    return result


def frame(arch, code, probe, data=None):
    """Run some lines on one wave, with its data's address in s[8:9] and the lane in v1."""
    assembly = clang_assembly(arch).replace("; CODE", code.replace("; ", "\n"))
    data = np.arange(4096, dtype=np.uint32) if data is None else data
    return run(assembly, "frame", probe, (1,), (64,), data)


def test_dmat_gives_each_lanes_address(arch):
    result, rows = gather(arch, "dmat")
    assert result.recorded_accesses("dmat") == result.true_accesses("global")
    records = result.launch.records("dmat")
    fetches = records[records.event == 1]
    assert list(fetches.grid * 96 + fetches.warp * 64 + fetches.lane) == list(range(200))
    assert list(fetches.addr - fetches.addr.iloc[0]) == list(4 * (rows - rows[0]))
    assert result.launch["dmat"].sizes["lane"] == 64
    line = KERNELS.read_text().split("\n").index("        float value = table[rows[i]];") + 1
    assert (result.built.sites[1].file, result.built.sites[1].line) == (str(KERNELS), line)


@pytest.mark.parametrize("probe", builtin_names())
def test_every_built_in_leaves_the_kernel_unharmed(probe, arch):
    result, _ = gather(arch, probe)
    assert result.launch.maps
    assert result.launch.dropped == 0


def test_lanes_that_leave_a_loop_early_are_missing_from_its_later_events(arch):
    result = ragged(arch, ["dmat", "gmem_bytes"])
    assert result.recorded_accesses("dmat") == result.true_accesses("global")
    moved = result.launch.records("gmem_bytes").sync_bytes
    assert list(moved) == [thread % 7 + 4 for thread in range(100)]


def test_records_that_do_not_fit_are_counted(arch):
    result, _ = gather(arch, "dmat", heap_cells=80)
    kept, true = result.recorded_accesses("dmat"), result.true_accesses("global")
    assert 0 < len(kept) < len(true)
    assert set(kept) <= set(true)
    assert result.launch.dropped == len({row[:2] for row in true} - {row[:2] for row in kept})


def test_lds_accesses_and_barriers(arch):
    data = np.arange(128, dtype=np.uint32)
    probes = ["smem_access", "barrier_wait"]
    result = run(clang_assembly(arch), "mirror", probes, (1,), (128,), data)
    assert list(data) == [2 * (127 - thread) + 1 for thread in range(128)]
    assert any("2" in site.opcode.split("_")[1] for site in result.built.sites)
    assert result.recorded_accesses("smem_access") == result.true_accesses("shared")
    assert list(result.launch.records("barrier_wait").waits) == [2]


def test_a_flat_access_counts_where_each_lane_points(arch):
    data = np.zeros(128, np.uint32)
    result = run(clang_assembly(arch), "either", ["dmat", "smem_access"], (1,), (64,), data)
    shared = result.recorded_accesses("smem_access")
    assert {(row[2] % 3, row[-1][:4]) for row in shared} == {(0, "flat")}
    assert shared == result.true_accesses("shared")
    assert result.recorded_accesses("dmat") == result.true_accesses("global")


BUFFER = (
    "s_mov_b32 s12, s8; s_and_b32 s13, s9, 0xffff; s_mov_b32 s15, 0x20000; s_movk_i32 s16, 32; "
)
SPREAD = "v_lshlrev_b32 v2, 4, v1; v_mov_b32 v3, 4; "
FORMS = {
    "negative offset": "v_add_u32 v2, 64, v2; global_load_ushort v4, v2, s[8:9] offset:-62",
    "three words": "global_load_dwordx3 v[4:6], v2, s[8:9] offset:4",
    "buffer's end": "s_movk_i32 s14, 600; buffer_load_dwordx4 v[4:7], v2, s[12:15], s16 offen",
    "buffer store": "s_movk_i32 s14, 99; buffer_store_short v1, v2, s[12:15], 4 offen offset:8",
    "no offset": "s_movk_i32 s14, 99; buffer_load_dword v4, off, s[12:15], 0 offset:8",
    "records": (
        "s_or_b32 s13, s13, 0x180000; s_mov_b32 s14, 40; v_mov_b32 v2, v1; "
        "buffer_load_dword v4, v[2:3], s[12:15], 0 idxen offen"
    ),
    "buffer atomic": "s_movk_i32 s14, 512; buffer_atomic_add v3, v2, s[12:15], 0 offen",
    "into LDS": (
        "s_movk_i32 s14, 512; s_movk_i32 m0, 256; s_nop 0; "
        "buffer_load_dword v2, s[12:15], 0 offen offset:4 lds"
    ),
    "LDS pair": "ds_read2_b64 v[4:7], v2 offset0:1 offset1:200",
    "LDS atomic": "ds_add_rtn_u32 v4, v2, v3 offset:12",
    "no lanes": "s_mov_b64 exec, 0; global_load_dword v4, v2, s[8:9]; s_mov_b64 exec, -1",
    "live flags": (
        "v_cmp_gt_u32 vcc, 9, v1; s_cmp_eq_u32 0, 1; global_store_dword v2, v1, s[8:9]; "
        "s_cselect_b32 s16, 3, 4; v_cndmask_b32 v3, 1, v1, vcc; global_store_dword v2, v3, s[8:9]"
    ),
    "load into VCC": "s_load_dwordx2 vcc, s[8:9], 0; global_store_dword v2, v1, s[8:9] offset:8",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_addressing(form, arch):
    result = frame(arch, BUFFER + SPREAD + FORMS[form], ["dmat", "smem_access"])
    assert len(result.built.sites) == 1 + (form == "live flags")
    assert bool(result.waves[0].accesses) == (form != "no lanes")
    assert result.recorded_accesses("dmat") == result.true_accesses("global")
    assert result.recorded_accesses("smem_access") == result.true_accesses("shared")


@pytest.mark.parametrize("last", [63, 80, 101])
def test_a_kernel_with_no_scalar_registers_to_spare_lends_them(last, arch):
    """They hold a buffer's descriptor, a load in flight, and numbers that are summed at the end."""
    first = last // 4 * 4 - 4
    numbers = range(17, first - 2)
    code = [
        f"{BUFFER}{SPREAD}s_movk_i32 s14, 600; s_mov_b32 s{last}, 0",
        *(f"s_movk_i32 s{number}, {number}" for number in numbers),
        *(f"s_mov_b32 s{first + word}, s{12 + word}" for word in range(4)),
        f"s_load_dwordx2 s[{first - 2}:{first - 1}], s[8:9], 8",
        *[f"buffer_store_dword v1, v2, s[{first}:{first + 3}], s20 offen offset:64"] * 2,
        "s_waitcnt lgkmcnt(0)",
        *(f"s_add_u32 s{last}, s{last}, s{number}" for number in range(17, first)),
        f"v_mov_b32 v3, s{last}; global_store_dword v2, v3, s[8:9]",
    ]
    data = np.arange(4096, dtype=np.uint32)
    result = frame(arch, "; ".join(code), ["dmat", "gmem_bytes", "block_sched"], data)
    assert "v_writelane_b32" in result.built.assembly
    assert data[0] == sum(numbers) + 2 + 3
    assert result.recorded_accesses("dmat") == result.true_accesses("global")
    moved = sum(row[4] for row in result.true_accesses("global"))
    assert result.launch.records("gmem_bytes").sync_bytes.sum() == moved


def test_a_load_into_lds_is_an_asynchronous_copy():
    code = SPREAD + "s_mov_b32 m0, 0; s_nop 0; global_load_lds_dword v2, s[8:9]"
    records = frame("gfx942", code, "gmem_bytes").launch.records("gmem_bytes")
    assert (records.sync_bytes.sum(), records.async_bytes.sum()) == (0, 256)


@pytest.mark.parametrize(
    ("arch", "instruction", "flops"),
    [
        ("gfx90a", "v_mfma_f32_16x16x16f16 a[0:3], v[2:3], v[4:5], 0", 2 * 16 * 16 * 16),
        ("gfx90a", "v_mfma_f32_4x4x1f32 a[0:3], v2, v3, 0", 16 * 2 * 4 * 4),
        ("gfx942", "v_mfma_f32_32x32x1_2b_f32 a[0:31], v2, v3, 0", 2 * 2 * 32 * 32),
        ("gfx942", "v_mfma_f64_16x16x4_f64 a[0:7], v[2:3], v[4:5], 0", 2 * 16 * 16 * 4),
    ],
)
def test_operations_count_every_block_of_a_matrix_instruction(arch, instruction, flops):
    records = frame(arch, instruction, "tensorop_count").launch.records("tensorop_count")
    assert (list(records["count"]), list(records.flops)) == ([1], [flops])


WHERE = """
@Map(level="thread", cap=2)
class where:
    block: nl.u32
    thread: nl.u32
    wave: nl.u32
    place: nl.u32
    lanes: nl.u64
    unit: nl.u32

@probe(pos="kernel", before=True)
def enter():
    where.save(nl.block(), nl.thread(), nl.warp(), nl.lane(), nl.active_mask(), nl.cuid())

@probe(pos="kernel")
def leave():
    where.save(nl.block(), nl.thread(), nl.warp(), nl.lane(), nl.active_mask(), nl.cuid())
"""


@pytest.mark.parametrize("kernel", ["planes", "no_arguments"])
def test_a_probe_gets_indices_that_the_kernel_did_not_ask_for(kernel, arch):
    arguments = [np.zeros(1024, np.uint32)] * (kernel == "planes")
    result = run(clang_assembly(arch), kernel, WHERE, (2, 3, 2), (5, 7, 2), *arguments)
    records = result.launch.records("where")
    assert Counter(zip(records.block, records.thread, strict=True)) == {
        (block, thread): 2 for block in range(12) for thread in range(70)
    }
    assert list(records.block) == list(records.grid)
    assert list(records.thread) == list(64 * records.warp + records.lane)
    assert list(records.thread) == list(64 * records.wave + records.place)
    assert set(zip(records.warp, records.lanes, strict=True)) == {(0, 2**64 - 1), (1, 2**6 - 1)}
    die = records.block % 8 * (arch == "gfx942")
    assert list(records.unit) == list((4 * die + records.block % 4) * 16 + records.block)


def test_both_clocks_are_recorded(arch):
    result, _ = gather(arch, "block_sched")
    records, warps = result.launch.records("block_sched"), result.launch.warps("block_sched")
    assert len(records) == 6
    assert records.start.between(0, 200).all()
    assert (records.elapsed > [len(wave.history) for wave in result.waves]).all()
    assert 0 < warps.time_origin + warps.start_time.min() - FIRST_TICK * TICK_NS < 200 * TICK_NS


@pytest.mark.parametrize("old_firmware", [False, True])
def test_a_kernel_that_preloads_arguments_is_probed_from_either_entry(old_firmware):
    pytest.importorskip("triton")
    assembly, x = triton_assembly("add", "gfx942", buffers=False), np.ones(16, np.float32)
    assert original_of(assembly, "add").entry == original_of(assembly, "add").start + 256
    result = run(assembly, "add", "dmat", (1,), (256,), x, x, x + 1, 16, old_firmware=old_firmware)
    assert len(result.true_accesses("global")) == 3 * 4
    assert result.recorded_accesses("dmat") == result.true_accesses("global")


def test_clangs_way_of_preloading_arguments():
    options = ("-mllvm", "-amdgpu-kernarg-preload-count=8")
    original = original_of(clang_assembly("gfx942", *options), "gather")
    assert original.entry == original.start + 256
    result, _ = gather("gfx942", "dmat", *options)
    assert result.recorded_accesses("dmat") == result.true_accesses("global")


@pytest.mark.parametrize("target", ["gfx90a:xnack-", "gfx942:sramecc+:xnack+"])
def test_a_targets_features_are_kept(target):
    result, _ = gather(target, "dmat")
    assert f"amdgcn-amd-amdhsa--{target}" in result.built.assembly


AFTER = """
@Map(level="thread", cap="dynamic")
class seen:
    addr: nl.u64
    value: nl.u64

@probe(pos="ld.global")
def load():
    seen.save(nl.addr, nl.out)

@probe(pos="st.global")
def store():
    seen.save(nl.addr, nl.in1)
"""


def test_a_probe_after_a_load_has_its_result_and_the_address_that_it_overwrote(arch):
    code = SPREAD + "global_load_dword v2, v2, s[8:9]; s_waitcnt vmcnt(0); "
    result = frame(arch, code + "v_not_b32 v3, v1; global_store_byte v2, v3, s[8:9]", AFTER)
    records = result.launch.records("seen")
    assert list(records.addr) == [row[3] for row in result.true_accesses("global")]
    assert list(records.value) == [*range(0, 256, 4), *range(255, 191, -1)]


MAPS = """
@Map(type="hash")
class by_low_bits:
    key: nl.key[nl.u32]
    loads: nl.count
    halves: nl.sum[nl.f32]
    least: nl.min[nl.s32]
    sizes: nl.histogram[nl.u32]

@Map(type="hash")
class by_site:
    site: nl.key[nl.u32]
    threads: nl.sum[nl.u32]

@Map(level="thread", type="ring", cap=2)
class latest:
    offset: nl.u32

@Map(level="warp", cap=3)
class first:
    total: nl.u64
    lanes: nl.per_lane[nl.u32]

@probe(pos="ld.global", before=True)
def load():
    by_low_bits.save(nl.addr % 8, 0.5, -nl.thread(), nl.thread())
    by_site.save(nl.site, nl.thread())
    latest.save(nl.addr % 8)
    first.save(nl.warp_sum(nl.thread()), nl.lane())
"""


def test_hash_maps_rings_and_caps(arch):
    launch = ragged(arch, MAPS).launch
    turns = [[thread for thread in range(100) if thread % 7 > turn] for turn in range(6)]
    table = launch.records("by_low_bits")
    assert list(table.key) == list(range(6))
    assert list(table.loads) == list(2 * table.halves) == list(map(len, turns))
    assert list(table.least) == [-max(threads) for threads in turns]
    assert list(launch.records("by_site").threads) == [sum(map(sum, turns))]
    latest = launch.records("latest").sort_values(["warp", "lane", "event"])
    assert list(latest.offset) == [n for thread in range(100) for n in range(thread % 7)[-2:]]
    first = launch.records("first")
    assert list(first.lanes) == list(first.lane)
    totals = first.groupby(["warp", "event"]).total.first()
    assert list(totals) == [
        sum(each for each in threads if each // 64 == warp)
        for warp in (0, 1)
        for threads in turns[:3]
    ]


def test_basic_blocks_count_the_instructions_that_waves_and_lanes_ran(arch):
    result = ragged(arch, "inst_count")
    # The history has no entry for s_endpgm, nor does a probe see code that no lane runs.
    masks = [mask for wave in result.waves for _, mask, _ in wave.history if mask]
    records = result.launch.records("inst_count")
    assert records.warp_instructions.sum() == len(masks) + 2
    assert records.thread_instructions.sum() == sum(map(int.bit_count, masks)) + 100


@pytest.mark.parametrize("branch", ["scc0", "scc1", "vccz", "vccnz", "execz", "execnz"])
def test_a_branch_is_taken_when_its_condition_holds(branch, arch):
    code = f"v_cmp_eq_u32 vcc, 63, v1; s_cmp_eq_u32 0, 1; s_cbranch_{branch} .Lon; s_nop 0; .Lon:"
    records = frame(arch, code, "divergence").launch.records("divergence")
    assert list(records.lanes_taken) == [64 * (branch in ("scc0", "vccnz", "execnz"))]


def test_sampling_and_regions_choose_what_is_recorded(arch):
    focus = Focus.parse(2, None, None, "fetch", None)
    result, _ = gather(arch, replace(lab.load_probe("dmat"), focus=focus))
    records = result.launch.records("dmat")
    assert {site.region for site in result.built.sites} == {"fetch"}
    assert set(records.grid) == set(result.launch.recorded_blocks) != {0, 1, 2}
    assert set(records.kind) == {"load"}


def test_the_originals_toml_probes_run(arch):
    result, _ = gather(arch, CASES / "store_bytes_artifact.toml")
    (name,) = result.launch.maps
    assert result.launch.records(name).iloc[:, -1].sum() == 4 * 200


@pytest.mark.parametrize("seed", expressions.SEEDS)
def test_random_expressions_give_pythons_values(seed, arch):
    rng = random.Random(f"{seed}{arch}")
    generator = Generator(rng, expressions.VARIABLES)
    makers = [generator.integer, generator.integer, generator.integer, generator.real]
    chosen = [rng.choice(makers)(rng.randint(1, 3)) for _ in range(6)]
    inputs = [
        {"a": expressions.integer(rng), "b": expressions.integer(rng), "c": rng.choice(FLOATS)}
        for _ in range(64)
    ]
    table = np.array([(row["a"], row["b"], 0) for row in inputs], np.uint64)
    table.view(np.float64)[:, 2] = [row["c"] for row in inputs]
    probe, out = expressions.probe_of(chosen), np.zeros(64, np.uint64)
    launch = run(clang_assembly(arch), "three_loads", probe, (1,), (64,), table, out).launch

    columns = launch.records("seen").value.to_numpy(np.int64).reshape(len(chosen), 64)
    rows = [{n: convert(row[n[0]], t) for n, t in expressions.VARIABLES.items()} for row in inputs]
    for expression, column in zip(chosen, columns, strict=True):
        kind = {"f": np.float64, "u": np.uint64, "s": np.int64}[expression.type[0]]
        expected = np.array([expression.value(row) for row in rows], kind)
        np.testing.assert_array_equal(column.copy().view(kind), expected, expression.text)
