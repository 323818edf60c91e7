import errno
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import neutrino_lab as lab
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch, Trace, opening
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.storage import TraceWriter, maps
from tests.trace.synthetic import (
    CODE,
    ON_CPU,
    access,
    block_sched_launch,
    dmat_launch,
    launch_of,
    tiled_launch,
    unprobed_launch,
)

FILES = [
    *("zarr.json", "cells/zarr.json", "warps/zarr.json", "index/zarr.json"),
    *("cells/c.0.0", "cells/c.1.0", "warps/c.0.0", "index/c.0.0"),
]


def tiny(address=256, **options):
    return dmat_launch([[[access(1, address)]]], **options)


def first_address(trace):
    return trace[0].records("dmat").addr[0]


def read_all(path):
    return [[*launch.batches(name)] for launch in lab.open(path) for name in launch]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def edit_json(path, edit):
    data = json.loads(path.read_text())
    edit(data)
    path.write_text(json.dumps(data))


@pytest.fixture(scope="module")
def trace():
    launches = [
        tiny(dropped=6, kernel="naïve<float>\n"),
        unprobed_launch("gemm", reason="It has no PTX."),
        tiled_launch(36, 8, 127),
        block_sched_launch([[0, 5]], [[90, 80]], 3, **ON_CPU),
    ]
    return Trace(launches, ["A note."])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.zarr"


@pytest.fixture
def saved(trace, path):
    trace.save(path)
    return path


def test_round_trip(trace, saved):
    opened = lab.open(saved)
    assert opened.notes == ["A note."]
    pd.testing.assert_frame_equal(opened.launches, trace.launches)
    for after, before in zip(opened, trace, strict=True):
        assert (after.info, after.probes) == (before.info, before.probes)
        assert after.device.properties == before.device.properties
        assert vars(after.code) == vars(before.code)
        for name in before:
            assert after.maps[name].layout == before.maps[name].layout
            np.testing.assert_equal(vars(after.maps[name].streams), vars(before.maps[name].streams))
    assert opened[0].code is opened[1].code


def test_empty_trace(path):
    Trace().save(path)
    assert repr(lab.open(path)) == "No kernel was launched."


def test_zarr_reads_a_trace(trace, saved):
    group = zarr.open_group(saved, mode="r")
    assert sorted(str(file.relative_to(saved)) for file in saved.rglob("*.*")) == sorted(FILES)
    assert group.attrs["format_version"] == 1
    streams = [records.streams for launch in trace for records in launch.maps.values()]
    np.testing.assert_array_equal(group["cells"][:], np.concatenate([s.cells for s in streams]))
    assert group["warps"][0, 2:].tolist() == [len(streams[0].cells), 1, 6]
    index = group["index"][:].tobytes().decode()
    assert index.count(json.dumps(CODE.assembly)) == index.count("# probe dmat") == 1
    assert index.count('"encoding":["cells",1]') == 3


def test_many_launches_share_files(path):
    Trace([tiny(), tiny(512)] * 1500).save(path)
    files = [content for content in contents(path).values() if content]
    assert len(files) < 25
    assert sum(map(len, files)) < 100_000
    assert first_address(lab.open(path)[-1:]) == 512


def test_home_folder_and_missing_parents(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Trace([tiny()]).save("~/a/b.zarr")
    assert first_address(lab.open("~/a/b.zarr")) == first_address(lab.open(tmp_path / "a/b.zarr"))


def test_save_through_a_link_keeps_the_link(saved):
    link = saved.with_name("latest")
    link.symlink_to(saved)
    Trace([tiny(512)]).save(link)
    assert link.is_symlink()
    assert first_address(lab.open(saved)) == 512


def test_save_over_its_own_path(saved):
    opened = lab.open(saved)[1:]
    opened.save(saved)
    assert len(lab.open(saved)) == 2
    assert list(saved.parent.iterdir()) == [saved]
    for trace in (opened, lab.open(saved)):
        assert trace[1].records("block_sched").elapsed.tolist() == [90, 80]


def test_records_do_not_change_when_the_path_is_overwritten(path):
    Trace([tiny(256)]).save(path)
    opened = lab.open(path)
    Trace([tiny(512)]).save(path)
    with pytest.raises(TraceError, match="replaced after it was opened"):
        first_address(opened)


@pytest.mark.parametrize("name", ["notes.txt", "cells/notes.txt", "plots/a.png", "c.0.0/a"])
def test_a_trace_with_the_users_files_is_not_replaced(saved, name):
    (saved / name).parent.mkdir(exist_ok=True)
    (saved / name).write_text("mine")
    before = contents(saved.parent)
    with pytest.raises(TraceError, match="no part of a trace"):
        Trace().save(saved)
    assert contents(saved.parent) == before


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("mine"),
        lambda path: (path / "data").mkdir(parents=True),
        lambda path: zarr.open_group(path, mode="w"),
    ],
)
def test_what_is_not_a_trace_is_neither_replaced_nor_opened(path, make):
    make(path)
    before = contents(path.parent)
    with pytest.raises(TraceError, match="is not a trace, so it was left alone"):
        Trace().save(path)
    with pytest.raises(TraceError, match="is not a neutrino_lab trace"):
        lab.open(path)
    assert contents(path.parent) == before


def test_an_empty_folder_is_used_unless_it_is_the_working_directory(path, monkeypatch):
    path.mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(path)
        with pytest.raises(TraceError, match="working directory"):
            Trace().save("")
    Trace([tiny()]).save(path)
    assert len(lab.open(path)) == 1


@pytest.mark.parametrize("method", ["write_bytes", "rename"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_at_any_step_keeps_the_old_trace(saved, method, error, monkeypatch):
    owner = Path if method == "write_bytes" else os
    before, real = contents(saved.parent), getattr(owner, method)
    countdown = []

    def failing(*arguments):
        if countdown and countdown.pop():
            raise error
        return real(*arguments)

    monkeypatch.setattr(owner, method, failing)
    for step in range({"write_bytes": 10, "rename": 2}[method]):
        countdown[:] = [True] + [False] * step
        with pytest.raises(TraceError if isinstance(error, OSError) else type(error)) as raised:
            Trace([tiny(512)]).save(saved)
        assert error is raised.value or f"'{saved}': No space left" in str(raised.value)
        assert contents(saved.parent) == before


def test_launches_can_be_read_while_they_are_written(path):
    with TraceWriter(path) as writer:
        assert len(lab.open(path)) == 0
        writer.append(tiny(256))
        early = lab.open(path)
        writer.extend([tiled_launch(36, 8, 127), tiny(512)], ["A note."])
    assert (len(early), first_address(early)) == (1, 256)
    assert "had not finished" in early.notes[0]
    assert (len(read_all(path)), lab.open(path).notes) == (3, ["A note."])
    with pytest.raises(TraceError, match="is closed"):
        writer.append(tiny())
    with pytest.raises(TraceError, match="is not empty"):
        TraceWriter(path)


KILLED_WRITER = """
import os, signal, sys
from neutrino_lab.trace.storage import TraceWriter, array_writer
from tests.trace.synthetic import access, dmat_launch, tiled_launch

def dying(write):
    def write_half_and_die(path, content):
        if sys.argv[2] not in str(path):
            return write(path, content)
        write(path, memoryview(bytes(content)[:-3]))
        os.kill(os.getpid(), signal.SIGKILL)
    return write_half_and_die

writer = TraceWriter(sys.argv[1])
writer.append(dmat_launch([[[access(1, 256)]]]))
array_writer.append_to = dying(array_writer.append_to)
array_writer.Path.write_bytes = dying(array_writer.Path.write_bytes)
writer.append(tiled_launch(36, 8, 127))
"""


@pytest.mark.parametrize("file", ["cells/c.0.0", "cells/zarr.json", "warps/tail.0", "index/tail.0"])
def test_a_killed_writer_leaves_its_committed_launches(path, file, pytestconfig):
    command = [sys.executable, "-c", KILLED_WRITER, path, file]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -9
    opened = lab.open(path)
    assert (len(opened), first_address(opened)) == (1, 256)
    opened.save(path)


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[0 if file.suffix == ".json" else len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        flip_a_bit,
        lambda file: file.write_bytes(file.read_bytes()[:-9]),
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(bytes(4)),
        lambda file: file.write_bytes(b"[]"),
    ],
)
def test_damage_is_reported(saved, file, damage):
    damage(saved / file)
    with pytest.raises(TraceError, match="damaged"):
        read_all(saved)


def test_a_missing_chunk_is_found_on_opening(saved):
    (saved / "cells/c.1.0").unlink()
    with pytest.raises(TraceError, match=r"chunk cells/c\.1\.0 is missing"):
        lab.open(saved)


def test_a_sound_chunk_in_the_wrong_place(saved):
    shutil.copy(saved / "cells/c.0.0", saved / "cells/c.1.0")
    with pytest.raises(TraceError, match="fail their checksum"):
        read_all(saved)


@pytest.mark.parametrize("array", ["cells", "warps", "index"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data["codecs"].append({"name": "numcodecs.pickle"}),
        lambda data: data.update(data_type="float32"),
        lambda data: data["shape"].__setitem__(0, data["shape"][0] - 1),
        lambda data: data["shape"].__setitem__(0, 10**30),
    ],
)
def test_changed_array_metadata(saved, array, edit):
    edit_json(saved / array / "zarr.json", edit)
    with pytest.raises(TraceError, match="damaged"):
        read_all(saved)


def test_newer_format(saved):
    edit_json(saved / "zarr.json", lambda data: data["attributes"].update(format_version=2))
    with pytest.raises(TraceError, match=r"format version 2.*Upgrade"):
        lab.open(saved)


def test_newer_encoding(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(maps, "ENCODING_VERSION", 99)
        Trace([tiny()]).save(path)
    with pytest.raises(TraceError, match=r"Map 'dmat'.*'cells', version 99\. Upgrade"):
        lab.open(path)


@pytest.mark.parametrize(
    ("count", "value"),
    [
        *(("cell_count", n) for n in (0, -1, 2, 1 << 62)),
        *(("event_count", n) for n in (-1, 0, 2, 1 << 40)),
        ("dropped", -1),
    ],
)
def test_inconsistent_counts(path, count, value):
    records = tiny().maps["dmat"]
    streams = replace(records.streams, **{count: np.array([value])})
    Trace([launch_of(MapRecords(records.layout, (1, 1), lambda: streams))]).save(path)
    with pytest.raises(TraceError, match="damaged"):
        read_all(path)


@pytest.mark.parametrize("change", [{"cells": 1}, {"cells": (1 << 63) - 1}, {"mask_word": 99}])
def test_unsound_layout(path, change):
    records = tiny().maps["dmat"]
    event, *notes = records.layout.forms
    layout = replace(records.layout, forms=(replace(event, **change), *notes))
    named = {"dmat": MapRecords(layout, (1, 1), lambda: records.streams)}
    Trace([Launch(tiny().info, CODE, named)]).save(path)
    with pytest.raises(TraceError, match="layout of map 'dmat' is damaged"):
        read_all(path)


def test_bad_paths(path):
    with pytest.raises(TraceError, match="There is no trace at"):
        lab.open(path)
    with pytest.raises(TraceError, match="a string or a Path"):
        lab.open(None)
    path.write_text("a file")
    with pytest.raises(TraceError, match="Cannot write the trace"):
        Trace().save(path / "run.zarr")


def test_examples(saved, monkeypatch):
    lab.open(saved).save(saved.with_suffix(".zip"))
    monkeypatch.setattr(opening, "EXAMPLES", saved.parent)
    assert first_address(lab.example("run")) == 256
    with pytest.raises(TraceError, match=r"no example 'ran'\. The examples are: run\."):
        lab.example("ran")
