"""Statements, helpers and TOML probes record the right values."""

from pathlib import Path

import numpy as np
import pytest

import neutrino_lab as lab
from tests.engine.support import PTX_HEADER, probed
from tests.probes.support import by_lane, copied, python_probe

CASES = Path(__file__).parents[1] / "cases" / "probes"
#: A whole warp and a partial one.
VALUES = [(7 * index) % 23 - 9 for index in range(40)]


def test_if_guards_saves_and_registers_and_merges_locals(backend):
    probe = """
        @Map(cap=4)
        class seen:
            first: nl.s64
            second: nl.s64

        total: nl.s64 = -100
        untouched: nl.u64 = 0xFFFF_FFFF_FFFF

        @probe(pos="ld.global")
        def load():
            x = nl.as_s32(nl.out)
            before = total
            if x < 0:
                sign = -1
                total += x
            elif x % 2:
                sign = 1
                if x > 5:
                    seen.save(x, before)
                x *= 2
            else:
                sign = 0
                total = 5
            seen.save(sign, x)

        @probe(pos="kernel")
        def leave():
            seen.save(total, untouched)
    """
    expected = []
    for x in VALUES:
        if x < 0:
            expected += [[-1, x], [x - 100, 2**48 - 1]]
        elif x % 2:
            expected += [[x, -100]] * (x > 5) + [[1, 2 * x], [-100, 2**48 - 1]]
        else:
            expected += [[0, x], [5, 2**48 - 1]]
    records = by_lane(copied(probe, backend, VALUES))
    assert records[["first", "second"]].to_numpy().tolist() == expected


def test_warp_helpers_see_the_lanes_of_their_branch(backend):
    body = """
        x = nl.as_s32(nl.out)
        if x % 3:
            seen.save(nl.thread(), nl.warp(), nl.lane(), nl.active_mask(), nl.ballot(x > 0),
                      nl.warp_sum(x), nl.warp_min(x), x > 0 and nl.warp_min(x))
    """
    fields = "\n".join(f"{name}: nl.s64" for name in "abcdefgh")
    records = by_lane(copied(python_probe(body, fields=fields), backend, VALUES))
    expected = []
    for warp in (0, 1):
        lanes = {lane: x for lane, x in enumerate(VALUES[32 * warp :][:32]) if x % 3}
        positive = {lane: x for lane, x in lanes.items() if x > 0}
        masks = [sum(1 << lane for lane in each) for each in (lanes, positive)]
        shared = [*masks, sum(lanes.values()), min(lanes.values())]
        for lane, x in lanes.items():
            least = min(positive.values()) if x > 0 else 0
            expected.append([32 * warp + lane, warp, lane, *shared, least])
    assert records[list("abcdefgh")].to_numpy().tolist() == expected


def test_a_count_takes_no_value(backend):
    fields = "odd: nl.key[nl.u32]\nhits: nl.count\ntotal: nl.sum[nl.s64]"
    probe = python_probe(
        "seen.save(nl.out & 1, nl.as_s32(nl.out))", fields=fields, kind='type="hash"'
    )
    records = copied(probe, backend, VALUES).records("seen").sort_values("odd")
    groups = [[x for x in VALUES if x % 2 == odd] for odd in (0, 1)]
    assert records[["hits", "total"]].to_numpy().tolist() == [[len(g), sum(g)] for g in groups]


def test_the_main_dialects_store_log(backend):
    source = "__global__ void k(int* p) { p[blockIdx.x * 256 + threadIdx.x] += 1; }"
    run = lab.Kernel(source, backend=backend)[4, 256]
    launch = probed(run, np.zeros(1024, np.int32), probe=CASES / "store_log_main.toml")
    where = launch.records("stores")["where"]
    assert (where - where[0]).tolist() == list(range(0, 4096, 4))
    assert launch.warps("ends").event_count.tolist() == [[1] * 8] * 4


def test_the_artifacts_store_bytes(backend):
    source = """__global__ void k(volatile short* p, int4* q) {
        for (int i = 0; i < threadIdx.x % 5; i++) p[i] = i;
        q[threadIdx.x] = make_int4(1, 2, 3, 4);
    }"""
    run = lab.Kernel(source, backend=backend)[1, 40]
    buffers = np.zeros(8, np.int16), np.zeros(160, np.int32)
    launch = probed(run, *buffers, probe=CASES / "store_bytes_artifact.toml")
    assert by_lane(launch, "total").stored.tolist() == [16 + 2 * (t % 5) for t in range(40)]


def test_the_papers_spelling(backend):
    probe = '''
        callback = "analyse.py"
        [ map.seen ]
        type = "array"
        level = "warp"
        size = "16"
        cap = "1"
        [ probe.whole ]
        position = "kernel"
        level = "warp"
        register = {u32 = 2, u64 = 3}
        before = """.reg .b64 %PD<3>;
        mov.u64 %PD0, %clock64;"""
        after = """mov.u64 %PD1, %clock64;
        sub.u64 %PD1, %PD1, %PD0;
        cvt.u32.u64 %P1, %PD1;
        mov.u32 %P2, %ntid.x;
        SAVE [ seen ] {%PD0, %P1, %P2};"""
    '''
    fields = [(each.name, each.type, each.unit) for each in lab.load_probe(probe).maps[0].fields]
    assert fields == [("pd0", "u64", "clock"), ("p1", "u32", "cycles"), ("p2", "u32", "")]
    records = copied(probe, backend, VALUES).records("seen")
    assert records.p2.tolist() == [40, 40]
    assert (records.p1 > 0).all()


def test_several_saves_fill_one_record_with_what_snippets_compute(backend):
    probe = '''
        [seen]
        position = "ld.global"
        datamodel = "thread:32:count"
        after = """
        .reg .s32 %x;  .reg .pred %negative;  // st.global.u32 [ADDR], 0;
        .reg .b64 %wide, %packed;  .reg .f32 %half;
        mov.b32 %x, OUT;
        setp.lt.s32 %negative, %x, 0;
        mul.wide.s32 %wide, %x, 0x7fffffff;
        cvt.rn.f32.s32 %half, %x; mul.f32 %half, %half, 0f3F000000;
        {
            .reg .b32 %x;
            mov.u32 %x, %tid.x;
            @!%negative add.u32 %x, %x, 100;
            mov.b64 %packed, {%x, BYTES};
        }
        SAVE.s64 {%wide, %packed};
        SAVE.f32 %half;
        SAVE.s32 {%x, %laneid};
        """
    '''
    records = by_lane(copied(probe, backend, VALUES))
    assert records[["wide", "packed", "half", "x", "laneid"]].to_numpy().tolist() == [
        [x * (2**31 - 1), (4 << 32) + thread + 100 * (x >= 0), x / 2, x, thread % 32]
        for thread, x in enumerate(VALUES)
    ]


GUARDED_LOAD = f"""{PTX_HEADER}
.visible .entry k(.param .u64 p) {{
    .reg .pred %p1; .reg .b32 %r<3>; .reg .b64 %rd1;
    ld.param.u64 %rd1, [p];
    mov.u32 %r1, %tid.x;
    setp.lt.u32 %p1, %r1, 3;
    // ld.global.u32 %r2, [%rd1];
    @%p1 ld.global.u32 %r2, [%rd1+16]; /* ld.global.u32 %r2, [%rd1]; */
    @%p1 st.global.u32 [%rd1], %r2;
    ret;
}}"""


@pytest.mark.parametrize(("no_pred", "threads"), [("false", 3), ("true", 8)])
@pytest.mark.ptx_only
def test_addr_has_its_offset_and_comments_are_no_tracepoints(backend, no_pred, threads):
    probe = f"""
        [loads]
        position = "ld.global"
        datamodel = "thread:8:4"
        no_pred = {no_pred}
        before = "SAVE.u64 ADDR;"
        [stores]
        position = "st.global"
        datamodel = "thread:8"
        after = "SAVE.u64 ADDR;"
    """
    run = lab.Kernel(GUARDED_LOAD, backend=backend)[1, 8]
    launch = probed(run, np.zeros(8, np.int32), probe=probe)
    offsets = launch.records("loads").addr - launch.records("stores").addr[0]
    assert offsets.tolist() == [16] * threads


@pytest.mark.ptx_only
def test_a_dynamic_map_runs_the_kernel_once_and_has_no_padding(backend):
    source = "__global__ void k(int* p) { for (int i = 0; i < threadIdx.x; i++) atomicAdd(p, 1); }"
    probe = '[seen]\nposition = "atom:red"\ndatamodel = "thread:8:count"\nafter = "SAVE.u64 ADDR;"'
    total = np.zeros(1, np.int32)
    records = probed(lab.Kernel(source, backend=backend)[1, 10], total, probe=probe).records("seen")
    assert total[0] == len(records) == 45
    assert records.addr.nunique() == 1
