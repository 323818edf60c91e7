"""Whichever encoding an access takes, it decodes to exactly the addresses that were read.

The memory lies across a 4 GiB boundary, so that lanes and steps differ in their high words.
"""

from functools import partial

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import neutrino_lab as lab
from neutrino_lab.engine.ptx import rewriting
from neutrino_lab.probes.layout import (
    HAS_HIGH_WORDS,
    HAS_LOW_WORDS,
    HAS_MASK,
    LEADER_CHANGE,
    Origin,
)
from neutrino_lab.probes.passes import Lowering
from tests.engine.nudged_kernels import BLOCKS, MODES, REACH, STORES, Data, Nudged, recorded
from tests.engine.support import probed
from tests.engine.test_splicing import cubin

IDLE = -(1 << 31)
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
    max_examples=40,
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


# A stride of 15 bits is the most that evenly spaced lanes can have without a note.
offsets = lane_values(
    near(0, 31, 64, 1 << 20), near(0, 4, 128, 1 << 14, 1 << 15), st.integers(-1 << 20, 1 << 20)
)
masks = st.sampled_from([0xFFFFFFFF, 0xFFFFFFFE, 0xFFFF, 1, 1 << 31]) | st.integers(0, 0xFFFFFFFF)


def reads(name, backend, x, middle, places, *integers):
    """The launch, and each lane's reads of `x` in order, as offsets from the boundary."""
    run = lab.Kernel(SOURCE, name, backend=backend)[1, 32]
    launch = probed(run, x, np.array(places, np.int32), np.zeros(32, np.int32), *integers)
    assert launch.dropped == 0
    records = launch.records("dmat").query("nbytes == 1")
    found = records.addr.to_numpy().astype(np.int64) - middle
    return launch, [found[records.lane == lane].tolist() for lane in LANES]


@examples
@given(st.lists(offsets, min_size=1, max_size=5))
def test_whole_warps(backend, straddling, middle, steps):
    _, found = reads("listed<false>", backend, straddling, middle, steps, len(steps))
    assert found == np.transpose(steps).tolist()


@examples
@given(st.lists(st.tuples(offsets, masks), min_size=1, max_size=5))
def test_some_lanes(backend, straddling, middle, steps):
    places = np.array([np.where(mask >> LANES & 1, each, IDLE) for each, mask in steps])
    _, found = reads("listed<true>", backend, straddling, middle, places, len(steps))
    assert found == [own[own != IDLE].tolist() for own in places.T]


@pytest.mark.parametrize("index", ["int", "long long"])
@examples
@given(offsets, near(0, 32, 1 << 18), st.integers(1, 5))
def test_a_pattern_that_advances(backend, route, straddling, middle, index, starts, advance, steps):
    launch, found = reads(
        f"advancing<{index}>", backend, straddling, middle, starts, steps, advance
    )
    moves = [step * advance + extra for step in range(steps) for extra in (0, 7)]
    assert found == np.add.outer(starts, moves).tolist()
    if route != "sass":
        assert described(used_forms(launch, "dmat")[1]).startswith("kin")


STORED = """from neutrino_lab.probes import Map, probe, language as nl

@Map(level="warp", cap="dynamic")
class stored:
    value: nl.per_lane[nl.u64]

@probe(pos="st.global", level="warp", before=True)
def store():
    stored.save(nl.in1)
"""

# Evenly spaced lanes have 49 bits of the first lane's value.
wide = near(0, 1 << 14, 1 << 31, 1 << 32, 1 << 48, 1 << 49, 1 << 63)


@pytest.mark.ptx_only
@examples
@given(st.lists(lane_values(wide, wide, st.integers(0, 1 << 64)), min_size=1, max_size=5))
def test_any_64_bit_values(backend, steps):
    values = np.array([[x % (1 << 64) for x in each] for each in steps], np.uint64).ravel()
    run = lab.Kernel(SOURCE, "copy", backend=backend)[1, 32]
    launch = probed(run, values, np.zeros_like(values), len(steps), probe=STORED)
    assert launch.records("stored").value.tolist() == values.tolist()


LAST = """from neutrino_lab.probes import Map, probe, language as nl

@Map(level="thread", cap=1)
class kept:
    last: nl.u64

last: nl.u64 = 0

@probe(pos="st.global", before=True)
def store():
    last = nl.in1

@probe(pos="kernel")
def leave():
    kept.save(last)
"""
counts = near(0, 2, 1 << 31, 1 << 32, 1 << 63).map(lambda value: value % (1 << 64))


def used_forms(launch, name):
    """The forms of each record of events, in one warp. This shares no code with the decoder."""
    forms, cells = launch.maps[name].layout.forms, launch.maps[name].streams.cells
    found, at = [], 1
    while at < len(cells):
        tag = int(cells[at, 0])
        if (number := tag & LEADER_CHANGE) == LEADER_CHANGE:
            at += 1
            continue
        form = forms[number - 1]
        lists = bool(tag & HAS_LOW_WORDS) + bool(tag & HAS_HIGH_WORDS)
        lanes = int(cells[at:].ravel()[form.mask_word]).bit_count()
        at += form.cells + bool(tag & HAS_MASK) + lists * -(-lanes // 4)
        found += [forms[number - 1 : number + form.more]] * (form.slot < 0)
    return found


def origin(launch, name):
    ((form,),) = used_forms(launch, name)
    return form.sources[0].origin


@pytest.mark.ptx_only
@pytest.mark.parametrize(
    ("first", "stride", "expected"),
    [
        ((1 << 49) - (1 << 32), (1 << 14) - 1, Origin.SPACED),
        (1 << 31, -1 << 14, Origin.SPACED),
        (1 << 49, 1, Origin.LANES),
        (0, 1 << 14, Origin.LANES),
        ((1 << 32) - 1, 1, Origin.LANES),
    ],
)
def test_only_short_strides_of_49_bit_values_need_no_note(backend, first, stride, expected):
    values = (first + stride * LANES).astype(np.uint64)
    run = lab.Kernel(SOURCE, "copy", backend=backend)[1, 32]
    launch = probed(run, values, np.zeros_like(values), 1, probe=STORED)
    assert launch.records("stored").value.tolist() == values.tolist()
    assert origin(launch, "stored") is expected


@pytest.mark.ptx_only
@pytest.mark.parametrize("threads", [32, 20])
@settings(examples, max_examples=30)
@given(counts, counts, masks, st.dictionaries(st.integers(0, 31), counts, max_size=1))
def test_a_register_needs_no_note_if_it_has_two_small_values(
    backend, threads, first, second, mask, odd
):
    values = [odd.get(lane, second if mask >> lane & 1 else first) for lane in range(threads)]
    run = lab.Kernel(SOURCE, "copy", backend=backend)[1, threads]
    launch = probed(run, np.array(values, np.uint64), np.zeros(32, np.uint64), 1, probe=LAST)
    assert launch.records("kept")["last"].tolist() == values
    is_pair = len(set(values)) <= 2 and max(values) < 1 << 32
    assert origin(launch, "kept") is (Origin.PAIR if is_pair else Origin.LANES)


def described(forms):
    """How each address of a record is stored. What an earlier one has stored is the `same`."""
    seen, found = set(), []
    for source in (form.sources[3] for form in forms):
        text = f"rows of {1 << source.shift}"
        if source.origin is Origin.LANES:
            text = "kin" if source.pattern >= 0 else "parallel" if source.bits else "note"
        elif source.origin is not Origin.ROWS:
            text = source.origin.name.lower()
        elif source.shift < 5 and source.pitch != source.word + 2:
            text = "kin"
        key = source.word, source.base, source.pattern
        found.append("same" if key in seen else text)
        seen.add(key)
    return ", ".join(found)


@pytest.mark.ptx_only
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("block", "foreseen", "otherwise"),
    [
        ("row", "rows of 32", "note"),
        ("backwards", "rows of 32", "note"),
        ("broadcast", "rows of 32", "note"),
        ("column", "rows of 1", "note"),
        ("tile", "rows of 8", "note"),
        ("noted", "note", "note"),
        ("offsets", "rows of 32, same, same", "note, same, same"),
        ("shifted", "rows of 32, same", "note, note"),
        ("parallel", "note, parallel", "note, note"),
        ("kin", "rows of 8, kin", "note, kin"),
        ("noted kin", "note, kin", "note, kin"),
    ],
)
def test_each_fit_holds_until_a_lane_is_out_of_line(
    backend, straddling, middle, mode, block, foreseen, otherwise
):
    kernel, data = Nudged(block, mode), Data.regular(steps=2)
    (data.b if block in ("shifted", "parallel") else data.a)[1, 13] = 1
    # The first step lies across the boundary.
    data.starts[0] = -64
    launch = kernel.run(backend, straddling, data)
    assert recorded(launch, middle) == kernel.expected(data)
    assert list(map(described, used_forms(launch, "dmat"))) == [foreseen, otherwise]


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ("column", "spaced"),
        ("tile", "rows of 8"),
        ("offsets", "rows of 32, same, same"),
        ("shifted", "rows of 32, same"),
        ("parallel", "note, parallel"),
    ],
)
def test_the_same_kernels_have_each_fit_in_machine_code(block, expected):
    built = lab.instrument(cubin(90, Nudged(block, "guarded").source), STORES, route="sass")
    forms = built.layouts[0].forms
    records = (forms[n : n + 1 + form.more] for n, form in enumerate(forms) if form.slot < 0)
    assert expected in map(described, records)


def check_random_data(kernel, backend, x, middle, seed, blocks=2, threads=128):
    data = Data.random(seed, steps=12, warps=8).first_threads(blocks * threads)
    launch = kernel.run(backend, x, data, blocks)
    assert recorded(launch, middle) == kernel.expected(data)
    assert launch.dropped == 0
    return launch, data


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("block", BLOCKS)
@settings(examples, max_examples=3, phases=[Phase.generate])
@given(st.integers(0, 1 << 32))
def test_forecasts_that_hold_or_fail(backend, straddling, middle, block, mode, seed):
    kernel = Nudged(block, mode)
    launch, data = check_random_data(kernel, backend, straddling, middle, seed)
    # A store in which no lane takes part is no event. A GPU can split a warp further.
    if backend == "cpu" or mode != "divergent":
        events = kernel.truth(data)[1].reshape(-1, 8, 32).any(2).sum(0)
        assert launch.warps("dmat").event_count.ravel().tolist() == events.tolist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("block", ["tile", "all"])
def test_a_block_whose_last_warp_is_partial(backend, straddling, middle, block, mode):
    check_random_data(Nudged(block, mode), backend, straddling, middle, 0, 1, threads=192 + 11)


@pytest.mark.parametrize("backend", ["cpu"])
@pytest.mark.parametrize("block", BLOCKS)
def test_a_saved_trace_has_the_same_addresses(backend, straddling, middle, tmp_path, block):
    """A burst can have more events than cells."""
    kernel, data = Nudged(block), Data.regular(steps=20)
    lab.Trace([kernel.run(backend, straddling, data)]).save(tmp_path / "trace.zip")
    assert recorded(lab.open(tmp_path / "trace.zip")[0], middle) == kernel.expected(data)


@pytest.mark.parametrize("backend", ["cpu"])
@pytest.mark.parametrize(
    ("mode", "warp_registers"), [*((mode, 0) for mode in MODES), ("whole", 2), ("guarded", 2)]
)
@pytest.mark.parametrize("block", ["column", "tile", "offsets", "shifted", "parallel"])
def test_records_as_machine_code_writes_them(
    backend, straddling, middle, monkeypatch, block, mode, warp_registers
):
    """A warp that never parts can stand in for one whose cursor is in uniform registers."""
    lowering = partial(Lowering, is_apart=True, warp_registers=warp_registers)
    monkeypatch.setattr(rewriting, "Lowering", lowering)
    kernel = Nudged(block, mode, f"apart{warp_registers}")
    check_random_data(kernel, backend, straddling, middle, 1)


@pytest.mark.ptx_only
@pytest.mark.parametrize(
    ("block", "data", "nbytes"),
    [
        ("row", LANES, 16),
        ("tile", LANES, 32),
        ("offsets", LANES, 32),
        ("noted", LANES % 8 + LANES // 8 * 100, 48),
        ("noted", LANES**2, 160),
        ("noted", LANES**2 - 8500, 288),
    ],
)
def test_each_pattern_takes_the_documented_room(backend, straddling, block, data, nbytes):
    regular = Data.regular(steps=100)
    regular.data[:] = data
    launch = Nudged(block).run(backend, straddling, regular)
    assert launch.maps["dmat"].streams.cells.nbytes == 16 + 100 * nbytes
