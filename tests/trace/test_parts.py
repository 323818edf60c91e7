"""A few blocks are read without the others, and give what the whole launch does."""

import pickle
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import neutrino_lab as lab
from neutrino_lab.trace import Run, chunking, compaction, records, warp_array

BLOCKS = 40
#: With `turns` above 0, lanes diverge and outgrow their slabs. The last block does nothing.
SOURCE = """
__global__ void ragged(float* x, int turns) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (blockIdx.x + 1 == gridDim.x) return;
    x[i] += 1;
    #pragma unroll 1
    for (int n = 0; n < turns * (i % 3 + blockIdx.x % 4); n++) x[i * n % 999] = n;
}"""
MAPS = ["dmat", "block_sched"]


def launched(turns, **options):
    with lab.profile(MAPS, **options) as trace:
        lab.Kernel(SOURCE, backend="cpu")[BLOCKS, 64](np.zeros(64 * BLOCKS, np.float32), turns)
    return trace[0]


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("turns", [0, 5])
@pytest.mark.parametrize("sample", [1, 2])
def test_records_of_a_few_blocks_leave_the_rest_alone(name, turns, sample, monkeypatch):
    monkeypatch.setattr(records, "_GAP_WARPS", 2)
    compact, counted = compaction.Written.compact, []
    launch = launched(turns, sample=sample)
    monkeypatch.setattr(
        compaction.Written, "compact", lambda *a: counted.append(len(a[1])) or compact(*a)
    )
    choices = [launch.recorded_blocks[each] for each in ([0], [3, 5, 17], [-2, -1])]
    parts = [launch.records(name, blocks=blocks) for blocks in choices]
    assert counted == [2, 6, 2, 4]
    whole = launch.records(name)
    for blocks, part in zip(choices, parts, strict=True):
        pd.testing.assert_frame_equal(part, whole[whole.grid.isin(blocks)].reset_index(drop=True))


def test_origins_are_the_same_before_and_after_saving(tmp_path):
    launch = launched(5)
    origins = launch.maps["dmat"].origins
    lab.Trace([launch]).save(tmp_path)
    warps = lab.open(tmp_path)[0].warps("dmat")
    assert origins == (warps.clock_origin, warps.time_origin)
    assert warps.start_clock.min() == warps.start_time.min() == 0


SELECTIONS = [
    {"grid": 7},
    {"grid": -1, "warp": 1},
    {"grid": 3, "warp": 0, "event": 4, "lane": 2},
    {"grid": slice(5, 30, 7), "event": slice(1, None, 3)},
    {"grid": slice(9, 2, -2), "event": -1},
    {"grid": [30, 2, 3], "event": [5, 0]},
    {"grid": slice(4, 4)},
    {"grid": 9, "warp": slice(1, 1)},
    {"grid": [9], "warp": slice(1, None)},
    {"warp": 1},
    {"event": slice(0, 0)},
]


@pytest.mark.parametrize("chunk_values", [512, 1 << 14])
@pytest.mark.parametrize("is_saved", [False, True])
def test_selections_from_a_dataset(chunk_values, is_saved, monkeypatch, tmp_path):
    launch = launched(5)
    whole = launch["dmat"].compute()
    if is_saved:
        lab.Trace([launch]).save(tmp_path)
        launch = lab.open(tmp_path)[0]
    monkeypatch.setattr(chunking, "CHUNK_VALUES", chunk_values)
    monkeypatch.setattr(warp_array, "_FEW_WARPS", 0)
    for selection in SELECTIONS:
        xr.testing.assert_equal(launch["dmat"].isel(selection).compute(), whole.isel(selection))
    np.testing.assert_array_equal(launch["dmat"].addr.data[None, 3], whole.addr.data[None, 3])


def test_a_selection_decodes_only_its_blocks(monkeypatch):
    decode, decoded, extent = Run.decode, set(), attrgetter("positions", "event_count")
    view = launched(0)["dmat"]
    monkeypatch.setattr(Run, "decode", lambda *a: decoded.add(extent(a[0])) or decode(*a))
    view.sel(grid=7).compute()
    view.sel(grid=8, warp=1).compute()
    view.addr[10:12].mean().compute()
    assert decoded == {(range(7, 8), 4), (range(8, 9), 2), (range(10, 12), 8)}


def test_lazy_values_of_warps_act_as_arrays(monkeypatch):
    launch = launched(5)
    whole = launch["dmat"].compute()
    monkeypatch.setattr(warp_array, "_FEW_WARPS", 0)
    for view in (launch["dmat"].copy(deep=True), pickle.loads(pickle.dumps(launch["dmat"]))):
        xr.testing.assert_identical(view, whole)
    view = launch["dmat"]
    assert view.clock.where(view.event_count > 2, drop=True).sizes["grid"] == BLOCKS - 1
    view["event_count"][0] = view["dropped"].values[0] = 99
    assert view.event_count[0, 0] == view.dropped[0, 0] == 99
    xr.testing.assert_identical(launch["dmat"], whole)
