"""Which instructions are recorded, and with which address and size."""

import numpy as np
import pytest

import neutrino_lab as lab
from tests.engine.support import PTX_HEADER, by_thread, counts, probed

AFTER_LOADS = """
@Map(level="thread", cap=4)
class loads:
    where: nl.u64

@probe(pos="ld.global")
def after():
    loads.save(nl.addr)
"""


def ptx(body, backend, preamble=""):
    """A kernel of one pointer, %p, that first reads its word 0 so that offsets have an origin."""
    source = f"""{PTX_HEADER}{preamble}
    .visible .entry k(.param .u64 pointer) {{
        .reg .b32 %t, %r<9>; .reg .b64 %p, %rd<9>; .reg .pred %q<4>;
        ld.param.u64 %p, [pointer];
        mov.u32 %t, %tid.x;
        ld.volatile.global.u32 %r0, [%p];
        {body}
    }}"""
    return lab.Kernel(source, backend=backend)


def accesses(launch):
    return {thread: each[1:] for thread, each in by_thread(launch).items()}


def test_an_after_probe_sees_the_address_that_the_load_overwrote(backend, tmp_path):
    (tmp_path / "after.py").write_text(AFTER_LOADS)
    kernel = ptx("ld.volatile.global.u64 %p, [%p+16]; ret;", backend)
    launch = probed(kernel[1, 1], np.full(8, 77, np.uint64), probe=tmp_path / "after.py")
    assert np.diff(launch.records("loads")["where"]).tolist() == [16]


@pytest.mark.ptx_only
def test_predicates_offsets_and_widths(backend):
    kernel = ptx(
        """mad.wide.u32 %rd1, %t, 16, %p;
        setp.lt.u32 %q1, %t, 2;
        @%q1 ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [%rd1+32];
        @!%q1 st.global.u8 [%rd1+-1], %t;
        atom.global.add.u64 %rd2, [%p+8], 1;
        // ld.global.u32 %r1, [%p]; is a comment, and this kernel has no ret.""",
        backend,
    )
    atomic = ("atomic", 8, 8)
    assert accesses(probed(kernel[1, 3], np.zeros(64, np.uint32))) == {
        0: [("load", 32, 16), atomic],
        1: [("load", 48, 16), atomic],
        2: [("store", 31, 1), atomic],
    }


def test_a_generic_pointer_counts_only_where_it_is_global(backend):
    kernel = ptx(
        """cvta.shared.u64 %rd1, tile;
        and.b32 %r1, %t, 1;
        setp.eq.u32 %q1, %r1, 0;
        selp.b64 %rd2, %rd1, %p, %q1;
        mad.wide.u32 %rd2, %t, 4, %rd2;
        st.u32 [%rd2], %t;
        st.shared.u32 [tile], %t;
        ret;""",
        backend,
        preamble=".shared .align 4 .b8 tile[64];",
    )
    found = accesses(probed(kernel[1, 4], np.zeros(8, np.uint32)))
    assert found == {0: [], 1: [("store", 4, 4)], 2: [], 3: [("store", 12, 4)]}


@pytest.mark.parametrize(
    ("limit", "sizes"),
    [
        ("", [16, 16, 16]),
        (", 4", [4, 4, 4]),
        (", 0", [0, 0, 0]),
        (", %r2", [0, 8, 16]),
        (", %r3", [16, 0, 16]),
        (", %q1", [16, 0, 16]),
    ],
)
def test_cp_async_reads_its_source_size(backend, limit, sizes):
    kernel = ptx(
        f"""mad.wide.u32 %rd1, %t, 16, %p;
        mov.u32 %r1, tile;
        mad.lo.u32 %r1, %t, 16, %r1;
        mul.lo.u32 %r2, %t, 8;
        setp.eq.u32 %q1, %t, 1;
        selp.b32 %r3, 0, 16, %q1;
        cp.async.cg.shared.global [%r1], [%rd1], 16{limit};
        cp.async.wait_all;
        ret;""",
        backend,
        preamble=".shared .align 16 .b8 tile[64];",
    )
    expected = {t: [("load", 16 * t, size)] if size else [] for t, size in enumerate(sizes)}
    assert accesses(probed(kernel[1, 3], np.zeros(16, np.uint32))) == expected


@pytest.mark.parametrize("kind", ["s32", "u32"])
def test_an_index_that_wraps_in_the_first_lanes(backend, kind):
    # Lanes 0 to 2 lie on the far side of the wrap, 16 GiB away, and are masked off.
    first = {"s32": -(1 << 31), "u32": 0}[kind]
    kernel = ptx(
        f"""add.s32 %r1, %t, {first - 3};
        add.s64 %rd1, %p, {-4 * first};
        setp.ge.u32 %q1, %t, 3;
        mov.u32 %r2, 0;
        again:
        mul.wide.{kind} %rd2, %r1, 4;
        add.s64 %rd3, %rd1, %rd2;
        @%q1 st.global.u32 [%rd3+4], %t;
        add.s32 %r1, %r1, 32;
        add.s32 %r2, %r2, 1;
        setp.lt.u32 %q2, %r2, 2;
        @%q2 bra again;
        ret;""",
        backend,
    )
    found = accesses(probed(kernel[1, 32], np.zeros(70, np.uint32)))
    stores = {t: [("store", 4 * (t - 2 + step), 4) for step in (0, 32)] for t in range(3, 32)}
    assert found == {0: [], 1: [], 2: []} | stores


def test_the_only_load_is_in_a_recursive_device_function(backend):
    source = """
    __device__ __noinline__ int total(const int* p, int n) {
        return n ? total(p + 1, n - 1) ^ *p : 0;
    }
    __device__ __noinline__ int twice(const int* p, int n) { return 2 * total(p, n); }
    __global__ void k(const int* p, int* out) { out[threadIdx.x] = twice(p, threadIdx.x); }"""
    values, out = np.arange(1, 9, dtype=np.int32), np.zeros(5, np.int32)
    launch = probed(lab.Kernel(source, backend=backend)[1, 5], values, out)

    assert out.tolist() == [0, 2, 6, 0, 8]
    assert counts(launch)["load_bytes"] == 4 * (0 + 1 + 2 + 3 + 4)
    (function,) = set(launch.sites.function[launch.sites.opcode.str.lower().str.startswith("ld")])
    assert function.startswith("function_at_" if launch.route == "sass" else "_Z5totalPKii")


@pytest.mark.parametrize(("block", "n"), [(256, 1000), (48, 1000), ((10, 7), 200)])
def test_inactive_lanes_leave_no_record_and_none_is_lost(backend, block, n):
    source = """__global__ void k(int* p, int n) {
        int i = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        if (i < n) p[i] += 1;
    }"""
    values, blocks = np.zeros(n, np.int32), -(-n // int(np.prod(block)))
    launch = probed(lab.Kernel(source, backend=backend)[blocks, block], values, n)

    assert (values == 1).all()
    assert by_thread(launch) == {i: [("load", 4 * i, 4), ("store", 4 * i, 4)] for i in range(n)}
    assert launch.sites.line.tolist() == [3, 3]
    assert launch.code.sources == {"kernel.cu": source}
