"""Hash maps: their views, and their storage."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import neutrino_lab as lab
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit
from neutrino_lab.trace.storage import tables
from tests.trace.synthetic import (
    DMAT,
    access,
    encode,
    latency_launch,
    launch_of,
    table_launch,
    tiled_launch,
)

HUGE = (1 << 60) + 1
MIXED = MapSchema(
    "mixed",
    "thread",
    8,
    (
        Field("region", Type.U32, False, Unit.REGION, "key"),
        Field("entry", Type.S32, False, role="key"),
        Field("bits", Type.U64, False, role="max"),
        Field("flops", Type.U64, False, Unit.FLOPS, "sum"),
        Field("least", Type.F32, False, role="min"),
    ),
    "hash",
)


def latencies(**options):
    return latency_launch({0: [0, 1, 300, 511, 512], 2: [HUGE]}, **options)


def mixed():
    return table_launch(MIXED, [(1, -5, (1 << 64) - 1, 4096, 0.5)])


def test_the_dataset_has_keys_as_coordinates_and_buckets_with_their_bounds():
    view = latencies(dropped=3)["latency"]
    assert (view.site.values.tolist(), "site" in view.coords) == ([0, 2], True)
    assert view.cycles.values.tolist() == [1324, HUGE]
    assert (view.cycles.units, view.cycles.role) == ("cycles", "sum")
    assert (view.kernel, view.dropped_records, view.map_type) == ("tiled", 3, "hash")
    first = view.spread.isel(entry=0)
    first = first[first > 0]
    found = zip(first.bucket_low.values, first.bucket_high.values, first.values, strict=True)
    assert list(found) == [(0, 0, 1), (1, 1, 1), (256, 511, 2), (512, 1023, 1)]
    assert view.bucket_high.values[-1] == (1 << 64) - 1


def test_records_have_a_row_for_each_key():
    assert mixed().records("mixed").to_dict("records") == [
        {"region": "write back", "entry": -5, "bits": (1 << 64) - 1, "flops": 4096, "least": 0.5}
    ]
    records = latencies().records("latency", fields="spread")
    assert list(records) == ["site", "spread"]
    assert np.stack(records.spread).sum(1).tolist() == [5, 1]
    with pytest.raises(lab.TraceError, match="no field 'cycle'"):
        latencies().records("latency", fields="cycle")


def test_regions_and_flops_are_labelled():
    view = mixed()["mixed"]
    assert (view.region.flag_meanings, view.flops.units) == ("load write_back", "FLOP")
    assert view.entry_.values.tolist() == [-5]
    schema = MapSchema("log", "warp", 1, (Field("region", Type.U32, False, Unit.REGION),))
    launch = launch_of(encode(schema, [[[{"region": 1}]]]))
    assert launch.records("log").region.tolist() == ["write back"]


def test_a_table_has_no_blocks_or_warps():
    launch = latencies()
    for read in (launch.batches, launch.warps, lambda name: launch.records(name, blocks=0)):
        with pytest.raises(lab.TraceError, match=r"is a hash map.*launch\['latency'\]"):
            read("latency")


def test_reprs_say_what_a_map_keeps_and_what_it_lost():
    ring = encode(replace(DMAT, type="ring", cap=1), [[[access(0, 0)]]], dropped=9)
    trace = lab.Trace([latencies(dropped=3), launch_of(ring)])
    assert trace.launches.dropped.tolist() == [3, 9]
    assert "loads, cycles, slowest, spread by site" in repr(trace[0])
    assert "(a ring of the latest 1)" in repr(trace[1])
    assert "dropped 3 records whose key found no room. Raise its cap of 64 keys." in repr(trace)
    assert "is a ring, and overwrote 9 records" in repr(trace)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("engine", ["h5netcdf", "zarr"])
def test_exports_keep_values_and_attributes(engine, tmp_path):
    views = latencies()["latency"], mixed()["mixed"], latency_launch({})["latency"]
    for number, view in enumerate(views):
        path = tmp_path / str(number)
        view.to_zarr(path) if engine == "zarr" else view.to_netcdf(path, engine=engine)
        with xr.open_dataset(path, engine=engine) as reopened:
            xr.testing.assert_identical(reopened.load(), view)
            assert dict(reopened.dtypes) == dict(view.dtypes)


def test_tables_are_saved_between_other_maps(tmp_path):
    launches = [mixed(), tiled_launch(4, 1, 4), latencies(dropped=3, sample=2), latency_launch({})]
    lab.Trace(launches).save(tmp_path)
    for before, after in zip(launches, lab.open(tmp_path), strict=True):
        (name,) = before
        assert (after.info, after.maps[name].schema) == (before.info, before.maps[name].schema)
        xr.testing.assert_identical(after[name], before[name])
        xr.testing.assert_identical(pickle.loads(pickle.dumps(after))[name], before[name])


def test_a_table_of_another_trace_fails_its_checksum(tmp_path):
    for cycles in (1, 2):
        lab.Trace([latency_launch({0: [cycles]})]).save(tmp_path / str(cycles))
    shutil.copy(tmp_path / "2/cells/c.0.0", tmp_path / "1/cells/c.0.0")
    with pytest.raises(lab.TraceError, match="map 'latency' fail their checksum"):
        lab.open(tmp_path / "1")[0]["latency"]


def test_a_newer_table_encoding(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tables, "TABLE_ENCODING_VERSION", 2)
        lab.Trace([latencies()]).save(tmp_path)
    with pytest.raises(lab.TraceError, match=r"'table', version 2\. Upgrade"):
        lab.open(tmp_path)
