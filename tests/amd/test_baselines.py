"""Triton's output for the four baseline kernels, checked from its disassembly and interpreted."""

from pathlib import Path

import numpy as np
import pytest

import neutrino_lab as lab
from benchmarks.triton_baseline import BASELINES
from tests.amd.audit import audit
from tests.amd.code_object import CodeObject
from tests.amd.support import original_of, run, triton_assembly

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")

#: The mnemonics at which each probe belongs.
PROBED = {
    "block_sched": (),
    "gmem_bytes": ("global_", "buffer_"),
    "tensorop_count": ("v_mfma",),
    "dmat": ("global_", "buffer_"),
}


@pytest.mark.parametrize("probe", PROBED)
@pytest.mark.parametrize("buffers", [False, True], ids=["global", "buffer"])
@pytest.mark.parametrize("name", BASELINES)
def test_the_kernel_is_intact_and_its_metadata_true(name, arch, buffers, probe):
    assembly = triton_assembly(name, arch, buffers=buffers)
    built = lab.instrument(assembly, probe, arch=arch)
    original, probed = original_of(assembly, name), CodeObject(built.binary, name)

    assert len(audit(original, probed)) == len(original.lines)
    assert built.registers == int(probed.metadata[".vgpr_count"])
    assert built.registers - built.extra_registers == int(original.metadata[".vgpr_count"])
    sites = [line.mnemonic for line in original.lines if line.mnemonic.startswith(PROBED[probe])]
    assert [site.opcode for site in built.sites] == sites
    lines = assembly.split("\n")
    assert all(site.opcode in lines[site.assembly_line - 1] for site in built.sites)
    assert all(site.file.endswith("triton_baseline.py") for site in built.sites)


def test_the_example_of_the_docs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "amd.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("add.s").write_text(triton_assembly("add", "gfx942", buffers=True))
    exec(page.partition("```py\n")[2].partition("```")[0], {})
    assert "buffer_store_dwordx4" in capsys.readouterr().out
    assert CodeObject(Path("add.hsaco").read_bytes(), "add").target.endswith("gfx942")


def halves(*shape):
    return np.ones(shape, np.float16)


def floats(count):
    return np.arange(count, dtype=np.float32)


#: Each kernel's grid and arguments, and then by closed forms its bytes and its operations.
LAUNCHES = {
    "add": lambda: ((2,), (floats(1104), floats(1104), floats(1104), 1104), 3 * 4 * 1104, 0),
    "softmax": lambda: ((1,), (floats(2320), floats(2320), 2320), 2 * 4 * 2320, 0),
    "matmul": lambda: (
        (1,),
        (halves(128, 192), halves(192, 128), halves(128, 128), 128, 128, 192),
        2 * 128 * (2 * 192 + 128),
        2 * 128 * 128 * 192,
    ),
    "attention": lambda: (
        (1,),
        (*(halves(128, 64) for _ in range(4)), 128),
        4 * 2 * 128 * 64,
        2 * 2 * 128 * 128 * 64,
    ),
}


@pytest.mark.parametrize("name", BASELINES)
def test_the_records_decode_to_what_the_kernel_did(name, arch):
    grid, arguments, nbytes, flops = LAUNCHES[name]()
    assembly = triton_assembly(name, arch, buffers=arch == "gfx942")
    block = (64 * BASELINES[name][2]["num_warps"],)
    result = run(assembly, name, ["dmat", "tensorop_count"], grid, block, *arguments)

    assert result.recorded_accesses("dmat") == result.true_accesses("global")
    assert result.launch.records("dmat").nbytes.sum() == nbytes
    assert result.launch.records("tensorop_count").flops.sum() == flops
    if name == "add":
        np.testing.assert_array_equal(arguments[2], 2 * floats(1104))
