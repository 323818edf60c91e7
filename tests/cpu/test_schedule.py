"""Thread coordinates, clocks, and the placement of blocks."""

import numpy as np
import pytest

from neutrino_lab.engine.cpu import SCHEDULE, SM_COUNT
from neutrino_lab.engine.cpu import program as program_module
from tests.cpu.support import cuda, launch, per_thread, ptx_kernel

SMID = """__device__ int smid() { int id; asm("mov.u32 %0, %%smid;" : "=r"(id)); return id; }"""


def test_coordinates_in_three_dimensions():
    body = """int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        unsigned lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane));
        out[block * 70 + thread] += 1 + lane;"""
    out = np.zeros((9 * 8 * 11, 70), np.int32)
    launch(cuda("int* out", body), (9, 8, 11), (5, 7, 2), out)
    assert (out == 1 + np.arange(70) % 32).all()


@pytest.mark.parametrize("name", ["eq", "lt", "le", "gt", "ge"])
def test_lane_masks(name):
    holds = getattr(int, f"__{name}__")
    expected = [sum(holds(other, lane) << other for other in range(32)) for lane in range(32)]
    assert per_thread(f"mov.u32 %r0, %lanemask_{name};") == expected


def test_clocks_count_instructions():
    body = """mov.u64 %rd1, %clock64; add.u32 %r1, %t, 1; bra next;
        next: mov.u64 %rd2, %globaltimer; sub.u64 %rd1, %rd2, %rd1; cvt.u32.u64 %r0, %rd1;"""
    assert per_thread(body) == [3] * 32
    assert launch(ptx_kernel("ret;"), 1, 64, np.zeros(1)) == 4


def test_a_warp_runs_its_branches_one_after_the_other():
    body = """setp.lt.u32 %p1, %t, 8; @%p1 bra low;
        mov.u32 %r0, %clock; bra end;
        low: mov.u32 %r0, %clock;
        end:"""
    assert per_thread(body, 64) == [8] * 8 + [6] * 56


def test_barriers_align_the_clocks_of_a_block():
    body = """setp.lt.u32 %p1, %t, 32; @%p1 bra wait;
        add.u32 %r1, %t, 1; add.u32 %r1, %t, 1;
        wait: bar.sync 0; mov.u32 %r0, %clock;"""
    assert per_thread(body, 64) == [9] * 64


@pytest.mark.parametrize("wave_bytes", [1 << 28, 1 << 19])
def test_blocks_follow_each_other_in_their_slots(wave_bytes, monkeypatch):
    monkeypatch.setattr(program_module, "_WAVE_BYTES", wave_bytes)
    body = """long long start = clock64();
        for (int i = 0; i < blockIdx.x % 7; ++i) __nanosleep(1);
        out[blockIdx.x] = make_int4(smid(), start, clock64(), 0);"""
    slots = 2 * SM_COUNT
    out = np.zeros((3 * slots + 5, 4), np.int32)
    duration = launch(cuda("int4* out", body, SMID), len(out), 1024, out)
    sm, start, end, _ = out.T
    assert f"mod {SM_COUNT}" in SCHEDULE
    assert (sm == np.arange(len(out)) % SM_COUNT).all()
    assert len(set(start[:slots])) == 1
    (gap,) = set(start[slots:] - end[:-slots])
    assert gap > 0
    assert duration == end.max() + gap - start[0]


def test_progress_ends_with_the_total(monkeypatch):
    monkeypatch.setattr(program_module, "_PROGRESS_SECONDS", 0)
    reports = []
    launch(ptx_kernel(""), 70, 1024, np.zeros(1), progress=lambda *report: reports.append(report))
    assert sorted(reports) == reports
    assert set(reports) == {(0, 70), (32, 70), (64, 70), (70, 70)}


def test_an_endless_kernel_reports_progress_and_can_be_interrupted():
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        launch(ptx_kernel("again: bra again;"), 1, 32, np.zeros(1), progress=interrupt)
