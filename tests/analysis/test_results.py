"""What all analyses promise: about empty launches, missing probes, samples and comparisons."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import neutrino_lab as lab
from neutrino_lab import analysis
from neutrino_lab.trace.metadata import Device, Variant
from tests.analysis.large import ANALYSES
from tests.engine.support import probed
from tests.trace.synthetic import (
    BLOCK_SCHED,
    access,
    block_sched_launch,
    dmat_launch,
    encode,
    launch_of,
)
from tests.trace.synthetic import unprobed_launch as unprobed

PROBES = ["dmat", "smem_access", "block_sched", "flops", "divergence", "inst_count"]
OF_RECORDS = [name for name in ANALYSES if name not in ("compare", "findings", "occupancy")]
KERNEL = """__global__ void kernel(volatile float* x, int steps) {
    __shared__ float held[64];
    for (int step = 0; step < steps; step++) {
        held[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x] + step;
        __syncthreads();
        x[blockIdx.x * 64 + threadIdx.x] = held[63 - threadIdx.x];
    }
}"""


def run(steps, blocks=8, probe=PROBES, **options):
    kernel = lab.Kernel(KERNEL, backend="cpu")[blocks, 64]
    return probed(kernel, np.zeros(64 * blocks, np.float32), steps, probe=probe, **options)


@pytest.fixture(scope="module")
def launches():
    empty = probed(lab.Kernel("__global__ void idle() {}", backend="cpu")[1, 32], probe=PROBES)
    empty.maps["block_sched"] = encode(BLOCK_SCHED, [[[]]])
    return {"full": run(1), "empty": empty, "sampled": run(1, sample=4)}


@pytest.mark.parametrize("name", [name for name in ANALYSES if name != "compare"])
def test_an_empty_launch_has_the_same_columns_and_no_nan(name, launches):
    empty, full = (ANALYSES[name](launches[each]) for each in ("empty", "full"))
    assert list(empty) == list(full)
    if isinstance(empty, xr.Dataset):
        assert not any(values.isnull().any() for values in empty.values())
    else:
        assert empty.empty


@pytest.mark.parametrize("name", OF_RECORDS)
def test_a_missing_probe_is_named(name):
    with pytest.raises(lab.TraceError, match=rf"{name} needs -p \w+.* was skipped. No room."):
        ANALYSES[name](unprobed("kernel", reason="No room."))
    with pytest.raises(lab.TraceError, match="Expected one launch"):
        ANALYSES[name](lab.Trace())


@pytest.mark.parametrize("name", [*OF_RECORDS, "findings", "occupancy"])
def test_a_sample_is_stated(name, launches):
    assert "only 1 block in 4 (2 of 8)" in " ".join(
        ANALYSES[name](launches["sampled"]).attrs["notes"]
    )


def test_dropped_records_show_in_the_table():
    found = analysis.coalescing(dmat_launch([[[access(0, 0)]]], dropped=1200))
    assert "1,200 dropped" in repr(found)
    assert "1,200 records were dropped" in found.attrs["notes"][1]


def test_datasets_can_be_saved(launches, tmp_path):
    for name in ("scheduling", "occupancy", "throughput", "cache"):
        result = ANALYSES[name](launches["full"])
        result.to_zarr(tmp_path / name, consolidated=False, zarr_format=2)
        xr.testing.assert_identical(xr.open_zarr(tmp_path / name, consolidated=False), result)


def test_without_lines_rows_are_instructions_and_the_switch_is_named():
    launch = dmat_launch([[[access(0, 0, site=site) for site in (0, 0, 1)]]])
    sites = launch.code.sites
    launch.code = replace(launch.code, sites=tuple(replace(each, line=2) for each in sites))
    assert analysis.coalescing(launch, by="line").requests.tolist() == [3]
    launch.code = replace(launch.code, sites=tuple(replace(each, line=None) for each in sites))
    found = analysis.coalescing(launch, by="line")
    assert (found.site.tolist(), found.requests.tolist()) == ([0, 1], [2, 1])
    assert "-lineinfo" in found.attrs["notes"][-1]


def test_a_map_that_only_shares_a_builtins_name_is_not_misread():
    launch = launch_of(encode(replace(BLOCK_SCHED, name="dmat"), [[[]]]))
    with pytest.raises(lab.TraceError, match="A map of that name has other fields"):
        analysis.coalescing(launch)
    assert (
        "Coalescing: run -p overview, or -p dmat." in analysis.findings(launch).attrs["unchecked"]
    )


def test_what_a_trace_did_not_record_stays_unknown():
    device = Device("unknown GPU", 0, "sm_80", 0, None)
    launch = block_sched_launch([[0], [90]], 80, 3, device=device, unrecorded=("start_time",))
    found = analysis.scheduling(launch)
    assert (found.execution_cycles, found.scheduling_cycles) == (80, 10)
    assert found.waves.size == found.tail_effect.size == found.start_time.size == 0
    assert "does not describe its device" in analysis.findings(launch).attrs["unchecked"][-1]
    with pytest.raises(lab.TraceError, match="does not describe its device"):
        analysis.occupancy(launch)


def test_findings_list_what_went_unchecked():
    unchecked = analysis.findings(launch_of(encode(BLOCK_SCHED, [[[]]]))).attrs["unchecked"]
    assert "Bank conflicts: run -p overview, or -p smem_access." in unchecked


def test_overview_estimates_a_large_launch_from_few_records():
    launch = run(4, blocks=2048, probe="overview")
    requests = 2048 * 2 * 4 * 2
    assert launch.warps("overview").event_count.sum() < 2 * requests / 5
    assert analysis.coalescing(launch).requests.sum() == pytest.approx(requests, rel=0.1)
    assert analysis.bank_conflicts(launch).wavefronts.sum() == pytest.approx(requests, rel=0.1)


def variant(stride, micros, **info):
    event = access(0, list(range(0, 32 * stride, stride)))
    described = Variant(f"hash{stride}", 32, 0, 0, (("STRIDE", str(stride)), ("num_warps", "4")))
    return dmat_launch([[[event]]], variant=described, duration_us=micros, **info)


def test_a_comparison_keeps_what_differs():
    found = analysis.compare(before=variant(128, 30), after=variant(4, 10))
    expected = {"run": ["before", "after"], "kernel": ["tiled"] * 2, "duration_us": [30, 10]}
    expected |= {"speedup": [1, 3], "code_hash": ["hash128", "hash4"], "sectors": [32, 4]}
    assert found.to_dict("list") == expected | {"STRIDE": ["128", "4"]}
    assert (found.attrs["same"]["num_warps"], found.attrs["notes"]) == ("4", [])


def test_a_trace_has_a_row_for_each_variant_and_mixed_routes_are_flagged():
    tuning = lab.Trace([variant(4, 9), variant(8, 20), variant(4, 11)])
    found = analysis.compare(tuning, lab.Trace([variant(4, 5, route="sass")]))
    assert found[["launches", "duration_us", "speedup"]].values.tolist() == [
        [2, 10, 1],
        [1, 20, 0.5],
        [1, 5, 2],
    ]
    assert found.columns.name == "mixed routes"
    assert isinstance(analysis.compare(lab.Trace()), pd.DataFrame)
