"""TOML probes on AMD: those in PTX, and those in AMD's own instructions, under one verifier."""

import numpy as np
import pytest

import neutrino_lab as lab
from tests.amd.support import clang_assembly, run
from tests.probes.support import assert_refused, toml_probe
from tests.probes.test_verifier import FOREIGN, GUARD, LANES, OWN, SAVE, SET, SHARED

FLAGS = "Use s_add_u64, or v_cmp with a .pred register."
PREDICATE = "Guard instructions with a predicate."
UNSAFE = {
    "v_mov_b32 «v3», 0;": (FOREIGN.format("v3"), OWN),
    "s_mov_b64 «exec», -1;": (FOREIGN.format("exec"), OWN),
    "v_cmp_eq_u32_e32 «vcc», 0, BYTES;": (FOREIGN.format("vcc"), OWN),
    "S_MEMTIME «ADDR»;": (FOREIGN.format("ADDR"), OWN),
    "«s_mov_b64» s[0:1], 0;": (
        "This names the kernel's registers.",
        "Declare the probe's own with .reg.",
    ),
    "«global_store_dword» ADDR, v1, off;": (
        "'global_store_dword' writes to the kernel's memory.",
        SAVE,
    ),
    "«buffer_atomic_add» v1, v2, s[0:3], 0 offen;": (
        "'buffer_atomic_add' writes to the kernel's memory.",
        SAVE,
    ),
    "«s_load_dwordx2» %NR0, ADDR, 0;": (
        "'s_load_dwordx2' reads memory, which can fault.",
        "Read OUT after the kernel's own load.",
    ),
    "«ds_read_b64» %NR0, 0;": (SHARED, SAVE),
    "«s_cbranch_scc1» .Ldone;": ("'s_cbranch_scc1' changes the kernel's control flow.", GUARD),
    "«s_endpgm»;": ("'s_endpgm' changes the kernel's control flow.", GUARD),
    "«s_barrier»;": ("'s_barrier' is a barrier, at which the kernel could hang.", LANES),
    "«s_and_saveexec_b64» %NR0, 1;": (
        "'s_and_saveexec_b64' changes the kernel's lanes or modes.",
        PREDICATE,
    ),
    "«s_addc_u32» %NR0, 0, 0;": ("'s_addc_u32' uses the kernel's flags.", FLAGS),
    "«s_memtim» %NR0;": ("A probe may not use 's_memtim'.", "Did you mean 's_memtime'?"),
    "«v_lshlrev_b64 %NR0, 64, ADDR;»": (
        "This shift needs a number below 64.",
        "Use PTX's shl or shr.",
    ),
    "«s_mov_b64 %NR0;»": (
        "'s_mov_b64' takes 2 operands.",
        "Give the result first, and then its sources.",
    ),
    "s_mov_b64 %NR0, «%NR1»;": ("'%NR1' is read, but was never set.", SET),
}


@pytest.mark.parametrize("snippet", UNSAFE)
def test_unsafe_amd_instructions_are_refused(snippet):
    assert_refused(toml_probe(snippet), *UNSAFE[snippet])


REGISTERS = ".reg .pred %p; .reg .u32 %a; .reg .f32 %f;"
SNIPPETS = {
    "V_LSHLREV_B64 %NR0, 3, OUT; s_sub_u64 %NR0, %NR0, OUT;": lambda x: 7 * x,
    "v_cmp_lt_u32_e64 %p, 9, OUT; v_cndmask_b32 %a, 5, OUT, %p; cvt.u64.u32 %NR0, %a;": (
        lambda x: x if x > 9 else 5
    ),
    "s_memtime %NR0; s_memtime %NR1; v_cmp_gt_u64 %p, %NR1, %NR0; selp.u64 %NR0, 1, 0, %p;": (
        lambda x: 1
    ),
    "mad.wide.u32 %NR0, OUT, 0x80000000, 1;": lambda x: (x << 31) + 1,
    "sub.s64 %NR0, 3, OUT; shr.s64 %NR0, %NR0, 1; abs.s64 %NR0, %NR0;": lambda x: abs(3 - x >> 1),
    "sub.s64 %NR0, 3, OUT; div.s64 %NR0, %NR0, 4; neg.s64 %NR0, %NR0;": lambda x: int((x - 3) / 4),
    "not.b64 %NR0, OUT; popc.b64 %a, %NR0; cvt.u64.u32 %NR0, %a;": lambda x: 64 - x.bit_count(),
    "cvt.rn.f32.u32 %f, OUT; v_mul_f32 %f, %f, 1.5; cvt.rzi.u64.f32 %NR0, %f;": lambda x: (
        3 * x // 2
    ),
    "mov.u64 %NR0, 1; setp.hs.u32 %p, OUT, 60; @%p rem.u64 %NR0, OUT, 7;": (
        lambda x: x % 7 if x >= 60 else 1
    ),
}


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_snippets_compute_what_their_instructions_mean(snippet):
    probe, data = toml_probe(f"{REGISTERS} {snippet} SAVE [ seen ] {{ %NR0 }}"), np.arange(128)
    result = run(clang_assembly("gfx942"), "mirror", probe, (1,), (128,), data.astype(np.uint32))
    assert list(result.launch.records("seen").value) == list(map(SNIPPETS[snippet], range(128)))


@pytest.mark.parametrize(
    ("snippet", "culprit"),
    [("mov.u32 %a, %tid.x;", "%tid.x"), ("prmt.b32 %a, OUT, OUT, 1;", "prmt.b32")],
)
def test_ptx_with_no_counterpart_is_named(snippet, culprit):
    with pytest.raises(lab.InstrumentError, match=f"'{culprit}' has no counterpart on AMD"):
        lab.instrument(clang_assembly("gfx942"), toml_probe(REGISTERS + snippet), "mirror")
