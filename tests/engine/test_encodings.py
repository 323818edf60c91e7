"""Whichever encoding an access takes, it decodes to exactly the addresses that were read.

The memory lies across a 4 GiB boundary, so that lanes and steps differ in their high words.
"""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import neutrino_lab as lab
from neutrino_lab.engine.cpu import memory as cpu_memory
from tests.engine.support import probed

REACH, BOUNDARY, IDLE = 1 << 22, 1 << 32, -(1 << 31)
LANES = np.arange(32)
SOURCE = f"""typedef const volatile unsigned char* Bytes;
#define STEPS _Pragma("unroll 1") for (int step = 0; step < steps; step++)
template <bool MASKED> __global__ void listed(Bytes x, const int* places, int* sum, int steps) {{
    int total = 0;
    STEPS {{
        int place = places[32 * step + threadIdx.x];
        if (!MASKED || place != {IDLE}) total += x[{REACH} + place];
    }}
    sum[threadIdx.x] = total;
}}
// The compiler notes these lanes' pattern once, before the loop.
template <class Index>
__global__ void advancing(Bytes x, const int* places, int* sum, int steps, int advance) {{
    int total = 0;
    Index place = places[threadIdx.x];
    Bytes middle = x + {REACH};
    STEPS {{
        total += middle[place];
        total += middle[place + 7];
        place += advance;
    }}
    sum[threadIdx.x] = total;
}}
__global__ void copy(const unsigned long long* from, unsigned long long* to, int steps) {{
    STEPS to[32 * step + threadIdx.x] = from[32 * step + threadIdx.x];
}}"""
examples = settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def near(*edges):
    return st.builds(
        lambda edge, sign, off: sign * edge + off,
        *(st.sampled_from(edges), st.sampled_from([1, -1]), st.integers(-2, 2)),
    )


def lane_values(starts, strides, others):
    """Evenly spaced, a tile or irregular, and perhaps with one lane out of line."""
    bits = [[lane >> bit & 1 for bit in range(5)] for lane in range(32)]
    even = strides.map(lambda stride: [lane * stride for lane in range(32)])
    tile = st.tuples(*[strides] * 5).map(lambda each: list(np.dot(bits, np.array(each, object))))
    return st.builds(
        lambda start, offsets, odd: [start + x + odd.get(n, 0) for n, x in enumerate(offsets)],
        starts,
        even | tile | st.lists(others, min_size=32, max_size=32),
        st.dictionaries(st.integers(0, 31), strides, max_size=1),
    )


# A stride of 15 bits is the most that the shorter form holds.
offsets = lane_values(
    near(0, 31, 64, 1 << 20), near(0, 4, 128, 1 << 14, 1 << 15), st.integers(-1 << 20, 1 << 20)
)
masks = st.sampled_from([0xFFFFFFFF, 0xFFFFFFFE, 0xFFFF, 1, 1 << 31]) | st.integers(0, 0xFFFFFFFF)


@pytest.fixture
def straddling(backend, monkeypatch):
    """Bytes whose middle is at a multiple of 4 GiB, if they are a kernel's first argument."""
    if backend == "cpu":
        monkeypatch.setattr(cpu_memory, "_GLOBAL_GUARD", REACH)
        monkeypatch.setattr(cpu_memory, "_MAPPINGS_START", cpu_memory._MAPPINGS_START - REACH)
        return np.zeros(2 * REACH, np.uint8)
    whole = pytest.importorskip("cupy").zeros(BOUNDARY + 2 * REACH, np.uint8)
    return whole[-(whole.data.ptr + REACH) % BOUNDARY :][: 2 * REACH]


def reads(name, backend, x, places, *integers):
    """The launch, and each lane's reads of `x` in order, as offsets from the boundary."""
    run = lab.Kernel(SOURCE, name, backend=backend)[1, 32]
    launch = probed(run, x, np.array(places, np.int32), np.zeros(32, np.int32), *integers)
    middle = x.data.ptr + REACH if backend == "gpu" else cpu_memory._MAPPINGS_START + REACH
    assert (middle % BOUNDARY, launch.dropped) == (0, 0)
    records = launch.records("dmat").query("nbytes == 1")
    found = records.addr.to_numpy().astype(np.int64) - middle
    return launch, [found[records.lane == lane].tolist() for lane in LANES]


@examples
@given(st.lists(offsets, min_size=1, max_size=5))
def test_whole_warps(backend, straddling, steps):
    _, found = reads("listed<false>", backend, straddling, steps, len(steps))
    assert found == np.transpose(steps).tolist()


@examples
@given(st.lists(st.tuples(offsets, masks), min_size=1, max_size=5))
def test_some_lanes(backend, straddling, steps):
    places = np.array([np.where(mask >> LANES & 1, each, IDLE) for each, mask in steps])
    _, found = reads("listed<true>", backend, straddling, places, len(steps))
    assert found == [own[own != IDLE].tolist() for own in places.T]


@pytest.mark.parametrize("index", ["int", "long long"])
@examples
@given(offsets, near(0, 32, 1 << 18), st.integers(1, 5))
def test_a_pattern_that_advances(backend, straddling, index, starts, advance, steps):
    _, found = reads(f"advancing<{index}>", backend, straddling, starts, steps, advance)
    moves = [step * advance + extra for step in range(steps) for extra in (0, 7)]
    assert found == np.add.outer(starts, moves).tolist()


STORED = """from neutrino_lab.probes import Map, probe, language as nl

@Map(level="warp", cap="dynamic")
class stored:
    value: nl.per_lane[nl.u64]

@probe(pos="st.global", level="warp", before=True)
def store():
    stored.save(nl.in1)
"""

# The shorter form holds 49 bits of the first lane's value.
wide = near(0, 1 << 14, 1 << 31, 1 << 32, 1 << 48, 1 << 49, 1 << 63)


@pytest.mark.ptx_only
@examples
@given(st.lists(lane_values(wide, wide, st.integers(0, 1 << 64)), min_size=1, max_size=5))
def test_any_64_bit_values(backend, steps):
    values = np.array([[x % (1 << 64) for x in each] for each in steps], np.uint64).ravel()
    run = lab.Kernel(SOURCE, "copy", backend=backend)[1, 32]
    launch = probed(run, values, np.zeros_like(values), len(steps), probe=STORED)
    assert launch.records("stored").value.tolist() == values.tolist()


@pytest.mark.ptx_only
def test_each_pattern_takes_the_documented_room(backend, straddling):
    def size(pattern):
        launch, found = reads("listed<false>", backend, straddling, [pattern] * 100, 100)
        assert found == [[each] * 100 for each in pattern]
        return launch.maps["dmat"].streams.cells.nbytes // 100

    even, tile, irregular = LANES * 4, LANES % 8 + LANES // 8 * 100, LANES**2
    sizes = [size(each) for each in (even, tile, irregular, irregular - 500)]
    # Each step also reads its place, whose stride is foreseen.
    assert sizes == [16 + each for each in (48, 48, 160, 288)]
