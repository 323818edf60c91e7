"""A Triton matmul whose warps specialise: one group issues TMA copies, and the other multiplies."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

TILE, STAGES = gl.constexpr(64), gl.constexpr(2)
LAYOUT = gl.NVMMASharedLayout.get_default_for([64, 64], gl.float16)


@gluon.jit
def fetch(a, b, lefts, rights, ready, free, steps):
    for step in range(steps):
        stage = step % STAGES
        mbarrier.wait(free.index(stage), step // STAGES & 1 ^ 1)
        mbarrier.expect(ready.index(stage), 4 * TILE * TILE)
        row, column, depth = gl.program_id(0) * TILE, gl.program_id(1) * TILE, step * TILE
        tma.async_copy_global_to_shared(a, [row, depth], ready.index(stage), lefts.index(stage))
        tma.async_copy_global_to_shared(b, [depth, column], ready.index(stage), rights.index(stage))


@gluon.jit
def multiply(c, lefts, rights, ready, free, steps):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    total = gl.zeros((TILE, TILE), gl.float32, layout)
    for step in range(steps):
        stage = step % STAGES
        mbarrier.wait(ready.index(stage), step // STAGES & 1)
        total = hopper.warpgroup_mma(lefts.index(stage), rights.index(stage), total)
        gl.thread_barrier()
        mbarrier.arrive(free.index(stage))
    lefts.index(0).store(total.to(gl.float16))
    hopper.fence_async_shared()
    corner = [gl.program_id(0) * TILE, gl.program_id(1) * TILE]
    tma.async_copy_shared_to_global(c, corner, lefts.index(0))
    tma.store_wait(0)


@gluon.jit
def product(a, b, c, steps):
    lefts = gl.allocate_shared_memory(gl.float16, [STAGES, TILE, TILE], a.layout)
    rights = gl.allocate_shared_memory(gl.float16, [STAGES, TILE, TILE], b.layout)
    ready = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(ready.index(stage), 1)
        mbarrier.init(free.index(stage), 1)
    gl.warp_specialize(
        [
            (multiply, (c, lefts, rights, ready, free, steps)),
            (fetch, (a, b, lefts, rights, ready, free, steps)),
        ],
        [4],
        [40],
    )


def specialised_product(a, b):
    """`a @ b` for half-precision matrices whose sides are multiples of 64."""
    out = a.new_empty(len(a), b.shape[1])
    tiles = [TensorDescriptor.from_tensor(each, [64, 64], LAYOUT) for each in (a, b, out)]
    product[len(out) // 64, out.shape[1] // 64](*tiles, len(b) // 64, num_warps=4, maxnreg=128)
    return out
