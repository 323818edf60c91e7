"""`lab.instrument` on each kind of code, with NVIDIA's tools as the judges. Needs no GPU."""

import contextlib
import random
import re
import subprocess
import sys
from collections import Counter
from importlib.metadata import files
from pathlib import Path

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import neutrino_lab as lab
from benchmarks import triton_baseline
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.ptx.selection import ARGUMENT, WARP_SIZE, Selector
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.passes import Lowering, Place, Visit
from neutrino_lab.probes.schema import Type
from tests.engine.support import PTX_HEADER

SOURCE = """__device__ __noinline__ float get(const float* p) {
    return p[threadIdx.x];
}
extern "C" __global__ void first(float* x) {
    x[0] = 1;
}
extern "C" __global__ void second(float* x, float* y) {
    float value = get(x);
    y[threadIdx.x] = value;
}"""
LINES = {"first": [5], "second": [2, 9]}
COMPRESSIONS = {
    "none": ["--compress=false"],
    "lz4": ["--compress-all", "--compress-mode=speed"],
    "zstd": ["--compress-all", "--compress-mode=size"],
}


def ptx(capability=90, source=SOURCE, options=()):
    return compile_cuda(source, "source.cu", capability, options)[0]


def cubin(text, *options, capability=90):
    return assembler.assemble(text, f"sm_{capability}", assembler.installed(), options)


def bare_cubin():
    """Line directives alone make the assembler keep the PTX."""
    return cubin(re.sub(r"\.(loc|file)\s.*", "", ptx()))


def lines(code, kernel="second", **options):
    sites = lab.instrument(code, "dmat", kernel, **options).sites
    assert {site.file for site in sites} == {"source.cu"}
    return sorted(site.line for site in sites)


@pytest.fixture
def fatbin(tmp_path):
    tool = next(file.locate() for file in files("nvidia-cuda-nvcc") if file.name == "fatbinary")

    def make(machine_code, text, text_capability=90, compression="none"):
        (tmp_path / "a.cubin").write_bytes(machine_code)
        (tmp_path / "a.ptx").write_text(text)
        images = ["kind=elf,sm=90,file=a.cubin", f"kind=ptx,sm={text_capability},file=a.ptx"]
        flags = [*COMPRESSIONS[compression], *(f"--image3={image}" for image in images)]
        subprocess.run([tool, "--create=a.fatbin", *flags], cwd=tmp_path, check=True)
        return (tmp_path / "a.fatbin").read_bytes()

    return make


@pytest.fixture
def disassemble(tmp_path):
    def run(binary):
        (path := tmp_path / "code.cubin").write_bytes(binary)
        return subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, path], text=True)

    return run


@pytest.mark.parametrize("kernel", LINES)
def test_sites_have_their_lines_in_ptx_and_in_cubins(kernel):
    debug = cubin(ptx(options=("-G",)), "-g")
    commented = "\ufeff" + ptx().replace("ret;", "ret; // größe")
    for code in (commented, ptx().encode() + b"\0", cubin(ptx(), "-lineinfo"), debug):
        assert lines(code, kernel) == LINES[kernel]


@pytest.mark.parametrize("capability", [75, 80, 86, 89, 90, 100, 120])
def test_the_result_is_for_the_architecture_of_the_code(capability):
    code = cubin(ptx(capability), "-lineinfo", capability=capability)
    assert lines(code) == LINES["second"]
    assert Cubin(lab.instrument(code, "dmat", "second").binary).capability == capability


def test_arch_retargets_and_registers_are_the_disassemblers(disassemble):
    result = lab.instrument(ptx(75), "block_sched", "first", arch="sm_86")
    listing = disassemble(result.binary)
    assert re.search(r"\bsm_?86\b", listing, re.IGNORECASE)
    assert f"SHI_REGISTERS={result.registers}" in listing


def test_a_triton_cubin():
    types = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    source = ASTSource(triton_baseline.add, types, {"BLOCK": 128})
    result = lab.instrument(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"], "dmat")
    assert [site.opcode[:2] for site in result.sites] == ["ld", "ld", "st"]
    text = Path(triton_baseline.__file__).read_text().splitlines()
    for site in result.sites:
        assert site.file.endswith("triton_baseline.py")
        assert "tl.store(out + i" in text[site.line - 1]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_fat_binaries(fatbin, compression):
    code = fatbin(bare_cubin(), ptx(), compression=compression)
    assert (b"%tid.x;\n" in code) or compression != "none"
    assert lines(code) == lines(code, arch="sm_120") == LINES["second"]
    with pytest.raises(lab.InstrumentError, match="is for sm_90 and later"):
        lines(code, arch="sm_80")


def test_ptx_that_is_not_that_of_the_machine_code_is_left_alone(fatbin):
    for code in (bare_cubin(), fatbin(bare_cubin(), ptx(80), text_capability=80)):
        with pytest.raises(lab.InstrumentError, match=r"carries no PTX.*-lineinfo"):
            lab.instrument(code, "dmat", "first", "sm_90", route="ptx")
        assert lab.instrument(code, "dmat", "first", "sm_90").route == "sass"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"code": b""}, "not PTX, a cubin or a fat binary"),
        ({"code": b"\x89PNG\r\n"}, "not PTX, a cubin or a fat binary"),
        ({"code": SOURCE}, r"lab.Kernel\(source\).ptx for CUDA C\+\+"),
        ({"code": Path(sys.executable).read_bytes()[:4096]}, "not a cubin"),
        ({"code": None}, "not NoneType"),
        ({"kernel": None}, "has 2 kernels.*first, second"),
        ({"kernel": "third"}, "no kernel 'third'.*first, second"),
        ({"arch": "hopper"}, "such as 'sm_90'"),
    ],
)
def test_bad_input(change, expected):
    with pytest.raises(lab.InstrumentError, match=expected):
        lab.instrument(**{"code": ptx(), "probe": "dmat", "kernel": "first"} | change)


def test_ptx_newer_than_the_assembler():
    with pytest.raises(lab.InstrumentError, match=r"Unsupported .version 99.0.*pip install"):
        lines(re.sub(r"\.version \S+", ".version 99.0", ptx()))


def test_function_pointers_are_refused():
    source = """__device__ __noinline__ int get(int* p) { return *p; }
    __device__ int (*table[])(int*) = {get, nullptr};
    __global__ void k(int* p, int i) { p[1] = table[i](p); }"""
    with pytest.raises(lab.InstrumentError, match=r"function pointer.*Call the function directly"):
        lab.instrument(ptx(source=source), "dmat")


def test_truncated_binaries(fatbin):
    for code in (cubin(ptx(), "-lineinfo"), fatbin(bare_cubin(), ptx())):
        for size in (4, 20, 100, len(code) // 2, len(code) - 1):
            with pytest.raises(lab.InstrumentError, match="Build or copy it again"):
                lines(code[:size])


def test_a_damaged_cubin_raises_no_other_exception():
    original, choose = cubin(ptx(), "-lineinfo"), random.Random(0).randrange
    for _ in range(400):
        damaged = bytearray(original)
        for _ in range(4):
            # The section headers, at the end, lead to everything else.
            damaged[-choose(1, 2000)] = choose(256)
        with contextlib.suppress(lab.InstrumentError):
            code = Cubin(bytes(damaged))
            code.ptx, code.registers("second"), code.parameter_offsets("second")
            code.source_frames("second"), code.ptx_lines("second")


@pytest.mark.parametrize("probe", ["dmat", "block_sched"])
@pytest.mark.parametrize(
    ("options", "expected"), [((), {"FFMA": 1}), (("--fmad=false",), {"FMUL": 1, "FADD": 1})]
)
def test_a_load_between_product_and_sum_keeps_their_fusion(disassemble, probe, options, expected):
    text = f"""{PTX_HEADER}.visible .entry k(.param .u64 p) {{
        .reg .f32 %x, %y, %z, %product, %result;
        .reg .b64 %at;
        ld.param.u64 %at, [p];
        ld.global.v2.f32 {{%x, %y}}, [%at];
        mul.f32 %product, %x, %y;
        ld.global.f32 %z, [%at+8];
        sub.f32 %result, %product, %z;
        st.global.f32 [%at], %result;
        ret;
    }}"""
    original = cubin(text, "-lineinfo", *options)
    for binary in (original, lab.instrument(original, probe).binary):
        assert Counter(re.findall(r"\b(FFMA|FMUL|FADD)\b", disassemble(binary))) == expected


def test_dmats_fragment_assembles_alone(disassemble):
    probe, selector = lab.load_probe("dmat"), Selector()
    lowering = Lowering(probe, WARP_SIZE, probe.hooks, probe.hooks, Builder())
    inputs = {
        each: ir.Reg(f"input_{each.name}", each.type)
        for each in (ir.ADDRESS, ir.BYTES, ir.KIND, ir.SITE)
    }
    guard = ir.Reg("guard", Type.PRED)
    (fragment,) = lowering.run([Visit(probe.hooks, Place(), inputs, guard)])
    body = selector.render(fragment.at_site + fragment.recording)

    # Each lane loads every input and stores the state, so that nothing can be folded away.
    loads, stores = [], []
    for index, reg in enumerate([*lowering.state, *inputs.values(), guard]):
        name, cell = selector.name(reg), f"[%at+{8 * index}]"
        if reg.type is Type.PRED:
            loads += [f"ld.global.b32 %word, {cell};", f"setp.ne.b32 {name}, %word, 0;"]
            stores += [f"@{name} st.global.b32 {cell}, 1;"]
        else:
            loads += [f"ld.global.b{reg.type.bits} {name}, {cell};"]
            stores += [f"st.global.b{reg.type.bits} {cell}, {name};"]
    text = "\n".join([*selector.declarations(), *loads, *body, *stores])
    binary = cubin(
        f"""{PTX_HEADER}.visible .entry alone(
            .param .u64 cells, .param .align 8 .b8 {ARGUMENT}[{lowering.argument_bytes}]) {{
        .reg .b64 %at;
        .reg .b32 %word;
        ld.param.u64 %at, [cells];
        mov.u32 %word, %tid.x;
        mad.wide.u32 %at, %word, 1024, %at;
        {text}
        ret;
    }}"""
    )

    listing = disassemble(binary)
    assert "ATOMG" in listing
    assert set(re.findall(r"\bc\[(\w+)\]", listing)) == {"0x0"}
    assert not re.search(r"\b(STL|LDL|CALL)\b", listing)
    assert Cubin(binary).stack_bytes("alone") == 0
