"""What a `Kernel`'s launch knows about the program, on the CPU executor and on a GPU."""

import gc
import weakref

import numpy as np
import pytest

import neutrino_lab as lab

COPY = """
__device__ int count[4];
__global__ void copy(float* to, const float* from) {
    __shared__ float held[64];
    held[threadIdx.x] = from[threadIdx.x];
    __syncthreads();
    to[threadIdx.x] = held[31 - threadIdx.x];
    count[1] = 1;
}"""


@pytest.fixture
def copy(backend):
    return lab.Kernel(COPY, backend=backend)


def addresses(launch, kind):
    records = launch.records("dmat")
    return records[records["kind"] == kind]["addr"].to_numpy()


def described(launch):
    return {tensor.name: tensor for tensor in launch.info.address_space.tensors}


def test_arrays_are_named_at_the_addresses_that_the_kernel_saw(copy):
    source, target = np.ones((4, 8), np.float32), np.zeros(32, np.float32)
    with lab.profile("dmat") as trace, lab.annotate("step"):
        copy[1, 32](target, source)
    tensors, origin = described(trace[0]), trace[0].info.origin
    assert list(tensors) == ["target", "source"]
    assert (tensors["source"].shape, tensors["source"].strides) == ((4, 8), (32, 4))
    assert tensors["source"].address == addresses(trace[0], "load").min()
    assert tensors["target"].address == addresses(trace[0], "store")[0]
    assert (origin.code, origin.ranges) == ("copy[1, 32](target, source)", ("step",))


def test_a_view_and_a_temporary(copy):
    table = np.ones(100, np.float32)
    with lab.profile("dmat") as trace:
        copy[1, 32](np.zeros(32, np.float32), table[10:42])
    tensors = described(trace[0])
    assert list(tensors) == ["to", "view of table"]
    view = tensors["view of table"]
    assert (view.address, view.shape) == (addresses(trace[0], "load").min(), (32,))


def test_each_launch_keeps_its_own_names_and_no_array(copy):
    gc.disable()
    try:
        with lab.profile("dmat") as trace:
            first = np.zeros(32, np.float32)
            copy[1, 32](first, first)
            reference = weakref.ref(first)
            del first
            assert reference() is None
            second = np.zeros((2, 16), np.float32)
            copy[1, 32](second, second)
    finally:
        gc.enable()
    assert [list(described(launch)) for launch in trace] == [["first"], ["second"]]


def test_every_access_lies_in_an_allocation(copy):
    with lab.profile("dmat") as trace:
        copy[1, 32](np.zeros(32, np.float32), np.ones(32, np.float32))
    allocations = trace[0].info.address_space.allocations
    assert list(allocations) == sorted(allocations)
    for address in set(trace[0].records("dmat")["addr"]):
        assert any(start <= address < start + size for start, size in allocations)


def test_the_variant_and_residency_on_the_cpu():
    x = np.zeros(64, np.float32)
    with lab.profile("block_sched") as trace:
        for source in (COPY, COPY, COPY.replace("31 -", "63 -")):
            lab.Kernel(source, backend="cpu")[1, 32](x, x)
    first, same, other = (launch.info.variant for launch in trace)
    assert first == same
    assert first.code_hash != other.code_hash
    assert (first.registers, first.static_shared_bytes, first.local_bytes) == (None, 256, 0)
    assert trace[0].info.resident_blocks == trace[0].info.probed_resident_blocks == 32
    assert trace[0].info.address_space.tensors == ()


def test_tritons_settings_tell_variants_apart(backend):
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def clear(x, stride, BLOCK: tl.constexpr):
        tl.store(x + tl.arange(0, BLOCK) * stride, 0)

    table = np.ones((64, 2), np.int32)
    column = table[:, 1]
    with lab.profile("dmat") as trace:
        lab.Kernel(clear, backend=backend)[(1,)](column, 2, BLOCK=64, num_warps=2, num_stages=1)
    settings = (("BLOCK", "64"), ("num_warps", "2"), ("num_stages", "1"))
    assert trace[0].info.variant.settings == settings
    (tensor,) = trace[0].info.address_space.tensors
    assert (tensor.name, tensor.strides) == ("column", (8,))
