"""Where a run's records go: to the path that it is saved at, or to disk past the host's budget."""

import errno
import gc
import signal
import subprocess
import sys
import tempfile

import numpy as np
import psutil
import pytest

import neutrino_lab as lab
from neutrino_lab.engine import host_memory, ledger
from neutrino_lab.trace.storage.array_writer import ArrayWriter

FILL = "__global__ void fill(int* x) { x[blockIdx.x * 32 + threadIdx.x] += 1; }"
KILLED = f"""
import os, sys, time, numpy as np, neutrino_lab as lab
fill = lab.Kernel({FILL!r}, backend=sys.argv[2])
with lab.profile("dmat", save=sys.argv[1]):
    for blocks in (1, 2, 3):
        fill[blocks, 32](np.zeros(96, np.int32))
    while len(lab.open(sys.argv[1])) < 3:
        time.sleep(0.1)
    os.kill(os.getpid(), 9)
"""


def run(backend, sizes, between=lambda: None, **options):
    fill, values = lab.Kernel(FILL, backend=backend), np.zeros(32 * max(sizes), np.int32)
    with lab.profile("dmat", **options) as trace:
        for blocks in sizes:
            fill[blocks, 32](values)
            between()
    assert values[0] == len(sizes)
    return trace


def accesses(trace):
    return [len(launch.records("dmat")) // 64 for launch in trace]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: list(tmp_path.glob("neutrino-trace-*"))


@pytest.fixture
def fill_the_disk(monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    return lambda: monkeypatch.setattr(ArrayWriter, "append", no_room)


def test_a_saved_run_equals_its_trace_and_replaces_an_older_one(backend, tmp_path):
    run(backend, [5], save=tmp_path / "run.zarr")
    trace = run(backend, [1, 2, 3], save=tmp_path / "run.zarr", skip=1)
    opened = lab.open(tmp_path / "run.zarr")
    assert [x.info for x in opened.all_launches] == [x.info for x in trace.all_launches]
    assert (accesses(opened), accesses(trace), opened.notes) == ([2, 3], [2, 3], trace.notes)
    assert not any(launch.host_bytes for launch in trace)


def test_saving_never_replaces_what_is_not_a_trace(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(lab.TraceError, match="is not a trace"), lab.profile(save=tmp_path):
        pytest.fail("The block ran.")
    assert (tmp_path / "thesis.tex").exists()
    run("cpu", [1])


def test_a_killed_run_opens(backend, tmp_path):
    command = [sys.executable, "-c", KILLED, tmp_path / "run.zarr", backend]
    assert subprocess.run(command, timeout=120).returncode == -signal.SIGKILL
    trace = lab.open(tmp_path / "run.zarr")
    assert accesses(trace) == [1, 2, 3]
    assert "had not finished" in trace.notes[0]


def test_a_full_disk_ends_the_saving_and_not_the_program(tmp_path, fill_the_disk):
    trace = run("cpu", [1, 2, 3], fill_the_disk, save=tmp_path / "run.zarr")
    assert accesses(trace) == [1, 2, 3]
    assert "No space left on device" in trace.notes[-1]
    assert accesses(lab.open(tmp_path / "run.zarr")) == [1]


def test_records_past_the_budget_spill_and_go_with_the_trace(backend, temporary):
    sizes = [8, 9, 10, 11] * 4
    trace = run(backend, sizes, max_host_bytes="4kB")
    assert 0 < sum(launch.host_bytes for launch in trace) <= 4000
    assert accesses(trace) == sizes
    assert len(temporary()) == 1
    del trace
    run(backend, [1])
    gc.collect()
    assert not temporary()


def test_records_that_fit_nowhere_are_listed_as_lost(temporary, fill_the_disk):
    fill_the_disk()
    trace = run("cpu", [8, 200], max_host_bytes="4kB")
    assert trace.launches.status.tolist() == ["probed", "skipped"]
    assert "No space left on device" in trace.notes[-1]


def test_the_default_budget_is_a_quarter_of_what_is_free(temporary, monkeypatch):
    monkeypatch.setattr(ledger, "_STEP_BYTES", 500)
    for free, spills in ((10**6, False), (12_000, True)):
        monkeypatch.setattr(host_memory, "available_bytes", lambda free=free: free)
        trace = run("cpu", [8] * 12)
        assert sum(launch.host_bytes for launch in trace) <= free / 3
        assert bool(temporary()) == spills


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/docker/unseen",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_bounds_the_free_memory(tmp_path, monkeypatch, line, folder, names):
    monkeypatch.setattr(host_memory, "_OWN_GROUPS", own := tmp_path / "own")
    monkeypatch.setattr(host_memory, "_GROUPS", tmp_path)
    own.write_text(f"3:cpu,cpuacct:/\n{line}\n")
    assert host_memory.available_bytes() == pytest.approx(psutil.virtual_memory().available, 0.5)
    (group := tmp_path / folder).joinpath("step").mkdir(parents=True)
    (group / "step" / "memory.max").write_text("max\n")
    (group / names[0]).write_text("9000\n")
    (group / names[1]).write_text("5000\n")
    (group / "memory.stat").write_text(f"anon 4000\n{names[2]} 700\n")
    assert host_memory.available_bytes() == 4700
