"""Each planted fault is found first, on its line, and its fixed twin has no findings."""

import sys
from pathlib import Path

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.analysis import findings, occupancy
from tests.engine.support import probed
from tests.trace.synthetic import ON_CPU, block_sched_launch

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


def test_a_fault_that_is_small_on_each_line_adds_up(run):
    found = first(run("columns", 32, reach=32))
    line = line_of("the first of seven")
    assert found.kind == "uncoalesced"
    assert found.line in range(line, line + 7)
    assert found.message.endswith(" and 6 more places")
    assert_clean(run("columns", 1))


def test_a_single_wave_that_gives_one_sm_twice_the_work(backend):
    kernel, values = lab.Kernel(SOURCE, "steady", backend=backend), np.zeros(1 << 16, np.float32)

    def launch(blocks, probe="overview"):
        return probed(kernel[blocks, 32], values, values.copy(), 2000, probe=probe)

    sms = launch(1).device.sm_count
    found = first(launch(sms + 1))
    assert (found.kind, found.impact) == ("small grid", pytest.approx((sms - 1) / (4 * sms)))
    assert f"{sms - 1} of {sms} SMs have 1 and wait for those with 2" in found.message
    assert_clean(launch(sms))
    assert "small grid" in findings(launch(sms + 1, "dmat")).attrs["unchecked_kinds"]


@pytest.mark.parametrize("info", [{}, ON_CPU])
def test_steps_between_blocks_are_a_fault_only_on_a_gpu(info):
    start = 100 * np.arange(256)[:, None]
    launch = block_sched_launch(start, 10, 0, **info)
    assert lab.analysis.scheduling(launch).scheduling_share == 0.9
    assert ("short blocks" in findings(launch).kind.tolist()) == (not info)


def test_probes_that_see_part_of_the_work_say_so(run):
    found = findings(run("strided", 32, reach=32, probe="dmat"))
    assert any("Impacts can be too high" in note for note in found.attrs["notes"])
    assert {"bank conflicts", "divergence"} <= set(found.attrs["unchecked_kinds"])
    assert "uncoalesced" not in found.attrs["unchecked_kinds"]
    whole = findings(run("strided", 32, reach=32))
    assert not any("Impacts" in note for note in whole.attrs["notes"])


@pytest.mark.parametrize(
    ("options", "topics"),
    [
        ({}, []),
        ({"sample": 2}, ["Rare races and bounds"]),
        ({"max_bytes": 30_000}, ["Dropped records"]),
    ],
)
def test_records_that_are_missing_leave_something_unchecked(options, topics):
    source = """__global__ void walk(volatile float* a) {
        for (int i = 0; i < 1000; i++) a[blockIdx.x * 32 + threadIdx.x] += 1;
    }"""
    with lab.profile("dmat", **options) as trace:
        lab.Kernel(source, backend="cpu")[4, 32](np.zeros(128, np.float32))
    listed = [text.partition(":")[0] for text in findings(trace[0]).attrs["unchecked"]]
    assert [topic for topic in listed if topic.startswith(("Rare", "Dropped", "Arrays"))] == topics
    assert ("Map 'dmat' dropped" in str(findings(trace[0]).attrs["notes"])) == (
        "max_bytes" in options
    )


def test_local_arrays_are_unchecked_without_overview(run, route):
    unchecked = findings(run("history<true>", 9, probe="dmat")).attrs["unchecked"]
    assert ("Arrays in local memory: run -p overview." in unchecked) == (route != "sass")
