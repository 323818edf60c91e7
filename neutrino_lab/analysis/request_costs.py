"""What one access of a warp costs: sectors of global memory, or wavefronts of shared memory.

A *pattern* has a word for each lane: its offset from a multiple of 128 bytes, times 64, plus its
size. An inactive lane has 0. Costs depend on nothing else, and a kernel has few patterns.
"""

import numpy as np

from neutrino_lab.analysis.compiling import Integers, compiled

SECTOR_BYTES = 32
#: How a site is counted. Shared loads can serve two lanes at once, and atomics never broadcast.
IGNORED, GLOBAL, SHARED_LOAD, SHARED_STORE, SHARED_ATOMIC, BULK = range(6)
#: The columns of a tally. Those from WASTE on describe the site's most wasteful request.
REQUESTS, BYTES, COST, IDEAL, WASTE, ADDRESS, STRIDE, WIDTH = range(8)
COLUMNS = 8

_LANES, _BANKS, _REMEMBERED = 32, 32, 512


@compiled
def tally_requests(
    addresses: Integers,
    sizes: Integers,
    masks: Integers,
    sites: Integers,
    modes: Integers,
    weights: Integers,
    tally: Integers,
) -> None:
    """Add each event to the row of its site. `sizes` has one column, or one for each lane."""
    known = np.zeros((_REMEMBERED, _LANES), np.int64)
    # The mode, bytes, cost, ideal cost, stride and width of each known pattern.
    facts = np.zeros((_REMEMBERED, 6), np.int64)
    pattern, scratch = np.empty(_LANES, np.int64), np.empty(_LANES, np.int64)
    for event in range(len(masks)):
        mask, mode, site, weight = masks[event], modes[event], sites[event], weights[event]
        if mode == IGNORED or not mask:
            continue
        first = 0
        while not mask >> first & 1:
            first += 1
        base, size = addresses[event, first] & -128, sizes[event, 0]
        if mode == BULK:
            for lane in range(_LANES):
                size = sizes[event, min(lane, sizes.shape[1] - 1)]
                tally[site, BYTES] += weight * size * (mask >> lane & 1)
            continue
        if sizes.shape[1] == 1:
            for lane in range(_LANES):
                pattern[lane] = ((addresses[event, lane] - base) << 6 | size) & -(mask >> lane & 1)
        else:
            for lane in range(_LANES):
                word = (addresses[event, lane] - base) << 6 | sizes[event, lane]
                pattern[lane] = word & -(mask >> lane & 1)

        mixed = pattern[first] + 31 * pattern[5] + 961 * pattern[26] + mask + mode
        slot = (mixed * 0x2545F4914F6CDD1D >> 40) % _REMEMBERED
        differs = facts[slot, 0] ^ mode
        for lane in range(_LANES):
            differs |= known[slot, lane] ^ pattern[lane]
        if differs:
            for lane in range(_LANES):
                known[slot, lane] = pattern[lane]
            nbytes, width = _sizes(pattern)
            cost, ideal = (
                _sectors(pattern, scratch)
                if mode == GLOBAL
                else _wavefronts(pattern, width, mode, scratch)
            )
            facts[slot] = mode, nbytes, cost, ideal, _stride(pattern), width

        nbytes, cost, ideal = facts[slot, 1], facts[slot, 2], facts[slot, 3]
        if nbytes:
            tally[site, REQUESTS] += weight
            tally[site, BYTES] += weight * nbytes
            tally[site, COST] += weight * cost
            tally[site, IDEAL] += weight * ideal
            if cost - ideal >= tally[site, WASTE]:
                tally[site, WASTE], tally[site, ADDRESS] = cost - ideal + 1, addresses[event, first]
                tally[site, STRIDE], tally[site, WIDTH] = facts[slot, 4], facts[slot, 5]


@compiled
def _sizes(pattern: Integers) -> tuple[int, int]:
    total = widest = 0
    for word in pattern:
        total, widest = total + (word & 63), max(widest, word & 63)
    return total, widest


@compiled
def _sectors(pattern: Integers, ordered: Integers) -> tuple[int, int]:
    """The sectors touched, and the fewest that could hold the distinct bytes."""
    count = 0
    for word in pattern:
        if word & 63:
            at, count = count, count + 1
            while at and ordered[at - 1] > word:
                ordered[at], at = ordered[at - 1], at - 1
            ordered[at] = word
    sectors, distinct, covered = 0, 0, -(1 << 60)
    for word in ordered[:count]:
        start, end = max(word >> 6, covered), (word >> 6) + (word & 63)
        if end > start:
            sectors += ((end - 1) >> 5) - max(start >> 5, ((covered - 1) >> 5) + 1) + 1
            distinct, covered = distinct + end - start, end
    return sectors, -(-distinct // SECTOR_BYTES)


@compiled
def _wavefronts(pattern: Integers, width: int, mode: int, depths: Integers) -> tuple[int, int]:
    """A group of lanes that moves 128 bytes takes as many turns as its busiest bank has words."""
    group = min(_LANES, 4 * _BANKS // max(width, 1))
    if group < _LANES and mode == SHARED_LOAD and (_pairs(pattern, 1) or _pairs(pattern, 2)):
        group *= 2
    wavefronts = ideal = 0
    for start in range(0, _LANES, group):
        depths[:] = 0
        for lane in range(start, start + group):
            word, is_new = pattern[lane] >> 8, pattern[lane] != 0
            for other in range(start, lane if mode != SHARED_ATOMIC else start):
                is_new &= not pattern[other] or pattern[other] >> 8 != word
            depths[word % _BANKS] += is_new
        deepest = depths.max()
        wavefronts, ideal = wavefronts + deepest, ideal + (deepest > 0)
    return wavefronts, ideal


@compiled
def _pairs(pattern: Integers, distance: int) -> bool:
    """Whether each lane reads what the lane at that distance does, where both are active."""
    for lane in range(_LANES):
        partner = pattern[lane ^ distance]
        if pattern[lane] and partner and pattern[lane] != partner:
            return False
    return True


@compiled
def _stride(pattern: Integers) -> int:
    """The bytes from one lane to the next, if most neighbours agree on them, and otherwise 0."""
    stride = votes = agreeing = pairs = 0
    for counting in (False, True):
        for lane in range(1, _LANES):
            if pattern[lane] and pattern[lane - 1]:
                step = (pattern[lane] >> 6) - (pattern[lane - 1] >> 6)
                if counting:
                    agreeing, pairs = agreeing + (step == stride), pairs + 1
                else:
                    stride = stride if votes else step
                    votes += 1 if step == stride else -1
    return stride if 2 * agreeing > pairs else 0
