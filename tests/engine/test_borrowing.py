"""What the SASS route knows about registers, and that spliced code has no races. Needs no GPU."""

import re
import subprocess

import pytest
from cuda.pathfinder import find_nvidia_binary_utility

import neutrino_lab as lab
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.ptx.building import Target
from neutrino_lab.engine.sass import building, linking, planning
from neutrino_lab.engine.sass.usage import UNIFORM, bit, usage
from neutrino_lab.engine.source_map import SourceMap
from neutrino_lab.probes.ir import Rarely
from tests.engine.nudged_kernels import Nudged
from tests.engine.scoreboard import races
from tests.engine.support import CROWDED
from tests.engine.test_splicing import CAPABILITIES, SOURCE, cubin

FILES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
FRAME_SIZE = 0x11
INSTRUCTION = re.compile(r"\s*/\*\w+\*/\s+(?:@(\S+) )?(\S+) ?(.*?) *;")


def life_ranges(binary, path):
    """Each instruction, with what nvdisasm's own analysis says it reads and writes."""
    path.write_bytes(binary)
    command = [find_nvidia_binary_utility("nvdisasm"), "-c", "--print-life-ranges", path]
    for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
        code, _, table = line.partition("// |")
        cells = table.split("|")
        if "GPR" in table:
            files = [FILES.get(cell.strip()) for cell in cells]
        elif "#" in table:
            columns = [
                (index, number.end() - 1, bit(file, number[0]))
                for index, (file, cell) in enumerate(zip(files, cells, strict=True))
                for number in re.finditer(r"\d+", cell)
            ]
        elif table and (parts := INSTRUCTION.match(code)):
            marks = [(cells[index][at], register) for index, at, register in columns]
            found = (sum(each for mark, each in marks if mark in kinds) for kinds in ("vx", "^x"))
            yield (parts[1] or "", parts[2], parts[3]), *found


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_operands_are_those_of_nvdisasms_life_ranges(capability, tmp_path):
    codes = cubin(capability), cubin(capability, CROWDED)
    rows = [row for code in codes for row in life_ranges(code, tmp_path / "code.cubin")]
    assert len(rows) > 150
    for instruction, reads, writes in rows:
        # It takes a call to stand for its function, and does not look into the masks of these.
        if not instruction[1].startswith(("CALL", "R2P", "P2R")):
            found = usage(*instruction)
            # Its text for sm_8x hides an access's descriptor, which an earlier load names.
            reads &= ~UNIFORM if capability // 10 == 8 and "[" in instruction[2] else -1
            missed = reads & ~found.reads, writes & ~found.writes, found.sets & ~writes
            assert missed == (0, 0, 0), instruction


def spliced(monkeypatch, code, probe, *, crowded=False):
    """The plan, the listing, and which of its instructions are the kernel's."""
    code, seen, check = Cubin(code), {}, building._check
    limits = [code.registers("walk")] * 2 * crowded

    def keep(result, capability):
        seen.update(result=result, lines=check(result, capability))
        return seen["lines"]

    monkeypatch.setattr(building, "_check", keep)
    target = Target(code.capability, assembler.usable(None), False, *limits)
    sources = SourceMap(Image("", code), "walk", of_machine_code=True)
    built = building.splice(code, "walk", lab.load_probe(probe), target, sources)
    end, moved = len(code.section_data(".text.walk")), seen["result"].moved.values()
    return built, seen["lines"], [at.address < end or at.address in moved for at in seen["lines"]]


@pytest.mark.parametrize("probe", [["dmat", "block_sched"], "mem_latency", "gmem_bytes"])
@pytest.mark.parametrize("source", [SOURCE, CROWDED], ids=["walk", "crowded"])
def test_no_register_is_used_while_in_flight(monkeypatch, source, probe):
    _, lines, own = spliced(monkeypatch, cubin(90, source), probe)
    assert races(lines, own) == []


@pytest.mark.parametrize("capability", [75, 80, 90, 120])
def test_a_kernel_with_no_room_spills_and_keeps_its_count(monkeypatch, capability):
    code = cubin(capability, CROWDED)
    built, lines, own = spliced(monkeypatch, code, "dmat", crowded=True)
    assert built.registers == Cubin(code).registers("walk")
    stores, loads = ([at for at in lines if at.opcode == name] for name in ("STL", "LDL"))
    assert stores
    assert [each.operands for each in stores] == [each.operands[::-1] for each in loads]
    assert races(lines, own) == []


def test_state_waits_on_the_stack_where_no_register_is_spare(monkeypatch):
    monkeypatch.setattr("neutrino_lab.engine.sass.uniform._FOR_CODE", 99)
    code = cubin(90, CROWDED)
    built, lines, own = spliced(monkeypatch, code, "block_sched", crowded=True)
    assert built.registers == Cubin(code).registers("walk")
    assert [line.opcode for line in lines if "[R1+" in line.text] == ["LDL"] * 3 + ["STL"] * 3
    assert races(lines, own) == []


def test_subroutines_state_the_frame_that_spills_need(monkeypatch):
    code = cubin(90, CROWDED)
    built, lines, _ = spliced(monkeypatch, code, "dmat", crowded=True)
    result = Cubin(linking.link(Cubin(code), "walk", built.patch, {}))
    frames = [value[4:] for key, value in result.attributes(".nv.info") if key == FRAME_SIZE]
    offsets = [int(at.operands[0][4:-1], 16) for at in lines if at.opcode == "STL"]
    assert len(frames) > 1
    assert all(int.from_bytes(frame, "little") >= -min(offsets) for frame in frames)


def test_a_generic_access_puts_vectors_on_aligned_registers(monkeypatch):
    source = """extern "C" __global__ void walk(int* p, int n) {
        __shared__ int near[32];
        int* either = p[1] ? near : p;
        asm volatile("" : "+l"(either));
        either[n] += 1;
    }"""
    _, lines, _ = spliced(monkeypatch, cubin(90, source), "dmat")
    assert any(line.opcode == "QSPC" for line in lines)
    wide = [line.operands[-1] for line in lines if line.mnemonic == "STG.E.EF.128"]
    assert {int(register[1:]) % 4 for register in wide} == {0}


def test_the_race_check_sees_a_missing_wait(monkeypatch):
    monkeypatch.setattr("neutrino_lab.engine.sass.splicing.Splice._settle_from", lambda *_: None)
    assert races(*spliced(monkeypatch, cubin(90, CROWDED), "dmat")[1:])


@pytest.mark.parametrize("probe", ["dmat", "gmem_bytes", "overview", ["dmat", "block_sched"]])
def test_nothing_computed_in_a_rare_part_is_used_after_it(monkeypatch, probe):
    def check(nodes, known):
        for node in nodes:
            read = [node.guard, *(() if isinstance(node, Rarely) else node.args)]
            assert {each for each in read if getattr(each, "home", "") == "temporary"} <= known
            if isinstance(node, Rarely):
                check(node.body, set(known))
            else:
                known.add(node.result)

    checked, render = [], planning.render
    monkeypatch.setattr(
        planning, "render", lambda nodes, *a, **k: checked.append(nodes) or render(nodes, *a, **k)
    )
    spliced(monkeypatch, cubin(90), probe)
    assert len(checked) > 3
    for nodes in checked:
        check(nodes, set())


def test_a_slab_fits_the_vector_path_and_not_the_scalar_one(monkeypatch):
    source = """extern "C" __global__ void walk(const float* x, volatile float* y, int is_whole) {
        int i = 4 * threadIdx.x;
        if (is_whole) *(float4*)(y + i) = *(const float4*)(x + i);
        else for (int n = 0; n < 4; n++) y[i + n] = ((const volatile float*)x)[i + n];
    }"""
    built, _, _ = spliced(monkeypatch, cubin(90, source), "dmat")
    assert len(built.sites) == 10
    # A header, and a cell for each of two accesses.
    assert built.layouts[0].slab_cells == 3


@pytest.mark.parametrize("probe", ["dmat", "gmem_bytes", "block_sched", "overview"])
def test_a_probe_that_must_be_frugal_takes_no_uniform_predicate(monkeypatch, probe):
    monkeypatch.setattr("neutrino_lab.engine.sass.uniform._FOR_CODE", 99)
    _, lines, own = spliced(monkeypatch, cubin(90, Nudged("all", "guarded", "walk").source), probe)
    added = [line.text for line, is_own in zip(lines, own, strict=True) if not is_own]
    assert [text for text in added if re.search(r"\bUP\d", text)] == []
    assert races(lines, own) == []
