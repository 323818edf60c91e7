"""What `lab.instrument` accepts, refuses and reports for AMD assembly."""

import re

import pytest

import neutrino_lab as lab
from neutrino_lab.engine.amd import rocm
from neutrino_lab.errors import SetupError
from tests.amd.audit import audit
from tests.amd.code_object import CodeObject
from tests.amd.support import clang_assembly, original_of
from tests.magics.conftest import run, shell  # noqa: F401


def framed(code):
    return clang_assembly("gfx942").replace("; CODE", code)


def refusal(code, *arguments, **options):
    with pytest.raises(lab.InstrumentError) as caught:
        lab.instrument(code, *arguments, **options)
    return str(caught.value)


def test_other_kernels_of_the_file_keep_their_code_and_metadata(arch):
    assembly = clang_assembly(arch)
    before = original_of(assembly, "mirror")
    after = CodeObject(lab.instrument(assembly, "dmat", "gather").binary, "mirror")
    assert [line.words for line in after.lines] == [line.words for line in before.lines]
    assert (after.metadata, after.first_registers) == (before.metadata, before.first_registers)


def test_a_kernel_keeps_its_scratch_memory_and_its_variables(arch):
    assembly = clang_assembly(arch)
    original = original_of(assembly, "stack")
    assert original.scratch_bytes
    assert original.variables
    audit(original, CodeObject(lab.instrument(assembly, "overview", "stack").binary, "stack"))


def test_the_argument_follows_the_hidden_ones(arch):
    probed = CodeObject(lab.instrument(clang_assembly(arch), "dmat", "gather").binary, "gather")
    *_, hidden, added = probed.metadata[".args"]
    assert hidden[".value_kind"].startswith("hidden_")
    assert (added[".offset"], added[".size"]) == (str(32 + 256), str(24 + 32 + 8))


def test_words_that_yaml_could_take_for_booleans_stay_names():
    assembly = clang_assembly("gfx942", "-fno-discard-value-names")
    assembly = re.sub(r"(\.name: +)([xy])\.coerce", r"\1!str \2", assembly)
    probed = CodeObject(lab.instrument(assembly, "dmat", "three_loads").binary, "three_loads")
    assert [each[".name"] for each in probed.metadata[".args"][:2]] == ["x", "y"]


@pytest.mark.parametrize(
    "saved",
    [lambda text: "\ufeff" + text.replace("\n", "\r\n"), str.encode, str.rstrip],
    ids=["windows", "bytes", "no last newline"],
)
def test_a_file_as_people_save_it_gives_the_same_code(saved):
    assembly = clang_assembly("gfx942")
    clean, other = (lab.instrument(text, "dmat", "gather") for text in (assembly, saved(assembly)))
    assert (other.binary, other.sites) == (clean.binary, clean.sites)


def test_the_code_and_the_architecture_must_agree():
    assembly = clang_assembly("gfx942")
    assert refusal(assembly, "dmat", "gather", "gfx90a") == (
        "The assembly is for gfx942, and not gfx90a. Leave out arch."
    )
    assert "not sm_90" in refusal(assembly, "dmat", "gather", "sm_90")
    assert "Build it for gfx90a or gfx942" in refusal(clang_assembly("gfx1100"), "dmat", "gather")
    assert "Pass kernel= one of: gather, ragged" in refusal(assembly, "dmat")
    assert "Leave out the route" in refusal(assembly, "dmat", "gather", route="sass")
    for code in (lab.instrument(assembly, "dmat", "gather").binary, ".version 8.0", ""):
        assert "asm['amdgcn']" in refusal(code, "dmat", arch="gfx942")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("v_mov_b32 v255, 0", r"needs 2\d\d vector registers, and an instruction can name 256"),
        ("s_swappc_b64 s[12:13], s[14:15]", r"Line \d+ \(s_swappc_b64\) calls a function"),
        ("s_branch 0", "jumps to no label"),
        (".long 0xbf800000", "no plain instruction"),
        (".rept 2\ns_nop 0\n.endr", "uses .rept, which hides the code"),
        ("v_mov_b32 v[1+1], 0", "names a register by a formula"),
        ("v_frob_b32 v1, v2", r"rejects the assembly: line \d+: error: invalid instruction"),
        (
            "s_set_gpr_idx_on s12, gpr_idx(SRC0)\nglobal_load_dword v2, v1, s[8:9]",
            "runs with indexed registers",
        ),
        (
            "s_cbranch_scc0 .Lfar\n"
            + "global_load_dword v2, v1, s[8:9]\n"
            + "v_mov_b32 v2, 999\n" * 16380
            + ".Lfar:",
            "jump over more than 128 KiB",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_kernel_that_cannot_be_probed_is_refused_with_the_reason(code, reason):
    assert re.search(reason, refusal(framed(code), "dmat", "frame"))


def test_a_probe_may_not_take_the_registers_that_the_largest_block_needs():
    assembly = re.sub(r"(workgroup_size:) 256", r"\1 1024", framed("v_mov_b32 v125, 0"))
    assert "a block of 1024 threads has 128" in refusal(assembly, "dmat", "frame")


def test_registers_that_only_an_index_reaches_stay_the_kernels():
    code = "s_set_gpr_idx_on s12, gpr_idx(DST)\nv_mov_b32 v2, 0\ns_set_gpr_idx_off"
    assembly = re.sub(r"(next_free_vgpr|accum_offset) \d+", r"\1 40", framed(code))
    built = lab.instrument(assembly, "block_sched", "frame")
    named = CodeObject(built.binary, "frame").named - original_of(assembly, "frame").named
    assert min(int(name[1:]) for name in named if re.fullmatch(r"v\d+", name)) == 40


def test_hundreds_of_sites_in_a_loop_share_their_code_and_stay_within_reach():
    loads = "".join(f"global_load_dword v2, v1, s[8:9] offset:{4 * n}\n" for n in range(600))
    assembly = framed(f".Lagain:\n{loads}s_cbranch_scc0 .Lagain")
    built = lab.instrument(assembly, "dmat", "frame")
    assert len(built.sites) == 600
    audit(original_of(assembly, "frame"), CodeObject(built.binary, "frame"))


@pytest.mark.parametrize(
    ("code", "probe", "kernel", "note"),
    [
        ("", "dmat", "scalar_load", "Its scalar loads, such as that on line"),
        ("", "divergence", "ragged", "no branch is seen to split a wave"),
        ("", "tensorop_count", "gather", "Nothing in it matches 'tensor_core'."),
        ("buffer_load_format_x v2, off, s[12:15], 0", "dmat", "frame", "Its buffer_load_format_x"),
        ("ds_append v2", "smem_access", "frame", "Its ds_append instructions are not recorded."),
    ],
)
def test_what_is_not_recorded_is_said(code, probe, kernel, note):
    assert note in " ".join(lab.instrument(framed(code), probe, kernel).omissions)
    assert lab.instrument(framed(code), "dmat", "gather").omissions == ()


def test_without_llvm_the_error_says_what_to_install(monkeypatch, tmp_path):
    assembly = clang_assembly("gfx942")
    monkeypatch.setenv("NEUTRINO_LLVM", str(tmp_path))
    with pytest.raises(SetupError, match=r"LLVM 19 or later.*apt install clang-19 lld-19"):
        lab.instrument(assembly, "dmat", "gather")


def test_a_cell_on_a_rocm_machine_says_that_launches_are_not_hooked(run, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setattr(rocm, "_DRIVER", tmp_path / "kfd")
    assert "AMD" not in run("%%neutrino\npass")[1]
    (tmp_path / "kfd").touch()
    output = " ".join(run("%%neutrino\npass")[1].split())
    assert "launches on AMD are not hooked" in output
    assert "compiled and checked, and has never run on hardware" in output
