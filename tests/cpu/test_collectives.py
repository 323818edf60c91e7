"""Warp collectives, barriers and atomics."""

import numpy as np
import pytest

from tests.cpu.support import cuda, launch, per_thread

FULL = 0xFFFFFFFF


def run(body, threads=32, blocks=1):
    out = np.zeros(threads * blocks, np.uint32)
    launch(cuda("unsigned* out", body), blocks, threads, out)
    return out.tolist()


def bits(lanes):
    return sum(1 << lane for lane in lanes)


@pytest.mark.parametrize(
    ("expression", "model"),
    [
        ("__shfl_sync(~0u, t, 5)", lambda t: t // 32 * 32 + 5),
        ("__shfl_sync(~0u, t, t + 1, 8)", lambda t: t // 8 * 8 + (t + 1) % 8),
        ("__shfl_up_sync(~0u, t, 3, 16)", lambda t: t - 3 if t % 16 >= 3 else t),
        ("__shfl_down_sync(~0u, t, 3)", lambda t: t + 3 if t % 32 < 29 else t),
        ("__shfl_xor_sync(~0u, t, 6)", lambda t: t ^ 6),
        ("__ballot_sync(~0u, t < 40)", lambda t: FULL if t < 32 else 0xFF),
        ("__all_sync(~0u, t < 40)", lambda t: t < 32),
        ("__any_sync(~0u, t == 40)", lambda t: t >= 32),
        ("__uni_sync(~0u, t > 40)", lambda t: t < 32),
        ("__ballot_sync(0xFFu << (t & 24), t & 1)", lambda t: 0xAA << (t & 24)),
        ("__match_any_sync(~0u, t % 4)", lambda t: 0x11111111 << t % 4),
        ("__reduce_add_sync(0xFu << (t & 28), t)", lambda t: t // 4 * 16 + 6),
        ("__reduce_min_sync(~0u, -t)", lambda t: -(t | 31) % 2**32),
        ("__reduce_and_sync(~0u, t)", lambda t: t & 32),
        ("__syncthreads_count(t % 3 == 0)", lambda t: 22),
        ("__syncthreads_and(t < 63) + 2 * __syncthreads_or(t == 63)", lambda t: 2),
    ],
)
def test_collectives(expression, model):
    assert run(f"out[t] = {expression};", 64) == [model(t) for t in range(64)]


def test_match_all_of_the_active_lanes():
    body = """
        mov.u32 %r0, 0; setp.lt.u32 %p1, %t, 3; @%p1 bra end;
        activemask.b32 %r1; max.u32 %r2, %t, 35; mov.b64 %rd1, {%r1, %r2};
        match.all.sync.b64 %r0|%p2, %rd1, %r1; @!%p2 add.u32 %r0, %r0, 1;
        end:"""
    assert per_thread(body, 40) == [0] * 3 + [bits(range(3, 32))] * 29 + [1] * 8


def test_elect():
    body = "elect.sync %r0|%p1, 0xFFFFFFFF; @%p1 mov.u32 %r0, 9;"
    assert per_thread(body, 34) == [9] + [0] * 31 + [9, 0]


def test_lanes_meet_in_shuffles_on_different_branches():
    body = """
        setp.lt.u32 %p1, %t, 16; @%p1 bra low;
        add.u32 %r1, %t, 100; shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; bra end;
        low: shfl.sync.bfly.b32 %r2, %t, 16, 31, -1; mov.u32 %r0, %r2;
        end:"""
    assert per_thread(body) == [*range(116, 132), *range(16)]


def test_a_full_mask_waits_for_lanes_that_first_meet_among_themselves():
    body = """
        mov.u32 %r1, %t; setp.lt.u32 %p1, %t, 16; @%p1 bra low;
        shfl.sync.idx.b32 %r0, %r1, 0, 31, -1; bra end;
        low: shfl.sync.idx.b32 %r1, %r1, 7, 31, 0xFFFF; shfl.sync.idx.b32 %r0, %r1, 0, 31, -1;
        end:"""
    assert per_thread(body) == [7] * 32


def test_threads_that_exit_count_as_arrived():
    body = """__shared__ unsigned votes[2];
        if (threadIdx.x >= 40) return;
        votes[threadIdx.x / 32] = __ballot_sync(~0u, 1);
        __syncthreads();
        out[t] = votes[1 - threadIdx.x / 32];"""
    assert run(body, 96, 2) == ([0xFF] * 32 + [FULL] * 8 + [0] * 56) * 2


def test_blocks_pass_different_numbers_of_barriers():
    body = """__shared__ unsigned ring[48];
        unsigned value = threadIdx.x;
        for (int i = 0; i < blockIdx.x; ++i) {
            ring[threadIdx.x] = value; __syncthreads();
            value = ring[(threadIdx.x + 1) % 48]; __syncthreads();
        }
        out[t] = value;"""
    assert run(body, 48, 7) == [(t + block) % 48 for block in range(7) for t in range(48)]


def test_named_barriers_between_a_producer_and_a_consumer():
    body = """__shared__ volatile unsigned slot[32];
        for (int i = 1; i <= 3; ++i) {
            if (t < 32) {
                asm volatile("bar.sync 1, 64;" ::: "memory");
                out[t] += slot[t];
                asm volatile("bar.arrive 2, 64;" ::: "memory");
            } else if (t < 64) {
                slot[t - 32] = i * t;
                asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
            }
        }
        __syncthreads();"""
    assert run(body, 96) == [6 * t for t in range(32, 64)] + [0] * 64


@pytest.mark.parametrize("cell_count", [1, 40, 5000])
@pytest.mark.parametrize(
    ("call", "c_type", "dtype", "model"),
    [
        ("atomicAdd(p, v)", "int", "i4", lambda old, v: old + v),
        ("atomicAdd(p, v / 8)", "float", "f4", lambda old, v: old + v / 8),
        ("atomicMax(p, v)", "long long", "i8", max),
        ("atomicXor(p, v)", "unsigned long long", "u8", lambda old, v: old ^ v),
        ("atomicExch(p, v)", "int", "i4", lambda old, v: v),
        ("atomicCAS(p, v % 3, v % 4)", "int", "i4", lambda old, v: v % 4 if old == v % 3 else old),
        ("atomicInc(p, v)", "unsigned", "u4", lambda old, v: 0 if old >= v else old + 1),
        ("atomicDec(p, v)", "unsigned", "u4", lambda old, v: old - 1 if 0 < old <= v else v),
    ],
)
def test_atomics_act_in_the_order_of_threads(call, c_type, dtype, model, cell_count):
    body = f"T *p = cells + at[t], v = values[t]; values[t] = {call};"
    program = cuda("T* cells, int* at, T* values", body, f"using T = {c_type};")
    rng = np.random.default_rng(0)
    at = (rng.random(1000) ** 3 * cell_count).astype(np.int32)
    cells, values = np.zeros(cell_count, dtype), rng.integers(0, 50, 1000).astype(dtype)
    expected, found = cells.tolist(), []
    for index, value in zip(at, values.tolist(), strict=True):
        found.append(expected[index])
        expected[index] = model(expected[index], value)
    launch(program, 10, 100, cells, at, values)
    assert (cells.tolist(), values.tolist()) == (expected, found)


def test_reductions_in_shared_and_global_memory():
    body = """
        .shared .b32 total; .reg .b16 one;
        red.shared.add.u32 [total], %t; bar.sync 0; ld.shared.u32 %r0, [total];
        mov.b16 one, 0x3C00; mov.b32 %r1, {one, one};
        red.global.add.noftz.f16x2 [%base], %r1; ld.global.u32 %r1, [%base]; bar.sync 0;
        setp.eq.u32 %p1, %t, 0; @%p1 mov.u32 %r0, %r1;"""
    assert per_thread(body, 64) == [0x54005400] + [sum(range(64))] * 63
