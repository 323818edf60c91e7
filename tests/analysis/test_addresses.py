"""Tensors, hazards and the cache, against NumPy's own indexing and plain Python models."""

import sys
from collections import defaultdict

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.analysis import cache, findings, hazards, locate, tensors
from neutrino_lab.trace.metadata import AddressSpace, Tensor
from tests.trace.synthetic import DMAT_WITH_SHAPES, access, copy, dmat_launch, encode, launch_of

BASE = 0x7F00_0000_0000


def space(allocations=(), **views):
    described = (
        Tensor(name, x.ctypes.data, x.shape, x.strides, str(x.dtype), x.itemsize)
        for name, x in views.items()
    )
    return {"address_space": AddressSpace(tuple(described), allocations)}


@pytest.fixture
def small_batches(monkeypatch):
    runs = lab.Launch.runs
    monkeypatch.setattr(lab.Launch, "runs", lambda self, name: runs(self, name, 7))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[::-1, 1::2, ::-3],
        lambda x: x[:, None, 2:3, 1:4],
        lambda x: x[2, 3, 4, ...],
        lambda x: x[:0],
    ],
)
def test_each_address_gets_the_index_of_its_element(view):
    whole = np.arange(120, dtype=np.int32).reshape(4, 5, 6)
    part = view(whole)
    found = locate(dmat_launch([[[]]], **space(x=part)), whole.ctypes.data + np.arange(-4, 484))
    known = found.dropna()
    assert len(known) == part.nbytes
    assert [part[i] for i in known["index"]] == list((known.address - whole.ctypes.data) // 4)


def test_interleaved_views_get_their_own_traffic():
    whole = np.zeros((8, 48), np.float32)
    start, named = whole.ctypes.data, space(q=whole[:, :16], k=whole[:, 16:32], qkv=whole)
    events = [access(0, start), access(1, start + 128, kind="store"), access(2, 64, mask=3)]
    found = tensors(dmat_launch([[events]], **named))
    assert found.tensor.fillna("?").tolist() == ["q", "k", "qkv", "?"]
    assert found.load_bytes.tolist() == [64, 64, 0, 8]
    assert found.store_bytes.tolist() == [64, 0, 64, 0]
    assert found.passes[0] == 128 / 512


def test_addresses_must_be_exact():
    with pytest.raises(lab.TraceError, match="must be integers, not float64"):
        locate(dmat_launch([[[]]]), [1.0])


def random_events(seed, reach):
    random = np.random.default_rng(seed)

    def event(clock):
        site = int(random.integers(4))
        size, mask = (1, 4, 16, 4)[site], int(random.integers(1 << 32) & random.integers(1 << 32))
        lanes = (
            random.integers(reach, size=32) if clock % 2 else random.integers(reach) + np.r_[:32]
        )
        kind = ("store", "load", "store", "atomic")[site]
        lanes = (BASE + lanes * 16 // size * size).tolist()
        return access(clock, lanes, nbytes=size, site=site, kind=kind, mask=mask)

    return [[[event(clock) for clock in random.permutation(90)[:3].tolist()]] for _ in range(20)]


def touched(event):
    lanes = (at for lane, at in enumerate(event["addr"]) if event["mask"] >> lane & 1)
    return [byte for at in lanes for byte in range(at, at + event["nbytes"])]


@pytest.mark.parametrize("seed", range(4))
def test_hazards_equal_those_of_a_set_for_each_byte(seed, small_batches):
    blocks, end = random_events(seed, 1500), BASE + 23_000
    events = [(block, event) for block, (warp,) in enumerate(blocks) for event in warp]
    writers, expected = defaultdict(set), defaultdict(int)
    for block, event in events:
        for byte in touched(event) if event["kind"] == 1 else ():
            writers[byte].add(block)
    for _, event in events:
        if event["kind"] == 1 and any(len(writers[byte]) > 1 for byte in touched(event)):
            expected["written by two blocks", event["site"]] += 1
        if max(touched(event)) >= end:
            expected["outside allocations", event["site"]] += 1

    found = hazards(dmat_launch(blocks, **space(((BASE, end - BASE),))))
    assert found.reset_index().set_index(["hazard", "site"]).requests.to_dict() == expected
    for row in found[found.hazard == "written by two blocks"].itertuples():
        assert writers[row.address] > {row.block}


def test_allocations_that_touch_are_one_piece():
    halves = space(((BASE, 8), (BASE + 8, 504)))
    assert hazards(dmat_launch([[[access(0, BASE, nbytes=16)]]], **halves)).empty


@pytest.mark.parametrize(("shift", "races"), [(64, 0), (63, 2)])
def test_copies_race_only_where_their_rows_meet(shift, races):
    stores = [{**copy(0, BASE + at, 256, 4, 1024), "kind": 1} for at in (0, shift)]
    found = hazards(launch_of(encode(DMAT_WITH_SHAPES, [[[each]] for each in stores])))
    assert found.requests.sum() == races
    assert "bounds were not checked" in found.attrs["notes"][-1]


def test_a_race_is_found_among_thousands_of_pages():
    pages = np.random.default_rng(0).permutation(1 << 16)[: 200 * 32].reshape(200, 32)
    stores = [access(0, lanes, kind="store") for lanes in (BASE + 512 * pages).tolist()]
    found = hazards(dmat_launch([[stores[:101]], [stores[100:]]]))
    assert found[["requests", "address"]].values.tolist() == [[2, BASE + 512 * pages[100, 0]]]


def test_a_race_is_the_first_finding_and_names_its_element():
    out = np.zeros((4, 32), np.float32)
    store = access(0, out[2].ctypes.data, kind="store", site=2)
    strided = access(1, list(range(0, 4096, 128)))
    found = findings(dmat_launch([[[store, strided]]] * 2, **space(out=out)))
    assert found.kind.tolist() == ["race", "uncoalesced"]
    assert found.message[0] == "`out[2, 0]` is written by two blocks without atomics, line 4"


@pytest.mark.parametrize("sectors", [1, 7, 100, 10_000])
def test_the_cache_model_equals_a_list_kept_in_order_of_use(sectors, small_batches):
    blocks = random_events(0, 600)
    events = sorted((e for (warp,) in blocks for e in warp), key=lambda e: round(e["clock"] / 2))
    stream = [s for event in events for s in dict.fromkeys(byte // 32 for byte in touched(event))]
    held, hits = [], 0
    for sector in stream:
        hits += sector in held
        held = [sector, *(other for other in held if other != sector)][:sectors]

    found = cache(dmat_launch(blocks), l2_bytes=32 * sectors)
    assert found.l2_hit_rate == hits / len(stream)
    assert found.dram_bytes == 32 * (len(stream) - hits)
    assert found.working_set_bytes == 32 * len(set(stream))
    assert found.reuses.sum() == len(stream) - len(set(stream))
    assert any("model" in note for note in found.attrs["notes"])


def test_a_long_stream_is_estimated_from_some_sectors(monkeypatch):
    monkeypatch.setattr(sys.modules[cache.__module__], "MOST_ACCESSES", 4000)
    sweeps = [access(2 * i, BASE + i % 500 * 512, nbytes=16) for i in range(2000)]
    launch = dmat_launch([[sweeps]])
    fits, thrashes = (cache(launch, l2_bytes=size) for size in (300_000, 200_000))
    assert (fits.l2_hit_rate, thrashes.l2_hit_rate) == (0.75, 0)
    assert fits.working_set_bytes == pytest.approx(256_000, rel=0.1)
    assert "estimated from one sector in" in fits.attrs["notes"][-1]
