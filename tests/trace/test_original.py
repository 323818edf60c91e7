"""Traces of the original Neutrino: its real output, and files written here as it writes them."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import neutrino_lab as lab

CASE = Path(__file__).parents[1] / "cases/upstream-trace"
RUN = CASE / "Jan02_072803_800"
RESULTS = sorted(RUN.glob("result/*.bin"))

BLOCK_SCHED = """
regs = 2
[probe.enter]
level = "warp"
pos = "kernel"
before = "mov.u64 %NR0, %clock64;"
after = '''mov.u64 %NR1, %clock64; sub.u64 %NR1, %NR1, %NR0;
{ .reg .b32 %e, %s; cvt.u32.u64 %e, %NR1; mov.u32 %s, %smid;
SAVE [ block_sched ] { %e, %NR0, %s } }'''
[map.block_sched]
level = "warp"
type = "array"
size = 16
cap = 1
regs = { elapsed = ["u32", "None"], start = ["u64", "None"], cuid = ["u32", "None"] }
"""
ARTIFACT = """
[log]
position = "st.global"
datamodel = "thread:8:count"
before = "SAVE.u64 {ADDR};"
"""
AMD = """
[sched]
position = "kernel"
datamodel = "warp:16"
after = "S_MEMREALTIME gend; SAVE.u64 {gstart, gend};"
"""


def write_run(folder, probe, blocks, threads, size, data):
    for name in ("result", "kernel"):
        (folder / name).mkdir()
    (folder / "probe.toml").write_text(probe)
    header = struct.pack("<8I2Q", blocks, 1, 1, threads, 1, 1, 0, 1, size, 48)
    (folder / "result/0.5.bin").write_bytes(header + bytes(data))
    return lab.open(folder)[0]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(RUN, tmp_path / "run")


def check_values(trace):
    assert len(trace) == 2
    for launch in trace:
        stores = launch.records("stores")
        thread = stores.grid * 256 + stores.warp * 32 + stores.lane
        assert thread.tolist() == list(range(1024))
        assert (stores["where"] == 0x7FDAD5E00000 + 4 * thread).all()
        assert launch.warps("ends").event_count.tolist() == [[1] * 8] * 4


@pytest.mark.parametrize("path", [CASE, RUN, RESULTS], ids=["runs", "run", "files"])
def test_the_originals_output(path):
    check_values(trace := lab.open(path))
    table = trace.launches
    assert table.iloc[0, :3].tolist() == ["inc", (4, 1, 1), (256, 1, 1)]
    assert table.duration_us.tolist() == [26.272, 14.784]
    assert table.start_us.tolist() == [0, 695.04]
    assert "rank" not in table
    assert ".visible .entry inc(" in trace[0].code.assembly


def test_clocks_count_from_their_origin_and_nothing_is_made_up():
    (launch,) = lab.open(RESULTS[0])
    words = np.fromfile(RESULTS[0], "<u8", offset=64)
    stores, ends = launch["stores"], launch["ends"]
    assert ((stores.when + stores.when.origin).values.ravel() == words[:4096:4]).all()
    assert ((ends.tick + ends.tick.origin).values.ravel() == words[4096::2]).all()
    assert (ends.sm.values.ravel() == words[4097::2]).all()
    assert not {"sm", "start_clock", "start_time"} & set(stores)
    assert "not recorded" in stores.omissions


def test_it_can_be_zipped_and_converted(copy, tmp_path):
    check_values(lab.open(shutil.make_archive(tmp_path / "old", "zip", tmp_path, "run")))
    lab.open(copy).save(tmp_path / "new.zarr")
    check_values(lab.open(tmp_path / "new.zarr"))
    with pytest.raises(lab.TraceError, match="left alone"):
        lab.open(copy).save(copy)


def test_a_killed_run_and_unprobed_launches(copy):
    log = (copy / "event.log").read_text()
    fallback = "[exec] funcmap-find 0x1 fail\n[exec] backup 2 1 1 block 64 1 1 shared 0\n"
    named = "[mod] cuModuleGetFunction func 0x1 mod 0x2 name gemm\n"
    (copy / "event.log").write_bytes((named + fallback + log[:-420]).encode() + b"\xff")
    (copy / "result/10.5.bin").write_bytes(RESULTS[0].read_bytes()[:-8])
    check_values(trace := lab.open(copy))
    assert trace.launches.kernel.tolist() == ["gemm", "inc", "inc", "inc"]
    assert trace.launches.grid_dim[0] == (2, 1, 1)
    assert "result/10.5.bin cannot be read: it is cut short" in repr(trace)


@pytest.mark.parametrize("text", [None, "", "[map", "[map.a]\nlevel = 'warp'"])
def test_a_run_needs_its_probe(copy, text):
    (copy / "probe.toml").unlink()
    if text is not None:
        (copy / "probe.toml").write_text(text)
    with pytest.raises(lab.TraceError, match="is damaged"):
        lab.open(copy)


def test_block_sched_gives_block_times(tmp_path):
    rows = [(9000, 50, 3), (9010, 60, 3), (500, 7, 1), (490, 8, 1)]
    data = b"".join(struct.pack("<Q2I", *row) for row in rows)
    launch = write_run(tmp_path, BLOCK_SCHED, 2, 64, 16 | 32 << 32, data)
    assert launch["block_sched"].sm.values.tolist() == [[3, 3], [1, 1]]
    times = lab.analysis.block_times(launch)
    assert (times.cycles.tolist(), times.sm.tolist()) == ([70, 17], [3, 1])


@pytest.mark.parametrize("size", [24, 2 * 40 * 24], ids=["per thread", "whole"])
def test_the_artifact_with_a_partial_warp_and_padding(tmp_path, size):
    slots = np.zeros((2, 40, 3), "<u8")
    slots[0, 39], slots[1, 2] = [5, 0, 0], [0, 1 << 40, 0]
    records = write_run(tmp_path, ARTIFACT, 2, 40, size, slots).records("log")
    assert records.values.tolist() == [[0, 1, 0, 7, 5], [1, 0, 0, 2, 0], [1, 0, 1, 2, 1 << 40]]


def test_a_map_with_no_records(tmp_path):
    assert write_run(tmp_path, ARTIFACT, 2, 40, 0, b"").records("log").empty


def test_wavefronts_of_a_probe_that_does_not_compile(tmp_path):
    launch = write_run(tmp_path, AMD, 1, 128, 16, np.arange(1, 5, dtype="<u8"))
    assert launch.records("sched")[["warp", "word0", "word1"]].values.tolist() == [
        [0, 1, 2],
        [1, 3, 4],
    ]
