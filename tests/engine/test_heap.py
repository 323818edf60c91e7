"""Records come back in order from a heap with shards, and a full heap loses only the latest."""

import numpy as np
import pytest

from neutrino_lab.engine import arena
from neutrino_lab.probes.layout import CELL_BYTES, MARGIN_CELLS, PAGE_CELLS
from tests.engine.nudged_kernels import MODES, STORES, Data, Nudged, recorded

PAGE_BYTES = CELL_BYTES * (PAGE_CELLS + MARGIN_CELLS)


@pytest.fixture
def shard(monkeypatch):
    """Gives any launch's heap some shards. Returns the list that gets the plans of its buffers."""
    plans, take = [], arena.Arena.take

    def keep(*arguments):
        plans.append((region := take(*arguments)).plan)
        return region

    def use(count):
        for name, value in {"_CROWD": 1, "_SHARDS": count, "_FEWEST_PAGES": 1}.items():
            monkeypatch.setattr(arena, name, value)
        monkeypatch.setattr(arena.Arena, "take", keep)
        return plans

    return use


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shards", [2, 32])
def test_a_heap_with_shards(backend, straddling, middle, shard, shards, mode):
    kernel, data, plans = Nudged("all", mode), Data.random(0, steps=40, warps=16), shard(shards)
    launch = kernel.run(backend, straddling, data, blocks=4)
    assert recorded(launch, middle) == kernel.expected(data)
    assert (launch.dropped, plans[-1].shards) == (0, shards)
    # Two shards then take more than one page each.
    assert launch.maps["dmat"].streams.cells.nbytes > 3 * PAGE_BYTES


def check_cut(kernel, backend, x, middle, data, level, max_bytes):
    probe = STORES.replace('level="warp"', f'level="{level}"')
    probe = probe.replace("nl.per_lane[", "").replace("]", "") if level == "thread" else probe
    launch = kernel.run(backend, x, data, blocks=2, probe=probe, max_bytes=max_bytes)
    found, expected = recorded(launch, middle), kernel.expected(data)
    assert found == [whole[: len(kept)] for kept, whole in zip(found, expected, strict=True)]

    warps, active = launch.warps("dmat"), kernel.truth(data)[1]
    active, dropped = active.reshape(len(active), -1, 32), warps.dropped.ravel()
    assert 0 < launch.dropped == dropped.sum()
    if level == "thread":
        kept = np.reshape([len(each) for each in found], (-1, 32)).sum(1)
        assert (kept + dropped).tolist() == active.sum((0, 2)).tolist()
    # A GPU can split a warp further, into more events.
    elif backend == "cpu" or kernel.mode != "divergent":
        assert (warps.event_count.ravel() + dropped).tolist() == active.any(2).sum(0).tolist()
    return found


@pytest.mark.parametrize("level", ["warp", "thread"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("block", ["offsets", "all"])
def test_a_full_heap_keeps_the_start_and_counts_the_rest(
    backend, straddling, middle, block, mode, level
):
    kernel, data = Nudged(block, mode), Data.random(2, steps=80, warps=8)
    check_cut(kernel, backend, straddling, middle, data, level, 2000)
    assert any(check_cut(kernel, backend, straddling, middle, data, level, 20_000))


@pytest.mark.parametrize("mode", MODES)
def test_shards_that_fill_up(backend, straddling, middle, shard, mode):
    data, plans = Data.random(3, steps=50, warps=32), shard(2)
    kernel = Nudged("all", mode)
    assert any(check_cut(kernel, backend, straddling, middle, data, "warp", 6 * PAGE_BYTES))
    assert plans[-1].shards == 2
