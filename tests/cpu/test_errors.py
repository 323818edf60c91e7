"""What the executor says about faulty kernels and launches."""

import re

import numpy as np
import pytest

from neutrino_lab.engine.cpu import Memory, Program
from neutrino_lab.errors import KernelError
from tests.cpu.support import HEADER, cuda, launch, per_thread, ptx_kernel


def failure(action, *args, **options):
    with pytest.raises(KernelError) as caught:
        action(*args, **options)
    return str(caught.value)


def test_an_overrun_names_the_thread_the_line_and_the_buffer():
    message = failure(launch, cuda("float* x", "x[t] = 1;"), 2, 64, np.zeros(100, np.float32))
    assert re.fullmatch(
        r"`st.global.[fu]32` at \S*kernel.cu:3: thread \(36, 0, 0\) of block \(1, 0, 0\) writes 4 "
        r"bytes at global address 0x7f0000000190 \(offset 400 in argument 0, of 400 bytes\), which "
        r"is out of bounds. Check the index against the size of the buffer.",
        message,
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.global.u32 %r0, [%out+-4];", "offset -4 in argument 0, of 128 bytes"),
        ("ld.global.u64 %rd1, [%out];", r"thread \(1, 0, 0\).* misaligned. Align the address to 8"),
        ("ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%base+8];", "reads 16 bytes.* misaligned"),
        ("mov.u64 %rd1, 0; ld.u32 %r0, [%rd1];", "address 0x0 .a null or invalid pointer"),
        (".shared .b32 s[4]; st.shared.u32 [s+16], 0;", "offset 16 in shared variable 's', of 16"),
        (".shared .b32 s[4]; ld.shared.u32 %r0, [s+-2048];", "offset -2048 in shared variable"),
        ("ld.shared.u32 %r0, [dynamic];", "offset 0 in dynamic shared memory, of 0 bytes"),
        (".local .b32 own[2]; ld.local.u32 %r0, [own+8];", "offset 8 in local variable 'own'"),
        ("ld.const.u32 %r0, [table+8];", "offset 8 in variable 'table', of 8 bytes"),
        ("cvta.const.u64 %rd1, table; st.u32 [%rd1], 0;", "read-only"),
        ("ld.param.u64 %rd1, [pointer+8];", "offset 8 in parameter 'pointer'"),
        ("atom.global.add.u32 %r0, [%out+4], 1;", r"thread \(31, 0, 0\).* out of bounds"),
        ("setp.eq.u32 %p1, %t, 9; @%p1 trap;", r"PTX line \d+: thread \(9, 0, 0\).* aborts"),
        ("bar.sync 16;", "barriers 0 to 15"),
        ("list: .branchtargets end; brx.idx %t, list; end:", "branch 1 of a table of 1"),
        ("call forever;", "256 calls deep"),
        ("any: .callprototype _ (); call %base, any;", "where no function is"),
    ],
)
def test_faults(body, expected):
    preamble = """.const .b32 table[2]; .extern .shared .b32 dynamic[];
        .func forever() { call forever; ret; }"""
    assert re.search(expected, failure(per_thread, body, 32, preamble))


def test_a_read_only_array_is_not_written():
    frozen = np.frombuffer(bytes(4), np.int32)
    assert "read-only" in failure(launch, cuda("int* x", "*x = 1;"), 1, 1, frozen)


def test_a_failed_assertion():
    message = failure(launch, cuda("int n", "assert(t < n);"), 1, 8, 5)
    assert "thread (5, 0, 0) of block (0, 0, 0) fails the assertion `t < n`" in message
    assert "kernel.cu:3" in message


def test_a_deadlock_lists_where_the_threads_wait():
    body = "setp.lt.u32 %p1, %t, 31; @%p1 bar.sync 0;\n@!%p1 bar.warp.sync -1;"
    assert failure(per_thread, body) == (
        "Deadlock in kernel k:\n"
        "  thread (0, 0, 0) of block (0, 0, 0) and 30 more wait in `bar.sync` at PTX line 10\n"
        "  thread (31, 0, 0) of block (0, 0, 0) waits in `bar.warp.sync` at PTX line 11\n"
        "Every thread that a barrier or a member mask names must reach it, or exit."
    )


def test_an_unsupported_instruction_is_named_with_its_line():
    message = failure(cuda, "int* x", 'asm("vadd.s32.s32.s32 %0, %1, %1;" : "=r"(*x) : "r"(t));')
    assert re.fullmatch(
        r"The CPU executor does not support `vadd.s32.s32.s32` at \S*kernel.cu:3. "
        r"Run this kernel on a GPU.",
        message,
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.shared::cluster.u32 %r0, [%r1];", "modifier .shared::cluster"),
        ("cp.async.bulk.commit_group;", "`cp.async.bulk.commit_group`"),
        ("mov.u32 %r0, %clusterid.x;", "%clusterid.x is unknown"),
        ("add.u32 %r10, %t, 1;", "%r10 is not a declared register"),
        ("add.u32 %r0, %t;", "it has 2 operands"),
        ("add.u32 %r0, %p1, 1;", "%p1 has the wrong type"),
        ("bra nowhere;", "the branch has no target"),
        ("add.u32 %r0 %t;", "expected ',' or ';'"),
    ],
)
def test_bad_code_is_refused_before_it_runs(body, expected):
    assert expected in failure(ptx_kernel, body)


def test_only_reachable_functions_must_be_supported():
    assert "malloc is not defined" in failure(cuda, "void** p", "*p = malloc(8);")
    ptx_kernel("", ".func unused() { wgmma.fence.sync.aligned; }")


@pytest.mark.parametrize(
    ("directive", "change", "expected"),
    [
        ("", {"grid": (0, 1, 1)}, "grid must be one to three integers"),
        ("", {"grid": (1, 65536, 1)}, "grid must be one to three integers"),
        ("", {"block": (1.5, 1, 1)}, "block must be one to three integers"),
        ("", {"block": (64, 32, 1)}, "2048 threads. Use at most 1024"),
        (".maxntid 16, 1, 1", {}, "at most 16"),
        (".reqntid 128", {}, "compiled for block (128, 1, 1)"),
        ("", {"shared_bytes": 1 << 20}, "from 0 to 232448 bytes"),
        ("", {"args": []}, "takes 1 arguments, but got 0"),
        ("", {"args": [bytes(8)]}, "Argument 1 of k must have 4 bytes"),
    ],
)
def test_bad_launches(directive, change, expected):
    program = Program(f"{HEADER}.entry k(.param .u32 n) {directive} {{ ret; }}", "k")
    options = {"grid": (1, 1, 1), "block": (32, 1, 1), "args": [bytes(4)], **change}
    assert expected in failure(program.run, Memory(), **options)


def test_unknown_names_and_unmappable_arrays():
    assert "Its kernels are: k." in failure(Program, f"{HEADER}.entry k() {{ ret; }}", "other")
    assert "no variable 'x'" in failure(ptx_kernel("").variable_address, "x")
    assert "not C-contiguous" in failure(Memory().map, np.zeros((4, 4)).T, "x")
    assert "Python objects" in failure(Memory().map, np.array([None]), "x")
