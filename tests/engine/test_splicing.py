"""The SASS route, judged by nvdisasm on whole cubins. Needs no GPU."""

import io
import random
import re
import subprocess
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from elftools.elf.elffile import ELFFile

import neutrino_lab as lab
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.ptx import assembler

SOURCE = """__device__ int total;
__device__ __noinline__ float halved(const float* p, int i) {
    return p[i] / 2;
}
extern "C" __global__ void walk(const float* x, float* y, int n) {
    if (threadIdx.x >= n) return;
    float sum = 0;
    #pragma unroll 1
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        if (x[i] > 0) sum += halved(x, n - i);
        else atomicAdd(&total, i);
    }
    y[threadIdx.x] = sum;
}"""
TILES = """extern "C" __global__ void walk(const double* x, double* y, int n) {
    __shared__ double tile[32];
    double low = 0, high = 0;
    #pragma unroll 1
    for (int i = threadIdx.x; i < n; i += 32) {
        // neutrino: region load
        tile[threadIdx.x] = x[i];
        // neutrino: end
        __syncthreads();
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%2}, {%0, %1};"
            : "+d"(low), "+d"(high) : "d"(tile[31 - threadIdx.x]));
    }
    y[threadIdx.x] = low + high;
}"""

CAPABILITIES = [75, 80, 86, 89, 90, 100, 120]
BUILTINS = sorted(path.stem for path in Path(lab.__file__).parent.glob("probes/builtin/*.py"))
GLOBAL_ACCESS = re.compile(r"(?:@\S+ )?((?:LDG|STG|REDG?|ATOMG|LD|ST|ATOM)\.\S+)")
EXIT = re.compile(r"(@\S+ )?EXIT\b")
JUMP = re.compile(r"(@\S+ )?BRA (0x[0-9a-f]+)")
SNIPPET = """[map.seen]
level = "thread"

[probe.each]
pos = "{position}"
after = "SAVE [ seen ] {{ {operand} }}"
"""


@cache
def ptx(capability=90, source=SOURCE):
    return compile_cuda(source, "source.cu", capability, ())[0]


@cache
def cubin(capability=90, source=SOURCE, *, keeps_ptx=False):
    """Line directives make the assembler keep the PTX."""
    text, options = ptx(capability, source), ["-lineinfo"]
    if not keeps_ptx:
        text, options = re.sub(r"\.(loc|file)\s.*", "", text), []
    return assembler.assemble(text, f"sm_{capability}", assembler.installed(), options)


@pytest.fixture(scope="module")
def disassemble(tmp_path_factory):
    """Gives the kernel's instructions by address, with labels replaced by their addresses."""
    path = tmp_path_factory.mktemp("splicing") / "code.cubin"

    @cache
    def run(binary):
        path.write_bytes(binary)
        command = [find_nvidia_binary_utility("nvdisasm"), path]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        text = re.split(r"\n//-{5}", result.stdout.partition("\n.text.walk:")[2])[0]
        code, labels = {}, {"walk": 0}
        for label, address, instruction in re.findall(
            r"^(\S+):$|^\s+/\*([0-9a-f]{4,})\*/([^;\n]*);", text, re.MULTILINE
        ):
            if label:
                labels[label] = 16 * len(code)
            else:
                code[int(address, 16)] = " ".join(instruction.replace(".reuse", "").split())
        assert list(code) == list(range(0, sections(binary)[".text.walk"]["sh_size"], 16))
        return {
            address: re.sub(r"`\((\S+)\)", lambda match: hex(labels[match[1]]), instruction)
            for address, instruction in code.items()
        }

    return run


def sections(binary):
    return {section.name: section for section in ELFFile(io.BytesIO(binary)).iter_sections()}


def jump_target(instruction):
    match = JUMP.fullmatch(instruction)
    return match and int(match[2], 16)


@pytest.mark.parametrize("probe", ["dmat", "block_sched"])
@pytest.mark.parametrize("capability", CAPABILITIES)
def test_only_the_entry_the_sites_and_the_exits_change(disassemble, capability, probe):
    result = lab.instrument(cubin(capability), probe, route="sass")
    before, after = disassemble(cubin(capability)), disassemble(result.binary)
    for construct in (r"@\S+ BRA", "BSSY", "CALL.REL", "RET.REL", r"\b(RED|ATOM)", r"@\S+ EXIT"):
        assert re.search(construct, "\n".join(before.values()))
    assert [variable.name for variable in result.variables] == ["total"]

    accesses = {at: found[1] for at, text in before.items() if (found := GLOBAL_ACCESS.match(text))}
    sites = accesses if probe == "dmat" else {}
    exits = [at for at, text in before.items() if EXIT.match(text) and probe == "block_sched"]
    assert Counter(site.opcode for site in result.sites) == Counter(sites.values())
    assert {at for at in before if after[at] != before[at]} == {0, *sites, *exits}

    end = 16 * len(before)
    for at in (0, *sites):
        start = jump_target(after[at])
        assert after[at] == f"BRA {start:#x}"
        assert start >= end
        back = next(n for n in after if n >= start and after[n] == f"BRA {at + 16:#x}")
        targets = {jump_target(after[n]) for n in range(start, back, 16)} - {None, at + 16}
        assert all(start < target <= back for target in targets)
        assert [after[n] for n in range(start, back, 16)].count(before[at]) == 1
    for at in exits:
        start = jump_target(after[at])
        assert after[at] == before[at].replace("EXIT", f"BRA {start:#x}")
        assert start >= end
        assert "EXIT" in (after[n] for n in after if n >= start)

    # The hardware keeps two registers for itself.
    highest = max(map(int, re.findall(r"\bR(\d+)\b", " ".join(after.values()))))
    assert highest < result.registers - 2


@pytest.fixture(scope="module")
def cubin_with_all_sites(tmp_path_factory):
    """Regions are found in the file that the line table names."""
    (path := tmp_path_factory.mktemp("source") / "tiles.cu").write_text(TILES)
    text = compile_cuda(TILES, str(path), 90, ())[0]
    return assembler.assemble(text, "sm_90", assembler.installed(), ["-lineinfo"])


# Machine code offers no operands of an mbarrier, which warp_timeline reads.
@pytest.mark.parametrize("probe", [name for name in BUILTINS if name != "warp_timeline"])
def test_every_builtin_splices(disassemble, cubin_with_all_sites, probe):
    result = lab.instrument(cubin_with_all_sites, probe, route="sass")
    before, after = disassemble(cubin_with_all_sites), disassemble(result.binary)
    changed = [after[at] for at in before if after[at] != before[at]]
    assert result.route == "sass"
    assert result.sites or probe == "block_sched"
    assert changed
    assert all(jump_target(instruction) >= 16 * len(before) for instruction in changed)


def test_a_probe_that_matches_nothing_says_so():
    result = lab.instrument(cubin(), "barrier_wait")
    assert result.sites == ()
    assert "Nothing in it matches 'barrier'." in result.omissions


@pytest.mark.parametrize(
    ("code", "forced", "expected"),
    [
        (ptx, None, "ptx"),
        (cubin, None, "sass"),
        (lambda: cubin(keeps_ptx=True), None, "ptx"),
        (lambda: cubin(keeps_ptx=True), "ptx", "ptx"),
        (lambda: cubin(keeps_ptx=True), "sass", "sass"),
    ],
)
def test_the_route_is_ptx_where_there_is_some(code, forced, expected):
    assert lab.instrument(code(), "block_sched", route=forced).route == expected


@pytest.mark.parametrize(
    ("code", "forced", "expected"),
    [
        (cubin, "ptx", "carries no PTX.*Leave out the route"),
        (ptx, "sass", "needs a cubin.*leave out the route"),
        (cubin, "cpu", "route must be 'ptx' or 'sass', and not 'cpu'"),
    ],
)
def test_a_forced_route_that_does_not_apply_is_refused(code, forced, expected):
    with pytest.raises(lab.NeutrinoError, match=expected):
        lab.instrument(code(), "block_sched", route=forced)


def test_machine_code_is_spliced_where_the_ptx_route_refuses(monkeypatch):
    def crash(*_):
        raise lab.InstrumentError("ptxas crashed.")

    code = cubin(source="__global__ void k(int* p) { p[1] = 41; }", keeps_ptx=True)
    monkeypatch.setattr("neutrino_lab.engine.ptx.building.Assembly", crash)
    assert lab.instrument(code, "block_sched").route == "sass"
    with pytest.raises(lab.InstrumentError, match="ptxas crashed"):
        lab.instrument(code, "block_sched", route="ptx")


def test_both_routes_refuse_a_function_pointer():
    source = """__device__ __noinline__ int get(int* p) { return *p; }
    __device__ int (*table[])(int*) = {get, nullptr};
    __global__ void k(int* p, int i) { p[1] = table[i](p); }"""
    with pytest.raises(lab.InstrumentError, match=r"pointer.*In machine code: .*function pointer"):
        lab.instrument(cubin(source=source, keeps_ptx=True), "block_sched")


@pytest.mark.parametrize(
    ("position", "operand", "expected"),
    [("add", "%clock64", "attaches to 'add'"), ("fma", "IN1", "reads the operand in1 of 'fma'")],
)
def test_a_snippet_with_no_counterpart_is_refused(position, operand, expected):
    probe = SNIPPET.format(position=position, operand=operand)
    with pytest.raises(lab.InstrumentError, match=f"{expected}, which has no counterpart.*its PTX"):
        lab.instrument(cubin(), probe)
    assert lab.instrument(cubin(keeps_ptx=True), probe).route == "ptx"


def test_a_snippet_can_read_the_operands_of_an_access():
    result = lab.instrument(cubin(), SNIPPET.format(position="st.global", operand="IN1"))
    assert [site.opcode[:3] for site in result.sites] == ["STG"]


def test_truncated_cubins():
    code = cubin()
    text = sections(code)[".text.walk"]["sh_offset"]
    for size in (4, 63, 64, 65, text, text + 24, len(code) // 2, len(code) - 64, len(code) - 1):
        with pytest.raises(lab.InstrumentError, match=r"damaged.*Build or copy it again"):
            lab.instrument(code[:size], "dmat", route="sass")


def offsets(code, part):
    elf = ELFFile(io.BytesIO(code))
    if part == "header":
        return range(elf["e_ehsize"])
    if part == "section table":
        return range(elf["e_shoff"], elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"])
    chosen = (section for section in elf.iter_sections() if section.name.startswith(part))
    return [each["sh_offset"] + at for each in chosen for at in range(each["sh_size"])]


def damage(code, part, seed):
    choices, damaged = random.Random(seed), bytearray(code)
    for offset in choices.sample(offsets(code, part), choices.choice([1, 2, 4, 8])):
        damaged[offset] ^= choices.randrange(1, 256)
    return bytes(damaged)


def instrument_or_refuse(code):
    """Damage that nothing here reads is passed on, and is the driver's to judge."""
    try:
        result = lab.instrument(code, "gmem_bytes", route="sass")
    except lab.NeutrinoError as error:
        return str(error)
    text = ELFFile(io.BytesIO(result.binary)).get_section_by_name(f".text.{result.kernel}")
    assert len(text.data()) == 16 * len(result.assembly.splitlines())
    assert result.registers <= 255
    return None


@pytest.mark.timeout(120)
@pytest.mark.parametrize("part", ["header", "section table", ".nv.info", ".text"])
def test_a_damaged_cubin_is_spliced_or_refused_with_a_remedy(part):
    reasons = [instrument_or_refuse(damage(cubin(), part, seed)) for seed in range(8)]
    assert any(reasons)
    for reason in filter(None, reasons):
        assert re.search(r"\. (Build|Pass|Use|Please|If the code) ", reason)


def test_a_jump_out_of_the_kernel(disassemble):
    """nvdisasm decodes it, so this shows only when the control flow is followed."""
    code = bytearray(cubin(80))
    at = next(at for at, text in disassemble(cubin(80)).items() if JUMP.fullmatch(text))
    code[sections(cubin(80))[".text.walk"]["sh_offset"] + at + 6] = 1
    with pytest.raises(lab.InstrumentError, match=r"damaged.*Build or copy it again"):
        lab.instrument(bytes(code), "block_sched")


def test_a_damaged_line_table_costs_only_the_lines():
    code = bytearray(cubin(keeps_ptx=True))
    # Special opcodes are divided by the header's line_range.
    code[sections(bytes(code))[".debug_line"]["sh_offset"] + 13] = 0
    sites = lab.instrument(bytes(code), "gmem_bytes", route="sass").sites
    assert sites
    assert not any(site.line for site in sites)
