"""Unsafe probes are refused, each with its own message."""

from dataclasses import replace

import pytest

import neutrino_lab as lab
from neutrino_lab.probes.ir import TRUE, Const, Op, Rarely, Reg, Save
from neutrino_lab.probes.schema import Type
from tests.probes.support import assert_refused, python_probe, refusal, toml_probe

OWN = "Declare a register of the probe's own, and write to that."
SAVE = "Keep values in registers, and record them with SAVE."
GUARD = "Guard instructions with a predicate, as in '@%p add.u64 ...'."
LANES = "To combine lanes, use nl.ballot or nl.warp_sum in a Python probe."
SHARED = "A probe may not use shared memory, which is the kernel's."
SET = "Give it a value first."
MISMATCH = (
    "This save does not match the fields of 'seen'.",
    "Give one value for each, in order: value (u64).",
)
STRAIGHT = "A probe runs straight through, so it may not use {}."
FOREIGN = "A probe may not write to '{}', which belongs to the kernel."
FLOAT = (
    "This is a float, and 'value' holds u64.",
    "Declare 'value' as f32, or convert the value to u64 first.",
)

UNSAFE_PTX = {
    "mov.u64 «%rd1», 0;": (FOREIGN.format("%rd1"), OWN),
    "add.u64 «OUT», OUT, 1;": (FOREIGN.format("OUT"), OWN),
    "mov.u64 «ADDR», 0;": (FOREIGN.format("ADDR"), OWN),
    "{ .reg .b32 %lo; mov.b64 {%lo, «%r2»}, ADDR; }": (FOREIGN.format("%r2"), OWN),
    "{ .reg .b32 %r1; } mov.u32 «%r1», 0;": (FOREIGN.format("%r1"), OWN),
    "«add.cc.u64 %NR0, %NR0, 1;»": (
        "'.cc' writes to the kernel's carry flag.",
        "Use 64-bit arithmetic.",
    ),
    "«st.global.u64 [ADDR], 0;»": ("'st' writes to the kernel's memory.", SAVE),
    "mov.u64 %NR0, 1; «red.add.u64 [ADDR], 1;»": ("'red' writes to the kernel's memory.", SAVE),
    "«atom.global.add.u64 %NR0, [ADDR], 1;»": ("'atom' writes to the kernel's memory.", SAVE),
    "«ld.global.u64 %NR0, [ADDR+8];»": (
        "'ld' reads memory, which can fault.",
        "Read OUT after the kernel's own load.",
    ),
    "«mov.u64 %NR0, [ADDR];»": (
        "A probe cannot use an operand of this kind here.",
        "Use one register.",
    ),
    "«@%p1 bra DONE;»": ("'bra' changes the kernel's control flow.", GUARD),
    "/* quietly */ «exit;»": ("'exit' changes the kernel's control flow.", GUARD),
    "«call vprintf, (a, b);»": ("'call' changes the kernel's control flow.", GUARD),
    "«AGAIN:» mov.u64 %NR0, 0;": (
        STRAIGHT.format("a label"),
        "Guard instructions with a predicate.",
    ),
    "«.shared .u64 scratch[32];»": (SHARED, SAVE),
    "«ld.shared::cta.u64 %NR0, [0];»": (SHARED, SAVE),
    "«.local .u64 scratch;»": ("A probe may not declare .local memory.", "Use .reg."),
    "«bar.sync 0;»": ("'bar' is a barrier, at which the kernel could hang.", LANES),
    "«shfl.sync.idx.b32 a, b, 0, 31, -1;»": (
        "'shfl' is a barrier, at which the kernel could hang.",
        LANES,
    ),
    "«movv.u64 %NR0, 0;»": ("'movv' is not a PTX opcode.", "Did you mean 'mov'?"),
    "mov.u64 %NR0, «%NR1»;": ("'%NR1' is read, but was never set.", SET),
    "{ .reg .u64 %x; add.u64 %x, «%x», 1; }": ("'%x' is read, but was never set.", SET),
    "mov.u64 %NR0, «%rd7»;": (
        "'%rd7' is not a register of this probe.",
        "Declare it with .reg. Reach the kernel's values through ADDR, BYTES, OUT and IN1.",
    ),
    "«SAVE [ seen ] { ADDR, BYTES }»": MISMATCH,
    "«SAVE [ sen ] { ADDR }»": ("There is no map 'sen'.", "Did you mean 'seen'?"),
    "«SAVE [ seen ] { 0f3F800000 }»": FLOAT,
}

UNSAFE_PYTHON = {
    "«nl.out» = 0": (FOREIGN.format("nl.out"), OWN),
    "«nl.addr» += 4": (FOREIGN.format("nl.addr"), OWN),
    "«memory[nl.addr]» = 0": ("A probe may not write to memory.", "Record values with save."),
    "«while True: pass»": (STRAIGHT.format("a loop"), "Write out each step."),
    "«for i in range(4): seen.save(i)»": (STRAIGHT.format("a loop"), "Write out each step."),
    "if nl.lane(): «return»": (STRAIGHT.format("'return'"), "Put the rest under an 'if'."),
    "«total» += 1": ("'total' is read, but was never set.", SET),
    "if nl.lane(): x = 1\nseen.save(«x»)": (
        "Only some branches set 'x'.",
        "Give it a value before the 'if'.",
    ),
    "«seen.save(1, 2)»": MISMATCH,
    "«seen.save()»": MISMATCH,
    "seen.save(«nl.as_f32(nl.out)»)": FLOAT,
    "x = «__import__('os')»": (
        "A probe cannot call '__import__' here.",
        "An expression can call nl helpers, abs, min and max. Record values with save.",
    ),
    "«import os»": (
        "A probe cannot hold this statement.",
        "Use 'name = value', 'if', 'some_map.save(value, ...)' and 'nl.wait()'.",
    ),
}


@pytest.mark.parametrize("snippet", UNSAFE_PTX)
def test_unsafe_ptx(snippet):
    assert_refused(toml_probe(snippet), *UNSAFE_PTX[snippet])


@pytest.mark.parametrize("body", UNSAFE_PYTHON)
def test_unsafe_python(body):
    assert_refused(python_probe(body), *UNSAFE_PYTHON[body])


def test_an_opcode_on_no_list_is_refused():
    assert "A probe may not use 'nanosleep'." in refusal(toml_probe("nanosleep.u32 100;"))


def test_a_register_that_nothing_sets():
    probe = python_probe("seen.save(«start»)", top="start: nl.u64")
    assert_refused(probe, "'start' is read, but was never set.", SET)


ZERO, TEMPORARY = Const(0, Type.U64), Reg("t", Type.U64)
KERNELS = Reg("%rd1", Type.U64, "kernel")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Op("store", None, (ZERO, ZERO)), "A probe may not do this."),
        (Rarely(TRUE, ()), "A probe may not do this."),
        (Op("mov", KERNELS, (ZERO,)), FOREIGN.format("%rd1")),
        (Save("seen", (TEMPORARY,)), "'t' is read, but was never set."),
        (Save("seen", (Const(0, Type.U32),)), MISMATCH[0]),
        (Op("ptx", TEMPORARY, text="mov.u64 %rd1, 0"), "This names the kernel's registers."),
        (Op("ptx", TEMPORARY, text="mov.u64 {d}, 0; exit"), "This names the kernel's registers."),
        (Op("ptx", None, text="exit"), "'exit' changes the kernel's control flow."),
    ],
)
def test_a_probe_built_from_ir_is_verified_too(node, message):
    probe = lab.load_probe(python_probe("seen.save(0)"))
    unsafe = replace(probe, hooks=(replace(probe.hooks[0], body=(node,)),))
    assert refusal(unsafe).startswith(f"seen, in hook: {message}\n    {node}\n")
