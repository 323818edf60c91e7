"""A warp that is longer than a chunk is read in pieces, each from a bookmark."""

import pickle

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.trace import chunking, long_warp, native
from tests.trace.synthetic import tiled_launch

SOURCE = """
__global__ void walk(const volatile int* x, const int* places, int steps) {{
    int place = places[threadIdx.x], lane = threadIdx.x % 32;
    #pragma unroll 1
    for (int step = 0; step < steps; step++, place += 3)
        if ({condition}) x[place], x[place + 7], x[threadIdx.x + step];
}}"""
STEPS, THREADS = 20, 64
#: A whole warp notes its pattern once and shares records. In the others, lane 0 does not lead.
CONDITIONS = ["step >= 0", "lane >= 3", "step < 5 + lane"]


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize(("spacing", "place"), [(1, "memory"), (4, "disk"), (7, "pickle")])
def test_pieces_hold_the_addresses_that_were_read(condition, spacing, place, monkeypatch, tmp_path):
    places = np.random.default_rng(0).integers(0, 999, THREADS, np.int32)
    kernel = lab.Kernel(SOURCE.format(condition=condition), backend="cpu")
    with lab.profile("dmat", lines="6") as trace:
        kernel[2, THREADS](np.zeros(2000, np.int32), places, STEPS)
    if place == "disk":
        trace.save(tmp_path)
        trace = lab.open(tmp_path)
    monkeypatch.setattr(chunking, "CHUNK_VALUES", 5 * 32)
    monkeypatch.setattr(long_warp, "BOOKMARK_EVENTS", spacing)
    addr = trace[0]["dmat"].addr
    if place == "pickle":
        addr = pickle.loads(pickle.dumps(addr))

    step, access = np.divmod(np.arange(3 * STEPS)[:, None], 3)
    threads = np.arange(THREADS).reshape(2, 1, 32)
    words = np.where(access == 2, threads + step, places[threads] + 3 * step + 7 * access)
    is_active = eval(condition, {"step": step, "lane": np.arange(32)})
    expected = np.where(is_active, 4 * (words - places[31]), np.nan)
    addr = addr - float(addr[0, 0, 0, 31])
    np.testing.assert_array_equal(addr, [expected] * 2)
    np.testing.assert_array_equal(addr[1, 1, 55:20:-11], expected[1, 55:20:-11])


@pytest.mark.parametrize("warps", [1, 8])
def test_a_reduction_passes_over_each_record_a_few_times(warps, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_VALUES", 64 * 32)
    monkeypatch.setattr(long_warp, "BOOKMARK_EVENTS", 16)
    launch, call, passed = tiled_launch(1, warps, 1000), native.call, []

    def counting(name, cells, *arguments):
        progress = arguments[8] if name == "decode" else np.zeros(1)
        before, result = progress[0], call(name, cells, *arguments)
        passed.append((progress[0] - before) * len(arguments[0]))
        return result

    monkeypatch.setattr(native, "call", counting)
    assert int(launch["dmat"]["nbytes"].sum()) == warps * 2001 * 32 * 16
    assert 1 < sum(passed) / len(launch.maps["dmat"].streams.cells) < 2.5
