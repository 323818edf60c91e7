"""Barriers. Like a GPU's, they count whole warps, each of which arrives with its live lanes."""

from collections.abc import Iterator, Sequence

import numpy as np

from neutrino_lab.engine.cpu.code import Collective
from neutrino_lab.engine.cpu.faults import ThreadError
from neutrino_lab.engine.cpu.instructions.warp import collective
from neutrino_lab.engine.cpu.schedule import WARP_SIZE
from neutrino_lab.engine.cpu.site import Decoder, Site
from neutrino_lab.engine.cpu.values import Array, Elementwise, uniform
from neutrino_lab.engine.cpu.wave import BARRIER_COUNT, Lanes

_WHOLE_BLOCK = uniform(-1, "u32")
# The result of bar.red, from the number of threads that agree and the number of all.
_REDUCTIONS: dict[str, Elementwise] = {
    "popc": lambda agreed, total: agreed,
    "and": lambda agreed, total: agreed == total,
    "or": lambda agreed, total: agreed > 0,
}


def _barrier(site: Site) -> Collective:
    site.ignore("cta", "aligned")
    if site.flag("warp"):
        return collective(site, lambda lanes, mask: (), (), mask=site.reader(0, "b32"))
    form = site.choice(("sync", "arrive", "red"))
    if form == "arrive":
        return collective(site, _signal, [site.reader(0, "u32")])
    if form == "sync":
        site.expect_operands(1, 2)
        count = site.reader(1, "u32") if len(site.operands) == 2 else lambda lanes: _WHOLE_BLOCK
        return Collective("bar.sync", _is_complete, _pass, [site.reader(0, "u32"), count])

    name = site.choice(_REDUCTIONS)
    site.expect_operands(3, 4)
    count = site.reader(2, "u32") if len(site.operands) == 4 else lambda lanes: _WHOLE_BLOCK
    sources = [site.reader(1, "u32"), count, site.reader(len(site.operands) - 1, "pred")]

    def reduce(lanes: Lanes, ids: Array, counts: Array, predicate: Array) -> Sequence[Array]:
        _pass(lanes, ids, counts)
        barriers = lanes.blocks * BARRIER_COUNT + ids
        agreed, total = np.bincount(barriers, lanes.spread(predicate)), np.bincount(barriers)
        return [_REDUCTIONS[name](agreed, total)[barriers]]

    return Collective(f"bar.red.{name}", _is_complete, reduce, sources, site.results(site.type))


def _by_barrier(lanes: Lanes, ids: Array) -> Iterator[tuple[int, Lanes]]:
    for number, group in lanes.group_by(ids):
        if number >= BARRIER_COUNT:
            message = f"uses barrier {number}. A block has barriers 0 to {BARRIER_COUNT - 1}."
            raise ThreadError(group.ids[0], message)
        yield number, group


def _is_complete(lanes: Lanes, ids: Array, counts: Array, *_: Array) -> Array:
    wave = lanes.wave
    if ids.size == 1 and lanes.count == wave.live_count and counts[0] == _WHOLE_BLOCK[0]:
        return np.ones(1, np.bool_)
    ready = np.zeros(lanes.count, np.bool_)
    for number, group in _by_barrier(lanes, ids):
        is_here = group.masks == wave.live_masks
        warps = wave.by_block(is_here & group.in_warp).sum(axis=1) + wave.barrier_arrivals[number]
        is_full = (warps * WARP_SIZE)[lanes.blocks] >= counts
        is_everyone = wave.by_block(~is_here).sum(axis=1)[lanes.blocks] == 0
        ready |= (ids == number) & lanes.from_warps(is_here) & (is_full | is_everyone)
    return ready


def _latest_clocks(lanes: Lanes, number: int) -> Array:
    """For each block, when the last of these lanes or of those that signalled has arrived."""
    wave = lanes.wave
    arrived = wave.by_block(wave.clocks * lanes.in_warp).max(axis=1)
    latest: Array = np.maximum(arrived, wave.barrier_clocks[number])
    return latest


def _pass(lanes: Lanes, ids: Array, counts: Array) -> Sequence[Array]:
    wave = lanes.wave
    for number, group in _by_barrier(lanes, ids):
        passing = wave.by_block(group.in_warp)
        latest = _latest_clocks(group, number)
        np.copyto(wave.by_block(wave.clocks), latest[:, None], where=passing)
        wave.barrier_arrivals[number, passing.any(axis=1)] = 0
    return ()


def _signal(lanes: Lanes, mask: Array, ids: Array) -> Sequence[Array]:
    wave = lanes.wave
    for number, group in _by_barrier(lanes, ids):
        wave.barrier_arrivals[number] += wave.by_block(group.in_warp).sum(axis=1)
        wave.barrier_clocks[number] = _latest_clocks(group, number)
    return ()


DECODERS: dict[str, Decoder] = dict.fromkeys(("bar", "barrier"), _barrier)
