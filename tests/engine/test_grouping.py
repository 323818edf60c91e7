"""Which sites of machine code have their work done at an earlier one. Needs no GPU."""

import re

import pytest

import neutrino_lab as lab
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.sass import building, encoding, fragments
from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line
from neutrino_lab.engine.sass.meeting import can_meet_at_exit
from tests.engine.scoreboard import races
from tests.engine.test_borrowing import spliced
from tests.engine.test_splicing import cubin

FIRST, SECOND = "LDG.E R8, desc[UR4][R2.64]", "LDG.E R9, desc[UR4][R4.64]"
COUNTING = """from neutrino_lab.probes import Map, probe, language as nl

@Map(level="thread", cap="dynamic")
class seen:
    total: nl.u64

total: nl.u64 = 0

@probe(pos="{position}", before={before})
def count():
    {statement}

@probe(pos="{reader}")
def report():
    seen.save(total)
"""


def counting(statement="total += 1", position="global", before=True, reader="kernel"):
    return COUNTING.format(**locals())


def listing(*texts):
    """`&w=2` sets a barrier for a result, and `&req=2` waits for it."""
    lines = []
    for index, text in enumerate([*texts, "EXIT"]):
        code, *marks = text.split(" &")
        bits, marks = encoding.NOP, dict(each.split("=") for each in marks)
        if "w" in marks:
            bits = encoding.WRITE_BARRIER.set(bits, int(marks["w"]))
        if "req" in marks:
            bits = encoding.with_waits(bits, 1 << int(marks["req"]))
        parts = re.fullmatch(r"(?:@(\S+) )?(\S+) ?(.*)", code).groups("")
        lines.append(Line(index * INSTRUCTION_BYTES, bits, *parts))
    return lines


class Grouped(Exception):
    pass


@pytest.fixture
def sizes(monkeypatch):
    """Gives the size of each group of instructions, in a cubin or in the lines of a listing."""
    found, groups = [], fragments.groups

    def keep(*arguments, **options):
        made = list(groups(*arguments, **options))
        found.extend(len(each.sites) for each in made if each.sites[0].is_instruction)
        return made

    def stop(*_, **__):
        raise Grouped

    def run(probe, *texts, code=None):
        found.clear()
        with monkeypatch.context() as patch:
            patch.setattr(fragments, "groups", keep)
            patch.setattr(building, "Pieces", stop)
            if texts:
                patch.setattr(building, "disassemble", lambda *_: listing(*texts))
            with pytest.raises(Grouped):
                lab.instrument(code or cubin(), probe, route="sass")
        return list(found)

    return run


both_kinds = pytest.mark.parametrize("probe", ["dmat", "gmem_bytes"])


@both_kinds
@pytest.mark.parametrize(
    "between",
    [
        "FADD R10, R8, R8",
        "IADD3 R2, R2, 0x4, RZ",
        "ISETP.GE.AND P1, PT, R8, 0x4, PT",
        "STS [R6], R8",
    ],
)
def test_accesses_join_across_what_leaves_their_inputs_alone(sizes, probe, between):
    assert sizes(probe, FIRST, between, f"@P0 {SECOND}") == [2]


@both_kinds
def test_a_store_joins_the_load_of_its_data(sizes, probe):
    assert sizes(probe, FIRST, "STG.E desc[UR4][R4.64], R8") == [2]


@both_kinds
@pytest.mark.parametrize(
    "between",
    [
        "ISETP.GE.AND P0, PT, R8, 0x4, PT",
        "R2P PR, R8, 0x3",
        "@P1 EXIT",
        "@P1 BRA 0x30",
        "BSYNC B0",
        "WARPSYNC.ALL",
        "YIELD",
        "BAR.SYNC.DEFER_BLOCKING 0x0",
        "SHFL.IDX PT, R10, R8, RZ, 0x1f",
    ],
)
def test_nothing_joins_across_what_changes_its_lanes(sizes, probe, between):
    assert sizes(probe, FIRST, between, f"@P0 {SECOND}") == [1, 1]


@both_kinds
def test_nothing_joins_across_the_target_of_a_jump(sizes, probe):
    assert sizes(probe, FIRST, SECOND, "@P0 BRA 0x10") == [1, 1]


@pytest.mark.parametrize(
    "texts",
    [
        (FIRST, "IADD3 R4, R4, 0x4, RZ", SECOND),
        (FIRST, "IMAD.X R5, RZ, RZ, R5, P0", SECOND),
        (FIRST, "@P0 MOV R4, R6", SECOND),
        ("LDG.E.64 R4, desc[UR4][R2.64]", SECOND),
        (FIRST, "UIADD3 UR7, UR7, 0x1, URZ", "LDG.E R9, [R4.U32+UR6]"),
    ],
)
def test_an_address_that_changes_ends_a_burst_but_not_a_count(sizes, texts):
    assert (sizes("dmat", *texts), sizes("gmem_bytes", *texts)) == ([1, 1], [2])


@both_kinds
def test_a_generic_address_that_changes_may_change_its_space(sizes, probe):
    assert sizes(probe, FIRST, "MOV R5, R7", "LD.E R9, desc[UR4][R4.64]") == [1, 1]


@both_kinds
def test_a_copy_is_switched_off_by_its_last_operand(sizes, probe):
    copy = "LDGSTS.E.BYPASS.128 [R6], desc[UR4][R2.64], P0"
    assert sizes(probe, copy, "IADD3 R6, R6, 0x200, RZ", copy) == [2]
    assert sizes(probe, copy, "ISETP.GE.AND P0, PT, R8, 0x4, PT", copy) == [1, 1]


def test_a_branch_can_have_a_second_predicate(sizes):
    probe, test = counting(position="global:branch"), "ISETP.GE.AND P1, PT, R8, 0x4, PT"
    assert sizes(probe, FIRST, test, "@P0 BRA 0x30") == [2]
    assert sizes(probe, FIRST, test, "@P0 BRA P1, 0x30") == [1, 1]


def test_a_burst_has_room_for_four_masks_and_32_accesses(sizes):
    assert sizes("dmat", *(f"@P{n} {FIRST}" for n in range(6))) == [4, 2]
    assert sizes("dmat", *(f"LDG.E R8, desc[UR4][R2.64+{4 * n:#x}]" for n in range(40))) == [32, 8]


@pytest.mark.parametrize(
    "probe",
    [
        counting("total += nl.addr"),
        counting("total += nl.clock()"),
        counting("total += nl.popcount(nl.active_mask())"),
        counting("seen.save(total)"),
        counting(before=False),
        "mem_latency",
    ],
    ids=["address", "clock", "lanes", "save", "after", "mem_latency"],
)
def test_a_hook_that_depends_on_its_place_stays_there(sizes, probe):
    assert sizes(probe, FIRST, SECOND) == [1, 1]


def test_a_count_does_not_pass_a_hook_that_reads_it(sizes):
    assert sizes(counting(reader="shared"), FIRST, "STS [R6], R7", SECOND) == [1, 1, 1]


def test_a_count_does_not_pass_the_end_of_a_region(sizes, tmp_path):
    source = """extern "C" __global__ void walk(volatile int* p) {
        // neutrino: region first
        p[0] = 1;
        // neutrino: end
        p[1] = 1;
    }"""
    (path := tmp_path / "region.cu").write_text(source)
    text = compile_cuda(source, str(path), 90, ())[0]
    code = assembler.assemble(text, "sm_90", assembler.installed(), ["-lineinfo"])
    assert sizes(counting(), code=code) == [2]
    assert sizes(counting(reader="region"), code=code) == [1, 1]


@pytest.mark.parametrize(
    ("probe", "late", "use", "second"),
    [
        ("dmat", "LDC.64 R4, c[0x0][0x210]", "IADD3 R7, R4, R5, RZ", SECOND),
        ("dmat", "LDS R5, [R6]", "MOV R7, R5", SECOND),
        ("dmat", "S2UR UR6, SR_CTAID.X", "MOV R7, UR6", "LDG.E R9, [R4.U32+UR6]"),
        ("dmat", "DSETP.GT.AND P0, PT, R6, RZ, PT", "@P0 MOV R7, RZ", f"@P0 {SECOND}"),
        ("gmem_bytes", "DSETP.GT.AND P0, PT, R6, RZ, PT", "@P0 MOV R7, RZ", f"@P0 {SECOND}"),
    ],
)
def test_an_input_joins_only_once_it_has_arrived(sizes, probe, late, use, second):
    assert sizes(probe, f"{late} &w=2", f"{use} &req=2", FIRST, second) == [2]
    assert sizes(probe, f"{late} &w=2", FIRST, f"{second} &req=2") == [1, 1]


def test_inputs_are_not_read_while_in_flight(monkeypatch):
    source = """extern "C" __global__ void walk(const int** p, volatile int* q, int* y) {
        const volatile int* far = p[threadIdx.x];
        __syncthreads();
        int near = q[threadIdx.x];
        y[threadIdx.x] = near + *far;
    }"""
    assert races(*spliced(monkeypatch, cubin(90, source), "dmat")[1:]) == []


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (("@P0 EXIT", FIRST), True),
        (("BSSY B0, 0x40", "@P0 BRA 0x30", FIRST, "BSYNC B0", "@P1 EXIT"), True),
        (("BSSY B0, 0x40", "@P0 EXIT", FIRST, "BSYNC B0"), False),
        (("@P0 EXIT", "BAR.SYNC.DEFER_BLOCKING 0x0"), False),
        (("@P0 EXIT", "WARPSYNC.ALL"), False),
        (("@P0 EXIT", "CALL.ABS.NOINC 0x0"), False),
    ],
)
def test_lanes_meet_at_the_exit_only_if_nothing_waits_for_them(texts, expected):
    assert can_meet_at_exit(listing(*texts), {}) == expected
