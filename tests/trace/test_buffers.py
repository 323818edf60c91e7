"""Buffers as a kernel leaves them, written here word by word, for warps of 32 and 64 lanes."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.probes.layout import (
    HAS_HIGH_WORDS,
    HAS_LOW_WORDS,
    HAS_MASK,
    BufferPlan,
    Form,
    MapLayout,
    Origin,
    Source,
)
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit
from neutrino_lab.trace import chunking, compaction, long_warp, native
from neutrino_lab.trace.buffers import read_map
from neutrino_lab.trace.threads import in_parallel
from tests.trace.synthetic import launch_of

FIELDS = (
    Field("clock", Type.U64, False, Unit.ELAPSED),
    Field("addr", Type.U64, True, Unit.ADDRESS),
)
FORMS = (
    Form(1, True, attached=1, sources=(Source(Origin.STAMP), Source(Origin.SPACED, 2, 64))),
    Form(1, False, slot=0, word=1, bits=64),
)
NOTED = (replace(FORMS[0], sources=(Source(Origin.STAMP), Source(Origin.LANES, base=0))), FORMS[1])
BASE = 5 << 32


@pytest.fixture(params=[32, 64])
def lanes(request):
    return request.param


@pytest.fixture(autouse=True)
def several_threads(monkeypatch):
    monkeypatch.setattr(compaction, "_CELLS_PER_THREAD", 1)
    monkeypatch.setattr(compaction, "core_count", lambda: 3)


def event(clock, first, mask=None):
    """Lane `i` reads `BASE + first + 4 * i`."""
    tag, masks = (1, []) if mask is None else (1 | HAS_MASK, [*words(mask), 0, 0])
    return [tag, clock, first, 4 << 17 | 5, *masks, 2, 0, 0, 0]


def words(value):
    return [value & 0xFFFFFFFF, value >> 32]


def padded(content, cells):
    return content + [0] * (4 * cells - len(content))


def chunk(warp, lane, content, cells=16, clock=0):
    return padded([cells | clock >> 32 << 16, clock & 0xFFFFFFFF, warp, lane, *content], cells)


def launch_from(lanes, slabs, slab_cells, heap=(), cap=None, shards=1, forms=FORMS):
    layout = MapLayout(
        MapSchema("m", "warp", cap, FIELDS), lanes, forms, slab_cells, True, bool(cap)
    )
    content = [
        word for sm, slab in enumerate(slabs) for word in padded([sm, 0, 0, 0, *slab], slab_cells)
    ]
    cells = np.array([0] * 32 * shards + content + list(heap), np.uint32).reshape(-1, 4)
    plan = BufferPlan(len(slabs), (slab_cells,), (0,), len(heap) // 4, shards)
    return launch_of(read_map(layout, len(slabs), plan, 0, cells, None)), cells


@pytest.mark.parametrize("counts", [[2] * 7, [2, 2, 2, 2, 2, 2, 1], [0, 2, 1, 2, 2, 2, 2]])
@pytest.mark.parametrize("slab_cells", [5, 6, 40])
def test_slabs(lanes, counts, slab_cells, tmp_path):
    slabs = [
        [w for n in range(count) for w in event(n, 1000 * warp)]
        for warp, count in enumerate(counts)
    ]
    launch, cells = launch_from(lanes, slabs, slab_cells)
    expected = [
        [warp, 0, n, lane, n, BASE + 1000 * warp + 4 * lane]
        for warp, count in enumerate(counts)
        for n in range(count)
        for lane in range(lanes)
    ]
    lab.Trace([launch]).save(tmp_path)
    for each in (launch, pickle.loads(pickle.dumps(launch)), lab.open(tmp_path)[0]):
        assert each.records("m").values.tolist() == expected
        assert each["m"].addr.count() == len(expected)
        assert each.warps("m").sm.ravel().tolist() == list(range(7))
    # Records are copied only where that frees most of the buffer.
    assert np.shares_memory(launch.maps["m"].source.heads().stamp, cells) == (slab_cells < 40)


def test_a_slab_is_read_in_pieces(lanes, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_VALUES", 2 * lanes)
    monkeypatch.setattr(long_warp, "BOOKMARK_EVENTS", 1)
    slabs = [[w for n in range(5) for w in event(n, 1000 * warp + n)] for warp in range(2)]
    launch, _ = launch_from(lanes, slabs, 12)
    assert isinstance(launch.maps["m"].source, compaction.Slabs)
    warp, n, lane = np.ogrid[:2, :5, :lanes]
    np.testing.assert_array_equal(launch["m"].addr[:, 0], BASE + 1000 * warp + n + 4 * lane)


def test_lanes_that_diverged_are_merged_by_their_stamps(lanes):
    last = 1 << lanes - 1
    heap = [
        *chunk(1, lanes - 1, [*event(2, 200, last), *event(4, 400, last)]),
        *chunk(1, 0, event(3, 300, 1)),
        *chunk(1, lanes - 1, event(5, 500, last), cells=4),
    ]
    slabs = [event(9, 900, last | 1), event(1, 100, 1), []]
    records = launch_from(lanes, slabs, 4, heap)[0].records("m")
    assert records.clock.tolist() == [9, 9, 1, 2, 3, 4, 5]
    assert records.lane.tolist() == [n * (lanes - 1) for n in (0, 1, 0, 1, 0, 1, 1)]
    assert (records.addr == BASE + 100 * records.clock + 4 * records.lane).all()
    capped = launch_from(lanes, slabs, 4, heap, cap=2)[0]
    assert (capped.dropped, capped.records("m").clock.tolist()) == (3, [9, 9, 1, 2])


@pytest.mark.parametrize("start", [0, (1 << 32) - 2, (1 << 48) - 2])
def test_chunks_from_several_shards_follow_their_stamps(lanes, start):
    def taken(number):
        return chunk(0, 0, event(number, 100 * number), clock=(start + number) % (1 << 48))

    pages = [taken(2) + taken(4), [0] * 64 + taken(1) + taken(3)]
    heap = [word for page in pages for word in padded(page, 4096 + 256)]
    records = launch_from(lanes, [event(0, 0)], 3, heap, shards=2)[0].records("m")
    assert records.clock.tolist() == np.repeat(range(5), lanes).tolist()
    assert (records.addr == BASE + 100 * records.clock + 4 * records.lane).all()


def test_a_cap_within_slabs():
    launch, _ = launch_from(32, [event(1, 0) + event(2, 0)] * 4, 5, cap=1)
    assert (launch.dropped, launch.records("m", fields="clock").clock.tolist()) == (4, [1] * 4)


def test_lanes_that_are_written_out(lanes):
    lows, highs = [n * n for n in range(lanes)], list(range(lanes))
    note = [2 | HAS_LOW_WORDS | HAS_HIGH_WORDS, 0, 0, 0, *lows, *highs]
    view = launch_from(lanes, [[1, 7, 0, 0, *note]], 40, forms=NOTED)[0].dataset("m", masked=False)
    assert view.addr.values.ravel().tolist() == [n << 32 | n * n for n in range(lanes)]


def test_a_list_has_only_the_lanes_of_its_mask(lanes):
    mask, flags = 1 << lanes - 1 | 0b1010, HAS_MASK | HAS_LOW_WORDS | HAS_HIGH_WORDS
    note = [2 | flags, 0, 0, 0, *words(mask), 0, 0, 7, 8, 9, 0, 1, 2, 3, 0]
    slab = [1 | HAS_MASK, 0, 0, 0, *words(mask), 0, 0, *note]
    records = launch_from(lanes, [slab], 7, forms=NOTED)[0].records("m")
    assert records.lane.tolist() == [1, 3, lanes - 1]
    assert records.addr.tolist() == [1 << 32 | 7, 2 << 32 | 8, 3 << 32 | 9]


def test_a_burst_whose_clock_wraps(lanes):
    rows = Source(Origin.ROWS, 2, 64, scale=4, shift=3, pitch=4)
    fields = [
        (Source(Origin.STAMP), rows),
        (Source(Origin.STAMP, 5, 32), rows),
        (Source(Origin.STAMP, 6, 32), replace(rows, offset=-16)),
        (Source(Origin.STAMP, 7, 32), Source(Origin.PAIR, 8, 32)),
    ]
    forms = tuple(
        Form(5, True, 12 + 2 * n, more=3 * (n == 0), sources=each) for n, each in enumerate(fields)
    )
    last, late = 1 << lanes - 1, (1 << 32) - 2
    values = [1, late, 100, 5, -1000 % (1 << 32), late + 1, 0, 3, 11, 22, *words(last)]
    masks = [word for mask in (last | 2, 0, 1 << 9, last | 1) for word in words(mask)]
    records = launch_from(lanes, [values + masks], 6, forms=forms)[0].records("m")
    assert records[["event", "lane", "clock", "addr"]].values.tolist() == [
        [0, 1, late, BASE + 104],
        [0, lanes - 1, late, BASE + 128 - 1000 * (lanes // 8 - 1)],
        [1, 9, late + 2, BASE + 104 - 1000 - 16],
        [2, 0, late + 5, 11],
        [2, lanes - 1, late + 5, 22],
    ]


def test_a_ring(lanes):
    schema = MapSchema("m", "thread", 2, (Field("x", Type.U32, True),), "ring")
    # Lane `i` saved `i` and then `100 + i`, and the last lane also 7, over its first.
    first = [*[1] * (lanes - 1), 3, *[0] * lanes, *range(lanes - 1), 7]
    second = [*[2] * lanes, *[0] * lanes, *range(100, 100 + lanes)]
    cells = np.array([0] * 36 + first + second, np.uint32).reshape(-1, 4)
    layout = MapLayout(schema, lanes, (), len(cells) - 8, False, True)
    plan = BufferPlan(1, (layout.slab_cells,), (0,), 0)
    launch = launch_of(read_map(layout, 1, plan, 0, cells, np.zeros(1, np.int64)))
    values = launch["m"].x.values[0, 0].T.tolist()
    assert values == [*([n, 100 + n] for n in range(lanes - 1)), [99 + lanes, 7]]
    assert launch.dropped == 1


@pytest.mark.parametrize(
    ("slab", "heap"),
    [([9, 0, 0, 0], []), ([1, 0, 0, 0], []), ([], chunk(2, 0, [])), ([], chunk(0, 32, []))],
)
def test_overwritten_records(slab, heap):
    with pytest.raises(lab.TraceError, match="overwritten on the device"):
        launch_from(32, [[], slab], 2, heap)[0].warps("m")


def test_an_error_in_any_thread_is_raised():
    assert in_parallel(abs, range(-50, 0)) == list(range(50, 0, -1))
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda n: 1 / n, range(-50, 50))


def test_damaged_machine_code_is_not_run(tmp_path):
    native._write(path := tmp_path / "loop.o", b"code")
    assert native._read(path) == b"code"
    path.write_bytes(path.read_bytes()[:-1])
    assert native._read(path) is None


WITHOUT_CUDA_OR_NUMBA = """
import sys
sys.modules.update(dict.fromkeys(["cuda", "nvidia", "triton", "numba"]))
import neutrino_lab as lab
lab.example("attention").save("run.zip")
launch = lab.open("run.zip")[0]
print(launch.records("dmat", blocks=0).addr.sum(), launch["dmat"].clock.max().values, repr(launch))
"""


def test_reading_needs_no_cuda_and_once_compiled_no_numba(tmp_path, pytestconfig):
    launch = lab.example("attention")[0]
    expected = f"{launch.records('dmat', blocks=0).addr.sum()} {launch['dmat'].clock.max().values}"
    code = f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r}){WITHOUT_CUDA_OR_NUMBA}"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.startswith(expected)
