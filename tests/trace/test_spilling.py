"""Launches whose records stay on disk."""

import gc
import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neutrino_lab as lab
from neutrino_lab.trace.metadata import Origin
from neutrino_lab.trace.storage import TraceWriter, places
from neutrino_lab.trace.storage.array_writer import ArrayWriter
from neutrino_lab.trace.storage.arrays import CELLS
from neutrino_lab.trace.storage.extents import Extent
from neutrino_lab.trace.storage.folder import Folder
from tests.trace.synthetic import (
    access,
    dmat_launch,
    latency_launch,
    tiled_addresses,
    tiled_launch,
    unprobed_launch,
)

SHAPE = (256, 8, 255)


def tiny(address=256, **options):
    return dmat_launch([[[access(1, address)]]], **options)


def first_address(launch):
    return launch.records("dmat").addr[0]


@pytest.fixture(scope="module")
def large():
    return tiled_launch(*SHAPE)


@pytest.fixture
def saved(large, tmp_path):
    lab.Trace([tiny(), large]).save(tmp_path / "run.zarr")
    return lab.open(tmp_path / "run.zarr")[1]


def test_committed_launches_read_from_disk_at_every_stage(large):
    writer = TraceWriter()
    first, table = writer.extend([tiny(256), latency_launch({1: [5, 7]})])
    assert first_address(first) == 256
    second, third = writer.extend([large, tiny(512)])
    for _ in range(2):
        assert [first_address(first), first_address(third)] == [256, 512]
        assert table.records("latency").cycles.tolist() == [12]
        np.testing.assert_equal(vars(second.maps["dmat"].streams), vars(large.maps["dmat"].streams))
        writer.close()
    assert (second.info, second.code, second.probes) == (large.info, large.code, large.probes)
    assert (second.host_bytes, table.host_bytes) == (0, 0)
    assert large.host_bytes == 256 * 8 * (514 * 16 + 24)


@given(st.lists(st.lists(st.integers(0, 20), max_size=3), max_size=5), st.data())
@settings(deadline=None, max_examples=60)
def test_any_rows_of_any_pieces_read_back(maps, data):
    spec, place = replace(CELLS, chunk_rows=4), places.temporary()
    writer, folder, written = ArrayWriter(Path(place.path), spec), Folder(place), []
    for sizes in [*maps, None]:
        if sizes is None:
            writer.close()
        else:
            rows = np.arange(4 * sum(sizes)).reshape(-1, 4) + 1000 * len(written)
            start, count, checksums = writer.append(np.split(rows, np.cumsum(sizes, dtype=int)))
            stored = range(start, start + count)
            written.append((rows, Extent(folder, spec, "m", stored, checksums, stored)))
            writer.commit()
        for rows, extent in written:
            if len(rows):
                first = data.draw(st.integers(0, len(rows) - 1))
                part = range(first, data.draw(st.integers(first + 1, len(rows))))
                np.testing.assert_array_equal(extent.part(part).read(), rows[part])


def test_a_temporary_folder_lives_as_long_as_its_launches():
    with TraceWriter() as writer:
        launch, folder = writer.append(tiny()), writer.path
    del writer
    gc.collect()
    copy, run = pickle.loads(pickle.dumps(launch)), launch.runs("dmat")[0]
    del launch
    assert run.decode().fields["addr"][0, 0] == 256
    del run
    assert not folder.exists()
    assert first_address(copy) == 256


def test_order_and_late_metadata(tmp_path):
    with TraceWriter(tmp_path) as writer:
        late, early = writer.extend([tiny(kernel="b"), unprobed_launch("a")], numbers=[1, 0])
        writer.append(tiny(kernel="c"))
        info = replace(late.info, duration_us=3.0, origin=Origin(operator="aten::mm"))
        writer.amend({late: info})
        with pytest.raises(lab.TraceError, match="this writer gave back"):
            writer.amend({tiny(): info})
    opened = lab.open(tmp_path)
    assert opened.launches.kernel.tolist() == ["a", "b", "c"]
    assert [launch.info for launch in opened.all_launches[:2]] == [early.info, info]
    assert late.info == info


def test_an_index_of_several_chunks_is_read_while_it_grows(tmp_path):
    writer = TraceWriter(tmp_path)
    for step in range(1, 4):
        writer.extend(tiny(kernel=f"{step}.{n}" * 200) for n in range(150))
        assert len(lab.open(tmp_path)) == 150 * step
    (tmp_path / "index/c.0.0").unlink()
    with pytest.raises(lab.TraceError, match="missing"):
        lab.open(tmp_path)


@pytest.mark.parametrize("array", ["cells", "warps", "index"])
def test_damage_to_an_unfinished_trace_is_reported(tmp_path, array):
    TraceWriter(tmp_path).append(tiny())
    tail = tmp_path / array / "tail.0"
    tail.write_bytes(tail.read_bytes()[:20] + b"x" + tail.read_bytes()[21:])
    with pytest.raises(lab.TraceError, match="damaged"):
        first_address(lab.open(tmp_path)[0])


def test_reading_and_saving_again_take_a_fraction_of_the_records(saved, large, tmp_path):
    next(large.batches("dmat"))
    tracemalloc.start()
    try:
        events = sum(len(run.decode(["site"])) for run in saved.runs("dmat", 8192))
        lab.Trace([saved]).save(tmp_path / "copy.zarr")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert events == 256 * 8 * 511
    assert peak < large.host_bytes / 2


def test_runs_pickle_small_and_decode_alone(saved, large):
    for launch, most in ((saved, 4200), (large, 1.1 * 65536 * 16)):
        pickles = [pickle.dumps(run) for run in launch.runs("dmat")]
        assert max(map(len, pickles)) < most
        batches = [pickle.loads(each).decode(["addr", "clock"]) for each in pickles]
        addresses = np.concatenate([batch.fields["addr"][:, 0] for batch in batches])
        np.testing.assert_array_equal(addresses, tiled_addresses(*SHAPE).ravel())
        starts = np.concatenate([batch.warps.start_time for batch in batches])
        np.testing.assert_array_equal(starts, large.warps("dmat").start_time)


def test_damage_spoils_only_the_runs_that_it_touches(saved, tmp_path):
    (tmp_path / "run.zarr/cells/c.9.0").write_bytes(
        (tmp_path / "run.zarr/cells/c.8.0").read_bytes()
    )
    assert len(saved.records("dmat", blocks=0, fields="site")) == 8 * 511
    with pytest.raises(lab.TraceError, match="fail their checksum"):
        list(map(len, saved.batches("dmat", [])))


def test_a_worker_that_cannot_reach_the_trace_says_so(saved, tmp_path):
    run = pickle.dumps(saved.runs("dmat")[0])
    (tmp_path / "run.zarr").rename(tmp_path / "elsewhere")
    with pytest.raises(lab.TraceError, match="workers need a shared folder or a URL"):
        pickle.loads(run).decode()


def test_the_dataset_computes_on_a_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    launch = tiled_launch(36, 8, 127)
    expected = tiled_addresses(36, 8, 127).max((1, 2))
    paths = [tmp_path / "run.zarr", tmp_path / "run.zip", f"memory://{tmp_path.name}/run.zarr"]
    for path in paths:
        lab.Trace([launch]).save(path)
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(n_workers=1, **options) as cluster, distributed.Client(cluster):
        for each in (launch, *(lab.open(path)[0] for path in paths)):
            found = each["dmat"].addr.sel(lane=0).max(["warp", "event"]).compute()
            np.testing.assert_array_equal(found, expected)
