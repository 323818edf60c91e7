"""The checks themselves: each must notice a fault that is put into the back end's output."""

import re
from dataclasses import replace

import numpy as np
import pytest

import neutrino_lab as lab
from tests.amd.audit import audit
from tests.amd.code_object import CodeObject
from tests.amd.support import clang_assembly, original_of, run

#: What to replace in the probed `gather`, at its first match, and by what.
FAULTS = {
    "a lost instruction": (r"\tv_add_f32.*", ""),
    "a changed instruction": (r"v_add_f32", "v_sub_f32"),
    "a write to a vector register": (r"(; \}\n\tglobal_load)", r"v_mov_b32 v1, 0\n\1"),
    "a write in a routine": (r"(\ts_setpc_b64.*\n; \})", r"s_add_u32 s2, s2, 1\n\1"),
    "SCC not restored": (r"\ts_cmp_lg_u32.*\n(; \})", r"\1"),
    "VCC not restored": (r"\ts_mov_b64 vcc, .*\n(.*\n; \})", r"\1"),
    "EXEC not restored": (r"\ts_mov_b64 exec, s.*\n(.*\n.*\n; \})", r"\1"),
    "y and z left in v0": (r"\tv_and_b32_e32 v0, 0x3ff, v0", ""),
    "a branch to the wrong place": (r"(s_cbranch_execz )\.LBB\w+", r"\1.Lneutrino0"),
    "too few vector registers": (
        r"next_free_vgpr \d+(\n.*\n.*accum_offset) \d+",
        r"next_free_vgpr 8\1 8",
    ),
    "too few scalar registers": (r"next_free_sgpr \d+", "next_free_sgpr 24"),
    "no room for the argument": (r"kernarg_size \d+", "kernarg_size 288"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_audit_notices(fault, llvm):
    assembly = clang_assembly("gfx942")
    damaged, count = re.subn(
        *FAULTS[fault], lab.instrument(assembly, "dmat", "gather").assembly, count=1
    )
    assert count == 1
    probed = CodeObject(llvm.link(damaged, "gfx942"), "gather")
    with pytest.raises(AssertionError):
        audit(original_of(assembly, "gather"), probed)


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (r"(s_memtime.*\n(?s:.*?))\ts_waitcnt lgkmcnt\(0\)", r"\1", "before lgkmcnt says"),
        (r"\ts_nop 4", "", "wait states"),
    ],
)
def test_the_interpreter_notices_a_missing_wait(pattern, replacement, complaint, llvm, monkeypatch):
    pairs = [f"s[{first}:{first + 1}]" for first in range(80, 102, 2)]
    code = "".join(f"s_mov_b64 {s}, s[8:9]\nglobal_store_byte v1, v1, {s}\n" for s in pairs)
    assembly = clang_assembly("gfx942").replace("; CODE", code)
    built = lab.instrument(assembly, "dmat", "frame")
    damaged = llvm.link(re.sub(pattern, replacement, built.assembly), "gfx942")
    monkeypatch.setattr(lab, "instrument", lambda *_: replace(built, binary=damaged))
    with pytest.raises(AssertionError, match=complaint):
        run(assembly, "frame", "dmat", (1,), (64,), np.zeros(64, np.uint32))
