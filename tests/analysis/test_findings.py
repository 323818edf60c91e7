"""Each planted fault is found first, on its line, and its fixed twin has no findings."""

import sys
from pathlib import Path

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.analysis import findings, occupancy
from tests.engine.support import probed

SOURCE = Path(__file__).with_name("faults.cu").read_text()


def line_of(comment):
    return SOURCE[: SOURCE.index(f"// {comment}\n")].count("\n") + 1


@pytest.fixture
def run(backend):
    """Launches whole waves of a kernel, and `extra` blocks. Returns the launch and its line."""

    def launch(name, *integers, threads=256, extra=0, reach=4, probe="overview"):
        kernel = lab.Kernel(SOURCE, name, backend=backend)
        values = np.zeros(1024 * reach, np.float32)
        trial = probed(kernel[1, threads], values, values.copy(), *integers, probe="block_sched")
        blocks = int(occupancy(trial).resident_blocks) * trial.device.sm_count + extra
        values = np.zeros(blocks * threads * reach, np.float32)
        with lab.profile(probe) as trace:
            kernel[blocks, threads](values, values.copy(), *integers)
            launch.line = sys._getframe().f_lineno - 1
        return trace[0]

    return launch


def first(launch):
    found = findings(launch)
    assert len(found), found.attrs
    return found.iloc[0]


def assert_clean(launch):
    assert findings(launch).message.tolist() == []


def test_stride(run):
    found = first(run("strided", 32, reach=32))
    line = line_of("uncoalesced")
    assert (found.kind, found.file, found.line) == ("uncoalesced", "kernel.cu", line)
    assert (
        found.message == f"`values` is read with a stride of 32: 8× the sectors needed, line {line}"
    )
    assert_clean(run("strided", 1))


def test_bank_conflicts(run):
    found = first(run("transpose<0>"))
    assert (found.kind, found.line) == ("bank conflicts", line_of("bank conflicts"))
    assert "32× the wavefronts" in found.message
    assert_clean(run("transpose<1>"))


def test_divergence(run):
    found = first(run("branch", 1, 100))
    assert (found.kind, found.line) == ("divergence", line_of("divergence"))
    assert "16 of 32 lanes" in found.message
    assert_clean(run("branch", 32, 100))


def test_code_after_a_short_branch_is_not_divergent(run):
    assert_clean(run("detour", 1))


def test_tail_wave(run):
    found = first(run("steady", 100, extra=1))
    assert (found.kind, found.file, found.line) == ("tail wave", __file__, run.line)
    assert "up to 50%" in found.message
    assert_clean(run("steady", 100))


def test_tiny_blocks(run):
    found = first(run("steady", 20, threads=8))
    assert (found.kind, found.file, found.line) == ("tiny blocks", __file__, run.line)
    assert "75% of their lanes" in found.message
    assert_clean(run("steady", 20, threads=128))


def test_an_array_in_local_memory(run):
    found = first(run("history<true>", 9))
    assert (found.kind, found.line) == ("spills", line_of("spills"))
    assert_clean(run("history<false>", 9))


def test_spilled_registers(run, route):
    if route == "cpu":
        assert "Spilled registers" in findings(run("crowded<32>", 1)).attrs["unchecked"][-1]
        return
    found = first(run("crowded<32>", 20))
    assert (found.kind, found.line) == ("spills", line_of("too few registers"))
    assert_clean(run("crowded<128>", 20))
