"""The CUDA C++ and PTX that users write, and how a `Kernel` is named and shaped."""

import re
from pathlib import Path

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine.cuda import driver
from tests.engine.support import PTX_HEADER, probed

BODY = "(float* out) { *out = 5; }"
OVERLOADS = f"__global__ void k(int* whole) {{ *whole = 1; }} __global__ void k{BODY}"
TEMPLATE = "template <class T, int N> __global__ void k(T* out) { *out = N; }"
SPELLINGS = {
    "mangled": (f"__global__ void k{BODY}", None),
    "by symbol": (f"__global__ void k{BODY}", "_Z1kPf"),
    "extern C": (f'extern "C" __global__ void k{BODY}', "k"),
    "extern C in a namespace": (f'namespace a {{ extern "C" __global__ void k{BODY} }}', "k"),
    "namespace": (f"namespace a::b {{ __global__ void k{BODY} }}", "a::b::k"),
    "namespace left out": (f"namespace a {{ __global__ void k{BODY} }}", "k"),
    "anonymous namespace": (f"namespace {{ __global__ void k{BODY} }}", "k"),
    "overload": (OVERLOADS, "k(float *)"),
    "prototype": (f"__global__ void k(float*); __global__ void k{BODY}", "k"),
    "template": (TEMPLATE, "k<float, 5>"),
    "dependent type": (
        "template <class T> struct Same { using type = T; };"
        "template <class T> __global__ void k(typename Same<T>::type* out) { *out = 5; }",
        "k<float>",
    ),
    "qualifiers": (
        "__global__ void __launch_bounds__(32) k(float4* __restrict__ out) { out->x = 5; }",
        None,
    ),
    "rows": ("__global__ void k(float out[][2]) { out[0][0] = 5; }", None),
    "reference": ("__global__ void k(float& out) { out = 5; }", None),
    "from Windows": (f"\ufeff// größe, 大小\r\n__global__ void k{BODY}\r\n", None),
}
HEADERS = {
    "cuda_fp16.h": "__half2float(__float2half(2) * __float2half(2.5f))",
    "cuda_bf16.h": "__bfloat162float(__float2bfloat16(2) * __float2bfloat16(2.5f))",
    "cooperative_groups.h": "cooperative_groups::this_thread_block().size() + 4",
    "cuda/std/array": "cuda::std::array<int, 2>{4, 5}[1]",
    "stdint.h": "uint8_t(UINT32_MAX - 250)",
    "math.h": "fminf(INFINITY, fmaxf(NAN, ceil(M_PI) + 1))",
    "cfloat": "fminf(FLT_MAX, 5)",
    "stdio.h": "5",
}


@pytest.mark.parametrize(("source", "name"), SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_runs_and_knows_its_parameters(backend, source, name):
    run, out = lab.Kernel(source, name, backend=backend)[1, 1], np.zeros(4, np.float32)
    assert set(probed(run, out).sites.file) == {"kernel.cu"}
    assert out.tolist() == [5, 0, 0, 0]
    with pytest.raises(lab.KernelError, match=r"argument 'out' .* needs float32 elements"):
        run(np.zeros(4))


@pytest.mark.parametrize(("header", "five"), HEADERS.items(), ids=HEADERS)
def test_headers(backend, header, five):
    source = f"#include <{header}>\n__global__ void k(float* out) {{ *out = {five}; }}"
    out = np.zeros(1, np.float32)
    launch = probed(lab.Kernel(source, backend=backend)[1, 1], out)
    assert (out.tolist(), launch.sites.line.tolist()) == ([5], [2])


def test_a_kernel_without_arguments(backend):
    launch = probed(lab.Kernel("__global__ void k() {}", backend=backend)[2, 64])
    assert launch.warps("dmat").event_count.tolist() == [[0, 0], [0, 0]]


def test_ptx_as_the_source(backend):
    source = f"""// x ← x × factor\n{PTX_HEADER}
    .visible .entry scale(.param .u64 x, .param .f32 factor) {{
        .reg .f32 %f<2>;
        .reg .b64 %at;
        ld.param.u64 %at, [x];
        ld.param.f32 %f0, [factor];
        ld.global.f32 %f1, [%at];
        mul.f32 %f1, %f1, %f0;
        st.global.f32 [%at], %f1;
        ret;
    }}"""
    x = np.float32([3])
    probed(lab.Kernel(source, backend=backend)[1, 1], x, 2.5)
    assert x.tolist() == [7.5]


def test_ptx_is_not_taken_for_the_file_that_it_came_from(backend):
    ptx = lab.Kernel(f"__global__ void k{BODY}", backend=backend).ptx
    launch = probed(lab.Kernel(ptx, backend=backend)[1, 1], np.zeros(1, np.float32))
    assert launch.code.sources == {}


@pytest.mark.parametrize("count", [64, 16384])
def test_dynamic_shared_memory(backend, count):
    source = """__global__ void reverse(int* x, int n) {
        extern __shared__ int held[];
        for (int i = threadIdx.x; i < n; i += blockDim.x) held[i] = x[i];
        __syncthreads();
        for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = held[n - 1 - i];
    }"""
    x = np.arange(count, dtype=np.int32)
    probed(lab.Kernel(source, backend=backend)[1, 1024, x.nbytes], x, count)
    assert x.tolist() == list(reversed(range(count)))


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        (OVERLOADS, "k", "Name one of: k(int*), k(float*)."),
        (OVERLOADS, None, "has 2 kernels"),
        (OVERLOADS, 3, "name must be a str"),
        (TEMPLATE, "k", "give its arguments in the name"),
        ("", None, "Mark a function as __global__"),
        ("\n__global__ void k() { oops; }", None, 'kernel.cu(2): error: identifier "oops"'),
        (PTX_HEADER + ".entry k() {", None, "PTX line 4"),
        (Path("k.cu"), None, "For a file, pass its text."),
    ],
)
def test_bad_sources(source, name, expected):
    with pytest.raises(lab.KernelError, match=re.escape(expected)):
        lab.Kernel(source, name, backend="cpu")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (4, "k[grid, block](...)"),
        ((0, 32), "The grid must be"),
        ((1, 32.0), "The block must be"),
        ((1, (64, 32)), "2048 threads"),
        ((1, 32, -4), "shared_bytes must be"),
        ((1, 64), "k() allows at most 32"),
    ],
)
def test_bad_shapes(shape, expected):
    kernel = lab.Kernel("__global__ void __launch_bounds__(32) k() {}", backend="cpu")
    with pytest.raises(lab.KernelError, match=re.escape(expected)):
        kernel[shape]()


def test_the_backend_is_visible_and_can_be_forced(backend, route, monkeypatch):
    monkeypatch.setenv("NEUTRINO_BACKEND", backend)
    kernel = lab.Kernel("__global__ void k() {}")
    place = {"cpu": "the CPU executor", "gpu": "the GPU"}[backend]
    assert (repr(kernel), probed(kernel[1, 1]).route) == (f"<Kernel k, on {place}>", route)
    assert lab.Kernel("__global__ void k() {}", backend="cpu").backend == "cpu"
    with pytest.raises(lab.KernelError, match="'gpu' or 'cpu'"):
        lab.Kernel("__global__ void k() {}", backend="tpu")


def test_only_the_default_falls_back_to_the_cpu(monkeypatch):
    def connect():
        raise driver.NoGpu("There is no GPU.")

    monkeypatch.setattr(driver, "connect", connect)
    monkeypatch.delenv("NEUTRINO_BACKEND", raising=False)
    assert lab.Kernel("__global__ void k() {}").backend == "cpu"
    with pytest.raises(lab.SetupError, match="no GPU"):
        lab.Kernel("__global__ void k() {}", backend="gpu")
