"""Divergence, reconvergence, calls and forward progress."""

import numpy as np
import pytest

from neutrino_lab.ptx_syntax import parse
from neutrino_lab.ptx_syntax.flow import FlowGraph
from tests.cpu.support import HEADER, cuda, launch, per_thread, ptx_kernel

FULL = 0xFFFFFFFF


def mask(condition):
    return sum(1 << lane for lane in range(32) if condition(lane))


def test_branches_reconverge_whatever_the_order_of_blocks():
    body = """
        and.b32 %r1, %t, 1; setp.eq.u32 %p1, %r1, 1;
        @%p1 bra odd;
        bra even;
        join: activemask.b32 %r2; sub.u32 %r0, %r2, %r1; bra end;
        odd: activemask.b32 %r1; bra join;
        even: activemask.b32 %r1; bra join;
        end:"""
    assert per_thread(body) == [0xAAAAAAAA, 0x55555555] * 16


def test_a_loop_with_two_back_edges_reconverges_in_each_iteration():
    body = """
        mov.u32 %r0, -1; mov.u32 %r1, 0;
        top: activemask.b32 %r2; and.b32 %r0, %r0, %r2;
        add.u32 %r1, %r1, 1; setp.gt.u32 %p1, %r1, 4; @%p1 bra end;
        setp.lt.u32 %p2, %t, %r1; @%p2 bra top;
        add.u32 %r3, %r3, 1; bra top;
        end:"""
    assert per_thread(body) == [FULL] * 32


def test_a_loop_with_two_entries():
    body = """
        mov.u32 %r0, 0; setp.lt.u32 %p1, %t, 7; @%p1 bra second;
        first: add.u32 %r0, %r0, 3;
        second: add.u32 %r0, %r0, 1; setp.lt.u32 %p2, %r0, %t; @%p2 bra first;
        activemask.b32 %r1; sub.u32 %r0, %r0, %r1;"""
    totals = [next(n for n in range(1 if t < 7 else 4, 99, 4) if n >= t) for t in range(32)]
    assert per_thread(body) == [total + 1 for total in totals]


@pytest.mark.parametrize("seed", range(40))
def test_lanes_that_part_meet_at_the_post_dominator_in_any_graph(seed):
    """Each block logs its number and mask, and then jumps or not, as a random number says."""
    rng, size, capacity = np.random.default_rng(seed), 7, 2000
    body = "mul.lo.u32 %r1, %t, 2654435761;"
    for number in range(size):
        body += f"""b{number}: activemask.b32 %r2; mov.b64 %rd1, {{{number + 1}, %r2}};
            mad.wide.u32 %rd2, %t, 8, %base; st.global.b64 [%rd2], %rd1; add.u64 %base, %base, 256;
            mad.lo.u32 %r1, %r1, 1664525, 1013904223; setp.lt.u32 %p1, %r1, 0x50000000;
            @%p1 bra b{rng.integers(size + 1)};"""
    body += f"b{size}: ret;"
    log = np.zeros((capacity, 32, 2), np.uint32)
    launch(ptx_kernel(body), 1, 32, log)

    graph = FlowGraph(parse(f"{HEADER}.entry k() {{ {body} }}").functions["k"])
    logging = [block.index for block in graph.blocks if len(block.instructions) > 1]
    numbers = {block: number for number, block in enumerate(logging, 1)}
    joins = {numbers[block]: numbers.get(graph.post_dominators[block]) for block in numbers}
    for lane in range(32):
        visits = [visit for visit in log[:, lane].tolist() if visit[0]]
        for position, (number, together) in enumerate(visits):
            later = (mask for block, mask in visits[position + 1 :] if block == joins[number])
            assert next(later, FULL) & together == together


def test_lanes_leave_a_loop_one_by_one_and_meet_after_it():
    program = cuda(
        "unsigned* out",
        """_Pragma("unroll 1") for (int i = 0; i < t; ++i) out[i] = __activemask();
        out[32 + t] = __activemask();""",
    )
    out = np.zeros(64, np.uint32)
    launch(program, 1, 32, out)
    assert out.tolist() == [FULL << i + 1 & FULL for i in range(32)] + [FULL] * 32


def test_an_early_return_does_not_keep_the_others_apart():
    program = cuda(
        "volatile unsigned* out",
        "if (t & 1) { out[t] = 1; if (t > 20) return; out[t] = 2; } out[t] = __activemask();",
    )
    out = np.zeros(32, np.uint32)
    launch(program, 1, 32, out)
    assert out[0] == out[1] == mask(lambda t: t % 2 == 0 or t <= 20)


def test_a_partial_warp_has_only_its_own_lanes():
    assert per_thread("activemask.b32 %r0;", 40) == [FULL] * 32 + [0xFF] * 8


def test_branch_table():
    body = """
        table: .branchtargets one, two, one;
        rem.u32 %r1, %t, 3; brx.idx %r1, table;
        one: activemask.b32 %r0; bra end;
        two: mov.u32 %r0, 2;
        end:"""
    assert per_thread(body) == [2 if t % 3 == 1 else mask(lambda t: t % 3 != 1) for t in range(32)]


def test_nested_scopes_and_vector_registers():
    body = """
        .reg .v2 .b32 pair; mov.u32 %r0, 1;
        { .reg .b32 %r0; mov.u32 %r0, 50; bra skip; trap; skip: mov.v2.b32 pair, {%r0, %t}; }
        { bra skip; trap; skip: add.u32 %r0, %r0, pair.x; add.u32 %r0, %r0, pair.y; }"""
    assert per_thread(body) == list(range(51, 83))


def test_a_copy_does_not_follow_later_writes_to_its_source():
    body = "add.u32 %r1, %t, 0; mov.u32 %r0, %r1; setp.lt.u32 %p1, %t, 5; @%p1 mov.u32 %r1, 99;"
    assert per_thread(body) == list(range(32))


def test_a_predicated_call_with_register_parameters():
    twice = ".func (.reg .b32 y) scale(.reg .b32 x, .reg .b32 by) { mul.lo.u32 y, x, by; ret; }"
    body = "mov.u32 %r0, 7; setp.lt.u32 %p1, %t, 3; @!%p1 call (%r0), scale, (%t, 2);"
    assert per_thread(body, 5, twice) == [7, 7, 7, 6, 8]


@pytest.mark.parametrize("options", [[], ["--device-debug"]])
def test_recursion_structs_switches_and_function_pointers(options):
    preamble = """
        struct Pair { char tag; double x; short y[3]; };
        __device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
        __device__ __noinline__ Pair bump(Pair p, int i) { p.y[i % 3] += p.tag; return p; }
        __device__ __noinline__ void fill(int* to, int n) { for (int i = 0; i < n; ++i) to[i] = i; }
        __device__ int twice(int x) { return 2 * x; }
        __device__ int square(int x) { return x * x; }
        __device__ int (*table[])(int) = {twice, square};"""
    body = """
        int own[16]; fill(own, 16);
        Pair q = bump(p, t);
        int chosen;
        switch (t % 5) { case 0: chosen = fib(t % 11); break; case 1: chosen = own[t % 16]; break;
            case 2: chosen = q.y[0] + q.x; break; case 3: chosen = p.y[t % 3]; break;
            default: chosen = table[t & 1](t); }
        out[t] = chosen;"""
    layout = np.dtype([("tag", "i1"), ("x", "f8"), ("y", "i2", 3)], align=True)
    out = np.zeros(140, np.int32)
    program = cuda("int* out, Pair p", body, preamble, options)
    launch(program, 2, 70, out, np.array([(-5, 100, (1, 2, 3))], layout)[0])
    fib = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55]
    assert out.tolist() == [
        (fib[t % 11], t % 16, 101 if t % 3 else 96, 1 + t % 3, t * t if t % 2 else 2 * t)[t % 5]
        for t in range(140)
    ]


def test_a_lock_that_all_threads_contend_for():
    body = """while (atomicCAS(state, 0, 1)) {}
        ((volatile int*)state)[1] += t; __threadfence(); atomicExch(state, 0);"""
    state = np.zeros(2, np.int32)
    launch(cuda("int* state", body), 2, 70, state)
    assert state.tolist() == [0, sum(range(140))]


@pytest.mark.parametrize("wait", ["while (*turn != warp) {}", "while (!is_turn(turn, warp)) {}"])
def test_warps_pass_a_turn_backwards_and_stay_converged(wait):
    preamble = "__device__ __noinline__ bool is_turn(volatile int* at, int w) { return *at == w; }"
    body = f"""int warp = 3 - t / 32;
        if (t % 32 == 0) {{ {wait} *turn = warp + 1; }}
        masks[t] = __activemask();"""
    turn, masks = np.zeros(1, np.int32), np.zeros(128, np.uint32)
    launch(cuda("volatile int* turn, unsigned* masks", body, preamble), 1, 128, turn, masks)
    assert turn[0] == 4
    assert masks[64:].tolist() == [FULL] * 64


def test_a_repeated_read_that_is_no_spin_keeps_the_warp_converged():
    body = """
        mov.u32 %r0, -1; mov.u32 %r1, 0; setp.eq.u32 %p1, %t, 0;
        top: @%p1 ld.volatile.global.u32 %r3, [%base];
        activemask.b32 %r2; and.b32 %r0, %r0, %r2;
        add.u32 %r1, %r1, 1; setp.lt.u32 %p2, %r1, 500; @%p2 bra top;"""
    assert per_thread(body) == [FULL] * 32


def test_printf(capsys):
    body = r"""if (t > 0) printf("%d|%5.2f|%s|%-3c|%llx|%*u|%hd|%e|100%%\n",
        -t, t / 4.0f, "text", 'a' + t, 1ull << 40, 3, t, (short)-2, 1e10);"""
    launch(cuda("", body), 1, 3)
    assert capsys.readouterr().out == (
        "-1| 0.25|text|b  |10000000000|  1|-2|1.000000e+10|100%\n"
        "-2| 0.50|text|c  |10000000000|  2|-2|1.000000e+10|100%\n"
    )
