"""State spaces, mapped arrays and module variables."""

import gc
import json
import weakref
from pathlib import Path

import numpy as np
import pytest

from neutrino_lab.engine.cpu import Memory, Program
from neutrino_lab.engine.cpu.access import Access
from tests.cpu.support import compile_cuda, cuda, launch, per_thread

KERNELS = Path(__file__).parents[1] / "cases" / "kernels"
TRUTH = json.loads((KERNELS / "truth.json").read_text())["launches"]
MODELS = {
    "copy_strided": lambda x, n, stride: x[::stride][:n],
    "transpose_conflicted": lambda x, n: x[: n * n].reshape(n, n).T.ravel(),
    "transpose_padded": lambda x, n: x[: n * n].reshape(n, n).T.ravel(),
    "stencil": lambda x, n: x[:n] + x[1 : n + 1] + x[4 : n + 4],
}


@pytest.mark.parametrize("case", TRUTH, ids=lambda case: f"{case['kernel']}{case['int_args']}")
def test_requests_and_sectors_equal_nsight_computes(case, monkeypatch):
    counts = dict.fromkeys(("load_requests", "store_requests", "load_sectors", "store_sectors"), 0)
    locate = Access.locate

    def counting(access, lanes, addresses):
        if access.space == "global":
            kind, warps = "store" if access.writes else "load", lanes.warps.tolist()
            counts[f"{kind}_requests"] += len(set(warps))
            counts[f"{kind}_sectors"] += len(set(zip(warps, addresses // 32, strict=True)))
        return locate(access, lanes, addresses)

    monkeypatch.setattr(Access, "locate", counting)
    program = Program(compile_cuda((KERNELS / "truth.cu").read_text()), case["kernel"])
    x, out = np.random.default_rng(0).random(1 << 16, np.float32), np.zeros(1 << 16, np.float32)
    launch(program, case["grid"], case["block"], x, out, *case["int_args"])
    expected = MODELS[case["kernel"]](x, *case["int_args"])
    np.testing.assert_array_equal(out[: expected.size], expected)
    assert not out[expected.size :].any()
    assert counts == {name: case[name] for name in counts}


def test_mappings_are_aligned_and_apart():
    memory = Memory()
    first, empty, last = (memory.map(np.zeros(size, np.uint8), "x") for size in (1000, 0, 3))
    assert first % 256 == empty % 256 == last % 256 == 0
    assert 2**46 < first < first + 1000 < empty < last < 2**47


def test_a_huge_mapping_is_written_in_place_and_let_go():
    huge = np.zeros(5 << 30, np.uint8)
    program = cuda("char* p", "p[(size_t)t << 31] = t + 1;")
    gc.disable()
    try:
        launch(program, 1, 3, huge)
        assert huge[:: 1 << 31].tolist() == [1, 2, 3]
        alive = weakref.ref(huge)
        del huge
        assert alive() is None
    finally:
        gc.enable()


def test_one_generic_load_reaches_every_space():
    preamble = """__constant__ int fixed[2] = {10, 11}; __device__ int variable = 20;
        __device__ __noinline__ int read(const int* p) {
            return *p + 100 * (__isGlobal(p) + 2 * __isShared(p) + 3 * __isLocal(p)
                + 4 * __isConstant(p));
        }"""
    body = """__shared__ int common; extern __shared__ int dynamic[];
        int own = t; common = blockIdx.x; dynamic[threadIdx.x] = -t;
        __syncthreads();
        const int* pointers[] = {fixed + 1, &variable, &common, &own, dynamic + 1, in};
        out[t] = read(pointers[t % 6]);"""
    out, given = np.zeros(24, np.int32), np.array([30], np.int32)
    launch(cuda("int* out, int* in", body, preamble), 2, 12, out, given, shared_bytes=48)
    assert out.tolist() == [
        (411, 120, 200 + t // 12, 300 + t, 199 - t // 12 * 12, 130)[t % 6] for t in range(24)
    ]


def test_vectors_and_narrow_elements():
    body = """char4 c = small[t]; double2 d = wide[t];
        out[t] = make_int4(c.x, (unsigned char)c.w, d.x, d.y);
        small[t] = make_char4(c.w, c.z, c.y, c.x);"""
    small = np.random.default_rng(0).integers(-128, 128, (50, 4), np.int8)
    wide, out, before = np.arange(100.0).reshape(50, 2), np.zeros((50, 4), np.int32), small.copy()
    launch(cuda("char4* small, double2* wide, int4* out", body), 1, 50, small, wide, out)
    np.testing.assert_array_equal(out.T, [before[:, 0], before[:, 3].view(np.uint8), *wide.T])
    np.testing.assert_array_equal(small, before[:, ::-1])


@pytest.mark.parametrize(
    ("size", "model"),
    [
        ("%t", lambda t: int.from_bytes(bytes([1, 2, 3, 4][:t]), "little")),
        ("%p1", lambda t: 0 if t < 2 else 0x04030201),
    ],
)
def test_asynchronous_copies_fill_with_zeros(size, model):
    body = f"""
        .shared .align 4 .b32 tile[5];
        mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 4, %r1; st.shared.u32 [%r1], -1;
        setp.lt.u32 %p1, %t, 2;
        cp.async.ca.shared.global [%r1], [source], 4, {size};
        cp.async.commit_group; cp.async.wait_group 0; ld.shared.u32 %r0, [%r1];"""
    source = ".global .align 4 .b8 source[4] = {1, 2, 3, 4};"
    assert per_thread(body, 5, source) == [model(t) for t in range(5)]


VARIABLES = """__device__ int counts[3] = {1, 2}; __device__ int* cursor = counts + 1;
    __constant__ float scale = 2;
    struct __attribute__((packed)) Odd { char tag; int* to; }; __device__ Odd odd = {7, counts};"""


def test_variables_persist_and_can_be_overwritten():
    program = cuda("", "*cursor += scale; *odd.to += odd.tag;", VARIABLES)
    launch(program, 1, 1)
    program.variables["scale"].view(np.float32)[0] = 10
    launch(program, 1, 1)
    assert program.variables["counts"].view(np.int32).tolist() == [15, 14, 0]
    assert program.variables["cursor"].view(np.uint64)[0] == program.variable_address("counts") + 4


def test_programs_share_variables_by_name():
    original = cuda("", "*cursor += 1;", VARIABLES)
    launch(original, 1, 1)
    source = f"""__device__ int extra = 100; {VARIABLES}
        extern "C" __global__ void k() {{ *cursor += extra; }}"""
    copy = Program(compile_cuda(source), "k", shares=original)
    launch(copy, 1, 1)
    assert original.variables["counts"].view(np.int32)[1] == 103
    assert copy.variable_address("counts") == original.variable_address("counts")
    assert "extra" not in original.variables
