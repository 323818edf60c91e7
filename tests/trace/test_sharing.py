"""Zip files, URLs, traces without source, and a job's traces as one."""

import pickle
import shutil
import zipfile
from dataclasses import replace

import fsspec
import pytest
import zarr

import neutrino_lab as lab
from neutrino_lab.trace.metadata import Origin
from neutrino_lab.trace.ranks import this_process
from neutrino_lab.trace.storage import TraceWriter
from tests.trace.synthetic import access, dmat_launch, latency_launch, tiled_launch


def tiny(address=256, notes=(), **options):
    return lab.Trace([dmat_launch([[[access(1, address)]]], **options)], notes)


def addresses(trace):
    return [launch.records("dmat").addr[0] for launch in trace]


@pytest.fixture(params=["{}", "file://{}", "memory://{}"], ids=["local", "file", "memory"])
def root(request, tmp_path):
    return request.param.format(tmp_path)


def listing(root):
    fs, path = fsspec.url_to_fs(root)
    return sorted(name.rpartition("/")[2] for name in fs.ls(path, detail=False))


@pytest.mark.parametrize("name", ["run.zarr", "run.zip", "run [1].zarr", "RUN [1].ZIP"])
def test_save_open_and_replace(root, name):
    path = f"{root}/{name}"
    if root.startswith("memory") and "[" in name:
        with pytest.raises(lab.TraceError, match="for a pattern"):
            tiny().save(path)
        return
    lab.Trace([tiled_launch(36, 8, 127), *tiny(512), latency_launch({1: [5]})]).save(path)
    opened = lab.open(path)[1:]
    opened.save(path)
    for trace in (opened, lab.open(path), pickle.loads(pickle.dumps(lab.open(path)))):
        assert addresses(trace[:1]) == [512]
        assert trace[1].records("latency").cycles.tolist() == [5]
    assert listing(root) == [name]


def test_a_writer_delivers_when_it_is_closed(root):
    with TraceWriter(f"{root}/run.zip") as writer:
        stored = writer.extend(tiny(512))
    assert addresses(stored) == addresses(lab.open(f"{root}/run.zip")) == [512]


def test_other_files_are_not_replaced(root):
    with fsspec.open(f"{root}/mine.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("thesis.tex", "text")
    with fsspec.open(f"{root}/text.zip", "wb") as file:
        file.write(b"text")
    for path in (f"{root}/mine.zip", f"{root}/text.zip", root):
        with pytest.raises(lab.TraceError, match="left alone"):
            tiny().save(path)
        with pytest.raises(lab.TraceError, match=r"not a neutrino_lab trace|not a zip file"):
            lab.open(path)
    assert listing(root) == ["mine.zip", "text.zip"]


def test_zarr_reads_the_zip_and_a_zipped_folder_opens(tmp_path):
    tiny().save(tmp_path / "run.zip")
    with zarr.storage.ZipStore(tmp_path / "run.zip") as store:
        assert zarr.open_group(store, mode="r")["cells"][1:].any()
    tiny(512).save(tmp_path / "run.zarr")
    by_hand = shutil.make_archive(tmp_path / "sent", "zip", tmp_path, "run.zarr")
    assert addresses(lab.open(by_hand)) == [512]


def test_every_damaged_byte_of_a_zip_is_harmless_or_reported(tmp_path):
    tiny().save(path := tmp_path / "run.zip")
    whole, reported = path.read_bytes(), 0
    for at in range(0, len(whole), len(whole) // 150):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 9]) + whole[at + 1 :]):
            path.write_bytes(content)
            try:
                assert addresses(lab.open(path)) == [256]
            except lab.TraceError:
                reported += 1
    assert reported > 250


def test_an_unknown_protocol():
    with pytest.raises(lab.TraceError, match="'nosuch://run' cannot be used"):
        lab.open("nosuch://run")


def test_source_is_left_out(tmp_path):
    trace = tiny(origin=Origin("train.py", 3, "secret(x)"))
    secrets = ["secret(x)", "load(A)", "// tiled", "# probe dmat"]
    for source in (False, True):
        trace.save(tmp_path / "run.zarr", source=source)
        index = zarr.open_group(tmp_path / "run.zarr", mode="r")["index"][:].tobytes().decode()
        assert [secret in index for secret in secrets] == [source] * 4
    bare = trace.without_source()
    assert bare[0].sites.equals(trace[0].sites)
    assert bare[0].origin == replace(trace[0].origin, code="")
    assert "were left out" in repr(bare)


def test_a_jobs_traces_open_as_one(root):
    for rank, suffix in ((10, "zarr"), (2, "zip"), (0, "zarr")):
        notes = ["Tuned.", *["Late."] * (rank == 2)]
        tiny(256 + rank, notes, rank=rank, host=f"node{rank // 8}").save(f"{root}/r{rank}.{suffix}")
    with fsspec.open(f"{root}/log.txt", "w") as file:
        file.write("text")
    for paths in (root, f"{root}/r*", [f"{root}/r10.zarr", f"{root}/r2.zip", root]):
        job = lab.open(paths)
        assert addresses(job) == [256, 258, 266]
        assert job.launches[["rank", "host"]].values.tolist() == [
            [0, "node0"],
            [2, "node0"],
            [10, "node1"],
        ]
        assert job.notes == ["Tuned.", "r2.zip: Late."]
    assert job.summary() == "The trace has 3 launches from 3 ranks: 3 probed."
    assert addresses(job.select(rank=[2, 10], host="node0")) == [258]


def test_traces_without_ranks_are_numbered(tmp_path):
    for number in (10, 9):
        tiny(number).save(tmp_path / f"part{number}")
    job = lab.open(tmp_path)
    assert (addresses(job), job.launches["rank"].tolist()) == ([9, 10], [0, 1])
    assert "from part9 to part10" in job.notes[0]


def test_no_rank_is_lost_in_silence(tmp_path):
    for name in "ab":
        tiny().save(tmp_path / name)
    (tmp_path / "b/zarr.json").unlink()
    for paths in (tmp_path, tmp_path / "*", [tmp_path / "a", tmp_path / "c"], [], tmp_path / "x*"):
        with pytest.raises(lab.TraceError):
            lab.open(paths)


def test_the_innermost_launcher_gives_the_rank(monkeypatch):
    monkeypatch.setattr("os.environ", {"RANK": ""})
    assert this_process() == (None, "")
    monkeypatch.setattr("os.environ", {"SLURM_PROCID": "1", "RANK": "9"})
    assert this_process()[0] == 9
