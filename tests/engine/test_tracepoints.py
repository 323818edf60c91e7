"""Each class of tracepoint, source annotation, and the built-in probes that rest on them."""

import re

import numpy as np
import pytest
import triton
import triton.language as tl

import neutrino_lab as lab
from benchmarks import triton_baseline
from tests.engine.support import PTX_HEADER, basic_blocks, probed

MARKED = """__device__ __forceinline__ int fetch(const volatile int* p) { return *p; }
__global__ void k(volatile int* p, int n) {
    // neutrino: region outer
    p[0] = 1;
    for (int i = 0; i < n; i++) {
        // neutrino: region inner loop
        p[1] = fetch(p + 2);
        // neutrino: end
    }
    // neutrino: end
    p[3] = fetch(p + 4);
}"""


def counter(position, value="1", options=""):
    return f"""
@Map(type="hash")
class seen:
    site: nl.key[nl.u32]
    total: nl.sum[nl.u64]

@probe(pos="{position}"{options})
def visit():
    seen.save(nl.site, {value})
"""


def totals(launch, name="seen", field="total", by="opcode"):
    records = launch.records(name)
    return records[field].groupby(launch.sites[by][records.site].to_numpy()).sum().to_dict()


def ptx(body, backend):
    source = f"""{PTX_HEADER}.shared .align 16 .b8 tile[1024];
    .visible .entry k(.param .u64 pointer) {{
        .reg .b32 %t, %r<9>; .reg .b64 %p, %rd<9>; .reg .pred %q<4>; .reg .b16 %h; .reg .f32 %f;
        ld.param.u64 %p, [pointer];
        mov.u32 %t, %tid.x;
        {body}
        ret;
    }}"""
    return lab.Kernel(source, backend=backend)[1, 32]


MIXED = """
    mov.u32 %r0, tile;
    mad.lo.u32 %r0, %t, 16, %r0;
    st.shared.u32 [%r0], %t;
    atom.shared.add.u32 %r1, [tile], 1;
    red.global.add.u32 [%p], 1;
    cp.async.ca.shared.global [%r0], [%p], 8;
    cp.async.commit_group;
    cp.async.wait_all;
    bar.sync 0;
    bar.warp.sync -1;
    ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r0];
    cvta.shared.u64 %rd1, tile;
    ld.u32 %r4, [%rd1+4];
    setp.lt.u32 %q1, %t, 5;
    @%q1 bra over;
    ld.global.u32 %r5, [%p];
    over:
"""
COPY, MATRIX = "cp.async.ca.shared.global", "ldmatrix.sync.aligned.m8n8.x2.shared.b16"


@pytest.mark.parametrize(
    ("position", "value", "expected"),
    [
        ("global", "nl.bytes", {"red.global.add.u32": 128, COPY: 256, "ld.global.u32": 108}),
        (
            "shared",
            "nl.bytes",
            {
                "st.shared.u32": 128,
                "atom.shared.add.u32": 128,
                COPY: 256,
                MATRIX: 256,
                "ld.u32": 128,
            },
        ),
        ("atomic", "1", {"atom.shared.add.u32": 32, "red.global.add.u32": 32}),
        ("async_copy:cp.async", "1", {COPY: 32}),
        ("cp.async.wait_all:barrier", "1", {"cp.async.wait_all": 32, "bar.sync": 32}),
        ("branch", "1", {"bra": 5}),
        ("ld.shared", "1", {"ld.u32": 32}),
        ("ld", "1", {"ld.u32": 32, "ld.global.u32": 27}),
    ],
)
@pytest.mark.ptx_only
def test_a_position_names_these_instructions(backend, position, value, expected):
    launch = probed(ptx(MIXED, backend), np.zeros(8, np.uint32), probe=counter(position, value))
    assert totals(launch) == expected


@pytest.mark.ptx_only
def test_shared_addresses_are_offsets_whatever_the_pointer(backend):
    launch = probed(ptx(MIXED, backend), np.zeros(8, np.uint32), probe="smem_access")
    records = launch.records("smem_access")
    offsets = (records.addr - records.addr.min()).groupby(
        launch.sites.opcode[records.site].to_numpy()
    )
    rows = list(range(0, 512, 16))
    assert offsets.agg(list).to_dict() == {
        **{"st.shared.u32": rows, COPY: rows, MATRIX: rows[:16]},
        **{"atom.shared.add.u32": [0] * 32, "ld.u32": [4] * 32},
    }
    assert records.addr.max() < 1 << 16


@pytest.mark.parametrize(
    ("code", "position", "value", "expected"),
    [
        ("mad.lo.u32 %t, %t, 3, -1;", "mad", "nl.out", sum((3 * t - 1) % 2**32 for t in range(32))),
        ("mad.lo.u32 %t, %t, 3, -1;", "mad", "nl.in1 + nl.in2 + nl.in3", 496 + 32 * (2**32 + 2)),
        ("setp.lt.u32 %q1, %t, 7;", "setp", "nl.out", 7),
        ("cvt.u16.u32 %h, %t; neg.s16 %h, %h;", "neg", "nl.out", 31 * 2**16 - 496),
        (
            "cvt.rn.f32.u32 %f, %t; add.f32 %f, %f, 0.5;",
            "add.f32",
            "nl.u64(2 * nl.as_f32(nl.u32(nl.out)))",
            1024,
        ),
        ("mov.u32 %r1, %ntid.x;", "mov.u32", "nl.in1", 496 + 32 * 32),
    ],
)
@pytest.mark.ptx_only
def test_operands_and_results(backend, code, position, value, expected):
    launch = probed(ptx(code, backend), np.zeros(1, np.uint32), probe=counter(position, value))
    assert launch.records("seen").total.sum() == expected


@pytest.mark.ptx_only
def test_divergence_counts_splits_and_lanes(backend):
    launch = probed(ptx(MIXED, backend), np.zeros(8, np.uint32), probe="divergence")
    (row,) = launch.records("divergence").itertuples()
    assert (row.executions, row.splits, row.lanes, row.lanes_taken) == (1, 1, 32, 5)


@pytest.mark.parametrize("before", [True, False])
def test_device_functions_are_entered_and_left(backend, route, before):
    if route == "sass" and not before:
        pytest.skip("machine code has no place after a call")
    source = """__device__ __noinline__ int steps(volatile int* p, int n) {
        while (n > 1) { n = n % 2 ? 3 * n + 1 : n / 2; if (n == 5) return *p; }
        return n;
    }
    __global__ void k(int* p) { if (threadIdx.x % 3) p[threadIdx.x] = steps(p, threadIdx.x); }"""
    probe = [counter("function:call", options=f", before={before}"), "dmat"]
    launch = probed(lab.Kernel(source, backend=backend)[1, 32], np.zeros(32, np.int32), probe=probe)
    assert sorted(totals(launch).values()) == [21, 21]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, {0, 1, 2, 3, 4}),
        ({"region": "outer"}, {0, 1, 2}),
        ({"region": "outer", "exclude_region": "inner loop"}, {0}),
        ({"lines": "kernel.cu:11"}, {3, 4}),
        ({"lines": ["1", "4"]}, {0, 2, 4}),
        ({"exclude_lines": "kernel.cu:5-9"}, {0, 3, 4}),
    ],
)
def test_sites_are_chosen_by_lines_and_regions_through_inlining(backend, options, words):
    probe = counter("global", "1 << (nl.addr & 255) // 4")
    launch = probed(
        lab.Kernel(MARKED, backend=backend)[1, 1], np.zeros(8, np.int32), 1, probe=probe, **options
    )
    assert launch.records("seen").total.sum() == sum(1 << word for word in words)


def test_a_cubins_line_table_gives_the_inlined_frames(tmp_path):
    from neutrino_lab.engine.image import Image
    from neutrino_lab.engine.ptx import assembler
    from neutrino_lab.engine.source_map import SourceMap

    kernel = lab.Kernel(MARKED, backend="cpu")
    image = Image.read(
        assembler.assemble(kernel.ptx, "sm_90", assembler.usable(None), ["-lineinfo"]), None
    )
    (name,) = image.module.kernels
    loads = [
        each
        for each in image.module.functions[name].instructions
        if "volatile.global" in each.mnemonic and each.opcode == "ld"
    ]
    lines = {tuple(line for _, line in SourceMap(image, name).frames(each)) for each in loads}
    assert lines == {(1, 7), (1, 11)}


@pytest.mark.ptx_only
def test_time_goes_to_the_innermost_region(backend):
    run = lab.Kernel(MARKED, backend=backend)[1, 32]
    short, long = (
        probed(run, np.zeros(8, np.int32), n, probe="regions").records("regions") for n in (8, 800)
    )
    assert long.region.tolist() == ["outer", "inner loop"]
    assert long.instructions[1] == 100 * short.instructions[1]
    assert long.cycles[1] > 20 * short.cycles[1] > 0


@triton.jit
def marked(x, out):
    at = tl.arange(0, 256)
    values = tl.load(x + at)
    # neutrino: region reduce
    total = tl.sum(values, 0)
    # neutrino: end
    tl.store(out + at, values / total)


@pytest.mark.parametrize("launcher", ["ours", pytest.param("tritons", marks=pytest.mark.gpu)])
def test_a_triton_region_holds_the_library_code_that_it_calls(launcher):
    kernel, arrays = lab.Kernel(marked, backend="cpu"), np.ones((2, 256), np.float32)
    if launcher == "tritons":
        kernel, arrays = marked, pytest.importorskip("torch").ones(2, 256, device="cuda")
    launch = probed(kernel[1,], *arrays, probe=counter("shfl:global"), region="reduce")
    assert set(launch.sites.opcode) == {"shfl.sync.bfly.b32"}
    assert set(zip(launch.sites.region, launch.sites.line, strict=True)) == {
        ("reduce", marked.fn.__code__.co_firstlineno + 5)
    }


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (MARKED, {"probe": "tensorop_count"}, "Nothing in it matches 'tensor_core'."),
        (MARKED, {"region": "outr"}, "marks no region 'outr'. It marks: outer, inner loop."),
        (
            MARKED,
            {"lines": "other.cu:1-99"},
            "within the chosen lines and regions matches 'global'",
        ),
        (
            MARKED.replace("neutrino: end", "", 1),
            {"region": "outer"},
            "line 3: the region 'outer' never ends",
        ),
    ],
    ids=["position", "region", "lines", "unclosed"],
)
def test_what_matches_nothing_is_said(source, options, message):
    with lab.profile(**options) as trace:
        lab.Kernel(source, backend="cpu")[1, 1](np.zeros(8, np.int32), 1)
    assert message in trace.launches.reason[0]


def test_counting_probes_equal_the_closed_forms_of_a_matmul(backend, route):
    a, b, c = np.ones((3, 128, 128), np.float16)
    run = lab.Kernel(triton_baseline.matmul, backend=backend)[2, 2]
    probes = ["gmem_bytes", "tensorop_count", "inst_count", "program_progress"]
    launch = probed(lambda: run(a, b, c, 128, 128, 128, 64, 64, 32), probe=probes)

    assert (c == 128).all()
    moved = launch.records("gmem_bytes")
    assert (moved.sync_bytes.sum(), moved.async_bytes.sum()) == (
        c.nbytes,
        2 * (a.nbytes + b.nbytes),
    )
    assert launch.records("tensorop_count").flops.sum() == 2 * 128**3
    if route == "sass":
        counted = launch.records("inst_count")
        assert (counted.thread_instructions == 32 * counted.warp_instructions).all()
        assert set(counted.warp_instructions % 16) == {0}
        return
    runs = [
        4 if re.search(r"mma(\.sync|_async)", "".join(body)) else 1
        for body in basic_blocks(launch.code.assembly).values()
    ]
    sizes = [len(body) for body in basic_blocks(launch.code.assembly).values()]
    counted = launch.records("inst_count")
    by_line = dict(
        zip(launch.sites.assembly_line[counted.site], counted.warp_instructions, strict=True)
    )
    expected = dict(
        zip(basic_blocks(launch.code.assembly), np.multiply(runs, sizes) * 16, strict=True)
    )
    assert by_line.items() <= expected.items()
    assert (counted.thread_instructions == 32 * counted.warp_instructions).all()
    jumps = launch.records("program_progress").groupby(["grid", "warp", "site"]).size()
    assert jumps.max() == 3


def test_a_barriers_wait_is_that_of_the_early_warps(backend):
    source = """__global__ void k(int* p, int delay) {
        long long start = clock64();
        if (threadIdx.x < 32) while (clock64() - start < delay) {}
        __syncthreads();
        p[threadIdx.x] = 1;
    }"""
    delay = {"cpu": 2000, "gpu": 200_000}[backend]
    run = lab.Kernel(source, backend=backend)[1, 128]
    (row,) = (
        probed(run, np.zeros(128, np.int32), delay, probe="barrier_wait")
        .records("barrier_wait")
        .itertuples()
    )
    assert row.waits == 4
    assert row.longest == pytest.approx(delay, rel=0.1)
    assert row.cycles == pytest.approx(3 * delay, rel=0.1)
