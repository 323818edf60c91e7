"""The Dataset and the flat records, against the events that were encoded."""

import random
import tracemalloc

import dask
import numpy as np
import pytest
import xarray as xr

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import ACCESS_KINDS, Field, MapSchema, Type
from neutrino_lab.trace import Run, chunking, flat
from tests.trace import synthetic
from tests.trace.synthetic import (
    ALL_LANES,
    ON_CPU,
    access,
    block_sched_launch,
    dmat_launch,
    encode,
    launch_of,
    tiled_launch,
)

NAN = np.nan


def random_events(seed):
    rng = random.Random(seed)

    def one_access(clock):
        scattered = [rng.getrandbits(47) for _ in range(32)]
        return access(
            clock * 700,
            rng.choice([rng.getrandbits(47), scattered]),
            nbytes=rng.choice([4, 16]),
            site=rng.randrange(4),
            kind=rng.choice(ACCESS_KINDS),
            mask=rng.choice([ALL_LANES, rng.getrandbits(32) | 2]),
        )

    counts = [[rng.choice([0, 1, 3, 9]) for _ in range(2)] for _ in range(6)]
    return [[list(map(one_access, range(count))) for count in block] for block in counts]


def expected_rows(events):
    return [
        (grid, warp, number, lane, e["clock"], e["site"], e["kind"], e["addr"][lane], e["nbytes"])
        for grid, block in enumerate(events)
        for warp, accesses in enumerate(block)
        for number, e in enumerate(accesses)
        for lane in range(32)
        if e["mask"] >> lane & 1
    ]


def single_field(type_, values, name="value", per_lane=False, mask=ALL_LANES):
    schema = MapSchema("log", "warp", None, (Field(name, type_, per_lane),))
    return launch_of(encode(schema, [[[{name: value, "mask": mask} for value in values]]]))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("chunk_values", [128, 1500, 1 << 21])
def test_dataset_holds_the_events(seed, chunk_values, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_VALUES", chunk_values)
    events = random_events(seed)
    addr, clock = np.full((6, 2, 9, 32), NAN), np.full((6, 2, 9), NAN)
    for row in expected_rows(events):
        addr[row[:4]], clock[row[:3]] = row[7], row[4]

    launch = dmat_launch(events)
    view, exact = launch["dmat"], launch.dataset("dmat", masked=False)
    assert view.addr.dims == ("grid", "warp", "event", "lane")
    np.testing.assert_array_equal(view.addr, addr)
    np.testing.assert_array_equal(view.clock, clock)
    np.testing.assert_array_equal(view.addr[4:0:-2, 1, 1::3, 5], addr[4:0:-2, 1, 1::3, 5])
    assert float(view.clock.mean()) == pytest.approx(np.nanmean(clock))
    assert view.event_count.values.tolist() == [list(map(len, block)) for block in events]
    np.testing.assert_array_equal(exact.valid, ~np.isnan(addr), strict=True)
    np.testing.assert_array_equal(exact.addr, np.nan_to_num(addr).astype(np.int64), strict=True)


@pytest.mark.parametrize("blocks", [None, 3, -1, range(1, 4), slice(0, None, 2), [5, 0], []])
def test_records_hold_the_events(blocks):
    events = random_events(0)
    chosen = range(6) if blocks is None else np.atleast_1d(np.arange(6)[blocks])
    table = dmat_launch(events).records("dmat", blocks=blocks)
    assert " ".join(table) == "grid warp event lane clock site kind addr nbytes"
    assert tuple(table.kind.cat.categories) == ("load", "store", "atomic")
    assert set(table.drop(columns="kind").dtypes) == {np.dtype(np.int64)}
    rows = table.assign(kind=table.kind.cat.codes).itertuples(index=False, name=None)
    assert list(rows) == [row for row in expected_rows(events) if row[0] in chosen]


def test_views_of_several_batches():
    launch = tiled_launch(36, 8, 127)
    first_lane = synthetic.tiled_addresses(36, 8, 127)
    addresses = first_lane[..., None] + synthetic.tiled_lane_offsets(36, 127)
    assert len(list(launch.batches("dmat", "site"))) == 2
    np.testing.assert_array_equal(launch["dmat"].addr, addresses)
    table = launch.records("dmat", blocks=[1, 34, 35], fields=["addr"])
    np.testing.assert_array_equal(table.addr, addresses[[1, 34, 35]].ravel())


def test_addresses_subtract_and_divide():
    table = dmat_launch([[[access(0, 4096, mask=1), access(1, 64, mask=1)]]]).records("dmat")
    assert (table.addr - table.addr[0]).tolist() == [0, -4032]
    assert (table.addr // 32).tolist() == [128, 2]


def test_records_have_lanes_only_for_per_lane_fields():
    launch = dmat_launch([[[access(5, 0), access(8, 0, mask=6)]]])
    assert launch.records("dmat", fields="clock").values.tolist() == [[0, 0, 0, 5], [0, 0, 1, 8]]
    assert len(launch.records("dmat", fields=["nbytes"])) == 34


@pytest.mark.parametrize("blocks", [1, [0, 7], "all", 0.5])
def test_bad_blocks(blocks):
    with pytest.raises(TraceError, match="indices from 0 to 0"):
        dmat_launch([[[]]]).records("dmat", blocks=blocks)


def test_unknown_field():
    with pytest.raises(TraceError, match=r"no field 'address'\. It has: clock, site"):
        dmat_launch([[[]]]).records("dmat", blocks=[], fields=["address"])


def test_records_too_large_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr(flat, "available_bytes", lambda: 1_000_000)
    launch = tiled_launch(16, 2, 31)
    with pytest.raises(TraceError, match=r"blocks=.*launch\.batches\('dmat'\)"):
        launch.records("dmat")
    assert len(launch.records("dmat", blocks=0)) == 2 * 63 * 32


def test_available_memory_respects_the_container(tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "small").write_text("4096\n")
    monkeypatch.setattr(flat, "_CONTAINER_LIMITS", [tmp_path / "none", tmp_path / "absent"])
    assert flat.available_bytes() > 4096
    monkeypatch.setattr(flat, "_CONTAINER_LIMITS", [tmp_path / "small"])
    assert flat.available_bytes() == 0


def test_a_map_without_events():
    launch = dmat_launch([[[], []]])
    view = launch["dmat"].compute()
    assert dict(view.sizes) == {"grid": 1, "warp": 2, "event": 0, "lane": 32}
    assert int(view["nbytes"].sum()) == 0
    assert launch.records("dmat").shape == (0, 9)


def test_block_coordinates_and_warp_values():
    start = np.arange(24).reshape(12, 2) * 300
    launch = block_sched_launch(start, 50, np.arange(12)[:, None], grid_dim=(3, 2, 2))
    view = launch["block_sched"].compute()
    assert view.start.dims == ("grid", "warp", "event")
    assert [int(view[f"block_{axis}"][8]) for axis in "xyz"] == [2, 0, 1]
    np.testing.assert_array_equal(view.start[..., 0], start.astype(float), strict=True)
    np.testing.assert_array_equal(view.start_clock, start, strict=True)
    np.testing.assert_array_equal(view.start_time, start // 2, strict=True)
    assert view.sm[:, 1].values.tolist() == list(range(12))
    assert view.start.origin == view.start_clock.origin == synthetic.CLOCK_ORIGIN
    assert view.start_time.origin == synthetic.TIME_ORIGIN
    assert (view.elapsed.units, view.start_time.units) == ("cycles", "ns")


def test_changing_a_dataset_leaves_the_launch_alone():
    launch = dmat_launch([[[access(5, 0)]]])
    launch["dmat"].event_count.values[:] = 0
    assert len(launch.records("dmat")) == 32


@pytest.mark.parametrize(("cap", "event_count"), [(1, 1), (2, 2)])
def test_a_thread_map_counts_its_cap_per_lane(cap, event_count):
    schema = MapSchema("log", "thread", cap, (Field("value", Type.U32, True),))
    events = [{"value": 7, "mask": 0x0000FFFF}, {"value": 9, "mask": 0xFFFF0000}]
    view = launch_of(encode(schema, [[events]]))["log"]
    assert (view.sizes["event"], view.cap) == (event_count, cap)
    assert (view.value.count("event") == 1).all()
    assert view.value.max("event").values.ravel().tolist() == [7] * 16 + [9] * 16


@pytest.mark.parametrize(
    ("type_", "value"),
    [(Type.U64, 2**53 + 1), (Type.U64, 2**64 - 1), (Type.S64, -(2**53) - 1), (Type.S64, 2**63 - 1)],
)
def test_values_are_never_rounded(type_, value):
    launch = single_field(type_, [3, value])
    with pytest.raises(TraceError, match=rf"holds {value},.*dataset\('log', masked=False\)"):
        launch["log"].compute()
    assert launch.dataset("log", masked=False).value.values.tolist() == [[[3, value]]]
    assert launch.records("log").value.tolist() == [3, value]


@pytest.mark.parametrize(
    ("type_", "values"),
    [
        (Type.U64, [0, 2**53, 2**53 + 2, 2**63, 2**64 - 2048]),
        (Type.S64, [-(2**63), -5]),
        (Type.S32, [-5]),
        (Type.U32, [2**32 - 1]),
        (Type.F32, [-1.5]),
        (Type.F64, [1e300]),
    ],
)
def test_values_that_float64_keeps(type_, values):
    assert single_field(type_, values)["log"].value.values.ravel().tolist() == values


def test_inactive_lanes_may_hold_anything():
    launch = single_field(Type.U64, [[8] + [2**64 - 1] * 31], per_lane=True, mask=1)
    assert float(launch["log"].value.sum()) == 8


@pytest.mark.parametrize(("name", "column"), [("warp", "warp_"), ("sm", "sm")])
def test_a_field_named_as_a_builtin_variable_is_kept(name, column):
    launch = single_field(Type.U32, [42], name)
    assert launch["log"][f"{name}_"].values.item() == launch.records("log")[column].item() == 42
    assert launch["log"][name].values.item() == 0


def test_cpu_time_is_in_steps():
    launch = block_sched_launch([[0]], 5, 0, **ON_CPU)
    views = (launch["block_sched"], dmat_launch([[[]]], **ON_CPU)["dmat"])
    timed = [array for view in views for array in view.values() if "clock" in array.attrs]
    assert [array.units for array in timed] == ["steps (CPU executor)"] * 7
    assert not any("cycles" in str(array.attrs) for array in timed)
    assert "duration_us" not in views[0].attrs


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("engine", ["h5netcdf", "zarr"])
def test_exports_keep_values_and_attributes(engine, masked, tmp_path):
    launches = (dmat_launch(random_events(1)), single_field(Type.U64, [2**64 - 2048]))
    for launch, name in zip(launches, ("dmat", "log"), strict=True):
        view, path = launch.dataset(name, masked=masked), tmp_path / name
        view.to_zarr(path) if engine == "zarr" else view.to_netcdf(path, engine=engine)
        with xr.open_dataset(path, engine=engine) as reopened:
            xr.testing.assert_identical(reopened.load(), view.compute())
            assert dict(reopened.dtypes) == dict(view.dtypes)
            assert (reopened.kernel, reopened.probe_source) == ("tiled", f"# probe {name}\n")


def test_kind_codes_are_named():
    kind = dmat_launch([[[access(0, 0, kind="atomic")]]])["dmat"].kind
    assert dict(zip(kind.flag_values, kind.flag_meanings.split(), strict=True))[2] == "atomic"
    assert kind.values.item() == 2


def test_one_long_warp_reduces_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_VALUES", 1 << 16)
    sizes = tiled_launch(1, 1, 1 << 16)["dmat"]["nbytes"]
    sizes[0, 0, 0].compute()
    tracemalloc.start()
    with dask.config.set(scheduler="synchronous"):
        total = int(sizes.sum())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == (2 * (1 << 16) + 1) * 32 * 16
    assert peak < sizes.nbytes / 8


def test_a_huge_sparse_view_decodes_only_what_is_selected(monkeypatch):
    events = [[[]] * 32 for _ in range(500)]
    events[7] = [[access(n, 64 * n) for n in range(5000)], *[[]] * 31]
    launch = dmat_launch(events)
    decode, decoded = Run.decode, []
    monkeypatch.setattr(Run, "decode", lambda *a: decoded.append(a[0].positions) or decode(*a))
    view = launch["dmat"]
    assert view.addr.nbytes > 2e10
    assert "event: 5000" in repr(view)
    assert view._repr_html_()
    assert not decoded
    assert view.addr.sel(grid=7, warp=0, lane=1).values.tolist() == list(range(4, 320_000, 64))
    assert set(decoded) == {range(7, 8)}
