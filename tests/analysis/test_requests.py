"""Sectors and wavefronts, against the counts that Nsight Compute made on an H100."""

import json
from dataclasses import replace

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.analysis import bank_conflicts, coalescing, findings
from neutrino_lab.trace.metadata import Site
from tests.analysis import counted
from tests.engine.support import probed
from tests.engine.test_truth import CASES, LAUNCHES
from tests.trace.synthetic import DMAT, access, encode, launch_of

COUNTED = list(zip(counted.LAUNCHES, json.loads(counted.TRUTH.read_text()), strict=True))


def totals(launch):
    requests, found = coalescing(launch), {}
    for kind in ("load", "store"):
        sums = requests.loc[requests.kind == kind, ["requests", "sectors", "bytes"]].sum()
        found |= {f"{kind}_{name}": total for name, total in sums.items()}
    return found


@pytest.mark.parametrize("case", LAUNCHES, ids=lambda case: f"{case['kernel']}{case['int_args']}")
def test_totals_equal_nsight_computes(case, backend, route):
    kernel = lab.Kernel((CASES / "truth.cu").read_text(), case["kernel"], backend=backend)
    run, arrays = kernel[tuple(case["grid"]), tuple(case["block"])], np.zeros((2, 1 << 16), "f4")
    launch = probed(run, *map(np.copy, arrays), *case["int_args"], probe=["dmat", "smem_access"])

    conflicts, found = bank_conflicts(launch), totals(launch)
    found["shared_wavefronts"] = conflicts.wavefronts.sum()
    found["shared_wavefronts_ideal"] = conflicts.ideal_wavefronts.sum()
    assert found == {name: case[name] for name in found}
    assert (conflicts.columns.name == "per PTX instruction") == (route != "sass")


def named(cases):
    return [pytest.param(*case, id=case[0][0]) for case in cases]


def assert_equal_to_counts(launch, truth, merge=list):
    tables = {"sectors": coalescing(launch), "wavefronts": bank_conflicts(launch)}
    found, copies = totals(launch), tables["sectors"].opcode.str.match("LDGSTS")
    # Nsight Compute has another metric for the bytes of copies.
    found["load_bytes"] -= tables["sectors"]["bytes"][copies].sum()
    assert found == {name: truth[name] for name in found}
    for name, table in tables.items():
        for column in (name, f"ideal_{name}"):
            assert merge(table[column]) == merge(truth[column]), column


@pytest.mark.gpu
@pytest.mark.parametrize(("case", "truth"), named(COUNTED))
def test_each_machine_instruction_equals_nsight_compute(case, truth):
    launch = probed(counted.run, case, "gpu", probe=["dmat", "smem_access"], route="sass")
    assert_equal_to_counts(launch, truth)


# The assembler merges the matmul's loads, and the patterns run slowly on the CPU.
@pytest.mark.parametrize(
    ("case", "truth"),
    named(each for each in COUNTED if each[0][0] != "matmul" and "patterns" not in each[0][0]),
)
def test_the_cpu_executor_equals_nsight_compute(case, truth):
    launch = probed(counted.run, case, "cpu", probe=["dmat", "smem_access"])
    assert_equal_to_counts(launch, truth, sum)


#: The opcode, kind, bytes and lanes of the shared accesses that a kernel makes for each pattern.
PATTERN_SITES = {
    **{
        f"patterns<{name}>": [("STS", "store", size, 32), ("LDS", "load", size, 32)]
        for name, size in {"char": 1, "short": 2, "int": 4, "int2": 8, "int4": 16}.items()
    },
    **{f"matrix_patterns<{count}>": [("LDSM", "load", 16, 8 * count)] for count in (1, 2, 4)},
    "atomic_patterns": [("ATOMS", "atomic", 4, 32)],
    "async_patterns<int>": [("LDGSTS", "store", 4, 32)],
}


@pytest.mark.parametrize("kernel", PATTERN_SITES)
def test_each_lane_pattern_costs_what_nsight_compute_counted(kernel):
    events, sites = [], []
    for places in counted.lane_patterns():
        for opcode, kind, size, lanes in PATTERN_SITES[kernel]:
            active = [lane for lane in range(lanes) if places[lane] >= 0 or opcode == "LDSM"]
            options = {"nbytes": size, "kind": kind, "mask": sum(1 << lane for lane in active)}
            events.append(access(0, (places.clip(0) * size).tolist(), site=len(sites), **options))
            sites.append(Site(opcode, kernel, 1))
    maps = (encode(replace(DMAT, name=name), [[events]]) for name in ("dmat", "smem_access"))
    launch = launch_of(*maps)
    launch.code = replace(launch.code, sites=tuple(sites))

    (truth,) = (truth for case, truth in COUNTED if case[0] == kernel)
    for column in ("wavefronts", "ideal_wavefronts"):
        assert bank_conflicts(launch)[column].tolist() == truth[column]
    for column in ("sectors", "ideal_sectors") if kernel.startswith("patterns") else ():
        # Every third instruction loads the pattern itself.
        assert coalescing(launch)[column].tolist() == np.delete(truth[column], np.s_[::3]).tolist()


@pytest.mark.parametrize(("fields", "expected"), [(1, ["uncoalesced"]), (2, [])])
def test_a_stride_is_no_finding_if_other_loads_read_the_gaps(fields, expected):
    loads = [access(0, list(range(16 * i, 1024, 32)), nbytes=16, site=i) for i in range(fields)]
    assert findings(launch_of(encode(DMAT, [[loads]]))).kind.tolist() == expected


@pytest.mark.parametrize("order", [np.sort, np.array])
@pytest.mark.parametrize("words", [40, 400, 1 << 20])
def test_sectors_and_bytes_equal_those_of_sets_under_any_mask(order, words):
    rng = np.random.default_rng(0)
    addresses = 4 * order(rng.integers(words, size=(300, 32)))
    active = rng.random((300, 32)) < rng.random((300, 1))
    active[np.arange(300), rng.integers(32, size=300)] = True
    masks = (active @ (1 << np.arange(32))).tolist()
    events = [access(0, row, mask=m) for row, m in zip(addresses.tolist(), masks, strict=True)]
    (found,) = coalescing(launch_of(encode(DMAT, [[events]]))).itertuples()
    touched = [row[kept] for row, kept in zip(addresses, active, strict=True)]
    assert found.sectors == sum(len(set(each // 32)) for each in touched)
    assert found.bytes == sum(4 * len(set(each)) for each in touched)
