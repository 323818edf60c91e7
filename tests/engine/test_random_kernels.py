"""Kernels with random branches, loops, exits, shapes and patterns, against a per-thread model."""

import os
import re

import numpy as np
import pytest

import neutrino_lab as lab
from tests.engine.random_kernels import Generator
from tests.engine.support import by_thread, probed

SEEDS = range(int(os.environ.get("NEUTRINO_TEST_SEEDS", 60)))


def launcher(case, backend, route):
    # ptxas drops a load whose value a thread never uses.
    source = re.sub(r'(?<=["p] ld|\("ld)', ".volatile", case.cuda) if route == "sass" else case.cuda
    return lab.Kernel(source, backend=backend)[case.grid, case.block]


def touched(accesses):
    """ptxas reorders and merges a thread's accesses, and has one lane make a warp's atomics."""
    return {
        (None if kind == "atomic" else thread, kind, *place)
        for thread, own in accesses.items()
        for kind, *place in own
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_outputs_and_records_equal_the_model(seed, backend, route):
    case = Generator(seed).case()
    run, plain, memory = launcher(case, backend, route), case.memory(), case.memory()
    run(plain, case.rounds)
    launch = probed(run, memory, case.rounds, probe=["dmat", "block_sched"])

    expected_memory, expected_accesses = case.model()
    np.testing.assert_array_equal(plain, expected_memory)
    np.testing.assert_array_equal(memory, plain)
    compared = touched if route == "sass" else dict
    assert compared(by_thread(launch)) == compared(expected_accesses)
    assert launch.dropped == 0

    # A warp ends once, and not before its last access.
    ends = launch.records("block_sched")
    assert (launch.warps("block_sched").event_count == 1).all()
    last_access = launch.records("dmat").groupby(["grid", "warp"]).clock.max().to_numpy()
    started = launch.warps("dmat").start_clock.ravel()
    assert (ends.start + ends.elapsed >= started + last_access).all()


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_full_buffer_keeps_right_records_and_counts_the_rest(seed, backend, route):
    case = Generator(seed).case()
    run, memory = launcher(case, backend, route), case.memory()
    whole = probed(run, case.memory(), case.rounds)
    budget = max(1024, whole.maps["dmat"].streams.cells.nbytes * 2 // 3)
    cut = probed(run, memory, case.rounds, max_bytes=budget)

    expected_memory, expected_accesses = case.model()
    np.testing.assert_array_equal(memory, expected_memory)
    assert touched(by_thread(cut)) <= touched(expected_accesses)
    for thread, accesses in by_thread(cut).items() if route != "sass" else ():
        assert accesses == expected_accesses[thread][: len(accesses)]
    kept, all_events = cut.warps("dmat"), whole.warps("dmat").event_count
    assert cut.dropped == kept.dropped.sum()
    assert cut.dropped or budget == 1024
    # On a GPU, how divergent lanes group into events can differ between runs.
    if backend == "cpu" or not Generator(seed).diverges:
        np.testing.assert_array_equal(kept.event_count + kept.dropped, all_events)
